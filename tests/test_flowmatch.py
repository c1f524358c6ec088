import numpy as np
import pandas as pd
import pytest
import torch
from support import mark_slow, simulate_autoregression, train_model

import tsgen
from tsgen.data.batch import Batch
from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.flowmatch import preconditioner
from tsgen.models.flowmatch.gaussian import WindowGaussian
from tsgen.models.flowmatch.level_mixture import LevelMixture, compute_window_means
from tsgen.models.flowmatch.white_noise_channels import find_white_noise_channels, hot_deck_impute
from tsgen.models.inference.window_imputation import impute_series_quantiles
from tsgen.models.inference.window_sampling import sample_windows
from tsgen.nn.muon import orthogonalize_matrices
from tsgen.stats.monotone_map import (
    ExtremesCalibration,
    Gaussianiser,
    MarginalCalibration,
    compute_extremes,
    find_rough_channels,
    weight_by_duration,
)


def train_flowmatch(values, iterations, *overrides):
    settings = [
        "model=flowmatch",
        f"model.iterations={iterations}",
        "data.channels=null",
        "data.batch_size=64",
        f"model.solver_steps={16 if iterations > 100 else 2}",  # the Gaussian part is exact with any number
    ]
    return train_model(*settings, *overrides, series=Series.from_values(values))


@pytest.mark.parametrize("pattern", ["steps", "cells"])
def test_conditioning_matches_gaussian_conditional_mean(pattern):
    gaussian = WindowGaussian(5, 2)
    gaussian.fit(
        torch.from_numpy(simulate_autoregression(500, 5, 2) @ [[1, 0.8], [0, 0.6]]).float(), 500, True
    )
    mask = torch.tensor([[1, 1], [0, 0], [1, pattern == "steps"], [0, pattern == "cells"], [1, 1]]).bool()[
        None
    ]
    values, observed = torch.randn(1, 5, 2) * mask, mask.flatten()
    factor = (gaussian.unwhiten(torch.eye(10).view(10, 5, 2)) - gaussian.mean).flatten(1)
    covariance, residuals = factor.T @ factor, (values - gaussian.mean).flatten()[observed]
    expected = (
        gaussian.mean.flatten()
        + covariance[:, observed] @ covariance[observed][:, observed].inverse() @ residuals
    )
    torch.testing.assert_close(
        gaussian.condition_windows(gaussian.mean[None], values, mask).flatten(), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("mode", ["steps", "cells", "blocks"])
def test_gaussian_recovers_distribution_of_half_missing_data(mode):
    values = simulate_autoregression(1500, 12, 2, memory=0.7) @ [[1, 0.8], [0, 0.6]]
    model, data = train_flowmatch(values, 0, "drop=0.5", f"drop_mode={mode}")
    samples = sample_windows(model, data.train)
    assert np.diff(samples, axis=1).var() == pytest.approx(2 * (1 - 0.7), rel=0.1)
    assert np.corrcoef(samples.reshape(-1, 2).T)[0, 1] == pytest.approx(0.8, abs=0.04)


@pytest.mark.slow
def test_network_learns_non_gaussian_dependence():
    first = simulate_autoregression(1000, 12, 1)
    model, data = train_flowmatch(np.concatenate([first, np.abs(first)], -1), 250)
    samples = sample_windows(model, data.train).reshape(-1, 2)
    assert np.corrcoef(np.abs(samples[:, 0]), samples[:, 1])[0, 1] > 0.85


def test_samples_preserve_constraints_zeros_and_smoothness():
    noise = simulate_autoregression(400, 12, 3, memory=0.5)
    smooth = np.sin(np.arange(12) / 10 + np.random.default_rng(0).uniform(0, 6, (400, 1)))
    columns = [
        noise[..., 0],
        noise[..., 0],
        (noise[..., 1] - 0.5).clip(min=0),
        noise[..., 2].round(),
        0 * smooth + 0.3,
        smooth,
    ]
    real = np.stack(columns, -1)
    model, data = train_flowmatch(real, 20, "drop=0.3")
    samples = np.concatenate([sample_windows(model, data.train) for _ in range(3)])
    independent, duplicate, rain, integer, constant, curve = np.moveaxis(samples, -1, 0)
    assert (samples >= real.min((0, 1))).all() and (samples <= real.max((0, 1))).all()
    assert (independent == duplicate).all() and (constant == 0.3).all() and (integer % 1 == 0).all()
    assert (rain == 0).mean() == pytest.approx((real[..., 2] == 0).mean(), abs=0.03)
    assert np.median(np.abs(np.diff(curve, 2))) < 1.5 * np.median(np.abs(np.diff(smooth, 2)))


def test_only_unpredictable_channels_are_white_noise():
    white = np.random.default_rng(1).normal(size=(8000, 3))
    persistent = simulate_autoregression(1, 8000, 2)[0]
    volatile, differences = white[:, 1] * np.exp(persistent[:, 0]), white[:, 2]
    values = np.c_[
        white[:, 0], white[:, 0] ** 2, persistent[:, 1], volatile, differences, persistent[:, 1] + differences
    ]
    values[np.random.default_rng(2).random(8000) < 0.5] = np.nan
    noise = find_white_noise_channels(Series.from_values(values), 5)
    assert noise.tolist() == [True, True, False, False, False, False]
    imputed, gaps = hot_deck_impute(values, noise), np.isnan(values[:, 0])
    assert np.array_equal(np.isfinite(imputed), gaps[:, None] & noise)
    assert np.array_equal(imputed[gaps, 1], imputed[gaps, 0] ** 2)


@pytest.mark.parametrize("dependence", ["cross lag", "seasonal lag", "calendar", "shared spikes"])
def test_channel_with_any_dependence_is_not_white_noise(dependence):
    white, independent, other = np.random.default_rng(0).normal(size=(3, 6000))
    sunday = (np.arange(6000) % 7 == 0) * 1.0
    if dependence == "cross lag":
        other += np.roll(white, 3)
    elif dependence == "seasonal lag":
        white += np.roll(white, 4)
    elif dependence == "calendar":
        white += 0.4 * sunday
    else:
        spikes = 20 * (np.arange(6000) % 401 == 0)
        white, other = white + spikes, simulate_autoregression(1, 6000, 1, seed=3).ravel() + spikes
    series = Series.from_values(np.c_[white, independent, other], covariates=sunday[:, None])
    assert find_white_noise_channels(series, 5).tolist()[:2] == [False, True]


def test_noise_channels_stay_white_regardless_of_flow_output(monkeypatch):
    values = np.concatenate(
        [simulate_autoregression(1, 3000, 1), simulate_autoregression(1, 3000, 1, 0, seed=1)], -1
    )
    model, data = train_flowmatch(values, 0, "data.steps=12")
    smooth = torch.from_numpy(simulate_autoregression(3000, 12, 2)).float()
    monkeypatch.setattr(model, "sample_conditional", lambda batch: smooth[: len(batch)])
    samples = sample_windows(model, data.train)
    autocorrelations = [
        np.corrcoef(x[:, 1:].ravel(), x[:, :-1].ravel())[0, 1] for x in samples.transpose(2, 0, 1)
    ]
    assert autocorrelations == pytest.approx([0.9, 0], abs=0.03)


def test_resampling_changes_only_continuous_channels():
    walk = np.random.default_rng(0).normal(size=(1, 1500, 1)).cumsum(1)
    model, data = train_flowmatch(np.concatenate([walk, walk % 9 // 3], -1), 0, "drop=0.4", "data.steps=24")
    before = model.imputed_data.values.clone()
    model.resample_gaps(64)
    changed = ((model.imputed_data.values - before).abs() > 1e-4).numpy()
    assert changed[~data.visible.observed[:, 0], 0].mean() > 0.7
    assert not changed[:, 1].any()


def test_initial_imputation_preserves_step_size_and_discrete_levels():
    walk = np.random.default_rng(0).normal(size=(1, 3000, 1)).cumsum(1)
    model, _ = train_flowmatch(
        np.concatenate([walk, walk % 9 // 3], -1), 0, "drop=0.7", "data.steps=24", "model.calibrate=false"
    )
    imputed = model.schema.restore_units(model.normal_transform.inverse(model.imputed_data.values).numpy())
    assert np.diff(imputed[:, 0]).std() == pytest.approx(1, abs=0.25)
    assert set(imputed[:, 1].round(3)) == {0, 1, 2}


def test_long_sample_is_continuous_at_window_boundaries():
    model, _ = train_flowmatch(simulate_autoregression(1, 5000, 1)[0], 20)
    with torch.no_grad():
        samples = model.sample(Batch.from_values(torch.full((400, 60, 1), torch.nan)).to(model.device)).cpu()
    torch.testing.assert_close(samples.diff(dim=1).std(0), torch.full((59, 1), 0.2**0.5), atol=0.1, rtol=0)


def test_intervals_have_90_percent_coverage():
    model, data = train_flowmatch(
        simulate_autoregression(5000, 12, 2), 20, "data.task=impute", "drop=0.3", "drop_mode=cells"
    )
    low, high = impute_series_quantiles(model, data.test.visible, [0.05, 0.95])
    truth = data.test.truth.values
    assert ((low <= truth) & (truth <= high))[data.test.hidden_mask].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_vecchia_conditioning_approximates_exact_inverse(noise, monkeypatch):
    rng = np.random.default_rng(0)
    walks = simulate_autoregression(900, 200, 2, memory=0.99).cumsum(1) / 50 @ [[1, 0.8], [0, 0.6]]
    windows = torch.from_numpy(walks + noise * rng.normal(size=walks.shape)).float()
    gaussian, mask = WindowGaussian(200, 2), torch.from_numpy(rng.random((8, 200, 2)) < 0.7)
    mask[:, 50:80] = False
    gaussian.fit(windows[8:], 10_000, True)

    def compute_error():
        means = gaussian.condition_windows(gaussian.mean.expand(8, -1, -1), windows[:8] * mask, mask)
        return (means - windows[:8]).abs().mean().item()

    vecchia_error = compute_error()
    monkeypatch.setattr(preconditioner, "MAX_EXACT_STEPS", 200)
    assert vecchia_error == pytest.approx(compute_error(), rel=0.03)
    assert vecchia_error != compute_error()


def test_marginal_transforms_match_target_distributions():
    rows, all_channels = (
        np.random.default_rng(0).exponential(size=(20_000, 1)).astype(np.float32),
        torch.tensor([True]),
    )
    gaussianiser, calibration, values = Gaussianiser(1), MarginalCalibration(1), torch.from_numpy(rows)
    gaussianiser.fit(rows, all_channels, strength=1)
    assert gaussianiser(values).quantile(torch.tensor([0.159, 0.5, 0.841])).tolist() == pytest.approx(
        [-1, 0, 1], abs=0.05
    )
    torch.testing.assert_close(gaussianiser.inverse(gaussianiser(values)), values, atol=1e-4, rtol=0)
    calibration.fit(np.random.default_rng(1).normal(size=(20_000, 1)), rows, all_channels)
    assert calibration(torch.zeros(1, 1)).item() == pytest.approx(np.log(2), abs=0.03)
    calibration.fit_moments(3 + 2 * np.random.default_rng(1).normal(size=(20_000, 1)), rows, all_channels)
    assert calibration(torch.tensor([[3.0], [5.0], [25.0]])).ravel().tolist() == pytest.approx(
        [1, 2, 12], rel=0.03
    )
    wave_and_noise = torch.stack([(torch.arange(200) / 20).sin(), torch.randn(200)], 1)
    assert find_rough_channels(Batch.from_values(wave_and_noise[None])).tolist() == [False, True]


def test_time_weighting_applies_only_to_smooth_channels():
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.linspace(0, 1, 4000), rng.normal(size=4000)])
    rows[2000:][np.arange(2000) % 4 > 0] = np.nan
    means = np.nanmean(weight_by_duration(rows, np.zeros(4000, int)), axis=0)
    assert np.nanmean(rows[:, 0]) == pytest.approx(0.35, abs=0.001)
    assert means == pytest.approx([0.5, np.nanmean(rows[:, 1])], abs=0.001)


def test_muon_brings_singular_values_near_one():
    singular = torch.linalg.svdvals(
        orthogonalize_matrices(torch.randn(3, 8, 20) * torch.logspace(0, 1, 8)[:, None]).float()
    )
    assert 0.6 < singular.min() < singular.max() < 1.3


def test_mixture_separates_levels_and_depends_on_conditions():
    is_high = torch.arange(900) % 3 == 0
    windows = 6 * is_high[:, None, None] + 0.3 * torch.randn(900, 4, 1)
    batch = Batch.from_values(windows, static=is_high[:, None].float())
    mixture = LevelMixture(2, channels=1, conditions=1)
    mixture.fit(compute_window_means(windows, batch).roll(1, 0))
    assert sorted(mixture.log_weights.exp().tolist()) == pytest.approx([1 / 3, 2 / 3], abs=0.01)
    zeros = torch.zeros(900, 1)
    _, levels = mixture.sample_given_observations(batch.make_template(), zeros, zeros, torch.rand(900))
    torch.testing.assert_close(levels.flatten(), 6.0 * is_high, atol=0.05, rtol=0)
    _, levels = mixture.sample_given_observations(batch, zeros + 50, zeros + 1, torch.rand(900))
    torch.testing.assert_close(levels.flatten(), torch.full((900,), 47.0))


def test_no_cluster_represents_a_single_series():
    values = simulate_autoregression(64, 200, 2)
    values[0] += 30
    model, _ = train_flowmatch(values, 0)
    assert len(model.flow.mixture.centres) == 4
    assert model.flow.mixture.centres.abs().max() < 1.6


def test_initial_imputation_matches_per_series_variance():
    scales = np.tile([0.2, 1.0], 200)[:, None, None]
    model, _ = train_flowmatch(
        simulate_autoregression(400, 24, 1) * scales, 0, "drop=0.4", "data.steps=24", "model.gaussianise=0"
    )
    differences = model.imputed_data.values.view(200, 2, 24).diff().square().mean((0, 2)).sqrt()
    assert differences[1] / differences[0] == pytest.approx(5, rel=0.25)


def test_extremes_calibration_rescales_without_changing_shape():
    def make_waves(amplitudes):
        return (amplitudes[:, None] * torch.linspace(0, 3, 13).sin())[..., None]

    real, samples, valid = (
        make_waves(1 + torch.rand(999)),
        make_waves(1 + 1.3 * torch.rand(999)),
        torch.ones(999, 13) > 0,
    )
    calibration = ExtremesCalibration(1)
    calibration.fit(compute_extremes(samples, valid), compute_extremes(real, valid), torch.tensor([True]))
    result = calibration(samples, valid)
    assert result.max() == pytest.approx(float(real.max()), abs=1e-3)
    torch.testing.assert_close(result / result[:, 6:7], real / real[:, 6:7], atol=1e-3, rtol=0)


def test_oversized_window_raises_error():
    with pytest.raises(TsgenError, match="1000 steps and 60 channels is too large"):
        train_flowmatch(np.random.default_rng(0).normal(size=(2, 1000, 60)), 1, "data.steps=1000")


@pytest.mark.parametrize("autocorrelation", [mark_slow(0), 0.95])
def test_samples_preserve_autocorrelation_of_mostly_missing_data(autocorrelation):
    model, data = train_flowmatch(simulate_autoregression(1, 20_000, 1, autocorrelation)[0], 0, "drop=0.7")
    samples = sample_windows(model, data.train)
    assert np.corrcoef(samples[:, 1:].ravel(), samples[:, :-1].ravel())[0, 1] == pytest.approx(
        autocorrelation, abs=0.05
    )


def test_long_sample_preserves_daily_amplitude():
    hours = pd.date_range("2025-01-01", periods=24 * 100, freq="h")
    daily_cycle = 4 * np.sin(2 * np.pi * hours.hour.to_numpy() / 24)
    frame = pd.DataFrame(
        {"time": hours, "temp": daily_cycle + 3 * simulate_autoregression(1, len(hours), 1, 0.98).ravel()}
    )
    sample = tsgen.fit(frame, overrides=["model.iterations=0", "model.solver_steps=1"]).sample(4)
    by_hour = sample.groupby(sample.time.dt.hour).temp.mean()
    assert by_hour[6] - by_hour[18] == pytest.approx(8, rel=0.12)

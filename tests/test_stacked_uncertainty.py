"""The intervals and samples of `stacked`, and the underlying linear algebra."""

import numpy as np
import pytest
from test_stacked import fit_stacked, make_ar1_values

from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.protocols import INTERVAL
from tsgen.models.stacked.var_posterior import VARInputs, VARPosterior


@pytest.mark.parametrize("past_only", [False, True])
def test_banded_posterior_equals_dense_posterior(past_only):
    rng, order, lengths = np.random.default_rng(0), 2, [1, 7, 2, 9]
    position = np.concatenate([np.arange(length) for length in lengths])
    remaining, observed = np.repeat(lengths, lengths) - 1 - position, rng.random((19, 3)) < 0.5
    values, regressors = rng.normal(size=(2, 19, 3))
    equations = 0.3 * rng.normal(size=(order + 1, 16, 3))
    equations[:, 7:10] = np.triu(equations[:, 7:10], 1) + np.eye(3)
    equations[0, 4:7] = equations[0, 10:] = equations[1, 13:] = 0

    def compute_residuals(shift):
        shifted = values.copy()
        shifted[~observed] += shift
        lagged = VARInputs(shifted, observed, regressors, position, remaining).build_lagged_matrix(order)
        residuals = np.einsum("rd,rdc->rc", lagged, equations[position.clip(max=order)])
        return residuals[~observed] if past_only else residuals.ravel()

    design = np.stack(
        [
            compute_residuals(basis_vector) - compute_residuals(0)
            for basis_vector in np.eye((~observed).sum())
        ],
        1,
    )
    posterior = VARPosterior(
        equations, VARInputs(values, observed, regressors, position, remaining), past_only
    )
    np.testing.assert_allclose(
        posterior.compute_mean(), np.linalg.lstsq(design, -compute_residuals(0))[0], atol=1e-8
    )
    noise = np.array([posterior.sample_noise(rng) for _ in range(4000)])
    np.testing.assert_allclose(np.cov(design @ noise.T).trace(), len(design.T), rtol=0.03)


@pytest.mark.parametrize("weight", [0.0, np.nan])
def test_failed_cholesky_factorization_raises(weight):
    position = np.arange(4)
    inputs = VARInputs(
        np.zeros((4, 1)), (position % 2 == 0)[:, None], np.zeros((4, 0)), position, position[::-1]
    )
    with pytest.raises(TsgenError, match="its 2 gaps is not positive definite"):
        VARPosterior(np.full((2, 3, 1), weight), inputs, past_only=False)


def test_interval_coverage_by_gap_pattern_and_quintile_of_a_skewed_column():
    rng = np.random.default_rng(0)
    truth = Series.from_values(np.exp(rng.normal(size=(1500, 1, 1)) + 0.2 * make_ar1_values((1500, 16, 1))))
    pattern = (rng.random((1500, 16)) < 0.1) * 1
    pattern[::5, 4:12], pattern[1::5] = 2, 3  # outages, and series in which the column is entirely missing
    masked = truth.hide_cells(pattern.reshape(-1, 1) > 0)
    low, high, median = fit_stacked(masked, effort=0.5).fill(masked, [*INTERVAL, 0.5], False, 0)[
        :, pattern.ravel() > 0, 0
    ]
    values, pattern = truth.values[pattern.ravel() > 0, 0], pattern[pattern > 0]
    covered = (low <= values) & (values <= high)
    quintiles = np.array_split(np.flatnonzero(pattern < 3)[np.argsort(median[pattern < 3])], 5)
    coverages = [covered[group].mean() for group in (pattern == 1, pattern == 2, pattern == 3, *quintiles)]
    assert coverages == pytest.approx([0.9] * 8, abs=0.05)


def test_samples_are_correlated_within_a_gap_and_between_channels():
    truth = Series.from_values(make_ar1_values((3000, 1)) + 0.3 * make_ar1_values((3000, 2), seed=1))
    gaps = np.arange(3000) % 100 // 12 == 4
    masked = truth.hide_cells(gaps[:, None])
    draws = fit_stacked(masked).draw_imputations(masked, 8, False, 0)
    is_within_gap = gaps[1:] & gaps[:-1]
    true_changes, sampled_changes = (
        np.diff(table, axis=-2)[..., is_within_gap, :].reshape(-1, 2) for table in (truth.values, draws)
    )
    assert sampled_changes.std(0) == pytest.approx(true_changes.std(0), rel=0.2)
    assert np.corrcoef(sampled_changes.T)[0, 1] == pytest.approx(np.corrcoef(true_changes.T)[0, 1], abs=0.1)


def test_samples_remove_the_bias_of_missingness_that_depends_on_another_channel():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    truth = Series.from_values(np.stack([x, x + rng.normal(size=3000)], 1))
    masked = truth.hide_cells(
        (rng.logistic(size=3000) < 1.5 * truth.values[:, 1] - 1)[:, None] & [True, False]
    )
    assert np.nanmean(masked.values[:, 0]) < x.mean() - 0.25
    draws = fit_stacked(masked).draw_imputations(masked, 10, False, 0)
    assert draws[..., 0].mean() == pytest.approx(x.mean(), abs=0.05)
    assert np.mean([np.polyfit(*table.T, 1)[0] for table in draws]) == pytest.approx(1, abs=0.08)


def test_stationary_channel_keeps_its_spread_in_a_trailing_gap_beside_random_walks():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(1200, 1)).cumsum(0) + 0.2 * rng.normal(size=(1200, 4))
    values = np.c_[walks, rng.normal(size=1200)]
    values[-40:] = np.nan
    series = Series.from_values(values)
    low, high = fit_stacked(series).fill(series, list(INTERVAL), False, 0)[:, -40:, -1]
    assert 2.5 < np.mean(high - low) < 3.7  # 90% of a standard normal distribution span 3.29

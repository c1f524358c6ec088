"""The `stacked` imputer, on series whose missing values are known."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.protocols import INTERVAL
from tsgen.models.stacked import chunking
from tsgen.models.stacked.expert_pipeline import EXPERTS
from tsgen.models.stacked.model import Stacked


def fit_stacked(
    series, seed=0, past_only=False, budget=None, effort=0.3, both_directions=False, **schema_options
):
    model_settings = Stacked.Settings(effort=effort, both_directions=both_directions)
    return Stacked.fit(
        series, Schema.from_series(series, 24, **schema_options), model_settings, seed, budget, past_only
    )


def fit_and_impute(series, **options):
    return fit_stacked(series, **options).fill(series, [0.5], False, 0)[0]


def make_ar1_values(shape, coefficient=0.9, seed=0):
    """An AR(1) process along the rows, with unit innovation variance."""
    return lfilter([1], [1, -coefficient], np.random.default_rng(seed).normal(size=shape), axis=-2)


def mask_at_random(series, missing_rate=0.1, seed=1):
    return series.hide_cells(np.random.default_rng(seed).random(series.values.shape) < missing_rate)


def compute_masked_mae(imputed, truth, masked, channel=slice(None)):
    return np.abs(imputed - truth.values)[:, channel][~masked.observed[:, channel]].mean()


@cache
def build_fitted_panel():
    """Daily cycles, correlated channels, a category, a static column and missing rows, to use every expert."""
    rng, hours = np.random.default_rng(0), np.arange(120)
    values = (
        make_ar1_values((24, 120, 2))
        + 2 * make_ar1_values((120, 1), seed=1)
        + 8 * np.sin(hours * np.pi / 6)[:, None]
    )
    level = np.eye(3)[np.digitize(values[..., 0], [-3, 3])]
    series = Series.from_values(np.dstack([values, level]), static_values=rng.normal(size=(24, 1)))
    series = replace(series, wall_clock=series.times * 7200).select_rows(rng.random(24 * 120) < 0.95)
    masked = series.hide_cells((rng.random((len(series.values), 3)) < 0.12)[:, [0, 1, 2, 2, 2]])
    return (
        series,
        masked,
        fit_stacked(masked, both_directions=True, category_groups={2: 2, 3: 2, 4: 2}, static_levels=[0]),
    )


def test_mae_is_near_optimal_for_an_ar1_process():
    truth = Series.from_values(make_ar1_values((6000, 1), coefficient=0.3))
    masked = truth.hide_cells(np.arange(6000)[:, None] % 9 == 4)
    optimal_mae = np.sqrt(2 / np.pi / (1 + 0.3**2))
    assert compute_masked_mae(fit_and_impute(masked), truth, masked) < 1.06 * optimal_mae


def test_outage_is_imputed_from_a_period_in_time_despite_missing_rows():
    rng = np.random.default_rng(0)
    truth = Series.from_values(np.tile(rng.normal(size=17), 60)[:, None] + 0.05 * rng.normal(size=(1020, 1)))
    truth = truth.select_rows(rng.random(1020) < 0.8)
    masked = truth.hide_cells(((truth.times > 500) & (truth.times < 560))[:, None])
    assert compute_masked_mae(fit_and_impute(masked), truth, masked) < 0.1


def test_outage_is_imputed_from_similar_periods(monkeypatch):
    rng = np.random.default_rng(0)
    days = 3 * rng.normal(size=24) + rng.normal(size=(5, 24))[rng.integers(5, size=300)]
    truth = Series.from_values((days + 0.05 * rng.normal(size=days.shape)).reshape(-1, 1))
    masked = truth.hide_cells(np.isin(np.arange(7200) % (24 * 9), range(14, 20))[:, None])
    assert compute_masked_mae(fit_and_impute(masked), truth, masked) < 0.2
    monkeypatch.delitem(EXPERTS, "similar_periods")
    assert compute_masked_mae(fit_and_impute(masked), truth, masked) > 0.4


@pytest.mark.parametrize("layout", ["channels", "series"])
def test_outage_is_imputed_from_a_correlated_channel_or_series(layout):
    values = 3 * make_ar1_values((600, 1)) + 0.1 * make_ar1_values((600, 3), seed=1)
    mask = np.zeros((600, 3), bool)
    mask[200:260, 0] = True
    if layout == "series":
        values, mask = values.T[..., None], mask.T.reshape(-1, 1)
    truth = Series.from_values(values)
    assert (
        compute_masked_mae(fit_and_impute(truth.hide_cells(mask)), truth, truth.hide_cells(mask)) < 0.5
    )  # linear interpolation: 5


def test_unobserved_channel_is_imputed_from_static_features():
    rng = np.random.default_rng(0)
    static = rng.normal(size=(400, 1))
    truth = Series.from_values(3 * static[:, None] + 0.3 * rng.normal(size=(400, 4, 1)), static_values=static)
    masked = truth.hide_cells((truth.series_index % 10 == 0)[:, None])
    assert (
        compute_masked_mae(fit_and_impute(masked, static_levels=[0], effort=1), truth, masked) < 0.6
    )  # mean imputation: 2.4


@pytest.mark.parametrize("offset", [0, 1.7e12])
@pytest.mark.parametrize("row_count", [3, 8, 300])
def test_linear_trend_is_imputed_exactly(row_count, offset):
    truth = Series.from_values(offset + 120.0 + np.arange(row_count)[:, None])
    assert np.array_equal(fit_and_impute(truth.hide_cells(np.arange(row_count)[:, None] == 1)), truth.values)


def test_smooth_curve_has_lower_mae_than_linear_interpolation():
    truth = Series.from_values(np.sin(np.arange(800)[:, None] / 13.7) + np.sin(np.arange(800)[:, None] / 5.1))
    masked = truth.hide_cells(np.arange(800)[:, None] % 40 // 5 == 4)
    assert compute_masked_mae(fit_and_impute(masked), truth, masked) < 0.005  # linear interpolation: 0.07


def test_plateau_of_extreme_values_is_preserved():
    values = 2 + 0.3 * np.random.default_rng(0).normal(size=(500, 1))
    values[300:305], values[302] = 50, np.nan
    assert fit_and_impute(Series.from_values(values))[302, 0] == pytest.approx(50, abs=5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=5),
    channel_count=st.integers(1, 4),
    missing_rate=st.sampled_from([0, 0.2, 0.7, 1]),
    past_only=st.booleans(),
    seed=st.integers(0, 99),
)
@example(lengths=[6], channel_count=3, missing_rate=1, past_only=True, seed=2)
def test_any_table_gets_finite_values_and_monotone_quantiles(
    lengths, channel_count, missing_rate, past_only, seed
):
    rng, row_count = np.random.default_rng(seed), sum(lengths)
    values = rng.normal(size=(row_count, channel_count)) ** rng.integers(
        0, 5, channel_count
    ) * 10.0 ** rng.integers(-9, 9)
    times = rng.choice([0, 1, 1, 2.5, 1e6], row_count).cumsum()
    series = mask_at_random(Series(values, times, np.cumsum([0, *lengths])), missing_rate, seed)
    model = fit_stacked(series, past_only=past_only, effort=0.1)
    low, median, high = quantiles = model.fill(series, [0.05, 0.5, 0.95], past_only, 0)
    tables = np.concatenate([quantiles, model.draw_imputations(series, 2, past_only, 0)])
    assert np.isfinite(tables).all()
    assert (tables == series.values)[:, series.observed].all()
    assert (low <= median).all() and (median <= high).all()
    assert (tables[:, :, (values >= 0).all(0) & series.observed.any(0)] >= 0).all()
    counts, _, model_error, interpolation_error = model.get_held_out_errors(past_only)
    assert ((counts * model_error).sum(1) <= (1 + 1e-9) * (counts * interpolation_error).sum(1)).all()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(cutoff=st.integers(1, 118), seed=st.integers(0, 99))
def test_past_only_ignores_later_rows(cutoff, seed):
    _, masked, model = build_fitted_panel()
    is_future = masked.times > cutoff
    changed = mask_at_random(
        replace(masked, values=np.where(is_future[:, None], -50 - masked.values, masked.values)), 0.3, seed
    )
    changed = replace(changed, values=np.where(is_future[:, None], changed.values, masked.values))
    expected, from_changed, from_truncated = (
        model.fill(s, [0.5, *INTERVAL], True, 0) for s in (masked, changed, masked.select_rows(~is_future))
    )
    np.testing.assert_allclose(from_changed[:, ~is_future], expected[:, ~is_future], atol=1e-4)
    np.testing.assert_allclose(from_truncated, expected[:, ~is_future], atol=1e-4)
    first, second = (model.draw_imputations(s, 2, True, seed)[:, ~is_future] for s in (masked, changed))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_categorical_imputations_are_one_hot_and_accurate():
    truth, masked, model = build_fitted_panel()
    for table, min_accuracy in (
        (model.fill(masked, [0.5], False, 0)[0], 0.8),
        (model.draw_imputations(masked, 1, False, 0)[0], 0.7),
    ):
        assert (np.sort(table[:, 2:]) == [0, 0, 1]).all()
        assert (table == truth.values)[~masked.observed[:, 2], 2:].all(1).mean() > min_accuracy


def test_restored_model_imputes_new_series():
    truth, masked, model = build_fitted_panel()
    arrays = model.to_arrays()
    assert all(array.dtype.kind in "biuf" for array in arrays.values())
    assert not any(np.isin(array, masked.values[:, :2]).any() for array in arrays.values())
    restored = Stacked.restore(model.schema, model.settings.model_dump(), arrays)
    subset = masked.select_rows(masked.series_index < 8)
    for past_only in (False, True):
        assert np.array_equal(
            restored.fill(subset, INTERVAL, past_only, 0), model.fill(subset, INTERVAL, past_only, 0)
        )
    assert (
        compute_masked_mae(
            restored.fill(subset, [0.5], False, 0)[0],
            truth.select_rows(masked.series_index < 8),
            subset,
            slice(2),
        )
        < 2
    )


def test_single_series_has_lower_mae_than_linear_interpolation():
    truth, masked, model = build_fitted_panel()
    model_error, interpolation_error = 0, 0
    for series_index in range(8):
        complete, subset = (
            series.select_rows(masked.series_index == series_index) for series in (truth, masked)
        )
        observed = subset.observed[:, 0]
        model_error += compute_masked_mae(model.fill(subset, [0.5], False, 0)[0], complete, subset, 0)
        interpolation_error += np.abs(
            np.interp(subset.times, subset.times[observed], subset.values[observed, 0])
            - complete.values[:, 0]
        )[~observed].mean()
    assert model_error < interpolation_error


def test_chunking_preserves_accuracy(monkeypatch):
    truth, masked, model = build_fitted_panel()
    unchunked_mae = compute_masked_mae(model.fill(masked, [0.5], False, 0)[0], truth, masked)
    monkeypatch.setattr("tsgen.models.stacked.model.get_chunk_row_count", lambda schema: 900)
    assert len(list(chunking.iter_chunks(masked, model.schema, 900))) > 1
    assert compute_masked_mae(model.fill(masked, [0.5], False, 0)[0], truth, masked) < 1.15 * unchunked_mae


def test_seed_determines_the_result():
    masked = mask_at_random(Series.from_values(make_ar1_values((200, 2))))
    assert np.array_equal(fit_and_impute(masked), fit_and_impute(masked))
    assert not np.array_equal(fit_and_impute(masked), fit_and_impute(masked, seed=1))


def test_exhausted_budget_still_returns_a_model():
    masked = mask_at_random(Series.from_values(make_ar1_values((500, 2))))
    assert np.isfinite(fit_and_impute(masked, budget=1e-6, effort=1000)).all()


def test_unfitted_direction_raises():
    masked = mask_at_random(Series.from_values(make_ar1_values((50, 1))))
    with pytest.raises(TsgenError, match="both_directions"):
        fit_stacked(masked).fill(masked, [0.5], True, 0)


def test_import_does_not_load_torch_sklearn_or_pandas():
    script = (
        "import sys, tsgen.models.stacked.model; assert not {'torch', 'sklearn', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

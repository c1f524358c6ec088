"""The rowwise generator, tested on cohorts with a known distribution."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.protocols import SampleRequest
from tsgen.models.rowwise.glm import GAUSSIAN
from tsgen.models.rowwise.model import Rowwise
from tsgen.models.rowwise.stratified_sampling import sample_stratified_normals, sample_systematic_bernoulli
from tsgen.models.rowwise.trees import fit_boosted_trees

SETTINGS = Rowwise.Settings()


def fit_model(series, group_indices=None, levels=None, budget=None):
    levels = levels or [0] * (0 if series.static_values is None else series.static_values.shape[1])
    return Rowwise.fit(
        series, Schema.from_series(series, 24, None, group_indices, levels), SETTINGS, 0, budget, False
    )


def sample_series(model, count=1500, length=None, given=None, gaps=True, seed=0):
    return model.generate_histories(
        SampleRequest(count, length, given or {}, gaps), np.random.default_rng(seed)
    )


def get_non_initial_rows(series):
    return np.flatnonzero(np.diff(series.series_index) == 0) + 1


def make_clinic_cohort(count, rng):
    """Visits on days 0, 30, 90, 180 and then every 90, with jitter, until the end of follow-up."""
    schedule = np.r_[0, 30, np.arange(90, 1000, 90)]
    treated, follow_up = rng.random(count) < 0.3, rng.integers(100, 1000, count)
    weight = (70 + 15 * treated + 5 * rng.normal(size=count)).round(1)
    days = schedule + rng.integers(-3, 4, (count, len(schedule))) * (schedule > 0)
    marker = rng.normal(size=(count, 1)) + 2 * treated[:, None] + 0.4 * rng.normal(size=days.shape)
    assay = np.where(rng.random(days.shape) < expit(-3 * marker), np.nan, rng.normal(size=days.shape))
    spending = rng.lognormal(3, 1.2, days.shape).round(2) * (rng.random(days.shape) < 0.4)
    changes = (rng.random(days.shape) < 0.25).cumsum(1)
    dose = np.take_along_axis(rng.uniform(10, 90, (count, len(schedule) + 1)).round(1), changes, 1)
    ward = np.eye(3)[np.where(marker > 1.5, 2, rng.integers(2, size=days.shape))]
    values, is_within_follow_up = np.dstack([marker, assay, spending, dose, ward]), days <= follow_up[:, None]
    static = np.column_stack([treated, follow_up, weight]).astype(float)
    return Series(
        values[is_within_follow_up],
        days[is_within_follow_up] * 1.0,
        np.r_[0, is_within_follow_up.sum(1).cumsum()],
        static_values=static,
    )


@pytest.fixture(scope="module")
def cohort():
    real = make_clinic_cohort(600, np.random.default_rng(0))
    model = fit_model(real, {4: 4, 5: 4, 6: 4}, [2, 0, 0])
    return real, model, sample_series(model)


def test_visit_times_match_schedule_and_end_by_follow_up(cohort):
    real, _, sample = cohort
    assert (sample.times <= sample.static_values[sample.series_index, 1]).all()
    assert (sample.times == sample.times.round()).all()
    assert sample.lengths.mean() == pytest.approx(real.lengths.mean(), rel=0.05)
    second, third = (sample.times[sample.offsets[:-1] + position][sample.lengths > 2] for position in (1, 2))
    assert np.mean(np.abs(second - 30) <= 5) > 0.95
    assert np.mean(np.abs(third - 90) <= 8) > 0.9


def test_samples_preserve_zeros_repeats_and_heavy_tails(cohort):
    *_, sample = cohort
    spending, dose, rows = sample.values[:, 2], sample.values[:, 3], get_non_initial_rows(sample)
    assert np.mean(spending == 0) == pytest.approx(0.6, abs=0.03)
    assert np.quantile(spending[spending > 0], 0.99) == pytest.approx(np.exp(3 + 1.2 * 2.326), rel=0.25)
    assert np.mean(dose[rows] == dose[rows - 1]) == pytest.approx(0.75, abs=0.03)


def test_between_series_differences_persist(cohort):
    *_, sample = cohort
    first_rows = sample.offsets[:-1][(sample.lengths >= 9) & (sample.static_values[:, 0] == 0)]
    correlation = np.corrcoef(sample.values[first_rows, 0], sample.values[first_rows + 8, 0])[0, 1]
    assert correlation == pytest.approx(1 / 1.16, abs=0.1)


def test_missingness_depends_on_values_and_can_be_disabled(cohort):
    _, model, sample = cohort
    marker, is_missing = sample.values[:, 0], np.isnan(sample.values[:, 1])
    assert is_missing[marker < -1].mean() > 0.9
    assert is_missing[marker > 1].mean() < 0.06
    assert sample_series(model, 50, gaps=False).observed.all()


def test_categorical_column_is_one_hot_and_depends_on_values(cohort):
    *_, sample = cohort
    assert (np.sort(sample.values[:, 4:]) == [0, 0, 1]).all()
    assert np.mean(sample.values[:, 6] == (sample.values[:, 0] > 1.5)) > 0.95


def test_given_value_conditions_earlier_and_later_columns(cohort):
    _, model, _ = cohort
    treated, heavy = sample_series(model, 300, given={0: 1}), sample_series(model, 300, given={2: 88.0})
    assert (treated.static_values[:, 0] == 1).all()
    assert treated.static_values[:, 2].mean() == pytest.approx(85, abs=2)
    assert treated.values[:, 0].mean() == pytest.approx(2, abs=0.35)
    assert (heavy.static_values[:, 2] == 88).all()
    assert heavy.static_values[:, 0].mean() > 0.85


def test_requested_length_can_exceed_training_lengths(cohort):
    sample = sample_series(cohort[1], 20, length=30)
    assert (sample.lengths == 30).all()
    assert (sample.intervals > 0).all()


def test_sampling_is_deterministic_per_seed_and_after_restore(cohort):
    real, model, sample = cohort
    restored = Rowwise.restore(model.schema, model.settings.model_dump(), model.to_arrays())
    np.testing.assert_array_equal(sample_series(restored).values, sample.values)
    subset = real.select_rows(real.series_index < 30)
    np.testing.assert_array_equal(
        sample_series(fit_model(subset), 20).values, sample_series(fit_model(subset), 20).values
    )
    assert not np.array_equal(
        sample_series(model, 5, 3, seed=1).values[:, 0], sample_series(model, 5, 3).values[:, 0]
    )


def test_rare_values_are_neither_saved_nor_sampled():
    rng = np.random.default_rng(0)
    lengths = np.r_[137, rng.integers(5, 9, 99)]
    offsets = np.r_[0, lengths.cumsum()]
    values = np.column_stack([rng.normal(50, 5, offsets[-1]), rng.integers(3, size=offsets[-1]) * 2])
    values[:137] = 7777.25, 3
    static = np.column_stack([rng.normal(40, 9, 100), rng.integers(2, size=100) * 2])
    static[:2] = [-555.5, 1], [111.5, 1]
    times = np.concatenate([np.arange(length) for length in lengths]) * 1.0
    model = fit_model(Series(values, times, offsets, static_values=static), levels=[0, 3])
    sample = sample_series(model, 3000)
    assert sample.lengths.max() == 8
    assert sample.values[:, 0].max() < 70
    assert set(sample.values[:, 1]) == {0, 2, 4}
    assert set(sample.static_values[:, 1]) == {0, 2}
    assert 0 < sample.static_values[:, 0].min() < sample.static_values[:, 0].max() < 100
    assert not np.isin(np.r_[values[:, 0], static[:, 0]], model.to_arrays()["float64"]).any()
    assert model.schema.channels[0].high < 70
    assert model.schema.channels[1].levels == [0, 2, 4]


def test_samples_preserve_event_aligned_curve_shape():
    rng, times = np.random.default_rng(0), np.arange(0, 12, 0.5)
    curves = rng.uniform(250, 350, (40, 1)) * np.exp(-((times - 5) ** 2) / 16) + rng.normal(size=(40, 24))
    sample = sample_series(
        fit_model(Series(curves.reshape(-1, 1).round(1), np.tile(times, 40), np.arange(41) * 24)), 300
    )
    np.testing.assert_array_equal(sample.times, np.tile(times, 300))
    sampled_values = sample.values.reshape(300, 24)
    assert np.mean(times[sampled_values.argmax(1)] == 5) > 0.85
    np.testing.assert_allclose(sampled_values.mean(0), curves.mean(0), atol=10)


def test_samples_preserve_per_series_seasonality():
    rng = np.random.default_rng(0)
    seasons = np.tile([2, 0, -2, 0] + 2 * rng.normal(size=(100, 4)), 10)
    sample = sample_series(
        fit_model(Series.from_values((seasons + 0.5 * rng.normal(size=(100, 40)))[..., None])), 300
    )
    sampled_values = sample.values.reshape(300, 40)
    assert (
        np.corrcoef(
            sampled_values[:, 32] - sampled_values[:, 33], sampled_values[:, 36] - sampled_values[:, 37]
        )[0, 1]
        > 0.8
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([1, 2, 5, 40]),
    st.sampled_from([1, 2, 3, 30]),
    st.sampled_from([1, 0.1, 1 / 3, 3600]),
    st.integers(0, 99),
)
def test_small_table_samples_are_in_range_and_on_time_grid(count, max_length, unit, seed):
    rng = np.random.default_rng(seed)
    offsets = np.r_[0, rng.integers(1, max_length + 1, count).cumsum()]
    rows = offsets[-1]
    times = (7 + np.concatenate([rng.integers(3, size=n).cumsum() for n in np.diff(offsets)])) * unit * 1.0
    sparse = np.where(rng.random(rows) < 0.8, np.nan, rng.integers(4, size=rows))
    values = np.column_stack([rng.lognormal(size=rows), np.full(rows, 3.5), np.full(rows, np.nan), sparse])
    real = Series(values, times, offsets, static_values=rng.choice([1.0, 2.0, np.nan], (count, 1)))
    sample = sample_series(fit_model(real, budget=0), 30, gaps=bool(seed % 2))
    assert len(sample) == 30
    assert 1 <= sample.lengths.min() <= sample.lengths.max() <= real.lengths.max()
    assert (sample.intervals >= 0).all()
    np.testing.assert_allclose(sample.times / unit, np.rint(sample.times / unit), atol=1e-6)
    assert values[:, 0].min() <= sample.values[:, 0].min() <= sample.values[:, 0].max() <= values[:, 0].max()
    assert (sample.values[:, 1] == 3.5).all()
    assert np.isnan(sample.values[:, 2]).all()


def test_trees_split_adjacent_float32_values_as_lightgbm_does():
    rng = np.random.default_rng(0)
    # LightGBM splits at their midpoint, which float32 would round up to the greater one.
    lower = np.nextafter(np.float32(1), np.float32(2))
    x = rng.choice([lower, np.nextafter(lower, np.float32(2))], (6000, 1))
    y = (x[:, 0] > lower) + 0.1 * rng.normal(size=6000)
    trees, predicted = fit_boosted_trees(x, y, np.zeros(6000), np.arange(6000) % 6, GAUSSIAN, 30)
    np.testing.assert_allclose(trees(x), predicted, atol=1e-5)


def test_tree_ensemble_predictions_match_lightgbm():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3)).astype(np.float32)
    y = np.sign(x[:, 0] * (x[:, 1] > 0.5)) + 0.1 * rng.normal(size=6000)
    trees, predicted = fit_boosted_trees(x, y, np.zeros(6000), np.arange(6000) % 6, GAUSSIAN, 30)
    np.testing.assert_allclose(trees(x), predicted, atol=1e-5)
    assert (
        fit_boosted_trees(x, rng.normal(size=6000), np.zeros(6000), np.arange(6000) % 6, GAUSSIAN, 30)[0]
        is None
    )


def test_stratified_sampling_preserves_marginals_and_fixes_total():
    rng, probabilities = np.random.default_rng(0), np.array([0.9, 0, 0.1, 1, 0.5, 0.5])
    events = np.array([sample_systematic_bernoulli(probabilities, rng) for _ in range(2000)])
    np.testing.assert_allclose(events.mean(0), probabilities, atol=0.03)
    assert (events.sum(1) == 3).all()
    normals = np.array([sample_stratified_normals(np.arange(100), rng) for _ in range(2000)])
    np.testing.assert_allclose(normals.std(0), 1, atol=0.07)
    assert normals.mean(1).std() < 0.04  # 0.1 for independent samples


def test_rowwise_does_not_import_torch():
    code = "import sys, tsgen.models.rowwise.model; sys.exit('torch' in sys.modules or 'lightning' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_openmp_library_is_reported_with_its_fix(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise OSError('Library not loaded: libomp.dylib')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(TsgenError, match=r"brew install libomp.*not loaded: libomp\.dylib"):
        fit_boosted_trees(np.zeros((60, 1)), np.zeros(60), np.zeros(60), np.arange(60) % 6, GAUSSIAN, 1)


@pytest.fixture(scope="module")
def batting():
    """At bats, hits at each player's own rate, and a count whose levels above 3 are each rare."""
    rng = np.random.default_rng(0)
    at_bats = np.floor(rng.lognormal(3.5, 1.5, (300, 6))).clip(max=600)
    hits = rng.binomial(at_bats.astype(int), rng.beta(2, 2, (300, 1)))
    errors = rng.choice(4, (300, 6))
    errors[:24, 3] = np.arange(24) // 3 + 4
    real = Series.from_values(np.dstack([at_bats, hits, errors]))
    return real.values.reshape(300, 6, 3), sample_series(fit_model(real)).values.reshape(-1, 6, 3)


def test_a_count_stays_within_the_column_that_bounds_it(batting):
    at_bats, hits, _ = batting[1].T
    assert ((hits >= 0) & (hits <= at_bats) & (hits == hits.round())).all()


def test_a_series_keeps_its_own_rate(batting):
    def correlate_rates(values):
        values = values[(values[:, [1, 5], 0] >= 30).all(1)]
        return np.corrcoef(*(values[:, row, 1] / values[:, row, 0] for row in (1, 5)))[0, 1]

    assert correlate_rates(batting[1]) == pytest.approx(correlate_rates(batting[0]), abs=0.12)


def test_a_count_keeps_a_tail_of_rare_levels(batting):
    real, sample = (np.mean(values[..., 2] > 3) for values in batting)
    assert sample == pytest.approx(real, rel=0.4)

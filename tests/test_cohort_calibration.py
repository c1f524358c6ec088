"""Synthetic cohorts keep the real regression coefficients, on simulated trials."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tsgen
from tsgen.data.series import Series
from tsgen.models.calibration.moments import CohortMoments
from tsgen.models.calibration.selection import AcceptanceModel, select_balanced
from tsgen.pipelines import cohort_calibration

KEYS = {"id": "id", "time": "visit"}
VISIT_COUNT = 5


def make_trial(count=120):
    """`arm` changes the slope of `score`, `age` shifts its level, and `site` has no effect."""
    rng = np.random.default_rng(3)
    index, visit = np.divmod(np.arange(count * VISIT_COUNT), VISIT_COUNT)
    arm, site, age = (index % 2, index // 2 % 2, rng.normal(60, 10, count).round()[index])
    score = rng.normal(size=count)[index] + 0.05 * age + 0.26 * arm * visit + rng.normal(size=len(index))
    columns = {"id": index, "visit": visit, "arm": arm, "site": site, "age": age, "score": score.round(2)}
    return pd.DataFrame(columns)


def fit_effects(table):
    """Return the coefficients of age, of arm by visit, and of site."""
    regressors = [table.age, table.arm * table.visit, table.site, table.arm, table.visit, np.ones(len(table))]
    return np.linalg.lstsq(np.column_stack(regressors).astype(float), table.score)[0][:3]


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    real, path = make_trial(), tmp_path_factory.mktemp("trial") / "model.ckpt"
    tsgen.fit(real, model="rowwise", **KEYS).save(path)
    return real, tsgen.load(path)


def test_a_saved_model_keeps_effects_on_level_and_slope_and_adds_none(trial):
    real, model = trial
    effects = np.array([fit_effects(model.sample(seed=seed)) for seed in range(12)])
    np.testing.assert_allclose(effects.mean(0)[:2], fit_effects(real)[:2], rtol=0.1)
    assert abs(effects[:, 2].mean()) < 0.25  # its standard error is 0.2


def test_given_subgroups_differ_by_the_real_effect(trial):
    real, model = trial
    arms = pd.concat(model.sample(300, given={"arm": arm}, seed=arm) for arm in (0, 1))
    assert (arms.groupby("arm").size() == 300 * VISIT_COUNT).all()
    np.testing.assert_allclose(fit_effects(arms)[:2], fit_effects(real)[:2], rtol=0.15)


@pytest.mark.parametrize("length", [3, 7])
def test_a_requested_length_keeps_the_effect_on_the_level(trial, length):
    real, model = trial
    sample = model.sample(300, length=length)
    assert (sample.groupby("id").size() == length).all()
    assert fit_effects(sample)[0] == pytest.approx(fit_effects(real[real.visit < length])[0], rel=0.2)


def test_very_long_series_are_drawn_without_candidates(trial, monkeypatch):
    monkeypatch.setattr(cohort_calibration, "MAX_BATCH_CELLS", 10_000)
    monkeypatch.delattr(cohort_calibration, "select_balanced")
    assert len(trial[1].sample(2, length=100)) == 200


def test_a_sample_in_several_batches_has_distinct_series_and_the_real_effects(trial, monkeypatch):
    real, model = trial
    monkeypatch.setattr(cohort_calibration, "MAX_BATCH_SERIES", 1000)
    sample = model.sample(701)
    assert len(sample.pivot(index="id", columns="visit", values="score").drop_duplicates()) == 701
    np.testing.assert_allclose(fit_effects(sample)[:2], fit_effects(real)[:2], rtol=0.1)


def test_a_complete_sample_is_not_calibrated_to_the_observed_cells_alone():
    rng, real = np.random.default_rng(0), make_trial(200)
    assay = real.score + rng.normal(size=len(real))
    real["assay"] = assay.round(2).where(
        rng.random(len(real)) < expit(1.5 * (real.score - real.score.mean()))
    )
    sample = tsgen.fit(real, model="rowwise", **KEYS).sample()
    assert real.assay.mean() - assay.mean() > 0.7
    assert sample.assay.mean() == pytest.approx(assay.mean(), abs=0.3)


def test_acceptance_weights_shift_a_normal_mean_and_ignore_an_unreachable_target():
    values = np.random.default_rng(0).normal(size=(20_000, 2)).astype(np.float32)
    residuals = values - np.float32([0.3, 5])
    probabilities = AcceptanceModel.fit(residuals, np.ones(2), 0.1).compute_probabilities(residuals)
    assert probabilities.mean() == pytest.approx(0.1, abs=0.002)
    np.testing.assert_allclose(np.average(values, 0, probabilities), [0.3, 0], atol=0.02)


def test_balanced_selection_reduces_the_variance_of_means_and_keeps_the_tails():
    rng = np.random.default_rng(0)
    values = rng.laplace(size=(2000, 5)).astype(np.float32)
    indices = np.array([select_balanced(values, np.ones(5), np.ones(2000), 20, rng) for _ in range(100)])
    assert all(len(set(selected)) == 20 for selected in indices)
    assert values[indices].mean(1).std(0).max() < 0.4 * values.std() / np.sqrt(20)
    assert values[indices].std() == pytest.approx(values.std(), rel=0.05)


def fit_moments(*static_columns):
    values = np.column_stack(static_columns).astype(float)
    series = Series(values, np.zeros(len(values)), np.arange(len(values) + 1))
    return series, CohortMoments.fit(series, [True] * len(static_columns), [False] * len(static_columns), 100)


def test_real_series_have_residuals_that_sum_to_zero():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    series, moments = fit_moments(x, np.where(noise > 1, np.nan, x + noise))
    np.testing.assert_allclose(moments.compute_residuals(series).mean(0), 0, atol=1e-5)
    shuffled = replace(series, values=np.column_stack([x[::-1], series.values[:, 1]]))
    assert np.abs(moments.compute_residuals(shuffled).mean(0)).max() > 0.5


def test_no_moment_counts_a_combination_that_few_series_have():
    index = np.arange(200)
    for first_index, has_product in ((4, False), (3, True)):  # 4 or 5 series have both flags
        (design,) = fit_moments(index < 8, (index >= first_index) & (index < first_index + 8))[1].designs
        assert ((1, 2) in zip(design.left, design.right, strict=True)) == has_product

"""Samples of event histories, on a simulated registry with an index date and an end of follow-up."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.duration.hazard_regression import PHReg

import tsgen
from tsgen.models.rowwise.exact_conditions import find_exact_conditions
from tsgen.models.rowwise.glm import BERNOULLI, fit_glm

SUBJECT_COUNT = 700


def simulate_registry():
    """No diagnosis recurs. `screened` is only at day 0, and `diabetes` raises later glucose and the mortality."""
    rng, ids = np.random.default_rng(0), np.arange(SUBJECT_COUNT)
    age, male = rng.integers(30, 80, len(ids)), rng.integers(2, size=len(ids))
    onsets = np.where(rng.random(len(ids)) < 0.3, rng.integers(-900, -1, len(ids)), np.inf)
    deaths = np.ceil(rng.exponential(4000 * np.exp(-0.05 * (age - 55) - 0.3 * male - 0.6 * (onsets < 0))))
    ends = np.minimum(deaths, rng.integers(200, 2000, len(ids))).astype(int)
    patients = pd.DataFrame({"id": ids, "age": age, "male": male, "end": ends, "died": (deaths == ends) * 1})
    days = {"diabetes": onsets, "screened": np.where(rng.random(len(ids)) < 0.4, 0, np.inf)}
    days |= {name: rng.integers(-900, 4000, len(ids)) for name in ("asthma", "gout")}
    diagnoses = pd.DataFrame({"id": ids, **days}).melt("id", var_name="diagnosis", value_name="day")
    index = np.repeat(ids, rng.poisson((ends + 900) / 500))
    visit_days = np.where(rng.random(len(index)) < 0.06, ends[index], rng.integers(-900, ends[index]))
    glucose = rng.normal(90 + 30 * (visit_days > onsets[index]), 8).round()
    labs = pd.DataFrame({"id": index, "day": visit_days, "glucose": glucose})
    diagnoses = diagnoses[diagnoses.day <= ends[diagnoses.id]].astype({"day": int})
    return {"patients": patients, "labs": labs, "diagnoses": diagnoses}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    real, path = simulate_registry(), tmp_path_factory.mktemp("registry") / "model.ckpt"
    tsgen.fit(real, model="rowwise", id="id", time="day").save(path)
    return real, tsgen.load(path).sample(seed=0)


def test_events_fall_on_the_index_date_and_on_the_end_of_follow_up(registry):
    screening_days = registry[1]["diagnoses"].query("diagnosis == 'screened'").day
    assert (screening_days == 0).mean() > 0.95
    assert len(screening_days) == pytest.approx(0.4 * SUBJECT_COUNT, rel=0.15)
    expected, actual = (
        tables["labs"].merge(tables["patients"]).eval("day == end").mean() for tables in registry
    )
    assert actual == pytest.approx(expected, rel=0.25)


def test_a_diagnosis_does_not_recur_and_changes_later_readings(registry):
    diagnoses, labs = registry[1]["diagnoses"], registry[1]["labs"]
    assert diagnoses.duplicated(["id", "diagnosis"]).mean() < 0.02
    onsets = labs.id.map(diagnoses.query("diagnosis == 'diabetes'").groupby("id").day.min())
    means = labs.glucose.groupby(labs.day > onsets).mean()
    assert means[True] - means[False] == pytest.approx(30, abs=3)


def test_cox_effects_of_static_columns_and_of_a_diagnosis_are_kept(registry):
    def fit_effects(tables):
        patients = tables["patients"]
        has_diabetes = patients.id.isin(tables["diagnoses"].query("diagnosis == 'diabetes'").id)
        covariates = np.column_stack([patients.age, patients.male, has_diabetes])
        return PHReg(patients.end, covariates, patients.died).fit().params

    np.testing.assert_allclose(fit_effects(registry[1]), fit_effects(registry[0]), rtol=0.15)


def test_simultaneous_readings_keep_the_order_of_their_variables():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"id": np.arange(150) // 3, "day": rng.permutation(900)[:150]})
    visits = visits.assign(sbp=rng.integers(110, 160, 150), dbp=rng.integers(60, 95, 150))
    labs = visits.melt(["id", "day"], var_name="test").sort_values(["id", "day"], kind="stable")
    tables = {"patients": pd.DataFrame({"id": range(50), "age": rng.integers(30, 80, 50)}), "labs": labs}
    sample = tsgen.fit(tables, model="rowwise", id="id", time="day", variable="test", value="value").sample()
    assert sample["labs"].groupby(["id", "day"]).test.first().eq("sbp").all()


def test_a_condition_is_exact_only_if_many_series_would_otherwise_contradict_it():
    rows = np.arange(400)
    is_flagged, is_rare = rows % 4 == 0, rows % 100 == 1
    features = np.column_stack([is_rare, is_flagged]).astype(np.float32)
    outcomes = (np.random.default_rng(0).random(400) < 0.5) & ~is_flagged & ~is_rare
    conditions, is_open = find_exact_conditions(features, rows, rows, outcomes)
    assert [(c.feature, c.value, c.outcome) for c in conditions] == [(1, 1, False)]
    assert np.array_equal(is_open, ~is_flagged)
    assert not find_exact_conditions(features, rows, rows // 100, outcomes)[0]


def test_logistic_regression_converges_on_a_small_nearly_pure_group():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(30_000) < 120, rng.normal(size=30_000)]).astype(np.float32)
    y = np.where(x[:, 0], np.arange(30_000) >= 4, rng.random(30_000) < expit(-4 + 2 * x[:, 1])).astype(float)
    x[:120, 1] = 2
    weights, intercept = fit_glm(x, y, BERNOULLI, np.ones(2))
    assert expit(x[0] @ weights + intercept) == pytest.approx(116 / 120, abs=0.03)

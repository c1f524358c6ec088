"""Draws of a cohort through the public interfaces, the delta adjustment, and pooling."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.imputation.bayes_mi import MI

import tsgen
from tsgen.cli import main

KEYS = {"id": "patient", "time": "week"}
FAST_OVERRIDES = ["model.effort=0.05"]


def make_trial(seed, size=300):
    """Return a complete table, and one from which patients with high scores drop out."""
    rng, arm = np.random.default_rng(seed), np.arange(size) % 2
    slopes = rng.normal(0, 0.7, (size, 1)) - 2 * arm[:, None]
    scores = (rng.normal(50, 5, (size, 1)) + slopes * np.arange(4) + rng.normal(0, 2, (size, 4))).round(1)
    has_left = np.maximum.accumulate(rng.random((size, 3)) < np.where(scores[:, :3] > 50, 0.3, 0.1), 1)
    table = pd.DataFrame(
        {
            "patient": np.arange(size).repeat(4),
            "week": np.tile([0, 2, 6, 12], size),
            "arm": np.array(["control", "drug"])[arm].repeat(4),
            "score": scores.ravel(),
        }
    )
    return table, table.assign(score=table["score"].mask(np.pad(has_left, ((0, 0), (1, 0))).ravel()))


def fit_effect(table):
    wide = table.query("week == 12").assign(baseline=table.query("week == 0")["score"].to_numpy())
    return smf.ols("score ~ arm + baseline", wide).fit()


@pytest.fixture(scope="module")
def model():
    return tsgen.fit(make_trial(1)[1], model="stacked", overrides=FAST_OVERRIDES, **KEYS)


def test_draws_and_point_fills_keep_the_treatment_effect(model):
    complete, incomplete = make_trial(0, 1000)
    expected = fit_effect(complete).params.iloc[1]
    pooled = tsgen.pool(model.impute(incomplete, draws=5), fit_effect)
    assert pooled.loc["arm[T.drug]", "estimate"] == pytest.approx(expected, rel=0.06)
    assert fit_effect(model.impute(incomplete)).params.iloc[1] == pytest.approx(expected, rel=0.06)


def test_draws_do_not_depend_on_the_fitted_model(model):
    table = make_trial(0)[1]
    pd.testing.assert_frame_equal(
        model.impute(table, draws=2), tsgen.impute(table, draws=2, overrides=FAST_OVERRIDES, **KEYS)
    )


def test_missing_arms_are_imputed_from_the_scores(model):
    complete = make_trial(0)[0]
    incomplete = complete.assign(arm=complete["arm"].mask(complete["patient"] >= 200))
    draws = model.impute(incomplete, draws=4)
    assert draws.groupby(["draw", "patient"])["arm"].nunique().eq(1).all()
    is_drug, design = (
        complete["arm"].to_numpy()[::4] == "drug",
        np.c_[np.ones(300), complete["score"].to_numpy().reshape(300, 4)],
    )
    discriminant = design[200:] @ np.linalg.lstsq(design[:200], is_drug[:200])[0] > 0.5
    assert ((draws["arm"].to_numpy().reshape(4, -1)[:, 800::4] == "drug") == discriminant).mean() > 0.7
    assert ((model.impute(incomplete)["arm"].to_numpy()[800::4] == "drug") == discriminant).mean() > 0.85


@pytest.mark.parametrize("draws", [None, 2])
def test_past_only_ignores_later_visits_and_keeps_the_effect(model, draws):
    complete, table = make_trial(0, 1000)
    changed = table.assign(score=table["score"].mask(table["week"] == 12, complete["score"] + 30))
    result, changed_result = (model.impute(each, draws=draws, past_only=True) for each in (table, changed))
    pd.testing.assert_frame_equal(result.query("week < 12"), changed_result.query("week < 12"))
    assert fit_effect(result).params.iloc[1] == pytest.approx(fit_effect(complete).params.iloc[1], rel=0.1)


@pytest.mark.parametrize("draws", [None, 2])
def test_past_only_at_irregular_times_ignores_later_visits_and_keeps_the_effect(model, draws):
    complete, table = make_trial(0, 1000)
    weeks = table["week"] + np.random.default_rng(0).uniform(-0.9, 0.9, len(table)).round(3)
    table = table.assign(week=weeks)
    changed = table.assign(score=table["score"].mask(weeks > 6.3, complete["score"] + 30))
    result, changed_result = (model.impute(each, draws=draws, past_only=True) for each in (table, changed))
    pd.testing.assert_frame_equal(result.query("week <= 6.3"), changed_result.query("week <= 6.3"))
    effect = fit_effect(result.assign(week=np.resize([0, 2, 6, 12], len(result)))).params.iloc[1]
    assert effect == pytest.approx(fit_effect(complete).params.iloc[1], rel=0.1)


def test_delta_shifts_only_the_imputed_cells_of_one_arm(model):
    table = make_trial(0)[1]
    shifted = model.impute(table, draws=2, delta={"score": 2.5}, delta_where={"arm": "drug"})
    expected = 2.5 * (table["score"].isna() & (table["arm"] == "drug"))
    np.testing.assert_allclose(
        shifted["score"] - model.impute(table, draws=2)["score"], np.tile(expected, 2), atol=1e-9
    )


def test_delta_below_the_resolution_shifts_the_mean(model):
    table = make_trial(0)[1]
    shifts = (
        model.impute(table, draws=4, delta={"score": 0.03})["score"] - model.impute(table, draws=4)["score"]
    )
    assert shifts[table["score"].isna()].mean() == pytest.approx(0.03, abs=0.005)


def test_command_line_gives_the_same_pooled_results(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = make_trial(0)[1]
    table.to_csv("trial.csv", index=False)
    model.save("model.ckpt")
    main(
        [
            "impute",
            "trial.csv",
            "--model",
            "model.ckpt",
            "--draws",
            "3",
            "--delta",
            "score=-1",
            "--delta-where",
            "arm=drug",
            "--out",
            "draws.csv",
        ]
    )
    draws = model.impute(table, draws=3, delta={"score": -1}, delta_where={"arm": "drug"})
    pd.testing.assert_frame_equal(tsgen.pool("draws.csv", fit_effect), tsgen.pool(draws, fit_effect))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": {"score": 1}, "draws": None}, "--delta needs --draws"),
        ({"delta_where": {"arm": "drug"}}, "--delta-where needs --delta"),
        ({"delta": {"arm": 1}}, "'arm' is not a numeric column. Choose from: score"),
        (
            {"delta": {"score": 1}, "delta_where": {"group": "drug"}},
            "'group' is not a numeric or categorical",
        ),
        ({"delta": {"score": 1}, "delta_where": {"arm": "drag"}}, "no row has arm=drag"),
    ],
)
def test_invalid_delta_raises(model, options, message):
    with pytest.raises(tsgen.TsgenError, match=message):
        model.impute(make_trial(0, 20)[1], **{"draws": 2} | options)


def test_pool_equals_statsmodels(model):
    draws = model.impute(make_trial(0, 60)[1], draws=5)
    results = [fit_effect(table) for _, table in draws.groupby("draw")]
    estimates, covariance, _ = MI._combine(
        None, [each.params for each in results], [each.cov_params() for each in results]
    )
    pooled = tsgen.pool(draws, fit_effect)
    np.testing.assert_allclose(pooled[["estimate", "std_error"]].T, [estimates, np.sqrt(np.diag(covariance))])


def test_identical_draws_give_the_complete_data_interval():
    table = make_trial(0, 1000)[0]
    pooled = tsgen.pool(pd.concat([table.assign(draw=1), table.assign(draw=2)]), fit_effect)
    np.testing.assert_allclose(pooled[["low", "high"]], fit_effect(table).conf_int(), rtol=1e-5)


@pytest.mark.parametrize(
    ("use_t", "expected_degrees", "critical_value"), [(True, 264 / 89, 3.203), (False, 8, 2.30600)]
)
def test_degrees_of_freedom_are_barnard_and_rubins(use_t, expected_degrees, critical_value):
    # The between variance 1 * (1 + 1/3) equals the within variance, so half of the information is missing.
    # Then Rubin's df is 2 / 0.25 = 8, the observed-data df is 12/14 * 11 * 0.5 = 33/7, and together 264/89.
    def analyze(table):
        return SimpleNamespace(params=table, bse=[np.sqrt(4 / 3)], df_resid=11, use_t=use_t)

    pooled = tsgen.pool(np.array([[1.0], [2.0], [3.0]]), analyze).iloc[0]
    assert pooled["df"] == pytest.approx(expected_degrees, rel=1e-4)
    assert pooled["high"] == pytest.approx(2 + critical_value * np.sqrt(8 / 3), rel=1e-3)


@pytest.mark.parametrize(
    ("draw_numbers", "analysis", "message"),
    [
        ([1] * 4, fit_effect, "at least 2 draws"),
        ([1, 1, 2, 2], lambda table: smf.ols("y ~ 1", table), "returned a OLS, which has no params"),
        ([1, 1, 2, 2], lambda table: SimpleNamespace(params=table["y"], bse=table["y"]), "in only one of"),
    ],
)
def test_invalid_pooling_raises(draw_numbers, analysis, message):
    with pytest.raises(tsgen.TsgenError, match=message):
        tsgen.pool(pd.DataFrame({"draw": draw_numbers, "y": [1.0, 2.0, 3.0, 5.0]}), analysis)

"""The effect check of `evaluate`, and its `analysis` formula."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import tsgen
from tsgen.cli import main


def make_trial(seed, count=300, level=0.0, slope=0.0, log_hazard_ratio=None):
    rng, week = np.random.default_rng(seed), np.arange(6)
    is_treated = rng.random((count, 1)) < 0.5
    score = (
        20 + rng.normal(size=(count, 1)) + rng.normal(size=(count, 6)) + is_treated * (level + slope * week)
    )
    columns = {"id": np.arange(count)[:, None], "week": week, "arm": np.where(is_treated, "drug", "control")}
    columns |= {"age": rng.integers(30, 80, (count, 1)), "score": score.round(3)}
    if log_hazard_ratio is not None:
        event_week = rng.exponential(4 / np.exp(log_hazard_ratio * is_treated)) // 1
        columns["died"] = np.where(week <= event_week, week == event_week, np.nan)
    frame = pd.DataFrame({name: np.broadcast_to(x, score.shape).ravel() for name, x in columns.items()})
    return frame.dropna().reset_index(drop=True)


def evaluate_trial(real, synthetic, **options):
    return tsgen.evaluate(real, synthetic, id="id", time="week", **options)


def fit_statsmodels(formula, frame):
    frame = frame.dropna()
    return smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds={"groups": frame["id"]}, use_t=True)


@pytest.mark.parametrize(
    ("parameter", "value", "count", "outcome"),
    [
        ("level", 1.5, 300, "`score`"),
        ("slope", 0.4, 300, "the slope of `score` per `week`"),
        ("log_hazard_ratio", 1.0, 1500, "the hazard of `died` per `week`"),
    ],
)
def test_halved_effect_is_a_finding_and_intact_effect_is_not(parameter, value, count, outcome):
    real, intact, halved = (
        make_trial(seed, count, **{parameter: value * factor}) for seed, factor in enumerate((1, 1, 0.5))
    )
    assert evaluate_trial(real, intact).fidelity == "good"
    evaluation = evaluate_trial(real, halved)
    assert "the effect of `arm` = " in " ".join(evaluation.findings.query("check == 'effect'")["text"])
    effect = evaluation.effects.set_index("outcome").loc[outcome.replace("`", "")]
    assert effect["ratio"] == pytest.approx(0.5, abs=0.17)
    assert effect["p_value"] < 0.01


def test_level_effect_matches_statsmodels():
    real = make_trial(0, level=1)
    effect = evaluate_trial(real, make_trial(1, level=1)).effects.set_index("outcome").loc["score"]
    expected = fit_statsmodels("score ~ arm", real)
    assert abs(effect["real"]) == pytest.approx(expected.params.iloc[1], rel=0.02)
    assert effect["real_std_error"] == pytest.approx(expected.bse.iloc[1], rel=0.04)  # winsorized


def test_attenuation_within_sampling_error_is_named_without_failing():
    evaluation = evaluate_trial(make_trial(0, level=0.5), make_trial(1, level=0.2))
    assert evaluation.passes("good")
    assert evaluation.findings.empty
    assert "could differ as much:\n- the effect of `arm` = " in str(evaluation)


def test_effect_absent_from_real_table_is_a_finding():
    findings = evaluate_trial(make_trial(0), make_trial(1, slope=0.2)).findings
    assert "on the slope of `score` per `week` is too strong" in " ".join(findings["text"])


def test_shrinkage_of_many_effects_is_detected_jointly():
    def make_table(seed, effect):
        frame = make_trial(seed)
        noise = np.random.default_rng(seed).normal(size=(len(frame), 12))
        return frame.join(
            pd.DataFrame(noise + effect * (frame[["arm"]] == "drug").to_numpy()).add_prefix("x")
        )

    assert "too weak as a whole: 0.7" in str(evaluate_trial(make_table(0, 0.3), make_table(1, 0.22)))


@pytest.mark.parametrize(
    "formula",
    [
        "score ~ arm * week + age",
        "np.log(score) ~ C(arm, Treatment('drug')) + I(age ** 2)",
        "score ~ 0 + C(week) + arm:age",
    ],
)
def test_analysis_matches_statsmodels(formula):
    tables = {"real": make_trial(0, 60, level=1), "synthetic": make_trial(1, 80, level=0.5)}
    tables["real"].loc[::7, "score"] = np.nan
    analysis = evaluate_trial(*tables.values(), analysis=formula).analysis
    for name, table in tables.items():
        fit = fit_statsmodels(formula, table)
        actual = analysis[[name, f"{name}_std_error", f"{name}_low", f"{name}_high"]].sort_values(name)
        expected = pd.concat([fit.params, fit.bse, fit.conf_int()], axis=1).iloc[fit.params.argsort()]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_term_that_synthetic_table_does_not_identify_is_not_estimable():
    evaluation = evaluate_trial(
        make_trial(0, 60), make_trial(1, 60).assign(arm="drug"), analysis="score ~ arm + age"
    )
    assert evaluation.analysis["synthetic"].isna().to_dict() == {
        "Intercept": True,
        "arm[T.drug]": True,
        "age": False,
    }
    assert "not estimable" in evaluation._repr_html_()
    json.dumps(evaluation.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("score ~ arn", "the real table has no column 'arn'. It has: id, week, arm"),
        ("score", "is not a regression formula"),
        ("score + age ~ arm", "is not a regression formula"),
        ("score ~ (arm", "cannot parse"),
        ("score ~ log(arm)", r"cannot compute log\(arm\)"),
        ("score ~ I(open('created', 'w'))", "cannot compute"),
        ("score ~ C(arm, Treatment('placebo'))", "has no label 'placebo'"),
        ("score ~ C(id) * C(week)", "the limit is 200"),
        ("C(week) ~ arm", "has 6 labels"),
        ("log(score - 99) ~ arm", "has 0 rows"),
    ],
)
def test_invalid_formula_is_rejected(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tsgen.TsgenError, match=message):
        evaluate_trial(make_trial(0, 40), make_trial(1, 40), analysis=formula)
    assert not Path("created").exists()


def test_cli_reports_analysis_in_text_json_and_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, level in enumerate((2, 1)):
        make_trial(seed, level=level).rename(columns={"arm": "<b>arm"}).to_csv(f"{seed}.csv", index=False)
    main(
        [
            "evaluate",
            "0.csv",
            "1.csv",
            "--out",
            "a.html",
            "--json",
            "a.json",
            "--analysis",
            "score ~ `<b>arm`",
        ]
    )
    result, page = json.loads(Path("a.json").read_text()), Path("a.html").read_text()
    term = result["analysis"]["terms"][1]
    assert (term["real"], term["synthetic"]) == pytest.approx((2, 1), abs=0.3)
    assert "analysis" in [finding["check"] for finding in result["findings"]]
    interval = f"{term['real']:.3g} [{term['real_low']:.3g}, {term['real_high']:.3g}]"
    assert interval in capsys.readouterr().out
    assert interval in page
    assert "<b>" not in page

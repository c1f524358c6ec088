"""The attacks of `evaluate` that need a holdout: attribute inference and singling out."""

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep
from test_evaluate import make_cohort, make_sensor_series

import tsgen
from tsgen.evaluation.table_checks.checks.disclosure_risk import AttackResult
from tsgen.evaluation.table_checks.checks.membership_inference import Proportion

TRAINING = make_cohort(0, 300, 4)


def evaluate_cohort(synthetic, holdout_count=300):
    return tsgen.evaluate(TRAINING, synthetic, holdout=make_cohort(1, holdout_count, 4), id="id", time="day")


def test_perturbed_copy_is_flagged_by_both_attacks(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.5, (len(TRAINING), 2))
    evaluation = evaluate_cohort(
        TRAINING.assign(pulse=TRAINING["pulse"] + noise[:, 0], pressure=TRAINING["pressure"] + noise[:, 1])
    )
    result = evaluation.to_dict()
    assert {"attribute_inference", "singling_out"} <= set(evaluation.findings["check"])
    assert min(result["singling_out"]["risk"], result["attribute_inference"][0]["risk"]) > 0.8
    assert "Singling out: found." in str(evaluation)
    evaluation.save(tmp_path / "report.html")
    assert "<h2>Attribute inference</h2>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("holdout_count", [30, 1500])
def test_independent_table_has_no_risk_at_any_holdout_size(holdout_count):
    evaluation = evaluate_cohort(make_cohort(2, 300, 4), holdout_count)
    result = evaluation.to_dict()
    assert evaluation.copying == "none found"
    assert result["singling_out"]["interval"][0] == 0
    # `last day` predicts `exit` for everyone, which is no leak.
    exit_result = next(x for x in result["attribute_inference"] if x["attribute"] == "exit")
    assert exit_result["training"] > 0.05 and exit_result["interval"][0] == 0
    assert "does not count what the table reveals about everyone alike" in str(evaluation)


def test_interval_is_newcombes():
    result = AttackResult(None, Proportion(0.6, 100), Proportion(0.2, 50))
    expected = np.divide(confint_proportions_2indep(60, 100, 10, 50, method="newcomb"), 0.8)
    assert (result.risk, *result.interval) == pytest.approx((0.5, *expected))


def test_text_says_which_attacks_were_not_run():
    real, synthetic, holdout = (make_sensor_series(seed, 200) for seed in range(3))
    evaluation = tsgen.evaluate(real, synthetic)
    assert evaluation.to_dict()["singling_out"] is None
    assert "were not measured. They need --holdout" in str(evaluation)
    text = str(tsgen.evaluate(real, synthetic, holdout=holdout))
    assert "Not measured: attribute inference and singling out." in text

import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import tsgen
from tsgen.cli import main
from tsgen.evaluation.table_checks.checks.membership_inference import Proportion
from tsgen.evaluation.table_checks.significance import JackknifeClusters, compute_fisher_p_value

MARKUP_COLUMN_NAME = "<b>CO(GT)</b> $x^$"


def make_cohort(seed, count=200, length=10):
    """Return patients with a random intercept, two correlated measurements, a trial arm and an exit day."""
    rng = np.random.default_rng(seed)
    ids, innovations = np.repeat(np.arange(count), length), rng.normal(size=(count, length + 20))
    pulse = (rng.normal(size=(count, 1)) + signal.lfilter([0.6], [1, -0.8], innovations)[:, 20:]).ravel()
    days = rng.integers(1, 30, (count, length)).cumsum(1)
    return pd.DataFrame(
        {
            "id": [f"p{seed}x{index:03}" for index in ids],
            "day": (days - days[:, :1]).ravel(),
            "pulse": (70 + 8 * pulse).round(2),
            "pressure": (120 + 6 * pulse + rng.normal(0, 6, len(ids))).round(2),
            "dose": rng.poisson(3, len(ids)),
            "arm": rng.choice(["drug", "placebo"], count)[ids],
            "exit": (days[:, -1] - days[:, 0] + rng.integers(0, 20, count))[ids],
        }
    )


def make_sensor_series(seed, hours=2400, amplitude=4):
    rng = np.random.default_rng(seed)
    noise = signal.lfilter([1], [1, -0.7], rng.normal(size=hours))
    heat = 15 + amplitude * np.sin(np.arange(hours) / 24 * 2 * np.pi) + noise
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=hours, freq="h"), "heat": heat.round(3)})


REAL, OTHER = make_cohort(0), make_cohort(1)


def evaluate_cohort(synthetic, real=REAL, **options):
    return tsgen.evaluate(real, synthetic, id="id", time="day", **options)


def shuffle_values(values):
    return np.random.default_rng(0).permutation(values)


def make_cohort_with_copies(count, transform=lambda rows: rows):
    """Replace the first `count` patients of OTHER with real ones, keeping the synthetic ids."""
    rows = slice(10 * count)
    return pd.concat([transform(REAL[rows]).assign(id=OTHER["id"][rows]), OTHER[10 * count :]])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("length", [1, 3, 10])
@pytest.mark.parametrize("count", [8, 30, 300])
def test_real_data_of_any_size_has_no_findings(count, length):
    seed = count + length  # fixed, because the checks have a nonzero false positive rate
    evaluation = evaluate_cohort(make_cohort(seed, count, length), make_cohort(seed + 1, 100, length))
    assert evaluation.findings.empty
    assert evaluation.fidelity in ("good", "too little data")


def test_alternating_weeks_of_a_drifting_series_are_good():
    frame = make_sensor_series(0).eval("heat = heat + index / 200")
    odd = frame.index // 168 % 2 == 1
    assert str(tsgen.evaluate(frame[odd], frame[~odd])).startswith("Fidelity: good")


def test_tiny_table_is_graded_too_little_data():
    assert evaluate_cohort(make_cohort(2, 9), make_cohort(3, 9)).fidelity == "too little data"


@pytest.mark.parametrize(
    ("check", "expected_text", "corrupt"),
    [
        ("marginal", "`pulse` is too low: median 6", lambda t: t.assign(pulse=t.pulse - 6)),
        ("marginal", "`pulse` varies too little", lambda t: t.assign(pulse=35 + t.pulse / 2)),
        ("marginal", "`arm` is drug too often: 100%", lambda t: t.assign(arm="drug")),
        ("range", "`dose` is a fraction", lambda t: t.assign(dose=t.dose.mask(t.index % 50 == 0, 2.5))),
        (
            "range",
            "`dose` is negative",
            lambda t: t.assign(dose=t.dose.mask(t.index % 50 == 0, -t.index / 1e3)),
        ),
        ("range", "`pulse` is far outside", lambda t: t.assign(pulse=t.pulse.mask(t.index == 5, 1.3e7))),
        ("range", "`arm` has labels", lambda t: t.assign(arm=t.arm.mask(t.index < 300, "?!"))),
        (
            "sentinel",
            "`pulse` holds -999 in 1 cell",
            lambda t: t.assign(pulse=t.pulse.mask(t.index == 7, -999)),
        ),
        (
            "relation",
            "`pressure` go together too loosely",
            lambda t: t.assign(pressure=shuffle_values(t.pressure)),
        ),
        ("dynamics", "`pulse`", lambda t: t.assign(day=t.groupby("id").day.transform(shuffle_values))),
        (
            "rule",
            "`day` is never after `exit`",
            lambda t: t.assign(exit=t.exit.mask(t.index < 240, t.exit - 20)),
        ),
        ("rule", "`arm` never changes", lambda t: t.assign(arm=shuffle_values(t.arm))),
        ("timing", "length of a series is too short: median 6 against 10", lambda t: t[t.index % 10 < 6]),
        ("timing", "the wait between rows in `day` is too short", lambda t: t.assign(day=t.day // 2)),
        (
            "gaps",
            "`dose` is empty too often: 25% against 0%",
            lambda t: t.assign(dose=t.dose.mask(t.index % 4 == 0)),
        ),
        ("gaps", "`dose` is empty throughout", lambda t: t.assign(dose=np.nan)),
        ("variety", "repeats itself", lambda t: pd.concat([t[:200]] * 10).assign(id=t.id.to_numpy())),
    ],
)
def test_finding_names_the_defect_and_column(check, expected_text, corrupt, caplog):
    with caplog.at_level(logging.WARNING, "tsgen"):
        evaluation = evaluate_cohort(corrupt(OTHER))
    assert expected_text in " ".join(evaluation.findings.query("check == @check")["text"])
    assert evaluation.fidelity in ("fair", "poor")
    assert evaluation.copying == "none found"
    assert not caplog.records


def test_truncation_of_few_long_series_is_detected():
    def make_table(seed, scale):
        lengths = np.ceil(
            scale * np.random.default_rng(seed).geometric(0.15, 4000) * (np.arange(4000) % 4 == 0)
        )
        ids = np.repeat(np.arange(4000), lengths.astype(int) + 1)
        return pd.DataFrame({"id": ids, "x": np.random.default_rng(seed).normal(size=len(ids))})

    assert "too short: mean" in str(tsgen.evaluate(make_table(0, 1), make_table(1, 0.6), id="id"))


def test_missing_daily_seasonality_is_reported():
    text = str(tsgen.evaluate(make_sensor_series(0), make_sensor_series(1, amplitude=0)))
    assert "the daily pattern of `heat` is too weak" in text


def test_defect_in_last_of_many_columns_is_detected():
    real, other = np.random.default_rng(0).normal(size=(2, 60, 5, 80))
    other[..., -1] += 1
    assert tsgen.evaluate(real, other).findings["columns"].map(len).tolist() == [1]


def test_complete_synthetic_table_is_not_penalized():
    evaluation = evaluate_cohort(OTHER, REAL.assign(pulse=REAL.pulse.mask(shuffle_values(REAL.index) < 600)))
    assert evaluation.fidelity == "good"
    assert "not held against it" in str(evaluation)


def test_single_violation_of_declared_rule_is_graded_poor():
    violating = OTHER.assign(
        pulse=OTHER.pulse.mask(OTHER.index == 0, 100), pressure=OTHER.pressure.mask(OTHER.index == 0, 99)
    )
    assert evaluate_cohort(violating, rules="pulse <= pressure").fidelity == "poor"


def reverse_measurements(rows):
    return rows.assign(**{name: rows[name].to_numpy()[::-1] for name in ("pulse", "pressure", "dose")})


def add_pulse_noise(rows):
    return rows.assign(pulse=rows.pulse + np.random.default_rng(0).normal(0, 0.5, len(rows)))


@pytest.mark.parametrize(
    ("count", "transform", "copying", "expected_text"),
    [
        (1, lambda rows: rows, "found", "1 series copies real rows verbatim (whole; 10 rows)"),
        (12, add_pulse_noise, "likely", "with small changes"),
        (12, lambda rows: rows.assign(pulse=rows.pulse + 9, day=rows.day + 1), "found", "constant shift"),
        (12, reverse_measurements, "found", "12 series copy real rows in reverse order (whole"),
        (12, lambda rows: rows.assign(pulse=1.3 * rows.pulse - 21), "found", "on another scale (whole"),
        (
            12,
            lambda rows: reverse_measurements(rows).eval("pulse = 1.3 * pulse - 21"),
            "found",
            "order, on another",
        ),
        (12, lambda rows: rows.where(pd.Series(rows.index % 10 > 4), OTHER, axis=0), "found", "in part"),
        (12, lambda rows: rows[rows.index % 10 == 3], "found", "(whole; 12 rows)"),
    ],
)
def test_copies_are_listed_by_their_synthetic_ids(count, transform, copying, expected_text):
    evaluation = evaluate_cohort(make_cohort_with_copies(count, transform).dropna(subset="pulse"))
    assert evaluation.copying == copying
    assert sorted(evaluation.copies) == [f"p1x{index:03}" for index in range(count)]
    assert expected_text in str(evaluation)


def test_time_shifted_copy_in_long_series_is_detected():
    real, other = make_sensor_series(0), make_sensor_series(1)
    other.loc[1000:1059, "heat"] = real["heat"][307:367].to_numpy()
    assert tsgen.evaluate(real, other).copying == "found"


@pytest.mark.parametrize("hours", [24, 120, 400])
def test_a_short_series_is_a_copy_of_itself_and_of_no_other(hours):
    copy, independent = (
        tsgen.evaluate(make_sensor_series(0, hours), make_sensor_series(seed, hours)) for seed in (0, 1)
    )
    assert (copy.copying, independent.copying) == ("found", "none found")


def test_common_series_are_not_flagged_as_copies():
    real, other = (t.assign(pulse=t.pulse.mask(t.index < 800, 0), pressure=0, dose=0) for t in (REAL, OTHER))
    assert evaluate_cohort(other, real).copying == "none found"


def test_leaked_name_is_detected_and_never_quoted():
    real = REAL.assign(name=[f"Person Number{index // 10}" for index in REAL.index])
    synthetic = OTHER.assign(name=[f"Someone Else{index // 10}" for index in OTHER.index])
    assert evaluate_cohort(synthetic, real).copying == "none found"
    evaluation = evaluate_cohort(
        synthetic.assign(name=real.name.where(real.index < 300, synthetic.name)), real
    )
    assert (evaluation.copying, len(evaluation.copies)) == ("found", 30)
    assert "Person" not in str(evaluation) + evaluation._repr_html_() + json.dumps(evaluation.to_dict())


def test_membership_auc_is_one_for_copy_and_half_for_new_series():
    copy, independent = (
        evaluate_cohort(table, holdout=make_cohort(2, 70)).to_dict()["membership"] for table in (REAL, OTHER)
    )
    assert copy["auc"]["value"] == 1
    assert copy["closer_to_training"]["interval"][0] > 0.5
    for proportion in independent.values():
        assert proportion["interval"][0] < 0.5 < proportion["interval"][1] < 0.7


def test_usefulness_drops_when_target_is_shuffled():
    tables = OTHER, OTHER.assign(pressure=shuffle_values(OTHER.pressure))
    intact, shuffled_target = (
        evaluate_cohort(table, target="pressure").to_dict()["usefulness"] for table in tables
    )
    assert intact["real"] == pytest.approx(6 * np.sqrt(2 / np.pi), rel=0.1)  # the MAE of the noise
    assert (intact["grade"], shuffled_target["grade"]) == ("good", "poor")
    assert evaluate_cohort(OTHER, target="arm").to_dict()["usefulness"]["constant"] == pytest.approx(
        0.25, abs=0.01
    )
    with pytest.raises(tsgen.TsgenError, match="--target id is not among"):
        evaluate_cohort(OTHER, target="id")


def test_negative_seed_is_rejected():
    with pytest.raises(tsgen.TsgenError, match="seed=-1: a seed cannot be negative"):
        evaluate_cohort(OTHER, seed=-1)


def test_report_omits_real_ids_and_series_unless_show_real():
    real = REAL.rename(columns={"pulse": MARKUP_COLUMN_NAME})
    for show_real in (False, True):
        evaluate_cohort(real, real, show_real=show_real).save("report.html")
        page = Path("report.html").read_text()
        assert ("p0x" in page, "Example series" in page) == (show_real, show_real)
        assert "<b>" not in page
        assert "&lt;b&gt;CO(GT)" in page


def test_cli_writes_json_and_exits_nonzero_when_requirement_fails():
    for name, table in {"real": REAL, "good": OTHER, "bad": make_cohort_with_copies(3)}.items():
        table.to_csv(f"{name}.csv", index=False)
    main(["evaluate", "real.csv", "good.csv", "--out", "good.html", "--require", "good"])
    main(["evaluate", "real.csv", "bad.csv", "--out", "bad.html"])
    with pytest.raises(SystemExit, match="3"):
        main(
            [
                "evaluate",
                "real.csv",
                "bad.csv",
                "--out",
                "bad.html",
                "--json",
                "bad.json",
                "--require",
                "fair",
            ]
        )
    result = json.loads(Path("bad.json").read_text())
    assert (result["copying"], result["findings"][0]["series"]) == ("found", ["p1x000", "p1x001", "p1x002"])


def test_torch_is_imported_only_for_window_scores(monkeypatch):
    program = "import sys, numpy, tsgen; x = numpy.random.rand(40, 6, 2); tsgen.evaluate(x, x).save('a.html')"
    subprocess.run([sys.executable, "-c", f"{program}; assert 'torch' not in sys.modules"], check=True)

    from tsgen.evaluation.metrics.timegan_scores import DiscriminativeScore, PredictiveScore

    for score in (DiscriminativeScore, PredictiveScore):
        monkeypatch.setattr(score.__init__, "__defaults__", (10, 20))
    evaluation = evaluate_cohort(REAL[:600], REAL[:600], holdout=OTHER, length=8)
    assert {"discriminative_real", "predictive_copy", "boosted", "nearest_ratio_p1"} < set(evaluation.scores)
    assert (evaluation.scores["exact_matches"], evaluation.scores["membership_auc"]) == (60 * 3, 1)
    assert "autocorrelation_error" in evaluation._repr_html_()


@given(st.integers(1, 40), st.integers(1, 40), st.data())
def test_fisher_p_value_matches_scipy(trials, control_trials, data):
    hits, control_hits = (data.draw(st.integers(0, maximum)) for maximum in (trials, control_trials))
    expected = stats.fisher_exact(
        [[hits, trials - hits], [control_hits, control_trials - control_hits]], "greater"
    ).pvalue
    assert compute_fisher_p_value(hits, trials, control_hits, control_trials) == pytest.approx(expected)


def test_standard_error_and_wilson_interval_match_scipy():
    values = np.random.default_rng(0).normal(size=(2, 400))
    terms = [[np.ones(400), sample] for sample in values]
    error, _ = JackknifeClusters((np.arange(400), np.arange(400))).compute_standard_error(
        lambda sums: sums[1] / sums[0], terms
    )
    assert error == pytest.approx(np.hypot(*stats.sem(values, axis=1)), rel=0.01)
    wilson = stats.binomtest(30, 40).proportion_ci(method="wilson")
    assert Proportion(0.75, 40).compute_interval() == pytest.approx(tuple(wilson), abs=1e-4)

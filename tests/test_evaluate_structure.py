"""The checks of `evaluate` for comovement and emptiness, its usefulness grade, and its handling of large tables."""

import numpy as np
import pandas as pd
import pytest

import tsgen
from tsgen.evaluation.table_checks import distance_ratio, subsampling


def make_stations(seed, correlation, count, days=200):
    rng = np.random.default_rng(seed)
    wind = np.sqrt(correlation) * rng.normal(size=days) + np.sqrt(1 - correlation) * rng.normal(
        size=(count, days)
    )
    dates = np.tile(pd.date_range("2024-01-01", periods=days), count)
    return pd.DataFrame(
        {"id": np.repeat(np.arange(count), days), "time": dates, "wind": wind.ravel().round(3)}
    )


def make_accounts(seed, count=100, length=10):
    """Return transactions whose `bank` is empty for cash, and whose `code` has too many labels for a category."""
    rng, row_count = np.random.default_rng(seed), count * length
    operation = rng.choice(["cash", "transfer"], row_count)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) // length,
            "time": np.arange(row_count) % length,
            "operation": operation,
            "bank": pd.Series(rng.choice(["AB", "CD"], row_count)).mask(operation == "cash"),
            "code": [f"C{index}" for index in rng.integers(120, size=row_count)],
            "memo": [f"a remark about transaction {seed} {index}" for index in range(row_count)],
            "unused": np.nan,
            "amount": rng.normal(size=row_count).round(4),
        }
    )


def make_loans(seed, count=900):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=(count, 1))
    balance, is_bad = risk + rng.normal(size=(count, 4)) / 2, rng.logistic(size=(count, 1)) > 2.5 + risk
    rows = np.arange(4 * count)
    return pd.DataFrame(
        {"id": rows // 4, "time": rows % 4, "balance": balance.ravel(), "bad": is_bad.repeat(4) * 1}
    )


def evaluate_tables(real, synthetic, **options):
    return tsgen.evaluate(real, synthetic, id="id", time="time", **options)


@pytest.mark.parametrize("count", [3, 12])
def test_lost_correlation_between_series_is_a_finding(count):
    real = make_stations(0, 0.8, count)
    assert evaluate_tables(real, make_stations(1, 0.8, count)).findings.empty
    finding = (
        evaluate_tables(real, make_stations(1, 0.2, count)).findings.set_index("check").loc["comovement"]
    )
    assert (finding["real"], finding["synthetic"]) == pytest.approx((0.8, 0.2), abs=0.08)


@pytest.mark.parametrize(
    ("columns", "expected_text"),
    [
        ({"code": np.nan}, "`code` is empty throughout"),
        ({"unused": "x"}, "`unused` has values, and is empty throughout the real table"),
        (
            {"bank": lambda t: t.bank.bfill().ffill()},
            "`bank` is filled where `operation` is cash: 100% against 0%",
        ),
        ({"bank": lambda t: t.bank.mask(t.index % 8 == 0)}, "`bank` is empty where `operation` is transfer"),
    ],
)
def test_wrong_emptiness_is_a_finding(columns, expected_text):
    evaluation = evaluate_tables(make_accounts(0), make_accounts(1).assign(**columns), kinds={"code": "text"})
    assert expected_text in " ".join(evaluation.findings.query("check == 'gaps'")["text"])


def test_suppressed_free_text_is_never_good_unless_ignored():
    tables = make_accounts(0), make_accounts(1).assign(memo=np.nan)
    assert evaluate_tables(*tables).fidelity == "fair"
    assert evaluate_tables(*tables, ignore="memo").fidelity == "good"


def test_many_codes_are_compared_without_false_alarms():
    def draw_codes(seed, exponent):
        weights = np.arange(1, 3001) ** -exponent
        codes = np.random.default_rng(seed).choice(3000, 6000, p=weights / weights.sum())
        return make_accounts(seed, 600).drop(columns="memo").assign(code=[f"C{code}" for code in codes])

    real = draw_codes(0, 0.8)
    assert evaluate_tables(real, draw_codes(1, 0.8)).findings.empty
    flatter = evaluate_tables(real, draw_codes(1, 0.6))
    assert (flatter.fidelity, flatter.copying) == ("poor", "none found")


def test_shuffled_labels_of_weak_signal_are_not_useful():
    real, other = make_loans(0), make_loans(1)
    shuffled = other.assign(bad=np.random.default_rng(0).permutation(other["bad"][::4]).repeat(4))
    intact, shuffled = (
        evaluate_tables(real, t, target="bad").to_dict()["usefulness"] for t in (other, shuffled)
    )
    assert (intact["grade"], shuffled["grade"]) == ("good", "poor")
    assert shuffled["gain_kept"] == pytest.approx(0, abs=0.2)


def test_usefulness_is_unknown_if_real_data_cannot_predict_the_target():
    real, other = (make_loans(seed).assign(balance=make_loans(seed + 2)["balance"]) for seed in (0, 1))
    assert "Usefulness: unknown" in str(evaluate_tables(real, other, target="bad"))


def test_subsampling_and_screening_keep_defects_and_single_copies(monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_ROWS", 3000)
    monkeypatch.setattr(subsampling, "MIN_SERIES", 100)
    monkeypatch.setattr(distance_ratio, "MAX_QUERIES", 200)
    monkeypatch.setattr(distance_ratio, "MAX_UNSCREENED_QUERIES", 600)
    real, other = np.random.default_rng(0).normal(size=(2, 1000, 8, 2))
    other[..., 1] += 0.5
    other[700], other[5, 3, 0] = real[3], 1e6
    evaluation = tsgen.evaluate(real, other)
    assert {"copy", "marginal", "range"} <= set(evaluation.findings["check"])
    assert evaluation.copies == ["700"]

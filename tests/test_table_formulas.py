"""Formulas, transitions, resting bounds and total series are detected, and hold in imputations and samples."""

import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression
from table_support import (
    add_gaps,
    check_round_trip,
    fit_and_impute,
    fit_generator,
    infer_rules,
    make_panel,
    nan,
)

import tsgen

KEYS = {"id": "id", "time": "t"}


def make_rng(seed=0):
    return np.random.default_rng(seed)


def make_body_frame():
    frame = make_panel(60, 6).assign(
        height=make_rng().integers(150, 195, 60).repeat(6), weight=make_rng(1).normal(75, 12, 360).round(1)
    )
    return frame.assign(bmi=(frame["weight"] / (frame["height"] / 100) ** 2).round(1))


def make_sales_frame():
    frame = make_panel(60, 6).assign(
        price=make_rng().uniform(2, 30, 360).round(2), count=make_rng(1).poisson(3, 360)
    )
    return frame.assign(revenue=(frame["price"] * frame["count"]).round(2))


def make_temperature_frame():
    celsius = 10 + 8 * simulate_autoregression(1, 400, 1, 0.9).ravel().round(1)
    return make_panel(1, 400).assign(c=celsius.round(1), f=(1.8 * celsius + 32).round(1))


def make_ledger_frame():
    rng = make_rng()
    frame = make_panel(40, 15).assign(
        type=rng.choice(["in", "out"], 600), amount=rng.lognormal(4, 0.5, 600).round(2)
    )
    steps = frame["amount"].where(frame["type"] == "in", -frame["amount"])
    return frame.assign(
        balance=(steps.groupby(frame["id"]).cumsum() + rng.normal(0, 300, 40).repeat(15)).round(2)
    )


def make_statement_frame():
    frame = make_ledger_frame()
    credit, debit = (frame["amount"].where(frame["type"] == name) for name in ("in", "out"))
    return frame.drop(columns=["type", "amount"]).assign(credit=credit, debit=debit)


def make_stock_frame():
    rng, level, rows = make_rng(), 50, []
    for _ in range(600):
        received = rng.poisson(30 if level < 40 else 5)
        sold = min(rng.poisson(15), level + received)
        rows.append((received, sold, level := level + received - sold))
    return make_panel(1, 600).join(pd.DataFrame(rows, columns=["received", "sold", "stock"]))


def make_spell_frame(pause=0):
    durations, pauses = make_rng().integers(1, 60, (2, 100, 4))
    stops = (durations + pause * pauses).cumsum(1).ravel()
    return make_panel(100, 4).assign(t=stops - durations.ravel(), stop=stops, x=make_rng().normal(size=400))


def make_cycle_frame():
    moves = make_rng().random((30, 20)) < 0.5
    states = (moves.cumsum(1) + np.arange(30)[:, None]) % 3
    return make_panel(30, 20).assign(mode=np.array(["fill", "wash", "spin"])[states.ravel()])


def make_humidity_frame():
    return make_panel(1, 600).assign(
        rh=(90 + 10 * simulate_autoregression(1, 600, 1, 0.7).ravel()).clip(max=100).round(1)
    )


def make_total_frame():
    values = make_rng().integers(200, 900, (5, 30))
    return make_panel(6, 30).assign(sales=np.vstack([values, values.sum(0)]).ravel())


def get_previous(frame, name):
    return frame.groupby("id")[name].shift()


def get_change(frame, name):
    return frame[name] - get_previous(frame, name)


# The table, the text of its rules, and the error of each row, which must not exceed 0.
CASES = {
    "ratio": (make_body_frame, ["bmi = 10000 * weight / height ^ 2"], lambda f: abs(f.bmi - 1e4 * f.weight / f.height**2) - 0.0501),
    "product": (make_sales_frame, ["revenue = price * count"], lambda f: abs(f.revenue - f.price * f["count"]) - 0.005 * f["count"]),
    "unit": (make_temperature_frame, ["f = 1.8 * c + 32"], lambda f: abs(f.f - 1.8 * f.c - 32) - 0.0501),
    "ledger": (make_ledger_frame, ["balance = previous(balance) + amount * type[in: 1, out: -1]"], lambda f: abs(get_change(f, "balance") - f.amount * f.type.map({"in": 1, "out": -1})) - 1e-6),
    "stock": (make_stock_frame, ["stock = previous(stock) + received - sold"], lambda f: abs(get_change(f, "stock") - f.received + f.sold) + (f.stock < 0)),
    "chained intervals": (make_spell_frame, ["t = previous(stop)", "t < stop"], lambda f: (abs(f.t - get_previous(f, "stop")) > 0) | (f.stop <= f.t)),
    "disjoint intervals": (lambda: make_spell_frame(1), ["t <= stop", "t >= previous(stop)"], lambda f: (f.t < get_previous(f, "stop")) | (f.stop < f.t)),
    "cycle": (make_cycle_frame, ["mode goes from fill to fill, wash; from spin to fill, spin; from wash to spin, wash"], lambda f: (get_previous(f, "mode") + f["mode"]).isin(["fillspin", "spinwash", "washfill"])),
    "ceiling": (make_humidity_frame, ["rh <= 100"], lambda f: f.rh - 100),
    "total": (make_total_frame, ["sales has a total series"], lambda f: abs(f.groupby("t").sales.sum() - 2 * f.groupby("t").sales.max())),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_rule_is_detected_and_enforced(case):
    make_frame, expected_texts, compute_errors = CASES[case]
    real = make_frame()
    assert check_round_trip(real, **KEYS) == expected_texts
    incomplete = add_gaps(real, real.columns[2:], 0.1)
    for result in (fit_and_impute(incomplete, **KEYS), fit_generator(incomplete, **KEYS).sample()):
        assert result.notna().all().all()
        assert not (compute_errors(result) > 0).any()


@pytest.mark.parametrize("case", ["ledger", "chained intervals", "cycle", "total"])
def test_past_only_fills_ignore_later_rows(case):
    real = CASES[case][0]()
    incomplete, model = add_gaps(real, real.columns[2:], 0.2), tsgen.fit(real, model="last", **KEYS)
    is_early = real["t"] <= real["t"].median()
    expected = model.impute(incomplete[is_early], past_only=True)
    pd.testing.assert_frame_equal(model.impute(incomplete, past_only=True)[is_early], expected)


@pytest.mark.parametrize("direction", [1, -1])
def test_running_balance_orders_the_rows_of_one_day(direction):
    frame = make_ledger_frame().assign(t=lambda f: f["t"] // 3)[::direction]
    assert infer_rules(frame, **KEYS) == CASES["ledger"][1]


def test_debit_and_credit_columns_exclude_each_other_and_add_up():
    real = make_statement_frame()
    assert check_round_trip(real, **KEYS)[1:] == [
        "balance = previous(balance) + or_zero(credit) - or_zero(debit)"
    ]
    samples = fit_generator(real, **KEYS).sample()
    assert (samples["credit"].isna() == samples["debit"].notna()).all()
    assert (
        get_change(samples, "balance") - samples["credit"].fillna(0) + samples["debit"].fillna(0)
    ).abs().max() < 1e-6


def test_running_sum_keeps_the_distributions_of_level_and_flows():
    real = make_stock_frame()
    samples = fit_generator(real, **KEYS).sample(length=3000)
    for name in ("received", "sold", "stock"):
        assert samples[name].mean() == pytest.approx(real[name].mean(), rel=0.15)
        assert samples[name].std() == pytest.approx(real[name].std(), rel=0.4)


def test_alternating_events_keep_their_hours_in_samples():
    days, hours = (
        make_rng().integers(1, 4, (30, 8)).cumsum(1).repeat(2),
        make_rng().uniform(-1, 1, 480) + [8, 16] * 240,
    )
    times = pd.Timestamp("2024") + pd.to_timedelta(np.rint(60 * (24 * days + hours)), "min")
    samples = fit_generator(make_panel(30, 16).assign(t=times, event=["in", "out"] * 240), **KEYS).sample()
    assert (samples["event"] == np.array(["in", "out"])[samples.groupby("id").cumcount() % 2]).all()
    assert (samples["t"].dt.hour - samples["event"].map({"in": 8, "out": 16})).abs().max() == 1
    assert get_change(samples, "t").min() > pd.Timedelta(0)


SMALL_FRAME = pd.DataFrame({"a": [2, 3, 4, 5.0], "b": [1, 5, nan, 2], "y": [4, nan, 48, 50]})


@pytest.mark.parametrize(
    "rule", ["y = a^2 * b", "b * a**2 = y", "y = -(a * a) / (1 / (0 - b))", "b = y / a ^ 2"]
)
def test_declared_formula_deduces_any_one_cell(rule):
    result = fit_and_impute(SMALL_FRAME, rules=[rule])
    assert (result["y"][1], result["b"][2]) == (45, 3)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("y = a * b", "breaks the rule 'y = a \\* b' in 2 rows, first in row 1"),
        ("a * y = b * 8", "one column alone"),
        ("y = exp(a)", "is no column"),
        ("y = (a * b", "write it like"),
        ("y = " + "(" * 2000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_violated_or_malformed_formula_is_rejected(rule, message):
    with pytest.raises(tsgen.TsgenError, match=message):
        infer_rules(SMALL_FRAME, rules=rule)


def test_evaluate_reports_a_broken_formula():
    real = make_body_frame()
    synthetic = real.assign(bmi=(real["bmi"] + make_rng(2).normal(0, 0.3, 360)).round(1))
    assert "10000 *" in str(tsgen.evaluate(real, synthetic, **KEYS))

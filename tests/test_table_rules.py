"""Significant rules are detected, and are enforced in imputations, intervals and samples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import simulate_autoregression
from table_support import (
    add_gaps,
    check_round_trip,
    fit_and_impute,
    fit_generator,
    infer_rules,
    make_hourly_frame,
    make_panel,
    nan,
)

import tsgen
from tsgen import TsgenError
from tsgen.cli import main


def make_rng(seed=0):
    return np.random.default_rng(seed)


def make_range_frame(row_count=400):
    center, half_widths = (
        5 * simulate_autoregression(1, row_count, 1, 0.5).ravel(),
        make_rng().exponential(size=(2, row_count)),
    )
    return pd.DataFrame(
        {"low": center - half_widths[0], "mid": center, "high": center + half_widths[1]}
    ).round(2)


def make_sum_frame(row_count=400):
    frame = pd.DataFrame(make_rng().poisson([300, 200, 3], (row_count, 3)), columns=["web", "shop", "post"])
    return frame.assign(total=frame.sum(axis=1))


def make_fraction_frame():
    return pd.DataFrame(100 * make_rng().dirichlet([3, 2, 1], 400), columns=list("abc")).round(1)


def make_dummy_frame():
    code = pd.Series(make_rng().choice(list("wxyz"), 400), name="code")
    return pd.concat([code, pd.get_dummies(code, dtype=int)], axis=1)


def make_city_frame():
    frame = make_panel(60, 6).assign(
        x=make_rng().normal(size=360), city=lambda f: "city " + (f["id"] % 6).astype(str)
    )
    return frame.assign(land=np.array(list("AABBBC"))[frame["id"] % 6])


def make_solar_frame():
    frame = make_hourly_frame(720)
    sun = np.sin((frame["time"].dt.hour - 6) * np.pi / 12).clip(lower=0)
    return frame.assign(power=(900 * sun * make_rng().uniform(0.3, 1, 720)).round())


def make_machine_frame():
    on = simulate_autoregression(1, 600, 1, 0.6).ravel() > -0.3
    return pd.DataFrame(
        {"state": np.where(on, "on", "off"), "flow": on * make_rng().normal(8, 1, 600).round(1) + 0.0}
    )


def make_cohort_frame():
    frame = make_panel(80, 12).assign(x=make_rng().normal(size=960))
    frame = frame.assign(t=30 * frame["t"], death=make_rng().integers(40, 400, 80)[frame["id"]])
    return frame[frame["t"] <= frame["death"]].reset_index(drop=True)


def make_account_frame():
    frame = make_panel(60, 8).assign(
        x=make_rng().normal(size=480), state=make_rng().choice(["busy", "idle"], 480)
    )
    return frame.assign(state=frame["state"].mask((frame["t"] == 7) & (frame["id"] % 2 == 0), "closed"))


CASES = {
    "order": (make_range_frame, ["low is never above mid", "mid is never above high"], "low <= mid <= high"),
    "sum": (make_sum_frame, ["total = web + shop + post"], "total == web + shop + post and post >= 0"),
    "difference": (lambda: make_sum_frame().eval("net = web - shop")[["web", "shop", "net"]], ["web = shop + net"], "net == web - shop"),
    "fractions": (make_fraction_frame, ["a + b + c = 100"], "abs(a + b + c - 100) < 0.16 and c >= 0"),
    "dummies alone": (lambda: make_dummy_frame().drop(columns="code"), ["w + x + y + z = 1"], "w + x + y + z == 1 and w * w + x * x + y * y + z * z == 1"),
    "a code and its dummies": (make_dummy_frame, ["code determines w, x, y, z", "w + x + y + z = 1"], "w == (code == 'w') and x == (code == 'x') and z == (code == 'z')"),
    "cities": (make_city_frame, ["city determines land"], "(land == 'A') == (city < 'city 2') and (land == 'C') == (city == 'city 5')"),
    "night": (make_solar_frame, ["power is 0 at 00:00 to 06:00, 18:00 to 23:00"], "power == 0 or 6 < time.dt.hour < 18"),
    "constant in a state": (make_machine_frame, ["flow is 0.0 when state is off"], "flow == 0 or state == 'on'"),
    "time bound": (make_cohort_frame, ["t is never after death"], "t <= death"),
    "terminal state": (make_account_frame, ["a series ends when state is closed"], "state != 'closed' or t == 7"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_rule_is_detected_and_enforced(case):
    make_frame, expected_rules, invariant = CASES[case]
    real = make_frame()
    assert infer_rules(real) == expected_rules
    incomplete = add_gaps(real, [name for name in real if name not in ("id", "t", "time")], 0.25)
    model = fit_generator(incomplete)
    for result in (
        model.sample(),
        model.impute(incomplete),
        fit_and_impute(incomplete),
        fit_and_impute(incomplete, how={"past_only": True}).dropna(),
    ):
        assert result.notna().all().all()
        assert result.eval(invariant, engine="python").all()


@pytest.mark.parametrize("case", CASES)
def test_rule_text_parses_to_the_same_rule(case):
    real = CASES[case][0]()
    assert check_round_trip(real)
    names = {name: f"{name} - (`is`, when)" for name in real if name not in ("id", "t", "time")}
    assert check_round_trip(real.rename(columns=names).replace({"off": "shut, 'or' empty"}))


def test_single_missing_term_is_deduced_exactly():
    real = make_sum_frame()
    incomplete = real.mask(np.arange(400)[:, None] % 8 == np.arange(4))
    result = fit_and_impute(incomplete, how={"intervals": True})
    assert (result[list(real)] == real).all().all()
    assert (result["web_low"].dropna() == result["web_high"].dropna()).all()


def test_interval_of_a_deduced_term_covers_the_rounding_error():
    real = make_fraction_frame()
    result = fit_and_impute(real.assign(a=real["a"].mask(real.index % 5 == 0)), how={"intervals": True})[::5]
    assert real["a"][result.index].between(result["a_low"], result["a_high"]).all()
    assert (result["a_high"] - result["a_low"]).max() < 0.41


def test_an_interval_stays_within_the_known_bounds():
    incomplete = add_gaps(make_range_frame(), ["mid"], 0.3)
    result = fit_and_impute(incomplete, how={"intervals": True}).dropna()
    assert result.eval("low <= mid_low <= mid <= mid_high <= high").all()


def test_order_rule_creates_no_point_mass_at_the_bound():
    real = make_range_frame()
    incomplete = add_gaps(real, ["high"], 0.3)
    imputed, samples = fit_and_impute(incomplete)[incomplete["high"].isna()], fit_generator(real).sample(5)
    assert (imputed["high"] == imputed["mid"]).mean() < 0.03
    assert (samples["high"] == samples["mid"]).mean() < 0.03
    errors = [(fit_and_impute(incomplete, rules=rules) - real).abs().sum().sum() for rules in (True, False)]
    assert errors[0] < 0.8 * errors[1]


def test_state_constant_does_not_bias_the_rest_of_a_gap():
    real = make_machine_frame().assign(state=(["on"] * 5 + ["off"]) * 100)
    real["flow"] = (8 + make_rng().normal(size=600) / 10).round(1) * (real["state"] == "on")
    result = fit_and_impute(
        real.assign(flow=real["flow"].mask(real.index.isin(range(61, 69)))), how={"intervals": True}
    )
    assert (result["flow_low"][65], result["flow_high"][65]) == (0, 0)
    assert result["flow"][61:69].round().tolist() == [8, 8, 8, 8, 0, 8, 8, 8]


def test_conditioning_on_a_country_restricts_the_cities():
    assert set(fit_generator(make_city_frame()).sample(60, given={"land": "A"})["city"]) == {
        "city 0",
        "city 1",
    }


def test_rare_violations_are_tolerated_and_unchanged():
    frame = make_sum_frame(1000).astype(float)
    frame.loc[[5, 300, 301, 700], "total"] += [100, -7, 1, 50]
    frame.loc[9, "web"] = nan
    assert check_round_trip(frame) == ["total = web + shop + post, with exceptions"]
    pd.testing.assert_frame_equal(fit_and_impute(frame).drop(9), frame.drop(9))


@given(
    st.integers(0, 99_999), st.sampled_from([0, 0.9, 0.999]), st.sampled_from([(1, 60), (1, 600), (30, 10)])
)
def test_random_tables_have_no_rules(seed, autocorrelation, shape):
    noise = simulate_autoregression(*shape, 12, autocorrelation, seed).reshape(-1, 12)
    frame = make_panel(*shape).assign(t=lambda f: pd.Timestamp("2024") + pd.to_timedelta(f["t"], "h"))
    for index in range(3):
        frame[f"apart {index}"] = noise[:, index] + 8 * index
        frame[f"flag {index}"] = (noise[:, 3 + index] > index / 2).astype(int)
        frame[f"label {index}"] = np.array(list("abc"))[np.digitize(noise[:, 6 + index], [-0.5, 0.5])]
        frame[f"rain {index}"] = (noise[:, 9 + index] - 0.5).clip(min=0).round(1)
        frame[f"static {index}"] = make_rng([seed, index]).integers(4, size=shape[0])[frame["id"]]
    assert infer_rules(frame) == []


def test_saved_rule_is_enforced_unless_the_table_violates_it(tmp_path, caplog):
    tsgen.fit(make_sum_frame(), model="linear").save(tmp_path / "model.ckpt")
    model = tsgen.load(tmp_path / "model.ckpt")
    new = pd.DataFrame({"web": [10, nan, 30, 5], "shop": 1, "post": 1, "total": [12, 40, 32, 7]})
    assert (model.impute(new)["web"][1], model.impute(new, rules=False)["web"][1]) == (38, 20)
    assert model.impute(new.assign(post=2))["web"][1] == 20
    assert "contradicts the rule that total = web + shop + post, in 3 of 3 rows. It is dropped" in caplog.text


SMALL_FRAME = pd.DataFrame(
    {"Net sales": [5, nan, 3, 4], "a-b": [2, 8, 1, 1], "c": [3, 1, 2, 3], "s": list("xyxy")}
)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("net sales = a-b + c", 9), ("`Net sales` - c == a-b", 9), ("Net sales >= a-b", 10), ("Net sales = 4 when s = y", 4), ("0 < c < Net sales <= 5", 4)],
)  # fmt: skip
def test_declared_rule_is_enforced(rule, expected):
    assert fit_and_impute(SMALL_FRAME, rules=[rule])["Net sales"][1] == pytest.approx(
        expected, abs=expected == 10
    )


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("a-b <= c", "breaks the rule 'a-b <= c' in 1 rows, first in row 2"),
        ("s -> c", "breaks the rule"),
        ("__import__('os').system('x') < c", "is no column and no number"),
        ("c < s", "of the kind category"),
        ("c + c", "write it like"),
    ],
)
def test_violated_or_malformed_rule_is_rejected(rule, message):
    with pytest.raises(TsgenError, match=message):
        infer_rules(SMALL_FRAME, rules=rule)


def test_inspect_reports_inferences_and_override_flags(tmp_path, capsys):
    frame = pd.concat([make_hourly_frame(400), make_sum_frame()], axis=1).astype(object).drop(7)
    frame.loc[[3, 50, 90], "shop"] = ["n/a", -999, -999]
    frame.to_csv(tmp_path / "in.csv", index=False)
    main(["inspect", str(tmp_path / "in.csv")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "in.csv: 399 rows in 1 series. [--id COL]",
        "time: time (every hour) [--time COL]",
        "absent rows: 1 [--add-rows]",
        "shop number 1 (0%)",
        "-999 in shop: kept, but excluded from training [--na -999, --keep -999]",
        "n/a in shop: missing [--keep n/a, for a label]",
        "total = web + shop + post",
    } <= set(lines)
    main(["inspect", str(tmp_path / "in.csv"), "--no-rules"])
    assert "none found" in capsys.readouterr().out

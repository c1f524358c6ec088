"""Each column kind is detected from its values, and its properties hold in imputations and samples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import simulate_autoregression
from table_support import (
    add_gaps,
    fit_and_impute,
    fit_codec,
    fit_generator,
    infer_kinds,
    make_hourly_frame,
    make_panel,
    nan,
)

from tsgen import TsgenError


def make_rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("period", "low"), [(360, 0), (360, -180), (24, 0), (2 * np.pi, 0), (2 * np.pi, -np.pi)]
)
def test_angle_is_imputed_along_the_shorter_arc(period, low):
    turns = simulate_autoregression(1, 400, 1).ravel() / 4
    turns[100:103] = -1 / 36, nan, 0
    turns[200:203] = 0.49, nan, 0.53
    result = fit_and_impute(pd.DataFrame({"x": (turns % 1 * period + low).round(3)}), how={"intervals": True})
    assert (result["x"][[101, 201]] - low).tolist() == pytest.approx(
        [period * 71 / 72, period * 0.51], abs=0.002
    )
    assert result["x_low"][101] < result["x"][101]
    assert low <= result["x_high"][101] < low + period / 2


def test_sampled_angles_stay_near_the_wrap_point():
    frame = pd.DataFrame({"d": (30 * simulate_autoregression(1, 600, 1).ravel()).round() % 360})
    samples = fit_generator(frame).sample(5)["d"]
    assert samples.between(0, 360).all()
    assert samples.between(120, 240).mean() < 0.005


def make_meter_frame(row_count=600, reset_every=None):
    consumption = make_rng().exponential(size=row_count).round(2)
    cycles = np.arange(row_count) // (reset_every or row_count)
    return make_hourly_frame(row_count).assign(
        kwh=(pd.Series(consumption).groupby(cycles).cumsum() + 15_000 * (not reset_every)).round(2)
    )


def test_meter_imputation_follows_the_daily_profile():
    frame = make_hourly_frame(600)
    frame["kwh"] = (
        1000
        + np.where(frame["time"].dt.hour.between(8, 17), 5.0, 1.0).cumsum()
        + make_rng().random(600).round(1) / 2
    )
    result = fit_and_impute(frame.assign(kwh=frame["kwh"].mask(frame.index.isin(range(300, 330)))), "stacked")
    assert (result["kwh"] - frame["kwh"]).abs().max() < 3  # linear interpolation has an error of 15


def test_meter_imputation_distributes_the_known_difference():
    frame = make_meter_frame()
    frame.loc[100:104, "kwh"] = frame["kwh"][99] + np.array([1, nan, nan, nan, 5])
    frame.loc[105:, "kwh"] += 20
    frame.loc[105, "kwh"] = frame["kwh"][104] + 1
    assert (fit_and_impute(frame)["kwh"][100:105] - frame["kwh"][99]).round(2).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("reset_every", [None, 24, 17])
def test_meter_decreases_only_at_resets(reset_every):
    complete = make_meter_frame(reset_every=reset_every)
    incomplete, resets = add_gaps(complete, ["kwh"], 0.2), (complete["kwh"].diff() < 0).sum()
    model = fit_generator(incomplete)
    for result in (
        fit_and_impute(incomplete, how={"intervals": True}),
        model.impute(incomplete, intervals=True),
    ):
        assert (result["kwh"].diff() < 0).sum() == pytest.approx(resets, abs=resets / 10)
        assert not ((result["kwh_low"] > result["kwh"]) | (result["kwh_high"] < result["kwh"])).any()
    samples = model.sample(1)["kwh"]
    decreases = samples.diff() < 0
    assert decreases.sum() == pytest.approx(resets, abs=resets / 2)
    assert (samples[decreases] < 3).all()
    assert reset_every != 24 or (decreases == (complete["kwh"].diff() < 0)).all()


def make_price_frame(row_count=500):
    price_rng = make_rng(1)
    close = 100 * np.exp(0.01 * price_rng.normal(size=row_count).cumsum())
    opening = np.r_[100, close[:-1]] * np.exp(0.002 * price_rng.normal(size=row_count))
    half_widths = np.exp(0.004 * np.abs(price_rng.normal(size=(2, row_count))))
    high, low = np.maximum(opening, close) * half_widths[0], np.minimum(opening, close) / half_widths[1]
    return pd.DataFrame({"open": opening, "high": high, "low": low, "close": close}).round(2)


def test_sampled_prices_preserve_volatility_and_ratios():
    real = make_price_frame()
    samples = fit_generator(real).sample(4)
    returns = np.log(samples.drop(columns="series")).groupby(samples["series"]).diff()
    assert returns["close"].std() == pytest.approx(np.log(real["close"]).diff().std(), rel=0.1)
    assert returns["high"].std() == pytest.approx(np.log(real["high"]).diff().std(), rel=0.4)
    assert (samples["high"] / samples["low"]).mean() == pytest.approx(
        (real["high"] / real["low"]).mean(), abs=0.003
    )
    assert samples.eval("low <= open <= high and low <= close <= high").all()


def test_prices_that_only_share_a_trend_are_not_anchored():
    steps = 0.01 + make_rng().normal(size=(200, 2)) * [0.005, 0.02]
    real = pd.DataFrame(100 * np.exp(steps.cumsum(0)), columns=["output", "investment"]).round(2)
    real["spending"] = (0.7 * real["output"] * np.exp(make_rng(1).normal(0, 0.002, 200))).round(2)
    columns = fit_codec(real, "sample").columns_by_name
    assert columns["investment"].anchor is None
    assert {columns["output"].anchor, columns["spending"].anchor} in ({None, "output"}, {None, "spending"})


def test_counter_increases_from_a_per_series_start():
    frame = make_panel(30, 8).assign(
        age=lambda f: 30 + f["id"] + f["t"], visit=lambda f: f["t"] + 1, x=make_rng().normal(size=240)
    )
    samples = fit_generator(frame).sample(50)
    assert samples["age"].between(30, 66).all()
    assert set(samples.groupby("id")["age"].diff().dropna()) == {1}
    assert (samples["visit"] == samples["t"] + 1).all()
    assert fit_and_impute(add_gaps(frame, ["age"], 0.3))["age"].tolist() == frame["age"].tolist()


def test_integer_age_follows_irregular_dates():
    frame = make_panel(40, 6)
    days = pd.Series(make_rng().integers(30, 400, 240)).groupby(frame["id"]).cumsum()
    frame = frame.assign(t=pd.Timestamp("2010") + pd.to_timedelta(days, "D"), x=make_rng().normal(size=240))
    frame["age"] = (make_rng().uniform(30, 70, 40)[frame["id"]] + days / 365.25).astype(int)
    series = fit_generator(frame).sample().groupby("id")
    years = (series["t"].last() - series["t"].first()).dt.days / 365.25
    assert (series["age"].last() - series["age"].first() - years).abs().max() <= 1


def test_sampled_censored_values_keep_their_format():
    values = np.exp(make_rng().normal(size=400) / 2).round(2)
    text = pd.Series(values).astype(str).mask(values < 0.5, "<0.5")
    samples = fit_generator(pd.DataFrame({"x": text})).sample(5)["x"]
    assert (samples == "<0.5").mean() == pytest.approx((values < 0.5).mean(), abs=0.03)
    assert samples[samples != "<0.5"].astype(float).min() >= 0.5


@pytest.mark.parametrize("format_dates", [lambda d: d, lambda d: d.dt.strftime("%d/%m/%Y"), lambda d: d.dt.strftime("%Y%m%d").astype(int)])  # fmt: skip
def test_date_columns_are_novel_valid_and_ordered(format_dates):
    frame = make_panel(30, 8)
    start = pd.Timestamp("2020") + pd.to_timedelta(
        60 * frame.pop("t") + make_rng().integers(40, size=240), "D"
    )
    born = pd.Timestamp("1950") + pd.to_timedelta(
        pd.Series(make_rng().integers(15_000, size=30)[frame["id"]]), "D"
    )
    end = start + pd.to_timedelta(make_rng(1).integers(1, 15, 240), "D")
    frame = frame.assign(
        start=start, born=format_dates(born), end=format_dates(end), cost=make_rng().normal(size=240)
    )

    def parse_dates(column):
        return (
            column
            if column.dtype.kind == "M"
            else pd.to_datetime(column.astype(str), dayfirst="/" in str(column[0]))
        )

    samples = fit_generator(frame, time="start").sample()
    assert samples.dtypes.tolist() == frame.dtypes.tolist()
    assert (parse_dates(samples["end"]) - samples["start"]).dt.days.between(1, 14).all()
    assert samples.groupby("id")["born"].nunique().max() == 1
    assert parse_dates(samples["born"]).isin(born).mean() < 0.1
    result = fit_and_impute(add_gaps(frame.convert_dtypes(), ["end", "born"]), time="start")
    assert (parse_dates(result["end"]) - start).dt.days.between(1, 14).all()
    assert (parse_dates(result["born"]) == born).all()


def test_stages_follow_only_allowed_transitions():
    frame = make_panel(60, 10).assign(x=make_rng().normal(size=600))
    ranks = np.sort(make_rng().integers(3, size=(60, 10))).ravel()
    frame["step"] = np.array(["visit", "trial", "paid", "left"])[ranks + (ranks == 2) * (frame["id"] % 2)]
    allowed = {("visit", "trial"), ("trial", "paid"), ("trial", "left"), ("visit", "paid"), ("visit", "left")}
    incomplete = add_gaps(frame, ["step"], 0.4)
    for result in (
        fit_generator(frame).sample(),
        fit_and_impute(incomplete),
        fit_and_impute(incomplete, "mean"),
    ):
        transitions = zip(result.groupby("id")["step"].shift(), result["step"], strict=True)
        assert {(old, new) for old, new in transitions if isinstance(old, str) and old != new} <= allowed


def test_zero_inflated_column_keeps_its_zero_fraction():
    rain = (simulate_autoregression(1, 2000, 1, 0.7).ravel() - 1.2).clip(min=0).round(2)
    frame = add_gaps(pd.DataFrame({"rain": rain}), ["rain"])
    for values in (
        fit_generator(frame).sample(2)["rain"],
        fit_and_impute(frame)["rain"][frame["rain"].isna()],
    ):
        assert (values == 0).mean() == pytest.approx((rain == 0).mean(), abs=0.04)
        assert values.min() == 0


def test_curves_are_aligned_to_the_series_start():
    frame = make_panel(30, 40)
    curve = np.exp(-np.square((frame["t"] - 10) / 4)) * make_rng().uniform(200, 300, 30)[frame["id"]]
    frame = frame.assign(t=frame["t"] + 100 * frame["id"], x=(curve + make_rng().normal(size=1200)).round(1))
    samples = fit_generator(frame).sample()
    assert np.median(samples["x"].to_numpy().reshape(30, 40).argmax(1)) == 10
    incomplete = frame.assign(x=frame["x"].mask(frame.index.isin(range(6, 15))))
    assert fit_and_impute(incomplete)["x"][:40].argmax() == 10


def test_calendar_columns_match_the_timestamp():
    frame = make_hourly_frame(200).assign(x=make_rng().normal(size=200))
    frame = frame.assign(h=frame["time"].dt.hour, weekday=frame["time"].dt.day_name())
    for result in (
        fit_generator(frame).sample(length=500),
        fit_and_impute(frame.drop([5, 50]), how={"add_rows": True}),
    ):
        assert (result["h"] == result["time"].dt.hour).all()
        assert (result["weekday"] == result["time"].dt.day_name()).all()


@given(st.integers(0, 9999), st.sampled_from([0, 0.5, 0.9]), st.sampled_from([1, 20]))
@example(1473, 0, 1)  # one spike of b comes close to 24
def test_plain_numbers_are_detected_as_numbers(seed, autocorrelation, series_count):
    noise = simulate_autoregression(series_count, 400 // series_count, 3, autocorrelation, seed).reshape(
        -1, 3
    )
    frame = make_panel(series_count, 400 // series_count).assign(
        a=20 + noise[:, 0], b=np.exp(noise[:, 1]), c=make_rng(seed).uniform(0, 360, 400)
    )
    assert set(infer_kinds(frame, ignore="a" * (autocorrelation == 0.9) or None).values()) - {"ignored"} == {
        "number"
    }


def test_kind_can_be_declared():
    frame = make_meter_frame(100).assign(d=make_rng().uniform(100, 200, 100))
    assert infer_kinds(frame, kinds={"KWH": "number", "d": "angle"}) == {"kwh": "number", "d": "angle"}
    for kinds, message in (({"d": "circle"}, "There is no kind"), ({"kwh": "angle"}, "within one turn")):
        with pytest.raises(TsgenError, match=message):
            fit_codec(frame, kinds=kinds)

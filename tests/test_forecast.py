"""Forecasts of simulated series whose distribution is known."""

from calendar import month_abbr

import numpy as np
import pandas as pd
import pytest
from table_support import FAST_OVERRIDES, make_panel

import tsgen
from tsgen import TsgenError
from tsgen.cli import main

KEYS = {"id": "id", "time": "t"}


def make_sales(day_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=day_count)})
    frame["promotion"] = (rng.random(day_count) < 0.2).astype(int)
    expected = 100 + 30 * (frame["date"].dt.day_of_week >= 5) + 40 * frame["promotion"]
    return frame.assign(sales=(expected + rng.normal(size=day_count)).round(1))


def test_forecast_follows_the_season_and_known_future_columns():
    frame = make_sales(214)
    past, expected = frame[:200], frame[200:].reset_index(drop=True)
    assert expected["promotion"].any()
    pd.testing.assert_frame_equal(
        tsgen.forecast(past, future=expected[["date", "promotion"]]), expected, atol=8
    )
    # Rows of `future` outside the horizon are ignored, and its absent rows are added.
    result = tsgen.forecast(past, 5, future=frame[["date", "promotion"]].drop(202))
    assert result["date"].tolist() == expected["date"][:5].tolist()


def test_intervals_and_draws_of_random_walks_match_the_closed_form():
    walks = np.random.default_rng(0).normal(size=(40, 100, 1)).cumsum(1)
    median, low, high = tsgen.forecast(walks, 16, intervals=True)
    assert np.abs(median - walks[:, -1:]).mean() < 0.5
    expected_widths = 2 * 1.645 * np.sqrt(np.arange(1, 17))
    np.testing.assert_allclose((high - low).mean((0, 2)), expected_widths, rtol=0.15)
    draws = tsgen.forecast(walks, 16, draws=10)
    assert draws.shape == (10, 40, 16, 1)
    assert np.diff(draws, axis=2).std() == pytest.approx(1, rel=0.15)
    assert ((low <= draws) & (draws <= high)).mean() == pytest.approx(0.9, abs=0.04)


def test_intervals_cover_short_panels_with_common_shocks():
    rng, coverages = np.random.default_rng(0), []
    for _ in range(40):
        walks = (2 * rng.normal(size=(1, 17, 1)) + rng.normal(size=(30, 17, 1))).cumsum(1)
        _, low, high = tsgen.forecast(walks[:, :14], 3, intervals=True)
        coverages.append(((low <= walks[:, 14:]) & (walks[:, 14:] <= high)).mean())
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.05)


def make_wide_table(periods):
    values = 100 * np.arange(1, 5)[:, None] + 5 * np.arange(len(periods))
    return pd.DataFrame(values, pd.Index(list("abcd"), name="store"), periods)


@pytest.mark.parametrize(
    "periods",
    [
        list(range(2000, 2014)),
        [f"{year} [YR{year}]" for year in range(2000, 2014)],
        [f"week_{week:02}" for week in range(1, 11)],
        [*month_abbr[1:], "Jan+1", "Feb+1"],
        pd.date_range("2023", periods=14, freq="MS").strftime("%b %Y"),
        pd.bdate_range("2024-01-01", periods=22),
    ],
)
def test_wide_table_gets_the_next_periods_as_columns(periods):
    frame = make_wide_table(periods)
    pd.testing.assert_frame_equal(
        tsgen.forecast(frame.iloc[:, :-2], 2), frame.iloc[:, -2:], atol=3, check_freq=False
    )


def test_history_of_a_wide_table_is_matched_by_its_key():
    frame = make_wide_table(list(range(2000, 2006))).astype(float).reset_index()
    new = frame.loc[[3, 1, 0], ["store", 2005]].replace({425.0: np.nan, 125.0: np.nan})
    result = tsgen.impute(new, history=frame.drop(columns=2005), model="last")
    pd.testing.assert_frame_equal(result, new.fillna({2005: {3: 420, 0: 120}}))


def test_long_table_gets_a_row_for_each_variable_at_each_future_time():
    frame = make_wide_table(pd.RangeIndex(12, name="t")).stack().rename("value").reset_index()
    keys = {"time": "t", "variable": "store", "value": "value"}
    result = tsgen.forecast(frame[frame["t"] < 11], future=pd.DataFrame({"t": [11]}), **keys)
    pd.testing.assert_frame_equal(result, frame[frame["t"] == 11].reset_index(drop=True), atol=3)


def test_each_series_continues_from_its_own_end_with_its_trend_and_static_values():
    frame = make_panel(3, 30).assign(region=lambda f: f["id"].map({0: "north", 1: "south", 2: "north"}))
    frame["x"] = (10 * frame["id"] + 2 * frame["t"] + np.random.default_rng(0).normal(0, 0.1, 90)).round(2)
    result = tsgen.forecast(frame[:-5], 2, **KEYS)
    assert result[["id", "t"]].to_numpy().tolist() == [[0, 30], [0, 31], [1, 30], [1, 31], [2, 25], [2, 26]]
    assert result["region"].tolist() == ["north"] * 2 + ["south"] * 2 + ["north"] * 2
    np.testing.assert_allclose(result["x"], 10 * result["id"] + 2 * result["t"], atol=1)


def test_saved_model_forecasts_from_a_short_table(tmp_path):
    frame = (
        make_sales(207)
        .drop(columns="promotion")
        .assign(sales=lambda f: 100.0 + 30 * (f["date"].dt.day_of_week >= 5))
    )
    tsgen.fit(frame[:200], model="stacked", past_only=True).save(tmp_path / "m.ckpt")
    frame[170:200].to_csv(tmp_path / "in.csv", index=False)
    main(f"forecast {tmp_path}/in.csv --model {tmp_path}/m.ckpt --horizon 7 --out {tmp_path}/out.csv".split())
    result = pd.read_csv(tmp_path / "out.csv", parse_dates=["date"])
    pd.testing.assert_frame_equal(result, frame[200:].reset_index(drop=True), check_dtype=False, atol=5)


@pytest.mark.parametrize("values", [[3.0], [3.0, 3.0, 3.0], [3.0, np.nan, 3.0, np.nan]])
def test_short_series_without_a_time_column(values):
    assert tsgen.forecast(pd.Series(values), 4, intervals=True).iloc[:, 0].tolist() == [3] * 4


def test_irregular_series_need_future_times():
    frame = pd.DataFrame({"t": [0, 1.5, 4, 4.7, 9, 12.1], "x": [1.0, 2, 1, 2, 1, 2]})
    with pytest.raises(TsgenError, match=r"no regular step.*--future"):
        tsgen.forecast(frame, 3, time="t")
    with pytest.raises(TsgenError, match="--horizon N"):
        tsgen.forecast(frame, time="t")
    result = tsgen.forecast(frame, future=pd.DataFrame({"t": [13, 20.5]}), time="t")
    assert result["t"].tolist() == [13, 20.5] and result["x"].between(1, 2).all()


@pytest.mark.parametrize("model", ["rowwise", "flowmatch"])
def test_samples_begin_at_start_with_their_weekly_cycle_in_phase(model):
    frame = make_panel(10, 35).assign(t=lambda f: pd.Timestamp("2024-01-01") + pd.to_timedelta(f["t"], "D"))
    frame["x"] = (50 * (frame["t"].dt.day_of_week >= 5) + np.random.default_rng(0).normal(size=350)).round(2)
    fitted = tsgen.fit(frame, model=model, overrides=FAST_OVERRIDES * (model == "flowmatch"), **KEYS)
    samples = fitted.sample(5, length=14, start="2030-03-07")
    assert samples["t"].tolist() == pd.date_range("2030-03-07", periods=14).tolist() * 5
    # Out of phase by three days, the difference would be negative.
    weekday_mean, weekend_mean = samples.groupby(samples["t"].dt.day_of_week >= 5)["x"].mean()
    assert weekend_mean - weekday_mean > 10


def test_gaps_in_the_history_do_not_bend_a_trend():
    frame = make_sales(140).drop(columns="promotion")
    frame["sales"] = 5 * frame.index + 30 * (frame["date"].dt.day_of_week >= 5) - 100.0
    frame["sales"] += np.random.default_rng(0).normal(size=140).round(1)
    past = frame[:133].copy()
    past.loc[[*range(50, 70), 127, 129, 132], "sales"] = np.nan
    np.testing.assert_allclose(tsgen.forecast(past, 7)["sales"], frame["sales"][133:], atol=8)


@pytest.mark.parametrize("recent_scale", [0.6, 2])
def test_paths_drawn_after_the_last_reading_have_the_recent_steps(recent_scale):
    steps = np.random.default_rng(0).normal(size=(3, 900, 1))
    steps[:, 300:] *= recent_scale
    walks, expected = steps.cumsum(1), recent_scale * np.sqrt(2 / np.pi)
    model = tsgen.fit(walks[:, :300], model="stacked", overrides=["model.effort=0.2"])
    padded = np.pad(walks, [(0, 0), (0, 12), (0, 0)], constant_values=np.nan)
    for draws in model.impute(padded, draws=20)[:, :, -12:], tsgen.forecast(walks, 12, draws=20):
        assert np.abs(np.diff(draws, axis=2)).mean() == pytest.approx(expected, rel=0.15)


def test_draws_of_rain_have_its_mean_and_its_frequency():
    rng = np.random.default_rng(0)
    rain = (rng.exponential(size=(4, 1200, 1)) * (rng.random((4, 1200, 1)) < 0.08)).round(1)
    draws = tsgen.forecast(rain, 48, draws=30)
    assert (draws.mean(), (draws > 0).mean()) == pytest.approx((rain.mean(), (rain > 0).mean()), rel=0.3)


def test_meter_advances_over_the_steps_that_future_skips():
    times = pd.date_range("2024", periods=500, freq="h", tz="Europe/Berlin")
    meter = np.random.default_rng(0).uniform(1, 3, 500).cumsum().round(1)
    frame = pd.DataFrame({"time": times, "meter": meter})
    result = tsgen.forecast(frame[:450], future=pd.DataFrame({"time": times[-2:].tz_localize(None)}))
    pd.testing.assert_frame_equal(result, frame[-2:].reset_index(drop=True), atol=15)
    with pytest.raises(TsgenError, match="Is a date mistyped"):
        tsgen.forecast(frame, future=pd.DataFrame({"time": ["2124-01-01 00:00"]}))


def test_a_column_is_forecast_from_a_column_that_leads_it():
    closes = np.random.default_rng(0).normal(size=(10, 201)).cumsum(1)
    prices = np.stack([closes[:, :-1], closes[:, 1:]], 2) + np.random.default_rng(1).normal(
        0, 0.1, (10, 200, 2)
    )
    assert np.abs(tsgen.forecast(prices, 1)[:, 0, 0] - closes[:, -1]).mean() < 0.25


def test_draws_are_bounded_on_a_logarithmic_scale_and_allow_an_absent_column():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(0, 0.02, (30, 40, 2)).cumsum(1) + rng.normal(0, 3, (30, 1, 2)))
    values[:3, 30, 0], values[-1, :, 1] = 0, np.nan
    draws = tsgen.forecast(values, 5, draws=20)
    assert (draws[..., 0] < 30 * values[:, None, :, 0].max(2)).all()


def test_causal_model_continues_a_meter_beyond_its_training_range():
    increments = np.random.default_rng(0).uniform(0.8, 1.2, (2, 600)) * [[1], [50]]
    frame = make_panel(2, 600)[["id", "t"]].assign(meter=increments.cumsum(1).round(1).ravel())
    model = tsgen.fit(
        frame[frame["t"] < 400], model="stacked", past_only=True, overrides=["model.effort=0.2"], **KEYS
    )
    meters = model.forecast(frame[frame["t"] >= 550], 11).groupby("id")["meter"]
    assert (meters.last() - meters.first()).tolist() == pytest.approx([10, 500], rel=0.06)

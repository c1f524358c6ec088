"""Ids and time formats: in every format, series stay separate and intervals stay regular."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_support import (
    fit_and_impute,
    fit_codec,
    fit_generator,
    impute_with_cli,
    make_panel,
    nan,
    parse_csv,
)

from tsgen import TsgenError
from tsgen.tables.time.periods import PeriodNumbering
from tsgen.tables.time.text_format import contains_dates


def make_times(start, step, count=40, zone=None):
    return pd.Series(pd.date_range(start, periods=count, freq=step, tz=zone))


def format_times(times, pattern):
    return times.dt.strftime(pattern)


def format_ranges(starts, length, pattern, separator, end_pattern=None):
    return format_times(starts, pattern) + separator + format_times(starts + length, end_pattern or pattern)


def strip_zero_padding(column):
    return column.str.replace(r"\b0(\d)(?=[/:])(?<!:0\d)", r"\1", regex=True)


WEEKS, MONTHS, DAYS = (
    make_times("2020-09-07", "W-MON"),
    make_times("2018-01-01", "MS"),
    make_times("2023-12-10", "D"),
)
QUARTERS, TEN_MINUTES = make_times("1990-01-01", "QS"), make_times("2023-12-31 20:00", "10min")
SPRING_DST_HOURS = make_times("2024-03-30 12:00", "h", zone="Europe/Berlin")
HOURS = make_times("2024-01-12 06:00", "h")
HALF_HOURS = make_times("2002-12-31 18:00", "30min")
TIME_FORMATS = {
    "digits": {"date": format_times(DAYS, "%Y%m%d")},
    "digits without a name": {"when": format_times(DAYS, "%Y%m%d")},
    "digits with minutes": {"stamp": format_times(TEN_MINUTES, "%Y%m%d%H%M")},
    "months as digits": {"month": format_times(MONTHS, "%Y%m")},
    "weeks as digits, through a week 53": {"week": format_times(WEEKS, "%G%V")},
    "week labels": {"w": format_times(WEEKS, "%G-W%V")},
    "week labels, year last": {"w": format_times(WEEKS, "KW %V %G")},
    "quarter labels": {"q": QUARTERS.dt.to_period("Q").dt.strftime("%Y-Q%q")},
    "quarters, year last": {"q": QUARTERS.dt.to_period("Q").dt.strftime("Q%q %Y")},
    "month labels": {"m": format_times(MONTHS, "%YM%m")},
    "year-month": {"m": format_times(MONTHS, "%Y-%m")},
    "month names": {"m": format_times(MONTHS, "%b %Y")},
    "month names and short years": {"m": format_times(MONTHS, "%b-%y")},
    "seasons": {"s": [f"{year}/{(year + 1) % 100:02}" for year in range(1980, 2020)]},
    "short years across 1969": {
        "d": format_times(make_times("1950-01-15", pd.DateOffset(years=1)), "%d/%m/%y")
    },
    **{
        f"epoch {unit}": {"ts": TEN_MINUTES.astype(f"datetime64[{unit}]").astype("int64")}
        for unit in ("s", "ms", "ns")
    },
    "spreadsheet days": {"date": (DAYS - pd.Timestamp("1899-12-30")).dt.days},
    "year and week": {"year": format_times(WEEKS, "%G"), "week": WEEKS.dt.isocalendar().week},
    "year and quarter": {"year": QUARTERS.dt.year, "quarter": QUARTERS.dt.quarter},
    "year and month name": {"Year": MONTHS.dt.year, "Month": format_times(MONTHS, "%B")},
    "year, day and clock": {
        "Year": TEN_MINUTES.dt.year,
        "DOY": TEN_MINUTES.dt.day_of_year,
        "HHMM": format_times(TEN_MINUTES, "%H%M").astype(int),
    },
    "date and hour ending": {"date": format_times(HOURS, "%Y-%m-%d"), "hour": HOURS.dt.hour + 1},
    "date and dotted clock": {
        "Date": format_times(HOURS, "%d/%m/%Y"),
        "Time": format_times(HOURS, "%H.%M.%S"),
    },
    "day number and clock": {"day": HOURS.dt.day - 11, "time": format_times(HOURS, "%H:%M")},
    "twelve hours": {"at": strip_zero_padding(format_times(HOURS, "%m/%d/%Y %I:%M:%S %p"))},
    "basic ISO": {"at": format_times(HOURS, "%Y%m%dT%H%M%SZ")},
    "UTC": {"at": format_times(HOURS, "%Y-%m-%d %H:%M:%S UTC")},
    "fractions": {
        "at": format_times(make_times("2024-01-01", "250ms"), "%Y-%m-%dT%H:%M:%S.%f").str[:-3] + "Z"
    },
    "short offsets": {"at": format_times(SPRING_DST_HOURS, "%Y-%m-%d %H:%M:%S%z").str[:-2]},
    "zone names": {"at": format_times(SPRING_DST_HOURS, "%Y-%m-%d %H:%M %Z")},
    "a repeated hour": {
        "at": format_times(make_times("2023-10-28 22:00", "15min", zone="Europe/Paris"), "%Y-%m-%d %H:%M")
    },
    "quarters without a separator": {"q": QUARTERS.dt.to_period("Q").dt.strftime("Q%q%Y")},
    "quarters with short years": {"q": QUARTERS.dt.to_period("Q").dt.strftime("%qQ%y")},
    "months with short years": {"m": format_times(make_times("1998-01-01", "MS"), "%-m/%y")},
    "decimal hours, through the last midnight of a year": {
        "Year": format_times(HALF_HOURS - pd.Timedelta("1s"), "%Y"),
        "DoY": HALF_HOURS.dt.day_of_year.mask(HALF_HOURS == "2003-01-01", 366),
        "Hour": (HALF_HOURS.dt.hour + HALF_HOURS.dt.minute / 60).map("{:g}".format),
    },
    "months as numbers": {"month": format_times(MONTHS, "%m.%Y")},
    "month names without a separator": {"m": format_times(MONTHS, "%b%y")},
    "decimal days": {
        "year": HOURS.dt.year,
        "doy": (HOURS.dt.day_of_year + HOURS.dt.hour / 24).map("{:.4f}".format),
    },
    "date and hour ranges": {
        "date": format_times(HOURS, "%Y-%m-%d"),
        "hours": format_ranges(HOURS, pd.Timedelta("1h"), "%H", " - "),
    },
    "rounded decimal hours": {
        "date": format_times(TEN_MINUTES, "%Y-%m-%d"),
        "hour": (TEN_MINUTES.dt.hour + TEN_MINUTES.dt.minute / 60).map("{:.2f}".format),
    },
    "ranges": {"at": format_ranges(HOURS, pd.Timedelta("1h"), "%d.%m.%Y %H:%M", " - ")},
    "ranges of days": {"week": format_ranges(WEEKS, pd.Timedelta("6D"), "%Y-%m-%d", "/")},
    "ranges of months": {"m": format_ranges(MONTHS, pd.offsets.MonthEnd(), "%b %d, %Y", " to ")},
    "ranges with zones": {
        "at": format_ranges(SPRING_DST_HOURS, pd.Timedelta("1h"), "%Y-%m-%dT%H:%M%:z", "/")
    },
    "ranges that end in a time": {
        "at": format_ranges(HOURS, pd.Timedelta("1h"), "%Y-%m-%d %H:%M", "-", "%H:%M")
    },
    "date and clock ranges": {
        "date": format_times(HOURS, "%Y-%m-%d"),
        "slot": format_ranges(HOURS, pd.Timedelta("1h"), "%H:%M", " - ").str.replace("- 00", "- 24"),
    },
    "past midnight": {"time": format_times(TEN_MINUTES, "%H:%M")},
    "Monday to Saturday": {
        "date": format_times(make_times("2024-01-01", pd.offsets.CDay(weekmask="1111110")), "%Y-%m-%d")
    },
    "opening hours": {"at": format_times(make_times("2024-01-03 09:00", "bh", 80), "%Y-%m-%d %H:%M")},
}


@pytest.mark.parametrize("format_name", TIME_FORMATS)
def test_missing_rows_are_added_in_the_same_time_format(tmp_path, format_name):
    complete = pd.DataFrame(TIME_FORMATS[format_name])
    complete["v"] = np.abs(np.arange(len(complete)) - 10) * 3
    assert impute_with_cli(tmp_path, complete.drop([3, 16, 21, 24, 25]), "--add-rows") == complete.to_csv(
        index=False
    )


def test_hour_skipped_by_dst_is_not_a_missing_row(tmp_path):
    complete = pd.DataFrame(
        {"at": format_times(make_times("2024-03-05", "h", 400, "America/Chicago"), "%Y-%m-%d %H:%M"), "v": 1}
    )
    assert impute_with_cli(tmp_path, complete.drop(50), "--add-rows") == complete.to_csv(index=False)


def test_one_long_outage_is_not_a_closed_day(tmp_path):
    complete = pd.DataFrame(
        {"at": format_times(make_times("2024-01-01", "h", 300), "%Y-%m-%d %H:%M"), "v": 1}
    )
    assert impute_with_cli(tmp_path, complete.drop(range(30, 250)), "--add-rows") == complete.to_csv(
        index=False
    )


@given(st.sampled_from(["monday", "sunday"]), st.integers(-20_000, 30_000))
def test_week_numbers_match_iso_and_mmwr(rule, day):
    date = pd.Timestamp(day, unit="D")
    # A Sunday-based (MMWR) week is numbered by its Wednesday, as an ISO week is by its Thursday.
    middle = date + pd.Timedelta(days=3 - (date.day_of_week + (rule == "sunday")) % 7)
    numbers = PeriodNumbering(period="week", weeks=rule).to_numbers(np.array([date.to_datetime64()]))
    assert numbers.ravel().tolist() == [middle.year, (middle.day_of_year - 1) // 7 + 1]


def test_times_of_day_are_unwrapped_at_midnight(tmp_path):
    result = impute_with_cli(tmp_path, "time,x\n23:40,1\n23:50,2\n00:00,\n00:10,9\n00:20,\n", "--past-only")
    assert parse_csv(result)["x"].tolist() == [1, 2, 2, 9, 9]


@pytest.mark.parametrize("limit", ["6h", "6"])
def test_missing_rows_count_towards_max_gap(tmp_path, limit):
    timestamps = make_times("2024-01-01", "h", 300).drop([*range(30, 100), *range(101, 250)])
    frame = pd.DataFrame({"ts": timestamps.astype("datetime64[ms]").astype("int64"), "v": 1.5})
    frame.loc[[5, 6, 100], "v"] = nan
    result = parse_csv(impute_with_cli(tmp_path, frame, "--max-gap", limit))
    assert result["v"].isna().tolist() == (frame.index == 100).tolist()


def make_sales_frames():
    frame = pd.MultiIndex.from_product(
        [[1, 2], list("abc"), range(8)], names=["store", "item", "day"]
    ).to_frame(False)
    frame["sales"] = 100.5 * (frame.index // 8) + frame["day"] % 2
    return frame, frame.assign(sales=frame["sales"].mask(frame["day"] == 7))


@pytest.mark.parametrize("flags", [["--id", "store", "--id", "item"], []])
def test_composite_id_identifies_a_series(tmp_path, flags):
    complete, incomplete = make_sales_frames()
    result = parse_csv(impute_with_cli(tmp_path, incomplete, *flags))
    assert (result["sales"] == complete["sales"] - (complete["day"] == 7)).all()


@pytest.mark.parametrize("names", [["store", "item", "day"], [None] * 3])
def test_a_multi_index_holds_the_ids_and_the_time(names):
    complete, incomplete = (
        frame.set_index(["store", "item", "day"]).rename_axis(names) for frame in make_sales_frames()
    )
    result = fit_and_impute(incomplete)
    assert result.index.equals(incomplete.index)
    assert (result - complete).abs().max().max() == 1


def test_samples_have_a_cartesian_product_of_new_ids():
    samples = fit_generator(make_sales_frames()[0]).sample()
    assert samples.groupby(["store", "item"]).size().tolist() == [8] * 6
    assert (set(samples["store"]), samples["item"].nunique()) == ({11, 12}, 3)


def test_a_timedelta_index_is_the_time_and_a_duration_is_not():
    frame = pd.DataFrame({"v": [20, 40, nan, 62, 50], "lap": pd.to_timedelta([90, 89, 91, 88, 92], "s")})
    assert fit_and_impute(frame.set_axis(pd.to_timedelta([10, 20, 21, 31, 32], "s")))["v"].iloc[2] == 42
    assert fit_codec(frame).options.time == []


@pytest.mark.parametrize("headers", [range(1990, 1996), [f"{y} [YR{y}]" for y in range(1990, 1996)], format_times(MONTHS[:6], "%Y-%m"), [f"week {n}" for n in range(8, 14)]])  # fmt: skip
def test_wide_table_with_period_headers(tmp_path, headers):
    complete = pd.DataFrame(
        [[10, 12, 14, 16, 18, 11], [900, 800, 700, 600, 500, 950], [1, 2, 3, 4, 5, 1]], columns=headers
    )
    complete.insert(0, "land", list("ABC"))
    incomplete = complete.astype(object)
    incomplete.iloc[0, 2:4] = incomplete.iloc[1, 4] = None
    assert impute_with_cli(tmp_path, incomplete) == complete.to_csv(index=False)
    samples = fit_generator(incomplete.infer_objects()).sample(5)
    assert (list(samples), len(samples), samples.isna().sum().sum()) == (list(complete), 5, 0)


def test_ids_differing_in_case_are_merged_unless_times_overlap():
    frame = pd.DataFrame(
        {"id": ["north", "North.", "north", "south"], "t": [0, 1, 2, 0], "x": [1, nan, 3, 9]}
    )
    assert fit_and_impute(frame)["x"][1] == 2
    assert fit_codec(frame.assign(t=[0, 0, 1, 0])).series_count == 3


def test_footnote_of_a_wide_table_is_not_a_series(tmp_path):
    text = "land,1990,1991,1992\nA,1,{},3\nB,2,2,5\nSource: a survey,,,\n"
    assert impute_with_cli(tmp_path, text.format("")) == text.format(2)


def test_ambiguous_key_error_lists_both_candidates():
    frame = make_panel(4, 10).assign(x=0.5)
    with pytest.raises(TsgenError, match="the id may be 'id' or 'site_id'"):
        fit_codec(frame.assign(t=range(40), site_id=frame["id"] // 2))
    events = pd.concat([frame.assign(name="a"), frame.assign(name="b")]).rename(columns={"x": "value"})
    with pytest.raises(TsgenError, match=r"--id COLUMN.*--variable COLUMN"):
        fit_codec(events)


@pytest.mark.parametrize(
    "cells",
    [
        [f"{score}/10" for score in range(1, 11)],
        [f"{month:02}/{day:02}" for month in range(1, 13) for day in range(1, 32)],
        [f"S{season}-{episode}" for season in (1, 2) for episode in range(10, 20)],
        ["10-19", "20-29", "30-39"],
        ["120/80", "135/90"],
    ],
    ids=lambda cells: cells[0],
)
def test_pairs_of_short_numbers_are_not_periods(cells):
    assert not contains_dates(pd.Series(cells, name="x"))


def test_day_after_the_last_of_a_year_is_valid_only_at_midnight():
    frame = {"year": [2002] * 3, "doy": [365, 366, 366], "hour": [23, 0, 1], "x": [1.5, 2, 3]}
    with pytest.raises(TsgenError, match="impossible date in row 3"):
        fit_codec(frame, time=["year", "doy", "hour"])


def test_rows_finer_than_their_time_are_read_in_order():
    frame = pd.DataFrame({"year": np.arange(10, 150) // 52 + 1990, "x": np.sin(np.arange(140) / 3)})
    assert fit_codec(frame).options.time == []
    interleaved = pd.DataFrame({"year": np.arange(140) // 7 + 1990, "x": np.arange(140) % 7 + frame["x"] / 9})
    with pytest.raises(TsgenError, match="many rows share a time"):
        fit_codec(interleaved)


def test_duration_named_time_is_a_value_beside_unique_dates():
    frame = {"date": format_times(DAYS[:4], "%Y-%m-%d"), "time": ["0:50:00", None, "0:52:00", "0:31:07"]}
    assert fit_and_impute(pd.DataFrame(frame))["time"][1] == "0:51:00"

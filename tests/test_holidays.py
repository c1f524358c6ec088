"""Holidays from a country's calendar, and holidays that are learned from the table."""

from dataclasses import replace

import holidays
import numpy as np
import pandas as pd
import pytest

import tsgen
from tsgen.errors import TsgenError
from tsgen.models.holiday_levels import HolidayLevels
from tsgen.tables.codec import Codec
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions

FAST = ["model.effort=0.3"]


def make_counts(days):
    """Commuters in Victoria: 1,000 on a working day, 300 on a weekend and 120 on a holiday."""
    is_holiday = days.isin(pd.DatetimeIndex(list(holidays.country_holidays("AU", "VIC", set(days.year)))))
    means = np.where(is_holiday, 120, np.where(days.day_of_week < 5, 1000, 300))
    return pd.Series(
        (means * np.random.default_rng(0).lognormal(0, 0.05, len(days))).round(), days, name="count"
    )


def fit_codec(data, **options):
    return Codec.fit(from_frame(data.to_frame()), TableOptions(**options), "sample")[0]


@pytest.mark.parametrize(("first_year", "code"), [(2024, "AU-VIC"), (2022, None)])
def test_missing_holidays_are_imputed_as_holidays(first_year, code):
    truth = make_counts(pd.date_range(str(first_year), "2024-12-31"))
    # Good Friday, Anzac Day, the King's Birthday (the second Monday in June), Christmas, and an ordinary Tuesday.
    dates = pd.DatetimeIndex(["2024-03-29", "2024-04-25", "2024-06-10", "2024-12-25", "2024-06-11"])
    imputed = tsgen.impute(truth.mask(truth.index.isin(dates)), holidays=code, overrides=FAST)
    assert imputed[dates].tolist() == pytest.approx([120, 120, 120, 120, 1000], rel=0.4)


def test_small_series_does_not_get_the_holiday_effect_of_large_peers():
    counts, rng = make_counts(pd.date_range("2024", "2024-12-31", name="date")), np.random.default_rng(1)
    sites = [(counts * size * rng.lognormal(0, 0.05, len(counts))).round() for size in (1, 2, 3, 4)]
    frame = pd.concat(sites, keys=list("abcd"), names=["site"]).reset_index()
    dates = pd.to_datetime(["2024-03-29", "2024-04-25", "2024-11-05", "2024-12-25"])
    is_missing = (frame["site"] == "a") & frame["date"].isin(dates)
    frame["count"] = frame["count"].mask(is_missing)
    imputed = tsgen.impute(frame, holidays="AU-VIC", overrides=FAST)
    assert imputed["count"][is_missing].mean() == pytest.approx(120, rel=0.2)


def test_saved_model_imputes_a_holiday_in_a_table_without_other_holidays(tmp_path):
    truth = make_counts(pd.date_range("2023", "2024-05-01"))
    tsgen.fit(truth[:"2023"], model="stacked", holidays="AU-VIC", overrides=FAST).save(
        tmp_path / "model.ckpt"
    )
    recent = truth["2024-04-10":].mask(lambda counts: counts.index == "2024-04-25")
    assert tsgen.load(tmp_path / "model.ckpt").impute(recent)["2024-04-25"] < 250


@pytest.mark.parametrize(
    ("model", "code", "options"),
    [("rowwise", None, {}), ("flowmatch", "AU-VIC", {"budget": 3})],
)
def test_samples_have_the_level_of_holidays(model, code, options, tmp_path):
    truth = make_counts(pd.date_range("2022", "2024-12-31", name="date"))
    rng = np.random.default_rng(0)
    frame = pd.concat(
        [(truth * rng.lognormal(0, 0.05, len(truth))).round().reset_index().assign(site=i) for i in range(8)],
        ignore_index=True,
    )
    tsgen.fit(frame, model=model, time="date", id="site", holidays=code, **options).save(
        tmp_path / "model.ckpt"
    )
    sample = tsgen.load(tmp_path / "model.ckpt").sample().set_index("date")["count"]
    expected = truth.reindex(sample.index)
    is_holiday, is_working_day = expected < 200, expected > 600
    assert sample[is_holiday].median() == pytest.approx(120, rel=0.15)
    assert sample[is_working_day].mean() == pytest.approx(1000, rel=0.1)
    assert (sample[is_working_day] < 200).mean() < 0.01


@pytest.mark.parametrize("closes", [False, True])
def test_rowwise_samples_of_one_series_follow_the_calendar(closes):
    days = pd.date_range("2022", "2023-04-30", name="date")
    public_holidays = pd.DatetimeIndex(list(holidays.country_holidays("DE", years=range(2022, 2029))))
    sales = pd.Series(np.where(days.day_of_week < 5, 400, 120), days, name="sales")
    sales += np.random.default_rng(0).integers(-30, 30, len(days))
    sales = sales[~(closes & (days.isin(public_holidays) | (days.day_of_week == 6)))]
    model = tsgen.fit(sales.reset_index(), model="rowwise", holidays="DE")
    for options in {"seed": 0}, {"seed": 1}, {"start": "2026-12-25"}:
        sample = model.sample(**options).set_index("date")["sales"]
        expected = pd.date_range(options.get("start", sales.index[0]), periods=2 * len(sales))
        expected = expected[~(closes & (expected.isin(public_holidays) | (expected.day_of_week == 6)))]
        assert sample.index.tolist() == expected[: len(sales)].tolist()
        assert np.mean((sample > 260) == (sample.index.day_of_week < 5)) > 0.97


def test_a_holiday_that_always_had_zero_keeps_it_beside_open_holidays():
    counts = make_counts(pd.date_range("2023", "2023-12-31", name="date"))
    counts["2023-12-25"] = 0
    codec, encoded = Codec.fit(from_frame(counts.to_frame()), TableOptions(holidays="AU-VIC"), "sample")
    levels = HolidayLevels.fit(encoded.series, codec.infer_schema(encoded.series))
    sample = levels.add_effects(replace(encoded.series, values=np.full((len(counts), 1), 1000.0)))
    assert counts.index[sample.values[:, 0] == 0].tolist() == [pd.Timestamp("2023-12-25")]


def test_holiday_levels_ignore_a_date_that_only_one_series_has():
    days, rng = pd.date_range("2024-01-01", "2024-06-30"), np.random.default_rng(0)
    frame = pd.concat(
        make_counts(days[: None if site == 0 else 150]).rename_axis("date").reset_index().assign(site=site)
        for site in range(20)
    ).reset_index(drop=True)
    frame["count"] += rng.integers(0, 20, len(frame))
    frame["noise"] = rng.normal(size=len(frame)).round(2)
    saved_levels = []
    for count in (400, 700):
        frame.loc[frame["date"] == "2024-06-10", "count"] = count
        codec, encoded = Codec.fit(
            from_frame(frame), TableOptions(time="date", id=("site",), holidays="AU-VIC"), "sample"
        )
        levels = HolidayLevels.fit(encoded.series, codec.infer_schema(encoded.series))
        assert list(levels.channels) == [codec.channel_names.index("count")]
        saved_levels.append(levels.channels[0].effects)
    assert saved_levels[0] == saved_levels[1]


def test_noise_has_no_holidays():
    days, rng = pd.date_range("2020", "2023-12-31"), np.random.default_rng(0)
    for _ in range(5):
        counts = pd.Series(rng.normal(100, 10, len(days)), days, name="count")[rng.random(len(days)) > 0.01]
        assert fit_codec(counts).time_axis.holidays is None


def test_closed_days_are_not_added_but_outages_are():
    days = pd.bdate_range("2023-01-02", "2024-12-31")
    closed = pd.DatetimeIndex(["2023-07-04", "2023-12-25", "2024-01-01", "2024-07-04", "2024-12-25"])
    sales = pd.Series(np.random.default_rng(0).normal(900, 50, len(days)).round(), days, name="sales")
    imputed = tsgen.impute(sales.drop([*closed, pd.Timestamp("2024-03-13")]), add_rows=True, overrides=FAST)
    assert imputed.index.equals(days.drop(closed))
    forecast = tsgen.forecast(sales.drop(closed), horizon=2)
    assert forecast.index.astype(str).tolist() == ["2025-01-02", "2025-01-03"]


def test_unknown_calendar_raises():
    counts = make_counts(pd.date_range("2024", periods=30))
    with pytest.raises(TsgenError, match="subdivisions of AU are ACT, NSW"):
        fit_codec(counts, holidays="AU-XYZ")
    with pytest.raises(TsgenError, match="at most a day apart"):
        fit_codec(counts[::7], holidays="AU")

"""Times stored in several columns."""

import calendar
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.time.formats import (
    NativeTimeFormat,
    TimeFormat,
    localize_times,
    to_timestamps,
    to_wall_seconds,
)
from tsgen.tables.time.periods import NO_DAY, ONE_DAY, Period, PeriodNumbering
from tsgen.tables.time.text_format import TextTimeFormat, contains_dates, parse_dates
from tsgen.tables.time.time_of_day import TimeOfDayFormat, contains_clock_times

COMPONENT_PATTERNS = {
    "year": r"(iso|epi|mmwr)?(year|yr|yy|yyyy)",
    "quarter": r"quarter|qtr",
    "month": r"month|mon|mo|mm",
    "week": r"(iso|epi|mmwr)?(week|wk)(no|nr|num|number|ofyear)?",
    "day of year": r"doy|dayofyear|[jy]day|julian(day)?",
    "day": r"day|dd|dy|dayofmonth",
    "clock": r"hhmm(ss)?|hrmin|hourmin(ute)?|time(ofday)?|clock",
    "hour": r"hour|hh|hr|hourending",
    "minute": r"minute|min|mi|mn|mm",
    "second": r"second|sec|ss",
}
COMPONENT_SECONDS = {"hour": HOUR, "minute": 60, "second": 1}
MONTH_NAMES = {"%B": list(calendar.month_name), "%b": list(calendar.month_abbr)}


def match_component_columns(names: Iterable[str]) -> dict[str, str]:
    """Map each time component to the first column in `names` whose name matches it."""
    normalized_names = {name: re.sub(r"[\W_]", "", name.lower()) for name in names}
    matches: dict[str, str] = {}
    for part, pattern in COMPONENT_PATTERNS.items():  # in order, because MM is the month and then the minute
        if columns := [
            name for name, normalized in normalized_names.items() if re.fullmatch(pattern, normalized)
        ]:
            matches[part] = columns[0]
            del normalized_names[columns[0]]
    return matches


class MultiColumnTimeFormat(TimeFormat, frozen=True):
    """A date, a year with its components, or a day number, optionally followed by the time of day."""

    kind: Literal["parts"] = "parts"
    parts: dict[str, str]  # component -> column name
    date: NativeTimeFormat | TextTimeFormat | None = None
    periods: PeriodNumbering | None = None
    month_names: str | None = None  # strftime pattern
    time_of_day: TimeOfDayFormat | None = None
    closes_day: bool = False  # midnight is hour 24 of the previous day
    closes_year: bool = False  # the midnight that ends a year is the day after its last day of year

    @property
    def is_dated(self) -> bool:
        return self.date is not None or "year" in self.parts

    @property
    def day_first(self) -> bool | None:
        return self.date.day_first if self.date else None

    @classmethod
    def read(cls, cells: CellParser, names: list[str]) -> tuple[pd.Series, MultiColumnTimeFormat]:
        frame = cells.table.frame
        clock_columns = [name for name in names if contains_clock_times(frame[name])]
        date_columns = [
            name for name in names if name not in clock_columns and contains_dates(frame[name], digits=True)
        ]
        parts = match_component_columns(
            name for name in names if name not in clock_columns + date_columns[:1]
        )
        parts |= dict(zip(["clock"], clock_columns, strict=False))
        if len(parts) + bool(date_columns) < len(names) or not (
            date_columns or parts.keys() & {"year", "day", "day of year"}
        ):
            raise TsgenError(
                f"The time columns {', '.join(names)} must be a date and a time of day, or be named like "
                f"{', '.join(COMPONENT_PATTERNS)}."
            )
        fields: dict[str, object] = {}
        if date_columns:
            days, date = parse_dates(cells, date_columns[0])
            seconds = to_wall_seconds(days)
            fields = {"date": date.model_copy(update={"zone": None}), "zone": date.zone}
        elif "year" in parts:
            seconds, fields = _parse_year_components(cells, parts)
        elif parts.keys() & {"month", "week", "quarter"}:
            raise TsgenError(f"The time columns {', '.join(names)} have no year. Add --time COLUMN for it.")
        else:
            seconds = cells.parse_numbers(parts.get("day") or parts["day of year"]) * DAY

        time_of_day = sum(
            (
                _to_seconds(cells.parse_numbers(parts[p]), size)
                for p, size in COMPONENT_SECONDS.items()
                if p in parts
            ),
            np.zeros(len(frame)),
        )
        if "day of year" in parts and "year" in parts and not parts.keys() & {"hour", "clock"}:
            time_of_day = _to_seconds(cells.parse_numbers(parts["day of year"]) % 1, DAY)
        if name := parts.get("clock"):
            text = cells.parse_labels(name)
            is_compact = text.str.fullmatch(r"\d+").all() and (text.str.len() > 2).any()
            time_of_day, fields["time_of_day"] = TimeOfDayFormat.parse_seconds(text, compact=bool(is_compact))
            if (is_invalid := text.notna().to_numpy() & np.isnan(time_of_day)).any():
                raise cells.table.make_cell_error(
                    name, "an invalid time of day", int(is_invalid.argmax()), "Write it as 13:45."
                )
        if fields.get("closes_year"):
            is_late = (to_timestamps(seconds).dt.year != cells.parse_numbers(parts["year"])) & (
                time_of_day > 0
            )
            _reject_impossible_dates(cells, parts["day of year"], is_late.to_numpy() & np.isfinite(seconds))
        fields["closes_day"] = bool((time_of_day == DAY).any() and not (time_of_day == 0).any())
        time_format = cls.model_validate({"columns": names, "parts": parts, **fields})
        times = seconds + time_of_day
        return localize_times(
            to_timestamps(times), time_format.tzinfo
        ) if time_format.is_dated else pd.Series(times), time_format

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        seconds = to_wall_seconds(times) if self.is_dated else times.to_numpy()
        day_numbers = np.ceil(seconds / DAY) - 1 if self.closes_day else seconds // DAY
        days, time_of_day = to_timestamps(day_numbers * DAY), pd.Series(seconds - day_numbers * DAY)
        components = {
            "hour": time_of_day // HOUR,
            "minute": time_of_day // 60 % 60,
            "second": time_of_day % 60,
        }
        if "minute" not in self.parts:
            components["hour"] = time_of_day / HOUR
        if self.time_of_day:
            components["clock"] = self.time_of_day.format_seconds(time_of_day)
        if self.periods:
            components["year"], components[self.periods.period] = map(
                pd.Series, self.periods.to_numbers(days.to_numpy())
            )
        elif self.is_dated:
            components |= {
                "year": days.dt.year,
                "month": days.dt.month,
                "day": days.dt.day,
                "day of year": days.dt.day_of_year,
            }
            if not self.parts.keys() & {"hour", "clock"} and time_of_day.any():
                components["day of year"] += time_of_day / DAY
            if self.closes_year:
                is_year_end = days.dt.is_year_start & (time_of_day == 0)
                last_days = days.mask(is_year_end, days - ONE_DAY)
                components |= {
                    "year": last_days.dt.year,
                    "day of year": last_days.dt.day_of_year + is_year_end,
                }
        else:
            components["day"] = components["day of year"] = pd.Series(day_numbers)
        if self.month_names:
            components["month"] = days.dt.strftime(self.month_names)
        date_columns = (
            self.date.format_times(localize_times(days, None if self.local else self.tzinfo))
            if self.date
            else {}
        )
        return date_columns | {name: components[part] for part, name in self.parts.items()}


def _parse_year_components(cells: CellParser, parts: dict[str, str]) -> tuple[Array, dict[str, object]]:
    """Return each row's date in seconds, and the format fields.

    Without a month column, the key "day" in `parts` is renamed to "day of year" in place.
    """
    if "day" in parts and "month" not in parts:
        parts["day of year"] = parts.pop("day")
    years, fields = cells.parse_numbers(parts["year"]), dict[str, object]()
    period: Period = "week" if "week" in parts else "quarter"
    if name := parts.get("day of year"):
        period_numbers = cells.parse_numbers(name)
        month_starts = PeriodNumbering(period="month").to_start_dates(years, np.ones(len(years)))
        days = month_starts + (np.nan_to_num(period_numbers).astype(int) - 1) * ONE_DAY
        # Loggers that stamp the end of each interval count the year's last midnight as one more day.
        is_outside = days.astype("datetime64[Y]").astype(int) + 1970 != years
        is_year_end = days == PeriodNumbering(period="month").to_start_dates(years + 1, np.ones(len(years)))
        is_year_end &= bool(parts.keys() & {"hour", "clock"})
        days[is_outside & ~is_year_end], fields["closes_year"] = NO_DAY, bool(is_year_end.any())
    elif name := parts.get("month"):
        months, fields["month_names"] = _parse_months(cells, name)
        month_starts = PeriodNumbering(period="month").to_start_dates(years, months)
        period_numbers = (
            cells.parse_numbers(name := parts["day"]) + 0 * months if "day" in parts else 1 + 0 * months
        )
        days = month_starts + (np.nan_to_num(period_numbers).astype(int) - 1) * ONE_DAY
        days[days.astype("datetime64[M]") != month_starts.astype("datetime64[M]")] = NO_DAY
    elif name := parts.get(period):
        period_numbers = cells.parse_labels(name).str.extract(r"^\D*(\d+)$")[0].astype(float).to_numpy()
        fields["periods"] = periods = PeriodNumbering.from_numbers(period, years, period_numbers)
        days = periods.to_start_dates(years, period_numbers)
    else:
        raise TsgenError(
            f"The time columns have a year, '{parts['year']}', and a time of day, but no day. Add --time COLUMN for it."
        )
    _reject_impossible_dates(cells, name, np.isnat(days) & np.isfinite(years + period_numbers))
    return to_wall_seconds(pd.Series(days.astype("datetime64[s]"))), fields


def _reject_impossible_dates(cells: CellParser, name: str, is_invalid: Array) -> None:
    if is_invalid.any():
        raise cells.table.make_cell_error(
            name, "part of an impossible date", int(is_invalid.argmax()), "Correct the date."
        )


def _to_seconds(values: Array, unit_seconds: int) -> Array:
    """Decimal hours and days are rounded: 0.17 hours is 10 minutes."""
    seconds = values * unit_seconds
    if unit_seconds < HOUR or not (values % 1 > 0).any():
        return seconds
    minutes = np.rint(seconds / 60) * 60
    is_rounded = any(
        np.allclose((minutes / unit_seconds).round(decimals), values, 0, 1e-9, True)
        for decimals in range(2, 7)
    )
    return minutes if is_rounded else np.rint(seconds)


def _parse_months(cells: CellParser, name: str) -> tuple[Array, str | None]:
    text = cells.parse_labels(name).str.capitalize()
    for pattern, names in MONTH_NAMES.items():
        if text.dropna().isin(names).all():
            return text.map({month: index for index, month in enumerate(names)}).to_numpy(
                float, na_value=np.nan
            ), pattern
    return cells.parse_numbers(name), None

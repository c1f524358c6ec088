"""Timestamps as text: a date, an optional time of day and an optional time zone."""

import re
from collections.abc import Callable
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsgen.data.series import Array
from tsgen.data.time_units import HOUR
from tsgen.tables.cell_parser import (
    TEXT_DTYPE,
    CellParser,
    is_mostly_plain_numbers,
    is_numeric,
    map_unique,
    subsample_column,
    to_text,
)
from tsgen.tables.numbers.syntax import NUMBER_PATTERN
from tsgen.tables.time.date_patterns import DateFormat, DatePattern, parse_date_candidates
from tsgen.tables.time.formats import NativeTimeFormat, TimeFormat, to_wall_seconds
from tsgen.tables.time.ranges import RangeEnd, split_ranges
from tsgen.tables.time.time_of_day import CLOCK_PATTERN, TimeOfDayFormat

OFFSET_PATTERN = r"([+-])(\d\d?):?(\d\d)?"
TIMESTAMP_PATTERN = (
    rf"^(?P<day>.*?)(?:(?P<joiner>T|[ ,_]+)(?P<clock>{CLOCK_PATTERN}|\d{{6}})"
    r"(?P<zone> ?(?:Z|[A-Z]{3,4})?(?:[+-]\d\d?(?::?\d\d)?)?)(?P<year> \d{4})?)?$"
)
ZONE_OFFSET_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3,
    "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "NST": -3.5, "NDT": -2.5, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5,
    "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8,
}  # fmt: skip
DATE_LIKE_PATTERN = (
    r"(?i)\d[-/ 年]\w|\d\.\d+\.\d|[a-z]{3}[- ]?'?\d|\d{4}[.-]?[qwmhst]\d|\dq\d\d|\d\dq\d|q\d\W{0,2}\d\d"
)


class TextTimeFormat(TimeFormat, frozen=True):
    kind: Literal["text"] = "text"
    date_format: DateFormat
    separator: str = " "
    time_of_day: TimeOfDayFormat | None = None
    zone_texts: dict[int, str] = {}  # UTC offset in seconds -> suffix
    end: RangeEnd | None = None  # for ranges, written as `start - end`

    @property
    def day_first(self) -> bool | None:
        return self.date_format.day_first if isinstance(self.date_format, DatePattern) else None

    @classmethod
    def read(cls, cells: CellParser, name: str) -> tuple[pd.Series, TextTimeFormat]:
        codes, distinct = pd.factorize(cells.parse_labels(name))

        def raise_if_invalid(is_invalid: Array, problem: str, advice: str) -> None:
            if is_invalid.any():
                raise cells.table.make_cell_error(
                    name, problem, int((codes == is_invalid.argmax() % len(distinct)).argmax()), advice
                )

        starts, ends, separator = split_ranges(pd.Series(distinct, dtype=TEXT_DTYPE))
        if not separator:
            times, time_format = cls._parse_text(starts, name, cells.options.day_first, raise_if_invalid)
            return pd.Series(times.array.take(codes, allow_fill=True)), time_format
        ends = ends.mask(ends == "", starts)
        if ends.str.fullmatch(CLOCK_PATTERN).mean() > 0.5:
            times, time_format = cls._parse_text(starts, name, cells.options.day_first, raise_if_invalid)
            end = RangeEnd.from_clock_times(
                separator, to_wall_seconds(times), TimeOfDayFormat.parse_seconds(ends)[0]
            )
        else:
            times, time_format = cls._parse_text(
                pd.concat([starts, ends]), name, cells.options.day_first, raise_if_invalid
            )
            end = RangeEnd.from_dates(
                separator, times[: len(starts)], times[len(starts) :].reset_index(drop=True)
            )
        return pd.Series(times.array.take(codes, allow_fill=True)), time_format.model_copy(
            update={"end": end}
        )

    @classmethod
    def _parse_text(
        cls,
        text: pd.Series,
        name: str,
        day_first: bool | None,
        raise_if_invalid: Callable[[Array, str, str], None],
    ) -> tuple[pd.Series, TextTimeFormat]:
        parts = _split_timestamps(text)
        day_codes, day_texts = pd.factorize(parts["day"] + parts["year"])
        candidates = parse_date_candidates(pd.Series(day_texts), name, day_first)
        format_advice = "Write all dates in one format, such as 2024-01-31."
        raise_if_invalid(
            candidates[0][0].isna().to_numpy()[day_codes] if candidates else day_codes >= 0,
            "an unreadable date",
            format_advice,
        )
        days, date_format = candidates[0]
        for other in (other for other, _ in candidates[1:] if not other.hasnans):
            advice = "The order of day and month is ambiguous. Pass --day-first or --month-first."
            raise_if_invalid((other != days).to_numpy()[day_codes], "an ambiguous date", advice)

        times = days.iloc[day_codes].reset_index(drop=True)
        time_format = cls(columns=[name], date_format=date_format)
        if (has_time := (parts["clock"] != "").to_numpy(bool)).any():
            seconds, clock_format = TimeOfDayFormat.parse_seconds(
                parts["clock"].where(has_time), compact=parts["clock"].iloc[has_time.argmax()].isdigit()
            )
            raise_if_invalid(has_time & ~(seconds <= 24 * HOUR), "an unreadable time", "Write it as 13:45.")
            times += pd.to_timedelta(np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64), "us")
            time_format = time_format.model_copy(
                update={"time_of_day": clock_format, "separator": parts["joiner"].iloc[has_time.argmax()]}
            )
        if (has_zone := (parts["zone"] != "").to_numpy(bool)).any():
            raise_if_invalid(~has_zone, "a time without a zone", "Write a zone on every time, or on none.")
            zone_codes, texts = pd.factorize(parts["zone"])
            offsets = np.array([_parse_utc_offset(text) for text in texts])
            # A single unknown zone name can be ignored, but several imply offset changes that must be known.
            unknown = np.isnan(offsets)[zone_codes] & (len(texts) > 1)
            raise_if_invalid(unknown, "an unknown zone", "Write its UTC offset, as in +01:00.")
            offsets = np.nan_to_num(offsets).astype(int)
            instants = (times - pd.to_timedelta(offsets[zone_codes], "s")).dt.tz_localize("UTC")
            zone_fields = {
                "zone": _infer_zone(instants, offsets[zone_codes]),
                "zone_texts": dict(zip(offsets.tolist(), texts, strict=True)),
            }
            time_format = time_format.model_copy(update=zone_fields)
            times = instants.dt.tz_convert(time_format.tzinfo)
        return times, time_format

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        text = self._format_timestamps(times)
        if self.end and self.time_of_day and not self.end.has_date:
            seconds = self.end.wrap_seconds(pd.Series(to_wall_seconds(times), times.index) + self.end.seconds)
            text += self.end.separator + map_unique(seconds, self.time_of_day.format_seconds)
        elif self.end:
            text += self.end.separator + self._format_timestamps(self.end.compute_ends(times))
        return {self.columns[0]: text}

    def _format_timestamps(self, times: pd.Series) -> pd.Series:
        local = times.dt.tz_localize(None)
        days = local.dt.normalize() if self.time_of_day else local
        text = map_unique(days, self.date_format.format_days)
        if self.time_of_day:
            text += self.separator + map_unique(
                (local - days).dt.total_seconds(), self.time_of_day.format_seconds
            )
        if self.zone_texts:
            offsets = (local - times.dt.tz_convert(None)).dt.total_seconds().astype(int)
            text += offsets.map(
                {
                    utc_offset: self.zone_texts.get(utc_offset) or format_utc_offset(utc_offset)
                    for utc_offset in offsets.unique()
                }
            )
        return text


def format_utc_offset(utc_offset: int) -> str:
    return f"{'-' if utc_offset < 0 else '+'}{abs(utc_offset) // HOUR:02}:{abs(utc_offset) // 60 % 60:02}"


def parse_dates(cells: CellParser, name: str) -> tuple[pd.Series, NativeTimeFormat | TextTimeFormat]:
    return NativeTimeFormat.read(cells.table.frame[name], name) or TextTimeFormat.read(cells, name)


def contains_dates(column: pd.Series, digits: bool = False) -> bool:
    """Whether `column` holds dates. With `digits`, numbers such as 20240131 count if all are valid dates."""
    if not digits and is_mostly_plain_numbers(column):
        return False
    column = subsample_column(column)
    if NativeTimeFormat.read(column, "") is not None:
        return True
    if column.dtype.kind in "mb" or (is_numeric(column) and not digits):
        return False
    text = to_text(column)
    text = text[text.str.contains(r"\d")]
    if not len(text) or len(text) <= (to_text(column) != "").sum() / 2:
        return False
    is_all_digits = digits and text.str.fullmatch(r"\d{5,14}|[01]?\d\.(19|20)\d\d").all()
    if (
        not is_all_digits
        and (text.str.contains(DATE_LIKE_PATTERN) & ~text.str.fullmatch(NUMBER_PATTERN)).mean() <= 0.5
    ):
        return False
    text = split_ranges(text.drop_duplicates())[0]
    parts = _split_timestamps(text.iloc[:: len(text) // 200 + 1])
    candidates = parse_date_candidates(
        (parts["day"] + parts["year"]).drop_duplicates(ignore_index=True), str(column.name), None
    )
    return bool(candidates) and not (is_all_digits and candidates[0][0].hasnans)


def _split_timestamps(text: pd.Series) -> pd.DataFrame:
    """Extract the groups of `TIMESTAMP_PATTERN`. An unmatched group is an empty string."""
    text = text.str.replace("\n", " ").reset_index(drop=True)
    cells = pa.array(text)
    if len(text) > 10_000 and all(
        pc.count_distinct(positions).as_py() == 1
        for positions in (pc.utf8_length(cells), pc.find_substring(cells, ":"), pc.find_substring(cells, " "))
    ):
        # All strings have the same layout, and slicing is many times faster than regex matching.
        first = re.match(TIMESTAMP_PATTERN, text.iloc[0])
        assert first is not None
        return pd.DataFrame({group: text.str.slice(*first.span(group)) for group in first.groupdict()})
    groups = pa.table(pc.extract_regex(pa.chunked_array(cells), TIMESTAMP_PATTERN).combine_chunks())
    return groups.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))


def _parse_utc_offset(text: str) -> float:
    if numbers := re.search(OFFSET_PATTERN, text):
        return int(f"{numbers[1]}1") * (int(numbers[2]) * HOUR + int(numbers[3] or 0) * 60)
    return ZONE_OFFSET_HOURS.get(text.strip(), np.nan) * HOUR


def _infer_zone(instants: pd.Series, utc_offsets: Array) -> str:
    """Find a zone with `utc_offsets` at `instants`, so that new timestamps follow its DST transitions."""
    order = np.argsort(to_wall_seconds(instants), kind="stable")
    changes = np.flatnonzero(np.diff(utc_offsets[order]))[:50]
    expected_offsets = [
        (instants.iloc[index].to_pydatetime(), utc_offsets[index])
        for index in order[np.r_[changes, changes + 1, 0, -1]]
    ]
    for name in (
        sorted(available_timezones(), key=lambda n: (not n.startswith("Europe"), n)) if len(changes) else []
    ):
        zone = ZoneInfo(name)
        if all(
            instant.astimezone(zone).utcoffset().total_seconds() == offset
            for instant, offset in expected_offsets
        ):
            return name
    return str(utc_offsets[order[-1]])

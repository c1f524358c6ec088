"""Times written as `start - end`. The start is the row's time, and the end is derived from it."""

import re
from typing import Self

import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.tables.table import CodecComponent

SEPARATOR_PATTERN = " to | ?[-\u2013\u2014~/] ?"
# Some exports name the zone only around a DST transition, which the row order also resolves.
ZONE_NOTE_PATTERN = r" ?\([A-Z/]{2,9}\)"
MIN_DISTINCT_ENDS = 5  # 12:00-05:00 with fewer is a time and its UTC offset


class RangeEnd(CodecComponent, frozen=True):
    separator: str
    months: int = 0  # the end is `months` and `seconds` after the start
    seconds: float = 0
    has_date: bool = True  # if False, the end is a time of day
    closes_day: bool = False  # an end at midnight is written as 24:00

    @classmethod
    def from_dates(cls, separator: str, starts: pd.Series, ends: pd.Series) -> Self:
        """Select the whole months and the seconds that reproduce the most `ends`."""
        starts, ends = starts.dt.tz_localize(None), ends.dt.tz_localize(None)
        month_count = round((ends - starts).median() / pd.Timedelta(days=30.44))
        lengths = {
            months: (ends - (starts + pd.DateOffset(months=months))).value_counts()
            for months in (month_count, 0)
        }
        months = max(lengths, key=lambda months: lengths[months].iloc[0])
        return cls(separator=separator, months=months, seconds=lengths[months].index[0].total_seconds())

    @classmethod
    def from_clock_times(cls, separator: str, starts: Array, ends: Array) -> Self:
        """`starts` and `ends` are in seconds since midnight."""
        seconds = max(pd.Series((ends - starts) % DAY).mode(), default=0)
        return cls(separator=separator, seconds=seconds, has_date=False, closes_day=bool((ends == DAY).any()))

    def compute_ends(self, starts: pd.Series) -> pd.Series:
        if self.seconds % DAY and not self.months:
            return starts + pd.Timedelta(seconds=self.seconds)
        return starts + pd.DateOffset(months=self.months, seconds=int(self.seconds))  # on the wall clock

    def wrap_seconds(self, seconds: pd.Series) -> pd.Series:
        return DAY - -seconds % DAY if self.closes_day else seconds % DAY


def split_ranges(text: pd.Series, are_hours: bool = False) -> tuple[pd.Series, pd.Series, str]:
    """Return the starts, the ends and the separator. The last two are empty unless `text` has ranges.

    Two short numbers, such as 13 - 14, are a range only with `are_hours`.
    """
    example = re.sub(ZONE_NOTE_PATTERN, "", text.iloc[len(text) // 2]) if len(text) else ""
    for match in re.finditer(SEPARATOR_PATTERN, example[:100]):
        start, end = map(_get_shape, (example[: match.start()], example[match.end() :]))
        is_clock_end = "0:0" in end and start.endswith(end)
        if not is_clock_end and (
            start != end or (start.count("0") < 2 and len(example) < 17 and not are_hours)
        ):
            continue
        separator = re.escape(match[0])
        skipped = f"(?:.*?{separator}){{{example[: match.start()].count(match[0])}}}"
        ranges = text.str.replace(ZONE_NOTE_PATTERN, "", regex=True)
        pattern = f"^({skipped}.*?){separator}(.*)$"
        is_range = ranges.str.contains(f"^{skipped}.*{separator}")
        ends = ranges.str.replace(pattern, r"\2", regex=True).where(is_range, "")
        may_be_offset = match[0] == "-" and start != end and ends.nunique() < MIN_DISTINCT_ENDS
        if is_range.mean() > 0.5 and not may_be_offset:
            return ranges.str.replace(pattern, r"\1", regex=True), ends, match[0]
    return text, text[:0], ""


def _get_shape(text: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", text))

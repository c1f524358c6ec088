"""Times of day as text: 13:45, 1:45:00 PM, 13.45.00 or 1345."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR
from tsgen.tables.cell_parser import (
    TEXT_DTYPE,
    is_mostly_plain_numbers,
    is_numeric,
    subsample_column,
    to_text,
)
from tsgen.tables.table import CodecComponent
from tsgen.tables.time.ranges import SEPARATOR_PATTERN, RangeEnd, split_ranges

MERIDIEM_PATTERN = r" ?[AaPp]\.?[Mm]\.?"
FIELDS_PATTERN = rf"^(\d+)(?:([:.h])(\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)?)?({MERIDIEM_PATTERN})?$"
CLOCK_PATTERN = (
    rf"\d{{1,4}}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:{MERIDIEM_PATTERN})?|\d\d?\.\d\d\.\d\d|\d\d?{MERIDIEM_PATTERN}"
)


class TimeOfDayFormat(CodecComponent, frozen=True):
    fields: int = 3  # how many of hours, minutes and seconds are written
    separator: str = ":"
    decimals: int = 0
    meridiem: str = ""  # the PM suffix
    padded: bool = True
    end: RangeEnd | None = None  # for ranges, such as 13:45 - 14:00

    @classmethod
    def parse_seconds(cls, text: pd.Series, compact: bool = False) -> tuple[Array, TimeOfDayFormat]:
        """Parse `text` to seconds, with NaN for invalid times. With `compact`, 930 is 09:30."""
        codes, distinct = pd.factorize(text)
        starts, ends, range_separator = split_ranges(pd.Series(distinct, dtype=TEXT_DTYPE), are_hours=True)
        parts = starts.str.extract(FIELDS_PATTERN)
        hours, minutes, seconds = (parts[index].astype(float).to_numpy(copy=True) for index in (0, 2, 3))
        fields = 1 + int(np.isfinite(minutes).any()) + int(np.isfinite(seconds).any())
        separator = next(iter(parts[1].dropna()), ":")
        if compact and fields == 1:
            fields, separator = (3 if parts[0].str.len().max() > 4 else 2), ""
            hours, minutes, seconds = (hours * 100 ** (3 - fields) // unit % 100 for unit in (10_000, 100, 1))
        suffixes = parts[5].fillna("")
        is_pm = suffixes.str.contains("[Pp]").to_numpy(bool)
        hours = np.where((suffixes != "").to_numpy(bool), hours % 12 + 12 * is_pm, hours)
        minutes, seconds = np.nan_to_num(minutes), np.nan_to_num(seconds)
        total = HOUR * hours + 60 * minutes + seconds + ("0." + parts[4].fillna("0")).astype(float).to_numpy()
        clock_format = cls(
            fields=fields,
            separator=separator,
            decimals=max(parts[4].dropna().str.len(), default=0),
            meridiem=max(suffixes, default="").replace("A", "P").replace("a", "p"),
            padded=not (parts[0].str.len() < (2 if separator else 2 * fields)).any(),
            end=RangeEnd.from_clock_times(range_separator, total, cls.parse_seconds(ends)[0])
            if range_separator
            else None,
        )
        return np.r_[np.where((minutes < 60) & (seconds <= 60), total, np.nan), np.nan][codes], clock_format

    def format_seconds(self, seconds: pd.Series) -> pd.Series:
        text = self._format_clock_times(seconds)
        if self.end is None:
            return text
        return (
            text
            + self.end.separator
            + self._format_clock_times(self.end.wrap_seconds(seconds + self.end.seconds))
        )

    def _format_clock_times(self, seconds: pd.Series) -> pd.Series:
        whole_seconds, fraction = divmod(
            (seconds * 10**self.decimals).round().astype("int64"), 10**self.decimals
        )
        hours = (whole_seconds // HOUR + 11) % 12 + 1 if self.meridiem else whole_seconds // HOUR
        first, *rest = (
            part.astype(TEXT_DTYPE).str.zfill(2)
            for part in (hours, whole_seconds // 60 % 60, whole_seconds % 60)
        )
        text = first.str.cat(rest[: self.fields - 1], sep=self.separator) if self.fields > 1 else first
        if not self.padded:
            text = text.str.replace(r"^0(\d)" if self.separator else r"^0+(\d)", r"\1", regex=True)
        if self.decimals:
            text += "." + fraction.astype(TEXT_DTYPE).str.zfill(self.decimals)
        am_suffix = self.meridiem.replace("P", "A").replace("p", "a")
        return (
            text + np.where(whole_seconds % DAY < DAY / 2, am_suffix, self.meridiem)
            if self.meridiem
            else text
        )


def contains_clock_times(column: pd.Series) -> bool:
    if is_numeric(column) or column.dtype.kind in "mM" or is_mostly_plain_numbers(column):
        return False
    text = to_text(subsample_column(column))
    if text.str.fullmatch(rf"[0-2]\d(?:{SEPARATOR_PATTERN})[0-2]\d").all():  # whole hours, such as 13 - 14
        return bool(
            text.nunique() >= 12 and ((text.str[-2:].astype(int) - text.str[:2].astype(int)) % 24 == 1).all()
        )
    is_clock = text.str.fullmatch(f"(?:{CLOCK_PATTERN})(?:(?:{SEPARATOR_PATTERN})(?:{CLOCK_PATTERN}))?")
    dotted = text[is_clock & text.str.fullmatch(r"\d+\.\d+\.\d+")]
    # 31.01.24 is a date, and so is 05.01.24 unless a field is 00 or a middle field exceeds 12.
    if len(dotted) and not dotted.str.contains(r"^0?0\.|\.00\.|\.(?:1[3-9]|[2-5]\d)\.").any():
        return False
    return bool(is_clock.mean() > 0.5)

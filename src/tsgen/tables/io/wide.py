"""Conversion between wide format (one series per row, one column per period) and one row per period."""

import calendar
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import TEXT_DTYPE, CellParser, to_text
from tsgen.tables.io.dtypes import overwrite_cells
from tsgen.tables.io.imputed_frame import ImputedFrame
from tsgen.tables.table import Table, check_size
from tsgen.tables.time.text_format import contains_dates

ROW_COLUMN, PERIOD_COLUMN, VALUE_COLUMN = "(row)", "(period)", "(value)"
MIN_PERIODS = 3
YEAR_PATTERN = r"^(?i:x|y|yr|year)?[ _]?((?:18|19|20|21)\d\d)(?:\.0| \[YR\d{4}\])?$"
NUMBERED_PATTERN = r"^(?i:d_|(?:day|week|wk|month|quarter|year|hour|visit|wave|period)[ _.]?)(\d+)$"
ANY_NUMBERED_PATTERN = r"^\D*(\d+(?:\.\d+)?)$"
MONTH_PATTERN = r"^([a-z]+)(?:\+(\d{1,3}))?$"  # "Jan+1" is the January of the next year
MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if number
}


def parse_period_headings(headings: Sequence[str], lenient: bool = False) -> dict[str, str]:
    """Map each heading that names a period to its time, as text."""
    text = pd.Series(headings, headings, TEXT_DTYPE)
    candidates = [
        text.str.extract(pattern)[0]
        for pattern in (YEAR_PATTERN, NUMBERED_PATTERN, *[ANY_NUMBERED_PATTERN] * lenient)
    ]
    months = text.str.lower().str.extract(MONTH_PATTERN)
    month_numbers = months[0].map(MONTHS) + 12 * months[1].fillna("0").astype(int)
    candidates.append(month_numbers.dropna().astype(int).astype(str))
    with_digits = text[text.str.contains(r"\d\d")]
    if len(with_digits) >= MIN_PERIODS and contains_dates(with_digits.reset_index(drop=True), digits=True):
        formats = with_digits.str.replace(r"\d+", "0", regex=True).str.replace(r"[^\W\d]+", "a", regex=True)
        candidates.append(with_digits[formats == formats.mode().iloc[0]])
    periods = max(
        (candidate.dropna() for candidate in candidates), key=lambda times: (len(times), times.is_unique)
    )
    return periods.to_dict() if len(periods) >= (2 if lenient else MIN_PERIODS) and periods.is_unique else {}


def format_period_headings(periods: Mapping[str, str], times: Sequence[str]) -> list[str]:
    """Return a heading for each of `times`, in the style of `periods`, which maps headings to their times."""
    heading, time = list(periods.items())[-1]
    if (name := heading.partition("+")[0]).lower() not in MONTHS:
        width = min(map(len, periods.values())) * time.isdigit()  # keeps leading zeros
        return [heading.replace(time, new_time.zfill(width)) for new_time in times]
    names = (
        calendar.month_name if max(len(key.partition("+")[0]) for key in periods) > 3 else calendar.month_abbr
    )
    match_case = str.upper if name.isupper() else str.lower if name.islower() else str
    dates = (divmod(int(new_time) - 1, 12) for new_time in times)
    return [match_case(names[month + 1]) + f"+{year}" * bool(year) for year, month in dates]


def match_wide_rows(table: Table, other: Table, periods: Collection[str]) -> Array:
    """For each row of `table`, return the index of the same series in `other`, or -1.

    The key is the shortest prefix of their shared columns that is unique. Without one, rows match by position.
    """
    names = [name for name in table.frame if name in other.frame and name not in periods]
    keys = [pd.Series("", part.frame.index) for part in (table, other)]
    for name in names if not table.frame[names].equals(other.frame[names]) else ():
        keys = [
            key + to_text(part.frame[name]) + "\n" for key, part in zip(keys, (table, other), strict=True)
        ]
        own, others = (key[key.str.strip() != ""] for key in keys)
        if own.is_unique and others.is_unique:
            return keys[0].map(pd.Series(others.index, others)).fillna(-1).to_numpy(int)
    if len(table.frame) != len(other.frame):
        raise TsgenError(
            f"The rows of {table.name} and {other.name} cannot be matched. Give both a column that identifies each series."
        )
    return np.arange(len(table.frame))


@dataclass(frozen=True)
class WideFormat:
    original: CellParser
    table: Table  # one row per input row and period, in row-major order
    variable_names: list[str]  # the input's period columns

    @classmethod
    def from_parser(cls, parser: CellParser) -> WideFormat:
        table, frame = parser.table, parser.table.frame
        periods = parse_period_headings(
            [name for name in frame if name not in parser.options.ignore], lenient=True
        )
        if not periods:
            raise TsgenError(f"{table.name}: its headers are not periods such as 1990, 2024-01 or week 1.")
        check_size(len(frame) * len(periods), 0, f"{table.name}, with a row for each period,")
        rows, columns = np.divmod(np.arange(len(frame) * len(periods)), len(periods))
        stacked = pd.concat([frame[name] for name in periods], ignore_index=True)
        parsed = parser.parse_decorated_numbers(stacked)
        if not parsed.are_labels and parsed.unparsable.sum() < np.isfinite(parsed.values).sum():
            for name, unparsable in zip(periods, parsed.unparsable.reshape(len(periods), -1), strict=True):
                parser.reject_text(name, unparsable)  # before reshaping, so that errors name the input cell
        long = frame.drop(columns=list(periods)).iloc[rows].reset_index(drop=True)
        long[ROW_COLUMN], long[PERIOD_COLUMN] = rows, pd.array(list(periods.values()), TEXT_DTYPE)[columns]
        long[VALUE_COLUMN] = stacked.array[columns * len(frame) + rows]
        # Leading and trailing rows without a measurement are notes, not series.
        observed_rows = rows[np.isfinite(parsed.values[columns * len(frame) + rows])]
        if len(observed_rows):
            long[ROW_COLUMN] = long[ROW_COLUMN].where(
                (rows >= observed_rows[0]) & (rows <= observed_rows[-1])
            )
        return cls(parser, table.with_frame(long), list(periods))

    def restore_layout(self, imputed: ImputedFrame, is_output: Array) -> ImputedFrame:
        """Return the input's columns, without the periods that have no row in the mask `is_output`."""
        period_count = len(self.variable_names)
        is_omitted = ~is_output.reshape(-1, period_count).any(0)
        frame = self.original.table.frame.drop(columns=np.compress(is_omitted, self.variable_names))
        flags, extras = {}, {}
        locations = {name: (VALUE_COLUMN, index) for index, name in enumerate(self.variable_names)}
        for name in frame:
            source, index = locations.get(name, (name, 0))
            if source in imputed.flags:
                flags[name] = imputed.flags[source][index::period_count]
                cells = imputed.frame[source].iloc[index::period_count][flags[name]]
                frame[name] = overwrite_cells(frame[name], np.flatnonzero(flags[name]), cells)
            for suffix in (suffix for suffix in imputed.suffixes if source + suffix in imputed.extras):
                extras[name + suffix] = imputed.extras[source + suffix].array[index::period_count]
        return ImputedFrame(frame, flags, pd.DataFrame(extras, frame.index), imputed.suffixes)


def pivot_periods(long: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Pivot each series of `len(names)` rows into one row."""
    periods = {name: long[VALUE_COLUMN].array[index :: len(names)] for index, name in enumerate(names)}
    return pd.concat([long.iloc[:: len(names)].reset_index(drop=True), pd.DataFrame(periods)], axis=1)

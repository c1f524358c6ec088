"""Static columns that bound the times of a table, such as the end of follow-up or a date of birth."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.privacy.thresholds import MIN_GROUP_SIZE
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.linked.times import floor_times
from tsgen.tables.options import TableOptions
from tsgen.tables.table import CodecComponent, Table
from tsgen.tables.time.formats import to_wall_seconds
from tsgen.tables.time.text_format import contains_dates, parse_dates


class EventBound(CodecComponent, frozen=True):
    column: str  # in the merged table
    side: Literal[1, -1]  # 1 where the column is the latest time, -1 where it is the earliest
    granularity: float  # of the comparison: a day where an event may be later on the date of death
    is_strict: bool  # whether no time equals the limit either

    def find_violations(self, times: Array, limits: Array) -> Array:
        floored_times, floored_limits = (floor_times(x, self.granularity) for x in (times, limits))
        exceeds = np.greater_equal if self.is_strict else np.greater
        return exceeds(self.side * floored_times, self.side * floored_limits)


def parse_static_times(parser: CellParser, name: str, is_dated: bool) -> tuple[Array, bool | None]:
    """Return column `name` on the scale of the event times, all NaN if it has another type, and its `day_first`."""
    cells = parser.table.frame[name]
    if is_dated and parser.parse_labels(name).notna().any() and contains_dates(cells, digits=True):
        times, time_format = parse_dates(parser, name)
        return to_wall_seconds(times), time_format.day_first
    if is_dated or cells.dtype.kind not in "Oiufm":
        return np.full(len(cells), np.nan), None
    return parser.try_parse_numbers(cells)[0], None


def read_static_times(
    merged: Table, first_rows: Array, columns: Mapping[str, bool | None], is_dated: bool
) -> dict[str, Array]:
    """Return each subject's time in the `columns` of the `merged` table, which map to their `day_first`."""
    subjects = merged.with_frame(merged.frame.iloc[first_rows])
    parsers = {
        name: CellParser(subjects, TableOptions(decimal=".", day_first=columns[name])) for name in columns
    }
    return {name: parse_static_times(parser, name, is_dated)[0] for name, parser in parsers.items()}


def find_bounds(
    static_times: Mapping[str, Array], times: Array, subject_indices: Array, is_dated: bool
) -> list[EventBound]:
    """Return a bound for each of the `static_times`, by column and subject, that none of `times` exceeds.

    A bound that holds by chance is harmless, because it is then just as rarely exceeded in a sample.
    """
    bounds = []
    for column, values in static_times.items():
        limits = values[subject_indices]
        if not is_dated and len(np.unique(values[np.isfinite(values)])) < MIN_GROUP_SIZE:  # a flag or a label
            continue
        for side in (1, -1) * bool(np.isfinite(limits + times).any()):
            comparisons = [(0, True), (0, False), *[(DAY, False)] * is_dated]  # the tightest first
            candidates = [
                EventBound(column=column, side=side, granularity=unit, is_strict=is_strict)
                for unit, is_strict in comparisons
            ]
            bounds += [bound for bound in candidates if not bound.find_violations(times, limits).any()][:1]
    return bounds

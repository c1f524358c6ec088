"""Insertion of the rows that a table omits: steps of a regular grid, or visits of a shared schedule."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.privacy.thresholds import is_cohort
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.columns.number import NumberFormat
from tsgen.tables.io.dtypes import overwrite_cells, to_nullable_dtype
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.row_index import RowIndex
from tsgen.tables.series_names import format_series_names
from tsgen.tables.table import MAX_ROWS, check_size, log
from tsgen.tables.time.calendar import TimeAxis
from tsgen.tables.time.time_range import parse_tick

# A gap longer than this multiple of the row count indicates a mistyped date, not an outage.
MAX_GAP_RATIO = 10
MIN_VISIT_ATTENDANCE = 0.2  # the fraction of the series that have a row at a scheduled time
MIN_SCHEDULED_FRACTION = 0.9  # of the rows
MAX_SCHEDULE_DENSITY = 0.8  # a denser schedule is a regular grid with a few common outages
MAX_GRID_SCHEDULE_VISITS = 40


def add_missing_rows(
    normalized: NormalizedTable, time_axis: TimeAxis, start: Any = None, end: Any = None
) -> NormalizedTable:
    """Append a row for each missing step or visit. Only its id and time columns are set.

    Every series is extended to `start` and `end`, which are times, or "first" and "last" for the table's own.
    """
    table, rows = normalized.table, normalized.rows
    if normalized.options.wide:
        raise TsgenError(f"{table.name} has its periods in columns, so there are no rows to add.")
    first_tick, last_tick = (
        None
        if value is None
        else default
        if value == keyword
        else parse_tick(value, flag, time_axis.calendar, normalized.time_format)
        for value, flag, keyword, default in (
            (start, "--start", "first", rows.ticks.min()),
            (end, "--end", "last", rows.ticks.max()),
        )
    )
    if first_tick is not None and last_tick is not None and first_tick > last_tick:
        raise TsgenError(f"--start {start} is later than --end {end}.")
    if (schedule := _find_visit_schedule(normalized, time_axis)) is not None:
        is_in_range = (schedule >= (-np.inf if first_tick is None else first_tick)) & (
            schedule <= (np.inf if last_tick is None else last_tick)
        )
        return _add_missed_visits(normalized, schedule[is_in_range])
    if normalized.options.variable and not time_axis.regular and start is None and end is None:
        return normalized
    if normalized.time_format is None or not time_axis.regular:
        raise TsgenError(
            f"{table.name} has no regular step in time and no shared visit schedule, so it has no absent rows to add."
        )
    counts_after, counts_before = _count_interior_steps(normalized, time_axis), np.zeros(len(rows))
    if first_tick is not None:
        counts_before[rows.first_rows] = _count_steps(rows.ticks[rows.first_rows] - first_tick, time_axis)
    if last_tick is None:
        _report_early_ends(normalized, time_axis)
    else:
        counts_after[rows.last_rows] = _count_steps(last_tick - rows.ticks[rows.last_rows], time_axis)
    return insert_steps(normalized, time_axis, counts_before, counts_after)


def insert_steps(
    normalized: NormalizedTable, time_axis: TimeAxis, counts_before: Array, counts_after: Array
) -> NormalizedTable:
    """Insert the given number of steps before and after each sorted row, except on closed days."""
    rows = normalized.rows
    check_size(
        len(rows) + counts_before.sum() + counts_after.sum(),
        0,
        f"{normalized.table.name}, with the added rows,",
    )
    counts = (counts_before + counts_after).astype(int)
    neighbors = np.repeat(np.arange(len(rows)), counts)
    offsets = np.arange(len(neighbors)) - (counts.cumsum() - counts + counts_before)[neighbors]
    is_after = offsets >= 0
    ticks = (rows.ticks[neighbors] + (offsets + is_after) * time_axis.step).round(9)
    is_open = ~time_axis.mark_closed_ticks(ticks, normalized.time_format and normalized.time_format.tzinfo)
    return _insert_rows(
        normalized, (neighbors + is_after)[is_open], rows.series_index[neighbors[is_open]], ticks[is_open]
    )


def _count_steps(durations: Array, time_axis: TimeAxis) -> Array:
    return np.floor(durations / time_axis.step + 1e-6).clip(min=0)


def _count_interior_steps(normalized: NormalizedTable, time_axis: TimeAxis) -> Array:
    """Return the number of missing steps between each sorted row and the next row of its series."""
    rows = normalized.rows
    counts = np.r_[np.rint(np.diff(rows.ticks) / time_axis.step) - 1, 0].clip(min=0)
    counts[rows.last_rows] = 0
    if counts.max() > max(MAX_GAP_RATIO * len(counts), 1000) or counts.sum() + len(counts) > MAX_ROWS:
        longest = int(counts.argmax())
        raise TsgenError(
            f"{normalized.table.name}: the gap from {rows.times[longest]} to {rows.times[longest + 1]} alone would add "
            f"{counts.max():,.0f} rows, which is past the limit. Is a date mistyped?"
        )
    return counts


def _report_early_ends(normalized: NormalizedTable, time_axis: TimeAxis) -> None:
    rows = normalized.rows
    counts = _count_steps(rows.ticks.max() - rows.ticks[rows.last_rows], time_axis)
    if len(early_series := np.flatnonzero(counts)):
        verb, count = "ends" if len(early_series) == 1 else "end up to", int(counts.max())
        log.warning(
            f"{format_series_names(normalized, early_series)} {verb} {count:,} row{'s' * (count > 1)} before the others, which "
            f"end at {rows.times.max()}. Pass --end last to add those rows too."
        )


def _find_visit_schedule(normalized: NormalizedTable, time_axis: TimeAxis) -> Array | None:
    """Return the ticks that the series share, unless they are the steps of a regular grid."""
    rows, time_format = normalized.rows, normalized.time_format
    if time_format is None or (
        time_axis.regular and (time_format.in_seconds or not is_cohort(rows.series_count))
    ):
        return None
    ticks, counts = np.unique(rows.ticks[rows.compute_differences(rows.ticks) != 0], return_counts=True)
    is_shared = counts >= max(2, MIN_VISIT_ATTENDANCE * rows.series_count)
    schedule = ticks[is_shared]
    if len(schedule) < 2 or counts[is_shared].sum() < MIN_SCHEDULED_FRACTION * counts.sum():
        return None
    density = len(schedule) / (np.ptp(schedule) / time_axis.step + 1)
    is_grid = time_axis.regular and (
        density > MAX_SCHEDULE_DENSITY or len(schedule) > MAX_GRID_SCHEDULE_VISITS
    )
    return None if is_grid else schedule


def _add_missed_visits(normalized: NormalizedTable, schedule: Array) -> NormalizedTable:
    rows = normalized.rows
    check_size(rows.series_count * len(schedule), 0, f"{normalized.table.name}, with the added rows,")
    # One sortable key for each pair of a series and a tick.
    ticks = np.union1d(rows.ticks, schedule)
    row_keys = rows.series_index * len(ticks) + ticks.searchsorted(rows.ticks)
    visit_keys = np.arange(rows.series_count)[:, None] * len(ticks) + ticks.searchsorted(schedule)
    missed_keys = np.setdiff1d(visit_keys, row_keys)
    times = normalized.calendar.to_times(schedule, normalized.time_format and normalized.time_format.tzinfo)
    labels = [f"{time:g}" if isinstance(time, float) else str(time) for time in times[:12]]
    log.info(
        f"Every series gets a row at each visit of the schedule {', '.join(labels + ['...'] * (len(times) > 12))}."
    )
    series_indices, tick_indices = np.divmod(missed_keys, len(ticks))
    return _insert_rows(normalized, row_keys.searchsorted(missed_keys), series_indices, ticks[tick_indices])


def _insert_rows(
    normalized: NormalizedTable, positions: Array, series_indices: Array, ticks: Array
) -> NormalizedTable:
    """Append rows to the table, and insert them before the sorted rows at `positions`. Each array is sorted."""
    if not len(ticks):
        return normalized
    cells = normalized.cells
    time_format = normalized.time_format
    table = normalized.cells.table
    rows = normalized.rows
    added_indices = len(table.frame) + np.arange(len(ticks))
    added_times = normalized.calendar.to_times(ticks, time_format and time_format.tzinfo).astype(
        rows.times.dtype
    )
    frame = table.frame.astype(
        {
            name: to_nullable_dtype(str(dtype))
            for name, dtype in table.frame.dtypes.items()
            if dtype.kind in "iub"
        }
    )
    frame = frame.reindex(range(len(frame) + len(ticks)))
    frame = frame.fillna({name: "" for name in frame if table.format.kind == "text"})
    for name in cells.options.id:
        frame[name] = overwrite_cells(
            frame[name], added_indices, frame[name].iloc[rows.order[rows.first_rows[series_indices]]]
        )
    for name, formatted in time_format.format_times(added_times).items() if time_format else ():
        style = NumberFormat.from_column(table.frame[name], cells.decimal)
        frame[name] = overwrite_cells(
            frame[name], added_indices, style.format_for_column(formatted, frame[name], cells.decimal)
        )
    merged = np.insert(np.arange(len(rows)), positions, len(rows) + np.arange(len(ticks)))
    extended_rows = RowIndex(
        np.r_[rows.order, added_indices][merged],
        rows.offsets + series_indices.searchsorted(np.arange(rows.series_count + 1)),
        pd.concat([rows.times, added_times]).iloc[merged].reset_index(drop=True),
        np.r_[rows.ticks, ticks][merged],
    )
    extended_cells = CellParser(table.with_frame(frame), cells.options.replace(decimal=cells.decimal))
    return replace(normalized, cells=extended_cells, rows=extended_rows)

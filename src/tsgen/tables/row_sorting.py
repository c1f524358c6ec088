"""Sorting of a table's rows by series and time."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.privacy.thresholds import get_min_group_size
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.id_inference import DUPLICATE_TIME_THRESHOLD
from tsgen.tables.row_index import RowIndex
from tsgen.tables.table import log
from tsgen.tables.tie_order import infer_tie_direction
from tsgen.tables.time.calendar import TickCalendar

MIN_ROWS_FOR_DUPLICATE_CHECK = 20


def sort_rows(
    parser: CellParser,
    ids: Array,
    times: pd.Series,
    calendar: TickCalendar,
    past_only: bool,
    keep_eventless: bool = False,
) -> RowIndex:
    """With `keep_eventless`, an id without any time keeps its first row, at the median start of the others."""
    frame, is_keyed = parser.table.frame, times.notna().to_numpy() & (ids >= 0)
    if not is_keyed.any():
        raise TsgenError(f"{parser.table.name}: no row has both a time and an id.")
    is_eventless = np.zeros(len(ids), bool) if parser.options.wide else _mark_eventless_rows(ids, is_keyed)
    if (unkeyed_count := (~is_keyed & ~is_eventless).sum()) and not (
        parser.options.wide or parser.table.structure
    ):
        log.warning(f"{unkeyed_count:,} rows have no time or no id. They are left as they are.")
    if is_eventless.any():
        treatment = "Samples keep their share" if keep_eventless else "Their gaps are not filled"
        log.info(f"{is_eventless.sum():,} series have no events: their rows have no time. {treatment}.")
    if keep_eventless := keep_eventless and is_eventless.any():
        starts = times[is_keyed].groupby(ids[is_keyed]).min().sort_values()
        times, is_keyed = times.mask(is_eventless, starts.iloc[len(starts) // 2]), is_keyed | is_eventless
    keyed_rows = np.flatnonzero(is_keyed)
    ids, ticks = ids[keyed_rows], calendar.to_ticks(times.iloc[keyed_rows])
    order = np.lexsort((ticks, ids))
    tied = (np.diff(ticks[order]) == 0) & (np.diff(ids[order]) == 0)
    direction = 1 if parser.table.structure else 0
    if tied.any() and not (past_only or direction):
        direction = infer_tie_direction(parser, keyed_rows[order[:-1][tied]], keyed_rows[order[1:][tied]])
    if direction:
        order = np.lexsort((direction * np.arange(len(ids)), ticks, ids))
    elif tied.any() and not past_only:
        # Break timestamp ties by content hash, so that the result is independent of the input order.
        tied_rows = order[np.r_[tied, False] | np.r_[False, tied]]
        content_hashes = np.zeros(len(ids), np.uint64)
        content_hashes[tied_rows] = pd.util.hash_pandas_object(
            frame.iloc[keyed_rows[tied_rows]].astype(str), index=False
        )
        order = np.lexsort((content_hashes, ticks, ids))
    offsets = np.r_[0, np.flatnonzero(np.diff(ids[order])) + 1, len(order)]
    rows = keyed_rows[order]
    eventless = is_eventless[rows[offsets[:-1]]] if keep_eventless else None
    return RowIndex(rows, offsets, times.iloc[rows].reset_index(drop=True), ticks[order], eventless)


def _mark_eventless_rows(ids: Array, is_keyed: Array) -> Array:
    """Mask the first row of each id that has no time, unless they are too few for a model to describe them."""
    is_eventless = np.zeros(len(ids), bool)
    if not is_keyed.all():
        is_first = (ids >= 0) & ~pd.Series(ids).duplicated().to_numpy()
        is_eventless = is_first & ~np.isin(ids, ids[is_keyed])
        is_eventless &= is_eventless.sum() >= get_min_group_size(is_first.sum())
    return is_eventless


def mark_repeated_times(rows: RowIndex) -> Array:
    """Mask the rows whose series has the same time in an earlier row of the input."""
    keys = pd.DataFrame({0: rows.series_index, 1: rows.ticks}, index=rows.order)
    return keys.sort_index().duplicated()[rows.order].to_numpy()


def has_repeated_times(rows: RowIndex) -> bool:
    intervals = rows.intervals
    return len(rows) >= MIN_ROWS_FOR_DUPLICATE_CHECK and (intervals == 0).sum() >= max(
        1, DUPLICATE_TIME_THRESHOLD * len(intervals)
    )

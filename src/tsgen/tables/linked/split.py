"""Splitting of a sampled merged table into linked tables, with new keys."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.tables.ids import compute_id_numbers
from tsgen.tables.io.dtypes import make_missing_column, restore_dtype
from tsgen.tables.linked.bounds import read_static_times
from tsgen.tables.linked.layout import PRESENCE_LABELS, LinkedLayout, TableLayout
from tsgen.tables.linked.readings import melt_readings
from tsgen.tables.linked.times import floor_times
from tsgen.tables.sample_decoding import format_time_columns
from tsgen.tables.table import Table
from tsgen.tables.time.formats import localize_times, to_timestamps, to_wall_seconds


def split_sample(sample: Table, layout: LinkedLayout) -> dict[str, Table]:
    frame = sample.frame
    subject_indices = pd.factorize(frame[layout.id_column])[0]
    first_rows = np.unique(subject_indices, return_index=True)[1]
    static_times = read_static_times(sample, first_rows, layout.static_times, layout.is_dated)
    tables = {}
    for name, table_layout in layout.tables.items():
        rows = _select_rows(frame, first_rows, layout, name)
        limits = {column: values[subject_indices[rows]] for column, values in static_times.items()}
        times = np.full(len(frame), np.nan)
        times[rows] = _read_times(frame, rows, layout, table_layout, limits)
        violations = [
            bound.find_violations(times[rows], limits[bound.column]) for bound in table_layout.bounds
        ]
        rows = rows[~np.any(violations, 0)] if violations else rows
        if table_layout.static_time and not table_layout.has_empty_times:
            rows = rows[np.isfinite(times[rows])]
        rows = rows[np.lexsort((times[rows], subject_indices[rows]))]
        columns: dict[str, pd.Series] = {}
        if table_layout.long:
            time_indices = np.r_[0, (np.diff(subject_indices) != 0) | (np.diff(times) != 0)].cumsum()
            rows, columns = melt_readings(frame, rows, time_indices, table_layout, table_layout.long)
        columns |= {
            c.source: c.convert_marks(frame[c.name].iloc[rows])
            for c in table_layout.columns
            if c.variable is None
        }
        columns |= _format_keys(layout, table_layout, len(first_rows), subject_indices[rows], times[rows])
        tables[name] = _build_table(name, table_layout, columns, len(rows))
    return tables


def _select_rows(frame: pd.DataFrame, first_rows: Array, layout: LinkedLayout, name: str) -> Array:
    """Return the rows of the merged `frame` that belong to the table `name`."""
    table = layout.tables[name]
    if table.role == "events":
        is_own_type = frame[layout.type_column].isin([name])
        return np.flatnonzero(frame[layout.time_column].notna() & is_own_type)
    if table.presence_column:
        return first_rows[frame[table.presence_column].iloc[first_rows].isin([PRESENCE_LABELS[1]])]
    return first_rows[:0] if table.role == "rare" else first_rows


def _read_times(
    frame: pd.DataFrame, rows: Array, layout: LinkedLayout, table: TableLayout, limits: Mapping[str, Array]
) -> Array:
    """Return the times of `rows`. `limits` has the static times of their subjects."""
    if table.static_time:
        return limits[table.static_time]
    cells = frame[layout.time_column].iloc[rows]
    times = to_wall_seconds(cells) if layout.is_dated else cells.to_numpy(float, na_value=np.nan)
    if table.clock_column:
        times = times + frame[table.clock_column].iloc[rows].to_numpy(float, na_value=0).clip(0, DAY - 1)
        # The model compares only the dates with a bound, so the time of day yields to it.
        for bound in table.bounds:
            is_same_day = (times // DAY == limits[bound.column] // DAY) & (limits[bound.column] % DAY > 0)
            is_moved = is_same_day & bound.find_violations(times, limits[bound.column])
            times = np.where(is_moved, limits[bound.column], times)
    return floor_times(times, table.granularity)


def _format_keys(
    layout: LinkedLayout, table_layout: TableLayout, subject_count: int, subject_indices: Array, times: Array
) -> dict[str, pd.Series]:
    """Return the columns of the subject's id, of the table's own keys and of the time."""
    if not len(subject_indices):
        return {}
    columns, dtypes = {}, table_layout.dtypes
    id_numbers = compute_id_numbers(layout.ids, np.arange(subject_count))
    for name, generator, numbers in zip(table_layout.id, layout.ids, id_numbers, strict=True):
        columns[name] = generator.format_ids(numbers, dtypes[name]).iloc[subject_indices]
    for key in table_layout.own_keys:
        columns[key.name] = key.format_ids(np.arange(len(subject_indices)) + 1, dtypes[key.name])
    if time_format := table_layout.time_format:
        cells = (
            localize_times(to_timestamps(times), time_format.tzinfo) if layout.is_dated else pd.Series(times)
        )
        columns |= format_time_columns(time_format, table_layout.time_columns, cells, table_layout.decimal)
    return columns


def _build_table(name: str, layout: TableLayout, columns: Mapping[str, pd.Series], row_count: int) -> Table:
    cells = {
        column: columns[column].reset_index(drop=True)
        if column in columns
        else make_missing_column(dtype, row_count)
        for column, dtype in layout.dtypes.items()
    }
    frame = pd.DataFrame(
        {column: restore_dtype(cells[column], dtype) for column, dtype in layout.dtypes.items()}
    )
    return Table(frame, layout.table_format, name, suffix=layout.suffix)

"""Conversion of sampled values to a table with the real table's columns, dtypes and layout."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tsgen.tables.cell_parser import is_text
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.passthrough import KeyColumn
from tsgen.tables.description import TableDescription
from tsgen.tables.ids import compute_id_numbers
from tsgen.tables.io.dtypes import make_missing_column, overwrite_cells, restore_dtype
from tsgen.tables.io.long_format import melt_variables
from tsgen.tables.io.wide import pivot_periods
from tsgen.tables.table import Table
from tsgen.tables.time.formats import TimeFormat
from tsgen.tables.value_store import ValueStore

SERIES_COLUMN = "series"


def build_sample_table(codec: TableDescription, store: ValueStore) -> Table:
    rows, options, header = store.rows, codec.options, codec.header
    columns = {column.name: _format_column(column, store, codec.decimal) for column in codec.columns}
    if codec.time_format:
        columns |= format_time_columns(
            codec.time_format, codec.columns, rows.times.where(rows.has_time), codec.decimal
        )
    for ids, numbers in zip(codec.ids, compute_id_numbers(codec.ids, rows.series_index), strict=False):
        columns[ids.name] = ids.format_ids(numbers, codec.columns_by_name[ids.name].dtype)
    # Several series need an id column, even if the real table had none.
    if not codec.ids and rows.series_count > 1:
        name = SERIES_COLUMN + "_" * (SERIES_COLUMN in header)
        columns[name], header = pd.Series(rows.series_index + 1), [name, *header]
    frame = pd.DataFrame(columns)
    if options.wide:
        frame = pivot_periods(frame, codec.pivot_labels)
    elif options.variable and options.value:
        for name in (name for name in codec.pivot_labels if codec.columns_by_name[name].static):
            frame[name] = frame[name].where(rows.row_positions == 0)
        melted = melt_variables(
            frame, codec.pivot_labels, options.variable, options.value, codec.variable_attributes
        )
        eventless = frame.drop(columns=codec.pivot_labels)[~rows.has_time & ~frame.index.isin(melted.index)]
        frame = pd.concat([melted, eventless]).sort_index(kind="stable") if len(eventless) else melted
    return Table(frame.reindex(columns=header).reset_index(drop=True), codec.table_format, "the samples")


def format_time_columns(
    time_format: TimeFormat, columns: Iterable[Column], times: pd.Series, decimal: str
) -> dict[str, pd.Series]:
    """Return `times` as cells of the time columns, which are among `columns`."""
    keys, time_columns = {column.name: column for column in columns if isinstance(column, KeyColumn)}, {}
    present = np.flatnonzero(times.notna())
    for name, formatted in time_format.format_times(times.iloc[present].reset_index(drop=True)).items():
        cells = make_missing_column(keys[name].dtype, len(times))
        formatted = keys[name].style.format_for_column(formatted, cells, decimal)
        time_columns[name] = restore_dtype(overwrite_cells(cells, present, formatted), keys[name].dtype)
    return time_columns


def _format_column(column: Column, store: ValueStore, decimal: str) -> pd.Series:
    cells = make_missing_column(column.dtype, len(store.rows))
    if column.has_values:
        # A column that follows from the time or the row number is empty for a series without events.
        values, applies = (
            store[column.name],
            store.rows.has_time | bool(column.static or column.channel_names),
        )
        present = np.flatnonzero(np.isfinite(values) & applies)
        formatted = (
            column.format_values(values[present], decimal if is_text(cells.dtype) else None, sampled=True)
            if len(present)
            else cells[:0]
        )
        has_text = formatted.notna().to_numpy()
        cells = overwrite_cells(cells, present[has_text], formatted[has_text])
        if (placeholders := column.generate_placeholders(store.rows.series_index)) is not None:
            placeholder_rows = present[~has_text] if column.has_start else store.rows.order[applies]
            cells = overwrite_cells(cells, placeholder_rows, placeholders.iloc[placeholder_rows])
    return (
        restore_dtype(cells, column.dtype) if cells.dtype != object or column.dtype == "category" else cells
    )

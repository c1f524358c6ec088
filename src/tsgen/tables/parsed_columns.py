"""The parsed values of every column of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.row_index import RowIndex, take_or_nan
from tsgen.tables.value_store import ValueStore


@dataclass(frozen=True)
class ParsedColumns:
    store: ValueStore
    missing: dict[str, Array]  # mask of the cells to impute, for each column present in the table
    donor_rows: dict[str, Array]  # per row, the row of the same series to copy from, or -1

    @classmethod
    def from_rows(cls, rows: RowIndex) -> ParsedColumns:
        return cls(ValueStore(rows, {}, columns={}), {}, {})

    def add_column(self, column: Column, source: RawColumn | None) -> None:
        """If `source` is None, all values of `column` are NaN."""
        self.store.columns[column.name] = column
        if not column.has_values:
            return
        if source is None:
            self.store.values[column.name] = np.full(len(self.store.rows), np.nan)
            return
        values, missing = column.read_values(source)
        if missing.any() and (donor_rows := column.find_source_rows(source, missing)) is not None:
            self.donor_rows[column.name] = donor_rows
            values = np.where(missing, take_or_nan(values, donor_rows), values)
        if missing.any() and (is_kept := source.cells.find_kept_cells(column.name)).any():
            missing = missing & ~is_kept[source.rows.order]
        self.store.values[column.name], self.missing[column.name] = values, missing

    def compute_starts(self, columns: Sequence[Column]) -> list[Array]:
        """Return the per-series start values. With `past_only`, use only each series' first row."""
        store, start_columns = self.store, [column for column in columns if column.has_start]
        if store.past_only and start_columns:
            after_first_row = store.rows.row_positions > 0
            store = replace(
                store,
                values=store.values
                | {c.name: np.where(after_first_row, np.nan, store[c.name]) for c in start_columns},
            )
        return [column.encode_start(store) for column in start_columns]


def parse_columns(columns: Sequence[Column], sources: dict[str, RawColumn], rows: RowIndex) -> ParsedColumns:
    parsed = ParsedColumns.from_rows(rows)
    for column in columns:
        source = sources.pop(column.name, None)  # popping releases the source's caches
        parsed.add_column(column.adapt_to_column(source) if source else column, source)
    return parsed

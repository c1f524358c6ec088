"""Earlier rows that are read as context and left out of the result."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser, is_numeric, is_text, map_unique, to_text
from tsgen.tables.io.dtypes import make_missing_column, restore_dtype
from tsgen.tables.io.frames import ARRAY_ID, ARRAY_TIME
from tsgen.tables.io.long_format import LongFormat
from tsgen.tables.io.wide import WideFormat, match_wide_rows, parse_period_headings
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table
from tsgen.tables.time.formats import localize_times
from tsgen.tables.time.parsing import parse_times

# A saved model reads this many cells of a history, but at least this many rows of each series.
MAX_CONTEXT_CELLS, MIN_CONTEXT_ROWS = 200_000, 200


@dataclass(frozen=True)
class CombinedTable:
    """A history followed by the rows to impute."""

    table: Table
    history_row_count: int = 0
    history_periods: Collection[str] = ()  # the columns of a wide table that only the history has

    @classmethod
    def from_tables(
        cls, history: Table, table: Table, template: Table, options: TableOptions
    ) -> CombinedTable:
        """The result has the columns and the format of `template`, which is one of the two tables."""
        if (history.format.kind == "array") != (table.format.kind == "array"):
            raise TsgenError(f"{history.name} and {table.name} must both be arrays, or both be tables.")
        if table.format.kind == "array":
            if (
                history.frame.shape[1] != table.frame.shape[1]
                or history.frame[ARRAY_ID].max() != table.frame[ARRAY_ID].max()
            ):
                raise TsgenError("Both arrays must have the same numbers of series and of channels.")
            steps = table.frame[ARRAY_TIME] + history.frame[ARRAY_TIME].max() + 1
            table = table.with_frame(table.frame.assign(**{ARRAY_TIME: steps}))
        frames = [_convert_columns(part, template, options) for part in (history, table)]
        for name in template.frame:  # a column without values has an arbitrary dtype
            for frame, other in (frames, frames[::-1]):
                if frame[name].dtype != other[name].dtype and frame[name].isna().all():
                    frame[name] = make_missing_column(str(other[name].dtype), len(frame))
        combined = template.with_frame(pd.concat(frames))
        return cls(replace(combined, name=f"{history.name} followed by {table.name}"), len(history.frame))

    @classmethod
    def from_wide_tables(cls, history: Table, table: Table, options: TableOptions) -> CombinedTable:
        """Append the periods that only `history` has as columns. The series that only it has come first."""
        names = [name for name in dict.fromkeys([*table.frame, *history.frame]) if name not in options.ignore]
        periods = parse_period_headings(names, lenient=True)
        if not (new_periods := [name for name in periods if name in table.frame]):
            raise TsgenError(f"{table.name} has no header that is a period, in the format of {history.name}.")
        history_periods = [name for name in periods if name not in table.frame]
        template = table.frame[:1].reindex(columns=[*table.frame, *new_periods[:1] * len(history_periods)])
        template = table.with_frame(template.set_axis([*table.frame, *history_periods], axis=1))
        shared = template.with_frame(
            template.frame[[name for name in template.frame if name in history.frame]]
        )
        earlier = _convert_columns(history, shared, options)
        indices = match_wide_rows(table, history, periods)
        joined = pd.concat(
            [table.frame, earlier[history_periods].reindex(indices).reset_index(drop=True)], axis=1
        )
        others = earlier.drop(indices[indices >= 0])
        others = others[(others.apply(to_text) != "").any(axis=1)] if len(others) else others
        frame = pd.concat([others, joined])[joined.columns] if len(others) else joined
        frame = frame.fillna("") if table.format.kind == "text" else frame
        combined = replace(table.with_frame(frame), name=f"{history.name} followed by {table.name}")
        return cls(combined, len(others), history_periods)

    def find_new_rows(self, normalized: NormalizedTable) -> Array:
        """Return a mask of the rows of `normalized.cells` that are not from the history, added rows included."""
        is_new = np.arange(len(normalized.cells.table.frame)) >= self.history_row_count
        if isinstance(shape := normalized.shape, LongFormat):
            is_new = np.arange(len(is_new)) >= len(shape.table.frame)
            is_new[shape.rows[self.history_row_count :]] = True
        elif isinstance(shape, WideFormat):
            is_new_row = np.arange(len(normalized.table.frame)) >= self.history_row_count
            is_new = np.outer(is_new_row, ~np.isin(shape.variable_names, list(self.history_periods))).ravel()
        return is_new

    def drop_rows(self, normalized: NormalizedTable, is_dropped: Array) -> CombinedTable:
        """`is_dropped` is a mask of the sorted rows of `normalized`, which must be this table's."""
        is_kept = np.ones(len(normalized.cells.table.frame), bool)
        is_kept[normalized.rows.order[is_dropped]] = False
        if isinstance(normalized.shape, LongFormat):
            is_kept = is_kept[normalized.shape.rows]
        table = normalized.table
        return CombinedTable(
            table.with_frame(table.frame[is_kept]), int(is_kept[: self.history_row_count].sum())
        )


def find_superseded_rows(normalized: NormalizedTable, is_new: Array) -> Array:
    """Return a mask of the sorted history rows that have the id and time of a new row. `is_new` is sorted."""
    time_indices = np.cumsum(normalized.rows.compute_differences(normalized.rows.ticks) != 0)
    return ~is_new & (np.bincount(time_indices, is_new) > 0)[time_indices]


def find_distant_rows(normalized: NormalizedTable, is_new: Array, names: list[str]) -> Array:
    """Return a mask of the sorted history rows that are too old to be worth reading. `is_new` is sorted.

    A series keeps the rows before its last reading of each column in `names`, however old that is.
    """
    rows = normalized.rows
    context_row_count = max(MAX_CONTEXT_CELLS // (rows.series_count * len(names)), MIN_CONTEXT_ROWS)
    if rows.lengths.max() <= context_row_count:
        return np.zeros(len(rows), bool)
    first_new_rows = rows.find_next(is_new)[rows.first_rows]
    ends = context_ends = np.where(first_new_rows < 0, rows.last_rows, first_new_rows)
    for name in names:
        last_readings = rows.find_previous(find_filled_cells(normalized.cells, name)[rows.order])[
            context_ends
        ]
        ends = np.minimum(ends, np.where(last_readings < 0, ends, last_readings))
    return np.arange(len(rows)) < (ends - context_row_count)[rows.series_index]


def find_filled_cells(cells: CellParser, name: str) -> Array:
    """Return a mask of the cells of column `name` that are not missing, in table order."""
    column = cells.table.frame[name]
    if column.dtype.kind in "mM":
        return column.notna().to_numpy()
    numbers, is_label = cells.try_parse_numbers(column)
    return np.isfinite(numbers) | is_label


def restore_dtypes(table: Table, template: Table) -> Table:
    """Cast the columns that the concatenation widened back to the dtypes of `template`, if no value changes."""
    frame = table.frame.copy(deep=False)
    for name, dtype in template.frame.dtypes.items():
        if name in frame and frame[name].dtype != dtype:
            if isinstance(dtype, pd.CategoricalDtype):
                frame[name] = frame[name].astype(
                    dtype if frame[name].dropna().isin(dtype.categories).all() else "category"
                )
                continue
            with suppress(ValueError, TypeError):
                if ((cast := restore_dtype(frame[name], str(dtype))) == frame[name]).all():
                    frame[name] = cast
    return table.with_frame(frame)


def _convert_columns(table: Table, template: Table, options: TableOptions) -> pd.DataFrame:
    """Return the columns of `template` from `table`, in types that can be concatenated with the template's."""
    cells, columns = CellParser(table, options), {}
    for name, dtype in template.frame.dtypes.items():
        column = table.frame[source_name := table.resolve_column(name)]
        if column.dtype == dtype:
            pass
        elif template.format.kind == "text":
            column = map_unique(column, to_text).astype(dtype)
        elif is_text(dtype) and is_text(column.dtype):
            column = column.astype(dtype)
        elif dtype.kind == "M" and column.notna().any():
            column = parse_times(cells, [source_name])[0]
            if column.dtype.kind == "M" and column.dt.tz is None and (zone := template.frame[name].dt.tz):
                column = localize_times(column, zone)
            if column.dtype.kind != "M" or (column.dt.tz is None) != (template.frame[name].dt.tz is None):
                raise TsgenError(
                    f"'{name}' has different time formats or time zones in {table.name} and {template.name}."
                )
            column = column.astype(dtype) if column.dt.tz else column
        elif is_numeric(template.frame[name]):
            numbers, is_label = (
                cells.try_parse_numbers(column) if is_text(column.dtype) else (column, np.False_)
            )
            column = column if is_label.any() else pd.Series(numbers)
            column = column.astype(dtype) if dtype.kind == "f" and is_numeric(column) else column
        columns[name] = column
    return pd.DataFrame(columns)

"""A table's values together with its columns, which the rules operate on."""

from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.row_index import RowIndex
from tsgen.tables.values import ColumnValues


@dataclass(kw_only=True)
class ValueStore(ColumnValues):
    columns: dict[str, Column]

    def is_static(self, name: str) -> bool:
        return name in self.columns and self.columns[name].static

    def select_rows(self, indices: Array) -> ValueStore:
        """Return the input's values at the ascending `indices`. Each run of adjacent rows becomes a series."""
        rows = self.rows
        if len(indices) == len(rows):
            return self
        starts = np.flatnonzero((np.diff(indices, prepend=-2) > 1) | (rows.row_positions[indices] == 0))
        times = rows.times.iloc[indices].reset_index(drop=True)
        values, missing, inapplicable = (
            {name: array[indices] for name, array in arrays.items()}
            for arrays in (self.values, self.missing, self.inapplicable)
        )
        selected = RowIndex(rows.order[indices], np.r_[starts, len(indices)], times, rows.ticks[indices])
        return replace(self, rows=selected, values=values, missing=missing, inapplicable=inapplicable)

    def get_scale(self, name: str) -> str | None:
        """Return the scale of a column or of the time. Values on the same scale are comparable."""
        if name == self.time:
            return "number" if self.rows.wall_clock is None else "date"
        return self.columns[name].scale

    def get_mutable_mask(self, name: str, *related_names: str, include_fixed: bool = False) -> Array:
        """Return the mask of cells that a rule may change. A static column cannot follow a varying one."""
        if name not in self.free or (self.is_static(name) and not all(map(self.is_static, related_names))):
            return np.zeros(len(self.rows), bool)
        return (
            self.free[name]
            if include_fixed or name not in self.fixed
            else self.free[name] & ~self.fixed[name]
        )

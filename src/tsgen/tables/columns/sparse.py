"""A numeric column observed in too few series. Any statistic of it would reveal those series."""

from typing import Any, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.counter import ComputedColumn
from tsgen.tables.columns.cumulative import integrate_steps
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.values import ColumnValues


class SparseColumn(ComputedColumn, frozen=True):
    """Not modeled: gaps are interpolated from the input table, and samples leave the column empty."""

    kind: Literal["sparse"] = "sparse"  # type: ignore[assignment]

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        return super().fit(raw, static=False)

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        known, rows = store[self.name], store.rows
        # The median reads later rows, so `past_only` leaves a series empty until its first value.
        median = np.nan if store.past_only or np.isnan(known).all() else np.nanmedian(known)
        intervals = np.nan_to_num(rows.compute_differences(rows.ticks))
        return self.conform_values(
            integrate_steps(
                np.zeros(len(rows)),
                intervals,
                known,
                np.full(rows.series_count, median),
                rows,
                store.past_only,
            )
        )

"""Zero-inflated amounts, such as rainfall or spending.

Zero is encoded well below the smallest positive value, so that a small error still decodes to zero.
"""

from typing import Any, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.row_index import RowIndex
from tsgen.tables.values import ColumnValues

MIN_ZERO_FRACTION, MIN_NONZERO_VALUES = 0.5, 5


class MostlyZeroColumn(NumberColumn, frozen=True):
    kind: Literal["mostly-zero"] = "mostly-zero"  # type: ignore[assignment]
    depth: float  # zero is encoded as -depth

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if not raw.is_time_varying or len(raw.unique_values) <= MIN_NONZERO_VALUES:
            return False
        return bool(raw.unique_values[0] == 0 and (raw.observed_values == 0).mean() >= MIN_ZERO_FRACTION)

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        return raw.clean_values < 0, "is negative"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if raw.observed_values.min() < 0 or raw.observed_values.max() == 0:
            raise raw.make_kind_error("mostly-zero", "at least one positive value, and no negative one")
        amounts = raw.clipped_values[raw.clipped_values > 0]
        amounts = amounts if len(amounts) else np.ones(1)  # the clipped range may contain only zero
        # The more frequent the positive values, the more continuity at zero matters, so the smaller the
        # offset.
        depth = np.quantile(
            amounts, np.clip((raw.observed_values == 0).mean() - 0.4, 0.1, 0.5), method="nearest"
        )
        return super().fit(raw, static=False, depth=float(f"{depth:.1g}"))

    @property
    def is_amount(self) -> bool:
        return True

    def round_means(self, means: Array, rows: RowIndex) -> Array:
        """Round the running total, because rounding each cell would lose every mean below half the resolution."""
        if not self.resolution:
            return means
        totals = (
            np.rint(rows.compute_cumulative_sums(np.nan_to_num(means)) / self.resolution) * self.resolution
        )
        return np.where(rows.row_positions > 0, np.diff(totals, prepend=0), totals) + 0 * means

    def encode(self, store: ColumnValues) -> Array:
        values = store[self.name]
        return np.where(values == 0, -self.depth, values)[:, None]

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        return self.conform_values(channels[:, 0])

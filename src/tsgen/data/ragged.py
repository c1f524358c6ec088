"""Row layout of variable-length series that are concatenated in one array."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


class RaggedLayout:
    offsets: NDArray[Any]  # series i has the rows offsets[i]:offsets[i + 1]
    eventless: NDArray[Any] | None  # (N,), the series whose only row has a placeholder for its time

    @property
    def series_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def first_rows(self) -> NDArray[Any]:
        return self.offsets[:-1]

    @property
    def last_rows(self) -> NDArray[Any]:
        return self.offsets[1:] - 1

    @property
    def lengths(self) -> NDArray[Any]:
        return np.diff(self.offsets)

    @cached_property
    def series_index(self) -> NDArray[Any]:
        """(R,), the index of each row's series."""
        return np.repeat(np.arange(self.series_count), self.lengths)

    @cached_property
    def row_positions(self) -> NDArray[Any]:
        """(R,), each row's 0-based position within its series."""
        return np.arange(self.offsets[-1]) - self.first_rows[self.series_index]

    @property
    def has_time(self) -> NDArray[Any]:
        """(R,), false for the row of a series without events."""
        if self.eventless is None:
            return np.ones(self.offsets[-1], bool)
        return ~self.eventless[self.series_index]

    def get_first_finite(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the first finite value of each series, or NaN if it has none."""
        rows = np.where(np.isfinite(values), np.arange(len(values)), len(values))
        return np.r_[values, np.nan][np.minimum.reduceat(rows, self.first_rows)]

    def compute_cumulative_sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return cumulative sums along the last axis, restarting at each series."""
        sums = values.cumsum(-1, dtype=np.float64)
        return sums - (sums[..., self.first_rows] - values[..., self.first_rows]).repeat(self.lengths, -1)

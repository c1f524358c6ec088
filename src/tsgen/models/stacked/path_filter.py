"""A filter on the copula's normal scores, so that drawn paths have the steps and the totals of real ones.

The gate widens the smoother's posterior at every frequency, although most of the extra error is slow. The filter
moves variance to a moving average and to an offset that a whole gap shares, and leaves each cell's variance at 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.missing_cells import MissingCells

DECAY, DOUBLINGS = 0.7, 4  # of the moving average, which spans 2**DOUBLINGS cells


@dataclass(frozen=True)
class GapLayout:
    """The gaps of cells that are sorted by channel and row."""

    cells: MissingCells

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.cells.rank + self.cells.tracks, prepend=-1))

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts, append=len(self.cells.rank))

    @cached_property
    def positions(self) -> Array:
        return np.arange(len(self.cells.rank)) - self.starts.repeat(self.lengths)

    def compute_moving_average(self, scores: Array) -> Array:
        """The exponential moving average of (N, M) `scores` over each cell and the earlier ones of its gap."""
        sums = scores.copy()
        for lag in 2 ** np.arange(DOUBLINGS):
            sums[:, lag:] += sums[:, :-lag] * ((self.positions[lag:] >= lag) * np.float32(DECAY**lag))
        weights = (1 - DECAY) / (1 - DECAY ** (self.positions + 1).clip(max=2**DOUBLINGS))
        return sums * weights.astype(np.float32)

    def get_offsets(self, scores: Array) -> Array:
        """The score of each gap's first cell. Unlike white noise, it is correlated between channels."""
        return scores[:, self.starts].repeat(self.lengths, 1)


def smooth_scores(scores: Array, averages: Array, smoothing: Array | float, probes: slice) -> Array:
    """Move (N, M) `scores` towards their moving `averages`, and divide by the deviation of the rows `probes`."""
    smoothed = scores + smoothing * (averages - scores)
    return smoothed / (np.sqrt((smoothed[probes] ** 2).mean(0)) + 1e-12)


def add_offsets(scores: Array, offsets: Array, offset_fraction: Array | float) -> Array:
    return np.sqrt(1 - offset_fraction) * scores + np.sqrt(offset_fraction) * offsets


def solve_increasing(residuals: Array, grid: Array) -> Array:
    """For each column of `residuals`, the value on `grid` at which it first reaches zero, or the nearest end."""
    return np.array(
        [np.interp(0, np.maximum.accumulate(column) + 1e-12 * grid, grid) for column in residuals.T]
    )

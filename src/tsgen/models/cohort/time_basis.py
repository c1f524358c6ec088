"""The time axis that a cohort shares, and a piecewise linear basis on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tsgen.data.series import Array, Series

MAX_VISITS = 12  # with more distinct times, a cohort has no visit schedule
MAX_KNOTS = 8  # without a visit schedule
MAX_ENTRY_SPREAD = 0.25  # standard deviation of the first times over the follow-up, for a common origin


@dataclass(frozen=True)
class TimeBasis:
    times: Array  # (R,) on the cohort's common axis
    knots: Array  # (K,) increasing

    @classmethod
    def from_series(cls, series: Series) -> TimeBasis:
        """Use the table's times, or with staggered entry the time since each series' first row."""
        entry_times = series.times[series.first_rows]
        elapsed = series.times - entry_times[series.series_index]
        absolute_count, elapsed_count = len(np.unique(series.times)), len(np.unique(elapsed))
        if min(absolute_count, elapsed_count) <= MAX_VISITS:
            times = series.times if absolute_count <= elapsed_count else elapsed
            return cls(times, np.unique(times))
        follow_up = np.quantile(elapsed[series.last_rows], 0.9)
        times = series.times if entry_times.std() < MAX_ENTRY_SPREAD * follow_up else elapsed
        knot_count = int(np.clip(np.median(series.lengths), 2, MAX_KNOTS))
        return cls(times, np.unique(np.quantile(times, np.linspace(0, 1, knot_count))))

    def evaluate(self, rows: Array) -> Array:
        """Return the (rows, K) hat functions. On a visit schedule they are the visits' indicators."""
        return np.stack(
            [np.interp(self.times[rows], self.knots, unit) for unit in np.eye(len(self.knots))], 1
        )

    def keep_supported_knots(self, observed_rows: Array, min_count: int) -> TimeBasis:
        """Drop knots, the least supported first, until each has `min_count` observations."""
        support = self.evaluate(observed_rows).sum(0)
        if len(support) == 1 or support.min() >= min_count:
            return self
        reduced = TimeBasis(self.times, np.delete(self.knots, support.argmin()))
        return reduced.keep_supported_knots(observed_rows, min_count)


@dataclass(frozen=True)
class Cells:
    """Cells of one variable, in the order of their rows."""

    rows: Array
    series_index: Array
    series_count: int
    basis: Array  # (cells, K)

    def evaluate(self, coefficients: Array) -> Array:
        """Return each cell's value on its series' curve, given the (N, K) `coefficients`."""
        return np.einsum("ck,ck->c", self.basis, coefficients[self.series_index])

    def sum_by_series(self, values: Array) -> Array:
        """The transpose of `evaluate`: (N, K, ...) sums of the (cells, ...) `values`, weighted by the basis."""
        return (self._transpose @ values).reshape(self.series_count, self.basis.shape[1], *values.shape[1:])

    @cached_property
    def _transpose(self) -> csr_array:
        (cell_count, knot_count), (cells, knots) = self.basis.shape, np.nonzero(self.basis)
        indices = self.series_index[cells] * knot_count + knots, cells
        return csr_array(
            (self.basis[cells, knots], indices), shape=(self.series_count * knot_count, cell_count)
        )


def sum_kronecker_products(statics: Array, weights: Array, penalty: Array) -> Array:
    """Return the sum over series of kron(x x', W), plus kron(I, penalty). `statics` is (N, S), `weights` (N, K, K)."""
    (series_count, static_count), knot_count = statics.shape, len(penalty)
    pairs = (statics[:, :, None] * statics[:, None]).reshape(series_count, -1)
    blocks = (pairs.T @ weights.reshape(series_count, -1)).reshape(
        static_count, static_count, knot_count, knot_count
    )
    blocks[np.arange(static_count), np.arange(static_count)] += penalty
    return blocks.transpose(0, 2, 1, 3).reshape(static_count * knot_count, -1)


def has_short_histories(series: Series) -> bool:
    """Whether a mixed model, with its few knots in time, can describe a series in full."""
    return bool(np.median(series.lengths) <= MAX_VISITS)

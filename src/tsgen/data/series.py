"""Complete series in their original units, concatenated row-wise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsgen.data.ragged import RaggedLayout

type Array = NDArray[Any]


def diff_within_series(values: Array, offsets: Array) -> Array:
    """Return the differences between consecutive rows, excluding those across series boundaries."""
    return np.delete(np.diff(values), offsets[1:-1] - 1)


def has_missing_cells(values: Array, starts: Array, ends: Array) -> Array:
    """Whether each row range starts[i]:ends[i] of the (R, C) `values` has a missing cell."""
    missing_counts = np.r_[0, np.isnan(values).any(1).cumsum()]
    return missing_counts[ends] > missing_counts[starts]


@dataclass(frozen=True)
class Series(RaggedLayout):
    """N series with R rows in total, in the data's units.

    Attributes
    ----------
    values : ndarray of shape (R, C)
        Float64 values, with NaN for gaps.
    times : ndarray of shape (R,)
        Float64 times.
    offsets : ndarray of shape (N + 1,)
        Series i has the rows `offsets[i]:offsets[i + 1]`, oldest first.
    static : ndarray of shape (N, S), or None
        Scaled static features.
    covariates : ndarray of shape (R, K), or None
        Scaled covariates.
    labels : ndarray of shape (N,), or None
        Class labels.
    static_values : ndarray of shape (N, static columns), or None
        Each static column's raw number or level code, or NaN.
    wall_clock : ndarray of shape (R,), or None
        Local seconds since 1970, if the rows have dates.
    simultaneous : bool
        Whether equal times in different series are the same instant. It is false for an array, whose series
        may be successive windows of one series.
    holidays : ndarray of shape (R,), or None
        An integer that identifies each row's holiday, or 0 on an ordinary day.
    closed_times : ndarray, or None
        The sorted integer times at which no series can have a row.
    eventless : ndarray of shape (N,), or None
        Whether each series is a subject without events. It then has one row, whose time is a placeholder.
    """

    values: Array
    times: Array
    offsets: Array
    static: Array | None = None
    covariates: Array | None = None
    labels: Array | None = None
    static_values: Array | None = None
    wall_clock: Array | None = None
    simultaneous: bool = True
    holidays: Array | None = None
    closed_times: Array | None = None
    eventless: Array | None = None

    @classmethod
    def from_values(cls, values: Array, **extras: Any) -> Series:
        """Wrap one (T, C) series, or N of them as (N, T, C), with unit steps."""
        *_, steps, channels = values.shape
        rows = np.ascontiguousarray(values, dtype=np.float64).reshape(-1, channels)
        times = (np.arange(len(rows)) % steps).astype(np.float64)
        return cls(rows, times, np.arange(0, len(rows) + 1, steps), **extras)

    def __len__(self) -> int:
        return self.series_count

    @property
    def observed(self) -> Array:
        return ~np.isnan(self.values)

    @property
    def causal_times(self) -> Array:
        """The times that define "earlier" for `past_only`. Series that are not simultaneous follow each other."""
        return self.times if self.simultaneous else self.times + self.series_index * (np.ptp(self.times) + 1)

    @property
    def intervals(self) -> Array:
        """The time between consecutive rows of the same series."""
        return diff_within_series(self.times, self.offsets)

    def hide_cells(self, cells: Array) -> Series:
        return replace(self, values=np.where(cells, np.nan, self.values))

    def select_rows(self, rows: Array) -> Series:
        """Keep the rows selected by the (R,) mask `rows`. Series left without rows are dropped."""
        counts = np.bincount(self.series_index[rows], minlength=len(self))
        return self.gather_rows(rows, counts > 0, np.r_[0, counts[counts > 0].cumsum()])

    def gather_rows(self, rows: Array, kept: Array, offsets: Array) -> Series:
        """Select `rows`, which form the series `kept` with the new `offsets`."""
        return Series(
            self.values[rows],
            self.times[rows],
            offsets,
            None if self.static is None else self.static[kept],
            None if self.covariates is None else self.covariates[rows],
            None if self.labels is None else self.labels[kept],
            None if self.static_values is None else self.static_values[kept],
            None if self.wall_clock is None else self.wall_clock[rows],
            self.simultaneous,
            None if self.holidays is None else self.holidays[rows],
            self.closed_times,
            None if self.eventless is None else self.eventless[kept],
        )

    def drop_eventless(self) -> Series:
        return self if self.eventless is None else replace(self.select_rows(self.has_time), eventless=None)


@dataclass(frozen=True)
class HeldOutSeries:
    """Series to impute, and their ground truth, which includes the hidden cells."""

    visible: Series
    truth: Series

    @property
    def hidden_mask(self) -> Array:
        return self.truth.observed & ~self.visible.observed

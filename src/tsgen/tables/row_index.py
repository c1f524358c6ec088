"""An index of a table's rows, sorted by series and time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tsgen.data.ragged import RaggedLayout
from tsgen.data.series import Array, diff_within_series
from tsgen.tables.columns.evidence import is_significant_streak
from tsgen.tables.time.formats import to_wall_seconds


@dataclass(frozen=True)
class RowIndex(RaggedLayout):
    order: Array  # table row indices, sorted by id and then by time
    offsets: Array
    times: pd.Series  # in sorted order, as are `ticks` and every array argument
    ticks: Array
    eventless: Array | None = None

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def wall_clock(self) -> Array | None:
        return to_wall_seconds(self.times) if self.times.dtype.kind == "M" else None

    @property
    def intervals(self) -> Array:
        return diff_within_series(self.ticks, self.offsets)

    @property
    def elapsed_ticks(self) -> Array:
        """Ticks since the first row of the series."""
        return self.ticks - self.ticks[self.first_rows][self.series_index]

    def compute_differences(self, values: Array) -> Array:
        """Return the first differences of `values`, with NaN in each series' first row."""
        changes = np.diff(values, prepend=np.nan)
        changes[self.first_rows] = np.nan
        return changes

    def find_previous(self, mask: Array) -> Array:
        """For each row, the last index at or before it in its series where `mask` is true, or -1."""
        indices = np.maximum.accumulate(np.where(mask, np.arange(len(self)), -1))
        return np.where(indices >= self.first_rows[self.series_index], indices, -1)

    def find_next(self, mask: Array) -> Array:
        """For each row, the first index at or after it in its series where `mask` is true, or -1."""
        indices = np.minimum.accumulate(np.where(mask, np.arange(len(self)), len(self))[::-1])[::-1]
        return np.where(indices <= self.last_rows[self.series_index], indices, -1)

    def per_series(self, values: Array) -> Array:
        """Return each series' maximum observed value, or NaN."""
        return np.fmax.reduceat(values, self.first_rows)

    def compute_series_ranges(self, values: Array) -> Array:
        """Return each series' maximum minus its minimum."""
        return self.per_series(values) + self.per_series(-values)

    def is_static(self, values: Array) -> bool:
        """Whether values differ between series but never within one."""
        if (
            self.series_count < 2
            or self.series_count == len(values)
            or (np.abs(np.diff(values[: min(self.offsets[1], 100)])) > 0).any()  # a shortcut for most columns
            or (self.compute_series_ranges(values) > 0).any()
        ):
            return False
        maxima = self.per_series(values)
        if not np.fmax.reduce(maxima) > np.fmin.reduce(maxima):
            return False
        # A rarely measured variable also looks constant, so require repeats, or values only in first rows.
        observed = np.isfinite(values)
        only_first = self.series_count >= 10 and observed.sum() == observed[self.first_rows].sum()
        value_counts = np.unique(maxima[np.isfinite(maxima)], return_counts=True)[1]
        repeat_count = observed.sum() - value_counts.sum()
        return bool(
            only_first
            or repeat_count >= value_counts.sum() / 2
            or repeats_significantly(value_counts, repeat_count)
        )

    def select_rows(self, mask: Array) -> RowIndex:
        """Return a renumbered index of the rows in `mask`, which must leave no series empty."""
        offsets = np.r_[0, mask.cumsum()][self.offsets]
        times = self.times[mask].reset_index(drop=True)
        return RowIndex(np.arange(mask.sum()), offsets, times, self.ticks[mask], self.eventless)


def is_interval_end(values: Array, rows: RowIndex) -> bool:
    """Whether `values` are times between each row's own time and the next row's."""
    has_next = np.isfinite(values + np.roll(rows.compute_differences(rows.ticks), -1))
    is_between = (rows.ticks <= values) & (values <= np.roll(rows.ticks, -1))
    return bool(is_between[has_next].sum() > 0.95 * has_next.sum())


def repeats_significantly(value_counts: Array, repeat_count: int) -> bool:
    """Whether independent draws from `value_counts` would be unlikely to match `repeat_count` times."""
    # The floor keeps a few duplicated rows from making a continuous measurement static.
    match_probability = max(np.square(value_counts / max(value_counts.sum(), 1)).sum(), 0.25)
    return is_significant_streak(match_probability, repeat_count)


def take_or_nan(values: Array, rows: Array) -> Array:
    """Return `values[rows]`, with NaN where `rows` is -1."""
    return np.where(rows >= 0, values[rows], np.nan)

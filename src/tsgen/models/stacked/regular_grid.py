"""Series resampled to a regular grid by inserting missing rows, so that a lag in rows is a lag in time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tsgen.data.ragged import RaggedLayout
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.stacked.missing_cells import MissingCells
from tsgen.privacy.thresholds import compute_shared_length

MAX_EXPANSION = 3  # grid rows per input row
MAX_STEP_COUNT = 4096


def count_steps_between_rows(series: Series, step: float) -> Array:
    """(R,) integer steps since the previous row: at least 1, and 1 at the start of a series."""
    step_counts = np.rint(np.diff(series.times, prepend=0) / step).clip(1, 2**40).astype(np.int64)
    step_counts[series.offsets[:-1]] = 1
    return step_counts


def compute_max_step_count(series: Series, step: float) -> int:
    """The maximum number of steps between rows that the grid keeps, subject to `MAX_EXPANSION`."""
    step_counts, limit = count_steps_between_rows(series, step), MAX_STEP_COUNT
    while np.minimum(step_counts, limit).mean() > MAX_EXPANSION:
        limit //= 2
    return min(limit, max(8, compute_shared_length(series.lengths)))


def _compute_grid_indices(series: Series, step: float, max_step_count: int) -> Array:
    """(R,) each row's grid index. A series far sparser than the training data is compressed to bound memory."""
    step_counts = np.minimum(count_steps_between_rows(series, step), max_step_count)
    starts = series.offsets[:-1]
    series_indices = series.series_index
    indices = step_counts.cumsum() - 1
    drift = indices - 4 * MAX_EXPANSION * np.arange(len(indices))
    excess = (drift - drift[starts][series_indices] - 2 * max_step_count).clip(0)
    series_offsets = series_indices * (excess.max() + 1)
    step_counts -= np.diff(np.maximum.accumulate(excess + series_offsets) - series_offsets, prepend=0).clip(0)
    return step_counts.cumsum() - 1


@dataclass(frozen=True)
class RegularGrid(RaggedLayout):
    """Arrays of cells are (C, R). A track is one channel of one series."""

    scaled: Array  # NaN in gaps
    times: Array  # (R,), in steps
    offsets: Array
    input_indices: Array  # grid index of each input row
    wall_clock: Array | None
    static: Array  # (N, S)
    categorical: Array  # (C,)
    past_only: bool
    is_isolated: Array | None = None  # (N,) mask of series that get no cross-series inputs
    holidays: Array | None = None  # (R,) as in `Series`

    @classmethod
    def from_series(
        cls,
        series: Series,
        scaled: Array,
        static: Array,
        schema: Schema,
        max_step_count: int,
        past_only: bool,
    ) -> RegularGrid:
        step, categorical = schema.time_step, schema.per_channel("kind") == "categorical"
        row_indices = _compute_grid_indices(series, step, max_step_count)
        rows = np.arange(row_indices[-1] + 1)
        grid_values = np.full((scaled.shape[1], len(rows)), np.nan)
        grid_values[:, row_indices] = scaled.T
        wall_clock = None if series.wall_clock is None else np.interp(rows, row_indices, series.wall_clock)
        offsets = np.r_[row_indices[series.offsets[:-1]], len(rows)]
        return cls(
            grid_values,
            np.interp(rows, row_indices, (series.causal_times if past_only else series.times) / step),
            offsets,
            row_indices,
            wall_clock,
            static,
            categorical,
            past_only,
            holidays=None
            if series.holidays is None
            else np.bincount(row_indices, series.holidays).astype(int),
        )

    def mask_cells(self, mask: Array) -> RegularGrid:
        return replace(self, scaled=np.where(mask, np.nan, self.scaled))

    @cached_property
    def observed(self) -> Array:
        return ~np.isnan(self.scaled)

    @cached_property
    def remaining_rows(self) -> Array:
        return self.lengths[self.series_index] - 1 - self.row_positions

    @cached_property
    def median_length(self) -> float:
        """The median series length, weighted by row count."""
        return float(np.median(self.lengths[self.series_index]))

    @cached_property
    def time_ids(self) -> Array:
        """(R,) an ID shared by rows at the same time step. With `past_only`, the times must be exactly equal."""
        return np.unique(self.times if self.past_only else np.rint(self.times), return_inverse=True)[1]

    def sum_by_track(self, values: Array) -> Array:
        """(C, R) -> (C, N)."""
        return np.add.reduceat(values, self.offsets[:-1], axis=-1, dtype=np.float64)

    @cached_property
    def observation_counts(self) -> Array:
        """(C, N) observations in each track."""
        return self.sum_by_track(self.observed).astype(np.int64)

    @cached_property
    def track_means(self) -> Array:
        """(C, N) each track's mean. With `past_only` it is unknown, so the population mean (zero) is used."""
        if self.past_only:
            return np.zeros(self.observation_counts.shape)
        return self.sum_by_track(np.where(self.observed, self.scaled, 0)) / self.observation_counts.clip(1)

    @cached_property
    def values(self) -> Array:
        """Centred on each track's mean, and zero in gaps."""
        return np.where(self.observed, self.scaled - self.track_means.repeat(self.lengths, 1), 0)

    @cached_property
    def observations(self) -> Array:
        """The flat indices of the observed cells."""
        return np.flatnonzero(self.observed)

    def select_cells(self, indices: Array, ranks: Array | None = None) -> MissingCells:
        """The unobserved cells at flat `indices`. `ranks`, if known, counts the observations before each."""
        ranks = np.searchsorted(self.observations, indices) if ranks is None else ranks
        return MissingCells(
            indices,
            ranks,
            self.observations,
            self.observation_counts,
            self.times,
            self.series_index,
            self.past_only,
        )

    @cached_property
    def missing_cells(self) -> MissingCells:
        return self.select_cells(indices := np.flatnonzero(~self.observed), indices - np.arange(len(indices)))

    @cached_property
    def interpolated(self) -> Array:
        """`values` with linearly interpolated gaps, or forward-filled ones with `past_only`."""
        return self.interpolate_gaps(self.values)

    @cached_property
    def mean_absolute_changes(self) -> Array:
        """(C,) the mean absolute change from one observation to the next."""
        return np.abs(self.compute_differences(self.interpolated)).sum(1) / self.observation_counts.sum(
            1
        ).clip(1)

    def interpolate_gaps(self, values: Array) -> Array:
        """A copy of `values` with the gaps linearly interpolated between the observed cells."""
        interpolated = values.copy()
        interpolated.ravel()[self.missing_cells.flat_indices] = self.missing_cells.interpolate_linearly(
            values
        )
        return interpolated

    def compute_differences(self, values: Array) -> Array:
        """First differences along the rows, and zero at the start of a series."""
        changes = np.diff(values, prepend=0)
        changes[..., self.offsets[:-1]] = 0
        return changes

    def compute_moving_average(self, values: Array, width: int) -> Array:
        """Mean over `width` rows of one series: centred where possible, and trailing with `past_only`."""
        rows, first = np.arange(len(self.times)), self.offsets[self.series_index]
        ends = rows + 1
        if not self.past_only:
            ends = np.minimum(np.maximum(ends + width // 2, first + width), ends + self.remaining_rows)
        starts = np.maximum(ends - width, first)
        sums = np.zeros((len(values), len(rows) + 1))
        np.cumsum(values, 1, out=sums[:, 1:])
        return (sums.take(ends, 1) - sums.take(starts, 1)) / (ends - starts)

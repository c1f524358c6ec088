"""Cells to impute, and the neighbouring observations in the same track (one channel of one series)."""

import numpy as np

from tsgen.data.series import Array

NO_NEIGHBOR_DISTANCE = 1e4  # in steps


class MissingCells:
    """Unobserved cells of a grid, by flat index. With `past_only`, no cell has a later neighbour."""

    def __init__(
        self,
        indices: Array,
        rank: Array,
        observations: Array,
        counts: Array,
        times: Array,
        series_indices: Array,
        past_only: bool,
    ) -> None:
        """Use `RegularGrid.select_cells`, which passes the grid's attributes."""
        self.flat_indices, self.rank, self.observations = indices, rank, observations
        self.channels = indices // len(times)
        self.rows = indices - self.channels * len(times)
        self.tracks = self.channels * counts.shape[1] + series_indices[self.rows]
        # `rank`, `first` and `last` count the observations before the cell, its track's start, and its end.
        bounds = np.r_[0, counts.cumsum()]
        self.first = bounds[self.tracks]
        self.last = self.rank if past_only else bounds[self.tracks + 1]
        self.has_before, self.has_after = self.rank > self.first, self.rank < self.last
        self.has_neighbor = self.has_before | self.has_after
        self.before, self.after = self.get_neighbor_indices(-1), self.get_neighbor_indices(0)
        cell_times, start = times[self.rows], indices - self.rows
        self.since = np.where(self.has_before, cell_times - times[self.before - start], NO_NEIGHBOR_DISTANCE)
        self.until = np.where(self.has_after, times[self.after - start] - cell_times, NO_NEIGHBOR_DISTANCE)
        self.fraction = (self.since + 1e-9) / (self.since + self.until + 2e-9)

    @property
    def nearest_distances(self) -> Array:
        """Distance in steps to the nearest observation."""
        return np.minimum(self.since, self.until)

    @property
    def neighbor_distances(self) -> tuple[Array, Array]:
        """`since` and `until`, with inf where there is no neighbour."""
        return np.where(self.has_before, self.since, np.inf), np.where(self.has_after, self.until, np.inf)

    def get_neighbor_indices(self, offset: int) -> Array:
        """Flat index of the observation at `offset` (-1: previous, 0: next), clamped to the track.

        A cell with no neighbour gets its own index.
        """
        if not len(self.observations):
            return self.flat_indices
        ranks = np.minimum(np.maximum(self.rank + offset, self.first), self.last - 1)
        return np.where(self.has_neighbor, self.observations[ranks], self.flat_indices)

    def interpolate_linearly(self, values: Array) -> Array:
        """Linear interpolation between the neighbours; with one neighbour its value, and with none zero."""
        before = values.take(self.before)
        return np.where(self.has_neighbor, before + self.fraction * (values.take(self.after) - before), 0)

    def compute_cumulative_sums(self, values: Array) -> Array:
        """Cumulative sums over the observed cells, for `compute_local_mean`."""
        sums = np.zeros(len(self.observations) + 1)
        np.cumsum(values.take(self.observations), out=sums[1:])
        return sums

    def compute_local_mean(self, sums: Array, count_before: int, count_after: int) -> Array:
        """Mean of up to `count_before` earlier and `count_after` later observations, or zero if none."""
        starts = np.maximum(self.rank - count_before, self.first)
        ends = np.minimum(self.rank + count_after, self.last)
        return (sums[ends] - sums[starts]) / np.maximum(ends - starts, 1)

    def compute_roughness(self, values: Array, radii: tuple[int, ...]) -> list[Array]:
        """For each radius, the mean absolute difference of consecutive observations within it, or zero."""
        sums = np.r_[0, np.abs(np.diff(values.take(self.observations))).cumsum(), 0]
        means = []
        for radius in radii:
            starts = np.maximum(self.rank - radius, self.first)
            ends = np.maximum(np.minimum(self.rank + radius, self.last) - 1, starts)
            means.append((sums[ends] - sums[starts]) / np.maximum(ends - starts, 1))
        return means

"""The known codes of a series before and after each of a batch of query cells."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.row_index import RowIndex

# A query's bucket combines the size of its history, the time since the previous code (zero, short or long), and
# the number of repeats among its nearest cells.
HISTORY_SIZE_EDGES, REPEAT_COUNT_EDGES, NEAREST_CELL_COUNT = (0, 1, 2, 4, 8, 16), (0, 1, 3), 8
BUCKET_SHAPE = len(HISTORY_SIZE_EDGES) + 1, 3, len(REPEAT_COUNT_EDGES) + 1
BUCKET_COUNT = math.prod(BUCKET_SHAPE)
MAX_UNIQUE_CELLS = 32  # on each side, that `iter_scope_codes` reads
type Scope = Literal["series", "time"]


@dataclass(frozen=True)
class CodeHistory:
    """Query i may read `codes[starts[i]:before[i]]` and `codes[after[i]:stops[i]]`."""

    codes: Array  # (M,) in row order; -1 for a cell that is not yet sampled
    starts: Array
    before: Array
    after: Array
    stops: Array
    interval_classes: Array
    tie_counts: Array  # (N, 2), of the earlier and the later cells with the query's time

    def __len__(self) -> int:
        return len(self.starts)

    def select_queries(self, indices: Array) -> CodeHistory:
        return replace(self, **{name: x[indices] for name, x in vars(self).items() if name != "codes"})

    def resample_series(self, cell_count: int, rng: np.random.Generator) -> tuple[CodeHistory, Array]:
        """Return random series of a causal history with `cell_count` cells in all, and the index of each cell."""
        starts, lengths = np.unique(self.starts, return_counts=True)
        chosen = np.resize(rng.permutation(len(starts)), cell_count)
        chosen = chosen[: lengths[chosen].cumsum().searchsorted(cell_count) + 1]
        indices, sizes = np.arange(cell_count), lengths[chosen]
        new_starts = (sizes.cumsum() - sizes).repeat(sizes)[:cell_count]
        cells = starts[chosen].repeat(sizes)[:cell_count] + indices - new_starts
        bounds = new_starts, indices, indices + 1, indices + 1
        return CodeHistory(
            self.codes[cells], *bounds, self.interval_classes[cells], self.tie_counts[cells]
        ), cells

    @property
    def buckets(self) -> Array:
        """The index of each query's mixture weights."""
        size_classes = np.searchsorted(HISTORY_SIZE_EDGES, self.count_cells(len(self.codes)))
        nearest = np.sort(self.get_neighbors(_list_offsets(NEAREST_CELL_COUNT)))
        repeat_counts = ((nearest[:, 1:] == nearest[:, :-1]) & (nearest[:, 1:] >= 0)).sum(1)
        repeat_classes = np.searchsorted(REPEAT_COUNT_EDGES, repeat_counts)
        return np.ravel_multi_index((size_classes, self.interval_classes, repeat_classes), BUCKET_SHAPE)

    def get_bounds(self, window: int) -> tuple[Array, Array]:
        """Return the start and stop in `codes` of up to `window` cells on each side."""
        return np.maximum(self.starts, self.before - window), np.minimum(self.stops, self.after + window)

    def count_cells(self, window: int) -> Array:
        low, high = self.get_bounds(window)
        return self.before - low + high - self.after

    def sum_values(self, values: Array, window: int) -> Array:
        """Return each query's sum of the (M,) `values` in `window`."""
        (low, high), sums = self.get_bounds(window), np.r_[0, values.cumsum()]
        return sums[self.before] - sums[low] + sums[high] - sums[self.after]

    def spread_weights(self, weights: Array, window: int) -> Array:
        """Return each cell's sum of the `weights` of the queries that have it in `window`."""
        (low, high), size = self.get_bounds(window), len(self.codes) + 1
        steps = zip((low, self.before, self.after, high), (1, -1, 1, -1), strict=True)
        return np.sum([sign * np.bincount(bound, weights, size) for bound, sign in steps], 0).cumsum()[:-1]

    def count_matches(self, groups: Array, window: int) -> Array:
        """Return the number of cells in `window` with the query's own group. Query i must be cell i."""
        order = np.argsort(groups, kind="stable")
        offsets, counts = groups[order] * (len(groups) + 1), np.empty(len(groups))
        low, high = self.get_bounds(window)
        ranks = [(offsets + order).searchsorted(offsets + bound[order]) for bound in (low, high)]
        counts[order] = ranks[1] - ranks[0] - 1
        return counts

    def pick_codes(self, window: int, uniforms: Array) -> Array:
        """Return the codes of the cells at the (N, K) quantiles `uniforms` of `window`, or -1."""
        counts = self.count_cells(window)[:, None]
        indices = self.get_bounds(window)[0][:, None] + (uniforms * counts).astype(int)
        indices += (indices >= self.before[:, None]) * (self.after - self.before)[:, None]
        return self._take_codes(indices, counts > 0)

    def get_neighbors(self, offsets: Array) -> Array:
        """Return the (N, K) codes `offsets` cells later, or earlier where negative, or -1."""
        indices = np.where(offsets < 0, self.before[:, None], self.after[:, None] - 1) + offsets
        return self._take_codes(indices, (indices >= self.starts[:, None]) & (indices < self.stops[:, None]))

    def iter_scope_codes(self, scope: Scope) -> Iterator[tuple[Array, Array]]:
        """For each offset, yield the queries that have a cell there in their series or at their time, and its code."""
        sizes = np.c_[self.before - self.starts, self.stops - self.after]
        sizes = np.minimum(sizes, self.tie_counts) if scope == "time" else sizes
        for offset in _list_offsets(min(MAX_UNIQUE_CELLS, sizes.max(initial=0))):
            queries = np.flatnonzero(sizes[:, int(offset > 0)] >= abs(offset))
            yield queries, self.codes[(self.before if offset < 0 else self.after - 1)[queries] + offset]

    def _take_codes(self, indices: Array, is_valid: Array) -> Array:
        if not len(self.codes):
            return np.full(indices.shape, -1)
        return np.where(is_valid, self.codes.take(indices, mode="clip"), -1)


def _list_offsets(distance: int) -> Array:
    return np.r_[-distance:0, 1 : distance + 1]


def build_history(
    rows: RowIndex,
    known_rows: Array,
    codes: Array,
    query_rows: Array,
    typical_interval: float,
    is_causal: bool,
) -> CodeHistory:
    """`codes` are those of the ascending `known_rows`."""
    bounds, series_index = known_rows.searchsorted(rows.offsets), rows.series_index[query_rows]
    before, after = known_rows.searchsorted(query_rows), known_rows.searchsorted(query_rows, "right")
    intervals = rows.ticks[query_rows] - np.r_[rows.ticks[known_rows], 0][before - 1]
    time_indices = (rows.compute_differences(rows.ticks) != 0).cumsum()
    first, last = (
        time_indices[known_rows].searchsorted(time_indices[query_rows], side) for side in ("left", "right")
    )
    return CodeHistory(
        tie_counts=np.c_[before - first, last - after],
        codes=codes.astype(int),
        starts=bounds[series_index],
        before=before,
        after=after,
        stops=after if is_causal else bounds[series_index + 1],
        interval_classes=np.searchsorted([0, typical_interval], intervals) * (before > bounds[series_index]),
    )

"""Approximate nearest-neighbor search over windows of rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable

SHORT_WINDOW_LENGTHS, DEFAULT_MAX_LENGTH = (1, 2, 4, 8), 24
SEARCH_DIMENSIONS, CANDIDATE_COUNT = 10, 3  # candidates are reranked by their exact distance
# A result may be 1 + epsilon times as far as the true nearest neighbor. A copy is far nearer than that.
SEARCH_EPSILON, LARGE_TREE_EPSILON, SCREENING_EPSILON = 1.5, 6, 30
LARGE_TREE_WINDOWS = 30_000
MIN_DEVIATION = 1e-5  # a window that varies less is constant, up to float32 rounding
CHUNK_CELLS = 500_000


def get_window_lengths(max_length: int | None) -> list[int]:
    max_length = max_length or DEFAULT_MAX_LENGTH
    return [*(length for length in SHORT_WINDOW_LENGTHS if length < max_length), max_length]


def standardize_columns(table: TableArrays, real: TableArrays, variables: list[Variable]) -> Array:
    """Return (rows, columns), standardized by `real`. Missing values are filled forward, then backward."""
    points = np.empty((len(variables), len(table)), np.float32)
    for column, variable in zip(points, variables, strict=True):
        values, (center, scale) = table.values[variable.name], real.scales[variable.name]
        centered = values - center
        np.clip(np.divide(centered, scale, out=centered), -1e4, 1e4, out=column, casting="same_kind")
        gaps = np.flatnonzero(np.isnan(values))
        column[gaps] = np.nan_to_num(column[_find_fill_rows(table, gaps)])
    return np.ascontiguousarray(points.T)


def _find_fill_rows(table: TableArrays, gaps: Array) -> Array:
    """Return for each of the sorted `gaps` the row before its run, or else the row after it in its series."""
    is_start = (np.diff(gaps, prepend=-2) > 1) | (table.row_positions[gaps] == 0)
    starts, ends = gaps[is_start], gaps[np.roll(is_start, -1)]
    following = ends + (table.remaining_lengths[ends] > 1)
    return np.where(table.row_positions[starts] > 0, starts - 1, following)[is_start.cumsum() - 1]


def find_sliding_starts(table: TableArrays, length: int) -> Array:
    return np.flatnonzero(table.remaining_lengths >= length)


def find_tiling_starts(table: TableArrays, length: int) -> Array:
    """Return the start rows of windows that tile each series of at least `length` rows, the last end-aligned."""
    counts = -(-table.lengths // length) * (table.lengths >= length)
    starts = np.repeat(table.first_rows - length * (counts.cumsum() - counts), counts)
    return np.minimum(starts + length * np.arange(len(starts)), np.repeat(table.offsets[1:] - length, counts))


def get_longest_window_lengths(table: TableArrays, lengths: list[int]) -> Array:
    """Return for each row the largest of `lengths` that fits in its series, or 0."""
    return (
        np.r_[0, lengths]
        .astype(np.int32)[np.searchsorted(lengths, table.lengths, "right")]
        .repeat(table.lengths)
    )


@dataclass(frozen=True)
class Subsequences:
    points: Array
    starts: Array
    length: int
    centered: bool = False  # subtract each window's column means, for invariance to a constant shift
    rescaled: bool = False  # also divide by its column deviations, for invariance to a change of scale
    reversed: bool = False  # in time

    def __len__(self) -> int:
        return len(self.starts)

    def gather_vectors(self, index: Array) -> Array:
        offsets = np.arange(self.length)[:: -1 if self.reversed else 1]
        cells = self.points.take(self.starts[index][..., None] + offsets, axis=0)
        if self.centered:
            cells -= np.einsum("...rc->...c", cells)[..., None, :] / self.length
        if self.rescaled:
            deviations = np.sqrt(np.einsum("...rc,...rc->...c", cells, cells) / self.length)
            cells /= np.where(deviations > MIN_DEVIATION, deviations, np.inf)[..., None, :]
        return cells.reshape(*index.shape, -1)

    def project_vectors(self, axes: Array) -> Array:
        return np.concatenate([self.gather_vectors(chunk) @ axes for chunk in self.split_indices()])

    def split_indices(self) -> list[Array]:
        size = CHUNK_CELLS // (self.length * self.points.shape[1]) + 1
        return [np.arange(first, min(first + size, len(self))) for first in range(0, len(self), size)]


class NearestWindowSearch:
    """A k-d tree on the first principal components finds candidates. An exact match is never missed."""

    def __init__(self, references: Subsequences, axes: Array) -> None:
        self.references, self.axes = references, axes
        projected = references.project_vectors(axes)
        # Deduplicate: thousands of equal windows would form one leaf, which every query must scan.
        self.distinct = np.flatnonzero(~pd.Series(projected.sum(1, dtype=float)).duplicated())
        self.tree = KDTree(projected[self.distinct], 16, balanced_tree=False, compact_nodes=False)
        self.epsilon = SEARCH_EPSILON if self.tree.n < LARGE_TREE_WINDOWS else LARGE_TREE_EPSILON

    def estimate_distance_ratios(self, queries: Subsequences) -> Array:
        """Return a fast estimate of each query's nearest distance over its third nearest."""
        projected, ratios = queries.project_vectors(self.axes), np.empty(len(queries))
        # In the order of a tree of their own, consecutive queries visit nodes that are still in the cache.
        order = KDTree(projected, 256, balanced_tree=False, compact_nodes=False).indices
        distances = self.tree.query(projected[order], [1, 3], eps=SCREENING_EPSILON)[0]
        ratios[order] = distances[:, 0] / distances[:, 1].clip(min=1e-12)
        return ratios

    def find_nearest(self, queries: Subsequences) -> tuple[Array, Array]:
        """Return each query's distance to its nearest neighbor, and that neighbor's start row."""
        distances, rows = np.empty(len(queries)), np.empty(len(queries), int)
        ranks = np.arange(min(CANDIDATE_COUNT, self.tree.n)) + 1
        for chunk in queries.split_indices():
            cells = queries.gather_vectors(chunk)
            candidates = self.distinct[self.tree.query(cells @ self.axes, ranks, eps=self.epsilon)[1]]
            exact_distances = np.linalg.norm(
                self.references.gather_vectors(candidates) - cells[:, None], axis=2
            )
            distances[chunk] = exact_distances.min(1)
            rows[chunk] = self.references.starts[candidates[np.arange(len(chunk)), exact_distances.argmin(1)]]
        return distances, rows


def compute_principal_axes(windows: Subsequences) -> Array:
    """Use two rounds of subspace iteration, which is accurate enough for the search."""
    rng = np.random.default_rng(0)
    cells = windows.gather_vectors(rng.integers(len(windows), size=1000)).clip(-5, 5)
    cells -= cells.mean(0)
    axes = rng.normal(size=(cells.shape[1], min(SEARCH_DIMENSIONS, cells.shape[1])))
    for _ in range(2):
        axes = np.linalg.qr(cells.T @ (cells @ axes) + 1e-3 * axes)[0]
    return axes.astype(np.float32)

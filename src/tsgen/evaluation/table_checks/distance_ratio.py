"""Nearest-neighbor distance ratios of windows against the real table.

The real table is split into folds, and each window is matched in each fold. Its ratio is the distance to the
nearest fold over that to the third nearest: near 0 for a copy, and near 1 for a novel or common window. Real
windows, matched in the other folds, give the null distribution.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks import window_search
from tsgen.evaluation.table_checks.subsampling import make_low_discrepancy_mask
from tsgen.evaluation.table_checks.table_arrays import (
    MANY_SERIES_THRESHOLD,
    TableArrays,
    Variable,
)
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.window_search import (
    NearestWindowSearch,
    Subsequences,
    find_sliding_starts,
    find_tiling_starts,
)

FOLD_COUNT = 5
MIN_RESCALED_CELLS = 6  # besides the two of each column that fix its shift and scale
MIN_CELLS = 3  # fewer cells do not identify a record
MAX_QUERIES, MAX_REFERENCES = 6_000, 300_000  # in addition to those that cover each series once
MAX_REVERSED_QUERIES = 100_000
MAX_UNSCREENED_QUERIES, MAX_SCREENING_RATIO = 3 * MAX_QUERIES, 0.3
BLOCK_ROWS, MIN_BLOCKS = 48, 64  # each block of a long series counts as one independent trial
EQUALITY_TOLERANCE = 1e-5  # in standard deviations
SHAPE_TOLERANCE = 0.3  # as a fraction of the centered window's norm


@dataclass(frozen=True)
class WindowMatches:
    starts: Array
    ratios: Array
    equal: Array  # whether the window equals a rare real window
    matches_shape: Array  # whether the window has the shape of its match; false for two constant windows
    groups: Array

    def select_tier(self, tier: float) -> Array:
        return self.equal | (self.ratios <= tier)


@dataclass(frozen=True)
class MatchComparison:
    length: int
    centered: bool
    rescaled: bool
    reversed: bool
    real: WindowMatches
    synthetic: WindowMatches


def iter_match_comparisons(tables: TablePair, max_length: int | None) -> Iterator[MatchComparison]:
    real, synthetic = tables.arrays
    has_many_series = real.series_count >= MANY_SERIES_THRESHOLD
    folds = (real.series_index if has_many_series else real.assign_time_blocks(2 * FOLD_COUNT)) % FOLD_COUNT
    lengths = [
        length
        for length in window_search.get_window_lengths(max_length)
        if length * len(select_match_columns(tables, length)) >= MIN_CELLS
        and np.bincount(folds[real.remaining_lengths >= length], minlength=FOLD_COUNT).all()
        and length <= synthetic.lengths.max()
    ]
    row_window_lengths = window_search.get_longest_window_lengths(synthetic, lengths)
    real_window_lengths = window_search.get_longest_window_lengths(real, lengths)
    median_length = np.median(row_window_lengths)
    reversed_length = max(
        (length for length in lengths if 2 <= length <= max(median_length, 2)), default=None
    )
    searches = [(length, False, False) for length in lengths]
    for length in [length for length in lengths if 4 <= length <= max(median_length, 4)][-1:]:
        can_rescale = (length - 2) * len(select_match_columns(tables, length)) >= MIN_RESCALED_CELLS
        searches += [(length, True, False)] + [(length, True, True)] * can_rescale
    points: dict[int, list[Array]] = {}
    for length, centered, rescaled in searches:
        columns = select_match_columns(tables, length)
        if len(columns) not in points:
            points = {
                len(columns): [
                    window_search.standardize_columns(table, real, columns) for table in tables.arrays
                ]
            }
        windows = find_sliding_starts(real, length)
        windows = windows[
            _subsample_windows(real, windows, MAX_REFERENCES)
            | ((real_window_lengths[windows] == length) & (not centered))
        ]
        references = Subsequences(points[len(columns)][0], windows, length, centered, rescaled)
        controls, starts = find_tiling_starts(real, length), find_tiling_starts(synthetic, length)
        # At a fold boundary, a window would match itself shifted by one row.
        adjacent_rows = (np.clip(controls + step, 0, len(real) - 1) for step in (-length, length))
        controls = (
            controls
            if has_many_series
            else controls[np.all([folds[x] == folds[controls] for x in adjacent_rows], 0)]
        )
        controls = controls[_subsample_windows(real, controls, MAX_QUERIES)]
        starts = starts[
            _subsample_windows(synthetic, starts, MAX_QUERIES)
            | ((row_window_lengths[starts] == length) & (not centered))
        ]
        step = min(1, *(_compute_resolution(real, column.name) for column in columns))
        # A rescaled search also finds a shifted copy, so the centered one needs no reversed queries.
        for_reversal = rescaled or (length == reversed_length and not centered)
        queries = [
            replace(references, points=table_points, starts=table_starts, reversed=is_reversed)
            for is_reversed in (False, True)[: 1 + for_reversal]
            for table_points, table_starts in zip(points[len(columns)], (controls, starts), strict=True)
        ]
        if for_reversal and len(starts) > MAX_REVERSED_QUERIES:
            queries[-1] = replace(
                queries[-1], starts=starts[_subsample_windows(synthetic, starts, MAX_REVERSED_QUERIES)]
            )
        distances = _compute_fold_distances(references, folds, queries)
        for index in range(0, len(queries), 2):
            # Cap the denominator: in a sparse region, two outliers would otherwise have a low ratio.
            resolved_distances = distances[index][1][distances[index][1] > step]
            limits = step, np.quantile(resolved_distances, 0.9) if len(resolved_distances) else np.inf
            yield MatchComparison(
                length,
                centered,
                rescaled,
                queries[index].reversed,
                _build_matches(real, queries[index], distances[index], limits),
                _build_matches(synthetic, queries[index + 1], distances[index + 1], limits),
            )


def _compute_fold_distances(
    references: Subsequences, folds: Array, queries: list[Subsequences]
) -> list[Array]:
    """Return (2, N) distances to the nearest and third nearest fold. Real windows skip their own fold."""
    axes = window_search.compute_principal_axes(references)
    distances = [np.full((FOLD_COUNT, len(windows)), np.inf) for windows in queries]
    candidates = _screen_queries(references, axes, queries)
    for fold in range(FOLD_COUNT):  # one tree at a time, as each is the size of its fold
        search = NearestWindowSearch(
            replace(references, starts=references.starts[folds[references.starts] == fold]), axes
        )
        for windows, window_distances, is_candidate in zip(queries, distances, candidates, strict=True):
            is_queried = (
                folds[windows.starts] != fold if windows.points is references.points else is_candidate
            )
            window_distances[fold, is_queried] = search.find_nearest(
                replace(windows, starts=windows.starts[is_queried])
            )[0]
    return [np.sort(x, 0)[[0, 2]] for x in distances]


def _screen_queries(references: Subsequences, axes: Array, queries: list[Subsequences]) -> list[Array]:
    """Return masks of the windows worth a search in each fold. The others count as matching nothing."""
    masks, search = [np.ones(len(windows), bool) for windows in queries], None
    for windows, mask in zip(queries, masks, strict=True):
        if len(windows) > MAX_UNSCREENED_QUERIES and windows.points is not references.points:
            search = search or NearestWindowSearch(references, axes)
            ratios = search.estimate_distance_ratios(windows)
            mask &= ratios <= max(MAX_SCREENING_RATIO, np.quantile(ratios, MAX_QUERIES / len(windows)))
    return masks


def _build_matches(
    table: TableArrays, queries: Subsequences, distances: Array, limits: tuple[float, float]
) -> WindowMatches:
    nearest, third_nearest = distances
    # Rounded values can coincide, so the numerator is at least one quantization step.
    ratios = np.maximum(nearest, limits[0]) / third_nearest.clip(*limits)
    equal = (nearest < EQUALITY_TOLERANCE) & (third_nearest > EQUALITY_TOLERANCE)
    shapes = replace(queries, centered=True)
    norms = [np.linalg.norm(shapes.gather_vectors(part), axis=1) for part in shapes.split_indices()]
    matches_shape = nearest < SHAPE_TOLERANCE * np.concatenate([[], *norms])
    return WindowMatches(
        queries.starts, ratios.clip(max=1), equal, matches_shape, assign_row_groups(table)[queries.starts]
    )


def assign_row_groups(table: TableArrays) -> Array:
    """Return each row's series index, or its block index if the table has few series."""
    size = min(BLOCK_ROWS, len(table) // MIN_BLOCKS + 1)
    return (
        table.series_index if table.series_count >= MANY_SERIES_THRESHOLD else np.arange(len(table)) // size
    )


def _subsample_windows(table: TableArrays, starts: Array, count: int) -> Array:
    """Return a mask that selects about `count` of `starts`, in contiguous runs."""
    if len(starts) <= count:
        return np.ones(len(starts), bool)
    runs = table.series_index[starts] * 7919 + table.row_positions[starts] // BLOCK_ROWS
    return make_low_discrepancy_mask(runs, count / len(starts))


def select_match_columns(tables: TablePair, length: int) -> list[Variable]:
    """Exclude static columns, which a copy may alter, unless a single row needs them to be identifiable."""
    varying = [variable for variable in tables.compared_variables if not variable.static]
    return varying if length > 1 and varying else tables.compared_variables


def _compute_resolution(real: TableArrays, name: str) -> float:
    steps = np.diff(np.unique(real.value_samples[name]))
    return max(float(steps.min()) / real.scales[name][1], EQUALITY_TOLERANCE) if len(steps) else np.inf

"""The other series at the same time: all of them, and those that move most like this one."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.experts.base import TINY, Expert, ExpertOutputs, ExpertState
from tsgen.models.stacked.regular_grid import RegularGrid

NEAREST = 8
BLOCK = 600  # series among which the nearest are sought
MIN_CORRELATION = 0.2  # below it, the other series are not used
MIN_LENGTH, MIN_DENSITY = 12, 0.1


def iter_panel_blocks(grid: RegularGrid) -> Iterator[tuple[slice, Array, tuple[int, int]]]:
    """Blocks of series that share enough times: their rows, each row's flat index in (N, T), and that shape."""
    for first in range(0, grid.series_count, BLOCK):
        rows = slice(grid.offsets[first], grid.offsets[min(first + BLOCK, grid.series_count)])
        series_index = grid.series_index[rows] - first
        times = np.unique(grid.time_ids[rows], return_inverse=True)[1]
        shape = int(series_index[-1]) + 1, int(times.max()) + 1
        if len(times) >= MIN_DENSITY * shape[0] * shape[1]:
            yield rows, series_index * shape[1] + times, shape


class CrossSeriesExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        has_shared_times = grid.series_count > 1 and len(grid.times) >= 1.5 * (grid.time_ids.max() + 1)
        if not has_shared_times:
            return {"used": np.array(False), "has_similar_series": np.array(False)}
        changes, change_weights, _ = _standardize_changes(grid)
        common = _average_other_series(changes, change_weights, grid.time_ids) * (change_weights == 1)
        track_changes = changes * (change_weights == 1)
        agreement = (common * track_changes).sum(1) / np.sqrt(
            (common**2).sum(1) * (track_changes**2).sum(1) + 10
        )
        has_similar_series = (
            not grid.past_only
            and grid.median_length >= MIN_LENGTH
            and _is_similarity_stable(grid, changes, change_weights == 1)
        )
        is_informative = grid.observation_counts[agreement > MIN_CORRELATION].sum() > 0.1 * len(
            grid.observations
        )
        return {
            "used": np.array(has_similar_series or is_informative),
            "has_similar_series": np.array(has_similar_series),
        }

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        if not state["used"]:
            return
        grid, time_ids = outputs.grid, outputs.grid.time_ids
        changes, change_weights, scales = _standardize_changes(grid)
        levels = grid.interpolated / scales
        means = [_average_other_series(changes, change_weights, time_ids)]
        if state["has_similar_series"]:
            *nearest, support = _average_nearest_series(grid, changes, change_weights, levels)
            means += nearest
        else:
            means.append(_average_other_series(levels, grid.observed, time_ids))
            support = _sum_other_series(grid.observed * 1.0, time_ids)
        if grid.is_isolated is not None:
            for part in (*means, support):
                part[:, grid.is_isolated[grid.series_index]] = 0
        outputs.gate_features.append(np.log(support.take(outputs.cells.flat_indices) + 0.01))
        if not grid.past_only:
            outputs.peer_regressors = range(len(outputs.regressors), len(outputs.regressors) + len(means))
            outputs.isolated_rows = (grid.sum_by_track(support).sum(0) < 1e-6)[grid.series_index]
        for regressor in (*(grid.compute_cumulative_sums(mean) for mean in means[:-1]), means[-1]):
            if not grid.past_only:
                regressor -= (grid.sum_by_track(regressor) / grid.lengths).repeat(grid.lengths, 1)
            outputs.regressors.append(regressor * scales)
            outputs.add_shifted_proposals(outputs.regressors[-1])


def _standardize_changes(grid: RegularGrid) -> tuple[Array, Array, Array]:
    """(C, R) each: the changes divided by their track's scale, their weights, and those scales."""
    changes = grid.compute_differences(grid.interpolated)
    has_change = grid.observed & np.roll(grid.observed, 1, 1) & (grid.row_positions > 0)
    # A change along the line through a gap counts for little, and where a series has no value, for nothing.
    change_weights = np.where(has_change, 1, 0.05 * (changes != 0))
    scales = np.ones_like(changes) if grid.past_only else _compute_track_scales(grid, changes, has_change)
    return (changes / scales).clip(-6, 6), change_weights, scales


def _compute_track_scales(grid: RegularGrid, changes: Array, has_change: Array) -> Array:
    sums, counts = grid.sum_by_track(np.abs(changes) * has_change), grid.sum_by_track(has_change)
    channel_scales = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1) + TINY
    return ((sums + 3 * channel_scales) / (counts + 3)).repeat(grid.lengths, 1)


def _average_other_series(values: Array, weights: Array, time_ids: Array) -> Array:
    return _sum_other_series(values * weights, time_ids) / (_sum_other_series(weights * 1.0, time_ids) + 0.01)


def _sum_other_series(values: Array, time_ids: Array) -> Array:
    return np.stack([np.bincount(time_ids, row) for row in values]).take(time_ids, 1) - values


def _average_nearest_series(grid: RegularGrid, changes: Array, change_weights: Array, levels: Array) -> Array:
    """(3, C, R) the nearest series' weighted mean change, their mean level, and the sum of their weights."""
    means = np.zeros((3, *changes.shape))
    for rows, flat_indices, shape in iter_panel_blocks(grid):
        for c in range(len(changes)):
            level_weights = np.where(grid.observed[c, rows], 1, change_weights[c, rows])
            columns = [changes[c, rows], change_weights[c, rows], levels[c, rows], level_weights]
            change, weight, level, level_weight = _scatter_into_panel(columns, flat_indices, shape)
            similarity = _compute_similarity(_correlate_changes(change, weight == 1))
            support = similarity @ level_weight
            means[0, c, rows] = (similarity @ (change * weight) / (similarity @ weight + 1e-3)).take(
                flat_indices
            )
            means[1, c, rows] = (similarity @ (level * level_weight) / (support + 1e-3)).take(flat_indices)
            means[2, c, rows] = support.take(flat_indices)
    return means


def _correlate_changes(change: Array, is_known: Array) -> Array:
    """(N, N) between the changes where both series have them, and zero on the diagonal."""
    is_known = is_known.astype(np.float32)
    change = change * is_known
    change = (change - change.sum(1, keepdims=True) / is_known.sum(1, keepdims=True).clip(1)) * is_known
    squares = change**2 @ is_known.T + 1
    correlations = change @ change.T / np.sqrt(squares * squares.T)
    np.fill_diagonal(correlations, 0)
    return correlations


def _compute_similarity(correlations: Array) -> Array:
    squares = correlations.clip(0, 0.999) ** 2
    similarity = squares / (1 - squares)
    if len(similarity) > NEAREST:
        similarity *= similarity >= np.partition(similarity, -NEAREST)[:, -NEAREST, None]
    return similarity * np.sqrt(similarity)


def _is_similarity_stable(grid: RegularGrid, changes: Array, has_change: Array) -> bool:
    """Return whether the series that are most similar in the first half of the times correlate in the second."""
    for rows, flat_indices, shape in islice(iter_panel_blocks(grid), 1):
        for c in range(len(changes)):
            change, is_known = _scatter_into_panel(
                [changes[c, rows], has_change[c, rows]], flat_indices, shape
            )
            early, late = map(
                _correlate_changes, *(np.array_split(part, 2, 1) for part in (change, is_known)), strict=True
            )
            similarity = _compute_similarity(early)
            if (similarity * late).sum() > MIN_CORRELATION * (similarity.sum() + 0.1):
                return True
    return False


def _scatter_into_panel(columns: list[Array], flat_indices: Array, shape: tuple[int, int]) -> Array:
    panel = np.zeros((len(columns), shape[0] * shape[1]), np.float32)
    panel[:, flat_indices] = columns
    return panel.reshape(-1, *shape)

"""The track's own observations: the nearest, their slopes, and their means near and far."""

import numpy as np

from tsgen.data.series import diff_within_series
from tsgen.models.stacked.experts.base import TINY, Expert, ExpertOutputs, ExpertState

ALL_OBSERVATIONS = 1 << 40


class LocalInterpolationExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        spans = [
            np.quantile(row[observed], [0.002, 0.998]) if observed.any() else [-1, 1]
            for row, observed in zip(grid.values, grid.observed, strict=True)
        ]
        steps = grid.mean_absolute_changes + TINY
        spacings = (
            diff_within_series(grid.times[observed], np.unique(np.r_[0, counts.cumsum()]))
            for observed, counts in zip(grid.observed, grid.observation_counts, strict=True)
        )
        return {
            "min_distances": np.array(
                [np.floor(np.quantile(part, 0.03)) if len(part) > 30 else 0 for part in spacings]
            ),
            "steps": steps,
            "min_units": np.where(grid.categorical, 0.3, 0.02 * steps + TINY),
            "spans": np.array(spans),
        }

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        grid, cells = outputs.grid, outputs.cells
        outputs.min_unit = state["min_units"][cells.channels]
        values, sums = grid.values, cells.compute_cumulative_sums(grid.values)
        before, after, earlier, later = (
            values.take(indices)
            for indices in (
                cells.before,
                cells.after,
                cells.get_neighbor_indices(-2),
                cells.get_neighbor_indices(1),
            )
        )
        row_count = len(grid.times)
        low, high = np.minimum(before, after), np.maximum(before, after)
        # An outlier in another channel must not move a fill far outside this channel's observed range.
        span_low, span_high = state["spans"][cells.channels].T * (
            outputs.roughness[1] / (2 * state["steps"][cells.channels])
        ).clip(1)
        margin = 0.25 * (span_high - span_low) + 3 / (1 + cells.last - cells.first) ** 2
        outputs.bounds = np.minimum(low, span_low) - margin, np.maximum(high, span_high) + margin
        median = (earlier.clip(low, high) + later.clip(low, high)) / 2
        outputs.proposals += [cells.interpolate_linearly(values), before, after, median]
        outputs.proposals += [
            cells.compute_local_mean(sums, count, count) for count in (2, 5, 16, 100, ALL_OBSERVATIONS)
        ]
        outputs.shifts += [before - earlier, after - later]
        # The gate never trains on cells nearer to an observation than a slow sensor's observations are to each other.
        min_distance = state["min_distances"][cells.channels] if "min_distances" in state else 0
        since, until = (
            np.log(np.maximum(distance, min_distance) + 0.1) for distance in (cells.since, cells.until)
        )
        outputs.gate_features += [
            np.minimum(since, 7),
            np.minimum(until, 7),
            np.minimum(since, until),
            1 / (1 + np.maximum(cells.nearest_distances, min_distance)),
            np.where(cells.has_before & cells.has_after, cells.fraction, cells.has_before),
            cells.has_before,
            cells.has_after,
            1 / np.sqrt(1 + cells.last - cells.first),
            1 / (1 + grid.row_positions[cells.rows]),
            before == after,
            np.log1p(
                grid.times[cells.before % row_count] - grid.times[cells.get_neighbor_indices(-2) % row_count]
            ),
            np.log1p(
                grid.times[cells.get_neighbor_indices(1) % row_count] - grid.times[cells.after % row_count]
            ),
            outputs.log_roughness,
            np.log(outputs.roughness[0] + 0.01 * outputs.roughness[1] + TINY) - outputs.log_roughness,
        ]

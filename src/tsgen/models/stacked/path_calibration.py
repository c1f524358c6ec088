"""Calibration of `path_filter` on held-out outages."""

import numpy as np
from scipy.special import ndtr

from tsgen.data.series import Array
from tsgen.models.protocols import COVERAGE
from tsgen.models.stacked.ensemble import StackedEnsemble
from tsgen.models.stacked.experts.smoother import sample_standardized_errors
from tsgen.models.stacked.path_filter import GapLayout, add_offsets, smooth_scores, solve_increasing
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.models.stacked.scaling import ChannelScaler
from tsgen.stats.masking import sample_run_mask

SMOOTHINGS = np.array([-1, -0.4, 0, 0.3, 0.55, 0.75, 0.9, 1])
OFFSET_FRACTIONS = np.array([0, 0.1, 0.25, 0.45, 0.7])
MASKED_RATE, MAX_RUN_LENGTH = 0.2, 100
MAX_CELLS, MAX_ROUNDS = 20_000, 3
PATH_COUNT, STEP_PATH_COUNT = 20, 3
TOTAL_HALF_WIDTH = 1.77  # standard deviations: Student's t for one more of `PATH_COUNT` paths
MIN_TOTAL_LENGTH = 4
PRIOR_GAPS, PRIOR_STEPS = 30, 30  # weights of the pooled coverage, and of a step ratio of 1


def fit_path_filter(
    ensemble: StackedEnsemble,
    grid: RegularGrid,
    scaler: ChannelScaler,
    group_indices: Array,
    rng: np.random.Generator,
) -> Array:
    """(2, C) the smoothing that gives the real mean absolute step, and the offset share that covers gap totals."""
    rate = min(MASKED_RATE, MAX_CELLS / max(1, len(grid.observations)))
    max_length, rounds = np.clip(grid.median_length / 4, MIN_TOTAL_LENGTH, MAX_RUN_LENGTH), []
    for _ in range(np.clip(int(MAX_CELLS / (rate * len(grid.observations) + 1)), 1, MAX_ROUNDS)):
        mask = sample_run_mask(grid.observed.size, rate, max_length, rng).reshape(grid.observed.shape)
        mask = mask[group_indices] & grid.observed & ~grid.categorical[:, None]
        if mask.any():
            rounds.append(_HeldOutPaths(ensemble, grid, scaler, mask, rng))
    smoothing, offset_fraction = np.zeros((2, len(grid.observed)))
    if rounds:
        smoothing = _match_steps(rounds, offset_fraction)
        counts, covered = np.sum([paths.count_covered_totals(smoothing) for paths in rounds], 0)
        pooled = (covered.sum(1, keepdims=True) + COVERAGE) / (counts.sum(1, keepdims=True) + 1)
        offset_fraction = solve_increasing(
            (covered + PRIOR_GAPS * pooled) / (counts + PRIOR_GAPS) - COVERAGE, OFFSET_FRACTIONS
        )
        smoothing = _match_steps(rounds, offset_fraction)
    return np.stack([smoothing, offset_fraction])


def _match_steps(rounds: list[_HeldOutPaths], offset_fraction: Array) -> Array:
    counts, real, drawn = np.sum([paths.sum_steps(offset_fraction) for paths in rounds], 0)
    smoothing = solve_increasing(real - drawn, SMOOTHINGS)
    return smoothing * counts[0] / (counts[0] + PRIOR_STEPS)


class _HeldOutPaths:
    """The masked cells of one round, with their true values and the smoother's scores."""

    def __init__(
        self,
        ensemble: StackedEnsemble,
        grid: RegularGrid,
        scaler: ChannelScaler,
        mask: Array,
        rng: np.random.Generator,
    ) -> None:
        self.distribution = ensemble.predict_distribution(grid.mask_cells(mask), np.flatnonzero(mask), scaler)
        outputs = self.distribution.expert_outputs
        self.scaler, self.channels, self.channel_count = scaler, outputs.cells.channels, len(mask)
        self.truth, self.gaps = scaler.inverse(grid.scaled[mask], self.channels), GapLayout(outputs.cells)
        self.scores = sample_standardized_errors(
            ensemble.experts.states["smoother"], outputs, PATH_COUNT, rng
        )
        self.averages = self.gaps.compute_moving_average(self.scores)
        self.offsets = self.gaps.get_offsets(np.roll(self.scores, 1, 0))

    def sum_steps(self, offset_fraction: Array) -> Array:
        """(3, smoothings, C) the number of steps within gaps, and the sums of the real and the drawn ones."""
        is_step = (self.gaps.positions[1:] > 0) & (np.diff(self.gaps.cells.rows) == 1)
        drawn = [
            np.abs(
                np.diff(self._sample_paths(smoothing, offset_fraction[self.channels], STEP_PATH_COUNT))
            ).mean(0)
            for smoothing in SMOOTHINGS
        ]
        counts, real, *drawn = (
            np.bincount(self.channels[1:], steps * is_step, self.channel_count)
            for steps in (1, np.abs(np.diff(self.truth)), *drawn)
        )
        return np.stack(np.broadcast_arrays(counts, real, drawn))

    def count_covered_totals(self, smoothing: Array) -> Array:
        """(2, offset shares, C) the number of gaps, and of those whose total is in the paths' interval."""
        starts, is_long = self.gaps.starts, self.gaps.lengths >= MIN_TOTAL_LENGTH
        truth, covered = np.add.reduceat(self.truth, starts), []
        for offset_fraction in OFFSET_FRACTIONS:
            totals = np.add.reduceat(
                self._sample_paths(smoothing[self.channels], offset_fraction, PATH_COUNT), starts, 1
            )
            is_covered = np.abs(truth - totals.mean(0)) <= TOTAL_HALF_WIDTH * totals.std(0, ddof=1)
            covered.append(np.bincount(self.channels[starts], is_covered & is_long, self.channel_count))
        return np.stack(
            np.broadcast_arrays(np.bincount(self.channels[starts], is_long, self.channel_count), covered)
        )

    def _sample_paths(self, smoothing: Array | float, offset_fraction: Array | float, count: int) -> Array:
        smoothed = smooth_scores(self.scores, self.averages, smoothing, slice(None))
        scores = add_offsets(smoothed[:count], self.offsets[:count], offset_fraction)
        return self.scaler.inverse(self.distribution.compute_quantiles(ndtr(scores)), self.channels)

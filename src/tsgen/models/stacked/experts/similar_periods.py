"""The most similar periods of the same series, compared at the phases where both are observed."""

from itertools import pairwise

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.channel_correlation import compute_channel_correlations, find_correlated_channels
from tsgen.models.stacked.experts.base import TINY, Expert, ExpertOutputs, ExpertState

MIN_PERIOD_LENGTH, MIN_PERIODS = 12, 30  # shorter periods have too few phases to compare
BLOCK = 400  # consecutive periods among which the nearest are sought
NEAREST, CORRELATED_CHANNELS = 12, 2
CORRELATED_WEIGHT = 0.3
SHARPNESS = 3


class SimilarPeriodsExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid, period = outputs.grid, min(outputs.periods, default=0)
        if grid.past_only or period < MIN_PERIOD_LENGTH or grid.median_length < MIN_PERIODS * period:
            return {"period": np.array(0)}
        correlated = find_correlated_channels(grid, CORRELATED_CHANNELS)
        weights = np.take_along_axis(compute_channel_correlations(grid) ** 2, correlated[None], 2).max(0)
        return {
            "period": np.array(period),
            "correlated_channels": correlated,
            "weights": CORRELATED_WEIGHT * weights,
        }

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        if not (period := int(state["period"])):
            return
        grid, regressor = outputs.grid, np.zeros_like(outputs.filled)
        is_target = np.zeros(grid.observed.shape, bool)
        is_target.ravel()[outputs.cells.flat_indices] = True
        for start, end in pairwise(grid.offsets):
            block_count = -((start - end) // (BLOCK * period))
            size = -((start - end) // (block_count * period)) * period
            for first in range(start, end, size):
                rows = slice(first, min(first + size, end))
                if is_target[:, rows].any():
                    regressor[:, rows] = _average_nearest_periods(
                        grid.values[:, rows], grid.observed[:, rows], period, state
                    )
        if outputs.is_seasonal is not None:
            # Where no similar period has an observation, the smoother's estimate replaces the mean.
            is_supported = (regressor != 0) & outputs.is_seasonal[0][:, None]
            regressor = np.where(is_supported, regressor, outputs.filled)
        outputs.add_shifted_proposals(regressor)
        outputs.proposals.append(regressor.take(outputs.cells.flat_indices))


def _average_nearest_periods(values: Array, observed: Array, period: int, state: ExpertState) -> Array:
    """(C, R) for each period, the weighted mean of the observations at the same phase in the nearest others."""
    channels, rows = values.shape
    padded = np.pad(np.stack([values, observed], dtype=np.float32), [(0, 0), (0, 0), (0, -rows % period)])
    periods, is_known = padded.reshape(2, channels, -1, period)
    squares = periods**2 @ is_known.mT
    # A pair with little in common is taken to be as far apart as any two.
    variances = periods.var((1, 2), keepdims=True) + TINY
    sums = (squares + squares.mT - 2 * periods @ periods.mT) / variances + 1
    counts = is_known @ is_known.mT + 0.5
    means = np.empty_like(periods)
    for c, (correlated, weights) in enumerate(
        zip(state["correlated_channels"], state["weights"], strict=True)
    ):
        channel_weights, channel_indices = (np.r_[1, weights].astype(np.float32), np.r_[c, correlated])
        inverse_distances = np.tensordot(channel_weights, counts[channel_indices], 1) / np.tensordot(
            channel_weights, sums[channel_indices], 1
        ).clip(TINY)
        np.fill_diagonal(inverse_distances, 0)
        threshold = np.partition(inverse_distances, -min(NEAREST, len(inverse_distances)))[
            :, -min(NEAREST, len(inverse_distances)), None
        ]
        similarity = (inverse_distances / (threshold + TINY)) ** SHARPNESS * (inverse_distances >= threshold)
        means[c] = similarity @ periods[c] / (similarity @ is_known[c] + 0.01)
    return means.reshape(channels, -1)[:, :rows]

"""Sampling for multiple imputation with a Gaussian copula.

The gate gives each cell's marginal distribution. The smoother's posterior gives the dependence within a gap
and between channels, and each sample draws new smoother coefficients from their posterior. `path_filter`
corrects the dependence within a gap.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

from tsgen.data.schema import Schema
from tsgen.data.series import Array
from tsgen.models.stacked.ensemble import PredictiveDistribution
from tsgen.models.stacked.experts.base import ExpertOutputs, ExpertState
from tsgen.models.stacked.experts.smoother import PROBES, sample_standardized_errors
from tsgen.models.stacked.path_filter import GapLayout, add_offsets, smooth_scores
from tsgen.models.stacked.path_steps import match_recent_steps
from tsgen.models.stacked.scaling import ChannelScaler


def sample_imputations(
    distribution: PredictiveDistribution,
    smoother_state: ExpertState,
    path_filter: Array | None,
    scaler: ChannelScaler,
    schema: Schema,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Array]:
    expert_outputs = distribution.expert_outputs
    grid, cells = expert_outputs.grid, expert_outputs.cells
    categorical, group_indices = grid.categorical[cells.channels], schema.per_channel("group_index")
    scores = _sample_scores(smoother_state, expert_outputs, path_filter, count, rng)
    if path_filter is not None and not grid.past_only:  # the match depends on where a gap ends
        scores = match_recent_steps(
            scores,
            grid,
            cells,
            min(expert_outputs.periods, default=1),
            scaler,
            lambda scores, indices: distribution.compute_quantiles(stdtr(PROBES, scores), indices),
            rng,
        )
    for errors in scores:
        # In a track without observations the offset dominates the variance, but the smoother fixes it.
        track_offset = rng.normal(size=grid.observation_counts.size)[cells.tracks]
        errors = np.where(cells.has_neighbor, errors, 0.6 * errors + 0.8 * track_offset)
        levels = stdtr(PROBES, errors)
        values = distribution.compute_quantiles(levels)
        if categorical.any():
            values[categorical] = (
                _sample_categories(
                    scaler.inverse(distribution.median, cells.channels),
                    levels,
                    expert_outputs,
                    group_indices,
                )[categorical]
                - scaler.means[cells.channels[categorical]]
            )
        yield values


def _sample_scores(
    smoother_state: ExpertState,
    outputs: ExpertOutputs,
    path_filter: Array | None,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """(count, M) the copula's scores."""
    if path_filter is None:
        return sample_standardized_errors(smoother_state, outputs, count, rng)
    scores, independent = np.split(
        sample_standardized_errors(smoother_state, outputs, PROBES + 2 * count, rng), [PROBES + count]
    )
    gaps = GapLayout(outputs.cells)
    (smoothing, offset_fraction) = path_filter[:, outputs.cells.channels].astype(np.float32)
    smoothed = smooth_scores(scores, gaps.compute_moving_average(scores), smoothing, slice(PROBES))
    return add_offsets(smoothed[PROBES:], gaps.get_offsets(independent), offset_fraction)


def _sample_categories(
    probabilities: Array, levels: Array, expert_outputs: ExpertOutputs, group_indices: Array
) -> Array:
    """One-hot samples from `probabilities`, by inverse CDF at the copula level of each group's first channel."""
    dense, uniforms = np.zeros((2, *expert_outputs.grid.observed.shape))
    dense.ravel()[expert_outputs.cells.flat_indices] = probabilities.clip(1e-9, 1)
    uniforms.ravel()[expert_outputs.cells.flat_indices] = 1 - levels
    for group_index in np.unique(group_indices[expert_outputs.grid.categorical]):
        group_channels = np.flatnonzero(group_indices == group_index)
        cumulative = dense[group_channels].cumsum(0)
        if len(group_channels) > 1:
            cumulative /= cumulative[-1] + 1e-300
        dense[group_channels] = np.diff(uniforms[group_index] <= cumulative, axis=0, prepend=False)
    return dense.take(expert_outputs.cells.flat_indices)

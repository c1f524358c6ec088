"""The mixture of missingness patterns that the gate trains on: the table's empirical one, and synthetic ones."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.stats.masking import sample_run_mask, sample_shifted_gaps

# The fraction of the observed cells that each pattern masks.
SHIFTED_GAP_RATE, SINGLE_CELL_RATE, OUTAGE_RATE, BLACKOUT_RATE, TRACK_RATE = 0.06, 0.05, 0.035, 0.015, 0.006
MAX_RUN_LENGTH, MAX_MASKED_FRACTION = 500, 0.75
EDGE_PROBABILITY, MIN_EDGE_OBSERVATIONS = 0.6, 20
END_PROBABILITIES, MIN_END_ROWS = (0.15, 0.3), 200  # of a leading and of a trailing blackout in a series


def sample_gate_mask(
    grid: RegularGrid, group_indices: Array, periods: list[int], rng: np.random.Generator
) -> Array:
    """(C, R) mask of observed cells. Duplicate channels and one-hot groups are masked together."""
    channel_count, row_count = grid.observed.shape
    max_length = np.clip(grid.median_length / 6, 3, MAX_RUN_LENGTH)
    # Half of the shifts are whole periods, so that gaps that favour a time of day are validated at that time.
    period = int(rng.choice(periods)) if periods and rng.random() < 0.5 else 1
    mask = sample_shifted_gaps(
        grid.observed.T, SHIFTED_GAP_RATE, int(4 * max_length), rng, grid.input_indices, period
    ).T
    mask |= _sample_edge_mask(grid, rng) | _sample_end_blackouts(grid, max_length, rng)
    mask |= rng.random((channel_count, row_count)) < SINGLE_CELL_RATE
    mask |= sample_run_mask(channel_count * row_count, OUTAGE_RATE, max_length, rng).reshape(
        channel_count, row_count
    )
    mask |= sample_run_mask(row_count, BLACKOUT_RATE, max_length, rng)
    if grid.series_count > 2:
        mask |= (rng.random(grid.observation_counts.shape) < TRACK_RATE).repeat(grid.lengths, 1)
    # The experts cannot be refitted to a channel that has lost nearly all of its observations.
    mask[(mask & grid.observed).sum(1) > MAX_MASKED_FRACTION * grid.observation_counts.sum(1)] = False
    return mask[group_indices] & grid.observed


def _sample_end_blackouts(grid: RegularGrid, max_length: float, rng: np.random.Generator) -> Array:
    """(R,) the first or last observed rows of long series, which random runs almost never reach."""
    is_observed = grid.observed.any(0)
    ranks, counts = grid.compute_cumulative_sums(is_observed), grid.sum_by_track(is_observed)
    is_masked = rng.random((2, grid.series_count)) < np.array(END_PROBABILITIES)[:, None] * (
        counts >= MIN_END_ROWS
    )
    leading, trailing = (
        is_masked * rng.uniform(0, 1, is_masked.shape) * np.minimum(max_length, counts / 6) / 2
    )[:, grid.series_index]
    return (ranks < leading) | (counts[grid.series_index] - ranks < trailing)


def _sample_edge_mask(grid: RegularGrid, rng: np.random.Generator) -> Array:
    """Mask up to half of each briefly observed track, from its start or its end: most of its gaps are extrapolated."""
    mask, counts = np.zeros_like(grid.observed), grid.observation_counts.ravel()
    ends = counts.cumsum()
    tracks = np.flatnonzero(counts >= MIN_EDGE_OBSERVATIONS)
    first, last = grid.observations[(ends - counts)[tracks]], grid.observations[ends[tracks] - 1]
    is_brief = last - first < 0.6 * grid.lengths[tracks % grid.series_count]
    for start, end in zip(first[is_brief], last[is_brief] + 1, strict=True):
        if rng.random() < EDGE_PROBABILITY:
            length = int(rng.uniform(0.1, 0.5) * (end - start))
            mask.ravel()[slice(start, start + length) if rng.random() < 0.5 else slice(end - length, end)] = (
                True
            )
    return mask

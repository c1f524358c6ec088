"""Gap lengths in time steps, and the bins in which held-out errors are grouped."""

import numpy as np

from tsgen.data.series import Array, Series

# Bin b holds the lengths from 2**b to 2**(b + 1) - 1. The last bin holds the cells without any neighbour.
BIN_COUNT = 16
NO_NEIGHBOR_BIN = BIN_COUNT - 1


def compute_gap_lengths(since: Array, until: Array) -> Array:
    """Each cell's gap length, from its distances to the adjacent observations, which are inf if there is none.

    With one adjacent observation, the length is the distance to it.
    """
    return np.rint(np.where(np.isinf(since + until), np.minimum(since, until), since + until - 1)).clip(1)


def get_length_bins(lengths: Array) -> Array:
    return np.where(np.isinf(lengths), NO_NEIGHBOR_BIN, np.log2(lengths).clip(0, NO_NEIGHBOR_BIN - 1)).astype(
        int
    )


def limit_lengths_to_depth(since: Array, until: Array, gap_ids: Array) -> Array:
    """The gap length that each held-out cell validates. `gap_ids` must be sorted.

    A cell that is held out at the edge of a long real gap says nothing about the middle of that gap.
    """
    lengths, starts = compute_gap_lengths(since, until), np.flatnonzero(np.diff(gap_ids, prepend=-1))
    depths = np.maximum.reduceat(np.minimum(since, until), starts).repeat(np.diff(starts, append=len(since)))
    return np.minimum(lengths, np.rint(2 * depths).clip(1))


def compute_neighbor_distances(
    series: Series, is_known: Array, time_step: float, past_only: bool
) -> tuple[Array, Array]:
    """For each row outside the (R,) mask `is_known`, the steps since and until a known row of its series, or inf."""
    known_rows, rows = np.r_[-1, np.flatnonzero(is_known), len(is_known)], np.flatnonzero(~is_known)
    ranks, series_index = np.searchsorted(known_rows, rows), series.series_index[rows]
    before, after, times = known_rows[ranks - 1], known_rows[ranks], np.r_[series.times, 0] / time_step
    has_after = (after < series.offsets[series_index + 1]) & (not past_only)
    return (
        np.where(before >= series.offsets[series_index], times[rows] - times[before], np.inf),
        np.where(has_after, times[after] - times[rows], np.inf),
    )


def summarize_errors(
    errors: Array, channels: Array, lengths: Array, cell_fractions: Array, channel_count: int
) -> Array:
    """Group the (K, M) `errors` of M cells by channel and length bin. A cell that occurs n times has a share of 1 / n.

    Return (2 + K, C, `BIN_COUNT`): the number of distinct cells, the longest gap, and the mean of each error.
    """
    groups, size = channels * BIN_COUNT + get_length_bins(lengths), channel_count * BIN_COUNT
    counts, longest = np.bincount(groups, minlength=size).clip(1), np.zeros(size)
    np.maximum.at(longest, groups, np.where(np.isinf(lengths), 0, lengths))
    means = [np.bincount(groups, row, size) / counts for row in errors]
    return np.stack([np.bincount(groups, cell_fractions, size), longest, *means]).reshape(
        -1, channel_count, BIN_COUNT
    )

"""Isolated outliers, such as typing errors. They stay in the table, but are clipped in the experts' input."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.regular_grid import RegularGrid

# A spike's height exceeds this multiple of this quantile of the heights.
SPIKE_QUANTILE, GLOBAL_FACTOR = 0.99, 2
LOCAL_FACTOR, WINDOW_RADIUS = 8, 12  # and this multiple of the mean absolute change within this radius


def compute_spike_limits(grid: RegularGrid) -> Array:
    """(C,) the maximum deviation of a value from both its neighbours."""
    heights, channels = np.abs(_compute_spike_heights(grid)[0]), grid.observations // len(grid.times)
    parts = np.split(heights, np.searchsorted(channels, np.arange(1, len(grid.observed))))
    return np.array(
        [
            GLOBAL_FACTOR * np.quantile(p[p > 0], SPIKE_QUANTILE) if (p > 0).sum() > 50 else np.inf
            for p in parts
        ]
    )


def clip_spikes(grid: RegularGrid, limits: Array) -> Array:
    """(C, R) clipped scaled values. With `past_only` a spike looks like a level shift, so none is clipped."""
    if grid.past_only:
        return grid.scaled
    heights, changes, tracks = _compute_spike_heights(grid)
    limit = limits[grid.observations // len(grid.times)]
    indices = np.flatnonzero(np.abs(heights) > limit)
    windows = (indices[:, None] + np.r_[-WINDOW_RADIUS:0, 2 : WINDOW_RADIUS + 2]).clip(0, len(heights) - 1)
    is_valid = (tracks[windows] == tracks[indices, None]) & (changes[windows] != 0)
    local_scale = (np.abs(changes[windows]) * is_valid).sum(1) / is_valid.sum(1).clip(1)
    scaled = grid.scaled.copy()
    excess = (
        np.abs(heights[indices]) - np.maximum(limit[indices] / GLOBAL_FACTOR, LOCAL_FACTOR * local_scale)
    ).clip(0)
    scaled.ravel()[grid.observations[indices]] -= np.copysign(excess, heights[indices])
    return scaled


def _compute_spike_heights(grid: RegularGrid) -> tuple[Array, Array, Array]:
    """For each observation: its distance outside its neighbours' range, its first difference, and its track."""
    tracks = np.repeat(np.arange(grid.observation_counts.size), grid.observation_counts.ravel())
    is_first = np.diff(tracks, prepend=-1) > 0
    changes = np.diff(grid.scaled.take(grid.observations), prepend=0) * ~is_first
    rise, fall = changes, -np.roll(changes, -1)
    # At either end of a track, the only neighbour is used for both sides.
    rise, fall = np.where(is_first, fall, rise), np.where(np.roll(is_first, -1), rise, fall)
    return np.where(rise * fall > 0, np.copysign(np.minimum(abs(rise), abs(fall)), rise), 0), changes, tracks

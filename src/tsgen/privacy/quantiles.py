"""Microaggregated quantiles: means over several series, so that none is a single series' value."""

from itertools import pairwise

import numpy as np
from scipy.ndimage import uniform_filter1d

from tsgen.data.series import Array
from tsgen.privacy.thresholds import (
    compute_shared_range,
    find_shared_levels,
    find_shared_values,
    get_min_group_size,
)
from tsgen.stats.quantile_transform import MAX_QUANTILES, QuantileMap, make_probability_grid

MAX_KNOTS = 100
MIN_KNOT_ROWS = 4
LOG_SCALE_RATIO = 50  # of the upper bound to a positive lower bound


def fit_static_quantiles(values: Array, discrete: bool) -> QuantileMap:
    """The distribution of (N,) `values`, one for each series, without rare levels and extremes."""
    min_group_size, observed = get_min_group_size(len(values)), np.sort(values[np.isfinite(values)])
    if min_group_size == 1:
        summary = QuantileMap.fit(values, discrete)
        if summary.discrete or not len(observed):
            return summary
        return QuantileMap.from_probabilities(observed, np.linspace(0, 1, max(2, len(observed))))
    series_index = np.arange(len(observed))
    levels = find_shared_levels(observed, series_index, min_group_size)
    if discrete or len(observed) < min_group_size or (levels is not None and len(levels) <= MAX_QUANTILES):
        return QuantileMap.fit(np.repeat(*find_shared_values(observed, series_index, min_group_size)), True)
    bounds = np.array(compute_shared_range(observed, series_index, min_group_size))
    # Round the bounds to the grid of the values: a sample's times count from the earliest start.
    origin, step = observed[len(observed) // 2], np.diff(np.unique(observed)).min()
    low, high = origin + np.rint((bounds - origin) / step) * step
    smoothed = np.r_[low, low + uniform_filter1d(observed.clip(low, high) - low, min_group_size), high]
    # Knots are densest in the tails, or a few long series would inflate many sampled lengths.
    probabilities = make_probability_grid(1 / len(observed), min(2 * MAX_QUANTILES, len(observed) // 3))
    return QuantileMap.from_probabilities(smoothed.clip(low, high), np.r_[0, probabilities, 1])


def compute_shared_knots(
    values: Array, series_index: Array, min_group_size: int, low: float, high: float
) -> tuple[Array, Array]:
    """Knots from `low` to `high`, and the fraction of `values` below each."""
    values = values.clip(low, high)
    if not 0 < LOG_SCALE_RATIO * low < high:
        knots, fractions = _compute_group_means(values, series_index, min_group_size)
        return np.r_[low, knots, high], np.r_[0, fractions, 1]
    # Sizes such as populations are uniform on a log scale, and linear interpolation would inflate them.
    knots, fractions = _compute_group_means(np.log(values), series_index, min_group_size)
    coarse = np.arange(len(knots) + 2)
    fine = np.arange(0.25, coarse[-1], 0.25)
    knots = np.exp(np.interp(fine, coarse, np.r_[np.log(low), knots, np.log(high)])).clip(low, high)
    return np.r_[low, knots, high], np.r_[0, np.interp(fine, coarse, np.r_[0, fractions, 1]), 1]


def _compute_group_means(values: Array, series_index: Array, min_group_size: int) -> tuple[Array, Array]:
    """Means of adjacent sorted values from at least `min_group_size` series each, and the fraction below each."""
    order, count = np.argsort(values, kind="stable"), len(values)
    if count < MIN_KNOT_ROWS:
        return np.empty(0), np.empty(0)
    probabilities = make_probability_grid(1 / count, min(MAX_KNOTS, 2 + int(0.7 * count**0.5)))
    candidates = np.r_[0, np.rint(count * probabilities).astype(int), count]
    cuts, members = [0], set()
    for start, end in pairwise(candidates.tolist()):
        members.update(series_index[order[start:end]].tolist())
        if len(members) >= min_group_size and end - cuts[-1] >= MIN_KNOT_ROWS:
            cuts, members = [*cuts, end], set()
    if len(cuts) == 1:
        return np.empty(0), np.empty(0)
    starts, sizes = np.array(cuts[:-1]), np.diff([*cuts[:-1], count])
    means = np.add.reduceat(values[order], starts) / sizes
    return means.clip(values.min(), values.max()), (starts + sizes / 2) / count

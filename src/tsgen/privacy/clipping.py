"""Training data in which one series has a bounded influence on any statistic."""

from dataclasses import replace

import numpy as np

from tsgen.data.constraints import round_to_resolution, snap_values
from tsgen.data.schema import Schema, infer_channel
from tsgen.data.series import Array, Series
from tsgen.privacy.labels import replace_rare_labels
from tsgen.privacy.schemas import restrict_channel
from tsgen.privacy.thresholds import (
    MIN_GROUP_SIZE,
    compute_shared_range,
    find_shared_values,
    get_min_group_size,
    is_too_sparse,
    sort_series_maxima,
)

TRIM_FRACTION = 0.25  # of the distance from an extreme to the next value
MAX_CODE_STEPS = 8  # a column that spans fewer steps of its resolution holds codes, such as a flag or a grade


def protect_series(series: Series, schema: Schema, for_sampling: bool, keep_tails: bool = False) -> Series:
    """The copy of `series` that a model may learn from if it can be saved.

    In a cohort, numbers are clipped to their shared range or moved to their shared levels. A smaller table has no
    shared range, so only a generator's data changes: see `trim_extremes`.

    `keep_tails` is for a model that computes shared ranges and levels itself, which would shrink a second time.
    Only the outermost series on each side is then clipped.
    """
    min_group_size = get_min_group_size(len(series))
    if min_group_size == 1 and not for_sampling:
        return series
    values, group_indices = series.values.copy(), schema.per_channel("group_index")
    for group_index in np.unique(group_indices):
        members = np.flatnonzero(group_indices == group_index)
        group = values[:, members]
        if schema.channels[group_index].kind != "categorical":
            # Duplicate channels are limited together, so that they stay equal.
            limited = _limit_values(
                np.fmax.reduce(group, axis=1), series.series_index, min_group_size, keep_tails
            )
            values[:, members] = np.where(np.isnan(group), np.nan, limited[:, None])
        elif for_sampling and min_group_size > 1:
            # The codec keeps a rare label only in a boolean or declared column. Samples must not contain it.
            is_rare = np.zeros(len(group), bool)
            for indicator in group.T:
                shared = find_shared_values(indicator, series.series_index, min_group_size)[0]
                is_rare |= ~np.isin(indicator, shared) & ~np.isnan(indicator)
            values[:, members] = replace_rare_labels(group, is_rare)
    if series.static_values is None:
        return replace(series, values=values)
    static = series.static_values.copy()
    for index in np.flatnonzero(np.array(schema.static_levels) == 0):
        static[:, index] = _limit_values(static[:, index], np.arange(len(series)), min_group_size, keep_tails)
    return replace(series, values=values, static_values=static)


def clip_to_shared_range(values: Array, series_index: Array, min_group_size: int) -> Array:
    """`values` within their shared range, or all NaN if too few series have any."""
    if min_group_size == 1:
        return values
    if is_too_sparse(series_index[~np.isnan(values)], min_group_size):
        return np.full(len(values), np.nan)
    return values.clip(*compute_shared_range(values, series_index, min_group_size))


def trim_extremes(values: Array, series_index: Array) -> Array:
    """Move the minimum and the maximum of a small table slightly inwards, so that no sample repeats them.

    Zero, codes, and a limit that recurs in several series, such as a humidity of 100, identify no
    individual and are kept.
    """
    observed, channel = ~np.isnan(values), infer_channel(values)
    distinct, step = np.unique(values[observed]), channel.resolution or 0.0
    if len(distinct) < (3 if channel.levels else 2) or channel.high - channel.low < MAX_CODE_STEPS * step:
        return values
    min_series = min(2, len(np.unique(series_index[observed])))
    min_rows = min(MIN_GROUP_SIZE, max(2, observed.sum() // 3))
    bounds = []
    for extreme, next_value in (distinct[:2], distinct[:-3:-1]):
        extreme_series = series_index[values == extreme]
        if extreme == 0 or (len(extreme_series) >= min_rows and len(np.unique(extreme_series)) >= min_series):
            bounds.append(extreme)
        elif channel.levels:
            bounds.append(next_value)
        else:
            distance = max(TRIM_FRACTION * abs(next_value - extreme), step)
            bounds.append(extreme + np.copysign(distance, next_value - extreme))
    return values.clip(*round_to_resolution(np.array(bounds), channel.resolution))


def _limit_values(values: Array, series_index: Array, min_group_size: int, keep_tails: bool) -> Array:
    if min_group_size == 1:
        return trim_extremes(values, series_index)
    if is_too_sparse(series_index[~np.isnan(values)], min_group_size):
        return np.full(len(values), np.nan)
    channel = infer_channel(values)
    if keep_tails:
        # Reflect the shared bound about the second extreme: the first stays outermost, at no real value.
        second_extremes = np.array(
            [-sort_series_maxima(-values, series_index)[-2], sort_series_maxima(values, series_index)[-2]]
        )
        margins = np.abs(second_extremes - compute_shared_range(values, series_index, min_group_size))
        return values.clip(*round_to_resolution(second_extremes + [-1, 1] * margins, channel.resolution))
    channel = restrict_channel(channel, values, series_index, min_group_size)
    clipped = values.clip(channel.low, channel.high)
    return np.where(np.isnan(values), np.nan, snap_values(clipped, channel)) if channel.levels else clipped

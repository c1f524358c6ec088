"""Schemas without the extremes and the levels that too few series hold."""

import numpy as np

from tsgen.data.constraints import round_to_resolution
from tsgen.data.schema import Channel, Schema
from tsgen.data.series import Array, Series
from tsgen.privacy.thresholds import (
    compute_shared_range,
    find_shared_levels,
    find_shared_values,
    get_min_group_size,
    is_too_sparse,
)


def has_shared_tail(channel: Channel, values: Array, series_index: Array, min_group_size: int) -> bool:
    """Whether a channel is a count whose rare levels a group of series has between them. It then keeps its range."""
    levels = find_shared_values(values, series_index, min_group_size)[0]
    if not channel.resolution or len(levels) < 2 or np.median(np.diff(levels)) > 1.5 * channel.resolution:
        return False
    return not is_too_sparse(
        series_index[~np.isin(values, levels) & ~np.isnan(values)], max(2, min_group_size)
    )


def restrict_channel(channel: Channel, values: Array, series_index: Array, min_group_size: int) -> Channel:
    """The channel with its shared levels, or else with its shared range."""
    if min_group_size == 1 or np.isnan(values).all():
        return channel
    if np.count_nonzero(np.bincount(series_index[~np.isnan(values)])) < min_group_size:
        return Channel(
            name=channel.name,
            kind=channel.kind,
            mean=0,
            scale=1,
            low=0,
            high=0,
            group_index=channel.group_index,
        )
    if channel.levels and (levels := find_shared_levels(values, series_index, min_group_size)) is not None:
        return channel.model_copy(
            update={"low": float(levels[0]), "high": float(levels[-1]), "levels": levels.tolist()}
        )
    bounds = np.array(compute_shared_range(values, series_index, min_group_size))
    low, high = round_to_resolution(bounds, channel.resolution).tolist()
    return channel.model_copy(update={"low": low, "high": high, "levels": None})


def restrict_schema(schema: Schema, series: Series) -> Schema:
    """The schema with `restrict_channel` applied to each channel."""
    min_group_size = get_min_group_size(len(series))
    channels = [
        restrict_channel(channel, values, series.series_index, min_group_size)
        for channel, values in zip(schema.channels, series.values.T, strict=True)
    ]
    return schema.model_copy(update={"channels": channels})


def remove_rare_levels(schema: Schema, series: Series) -> Schema:
    """Treat a discrete channel as continuous if it still has levels that too few series hold."""
    min_group_size, channels = get_min_group_size(len(series)), []
    for channel, values in zip(schema.channels, series.values.T, strict=True):
        if (
            channel.levels
            and find_shared_values(values, series.series_index, min_group_size)[0].tolist() != channel.levels
        ):
            channel = channel.model_copy(update={"levels": None})
        channels.append(channel)
    return schema.model_copy(update={"channels": channels})


def make_imputer_schema(schema: Schema, series: Series) -> Schema:
    """Keep only the signs of each range, and the shared levels. Imputation reads the rest from its input."""
    min_group_size, channels = get_min_group_size(len(series)), []
    for channel, values in zip(schema.channels, series.values.T, strict=True):
        if channel.kind != "categorical" and channel.low < channel.high:
            levels = channel.levels
            if levels and min_group_size > 1:
                levels = find_shared_values(values, series.series_index, min_group_size)[0].tolist() or None
            signs = {"low": -channel.scale * (channel.low < 0), "high": channel.scale * (channel.high > 0)}
            channel = channel.model_copy(update={"levels": levels, **signs})
        channels.append(channel)
    return schema.model_copy(update={"channels": channels})

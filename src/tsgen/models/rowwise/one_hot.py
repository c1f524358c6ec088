"""Conversion between one-hot channels, used outside the model, and one column of codes, used inside it."""

from dataclasses import replace

import numpy as np

from tsgen.data.schema import Channel, Schema, infer_channel
from tsgen.data.series import Array, Series


def get_channel_groups(schema: Schema) -> list[list[int]]:
    """Return the channel indices of each column."""
    members: dict[int, list[int]] = {}
    for index, channel in enumerate(schema.channels):
        members.setdefault(channel.group_index if channel.kind == "categorical" else index, []).append(index)
    return list(members.values())


def channels_to_codes(values: Array, schema: Schema) -> Array:
    columns = np.empty((len(values), len(channel_groups := get_channel_groups(schema))))
    for index, group in enumerate(channel_groups):
        first_channel = values[:, group[0]]
        columns[:, index] = (
            first_channel if len(group) == 1 else values[:, group].argmax(1) + 0 * first_channel
        )
    return columns


def codes_to_channels(series: Series, schema: Schema) -> Series:
    values = np.empty((len(series.values), schema.width))
    for group, codes in zip(get_channel_groups(schema), series.values.T[..., None], strict=True):
        values[:, group] = codes if len(group) == 1 else (codes == np.arange(len(group))) + 0 * codes
    return replace(series, values=values)


def describe_columns(columns: Array, categorical: list[bool]) -> list[Channel]:
    return [
        infer_channel(column).model_copy(update={"kind": "categorical"} if is_categorical else {})
        for column, is_categorical in zip(columns.T, categorical, strict=True)
    ]

"""Projection of model output onto the constraints that the schema records."""

import numpy as np

from tsgen.data.schema import MAX_DECIMALS, MAX_LEVELS, Channel, Schema
from tsgen.data.series import Array, Series

ROWS_PER_CHUNK = 200_000


def constrain_samples(values: Array, schema: Schema) -> Array:
    """Clip (..., C) samples to the observed range, snap them to levels, and equalize duplicate channels."""
    return _apply_constraints(values.clip(schema.per_channel("low"), schema.per_channel("high")), schema)


def apply_constraints_in_place(values: Array, series: Series, schema: Schema, past_only: bool) -> Array:
    """Apply `constrain_imputed` to (R, C) imputed `values` in place, in chunks of `ROWS_PER_CHUNK` rows."""
    known = series.values
    order = np.argsort(series.causal_times, kind="stable") if past_only else np.arange(len(known))
    reference_values = known[:0] if past_only else known
    schema = schema.model_copy(
        update={"channels": list(map(_add_observed_levels, schema.channels, reference_values.T, strict=True))}
    )
    low, high = (
        bound.reduce(reference_values, initial=np.nan, keepdims=True) for bound in (np.fmin, np.fmax)
    )
    for rows in np.split(order, range(ROWS_PER_CHUNK, len(order), ROWS_PER_CHUNK)):
        if past_only:  # each row uses the range observed up to its time
            low = np.fmin(low[-1], np.fmin.accumulate(known[rows]))
            high = np.fmax(high[-1], np.fmax.accumulate(known[rows]))
        values[rows] = constrain_imputed(values[rows], known[rows], schema, (low, high))
    return values


def _add_observed_levels(channel: Channel, values: Array) -> Channel:
    """Add the levels in `values`: the input table may have levels that the model did not save."""
    if channel.levels is None or channel.kind == "categorical":
        return channel
    levels = np.union1d(channel.levels, values[~np.isin(values, channel.levels) & ~np.isnan(values)])
    return channel.model_copy(update={"levels": levels.tolist() if len(levels) <= MAX_LEVELS else None})


def constrain_imputed(values: Array, known: Array, schema: Schema, ranges: tuple[Array, Array]) -> Array:
    """Like `constrain_samples`, but a value may exceed the range if it keeps its channel's sign.

    `known` holds the observed cells and NaN elsewhere. `ranges` holds each channel's minimum and
    maximum in the input data, which may exceed the range of the training data.
    """
    low, high = np.fmin(schema.per_channel("low"), ranges[0]), np.fmax(schema.per_channel("high"), ranges[1])
    floor = np.where(low == high, low, np.where(low >= 0, 0, -np.inf))
    ceiling = np.where(low == high, high, np.where(high <= 0, 0, np.inf))
    imputed = _apply_constraints(values.clip(floor, ceiling), schema)
    for members in _find_channel_groups(schema):
        if schema.channels[members[0]].kind != "categorical":
            observed_value = np.fmax.reduce(known[..., members], axis=-1, keepdims=True)
            imputed[..., members] = np.where(np.isnan(observed_value), imputed[..., members], observed_value)
    return imputed


def _apply_constraints(values: Array, schema: Schema) -> Array:
    for members in _find_channel_groups(schema):
        if schema.channels[members[0]].kind == "categorical":
            values[..., members] = np.eye(len(members))[values[..., members].argmax(-1)]
        else:
            values[..., members] = values[..., members[:1]]
    for c, channel in enumerate(schema.channels):
        values[..., c] = snap_values(values[..., c], channel)
    return values


def _find_channel_groups(schema: Schema) -> list[Array]:
    group_indices = schema.per_channel("group_index")
    groups = (np.flatnonzero(group_indices == group_index) for group_index in np.unique(group_indices))
    return [members for members in groups if len(members) > 1]


def snap_values(values: Array, channel: Channel) -> Array:
    if channel.levels is not None and len(channel.levels) > 1:
        levels = np.array(channel.levels)
        return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
    return round_to_resolution(values, channel.resolution)


def round_to_resolution(values: Array, resolution: float | None) -> Array:
    if resolution is None:
        return values
    multiples = np.rint(values / resolution) * resolution + 0.0  # no negative zero
    return multiples.round(MAX_DECIMALS) if resolution % 1 else multiples

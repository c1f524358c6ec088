"""Writing of imputed values into a table's missing cells. No other cell changes."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import is_text
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.codes.imputation import impute_codes
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.io.dtypes import make_missing_column, overwrite_cells
from tsgen.tables.io.imputed_frame import (
    FLAG_SUFFIX,
    HIGH_SUFFIX,
    LOW_SUFFIX,
    UNVALIDATED_SUFFIX,
    ImputedFrame,
)
from tsgen.tables.value_store import ValueStore


def decode_imputed_values(
    codec: Codec, encoded: EncodedTable, channels: Array, rng: np.random.Generator | None = None
) -> ValueStore:
    """Decode the complete (R, C) `channels` to point estimates, or to one sample if `rng` is given."""
    known, starts = encoded.parsed.store, {}
    static_values = () if encoded.series.static_values is None else encoded.series.static_values.T
    for index, (column, start) in enumerate(zip(codec.start_columns, static_values, strict=True)):
        typical_value = codec.static_copula.get_typical_value(
            index, len(column.levels) if isinstance(column, CategoryColumn) else 0
        )
        estimates = (
            typical_value
            if rng is None
            else codec.static_copula.marginals[index].get_quantiles(rng.random(len(start)))
        )
        if isinstance(column, CategoryColumn):  # a suppressed rare label cannot be written
            estimates = np.where(estimates < len(column.levels), estimates, typical_value)
        # With `past_only`, it is unknown until a series ends that its static value is never observed.
        starts[column.name] = (
            start if column.static and known.past_only else np.where(np.isnan(start), estimates, start)
        )
    values = codec.decode_missing_values(channels, starts, replace(known, rng=rng), encoded.rules)
    impute_codes(values, encoded.normalized, encoded.rules)
    return values


def decode_interval(
    column: Column, codec: Codec, encoded: EncodedTable, values: ValueStore, bounds: Array
) -> tuple[Array, Array]:
    """Return the lower and upper bounds of `column`, from the (2, R, C) channel `bounds`."""
    known, point_estimate = encoded.parsed.store, values[column.name]
    context = replace(values, values=values.values | {column.name: known[column.name]})
    low, high = bounds[:, :, codec.channel_slices[column.name]]
    low, high = column.decode_interval(low, high, point_estimate, context)
    if (interval := values.intervals.get(column.name)) is not None:
        low, high = np.where(np.isnan(interval), [low, high], interval)
    if column.scale:
        low, high = encoded.rules.clip_interval(column.name, low, high, known)
        low, high = np.fmin(low, point_estimate), np.fmax(high, point_estimate)
    deduced, tolerance = ~values.free[column.name], encoded.rules.get_deduction_error(column.name, known)
    return np.where(deduced, column.conform_values(point_estimate - tolerance), low), np.where(
        deduced, column.conform_values(point_estimate + tolerance), high
    )


def write_imputed_cells(
    codec: Codec,
    encoded: EncodedTable,
    values: ValueStore,
    bounds: Array | None = None,
    flags: bool = False,
    filter_gaps: Callable[[Array], Array] = lambda gaps: gaps,
    unvalidated: Mapping[str, Array] | None = None,
) -> ImputedFrame:
    """Return the cells of the normalized table, with the imputed values.

    `filter_gaps` maps a column's missingness mask to the cells to impute. If `bounds` is None, `values` is
    emptied, so that a large table is not in memory as both numbers and text. With `flags`, each mask in
    `unvalidated` is written as another flag.
    """
    normalized, parsed = encoded.normalized, encoded.parsed
    rows = normalized.rows
    decimal = normalized.cells.decimal
    frame = normalized.cells.table.frame.copy(deep=False)
    imputed_masks, extras = {}, {}
    for column in (column for column in values.columns.values() if column.name in parsed.missing):
        name, cells = column.name, frame[column.name]
        gaps = parsed.missing[name] if column.static else filter_gaps(parsed.missing[name])
        gaps = gaps & ~values.get_inapplicable_mask(name)
        donor_rows = parsed.donor_rows.get(name, np.broadcast_to(-1, len(rows)))
        copied, estimated = gaps & (donor_rows >= 0), gaps & (donor_rows < 0) & np.isfinite(values[name])
        frame[name] = overwrite_cells(cells, rows.order[copied], cells.iloc[rows.order[donor_rows[copied]]])
        frame[name] = _write_values(
            frame[name], rows.order[estimated], column, values[name][estimated], decimal
        )
        imputed_masks[name] = np.zeros(len(frame), bool)
        imputed_masks[name][rows.order[copied | estimated]] = True
        if flags and (column.is_modelled or imputed_masks[name].any()):
            extras[name + FLAG_SUFFIX] = imputed_masks[name]
        if flags and unvalidated and name in unvalidated:
            extras[name + UNVALIDATED_SUFFIX] = np.zeros(len(frame), bool)
            extras[name + UNVALIDATED_SUFFIX][rows.order] = unvalidated[name] & estimated
        if bounds is not None and column.has_intervals and column.channel_names:
            for suffix, bound in zip(
                (LOW_SUFFIX, HIGH_SUFFIX),
                decode_interval(column, codec, encoded, values, bounds),
                strict=True,
            ):
                empty = make_missing_column(str(cells.dtype), len(frame))
                extras[name + suffix] = _write_values(
                    empty, rows.order[estimated], column, bound[estimated], decimal
                )
        if bounds is None:
            del values.values[name]
    return ImputedFrame(
        frame,
        imputed_masks,
        pd.DataFrame(extras, frame.index),
        [FLAG_SUFFIX] * flags
        + [UNVALIDATED_SUFFIX] * bool(flags and unvalidated)
        + [LOW_SUFFIX, HIGH_SUFFIX] * (bounds is not None),
    )


def _write_values(target: pd.Series, rows: Array, column: Column, values: Array, decimal: str) -> pd.Series:
    if not len(rows):
        return target
    return overwrite_cells(
        target, rows, column.format_values(values, decimal if is_text(target.dtype) else None)
    )

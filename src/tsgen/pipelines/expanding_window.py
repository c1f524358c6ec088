"""Causal imputation without a saved model: the codec and the model are refitted on an expanding window.

A row is imputed by the fit at the last cut-off at or before its time. The cut-offs depend only on earlier rows.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.pipelines.carry_forward import carry_numbers_forward
from tsgen.pipelines.fit import create_transient_fitter, fit_codec, fit_pipeline
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.impute import ImputeOptions, impute_frames
from tsgen.tables.codec import Codec
from tsgen.tables.history import find_filled_cells
from tsgen.tables.io.dtypes import overwrite_cells
from tsgen.tables.io.imputed_frame import FLAG_SUFFIX, HIGH_SUFFIX, LOW_SUFFIX, ImputedFrame
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.table import log

FIRST_CUTOFF_ROWS = 4
# A fit's cost grows as about rows ** 0.6, so all fits together cost up to twice as much as one.
GROWTH_FACTOR = 3


class _Stage(NamedTuple):
    """Masks of the sorted rows that one fit trains on, reads and imputes."""

    is_training: Array
    is_context: Array
    is_current: Array


def impute_with_expanding_window(
    codec: Codec,
    normalized: NormalizedTable,
    is_target: Array,
    options: TableOptions,
    fit_options: FitOptions,
    impute_options: ImputeOptions,
    seed: int,
) -> list[ImputedFrame]:
    """Impute the sorted rows in `is_target`. `codec` has seen the whole table, so only its time axis is used."""
    cells, rows = normalized.cells, normalized.rows
    if cells.table.format.kind != "array":  # the layout is already resolved
        day_first = normalized.time_format.day_first if normalized.time_format else None
        keys = {"id": cells.options.id, "time": cells.options.time, "day_first": day_first}
        options = cells.options.replace(**keys, variable=None, value=None, wide=False, decimal=cells.decimal)
    names = [name for name in cells.table.frame if name not in (*cells.options.keys, *cells.options.ignore)]
    has_gap = is_target & ~np.all([find_filled_cells(cells, name) for name in names], 0)[rows.order]
    stages = list(_iter_stages(normalized))
    if impute_options.report and not stages:
        raise TsgenError(f"{normalized.table.name} has too few rows for a --report with --past-only.")
    # The last stage is always fitted, for its held-out error and its flag and interval columns.
    stages = [stage for stage in stages[:-1] if (stage.is_current & has_gap).any()] + stages[-1:]
    training_row_count = sum(stage.is_training.sum() for stage in stages)
    log.info(
        f"With --past-only, the model is fitted at {len(stages)} cut-offs, and each fit fills the rows up to the next."
    )
    parts: list[list[tuple[Array, ImputedFrame]]] = [[] for _ in range(impute_options.draws or 1)]
    unmodelled = {name: is_target.copy() for name in names}
    for stage in stages:
        (is_training, is_context, is_current), is_last = stage, stage is stages[-1]
        budget = fit_options.budget and fit_options.budget * float(is_training.sum() / training_row_count)
        training_table, table = (
            cells.table.with_frame(cells.table.frame.iloc[rows.order[mask]])
            for mask in (is_training, is_context)
        )
        fitter = create_transient_fitter(fit_options.replace(budget=budget), impute_options)
        try:
            with _suppress_log():
                stage_codec, training = fit_codec(fitter, training_table, options, protect=False)
                pipeline = fit_pipeline(fitter, stage_codec, training, False, impute_options)
                encoded = stage_codec.encode(table, past_only=True)
            is_stage_target = (is_current & is_target)[is_context]
            stage_options = impute_options.model_copy(update={} if is_last else {"report": None})
            with _suppress_log(logging.NOTSET if is_last else logging.WARNING):
                frames = impute_frames(
                    pipeline, encoded, is_stage_target[encoded.normalized.rows.order], stage_options, seed
                )
        except TsgenError as error:  # for example, no column has a value yet
            if is_last:
                log.warning(f"The last fit failed, so its rows get the last value instead. {error}")
            continue
        for draw_parts, frame in zip(parts, frames, strict=True):
            draw_parts.append((rows.order[is_current & is_target], frame.select_rows(is_stage_target)))
        for column in stage_codec.columns:
            if column.name in unmodelled and column.has_values:
                unmodelled[column.name] &= ~is_current
    base = carry_numbers_forward(codec, normalized, unmodelled, impute_options)
    return [_merge_stages(base, draw_parts, impute_options) for draw_parts in parts]


def _iter_stages(normalized: NormalizedTable) -> Iterator[_Stage]:
    rows = normalized.rows
    # An array's later series may be later windows of one series, so they are cut off like later times.
    series_keys = rows.series_index * (normalized.table.format.kind == "array")
    for first_series, next_series in pairwise(_find_cutoffs(series_keys, 1)):
        for first_tick, next_tick in pairwise(_find_cutoffs(rows.ticks[series_keys == 0], FIRST_CUTOFF_ROWS)):
            is_context = (series_keys < next_series) & (rows.ticks < next_tick)
            yield _Stage(
                (series_keys <= first_series) & (rows.ticks <= first_tick),
                is_context,
                is_context & (series_keys >= first_series) & (rows.ticks >= first_tick),
            )


def _find_cutoffs(keys: Array, row_count: int) -> list[float]:
    """Return the key of row number `row_count`, each key at which the row count has grown again, and infinity."""
    keys, cutoffs = np.sort(keys), []
    while row_count <= len(keys):
        cutoffs.append(keys[row_count - 1])
        # A fit to the first time alone has seen no change, so it is replaced at the next time.
        is_first = cutoffs[-1] == keys[0]
        row_count = keys.searchsorted(cutoffs[-1], "right") * (1 if is_first else GROWTH_FACTOR) + is_first
    return [*cutoffs, np.inf]


def _merge_stages(
    base: ImputedFrame, parts: list[tuple[Array, ImputedFrame]], impute_options: ImputeOptions
) -> ImputedFrame:
    """Copy each part's imputed cells and extra columns to its row indices in `base`."""
    frame, flags = base.frame.copy(deep=False), {name: mask.copy() for name, mask in base.flags.items()}
    for indices, part in parts:
        for name, mask in part.flags.items():
            frame[name] = overwrite_cells(frame[name], indices[mask], part.frame[name][mask])
            flags[name][indices[mask]] = True
    stage_extras = [part.extras.set_axis(indices) for indices, part in parts[::-1]]
    extras = pd.concat(stage_extras or [frame.iloc[:0, :0]]).reindex(frame.index)
    for name in {name for part in stage_extras for name in part.select_dtypes(bool)}:
        extras[name] = extras[name].fillna(False).astype(bool)
    for name, mask in flags.items() if impute_options.flags else ():
        if mask.any() or name + FLAG_SUFFIX in extras:
            extras[name + FLAG_SUFFIX] = mask
    suffixes = [FLAG_SUFFIX] * impute_options.flags + [LOW_SUFFIX, HIGH_SUFFIX] * impute_options.intervals
    suffixes = list(
        dict.fromkeys([*(suffix for _, part in parts[::-1] for suffix in part.suffixes), *suffixes])
    )
    return replace(base, frame=frame, flags=flags, extras=extras, suffixes=suffixes)


@contextmanager
def _suppress_log(max_level: int = logging.WARNING) -> Iterator[None]:
    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno > max_level

    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)

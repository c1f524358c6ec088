"""One imputation from input to output: the history, the added rows, the fit if any, and the output layout."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.pipelines.expanding_window import impute_with_expanding_window
from tsgen.pipelines.fit import create_transient_fitter, fit_codec, fit_pipeline
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.impute import ImputeOptions, impute_frames
from tsgen.tables.codec import Codec
from tsgen.tables.history import CombinedTable, find_distant_rows, find_superseded_rows, restore_dtypes
from tsgen.tables.io.dtypes import convert_numeric_columns
from tsgen.tables.io.imputed_frame import FLAG_SUFFIX, HIGH_SUFFIX, ImputedFrame
from tsgen.tables.normalize import NormalizedTable, is_wide_table, normalize_table
from tsgen.tables.options import TableOptions
from tsgen.tables.output_layout import build_output_table, check_draws
from tsgen.tables.table import Table, log
from tsgen.tables.time.missing_rows import add_missing_rows

type SizeValidator = Callable[[Table, int], None]  # receives the input table and the output's row count


@dataclass(frozen=True)
class OutputTable:
    table: Table
    codec: Codec
    decimal: str

    @property
    def label_columns(self) -> set[str]:
        return self.codec.label_columns

    def convert_numbers(self) -> Table:
        """Return the table, with numeric dtypes for the quantities that were read as text."""
        return convert_numeric_columns(self.table, self.decimal, self.label_columns)


@dataclass(frozen=True)
class _PreparedJob:
    codec: Codec
    combined: CombinedTable
    normalized: NormalizedTable
    # Receives `normalized` with any added rows, and a mask of its sorted rows to impute.
    impute_rows: Callable[[NormalizedTable, Array], list[ImputedFrame]]


def run_imputation(
    imputer: FittedPipeline | FitOptions,
    table: Table,
    history: Table | None,
    options: TableOptions,
    impute_options: ImputeOptions,
    seed: int,
    validate_size: SizeValidator = lambda table, row_count: None,
) -> OutputTable:
    """Impute `table` with a fitted pipeline, or with a model that is fitted to `history` and `table`."""
    job = (
        _prepare_saved_model(imputer, table, history, options, impute_options, seed)
        if isinstance(imputer, FittedPipeline)
        else _prepare_transient_model(imputer, table, history, options, impute_options, seed)
    )
    codec, normalized, history_row_count = job.codec, job.normalized, job.combined.history_row_count
    impute_options.parse_max_gap(codec)  # an invalid value must fail before the fit
    if impute_options.add_rows:
        normalized = add_missing_rows(normalized, codec.time_axis, impute_options.start, impute_options.end)
    is_output = _find_output_rows(job.combined, job.normalized, normalized)
    row_count = len(normalized.table.frame) - history_row_count
    check_draws(table, row_count, impute_options.draws)
    extended_row_count = is_output.sum() * (len(normalized.shape.variable_names) if normalized.shape else 1)
    validate_size(
        table, (extended_row_count if impute_options.add_rows else row_count) * (impute_options.draws or 1)
    )
    if extra_names := _get_extra_column_names(codec, table, impute_options):
        validate_size(table.with_frame(pd.DataFrame(0, [0], extra_names)), 1)  # Stata limits a name's length

    frames = job.impute_rows(normalized, is_output[normalized.rows.order])
    output, imputed_count = build_output_table(
        codec,
        normalized,
        frames,
        is_output,
        history_row_count,
        impute_options.add_rows,
        bool(impute_options.draws),
    )
    if not table.structure:  # linked tables report one count for each table
        _log_counts(codec, impute_options, imputed_count, len(output.frame) // len(frames) - row_count)
    return OutputTable(restore_dtypes(output, table) if history else output, codec, normalized.cells.decimal)


def _prepare_saved_model(
    pipeline: FittedPipeline,
    table: Table,
    history: Table | None,
    options: TableOptions,
    impute_options: ImputeOptions,
    seed: int,
) -> _PreparedJob:
    pipeline.check_table(table)
    if "past_only" not in impute_options.model_fields_set:
        impute_options = impute_options.model_copy(update={"past_only": pipeline.is_causal})
    codec = pipeline.codec

    def impute_rows(normalized: NormalizedTable, is_target: Array) -> list[ImputedFrame]:
        target = codec.encode_normalized(normalized, options, impute_options.past_only)
        return impute_frames(pipeline, target, is_target, impute_options, seed)

    return _PreparedJob(
        codec, *_normalize_with_history(table, history, options, impute_options, codec), impute_rows
    )


def _prepare_transient_model(
    fit_options: FitOptions,
    table: Table,
    history: Table | None,
    options: TableOptions,
    impute_options: ImputeOptions,
    seed: int,
) -> _PreparedJob:
    """Fit the codec. The model is fitted by `impute_rows`, after the output has been validated."""
    fitter, combined = create_transient_fitter(fit_options, impute_options), CombinedTable(table)
    if history:
        combined, _ = _normalize_with_history(table, history, options, impute_options, None)
    codec, encoded = fit_codec(fitter, combined.table, options, protect=False)

    def impute_rows(normalized: NormalizedTable, is_target: Array) -> list[ImputedFrame]:
        if impute_options.past_only:
            return impute_with_expanding_window(
                codec, normalized, is_target, options, fit_options, impute_options, seed
            )
        target = encoded if normalized is encoded.normalized else codec.encode_normalized(normalized)
        pipeline = fit_pipeline(fitter, codec, encoded, False, impute_options)
        return impute_frames(pipeline, target, is_target, impute_options, seed)

    return _PreparedJob(codec, combined, encoded.normalized, impute_rows)


def _get_extra_column_names(codec: Codec, table: Table, impute_options: ImputeOptions) -> list[str]:
    """Return the longest names that `flags` and `intervals` add to `table`."""
    suffixes = [FLAG_SUFFIX] * impute_options.flags + [HIGH_SUFFIX] * impute_options.intervals
    names = [column.name for column in codec.varying_columns if column.name in table.frame]
    return [name + suffix for name in names for suffix in suffixes]


def _log_counts(codec: Codec, impute_options: ImputeOptions, cell_count: int, added_row_count: int) -> None:
    message = f"Filled {cell_count:,} cells"
    if added_row_count:
        message += f", and added {added_row_count:,} rows"
    if impute_options.draws:
        message += f", in each of {impute_options.draws} draws"
    if codec.options.variable and not impute_options.add_rows:
        message += ". --add-rows would also add a row for every reading that is absent"
    log.info(f"{message}.")


def _normalize_with_history(
    table: Table,
    history: Table | None,
    options: TableOptions,
    impute_options: ImputeOptions,
    codec: Codec | None,
) -> tuple[CombinedTable, NormalizedTable]:
    """Drop the history rows that `table` repeats, and with a saved `codec` those that are too old to matter."""

    def normalize(combined: CombinedTable) -> NormalizedTable:
        if codec:
            return codec.normalize(combined.table, options, impute_options.past_only)
        return normalize_table(combined.table, options)

    if history and (codec.options.wide if codec else is_wide_table(history, options)):
        combined = CombinedTable.from_wide_tables(history, table, options)
        return combined, normalize(combined)
    combined = CombinedTable.from_tables(history, table, table, options) if history else CombinedTable(table)
    normalized = normalize(combined)
    if not history:
        return combined, normalized
    is_new = combined.find_new_rows(normalized)[normalized.rows.order]
    is_dropped = find_superseded_rows(normalized, is_new)
    if codec:
        learned = (column.name for column in codec.varying_columns + codec.start_columns)
        is_dropped |= find_distant_rows(
            normalized, is_new, [name for name in learned if name in normalized.cells.table.frame]
        )
    if is_dropped.any():
        normalized = normalize(combined := combined.drop_rows(normalized, is_dropped))
    return combined, normalized


def _find_output_rows(combined: CombinedTable, source: NormalizedTable, extended: NormalizedTable) -> Array:
    """Return a mask of the rows of `extended.cells` that are new, or added outside the history's time range."""
    is_output, rows = combined.find_new_rows(extended), extended.rows
    is_new, is_added = is_output[rows.order], rows.order >= len(source.cells.table.frame)
    if combined.history_row_count and is_added.any():
        # The first new time also counts, because series that start at different times share no history range.
        is_covered = (rows.ticks <= rows.ticks[~is_new].max(initial=-np.inf)) & (
            rows.ticks < rows.ticks[is_new & ~is_added].min(initial=np.inf)
        )
        is_output[rows.order[is_added & (is_covered | (rows.find_next(~is_new) >= 0))]] = False
    return is_output

"""Model fitting on a table. Imports are lazy, so that imputing a small table starts quickly."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final

import numpy as np

from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.holiday_levels import HolidayLevels
from tsgen.models.protocols import Capability, Task
from tsgen.pipelines.backtest import select_backtest_rows
from tsgen.pipelines.fit_options import DEFAULT_MODELS, WINDOW_MODELS, FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.fitters import Fitter, check_device, create_fitter
from tsgen.pipelines.impute import ImputeOptions
from tsgen.pipelines.meter_intervals import fit_meter_slopes, hide_clipped_meters
from tsgen.pipelines.point_estimates import fit_mean_regressions
from tsgen.pipelines.sample import fit_sample_corrections
from tsgen.privacy.clipping import protect_series
from tsgen.privacy.disclosure import describe_disclosure
from tsgen.privacy.thresholds import is_cohort
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.summary import format_summary
from tsgen.tables.table import Table, log
from tsgen.tables.unobserved_series import find_level_columns

IMPUTER_BUDGET_FRACTION = 0.3  # when a generator is fitted too
FIT_BUDGET_FRACTION = 0.85  # when the table is imputed afterwards
# Linked tables are mostly fitted for their samples, and their interleaved rows have no outages to calibrate.
LINKED_IMPUTER_OVERRIDES = "model.effort=0.2", "model.calibrate_draws=false"
MAX_COHORT_HISTORY_ROWS, MAX_NON_COHORT_HISTORY_ROWS = 200, 96  # exclusive bounds on the median length


def fit_models(fit_options: FitOptions, table: Table, options: TableOptions) -> list[FittedPipeline]:
    """Fit the requested model, or for `model=auto` an imputer and a generator."""
    return fit_models_by_task(fit_options, lambda task: (table, options))


def fit_models_by_task(
    fit_options: FitOptions, get_input: Callable[[Task], tuple[Table, TableOptions]]
) -> list[FittedPipeline]:
    """Like `fit_models`, for an input that depends on each model's task."""
    fit_options, start_time = fit_options.resolve_model("sample"), time.perf_counter()
    if fit_options.model != "auto":
        fitter = create_fitter(fit_options, "sample")
        return [_fit_table(fitter, *get_input(fitter.task))]
    table, options = get_input("fill")
    name, default_name = "", DEFAULT_MODELS["sample"]

    def select_generator(codec: Codec, encoded: EncodedTable) -> None:
        """Validate the generator's options before the imputer is fitted."""
        nonlocal name
        name = (
            default_name
            if table.structure or _has_short_histories(codec, encoded)
            else WINDOW_MODELS["sample"]
        )
        if name != default_name and (unused_keys := list(fit_options.get_settings(default_name))):
            raise TsgenError(
                f"model.{unused_keys[0]} is for {default_name}, but this table suits {name}. Pass --model {default_name}."
            )
        check_device(fit_options.select_model(name))

    budget = fit_options.budget and IMPUTER_BUDGET_FRACTION * fit_options.budget
    imputer_options = fit_options.select_model(DEFAULT_MODELS["fill"]).replace(budget=budget, device="auto")
    if table.structure:
        imputer_options = imputer_options.replace(
            overrides=[*LINKED_IMPUTER_OVERRIDES, *imputer_options.overrides]
        )
    imputer = _fit_table(create_fitter(imputer_options, "fill"), table, options, select_generator)
    log.info(f"Gaps are filled by {imputer_options.model}, and samples are made by {name}.")
    fitter = create_fitter(fit_options.select_model(name).replace(past_only=False), "sample", start_time)
    return [imputer, _fit_table(fitter, *get_input("sample"), describe=False)]


def fit_imputer(fit_options: FitOptions, table: Table, options: TableOptions) -> FittedPipeline:
    """Fit the model that `create_transient_fitter` selects, but on privacy-protected data, so that it may be saved."""
    return _fit_table(create_fitter(fit_options.resolve_model("fill"), "fill"), table, options)


def create_transient_fitter(fit_options: FitOptions, impute_options: ImputeOptions) -> Fitter:
    """Return the fitter of an imputer for one table, which may be fitted with `protect=False`."""
    fit_options = fit_options.resolve_model("fill")
    fitter = create_fitter(fit_options, "fill")
    impute_options.check_model(fit_options.model, fitter.capabilities)
    if Capability.CAUSAL in fitter.capabilities:
        overrides = [
            f"model.both_directions={fit_options.past_only != impute_options.past_only}",
            f"model.calibrate_draws={bool(impute_options.draws or impute_options.report)}",
            *fit_options.overrides,
        ]
        budget = fit_options.budget and FIT_BUDGET_FRACTION * fit_options.budget
        fitter = create_fitter(fit_options.replace(budget=budget, overrides=overrides), "fill")
    return fitter


def _fit_table(
    fitter: Fitter,
    table: Table,
    options: TableOptions,
    validate: Callable[[Codec, EncodedTable], None] = lambda codec, encoded: None,
    describe: bool = True,
) -> FittedPipeline:
    codec, encoded = fit_codec(fitter, table, options, describe)
    validate(codec, encoded)
    return fit_pipeline(fitter, codec, encoded)


def fit_codec(
    fitter: Fitter, table: Table, options: TableOptions, describe: bool = True, protect: bool = True
) -> tuple[Codec, EncodedTable]:
    interpolates = fitter.task == "fill" and Capability.INTERPOLATES in fitter.capabilities
    task: Final = "interpolate" if interpolates else fitter.task
    codec, encoded = Codec.fit(
        table, options, task, fitter.past_only, protect, keep_eventless=task == "sample"
    )
    if describe:
        log.info("\n".join(format_summary(codec, encoded)))
        if empty_columns := [c.name or "(unnamed)" for c in codec.columns if c.kind == "empty"]:
            log.warning(f"No values, so left empty: {', '.join(empty_columns)}.")
        if sparse_columns := [column.name for column in codec.columns if column.kind == "sparse"]:
            log.warning(
                f"Too few series have values in {', '.join(sparse_columns)} for a saved model to learn them. Gaps there are "
                "interpolated, and samples leave them empty. `tsgen impute` without a saved model learns from them."
            )
    if fitter.task == "sample" and (warning := describe_disclosure(codec.series_count)):
        log.warning(warning)
    return codec, encoded


def fit_pipeline(
    fitter: Fitter,
    codec: Codec,
    encoded: EncodedTable,
    protect: bool = True,
    impute_options: ImputeOptions | None = None,
) -> FittedPipeline:
    """With `protect=False`, the model learns from the real extremes and rare labels, so it must never be saved.

    With `impute_options`, only the calibrations that they need are fitted.
    """
    series = (
        encoded.series if Capability.CANDIDATES in fitter.capabilities else encoded.series.drop_eventless()
    )
    if protect:
        keep_tails = Capability.CLIPS_TAILS in fitter.capabilities
        series = protect_series(series, codec.infer_schema(series), fitter.task == "sample", keep_tails)
    if fitter.task == "sample":
        pipeline = _fit_generator(fitter, codec, encoded, series)
    else:
        pipeline = _calibrate_on_outages(fitter.fit(codec, series), encoded, series, impute_options)
    if pipeline.held_out and protect:  # otherwise `impute_table` prints it, for the gaps that it fills
        log.info(pipeline.held_out.format_description())
    return replace(pipeline, past_only=fitter.past_only, level_columns=find_level_columns(codec, encoded))


def _fit_generator(fitter: Fitter, codec: Codec, encoded: EncodedTable, series: Series) -> FittedPipeline:
    """Fit the generator to ordinary days, and the corrections that `sample_table` applies to its output."""
    if holiday_levels := HolidayLevels.fit(series, codec.infer_schema(series)):
        series = holiday_levels.remove_effects(series)
    if Capability.HISTORIES in fitter.capabilities:
        series = replace(series, closed_times=codec.time_axis.list_closed_ticks(series.times, 0, codec.zone))
    pipeline = replace(fitter.fit(codec, series), holiday_levels=holiday_levels)
    return fit_sample_corrections(pipeline, encoded.parsed.store, series)


def _calibrate_on_outages(
    pipeline: FittedPipeline, encoded: EncodedTable, series: Series, options: ImputeOptions | None
) -> FittedPipeline:
    """Add the means of amounts and the intervals of meters, from outages that are cut into the training `series`."""
    model, codec, record = pipeline.model, pipeline.codec, pipeline.held_out
    if record is None:
        return pipeline
    series, store = select_backtest_rows(series, hide_clipped_meters(codec, encoded, series))
    changes: dict[str, object] = {}
    if options is None or (options.point != "median" and (options.report or not options.draws)):
        changes["mean_regressions"] = [
            regression
            for past_only in (False, True)
            if past_only == record.past_only or model.get_held_out_errors(past_only) is not None
            for regression in fit_mean_regressions(model, codec, series, past_only)
        ]
    if options is None or options.intervals or options.report:
        changes["meter_slopes"] = fit_meter_slopes(model, codec, series, store, record.past_only)
    return replace(pipeline, held_out=record.model_copy(update=changes))


def _has_short_histories(codec: Codec, encoded: EncodedTable) -> bool:
    """Return False for long regular series and for arrays of windows, which suit a window model."""
    series = encoded.series
    has_many_series, median_length = is_cohort(len(series)), np.median(series.lengths)
    is_short_or_irregular = (
        median_length < MAX_COHORT_HISTORY_ROWS or not codec.time_axis.regular
        if has_many_series
        else median_length < MAX_NON_COHORT_HISTORY_ROWS
    )
    return is_short_or_irregular and codec.table_format.kind != "array"

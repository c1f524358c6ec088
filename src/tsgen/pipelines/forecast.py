"""Forecasting: rows are appended to each series, and imputed causally."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.models.forecasting.model import DirectForecaster
from tsgen.models.protocols import Capability
from tsgen.pipelines.fit import create_transient_fitter, fit_codec, fit_pipeline
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.imputation_job import OutputTable, SizeValidator
from tsgen.pipelines.impute import ImputeOptions, impute_frames
from tsgen.pipelines.validation_error import HeldOutRecord
from tsgen.settings import ValidatedSettings
from tsgen.tables.cell_parser import to_text
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.meter import MeterColumn
from tsgen.tables.history import CombinedTable, restore_dtypes
from tsgen.tables.io.dtypes import make_missing_column
from tsgen.tables.io.wide import format_period_headings, match_wide_rows, parse_period_headings
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.output_layout import build_output_table, check_draws
from tsgen.tables.row_index import take_or_nan
from tsgen.tables.series_names import format_series_names
from tsgen.tables.table import Table, check_size, log
from tsgen.tables.time.missing_rows import MAX_GAP_RATIO, insert_steps
from tsgen.tables.unobserved_series import find_level_columns


class ForecastOptions(ValidatedSettings):
    horizon: PositiveInt | None = None
    intervals: bool = False
    draws: PositiveInt | None = None

    def to_impute_options(self) -> ImputeOptions:
        return ImputeOptions(intervals=self.intervals, draws=self.draws, past_only=True, add_rows=True)


def run_forecast(
    forecaster: FittedPipeline | FitOptions,
    table: Table,
    future: Table | None,
    options: TableOptions,
    forecast_options: ForecastOptions,
    seed: int,
    validate_size: SizeValidator = lambda table, row_count: None,
) -> OutputTable:
    """Continue each series of `table`, with a fitted pipeline or with a model that is fitted to `table`."""
    impute_options, horizon = forecast_options.to_impute_options(), forecast_options.horizon
    if not (horizon or future):
        raise TsgenError(
            "Pass --horizon N, the number of rows to forecast, or --future FILE with their times."
        )
    check_size(horizon or 0, 0, f"--horizon {horizon}")
    if isinstance(forecaster, FittedPipeline):
        forecaster.check_table(table)
        codec = forecaster.codec
        normalized = codec.normalize(table, options, past_only=True)
    else:
        fitter = create_transient_fitter(forecaster.replace(past_only=True), impute_options)
        codec, training = fit_codec(fitter, table, options, protect=False)
        normalized, options = training.normalized, TableOptions()
    combined, normalized = _append_future_rows(codec, normalized, future, options, horizon)
    given_row_count = len(normalized.cells.table.frame)
    if codec.time_axis.regular and not codec.options.wide:
        normalized = _insert_future_steps(codec, combined, normalized, horizon)
    is_output = combined.find_new_rows(normalized)
    is_future = is_output[normalized.rows.order]
    is_output[given_row_count:] = bool(horizon)  # otherwise only the times of `future` are requested
    is_target = is_output[normalized.rows.order]
    row_count = is_output.sum() * (len(normalized.shape.variable_names) if normalized.shape else 1)
    check_draws(table, row_count, forecast_options.draws)
    validate_size(table, row_count * (forecast_options.draws or 1))
    if uses_regression := codec.time_axis.regular and _should_use_regression(
        forecaster, int((~is_future).sum())
    ):
        codec = _encode_meters_as_levels(codec)
    encoded = codec.encode_normalized(normalized, options, past_only=True)
    if uses_regression:
        pipeline = _fit_direct_forecaster(codec, encoded, is_future, is_target, seed)
    elif isinstance(forecaster, FittedPipeline):
        pipeline = forecaster
    else:
        pipeline = fit_pipeline(fitter, codec, training, False, impute_options)
    # The history's gaps must not count in the reported error. Those that a rule has filled are still not readings.
    values = encoded.parsed.store.values
    missing = {
        name: mask & (is_target | np.isfinite(values.get(name, np.nan)))
        for name, mask in encoded.parsed.missing.items()
    }
    encoded = replace(encoded, parsed=replace(encoded.parsed, missing=missing))
    frames = impute_frames(pipeline, encoded, is_target, impute_options, seed)
    output, _ = build_output_table(
        codec, normalized, frames, is_output, combined.history_row_count, True, bool(forecast_options.draws)
    )
    if variable := codec.options.variable:  # a row of `future` may give only a time
        output = output.with_frame(output.frame[to_text(output.frame[variable]) != ""])
    log.info(
        (
            f"Forecast {is_output.sum():,} cells"
            if codec.options.wide
            else f"Forecast {len(output.frame) // len(frames):,} rows"
        )
        + f", in each of {len(frames)} draws" * bool(forecast_options.draws)
        + "."
    )
    if codec.options.wide:  # the new periods get the dtype of the last
        last_period = table.frame[[*combined.history_periods][-1]]
        table = table.with_frame(
            pd.DataFrame({name: table.frame.get(name, last_period) for name in combined.table.frame})
        )
    return OutputTable(restore_dtypes(output, table), codec, normalized.cells.decimal)


def _should_use_regression(forecaster: FittedPipeline | FitOptions, history_row_count: int) -> bool:
    """The regression replaces the default imputer, unless that was saved with far more rows than are at hand."""
    if isinstance(forecaster, FitOptions):
        return forecaster.model == "auto" and not (forecaster.overrides or forecaster.length)
    model = forecaster.model
    return Capability.CAUSAL in model.capabilities and 2 * history_row_count >= model.schema.rows


def _encode_meters_as_levels(codec: Codec) -> Codec:
    """The sum of the median increments would be too low, and would lack the errors' correlation."""
    columns = [
        column.model_copy(update={"by_increments": False})
        if isinstance(column, MeterColumn) and column.restart is None
        else column
        for column in codec.columns
    ]
    return Codec.model_validate(
        {name: getattr(codec, name) for name in Codec.model_fields} | {"columns": columns}
    )


def _fit_direct_forecaster(
    codec: Codec, encoded: EncodedTable, is_future: Array, is_target: Array, seed: int
) -> FittedPipeline:
    # A value that a rule deduces, such as zero at night, does not make its column a covariate.
    is_known = np.zeros(len(codec.channel_names), bool)
    for name, channels in codec.channel_slices.items():
        is_known[channels] = (
            name in encoded.parsed.missing and encoded.parsed.missing[name][is_target].mean() < 0.5
        )
    model = DirectForecaster(encoded.series, codec.infer_schema(encoded.series), is_future, is_known, seed)
    record = HeldOutRecord.from_errors(model, model.get_held_out_errors(True), codec, past_only=True)
    return FittedPipeline(model, codec, record, level_columns=find_level_columns(codec, encoded))


def _append_future_rows(
    codec: Codec,
    normalized: NormalizedTable,
    future: Table | None,
    options: TableOptions,
    horizon: int | None,
) -> tuple[CombinedTable, NormalizedTable]:
    """Append the rows of `future` that are within the horizon, or a wide table's new periods."""
    table, time_axis = normalized.table, codec.time_axis
    if horizon and not time_axis.regular:
        raise TsgenError(
            f"{table.name} has no regular step in time. Instead of --horizon, pass --future FILE with the times to forecast."
        )
    if normalized.options.wide:
        combined = CombinedTable.from_wide_tables(
            table, _build_future_periods(codec, normalized, future, horizon), options
        )
        return combined, codec.normalize(combined.table, options, past_only=True)
    combined = CombinedTable(table, len(table.frame))
    duration = horizon * time_axis.step if horizon else np.inf
    if future:
        combined = CombinedTable.from_tables(
            table, _complete_future_columns(future, normalized), table, options
        )
        normalized = codec.normalize(combined.table, options, past_only=True)
        is_new, leads = _compute_lead_times(combined, normalized)
        is_within_horizon = is_new & (leads > 0) & (leads <= duration * (1 + 1e-9))
        if not is_within_horizon.any():
            raise TsgenError(
                f"{future.name} has no row that follows its series in {table.name}, within the horizon."
            )
        if len(unknown_series := np.unique(normalized.rows.series_index[np.isnan(leads)])):
            log.warning(
                f"Not forecast, because {table.name} lacks them: {format_series_names(normalized, unknown_series)}."
            )
        if (is_dropped := is_new & ~is_within_horizon).any():
            combined = combined.drop_rows(normalized, is_dropped)
            normalized = codec.normalize(combined.table, options, past_only=True)
    return combined, normalized


def _insert_future_steps(
    codec: Codec, combined: CombinedTable, normalized: NormalizedTable, horizon: int | None
) -> NormalizedTable:
    """Insert an empty row at each absent step up to `horizon`, or else up to each series' last row."""
    time_axis, rows = codec.time_axis, normalized.rows
    steps = np.rint(_compute_lead_times(combined, normalized)[1] / time_axis.step)
    next_steps = np.roll(steps, -1)
    next_steps[rows.last_rows] = 0
    if horizon:  # closed days do not count towards it
        first_ticks = (rows.ticks - time_axis.step * (np.nan_to_num(steps) - 1))[rows.last_rows]
        next_steps[rows.last_rows] = (
            time_axis.skip_closed_steps(first_ticks, np.full(len(first_ticks), horizon - 1), codec.zone) + 2
        )
    counts_after = np.where(steps >= 0, next_steps - steps - 1, 0).clip(min=0)
    if not horizon and counts_after.max() > max(MAX_GAP_RATIO * rows.lengths.max(), 1000):
        raise TsgenError(
            f"{normalized.table.name}: {rows.times[counts_after.argmax() + 1]} is {counts_after.max():,.0f} steps "
            "after the row before it. Is a date mistyped?"
        )
    return insert_steps(normalized, time_axis, np.zeros(len(steps)), counts_after)


def _build_future_periods(
    codec: Codec, normalized: NormalizedTable, future: Table | None, horizon: int | None
) -> Table:
    """Return a wide table's static columns, and a column for each period to forecast."""
    table, time_axis, time_format = normalized.table, codec.time_axis, normalized.time_format
    assert normalized.shape and time_format
    periods = parse_period_headings(normalized.shape.variable_names, lenient=True)
    if horizon:
        check_size(0, len(table.frame.columns) + horizon, f"{table.name}, with --horizon {horizon},")
        first_ticks = np.full(horizon, normalized.rows.ticks.max() + time_axis.step)
        ticks = first_ticks + time_axis.step * time_axis.skip_closed_steps(
            first_ticks, np.arange(horizon), codec.zone
        )
        (times,) = time_format.format_times(normalized.calendar.to_times(ticks.round(9), codec.zone)).values()
        names = format_period_headings(periods, to_text(times).tolist())
    else:
        assert future
        all_periods = parse_period_headings(list(dict.fromkeys([*periods, *future.frame])), lenient=True)
        if not (names := [name for name in all_periods if name not in periods]):
            raise TsgenError(
                f"{future.name} has no header that is a new period, in the format of {table.name}."
            )
    empty = make_missing_column(str(table.frame[[*periods][-1]].dtype), len(table.frame))
    columns = pd.DataFrame(dict.fromkeys(names, empty))
    if future:
        known = future.frame.reindex(match_wide_rows(table, future, [*periods, *names])).reset_index(
            drop=True
        )
        columns = columns.assign(**{name: known[name] for name in names if name in known})
    frame = pd.concat([table.frame.drop(columns=list(periods)), columns], axis=1)
    return replace(table.with_frame(frame), name="the forecast periods", below_header=())


def _compute_lead_times(combined: CombinedTable, normalized: NormalizedTable) -> tuple[Array, Array]:
    """For each sorted row, return whether it is new, and its ticks since its series' last history row, or NaN."""
    rows = normalized.rows
    is_new = combined.find_new_rows(normalized)[rows.order]
    origins = take_or_nan(rows.ticks, rows.find_previous(~is_new)[rows.last_rows])
    return is_new, rows.ticks - origins[rows.series_index]


def _complete_future_columns(future: Table, normalized: NormalizedTable) -> Table:
    """Add the absent columns, empty. Without an id column, the rows of `future` apply to every series."""
    table, options = normalized.table, normalized.options
    if "array" in (future.format.kind, table.format.kind):
        return future
    frame = future.frame.rename(columns=table.resolve_column)
    if absent_names := [name for name in options.time if name not in frame]:
        raise TsgenError(f"{future.name} needs the time column '{absent_names[0]}'.")
    if absent_ids := [name for name in options.id if name not in frame]:
        frame = table.frame[absent_ids].drop_duplicates().merge(frame, how="cross")
    frame = frame.assign(
        **{
            name: make_missing_column(str(dtype), len(frame))
            for name, dtype in table.frame.dtypes.items()
            if name not in frame
        }
    )
    return future.with_frame(
        frame.fillna({name: "" for name in frame if future.format.kind == table.format.kind == "text"})
    )

"""Imputation of a table's missing cells. Observed cells never change."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from tsgen.data.constraints import apply_constraints_in_place
from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.file_extensions import check_report_name
from tsgen.models.protocols import INTERVAL, Capability
from tsgen.pipelines.cohort_imputation import adjust_cohort_estimates, iter_completed_tables
from tsgen.pipelines.delta_adjustment import check_delta, shift_imputed_values
from tsgen.pipelines.fit_options import check_imputer
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.meter_intervals import compute_meter_bounds
from tsgen.pipelines.point_estimates import Point, convert_to_means
from tsgen.settings import ValidatedSettings, check_seed
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.io.imputed_frame import ImputedFrame
from tsgen.tables.row_index import RowIndex
from tsgen.tables.table import log
from tsgen.tables.unobserved_series import exclude_unobserved_series
from tsgen.tables.write_back import decode_imputed_values, write_imputed_cells

MAX_SHORT_SERIES_ROWS = 48


class ImputeOptions(ValidatedSettings):
    flags: bool = False
    intervals: bool = False
    add_rows: bool = False
    start: Any = None  # of the added rows: a time, or "first"
    end: Any = None  # a time, or "last"
    fill_all: bool = False  # also fill the cells that do not apply
    max_gap: int | str | None = None  # rows, or a duration such as 6h
    past_only: bool = False
    fill_unobserved: bool = False  # also fill a series that has no reading
    point: Point | None = None  # None: the mean of amounts, and otherwise the median
    draws: PositiveInt | None = None
    delta: dict[str, float] | None = None
    delta_where: dict[str, Any] | None = None
    report: Path | None = None

    def __init__(self, **values: Any) -> None:
        """Treat None as the default."""
        super().__init__(**{key: value for key, value in values.items() if value is not None})
        if self.draws and self.intervals:
            raise TsgenError(
                "--draws and --intervals are two ways to show the same uncertainty. Pass one of them."
            )
        if not self.add_rows and (self.start is not None or self.end is not None):
            raise TsgenError("--start and --end set the range of the added rows, so they need --add-rows.")
        if (self.delta and not self.draws) or (self.delta_where and not self.delta):
            raise TsgenError("--delta needs --draws, and --delta-where needs --delta.")
        if self.report:
            check_report_name(self.report)

    def check_model(self, name: str, capabilities: Capability) -> None:
        check_imputer(name, capabilities)
        if self.draws and Capability.DRAWS not in capabilities:
            raise TsgenError(f"--draws needs the model auto or stacked, and this is {name}.")

    def parse_max_gap(self, codec: Codec) -> tuple[float, bool]:
        """Return the `max_gap` limit, and whether its unit is ticks instead of rows."""
        if self.max_gap is None:
            return np.inf, False
        if str(self.max_gap).isdigit():
            return int(self.max_gap) * (
                codec.time_axis.step if codec.time_axis.regular else 1
            ), codec.time_axis.regular
        duration = pd.to_timedelta(str(self.max_gap).replace("d", "D"), errors="coerce")
        has_unit = any(map(str.isalpha, str(self.max_gap))) or ":" in str(self.max_gap)
        if not (
            has_unit and duration > pd.Timedelta(0) and codec.time_format and codec.time_format.in_seconds
        ):
            raise TsgenError(
                f"--max-gap {self.max_gap}: give a number of rows, or with dated rows a duration such as 6h."
            )
        return duration.total_seconds() / codec.time_axis.calendar.tick_seconds, True

    def filter_gaps_by_length(self, codec: Codec, rows: RowIndex, gaps: Array) -> Array:
        """Restrict a column's missing mask to gaps within `max_gap`.

        Absent rows count toward a gap's length. With `past_only`, the length is measured up to the current row.
        """
        limit, in_ticks = self.parse_max_gap(codec)
        if np.isinf(limit):
            return gaps
        positions, step = (rows.ticks, codec.time_axis.step) if in_ticks else (np.arange(len(rows)), 1)
        previous_observed, next_observed = rows.find_previous(~gaps), rows.find_next(~gaps)
        gap_starts = np.where(
            previous_observed < 0,
            positions[rows.first_rows][rows.series_index] - step,
            positions[previous_observed],
        )
        gap_ends = np.where(
            next_observed < 0,
            positions[rows.last_rows][rows.series_index],
            np.maximum(positions[next_observed] - step, positions[next_observed - 1]),
        )
        return gaps & ((positions if self.past_only else gap_ends) - gap_starts <= limit * (1 + 1e-9))


def impute_frames(
    pipeline: FittedPipeline,
    encoded: EncodedTable,
    is_target: Array,
    impute_options: ImputeOptions,
    seed: int,
) -> list[ImputedFrame]:
    """Impute the sorted rows in `is_target`, once for each draw. `encoded` must have the same `past_only`."""
    model, codec = pipeline.model, pipeline.codec
    check_seed(seed)
    impute_options.check_model(model.name, model.capabilities)
    impute_options.parse_max_gap(codec)
    if impute_options.fill_all:
        encoded = replace(encoded, rules=encoded.rules.drop_emptiness_rules())
    encoded = _exclude_cells(pipeline, encoded, is_target, impute_options)

    def filter_gaps(gaps: Array) -> Array:
        return impute_options.filter_gaps_by_length(codec, encoded.normalized.rows, gaps) & is_target

    unvalidated = {}
    if pipeline.held_out:
        pipeline = replace(pipeline, held_out=(record := pipeline.held_out.match_gaps(model, codec, encoded)))
        unvalidated = record.find_unvalidated_cells(model.schema, encoded, filter_gaps)
        log.info("\n".join([record.format_description(), *record.format_unvalidated_lines(unvalidated)]))
    if impute_options.report or not impute_options.draws:
        completed, estimates = _compute_estimates(pipeline, encoded, impute_options, seed)
        values = decode_imputed_values(codec, completed, estimates[0])
        bounds = estimates[1:] if len(estimates) > 1 else None
        del estimates
        if bounds is not None and pipeline.held_out:
            values.intervals = compute_meter_bounds(
                pipeline.held_out.meter_slopes, encoded.parsed.store, values
            )
    if impute_options.report:
        from tsgen.pipelines.imputation_report import write_imputation_report  # plotting is slow to import

        write_imputation_report(impute_options.report, pipeline, encoded, values, bounds, filter_gaps, seed)
    write_cells = partial(
        write_imputed_cells, codec, encoded, flags=impute_options.flags, filter_gaps=filter_gaps
    )
    if not impute_options.draws:
        return [write_cells(values, bounds if impute_options.intervals else None, unvalidated=unvalidated)]
    rng = np.random.default_rng(seed)
    delta, delta_where = impute_options.delta or {}, impute_options.delta_where or {}
    check_delta(encoded.parsed.store, delta, delta_where)
    frames = []
    draws = iter_completed_tables(model, codec, encoded, impute_options.draws, impute_options.past_only, seed)
    for index, completed in enumerate(draws):
        values = decode_imputed_values(codec, completed, completed.series.values, rng)
        shift_imputed_values(values, delta, delta_where, np.random.default_rng([seed, 2, index]))
        frames.append(write_cells(values))
    return frames


def _exclude_cells(
    pipeline: FittedPipeline, encoded: EncodedTable, is_target: Array, impute_options: ImputeOptions
) -> EncodedTable:
    """Exclude the series without a reading, and the static cells outside `is_target`."""
    codec, schema, missing = pipeline.codec, pipeline.model.schema, encoded.parsed.missing
    static = {
        column.name: missing[column.name] & is_target
        for column in codec.columns
        if column.static and column.name in missing
    }
    encoded = replace(encoded, parsed=replace(encoded.parsed, missing=missing | static))
    if impute_options.fill_unobserved:
        return encoded
    has_short_series = schema.rows < MAX_SHORT_SERIES_ROWS * schema.series
    return exclude_unobserved_series(codec, encoded, pipeline.level_columns, has_short_series, is_target)


def _compute_estimates(
    pipeline: FittedPipeline, encoded: EncodedTable, impute_options: ImputeOptions, seed: int
) -> tuple[EncodedTable, Array]:
    """Return `encoded` with estimated static values, and the (1, R, C) estimate or (3, R, C) estimate and bounds."""
    model, codec, record, series = pipeline.model, pipeline.codec, pipeline.held_out, encoded.series
    point, past_only = impute_options.point, impute_options.past_only
    intervals = impute_options.intervals or (impute_options.report and (model.has_intervals or record))
    regressions = record.mean_regressions if record else []
    needs_quantiles = model.has_intervals and (intervals or point == "mean" or (regressions and not point))
    estimates = model.fill(series, [0.5, *INTERVAL] if needs_quantiles else [0.5], past_only, seed)
    amount_channels = convert_to_means(estimates, model, codec, encoded, regressions, point)
    if not intervals:
        estimates = estimates[:1]
    elif not model.has_intervals:
        if record is None:
            raise TsgenError(
                "This model has no held-out errors to make intervals from. Fit it with `tsgen fit`."
            )
        half_widths = record.compute_half_widths(series, past_only)
        estimates = np.stack([estimates[0], estimates[0] - half_widths, estimates[0] + half_widths])
        for bound in estimates[1:]:
            apply_constraints_in_place(bound, series, model.schema, past_only)
    # The cohort's correction moves a value to a typical one, which would change an amount's total.
    amounts = estimates[..., amount_channels]
    completed = adjust_cohort_estimates(model, codec, encoded, estimates, past_only, seed)
    estimates[..., amount_channels] = amounts
    return completed, estimates

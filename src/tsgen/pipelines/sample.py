"""Sampling of a synthetic table from a fitted model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

import numpy as np
import pandas as pd

from tsgen.data.series import Array, Series
from tsgen.errors import TsgenError
from tsgen.models.common_factors import CommonFactors
from tsgen.models.protocols import Capability, SampleRequest
from tsgen.pipelines.cohort_calibration import fit_cohort_moments, sample_calibrated_histories
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.given_codes import count_candidates, select_by_codes
from tsgen.pipelines.sample_start import move_to_start, parse_start_tick
from tsgen.settings import check_seed
from tsgen.tables.codec import Codec
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.large_category import LargeCategoryColumn
from tsgen.tables.table import MAX_ROWS, Table
from tsgen.tables.value_store import ValueStore


def fit_sample_corrections(pipeline: FittedPipeline, store: ValueStore, series: Series) -> FittedPipeline:
    """Add what `sample_table` imposes on a generator's output. `series` is its protected training data."""
    model, codec = pipeline.model, pipeline.codec
    if Capability.CANDIDATES in model.capabilities:
        pipeline = replace(pipeline, moments=fit_cohort_moments(model, codec, store))
    if codec.table_format.kind == "array":  # its series have no dates to share
        return pipeline
    return replace(pipeline, common_factors=CommonFactors.fit(series.drop_eventless(), model.schema))


def sample_table(
    pipeline: FittedPipeline,
    series_count: int | None,
    length: int | None,
    given: Mapping[str, Any],
    gaps: bool,
    seed: int,
    start: Any = None,
) -> Table:
    model, codec = pipeline.model, pipeline.codec
    if Capability.GENERATES not in model.capabilities:
        raise TsgenError(f"{model.name} only fills gaps. To sample, fit a generator such as flowmatch.")
    series_count = codec.series_count if series_count is None else series_count
    if series_count < 1 or (length is not None and length < 1):
        raise TsgenError("The number of series and their length must be at least 1.")
    check_seed(seed)
    if codec.options.wide:
        if length not in (None, len(codec.pivot_labels)):
            raise TsgenError(
                f"--length {length}: a wide table has its {len(codec.pivot_labels)} periods in every row."
            )
        length = len(codec.pivot_labels)
    _check_row_count(series_count * (length or 1))
    rng, fixed_values = np.random.default_rng(seed), _parse_given_values(codec, given)
    if generates_histories := Capability.HISTORIES in model.capabilities:
        _check_row_count(series_count * (length or model.schema.rows // model.schema.series))
    optional_indices = [
        index for index, column in enumerate(codec.start_columns) if codec.is_optional(column.name)
    ]
    parts = (part for name, part in codec.channel_slices.items() if codec.is_optional(name))
    optional_channels = [channel for part in parts for channel in range(part.start, part.stop)]
    request = SampleRequest(series_count, length, fixed_values, gaps, optional_indices, optional_channels)
    if codes := {
        i: x for i, x in fixed_values.items() if isinstance(codec.start_columns[i], LargeCategoryColumn)
    }:
        request = replace(
            request, count=count_candidates(series_count), given=fixed_values | dict.fromkeys(codes, 0)
        )
    if start is not None and (codec.options.wide or codec.table_format.kind == "array"):
        raise TsgenError(f"--start {start}: the times of a wide table or an array are fixed.")
    start_tick = None if start is None else parse_start_tick(start, codec)
    if generates_histories and start is None:  # otherwise `move_to_start` removes the closed days
        *_, lengths, first_ticks, _ = (
            np.array(marginal.values) for marginal in codec.static_copula.marginals
        )
        closed_times = codec.time_axis.list_closed_ticks(first_ticks, length or lengths[-1], codec.zone)
        request = replace(request, closed_times=closed_times)

    def generate(length: int | None) -> Series:
        return _generate_coupled_series(pipeline, replace(request, length=length), start_tick, rng, seed)

    series = generate(length)
    if start_tick is not None and generates_histories:
        series = move_to_start(series, start_tick, codec, generate)
    if codes:
        series = select_by_codes(codec, series, codes, series_count, rng)
    given_names = [codec.start_columns[index].name for index in fixed_values]
    gap_mode: Final = "none" if generates_histories else "all" if gaps else "optional"
    return codec.decode(
        pipeline.add_holiday_effects(series), rng, given_names, gap_mode, may_shorten=length is None
    )


def _generate_coupled_series(
    pipeline: FittedPipeline,
    request: SampleRequest,
    start_tick: float | None,
    rng: np.random.Generator,
    seed: int,
) -> Series:
    if pipeline.moments:
        series = sample_calibrated_histories(pipeline, pipeline.moments, request, rng)
    else:
        series = _generate_series(pipeline, request, start_tick, rng, seed)
    if (factors := pipeline.common_factors) and request.count > 1:
        request = replace(request, count=factors.get_factor_series_count(series), gaps=False)
        factor_series = _generate_series(pipeline, request, start_tick, rng, int(rng.integers(2**31)))
        series = factors.apply(series, factor_series, pipeline.model.schema)
    return series


def _generate_series(
    pipeline: FittedPipeline,
    request: SampleRequest,
    start_tick: float | None,
    rng: np.random.Generator,
    seed: int,
) -> Series:
    if Capability.HISTORIES in pipeline.model.capabilities:
        return pipeline.model.generate_histories(request, rng)
    template = _sample_template(pipeline.codec, request.count, request.length, request.given, start_tick, rng)
    return replace(template, values=pipeline.model.generate(template, seed))


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise TsgenError(
            f"That would be {row_count:,} rows, and the limit is {MAX_ROWS:,}. Lower --n or --length."
        )


def _parse_given_values(codec: Codec, given: Mapping[str, Any]) -> dict[int, float]:
    static_indices = {
        c.name.casefold(): index
        for index, c in enumerate(codec.start_columns)
        if c.static and c.scale != "date"
    }
    fixed_values = {}
    for name, value in given.items():
        if (index := static_indices.get(str(name).casefold())) is None:
            known_names = (
                ", ".join(codec.start_columns[index].name for index in static_indices.values())
                or "there is none"
            )
            raise TsgenError(
                f"--given {name}: only a column that is constant within each series can be given ({known_names})."
            )
        column, marginal = codec.start_columns[index], codec.static_copula.marginals[index]
        if isinstance(column, LargeCategoryColumn):
            fixed_values[index] = column.get_code(value)
            if np.isnan(fixed_values[index]):
                raise TsgenError(
                    f"--given {name}={value}: in samples it is one of {column.format_description()}."
                )
            continue
        if isinstance(column, CategoryColumn):
            number = column.get_code(value)
            choices = [
                str(label) for code, label in enumerate(column.levels.values()) if code in marginal.values
            ]
        else:
            number = float(pd.to_numeric(str(value).replace(",", "."), errors="coerce"))
            choices = [f"{level:g}" for level in marginal.values]
        low, high = marginal.values[0], marginal.values[-1]
        is_discrete = marginal.discrete and (column.level_count or len(choices) <= 8)
        if not low <= number <= high or (is_discrete and number not in marginal.values):
            allowed = f"one of {', '.join(choices)}" if is_discrete else f"between {low:g} and {high:g}"
            raise TsgenError(f"--given {name}={value}: in samples it is {allowed}.")
        fixed_values[index] = number
    return fixed_values


def _sample_template(
    codec: Codec,
    series_count: int,
    length: int | None,
    fixed_values: Mapping[int, float],
    start_tick: float | None,
    rng: np.random.Generator,
) -> Series:
    """Return all-NaN series with sampled initial values, lengths and timestamps."""
    *starts, lengths, first_ticks, mean_spacings = codec.static_copula.sample(series_count, fixed_values, rng)
    is_eventless = np.rint(lengths) == 0
    lengths = np.where(is_eventless, 1, length or np.rint(lengths)).astype(int)
    _check_row_count(lengths.sum())
    ticks = _sample_ticks(codec, lengths, first_ticks, mean_spacings, start_tick, rng)
    rows = codec.build_row_index(
        ticks, np.r_[0, lengths.cumsum()], is_eventless if is_eventless.any() else None
    )
    starts = [
        c.conform_values(start) if c.static else start
        for c, start in zip(codec.start_columns, starts, strict=True)
    ]
    return codec.build_conditioned_series(
        np.full((len(rows), len(codec.channel_names)), np.nan), rows, starts
    )


def _sample_ticks(
    codec: Codec,
    lengths: Array,
    first_ticks: Array,
    mean_spacings: Array,
    start_tick: float | None,
    rng: np.random.Generator,
) -> Array:
    clock, series_index = codec.time_axis, np.repeat(np.arange(len(lengths)), lengths)
    earliest = codec.static_copula.marginals[-2].values[0]
    if start_tick is not None:
        earliest, first_ticks = start_tick, np.full(len(lengths), start_tick)
    unit, steps = clock.step, np.ones(len(series_index))
    if not clock.regular:
        spacings = np.array(clock.spacings)
        unit = max(float(np.gcd.reduce(np.rint(spacings * 1e6).astype(int))), 1.0) / 1e6
        # Scale to each series' mean spacing, so that more rows do not imply a longer duration.
        sampled_spacings = (
            rng.choice(spacings, len(series_index)) * (mean_spacings / spacings.mean())[series_index]
        )
        steps = np.rint(sampled_spacings / unit).clip(min=1)
    elapsed = steps.cumsum()
    elapsed += (np.rint((first_ticks - earliest) / unit) - elapsed[lengths.cumsum() - lengths])[series_index]
    if clock.regular:
        first_steps = elapsed[lengths.cumsum() - lengths][series_index]
        elapsed = first_steps + clock.skip_closed_steps(
            earliest + unit * first_steps, elapsed - first_steps, codec.zone
        )
    return (earliest + unit * elapsed).round(9)

"""Calibration of a generator's series to the real moments. It reads decoded values, which are what an analyst sees."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.calibration.moments import CohortMoments
from tsgen.models.calibration.selection import AcceptanceModel, select_balanced
from tsgen.models.protocols import SampleRequest, SeriesModel
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.tables.codec import Codec
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.bound import TimeBoundRule
from tsgen.tables.value_store import ValueStore

MIN_SERIES = 20
MAX_MOMENTS = 800
# Candidates for each requested series. The lower bound suffices if there are many real series for each moment.
MIN_OVERSAMPLING, MAX_OVERSAMPLING = 3, 10
# A sample that needs more batches draws fewer candidates.
LARGE_SAMPLE_OVERSAMPLING, TYPICAL_BATCH_COUNT = (
    5,
    4,
)
# With fewer candidates for each moment, the acceptance model overfits them.
MIN_CANDIDATES_PER_MOMENT, CANDIDATES_PER_MOMENT = 4, 15
MIN_BATCH_SERIES, TYPICAL_BATCH_SERIES, MAX_BATCH_SERIES = 400, 4000, 25_000
MAX_BATCH_CELLS, MAX_FIT_CELLS = 3_000_000, 3_000_000


def fit_cohort_moments(model: SeriesModel, codec: Codec, store: ValueStore) -> CohortMoments | None:
    """`store` has the real values. Return None for few series, or for series too large to draw in numbers."""
    batch_size, columns = _get_max_batch_size(model, None), _get_modelled_columns(codec)
    if codec.series_count < MIN_SERIES or batch_size < MIN_BATCH_SERIES:
        return None
    series = _to_series(codec, store)
    flag_count = series.values.shape[1] - len(columns)
    is_kept = np.random.default_rng(0).random(len(series)) < MAX_FIT_CELLS / series.values.size
    end_names = [rule.column for rule in codec.rules if isinstance(rule, TimeBoundRule) and rule.side == 1]
    end_columns = (
        i for i, column in enumerate(columns) if column.name in end_names and column.scale == "number"
    )
    return CohortMoments.fit(
        series.select_rows(is_kept[series.series_index]),
        [column.static for column in columns] + [True] * flag_count,
        [column.level_count > 0 for column in columns] + [False] * flag_count,
        min(MAX_MOMENTS, batch_size // MIN_CANDIDATES_PER_MOMENT),
        next(end_columns, None),
    )


def sample_calibrated_histories(
    pipeline: FittedPipeline, moments: CohortMoments, request: SampleRequest, rng: np.random.Generator
) -> Series:
    model = pipeline.model
    if 2 * _get_max_batch_size(model, request.length) < _get_min_batch_size(moments):
        return model.generate_histories(request, rng)  # `length` is far beyond the real lengths
    batches = list(_sample_batches(pipeline, moments, request, rng))
    values, times, lengths, static, eventless = (
        None if getattr(batches[0], name) is None else np.concatenate([getattr(b, name) for b in batches])
        for name in ("values", "times", "lengths", "static_values", "eventless")
    )
    return Series(values, times, np.r_[0, np.cumsum(lengths)], static_values=static, eventless=eventless)


def _sample_batches(
    pipeline: FittedPipeline, moments: CohortMoments, request: SampleRequest, rng: np.random.Generator
) -> Iterator[Series]:
    model, codec = pipeline.model, pipeline.codec
    importances, max_size = moments.importances, _get_max_batch_size(model, request.length)
    oversampling = min(MAX_OVERSAMPLING, MIN_OVERSAMPLING + 4 * len(importances) // codec.series_count)
    oversampling = min(
        oversampling, max(LARGE_SAMPLE_OVERSAMPLING, TYPICAL_BATCH_COUNT * max_size // request.count)
    )
    typical_size = min(CANDIDATES_PER_MOMENT * len(importances), TYPICAL_BATCH_SERIES, max_size)
    min_size = max(typical_size, _get_min_batch_size(moments))

    def draw_candidates(request: SampleRequest, count: int) -> tuple[Series, Array]:
        candidates = model.generate_candidates(replace(request, count=max(count, min_size)), rng)
        given_names = [codec.start_columns[index].name for index in request.given]
        store = codec.decode_values(pipeline.add_holiday_effects(candidates.observed), rng, given_names)
        return candidates.requested, moments.compute_residuals(_to_series(codec, store))

    # The real moments describe the whole cohort, so a subgroup takes the weights that calibrate the whole.
    acceptance = None
    if request.given:
        residuals = draw_candidates(replace(request, given={}, length=None), 2 * min_size)[1]
        acceptance = AcceptanceModel.fit(residuals, importances, 1 / oversampling)
    batch_count = min(request.count, math.ceil(oversampling * request.count / max(max_size, min_size)))
    for count in np.diff(np.arange(batch_count + 1) * request.count // batch_count).tolist():
        series, residuals = draw_candidates(request, oversampling * count)
        batch_acceptance = acceptance or AcceptanceModel.fit(residuals, importances, 1 / oversampling)
        probabilities = batch_acceptance.compute_probabilities(residuals)
        selected = select_balanced(residuals, importances, probabilities, count, rng)
        yield series.select_rows(np.isin(series.series_index, selected))


def _get_min_batch_size(moments: CohortMoments) -> int:
    return max(MIN_BATCH_SERIES, MIN_CANDIDATES_PER_MOMENT * len(moments.importances))


def _get_max_batch_size(model: SeriesModel, length: int | None) -> int:
    schema = model.schema
    cells_per_series = max(length or 0, schema.rows / schema.series) * (schema.width + 1)
    return min(MAX_BATCH_SERIES, int(MAX_BATCH_CELLS / cells_per_series))


def _get_modelled_columns(codec: Codec) -> list[Column]:
    return [column for column in codec.columns if column.is_modelled]


def _to_series(codec: Codec, store: ValueStore) -> Series:
    """The last columns flag the series that have events, and that have an optional value such as a date of death."""
    flags = [store.rows.has_time] * (codec.eventless_tick is not None)
    flags += [
        np.isfinite(store[c.name]) for c in codec.start_columns if c.static and codec.is_optional(c.name)
    ]
    values = np.column_stack([store[column.name] for column in _get_modelled_columns(codec)] + flags)
    return Series(values, store.rows.ticks, store.rows.offsets)

"""Sample series from the fitted conditional models, one cell at a time and vectorised across series."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np

from tsgen.data.closed_times import add_open_times
from tsgen.data.series import Array, Series
from tsgen.models.protocols import Candidates, SampleRequest
from tsgen.models.rowwise.column_encoder import ColumnEncoder
from tsgen.models.rowwise.conditional_distribution import ConditionalDistribution
from tsgen.models.rowwise.exact_conditions import match_conditions
from tsgen.models.rowwise.features import FeatureState
from tsgen.models.rowwise.training import ConditionalModels

MAX_FEATURES_PER_CHUNK = 4_000_000
MIN_CANDIDATE_COUNT, NEAREST_CANDIDATE_COUNT = 10_000, 200


def sample_histories(models: ConditionalModels, request: SampleRequest, rng: np.random.Generator) -> Series:
    return _sample_versions(models, request, request.length is None, rng)[0]


def sample_candidates(
    models: ConditionalModels, request: SampleRequest, rng: np.random.Generator
) -> Candidates:
    return Candidates(*_sample_versions(models, request, True, rng))


def _sample_versions(
    models: ConditionalModels, request: SampleRequest, samples_ends: bool, rng: np.random.Generator
) -> tuple[Series, Series]:
    """Return the series as requested, and with their gaps up to their ends, which only `samples_ends` draws."""
    count, chunk_size = request.count, max(500, MAX_FEATURES_PER_CHUNK // int(models.layout.row_offsets[-1]))
    statics, static_masks = [], []
    steps: list[tuple[Array, ...]] = []
    for start in range(0, count, chunk_size):
        state = _sample_static_values(models, min(chunk_size, count - start), request, rng)
        statics.append(state.static[:, :-1].copy())
        static_masks.append(state.static_missing_mask[:, :-1])
        series_index = start + np.arange(len(state))
        if models.eventless_row is not None:
            is_eventless, eventless_state = state.static[:, 0] == 1, copy(state)
            eventless_state.select_rows(is_eventless)
            steps.append(_sample_eventless_rows(models, eventless_state, series_index[is_eventless], rng))
            state.select_rows(~is_eventless)
            series_index = series_index[~is_eventless]
        steps += _sample_rows(models, state, series_index, request, samples_ends, rng)
    series_index, times, values, is_missing, is_before_end = map(np.concatenate, zip(*steps, strict=True))
    order, static = np.argsort(series_index, kind="stable"), np.concatenate(statics)
    has_flag = int(models.eventless_row is not None)
    series = Series(
        values[order],
        models.layout.timeline.grid.to_times(times[order]),
        series_index[order].searchsorted(np.arange(count + 1)),
        static_values=static[:, has_flag:],
        eventless=static[:, 0] == 1 if has_flag else None,
    )
    observed = replace(
        series, static_values=np.where(np.concatenate(static_masks), np.nan, static)[:, has_flag:]
    )
    return (
        series.select_rows(series.row_positions < request.length) if request.length else series,
        observed.hide_cells(is_missing[order]).select_rows(is_before_end[order]),
    )


def _sample_cell(
    distribution: ConditionalDistribution,
    column: ColumnEncoder,
    state: FeatureState,
    keep_gaps: bool,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return values and a missingness mask. Later cells are conditioned on the mask even without `keep_gaps`."""
    is_missing = distribution.sample_missing_mask(state.features, rng)
    if keep_gaps and state.layout.event_history.sparse_columns:  # most cells are then empty
        values, rows = np.full(len(state), np.nan), np.flatnonzero(~is_missing)
        values[rows] = distribution.sample(state.features[rows], state.anchors[rows], column, rng)
        return values, is_missing
    values = distribution.sample(state.features, state.anchors, column, rng)
    return np.where(is_missing & keep_gaps, np.nan, values), is_missing


def _sample_static_values(
    models: ConditionalModels, count: int, request: SampleRequest, rng: np.random.Generator
) -> FeatureState:
    """To condition on `request.given`, sample many candidates and resample the closest ones."""
    given = request.given
    state = FeatureState(models.layout, max(count, MIN_CANDIDATE_COUNT) if given else count)
    for index, (distribution, column) in enumerate(zip(models.static, models.layout.static, strict=True)):
        values, is_missing = _sample_cell(
            distribution, column, state, request.gaps or index in request.optional, rng
        )
        if index in given:
            distances = np.nan_to_num(np.abs(values - given[index]), nan=np.inf)
            radius = (
                distances.min()
                if column.levels is not None
                else np.partition(distances, NEAREST_CANDIDATE_COUNT)[NEAREST_CANDIDATE_COUNT]
            )
            close_rows = np.flatnonzero(distances <= radius)
            state.select_rows(np.resize(rng.permutation(close_rows), len(state)))
            values, is_missing = np.full(len(state), given[index]), np.zeros(len(state), bool)
        state.set_static(index, values, is_missing)
    state.select_rows(np.arange(count))
    return state


def _sample_eventless_rows(
    models: ConditionalModels, state: FeatureState, series_index: Array, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Return one step as `_sample_rows` does. The gaps are always kept, because those cells do not apply."""
    for index, distribution in enumerate(models.eventless_row or (), 1):
        state.set_cell(index, *_sample_cell(distribution, models.layout.varying[index], state, True, rng))
    values = state.current_values[:, 1:]
    return series_index, state.static[:, -1], values, np.isnan(values), np.ones(len(state), bool)


def _sample_rows(
    models: ConditionalModels,
    state: FeatureState,
    series_index: Array,
    request: SampleRequest,
    samples_ends: bool,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, ...]]:
    """At each position, yield the index, time, values and gaps of each active series, and whether it has yet to end.

    A series stays active until it has both ended and reached `request.length`.
    """
    layout, min_length = models.layout, request.length or 0
    closed = np.unique(layout.timeline.grid.to_steps(request.closed_times))
    times = add_open_times(
        np.minimum(state.static[:, -1], layout.timeline.get_time_limits(state.static)), 0, closed
    )
    intervals, is_before_end = np.full(len(times), np.nan), np.full(len(times), samples_ends)
    for position in range(max(min_length, layout.timeline.max_length)):
        if position:
            limits = np.where(is_before_end, state.remaining_time, np.inf) if is_before_end.any() else None
            intervals = models.later_rows[0].sample(
                state.features, state.anchors, layout.varying[0], rng, limits
            )
            intervals = np.nan_to_num(intervals, nan=1)  # no real series has a second row
            times = add_open_times(times, intervals, closed)
        state.set_cell(0, intervals, np.isnan(intervals))
        layout.event_history.set_interval(intervals, state.event_history)
        state.set_time(times, np.full(len(times), position))
        row, is_missing = np.empty(state.current_values.shape), np.zeros(state.current_values.shape, bool)
        for index, distribution in enumerate(models.later_rows[1:] if position else models.first_row, 1):
            keep_gaps = request.gaps or index - 1 in request.optional_channels
            values, is_missing[:, index] = _sample_cell(
                distribution, layout.varying[index], state, keep_gaps, rng
            )
            # A value in a cell that does not apply to its row's type must not influence later cells.
            conditions = distribution.missing.conditions if distribution.missing else []
            by_type = [c for c in conditions if c.outcome and c.feature in layout.level_features]
            row[:, index] = values
            state.set_cell(
                index,
                np.where(match_conditions(by_type, state.features), np.nan, values),
                is_missing[:, index],
            )
        yield series_index, times, row[:, 1:], is_missing[:, 1:], is_before_end
        state.advance_row(times, position)
        if is_before_end.any():
            ends = state.can_end(position) & models.termination.sample(state.features, rng)
            is_before_end = is_before_end & state.can_continue(position) & ~ends
        if position + 1 >= min_length:
            if not is_before_end.any():
                break
            state.select_rows(is_before_end)
            series_index, times, is_before_end = (
                array[is_before_end] for array in (series_index, times, is_before_end)
            )

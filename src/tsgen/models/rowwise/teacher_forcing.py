"""Encode the training series, and rebuild each row's features as they would be during sampling."""

import numpy as np

from tsgen.data.closed_times import count_open_times
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.rowwise.column_encoder import ColumnEncoder
from tsgen.models.rowwise.event_history import EventHistory
from tsgen.models.rowwise.exposure import find_exposures
from tsgen.models.rowwise.features import FeatureLayout, FeatureState
from tsgen.models.rowwise.one_hot import channels_to_codes, describe_columns, get_channel_groups
from tsgen.models.rowwise.season_prior import SeasonPrior
from tsgen.models.rowwise.time_features import TimeFeatureEncoder, TimeGrid


def encode_series(
    series: Series, schema: Schema, min_group_size: int, rng: np.random.Generator
) -> tuple[FeatureLayout, Series]:
    """Convert times to grid steps, prepend the interval column, and replace rare levels.

    The static columns become: the flag of a series without events, if there is any; the inputs; the start time.
    """
    grid, first_rows = TimeGrid.fit(series.times), series.offsets[:-1]
    times = grid.to_steps(series.times)
    closed = np.empty(0) if series.closed_times is None else np.unique(grid.to_steps(series.closed_times))
    intervals = np.diff(count_open_times(times, closed), prepend=np.nan)
    intervals[first_rows] = np.nan
    input_static = np.empty((len(series), 0)) if series.static_values is None else series.static_values
    flags = [] if series.eventless is None else [series.eventless]
    static = np.column_stack([*flags, input_static[:, : len(schema.static_levels)], times[first_rows]])
    level_counts = [2] * len(flags) + list(schema.static_levels)
    values = np.column_stack([intervals, channels_to_codes(series.values, schema)])
    series = Series(
        values,
        times,
        series.offsets,
        static_values=static,
        wall_clock=series.wall_clock,
        eventless=series.eventless,
    )

    static_channels = describe_columns(static, [*(levels > 0 for levels in level_counts), False])
    varying_channels = describe_columns(
        values,
        [False, *(schema.channels[group[0]].kind == "categorical" for group in get_channel_groups(schema))],
    )
    numeric_columns = [index for index, levels in enumerate(level_counts) if not levels]
    series_index = series.series_index
    static_series_index = np.arange(len(series))
    previous = get_previous_values(series)
    layout = FeatureLayout(
        static=[
            ColumnEncoder.fit(
                channel, column_values, column_values * np.nan, static_series_index, min_group_size
            )
            for channel, column_values in zip(static_channels, static.T, strict=True)
        ],
        varying=[
            ColumnEncoder.fit(*arguments, series_index, min_group_size)
            for arguments in zip(varying_channels, values.T, previous.T, strict=True)
        ],
        timeline=TimeFeatureEncoder.fit(grid, series.drop_eventless(), numeric_columns, min_group_size),
    )
    for columns, table in ((layout.static, static), (layout.varying, values)):
        for index, column in enumerate(columns):
            table[:, index] = column.replace_rare_levels(table[:, index], rng)
    exposures = find_exposures(layout.varying, series)
    season_prior = _fit_season_prior(layout, series, min_group_size) if layout.season_length > 1 else None
    return layout.model_copy(
        update={
            "exposures": exposures,
            "event_history": EventHistory.fit(layout.varying, series),
            "season_prior": season_prior,
        }
    ), series


def _fit_season_prior(layout: FeatureLayout, series: Series, min_group_size: int) -> SeasonPrior:
    pairs = zip(layout.varying, series.values.T, strict=True)
    scores = np.column_stack([column.marginal.compute_scores(values) for column, values in pairs])
    phases = layout.compute_phases(series.times)
    return SeasonPrior.fit(scores, phases, series.series_index, layout.season_length, min_group_size)


def get_previous_values(series: Series) -> Array:
    """For each cell, return the latest earlier observed value in its column and series."""
    rows = np.arange(len(series.values))[:, None]
    latest = np.roll(np.maximum.accumulate(np.where(series.observed, rows, -1)), 1, axis=0)
    known = (latest >= series.offsets[series.series_index, None]) & (latest < rows)
    return np.where(known, np.take_along_axis(series.values, latest, 0), np.nan)


def build_first_row_features(layout: FeatureLayout, series: Series, rows: Array) -> FeatureState:
    """Build the features of `rows` as if each were the first row of its series."""
    assert series.static_values is not None
    static, values = series.static_values[series.series_index[rows]], series.values[rows]
    values[:, 0] = np.nan
    single_row_series = Series(values, static[:, -1], np.arange(len(rows) + 1), static_values=static)
    return _build_features_without_history(layout, single_row_series, np.zeros(len(rows)))


def build_teacher_forced_features(
    layout: FeatureLayout, series: Series, positions: Array
) -> tuple[FeatureState, FeatureState]:
    """Return the state in which each row is sampled, and the state just after it."""
    during = _build_features_without_history(layout, series, positions)
    after = FeatureState(layout, len(positions))
    running = FeatureState(layout, len(series))
    active_series = np.arange(len(series))
    lengths = series.lengths
    history_features = slice(layout.static_offsets[-1], layout.row_offsets[0])
    for step in range(lengths.max()):
        if not (is_active := lengths[active_series] > step).all():
            running.select_rows(is_active)
            active_series = active_series[is_active]
        rows = series.offsets[active_series] + step
        during.features[rows, history_features] = running.features[:, history_features]
        running.features[:], running.anchors[:] = during.features[rows], during.anchors[rows]
        running.advance_row(series.times[rows], step)
        after.features[rows], after.anchors[rows] = running.features, running.anchors
    # The interval is conditioned on the time that remained after the previous row.
    during.remaining_time[:] += np.nan_to_num(series.values[:, 0])
    during.set_landmark_distances(series.times - series.values[:, 0])
    layout.event_history.set_interval(series.values[:, 0], during.event_history)
    return during, after


def _build_features_without_history(layout: FeatureLayout, series: Series, positions: Array) -> FeatureState:
    assert series.static_values is not None
    state = FeatureState(layout, len(positions))
    state.previous_values[:] = get_previous_values(series)
    for index, exposure in enumerate(layout.exposures):
        pairs = exposure.get_pairs(series.values)
        state.exposure_totals[:, index] = (series.compute_cumulative_sums(pairs.T).T - pairs).clip(min=0)
    for index, values in enumerate(series.static_values[series.series_index].T):
        state.set_static(index, values, np.isnan(values))
    for index, values in enumerate(series.values.T):
        state.set_cell(index, values, np.isnan(values))
    state.set_time(series.times, positions)
    return state

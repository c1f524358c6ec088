"""Fit the conditional distribution of every cell to the training series."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.column_encoder import ColumnEncoder
from tsgen.models.rowwise.conditional_distribution import BernoulliModel, ConditionalDistribution
from tsgen.models.rowwise.features import FeatureLayout, FeatureState
from tsgen.models.rowwise.one_hot import get_channel_groups
from tsgen.models.rowwise.point_masses import PointMass, is_spike
from tsgen.models.rowwise.predictor import TrainingExamples
from tsgen.models.rowwise.teacher_forcing import (
    build_first_row_features,
    build_teacher_forced_features,
    encode_series,
)
from tsgen.privacy.thresholds import get_min_group_size

FOLD_COUNT = 6
BASE_PRIOR_VARIANCE_RATIO, MAX_PRIOR_VARIANCE_RATIO, MIN_COLUMNS = 0.12, 9.0, 9
MIN_FIRST_ROWS = 12
# Subsampling of a large table: minimum row and series counts, and segments of a long series.
MIN_ROWS, MIN_SERIES = 4000, 100
SEGMENT_LENGTH, MAX_SERIES_ROWS = 100, 10_000


class ConditionalModels(ArraySerializable, frozen=True):
    layout: FeatureLayout
    static: list[ConditionalDistribution]
    first_row: list[ConditionalDistribution]  # for a series' first row, which has no interval
    termination: BernoulliModel
    later_rows: list[ConditionalDistribution]
    # For the only row of a series without events. If it is set, the first static column flags those series.
    eventless_row: list[ConditionalDistribution] | None = None


def fit_conditional_models(
    series: Series, schema: Schema, rounds: int, max_cells: int, deadline: float, rng: np.random.Generator
) -> ConditionalModels:
    min_group_size = get_min_group_size(len(series))
    max_rows = max(MIN_ROWS, max_cells // (len(get_channel_groups(schema)) + 1))
    fraction = max(max_rows / len(series.values), MIN_SERIES / len(series))
    layout, series = encode_series(
        series.select_rows((rng.random(len(series)) < fraction)[series.series_index]),
        schema,
        min_group_size,
        rng,
    )
    series_index, positions, folds = series.series_index, series.row_positions, _assign_folds(series, rng)
    prior_variance_ratio = _compute_prior_variance_ratio(
        len(series), len(layout.static) + len(layout.varying)
    )
    round_schedule = _schedule_boosting_rounds(rounds, len(layout.static) + 2 * len(layout.varying), deadline)

    def make_examples(
        state: FeatureState, rows: Array, feature_count: int, anchor_count: int, column: int | None = None
    ) -> TrainingExamples:
        """`rows` maps each row of `state` to its row in `series`."""
        preferred_features = np.empty(0, int) if column is None else layout.get_preferred_features(column)
        known = state.features[:, :feature_count], state.anchors[:, :anchor_count]
        return TrainingExamples(
            *known,
            np.arange(len(rows)),
            series_index[rows],
            folds[rows],
            preferred_features,
            prior_variance_ratio,
            min_group_size,
            next(round_schedule),
            rng,
        )

    # With few series the model would memorize their first rows, so later rows are included too, those at the same phase first.
    phases = layout.compute_phases(series.times - series.times[series.first_rows][series_index])
    early_rows = np.sort(np.lexsort((positions, phases))[: max(MIN_FIRST_ROWS, len(series))])
    first_row_state = build_first_row_features(layout, series, early_rows)
    is_first, has_time = positions[early_rows] == 0, series.has_time[early_rows]

    def fit_without_history(
        column: ColumnEncoder, offset: int, anchor: int, mask: Array
    ) -> ConditionalDistribution:
        examples = make_examples(first_row_state, early_rows, offset, anchor).select_rows(mask)
        return ConditionalDistribution.fit(examples, first_row_state.anchors[mask, anchor], column)

    def fit_first_row(mask: Array) -> list[ConditionalDistribution]:
        return [
            fit_without_history(column, layout.row_offsets[index], layout.get_anchor_index(index), mask)
            for index, column in enumerate(layout.varying[1:], 1)
        ]

    static_masks = [is_first] * (len(layout.static) - 1) + [is_first & has_time]  # the last is the start time
    static = [
        fit_without_history(column, layout.static_offsets[index], index, mask)
        for index, (column, mask) in enumerate(zip(layout.static, static_masks, strict=True))
    ]
    first_row = fit_first_row(has_time)

    kept = _subsample_segments(series, positions, max_rows, rng) & series.has_time
    rows = np.flatnonzero(kept)
    during, after = build_teacher_forced_features(layout, series.select_rows(kept), positions[rows])
    is_unconstrained = after.can_end(positions[rows]) & after.can_continue(positions[rows])
    ends = (rows + 1 == series.offsets[series_index[rows] + 1])[is_unconstrained]
    ending = BernoulliModel.fit(
        make_examples(after, rows, layout.get_feature_count(0), 0, 0).select_rows(is_unconstrained), ends
    )
    has_previous = (positions[rows] > 0) & kept[rows - 1]
    later = [
        _fit_later_cell(
            make_examples(
                during, rows, layout.get_feature_count(index), layout.get_anchor_index(index), index
            ).select_rows(has_previous),
            during,
            index,
        )
        for index in range(len(layout.varying))
    ]
    return ConditionalModels(
        layout=layout,
        static=static,
        first_row=first_row,
        termination=ending,
        later_rows=later,
        eventless_row=None if series.eventless is None else fit_first_row(~has_time),
    )


def _fit_later_cell(examples: TrainingExamples, state: FeatureState, index: int) -> ConditionalDistribution:
    layout, values = state.layout, state.current_values[examples.rows]
    column, previous_anchor = layout.varying[index], layout.get_previous_anchor_index(index)
    if index:  # a row at the time of the previous one may repeat its values
        proposals = [PointMass(anchor=previous_anchor)] * (column.levels is None)
        is_tested = values[:, 0] == 0
    else:  # an interval may be zero, or reach a landmark or the time limit, which it never exceeds
        examples = replace(examples, upper_limits=state.remaining_time)
        proposals = [PointMass(), *(PointMass(anchor=i) for i in range(len(layout.static), previous_anchor))]
        is_tested = np.ones(len(values), bool)
    tested = examples.select_rows(is_tested), values[is_tested, index], column
    spikes = [proposal for proposal in proposals if is_spike(proposal, *tested)]
    return ConditionalDistribution.fit(examples, values[:, index], column, previous_anchor, spikes)


def _compute_prior_variance_ratio(series_count: int, column_count: int) -> float:
    """Shrink more with fewer series: each learned weight then biases the samples more towards them."""
    return min(
        MAX_PRIOR_VARIANCE_RATIO,
        BASE_PRIOR_VARIANCE_RATIO * (series_count / max(column_count, MIN_COLUMNS) ** 2) ** 1.5,
    )


def _schedule_boosting_rounds(rounds: int, model_count: int, deadline: float) -> Iterator[int]:
    """Yield the boosting rounds for each model in turn: 0 while the fit is behind schedule."""
    start_time = time.perf_counter()
    for model_number in itertools.count(1):
        yield (
            rounds
            if time.perf_counter() - start_time < (deadline - start_time) * model_number / model_count
            else 0
        )


def _subsample_segments(series: Series, positions: Array, max_rows: int, rng: np.random.Generator) -> Array:
    """Return a training row mask: each series' first segment, and random later ones up to about `max_rows`."""
    fractions = np.minimum(max_rows / len(positions), MAX_SERIES_ROWS / series.lengths)[series.series_index]
    segment_index = np.cumsum(positions % SEGMENT_LENGTH == 0)
    return (positions < SEGMENT_LENGTH) | (rng.random(segment_index[-1] + 1)[segment_index] < fractions)


def _assign_folds(series: Series, rng: np.random.Generator) -> Array:
    """Assign whole series to folds, or contiguous time segments if there are too few series."""
    if len(series) >= 2 * FOLD_COUNT:
        return rng.permutation(len(series))[series.series_index] % FOLD_COUNT
    return np.arange(len(series.values)) * FOLD_COUNT**2 // len(series.values) % FOLD_COUNT

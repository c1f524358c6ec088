"""Causal correction of a base imputer at irregular visit times, where few series share a time.

The k-th rows of all series up to a cut-off time are regressed on the static columns and the earlier rows. From that
time to the next cut-off, the base imputer's values in k-th rows are shifted by their mean difference from the regression.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tsgen.data.constraints import apply_constraints_in_place
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.cohort.chained_equations import MIN_SERIES, iter_visit_prefixes
from tsgen.models.cohort.time_basis import MAX_VISITS
from tsgen.models.cohort.transforms import OrdinalTransform, select_transform
from tsgen.models.stacked.static_features import StaticFeatureEncoder

CUTOFF_GROWTH = 1.3  # of the observation count, from one cut-off to the next
MIN_SIGNAL_RATIO = 0.5  # of a shift's mean square to its sampling variance
MIN_MISSING_CELLS = 3
RIDGE = 0.5  # in cells


def shift_irregular_visits(series: Series, schema: Schema, tables: Array, weights: Array) -> Array:
    """Return the (K, R, C) `tables`, with shifted values in their missing cells.

    `weights` (K, N) weights the series in each table's regressions, as in the Bayesian bootstrap.
    """
    shifted, is_target = tables.copy(), np.ones(len(series.values), bool)
    for _, is_current in iter_visit_prefixes(series):  # the mixed models correct these rows
        is_target &= ~is_current
    for channel in np.flatnonzero(schema.per_channel("kind") != "categorical"):
        base, history = tables[..., channel], shifted[..., channel]
        for past_rows, rows in _iter_cutoffs(series, np.isnan(series.values[:, channel]), is_target):
            history[:, rows] += _compute_shifts(
                series, schema, channel, past_rows, rows, base, history, weights
            )
    for table, is_shifted in zip(shifted, shifted != tables, strict=True):
        if is_shifted.any():
            np.copyto(table, apply_constraints_in_place(table.copy(), series, schema, True), where=is_shifted)
    return shifted


def _iter_cutoffs(series: Series, is_missing: Array, is_target: Array) -> Iterator[tuple[Array, Array]]:
    """For each row position and cut-off, yield the rows up to the cut-off, and the rows to shift before the next."""
    for position in range(1, MAX_VISITS):
        rows = np.flatnonzero(series.row_positions == position)
        times, cutoffs, count = series.times[rows], [], MIN_SERIES
        observed_times = np.sort(times[~is_missing[rows]])
        while count <= len(observed_times):
            cutoffs.append(observed_times[count - 1])
            count = int(CUTOFF_GROWTH * count)
        for start, end in pairwise([*cutoffs, np.inf]):
            is_current = (times >= start) & (times < end) & is_missing[rows] & is_target[rows]
            if is_current.any():
                yield rows[times <= start], rows[is_current]


def _compute_shifts(
    series: Series,
    schema: Schema,
    channel: int,
    past_rows: Array,
    target_rows: Array,
    base: Array,
    history: Array,
    weights: Array,
) -> Array:
    """Return the (K, target rows) shifts of `base`. `history` is `base` with its earlier rows already shifted."""
    rows = np.r_[past_rows, target_rows]
    values, is_past = series.values[rows, channel], np.arange(len(rows)) < len(past_rows)
    is_observed, series_index = ~np.isnan(values), series.series_index[rows]
    visits = series.gather_rows(rows, series_index, np.arange(len(rows) + 1))
    encoder = StaticFeatureEncoder.fit(visits.select_rows(is_past), schema)
    statics = np.c_[np.ones(len(rows)), encoder.encode(visits)]
    transform = select_transform(values[is_observed], np.zeros(is_observed.sum()), statics[is_observed])
    missing_count = (is_past & ~is_observed).sum()
    if (
        missing_count < MIN_MISSING_CELLS
        or isinstance(transform, OrdinalTransform)
        or is_observed.sum() < 3 * statics.shape[1]
    ):
        return np.zeros(1)
    intervals = series.times[rows] - series.times[rows - 1]
    trends = statics * (intervals / (intervals[is_past].mean() or 1) - 1).clip(max=3)[:, None]
    earlier_rows = rows - np.arange(1, series.row_positions[rows[0]] + 1)[:, None]
    shifts = []
    for table, earlier, series_weights in zip(
        base, transform.forward(history[:, earlier_rows]), weights, strict=True
    ):
        design, scores = np.c_[statics, trends, earlier[0], earlier.mean(0)], transform.forward(table[rows])
        errors = _predict_ridge(design, scores, is_observed * series_weights[series_index]) - scores
        offsets = _predict_ridge(statics, errors, is_past & ~is_observed)
        # The offsets are sampling noise where the base imputer has no bias, so they are shrunk.
        noise_variance = (
            errors[is_observed].var() / is_observed.sum()
            + errors[~is_observed & is_past].var() / missing_count
        )
        noise_ratio = statics.shape[1] * noise_variance / ((offsets[is_past] ** 2).mean() + 1e-12)
        offsets *= max(0, 1 - (MIN_SIGNAL_RATIO * noise_ratio) ** 2)
        shifts.append(transform.inverse(scores + offsets) - transform.inverse(scores))
    return np.array(shifts)[:, ~is_past]


def _predict_ridge(design: Array, targets: Array, weights: Array) -> Array:
    """Fit a weighted ridge regression, and return its prediction for every row of `design`."""
    rows = np.flatnonzero(weights)
    weighted = design[rows].T * weights[rows]
    gram = weighted @ design[rows] + RIDGE * np.eye(design.shape[1])
    return design @ np.linalg.solve(gram, weighted @ targets[rows])

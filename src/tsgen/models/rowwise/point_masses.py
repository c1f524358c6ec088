"""Point masses of a cell: zero, a level, the previous value, or the previous value plus a fixed step."""

from collections.abc import Sequence

import numpy as np

from tsgen.data.constraints import round_to_resolution
from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.column_encoder import ColumnEncoder
from tsgen.models.rowwise.predictor import BernoulliModel, TrainingExamples
from tsgen.privacy.thresholds import find_shared_values

MIN_COMMON_FRACTION, MIN_REPEATED_FRACTION, MIN_COPIED_FRACTION = 0.15, 0.005, 0.1
MAX_COMMON_NUMBERS, MAX_COMMON_LEVELS = 5, 24
MIN_SPIKE_SERIES, MIN_SPIKE_RATIO = 10, 1.5


class PointMass(ArraySerializable, frozen=True):
    anchor: int | None = None
    constant: float = 0.0  # added to the anchor, if there is one
    event: BernoulliModel | None = None  # None if it takes all the remaining probability

    def get_candidate_values(self, anchors: Array, column: ColumnEncoder, rejected: Array) -> Array:
        """Return its value per row; NaN where that is invalid for `column` or already in `rejected`."""
        if self.anchor is None:
            values = np.full(len(anchors), self.constant)
        else:
            values = anchors[:, self.anchor]
            values = (
                round_to_resolution(values + self.constant, column.resolution) if self.constant else values
            )
            values = np.where(column.is_valid_value(values), values, np.nan)
        return np.where((values == rejected).any(0), np.nan, values)


def fit_point_masses(
    examples: TrainingExamples,
    values: Array,
    column: ColumnEncoder,
    previous_anchor: int | None,
    proposals: Sequence[PointMass],
) -> tuple[list[PointMass], Array]:
    """Return the point masses, each conditional on rejecting the earlier ones, and a mask of remaining rows.

    The `proposals` come first, and need not be frequent.
    """
    point_masses: list[PointMass] = []
    remaining, rejected = np.ones(len(values), bool), np.empty((0, len(examples.anchors)))
    copied_anchors = _find_copied_anchors(examples, values, column, previous_anchor)
    step_anchor = (
        previous_anchor
        if previous_anchor in copied_anchors and column.levels is not None and not column.categorical
        else None
    )
    queue = list(dict.fromkeys([*proposals, *(PointMass(anchor=anchor) for anchor in copied_anchors)]))
    for _ in range(len(queue) + (MAX_COMMON_LEVELS if column.categorical else MAX_COMMON_NUMBERS)):
        is_queued = bool(queue)
        point_mass = (
            queue.pop(0)
            if is_queued
            else _find_most_frequent(examples.select_rows(remaining), values[remaining], column, step_anchor)
        )
        if point_mass is None:
            break
        rejected = np.vstack([rejected, point_mass.get_candidate_values(examples.anchors, column, rejected)])
        candidates = rejected[-1, examples.rows]
        possible, matched = remaining & np.isfinite(candidates), remaining & (values == candidates)
        if not matched.any():
            if is_queued:
                continue
            break
        remaining = remaining & ~matched
        if not remaining.any() and point_mass.anchor is None:
            return [*point_masses, point_mass], remaining
        point_masses.append(
            point_mass.model_copy(
                update={"event": BernoulliModel.fit(examples.select_rows(possible), matched[possible])}
            )
        )
        if not remaining.any():  # rows without an anchor still need a fallback distribution
            return point_masses, ~remaining
    return point_masses, remaining


def is_spike(point_mass: PointMass, examples: TrainingExamples, values: Array, column: ColumnEncoder) -> bool:
    """Whether `values` equal `point_mass` in enough series, and much more often than its adjacent values."""
    anchors = examples.anchors[examples.rows]
    distances = np.abs(values - point_mass.get_candidate_values(anchors, column, np.empty((0, len(values)))))
    adjacent_count = ((distances > 0) & (distances < 1.5 * (column.resolution or 0))).sum()
    series_count = examples.select_rows(distances == 0).series_count
    return (
        series_count >= max(MIN_SPIKE_SERIES, examples.min_group_size)
        and (distances == 0).sum() > MIN_SPIKE_RATIO * adjacent_count
    )


def _find_most_frequent(
    examples: TrainingExamples, values: Array, column: ColumnEncoder, step_anchor: int | None
) -> PointMass | None:
    """Return the most frequent value or step from `step_anchor`, if it is frequent enough."""
    best, best_count = None, 1 if column.categorical else max(1, MIN_COMMON_FRACTION * len(values))
    for anchor in (None,) if step_anchor is None else (None, step_anchor):
        changes = (
            values
            if anchor is None
            else round_to_resolution(values - examples.anchors[examples.rows, anchor], column.resolution)
        )
        constants, row_counts = find_shared_values(changes, examples.series_index, examples.min_group_size)
        if len(row_counts) and row_counts.max() > best_count:
            best = PointMass(anchor=anchor, constant=constants[row_counts.argmax()])
            best_count = row_counts.max()
    return best


def _find_copied_anchors(
    examples: TrainingExamples, values: Array, column: ColumnEncoder, previous_anchor: int | None
) -> list[int]:
    """Return `previous_anchor` and at most one other anchor, if `values` equal them more often than by chance."""
    if column.levels is not None and len(column.levels) <= 2:
        return []
    subsample = slice(None, None, 1 + len(values) // 2000)
    anchors, values = examples.anchors[examples.rows[subsample]], values[subsample, None]
    equal, null_match_rates = anchors == values, (anchors == examples.rng.permutation(values)).mean(0)
    copied_anchors = []
    if previous_anchor is not None:
        # A coarsely rounded value also repeats by changing little; it then moves by one unit about as often.
        unit_step_rate = (
            np.isclose(np.abs(values[:, 0] - anchors[:, previous_anchor]), column.resolution or np.inf).mean()
            / 2
        )
        null_repeat_rate = (
            1.2 * null_match_rates[previous_anchor] if column.levels is not None else 2 * unit_step_rate
        )
        if equal[:, previous_anchor].mean() > max(MIN_REPEATED_FRACTION, 5 / len(values), null_repeat_rate):
            copied_anchors, equal = [previous_anchor], equal & ~equal[:, [previous_anchor]]
    excess = equal.mean(0) - 3 * null_match_rates
    if not column.categorical and len(excess) and excess.max() > max(MIN_COPIED_FRACTION, 5 / len(values)):
        copied_anchors.append(int(excess.argmax()))
    return copied_anchors

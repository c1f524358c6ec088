"""Feature values that determine a binary outcome in every training row, as a row's type does its empty cells."""

from collections.abc import Collection

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable

SCREENING_ROWS = 1000
# The series that would contradict a condition if it had no effect. With fewer, it may hold by chance.
MIN_EXPECTED_EXCEPTIONS = 12


class ExactCondition(ArraySerializable, frozen=True):
    feature: int
    value: float
    outcome: bool

    def match_rows(self, features: Array) -> Array:
        return features[:, self.feature] == self.value


def match_conditions(conditions: Collection[ExactCondition], features: Array) -> Array:
    return np.any([np.zeros(len(features), bool), *(c.match_rows(features) for c in conditions)], 0)


def find_exact_conditions(
    features: Array, rows: Array, series_index: Array, outcomes: Array
) -> tuple[list[ExactCondition], Array]:
    """Return a decision list on the extreme values of `features[rows]`, and a mask of the rows that it leaves open."""
    stride = 1 + len(rows) // SCREENING_ROWS
    subsample, candidates = features.T.take(rows[::stride], axis=1), []
    for extremes in (subsample.min(1), subsample.max(1)):
        is_extreme = subsample == extremes[:, None]
        for outcome in (False, True):
            is_other = outcomes[::stride] != outcome
            is_candidate = is_extreme.sum(1) * stride * is_other.mean() >= MIN_EXPECTED_EXCEPTIONS
            is_candidate &= ~is_extreme[:, is_other].any(1)
            candidates += [(index, extremes[index], outcome) for index in np.flatnonzero(is_candidate)]
    conditions, is_open = [], np.ones(len(rows), bool)
    # Positive outcomes and earlier features come first, so that a gap is attributed to its row's type.
    for index, value, outcome in sorted(candidates, key=lambda candidate: (not candidate[2], candidate[0])):
        matches, is_other = is_open & (features[rows, index] == value), outcomes != outcome
        if is_other[matches].any():
            continue
        if len(np.unique(series_index[matches])) * is_other[is_open].mean() >= MIN_EXPECTED_EXCEPTIONS:
            conditions.append(ExactCondition(feature=index, value=value, outcome=outcome))
            is_open &= ~matches
    return conditions, is_open

"""Known values that bound a cell in every training row, as at bats bound hits."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.predictor import TrainingExamples

# A bound must be violated this often once the rows are shuffled, or it may hold by chance.
MIN_SHUFFLED_VIOLATIONS, MIN_SHUFFLED_VIOLATION_RATE = 20, 0.02
SCREENING_ROWS = 2000


class RowBounds(ArraySerializable, frozen=True):
    """The indices of the anchors that bound a cell."""

    lower: list[int] = []
    upper: list[int] = []

    @classmethod
    def fit(cls, examples: TrainingExamples, values: Array) -> RowBounds:
        stride = 1 + len(values) // SCREENING_ROWS
        anchors, subsample = examples.anchors[examples.rows[::stride]], values[::stride, None]
        shuffled = np.roll(subsample, len(subsample) // 2, 0)
        min_violations = max(MIN_SHUFFLED_VIOLATIONS, MIN_SHUFFLED_VIOLATION_RATE * len(subsample))
        lower, upper = (
            [
                index
                for index in np.flatnonzero(
                    (violates(shuffled, anchors).sum(0) >= min_violations)
                    & ~violates(subsample, anchors).any(0)
                ).tolist()
                if not violates(values, examples.anchors[examples.rows, index]).any()
            ]
            for violates in (np.less, np.greater)
        )
        return cls(lower=lower, upper=upper)

    def narrow_range(self, anchors: Array, low: float, high: Array) -> tuple[Array, Array]:
        """Return each row's range within `low` and `high`. An upper bound wins over a lower one."""
        high = np.fmin.reduce([high, *anchors.T[self.upper].clip(min=low)])
        return np.fmax.reduce([np.full(len(high), low), *anchors.T[self.lower]]).clip(max=high), high

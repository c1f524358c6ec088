"""Features of an event history: the labels that a series has had, and the age of each sparse column's last value."""

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.column_encoder import ColumnEncoder

MAX_LABELS, MAX_SPARSE_COLUMNS = 48, 12
MIN_MISSING_FRACTION = 0.1


class EventHistory(ArraySerializable, frozen=True):
    label_columns: list[int] = []
    label_codes: list[float] = []
    sparse_columns: list[int] = []

    @classmethod
    def fit(cls, columns: list[ColumnEncoder], series: Series) -> EventHistory:
        """Column 0 is the interval."""
        labels = [(index, code) for index, c in enumerate(columns) for code in c.indicator_levels.tolist()]
        missing_fractions = np.isnan(series.values[series.has_time, 1:]).mean(0)
        sparse_columns = [
            i + 1 for i in np.argsort(missing_fractions) if missing_fractions[i] > MIN_MISSING_FRACTION
        ]
        is_irregular = columns[0].low < columns[0].high  # otherwise the count of rows says the same
        return cls(
            label_columns=[index for index, _ in labels[:MAX_LABELS]],
            label_codes=[code for _, code in labels[:MAX_LABELS]],
            sparse_columns=sparse_columns[: MAX_SPARSE_COLUMNS * is_irregular],
        )

    @property
    def feature_count(self) -> int:
        """A flag for each label, then each sparse column's log age after the previous row, and in the current row."""
        return len(self.label_columns) + 2 * len(self.sparse_columns)

    def set_interval(self, intervals: Array, out: Array) -> None:
        """Update the (series, feature_count) features `out` for a row that follows after `intervals`."""
        previous_ages, current_ages = np.split(out[:, len(self.label_columns) :], 2, axis=1)
        current_ages[:] = np.log1p(np.expm1(previous_ages) + np.nan_to_num(intervals)[:, None])

    def advance_row(self, values: Array, out: Array) -> None:
        """Fold the finished row of (series, columns) `values` into the features `out`."""
        self.set_interval(values[:, 0], out)
        has_had = out[:, : len(self.label_columns)]
        np.maximum(has_had, values[:, self.label_columns] == self.label_codes, out=has_had)
        previous_ages, current_ages = np.split(out[:, len(self.label_columns) :], 2, axis=1)
        previous_ages[:] = np.isnan(values[:, self.sparse_columns]) * current_ages

"""A series' own rate of one column per unit of an earlier one, such as hits per at bat or the price per item."""

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.column_encoder import ColumnEncoder

RATE_FEATURE_COUNT = 3
MIN_LOG_CORRELATION, MAX_ROWS = 0.6, 5000
# With few or long series, the rate so far hardly varies. Its weight is then noisy, and sampled series diverge.
MIN_SERIES, MIN_MEAN_LENGTH, MAX_MEAN_LENGTH = 100, 2, 25


class Exposure(ArraySerializable, frozen=True):
    column: int
    exposure_column: int
    offsets: tuple[float, float]  # added to the values of both, so that a zero has a logarithm

    def get_pairs(self, values: Array) -> Array:
        """Return both columns of the (rows, columns) `values`, with zeros where either is missing."""
        pairs = values[:, [self.column, self.exposure_column]].clip(min=0)
        return np.where(np.isnan(pairs).any(1, keepdims=True), 0, pairs)

    def compute_features(self, totals: Array, previous: Array, current: Array) -> Array:
        """Return the logarithms of the rate so far, of the previous rate, and of the expected value.

        `totals` is the sum of `get_pairs` over the earlier rows.
        """
        rate, previous_rate = (
            np.log(pairs + self.offsets) @ [1, -1] for pairs in (totals, self.get_pairs(previous))
        )
        exposure = np.nan_to_num(current[:, self.exposure_column]).clip(min=0) + self.offsets[1]
        return np.column_stack([rate, previous_rate, rate + np.log(exposure)])


def find_exposures(columns: list[ColumnEncoder], series: Series) -> list[Exposure]:
    """Pair each non-negative column with the earlier one that it follows most closely. Column 0 is the interval."""
    indices = [
        index
        for index, column in enumerate(columns)
        if index
        and not column.categorical
        and 0 <= column.low < column.high / 4
        and (column.levels is None or len(column.levels) > 2)
    ]
    is_suitable = len(series) >= MIN_SERIES and MIN_MEAN_LENGTH < series.lengths.mean() <= MAX_MEAN_LENGTH
    if len(indices) < 2 or not is_suitable:
        return []
    values = series.values
    offsets = [max(columns[index].resolution or 0, 1e-4 * columns[index].high) / 2 for index in indices]
    logs = np.log(values[:: 1 + len(values) // MAX_ROWS, indices].clip(min=0) + offsets)
    logs = np.nan_to_num(logs - np.nansum(logs, 0) / np.isfinite(logs).sum(0).clip(min=1))
    logs /= np.linalg.norm(logs, axis=0) + 1e-9
    correlations = np.tril(logs.T @ logs, -1)
    return [
        Exposure(column=indices[row], exposure_column=indices[best], offsets=(offsets[row], offsets[best]))
        for row, best in enumerate(correlations.argmax(1))
        if correlations[row, best] > MIN_LOG_CORRELATION
    ]

"""Detection of a stuck sensor: a run of one value that is far longer than the column's other runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.row_index import RowIndex

MIN_STUCK_ROWS, MIN_RUN_COUNT = 10, 50
LIMIT_FACTOR = 5  # times the 99% quantile of the run lengths
MAX_NEAR_LIMIT_RUNS = 4  # with more runs just under the limit, the lengths have a long tail
CONTEXT_RUNS = 20  # on each side; the sensor must vary there
MAX_STUCK_RUN_FRACTION = 0.004
MAX_FIT_ROWS = 1_000_000


@dataclass(frozen=True)
class FlatRuns:
    """The runs of equal values among the observed rows of each series."""

    rows: Array  # the observed rows
    starts: Array  # indices into `rows`
    lengths: Array
    row_values: Array
    row_index: RowIndex

    @classmethod
    def from_values(cls, values: Array, row_index: RowIndex) -> FlatRuns:
        rows = np.flatnonzero(np.isfinite(values))
        values, is_boundary = values[rows], np.ones(len(rows) + 1, bool)
        is_boundary[1:-1] = values[1:] != values[:-1]
        is_boundary[rows.searchsorted(row_index.first_rows)] = True
        boundaries = np.flatnonzero(is_boundary)
        return cls(rows, boundaries[:-1], np.diff(boundaries), values, row_index)

    @cached_property
    def values(self) -> Array:
        return self.row_values[self.starts]

    @cached_property
    def series_index(self) -> Array:
        return self.row_index.series_index[self.rows[self.starts]]


def fit_stuck_length(values: Array, row_index: RowIndex) -> int | None:
    """Return the run length from which a sensor may be stuck, or None if the column is too short to tell."""
    runs = FlatRuns.from_values(values[: np.isnan(values).argmin() + MAX_FIT_ROWS], row_index)
    if len(runs.values) < MIN_RUN_COUNT:
        return None
    lengths = runs.lengths[
        (runs.values != 0) & (runs.values > runs.values.min()) & (runs.values < runs.values.max())
    ]
    if len(lengths) < MIN_RUN_COUNT:
        return None
    limit = max(MIN_STUCK_ROWS, LIMIT_FACTOR * _compute_upper_quantile(lengths))
    while ((lengths >= limit / 2) & (lengths < limit)).sum() > MAX_NEAR_LIMIT_RUNS or (
        (lengths >= limit).sum() > max(MAX_NEAR_LIMIT_RUNS, MAX_STUCK_RUN_FRACTION * len(lengths))
    ):
        limit *= 2
    return limit


def _compute_upper_quantile(lengths: Array) -> int:
    """The lower 99% quantile, by counting: partitioning is slow where most lengths are equal."""
    return int(np.bincount(lengths).cumsum().searchsorted(int(0.99 * (len(lengths) - 1)), "right"))


def mark_stuck_cells(values: Array, row_index: RowIndex, limit: int, keep: Array, causal: bool) -> Array:
    """Mask the repeats in each implausible run of at least `limit` rows, except those of zero or a `keep` value.

    If `causal`, no later row is read, so a run is masked from its `limit`-th row.
    """
    runs, mask = FlatRuns.from_values(values, row_index), np.zeros(len(values), bool)
    long_runs = np.flatnonzero(runs.lengths >= limit)
    for index in long_runs[~np.isin(runs.row_values[runs.starts[long_runs]], [0, *keep])]:
        first, end = np.searchsorted(runs.series_index, runs.series_index[index] + np.arange(2))
        others = np.r_[first:index, index + 1 : index + 1 if causal else end]
        length = limit if causal else runs.lengths[index]
        if len(others) >= CONTEXT_RUNS and _is_implausible(runs, index, others, length):
            start = runs.starts[index]
            mask[runs.rows[start + (limit - 1 if causal else 1) : start + runs.lengths[index]]] = True
    return mask


def describe_stuck_cells(raw: RawColumn, stuck: Array) -> str:
    runs = FlatRuns.from_values(np.where(stuck, raw.numbers, np.nan), raw.rows)
    longest = runs.lengths.argmax()
    row, value = runs.rows[runs.starts[longest]], f"{runs.values[longest]:.15g}"
    start = raw.rows.times[row] if raw.rows.wall_clock is not None else f"row {raw.rows.order[row] + 1:,}"
    others = f", and {len(runs.lengths) - 1:,} more times" * (len(runs.lengths) > 1)
    action = (
        "are treated as gaps."
        if raw.cells.options.fill_stuck
        else f"are kept, but excluded from training. Pass --fill-stuck to fill them, or --keep {value} if they are valid."
    )
    return (
        f"Column '{raw.name}' looks stuck at {value} for {runs.lengths[longest]:,} rows from {start}{others}. "
        f"Such cells ({stuck.sum():,}) {action}"
    )


def _is_implausible(runs: FlatRuns, index: int, others: Array, length: int) -> bool:
    value, values, lengths = runs.values[index], runs.values[others], runs.lengths[others]
    is_saturated = not values.min() < value < values.max()
    is_set_point = (lengths[values == value] >= length / 5).sum() >= 2
    is_calm = np.quantile(lengths[np.abs(others - index) <= CONTEXT_RUNS], 0.9) > length / LIMIT_FACTOR
    is_calm |= lengths[np.abs(others - index) == 1].max() >= max(3, length / 12)
    return not (is_saturated or is_set_point or is_calm)

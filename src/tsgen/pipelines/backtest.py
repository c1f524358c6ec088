"""A fitted imputer's predictions for outages that are cut into its training table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.tables.row_index import RowIndex
from tsgen.tables.values import ColumnValues

FOLD_COUNT = 5
MAX_CELLS, MIN_ROWS = 300_000, 5_000
MAX_RUN_LENGTH = 200


def select_backtest_rows(series: Series, store: ColumnValues) -> tuple[Series, ColumnValues]:
    """Return the last rows of a large table."""
    rows, start = store.rows, max(0, len(series.values) - max(MAX_CELLS // series.values.shape[1], MIN_ROWS))
    offsets = np.unique((rows.offsets - start).clip(0))
    index = RowIndex(
        np.arange(offsets[-1]), offsets, rows.times[start:].reset_index(drop=True), rows.ticks[start:]
    )
    values = {name: column[start:] for name, column in store.values.items()}
    return series.select_rows(np.arange(len(rows)) >= start), replace(store, rows=index, values=values)


def sample_outage_lengths(observed: Array, series: Series, rng: np.random.Generator) -> Array:
    """(R,) half of the lengths are those of the gaps in the (R, K) mask `observed`, and half are log-uniform."""
    max_length = np.clip(np.median(series.lengths[series.series_index]) / 12, 2, MAX_RUN_LENGTH)
    edges = np.flatnonzero(np.diff(~observed.T, prepend=False, append=False))
    lengths = np.rint(max_length ** rng.random(len(observed)))
    if not len(edges):
        return lengths
    real_lengths = rng.choice((edges[1::2] - edges[::2]).clip(max=int(2 * max_length)), len(lengths))
    return np.where(rng.random(len(lengths)) < 0.5, lengths, real_lengths)


def iter_outage_masks(observed: Array, run_lengths: Array) -> Iterator[Array]:
    """Yield `FOLD_COUNT` masks that partition the (R, K) `observed` cells into runs of `run_lengths` rows."""
    runs = np.searchsorted(run_lengths.cumsum(), np.arange(len(observed)), "right")
    # Half of the runs are blackouts of all columns. In the others, the columns are in different folds.
    folds = (
        runs[:, None] + np.arange(observed.shape[1]) * (runs // (4 * FOLD_COUNT) % 2)[:, None]
    ) % FOLD_COUNT
    return (observed & (folds == fold) for fold in range(FOLD_COUNT))

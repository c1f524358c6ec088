"""Splitting a large table into overlapping chunks that fit in memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series

CHUNK_CELLS, MIN_CHUNK_ROWS = 1_000_000, 4_000
SAMPLED_CHUNKS, MIN_SAMPLED_ROWS = 3, 1_000
MIN_SERIES_PER_GROUP = 32  # series kept in one chunk, for the cross-series expert
OVERLAP_FRACTION = 0.08  # of a chunk, on each side


def iter_chunks(series: Series, schema: Schema, chunk_size: int) -> Iterator[tuple[Array, Array]]:
    """Yield the row indices of each chunk of about `chunk_size` rows, and a mask that excludes its overlap.

    Series are grouped by index and then split by time, so no boundary depends on a later row.
    """
    group_size = max(MIN_SERIES_PER_GROUP, chunk_size * schema.series // schema.rows)
    overlap = int(OVERLAP_FRACTION * chunk_size)
    for first in range(0, len(series), group_size):
        start, end = series.offsets[first], series.offsets[min(first + group_size, len(series))]
        order = start + np.argsort(series.times[start:end], kind="stable")
        # The first chunk is larger, so that a group of short series is rarely split.
        boundaries = [0, *range(2 * chunk_size, len(order), chunk_size), len(order)]
        for begin, stop in pairwise(boundaries):
            rows = np.sort(order[max(0, begin - overlap) : stop + overlap])
            yield rows, np.isin(rows, order[begin:stop], kind="table")


def get_chunk_row_count(schema: Schema) -> int:
    return max(CHUNK_CELLS // schema.width, MIN_CHUNK_ROWS)


def select_sorted_rows(series: Series, rows: Array) -> Series:
    """Select the sorted `rows`. Unlike `Series.select_rows`, the cost is independent of the size of the table."""
    series_indices, starts = np.unique(np.searchsorted(series.offsets, rows, "right") - 1, return_index=True)
    return series.gather_rows(rows, series_indices, np.r_[starts, len(rows)])


def subsample_series(series: Series, schema: Schema, observed_count: float) -> Series:
    """Select evenly spaced chunks with about `observed_count` observed cells in total."""
    target_cell_count = observed_count / max(schema.observed_share, 0.15)
    if series.values.size <= 1.5 * target_cell_count:
        return series
    chunk_size = max(int(target_cell_count / SAMPLED_CHUNKS / schema.width), MIN_SAMPLED_ROWS)
    chunks = [rows[is_interior] for rows, is_interior in iter_chunks(series, schema, chunk_size)]
    chunk_count = max(1, round(len(chunks) * target_cell_count / series.values.size))
    selected = ((np.arange(chunk_count) + 0.5) * len(chunks) / chunk_count).astype(int)
    # A briefly observed channel keeps the chunk with most of its observations.
    counts = np.array([np.isfinite(series.values[rows]).sum(0) for rows in chunks])
    for channel_counts in counts.T:
        if channel_counts[selected].sum() < 0.1 * channel_counts.max():
            selected = np.r_[selected, channel_counts.argmax()]
    return select_sorted_rows(series, np.sort(np.concatenate([chunks[index] for index in selected])))

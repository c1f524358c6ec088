"""The quantities that a code may be related to: other columns, their summaries by series, and the timing."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.row_index import take_or_nan
from tsgen.tables.value_store import ValueStore

type FeatureKey = tuple[str, str]  # a column, and a summary that `compute_feature` knows
type Features = Mapping[FeatureKey, Array]  # NaN where unknown

TIMING_SUMMARIES = "interval", "next interval", "position"
CELL_SUMMARIES = "value", "previous", "next"
CAUSAL_SUMMARIES = "value", "previous", "interval"
MIN_PRESENT_FRACTION = 0.5  # of a code's rows, below which a column is read from the series' other rows


def select_code_rows(store: ValueStore, name: str) -> Array:
    """Return the indices of the rows with a code. A static one has only the first row of its series."""
    return np.flatnonzero(
        np.isfinite(store[name]) & ((store.rows.row_positions == 0) | (not store.is_static(name)))
    )


def iter_feature_keys(store: ValueStore, name: str, rows: Array) -> Iterator[FeatureKey]:
    """Yield the features of the code `name` in `rows`."""
    is_static = store.is_static(name)
    for column in store.columns.values():
        if column.name == name or not column.is_modelled:
            continue
        if column.static or not is_static:
            yield column.name, "value"
        if column.static or column.scale == "date":
            continue
        if is_static:
            yield column.name, "next" if column.level_count > 2 else "mean"
        elif (
            np.isfinite(store[column.name][rows]).mean() < MIN_PRESENT_FRACTION
        ):  # as in another linked table
            summaries = ("previous", "next") if column.level_count > 2 else ("mean", "change")
            yield from ((column.name, summary) for summary in summaries)
    if store.time:
        yield store.time, "value"
    yield from [("", "length")] if is_static else (("", summary) for summary in TIMING_SUMMARIES)


def compute_features(store: ValueStore, name: str, keys: Iterable[FeatureKey], rows: Array) -> Features:
    return {key: compute_feature(store, name, *key)[rows] for key in keys}


def compute_feature(store: ValueStore, name: str, source: str, summary: str) -> Array:
    """Return a feature of the code `name` for each row.

    "previous" and "next" are the nearest cell of `source`, unless another code lies between. "change" is the
    series' later mean minus its earlier mean.
    """
    rows = store.rows
    if store.past_only and summary not in CAUSAL_SUMMARIES:
        return np.full(len(rows), np.nan)
    match summary:
        case "value":
            return store[source]
        case "previous" | "next":
            find_rows = rows.find_previous if summary == "previous" else rows.find_next
            nearest, indices = find_rows(np.isfinite(store[source])), np.arange(len(rows))
            code_counts = np.r_[0, (np.isfinite(store[name]) & (not store.is_static(name))).cumsum()]
            is_adjacent = (
                code_counts[np.maximum(nearest, indices)] <= code_counts[np.minimum(nearest, indices) + 1]
            )
            return take_or_nan(store[source], np.where(is_adjacent, nearest, -1))
        case "interval" | "next interval":
            return np.roll(rows.compute_differences(rows.ticks), -1 * (summary != "interval"))
        case "length":
            return rows.lengths[rows.series_index] * 1.0
        case "position":
            return (rows.row_positions == 0) + 2.0 * (np.roll(rows.row_positions, -1) == 0)
    earlier = rows.compute_cumulative_sums(
        np.stack([np.nan_to_num(store[source]), np.isfinite(store[source])])
    )
    total = earlier[:, rows.last_rows[rows.series_index]]
    means = [
        sums / np.where(counts > 0, counts, np.nan) for sums, counts in (total, earlier, total - earlier)
    ]
    return means[0] if summary == "mean" else means[2] - means[1]

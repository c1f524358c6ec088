"""Checks for near-duplicate windows within the synthetic table (mode collapse)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks import window_search
from tsgen.evaluation.table_checks.chart_data import make_distribution_chart
from tsgen.evaluation.table_checks.finding import SEVERE_EFFECT, Finding
from tsgen.evaluation.table_checks.table_arrays import MANY_SERIES_THRESHOLD, TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import MIN_VALUES, TablePair, compute_indicators
from tsgen.evaluation.table_checks.window_search import NearestWindowSearch, Subsequences

MAX_WINDOWS = 4_000
DUPLICATE_DISTANCE_RATIO = 0.25  # relative to the median nearest-neighbor distance of real windows


def check_diversity(tables: TablePair) -> Iterator[Finding]:
    columns = [variable for variable in tables.compared_variables if not variable.static]
    length = int(min(8, *(np.median(table.lengths[table.series_index]) for table in tables.arrays)))
    splits = [_split_queries_and_references(table, length) for table in tables.arrays]
    # Use the same number of references for both tables: more references give smaller distances.
    count = min(MAX_WINDOWS * length, *(len(references) for _, references in splits))
    if not columns or min(len(queries) for queries, _ in splits) < MIN_VALUES or count < MIN_VALUES:
        return
    real, synthetic = (
        _compute_nearest_distances(
            table,
            window_search.standardize_columns(table, tables.real, columns),
            length,
            queries,
            references[:count],
        )
        for table, (queries, references) in zip(tables.arrays, splits, strict=True)
    )
    if not (real_median := np.nanmedian(real)):
        return
    relative = real / real_median, synthetic / real_median
    effect = tables.compare_means(
        compute_indicators(relative, DUPLICATE_DISTANCE_RATIO, np.less), 1, SEVERE_EFFECT
    )
    if effect and effect.synthetic > 2 * effect.real:
        text = f"the table repeats itself: {effect.fractions_text} of its subsequences of {length} rows have a twin elsewhere in it"
        chart = make_distribution_chart(
            Variable("distance to the nearest other subsequence (real median: 1)"), relative
        )
        yield Finding("variety", tuple(column.name for column in columns), text, effect, chart)


def _split_queries_and_references(table: TableArrays, length: int) -> tuple[Array, Array]:
    """Return the start rows of the query and reference windows, from a random split of the row groups."""
    groups = table.series_index
    if table.series_count < MANY_SERIES_THRESHOLD:
        groups = np.arange(len(table)) * 40 // len(table)
    group_order = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    queries = window_search.find_tiling_starts(table, length)
    references = window_search.find_sliding_starts(table, length)
    queries = queries[
        (group_order[queries] % 2 == 0) & (group_order[queries] == group_order[queries + length - 1])
    ]
    references = references[
        (group_order[references] % 2 == 1) & (group_order[references] == group_order[references + length - 1])
    ]
    return queries[:: len(queries) // MAX_WINDOWS + 1], references[
        np.argsort(group_order[references], kind="stable")
    ]


def _compute_nearest_distances(
    table: TableArrays, points: Array, length: int, queries: Array, references: Array
) -> Array:
    windows, distances = Subsequences(points, references, length), np.full(len(table), np.nan)
    search = NearestWindowSearch(windows, window_search.compute_principal_axes(windows))
    distances[queries] = search.find_nearest(replace(windows, starts=queries))[0]
    return distances

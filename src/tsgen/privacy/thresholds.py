"""How many series must share a value, a label or a range before a model may keep it."""

import numpy as np

from tsgen.data.series import Array

MIN_GROUP_SIZE = 5
MIN_COHORT_SIZE = 8  # with fewer series, no series is anonymous
MIN_RANGE_SERIES = 3  # the outermost series, which is excluded, and two to average
MAX_RARE_FLAG_FRACTION = 0.2  # of the series
MIN_LEVEL_COVERAGE = 0.8  # fraction of the values on shared levels, below which a column counts as continuous


def is_cohort(series_count: int) -> bool:
    """Whether a table has enough series to be treated as a table of individuals."""
    return series_count >= MIN_COHORT_SIZE


def get_min_group_size(series_count: int) -> int:
    """The number of series that must share a value. 1 means that every value may be kept."""
    return min(MIN_GROUP_SIZE, series_count // 4) if is_cohort(series_count) else 1


def is_too_sparse(series_index: Array, min_group_size: int) -> bool:
    """Whether observations of these series are too few for any statistic of them to be saved."""
    return min_group_size > 1 and int(np.count_nonzero(np.bincount(series_index))) < max(
        min_group_size, MIN_RANGE_SERIES
    )


def count_holders(codes: Array, series_index: Array, code_count: int) -> Array:
    """(code_count,) the number of distinct series in which each code occurs."""
    pairs = np.sort(
        series_index.astype(np.int64) * code_count + codes
    )  # faster than `np.unique`, which hashes
    return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] % max(1, code_count), minlength=code_count)


def find_shared_values(values: Array, series_index: Array, min_group_size: int) -> tuple[Array, Array]:
    """The sorted values that at least `min_group_size` series hold, and the row count of each."""
    distinct, codes, row_counts = np.unique(values, return_inverse=True, return_counts=True)
    shared = (count_holders(codes, series_index, len(distinct)) >= min_group_size) & ~np.isnan(distinct)
    return distinct[shared], row_counts[shared]


def find_shared_levels(values: Array, series_index: Array, min_group_size: int) -> Array | None:
    """The shared values of a discrete column, or None if they cover too few of its rows to replace the rest."""
    levels, row_counts = find_shared_values(values, series_index, min_group_size)
    return levels if row_counts.sum() >= MIN_LEVEL_COVERAGE * np.isfinite(values).sum() else None


def find_shared_pairs(is_observed: Array, is_flagged: Array, min_group_size: int) -> Array:
    """(D, D) whether the mean product of two variables may be saved, given two (N, D) masks by series.

    Two groups of series must have both variables. For two rare flags it is a count of the series that have both,
    which must be a group or none.
    """
    is_rare = is_flagged & (is_flagged.mean(0) < MAX_RARE_FLAG_FRACTION)
    observed, flagged = (
        mask.T.astype(np.float32) @ mask.astype(np.float32) for mask in (is_observed, is_rare)
    )
    return (observed >= 2 * min_group_size) & ((flagged == 0) | (flagged >= min_group_size))


def sort_series_maxima(values: Array, series_index: Array) -> Array:
    """The maximum of each series that has a value, in ascending order."""
    maxima = np.full(series_index.max() + 1, -np.inf)
    np.fmax.at(maxima, series_index, values)
    return np.sort(maxima[maxima > -np.inf])


def compute_shared_range(values: Array, series_index: Array, min_group_size: int) -> tuple[float, float]:
    """Each bound is the mean extreme of the `min_group_size` most extreme series, excluding the outermost.

    It is independent of the outermost value. With a `min_group_size` of 1 it is the real extreme.
    """
    averaged_count = max(min_group_size, MIN_RANGE_SERIES) - 1 if min_group_size > 1 else 1
    bounds = []
    for signed in (-values, values):
        maxima = sort_series_maxima(signed, series_index)
        if min_group_size > 1 and len(maxima) > 1:
            # Among few series, the outermost on the opposite side would enter the mean too.
            maxima = maxima[int(len(maxima) >= MIN_RANGE_SERIES) : -1]
        top = maxima[-averaged_count:]
        bounds.append(float(top[0] + (top - top[0]).mean()))  # exact where they are equal
    return min(-bounds[0], bounds[1]), max(-bounds[0], bounds[1])


def compute_shared_length(lengths: Array) -> int:
    """The upper bound of the shared range of the series' (N,) `lengths`."""
    series_count = len(lengths)
    return round(
        compute_shared_range(lengths * 1.0, np.arange(series_count), get_min_group_size(series_count))[1]
    )

"""Detection of undeclared sentinels and typos, which are excluded from training. Real extremes are kept."""

import re
from collections.abc import Sequence

import numpy as np

from tsgen.data.series import Array

OUTLIER_DISTANCE, EXTREME_DISTANCE = 5, 100  # in multiples of the range of the column's other values
MIN_DISTINCT = 6
MAX_TYPO_FRACTION = 0.001  # in addition to the first two
INTEGER_LIMITS = {"32767", "32768", "65535", "2147483647", "2147483648", "4294967295"}


def detect_sentinels(
    values: Array, keep: Sequence[float] = (), detect_typos: bool = True
) -> tuple[list[float], Array]:
    """Return the sentinels in `values` (in time order), and a mask of the sentinel and typo cells."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    sentinels = []
    for end in (0, -1, 0, -1):
        if (
            len(unique_values) >= 3
            and unique_values[end] not in keep
            and _is_sentinel(unique_values[end], int(counts[end]), np.delete(unique_values, end))
        ):
            sentinels.append(float(unique_values[end]))
            unique_values, counts = np.delete(unique_values, end), np.delete(counts, end)
    excluded = np.isin(values, sentinels)
    if detect_typos and len(outliers := np.setdiff1d(_find_outliers(unique_values), keep)):
        rows = np.flatnonzero(~np.isnan(values) & ~excluded)
        excluded[rows[_find_typos(values[rows], np.isin(values[rows], outliers))]] = True
    return sentinels, excluded


def looks_like_sentinel(value: float) -> bool:
    digits = f"{abs(value):.12g}"
    return re.fullmatch(r"9{2,}(\.9+)?", digits) is not None or digits.replace(".", "") in INTEGER_LIMITS


def _is_sentinel(value: float, count: int, others: Array) -> bool:
    if value == 0:
        return False
    below, is_conventional = value < others[0], looks_like_sentinel(value)
    gap, span = (others[0] - value if below else value - others[-1]), others[-1] - others[0]
    if value < 0 <= others[0] and (is_conventional or count >= 3):
        return bool(
            gap > 5 * np.median(np.diff(others[:6])) and (is_conventional or len(others) >= MIN_DISTINCT)
        )
    return bool(
        gap > span and (is_conventional or (count >= 3 and value < 0 and len(others) >= MIN_DISTINCT))
    )


def _find_outliers(unique_values: Array) -> Array:
    """Return the values beyond the first gap that exceeds OUTLIER_DISTANCE times the inner range."""
    if len(unique_values) < MIN_DISTINCT:
        return unique_values[:0]
    tail_size = max(1 + (len(unique_values) >= 12), len(unique_values) // 10)
    outliers = []
    for ordered in (unique_values, -unique_values[::-1]):
        edges = np.arange(len(ordered) - tail_size - 1, len(ordered) - 1)
        breaks = edges[
            ordered[edges + 1] - ordered[edges] > OUTLIER_DISTANCE * (ordered[edges] - ordered[tail_size])
        ]
        outliers.append(ordered[breaks[0] + 1 :] if len(breaks) else ordered[:0])
    values = np.r_[outliers[0], -outliers[1]]
    return values[values != 0]  # zero is a valid value for a machine that is off


def _find_typos(values: Array, outliers: Array) -> Array:
    """Return the indices of typos: isolated outliers that are extreme or have a shifted decimal point.

    Real extremes persist over several rows or recur.
    """
    isolated = np.flatnonzero(outliers & ~np.r_[False, outliers[:-1]] & ~np.r_[outliers[1:], False])
    if not len(isolated):
        return isolated
    inliers = values[~outliers]
    neighbors = np.stack(
        [
            values[np.abs(isolated - 1)],
            values[np.where(isolated + 1 < len(outliers), isolated + 1, isolated - 1)],
        ]
    )
    shifted = values[isolated] / 10.0 ** np.array([-3, -2, -1, 1, 2, 3, 4])[:, None, None]
    is_decimal_shift = (np.abs(shifted - neighbors) <= 1.5 * np.quantile(np.abs(np.diff(inliers)), 0.99)).any(
        (0, 1)
    )
    is_extreme = np.abs(values[isolated] - np.median(inliers)) > EXTREME_DISTANCE * np.ptp(inliers)
    are_rare = outliers.sum() <= 2 + MAX_TYPO_FRACTION * len(outliers)
    errors = is_decimal_shift | (is_extreme & are_rare)
    return (
        isolated[errors]
        if errors.sum() >= 0.8 * outliers.sum()
        or (are_rare and errors.any() and len(isolated) == outliers.sum())
        else isolated[:0]
    )

"""Reconstruction of levels from increments, for differenced and monotonic column kinds."""

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.row_index import RowIndex, take_or_nan


def find_known_neighbors(known: Array, rows: RowIndex, past_only: bool) -> tuple[Array, Array]:
    """Return the previous and next row index with a known value for each row, or -1."""
    is_known = np.isfinite(known)
    return rows.find_previous(is_known), np.full(len(rows), -1) if past_only else rows.find_next(is_known)


def integrate_steps(
    steps: Array, weights: Array, known: Array, start: Array, rows: RowIndex, past_only: bool
) -> Array:
    """Integrate `steps` from the `known` levels.

    The residual at the next known level is distributed over the gap in proportion to `weights`.
    """
    earlier, later = find_known_neighbors(known, rows, past_only)
    path, cumulative_weights = rows.compute_cumulative_sums(steps), rows.compute_cumulative_sums(weights)
    forward, backward = (path + take_or_nan(known - path, side) for side in (earlier, later))
    fraction = (cumulative_weights - cumulative_weights[earlier]) / (
        cumulative_weights[later] - cumulative_weights[earlier]
    ).clip(min=1e-300)
    levels = np.where(
        later < 0, forward, np.where(earlier < 0, backward, forward + fraction * (backward - forward))
    )
    return np.where(np.isnan(levels), path + (start - path[rows.first_rows])[rows.series_index], levels)


def compute_bridge_half_width(
    half_widths: Array, known: Array, rows: RowIndex, past_only: bool, power: float = 2
) -> Array:
    """Propagate the `half_widths` of steps to the integrated levels.

    Independent errors add with `power` 2. The result is NaN where no level is known.
    """
    earlier, later = find_known_neighbors(known, rows, past_only)
    total = rows.compute_cumulative_sums(half_widths**power)
    backward, forward = total - take_or_nan(total, earlier), take_or_nan(total, later) - total
    combined = backward * forward / (backward + forward).clip(min=1e-300)
    return np.where(np.isnan(combined), np.fmin(backward, forward), combined) ** (1 / power)


def make_nondecreasing(values: Array, known: Array, rows: RowIndex, past_only: bool) -> Array:
    """Make `values` non-decreasing within each gap, and clip them to the adjacent `known` values."""
    earlier, later = find_known_neighbors(known, rows, past_only)
    floor, ceiling = take_or_nan(known, earlier), take_or_nan(known, later)
    values = np.fmin(np.fmax(values, floor), np.where(ceiling < floor, np.nan, ceiling))
    gap_rows = np.flatnonzero(np.isnan(known) & np.isfinite(values))
    gap_index = np.where(earlier < 0, rows.first_rows[rows.series_index], earlier)[gap_rows]
    if past_only:
        levels, ranks = np.unique(values[gap_rows], return_inverse=True)
        values[gap_rows] = levels[
            np.maximum.accumulate(gap_index * len(levels) + ranks) - gap_index * len(levels)
        ]
    else:
        values[gap_rows] = values[gap_rows][np.lexsort((values[gap_rows], gap_index))]
    return values


def mask_missing_levels(values: Array, steps: Array, rows: RowIndex) -> Array:
    """Set a value to NaN where both its step and the next are NaN, as a missing level causes."""
    unknown = np.isnan(steps)
    following = np.r_[unknown[1:], True]
    following[rows.last_rows] = True
    return np.where(unknown & following, np.nan, values)

"""Detection of midnight wraparound and daylight saving time (DST) transitions from the row order."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR
from tsgen.tables.time.formats import to_wall_seconds

# One zone for each widely used DST rule.
DST_ZONES = [
    *("Europe/Paris", "Europe/London", "Europe/Athens", "America/New_York"),
    *("Australia/Sydney", "Pacific/Auckland", "America/Mexico_City"),
]
MAX_OUTAGE_RATE = 0.01  # of the intervals; above it, a skipped hour in spring may be an outage


def _compute_row_intervals(seconds: Array, series_index: Array) -> tuple[Array, Array, Array]:
    """Return the indices of rows with a time, their time differences, and which are within a series.

    Rows are grouped by series in file order, which is reversed if the file is newest first.
    """
    rows = np.flatnonzero(np.isfinite(seconds))
    rows = rows[np.argsort(series_index[rows], kind="stable")]
    steps, same_series = np.diff(seconds[rows]), np.diff(series_index[rows]) == 0
    if (steps[same_series] < 0).sum() > (steps[same_series] > 0).sum():
        return rows[::-1], -steps[::-1], same_series[::-1]
    return rows, steps, same_series


def unwrap_midnight(seconds: Array, series_index: Array) -> Array | None:
    """Convert times of day to seconds since each series' first midnight, or None if they never wrap."""
    rows, steps, same_series = _compute_row_intervals(seconds, series_index)
    wraps = same_series & (steps < -np.ptp(seconds[rows]) / 2)
    is_shuffled = (same_series & ~wraps & (steps < 0)).sum() > 0.05 * same_series.sum()
    if is_shuffled or not wraps.any() or seconds[rows].max() > DAY:
        return None
    days = np.r_[0, wraps.cumsum()]
    unwrapped = seconds.copy()
    unwrapped[rows] += DAY * (days - np.maximum.accumulate(np.where(np.r_[True, ~same_series], days, 0)))
    return unwrapped


def infer_dst_zone(times: pd.Series, series_index: Array) -> tuple[pd.Series, str] | None:
    """Localize `times` to a zone that explains their repeated or skipped hour. Return None if none does."""
    seconds = to_wall_seconds(times)
    rows, steps, same_series = _compute_row_intervals(seconds, series_index)
    forward = steps[same_series & (steps > 0)]
    if not len(forward) or (step := np.median(forward)) > HOUR:
        return None
    repeats = same_series & (steps <= 0)
    jumps = repeats | (same_series & (steps == step + HOUR) & ((forward != step).mean() < MAX_OUTAGE_RATE))
    times_after_jump = times.iloc[rows[1:][jumps]]
    times_after_jump = times_after_jump[
        (times_after_jump.dt.day_of_week == 6)
        & (times_after_jump.dt.hour < 5)
        & times_after_jump.dt.month.isin([3, 4, 9, 10, 11])
    ]
    if times_after_jump.empty:
        return None
    # A row that is not later than all previous rows is in the second occurrence of its hour.
    latest = pd.Series(seconds[rows]).groupby(series_index[rows]).cummax().to_numpy()
    is_dst = np.ones(len(times), bool)
    is_dst[rows[1:]] = ~same_series | (seconds[rows[1:]] > latest[:-1])

    def count_irregular_intervals(instants: Array) -> int:
        order = rows[np.lexsort((instants[rows], series_index[rows]))]
        intervals = np.diff(instants[order])[np.diff(series_index[order]) == 0]
        return int((intervals != step).sum() + (intervals == 0).sum())  # a duplicate time counts twice

    best, min_count = None, count_irregular_intervals(seconds)
    for zone in DST_ZONES:
        localized = times.dt.tz_localize(zone, ambiguous=is_dst, nonexistent="NaT")
        if (
            localized.count() == len(rows)
            and (count := count_irregular_intervals(to_wall_seconds(localized.dt.tz_convert("UTC"))))
            < min_count
        ):
            best, min_count = (localized, zone), count
    return best

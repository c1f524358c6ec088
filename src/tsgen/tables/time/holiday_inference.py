"""Inference of a table's holidays: recurring dates with unusual values, and recurring dates without rows."""

from collections.abc import Sequence
from math import comb

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.errors import TsgenError
from tsgen.tables.row_index import RowIndex
from tsgen.tables.time.calendar import TimeAxis
from tsgen.tables.time.holiday_calendar import COMMON_KEYS, NAMED, HolidayCalendar, compute_day_keys

MAX_FALSE_UNUSUAL, MAX_FALSE_CLOSED = 0.01, 0.1  # expected false discoveries, among `CANDIDATE_COUNT` keys
CANDIDATE_COUNT = 366
MIN_SPAN_DAYS, MAX_SPAN_DAYS = 366, 20_000
MIN_SCORE, MIN_STRONG_SCORE = 3, 5  # in robust standard deviations
MIN_HIT_FRACTION = 0.6  # of a date's occurrences
WEEK_OFFSETS = -3, -2, -1, 1, 2, 3
MAX_DAILY_CELLS, MAX_COLUMNS = 300_000, 20


def infer_holidays(
    code: str | None, time_axis: TimeAxis, rows: RowIndex, columns: Sequence[Array], min_group_size: int
) -> HolidayCalendar | None:
    """`columns` holds the values of the numeric columns. Return None if the table has no holidays."""
    is_daily = time_axis.step * time_axis.calendar.tick_seconds <= DAY
    if rows.wall_clock is None or not is_daily:
        if code:
            raise TsgenError(
                f"--holidays {code} needs dated rows that are at most a day apart. Leave it out."
            )
        return None
    days = (rows.wall_clock // DAY).astype(int)
    if not time_axis.regular or np.ptp(days) > MAX_SPAN_DAYS:
        return HolidayCalendar(code=code) if code else None
    all_days = np.arange(days.min(), days.max() + 1)
    keys, day_index = compute_day_keys(all_days, code), days - days.min()
    learned_keys: set[int] = set()
    if len(all_days) >= MIN_SPAN_DAYS:
        for values in columns[:MAX_COLUMNS]:
            scores = _compute_day_scores(values, rows, day_index, len(all_days), min_group_size)
            learned_keys |= _find_unusual_keys(keys, scores, all_days)
    has_rows = np.bincount(day_index) > 0
    closed_keys = _find_closed_keys(keys, has_rows, time_axis)
    open_names = set(keys[0, has_rows].tolist()) - {0}
    if sum(key >= NAMED for key in closed_keys) > len(open_names):
        # Also close on the holidays that have so far fallen on a closed weekday, or outside the table.
        next_names = compute_day_keys(days.max() + np.arange(MIN_SPAN_DAYS), code)[0]
        closed_keys |= set(next_names[next_names > 0].tolist()) - open_names
    if not (code or learned_keys or closed_keys):
        return None
    return HolidayCalendar(code=code, learned_keys=sorted(learned_keys), closed_keys=sorted(closed_keys))


def _compute_day_scores(
    values: Array, rows: RowIndex, day_index: Array, day_count: int, min_group_size: int
) -> Array:
    """(D,) how far each day's mean is from that of the same weekday in the adjacent weeks, or NaN."""
    series_count = min(
        rows.series_count, max(min_group_size, MAX_DAILY_CELLS // day_count // len(WEEK_OFFSETS))
    )
    is_used = np.isfinite(values) & (rows.series_index < series_count)
    cells = (day_index * series_count + rows.series_index)[is_used]
    sums, counts = (
        pd.DataFrame(np.bincount(cells, weights, day_count * series_count).reshape(day_count, -1))
        for weights in (values[is_used], None)
    )
    # The mean of part of a day is not comparable with that of a whole day.
    means = (sums / counts).where(counts >= 0.8 * counts.where(counts > 0).median())
    adjacent = np.sort([means.shift(7 * offset) for offset in WEEK_OFFSETS], 0)
    middle = (np.isfinite(adjacent).sum(0, keepdims=True) - 1).clip(0) / 2
    baselines = (
        sum(np.take_along_axis(adjacent, side(middle).astype(int), 0)[0] for side in (np.floor, np.ceil)) / 2
    )
    residuals = means - baselines
    scales = residuals.abs().quantile(0.68)
    scores = residuals / scales.where(scales > 0)
    return (
        (scores.abs().median(axis=1) * np.where(scores.sum(axis=1) < 0, -1, 1))
        .where(scores.count(axis=1) >= min_group_size)
        .to_numpy()
    )


def _find_unusual_keys(keys: Array, scores: Array, days: Array) -> set[int]:
    """The keys whose days have large `scores` in most years. Each day is explained by one key at most."""
    is_hit, is_scored = np.abs(scores) > MIN_SCORE, np.isfinite(scores)
    hit_rate = (is_hit.sum() + 1) / (is_scored.sum() + 1)
    # A holiday on a weekend may look like any weekend, so it is no evidence against a date.
    is_counted = is_hit | (is_scored & ((days + 3) % 7 < 5))
    is_explained, found, repeated_signs, single_days = keys[0] > 0, set(), {}, {}
    # The named holidays show the direction in which holidays deviate.
    signs = set(np.sign(scores[is_explained & (np.abs(scores) > MIN_STRONG_SCORE)]))
    candidates, hit_counts = np.unique(keys[1:, is_hit], return_counts=True)
    for key in candidates[np.lexsort((~np.isin(candidates, COMMON_KEYS), -hit_counts))].tolist():
        is_key = (keys[1:] == key).any(0)
        hits = is_key & is_hit & ~is_explained
        hit_count, count = int(hits.sum()), int((is_key & is_counted & ~is_explained).sum())
        if not key or not hit_count or hit_count < MIN_HIT_FRACTION * count:
            continue
        strong_count, is_common = (np.abs(scores[hits]) > MIN_STRONG_SCORE).sum(), key in COMMON_KEYS
        p_value = comb(count, hit_count) * hit_rate**hit_count
        if p_value * CANDIDATE_COUNT < MAX_FALSE_UNUSUAL or (strong_count and is_common):
            found.add(key)
            signs.add(np.sign(scores[hits].sum()))
            is_explained |= is_key
        elif strong_count > 1:
            repeated_signs[key] = np.sign(scores[hits].sum())
            is_explained |= is_key
        elif strong_count and (is_key & ~is_scored).any():
            # Prefer the fixed date, unless another year shows that it is ordinary.
            is_date_refuted = (np.isin(keys[1], keys[1, hits]) & is_counted & ~is_hit).any()
            if key in keys[1] or is_date_refuted:
                single_days[key] = hits.argmax()
    # One or two unusual days may be weather. They count if the table has holidays that deviate in the same direction.
    single_signs = {key: np.sign(scores[day]) for key, day in single_days.items() if not is_explained[day]}
    return found | {key for key, sign in (repeated_signs | single_signs).items() if sign in signs}


def _find_closed_keys(keys: Array, has_rows: Array, time_axis: TimeAxis) -> set[int]:
    """The keys of the dates that never have a row, where outages are too rare to explain that."""
    calendar, weekdays = time_axis.calendar, np.arange(len(has_rows)) % 7
    if calendar.unit != "day" and not calendar.open_hours:  # a sensor that logs all night does not close
        return set()
    is_open_weekday = (np.bincount(weekdays, has_rows) > 0)[weekdays]
    is_absent, closed = is_open_weekday & ~has_rows, set[int]()
    is_named = is_open_weekday & (keys[0] > 0)
    is_business = bool(calendar.open_hours) or 2 * (is_absent & is_named).sum() > is_named.sum()
    candidates = np.setdiff1d(keys[:, is_absent], np.r_[0, keys[:, has_rows].ravel()])
    for _ in range(2):  # the closed days of the first pass are not outages
        outage_rate = is_absent.sum() / is_open_weekday.sum()
        for key in candidates[::-1].tolist():
            is_key = (keys == key).any(0)
            count, is_likely = (is_key & is_absent).sum(), key >= NAMED or key in COMMON_KEYS
            false_discoveries = outage_rate**count * (1 if is_likely else CANDIDATE_COUNT)
            if false_discoveries < MAX_FALSE_CLOSED and (count > 1 or is_business or closed):
                closed.add(key)
                is_absent = is_absent & ~is_key
    return closed

"""Detection of meters, and of dropouts in their readings."""

import math
import re
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.cell_parser import parse_numeric_codes
from tsgen.tables.columns.angle import COORDINATE_NAME
from tsgen.tables.columns.evidence import is_significant_streak
from tsgen.tables.columns.raw_column import RawColumn, get_previous_values
from tsgen.tables.row_index import RowIndex, is_interval_end

METER_NAME = re.compile(r"[km]wh|mileage|odometer|(^|[\W_])(meter|cum|cumulative)($|[\W_])")
MIN_INCREASES, MIN_PANEL_INCREASES, MIN_PANEL_SERIES = 30, 10, 5
MAX_DISCRETE_LEVELS = 12  # up to this many unique values, encode levels instead of increments
MAX_RESET_RATIO = 0.35  # of the value after a reset to the value before it
MIN_INCREASES_PER_RESET = 5
MIN_DECREASE_PROBABILITY = 0.02  # per step, even for a smooth trend
MIN_DROPOUT_JUMP = 3  # relative to a large increment
MAX_SORTED_CURVATURE = 0.1  # fraction of the total increase


def is_meter(raw: RawColumn) -> bool:
    if not raw.is_time_varying or COORDINATE_NAME.search(raw.name.lower()):
        return False
    if (raw.differences > 0).sum() < 1.5 * (raw.differences < 0).sum():  # too many even for dropouts
        return False
    raw = hide_dropouts(raw)
    increase_count, decrease_count = int((raw.differences > 0).sum()), int((raw.differences < 0).sum())
    min_increases = MIN_PANEL_INCREASES if raw.rows.series_count >= MIN_PANEL_SERIES else MIN_INCREASES
    if increase_count < max(min_increases, MIN_INCREASES_PER_RESET * decrease_count):
        return False
    # Tolerate a few other decreases: a gap may hide a reset, and values may be mistyped.
    previous, current = find_decreases(raw)
    return bool(
        (current > MAX_RESET_RATIO * previous).sum() <= increase_count / 200 + decrease_count / 10
        and (not decrease_count or len(raw.unique_values) > MAX_DISCRETE_LEVELS)
        and not _is_sort_key(raw)
        and not is_interval_end(raw.clean_values, raw.rows)
        and (METER_NAME.search(raw.name.lower()) or _is_significantly_monotonic(raw))
    )


def _is_sort_key(raw: RawColumn) -> bool:
    """Whether a table without a time is merely sorted by the column."""
    if raw.cells.options.time:
        return False
    # A sorted column traces its quantile function, whereas a meter's total grows about linearly.
    total = raw.differences.clip(min=0).cumsum()
    deviations = total / total[-1] - np.arange(1, len(total) + 1) / len(total)
    return bool(np.abs(deviations).max() > MAX_SORTED_CURVATURE + 1.5 / np.sqrt(len(total)))


def _is_significantly_monotonic(raw: RawColumn) -> bool:
    """Whether a number with the same trend would have decreased at some step.

    One increase per series is no evidence, and a column that only depends on the time counts as one series.
    """
    rows, observed = raw.rows, np.flatnonzero(np.isfinite(raw.clean_values))
    increases, spans = np.diff(raw.observed_values), np.diff(rows.ticks[observed])
    is_step = (np.diff(rows.series_index[observed]) == 0) & (increases >= 0) & (spans > 0)
    rates, is_pair = increases / np.where(is_step, spans, np.nan), is_step[1:] & is_step[:-1]
    if is_pair.sum() < 3:
        return False
    # Count a single missing row as a step, so that scattered gaps do not change the result.
    step_count = np.diff(observed)[1:][is_pair].clip(max=2).sum()
    if rows.series_count > 1:
        order = np.argsort(rows.ticks[observed], kind="stable")
        is_same_time = np.diff(rows.ticks[observed][order]) == 0
        if not np.diff(raw.observed_values[order])[is_same_time].any():
            step_count *= 1 - is_same_time.mean()
    mean, std = rates[is_step].mean(), rates[is_step].std() + 1e-300
    # Successive steps of a smooth trend are alike, so few of them are independent trials.
    autocorrelation = np.clip(1 - np.square(np.diff(rates)[is_pair] / std).mean() / 2, 0, 1)
    independent_count = step_count * (1 - autocorrelation) / (1 + autocorrelation)
    decrease_probability = max(math.erfc(mean / std / math.sqrt(2)) / 2, MIN_DECREASE_PROBABILITY)
    return is_significant_streak(1 - decrease_probability, step_count) or is_significant_streak(
        0.75, independent_count
    )


def find_decreases(raw: RawColumn) -> tuple[Array, Array]:
    """Return the values before and after each decrease."""
    same_series = np.diff(raw.rows.series_index[np.isfinite(raw.clean_values)]) == 0
    indices = np.flatnonzero(same_series & (np.diff(raw.observed_values) < 0))
    return raw.observed_values[indices], raw.observed_values[indices + 1]


def hide_dropouts(raw: RawColumn) -> RawColumn:
    """Return `raw`, or a copy in which the dropouts are missing."""
    dropouts = mark_dropouts(raw.clean_values, raw, can_reset=False)
    if not dropouts.any():
        return raw
    hidden = replace(raw, cache={})
    hidden.numbers = np.where(dropouts, np.nan, raw.numbers)
    return hidden


def mark_dropouts(values: Array, raw: RawColumn, can_reset: bool, causal: bool = False) -> Array:
    """Mask the readings near zero after which the meter continues from its earlier level.

    Where no later reading is available, a zero is a dropout unless the meter has resets.
    """
    if causal:
        earlier_levels = get_previous_values(np.where(values == 0, np.nan, values), raw.rows)
        dropouts = (values == 0) & (earlier_levels > 0) & (not can_reset)
    else:
        dropouts = _mark_dropout_runs(values, raw.rows, can_reset)
    return dropouts & ~np.isin(values, parse_numeric_codes(raw.cells.options.keep))


def _mark_dropout_runs(values: Array, rows: RowIndex, can_reset: bool) -> Array:
    dropouts, observed = np.zeros(len(values), bool), np.flatnonzero(np.isfinite(values))
    if len(observed) < 3:
        return dropouts
    is_new_series = np.diff(rows.series_index[observed], prepend=-1) != 0
    is_run_start = is_new_series | (np.diff(values[observed], prepend=np.nan) != 0)
    levels, is_first = values[observed][is_run_start], is_new_series[is_run_start]
    previous = np.where(is_first, np.nan, np.roll(levels, 1))
    following = np.where(np.roll(is_first, -1), np.nan, np.roll(levels, -1))
    is_dip = (levels <= MAX_RESET_RATIO * previous) & (levels < previous)
    if (starts_at_zero := is_first & (levels == 0)).sum() <= max(1, is_first.sum() / 2):
        is_dip |= starts_at_zero
    spans = np.roll(np.diff(rows.ticks[observed], prepend=np.nan)[is_run_start], -1)
    rates = (following - levels) / np.where(spans > 0, spans, np.nan)  # from each run to the next
    if not is_dip.any() or not (is_ordinary := ~is_dip & (rates > 0)).any():
        return dropouts
    is_jump = rates > MIN_DROPOUT_JUMP * np.quantile(rates[is_ordinary], 0.99)
    is_dropout = is_dip & is_jump & ~(following < previous)
    # A zero in a series' last run has evidence on one side only, so the other runs decide.
    is_inner = np.isfinite(previous + following)
    has_only_dropouts = not can_reset and is_dropout.any() and is_dropout[is_dip & is_inner].all()
    is_dropout |= is_dip & ~is_first & np.isnan(following) & (levels == 0) & has_only_dropouts
    dropouts[observed] = is_dropout[is_run_start.cumsum() - 1]
    return dropouts

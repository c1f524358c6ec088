"""Moving generated histories to a given start time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tsgen.data.closed_times import add_open_times
from tsgen.data.series import Array, Series
from tsgen.tables.codec import Codec
from tsgen.tables.time.time_range import parse_tick


def parse_start_tick(start: Any, codec: Codec) -> float:
    """Return the tick of `start`, or the next open one."""
    time_axis = codec.time_axis
    ticks = np.array([parse_tick(start, "--start", time_axis.calendar, codec.time_format)])
    ticks = np.ceil(ticks) if time_axis.calendar.open_hours else ticks
    return float(add_open_times(ticks, 0, time_axis.list_closed_ticks(ticks, 0, codec.zone))[0])


def move_to_start(
    series: Series, start_tick: float, codec: Codec, generate: Callable[[int], Series]
) -> Series:
    """Return series of the same lengths that begin at `start_tick`, in phase with the calendar, without closed days.

    If a shift does not suffice, longer series from `generate(length)` are cropped instead.
    """
    time_axis, lengths = codec.time_axis, np.resize(series.drop_eventless().lengths, len(series))
    open_hours = time_axis.calendar.open_hours  # if set, a week has fewer ticks than its duration implies
    cycle_ticks = [
        np.ptp(open_hours.to_ticks(open_hours.to_seconds(np.zeros(1)) + np.array([0, cycle])))
        if open_hours
        else cycle / time_axis.calendar.tick_seconds
        for cycle in time_axis.cycles
    ]
    periods = [ticks / time_axis.step for ticks in cycle_ticks if time_axis.regular]
    periods = [period for period in periods if round(period) <= np.median(lengths)]
    # A year is rounded to whole weeks, which keeps the weekday.
    unit = max(round(periods[-2]), 1) if len(periods) > 1 else 1
    period = unit * round(max(periods, default=1) / unit)
    closed = time_axis.list_closed_ticks(np.array([start_tick]), lengths.max(), codec.zone)

    def shift_times(series: Series) -> tuple[Series, Array]:
        """Shift by whole periods. Also return the steps by which each series then begins before `start_tick`."""
        offsets = start_tick - series.times[series.first_rows]
        early_steps = np.rint(offsets / time_axis.step) % period * series.has_time[series.first_rows]
        times = series.times + (offsets - time_axis.step * early_steps)[series.series_index]
        return replace(series, times=times), early_steps

    series, early_steps = shift_times(series)
    if not (early_steps.any() or np.isin(series.times, closed).any()):
        return series
    series = shift_times(generate(int(lengths.max()) + period + len(closed)))[0]
    series = series.select_rows(
        (series.times > start_tick - time_axis.step / 2) & ~np.isin(series.times, closed)
    )
    return series.select_rows(series.row_positions < lengths[series.series_index])

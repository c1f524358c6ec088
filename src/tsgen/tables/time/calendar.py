"""Conversion between times and ticks, a scale on which the sampling interval is constant."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from tsgen.data.closed_times import add_open_times
from tsgen.data.series import Array
from tsgen.data.time_units import DAY, WEEK, YEAR
from tsgen.privacy.thresholds import compute_shared_range, is_cohort
from tsgen.tables.row_index import RowIndex
from tsgen.tables.table import CodecComponent
from tsgen.tables.time.business_hours import BusinessHours
from tsgen.tables.time.formats import localize_times, to_timestamps, to_wall_seconds
from tsgen.tables.time.holiday_calendar import HolidayCalendar

# Cycle length in seconds -> minimum number of cycles that the data must span to learn it.
MIN_CYCLE_COUNTS: dict[float, float] = {DAY: 2.0, WEEK: 3.0, YEAR: 1.9}
MIN_ON_GRID_FRACTION = 0.98
MAX_CLOSED_DAYS = 366  # consecutive


class TickCalendar(CodecComponent, frozen=True):
    """Defines the tick. Months, business hours and days across a DST transition are uneven in seconds."""

    unit: Literal["number", "second", "day", "month"] = "number"
    origin: int = 0  # epoch second of tick 0; keeps ticks small, so that fractional seconds stay exact
    time_of_day: float = 0
    day_of_month: int = 1  # 31 means the last day
    open_hours: BusinessHours | None = None  # if set, a tick is one open slot

    @classmethod
    def from_times(cls, times: pd.Series, series_index: Array) -> TickCalendar:
        if times.dtype.kind != "M":
            return cls()
        seconds = np.unique(to_wall_seconds(times))
        if np.ptp(seconds % DAY):
            starts = times.groupby(series_index).min().sort_values()
            # A cohort's earliest start is one individual's extreme value, so use the median.
            origin = starts.iloc[len(starts) // 2 if is_cohort(len(starts)) else 0]
            return cls(
                unit="second", origin=int(origin.timestamp()), open_hours=_infer_business_hours(seconds)
            )
        days, time_of_day = to_timestamps(seconds), float(seconds[0] % DAY)
        if len(days) > 1 and (days.dt.is_month_end.all() or days.dt.day.nunique() == 1):
            day = 31 if days.dt.is_month_end.all() else int(days.dt.day.iloc[0])
            return cls(unit="month", time_of_day=time_of_day, day_of_month=day)
        return cls(
            unit="day",
            time_of_day=time_of_day,
            open_hours=BusinessHours.from_seconds(seconds - time_of_day, DAY),
        )

    def to_ticks(self, times: pd.Series) -> Array:
        if self.unit == "number":
            return times.to_numpy(float)
        if self.unit == "second" and not self.open_hours:
            instants = times.dt.tz_convert(None) if times.dt.tz else times
            return (instants - pd.Timestamp(self.origin, unit="s")).dt.total_seconds().to_numpy()
        seconds = to_wall_seconds(times)
        if self.open_hours:
            return self.open_hours.to_ticks(seconds if self.unit == "second" else seconds // DAY * DAY)
        days = seconds // DAY
        return (
            days if self.unit == "day" else days.astype("datetime64[D]").astype("datetime64[M]").astype(float)
        )

    def to_times(self, ticks: Array, zone: Any) -> pd.Series:
        if self.unit == "number":
            return pd.Series(ticks)
        if self.open_hours:
            seconds = self.open_hours.to_seconds(np.rint(ticks))
        elif self.unit == "second":
            instants = to_timestamps(np.rint(ticks * 1e6) + self.origin * 1e6, 1)
            return instants.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else instants
        elif self.unit == "month":
            first, next_first = (
                (np.rint(ticks).astype(int) + month_offset).astype("datetime64[M]").astype("datetime64[D]")
                for month_offset in (0, 1)
            )
            seconds = (
                np.minimum(first.astype(float) + self.day_of_month, next_first.astype(float)) - 1
            ) * DAY
        else:
            seconds = np.rint(ticks) * DAY
        return localize_times(to_timestamps(seconds + self.time_of_day), zone)

    @property
    def tick_seconds(self) -> float:
        """The approximate duration of a tick, in seconds."""
        return self.open_hours.slot if self.open_hours else {"day": DAY, "month": YEAR / 12}.get(self.unit, 1)


def _infer_business_hours(seconds: Array) -> BusinessHours | None:
    steps, counts = np.unique(np.diff(seconds), return_counts=True)
    slot = steps[counts.argmax()]
    if slot % 1 or DAY % slot or slot == DAY:
        return None
    phases, counts = np.unique(seconds % slot, return_counts=True)
    on_grid = seconds % slot == phases[counts.argmax()]
    return (
        BusinessHours.from_seconds(seconds[on_grid], float(slot))
        if on_grid.mean() > MIN_ON_GRID_FRACTION
        else None
    )


class TimeAxis(CodecComponent, frozen=True):
    calendar: TickCalendar
    step: float  # typical number of ticks between rows
    regular: bool  # whether intervals equal `step`, apart from missing rows
    spacings: list[float]  # quantiles of the intervals, in ticks
    cycles: list[float]
    holidays: HolidayCalendar | None = None

    @classmethod
    def from_rows(cls, calendar: TickCalendar, rows: RowIndex, min_group_size: int) -> TimeAxis:
        changes = rows.compute_differences(rows.ticks)
        positive = changes > 0
        intervals = changes[positive].round(9) if positive.any() else np.ones(1)
        values, counts = np.unique(intervals, return_counts=True)
        modal_interval = values[counts.argmax()]
        on_grid = np.abs(intervals / modal_interval - np.rint(intervals / modal_interval)) < 1e-4
        regular = bool(on_grid.mean() > MIN_ON_GRID_FRACTION and counts.max() >= 0.5 * len(intervals))
        step = float(modal_interval if regular else np.median(intervals))
        span = 0.0
        if rows.wall_clock is not None:
            span = np.ptp(compute_shared_range(rows.wall_clock, rows.series_index, min_group_size))
        cycles = [
            c
            for c, min_count in MIN_CYCLE_COUNTS.items()
            if 2 * step * calendar.tick_seconds <= c <= span / min_count
        ]
        if positive.any():
            # Drop extreme intervals: clipping would move them off the grid of the others.
            low, high = compute_shared_range(intervals, rows.series_index[positive], min_group_size)
            shared = intervals[(low <= intervals) & (intervals <= high)]
            intervals = shared if len(shared) else np.array([step])
        spacings = np.quantile(intervals, (np.arange(100) + 0.5) / 100, method="inverted_cdf")
        return cls(calendar=calendar, step=step, regular=regular, spacings=spacings.tolist(), cycles=cycles)

    def mark_closed_ticks(self, ticks: Array, zone: Any) -> Array:
        """Return a mask of the `ticks` that fall on a holiday on which the table has no rows."""
        if not (self.holidays and self.holidays.closed_keys and len(ticks)):
            return np.zeros(len(ticks), bool)
        return self.holidays.mark_closed_times(to_wall_seconds(self.calendar.to_times(ticks, zone)))

    def list_closed_ticks(self, first_ticks: Array, step_count: float, zone: Any) -> Array:
        """Return the closed ticks that a series passes in `step_count` open steps from any of `first_ticks`."""
        if not (self.holidays and self.holidays.closed_keys):
            return np.empty(0)
        margin = MAX_CLOSED_DAYS * DAY / self.calendar.tick_seconds
        ticks = np.arange(
            np.floor(first_ticks.min()), first_ticks.max() + 2 * self.step * step_count + margin
        )
        return ticks[self.mark_closed_ticks(ticks, zone)]

    def skip_closed_steps(self, first_ticks: Array, step_counts: Array, zone: Any) -> Array:
        """Return the steps from each of `first_ticks` to its open step number `step_counts`, counted from 0."""
        closed = self.list_closed_ticks(first_ticks, step_counts.max(), zone)
        return np.rint(
            (add_open_times(first_ticks, self.step * step_counts, closed) - first_ticks) / self.step
        )

    def phases(self, wall_clock: Array | None) -> list[Array]:
        """Return the sine and cosine of the first two harmonics of each cycle."""
        if wall_clock is None:
            return []
        angles = ((2 * np.pi * (wall_clock / cycle % 1)).astype(np.float32) for cycle in self.cycles)
        return [
            wave(harmonic * angle).astype(np.float16)
            for angle in angles
            for harmonic in (1, 2)
            for wave in (np.sin, np.cos)
        ]

    def format_description(self, in_seconds: bool) -> str:
        size, unit = self.step, "month" if self.calendar.unit == "month" else ""
        if in_seconds and not unit:
            seconds = self.step * self.calendar.tick_seconds
            units = {"week": WEEK, "day": DAY, "hour": 3600, "minute": 60}
            matching_units = (
                u for u in units if seconds >= units[u] and not (self.regular and seconds % units[u])
            )
            size = seconds / units.get(unit := next(matching_units, "second"), 1)
        step = (
            unit
            if size == 1 and unit and self.regular
            else f"{size:.4g} {unit}{'s' * bool(unit and size != 1)}".strip()
        )
        hours = f", {self.calendar.open_hours}" if self.calendar.open_hours else ""
        return (f"every {step}" if self.regular else f"irregular, typically {step} apart") + hours

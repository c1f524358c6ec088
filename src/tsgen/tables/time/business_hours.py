"""Business hours: the times of the week at which a table has rows."""

import numpy as np

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR, WEEK
from tsgen.tables.table import CodecComponent

WEEKDAYS = ["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"]  # 1970-01-01 was a Thursday
WEEKEND_MASK = [False, False, True, True, False, False, False]
# Significance levels for the hypothesis that outages alone explain the empty slots.
MAX_P_VALUE, MAX_WEEKEND_P_VALUE = 1e-3, 0.1
MIN_DAYS, MIN_WEEKS = 3, 4


class BusinessHours(CodecComponent, frozen=True):
    slot: float  # seconds between consecutive rows
    runs: list[tuple[float, int]]  # (start in seconds within the week, slot count) of each open interval

    @classmethod
    def from_seconds(cls, seconds: Array, slot: float) -> BusinessHours | None:
        """Infer from distinct wall-clock `seconds` on a grid of step `slot`. Return None if always open."""
        slots_per_day, phase = round(DAY / slot), seconds[0] % slot
        days, slots = np.divmod(np.rint((seconds - phase) / slot).astype(np.int64), slots_per_day)
        present_days = np.unique(days)
        weekdays, hours = np.isin(np.arange(7), present_days % 7), np.isin(np.arange(slots_per_day), slots)
        weekday_counts = np.bincount(np.arange(present_days[0], present_days[-1] + 1) % 7, minlength=7)
        missing_rate = _estimate_missing_rate(len(present_days), int(weekday_counts[weekdays].sum()))
        max_p_value = MAX_WEEKEND_P_VALUE if (~weekdays).tolist() == WEEKEND_MASK else MAX_P_VALUE
        if missing_rate ** weekday_counts[~weekdays].sum() > max_p_value or (
            slots_per_day == 1 and weekdays.sum() < 2
        ):
            weekdays[:] = True
        missing_rate = _estimate_missing_rate(len(seconds), len(present_days) * int(hours.sum()))
        if (
            len(present_days) < MIN_DAYS
            or missing_rate ** (len(present_days) * (~hours).sum()) > MAX_P_VALUE
            or missing_rate > 0.5
        ):
            hours[:] = True
        is_open = weekdays[:, None] & hours
        if slots_per_day > 1 and missing_rate < 0.5:  # shorter hours on some days
            is_observed = np.zeros_like(is_open)
            is_observed[days % 7, slots] = True
            has_shorter_hours = (is_open & ~is_observed).sum(1) * slot >= HOUR
            has_shorter_hours &= np.bincount(present_days % 7, minlength=7) >= MIN_WEEKS
            since_first, until_last = (
                np.maximum.accumulate(s, 1) for s in (is_observed, is_observed[:, ::-1])
            )
            is_open[has_shorter_hours] &= (since_first & until_last[:, ::-1])[has_shorter_hours]
        if is_open.all():
            return None
        edges = np.flatnonzero(np.diff(np.r_[0, is_open.ravel(), 0])).reshape(-1, 2)
        return cls(slot=slot, runs=[(phase + first * slot, end - first) for first, end in edges.tolist()])

    def to_ticks(self, seconds: Array) -> Array:
        """Convert wall-clock `seconds` to open slots since 1970. Closed times are interpolated."""
        weeks, week_offset = np.divmod(seconds, WEEK)
        return weeks * self.slots_per_week + np.interp(week_offset, *self._compute_knots())

    def to_seconds(self, ticks: Array) -> Array:
        weeks, week_offset = np.divmod(ticks, self.slots_per_week)
        return weeks * WEEK + np.interp(week_offset, *self._compute_knots()[::-1])

    @property
    def slots_per_week(self) -> int:
        return sum(count for _, count in self.runs)

    def _compute_knots(self) -> tuple[Array, Array]:
        starts, counts = np.array(self.runs).T
        seconds = np.stack([starts, starts + (counts - 1) * self.slot], 1).ravel()
        ticks = np.stack([counts.cumsum() - counts, counts.cumsum() - 1], 1).ravel()
        return np.r_[seconds[-1] - WEEK, seconds, seconds[0] + WEEK], np.r_[-1, ticks, self.slots_per_week]

    def __str__(self) -> str:
        seconds = self.to_seconds(np.arange(self.slots_per_week))
        days = sorted(set((seconds // DAY).astype(int)), key=lambda day: (day + 3) % 7)
        first, last = (f"{int(s // HOUR):02}:{int(s // 60 % 60):02}" for s in np.sort(seconds % DAY)[[0, -1]])
        has_closed_hours = len(np.unique(seconds % DAY)) * self.slot < DAY
        parts = [f"on {' '.join(WEEKDAYS[day] for day in days)}"] * (len(days) < 7)
        return (
            " ".join(parts + [f"from {first} to {last}"] * has_closed_hours)
            or "except at some hours of the week"
        )


def _estimate_missing_rate(observed_count: int, expected_count: int) -> float:
    return float((expected_count - observed_count + 0.5) / (expected_count + 1))

"""The effect of holidays, which is subtracted from the experts' input and added to their estimates.

A cell's effect is the mean anomaly of its series at the same time on other days of the same holiday, shrunk
towards that on all other holidays, and that towards the training table's. Weekends are kept apart.
"""

from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR, WEEK
from tsgen.models.array_tree import SerializableArray
from tsgen.models.stacked.regular_grid import RegularGrid

BASELINE_WEEKS = 4  # on each side
PRIOR_DAYS = 0.4  # the weight of each level's prior
FULL_SLOPE = 0.8  # a noisy regressor attenuates the slope, so this counts as 1
SLOT_COUNT = 2 * 24  # hours of a weekday, then of a weekend day


@dataclass(frozen=True)
class HolidayEffects:
    pooled: SerializableArray  # (C, `SLOT_COUNT`) mean anomalies, for a table that has no other holiday
    slopes: SerializableArray  # (C,) near 0 if a channel's other holidays do not predict a holiday

    @classmethod
    def fit(cls, grid: RegularGrid) -> HolidayEffects | None:
        if grid.holidays is None or not grid.holidays.any():
            return None
        holidays = _HolidayRows(grid)
        anomalies, is_known = holidays.anomalies, holidays.is_known
        effects = holidays.predict_anomalies(0) * is_known
        slopes = ((effects * anomalies).sum(1) + 1e-9) / ((effects**2).sum(1) + 1e-9)
        sums, counts = (
            np.stack([np.bincount(holidays.slots, row, SLOT_COUNT) for row in part])
            for part in (anomalies, is_known)
        )
        return cls(sums / (counts + PRIOR_DAYS), (slopes / FULL_SLOPE).clip(0, 1) * ~grid.categorical)

    def compute_effects(self, grid: RegularGrid) -> Array:
        """(C, R) on the model's scale. No cell's effect depends on its own value."""
        effects = np.zeros(grid.scaled.shape)
        if grid.holidays is not None and grid.holidays.any():
            holidays = _HolidayRows(grid)
            effects[:, holidays.rows] = self.slopes[:, None] * holidays.predict_anomalies(
                self.pooled[:, holidays.slots]
            )
        return effects


class _HolidayRows:
    """The rows on holidays, and their anomalies from the ordinary days at the same time of adjacent weeks."""

    def __init__(self, grid: RegularGrid) -> None:
        assert grid.holidays is not None and grid.wall_clock is not None
        self.rows, self.past_only = np.flatnonzero(grid.holidays), grid.past_only
        seconds = np.rint(grid.wall_clock).astype(np.int64)
        keys = seconds + grid.series_index * int(np.ptp(seconds) + 2 * BASELINE_WEEKS * WEEK)
        weeks = np.r_[-BASELINE_WEEKS:0, 1 : 1 if grid.past_only else BASELINE_WEEKS + 1]
        expected = keys[self.rows] + int(WEEK) * weeks[:, None]
        adjacent = np.searchsorted(keys, expected).clip(max=len(keys) - 1)
        is_ordinary = (
            (np.abs(keys[adjacent] - expected) < HOUR)
            & (grid.holidays[adjacent] == 0)
            & grid.observed[:, adjacent]
        )
        counts = is_ordinary.sum(1)
        baselines = np.where(is_ordinary, grid.scaled[:, adjacent], 0).sum(1) / counts.clip(1)
        self.is_known = grid.observed[:, self.rows] & (counts > 0)
        self.anomalies = np.where(self.is_known, grid.scaled[:, self.rows] - baselines, 0)
        days, time_of_day = np.divmod(seconds[self.rows], int(DAY))
        is_weekend = (days + 3) % 7 >= 5  # 1970 began on a Thursday
        self.slots = 24 * is_weekend + time_of_day // int(HOUR)
        self.groups = (2 * grid.series_index[self.rows] + is_weekend) * int(DAY) + time_of_day
        self.holiday_index = np.unique(grid.holidays[self.rows], return_inverse=True)[1]

    def predict_anomalies(self, prior: Array | float) -> Array:
        values = np.stack([self.anomalies, self.is_known])
        sums, counts = self._sum_other_rows(values, self.groups)
        # `prior` is pooled over series of any magnitude, so its weight falls quickly with a series' own holidays.
        prior_weights = PRIOR_DAYS / (1 + counts)
        means = (sums + prior_weights * prior) / (counts + prior_weights)
        sums, counts = self._sum_other_rows(values, self.groups * len(self.rows) + self.holiday_index)
        return (sums + PRIOR_DAYS * means) / (counts + PRIOR_DAYS)

    def _sum_other_rows(self, values: Array, groups: Array) -> Array:
        """For each row, the sum over the other rows of its group, or with `past_only` over the earlier ones."""
        order = np.argsort(groups, kind="stable")
        sums = np.zeros((*values.shape[:-1], len(order) + 1))
        np.cumsum(values[..., order], -1, out=sums[..., 1:])
        starts, ends = (np.searchsorted(groups[order], groups, side) for side in ("left", "right"))
        if self.past_only:
            return sums[..., np.argsort(order)] - sums[..., starts]
        return sums[..., ends] - sums[..., starts] - values

"""The effect of holidays, which is removed from a generator's training data and added to its samples."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from tsgen.data.constraints import round_to_resolution, snap_values
from tsgen.data.schema import Channel, Schema
from tsgen.data.series import Array, Series
from tsgen.data.time_units import DAY, HOUR, WEEK
from tsgen.privacy.schemas import restrict_schema
from tsgen.privacy.thresholds import count_holders, get_min_group_size

WEEK_OFFSETS = -3, -2, -1, 1, 2, 3
SLOT_COUNT = 2 * 24  # hours of a weekday, then of a weekend day
PRIOR_DAYS = 0.4  # the weight of the effect that is pooled over all holidays
MIN_DAYS, MIN_T_VALUE, MIN_MEDIAN_SCORE = 2, 3, 2


class ChannelEffects(BaseModel, frozen=True, extra="forbid"):
    channel: Channel  # with the range that includes holidays
    is_relative: bool  # whether an effect is a fraction of the ordinary value, or else a difference
    effects: list[list[float]]  # (holiday keys + 1, `SLOT_COUNT`); the last is for any other holiday

    def add_effects(self, values: Array, baselines: Array, cells: Array, sign: int) -> Array:
        values = values + sign * np.ravel(self.effects)[cells] * (baselines if self.is_relative else 1)
        channel = self.channel
        rounded = round_to_resolution(values.clip(channel.low, channel.high), channel.resolution)
        return (
            np.where(np.isnan(values), np.nan, snap_values(rounded, channel)) if channel.levels else rounded
        )


class HolidayLevels(BaseModel, frozen=True, extra="forbid"):
    """Mean deviations from the same time of the adjacent weeks, by channel, holiday and hour."""

    keys: list[int]
    channels: dict[int, ChannelEffects]

    @classmethod
    def fit(cls, series: Series, schema: Schema) -> HolidayLevels | None:
        """Return None if no numeric channel is unusual on holidays."""
        if series.holidays is None or series.wall_clock is None or not series.holidays.any():
            return None
        levels = cls(keys=np.setdiff1d(series.holidays, 0).tolist(), channels={})
        cells, days = levels._compute_cell_indices(series), (series.wall_clock // DAY).astype(int)
        adjacent_rows, min_group_size = _find_adjacent_rows(series), get_min_group_size(len(series))
        for index, channel in enumerate(restrict_schema(schema, series).channels):
            if channel.kind == "categorical":
                continue
            values = series.values[:, index].clip(channel.low, channel.high)
            baselines = _compute_baselines(values, adjacent_rows)
            anomalies = values - baselines
            if not _has_holiday_effect(anomalies, days, series.holidays > 0):
                continue
            rows = np.flatnonzero(np.isfinite(anomalies) & (series.holidays > 0))
            holders = count_holders(cells[rows], series.series_index[rows], cells.max() + 1)
            rows, is_relative = rows[holders[cells[rows]] >= min_group_size], channel.low >= 0
            weights = baselines[rows] if is_relative else np.ones(len(rows))
            effects = _estimate_effects(
                anomalies[rows], weights, cells[rows], days[rows], len(levels.keys), is_relative
            )
            levels.channels[index] = ChannelEffects(
                channel=channel, is_relative=is_relative, effects=effects.tolist()
            )
        return levels if levels.channels else None

    def remove_effects(self, series: Series) -> Series:
        """Return the training `series` with ordinary values on its holidays."""
        assert series.holidays is not None
        values, rows = series.values.copy(), np.flatnonzero(series.holidays)
        cells, adjacent_rows = self._compute_cell_indices(series)[rows], _find_adjacent_rows(series)[:, rows]
        for index, effects in self.channels.items():
            baselines = _compute_baselines(values[:, index], adjacent_rows)
            ordinary = effects.add_effects(values[rows, index], baselines, cells, -1)
            values[rows, index] = np.where(np.isnan(ordinary), values[rows, index], ordinary)
        return replace(series, values=values)

    def add_effects(self, sample: Series) -> Series:
        """Return `sample`, which needs `wall_clock` and `holidays`, with each holiday's effect."""
        assert sample.holidays is not None
        values, rows = sample.values.copy(), np.flatnonzero(sample.holidays)
        cells = self._compute_cell_indices(sample)[rows]
        for index, effects in self.channels.items():
            values[rows, index] = effects.add_effects(values[rows, index], values[rows, index], cells, 1)
        return replace(sample, values=values)

    def _compute_cell_indices(self, series: Series) -> Array:
        """(R,) flat indices into `ChannelEffects.effects`."""
        assert series.holidays is not None and series.wall_clock is not None
        key_indices = np.where(
            np.isin(series.holidays, self.keys), np.searchsorted(self.keys, series.holidays), len(self.keys)
        )
        days, seconds = np.divmod(series.wall_clock, DAY)
        is_weekend = (days + 3) % 7 >= 5  # 1970 began on a Thursday
        return SLOT_COUNT * key_indices + 24 * is_weekend + (seconds // HOUR).astype(int)


def _find_adjacent_rows(series: Series) -> Array:
    """(week offsets, R) the row at the same time of an adjacent week, or -1 if it is absent or on a holiday."""
    assert series.holidays is not None and series.wall_clock is not None
    times = series.wall_clock + series.series_index * (
        np.ptp(series.wall_clock) + 2 * max(WEEK_OFFSETS) * WEEK
    )
    expected = times + WEEK * np.array(WEEK_OFFSETS)[:, None]
    rows = np.searchsorted(times, expected).clip(max=len(times) - 1)
    return np.where((np.abs(times[rows] - expected) < HOUR) & (series.holidays[rows] == 0), rows, -1)


def _compute_baselines(values: Array, adjacent_rows: Array) -> Array:
    adjacent = np.r_[values, np.nan][adjacent_rows]
    counts = np.isfinite(adjacent).sum(0)
    return np.nansum(adjacent, 0) / np.where(counts, counts, np.nan)


def _has_holiday_effect(anomalies: Array, days: Array, is_holiday: Array) -> bool:
    """Whether holidays' daily mean `anomalies` differ from ordinary days', in one direction or in both."""
    means = []
    for rows in (np.isfinite(anomalies) & is_holiday, np.isfinite(anomalies) & ~is_holiday):
        day_index = np.unique(days[rows], return_inverse=True)[1]
        means.append(np.bincount(day_index, anomalies[rows]) / np.bincount(day_index))
    holiday, ordinary = means
    return min(len(holiday), len(ordinary)) >= MIN_DAYS and bool(
        abs(holiday.mean()) * len(holiday) ** 0.5 > MIN_T_VALUE * ordinary.std()
        or np.median(np.abs(holiday)) > MIN_MEDIAN_SCORE * ordinary.std()
    )


def _estimate_effects(
    anomalies: Array, weights: Array, cells: Array, days: Array, key_count: int, is_relative: bool
) -> Array:
    """(key_count + 1, `SLOT_COUNT`) sums of `anomalies` over sums of `weights`, shrunk to those of all holidays."""
    day_cells = np.unique(np.stack([cells, days]), axis=1)[0]
    sums, totals, day_counts = (
        np.bincount(indices, addends, (key_count + 1) * SLOT_COUNT).reshape(-1, SLOT_COUNT)
        for indices, addends in ((cells, anomalies), (cells, weights), (day_cells, None))
    )
    pooled = sums.sum(0) / np.where(totals.sum(0) > 0, totals.sum(0), np.inf)
    day_counts = day_counts * (totals > 0)
    effects = sums / np.where(totals > 0, totals, np.inf)
    # An hour at which a holiday always had zero is closed, on any weekday: shrinkage would add sales.
    hour_sums, hour_totals = (np.tile(sum(np.hsplit(part, 2)), 2) for part in (sums, totals))
    is_closed = is_relative & (hour_totals > 0) & np.isclose(hour_sums, -hour_totals)
    return np.where(is_closed, -1, (day_counts * effects + PRIOR_DAYS * pooled) / (day_counts + PRIOR_DAYS))

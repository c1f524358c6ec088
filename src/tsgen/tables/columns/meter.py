"""A cumulative value that decreases only at resets, encoded as increments per step and reset flags."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.cumulative import (
    compute_bridge_half_width,
    find_known_neighbors,
    integrate_steps,
    make_nondecreasing,
    mask_missing_levels,
)
from tsgen.tables.columns.meter_detection import (
    MAX_DISCRETE_LEVELS,
    MAX_RESET_RATIO,
    MIN_PANEL_SERIES,
    find_decreases,
    hide_dropouts,
    is_meter,
    mark_dropouts,
)
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import EncodingTask, RawColumn, get_previous_values
from tsgen.tables.row_index import RowIndex, take_or_nan
from tsgen.tables.table import log
from tsgen.tables.values import ColumnValues

MAX_HISTORY_ROWS = 50
ResetPeriod = Literal["D", "M", "Y"]
RESET_PERIODS: tuple[ResetPeriod, ...] = ("D", "M", "Y")
ERROR_POWER = 1.4  # errors of adjacent increments are positively correlated, so the power is below 2


class MeterColumn(NumberColumn, frozen=True):
    kind: Literal["meter"] = "meter"  # type: ignore[assignment]
    by_increments: bool
    step: float  # median ticks between rows
    rate: float  # median increment per step
    first: float  # median first value, rounded
    restart: float | None = None  # median value after a reset
    cycle: ResetPeriod | None = None  # set if it resets every day, month or year
    task: EncodingTask

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        return is_meter(raw)

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        values = hide_dropouts(raw).clean_values
        previous = get_previous_values(values, raw.rows)
        decreases = (values < previous) & (values > MAX_RESET_RATIO * previous)
        return decreases & (decreases.sum() > (values > previous).sum() / 200), "decreases without a reset"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        raw = hide_dropouts(raw)
        rows, (previous, current) = raw.rows, find_decreases(raw)
        restarts = current[current <= MAX_RESET_RATIO * previous]
        # If few series have a reset, the median value after a reset would reveal a single series.
        has_rare_resets = raw.is_rare(rows.compute_differences(raw.clean_values) < 0)
        intervals = rows.intervals[rows.intervals > 0]
        step = float(np.median(intervals)) if len(intervals) else 1.0
        rates = _compute_rates(raw.clean_values, rows, step)
        rates = rates[rates >= 0]
        by_increments = (
            len(rates) >= max(5, len(raw.observed_values) / 3)
            and len(raw.unique_values) > MAX_DISCRETE_LEVELS
            and raw.task != "interpolate"
        )
        # A generator for short histories differences the values itself, and jointly learns the first value
        # and the missingness.
        by_increments &= not (
            raw.task == "sample"
            and rows.series_count >= MIN_PANEL_SERIES
            and np.median(rows.lengths) < MAX_HISTORY_ROWS
        )
        return super().fit(
            raw,
            static=False,
            by_increments=by_increments or len(restarts) > 0,
            step=step,
            rate=float(np.median(rates)) if len(rates) else 0.0,
            first=float(f"{np.nanmedian(rows.get_first_finite(raw.clean_values)):.2g}"),
            restart=(0.0 if has_rare_resets else float(np.median(restarts))) if len(restarts) else None,
            cycle=_detect_reset_period(raw) if len(restarts) else None,
            task=raw.task,
        )

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        values, missing = super().read_values(raw)
        dropouts = mark_dropouts(values, raw, can_reset=self.restart is not None, causal=raw.past_only)
        if not dropouts.any():
            return values, missing
        value = f"{values[dropouts][0]:.15g}"
        log.warning(
            f"Meter '{self.name}' drops to {value} without a reset. Such cells ({dropouts.sum():,}) are kept, but "
            f"excluded from training. Pass --na {value} to fill them, or --keep {value} if they are resets."
        )
        return np.where(dropouts, np.nan, values), missing

    @property
    def channel_names(self) -> list[str]:
        if not self.by_increments:
            return [self.name]
        return [
            f"increments of {self.name}",
            *[f"resets of {self.name}"] * (self.restart is not None and not self.cycle),
        ]

    @property
    def is_amount(self) -> bool:
        return self.by_increments

    @property
    def has_start(self) -> bool:
        return self.by_increments and self.task == "sample"

    def encode(self, store: ColumnValues) -> Array:
        values, rows = store[self.name], store.rows
        if not self.by_increments:
            return values[:, None]
        rates = _compute_rates(values, rows, self.step)
        rates[rows.first_rows] = self.rate + 0 * values[rows.first_rows]
        resets = np.where(np.isnan(rates), np.nan, values <= MAX_RESET_RATIO * np.roll(values, 1)) * (
            rates < 0
        )
        # The increment across a reset is unknown. The pooled `rate` may be far from this meter's own.
        own_rates = np.where((rates >= 0) & (rows.row_positions > 0), rates, np.nan)
        previous_rates = np.nan_to_num(get_previous_values(own_rates, rows), nan=self.rate)
        rates = np.where(rates < 0, previous_rates, rates)
        return np.stack([rates, resets], 1)[:, : len(self.channel_names)]

    def encode_start(self, store: ColumnValues) -> Array:
        return store.rows.get_first_finite(store[self.name])

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        known, rows = store[self.name].copy(), store.rows
        if not self.by_increments:
            return make_nondecreasing(channels[:, 0], known, rows, store.past_only)
        spans = np.nan_to_num(rows.compute_differences(rows.ticks)) / self.step
        # The median increment is a better estimate than interpolation between two noisy increments.
        rates = (
            self.rate
            if self.task == "interpolate"
            else np.nan_to_num(channels[:, 0], nan=self.rate).clip(min=0)
        )
        steps = rates * spans
        resets = self._find_resets(channels, store)
        segments = replace(rows, offsets=np.union1d(rows.offsets, resets))
        ceiling = take_or_nan(known, find_known_neighbors(known, segments, store.past_only)[1])[resets]
        known[resets] = np.where(
            np.isnan(known[resets]), np.fmin(self.restart or 0.0, ceiling), known[resets]
        )
        starts = np.nan_to_num(start, nan=self.first)[rows.series_index[segments.first_rows]]
        weights = steps + 1e-6 * (self.rate or 1) * spans
        levels = self.conform_values(
            integrate_steps(steps, weights, known, starts, segments, store.past_only)
        )
        return mask_missing_levels(levels, channels[:, 0], rows)

    def _find_resets(self, channels: Array, store: ColumnValues) -> Array:
        """Return the rows of predicted resets, plus the most probable row of each gap with a net decrease."""
        known, rows = store[self.name], store.rows
        probabilities = (
            np.nan_to_num(channels[:, 1])
            if channels.shape[1] > 1
            else _mark_period_starts(rows, self.cycle) * 1.0
        )
        earlier, later = find_known_neighbors(known, rows, store.past_only)
        earlier = np.where(rows.row_positions > 0, np.roll(earlier, 1), -1)
        decreases = np.flatnonzero(take_or_nan(known, later) < take_or_nan(known, earlier))
        decreases = decreases[np.lexsort((-decreases, -probabilities[decreases], earlier[decreases]))]
        return np.union1d(
            np.flatnonzero(probabilities > 0.5), decreases[np.diff(earlier[decreases], prepend=-1) > 0]
        )

    def decode_interval(
        self, low: Array, high: Array, center: Array, store: ColumnValues
    ) -> tuple[Array, Array]:
        if not self.by_increments:
            return super().decode_interval(low, high, center, store)
        known, rows = store[self.name], store.rows
        step_half_widths = (
            (high - low)[:, 0] / 2 * np.nan_to_num(rows.compute_differences(rows.ticks)) / self.step
        )
        half_width = np.nan_to_num(
            compute_bridge_half_width(step_half_widths, known, rows, store.past_only, ERROR_POWER),
            nan=np.ptp(self.typical_range),
        )
        return self.build_interval(center, half_width, store)

    def build_interval(self, center: Array, half_width: Array, store: ColumnValues) -> tuple[Array, Array]:
        """Return `center` plus and minus `half_width`, limited to the adjacent readings."""
        known = store[self.name]
        floor, ceiling = (
            take_or_nan(known, side) for side in find_known_neighbors(known, store.rows, store.past_only)
        )
        return (
            self.conform_values(np.fmax(center - half_width, np.where(floor <= center, floor, np.nan))),
            self.conform_values(np.fmin(center + half_width, np.where(ceiling >= center, ceiling, np.nan))),
        )

    def format_description(self) -> str:
        return "never falls" + ", except at resets" * (self.restart is not None)


def _mark_period_starts(rows: RowIndex, period: ResetPeriod | None) -> Array:
    if period is None or rows.wall_clock is None:
        return np.zeros(len(rows), bool)
    return (
        rows.compute_differences(
            rows.wall_clock.astype("datetime64[s]").astype(f"datetime64[{period}]").astype(float)
        )
        > 0
    )


def _detect_reset_period(raw: RawColumn) -> ResetPeriod | None:
    changes = raw.rows.compute_differences(raw.clean_values)
    for period in RESET_PERIODS:
        is_period_start = _mark_period_starts(raw.rows, period) & np.isfinite(changes)
        if ((changes < 0) & is_period_start).sum() >= max(2, 0.8 * ((changes < 0) | is_period_start).sum()):
            return period
    return None


def _compute_rates(values: Array, rows: RowIndex, step: float) -> Array:
    spans = rows.compute_differences(rows.ticks) / step
    return rows.compute_differences(values) / np.where(spans > 0, spans, np.nan)

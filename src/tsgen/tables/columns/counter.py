"""Columns computed from the row index or the time. They have no model channels."""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn, get_previous_values
from tsgen.tables.row_index import RowIndex, take_or_nan
from tsgen.tables.values import ColumnValues

CounterBasis = Literal["row", "tick", "day"]
MIN_STEPS = 5
# Candidate rates, in column units per time unit, for an age that is rounded to whole units.
ROUNDED_RATES = {
    "day": (1 / 365.2425, 12 / 365.2425, 1 / 7, 1),
    "tick": (1 / 365.2425, 7 / 365.2425, 1 / 12, 1 / 4, 1 / 7, 1 / 24),
}


class ComputedColumn(NumberColumn, frozen=True):
    in_rules: ClassVar[bool] = False
    has_intervals: ClassVar[bool] = False

    @property
    def channel_names(self) -> list[str]:
        return []


class RowNumberColumn(ComputedColumn, frozen=True):
    """A row number that runs across the whole table."""

    kind: Literal["row-number"] = "row-number"  # type: ignore[assignment]
    first: int
    has_gaps: bool = False  # otherwise the column is never filled, not even in added rows

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if not raw.is_numeric or len(values := raw.numbers) < 3 or (values[:100] % 1 > 0).any():
            return False
        if np.isnan(values).any():
            offsets = (values - raw.rows.order)[np.isfinite(values)]
            return bool(len(offsets) > MIN_STEPS and offsets[0] in (0, 1) and not np.ptp(offsets))
        if raw.name == "" or raw.name.startswith("Unnamed: "):
            return bool((values % 1 == 0).all())
        is_consecutive = values.min() in (0, 1) and np.ptp(values) == len(values) - 1 > MIN_STEPS
        return bool(is_consecutive and len(np.unique(values)) == len(values))

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        offsets = raw.numbers - raw.rows.order
        is_wrong = np.abs(offsets - (np.nanmin(raw.numbers) > 0)) > 0
        return is_wrong & (not cls.accepts_column(raw)), "is not its row's number"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        has_gaps = bool(np.isnan(raw.numbers).any())
        starts = raw.numbers - raw.rows.order if has_gaps else raw.observed_values
        return super().fit(raw, static=False, first=int(np.nanmin(starts) == 1), has_gaps=has_gaps)

    def adapt_to_column(self, raw: RawColumn) -> Self:
        return self

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        if self.has_gaps:
            return raw.numbers, np.isnan(raw.numbers)
        return np.zeros(len(raw.rows)), np.zeros(len(raw.rows), bool)

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        offsets = store[self.name] - store.rows.order  # a later table may continue the numbering
        return next(iter(offsets[np.isfinite(offsets)]), float(self.first)) + store.rows.order


class CounterColumn(ComputedColumn, frozen=True):
    """A value that increases at a fixed rate from a per-series start."""

    kind: Literal["counter"] = "counter"  # type: ignore[assignment]
    basis: CounterBasis
    rate: float
    rounded: bool
    first: float | None  # set if all series have the same start

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if (
            not raw.is_time_varying
            or (raw.differences != 0).sum() < MIN_STEPS
            or len(raw.unique_values) < 3  # any two values lie on a line
            or raw.differences.min() < 0 < raw.differences.max()
        ):
            return False
        # A single linear series may be a real measurement.
        has_unit_steps = float((raw.differences == 1).mean()) > 0.5
        return (raw.rows.series_count > 1 or has_unit_steps) and _fit_rate(raw) is not None

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        changes = raw.clean_values - get_previous_values(raw.clean_values, raw.rows)
        is_wrong = np.isfinite(changes) & ~np.isclose(changes, raw.differences[:1].sum())
        return is_wrong & (_fit_rate(raw) is None), "changes by a different increment"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if (fitted := _fit_rate(raw)) is None:
            raise raw.make_kind_error("counter", "a constant increment per row or per unit of time")
        basis, rate, rounded = fitted
        starts = _estimate_starts(raw.clean_values - rate * _compute_progress(raw.rows, basis), raw.rows)
        first = float(np.nanmax(starts)) if np.nanmax(starts) == np.nanmin(starts) else None
        return super().fit(raw, static=False, basis=basis, rate=rate, rounded=rounded, first=first)

    @property
    def has_start(self) -> bool:
        return self.first is None

    def encode_start(self, store: ColumnValues) -> Array:
        return _estimate_starts(
            store[self.name] - self.rate * _compute_progress(store.rows, self.basis), store.rows
        )

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        rows = store.rows
        increase = self.rate * _compute_progress(rows, self.basis)
        offsets = store[self.name] - increase
        known_starts = (
            take_or_nan(offsets, rows.find_previous(np.isfinite(offsets)))
            if store.past_only
            else self.encode_start(store)[rows.series_index]
        )
        start = (
            np.full(rows.series_count, self.first)
            if self.first is not None
            else start
            if self.rounded
            else self.conform_values(start)
        )
        return self.conform_values(
            np.where(np.isnan(known_starts), start[rows.series_index], known_starts) + increase
        )

    def format_description(self) -> str:
        return f"{self.rate:+.4g} for each {'unit of time' if self.basis == 'tick' else self.basis}"


def _compute_progress(rows: RowIndex, basis: CounterBasis) -> Array:
    if basis == "day" and rows.wall_clock is not None:
        return (rows.wall_clock - rows.wall_clock[rows.first_rows][rows.series_index]) / DAY
    return rows.row_positions if basis == "row" else rows.elapsed_ticks


def _estimate_starts(offsets: Array, rows: RowIndex) -> Array:
    return (rows.per_series(offsets) - rows.per_series(-offsets)) / 2


def _fit_rate(raw: RawColumn) -> tuple[CounterBasis, float, bool] | None:
    rows, values = raw.rows, raw.clean_values
    increase = np.nansum(rows.compute_differences(values))
    min_difference = np.diff(raw.unique_values).min(initial=np.inf)

    repeated_series_count = (np.bincount(rows.series_index, np.isfinite(values)) > 1).sum()

    def is_good_fit(basis: CounterBasis, rate: float, tolerance: float) -> bool:
        ranges = rows.compute_series_ranges(values - rate * _compute_progress(rows, basis))
        return bool((ranges > tolerance).sum() <= 0.02 * repeated_series_count)

    def compute_mean_rate(basis: CounterBasis) -> float:
        return float(
            increase
            / max(np.nansum(rows.compute_differences(_compute_progress(rows, basis) + 0 * values)), 1e-300)
        )

    def compute_median_rate(basis: CounterBasis) -> float:
        spans = rows.compute_differences(_compute_progress(rows, basis) * 1.0)
        rates = (rows.compute_differences(values) / np.where(spans > 0, spans, np.nan))[
            np.isfinite(spans + rows.compute_differences(values))
        ]
        return float(np.nanmedian(rates)) if np.isfinite(rates).any() else 0.0

    # A visit number restarts in each series; an age does not.
    counts_rows = np.nanmax(rows.get_first_finite(values)) <= 1
    bases: list[CounterBasis] = ["row", "tick"] if counts_rows else ["tick", "row"]
    time_basis: CounterBasis = "tick" if rows.wall_clock is None else "day"
    for basis in dict.fromkeys([*bases, time_basis]):
        if (rate := compute_median_rate(basis)) and is_good_fit(basis, rate, 1e-3 * min_difference):
            return basis, rate, False
    resolution = min(1.0, 10 ** np.floor(np.log10(min_difference * 1.001)))
    for rate in ROUNDED_RATES[time_basis] if len(raw.unique_values) > MIN_STEPS else ():
        if abs(compute_mean_rate(time_basis) / rate - 1) < 0.25 and is_good_fit(
            time_basis, rate, resolution + 2 * rate
        ):
            return time_basis, rate, True
    return None

"""One series is the total of all the others at each time, as the last row of a statistical table often is."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import Rule, get_rule_columns
from tsgen.tables.rules.syntax import quote
from tsgen.tables.value_store import ValueStore

MIN_SERIES, MIN_DISTINCT_TOTALS = 3, 4
MIN_TOTAL_TO_TOLERANCE = 20


class SeriesTotalRule(Rule, frozen=True):
    """A saved model holds no id, so the total is identified in each table, by a time at which the sum holds."""

    kind: Literal["total"] = "total"
    column: str

    spans_rows: ClassVar[bool] = True

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        rows = store.rows
        if rows.series_count < MIN_SERIES:
            return []
        # Screen by the means, which gaps hardly change: the largest is about half of their sum.
        rules, sample = [], slice(None, None, int(np.median(rows.lengths)) // 50 + 1)
        for column in (c for c in get_rule_columns(store) if c.scale == "number" and not c.static):
            values, series_index = store[column.name][sample], rows.series_index[sample]
            means = np.bincount(series_index, np.nan_to_num(values)) / np.bincount(
                series_index, np.isfinite(values)
            ).clip(min=1)
            if 0.35 * np.abs(means).sum() < np.abs(means).max() < 0.65 * np.abs(means).sum():
                rules.append(cls(column=column.name))
        return [rule for rule in rules if rule._is_significant(store)]

    def _is_significant(self, store: ValueStore) -> bool:
        applicable, violated = self.check(store)
        values = np.abs(store[self.column])
        is_total = applicable & ~violated & (self._get_signs(store) < 0)
        totals = np.unique(
            values[is_total & (values > MIN_TOTAL_TO_TOLERANCE * self._get_tolerance(store, values))]
        )
        return len(totals) >= MIN_DISTINCT_TOTALS and self.is_satisfied(store)

    @property
    def column_names(self) -> list[str]:
        return [self.column]

    def _get_tolerance(self, store: ValueStore, magnitudes: Array) -> Array:
        """Allow five standard deviations of the terms' rounding errors, up to the largest possible error."""
        count = store.rows.series_count
        return (
            store.columns[self.column].resolution * min(count / 2, 5 * (count / 12) ** 0.5)
            + 1e-7 * magnitudes
        )

    def _sum_by_time(self, values: Array, store: ValueStore) -> Array:
        indices = np.unique(store.rows.ticks, return_inverse=True)[1]
        return np.bincount(indices, values)[indices]

    def _get_signs(self, store: ValueStore) -> Array:
        """Return -1 for the total's rows and 1 for its terms, or NaN at the times where the rule does not apply."""
        rows, values = store.rows, store[self.column]
        if store.sampling and rows.series_count >= MIN_SERIES:
            total = np.bincount(rows.series_index, np.nan_to_num(values)).argmax()
            applies = self._sum_by_time(rows.series_index == total, store) == 1
            applies &= self._sum_by_time(np.ones(len(rows)), store) > 1
            return np.where(applies, np.where(rows.series_index == total, -1.0, 1.0), np.nan)
        applies = self._sum_by_time(np.ones(len(rows)), store) == max(rows.series_count, MIN_SERIES)
        known = np.where(store.free.get(self.column, False), np.nan, values)
        tolerances = self._get_tolerance(store, np.abs(known))
        is_half = (
            applies
            & (np.abs(self._sum_by_time(known, store) - 2 * known) <= tolerances)
            & (np.abs(known) > tolerances)
        )
        is_half &= self._sum_by_time(is_half, store) == 1
        if not is_half.any():
            return np.full(len(rows), np.nan)
        first = np.flatnonzero(is_half)[rows.ticks[is_half].argmin()]
        applies &= (rows.ticks >= rows.ticks[first]) | (not store.past_only)
        return np.where(applies, np.where(rows.series_index == rows.series_index[first], -1.0, 1.0), np.nan)

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        values, signs = store[self.column], self._get_signs(store)
        excess = np.abs(self._sum_by_time(signs * values, store))
        return np.isfinite(excess), excess > self._get_tolerance(
            store, self._sum_by_time(np.abs(values), store)
        )

    def deduce_values(self, store: ValueStore, rows: Array) -> None:
        values, signs = store[self.column], self._get_signs(store)
        rows = (
            rows & np.isnan(values) & np.isfinite(signs) & (self._sum_by_time(np.isnan(values), store) == 1)
        )
        deduced = -signs * self._sum_by_time(signs * np.nan_to_num(values), store)
        values[rows] = store.columns[self.column].conform_values(deduced[rows])

    def adjust_estimates(self, store: ValueStore, rows: Array) -> None:
        self.enforce(store, rows, False)  # also within the tolerance

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Compute a free total. Split the excess over a known one among the free terms, by their size."""
        values, signs, free = store[self.column], self._get_signs(store), store.get_mutable_mask(self.column)
        excess = self._sum_by_time(signs * values, store)
        free = free & violated & np.isfinite(excess)
        weights = free * np.where(
            self._sum_by_time(free & (signs < 0), store) > 0, signs < 0, np.abs(values) + 1e-9
        )
        rows = np.flatnonzero(weights > 0)
        rows = rows[np.argsort(store.rows.ticks[rows], kind="stable")]
        shifts = (
            -signs * excess * weights / self._sum_by_time(np.nan_to_num(weights), store).clip(min=1e-300)
        )[rows]
        if step := store.columns[self.column].resolution:  # round cumulative sums, so that no error remains
            shifts = step * np.diff(np.rint(shifts.cumsum() / step + 1e-6), prepend=0)
        values[rows] = store.columns[self.column].conform_values(values[rows] + shifts)

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        return f"{quote(self.column)} has a total series"

    def format_description(self, columns: Mapping[str, Column]) -> str:
        return f"one series of {self.column} is the total of the others"

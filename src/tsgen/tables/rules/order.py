"""One column never exceeds another, e.g. a low and a high, or a start and an end."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import betainc

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import (
    MAX_VIOLATION_RATE,
    Rule,
    compute_min_evidence,
    get_rule_columns,
    mark_run_starts,
    sample_row_blocks,
)
from tsgen.tables.rules.lookup import MAX_NUMERIC_STATES
from tsgen.tables.rules.syntax import format_number, quote
from tsgen.tables.value_store import ValueStore

SCREENING_ROWS, TEST_ROWS = 300, 4000
LAGS = 1, 3, 10
TIGHT_GAP_FRACTION = 0.15  # of the median difference
MAX_RULES = 600
MIN_RESTS, NEIGHBOR_COUNT, MAX_DENSITY_RATIO = 3, 3, 2


class OrderRule(Rule, frozen=True):
    kind: Literal["order"] = "order"
    low: str | float
    high: str | float
    margin: float = 0.0  # minimum difference, for a strict inequality
    typical_difference: float = 0.0

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        """Find orders that the columns maintain by moving together.

        Disjoint ranges and diverging levels do not count: pairing each row with a lagged row must violate the
        order repeatedly.
        """
        columns = [c for c in get_rule_columns(store) if c.scale]
        names = [c.name for c in columns]
        scales = [c.scale for c in columns]
        if store.time and store.get_scale(store.time) in scales:
            names, scales = [*names, store.time], [*scales, store.get_scale(store.time)]
        if len(names) < 2:
            return []
        rows = sample_row_blocks(store, TEST_ROWS)
        values = np.stack(
            [(store.get_comparable_times(1) if n == store.time else store[n])[rows] for n in names]
        )
        subsample = values[:, :: len(rows) // SCREENING_ROWS + 1]
        minima, maxima = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        is_flag = np.array([len(np.unique(column[np.isfinite(column)])) <= 2 for column in values])
        min_evidence = compute_min_evidence(len(names) ** 2 * len(LAGS))
        ordered = np.zeros((len(names),) * 2, bool)
        static = np.array([store.is_static(name) for name in names])
        series_index = store.rows.series_index[rows]
        for low in np.flatnonzero(~is_flag):
            comparable = (np.array(scales) == scales[low]) & (minima < maxima[low]) & ~is_flag
            highs = np.flatnonzero(
                comparable
                & ((subsample[low] > subsample).sum(1) <= 3 * MAX_VIOLATION_RATE * subsample.shape[1])
            )
            violation_counts = (values[low] > values[highs]).sum(1)
            strict_counts = (values[low] < values[highs]).sum(1)
            kept = (
                violation_counts <= MAX_VIOLATION_RATE * np.isfinite(values[low] + values[highs]).sum(1)
            ) & (strict_counts > violation_counts)
            highs, violation_counts = highs[kept], violation_counts[kept]
            across = static[low] & static[highs]
            thresholds = min_evidence + 10 * violation_counts
            is_significant = (
                _count_lagged_violations(values[low], values[highs], series_index, across) >= thresholds
            )
            # A shared cycle also causes violations at longer lags, and so does any correlation between static
            # numbers, such as age and weight. These additionally need differences near zero.
            is_doubtful = ~is_significant[0] | (across & (scales[low] == "number"))
            for index in np.flatnonzero(is_significant.any(0) & is_doubtful):
                differences = values[highs[index]] - values[low]
                is_significant[0, index] = (
                    differences <= TIGHT_GAP_FRACTION * np.nanmedian(differences)
                ).sum() >= thresholds[index]
            ordered[low, highs] = is_significant[0]
        if store.time in names:  # TimeBoundRule covers a static date and the time
            ordered[-1, static] = ordered[static, -1] = False
        covered = [set(rule.column_names) for rule in existing if rule.kind not in ("empty", "optional")]
        pairs = [
            (names[low], names[high]) for low, high in np.argwhere(ordered & ~(ordered @ ordered))[:MAX_RULES]
        ]
        rules = (
            cls.from_operands(*pair, store)
            for pair in pairs
            if not any(set(pair) <= names for names in covered)
        )
        return [rule for rule in rules if rule.is_satisfied(store)]

    @classmethod
    def from_operands(
        cls, low: str | float, high: str | float, store: ValueStore, strict: bool | None = None
    ) -> Self:
        """If `strict` is None, the rule is strict for dates that are never equal."""
        rule = cls(low=low, high=high)
        lows, highs = rule._get_operands(store)
        differences = (highs - lows)[highs >= lows]
        columns = [store.columns[name] for name in rule.column_names if name != store.time]
        if strict is None:
            strict = columns[0].scale == "date" and differences.min(initial=np.inf) > 0
        margin = (min(column.resolution for column in columns) or 1e-9) if strict else 0.0
        # Where values rest on a constant bound, a violation is clipped to it, not moved inside it.
        is_clipped = not len(differences) or (
            len(rule.column_names) == 1 and _rests_at_minimum(highs - lows, store, 1)
        )
        typical_difference = 0.0 if is_clipped else float(f"{np.median(differences):.2g}")
        return cls(low=low, high=high, margin=margin, typical_difference=typical_difference)

    @property
    def column_names(self) -> list[str]:
        return [side for side in (self.low, self.high) if isinstance(side, str)]

    def _get_operands(self, store: ValueStore) -> list[Array]:
        def get_values(side: str | float, other: str | float) -> Array:
            if not isinstance(side, str):
                return np.full(len(store.rows), side)
            return (
                store.get_comparable_times(store.columns[str(other)].resolution)
                if side == store.time
                else store[side]
            )

        return [get_values(self.low, self.high), get_values(self.high, self.low)]

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        low, high = self._get_operands(store)
        return np.isfinite(low + high), high - low < self.margin / 2

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Swap two free values. Move a single free value inside its bound by less than its excess."""
        low, high = self._get_operands(store)
        free_low, free_high = (
            violated & store.get_mutable_mask(str(side), *self.column_names) for side in (self.low, self.high)
        )
        if not allow_boundary:
            both = free_low & free_high
            for side, values in ((self.low, high[both]), (self.high, low[both])):
                if both.any():
                    store[str(side)][both] = store.columns[str(side)].conform_values(values)
            violated = violated & self.check(store)[1]
        excess = (low - high).clip(min=0)
        depth = self.margin + excess * self.typical_difference / (
            excess + self.typical_difference + 1e-300
        ) * (not allow_boundary)
        for side, rows, expected, rounding in (
            (self.high, violated & free_high, low + depth, np.ceil),
            (self.low, violated & free_low & ~free_high, high - depth, np.floor),
        ):
            if rows.any():
                column = store.columns[str(side)]
                step = column.resolution
                expected = rounding((expected[rows] / step).round(6)) * step if step else expected[rows]
                store[column.name][rows] = column.conform_values(expected)

    def get_limits(self, name: str, known: ValueStore) -> tuple[Array | float, Array | float]:
        low, high = self._get_operands(known)
        return (low + self.margin, np.nan) if name == self.high else (np.nan, high - self.margin)

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        low, high = (quote(x) if isinstance(x, str) else format_number(x) for x in (self.low, self.high))
        return f"{low} {'<' if self.margin else '<='} {high}"

    def format_description(self, columns: Mapping[str, Column]) -> str:
        low, high = (side if isinstance(side, str) else f"{side:g}" for side in (self.low, self.high))
        dated = any(columns[name].scale == "date" for name in self.column_names)
        words = ("never after", "always before") if dated else ("never above", "always below")
        return f"{low} is {words[self.margin > 0]} {high}"


def find_resting_bounds(store: ValueStore, existing: Sequence[Rule]) -> list[OrderRule]:
    """Find a floor or a ceiling on which values accumulate, such as a humidity of 100."""
    columns = [
        c for c in get_rule_columns(store) if c.scale == "number" and c.kind not in ("censored", "angle")
    ]
    sample, rules = store.select_rows(sample_row_blocks(store, TEST_ROWS)), []
    for column in columns:
        values = sample[column.name]
        # Every model keeps a column's sign, and its levels if it has few.
        for sign in (1, -1) if len(pd.unique(values)) > MAX_NUMERIC_STATES else ():
            bound = float(sign * np.fmin.reduce(sign * values))
            if bound and _rests_at_minimum(sign * values, sample, len(columns)):
                low, high = (bound, column.name) if sign == 1 else (column.name, bound)
                holders = np.unique(store.rows.series_index[store[column.name] == bound])
                if len(holders) >= store.min_group_size:
                    rules.append(OrderRule.from_operands(low, high, store, strict=False))
    return [rule for rule in rules if rule.is_satisfied(store, tolerance=0)]


def _rests_at_minimum(values: Array, store: ValueStore, test_count: int) -> bool:
    """Return whether the minimum is significantly more frequent than the next values, or holds for longer."""
    observed = np.isfinite(values)
    values, is_minimum = values[observed], values[observed] == np.fmin.reduce(values)
    is_run_start = mark_run_starts(store.rows.series_index[observed], values)
    if (is_minimum & is_run_start).sum() < MIN_RESTS:
        return False
    codes = np.unique(values, return_inverse=True)[1]
    counts, run_counts = (np.bincount(x)[: NEIGHBOR_COUNT + 1] for x in (codes, codes[is_run_start]))
    # Count rows in units of the neighbors' run length: a slow column dwells on every value.
    counts = counts * run_counts[1:].sum() / max(counts[1:].sum(), 1)
    # A smooth density may rise towards its end, so test against a multiple of the neighbors' frequency.
    probability = MAX_DENSITY_RATIO / (MAX_DENSITY_RATIO + len(counts) - 1)
    p_value = betainc(counts[0], counts[1:].sum() + 1, probability)
    return bool(p_value < np.exp(-compute_min_evidence(2 * test_count)))


def _count_lagged_violations(low: Array, highs: Array, series_index: Array, across: Array) -> Array:
    """Count the runs in which `low` exceeds each of `highs` at each lag; shape (lags, len(highs)).

    Rows are paired within a series, except for the static pairs in the `across` mask, which are paired across
    series.
    """
    counts = np.zeros((len(LAGS), len(highs)), int)
    is_complete = np.isfinite(low + highs)  # the order is untested in the other rows
    for index, lag in enumerate(LAGS):
        for above in (low[lag:] > highs[:, :-lag], low[:-lag] > highs[:, lag:]):
            above &= is_complete[:, lag:] & is_complete[:, :-lag]
            above &= across[:, None] | (series_index[lag:] == series_index[:-lag])
            counts[index] = np.maximum(counts[index], (above[:, 1:] & ~above[:, :-1]).sum(1))
    return counts

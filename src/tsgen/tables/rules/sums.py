"""Linear constraints: parts and their total, a difference, fractions of a whole, or dummy variables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import (
    MAX_VIOLATION_RATE,
    Rule,
    get_rule_columns,
    mark_run_starts,
    sample_row_blocks,
)
from tsgen.tables.rules.linear_search import (
    MIN_CHANGES,
    MIN_CHANGES_PER_VIOLATION,
    MIN_ROWS,
    SCREENING_ROWS,
    search_linear_relations,
)
from tsgen.tables.rules.syntax import format_number, quote
from tsgen.tables.value_store import ValueStore


class SumRule(Rule, frozen=True):
    kind: Literal["sum"] = "sum"
    signs: dict[str, int]  # the signed columns sum to `constant`
    constant: float = 0.0
    tolerance: float = 0.0  # for rounding
    scales: list[float] = []  # standard deviation of each column's row-to-row change

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        sample, rules = store.select_rows(sample_row_blocks(store, SCREENING_ROWS)), []
        names = [column.name for column in get_rule_columns(store) if column.scale == "number"]

        def accept_relation(target: int, terms: Array, weights: Array) -> bool:
            signs = {
                names[index]: -int(sign) for index, sign in zip(terms, np.rint(weights), strict=True) if sign
            }
            if set(map(abs, signs.values())) != {1}:
                return False
            signs[names[target]] = 1
            if sample is not store and not cls.from_signs(signs, None, sample).is_satisfied(sample, 0.1):
                return False
            rule = cls.from_signs(signs, None, store)
            if is_found := rule.is_satisfied(store) and rule._is_significant(store):
                rules.append(rule)
            return is_found

        if len(names) > 1:
            search_linear_relations(np.stack([sample[name] for name in names], 1), accept_relation)
        return rules

    @classmethod
    def from_signs(cls, signs: dict[str, int], constant: float | None, store: ValueStore) -> Self:
        """Use the smallest tolerance that the rows satisfy. If `constant` is None, estimate it."""
        names = [name for name in store.columns if name in signs]  # one form for every way to write the sum
        constant = constant and constant * signs[names[-1]]
        signs = {name: signs[name] * signs[names[-1]] for name in names}
        totals = sum(sign * store[name] for name, sign in signs.items())
        totals = np.asarray(totals)[np.isfinite(totals)]
        clipped = {name: store.clip_values(store[name]) for name in signs}
        resolutions = [store.columns[name].resolution for name in signs]
        noise = 1e-6 * float(np.mean([np.nanmean(np.abs(clipped[name])) for name in signs])) * (
            0 in resolutions
        ) + 1e-12 * max(1.0, abs(np.median(totals)) if len(totals) else 0.0)
        rounding = sum(resolutions) / 2 + noise
        if constant is None:
            constant = float(np.median(totals))
            constant = (
                round(constant, 8)
                if abs(constant - round(constant)) > min(rounding, 0.5)
                else float(round(constant))
            )
        exact = (
            np.abs(totals - constant) > noise + 1e-6 * min(resolutions)
        ).sum() <= MAX_VIOLATION_RATE * len(totals)
        return cls(
            signs=signs,
            constant=constant,
            tolerance=noise + 1e-3 * min(resolutions) if exact else rounding,
            scales=[
                float(np.nanstd(values if store.is_static(name) else np.diff(values[np.isfinite(values)])))
                for name, values in clipped.items()
            ],
        )

    def _is_significant(self, store: ValueStore) -> bool:
        """Return whether every term often changes by more than the tolerance, in rows that satisfy the sum."""
        applicable, violated = self.check(store)
        kept = np.flatnonzero(applicable & ~violated)[:50_000]
        violation_runs = (mark_run_starts(violated[applicable]).sum() - 1) / 2
        for name in self.signs:
            values = store[name][kept]
            change_count = (np.abs(np.diff(values)) > 2 * self.tolerance).sum()
            if (
                change_count < MIN_CHANGES + MIN_CHANGES_PER_VIOLATION * violation_runs
                or values.std() < 2 * self.tolerance
            ):
                return False
        return len(kept) >= MIN_ROWS

    @property
    def column_names(self) -> list[str]:
        return list(self.signs)

    def get_deduction_error(self, name: str, store: ValueStore) -> Array | float:
        return self.tolerance

    def _get_signed_terms(self, store: ValueStore, rows: Array | slice) -> Array:
        return np.stack([sign * store[name][rows] for name, sign in self.signs.items()], 1)

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        excess = np.abs(sum(sign * store[name] for name, sign in self.signs.items()) - self.constant)
        return np.isfinite(excess), excess > self.tolerance

    def deduce_values(self, store: ValueStore, rows: Array) -> None:
        unknown = np.stack([np.isnan(store[name]) for name in self.signs], 1)
        rows = np.flatnonzero(rows & (unknown.sum(1) == 1))
        remainder = self.constant - np.nansum(self._get_signed_terms(store, rows), 1)
        for (name, sign), is_only_unknown in zip(self.signs.items(), unknown[rows].T, strict=True):
            if not store.is_static(name) or all(map(store.is_static, self.signs)):
                store[name][rows[is_only_unknown]] = store.columns[name].conform_values(
                    sign * remainder[is_only_unknown]
                )

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Distribute the excess over the free terms by variance. One term absorbs the rounding error."""
        rows, signs = np.flatnonzero(violated), np.array(list(self.signs.values()))
        columns = [store.columns[name] for name in self.signs]
        free = np.stack([store.get_mutable_mask(name, *self.signs)[rows] for name in self.signs], 1)
        values = self._get_signed_terms(store, rows) * signs

        def distribute_excess(fractions: Array) -> Array:
            adjusted = values - fractions * signs * (values @ signs - self.constant)[:, None]
            return np.where(
                free,
                np.stack([c.conform_values(v) for c, v in zip(columns, adjusted.T, strict=True)], 1),
                values,
            )

        # Fractions of a whole are rescaled, which preserves zeros. A sampled total is recomputed from its
        # parts.
        weights = np.abs(values) + 1e-9 if abs(signs.sum()) == len(signs) else np.square(self.scales) + 1e-12
        if store.sampling and self._total_name:
            weights = weights * np.where(np.array(self.column_names) == self._total_name, 1e6, 1)
        weights = weights * free
        values = distribute_excess(weights / weights.sum(1, keepdims=True).clip(min=1e-300))
        excess = np.abs(values @ signs - self.constant)[:, None]
        adjustable = (
            free
            * (np.abs(distribute_excess(np.ones_like(values)) - values) > 1e-9 * excess)
            * (excess > self.tolerance)
        )
        absorbing_terms = store.choose_indices(
            adjustable * (weights + 1e-6 * np.square(self.scales) + 1e-300),
            rows,
            all(c.static for c in columns),
        )
        values = distribute_excess(adjustable * (np.arange(len(signs)) == absorbing_terms[:, None]))
        for name, column in zip(self.signs, values.T, strict=True):
            store[name][rows] = column

    @property
    def _total_name(self) -> str | None:
        """The name of the column whose sign is unique, if any."""
        signs = list(self.signs.values())
        return next((name for name, sign in reversed(self.signs.items()) if signs.count(sign) == 1), None)

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        return self._format_equation(quote)

    def format_description(self, columns: Mapping[str, Column]) -> str:
        return self._format_equation(str)

    def _format_equation(self, format_name: Callable[[str], str]) -> str:
        side = (
            self.signs[self._total_name] if self._total_name else int(np.sign(sum(self.signs.values()))) or 1
        )
        left, right = ([format_name(n) for n, sign in self.signs.items() if sign == s] for s in (side, -side))
        constant = [format_number(side * self.constant)] * (self.constant != 0 or not right)
        return f"{' + '.join(left)} = {' + '.join(right + constant)}".replace("+ -", "- ")

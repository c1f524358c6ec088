"""The rules of a table: detection, validation against another table, and joint enforcement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated

import numpy as np
from pydantic import Field

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.rules.base import MAX_VIOLATION_RATE, Rule
from tsgen.tables.rules.bound import TimeBoundRule
from tsgen.tables.rules.constant import ConstantRule
from tsgen.tables.rules.empty import EmptyRule
from tsgen.tables.rules.equations import is_equation, triangularize_equations
from tsgen.tables.rules.formula import FormulaRule
from tsgen.tables.rules.formula_search import find_formulas
from tsgen.tables.rules.functional_dependency import FunctionalDependencyRule
from tsgen.tables.rules.intervals import find_disjoint_intervals, find_interval_orders
from tsgen.tables.rules.optional import OptionalRule
from tsgen.tables.rules.order import OrderRule, find_resting_bounds
from tsgen.tables.rules.parser import parse_rules
from tsgen.tables.rules.series_end import find_end_orders, find_open_ends
from tsgen.tables.rules.series_total import SeriesTotalRule
from tsgen.tables.rules.sums import SumRule
from tsgen.tables.rules.terminal_state import TerminalStateRule
from tsgen.tables.rules.transition import TransitionRule
from tsgen.tables.table import Table, log
from tsgen.tables.value_store import ValueStore

AnyRule = Annotated[
    TimeBoundRule
    | TerminalStateRule
    | TransitionRule
    | FunctionalDependencyRule
    | ConstantRule
    | OptionalRule
    | EmptyRule
    | SeriesTotalRule
    | SumRule
    | FormulaRule
    | OrderRule,
    Field(discriminator="kind"),
]
FINDERS: list[Callable[[ValueStore, Sequence[Rule]], Sequence[Rule]]] = [
    *(EmptyRule.find, OptionalRule.find, TimeBoundRule.find, find_open_ends, TerminalStateRule.find),
    *(FunctionalDependencyRule.find, TransitionRule.find, SumRule.find, find_formulas, SeriesTotalRule.find),
    *(ConstantRule.find, OrderRule.find, find_interval_orders, find_disjoint_intervals, find_resting_bounds),
    find_end_orders,
]
# Drop rows first, then fix labels, then adjust numbers to match.
ENFORCEMENT_ORDER = [
    *("bound", "ending", "transition", "determines", "constant", "optional", "empty"),
    *("total", "sum", "formula", "order"),
]
ROW_KINDS = "determines", "constant", "sum", "formula", "order"
INTERIOR_ROUNDS, MAX_ROUNDS, MAX_DEDUCTION_ROUNDS = 6, 30, 3


def parse_declared_rules(options: TableOptions, store: ValueStore, normalized: NormalizedTable) -> list[Rule]:
    rules, table = [], normalized.table
    for text in () if isinstance(options.rules, bool) else options.rules:
        for rule in parse_rules(text, store):
            applicable, violated = rule.check(store)
            if violated.sum() > rule.has_exceptions * 2 * MAX_VIOLATION_RATE * applicable.sum():
                raise TsgenError(
                    f"{table.name} breaks the rule '{text}' in {violated.sum():,} rows, first in row "
                    f"{table.get_line_number(normalized.source_row_indices[np.flatnonzero(violated)].min())}. Correct them, or leave the rule out."
                )
            rules.append(rule)
    return rules


def find_rules(store: ValueStore, declared: Sequence[Rule]) -> list[Rule]:
    rules = list(declared)
    covered = {_get_signature(rule) for rule in declared}
    for find in FINDERS:
        Ruleset.from_rules(rules).mark_inapplicable(store)
        rules += [
            rule.model_copy(update={"has_exceptions": not rule.is_satisfied(store, tolerance=0)})
            for rule in find(store, rules)
            if _get_signature(rule) not in covered
        ]
    return rules


def _get_signature(rule: Rule) -> tuple[str, frozenset[str], bool]:
    """A declared rule replaces a detected one with the same signature. A floor does not replace a ceiling."""
    return rule.kind, frozenset(rule.column_names), isinstance(getattr(rule, "low", None), float)


@dataclass(frozen=True)
class Ruleset:
    """Rules, each paired with a mask of the rows that it applies to (None for all rows)."""

    scopes: Sequence[tuple[Rule, Array | None]]
    fill_all: bool = False  # whether the cells that do not apply are filled too

    @classmethod
    def from_rules(cls, rules: Sequence[Rule]) -> Ruleset:
        return cls([]).with_rules(rules)

    def with_rules(self, rules: Sequence[Rule]) -> Ruleset:
        scopes = [*self.scopes, *((rule, None) for rule in rules)]
        return Ruleset(sorted(scopes, key=lambda pair: ENFORCEMENT_ORDER.index(pair[0].kind)))

    def drop_violated_rules(self, store: ValueStore, table: Table) -> Ruleset:
        """Drop the rules that `table` violates. With `past_only`, a rule applies until it is contradicted."""
        scopes: list[tuple[Rule, Array | None]] = []
        self.mark_inapplicable(store)
        for rule, _ in self.scopes:
            applicable, violated = rule.check(store)
            tolerance, scope = 2 * MAX_VIOLATION_RATE, None
            if store.past_only:
                unique_ticks, tick_indices = np.unique(store.rows.ticks, return_inverse=True)
                # At the start, tolerate as many violations as in 100 rows.
                allowed = tolerance * np.maximum(np.bincount(tick_indices, applicable).cumsum(), 100)
                contradicted = np.bincount(tick_indices, violated).cumsum() > allowed
                scope = (
                    store.rows.ticks <= unique_ticks[contradicted.argmax()] if contradicted.any() else None
                )
            if scope is not None or (not store.past_only and violated.sum() > tolerance * applicable.sum()):
                log.warning(
                    f"{table.name} contradicts the rule that {rule.format_description(store.columns)}, in {violated.sum():,} of "
                    f"{applicable.sum():,} rows. It is dropped{' from then on' * store.past_only}."
                )
                if scope is None:
                    continue
            scopes.append((rule, scope))
        return Ruleset(scopes)

    def deduce_values(self, store: ValueStore) -> None:
        all_rows = np.ones(len(store.rows), bool)
        self.mark_inapplicable(store)
        for _ in range(min(MAX_DEDUCTION_ROUNDS, len(self.scopes))):
            for rule, scope in self.scopes:
                rule.deduce_values(store, all_rows if scope is None else scope)

    def drop_emptiness_rules(self) -> Ruleset:
        return Ruleset(
            [pair for pair in self.scopes if not isinstance(pair[0], EmptyRule | OptionalRule)], fill_all=True
        )

    def mark_inapplicable(self, store: ValueStore) -> None:
        """Set `store.inapplicable`. The second pass ignores the states of cells that do not apply themselves."""
        eventless_masks = {
            name: missing & ~store.rows.has_time
            for name, missing in store.missing.items()
            if store.rows.eventless is not None and not store.is_static(name)
        }
        store.inapplicable = {}
        for _ in range(2):
            masks = dict(eventless_masks)
            for rule, scope in self.scopes:
                for name, mask in rule.find_inapplicable(store).items():
                    mask = mask & store.missing.get(name, True) & (True if scope is None else scope)
                    masks[name] = masks.get(name, False) | mask
            store.inapplicable = masks

    def _clear_inapplicable(self, store: ValueStore) -> None:
        """Set the cells that do not apply to NaN, and restore those that apply since a state has changed."""
        for name, values in store.hidden.items():
            store.values[name] = np.where(store.inapplicable[name], values, store[name])
        self.mark_inapplicable(store)
        store.hidden = {name: store[name] for name in store.inapplicable}
        for name, mask in store.inapplicable.items():
            store.values[name] = np.where(mask, np.nan, store[name])

    def enforce(self, store: ValueStore) -> None:
        """Iterate to a fixed point, since enforcing one rule may violate another."""
        self._clear_inapplicable(store)
        self._iterate_rounds(store)
        if store.sampling:
            self._replace_violating_rows(store)

    def _iterate_rounds(self, store: ValueStore) -> None:
        scopes = list(self.scopes)
        if has_formulas := any(rule.kind == "formula" for rule, _ in scopes):
            coupled, ordered = triangularize_equations([rule for rule, _ in scopes])
            scopes_by_id = {id(rule): (rule, scope) for rule, scope in scopes}
            equations = iter([*coupled, *ordered])
            scopes = [scopes_by_id[id(next(equations) if is_equation(rule) else rule)] for rule, _ in scopes]
        round_index = 0
        while round_index < MAX_ROUNDS:
            changed, solved_names = False, set[str]()
            for rule, scope in scopes:
                fixed = store.fixed
                # At first an equation leaves the columns of the earlier ones alone.
                if has_formulas and is_equation(rule) and round_index < INTERIOR_ROUNDS:
                    store.fixed = fixed | dict.fromkeys(solved_names, np.ones(len(store.rows), bool))
                    solved_names.update(rule.column_names)
                changed |= self._enforce_rule(rule, scope, store, round_index)
                store.fixed = fixed
            if not changed and (not has_formulas or round_index >= INTERIOR_ROUNDS):
                return
            round_index = round_index + 1 if changed else INTERIOR_ROUNDS

    def _replace_violating_rows(self, store: ValueStore) -> None:
        """As a last resort in a sample, copy a valid row of the series, and then empty a cell of each violation."""
        rules = [rule for rule, _ in self.scopes if rule.kind in ROW_KINDS]
        if not (violated := np.any([rule.check(store)[1] for rule in rules], 0)).any():
            return
        earlier = store.rows.find_previous(~violated)
        donors = np.where(earlier < 0, store.rows.find_next(~violated), earlier)
        rows = np.flatnonzero(violated & (donors >= 0))
        for name in {name for rule in rules for name in rule.column_names} & store.free.keys():
            if store.columns[name].scale != "date":
                store[name][rows] = store[name][donors[rows]]
        self._iterate_rounds(store)
        for rule in rules:
            if names := [name for name in rule.column_names if name in store.free]:
                for name in [name for name in names if not store.is_static(name)][-1:] or names[-1:]:
                    store[name][rule.check(store)[1]] = np.nan

    def _enforce_rule(self, rule: Rule, scope: Array | None, store: ValueStore, round_index: int) -> bool:
        """Return whether any value changed."""
        names = [name for name in rule.column_names if name in store.free]
        rows = np.ones(len(store.rows), bool) if scope is None else scope
        previous_values = [store[name].copy() for name in names]
        if not round_index:
            rule.adjust_estimates(store, rows)
        violated = rule.check(store)[1] & rows
        if not (store.may_shorten or rule.spans_rows):
            violated &= np.any([store.free[name] for name in names], 0)
        if round_index and not violated.any():
            return False
        rule.enforce(store, violated, allow_boundary=round_index >= INTERIOR_ROUNDS)
        if all(
            np.array_equal(store[n], x, equal_nan=True) for n, x in zip(names, previous_values, strict=True)
        ):
            return False
        self._clear_inapplicable(store)
        return True

    def get_deduction_error(self, name: str, store: ValueStore) -> Array | float:
        errors = (
            rule.get_deduction_error(name, store) for rule, _ in self.scopes if name in rule.column_names
        )
        return reduce(np.maximum, errors, 0.0)

    def clip_interval(self, name: str, low: Array, high: Array, known: ValueStore) -> tuple[Array, Array]:
        """Clip the interval (`low`, `high`) to the limits that the `known` cells imply."""
        for rule, scope in ((rule, scope) for rule, scope in self.scopes if name in rule.column_names):
            lower_limit, upper_limit = (
                np.where(True if scope is None else scope, x, np.nan) for x in rule.get_limits(name, known)
            )
            low, high = (np.fmin(np.fmax(bound, lower_limit), upper_limit) for bound in (low, high))
        return low, high

"""Transitions that never occur between the states of a column, e.g. in alternating events."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import (
    MAX_VIOLATION_RATE,
    Rule,
    compute_min_evidence,
    get_rule_columns,
    sample_row_blocks,
)
from tsgen.tables.rules.empty import list_states
from tsgen.tables.rules.event_hours import fit_event_hours, move_into_hours
from tsgen.tables.rules.syntax import format_literal, quote
from tsgen.tables.value_store import ValueStore

SCREENING_ROWS = 20_000
MAX_STATES, MAX_NUMERIC_STATES = 24, 6
FORBIDDEN_COST = 1e6  # a changed cell costs about 1


class TransitionRule(Rule, frozen=True):
    kind: Literal["transition"] = "transition"
    column: str
    states: list[float]
    fractions: list[float]  # of the rows in each state
    allowed: list[list[bool]]  # by previous state and next state; the last row is for the start of a series
    hours: list[list[float]]  # see `fit_event_hours`

    spans_rows: ClassVar[bool] = True

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        if store.is_long_format:  # adjacent rows are not adjacent readings
            return []
        sample, rules = store.select_rows(sample_row_blocks(store, SCREENING_ROWS)), []
        columns = [c for c in get_rule_columns(store) if not c.static and c.kind in ("category", "number")]
        dependents = {
            name for rule in existing if rule.kind == "determines" for name in rule.column_names[1:]
        }
        for column in (column for column in columns if column.name not in dependents):
            name, max_count = column.name, MAX_STATES if column.level_count else MAX_NUMERIC_STATES
            if len(pd.unique(sample[name][:200])) > max_count + 1:
                continue
            states = np.unique(sample[name][np.isfinite(sample[name])])
            if (
                not 1 < len(states) <= max_count
                or not _find_forbidden(name, states, sample, len(columns)).any()
            ):
                continue
            states = list_states(name, store)
            if (forbidden := _find_forbidden(name, states, store, len(columns))).any():
                rules.append(cls.from_matrix(name, states, ~forbidden, store))
        return [rule for rule in rules if rule.is_satisfied(store)]

    @classmethod
    def from_matrix(cls, name: str, states: Array, allowed: Array, store: ValueStore) -> Self:
        fractions = [round(float((store[name] == state).mean()), 4) for state in states]
        return cls(
            column=name,
            states=states.tolist(),
            fractions=fractions,
            allowed=allowed.tolist(),
            hours=fit_event_hours(name, states, store),
        )

    @property
    def column_names(self) -> list[str]:
        return [self.column]

    def _get_costs(self) -> Array:
        """Return the cost of each transition. Index -1 is an unknown state, which may follow and precede any."""
        return np.pad(FORBIDDEN_COST * ~np.array(self.allowed), (0, 1))

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        previous, codes = _encode_transitions(self.column, np.array(self.states), store)
        return (previous >= 0) & (codes >= 0), self._get_costs()[previous, codes] > 0

    def adjust_estimates(self, store: ValueStore, rows: Array) -> None:
        if store.sampling and any(self.hours):
            self.enforce(store, self.check(store)[1], False)
            move_into_hours(pd.Index(self.states).get_indexer(store[self.column]), self.hours, store)

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Change the fewest free cells, by the Viterbi algorithm on each run of them. `past_only` is greedy."""
        rows, state_count, costs = store.rows, len(self.states), self._get_costs()
        previous, codes = _encode_transitions(self.column, np.array(self.states), store)
        free = store.get_mutable_mask(self.column) & (codes >= 0)
        has_next = np.r_[rows.row_positions[1:] > 0, False]
        continues = free & has_next & np.roll(free, -1)
        starts, ends = np.flatnonzero(free & ~np.roll(continues, 1)), np.flatnonzero(free & ~continues)
        violation_counts = np.r_[0, violated.cumsum()]
        is_broken = (
            violation_counts[ends + 1 + (has_next[ends] & (not store.past_only))] > violation_counts[starts]
        )
        starts, ends = starts[is_broken], ends[is_broken]
        lengths, next_codes = ends - starts + 1, np.where(has_next[ends], np.roll(codes, -1)[ends], -1)
        change_costs = (1 - np.eye(state_count)) * (1 - 0.1 * np.array(self.fractions))
        # For each position in a run, the minimum cost from there to the run's end, by state.
        remaining, later = [], costs[:state_count, next_codes].T
        for position in reversed(range(lengths.max(initial=0))):
            active = lengths > position
            remaining.append(
                change_costs[codes[starts[active] + position]] + later[active] * (not store.past_only)
            )
            later[active] = (costs[:state_count, :state_count] + remaining[-1][:, None]).min(2)
        chosen = previous[starts]
        for position, remaining_costs in enumerate(reversed(remaining)):
            active = lengths > position
            chosen[active] = (costs[chosen[active], :state_count] + remaining_costs).argmin(1)
            store[self.column][starts[active] + position] = np.array(self.states)[chosen[active]]

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        labels = [format_literal(columns[self.column], state) for state in self.states]
        clauses = []
        for label, allowed in zip([*labels, "start"], np.array(self.allowed), strict=True):
            if not allowed.all():
                is_negated = allowed.sum() > max(2, (~allowed).sum())
                listed = ", ".join(np.array(labels)[allowed != is_negated])
                clauses.append(f"from {label} to {'any but ' * int(is_negated)}{listed}")
        return f"{quote(self.column)} goes {'; '.join(clauses)}"


def _encode_transitions(name: str, states: Array, store: ValueStore) -> tuple[Array, Array]:
    """Return the state index of the previous row and of each row: -1 if unknown, and `len(states)` at a start."""
    codes = pd.Index(states).get_indexer(store[name])
    return np.where(store.rows.row_positions > 0, np.roll(codes, 1), len(states)), codes


def _find_forbidden(name: str, states: Array, store: ValueStore, column_count: int) -> Array:
    """Return a mask of the transitions that are absent, though their states are frequent enough for them.

    A slow process also never jumps between distant states. So at least one absence needs stronger evidence: a
    state that never lasts, or a transition whose reverse is common.
    """
    previous, codes = _encode_transitions(name, states, store)
    count, is_known = len(states), (previous >= 0) & (codes >= 0)
    counts = np.bincount((previous * count + codes)[is_known], minlength=(count + 1) * count).reshape(
        -1, count
    )
    changes = counts[:count] * (1 - np.eye(count))
    entries = changes.sum(0)
    # A row that leaves its state enters another in proportion to how often that one is entered.
    expected = np.outer(changes.sum(1), entries) / (entries.sum() - entries).clip(min=1)[:, None]
    np.fill_diagonal(expected, counts[:count].sum(1) * counts[:count].sum(0) / max(counts[:count].sum(), 1))
    expected = np.vstack([expected, counts[count].sum() * counts.sum(0) / max(counts.sum(), 1)])
    min_evidence = compute_min_evidence(column_count * count**2)
    forbidden = (counts <= MAX_VIOLATION_RATE * expected) & (expected >= min_evidence)
    is_decisive = np.eye(count, dtype=bool) | (changes.T * np.log(2) >= min_evidence)
    return forbidden & (forbidden[:count] & is_decisive).any() & ~forbidden.all(1, keepdims=True)

"""Terminal states, such as a death or a cancellation, which occur only in the last row of a series."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.privacy.thresholds import MIN_GROUP_SIZE
from tsgen.tables.columns.base import Column
from tsgen.tables.row_index import take_or_nan
from tsgen.tables.rules.base import MAX_VIOLATION_RATE, Rule, compute_min_evidence, get_rule_columns
from tsgen.tables.rules.syntax import format_literal, quote
from tsgen.tables.value_store import ValueStore

MAX_STATES = 32


class TerminalStateRule(Rule, frozen=True):
    kind: Literal["ending"] = "ending"
    column: str
    states: list[float]
    modal_state: float  # most frequent non-terminal state

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        rows, rules = store.rows, []
        columns = (
            [column for column in get_rule_columns(store) if not column.static]
            if rows.series_count >= MIN_GROUP_SIZE
            else []
        )
        for column in columns:
            values = store[column.name]
            last_values = values[rows.last_rows]
            states, last_row_counts = np.unique(last_values[np.isfinite(last_values)], return_counts=True)
            if not 0 < len(states) <= (column.level_count or MAX_STATES):
                continue
            levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
            total_counts = counts[levels.searchsorted(states)]
            # Under the null hypothesis, a state is in a last row with the overall frequency of last rows.
            evidence = last_row_counts * -np.log(last_row_counts.sum() / counts.sum())
            is_terminal = (total_counts - last_row_counts <= MAX_VIOLATION_RATE * total_counts) & (
                last_row_counts >= MIN_GROUP_SIZE
            )
            is_terminal &= evidence >= compute_min_evidence(len(columns) * len(states))
            if is_terminal.any():
                rules.append(cls.from_states(column.name, states[is_terminal].tolist(), store))
        return rules

    @classmethod
    def from_states(cls, name: str, states: Sequence[float], store: ValueStore) -> Self:
        values = store[name]
        levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        mode = levels[np.where(np.isin(levels, states), 0, counts).argmax()]
        return cls(column=name, states=sorted(states), modal_state=float(mode))

    @property
    def column_names(self) -> list[str]:
        return [self.column]

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        is_terminal = np.isin(store[self.column], self.states)
        violated = is_terminal.copy()
        # With `past_only` it is unknown whether a row is the last, so never impute a terminal state.
        violated[store.rows.last_rows] &= (
            store.past_only & store.get_mutable_mask(self.column)[store.rows.last_rows]
        )
        return is_terminal, violated

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Replace a premature terminal state by the preceding state. In a sample, move it to the last row."""
        values, rows = store[self.column], store.rows
        premature = violated & store.get_mutable_mask(self.column)
        if store.sampling:
            terminal_values = take_or_nan(values, rows.find_previous(premature)[rows.last_rows])
            moved = np.isfinite(terminal_values) & ~np.isin(values[rows.last_rows], self.states)
            values[rows.last_rows[moved]] = terminal_values[moved]
        last_nonterminal = rows.find_previous(np.isfinite(values) & ~np.isin(values, self.states))
        values[premature] = np.nan_to_num(take_or_nan(values, last_nonterminal), nan=self.modal_state)[
            premature
        ]

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        states = ", ".join(format_literal(columns[self.column], state) for state in self.states)
        return f"a series ends when {quote(self.column)} = {states}"

    def format_description(self, columns: Mapping[str, Column]) -> str:
        return f"a series ends when {self.column} is {' or '.join(map(columns[self.column].format_value, self.states))}"

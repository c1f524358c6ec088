"""A column is constant at certain times of the day or week, or in some state of another column."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import MAX_VIOLATION_RATE, Rule, compute_fisher_evidence, compute_min_evidence
from tsgen.tables.rules.lookup import TIME_OF_DAY, WEEKDAY, LookupRule, StateCounts, iter_candidate_pairs
from tsgen.tables.rules.syntax import format_literal, quote
from tsgen.tables.value_store import ValueStore

MIN_RUNS, MIN_CHANGES = 4, 6
MAX_RULES = 300


class ConstantRule(LookupRule, frozen=True):
    kind: Literal["constant"] = "constant"

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        rules: list[Self] = []
        covered = [
            set(rule.column_names)
            for rule in existing
            if rule.kind in ("bound", "ending", "determines", "constant", "sum", "formula")
        ]
        # The sequence of a column's states takes precedence over its usual times: both cannot always hold.
        sequenced = {rule.column_names[0] for rule in existing if rule.kind == "transition"}
        for stats, pair_count in iter_candidate_pairs(store, all_states=False):
            is_time_state = stats.source in (TIME_OF_DAY, WEEKDAY)
            if (
                stats.change_count < MIN_CHANGES
                or (is_time_state and stats.target in sequenced)
                or any({stats.source, stats.target} <= names for names in covered)
            ):
                continue
            # Use a stricter tolerance: dawn shifts with the seasons, so an hour that is only nearly always
            # constant must not qualify.
            is_constant = (
                (stats.mismatch_counts <= MAX_VIOLATION_RATE / 4 * stats.row_counts)
                & (stats.run_counts >= MIN_RUNS)
                & stats.select_public_states(store)
            )
            is_constant &= _compute_evidence(stats, is_constant) >= compute_min_evidence(
                pair_count * len(stats.states)
            )
            values = dict(np.c_[stats.states, stats.modes][is_constant].tolist())
            if (
                values
                and len(rules) < MAX_RULES
                and (rule := cls.from_values(stats, values, store)).is_satisfied(store)
            ):
                rules.append(rule)
                covered += [] if is_time_state else [set(rule.column_names)]
        return rules

    @classmethod
    def from_values(cls, stats: StateCounts, values: Mapping[float, float], store: ValueStore) -> Self:
        """`values` maps states to the target's constant. Other common states are kept as alternatives."""
        is_other = (stats.holder_counts >= store.min_group_size) & ~np.isin(stats.states, list(values))
        is_common = is_other & (stats.run_counts >= MIN_RUNS)
        states = sorted({*values, *stats.states[is_common if is_common.any() else is_other].tolist()})
        fractions = dict(np.c_[stats.states, stats.fractions].tolist())
        return cls(
            source=stats.source,
            states=states,
            fractions=[fractions.get(state, 1e-4) for state in states],
            targets={stats.target: [values.get(state) for state in states]},
            any_amount=stats.any_amount,
        )

    def deduce_values(self, store: ValueStore, rows: Array) -> None:
        """Deduce only for time-based states, whose value is part of the column's normal pattern.

        For other states (such as an outage) the constant says little about adjacent rows, yet would bias a
        model's estimates of them. It is therefore applied after the model.
        """
        if self.source in (TIME_OF_DAY, WEEKDAY):
            super().deduce_values(store, rows)

    def _format_cases(
        self, columns: Mapping[str, Column], format_value: Callable[[Column, float], str]
    ) -> list[tuple[str, str]]:
        """Return each constant and its list of states, as text."""
        ((name, values),) = self.targets.items()
        labels_by_value: dict[float, list[str]] = {}
        for value, run in groupby(zip(values, self.states, strict=True), key=lambda pair: pair[0]):
            labels = [self.format_state(state, columns, format_value) for _, state in run]
            if value is not None:
                is_range = self.source in (TIME_OF_DAY, WEEKDAY) and len(labels) > 2
                labels_by_value.setdefault(value, []).extend(
                    [f"{labels[0]} to {labels[-1]}"] if is_range else labels
                )
        return [(format_value(columns[name], x), ", ".join(labels)) for x, labels in labels_by_value.items()]

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        source = self.source if self.source in (TIME_OF_DAY, WEEKDAY) else quote(self.source)
        cases = (f"{x} when {source} = {states}" for x, states in self._format_cases(columns, format_literal))
        return f"{quote(*self.targets)} = {'; '.join(cases)}"

    def format_description(self, columns: Mapping[str, Column]) -> str:
        when = {TIME_OF_DAY: "at", WEEKDAY: "on"}.get(self.source, f"when {self.source} is")
        parts = [f"{x} {when} {states}" for x, states in self._format_cases(columns, Column.format_value)]
        return f"{self.column_names[-1]} is {'; '.join(parts[:3])}" + "; and so on" * (len(parts) > 3)


def _compute_evidence(stats: StateCounts, is_constant: Array) -> Array:
    """Fisher's exact test of each state against the others, excluding those constant at the same value."""
    same_constant = is_constant[:, None] & (stats.modes[:, None] == stats.modes) | np.eye(
        len(is_constant), dtype=bool
    )
    counts = np.stack([stats.row_counts, stats.run_counts])
    others = counts.sum(1, keepdims=True) - counts @ same_constant
    fraction = ((stats.mode_totals - counts @ same_constant).clip(min=0) / others.clip(min=1)).max(0)
    return compute_fisher_evidence(stats.run_counts, others[1], fraction)

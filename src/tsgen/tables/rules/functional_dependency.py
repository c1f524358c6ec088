"""One column determines others, e.g. city -> country, or a code -> its label or dummy variables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np

from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import MAX_VIOLATION_RATE, Rule, compute_min_evidence
from tsgen.tables.rules.lookup import LookupRule, StateCounts, iter_candidate_pairs
from tsgen.tables.rules.syntax import quote, quote_all
from tsgen.tables.value_store import ValueStore

MIN_CHANGES = 6


class FunctionalDependencyRule(LookupRule, frozen=True):
    kind: Literal["determines"] = "determines"

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        found = defaultdict(list)
        for stats, pair_count in iter_candidate_pairs(store, all_states=True):
            probabilities = (stats.mode_totals / [[stats.row_counts.sum()], [stats.run_counts.sum()]]).max(0)
            # The first run of a state is unconstrained. Under the null hypothesis, each later run matches it
            # with `probabilities`.
            evidence = -(
                (stats.run_counts - 1) * np.log(probabilities)
            ).sum() - stats.mismatch_counts.sum() * np.log(stats.row_counts.sum())
            is_consistent = (
                stats.mismatch_counts.sum() <= MAX_VIOLATION_RATE * stats.row_counts.sum()
                and (stats.mismatch_counts <= stats.row_counts / 4).all()
            )
            if (
                is_consistent
                and evidence >= compute_min_evidence(pair_count)
                and stats.change_count >= MIN_CHANGES
                and len(set(stats.modes)) > 1
            ):
                found[stats.source].append(stats)
        rules: list[Self] = []
        # Take the source with the most states first: its targets need no rule from a coarser source.
        for group in sorted(found.values(), key=lambda group: -len(group[0].states)):
            source = group[0].source
            covered = {name for rule in rules if source in rule.targets for name in rule.column_names}
            if group := [stats for stats in group if stats.target not in covered]:
                rules.append(cls.from_counts(group, store))
        return [rule for rule in rules if rule.states and rule.is_satisfied(store)]

    @classmethod
    def from_counts(cls, group: Sequence[StateCounts], store: ValueStore) -> Self:
        most_complete = max(group, key=lambda stats: stats.row_counts.sum())
        is_public = most_complete.select_public_states(store)
        states = most_complete.states[is_public].tolist()
        values = {
            stats.target: dict(
                np.c_[stats.states, stats.modes][stats.mode_holder_counts >= store.min_group_size].tolist()
            )
            for stats in group
        }
        return cls(
            source=most_complete.source,
            states=states,
            fractions=most_complete.fractions[is_public].tolist(),
            targets={name: [known.get(state) for state in states] for name, known in values.items()},
        )

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        return f"{quote(self.source)} -> {quote_all(self.targets)}"

    def format_description(self, columns: Mapping[str, Column]) -> str:
        return f"{self.source} determines {', '.join(self.targets)}"

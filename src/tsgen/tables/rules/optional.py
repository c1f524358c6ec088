"""A column whose emptiness is a state, e.g. the name of a repeating form, or a debit beside a credit."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.thresholds import is_cohort
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import MAX_VIOLATION_RATE, Rule, compute_min_evidence
from tsgen.tables.rules.gap_evidence import (
    FLAG_NAME_PATTERN,
    GapSample,
    get_gappy_names,
    is_recorded_once,
    sample_screening_rows,
)
from tsgen.tables.rules.syntax import quote, quote_all
from tsgen.tables.value_store import ValueStore

MIN_COVERAGE = 0.6  # fraction of the source's empty rows in which an alternative has a value
MIN_EXPECTED_OVERLAP = 3  # rows with both values, if the columns' gaps were independent
MAX_AUTOCORRELATION = 0.5  # above this, a column is a signal that also exists between its readings
MAX_HISTORY_ROWS = 100


class OptionalRule(Rule, frozen=True):
    """Where the source and all of its companions are empty, they stay empty."""

    kind: Literal["optional"] = "optional"
    source: str
    companions: list[str] = []  # empty where the source is empty
    alternatives: list[str] = []  # empty where the source has a value

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        """Find columns that exclude each other. An outage empties columns together, never in turn."""
        names = [name for name in get_gappy_names(store) if not is_recorded_once(name, store)]
        if store.is_long_format or len(names) < 2:  # in long format, each variable has its own times
            return []
        rows = sample_screening_rows(store)
        present = np.stack([~store.missing[name][rows] for name in names], 1).astype(np.float32)
        counts, overlaps = present.sum(0), present.T @ present
        expected = np.outer(counts, counts) / len(rows)
        is_exclusive = (overlaps <= MAX_VIOLATION_RATE * expected) & (expected >= MIN_EXPECTED_OVERLAP)
        rules: list[Self] = []
        covered = {name for rule in existing if isinstance(rule, cls) for name in rule.column_names}
        for index in np.lexsort((-counts, [not store.columns[name].level_count for name in names])):
            source, column = names[index], store.columns[names[index]]
            if source in covered or not column.channel_names or FLAG_NAME_PATTERN.search(source):
                continue
            alternatives = [
                names[other]
                for other in np.flatnonzero(is_exclusive[index])
                if _excludes_column(source, names[other], len(names) ** 2, store)
            ]
            if not alternatives:
                continue
            has_alternative = ~np.all([store.missing[name] for name in alternatives], 0)
            is_gap = store.missing[source] & ~store.get_inapplicable_mask(source)
            if (has_alternative & is_gap).sum() <= MIN_COVERAGE * is_gap.sum() or _is_interleaved(
                source, alternatives, store
            ):
                continue
            is_companion = is_exclusive[[names.index(name) for name in alternatives]].all(0)
            companions = [name for name in np.array(names)[is_companion].tolist() if name != source]
            if (rule := cls(source=source, companions=companions, alternatives=alternatives)).is_satisfied(
                store
            ):
                rules.append(rule)
                covered |= {source, *companions, *alternatives[: len(alternatives) == 1]}
        return rules

    @property
    def column_names(self) -> list[str]:
        return [self.source, *self.companions, *self.alternatives]

    def find_inapplicable(self, store: ValueStore) -> dict[str, Array]:
        group = [self.source, *self.companions]
        if store.sampling:
            is_empty = np.isnan(store[self.source])
        else:
            all_rows = np.ones(len(store.rows), bool)
            missing = {name: store.missing.get(name, all_rows) for name in self.column_names}
            has_alternative = ~np.all([all_rows, *(missing[name] for name in self.alternatives)], 0)
            is_empty = np.all([missing[name] for name in group], 0) | (missing[self.source] & has_alternative)
        return dict.fromkeys(group, is_empty) | dict.fromkeys(self.alternatives, ~is_empty)

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        is_present = ~store.mask_empty_cells(self.source)
        is_exclusive = np.all([store.mask_empty_cells(name) for name in self.alternatives], 0)
        return is_present, is_present & ~is_exclusive

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """The cells of `find_inapplicable` are empty already, and no other cell may change."""

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        clauses = [
            f"{quote_all(names)} {'is' if len(names) == 1 else 'are'} empty when {quote(self.source)} is {state}"
            for names, state in ((self.companions, "empty"), (self.alternatives, "present"))
            if names
        ]
        return "; ".join(clauses) or f"{quote(self.source)} may be empty"


def _excludes_column(source: str, target: str, pair_count: int, store: ValueStore) -> bool:
    sample = GapSample.from_store(target, store, ~store.get_inapplicable_mask(target))
    is_present = ~store.missing[source][sample.rows]
    return sample.compute_evidence(is_present, ~is_present) >= compute_min_evidence(pair_count)


def _is_interleaved(source: str, alternatives: Sequence[str], store: ValueStore) -> bool:
    """Whether the columns are signals that are read at different times, so that their gaps are to be filled."""
    rows = store.rows
    if (
        store.columns[source].level_count
        and is_cohort(rows.series_count)
        and np.median(rows.lengths) < MAX_HISTORY_ROWS
    ):
        return False
    for name in (source, *alternatives):
        ranks = pd.Series(store[name][~store.missing[name]][:50_000]).rank()
        if ranks.nunique() > 1 and ranks.autocorr() > MAX_AUTOCORRELATION:
            return True
    return False

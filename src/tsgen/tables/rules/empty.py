"""Cells that do not apply in some states of another column, e.g. a partner bank in a cash transaction."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.thresholds import count_holders, is_cohort
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import (
    MAX_VIOLATION_RATE,
    Rule,
    compute_min_evidence,
    get_rule_columns,
    mark_run_starts,
)
from tsgen.tables.rules.gap_evidence import (
    FLAG_LABEL_PATTERN,
    FLAG_NAME_PATTERN,
    GapSample,
    get_gappy_names,
    is_recorded_once,
    sample_screening_rows,
)
from tsgen.tables.rules.lookup import MAX_NUMERIC_STATES
from tsgen.tables.rules.syntax import format_literal, quote, quote_all
from tsgen.tables.value_store import ValueStore

MIN_STATE_EVIDENCE = 3.0  # for a state to be tested jointly with the others
MIN_SCREENING_GAPS = 3
MIN_LIKELIHOOD_RATIO = 0.25  # to the best state, for a model's point estimate of the state to be kept


class EmptyRule(Rule, frozen=True):
    kind: Literal["empty"] = "empty"
    source: str
    any_amount: bool  # the two states are zero and nonzero
    states: list[float]
    fractions: list[float]  # of the rows in each state
    targets: dict[str, list[float]]  # the states in which each target does not apply
    missing_rates: list[float]  # of each target where it applies

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        """Explain each column's gaps by the source that covers the most rows, and the rest by the next."""
        found: dict[str, dict[str, list[float]]] = defaultdict(dict)
        for target, sources, pair_count in _iter_candidates(store):
            unexplained = ~store.get_inapplicable_mask(target)
            for source in sources:
                values = _get_states(source, has_amounts(source, store), store)
                sample = GapSample.from_store(target, store, unexplained & np.isfinite(values))
                states = _select_empty_states(source, values[sample.rows], sample, pair_count, store)
                in_states = np.isin(values, states)
                if states and (~store.missing[target][in_states]).mean() <= MAX_VIOLATION_RATE:
                    found[source][target] = states
                    unexplained = unexplained & ~in_states
        rules = (cls.from_targets(source, targets, store) for source, targets in found.items())
        return [rule for rule in rules if not rule._is_outage(store)]

    @classmethod
    def from_targets(cls, source: str, targets: Mapping[str, Sequence[float]], store: ValueStore) -> Self:
        any_amount = has_amounts(source, store)
        values = _get_states(source, any_amount, store)
        states = np.union1d(list_states(source, store), np.concatenate(list(targets.values())))
        counts = np.bincount(pd.Index(states).get_indexer(values) + 1, minlength=len(states) + 1)[1:]
        names = [name for name in store.columns if name in targets]
        applicable = (np.isfinite(values) & ~np.isin(values, targets[name]) for name in names)
        return cls(
            source=source,
            any_amount=any_amount,
            states=states.tolist(),
            fractions=((counts / max(counts.sum(), 1)).round(4) + 1e-4).tolist(),
            targets={name: sorted(set(targets[name])) for name in names},
            missing_rates=[
                round((store.mask_empty_cells(name)[rows].sum() + 1) / (rows.sum() + 2), 4) + 1e-4
                for name, rows in zip(names, applicable, strict=True)
            ],
        )

    def _is_outage(self, store: ValueStore) -> bool:
        """Whether one set of states empties every measurement, as an outage or a missed visit does."""
        measurements = {c.name for c in store.columns.values() if c.channel_names and c.scale} - {self.source}
        return (
            not store.is_static(self.source)
            and measurements == set(self.targets)
            and len(set(map(tuple, self.targets.values()))) == 1
            and (len(measurements) > 1 or not is_cohort(store.rows.series_count))
        )

    @property
    def column_names(self) -> list[str]:
        return [self.source, *self.targets]

    def _tabulate_empty_states(self) -> Array:
        """Return a (targets, states) mask."""
        return np.array([np.isin(self.states, states) for states in self.targets.values()])

    def _get_state_indices(self, store: ValueStore) -> Array:
        return pd.Index(self.states).get_indexer(_get_states(self.source, self.any_amount, store))

    def find_inapplicable(self, store: ValueStore) -> dict[str, Array]:
        indices = np.where(store.get_inapplicable_mask(self.source), -1, self._get_state_indices(store))
        return {
            name: np.r_[is_empty, False][indices]
            for name, is_empty in zip(self.targets, self._tabulate_empty_states(), strict=True)
        }

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        masks = self.find_inapplicable(store)
        violations = [mask & ~store.mask_empty_cells(name) for name, mask in masks.items()]
        return np.any(list(masks.values()), 0), np.any(violations, 0)

    def _compute_likelihoods(self, store: ValueStore, rows: Array) -> Array:
        """Return the (rows, states) likelihood of each row's pattern of gaps, relative to its best state's."""
        missing = np.stack(
            [store.missing.get(name, np.ones(len(store.rows), bool))[rows] for name in self.targets], 1
        )
        # In an outage, an added row or a forecast, the state is missing with the rest, and the gaps say nothing.
        varying_names = (name for name in store.missing if store.columns[name].channel_names)
        is_informative = ~np.all([store.missing[name][rows] for name in varying_names], 0)
        if not store.is_static(self.source):
            is_informative &= ~store.free[self.source][rows - 1] | (store.rows.row_positions[rows] == 0)
        is_empty, rates = self._tabulate_empty_states(), np.array(self.missing_rates).clip(max=0.999)[:, None]
        logs = (missing & is_informative[:, None]) @ np.where(is_empty, 0, np.log(rates))
        logs += ~missing @ np.where(is_empty, -1e6, np.log1p(-rates))
        if store.is_static(self.source) and not store.past_only:
            logs = pd.DataFrame(logs).groupby(store.rows.series_index[rows]).transform("sum").to_numpy()
        return np.exp(logs - logs.max(1, keepdims=True))

    def adjust_estimates(self, store: ValueStore, rows: Array) -> None:
        """Condition the imputed states on the pattern of gaps, which a model does not see."""
        if not store.sampling:
            self.enforce(store, rows, False)

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Accept an imputed state with its relative likelihood, or else choose one from the posterior."""
        indices, is_static = self._get_state_indices(store), store.is_static(self.source)
        rows = np.flatnonzero(violated & store.free[self.source] & (indices >= 0))
        if not len(rows):
            return
        likelihoods = self._compute_likelihoods(store, rows)
        ratios = likelihoods[np.arange(len(rows)), indices[rows]]
        is_rejected = (
            ratios < MIN_LIKELIHOOD_RATIO
            if store.rng is None
            else store.choose_indices(np.c_[ratios, 1 - ratios], rows, is_static) == 1
        )
        rows = rows[is_rejected]
        chosen = store.choose_indices(likelihoods[is_rejected] * self.fractions, rows, is_static)
        column, states = store.columns[self.source], np.array(self.states)[chosen]
        store[self.source][rows] = states * (column.resolution or 1e-6) if self.any_amount else states

    def _format_clauses(self, columns: Mapping[str, Column]) -> list[str]:
        names_by_states = defaultdict(list)
        for name, states in self.targets.items():
            names_by_states[tuple(states)].append(name)
        clauses = []
        for empty_states, names in names_by_states.items():
            others = [state for state in self.states if state not in empty_states]
            is_negated = 0 < len(others) < len(empty_states) + (self.any_amount and others == [0])
            labels = (
                format_literal(columns[self.source], x) for x in (others if is_negated else empty_states)
            )
            clauses.append(
                f"{quote_all(names)} {'is' if len(names) == 1 else 'are'} empty when {quote(self.source)} is "
                f"{'not ' * is_negated}{', '.join(labels)}"
            )
        return clauses

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        return "; ".join(self._format_clauses(columns))


def list_states(source: str, store: ValueStore) -> Array:
    """Return the sorted states of `source` that enough series share for a rule to store them."""
    values = _get_states(source, has_amounts(source, store), store)
    observed = np.isfinite(values)
    codes, states = pd.factorize(values[observed], sort=True)
    is_first = mark_run_starts(codes, series_index := store.rows.series_index[observed])
    return states[count_holders(codes[is_first], series_index[is_first], len(states)) >= store.min_group_size]


def has_amounts(name: str, store: ValueStore) -> bool:
    values = store[name][sample_screening_rows(store)]
    return not store.columns[name].level_count and len(pd.unique(values)) > MAX_NUMERIC_STATES


def _get_states(source: str, any_amount: bool, store: ValueStore, rows: Array | slice = slice(None)) -> Array:
    column, values = store.columns[source], store[source][rows]
    if getattr(column, "has_rare", False):
        return np.where(values == column.level_count - 1, np.nan, values)
    return np.sign(np.abs(values)) if any_amount else values


def _iter_candidates(store: ValueStore) -> Iterator[tuple[str, list[str], int]]:
    """Yield each target, the sources with a state that empties it in a subsample, and the number of pairs."""
    if not (targets := get_gappy_names(store)):
        return
    rows = sample_screening_rows(store)
    missing = np.stack([store.missing[name][rows] for name in targets], 1)
    is_gap_start = missing & (
        mark_run_starts(store.rows.series_index[rows])[:, None] | ~np.roll(missing, 1, 0)
    )
    indicators, surprisals = np.c_[missing, is_gap_start].astype(np.float32), -np.log(missing.mean(0) + 1e-9)
    is_once = np.array([is_recorded_once(name, store) for name in targets])
    candidates, source_count = defaultdict(list), 0
    for column in get_rule_columns(store):
        if column.scale == "date" or FLAG_NAME_PATTERN.search(column.name):
            continue
        any_amount = not column.level_count and len(pd.unique(store[column.name][rows])) > MAX_NUMERIC_STATES
        codes, states = pd.factorize(_get_states(column.name, any_amount, store, rows))
        if len(states) < 2:
            continue
        source_count += 1
        one_hot = (codes == np.arange(len(states))[:, None]).astype(np.float32)
        missing_counts, gap_counts = np.split(one_hot @ indicators, 2, axis=1)
        is_empty = missing_counts >= (1 - 3 * MAX_VIOLATION_RATE) * one_hot.sum(1, keepdims=True)
        covered_counts = (is_empty * missing_counts).sum(0)
        is_candidate = (
            ((is_empty * gap_counts).sum(0) >= MIN_SCREENING_GAPS)
            & (covered_counts * surprisals >= MIN_STATE_EVIDENCE)
            & (column.static | ~is_once)
        )
        for index in np.flatnonzero(is_candidate):
            if targets[index] != column.name:
                candidates[targets[index]].append(
                    (-covered_counts[index], not column.level_count, len(states), column.name)
                )
    for target, ranked in candidates.items():
        yield target, [name for *_, name in sorted(ranked)], source_count * len(targets)


def _select_empty_states(
    source: str, values: Array, sample: GapSample, pair_count: int, store: ValueStore
) -> list[float]:
    """Return the states in which `sample` is empty, if they are jointly significant."""
    codes, states = pd.factorize(values)
    is_empty = np.bincount(codes, ~sample.missing) <= MAX_VIOLATION_RATE * np.bincount(codes)
    others, column = ~is_empty[codes], store.columns[source]
    for index in np.flatnonzero(is_empty):
        in_state = codes == index
        is_empty[index] = (
            mark_run_starts(sample.series_index[in_state]).sum() >= store.min_group_size
            and (column.static or not FLAG_LABEL_PATTERN.fullmatch(column.format_value(states[index])))
            and sample.compute_evidence(in_state, others) >= MIN_STATE_EVIDENCE
        )
    min_evidence = compute_min_evidence(pair_count) + math.log(math.comb(len(states), int(is_empty.sum())))
    return (
        states[is_empty].tolist() if sample.compute_evidence(is_empty[codes], others) >= min_evidence else []
    )

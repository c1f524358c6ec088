"""The base of lookup rules: in certain states of a column or the clock, target columns have one value."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.privacy.thresholds import MIN_GROUP_SIZE, count_holders
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import (
    MAX_VIOLATION_RATE,
    Rule,
    get_rule_columns,
    mark_run_starts,
    sample_row_blocks,
)
from tsgen.tables.value_store import ValueStore

TIME_OF_DAY, WEEKDAY = "(time of day)", "(weekday)"
WEEKDAY_NAMES = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
SLOT_SECONDS = 900
MAX_NUMERIC_STATES = 32
SCREENING_ROWS, TEST_ROWS = 2000, 100_000


class LookupRule(Rule, frozen=True):
    source: str
    states: list[float]
    fractions: list[float]  # fraction of rows in each state
    targets: dict[str, list[float | None]]  # each target's value per state, or None
    any_amount: bool = False  # the two states are zero and nonzero

    @property
    def column_names(self) -> list[str]:
        return [*[self.source] * (self.source not in (TIME_OF_DAY, WEEKDAY)), *self.targets]

    def _get_state_indices(self, store: ValueStore) -> Array:
        """Return each row's index in `states`, or -1."""
        values = get_states(self.source, store)
        if self.any_amount:
            values = np.where(np.abs(values) > 0, self.states[-1], values)
        return pd.Index(self.states).get_indexer(values)

    def _get_expected_values(self, name: str, state_indices: Array) -> Array:
        return np.array([*self.targets[name], None], float)[state_indices]

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        state_indices = self._get_state_indices(store)
        errors = np.stack(
            [np.abs(store[name] - self._get_expected_values(name, state_indices)) for name in self.targets]
        )
        return np.isfinite(errors).any(0), (errors > 1e-9).sum(0) > 0

    def _mask_consistent_states(self, store: ValueStore, rows: Array, fixed: Mapping[str, Array]) -> Array:
        """Return a (rows, states) mask of the states that agree with the `fixed` target cells."""
        consistent = np.ones((len(rows), len(self.states)), bool)
        for name, values in self.targets.items():
            consistent &= ~(
                fixed[name][rows, None] & (np.abs(store[name][rows, None] - np.array(values, float)) > 1e-9)
            )
        return consistent

    def _can_depend_on(self, name: str, other: str, store: ValueStore) -> bool:
        return name in store.columns and (not store.is_static(name) or store.is_static(other))

    def deduce_values(self, store: ValueStore, rows: Array) -> None:
        if (
            not self.any_amount
            and sum(self.fractions) > 0.999
            and all(self._can_depend_on(self.source, t, store) for t in self.targets)
        ):
            unknown = np.flatnonzero(rows & np.isnan(store[self.source]))
            consistent = self._mask_consistent_states(store, unknown, dict.fromkeys(self.targets, rows))
            is_unique = consistent.sum(1) == 1
            store[self.source][unknown[is_unique]] = np.array(self.states)[consistent[is_unique].argmax(1)]
        state_indices = self._get_state_indices(store)
        for name in (name for name in self.targets if self._can_depend_on(name, self.source, store)):
            np.copyto(
                store[name],
                self._get_expected_values(name, state_indices),
                where=rows & np.isnan(store[name]),
            )

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Set the targets from the state. If a target is fixed, change the state instead."""
        fixed = {
            name: ~store.get_mutable_mask(name, self.source, include_fixed=True) for name in self.targets
        }
        rows = np.flatnonzero(
            violated & store.get_mutable_mask(self.source, *self.targets, include_fixed=True)
        )
        consistent = self._mask_consistent_states(store, rows, fixed)
        changing = ~consistent[np.arange(len(rows)), self._get_state_indices(store)[rows]] & consistent.any(1)
        if changing.any():
            chosen = store.choose_indices(
                consistent[changing] * self.fractions, rows[changing], store.is_static(self.source)
            )
            store[self.source][rows[changing]] = np.array(self.states)[chosen]
        state_indices = self._get_state_indices(store)
        for name in self.targets:
            expected = self._get_expected_values(name, state_indices)
            np.copyto(
                store[name], expected, where=violated & ~fixed[name] & np.isfinite(expected + store[name])
            )
            store.fixed[name] = store.fixed.get(name, False) | np.isfinite(expected)

    def get_limits(self, name: str, known: ValueStore) -> tuple[Array | float, Array | float]:
        expected = (
            self._get_expected_values(name, self._get_state_indices(known))
            if name in self.targets
            else np.nan
        )
        return expected, expected

    def format_state(
        self, state: float, columns: Mapping[str, Column], format_value: Callable[[Column, float], str]
    ) -> str:
        if self.source == TIME_OF_DAY:
            return f"{int(state * SLOT_SECONDS // 3600):02}:{int(state * SLOT_SECONDS // 60 % 60):02}"
        if self.source == WEEKDAY:
            return WEEKDAY_NAMES[int(state)]
        return "not 0" if self.any_amount and state else format_value(columns[self.source], state)


def get_states(source: str, store: ValueStore) -> Array:
    if source not in (TIME_OF_DAY, WEEKDAY):
        return store[source]
    seconds = store.rows.wall_clock
    assert seconds is not None
    return seconds % DAY // SLOT_SECONDS if source == TIME_OF_DAY else (seconds // DAY + 3) % 7


@dataclass(frozen=True)
class StateCounts:
    """Statistics of a target column in each state of a source."""

    source: str
    target: str
    any_amount: bool
    states: Array
    row_counts: Array
    run_counts: Array  # runs of the target in which each state occurs; these are the observations
    modes: Array
    mismatch_counts: Array  # rows whose value differs from the mode
    mode_totals: Array  # (2, states): rows and runs, over all states, that equal each state's mode
    change_count: int  # of the target
    holder_counts: Array  # number of series in which each state occurs
    mode_holder_counts: Array  # number of those series that have the state's mode

    @classmethod
    def from_store(cls, source: str, target: str, any_amount: bool, store: ValueStore) -> StateCounts:
        rows = sample_row_blocks(store, TEST_ROWS)
        states, values = get_states(source, store)[rows], store[target][rows]
        if any_amount:
            states = np.where(
                np.abs(states) > 0,
                float(f"{np.nanquantile(states[states > 0], 0.1, method='nearest'):.2g}"),
                states,
            )
        observed = np.isfinite(states + values)
        for name, codes in ((source, states), (target, values)):
            if getattr(column := store.columns.get(name), "has_rare", False) and column:
                observed &= codes < column.level_count - 1
        states = states[observed]
        values = values[observed]
        series_index = store.rows.series_index[rows][observed]
        levels, state_indices = np.unique(states, return_inverse=True)
        codes, distinct = pd.factorize(values)
        pairs, counts = np.unique(state_indices * len(distinct) + codes, return_counts=True)
        order = np.lexsort((-counts, pairs // max(len(distinct), 1)))
        mode_indices = order[mark_run_starts(pairs[order] // max(len(distinct), 1))]
        run_ids, row_counts = mark_run_starts(series_index, values).cumsum(), np.bincount(state_indices)
        # Count a state once per run: revisiting it while the target is unchanged adds no evidence.
        runs = np.unique(run_ids * len(levels) + state_indices, return_index=True)[1]
        modes = pairs[mode_indices] % max(len(distinct), 1)
        is_mode = codes == modes[state_indices]
        return cls(
            source=source,
            target=target,
            any_amount=any_amount,
            states=levels,
            row_counts=row_counts,
            run_counts=np.bincount(state_indices[runs]),
            modes=distinct[modes],
            mismatch_counts=row_counts - counts[mode_indices],
            mode_totals=np.stack(
                [np.bincount(subset, minlength=len(distinct))[modes] for subset in (codes, codes[runs])]
            ),
            change_count=int(run_ids.max(initial=0)),
            holder_counts=count_holders(state_indices, series_index, len(levels)),
            mode_holder_counts=count_holders(state_indices[is_mode], series_index[is_mode], len(levels)),
        )

    def select_public_states(self, store: ValueStore) -> Array:
        """Return a mask of the states that are frequent enough to be stored."""
        is_static = any(map(store.is_static, (self.source, self.target)))
        recurring = self.run_counts >= MIN_GROUP_SIZE if is_static else self.row_counts >= 2
        return recurring & (self.mode_holder_counts >= store.min_group_size)

    @property
    def fractions(self) -> Array:
        return (self.row_counts / self.row_counts.sum()).round(4) + 1e-4


def iter_candidate_pairs(store: ValueStore, all_states: bool) -> Iterator[tuple[StateCounts, int]]:
    """Yield (source, target) pairs whose target is nearly constant within states on a subsample.

    With `all_states` this must hold over all states, otherwise in at least one. Each result includes the
    number of pairs screened.
    """
    columns, rows = get_rule_columns(store), sample_row_blocks(store, SCREENING_ROWS, block_size=10)
    if not columns:
        return
    values = np.stack([store[column.name][rows] for column in columns], 1)
    sorted_values = np.sort(values, 0)
    unique_counts = (np.diff(sorted_values, axis=0) > 0).sum(0) + 1
    observed_counts = np.isfinite(values).sum(0)
    sources = [
        (c.name, not c.level_count and count > MAX_NUMERIC_STATES)
        for c, count, observed_count, column in zip(columns, unique_counts, observed_counts, values.T, strict=True)
        if c.scale != "date" and count > 1 and (c.level_count or count <= min(MAX_NUMERIC_STATES, observed_count / 3) or (not all_states and (column == 0).mean() > 0.02 and np.nanmin(column) == 0))
    ]  # fmt: skip
    if not all_states and store.rows.wall_clock is not None:
        sources = [(TIME_OF_DAY, False), (WEEKDAY, False), *sources]
    repeating = np.flatnonzero((unique_counts > 1) & (unique_counts < 0.95 * observed_counts))
    codes = np.array([pd.factorize(column)[0] for column in values.T[repeating]], np.int16).T.copy()
    # Upper bound on the probability that two random rows are equal.
    match_probabilities = np.array([np.bincount(x[x >= 0]).max() / (x >= 0).sum() for x in codes.T])
    latest = pd.DataFrame(values[:, repeating]).ffill().to_numpy()
    moved = (np.diff(latest, axis=0, prepend=np.nan) != 0) | mark_run_starts(store.rows.series_index[rows])[
        :, None
    ]
    run_ids, pair_count = moved.cumsum(0, dtype=np.int16), len(sources) * len(repeating)
    for source, any_amount in sources if len(repeating) else ():
        states = get_states(source, store)[rows]
        states = np.sign(states) if any_amount else states
        order = np.argsort(states, kind="stable")[: np.isfinite(states).sum()]
        state_starts = np.flatnonzero(mark_run_starts(states[order]))
        if len(state_starts) < 2:
            continue
        # Compare each row with the next one in the same state, and count by one matrix product.
        groups = (states[order[:-1]] == states[order[state_starts], None]) & (np.diff(states[order]) == 0)
        groups = (groups.any(0, keepdims=True) if all_states else groups).astype(np.float32)
        ordered, ordered_runs = codes[order], run_ids[order]
        is_pair = np.minimum(ordered[1:], ordered[:-1]) >= 0
        is_equal = is_pair & (ordered[1:] == ordered[:-1])
        change_counts, equal_counts, repeat_counts = (
            groups @ part.astype(np.float32)
            for part in (is_pair ^ is_equal, is_equal, is_equal & (ordered_runs[1:] != ordered_runs[:-1]))
        )
        is_candidate = (
            change_counts <= np.minimum(4 * MAX_VIOLATION_RATE * equal_counts, repeat_counts / 3)
        ) & (repeat_counts * -np.log(match_probabilities) > np.log(pair_count) / 2 + 2)
        for index in repeating[is_candidate.any(0)]:
            if (
                columns[index].name != source
                and len(
                    (stats := StateCounts.from_store(source, columns[index].name, any_amount, store)).states
                )
                > 1
            ):
                yield stats, pair_count

"""Ordered labels that only advance, such as the steps of a funnel, encoded by rank."""

import math
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.cumulative import find_known_neighbors, make_nondecreasing
from tsgen.tables.columns.evidence import is_significant_streak
from tsgen.tables.columns.identifier_detection import LabelStatistics
from tsgen.tables.columns.raw_column import RawColumn, get_previous_values
from tsgen.tables.row_index import take_or_nan
from tsgen.tables.values import ColumnValues

MAX_STAGES = 16
MAX_REVERSE_FRACTION = 0.02  # of the transitions between two stages


class StageColumn(CategoryColumn, frozen=True):
    kind: Literal["stage"] = "stage"  # type: ignore[assignment]
    reachability: list[list[bool]]  # reachability matrix; terminal stages cannot reach each other

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if not super().accepts_column(raw) or LabelStatistics.from_column(raw).is_public.sum() > MAX_STAGES:
            return False
        transitions = _count_transitions(raw)
        # Under the null hypothesis, a transition agrees with any given order with probability 1/2.
        trial_count = transitions.sum() - math.log2(math.factorial(len(transitions)))  # any order may fit
        return is_significant_streak(0.5, trial_count) and _sort_stages(transitions) is not None

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        codes, series_index = LabelStatistics.from_column(raw).codes, raw.rows.series_index
        is_transition = np.abs(codes - get_previous_values(np.where(codes < 0, np.nan, codes), raw.rows)) > 0
        recurs = pd.Series(series_index * (codes.max() + 2) + codes).duplicated().to_numpy()
        is_cyclic = codes.max() >= MAX_STAGES or _sort_stages(_count_transitions(raw)) is None
        return is_transition & recurs & (codes >= 0) & is_cyclic, "returns to an earlier label"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        transitions = _count_transitions(raw)
        if len(transitions) > MAX_STAGES or (order := _sort_stages(transitions)) is None:
            raise raw.make_kind_error(
                "stage", f"at most {MAX_STAGES} labels, none of which recurs after a transition to another"
            )
        levels = list(CategoryColumn.fit(raw).levels.items())
        adjacency = np.triu(transitions[np.ix_(order, order)] > 0) + np.eye(len(order))
        reachability = (np.linalg.matrix_power(adjacency, len(order)) > 0).tolist()
        return super().fit(
            raw,
            levels=dict(levels[index] for index in order),
            reachability=reachability,
            static=False,
            has_rare=False,
        )

    @property
    def is_one_hot(self) -> bool:
        return False

    @property
    def channel_names(self) -> list[str]:
        return [self.name]

    def encode(self, store: ColumnValues) -> Array:
        return store[self.name][:, None]

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        known, rows, reachability = store[self.name], store.rows, np.array(self.reachability)
        values = make_nondecreasing(self.conform_values(channels[:, 0]), known, rows, store.past_only)
        imputed = np.isnan(known) & np.isfinite(values)
        codes = np.nan_to_num(values).astype(int)
        next_known = take_or_nan(known, find_known_neighbors(known, rows, store.past_only)[1])
        unreachable = (
            imputed & np.isfinite(next_known) & ~reachability[codes, np.nan_to_num(next_known).astype(int)]
        )
        codes[unreachable] = next_known[unreachable]
        for stage in np.flatnonzero(np.triu(~reachability).any(1)):
            codes[
                imputed
                & (rows.find_previous((codes == stage) & np.isfinite(values)) >= 0)
                & ~reachability[stage, codes]
                & (codes > stage)
            ] = stage
        return codes + 0 * values

    def format_description(self) -> str:
        return " → ".join(map(str, self.levels.values()))


def _count_transitions(raw: RawColumn) -> Array:
    """Return the matrix of transition counts between distinct levels."""
    statistics = LabelStatistics.from_column(raw)
    levels = np.r_[np.where(statistics.is_public, statistics.is_public.cumsum() - 1, -1), -1][
        statistics.codes
    ]
    series_index = raw.rows.series_index[levels >= 0]
    levels = levels[levels >= 0]
    level_count = statistics.is_public.sum()
    is_transition = (np.diff(series_index) == 0) & (np.diff(levels) != 0)
    return np.bincount(
        (levels[:-1] * level_count + levels[1:])[is_transition], minlength=level_count**2
    ).reshape(level_count, level_count)


def _sort_stages(transitions: Array) -> list[int] | None:
    has_edge = transitions > MAX_REVERSE_FRACTION * transitions.T
    try:
        return list(
            TopologicalSorter(
                {target: np.flatnonzero(has_edge[:, target]).tolist() for target in range(len(transitions))}
            ).static_order()
        )
    except CycleError:
        return None

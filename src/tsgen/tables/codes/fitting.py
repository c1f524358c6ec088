"""Estimation of a `CodeModel`. Every stored statistic of a level comes from a group of series."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.models.normal_scores import NormalScoreTransform
from tsgen.privacy.labels import mask_shared_codes
from tsgen.privacy.thresholds import find_shared_levels
from tsgen.tables.codes.features import CELL_SUMMARIES, compute_feature, iter_feature_keys, select_code_rows
from tsgen.tables.codes.history import build_history
from tsgen.tables.codes.mixture_estimation import MixtureEstimator
from tsgen.tables.codes.model import CodeModel
from tsgen.tables.codes.profiles import LabelProfile, NumberProfile, Observations
from tsgen.tables.rules.base import MAX_VIOLATION_RATE
from tsgen.tables.value_store import ValueStore

MAX_PREFIX_LENGTH, MAX_PREFIX_COUNT, MIN_GROUP_COUNT = 8, 3, 3
MAX_PREDICTOR_STATES, MAX_RESPONSE_STATES = 12, 64  # a column with more is the key of a sparse table
MIN_EVIDENCE = 8.0  # log Bayes factor
MIN_RESPONSE_FRACTIONS = {NumberProfile: 0.1, LabelProfile: 0.5}  # explained by the code
MAX_PREDICTORS, MAX_PREDICTOR_CORRELATION = 8, 0.6
RESPONSE_KINDS = "number", "mostly-zero", "category"
BLOCK_ROWS = 32  # within which a series' repeats of a code count as one observation
MAX_MODE_FRACTION, MIN_EMPTY_PROBABILITY = 0.9, 0.98


class CodeModelFitter:
    def __init__(self, store: ValueStore, name: str, keys: Sequence[str], rng: np.random.Generator) -> None:
        """`keys` are the sorted labels of column `name`, without that of the pooled level."""
        self.store, self.name, self.rng, self.groupings = store, name, rng, group_by_prefix(keys)
        rows = select_code_rows(store, name)
        self.rows = rows[self._mask_shared(store[name][rows].astype(int), rows)]
        self.codes, self.series_index = store[name][self.rows].astype(int), store.rows.series_index[self.rows]

    def fit(self, code_names: Collection[str], fixed: Collection[str], is_causal: bool) -> CodeModel:
        """`code_names` are all the large categories. The `fixed` columns never follow from the code."""
        store, lookups, empty_levels, keys = self.store, {}, {}, {}
        responses, predictors = [], []
        for source, summary in iter_feature_keys(store, self.name, self.rows):
            values = compute_feature(store, self.name, source, summary)[self.rows]
            may_respond = summary == "value" and source not in fixed and self._has_response_kind(source)
            if may_respond and (levels := self._find_empty_levels(source)) is not None:
                empty_levels[source] = levels
            if not np.fmax.reduce(values) > np.fmin.reduce(values):
                continue
            if may_respond and (lookup := self._find_lookup(values)) is not None:
                lookups[source] = lookup
                continue
            is_cell = source in store.columns and summary in CELL_SUMMARIES
            level_count = store.columns[source].level_count if is_cell else 0
            is_large = source in code_names or level_count > MAX_RESPONSE_STATES
            profile = None if is_large else self._fit_profile(source, summary, values, level_count > 0)
            if profile and may_respond and profile.explained_fraction > MIN_RESPONSE_FRACTIONS[type(profile)]:
                responses.append(profile)
            elif level_count > MAX_PREDICTOR_STATES:
                keys[source, summary] = values
            elif profile:
                predictors.append((profile, values))
        interval = self._estimate_typical_interval()
        history = build_history(store.rows, self.rows, self.codes, self.rows, interval, is_causal)
        estimator = MixtureEstimator(history, self.series_index, self.groupings, store.min_group_size)
        return CodeModel(
            mixture=estimator.fit(keys),
            typical_interval=interval,
            predictors=_select_predictors(predictors),
            responses=responses,
            lookups=lookups,
            empty_levels=empty_levels,
        )

    def _has_response_kind(self, source: str) -> bool:
        column = self.store.columns.get(source)
        return bool(
            column and column.kind in RESPONSE_KINDS and column.static == self.store.is_static(self.name)
        )

    def _estimate_typical_interval(self) -> float:
        """Return the median positive time between codes, rounded to a power of 2."""
        intervals = np.diff(self.store.rows.ticks[self.rows])[np.diff(self.series_index) == 0]
        return float(2 ** np.log2(np.median(intervals[intervals > 0])).round()) if intervals.any() else 1.0

    def _mask_shared(self, codes: Array, rows: Array) -> Array:
        return mask_shared_codes(codes, self.store.rows.series_index[rows], self.store.min_group_size)

    @cached_property
    def _independent_cells(self) -> dict[bool, Array]:
        """One random cell for each level and series (for a static feature) or block of rows (otherwise)."""
        order, rows = self.rng.permutation(len(self.rows)), self.store.rows
        blocks = (rows.row_positions % BLOCK_ROWS == 0).cumsum()[self.rows]
        return {
            is_static: np.sort(
                order[~pd.Index((units * self.groupings.shape[1] + self.codes)[order]).duplicated()]
            )
            for is_static, units in ((True, self.series_index), (False, blocks))
        }

    def _fit_profile(
        self, source: str, summary: str, values: Array, is_label: bool
    ) -> NumberProfile | LabelProfile | None:
        """Return None unless the `values` of the cells depend on the code."""
        store = self.store
        is_static = summary in ("mean", "length") or store.is_static(source)
        cells = self._independent_cells[is_static]
        cells = cells[np.isfinite(values[cells])]
        states = None
        if is_label or len(pd.unique(values[cells])) <= 2 * MAX_PREDICTOR_STATES:
            states = find_shared_levels(values[cells], self.series_index[cells], store.min_group_size)
        if states is not None and (is_label or len(states) <= MAX_PREDICTOR_STATES):
            cells, is_label = cells[np.isin(values[cells], states)], True
        cells = cells[self._mask_shared(self.codes[cells], self.rows[cells])]
        if len(np.unique(values[cells])) < 2 or (is_label and states is None):
            return None
        observations = Observations(self.groupings, self.codes[cells], values[cells])
        fields = {"source": source, "summary": summary, "is_static": is_static}
        if is_label:
            profile: NumberProfile | LabelProfile = LabelProfile.fit(observations, states, **fields)
        else:
            transform = NormalScoreTransform.fit(values, self.series_index, store.min_group_size)
            scores = transform.to_randomized_scores(observations.values, self.rng)
            profile = NumberProfile.fit(replace(observations, values=scores), transform, **fields)
        return profile if profile.evidence > MIN_EVIDENCE else None

    def _find_lookup(self, values: Array) -> Array | None:
        """Return the (2, K) levels and values, if each public level has one value, such as its description."""
        cells = np.flatnonzero(np.isfinite(values) & (self.codes < self.groupings.shape[1] - 1))
        indices, distinct = pd.factorize(values[cells])
        pair_indices, pairs = pd.factorize(self.codes[cells] * len(distinct) + indices)
        counts, (levels, indices) = np.bincount(pair_indices), np.divmod(pairs, max(len(distinct), 1))
        modes = np.flatnonzero(2 * counts > np.bincount(levels, counts)[levels])
        # A level's first cell matches by definition, so only its later ones are evidence.
        repeat_count = len(cells) - len(np.unique(levels))
        if (
            not repeat_count
            or len(cells) - counts[modes].sum() > MAX_VIOLATION_RATE * repeat_count
            or np.bincount(indices, counts).max() > MAX_MODE_FRACTION * len(cells)
        ):
            return None
        modes = np.intersect1d(modes, pair_indices[self._mask_shared(pair_indices, self.rows[cells])])
        return np.stack([levels[modes], distinct[indices[modes]]]) if len(modes) else None

    def _find_empty_levels(self, source: str) -> Array | None:
        """Return the levels for which column `source` is always empty, if they explain most of its gaps."""
        if not self.store.missing[source][self.rows].any():
            return None
        is_empty = np.where(self.store.get_inapplicable_mask(source), np.nan, self.store.missing[source])
        profile = self._fit_profile(source, "value", is_empty[self.rows], is_label=True)
        if (
            not isinstance(profile, LabelProfile)
            or profile.explained_fraction < MIN_RESPONSE_FRACTIONS[LabelProfile]
        ):
            return None
        levels = np.flatnonzero(profile.probabilities[:, -1] > MIN_EMPTY_PROBABILITY)
        return levels if len(levels) else None


def group_by_prefix(keys: Sequence[str]) -> Array:
    """Return `CodeMixture.groupings` for the sorted `keys`. Each depth has at least twice the groups of the last."""
    prefixes, groupings = pd.Series(keys, dtype=str).str, [np.zeros(len(keys) + 1, int)]
    for length in range(1, MAX_PREFIX_LENGTH + 1):
        groups, distinct = pd.factorize(prefixes[:length])
        if max(MIN_GROUP_COUNT, 2 * groupings[-1][-1]) <= len(distinct) <= len(keys) / 2:
            groupings.append(np.r_[groups, len(distinct)])
    return np.stack([*groupings[: MAX_PREFIX_COUNT + 1], np.arange(len(keys) + 1)])


def _select_predictors[T: NumberProfile | LabelProfile](candidates: list[tuple[T, Array]]) -> list[T]:
    """Their likelihoods are multiplied, so drop those that are correlated with a stronger one."""
    candidates = sorted(candidates, key=lambda candidate: -candidate[0].evidence)
    samples = pd.DataFrame({i: x[:: len(x) // 5000 + 1] for i, (_, x) in enumerate(candidates)})
    correlations, selected = samples.corr("spearman").abs().to_numpy(), list[int]()
    for index in range(len(candidates)):
        if not (correlations[index, selected] > MAX_PREDICTOR_CORRELATION).any():
            selected.append(index)
    return [candidates[index][0] for index in selected[:MAX_PREDICTORS]]

"""Maximum likelihood estimation of a `CodeMixture`, by multiplicative updates that are linear in the cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import pdtrc

from tsgen.data.series import Array
from tsgen.privacy.thresholds import count_holders
from tsgen.tables.codes.features import FeatureKey, Features
from tsgen.tables.codes.history import BUCKET_COUNT, CodeHistory, Scope
from tsgen.tables.codes.mixture import CodeMixture, PairComponent, RepeatComponent, get_pair_keys

WINDOWS = 1, 4, 2**40  # cells on each side
ITERATION_COUNT = 6  # for each of the two stages
PAIR_P_VALUE, MIN_PAIR_COUNT = 0.002, 3
MIN_SCORE = 4.0  # standard errors, for a prefix to be used
MAX_DUPLICATE_RATIO = 0.2  # to chance, for codes to count as unique
MIN_COMPONENT_FRACTION = 0.003  # of the cells
BUCKET_PRIOR_COUNT, REPEAT_PRIOR_COUNT = 1.0, 4.0


@dataclass
class _RepeatTerm:
    depth: int
    window: int
    inverse_sizes: Array  # of each cell's window; 0 if it is empty
    match_fractions: Array  # of the window that has the cell's group
    weights: Array


@dataclass
class _PairTerm:
    component: PairComponent  # its weights are updated in place
    key_indices: Array  # of each cell; -1 for a key without pairs
    entries: Array  # of each cell; -1 for a pair that is not stored


class MixtureEstimator:
    """A cell's probability is the sum of the components' weights for its code, divided by that for all codes."""

    def __init__(self, history: CodeHistory, series_index: Array, groupings: Array, min_group_size: int):
        """Query i of `history` is its cell i, and belongs to `series_index[i]`."""
        self.history, self.codes, self.buckets = history, history.codes, history.buckets
        self.series_index, self.groupings, self.min_group_size = series_index, groupings, min_group_size
        self.level_depth, self.level_count = len(groupings) - 1, groupings.shape[1]
        self.frequencies = np.bincount(self.codes, minlength=self.level_count) / len(self.codes)
        self.weights, self.repeat_rates = np.ones(BUCKET_COUNT), np.ones(self.level_count)
        self.unexplained = np.ones(len(self.codes))  # each cell's probability of being no repeat and no pair
        self.repeats: list[_RepeatTerm] = []
        self.pairs: list[_PairTerm] = []

    def fit(self, features: Features) -> CodeMixture:
        """`features` has each cell's value in the other categories. Prefixes must explain what levels do not."""
        unique_scope = self._find_unique_scope()
        sources: list[int | FeatureKey] = [-1, 1, *features]
        self.repeats = [self._create_repeat_term(self.level_depth, window) for window in WINDOWS]
        likelihoods, totals = self._fit_stage(product([self.level_depth], sources), features)
        self.repeats += self._select_prefix_terms(likelihoods, totals)
        likelihoods, _ = self._fit_stage(
            [(self.level_depth, -2), *product(range(1, self.level_depth), sources)], features
        )
        min_count = MIN_COMPONENT_FRACTION * len(self.codes)
        return CodeMixture(
            groupings=self.groupings,
            frequencies=self.frequencies,
            weights=self.weights,
            repeat_rates=self.repeat_rates.round(3),
            unique_scope=unique_scope,
            repeats=[
                RepeatComponent(depth=term.depth, window=term.window, weights=term.weights)
                for term in self.repeats
                if (self._evaluate_repeat(term)[0] / likelihoods).sum() > min_count
            ],
            pairs=[term.component for term in self.pairs],
        )

    def _fit_stage(
        self, tables: Iterable[tuple[int, int | FeatureKey]], features: Features
    ) -> tuple[Array, Array]:
        """Add a table of pairs for each depth and source, and update all weights."""
        for depth, source in tables:
            if term := self._create_pair_term(depth, source, features):
                self.pairs.append(term)
        for _ in range(ITERATION_COUNT - 1):
            self._update_weights()
        return self._update_weights()

    def _sum_by_level(self, weights: Array) -> Array:
        return np.bincount(self.codes, weights, self.level_count)

    def _get_conditional_frequencies(self, depth: int) -> Array:
        """Return the frequency of each cell's code within its group."""
        grouping = self.groupings[depth]
        return (self.frequencies / np.bincount(grouping, self.frequencies).clip(min=1e-300)[grouping])[
            self.codes
        ]

    def _find_unique_scope(self) -> Scope | None:
        """Return the widest scope in which codes repeat far less often than independent ones would."""
        public_frequencies = np.r_[self.frequencies[:-1], 0]
        scopes: list[Scope] = ["series", "time"]
        for scope in scopes:
            observed = expected = 0.0
            for queries, neighbors in self.history.iter_scope_codes(scope):
                observed += np.count_nonzero(public_frequencies[neighbors[self.codes[queries] == neighbors]])
                expected += public_frequencies[neighbors].sum()
            if observed + 1 < MAX_DUPLICATE_RATIO * expected:
                return scope
        return None

    def _create_repeat_term(self, depth: int, window: int) -> _RepeatTerm:
        sizes = self.history.count_cells(window)
        inverse_sizes = (sizes > 0) / sizes.clip(min=1)
        matches = self.history.count_matches(self.groupings[depth][self.codes], window)
        return _RepeatTerm(depth, window, inverse_sizes, matches * inverse_sizes, np.full(BUCKET_COUNT, 0.2))

    def _select_prefix_terms(self, likelihoods: Array, totals: Array) -> list[_RepeatTerm]:
        """Apply a score test. A cell's own code is not in its window, so each cell is held out."""
        terms = []
        for depth in range(1, self.level_depth):
            for term in (self._create_repeat_term(depth, window) for window in (WINDOWS[0], WINDOWS[-1])):
                values, masses = self._evaluate_repeat(term)
                gains = np.log((likelihoods + values) / likelihoods * totals / (totals + masses))
                terms += [term] * bool(gains.sum() > MIN_SCORE * np.sqrt(gains @ gains) / 2)
        return terms

    def _create_pair_term(self, depth: int, source: int | FeatureKey, features: Features) -> _PairTerm | None:
        """Keep the pairs that a group of series shares, and that are more frequent than the model explains."""
        keys = get_pair_keys(source, self.groupings[depth], self.history, features)
        groups = self.groupings[depth][self.codes]
        cells = np.flatnonzero(np.isfinite(keys))
        distinct_keys, key_indices = np.unique(keys[cells], return_inverse=True)
        pairs, entries = np.unique(key_indices * self.level_count + groups[cells], return_inverse=True)
        key_counts, counts = (np.bincount(x, self.unexplained[cells]) for x in (key_indices, entries))
        pair_keys, pair_groups = np.divmod(pairs, self.level_count)
        expected = (
            key_counts[pair_keys]
            * np.bincount(groups, self.unexplained)[pair_groups]
            / self.unexplained.sum()
        )
        holder_counts = count_holders(entries, self.series_index[cells], len(pairs))
        is_kept = (holder_counts >= self.min_group_size) & (counts >= MIN_PAIR_COUNT)
        is_kept &= isinstance(source, tuple) | (distinct_keys[pair_keys] != pair_groups)  # not a repeat
        is_kept[is_kept] = pdtrc(counts[is_kept] - 1, expected[is_kept]) < PAIR_P_VALUE
        if not is_kept.any():
            return None
        kept_keys, starts = np.unique(pair_keys[is_kept], return_index=True)
        component = PairComponent(
            depth=depth,
            source=source,
            keys=distinct_keys[kept_keys],
            offsets=np.r_[starts, is_kept.sum()],
            groups=pair_groups[is_kept],
            weights=((counts - expected) / key_counts[pair_keys])[is_kept],
        )
        term = _PairTerm(component, np.full(len(keys), -1), np.full(len(keys), -1))
        term.key_indices[cells] = _renumber(np.isin(np.arange(len(key_counts)), kept_keys))[key_indices]
        term.entries[cells] = _renumber(is_kept)[entries]
        return term

    def _evaluate_repeat(self, term: _RepeatTerm) -> tuple[Array, Array]:
        """Return the term's weight for each cell's code, and for all codes."""
        weights = term.weights[self.buckets]
        if term.depth < self.level_depth:
            frequencies = self._get_conditional_frequencies(term.depth)
            return weights * term.match_fractions * frequencies, weights * (term.inverse_sizes > 0)
        rates = self.repeat_rates[self.codes]
        masses = weights * term.inverse_sizes * self.history.sum_values(rates, term.window)
        return weights * term.match_fractions * rates, masses

    def _evaluate_pair(self, term: _PairTerm) -> tuple[Array, Array]:
        pair = term.component
        values = np.r_[pair.weights, 0][term.entries] * self._get_conditional_frequencies(pair.depth)
        return values, np.r_[np.add.reduceat(pair.weights, pair.offsets[:-1]), 0][term.key_indices]

    def _update_weights(self) -> tuple[Array, Array]:
        """Scale each weight by its observed over its expected count. Return the sums before the update."""
        base = self.weights[self.buckets] * self.frequencies[self.codes], self.weights[self.buckets]
        repeats = list(map(self._evaluate_repeat, self.repeats))
        pairs = list(map(self._evaluate_pair, self.pairs))
        likelihoods, totals = (sum(parts) for parts in zip(base, *repeats, *pairs, strict=True))

        def scale_buckets(weights: Array, values: Array, masses: Array) -> None:
            observed = np.bincount(self.buckets, values / likelihoods, BUCKET_COUNT)
            expected = np.bincount(self.buckets, masses / totals, BUCKET_COUNT)
            overall = observed.sum() / max(expected.sum(), 1e-300)
            weights *= (observed + BUCKET_PRIOR_COUNT * overall) / (expected + BUCKET_PRIOR_COUNT)

        repeated, exposures, paired = np.zeros((3, len(self.codes)))
        for term, (values, masses) in zip(self.repeats, repeats, strict=True):
            if term.depth == self.level_depth:
                repeated += values / likelihoods
                query_weights = term.weights[self.buckets] * term.inverse_sizes / totals
                exposures += self.history.spread_weights(query_weights, term.window)
            scale_buckets(term.weights, values, masses)
        for pair_term, (values, _) in zip(self.pairs, pairs, strict=True):
            _update_pair_weights(pair_term, values / likelihoods, 1 / totals)
            paired += values / likelihoods * (pair_term.component.depth == self.level_depth)
        scale_buckets(self.weights, *base)
        # A gamma prior with mean 1 shrinks the repeat rates. The bucket weights carry their common scale.
        observed, expected = self._sum_by_level(repeated), self._sum_by_level(exposures).clip(min=0)
        expected *= observed.sum() / max(expected @ self.repeat_rates, 1e-300)
        self.repeat_rates = (observed + REPEAT_PRIOR_COUNT) / (expected + REPEAT_PRIOR_COUNT)
        self.unexplained = (1 - repeated - paired).clip(min=1e-6)
        self.frequencies = self._sum_by_level(self.unexplained) / self.unexplained.sum()
        return likelihoods, totals


def _update_pair_weights(term: _PairTerm, responsibilities: Array, inverse_totals: Array) -> None:
    """Update each key's odds instead of its probabilities, so that an exact rule is reached in a few steps."""
    pair = term.component
    starts, sizes = pair.offsets[:-1], np.diff(pair.offsets)
    observed = np.bincount(term.entries + 1, responsibilities)[1:] + 1e-9
    expected = pair.weights * np.bincount(term.key_indices + 1, inverse_totals)[1:].repeat(sizes)
    counts = np.bincount(term.key_indices + 1)[1:] + 0.1
    odds_ratios = (counts - np.add.reduceat(expected, starts)) / (counts - np.add.reduceat(observed, starts))
    pair.weights[:] *= observed / expected * odds_ratios.repeat(sizes)


def _renumber(is_kept: Array) -> Array:
    return np.where(is_kept, is_kept.cumsum() - 1, -1)

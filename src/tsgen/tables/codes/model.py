"""A code given its series' other codes and the other columns, and the columns that follow from it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.tables.codes.features import FeatureKey, Features
from tsgen.tables.codes.history import CodeHistory
from tsgen.tables.codes.mixture import CodeMixture, PairComponent
from tsgen.tables.codes.profiles import MIN_LIKELIHOOD, LabelProfile, NumberProfile

SAMPLING_CANDIDATES, IMPUTATION_CANDIDATES = 4, 32  # for each component
SEGMENT_LENGTH = 256  # cells; the later segments of a long series are sampled in parallel
MAX_BATCH_CANDIDATES = 20_000  # batch rows times the candidates for each component
POOLED_WEIGHT = 1e-3  # in imputation, which cannot write a pooled code


class CodeModel(ArraySerializable, frozen=True):
    mixture: CodeMixture
    typical_interval: float
    predictors: list[NumberProfile | LabelProfile] = []  # a sampled code depends on these
    responses: list[NumberProfile | LabelProfile] = []  # these depend on a sampled code
    lookups: dict[str, SerializableArray] = {}  # by column, the (2, K) levels and their only values
    empty_levels: dict[str, SerializableArray] = {}  # by column, the levels for which it does not apply

    @property
    def pooled_code(self) -> int:
        return len(self.mixture.frequencies) - 1

    @property
    def feature_keys(self) -> list[FeatureKey]:
        keys = [pair.source for pair in self.mixture.pairs if isinstance(pair.source, tuple)]
        keys += [(profile.source, profile.summary) for profile in self.predictors + self.responses]
        return keys + [(name, "value") for name in self.lookups]

    def look_up_values(self, name: str, codes: Array) -> Array:
        """Return the value of column `name` for each of `codes`, or NaN."""
        values, (levels, known) = np.full(self.pooled_code + 2, np.nan), self.lookups[name]
        values[levels.astype(int)] = known
        return values[np.nan_to_num(codes, nan=-1).clip(max=self.pooled_code).astype(int)]

    def is_injective(self, name: str) -> bool:
        """Whether column `name` has a different value for each level, as a description does."""
        return name in self.lookups and pd.Index(self.lookups[name][1]).is_unique

    def compute_likelihoods(self, levels: Array, features: Features, is_repeat: bool = False) -> Array:
        """Return the relative likelihood of each query's known `features`, given each of its (N, K) `levels`."""
        ratios = np.ones(levels.shape)
        for profile in self.predictors + self.responses:
            # A repeated code has already been weighed by what is constant in its series.
            if not (is_repeat and profile.is_static):
                values = features[profile.source, profile.summary]
                rows = np.flatnonzero(np.isfinite(values))
                ratios[rows] *= profile.compute_likelihoods(levels[rows], values[rows])
        return ratios

    def sample_codes(self, history: CodeHistory, features: Features, rng: np.random.Generator) -> Array:
        """Return a code for each cell of a causal `history`, in order within each series."""
        history = replace(history, codes=np.full(len(history), -1))
        positions = history.before - history.starts
        steps = positions % SEGMENT_LENGTH + SEGMENT_LENGTH * (positions >= SEGMENT_LENGTH)
        for step in np.split(np.argsort(steps, kind="stable"), np.bincount(steps).cumsum()[:-1]):
            for cells in _split_batches(step, SAMPLING_CANDIDATES):
                shifts = rng.random((3, len(cells), 1))
                codes, weights = self._weigh_candidates(history, features, cells, shifts, is_sample=True)
                history.codes[cells] = _draw_candidates(codes, weights, shifts[2])
        return history.codes

    def impute_codes(
        self, history: CodeHistory, features: Features, rng: np.random.Generator | None
    ) -> Array:
        """Return a draw for each query, or the posterior mode if `rng` is None."""
        result = np.empty(len(history), int)
        for cells in _split_batches(np.arange(len(history)), IMPUTATION_CANDIDATES):
            shifts = (
                np.full((3, len(cells), 1), 0.5)
                if rng is None
                else rng.random((len(cells), 3, 1)).swapaxes(0, 1)
            )
            codes, weights = self._weigh_candidates(history, features, cells, shifts, is_sample=False)
            weights[codes == self.pooled_code] *= POOLED_WEIGHT
            result[cells] = (
                _find_modes(codes, weights) if rng is None else _draw_candidates(codes, weights, shifts[2])
            )
        return result

    def _weigh_candidates(
        self, history: CodeHistory, features: Features, cells: Array, shifts: Array, is_sample: bool
    ) -> tuple[Array, Array]:
        """Importance sampling: the mixture proposes (N, K) codes, and the other columns weigh them."""
        features = {key: values[cells] for key, values in features.items()}
        known = {name: x for name in self.lookups if np.isfinite(x := features[name, "value"]).any()}
        history, parts = history.select_queries(cells), []
        count = SAMPLING_CANDIDATES if is_sample else IMPUTATION_CANDIDATES
        mixture = self._add_inverse_lookups(known)
        for codes, weights, is_repeat in mixture.iter_candidates(history, features, count, shifts):
            levels = codes.clip(max=self.pooled_code)
            ratios = self.compute_likelihoods(levels, features, is_repeat)
            ratios[mixture.mask_duplicates(history, codes)] *= MIN_LIKELIHOOD
            if is_sample:  # keep each component's fitted weight, unless its codes are all but impossible
                ratios /= ratios.mean(1, keepdims=True).clip(min=0.05)
            for name, values in known.items():
                ratios *= self._compute_agreement(name, levels, values[:, None])
            parts.append((codes, weights * ratios))
        codes, weights = map(np.hstack, zip(*parts, strict=True))
        return codes, weights

    def _compute_agreement(self, name: str, levels: Array, values: Array) -> Array:
        """Return the probability of the known `values` of the lookup `name`, given each of `levels`."""
        distinct, expected = np.unique(self.lookups[name][1]), self.look_up_values(name, levels)
        # A level without an entry has a new value if the known levels all differ, and otherwise any one.
        shared = 1 / len(distinct) - 1 / self.lookups[name].shape[1]
        probabilities = np.where(
            np.isnan(expected), np.where(np.isin(values, distinct), shared, 1), expected == values
        )
        return np.where(np.isnan(values), 1, probabilities + MIN_LIKELIHOOD**2)

    def _add_inverse_lookups(self, known: Mapping[str, Array]) -> CodeMixture:
        """Propose the codes that agree with a `known` description or price, however infrequent they are."""
        pairs = list(self.mixture.pairs)
        for name in known:
            levels, values = self.lookups[name][:, self.lookups[name][1].argsort()]
            keys, starts = np.unique(values, return_index=True)
            groups = levels.astype(int)
            weights = self.mixture.frequencies[groups] * self.mixture.weights.mean()
            pairs.append(
                PairComponent(
                    depth=len(self.mixture.groupings) - 1,
                    source=(name, "value"),
                    keys=keys,
                    offsets=np.r_[starts, len(values)],
                    groups=groups,
                    weights=weights,
                )
            )
        return self.mixture.model_copy(update={"pairs": pairs}) if known else self.mixture


def _split_batches(cells: Array, candidate_count: int) -> list[Array]:
    return np.array_split(cells, 1 + len(cells) * candidate_count // MAX_BATCH_CANDIDATES)


def _draw_candidates(codes: Array, weights: Array, uniforms: Array) -> Array:
    cumulative = weights.cumsum(1)
    return codes[np.arange(len(codes)), (cumulative > uniforms * cumulative[:, -1:]).argmax(1)]


def _find_modes(codes: Array, weights: Array) -> Array:
    """Return the code with the largest total weight in each row."""
    order = codes.argsort(1)
    codes, weights = np.take_along_axis(codes, order, 1), np.take_along_axis(weights, order, 1)
    run_indices = (np.diff(codes, prepend=-1) != 0).cumsum().reshape(codes.shape)
    totals = np.bincount(run_indices.ravel(), weights.ravel())[run_indices]
    return codes[np.arange(len(codes)), totals.argmax(1)]

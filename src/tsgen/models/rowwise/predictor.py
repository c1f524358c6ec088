"""Predict a mean, log scale or log odds with a sparse linear model plus boosted trees."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.rowwise.exact_conditions import ExactCondition, find_exact_conditions
from tsgen.models.rowwise.glm import BERNOULLI, GLMFamily, fit_glm
from tsgen.models.rowwise.stratified_sampling import sample_systematic_bernoulli
from tsgen.models.rowwise.trees import TreeEnsemble, fit_boosted_trees

MAX_FEATURES = 32
ROWS_PER_FEATURE = 5
MIN_BOOSTING_ROWS = 60
PREFERRED_PRIOR_VARIANCE_RATIO = 1.5


@dataclass(frozen=True)
class TrainingExamples:
    """The training rows of one cell's conditional distribution."""

    features: Array  # (all rows, F) float32, column-major
    anchors: Array  # (all rows, A), the values known so far, in their original units
    rows: Array  # indices of the selected rows of both matrices
    all_series_index: Array  # (all rows,)
    folds: Array  # (all rows,), constant within a series
    preferred_features: Array  # indices of the a priori relevant features: the time and the column's history
    prior_variance_ratio: float  # of the other features' weights
    min_group_size: int
    max_boosting_rounds: int
    rng: np.random.Generator
    upper_limits: Array | None = None  # (all rows,), known bounds on the values

    def select_rows(self, selection: Array) -> TrainingExamples:
        return replace(self, rows=self.rows[selection])

    @property
    def series_index(self) -> Array:
        return self.all_series_index[self.rows]

    @property
    def series_count(self) -> int:
        return len(np.unique(self.series_index))

    def get_feature_matrix(self, features: Array) -> Array:
        return self.features.T[features].take(self.rows, axis=1).T


class BoostedGLM(ArraySerializable, frozen=True):
    features: SerializableArray
    weights: SerializableArray
    intercept: float
    trees: TreeEnsemble | None = None

    def __call__(self, features: Array) -> Array:
        x = features[:, self.features]
        linear_predictions = x @ self.weights + self.intercept
        return linear_predictions + self.trees(x) if self.trees else linear_predictions

    @classmethod
    def from_constant(cls, value: float) -> BoostedGLM:
        return cls(features=np.empty(0, int), weights=np.empty(0, np.float32), intercept=value)

    @classmethod
    def fit(cls, examples: TrainingExamples, y: Array, family: GLMFamily) -> tuple[BoostedGLM, Array]:
        """Return the model and its predictions for `examples`."""
        if y.min() == y.max():
            value = float(np.clip(family.link(y[0]), -50, 50))
            return cls.from_constant(value), np.full(len(y), value)
        features = _select_features(examples, y)
        x = examples.get_feature_matrix(features)
        prior_variance_ratio = examples.prior_variance_ratio + PREFERRED_PRIOR_VARIANCE_RATIO * np.isin(
            features, examples.preferred_features
        )
        weights, intercept = fit_glm(x, y, family, prior_variance_ratio)
        trees, predicted = None, (x @ weights).astype(float) + intercept
        if examples.max_boosting_rounds and len(features) and len(y) >= MIN_BOOSTING_ROWS:
            trees, predicted = fit_boosted_trees(
                x, y, predicted, examples.folds[examples.rows], family, examples.max_boosting_rounds
            )
        return cls(features=features, weights=weights, intercept=intercept, trees=trees), predicted


class BernoulliModel(ArraySerializable, frozen=True):
    log_odds: BoostedGLM  # where no condition holds
    conditions: list[ExactCondition] = []

    @classmethod
    def fit(cls, examples: TrainingExamples, outcomes: Array) -> BernoulliModel:
        if not outcomes.any():
            return cls(log_odds=BoostedGLM.from_constant(-50))
        conditions, is_open = find_exact_conditions(
            examples.features, examples.rows, examples.series_index, outcomes
        )
        log_odds = BoostedGLM.fit(examples.select_rows(is_open), outcomes[is_open].astype(float), BERNOULLI)[
            0
        ]
        return cls(log_odds=log_odds, conditions=conditions)

    def sample(self, features: Array, rng: np.random.Generator) -> Array:
        probabilities = expit(self.log_odds(features).astype(float))
        for condition in reversed(self.conditions):
            probabilities[condition.match_rows(features)] = condition.outcome
        return sample_systematic_bernoulli(probabilities, rng)


def _select_features(examples: TrainingExamples, y: Array) -> Array:
    """Select the preferred features, then greedily add those most correlated with the residuals."""
    stride = 1 + len(y) * examples.features.shape[1] // 2_000_000
    x, y = examples.features.T.take(examples.rows[::stride], axis=1), y[::stride]
    # These passes dominate the fit on a wide table, so only the selected features are standardised.
    x -= x[:, :1].copy()
    means = x @ np.full(len(y), 1 / len(y), np.float32)
    norms = np.sqrt((np.vecdot(x, x) - len(y) * means**2).clip(min=0))
    is_varying, limit = norms > 1e-6, min(MAX_FEATURES, len(y) // ROWS_PER_FEATURE)
    if is_varying.sum() <= limit:
        return np.flatnonzero(is_varying)
    y = (y - y.mean()).astype(np.float32)
    selected = examples.preferred_features[is_varying[examples.preferred_features]][: limit // 2]
    for rounds_left in (4, 3, 2, 1):
        standardised = (x[selected] - means[selected, None]) / norms[selected, None]
        weights = np.linalg.solve(
            standardised @ standardised.T + 1e-3 * np.eye(len(selected)), standardised @ y
        )
        scores = np.where(
            is_varying, np.abs(x @ (y - weights.astype(np.float32) @ standardised)) / (norms + 1e-6), -1
        )
        scores[selected] = -1
        selected = np.r_[
            selected, np.argsort(-scores, kind="stable")[: (limit - len(selected)) // rounds_left]
        ]
    return np.sort(selected)

"""The distribution of another column given each level of a code.

Estimates are shrunk from the whole column through each prefix to the level. The strength is chosen by the marginal
likelihood, which scores each observation given only the earlier ones, so a prefix that does not help has no effect.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.normal_scores import NormalScoreTransform

PRIOR_COUNTS = np.array([0.003, 0.1, 0.5, 2, 8, 32, 200, 1e6])[:, None]  # the last means no effect
MAX_LEVEL_WEIGHT = 5  # observations, in the estimate for a prefix, which one frequent level must not dominate
VARIANCE_PRIOR_COUNT, MIN_STD, MIN_LIKELIHOOD = 4, 0.005, 1e-6


@dataclass(frozen=True)
class Observations:
    """Nearly independent pairs of a level and a value. A group of series shares each level."""

    groupings: Array
    levels: Array
    values: Array

    def get_weights(self, depth: int) -> Array:
        if depth == len(self.groupings) - 1:
            return np.ones(len(self.levels))
        return np.minimum(1, MAX_LEVEL_WEIGHT / np.bincount(self.levels)[self.levels])


class Profile(ArraySerializable, frozen=True):
    source: str  # the other column
    summary: str  # see `compute_feature`
    is_static: bool  # whether the feature is constant in each series
    evidence: float  # the log Bayes factor against independence
    explained_fraction: float  # of the variance or entropy

    def compute_likelihoods(self, codes: Array, values: Array) -> Array:
        """Return the density of the (N,) finite `values` given each of (N, K) `codes`, over their marginal one."""
        raise NotImplementedError

    def draw_values(self, codes: Array, values: Array, rng: np.random.Generator) -> Array:
        """Return `values`, which are independent of `codes`, made dependent on them."""
        raise NotImplementedError

    def scale_effects(self, factor: float) -> Self:
        """Return a copy in which each level differs `factor` times as much from the marginal distribution."""
        raise NotImplementedError


class NumberProfile(Profile, frozen=True):
    """A normal distribution of the column's normal scores."""

    transform: NormalScoreTransform
    means: SerializableArray
    stds: SerializableArray

    @classmethod
    def fit(cls, scores: Observations, transform: NormalScoreTransform, **fields: Any) -> Self:
        levels, level_count = scores.levels, scores.groupings.shape[1]
        counts = np.bincount(levels, minlength=level_count)
        level_means = np.bincount(levels, scores.values, level_count) / counts.clip(min=1)
        squares = np.bincount(levels, (scores.values - level_means[levels]) ** 2, level_count)
        within_variance = max(squares.sum() / max(len(levels) - (counts > 0).sum(), 1), MIN_STD**2)
        means, evidence = np.full(level_count, scores.values.mean()), 0.0
        for depth, grouping in enumerate(scores.groupings[1:], 1):
            weights, residuals = scores.get_weights(depth), scores.values - means[levels]
            sizes, sums = (
                np.bincount(grouping[levels], x, grouping[-1] + 1) for x in (weights, weights * residuals)
            )
            variance = within_variance if depth == len(scores.groupings) - 1 else max(residuals.var(), 1e-9)
            precisions = sizes + PRIOR_COUNTS
            posterior, gain = _weigh_priors(
                (np.log(PRIOR_COUNTS / precisions) + sums**2 / variance / precisions) / 2
            )
            means, evidence = means + (posterior * sums / precisions).sum(0)[grouping], evidence + gain
        squares = np.bincount(levels, (scores.values - means[levels]) ** 2, level_count)
        typical_variance = np.median((squares / (counts - 1).clip(min=1))[counts > 0])
        variances = (squares + VARIANCE_PRIOR_COUNT * typical_variance) / (counts + VARIANCE_PRIOR_COUNT)
        return cls(
            **fields,
            evidence=round(evidence, 1),
            explained_fraction=round(1 - within_variance / max(scores.values.var(), 1e-9), 3),
            transform=transform,
            means=means.round(4),
            stds=np.where(counts > 0, np.sqrt(variances), 1).clip(min=MIN_STD).round(4),
        )

    def compute_likelihoods(self, codes: Array, values: Array) -> Array:
        scores, stds = self.transform.compute_scores(values)[:, None], self.stds[codes]
        return np.exp((scores**2 - ((scores - self.means[codes]) / stds) ** 2) / 2) / stds + MIN_LIKELIHOOD

    def draw_values(self, codes: Array, values: Array, rng: np.random.Generator) -> Array:
        scores = self.transform.to_randomized_scores(values, rng)
        return self.transform.compute_values(self.means[codes] + self.stds[codes] * scores)

    def scale_effects(self, factor: float) -> Self:
        return self.model_copy(update={"means": (factor * self.means).round(4)})

    def remove_effects(self, codes: Array, values: Array, rng: np.random.Generator) -> Array:
        """The inverse of `draw_values`. The result keeps the column's marginal distribution."""
        scores = self.transform.to_randomized_scores(values, rng)
        return self.transform.compute_values((scores - self.means[codes]) / self.stds[codes])


class LabelProfile(Profile, frozen=True):
    """A categorical distribution over the column's shared values."""

    states: SerializableArray  # sorted
    marginal: SerializableArray
    probabilities: SerializableArray  # (levels, states)

    @classmethod
    def fit(cls, labels: Observations, states: Array, **fields: Any) -> Self:
        indices, state_count = states.searchsorted(labels.values), len(states)
        marginal = (np.bincount(indices, minlength=state_count) + 0.5) / (len(indices) + state_count / 2)
        probabilities, evidence = np.tile(marginal, (labels.groupings.shape[1], 1)), 0.0
        for depth, grouping in enumerate(labels.groupings[1:], 1):
            prior = probabilities[grouping.searchsorted(np.arange(grouping[-1] + 1))]
            entries = grouping[labels.levels] * state_count + indices
            counts = np.bincount(entries, labels.get_weights(depth), prior.size).reshape(prior.shape)
            sizes, (groups, columns) = counts.sum(1), counts.nonzero()
            # The Dirichlet-multinomial likelihood, to which only the nonzero counts contribute.
            concentrations, nonzero = PRIOR_COUNTS * prior[groups, columns], counts[groups, columns]
            terms = gammaln(concentrations + nonzero) - gammaln(concentrations)
            log_likelihoods = np.array([np.bincount(groups, row, len(prior)) for row in terms])
            posterior, gain = _weigh_priors(
                log_likelihoods + gammaln(PRIOR_COUNTS) - gammaln(PRIOR_COUNTS + sizes)
            )
            shrinkage = (posterior * PRIOR_COUNTS / (PRIOR_COUNTS + sizes)).sum(0)[:, None]
            probabilities = (shrinkage * prior + (1 - shrinkage) * counts / sizes.clip(min=1e-9)[:, None])[
                grouping
            ]
            evidence += gain
        cross_entropy = -np.log(probabilities[labels.levels, indices]).mean()
        return cls(
            **fields,
            evidence=round(evidence, 1),
            explained_fraction=round(1 + cross_entropy / np.log(marginal[indices]).mean(), 3),
            states=states,
            marginal=marginal,
            probabilities=probabilities.round(3),
        )

    def compute_likelihoods(self, codes: Array, values: Array) -> Array:
        indices = self.states.searchsorted(values).clip(max=len(self.states) - 1)[:, None]
        ratios = self.probabilities[codes, indices] / self.marginal[indices] + MIN_LIKELIHOOD
        return np.where(self.states[indices] == values[:, None], ratios, 1)

    def draw_values(self, codes: Array, values: Array, rng: np.random.Generator) -> Array:
        cumulative = np.r_[0, self.probabilities.cumsum()]
        low, high = (cumulative[(codes + step) * len(self.states)] for step in (0, 1))
        entries = cumulative.searchsorted(rng.uniform(low, high), "right") - 1
        return self.states[entries % len(self.states)]

    def scale_effects(self, factor: float) -> Self:
        weights = self.marginal * (self.probabilities / self.marginal) ** factor
        return self.model_copy(update={"probabilities": (weights / weights.sum(1, keepdims=True)).round(3)})


def _weigh_priors(log_likelihoods: Array) -> tuple[Array, float]:
    """Return each group's posterior over `PRIOR_COUNTS`, and the log Bayes factor against the last of them.

    Their prior is estimated by EM, so a few codes of one sex are not shrunk as much as the many of both.
    """
    likelihoods, prior = softmax(log_likelihoods, 0), np.full(len(PRIOR_COUNTS), 1 / len(PRIOR_COUNTS))
    for _ in range(30):
        prior = prior * (likelihoods @ (1 / (prior @ likelihoods))) / likelihoods.shape[1] + 1e-9
    joint = log_likelihoods + np.log(prior)[:, None]
    return softmax(joint, 0), float((logsumexp(joint, 0) - log_likelihoods[-1]).sum())

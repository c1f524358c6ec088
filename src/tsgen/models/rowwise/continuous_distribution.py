"""The conditional distribution of a numeric value: a mixture of location-scale models on normal scores."""

import numpy as np
from scipy.special import ndtr, ndtri

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.normal_scores import NormalScoreTransform
from tsgen.models.rowwise.glm import GAMMA, GAUSSIAN
from tsgen.models.rowwise.predictor import BernoulliModel, BoostedGLM, TrainingExamples
from tsgen.models.rowwise.stratified_sampling import sample_stratified_normals

ROWS_PER_STRATUM, MAX_STRATA = 150, 12
MIN_ANTIMODE_DENSITY_RATIO, MIN_ANTIMODE_WINDOW = 3, 15
MIN_SPLIT_ROWS, SPLIT_QUANTILE = 3000, 0.4


class LocationScaleModel(ArraySerializable, frozen=True):
    marginal: NormalScoreTransform
    mean: BoostedGLM
    log_scale: BoostedGLM
    scale_range: tuple[float, float]
    strata: SerializableArray  # cut points of the predicted mean; each stratum has a separate residual distribution
    residuals: list[NormalScoreTransform]
    is_truncated: bool = (
        False  # the scores are those of the marginal distribution below each row's upper limit
    )

    @classmethod
    def fit(cls, examples: TrainingExamples, values: Array) -> LocationScaleModel:
        marginal = NormalScoreTransform.fit(values, examples.series_index, examples.min_group_size)
        scores = marginal.to_randomized_scores(values, examples.rng)
        if examples.upper_limits is not None:
            probabilities = ndtr(scores) / marginal.compute_probabilities(
                examples.upper_limits[examples.rows]
            )
            scores = ndtri(probabilities.clip(max=1 - 0.25 / len(values)))
        if values.min() == values.max():
            scores = np.zeros(len(values))
        mean, means = BoostedGLM.fit(examples, scores, GAUSSIAN)
        absolute_errors = np.abs(scores - means)
        log_scale, log_scales = BoostedGLM.fit(
            examples, absolute_errors + 0.02 * absolute_errors.mean() + 1e-6, GAMMA
        )
        low, high = np.quantile(log_scales, [0.005, 0.995]).tolist()
        residuals = (scores - means) / np.exp(log_scales.clip(low, high))
        stratum_count = min(MAX_STRATA, len(values) // ROWS_PER_STRATUM)
        cuts = np.unique(
            np.quantile(means, np.arange(1, stratum_count) / max(1, stratum_count), method="lower")
        )
        cuts = cuts[cuts < means.max()]
        strata = cuts.searchsorted(means)
        residual_marginals = [
            NormalScoreTransform.fit(
                residuals[strata == index], examples.series_index[strata == index], 1, atoms=False
            )
            for index in range(len(cuts) + 1)
        ]
        return cls(
            marginal=marginal,
            mean=mean,
            log_scale=log_scale,
            scale_range=(low, high),
            strata=cuts,
            residuals=residual_marginals,
            is_truncated=examples.upper_limits is not None,
        )

    def sample(self, features: Array, upper_limits: Array, rng: np.random.Generator) -> Array:
        means = self.mean(features)
        strata, noise = self.strata.searchsorted(means), sample_stratified_normals(means, rng)
        for index in set(strata.tolist()):
            noise[strata == index] = self.residuals[index].compute_values(noise[strata == index])
        scores = means + noise * np.exp(self.log_scale(features).clip(*self.scale_range))
        if self.is_truncated:
            scores = ndtri(ndtr(scores) * self.marginal.compute_probabilities(upper_limits))
        return self.marginal.compute_values(scores)


class ContinuousDistribution(ArraySerializable, frozen=True):
    """One mode, or a mixture of two distributions, e.g. for intervals of either six or twelve months."""

    # (below the antimode, the probability of lying above it, above it).
    parts: LocationScaleModel | tuple[ContinuousDistribution, BernoulliModel, ContinuousDistribution]

    @classmethod
    def fit(cls, examples: TrainingExamples, values: Array, max_depth: int = 2) -> ContinuousDistribution:
        threshold = _find_antimode(values) if max_depth else np.inf
        # Short and long intervals have different causes, which one mean and one scale cannot express.
        if max_depth and examples.upper_limits is not None and len(values) >= MIN_SPLIT_ROWS:
            threshold = threshold if np.isfinite(threshold) else float(np.quantile(values, SPLIT_QUANTILE))
        above = values > threshold
        # A mode fitted to only a few series would disclose them.
        if (
            min(examples.select_rows(side).series_count for side in (above, ~above))
            < 4 * examples.min_group_size - 3
        ):
            return cls(parts=LocationScaleModel.fit(examples, values))
        lower, upper = (
            cls.fit(examples.select_rows(side), values[side], max_depth - 1) for side in (~above, above)
        )
        is_open = np.ones(len(values), bool)
        if examples.upper_limits is not None:
            is_open = above | (examples.upper_limits[examples.rows] >= upper.min_limit)
        return cls(parts=(lower, BernoulliModel.fit(examples.select_rows(is_open), above[is_open]), upper))

    @property
    def min_limit(self) -> float:
        """The lowest upper limit that leaves room for a value, if the distribution is truncated."""
        if isinstance(self.parts, LocationScaleModel):
            return self.parts.marginal.values[0] if self.parts.is_truncated else -np.inf
        return self.parts[0].min_limit

    def sample(self, features: Array, upper_limits: Array, rng: np.random.Generator) -> Array:
        if isinstance(self.parts, LocationScaleModel):
            return self.parts.sample(features, upper_limits, rng)
        lower, above_model, upper = self.parts
        values, above = np.empty(len(features)), above_model.sample(features, rng)
        above &= upper_limits >= upper.min_limit
        for distribution, side in ((lower, ~above), (upper, above)):
            if side.any():
                values[side] = distribution.sample(features[side], upper_limits[side], rng)
        return values


def _find_antimode(values: Array) -> float:
    """Return the density minimum relative to the peaks on both sides, or infinity if it is too shallow."""
    ordered, window = np.sort(values), max(MIN_ANTIMODE_WINDOW, len(values) // 12)
    spacings = np.diff(np.unique(ordered))
    if len(values) < 4 * window or not len(spacings):
        return np.inf
    widths = ordered[window:] - ordered[:-window] + np.median(spacings)
    peak_widths = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    index = int(np.argmax(widths / peak_widths))
    return (
        (ordered[index] + ordered[index + window]) / 2
        if widths[index] > MIN_ANTIMODE_DENSITY_RATIO * peak_widths[index]
        else np.inf
    )

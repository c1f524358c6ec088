"""Monotone maps between a column's values and the standardized scale on which it is Gaussian."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox, ndtr, ndtri

from tsgen.data.series import Array

POWERS = (0.5, 0.25, 0.0)  # Box-Cox alternatives to the linear scale
MIN_GAIN_PER_VALUE, MIN_GAIN = 0.015, 6.0  # in log likelihood, to prefer a power to the linear scale
MIN_MODE_FRACTION, MIN_BOUND_FRACTION, MIN_TIE_COUNT = 0.2, 0.05, 5  # of the ties that make a column ordinal
OUTLIER_MARGIN = 3.0  # in widths of the central 98% of the transformed values
EXTRAPOLATION_MARGIN = 0.3  # of the observed range
MAX_SELECTION_VALUES = 5_000


@dataclass(frozen=True)
class OrdinalTransform:
    """An ordered probit: a value says only between which two thresholds its latent score lies."""

    levels: Array  # (L,)
    thresholds: Array  # (L + 1,) from -inf to inf
    scores: Array  # (L,) a typical score of each level

    @classmethod
    def fit(cls, values: Array) -> OrdinalTransform:
        levels, counts = np.unique(values, return_counts=True)
        cumulative = np.r_[0, counts.cumsum()] / len(values)
        return cls(levels, ndtri(cumulative), ndtri((cumulative[1:] + cumulative[:-1]) / 2))

    def forward(self, values: Array) -> Array:
        return np.interp(values, self.levels, self.scores)

    def inverse(self, scores: Array) -> Array:
        return self.levels[np.searchsorted(self.thresholds[1:-1], scores)]

    def jitter_scores(self, scores: Array, rng: np.random.Generator) -> Array:
        """Return standard normal scores, each between the same thresholds as the one in `scores`."""
        return ndtri(rng.uniform(*map(ndtr, self.get_bounds(self.inverse(scores)))))

    def get_bounds(self, values: Array) -> tuple[Array, Array]:
        indices = np.searchsorted(self.levels[:-1], values)
        return self.thresholds[indices], self.thresholds[indices + 1]


@dataclass(frozen=True)
class PowerTransform:
    """(boxcox(x + shift, power) - mean) / scale, clipped to `limits` before it is standardized."""

    power: float
    shift: float
    mean: float
    scale: float
    limits: tuple[float, float]

    @classmethod
    def fit(cls, values: Array, power: float = 1.0) -> PowerTransform:
        shift = 0.0 if power == 1 or values.min() > 0 else values[values > 0].min()
        transformed = values if power == 1 else boxcox(values + shift, power)
        low, high = np.quantile(transformed, [0.01, 0.99])
        # A typing error would otherwise set the variance of every draw.
        transformed = transformed.clip(
            low - OUTLIER_MARGIN * (high - low), high + OUTLIER_MARGIN * (high - low)
        )
        margin = EXTRAPOLATION_MARGIN * np.ptp(transformed)
        lower_limit = max(transformed.min() - margin, -1 / power if 0 < power < 1 else -np.inf)
        limits = lower_limit, transformed.max() + margin
        return cls(power, shift, transformed.mean(), transformed.std() or 1.0, limits)

    def forward(self, values: Array) -> Array:
        transformed = values if self.power == 1 else boxcox((values + self.shift).clip(0), self.power)
        return (transformed.clip(*self.limits) - self.mean) / self.scale

    def inverse(self, scores: Array) -> Array:
        transformed = (scores * self.scale + self.mean).clip(*self.limits)
        return transformed if self.power == 1 else inv_boxcox(transformed, self.power) - self.shift

    def compute_log_jacobian(self, values: Array) -> float:
        log_sum = np.log(values + self.shift).sum() if self.power < 1 else 0.0
        return float((self.power - 1) * log_sum - len(values) * np.log(self.scale))


type Transform = OrdinalTransform | PowerTransform


def select_transform(values: Array, groups: Array, predictors: Array) -> Transform:
    """Select by ties, then by the likelihood of a regression on `predictors` within each of `groups`.

    Each group (a visit) has its own variance, or a spread that grows with time would pass for skewness.
    """
    counts = np.unique(values, return_counts=True)[1]
    has_mass_at_bound = max(counts[0], counts[-1]) >= max(MIN_BOUND_FRACTION * len(values), MIN_TIE_COUNT)
    if has_mass_at_bound or counts.max() >= MIN_MODE_FRACTION * len(values):
        return OrdinalTransform.fit(values)
    candidates = [PowerTransform.fit(values, power) for power in (1.0, *POWERS * int(values.min() >= 0))]
    stride = len(values) // MAX_SELECTION_VALUES + 1
    values, groups, predictors = values[::stride], groups[::stride], predictors[::stride]
    scores = np.stack([candidate.forward(values) for candidate in candidates], 1)
    log_likelihoods = np.array([candidate.compute_log_jacobian(values) for candidate in candidates])
    for group in np.unique(groups):
        group_scores = scores[groups == group]
        design = predictors[groups == group, : len(group_scores) // 3 + 1]
        residuals = group_scores - design @ np.linalg.lstsq(design, group_scores)[0]
        log_likelihoods -= len(residuals) / 2 * np.log((residuals**2).mean(0) + 1e-9)
    log_likelihoods[0] += MIN_GAIN + MIN_GAIN_PER_VALUE * len(values)
    return candidates[log_likelihoods.argmax()]

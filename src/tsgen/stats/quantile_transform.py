"""Piecewise linear maps between values, cumulative probabilities and normal scores."""

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtr, ndtri

from tsgen.data.series import Array

MAX_QUANTILES = 33


def make_probability_grid(tail_probability: float, knot_count: int) -> Array:
    """Probabilities from `tail_probability` to its complement, evenly spaced in their normal scores."""
    max_score = -ndtri(tail_probability)
    return ndtr(np.linspace(-max_score, max_score, knot_count))


def merge_tied_knots(values: Array, probabilities: Array) -> tuple[Array, Array]:
    """The distinct knots among sorted `values`, and the normal score of each one's middle probability."""
    knots, first, tie_counts = np.unique(values, return_index=True, return_counts=True)
    return knots, ndtri((probabilities[first] + probabilities[first + tie_counts - 1]) / 2)


def match_distribution(values: Array, target_values: Array, target_scores: Array) -> Array:
    """Map (N,) `values` monotonically to the distribution that has `target_values` at normal `target_scores`."""
    # Few knots keep a smooth curve smooth.
    probabilities = make_probability_grid(0.5 / len(values), min(65, 3 + int(len(values) ** 0.5 / 2)))
    knots, scores = merge_tied_knots(np.quantile(values, probabilities), probabilities)
    return np.interp(values, knots, np.interp(scores, target_scores, target_values))


class QuantileMap(BaseModel, frozen=True, extra="forbid"):
    values: list[float]
    cumulative: list[float]
    discrete: bool  # step function if true, otherwise linear interpolation

    @classmethod
    def fit(cls, values: Array, discrete: bool) -> QuantileMap:
        """Store the levels if they are few and recur, otherwise at most `MAX_QUANTILES` quantiles."""
        observed = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        levels, counts = np.unique(observed, return_counts=True)
        if discrete or len(levels) <= min(MAX_QUANTILES, len(observed) / 3):
            return cls(
                values=levels.tolist(), cumulative=(counts.cumsum() / len(observed)).tolist(), discrete=True
            )
        return cls.from_probabilities(
            observed, np.linspace(0, 1, min(MAX_QUANTILES, max(2, len(observed) // 3)))
        )

    @classmethod
    def from_probabilities(cls, values: Array, probabilities: Array) -> QuantileMap:
        """Fit quantiles at `probabilities`. A point mass repeats its value, so `get_quantiles` restores it."""
        return cls(
            values=np.quantile(values, probabilities).tolist(),
            cumulative=probabilities.tolist(),
            discrete=False,
        )

    @classmethod
    def fit_invertible(cls, values: Array, probabilities: Array) -> QuantileMap:
        """Fit a strictly increasing map: a point mass is one knot, at its mid-rank."""
        ordered = np.sort(values)
        knots = np.unique(np.quantile(ordered, probabilities, method="nearest"))
        ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
        return cls(values=knots.tolist(), cumulative=(ranks / len(ordered)).tolist(), discrete=False)

    def get_quantiles(self, probabilities: Array) -> Array:
        if not self.discrete:
            return np.interp(probabilities, self.cumulative, self.values)
        return np.array(self.values)[
            np.searchsorted(self.cumulative, probabilities).clip(max=len(self.values) - 1)
        ]

    def get_probability_range(self, values: Array) -> tuple[Array, Array]:
        """Return the interval of cumulative probabilities that each of `values` covers."""
        if self.discrete:
            index = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
            low, high = np.r_[0, self.cumulative][index], np.array(self.cumulative)[index]
        else:
            low = high = np.interp(values, self.values, self.cumulative)
        return low.clip(0.002, 0.997), np.maximum(high, low + 1e-3).clip(0.003, 0.998)

    def compute_bounded_scores(self, values: Array) -> Array:
        """Return bounded normal scores, as network inputs. A missing value maps to 0."""
        return np.where(
            np.isnan(values), 0, ndtri(np.mean(self.get_probability_range(np.nan_to_num(values)), axis=0))
        )

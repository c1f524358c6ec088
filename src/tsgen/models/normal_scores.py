"""A univariate distribution, represented as a map to and from its normal scores."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.privacy.quantiles import MIN_KNOT_ROWS, compute_shared_knots
from tsgen.privacy.thresholds import compute_shared_range, find_shared_values
from tsgen.stats.quantile_transform import merge_tied_knots

MAX_POINT_MASSES = 2000


class NormalScoreTransform(ArraySerializable, frozen=True):
    """A piecewise linear map. Each knot is a mean over several series, or a point mass that several share."""

    # A point mass appears twice, with the lower and upper bound of its score interval.
    values: SerializableArray
    scores: SerializableArray

    @classmethod
    def fit(
        cls, values: Array, series_index: Array, min_group_size: int, atoms: bool = True
    ) -> NormalScoreTransform:
        is_finite = np.isfinite(values)
        values, series_index = values[is_finite], series_index[is_finite]
        if len(np.unique(series_index)) < min_group_size:
            return cls(values=np.zeros(2), scores=np.array([-1.0, 1.0]))
        low, high = compute_shared_range(values, series_index, min_group_size)
        points, row_counts = (
            find_shared_values(values, series_index, min_group_size) if atoms else (np.empty(0), np.empty(0))
        )
        is_frequent = row_counts >= max(MIN_KNOT_ROWS, len(values) / MAX_POINT_MASSES)
        points, masses = points[is_frequent], row_counts[is_frequent] / len(values)
        is_continuous = ~np.isin(values, points)
        min_probability = 0.25 / len(values)
        knots, probabilities = compute_shared_knots(
            values[is_continuous], series_index[is_continuous], min_group_size, low, high
        )
        probabilities *= is_continuous.mean()
        support = np.unique(np.r_[knots, points])
        jumps = np.zeros(len(support))
        jumps[support.searchsorted(points)] = masses
        ends = np.interp(support, knots, probabilities) + jumps.cumsum()
        starts = np.r_[0, (ends - jumps)[1:]]
        return cls(
            values=support.repeat(2),
            scores=ndtri(np.c_[starts, ends].ravel().clip(min_probability, 1 - min_probability)),
        )

    @cached_property
    def _merged_knots(self) -> tuple[Array, Array]:
        return merge_tied_knots(self.values, ndtr(self.scores))

    def compute_scores(self, values: Array) -> Array:
        """Return the normal scores of `values`. A point mass maps to the midpoint of its probability interval."""
        return np.interp(values, *self._merged_knots)

    def to_randomized_scores(self, values: Array, rng: np.random.Generator) -> Array:
        """Return the normal scores of `values`, randomized within each point mass so that they are exactly normal."""
        indices = self.values.searchsorted(values).clip(max=len(self.values) - 2)
        low, high = ndtr(self.scores[indices]), ndtr(self.scores[indices + 1])
        randomized = ndtri(low + (high - low) * rng.random(len(values)))
        return np.where(
            self.values[indices] == values, randomized, np.interp(values, self.values, self.scores)
        )

    def compute_probabilities(self, values: Array) -> Array:
        """Return the cumulative distribution function at `values`."""
        return ndtr(np.interp(values, self.values, self.scores))

    def compute_values(self, scores: Array) -> Array:
        return np.interp(scores, self.scores, self.values)

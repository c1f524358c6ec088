"""A Gaussian for every cell of long series, and the transform from its scores to the data's units."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr, ndtri

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.normal_scores import NormalScoreTransform

UNIT_GRID = np.linspace(0, 1, 129)
MAX_SUMMARY_ROWS = 4000


@dataclass(frozen=True)
class GaussianEnvelope:
    means: Array  # (R, C)
    stds: Array

    def compute_marginal_cdfs(self) -> Array:
        """Return (C, 2, len(UNIT_GRID)): a grid of scores, and the probit of the marginal CDF at each."""
        count, cdfs = min(len(self.means), MAX_SUMMARY_ROWS), []
        ranks = ((np.arange(count) + 0.5) * len(self.means) / count).astype(int)
        for channel, rows in enumerate(self.means.argsort(0)[ranks].T):
            means, stds = self.means[rows, channel], self.stds[rows, channel] + 1e-6
            low, high = (means - 4.5 * stds).min(), (means + 4.5 * stds).max()
            scores = low + UNIT_GRID * (high - low)
            cdfs.append([scores, ndtri(ndtr((scores[:, None] - means) / stds).mean(1).clip(1e-9, 1 - 1e-9))])
        return np.array(cdfs)


class InverseQuantileTransform(ArraySerializable, frozen=True):
    """An envelope's scores are not exactly normal, so they are mapped through the training envelope's CDFs."""

    marginals: list[NormalScoreTransform]
    reference_cdfs: SerializableArray  # `compute_marginal_cdfs` of the training envelope

    def to_values(self, scores: Array) -> Array:
        parts = zip(self.marginals, self.reference_cdfs, scores.T, strict=True)
        return np.column_stack(
            [marginal.compute_values(np.interp(column, *cdf)) for marginal, cdf, column in parts]
        )

    def compute_expectations(self, envelope: GaussianEnvelope) -> tuple[Array, Array]:
        """Return (R, C) expected values and their derivatives in the means, by Gauss-Hermite quadrature."""
        means, slopes = np.zeros((2, *envelope.means.shape))
        for node, weight in zip(*hermegauss(7), strict=True):
            values = self.to_values(envelope.means + node * envelope.stds) * weight / np.sqrt(2 * np.pi)
            means += values
            slopes += node * values
        return means, slopes.clip(min=0) / (envelope.stds + 1e-9)


def to_normal_scores(marginals: list[NormalScoreTransform], values: Array) -> Array:
    return np.column_stack(
        [marginal.compute_scores(column) for marginal, column in zip(marginals, values.T, strict=True)]
    )

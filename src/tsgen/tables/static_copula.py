"""The joint distribution of per-series attributes: static columns, length, start and mean interval."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from tsgen.data.series import Array
from tsgen.privacy.quantiles import fit_static_quantiles
from tsgen.stats.quantile_transform import QuantileMap
from tsgen.tables.table import CodecComponent


class StaticCopula(CodecComponent, frozen=True):
    """A Gaussian copula. It stores quantiles and correlations, and no individual series' values."""

    marginals: list[QuantileMap]
    correlation: list[list[float]]
    stratified: bool = False  # not in format 1

    @classmethod
    def fit(cls, attributes: Sequence[Array], discrete: Sequence[bool]) -> StaticCopula:
        marginals = [fit_static_quantiles(*pair) for pair in zip(attributes, discrete, strict=True)]
        scores = np.stack(
            [m.compute_bounded_scores(attribute) for m, attribute in zip(marginals, attributes, strict=True)],
            1,
        )
        scores -= scores.mean(0)
        covariance = scores.T @ scores / len(scores)
        # Discretization shrinks a score's variance and its covariances by the same factor.
        shrinkage = np.diag(covariance).clip(0.2, 1)
        correlation = covariance / np.outer(shrinkage, shrinkage) * len(scores) / (len(scores) + 5)
        np.fill_diagonal(correlation, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        positive_definite = eigenvectors * eigenvalues.clip(min=0.02) @ eigenvectors.T
        return cls(
            marginals=marginals,
            stratified=True,
            correlation=(positive_definite / np.sqrt(np.outer(*[np.diag(positive_definite)] * 2))).tolist(),
        )

    def get_typical_value(self, index: int, level_count: int) -> float:
        """Return the mode of marginal `index` over `level_count` levels, or its median if that is 0."""
        marginal = self.marginals[index]
        if not level_count:
            return float(marginal.get_quantiles(np.array(0.5)))
        probabilities = np.diff([0, *marginal.cumulative]) * (np.array(marginal.values) < level_count)
        return marginal.values[probabilities.argmax()]

    def sample(self, count: int, given: Mapping[int, float], rng: np.random.Generator) -> list[Array]:
        correlation, fixed = np.array(self.correlation), list(given)
        scores = rng.multivariate_normal(np.zeros(len(correlation)), correlation, count, method="cholesky")
        if self.stratified and not fixed:  # Latin hypercube: small samples cover each marginal evenly
            scores = ndtri((scores.argsort(0).argsort(0) + rng.random(scores.shape)) / count)
        if fixed:
            ranges = (
                self.marginals[index].get_probability_range(np.full(count, given[index])) for index in fixed
            )
            target_scores = ndtri(np.stack([rng.uniform(low, high) for low, high in ranges], 1))
            scores += (target_scores - scores[:, fixed]) @ np.linalg.solve(
                correlation[np.ix_(fixed, fixed)], correlation[fixed]
            )
        return [
            np.full(count, given[index]) if index in given else marginal.get_quantiles(ndtr(scores[:, index]))
            for index, marginal in enumerate(self.marginals)
        ]

"""Per-series random effects: the level and the log scale of each channel."""

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.privacy.thresholds import is_cohort


class SeriesRandomEffects(ArraySerializable, frozen=True):
    """Stored per series if there are few series; otherwise a Gaussian regression on the static features."""

    series_effects: SerializableArray  # (N, S + effects), or no rows
    weights: SerializableArray  # (1 + S, effects)
    factor: SerializableArray  # (effects, effects), a square root of the residual covariance

    @classmethod
    def fit(cls, series: Series, effects: Array) -> SeriesRandomEffects:
        design = _build_design_matrix(series)
        ridge = np.diag(np.r_[0, np.full(design.shape[1] - 1, 1.0)])
        weights = np.linalg.solve(design.T @ design + ridge, design.T @ effects)
        residuals = effects - design @ weights
        eigenvalues, eigenvectors = np.linalg.eigh(
            0.9 * residuals.T @ residuals / len(residuals) + 0.1 * np.diag(residuals.var(0))
        )
        per_series = np.hstack([design[:, 1:], effects])[: 0 if is_cohort(len(series)) else None]
        return cls(
            series_effects=per_series,
            weights=weights,
            factor=(eigenvectors * np.sqrt(eigenvalues.clip(min=0))).T,
        )

    def sample(self, template: Series, rng: np.random.Generator) -> Array:
        design, count = _build_design_matrix(template), len(template)
        if len(self.series_effects):
            static, effects = np.hsplit(self.series_effects, [design.shape[1] - 1])
            distances = ((design[:, None, 1:] - static) ** 2).sum(-1)
            # Break distance ties in round-robin order.
            tie_breakers = (rng.permutation(len(static)) + np.arange(count)[:, None]) % len(static)
            return effects[(distances + 1e-6 * tie_breakers).argmin(1)]
        noise = rng.standard_normal((count, len(self.factor)))
        return design @ self.weights + noise @ self.factor


def _build_design_matrix(series: Series) -> Array:
    return np.hstack([np.ones((len(series), 1)), *([] if series.static is None else [series.static])])

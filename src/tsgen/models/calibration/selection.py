"""Selection of a subset of candidate series whose moments equal the real ones."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit, logit

from tsgen.data.series import Array

MOMENT_WEIGHT = 100.0  # the ridge leaves 1 / (1 + MOMENT_WEIGHT * importance²) of a moment's error
# Per standard deviation. The penalty is quartic above it, so that a hard target does not distort the rest.
TYPICAL_WEIGHT = 1.5
MIN_RESIDUAL_STD = 0.02  # a moment that hardly varies would otherwise amplify rounding errors
MAX_ITERATIONS = 150
BALANCE_RIDGE = 0.3
SWAP_PASSES, MAX_SWAPS, SWAP_CANDIDATES, SWAP_RADIUS = 2, 5000, 16, 80


@dataclass(frozen=True)
class AcceptanceModel:
    """Logistic calibration weights (Deville and Särndal, 1992), used as the probabilities of accepting a series."""

    weights: Array
    intercept: float

    @classmethod
    def fit(cls, residuals: Array, importances: Array, rate: float) -> AcceptanceModel:
        """Accept the fraction `rate` of the series, such that their (N, P) `residuals` have means near 0."""
        from scipy.optimize import minimize  # slow to import, and imputation does not need it

        means, stds = residuals.mean(0), residuals.std(0)
        # No reweighting reaches a target that lies beyond most of the candidates.
        scales = (importances / stds.clip(min=MIN_RESIDUAL_STD) * (np.abs(means) < stds)).astype(np.float32)
        design = np.column_stack([np.ones(len(residuals), np.float32), residuals * scales])
        penalties, total = np.r_[1e-6, np.full(len(scales), 1 / MOMENT_WEIGHT)], rate * len(design)
        importance_scales = np.r_[0, importances] / TYPICAL_WEIGHT
        preconditioner = _compute_whitening(design.T @ design / len(design) + np.diag(penalties))

        def compute_dual(whitened: Array) -> tuple[float, Array]:
            weights = whitened.astype(np.float32) @ preconditioner
            logits = (design @ weights).astype(float) + logit(rate)
            squares = (weights * importance_scales) ** 2
            loss = (
                np.logaddexp(0, logits).sum() / total
                - weights[0]
                + penalties @ (weights**2 * (2 + squares)) / 4
            )
            gradient = expit(logits).astype(np.float32) @ design / total + penalties * weights * (1 + squares)
            gradient[0] -= 1
            return loss, (preconditioner @ gradient.astype(np.float32)).astype(float)

        options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
        result = minimize(
            compute_dual, np.zeros(len(penalties)), jac=True, method="L-BFGS-B", options=options
        )
        weights = result.x.astype(np.float32) @ preconditioner
        return cls(weights[1:] * scales, weights[0] + logit(rate))

    def compute_probabilities(self, residuals: Array) -> Array:
        return expit((residuals @ self.weights).astype(float) + self.intercept).clip(min=1e-9)


def select_balanced(
    residuals: Array, importances: Array, probabilities: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return `count` distinct indices, drawn in proportion to `probabilities`.

    Swaps then move the selection's mean of the (N, P) `residuals` towards its expectation. Only series of a similar
    leverage are swapped, or the selection would avoid unusual ones.
    """
    row_weights = (probabilities / probabilities.sum()).astype(np.float32)
    features = residuals - row_weights @ residuals
    features *= (importances / np.sqrt(row_weights @ features**2).clip(min=MIN_RESIDUAL_STD)).astype(
        np.float32
    )
    weighted = features * np.sqrt(row_weights)[:, None]
    features = (
        features @ _compute_whitening(weighted.T @ weighted + BALANCE_RIDGE * np.eye(len(importances))).T
    )
    # The whitening is triangular, so leading moments with an importance above 1 keep their own coordinates.
    features *= importances.clip(min=1).astype(np.float32)
    leverages = np.vecdot(features, features)
    order = np.argsort(leverages)
    cumulative, ranks = np.r_[0, probabilities[order].cumsum()], np.argsort(order)

    # Pareto sampling (Rosén, 1997).
    inclusion = (probabilities * count / probabilities.sum()).clip(max=1 - 1e-9)
    selected = np.argsort(rng.logistic(size=len(order)) - logit(inclusion))[:count]
    is_selected, imbalance = np.isin(np.arange(len(order)), selected), features[selected].sum(0)
    slots = np.tile(rng.permutation(count), SWAP_PASSES)[:MAX_SWAPS]
    low, high = (
        cumulative[(ranks[selected[slots], None] + shift).clip(0, len(order))]
        for shift in (-SWAP_RADIUS, SWAP_RADIUS + 1)
    )
    proposals = order[cumulative[1:-1].searchsorted(rng.uniform(low, high, (len(slots), SWAP_CANDIDATES)))]
    for slot, proposed in zip(slots, proposals, strict=True):
        imbalance -= features[current := selected[slot]]
        candidates = np.append(proposed[~is_selected[proposed]], current)
        selected[slot] = best = candidates[
            (features[candidates] @ imbalance + leverages[candidates] / 2).argmin()
        ]
        is_selected[current], is_selected[best] = False, True
        imbalance += features[best]
    return selected


def _compute_whitening(covariance: Array) -> Array:
    """Return W with W C W' = I. The jitter exceeds the rounding error of a covariance computed in float32."""
    factor = cholesky(covariance + 1e-4 * np.diag(covariance.diagonal()), lower=True).astype(np.float32)
    return solve_triangular(factor, np.eye(len(factor), dtype=np.float32), lower=True)

"""Generalised linear models with adaptive ridge priors that shrink only the insignificant weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from tsgen.data.series import Array

SIGNIFICANCE_THRESHOLD = 18.0  # a weight whose squared t-value is well above this is not shrunk
MAX_FACTORS, MIN_FACTOR_EIGENVALUE, FACTOR_PRIOR_VARIANCE_RATIO = 2, 1.5, 1.5
MAX_PRIOR_VARIANCE = 50.0  # keeps the weights finite where classes separate
MAX_WORKING_RESIDUAL = 8.0


@dataclass(frozen=True)
class GLMFamily:
    """A likelihood of targets y given linear predictors f."""

    objective: str  # LightGBM's name
    link: Callable[[float], float]
    loss: Callable[[Array, Array], Array]
    compute_derivatives: Callable[[Array, Array], tuple[Array, Array]]  # log likelihood gradient, curvature
    has_dispersion: bool
    newton_steps: int


def _compute_bernoulli_derivatives(y: Array, f: Array) -> tuple[Array, Array]:
    probability = expit(f)
    gradient = y - probability
    # Without the floor, one mispredicted row in a nearly pure group sends Newton's method far past the optimum.
    return gradient, np.maximum(
        probability * (1 - probability), np.abs(gradient) / MAX_WORKING_RESIDUAL
    ) + 1e-6


GAUSSIAN = GLMFamily(
    "l2", float, lambda y, f: (y - f) ** 2 / 2, lambda y, f: (y - f, np.ones_like(f)), True, 2
)
GAMMA = GLMFamily(
    "gamma",
    np.log,
    lambda y, f: y * np.exp(-f) + f,
    lambda y, f: ((y * np.exp(-f) - 1).clip(max=8), np.ones_like(f)),
    True,
    4,
)
BERNOULLI = GLMFamily(
    "binary", logit, lambda y, f: np.logaddexp(0, f) - y * f, _compute_bernoulli_derivatives, False, 7
)


def estimate_dispersion(family: GLMFamily, y: Array, f: Array) -> float:
    return float(np.mean(family.compute_derivatives(y, f)[0] ** 2)) + 1e-9 if family.has_dispersion else 1.0


def fit_glm(x: Array, y: Array, family: GLMFamily, prior_variance_ratio: Array) -> tuple[Array, float]:
    """Return weights and an intercept. `prior_variance_ratio` is each weight's prior over sampling variance.

    Leaving a few spuriously large weights unshrunk, as a lasso or stepwise selection does, biases the samples
    towards the training series more than mild shrinkage of all weights.
    """
    means, stds = x.mean(0), x.std(0) + 1e-6
    standardised = (x - means) / stds
    factors = _compute_principal_factors(standardised)
    design = np.column_stack([np.ones(len(x), np.float32), standardised, standardised @ factors])
    prior_variance_ratio = np.r_[prior_variance_ratio, np.full(factors.shape[1], FACTOR_PRIOR_VARIANCE_RATIO)]
    weights = np.r_[family.link(y.mean()), np.zeros(len(prior_variance_ratio))]
    precisions, predicted = np.r_[1e-6, np.full(len(prior_variance_ratio), 4.0)], np.full(len(y), weights[0])
    for step in range(family.newton_steps):
        gradient, curvature = family.compute_derivatives(y, predicted)
        if step == 0 or not family.has_dispersion:
            weighted = design * np.sqrt(curvature, dtype=np.float32)[:, None]
            gram = (weighted.T @ weighted).astype(float)
            gram += 1e-5 * np.diag(gram.diagonal())  # guards against float32 rounding error
        dispersion_estimate = estimate_dispersion(family, y, predicted)
        information = gram / dispersion_estimate
        target = (gram @ weights + gradient.astype(np.float32) @ design) / dispersion_estimate
        base_variances = prior_variance_ratio / information.diagonal()[1:].clip(min=1e-3)
        for _ in range(4):
            covariance = np.linalg.inv(information + np.diag(precisions))
            proposal = covariance @ target
            determined = (1 - precisions * covariance.diagonal())[1:].clip(min=1e-6)
            unshrunk, variances = proposal[1:] / determined, covariance.diagonal()[1:] / determined
            significance = expit((unshrunk**2 / variances - SIGNIFICANCE_THRESHOLD) / 2)
            prior_variances = (base_variances + significance * unshrunk**2).clip(max=MAX_PRIOR_VARIANCE)
            precisions[1:] = np.sqrt(precisions[1:] / prior_variances)
        # Newton's method overshoots where events are rare.
        loss = family.loss(y, predicted).sum() / dispersion_estimate + precisions @ weights**2 / 2
        for _ in range(6):
            trial = (design @ proposal.astype(np.float32)).astype(float).clip(-30, 30)
            if family.loss(y, trial).sum() / dispersion_estimate + precisions @ proposal**2 / 2 <= loss + 1:
                weights, predicted = proposal, trial
                break
            proposal = (weights + proposal) / 2
    slopes = (weights[1 : 1 + len(factors)] + factors @ weights[1 + len(factors) :]) / stds
    return slopes.astype(np.float32), float(weights[0] - slopes @ means)


def _compute_principal_factors(standardised: Array) -> Array:
    """Return the leading principal axes. Correlated features can be significant jointly but not individually."""
    eigenvalues, eigenvectors = np.linalg.eigh(standardised.T @ standardised / len(standardised))
    leading = np.flatnonzero(eigenvalues > MIN_FACTOR_EIGENVALUE)[-MAX_FACTORS:]
    return eigenvectors[:, leading] / np.sqrt(eigenvalues[leading])

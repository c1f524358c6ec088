"""Fitting a VAR to incomplete rows: stochastic EM with Huber weights and automatic relevance determination."""

from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.var_posterior import VARInputs, VARPosterior

NOISE_FLOOR = 1e-13  # a variance, relative to the channel's scale
GROUP_PRIOR_WEIGHT = 2  # weight of a term's group in its prior variance, in coefficients
HYPERPRIOR_VARIANCE, HYPERPRIOR_WEIGHT = 0.01, 0.5  # the prior on the groups' variances
MAX_CONDITION = 1e10
HUBER_THRESHOLD = 2.0  # in mean absolute errors; rows beyond it are downweighted


@dataclass(frozen=True)
class VARTerms:
    """The regressors, as levels and differences, so that full shrinkage gives a random walk."""

    basis: Array  # (D, T), applied to `VARInputs.build_lagged_matrix`
    lags: Array  # (T,) the minimum order that includes each term; lag-0 levels are only used at order 0
    allowed: Array  # (C, T): a channel's equation uses lag 0 of the preceding channels only
    groups: Array  # (C, T): the prior variances of a group's terms are partially pooled
    targets: Array  # (2, C) term indices of each channel's level and difference

    @classmethod
    def from_dimensions(cls, channel_count: int, regressor_count: int, order: int) -> VARTerms:
        identity = np.eye(1 + 2 * regressor_count + (order + 1) * channel_count)
        intercept, current, previous, *lagged = np.split(
            identity, np.cumsum([1, regressor_count, regressor_count, *[channel_count] * order]), 1
        )
        blocks = [
            (lagged[0], 0),
            (lagged[0] - lagged[1], 1),
            (lagged[1], 1),
            (current, 0),
            (current - previous, 1),
        ]
        blocks += [(lagged[lag - 1] - lagged[lag], lag) for lag in range(2, order + 1)] + [(intercept, 0)]
        sizes = [block.shape[1] for block, _ in blocks]
        block_indices = np.repeat(np.arange(len(blocks)), sizes)
        equation_channels = np.arange(channel_count)[:, None]
        term_channels = np.concatenate([np.arange(size) % channel_count for size in sizes])
        return cls(
            np.hstack([block for block, _ in blocks]),
            np.repeat([lag for _, lag in blocks], sizes),
            (block_indices > 1) | (term_channels < equation_channels),
            2 * block_indices + ((term_channels == equation_channels) | (block_indices == block_indices[-1])),
            np.arange(2 * channel_count).reshape(2, -1),
        )

    def get_active_mask(self, order: int) -> Array:
        return self.allowed & (self.lags <= order) & ((self.groups > 1) | (order == 0))


@dataclass
class VAREstimate:
    equations: Array  # (order + 1, D, C)
    priors: Array  # (C, T) prior variance of each standardized coefficient, relative to the noise variance
    deviations: Array  # (S, order + 1, D, C) centred samples from the posterior of `equations`


def fit_var(
    inputs: VARInputs, order: int, round_count: int, rng: np.random.Generator, draws: int = 0
) -> VAREstimate:
    """Each round samples the missing values under the previous equations, then regresses on the result."""
    terms = VARTerms.from_dimensions(inputs.observed.shape[1], inputs.regressors.shape[1], order)
    result = VAREstimate(np.empty(0), np.where(terms.groups % 2, 0.3, 0.01), np.empty(0))
    volatility = _compute_relative_volatility(inputs)
    observed = inputs.observed & (inputs.position >= order)[:, None]
    # Missingness may depend on a later channel of the same row, so dropping such rows would bias the fit.
    informative = np.logical_or.accumulate(observed[:, ::-1], 1)[:, ::-1]
    pooled = 0.0
    for round_index in range(round_count):
        completed = (
            _sample_missing_values(inputs, result.equations, volatility, rng)
            if result.equations.size
            else inputs
        )
        lagged = completed.build_lagged_matrix(order)
        usable = informative if round_index >= round_count // 3 else observed
        weights = usable / volatility**2
        if result.equations.size:
            errors = np.abs(lagged @ result.equations[-1]) / volatility
            bound = HUBER_THRESHOLD * (errors * usable).sum(0) / usable.sum(0).clip(1) + 1e-12
            weights *= bound / np.maximum(errors, bound)
        design = lagged @ terms.basis
        grams = np.stack([_compute_weighted_gram(design, column) for column in weights.T])
        # Averaging the later rounds removes most of the Monte Carlo noise.
        pooled = pooled + (grams - pooled) / max(1, round_index + 1 - round_count // 2)
        result = _fit_ridge_regressions(
            pooled, observed.sum(0), terms, result.priors, rng, draws * (round_index == round_count - 1)
        )
    return result


def _compute_weighted_gram(design: Array, weights: Array) -> Array:
    rows = np.flatnonzero(weights)
    scaled = design[rows]
    scaled *= np.sqrt(weights[rows] / (weights.sum() + 1e-300))[:, None]
    return scaled.T @ scaled


def _compute_relative_volatility(inputs: VARInputs) -> Array:
    """(R, C) the mean absolute change of each series, relative to the mean over all series."""
    starts = np.flatnonzero(inputs.position == 0)
    has_change = inputs.observed & np.roll(inputs.observed, 1, 0) & (inputs.position > 0)[:, None]
    changes = np.abs(inputs.values - np.roll(inputs.values, 1, 0)) * has_change
    sums, counts = (np.add.reduceat(part, starts, dtype=float) for part in (changes, has_change))
    mean_change = sums.sum(0) / counts.sum(0).clip(1) + 1e-12
    ratios = (sums / mean_change + 8) / (counts + 8)
    return ratios.repeat(np.diff(starts, append=len(changes)), 0)


def _sample_missing_values(
    inputs: VARInputs, equations: Array, volatility: Array, rng: np.random.Generator
) -> VARInputs:
    if inputs.observed.all():
        return inputs
    posterior, values = VARPosterior(equations, inputs, past_only=False), inputs.values.copy()
    values[inputs.missing_indices] += posterior.compute_mean() + volatility[
        inputs.missing_indices
    ] * posterior.sample_noise(rng)
    return replace(inputs, values=values)


def _fit_ridge_regressions(
    grams: Array, counts: Array, terms: VARTerms, priors: Array, rng: np.random.Generator, draw_count: int
) -> VAREstimate:
    """Bayesian ridge regressions of every order, with priors estimated at the highest order."""
    order, channels = int(terms.lags.max()), np.arange(len(grams))
    scales = np.sqrt(np.einsum("cii->ci", grams)) + 1e-9
    products = grams / scales[:, :, None] / scales[:, None] * counts[:, None, None]
    equations: list[Array] = []
    deviations: list[Array] = []
    # The first two passes only update the priors.
    for k in [order, order, *range(order, -1, -1)]:
        target = terms.targets[min(k, 1)]
        active_indices = np.flatnonzero(terms.get_active_mask(k).any(0))
        prior_stds = (np.sqrt(priors if k else np.full_like(priors, 0.3)) * terms.get_active_mask(k))[
            :, active_indices
        ]
        precision = products[:, active_indices[:, None], active_indices] * prior_stds[
            :, :, None
        ] * prior_stds[:, None] + np.eye(len(active_indices))
        root = np.linalg.inv(np.linalg.cholesky(precision)).mT
        right_hand_side, inverse = products[channels, target][:, active_indices] * prior_stds, root @ root.mT
        coefficients = (root @ (root.mT @ right_hand_side[..., None]))[..., 0]
        noise_variance = (products[channels, target, target] - (coefficients * right_hand_side).sum(1)).clip(
            0
        ) / counts.clip(1)
        # For a channel with at most two observations, the noise variance falls back to its squared scale.
        noise_variance = np.where(
            counts > 2,
            noise_variance + NOISE_FLOOR / scales[channels, target] ** 2,
            scales[channels, target] ** -2,
        )
        if len(equations) < 2:
            priors = _update_prior_variances(
                priors, active_indices, coefficients**2 / noise_variance[:, None], inverse, terms
            )
            priors = priors.clip(1e-6, MAX_CONDITION / counts.clip(1)[:, None])
        perturbations = root @ rng.normal(size=(*coefficients.shape, draw_count))
        scale = (np.sqrt(noise_variance) * scales[channels, target])[:, None]
        slopes = prior_stds / scales[:, active_indices] / np.sqrt(noise_variance)[:, None]
        equations.append(
            terms.basis[:, target] / scale.T - terms.basis[:, active_indices] @ (coefficients * slopes).T
        )
        deviations.append(
            terms.basis[:, active_indices]
            @ (perturbations * (prior_stds / scales[:, active_indices])[..., None]).T
        )
    return VAREstimate(np.stack(equations[:1:-1]), priors, np.stack(deviations[:1:-1], 1, dtype=np.float32))


def _update_prior_variances(
    priors: Array, active_indices: Array, squares: Array, inverse: Array, terms: VARTerms
) -> Array:
    """MacKay's update for automatic relevance determination, shrunk towards each term's group."""
    active = terms.get_active_mask(int(terms.lags.max()))[:, active_indices]
    squared_coefficients = squares * priors[:, active_indices] * active
    effective_counts = (1 - np.einsum("cii->ci", inverse)) * active
    same_group = terms.groups[:, active_indices, None] == terms.groups[:, None, active_indices]
    group_variance = (
        (same_group @ squared_coefficients[..., None])[..., 0] + HYPERPRIOR_VARIANCE * HYPERPRIOR_WEIGHT
    ) / ((same_group @ effective_counts[..., None])[..., 0] + HYPERPRIOR_WEIGHT)
    updated = priors.copy()
    updated[:, active_indices] = (squared_coefficients + GROUP_PRIOR_WEIGHT * group_variance) / (
        effective_counts + GROUP_PRIOR_WEIGHT
    )
    return updated

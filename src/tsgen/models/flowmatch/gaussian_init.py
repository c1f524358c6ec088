"""Initialization of `flowmatch`: fit a Gaussian to incomplete windows, and impute the gaps from it."""

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.models.flowmatch.gaussian import WindowGaussian

EM_ROUNDS = 4, 28  # at missing rates of 0 and 1
MAX_EM_WORK = 1.1e9  # cells times the size of their linear systems: about ten seconds
REFERENCE_SAMPLE_COUNT = 5
PRIOR_CELLS = 0.3
LEVEL_BINS = 24  # over +-3 standard deviations


def fit_gaussian_with_gaps(
    gaussian: WindowGaussian, batch: Batch, effective_count: float, stationary: bool
) -> Tensor:
    """Fit by stochastic EM, and return the last imputed windows."""
    missing_rate = 1 - float(batch.mask.float().mean())
    gaussian.fit(
        windows := compute_initial_imputation(batch) if missing_rate else batch.values,
        effective_count,
        stationary,
    )
    steps, channels = windows.shape[1:]
    max_rounds = max(EM_ROUNDS[0], MAX_EM_WORK / (windows.numel() * (3 * steps + channels)))
    for _ in range(round(min(np.interp(missing_rate, (0, 1), EM_ROUNDS), max_rounds)) if missing_rate else 0):
        windows = gaussian.condition_windows(
            gaussian.unwhiten(torch.randn_like(windows)), batch.values, batch.mask
        )
        gaussian.fit(windows, effective_count, stationary)
    return windows


def compute_initial_imputation(batch: Batch) -> Tensor:
    """EM converges slowly, so initialize per channel: interpolation if it is smooth, noise if it is white.

    Each observation is regressed on its neighbours' linear interpolation and on the leave-one-out window mean.
    """
    values = batch.values.double()
    observed = batch.mask.double()
    neighbours = NearestObservations.from_batch(batch)
    leave_one_out_means = (values.sum(1, keepdim=True) - values) / (
        observed.sum(1, keepdim=True) - observed
    ).clamp(min=1)
    predictors = torch.stack([neighbours.interpolate_linearly().double(), leave_one_out_means], -1)
    rows = predictors * observed[..., None]
    gram = torch.einsum("btci,btcj->cij", rows, rows) + 1e-6 * torch.eye(2)
    weights = torch.linalg.solve(gram, torch.einsum("btci,btc->ci", rows, values))
    expected = (predictors * weights).sum(-1)
    residual_std = (
        ((values - expected) * observed).square().sum((0, 1)) / observed.sum((0, 1)).clamp(min=1)
    ).sqrt()
    noisiness = (1 - weights[:, 0]).clamp(0, 1)
    samples = expected + noisiness * residual_std * torch.randn_like(values)
    return batch.values.where(batch.mask, samples.where(noisiness > 0.2, predictors[..., 0]).float())


def impute_with_local_variance(gaussian: WindowGaussian, batch: Batch) -> Tensor:
    """Sample from the posterior, with each window's and channel's variance matched to its observations."""
    reference_samples = [
        batch.with_values(gaussian.unwhiten(torch.randn_like(batch.values)))
        for _ in range(REFERENCE_SAMPLE_COUNT)
    ]
    roughness, counts = map(
        torch.stack, zip(*map(_compute_roughness, [batch, *reference_samples]), strict=True)
    )
    relative = roughness[:2] / (roughness[2:].mean(0) + 1e-12)
    baseline = _average_variance_by_level(batch, relative[0], counts[0])
    relative[0] /= baseline
    observed_log_ratios, null_log_ratios = (
        (counts[0] * relative + PRIOR_CELLS) / (counts[0] + PRIOR_CELLS)
    ).log()
    # Shrink the between-window differences by the fraction that the Gaussian's samples also show.
    reliability = (
        1 - null_log_ratios.var(0, correction=0) / (observed_log_ratios.var(0, correction=0) + 1e-9)
    ).clamp(min=0)
    ratios = baseline * (reliability * observed_log_ratios).exp()
    ratios = ratios / ratios.mean(0)
    unconditioned = gaussian.unwhiten(torch.randn_like(batch.values))
    return gaussian.condition_windows(
        gaussian.mean.lerp(unconditioned, ratios.sqrt().clamp(max=4)), batch.values, batch.mask
    )


def _average_variance_by_level(batch: Batch, variances: Tensor, counts: Tensor) -> Tensor:
    """Average (B, 1, C) `variances` over windows of similar level: normal scores magnify some levels."""
    levels = batch.values.sum(1, keepdim=True) / batch.mask.sum(1, keepdim=True).clamp(min=1)
    bins = (levels * LEVEL_BINS / 6 + LEVEL_BINS / 2).long().clamp(0, LEVEL_BINS - 1)
    prior = variances.new_full((LEVEL_BINS, *variances.shape[1:]), PRIOR_CELLS)
    return (
        prior.scatter_add(0, bins, variances * counts) / prior.scatter_add(0, bins, counts.float())
    ).gather(0, bins)


def _compute_roughness(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return (B, 1, C) sums of squared interpolation errors per unit of time, and their counts."""
    neighbours = NearestObservations.from_batch(batch.without_edges())
    is_interior = batch.mask & (neighbours.since + neighbours.until).isfinite()
    errors = (batch.values - neighbours.interpolate_linearly()).square() / neighbours.since.minimum(
        neighbours.until
    ).clamp(min=0.1)
    return (errors * is_interior).sum(1, keepdim=True), is_interior.sum(1, keepdim=True)

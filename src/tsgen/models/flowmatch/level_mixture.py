"""A Gaussian mixture over window means (levels), which shortens the flow's transport distance."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.data.windows import get_evenly_spaced_indices

EM_ROUNDS = 25
MIN_RELATIVE_WEIGHT = 1 / 3  # relative to a uniform weight; a smaller cluster could represent one individual
MAX_STANDARD_DEVIATIONS = 3


class LevelMixture(nn.Module):
    """A tied-covariance Gaussian mixture over a window's mean in each channel and each conditioning variable."""

    centres: Tensor  # (K, C + conditions)
    whitening: Tensor  # of the shared covariance, in which levels and conditions are independent
    log_weights: Tensor  # (K,), log mixture weights
    log_priors: Tensor  # (K,), adjusted so that sampling given the conditions reproduces those weights

    def __init__(self, cluster_count: int, channels: int, conditions: int) -> None:
        super().__init__()
        self.channels = channels
        self.register_buffer("centres", torch.zeros(cluster_count, channels + conditions))
        self.register_buffer("whitening", torch.eye(channels + conditions))
        self.register_buffer("log_weights", torch.zeros(cluster_count))
        self.register_buffer("log_priors", torch.zeros(cluster_count))

    def get_levels(self, clusters: Tensor) -> Tensor:
        """(B, 1, C)"""
        return self.centres[clusters, None, : self.channels]

    def fit(self, points: Tensor) -> None:
        """Fit by EM to the `compute_window_means` of complete windows."""
        cluster_count, dimension = self.centres.shape
        is_level = torch.arange(dimension) < self.channels
        self.centres.copy_(
            points[np.resize(get_evenly_spaced_indices(len(points), cluster_count), cluster_count).tolist()]
        )
        self.whitening.copy_(torch.diag(1 + 2.0 * is_level))
        scatter = points.double().T @ points.double() / len(points)
        for _ in range(EM_ROUNDS):
            responsibilities = (self._compute_log_densities(points) + self.log_weights).softmax(1)
            weights = responsibilities.mean(0)
            self.centres.copy_(responsibilities.T @ points / responsibilities.sum(0)[:, None].clamp(min=1e-6))
            self.log_weights.copy_(
                weights.log().masked_fill(weights < MIN_RELATIVE_WEIGHT / cluster_count, -torch.inf)
            )
            within_covariance = scatter - self.centres.double().T * weights @ self.centres.double()
            within_covariance = within_covariance * (is_level[:, None] == is_level) + 1e-3 * torch.eye(
                dimension
            )
            self.whitening.copy_(torch.linalg.cholesky(within_covariance).inverse().T)
        self.centres[self.log_weights.isinf()] = 0

        self.log_priors.copy_(self.log_weights)
        condition_log_densities = self._compute_log_densities(points, self.channels)
        for _ in range(EM_ROUNDS):
            implied_weights = (condition_log_densities + self.log_priors).softmax(1).mean(0)
            self.log_priors.add_(self.log_weights - implied_weights.clamp(min=1e-9).log())

    def sample_given_windows(self, windows: Tensor, batch: Batch) -> Tensor:
        logits = self._compute_log_densities(compute_window_means(windows, batch)) + self.log_weights
        return _sample_categorical(logits, torch.rand_like(logits[:, 0]))

    def sample_given_observations(
        self, batch: Batch, estimates: Tensor, precisions: Tensor, uniforms: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sample clusters and their levels, given the conditions and (B, C) estimates of the levels."""
        levels = self.centres[:, : self.channels]
        logits = (
            self._compute_log_densities(compute_window_means(batch.values, batch), self.channels)
            + self.log_priors
        )
        residuals = (estimates[:, None] - levels) * precisions[:, None].sqrt()
        clusters = _sample_categorical(logits - residuals.square().sum(-1) / 2, uniforms)
        # If new data is far from every cluster, shift the level towards it to keep the flow in distribution.
        excess = F.softshrink(residuals[torch.arange(len(clusters)), clusters], MAX_STANDARD_DEVIATIONS)
        return clusters, self.get_levels(clusters) + (excess / precisions.sqrt().clamp(min=1e-6))[:, None]

    def _compute_log_densities(self, points: Tensor, start: int = 0) -> Tensor:
        """Return (N, K) unnormalized log densities of the coordinates from index `start` on."""
        whitening = self.whitening[start:, start:]
        centres = self.centres[:, start:] @ whitening
        return points[:, start:] @ whitening @ centres.T - centres.square().sum(1) / 2


def compute_window_means(windows: Tensor, batch: Batch) -> Tensor:
    return torch.cat([part.mean(1) for part in (windows, *batch.get_conditions())], 1)


def _sample_categorical(logits: Tensor, uniforms: Tensor) -> Tensor:
    """Sample cluster indices by inverse transform of (B,) `uniforms`."""
    cdf = logits.softmax(1).cumsum(1)
    return (cdf < (1 - uniforms[:, None]) * cdf[:, -1:]).sum(1)

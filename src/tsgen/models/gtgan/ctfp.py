"""The continuous-time flow process: a stochastic process, transformed pointwise by a normalising flow."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch, masked_mean
from tsgen.data.selection import Selection
from tsgen.models.gtgan.cnf import CNF, sample_probe
from tsgen.models.gtgan.processes import BaseProcess, StationaryProcess
from tsgen.models.gtgan.slow_feature_analysis import SlowFeatureAnalysis

POINTS_PER_SOLVE = 4096  # larger chunks exceed the CPU cache


class PenaltyWeights(NamedTuple):
    """The weights of GT-GAN's four regularisers."""

    reconstruction: float
    kinetic: float
    jacobian: float
    directional: float


class CTFP(nn.Module):
    def __init__(self, process: BaseProcess, flow: CNF, size: int, span: int, jitter: float) -> None:
        super().__init__()
        self.process, self.flow, self.span, self.jitter = process, flow, span, jitter
        self.features = SlowFeatureAnalysis(size)

    def fit_to_latents(self, latents: Tensor, batch: Batch) -> None:
        """Choose the coordinates in which independent stationary processes fit the latents best."""
        if isinstance(self.process, StationaryProcess):
            latents, has_previous = self._add_jitter(latents), batch.valid[:, 1:]
            correlation = self.features.fit(latents[batch.valid], latents.diff(dim=1)[has_previous])
            interval = masked_mean(batch.intervals[:, 1:], has_previous)
            self.process.initialize_from_correlation(correlation, max(float(interval), 0.1))

    def sample(self, times: Tensor, valid: Tensor) -> Tensor:
        """Return (B, T, size) latents."""
        path, selection = self.process.sample(times), Selection.from_mask(valid)
        if len(selection.is_selected):
            points = [
                self.flow(chunk.gather(path), self._normalize_times(chunk.gather(times)), chunk.is_selected)
                for chunk in selection.split(POINTS_PER_SOLVE)
            ]
            path = selection.scatter(path, torch.cat(points))
        return self.features.inverse(path)

    def compute_loss(
        self, latents: Tensor, times: Tensor, valid: Tensor, point_count: int | None, weights: PenaltyWeights
    ) -> Tensor:
        """Return the negative log-density per value (Eq. 8) on `point_count` steps of each path, plus the penalties."""
        if point_count is not None and point_count < valid.shape[1]:
            indices = (
                torch.arange(len(valid), device=valid.device)[:, None],
                _sample_adjacent_pairs(valid, point_count),
            )
            latents, times, valid = latents[indices], times[indices], valid[indices]
        selection = Selection.from_mask(valid)
        if not len(mask := selection.is_selected):
            return 0 * self.flow.field.head.bias.sum()
        path = self.features(self._add_jitter(latents))
        features, normalized_times = selection.gather(path), self._normalize_times(selection.gather(times))
        inverse = self.flow.invert(
            features, normalized_times, selection.gather(sample_probe(path)), weights.directional > 0, mask
        )
        log_density = selection.gather(self.process.log_prob(selection.scatter(path, inverse.noise), times))
        losses = (
            -(log_density + inverse.log_volume) / path.shape[-1]
            + weights.kinetic * inverse.kinetic
            + weights.jacobian * inverse.jacobian
            + weights.directional * inverse.directional
        )
        if weights.reconstruction:
            errors = (self.flow(inverse.noise, normalized_times, mask) - features).square().mean(1)
            losses = losses + weights.reconstruction * errors
        return masked_mean(losses, mask)

    def _add_jitter(self, latents: Tensor) -> Tensor:
        # Duplicate and discrete channels lie on lower-dimensional manifolds, where the density would be infinite.
        return latents + self.jitter * torch.randn_like(latents)

    def _normalize_times(self, times: Tensor) -> Tensor:
        # Times beyond the training window are clamped to its end.
        return (times / self.span).clamp(max=1)[:, None] * 2 - 1


def _sample_adjacent_pairs(valid: Tensor, point_count: int) -> Tensor:
    """Return (B, point_count) sorted step indices in adjacent pairs, so that short and long lags both occur."""
    batch_size, step_count = valid.shape
    shift = torch.randint(2, (batch_size, 1), device=valid.device)
    pair_index = (torch.arange(step_count, device=valid.device) + shift) // 2
    priority = torch.rand(batch_size, step_count, device=valid.device).gather(1, pair_index) + valid
    return priority.topk(point_count, 1).indices.sort(1).values

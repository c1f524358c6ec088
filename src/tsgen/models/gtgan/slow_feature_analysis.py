"""Slow feature analysis: whiten, then rotate to diagonalize the second moment of the increments."""

import torch
from torch import Tensor, nn


class SlowFeatureAnalysis(nn.Module):
    """A fixed invertible affine map; the identity until it is fitted."""

    mean: Tensor
    forward_matrix: Tensor
    inverse_matrix: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("forward_matrix", torch.eye(size))
        self.register_buffer("inverse_matrix", torch.eye(size))

    def fit(self, points: Tensor, increments: Tensor) -> Tensor:
        """Fit to (N, size) `points` and (M, size) `increments`; return each feature's lag-1 autocorrelation."""
        self.mean.copy_(points.mean(0))
        variances, eigenvectors = torch.linalg.eigh(_compute_second_moment(points - self.mean))
        whitening = eigenvectors / variances.clamp(min=1e-8).sqrt()
        increment_variances, rotation = torch.linalg.eigh(
            _compute_second_moment(increments.double() @ whitening)
        )
        self.forward_matrix.copy_(whitening @ rotation)
        self.inverse_matrix.copy_((whitening @ rotation).inverse())
        return (1 - increment_variances / 2).float()

    def forward(self, points: Tensor) -> Tensor:
        return (points - self.mean) @ self.forward_matrix

    def inverse(self, features: Tensor) -> Tensor:
        return features @ self.inverse_matrix + self.mean


def _compute_second_moment(rows: Tensor) -> Tensor:
    return rows.double().T @ rows.double() / max(len(rows), 1)

"""The calendar-dependent component of a window, such as the daily cycle of a temperature."""

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch

RIDGE = 0.02  # suppresses a covariate that is nearly constant within a window


class CalendarRegression(nn.Module):
    """A linear regression on the covariates, centred within each window."""

    weights: Tensor  # (K, C)

    def __init__(self, covariate_count: int, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(covariate_count, channel_count))

    def fit(self, pairs: list[tuple[Tensor, Batch]]) -> None:
        """Fit to pairs of complete windows and their batch."""
        if len(self.weights):
            inputs = torch.cat([_centre_covariates(batch) for _, batch in pairs]).flatten(0, 1)
            targets = torch.cat([windows for windows, _ in pairs]).flatten(0, 1)
            gram = inputs.T @ inputs + RIDGE * len(inputs) * torch.eye(len(self.weights))
            self.weights.copy_(torch.linalg.solve(gram, inputs.T @ targets))

    def forward(self, batch: Batch) -> Tensor:
        """Return the offset to add to (B, T, C) values."""
        return _centre_covariates(batch) @ self.weights if len(self.weights) else self.weights.new_zeros(())


def _centre_covariates(batch: Batch) -> Tensor:
    assert batch.covariates is not None
    return batch.covariates - batch.covariates.mean(1, keepdim=True)

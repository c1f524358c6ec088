"""Errors in the marginals, the autocorrelation and the cross-correlation."""

import numpy as np
import torch
from torch import Tensor

from tsgen.evaluation.metrics.base import WindowMetric, sample_indices

MAX_CELLS = 3_000_000


class StatisticError(WindowMetric):
    """The mean absolute difference between a statistic of the two sets."""

    def compute_statistic(self, windows: Tensor) -> Tensor:
        raise NotImplementedError

    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Tensor:
        count = max(1, MAX_CELLS // real[0].numel())
        real_statistic, synthetic_statistic = (
            self.compute_statistic(w[sample_indices(count, len(w), rng)]) for w in (real, synthetic)
        )
        return (real_statistic - synthetic_statistic).abs().mean().nan_to_num(0.0)


class MarginalError(StatisticError):
    """The Wasserstein distance between the marginals, as a fraction of the real range, averaged over channels.

    0 is best. The parameters and methods are those of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> real = torch.linspace(0, 10, 600).reshape(25, 24, 1)
    >>> round(tsgen.evaluation.MarginalError()(real, real + 1).item(), 3)
    0.1
    """

    def compute_statistic(self, windows: Tensor) -> Tensor:
        levels = (np.arange(200) + 0.5) / 200
        # NumPy sorts with SIMD instructions, several times faster than torch.quantile on a CPU.
        ordered = np.sort(windows.flatten(0, 1).T.contiguous().cpu().numpy())
        return torch.from_numpy(np.quantile(ordered, levels, axis=1)).to(windows)


class AutocorrelationError(StatisticError):
    """The mean absolute autocorrelation error over all channels and lags up to min(T // 2, 48).

    0 is best. The parameters and methods are those of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> constant = torch.tensor([[0.0, 0.0], [1.0, 1.0]])[..., None]  # lag-1 autocorrelation 1
    >>> alternating = torch.tensor([[0.0, 1.0], [1.0, 0.0]])[..., None]  # lag-1 autocorrelation -1
    >>> tsgen.evaluation.AutocorrelationError()(constant, alternating).item()
    2.0
    """

    def compute_statistic(self, windows: Tensor) -> Tensor:
        lags = range(1, min(windows.shape[1] // 2, 48) + 1)
        pairs = [
            (standardize_rows(windows[:, lag:]) * standardize_rows(windows[:, :-lag])).mean(0) for lag in lags
        ]
        return torch.stack(pairs) if pairs else windows.new_zeros(1)


class CrossCorrelationError(StatisticError):
    """The mean absolute error of the lag-0 correlation over all pairs of distinct channels.

    0 is best. The parameters and methods are those of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> x = torch.rand(50, 24, 1)
    >>> metric = tsgen.evaluation.CrossCorrelationError()
    >>> round(metric(torch.cat([x, x], -1), torch.cat([x, -x], -1)).item(), 3)
    2.0
    """

    def compute_statistic(self, windows: Tensor) -> Tensor:
        rows = standardize_rows(windows)
        first, second = torch.triu_indices(rows.shape[1], rows.shape[1], 1)
        return (rows.T @ rows / len(rows))[first, second]


def standardize_rows(windows: Tensor) -> Tensor:
    centered = windows.flatten(0, 1) - windows.mean(0).mean(0)
    return centered / centered.square().mean(0).sqrt().clamp(min=1e-6)

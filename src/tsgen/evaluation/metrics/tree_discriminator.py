"""A more sensitive discriminator than the GRU: gradient-boosted trees on window statistics."""

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from tsgen.evaluation.metrics.base import WindowMetric, sample_indices

MAX_WINDOWS = 5000
BLOCK_COUNT = 50


def compute_window_features(windows: Tensor) -> Tensor:
    """Return (N, features): moments, extremes, endpoints, and differences over time and between channels."""
    parts = [windows.mean(1), windows.std(1, correction=0), windows.amin(1), windows.amax(1)]
    parts += [windows[:, 0], windows[:, -1]]
    for order in range(1, min(3, windows.shape[1])):
        sizes = windows.diff(order, dim=1).abs()
        parts += [sizes.mean(1), sizes.amax(1)]
    channel_differences = windows.diff(dim=2)
    if channel_differences.numel():
        parts += [channel_differences.mean(1), channel_differences.std(1, correction=0)]
    return torch.cat(parts, 1)


class BoostedScore(WindowMetric):
    """|accuracy - 0.5| of gradient-boosted trees, tested on windows that overlap no training window.

    0 is best, and 0.5 is worst. The result is NaN if there are too few windows for a test split. The
    parameters and methods are those of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> real = torch.rand(200, 8, 1)
    >>> tsgen.evaluation.BoostedScore()(real, real + 2).item() > 0.4
    True
    """

    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Tensor:
        steps = real.shape[1]
        real_rows, synthetic_rows = self.get_first_rows(real)
        if synthetic_rows is None:
            synthetic_rows = torch.arange(len(synthetic)) * steps
        real_parts = _split_by_blocks(real_rows.cpu(), steps)
        synthetic_parts = _split_by_blocks(synthetic_rows.cpu(), steps)
        sets = []
        for real_part, synthetic_part in zip(real_parts, synthetic_parts, strict=True):
            count = min(len(real_part), len(synthetic_part), MAX_WINDOWS)
            if count == 0:
                return torch.tensor(torch.nan)
            features = [
                compute_window_features(windows[part[sample_indices(count, len(part), rng)]])
                for windows, part in ((real, real_part), (synthetic, synthetic_part))
            ]
            sets.append((torch.cat(features).cpu().numpy(), np.repeat([1, 0], count)))
        trees = HistGradientBoostingClassifier(early_stopping=False, random_state=self.seed).fit(*sets[0])
        return torch.tensor(abs(trees.score(*sets[1]) - 0.5))


def _split_by_blocks(first_rows: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Return training and test indices. Every fifth row block is for testing; straddling windows are dropped."""
    size = steps * max(1, int(first_rows.max() + steps) // (BLOCK_COUNT * steps))
    if len(first_rows) > 1 and first_rows.sort().values.diff().min() < steps:
        size = max(size, 3 * steps)
    starts_in_test, ends_in_test = ((first_rows + offset) // size % 5 == 2 for offset in (0, steps - 1))
    return (~starts_in_test & ~ends_in_test).nonzero()[:, 0], (starts_in_test & ends_in_test).nonzero()[:, 0]

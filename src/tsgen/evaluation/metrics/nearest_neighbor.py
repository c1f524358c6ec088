"""Memorization detection by the distance to the nearest training window."""

import torch
from torch import Tensor

from tsgen.evaluation.metrics.base import WindowMetric, sample_indices

MAX_QUERIES = 2000


def compute_nearest_distances(
    queries: Tensor, windows: Tensor, query_rows: Tensor | None = None, window_rows: Tensor | None = None
) -> Tensor:
    """Return each query's distance to its nearest window, excluding overlapping ones if rows are given."""
    steps, center = windows.shape[1], windows.mean(0).flatten()
    queries, windows = queries.flatten(1) - center, windows.flatten(1) - center
    norms, results = windows.square().sum(1), []
    for chunk in torch.arange(len(queries), device=queries.device).split(256):
        ranking = norms.addmm(queries[chunk], windows.T, alpha=-2)
        if query_rows is not None and window_rows is not None:
            ranking.masked_fill_((query_rows[chunk, None] - window_rows).abs() < steps, torch.inf)
        # The matrix product only selects candidates: its rounding error would hide an exact copy.
        ranks, candidates = ranking.topk(min(4, len(windows)), largest=False)
        distances = (queries[chunk, None] - windows[candidates]).norm(dim=-1)
        results.append(distances.masked_fill(ranks.isinf(), torch.inf).amin(1))
    return torch.cat(results)


class NearestRatio(WindowMetric):
    """Nearest-neighbor distance of synthetic windows to the training set, relative to that of real windows.

    `compute` returns a dict of scalar tensors. `nearest_ratio` is the ratio of the median distances, and
    `nearest_ratio_p1` that of their 1st percentiles: 1 is best, and a value near 0 indicates memorization.
    `exact_matches` counts the synthetic windows that equal a real one. The parameters and methods are those
    of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> real = torch.rand(50, 24, 3)
    >>> tsgen.evaluation.NearestRatio()(real, real[:10])["exact_matches"].item()
    10.0
    """

    higher_is_better = True

    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        real_rows, synthetic_rows = self.get_first_rows(real)
        indices = sample_indices(MAX_QUERIES, len(real), rng)
        real_distances = compute_nearest_distances(real[indices], real, real_rows[indices], real_rows)
        indices = sample_indices(MAX_QUERIES, len(synthetic), rng)
        rows = None if synthetic_rows is None else synthetic_rows[indices]
        distances = compute_nearest_distances(synthetic[indices], real, rows, real_rows)
        real_distances = real_distances.masked_fill(real_distances.isinf(), torch.nan)
        return {
            "nearest_ratio": distances.median() / real_distances.nanmedian(),
            "nearest_ratio_p1": distances.quantile(0.01) / real_distances.nanquantile(0.01),
            "exact_matches": torch.tensor(float(_count_exact_matches(real, synthetic))),
        }


def _count_exact_matches(real: Tensor, synthetic: Tensor) -> int:
    real_hashes = {hash(window.tobytes()) for window in real.cpu().numpy()}
    return sum(hash(window.tobytes()) in real_hashes for window in synthetic.cpu().numpy())

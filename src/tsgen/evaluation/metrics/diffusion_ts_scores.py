"""Context-FID and the correlational score, as Diffusion-TS (Yuan and Qiao 2024) computes them."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tsgen.atomic_write import write_atomically
from tsgen.errors import TsgenError
from tsgen.evaluation.metrics.base import WindowMetric
from tsgen.evaluation.metrics.statistic_errors import standardize_rows
from tsgen.evaluation.metrics.ts2vec import TS2Vec

CORRELATIONAL_REPEATS, CORRELATIONAL_DIVISOR = 5, 10


class ContextFID(WindowMetric):
    """The Fréchet distance between the TS2Vec embeddings of the real and the synthetic windows.

    0 is best. The encoder is trained on the real windows, which need at least 2 steps. The estimate is biased
    upwards in small sets, so compare only sets of equal size.

    Parameters
    ----------
    cache_directory : Path, optional
        Where to keep the trained encoder, so that it is fitted once for each real set and seed.
    **options : dict
        The parameters of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> real = torch.rand(20, 2, 1)
    >>> round(tsgen.evaluation.ContextFID()(real, real).item(), 4)
    0.0
    """

    def __init__(self, cache_directory: Path | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.cache_directory = cache_directory

    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Tensor:
        encoder = load_or_fit_encoder(real, self.seed, self.cache_directory)
        return compute_frechet_distance(encoder.embed_windows(real), encoder.embed_windows(synthetic))


@torch.inference_mode(False)
def load_or_fit_encoder(real: Tensor, seed: int, cache_directory: Path | None) -> TS2Vec:
    if real.shape[1] < 2:
        raise TsgenError("Context-FID needs windows of at least 2 steps.")
    encoder = TS2Vec(real.shape[1], real.shape[2], torch.Generator().manual_seed(seed))
    if cache_directory is None:
        return encoder.fit(real)
    digest = hashlib.sha256(real.cpu().contiguous().numpy().data)
    digest.update(repr((real.shape, seed)).encode())
    path = Path(cache_directory, f"ts2vec-{digest.hexdigest()[:16]}.pt")
    if path.exists():
        encoder.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        return encoder.to(real.device).eval()
    encoder.fit(real)
    # A read-only cache directory must not cost a run its scores.
    with suppress(TsgenError), write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(encoder.state_dict(), file)
    return encoder


def compute_frechet_distance(first: Tensor, second: Tensor) -> Tensor:
    """The squared 2-Wasserstein distance between Gaussians fitted to two (N, D) sets, or NaN if N < 2."""
    if min(len(first), len(second)) < 2 or not second.isfinite().all():
        return torch.tensor(torch.nan)
    first, second = first.cpu().double(), second.cpu().double()
    first_root, second_root = (_compute_covariance_root(points) for points in (first, second))
    # tr((AB)^½) is the nuclear norm of the product of any square roots of A and B.
    cross_term = torch.linalg.matrix_norm(first_root.T @ second_root, "nuc")
    traces = first_root.square().sum() + second_root.square().sum()
    return ((first.mean(0) - second.mean(0)).square().sum() + traces - 2 * cross_term).clamp(min=0)


def _compute_covariance_root(points: Tensor) -> Tensor:
    eigenvalues, eigenvectors = torch.linalg.eigh(torch.atleast_2d(points.T.cov()))
    return eigenvectors * eigenvalues.clamp(min=0).sqrt()


class CorrelationalScore(WindowMetric):
    """A tenth of the summed absolute error of the lag-0 correlations, over the matrix's lower triangle.

    `compute` returns a tensor of shape (5,): each repeat draws a fifth of the windows with replacement, so even
    equal sets score above 0. The parameters and methods are those of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> x = torch.rand(50, 24, 1)
    >>> metric = tsgen.evaluation.CorrelationalScore()
    >>> round(metric(torch.cat([x, x], -1), torch.cat([x, -x], -1)).mean().item(), 3)
    0.2
    """

    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Tensor:
        count = max(1, len(real) // CORRELATIONAL_REPEATS)

        def sample_correlations(windows: Tensor) -> Tensor:
            rows = standardize_rows(windows[torch.randint(len(windows), (count,), generator=rng)])
            return rows.T @ rows / len(rows)

        errors = [
            (sample_correlations(real) - sample_correlations(synthetic)).tril().abs().sum()
            for _ in range(CORRELATIONAL_REPEATS)
        ]
        return torch.stack(errors) / CORRELATIONAL_DIVISOR

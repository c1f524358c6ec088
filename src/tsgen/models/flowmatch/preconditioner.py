"""The inverse of each channel's temporal covariance, restricted to a window's observed steps."""

from collections.abc import Callable

import torch
from torch import Tensor

MAX_EXACT_STEPS = 192
CONDITIONING_LAGS = 96, 32, 12, 6, 4, 3, 2, 1, 0  # in observations: the predictors, then the target
JITTER = 1e-9

LinearSolver = Callable[[Tensor], Tensor]  # of (N, T, C) cells; N is a multiple of the mask's batch size


def make_channel_preconditioner(channel_covariances: Tensor, mask: Tensor) -> LinearSolver:
    """`channel_covariances` is (C, T, T). The preconditioner does not propagate values into the gaps."""
    # Windows with identical masks, as in autoregressive continuation, share one linear system.
    observed = (mask[:1] if (mask == mask[:1]).all() else mask).mT
    solve = (
        _make_exact_solver if channel_covariances.shape[-1] <= MAX_EXACT_STEPS else _make_vecchia_solver
    )(channel_covariances, observed)

    def apply_inverse(cells: Tensor) -> Tensor:
        columns = cells.unflatten(0, (-1, len(observed))).permute(1, 3, 2, 0)
        return solve(columns).permute(3, 0, 2, 1).flatten(0, 1)

    return apply_inverse


def count_entries_per_window(steps: int, channels: int) -> int:
    return channels * steps * (steps if steps <= MAX_EXACT_STEPS else len(CONDITIONING_LAGS) ** 2)


def _make_exact_solver(channel_covariances: Tensor, observed: Tensor) -> LinearSolver:
    factor = _compute_masked_cholesky(channel_covariances, observed)
    return lambda columns: torch.cholesky_solve(columns, factor)


def _make_vecchia_solver(channel_covariances: Tensor, observed: Tensor) -> LinearSolver:
    """Vecchia's approximation, O(T): each observation is regressed on a few earlier ones."""
    ranks = (observed.cumsum(-1) - 1)[..., None] - torch.tensor(
        CONDITIONING_LAGS, device=channel_covariances.device
    )
    observed_first = (~observed).to(torch.uint8).argsort(dim=-1, stable=True)
    steps = observed_first.take_along_dim(ranks.clamp(min=0).flatten(-2), -1)
    used = (ranks >= 0) & observed[..., None]
    steps = steps.view_as(ranks)
    channels = torch.arange(len(channel_covariances), device=channel_covariances.device)[:, None, None, None]
    factor = _compute_masked_cholesky(
        channel_covariances[channels, steps[..., None], steps[..., None, :]], used
    )
    last_unit_vector = torch.eye(
        len(CONDITIONING_LAGS), dtype=channel_covariances.dtype, device=channel_covariances.device
    )[:, -1:]
    weights = torch.linalg.solve_triangular(factor.mT, last_unit_vector, upper=True) * used[..., None]

    def solve(columns: Tensor) -> Tensor:
        indices = steps.flatten(-2)[..., None].expand(-1, -1, -1, columns.shape[-1])
        residuals = (weights * columns.gather(2, indices).unflatten(2, steps.shape[-2:])).sum(
            -2, keepdim=True
        )
        return torch.zeros_like(columns).scatter_add(2, indices, (weights * residuals).flatten(2, 3))

    return solve


def _compute_masked_cholesky(covariances: Tensor, observed: Tensor) -> Tensor:
    """Return Cholesky factors, with identity rows and columns for the unobserved steps."""
    observed = observed.double()
    system = covariances * observed[..., None] * observed[..., None, :]
    system.diagonal(dim1=-2, dim2=-1).add_(1 - observed + JITTER)
    return torch.linalg.cholesky_ex(system).L

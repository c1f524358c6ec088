"""A Gaussian model of whole windows: the exact, linear part of `flowmatch`."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn

from tsgen.models.flowmatch.preconditioner import (
    MAX_EXACT_STEPS,
    count_entries_per_window,
    make_channel_preconditioner,
)

SOLVER_STEPS = 8  # twice as many with the approximate preconditioner
MIN_WINDOWS_PER_STEP = 8
CELLS_PER_SOLVE = 1_000_000
MIN_WINDOWS_PER_SOLVE, MAX_CELLS_PER_SOLVE = 64, 12_000_000


class WindowGaussian(nn.Module):
    """Maps white noise to a window in three stages. Temporal components are sorted by decreasing variance.

    Each component gets its cross-channel covariance. Each channel then gets its correlations between
    components, which keeps a smooth channel smooth among rough ones. A shared basis maps them to time steps.
    """

    mean: Tensor  # (T, C)
    variances: Tensor  # (T, C), the eigenvalues of each component's cross-channel covariance
    channel_basis: Tensor  # (T, C, C), the corresponding eigenvectors
    coupling: Tensor  # (C, T, T)
    uncoupling: Tensor
    time_basis: Tensor  # (T, T)

    def __init__(self, steps: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(steps, channels))
        self.register_buffer("variances", torch.ones(steps, channels))
        self.register_buffer("channel_basis", torch.eye(channels).repeat(steps, 1, 1))
        self.register_buffer("coupling", torch.eye(steps).repeat(channels, 1, 1))
        self.register_buffer("uncoupling", self.coupling.clone())
        self.register_buffer("time_basis", torch.eye(steps))
        self.covariances: dict[torch.device, tuple[Tensor, Tensor]] = {}  # cached: O(T^3) to compute
        self.register_load_state_dict_post_hook(_clear_covariance_cache)

    def fit(self, windows: Tensor, effective_count: float, stationary: bool) -> None:
        """`effective_count` is the effective number of independent windows."""
        count, steps, channels = windows.shape
        # With few windows, an empirical mean and basis would leak individuals' noise into the samples.
        is_small_sample = not stationary and effective_count < MIN_WINDOWS_PER_STEP * steps
        cosines = torch.from_numpy(dct(np.eye(steps), norm="ortho"))
        mean = windows.mean((0, 1) if stationary else 0)
        self.mean.copy_(
            _compute_denoised_mean(windows, cosines.float(), effective_count) if is_small_sample else mean
        )
        centred = (windows - self.mean).double()
        rows = centred.mT.flatten(0, 1)
        basis = cosines if is_small_sample else torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)
        components = multiply_along_time(basis.T, centred)
        # Few windows give a rank-deficient covariance. Shrinkage lets samples leave the span of the data.
        shrinkage_in_time, shrinkage_in_channels = (
            min(1.0, size / effective_count) ** 2 for size in (steps, channels)
        )
        stds = (components.square().mean(0) + 1e-10 + 0.01 * shrinkage_in_time**2).sqrt()
        if is_small_sample:
            shrinkage_in_time, shrinkage_in_channels = shrinkage_in_time**0.25, shrinkage_in_channels**0.25

        by_channel = (components / stds).permute(2, 1, 0)
        # A Cholesky factor preserves the leading components and their exact cross-channel relations.
        root = torch.linalg.cholesky(
            _compute_correlations(by_channel).lerp(_make_identity(steps, basis), max(shrinkage_in_time, 1e-6))
        )
        inverse_root = root.inverse()
        ratios = stds.T[:, :, None] / stds.T[:, None]

        correlations = _compute_correlations((inverse_root @ by_channel).transpose(0, 1))
        correlations = correlations.lerp(correlations.mean(0), shrinkage_in_channels)
        correlations = correlations.lerp(
            _make_identity(channels, basis), min(1.0, channels / (count * steps)) ** 2 + 1e-8
        )
        variances, eigenvectors = torch.linalg.eigh(correlations * stds[:, :, None] * stds[:, None])
        self.variances.copy_(variances.flip(1).clamp(min=1e-10))
        self.channel_basis.copy_(eigenvectors.flip(2))
        self.coupling.copy_(root * ratios)
        self.uncoupling.copy_(inverse_root * ratios)
        self.time_basis.copy_(basis)
        self.covariances.clear()

    def to_eigenbasis(self, components: Tensor) -> Tensor:
        return (components.transpose(0, 1) @ self.channel_basis.to(components.dtype)).transpose(0, 1)

    def from_eigenbasis(self, components: Tensor) -> Tensor:
        return (components.transpose(0, 1) @ self.channel_basis.mT.to(components.dtype)).transpose(0, 1)

    def whiten(self, windows: Tensor) -> Tensor:
        components = _multiply_per_channel(
            self.uncoupling, multiply_along_time(self.time_basis.T, windows - self.mean)
        )
        return self.to_eigenbasis(components) * self.variances.rsqrt()

    def unwhiten(self, white: Tensor) -> Tensor:
        components = _multiply_per_channel(self.coupling, self.from_eigenbasis(white * self.variances.sqrt()))
        return multiply_along_time(self.time_basis, components) + self.mean

    def condition_windows(self, windows: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Condition `windows` on the observed `values`, by the most likely update under this Gaussian.

        Applied to a prior sample, this gives a posterior sample (Matheron's rule).
        Several samples per window may be passed as (D, B, T, C); they share the factorization.
        """
        to_steps, channel_covariances = self._get_channel_covariances()
        chunks = [
            self._solve_conjugate_gradient(*chunk, to_steps, channel_covariances)
            for chunk in self._iter_chunks(values - windows, mask)
        ]
        return values.where(mask, windows + torch.cat(chunks, -3))

    def estimate_levels(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the offset of each channel's observations from the mean, and the precision of that estimate."""
        if not mask.any():
            return torch.zeros_like(values[:, 0]), torch.zeros_like(values[:, 0])
        chunks, channel_covariances = [], self._get_channel_covariances()[1]
        for residuals, observed in self._iter_chunks(values - self.mean, mask):
            weights = make_channel_preconditioner(channel_covariances, observed)(observed.double())
            precisions = weights.sum(1).clamp(min=0)
            chunks.append(
                torch.stack([(weights * residuals).sum(1) / precisions.clamp(min=1e-9), precisions])
            )
        estimates, precisions = torch.cat(chunks, 1).float()
        return estimates, precisions

    def _iter_chunks(self, residuals: Tensor, mask: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        # Small chunks fit in the cache, but each one rereads all the Gaussian's matrices.
        entry_count = count_entries_per_window(*self.mean.shape)
        chunk_size = max(
            1,
            CELLS_PER_SOLVE // entry_count,
            min(MIN_WINDOWS_PER_SOLVE, MAX_CELLS_PER_SOLVE // entry_count),
        )
        return zip((residuals * mask).split(chunk_size, -3), mask.split(chunk_size), strict=True)

    def _get_channel_covariances(self) -> tuple[Tensor, Tensor]:
        """Return each channel's (C, T, T) map from components to time steps, and its temporal covariance."""
        if (device := self.mean.device) not in self.covariances:
            to_steps = self.time_basis.double() @ self.coupling.double()
            variances = self.channel_basis.double().square() @ self.variances.double()[..., None]
            self.covariances[device] = to_steps, to_steps * variances.permute(1, 2, 0) @ to_steps.mT
        return self.covariances[device]

    def _solve_conjugate_gradient(
        self, residuals: Tensor, mask: Tensor, to_steps: Tensor, channel_covariances: Tensor
    ) -> Tensor:
        """K[:, observed] K[observed, observed]^-1 residuals, by preconditioned conjugate gradients."""
        variances, observed = self.variances.double(), mask.expand_as(residuals).flatten(0, -3).double()

        def apply_covariance(cells: Tensor) -> Tensor:
            return _multiply_per_channel(
                to_steps,
                self.from_eigenbasis(
                    self.to_eigenbasis(_multiply_per_channel(to_steps.mT, cells)) * variances
                ),
            )

        # The preconditioner is each channel's temporal covariance, restricted to its observed steps.
        precondition = make_channel_preconditioner(channel_covariances, mask)
        residual = residuals.flatten(0, -3).double()
        direction = preconditioned = precondition(residual)
        change, squared_norm = torch.zeros_like(residual), _compute_inner_products(residual, preconditioned)
        for _ in range(SOLVER_STEPS * (1 + (len(variances) > MAX_EXACT_STEPS))):
            product = apply_covariance(direction)
            step_size = squared_norm / _compute_inner_products(direction, product)
            change, residual = change + step_size * product, residual - step_size * product * observed
            preconditioned = precondition(residual)
            squared_norm, previous_norm = _compute_inner_products(residual, preconditioned), squared_norm
            direction = preconditioned + squared_norm / previous_norm * direction
        # Propagate the remaining residual within each channel separately.
        return (
            (change + _multiply_per_channel(channel_covariances, preconditioned)).float().view_as(residuals)
        )


def multiply_along_time(matrix: Tensor, windows: Tensor) -> Tensor:
    """Compute `matrix @ windows` as one large product instead of one small product per window."""
    return torch.einsum("st,btc->bsc", matrix, windows).contiguous()


def _clear_covariance_cache(gaussian: WindowGaussian, _keys: object) -> None:
    gaussian.covariances.clear()


def _multiply_per_channel(matrices: Tensor, windows: Tensor) -> Tensor:
    """Apply (C, T, T) matrices to the channels of (B, T, C) windows."""
    return (matrices @ windows.permute(2, 1, 0).contiguous()).permute(2, 1, 0).contiguous()


def _compute_denoised_mean(windows: Tensor, cosines: Tensor, effective_count: float) -> Tensor:
    """Return the mean window with its insignificant DCT components shrunk to zero."""
    variances, means = torch.var_mean(multiply_along_time(cosines.T, windows), 0, correction=0)
    shrinkage_weights = (1 - 3 * variances / effective_count / (means.square() + 1e-12)).clamp(min=0)
    shrinkage_weights[0] = 1
    return cosines @ (means * shrinkage_weights)


def _compute_correlations(rows: Tensor) -> Tensor:
    """Correlate the rows of (..., size, N) centred values. An all-zero row has zero correlations."""
    normalised = rows / rows.norm(dim=-1, keepdim=True).clamp(min=1e-9)
    correlations = normalised @ normalised.mT
    correlations.diagonal(dim1=-2, dim2=-1).fill_(1)
    return correlations


def _make_identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def _compute_inner_products(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2), keepdim=True).clamp(min=1e-30)

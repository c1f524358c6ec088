"""The base stochastic processes of GT-GAN's generator."""

import math

import torch
from torch import Tensor, nn

FOURIER_FEATURE_COUNT = 8


def _compute_normal_log_density(standardized: Tensor, log_std: Tensor | float = 0.0) -> Tensor:
    return -(standardized.square() / 2 + log_std + math.log(2 * math.pi) / 2)


class WienerProcess(nn.Module):
    """The paper's input. It starts one step before the window, so the first point has a density."""

    def __init__(self, size: int, span: int) -> None:
        super().__init__()
        self.size, self.span = size, span

    def _compute_increment_std(self, times: Tensor) -> Tensor:
        intervals = times.diff(dim=1, prepend=torch.full_like(times[:, :1], -1))
        return (intervals.clamp(min=1e-3) / self.span).sqrt()[..., None]

    def sample(self, times: Tensor) -> Tensor:
        return (
            self._compute_increment_std(times) * torch.randn(*times.shape, self.size, device=times.device)
        ).cumsum(1)

    def log_prob(self, path: Tensor, times: Tensor) -> Tensor:
        """Return the (B, T) log-density of each point, conditional on the previous points."""
        increments = path.diff(dim=1, prepend=torch.zeros_like(path[:, :1]))
        std = self._compute_increment_std(times)
        return _compute_normal_log_density(increments / std, std.log()).sum(-1)


class ConstantProcess(nn.Module):
    """The input in the authors' code: one Gaussian vector for a window, whose density ignores time."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def sample(self, times: Tensor) -> Tensor:
        return torch.randn(len(times), 1, self.size, device=times.device).repeat(1, times.shape[1], 1)

    def log_prob(self, path: Tensor, _times: Tensor) -> Tensor:
        return _compute_normal_log_density(path).sum(-1)


class StationaryProcess(nn.Module):
    """Independent unit-variance Gaussian processes, each with a learned sum of exponential, RBF and white kernels.

    k(d) = a * exp(-d / r) + b * exp(-(d / s)^2 / 2) + c * [d = 0], with a + b + c = 1.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.blend = nn.Parameter(torch.zeros(3, size))
        self.log_scales = nn.Parameter(torch.zeros(2, size))

    @torch.no_grad()
    def initialize_from_correlation(self, correlation: Tensor, interval: float) -> None:
        """Initialize so that the autocorrelation at lag `interval` is about `correlation`."""
        correlation = correlation.clamp(0.02, 1 - 1e-5)
        decay = -correlation.log()
        self.log_scales.copy_(torch.stack([interval / decay, interval / decay.sqrt()]).log())
        self.blend.copy_(torch.stack([correlation, correlation, (1 - correlation) / 2]).log())

    def compute_covariance(self, times: Tensor) -> Tensor:
        """Return the (B, size, T, T) covariance, in float64 because the RBF kernel makes it nearly singular."""
        lags = (times[:, None, :, None] - times[:, None, None, :]).abs().double()
        exponential, rbf, white = self.blend.double().softmax(0)[..., None, None]
        exponential_scale, rbf_scale = self.log_scales.double().exp()[..., None, None]
        return (
            exponential * (-lags / exponential_scale).exp()
            + rbf * (-0.5 * (lags / rbf_scale).square()).exp()
            + (white + 1e-7) * torch.eye(times.shape[1], device=times.device)
        )

    def log_prob(self, path: Tensor, times: Tensor) -> Tensor:
        """Return the (B, T) log-density of each point, conditional on the previous points."""
        cholesky_factor = torch.linalg.cholesky_ex(self.compute_covariance(times)).L
        residual = torch.linalg.solve_triangular(cholesky_factor, path.mT[..., None].double(), upper=False)[
            ..., 0
        ]
        log_std = cholesky_factor.diagonal(dim1=-2, dim2=-1).log()
        return _compute_normal_log_density(residual, log_std).sum(1).float()

    @torch.no_grad()
    def sample(self, times: Tensor) -> Tensor:
        """Return (B, T, size) paths, in O(T) time."""
        exponential_scale, rbf_scale = self.log_scales.exp()
        noise, white = torch.randn(2, *times.shape, len(exponential_scale), device=times.device)
        decay = times.diff(dim=1)[..., None] / exponential_scale
        autocorrelation, innovations = (-decay).exp(), (-(-2 * decay).expm1()).sqrt() * noise[:, 1:]
        exponential = [noise[:, 0]]
        for step in range(times.shape[1] - 1):
            exponential.append(innovations[:, step].addcmul(autocorrelation[:, step], exponential[-1]))
        # Random Fourier features with Gaussian frequencies have the RBF covariance (Bochner's theorem).
        rbf = torch.zeros_like(white)
        for frequency, a, b in torch.randn(
            FOURIER_FEATURE_COUNT, 3, *white[:, :1].shape, device=times.device
        ):
            angle = times[..., None] * (frequency / rbf_scale)
            rbf += a * angle.cos() + b * angle.sin()
        components = torch.stack([torch.stack(exponential, 1), rbf / FOURIER_FEATURE_COUNT**0.5, white], -2)
        return (components * self.blend.softmax(0).sqrt()).sum(-2)


BaseProcess = WienerProcess | ConstantProcess | StationaryProcess

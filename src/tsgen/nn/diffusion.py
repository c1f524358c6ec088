"""The forward process and the ancestral sampler of a DDPM (Ho et al. 2020)."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn


class NoiseSchedule(nn.Module):
    signal_variances: Tensor  # (K,) the cumulative products of 1 - beta

    def __init__(self, betas: Tensor) -> None:
        super().__init__()
        self.register_buffer("signal_variances", (1 - betas.double()).cumprod(0).float(), persistent=False)

    def add_noise(self, clean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the noisy (B, T, C) windows, their noise, and each one's random (B,) noise level."""
        levels = torch.randint(len(self.signal_variances), (len(clean),), device=clean.device)
        signal, noise = self.signal_variances[levels, None, None], torch.randn_like(clean)
        return signal.sqrt() * clean + (1 - signal).sqrt() * noise, noise, levels

    def remove_noise(self, noisy: Tensor, noise: Tensor, levels: Tensor) -> Tensor:
        signal = self.signal_variances[levels, None, None]
        return (noisy - (1 - signal).sqrt() * noise) / signal.sqrt()

    def sample(
        self,
        denoise: Callable[[Tensor, Tensor], Tensor],
        sample_noise: Callable[[], Tensor],
        step_count: int | None,
    ) -> Tensor:
        """Turn `sample_noise()` into windows, over `step_count` evenly spaced levels, or over all of them.

        `denoise(noisy, levels)` estimates the clean windows. Each step samples the posterior q(x_s | x_t, x_0).
        """
        level_count, noisy = len(self.signal_variances), sample_noise()
        levels = (
            torch.linspace(level_count - 1, 0, min(step_count or level_count, level_count)).round().long()
        )
        for level, next_level in pairwise(levels.to(noisy.device)):
            signal, next_signal = self.signal_variances[level], self.signal_variances[next_level]
            beta = 1 - signal / next_signal
            clean = denoise(noisy, level.expand(len(noisy)))
            mean = (next_signal.sqrt() * beta * clean + (1 - beta).sqrt() * (1 - next_signal) * noisy) / (
                1 - signal
            )
            noisy = mean + (beta * (1 - next_signal) / (1 - signal)).sqrt() * sample_noise()
        return denoise(noisy, levels[-1].to(noisy.device).expand(len(noisy)))

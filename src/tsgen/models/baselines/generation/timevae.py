"""TimeVAE (Desai et al. 2021): a convolutional VAE whose decoder adds a level, a trend and a residual."""

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.fixed_length import FixedLengthGenerator


class TimeVAENetwork(nn.Module):
    powers: Tensor  # (trend_degree + 1, T); the zeroth power gives the level

    def __init__(
        self, step_count: int, channel_count: int, widths: list[int], latent_size: int, trend_degree: int
    ) -> None:
        super().__init__()
        sizes, coarse_step_count = [channel_count, *widths], -(-step_count // 2 ** len(widths))
        code_size, coefficient_count = widths[-1] * coarse_step_count, channel_count * (trend_degree + 1)
        self.encoder = nn.Sequential()
        self.residual = nn.Sequential(
            nn.Linear(latent_size, code_size), nn.ReLU(), nn.Unflatten(1, (widths[-1], coarse_step_count))
        )
        for index in range(len(widths)):
            self.encoder.extend([nn.Conv1d(sizes[index], sizes[index + 1], 3, 2, 1), nn.ReLU()])
            self.residual.extend(
                [nn.ConvTranspose1d(sizes[-1 - index], sizes[-2 - index], 3, 2, 1, 1), nn.ReLU()]
            )
        self.encoder.extend([nn.Flatten(), nn.Linear(code_size, 2 * latent_size)])
        upsampled_size = channel_count * coarse_step_count * 2 ** len(widths)
        self.residual.extend([nn.Flatten(), nn.Linear(upsampled_size, channel_count * step_count)])
        self.coefficients = nn.Sequential(
            nn.Linear(latent_size, coefficient_count),
            nn.ReLU(),
            nn.Linear(coefficient_count, coefficient_count),
        )
        powers = (torch.arange(step_count) / step_count) ** torch.arange(trend_degree + 1)[:, None]
        self.register_buffer("powers", powers, persistent=False)

    def decode(self, latents: Tensor) -> Tensor:
        trend = self.coefficients(latents).unflatten(1, (-1, len(self.powers))) @ self.powers
        return (trend + self.residual(latents).view_as(trend)).mT


class TimeVAE(FixedLengthGenerator, supports_cuda_graphs=True):
    class Settings(FixedLengthGenerator.Settings):
        latent_size: PositiveInt
        trend_degree: NonNegativeInt
        reconstruction_weight: PositiveFloat

    settings: Settings

    def build(self) -> None:
        super().build()
        settings, widths = self.settings, [self.width * 2**layer for layer in range(self.settings.layers)]
        self.network = TimeVAENetwork(
            self.schema.steps, self.schema.width, widths, settings.latent_size, settings.trend_degree
        )

    def step(self, batch: Batch) -> None:
        windows = self.scale_windows(batch)
        mean, log_variance = self.network.encoder(windows.mT).chunk(2, 1)
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        errors = (self.network.decode(latents) - windows) * batch.mask
        # The second term is the authors': the error of each step's mean over the channels.
        reconstruction = errors.square().sum() + errors.mean(-1).square().sum()
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        self.update(
            "network", (self.settings.reconstruction_weight * reconstruction + divergence) / len(batch)
        )

    def sample_scaled_windows(self, count: int) -> Tensor:
        return self.network.decode(torch.randn(count, self.settings.latent_size, device=self.device))

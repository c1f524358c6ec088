"""Diffusion-TS (Yuan and Qiao 2024): a transformer that denoises a window as a trend plus a seasonal part."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.fixed_length import FixedLengthGenerator
from tsgen.nn.attention import Attention, encode_positions, make_feed_forward
from tsgen.nn.diffusion import NoiseSchedule

TREND_DEGREE = 3
COSINE_OFFSET, MAX_BETA = 0.008, 0.999  # the cosine schedule of Nichol and Dhariwal (2021)


class LevelConditionedAttention(nn.Module):
    """Residual attention after a layer normalization whose scale and shift depend on the noise level."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.modulation, self.attention = nn.Linear(width, 2 * width), Attention(width, head_count)

    def forward(self, hidden: Tensor, level_codes: Tensor, memory: Tensor | None = None) -> Tensor:
        scale, shift = self.modulation(level_codes)[:, None].chunk(2, -1)
        return hidden + self.attention(F.layer_norm(hidden, hidden.shape[-1:]) * (1 + scale) + shift, memory)


class DiffusionEncoderBlock(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.attention = LevelConditionedAttention(width, head_count)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), make_feed_forward(width, 4 * width, nn.GELU()))

    def forward(self, hidden: Tensor, level_codes: Tensor) -> Tensor:
        hidden = self.attention(hidden, level_codes)
        return hidden + self.feed_forward(hidden)


class DecompositionBlock(nn.Module):
    """A decoder block, which also extracts a polynomial trend and the strongest Fourier components."""

    def __init__(self, step_count: int, channel_count: int, width: int, head_count: int) -> None:
        super().__init__()
        self.attention, self.cross_attention = (
            LevelConditionedAttention(width, head_count) for _ in range(2)
        )
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), make_feed_forward(width, 4 * width, nn.GELU()))
        self.split_steps = nn.Conv1d(step_count, 2 * step_count, 1)
        self.trend_features = nn.Conv1d(step_count, TREND_DEGREE, 3, padding=1)
        self.trend_coefficients = nn.Conv1d(width, channel_count, 3, padding=1)
        self.level = nn.Linear(width, channel_count)

    def forward(self, hidden: Tensor, level_codes: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """Return the centred hidden state, the (B, 1, C) level, the (B, T, C) trend and the hidden seasonal part."""
        hidden = self.cross_attention(self.attention(hidden, level_codes), level_codes, memory)
        trend_inputs, seasonal_inputs = self.split_steps(hidden).chunk(2, 1)
        step_count, device = hidden.shape[1], hidden.device
        positions = torch.arange(1, step_count + 1, device=device) / (step_count + 1)
        powers = positions[:, None] ** torch.arange(1, TREND_DEGREE + 1, device=device)
        trend = powers @ self.trend_coefficients(F.gelu(self.trend_features(trend_inputs)).mT).mT
        hidden = hidden + self.feed_forward(hidden)
        mean = hidden.mean(1, keepdim=True)
        return hidden - mean, self.level(mean), trend, extract_strongest_frequencies(seasonal_inputs)


def extract_strongest_frequencies(hidden: Tensor) -> Tensor:
    """Keep floor(ln F) of each feature's F Fourier components, which exclude the mean and the Nyquist frequency."""
    step_count = hidden.shape[1]
    frequency_count, spectrum = (step_count - 1) // 2, torch.fft.rfft(hidden, dim=1)
    powers = torch.view_as_real(spectrum.detach()[:, 1 : frequency_count + 1]).square().sum(-1)
    strongest = 1 + powers.topk(int(math.log(max(frequency_count, 1))), 1).indices
    is_kept = torch.zeros(spectrum.shape, device=hidden.device).scatter_(1, strongest, 1.0)
    return torch.fft.irfft(spectrum * is_kept, step_count, dim=1, norm="forward")


class DecompositionTransformer(nn.Module):
    def __init__(
        self, step_count: int, channel_count: int, width: int, head_count: int, depths: tuple[int, int]
    ) -> None:
        super().__init__()
        self.embed = nn.Conv1d(channel_count, width, 3, padding=1)
        self.positions = nn.Parameter(torch.empty(2, step_count, width).uniform_(-0.02, 0.02))
        self.encoder = nn.ModuleList(DiffusionEncoderBlock(width, head_count) for _ in range(depths[0]))
        self.decoder = nn.ModuleList(
            DecompositionBlock(step_count, channel_count, width, head_count) for _ in range(depths[1])
        )
        self.residual_head = nn.Conv1d(width, channel_count, 3, padding=1)
        self.seasonal_head = nn.Linear(width, channel_count, bias=False)
        self.mix_levels = nn.Conv1d(depths[1], 1, 1, bias=False)

    def forward(self, noisy: Tensor, levels: Tensor) -> Tensor:
        embedded = self.embed(noisy.mT).mT
        level_codes = F.silu(encode_positions(levels, embedded.shape[-1]))
        memory, hidden, components = embedded + self.positions[0], embedded + self.positions[1], []
        for block in self.encoder:
            memory = block(memory, level_codes)
        for block in self.decoder:
            hidden, *parts = block(hidden, level_codes, memory)
            components.append(parts)
        means, trends, seasonal_parts = zip(*components, strict=True)
        smooth = self.mix_levels(torch.cat(means, 1)) + sum(trends) + self.seasonal_head(sum(seasonal_parts))
        return smooth + self.residual_head(hidden.mT).mT


class DiffusionTS(FixedLengthGenerator, supports_cuda_graphs=True):
    class Settings(FixedLengthGenerator.Settings):
        encoder_layers: PositiveInt
        heads: PositiveInt
        noise_levels: PositiveInt
        sampling_steps: PositiveInt | None

    settings: Settings
    loss_weights: Tensor

    def build(self) -> None:
        super().build()
        settings, schema = self.settings, self.schema
        self.network = DecompositionTransformer(
            schema.steps, schema.width, self.width, settings.heads, (settings.encoder_layers, settings.layers)
        )
        progress = torch.linspace(0, 1, settings.noise_levels + 1, dtype=torch.float64)
        signal = ((progress + COSINE_OFFSET) / (1 + COSINE_OFFSET) * math.pi / 2).cos().square()
        betas = (1 - signal[1:] / signal[:-1]).clamp(max=MAX_BETA)
        self.schedule = NoiseSchedule(betas)
        weights = ((1 - betas) * (1 - self.schedule.signal_variances)).sqrt() / betas / 100
        self.register_buffer("loss_weights", weights.float(), persistent=False)

    def step(self, batch: Batch) -> None:
        clean = 2 * self.scale_windows(batch) - 1
        noisy, _, levels = self.schedule.add_noise(clean)
        errors = (self.network(noisy, levels) - clean) * batch.mask
        spectral_errors = torch.view_as_real(torch.fft.fft(errors, dim=1, norm="forward")).abs().sum(-1)
        losses = (errors.abs() + self.schema.steps**0.5 / 5 * spectral_errors).mean((1, 2))
        self.update("network", (self.loss_weights[levels] * losses).mean())

    def sample_scaled_windows(self, count: int) -> Tensor:
        windows = self.schedule.sample(
            lambda noisy, levels: self.network(noisy, levels).clamp(-1, 1),
            lambda: torch.randn(count, self.schema.steps, self.schema.width, device=self.device),
            self.settings.sampling_steps,
        )
        return (windows + 1) / 2

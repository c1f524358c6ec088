"""CSDI (Tashiro et al. 2021): a diffusion model of the missing cells, conditioned on the observed ones."""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch, masked_mean
from tsgen.models.base import adam
from tsgen.models.neural_imputer import NeuralImputer
from tsgen.models.seeding import hash_windows
from tsgen.nn.attention import Attention, encode_positions, make_feed_forward
from tsgen.nn.diffusion import NoiseSchedule
from tsgen.nn.mixer import make_zero_init_linear

LEVEL_CODE_SIZE, TIME_CODE_SIZE, CHANNEL_CODE_SIZE = 128, 128, 16
MIN_BETA, MAX_BETA = 1e-4, 0.5
DROPOUT_RATE = 0.1
CELLS_PER_CHUNK = 100_000  # each cell is a token, so a whole batch of windows would exhaust the memory


class PostNormLayer(nn.Module):
    """A transformer encoder layer along the second-to-last axis of (B, N, L, width) inputs."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.attention = Attention(width, head_count)
        self.feed_forward = make_feed_forward(width, width, nn.GELU())
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.dropout = nn.Dropout(DROPOUT_RATE)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = inputs.flatten(0, 1)
        for layer, norm in zip((self.attention, self.feed_forward), self.norms, strict=True):
            hidden = norm(hidden + self.dropout(layer(hidden)))
        return hidden.view(inputs.shape)


class CSDIBlock(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.embed_level = nn.Linear(LEVEL_CODE_SIZE, width)
        self.time_layer, self.channel_layer = (PostNormLayer(width, head_count) for _ in range(2))
        self.expand = nn.Linear(width, 2 * width)
        # The side information's projection, split by source so that it is not repeated for every cell.
        self.embed_time = nn.Linear(TIME_CODE_SIZE, 2 * width)
        self.embed_channel = nn.Linear(CHANNEL_CODE_SIZE, 2 * width, bias=False)
        self.mask_code = nn.Parameter(torch.zeros(2 * width))
        self.out = nn.Linear(width, 2 * width)

    def forward(
        self, hidden: Tensor, level_codes: Tensor, channel_codes: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """Return the next (B, T, C, width) hidden state and the skip connection."""
        mixed = hidden + self.embed_level(level_codes)[:, None, None]
        mixed = self.channel_layer(self.time_layer(mixed.transpose(1, 2)).transpose(1, 2))
        side = self.embed_time(encode_positions(batch.times, TIME_CODE_SIZE))[:, :, None]
        side = side + self.embed_channel(channel_codes) + batch.mask[..., None] * self.mask_code
        gate, signal = (self.expand(mixed) + side).chunk(2, -1)
        residual, skip = self.out(gate.sigmoid() * signal.tanh()).chunk(2, -1)
        return (hidden + residual) * 0.5**0.5, skip


class CSDI(NeuralImputer, supports_cuda_graphs=True):
    class Settings(NeuralImputer.Settings):
        width: PositiveInt
        layers: PositiveInt
        heads: PositiveInt
        noise_levels: PositiveInt
        sampling_steps: PositiveInt | None
        draws: PositiveInt

    settings: Settings

    @property
    def draws(self) -> int:
        return self.settings.draws

    def build(self) -> None:
        settings, width = self.settings, self.settings.width
        self.schedule = NoiseSchedule(
            torch.linspace(MIN_BETA**0.5, MAX_BETA**0.5, settings.noise_levels).square()
        )
        self.embed_level = nn.Sequential(
            make_feed_forward(LEVEL_CODE_SIZE, LEVEL_CODE_SIZE, nn.SiLU()), nn.SiLU()
        )
        self.channel_codes = nn.Parameter(torch.randn(self.schema.width, CHANNEL_CODE_SIZE))
        self.embed = nn.Sequential(nn.Linear(2, width), nn.ReLU())
        self.blocks = nn.ModuleList(CSDIBlock(width, settings.heads) for _ in range(settings.layers))
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), make_zero_init_linear(width, 1))

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"network": adam([self], self.settings.lr)}

    def predict_noise(self, noisy: Tensor, levels: Tensor, given: Batch) -> Tensor:
        hidden = self.embed(torch.stack([given.values, noisy * ~given.mask], -1))
        level_codes, skips = self.embed_level(encode_positions(levels, LEVEL_CODE_SIZE)), []
        for block in self.blocks:
            hidden, skip = block(hidden, level_codes, self.channel_codes, given)
            skips.append(skip)
        return self.head(sum(skips) / len(skips) ** 0.5)[..., 0]

    def step(self, batch: Batch) -> None:
        # The paper's "random" strategy: each window's targets are a uniformly drawn fraction of its observations.
        is_target = (torch.rand_like(batch.values) < torch.rand_like(batch.values[:, :1, :1]))[
            ..., self.group_indices
        ]
        noisy, noise, levels = self.schedule.add_noise(batch.values)
        errors = self.predict_noise(noisy, levels, batch.hide_cells(is_target)) - noise
        self.update("network", masked_mean(errors.square(), is_target & batch.mask))

    def impute(self, batch: Batch, draws: int = 1) -> Tensor:
        seed = int(torch.randint(2**31, ()))
        size = max(1, CELLS_PER_CHUNK // (draws * batch.values[0].numel()))
        chunks = [
            self._sample_windows(batch[start : start + size], draws, seed)
            for start in range(0, len(batch), size)
        ]
        return batch.values.where(batch.mask, torch.cat(chunks, 1))

    def _sample_windows(self, batch: Batch, draws: int, seed: int) -> Tensor:
        """Each window has its own generator, so that later windows cannot change a causal imputation."""
        generators = [np.random.default_rng([seed, key % 2**32]) for key in hash_windows(batch).tolist()]
        given, shape = batch[torch.arange(len(batch)).repeat(draws)], (draws, *batch.values.shape[1:])

        def sample_noise() -> Tensor:
            noise = np.stack([generator.standard_normal(shape, np.float32) for generator in generators], 1)
            return torch.from_numpy(noise).flatten(0, 1).to(self.device)

        def denoise(noisy: Tensor, levels: Tensor) -> Tensor:
            return self.schedule.remove_noise(noisy, self.predict_noise(noisy, levels, given), levels)

        return self.schedule.sample(denoise, sample_noise, self.settings.sampling_steps).unflatten(
            0, (draws, -1)
        )

"""SAITS (Du et al. 2023): two diagonally masked self-attention blocks, combined by their attention weights."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.models.base import adam
from tsgen.models.neural_imputer import NeuralImputer
from tsgen.nn.attention import Attention, encode_positions, make_feed_forward
from tsgen.nn.losses import compute_absolute_error
from tsgen.settings import UnitFraction


class DiagonallyMaskedLayer(nn.Module):
    def __init__(self, settings: SAITS.Settings) -> None:
        super().__init__()
        width = settings.width
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, settings.heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), make_feed_forward(width, settings.feed_forward_width, nn.ReLU())
        )
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        attended, weights = self.attention.attend_to_other_steps(self.norm(hidden))
        hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(hidden)), weights


class DiagonallyMaskedBlock(nn.Module):
    def __init__(self, channel_count: int, settings: SAITS.Settings) -> None:
        super().__init__()
        self.embed = nn.Linear(2 * channel_count, settings.width)
        self.layers = nn.ModuleList(DiagonallyMaskedLayer(settings) for _ in range(settings.layers))
        self.head = nn.Linear(settings.width, channel_count)

    def forward(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, T, C) outputs and the last layer's (B, T, T) attention weights."""
        hidden = self.embed(torch.cat([values, mask], -1))
        hidden = hidden + encode_positions(
            torch.arange(values.shape[1], device=values.device), hidden.shape[-1]
        )
        for layer in self.layers:
            hidden, weights = layer(hidden)
        return self.head(hidden), weights


class SAITS(NeuralImputer, supports_cuda_graphs=True):
    class Settings(NeuralImputer.Settings):
        width: PositiveInt
        feed_forward_width: PositiveInt
        layers: PositiveInt
        heads: PositiveInt
        dropout: UnitFraction

    settings: Settings

    def build(self) -> None:
        channel_count = self.schema.width
        self.blocks = nn.ModuleList(DiagonallyMaskedBlock(channel_count, self.settings) for _ in range(2))
        self.second_head = nn.Linear(channel_count, channel_count)
        self.gate = nn.Linear(channel_count + self.schema.steps, channel_count)

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"network": adam([self], self.settings.lr)}

    def compute_estimates(self, batch: Batch) -> list[Tensor]:
        """Return the first block's estimate, the second's, and their weighted combination."""
        mask = batch.mask.float()
        first, _ = self.blocks[0](batch.values, mask)
        hidden, attention_weights = self.blocks[1](batch.values.where(batch.mask, first), mask)
        second = self.second_head(hidden.relu())
        return [
            first,
            second,
            first.lerp(second, self.gate(torch.cat([mask, attention_weights], -1)).sigmoid()),
        ]

    def step(self, batch: Batch) -> None:
        is_hidden = (torch.rand_like(batch.values) < self.settings.hide)[..., self.group_indices]
        inputs = batch.hide_cells(is_hidden)
        estimates = self.compute_estimates(inputs)
        reconstruction = sum(compute_absolute_error(estimate, inputs) for estimate in estimates) / 3
        self.update(
            "network", reconstruction + compute_absolute_error(estimates[-1], batch.hide_cells(~is_hidden))
        )

    def estimate(self, batch: Batch) -> Tensor:
        return self.compute_estimates(batch)[-1]

"""Multi-head attention and sinusoidal position encodings, for the transformer baselines."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def encode_positions(positions: Tensor, size: int) -> Tensor:
    """Return the (..., `size`) sines and cosines of Vaswani et al. (2017)."""
    frequencies = 10_000 ** -(torch.arange(0, size, 2, device=positions.device) / size)
    angles = positions[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)[..., :size]


def make_feed_forward(width: int, hidden_size: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden_size), activation, nn.Linear(hidden_size, width))


class Attention(nn.Module):
    """`nn.MultiheadAttention` requires `width` to be a multiple of `head_count`; this rounds the heads' size up."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count, inner_size = head_count, -(-width // head_count) * head_count
        self.query, self.key_value = nn.Linear(width, inner_size), nn.Linear(width, 2 * inner_size)
        self.out = nn.Linear(inner_size, width)

    def _project_heads(self, inputs: Tensor, memory: Tensor) -> list[Tensor]:
        parts = self.query(inputs), *self.key_value(memory).chunk(2, -1)
        return [part.unflatten(-1, (self.head_count, -1)).transpose(1, 2) for part in parts]

    def forward(self, inputs: Tensor, memory: Tensor | None = None) -> Tensor:
        """Attend from (B, T, width) `inputs` to `memory`, or to themselves."""
        query, key, value = self._project_heads(inputs, inputs if memory is None else memory)
        return self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))

    def attend_to_other_steps(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Self-attention with a masked diagonal. Also return the (B, T, T) weights, averaged over the heads."""
        query, key, value = self._project_heads(inputs, inputs)
        is_diagonal = torch.eye(inputs.shape[1], dtype=torch.bool, device=inputs.device)
        weights = (query @ key.mT * query.shape[-1] ** -0.5).masked_fill(is_diagonal, -1e9).softmax(-1)
        return self.out((weights @ value).transpose(1, 2).flatten(2)), weights.mean(1)

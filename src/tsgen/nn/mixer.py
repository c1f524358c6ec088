"""Mixer blocks: gated mixing over time, then over features. They are fast on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def make_zero_init_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts at zero, so that a residual branch begins as the identity."""
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def normalize_features(features: Tensor) -> Tensor:
    return F.layer_norm(features, features.shape[-1:])


class GatedMLP(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.gate, self.content = nn.Linear(width, inner), nn.Linear(width, inner, bias=False)
        self.out = make_zero_init_linear(inner, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.out(F.silu(self.gate(features)) * self.content(features))


class TimeMixing(nn.Module):
    """Each head mixes its features over the steps with its own matrix, which starts as a local average."""

    def __init__(self, width: int, steps: int, causal: bool, heads: int = 4) -> None:
        super().__init__()
        self.causal = causal
        self.gate, self.content = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.out = make_zero_init_linear(width, width)
        lags = (torch.arange(steps)[:, None] - torch.arange(steps)).abs()
        self.time_weights = nn.Parameter((-lags / torch.logspace(0, 1.3, heads)[:, None, None]).softmax(-1))

    def forward(self, features: Tensor) -> Tensor:
        """(T, B, width). With time first, mixing is one large product for each head."""
        steps, count, _ = features.shape
        content = self.content(features).view(steps, count, len(self.time_weights), -1).permute(2, 0, 1, 3)
        over_time = self.time_weights.tril() if self.causal else self.time_weights
        mixed = (over_time @ content.flatten(2)).view(content.shape).permute(1, 2, 0, 3)
        return self.out(self.gate(features) * mixed.flatten(2))


class MixerBlock(nn.Module):
    def __init__(self, width: int, steps: int, dropout: float = 0.0, causal: bool = False) -> None:
        super().__init__()
        self.dropout = dropout
        self.parts = nn.ModuleList([TimeMixing(width, steps, causal), GatedMLP(width, 2 * width)])

    def forward(self, features: Tensor, scale: Tensor | None = None, shift: Tensor | None = None) -> Tensor:
        """(T, B, width). A (B, width) `scale` and `shift` condition the block through its norms."""
        for part in self.parts:
            inputs = normalize_features(features)
            change = part(inputs if scale is None or shift is None else shift.addcmul(inputs, scale))
            if self.dropout and self.training:
                # One mask for all of a window's steps: drawing one for each cell costs more than the block.
                change = change * F.dropout(torch.ones_like(change[:1]), self.dropout)
            features = features + change
        return features

"""The stacked GRU of GT-GAN's baselines, whose first layer may be one made for irregular series."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.nn.grud import GRUI

RecurrentCellKind = Literal["gru", "gru_dt", "gru_d"]


class GRUOutputs(NamedTuple):
    outputs: Tensor  # (B, T, outputs)
    features: Tensor  # (B, T, width), the top layer's states
    state: Tensor  # (layers, B, width), the initial state for a continuation


class StackedGRU(nn.Module):
    """`gru_dt` also reads the time since the last step. `gru_d` lets its first layer's state decay over it."""

    def __init__(self, inputs: int, width: int, outputs: int, layers: int, cell: RecurrentCellKind) -> None:
        super().__init__()
        self.reads_time = cell == "gru_dt"
        self.decaying = GRUI(inputs, 1, width) if cell == "gru_d" else None
        fused_inputs, fused_layers = (
            (width, layers - 1) if self.decaying else (inputs + self.reads_time, layers)
        )
        self.fused = nn.GRU(fused_inputs, width, fused_layers, batch_first=True) if fused_layers else None
        self.readout = nn.Linear(width, outputs)

    def forward(self, inputs: Tensor, intervals: Tensor, state: Tensor | None = None) -> GRUOutputs:
        features, states = torch.cat([inputs, intervals[..., None]], -1) if self.reads_time else inputs, []
        if self.decaying:
            features = self.decaying(features, intervals[..., None], None if state is None else state[0])
            states.append(features[None, :, -1])
        if self.fused:
            features, last = self.fused(
                features, None if state is None else state[len(states) :].contiguous()
            )
            states.append(last)
        return GRUOutputs(self.readout(features), features, torch.cat(states))


class GRUEncoder(StackedGRU):
    """Takes a batch and gives latents, as the NCDE encoder does."""

    def forward(self, batch: Batch) -> Tensor:  # type: ignore[override]
        return super().forward(interpolate_batch(batch), batch.intervals).outputs

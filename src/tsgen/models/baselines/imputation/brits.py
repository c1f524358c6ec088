"""BRITS (Cao et al. 2018)."""

from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch, masked_mean
from tsgen.models.base import adam
from tsgen.models.neural_imputer import ClassifyingImputer
from tsgen.nn.grud import TemporalDecay, compute_time_lags, reverse_time
from tsgen.nn.losses import compute_absolute_error


class RITSEstimates(NamedTuple):
    """Each is (2, B, T, C): forwards and backwards, both in forward order."""

    from_history: Tensor
    from_channels: Tensor
    combined: Tensor


class PairedLinear(nn.Module):
    """One linear map for each direction, on (2, N, input_size)."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.empty(2, input_size, output_size).uniform_(-(input_size**-0.5), input_size**-0.5)
        )
        self.bias = nn.Parameter(torch.zeros(2, 1, output_size))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.bias.baddbmm(inputs, self.weight)


class BidirectionalRITS(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.decays = nn.ModuleList(TemporalDecay(channels, size) for size in (width, width, None, None))
        self.history = PairedLinear(width, channels)
        self.others = PairedLinear(channels, channels)
        self.blend = PairedLinear(2 * channels, channels)
        self.gates = PairedLinear(2 * channels + width, 4 * width)

    def forward(self, batch: Batch) -> tuple[RITSEstimates, Tensor]:
        """Return the estimates and the (2, B, width) final states."""
        batch_size, step_count, channels = batch.values.shape
        directions = batch, reverse_time(batch)
        # Terms that do not depend on the state are computed for all steps at once, as (2, T, B, ...).
        values = torch.stack([direction.values.transpose(0, 1) for direction in directions])
        mask = torch.stack([direction.mask.transpose(0, 1) for direction in directions]).float()
        lags = [
            compute_time_lags(direction.mask, direction.times).transpose(0, 1) for direction in directions
        ]
        decays = [decay(lag) for decay, lag in zip(self.decays, 2 * lags, strict=True)]
        blend = self.blend(torch.cat([torch.stack(decays[2:]), mask], -1).flatten(1, 2)).sigmoid()
        # No channel may be estimated from itself.
        off_diagonal_weight = self.others.weight * (1 - torch.eye(channels, device=values.device))

        state = cell = values.new_zeros(2, batch_size, self.width)
        step_estimates = []
        sequences = (
            values,
            mask,
            1 - mask,
            torch.stack(decays[:2]),
            blend.unflatten(1, (step_count, batch_size)),
        )
        for value, observed, missing, state_decay, weight in zip(
            *(sequence.unbind(1) for sequence in sequences), strict=True
        ):
            state = state * state_decay
            from_history = self.history(state)
            from_channels = self.others.bias.baddbmm(
                value.addcmul(missing, from_history), off_diagonal_weight
            )
            combined = from_history.lerp(from_channels, weight)
            step_estimates.append((from_history, from_channels, combined))
            gates = self.gates(torch.cat([value.addcmul(missing, combined), observed, state], -1))
            input_gate, forget_gate, output_gate, candidate = gates.sigmoid().chunk(4, -1)
            # tanh(x) = 2 * sigmoid(2x) - 1, so one sigmoid serves all four LSTM gates.
            cell = (forget_gate * cell - input_gate).addcmul(input_gate, candidate, value=2)
            state = output_gate * cell.tanh()
        stacked = (torch.stack(estimates, 2) for estimates in zip(*step_estimates, strict=True))
        return RITSEstimates(*(torch.stack([pair[0], pair[1].flip(1)]) for pair in stacked)), state


class BRITS(ClassifyingImputer, supports_cuda_graphs=True):
    class Settings(ClassifyingImputer.Settings):
        hidden: PositiveInt
        consistency: NonNegativeFloat

    settings: Settings

    def build(self) -> None:
        self.network = BidirectionalRITS(self.schema.width, self.settings.hidden)
        self.classifier = nn.Sequential(nn.Dropout(0.25), nn.Linear(2 * self.settings.hidden, 1))

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"network": adam([self], self.settings.lr)}

    def step(self, batch: Batch) -> None:
        estimates, states = self.network(batch)
        # No estimate of a cell depends on that cell, so the observed cells can be the targets.
        error = sum(compute_absolute_error(estimate, batch) for estimate in estimates) / len(estimates)
        forwards, backwards = estimates.combined
        consistency_loss = masked_mean((forwards - backwards).abs(), ~batch.mask & batch.valid[..., None])
        loss = error + self.settings.consistency * consistency_loss
        self.update("network", self.add_label_loss(loss, self._compute_logits(states), batch))

    def _compute_logits(self, states: Tensor) -> Tensor:
        return self.classifier(states.transpose(0, 1).flatten(1))[:, 0]

    def estimate(self, batch: Batch) -> Tensor:
        return self.network(batch)[0].combined.mean(0)

    def predict_logits(self, batch: Batch) -> Tensor:
        return self._compute_logits(self.network(batch)[1])

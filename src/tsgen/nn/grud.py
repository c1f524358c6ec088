"""Recurrent layers whose memory fades with the time since each channel was last observed."""

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations, find_previous_observed
from tsgen.nn.gru_step import GRUStep


def compute_time_lags(mask: Tensor, times: Tensor) -> Tensor:
    """(B, T, C): delta_0 = 0, delta_i = s_i - s_(i-1) + (1 - m_(i-1)) * delta_(i-1)."""
    now = times[..., None].expand_as(mask)
    return now - now.gather(1, (find_previous_observed(mask) - 1).clamp(min=0))


def reverse_time(batch: Batch) -> Batch:
    """Padding comes first in the result, where it is one more gap."""
    return Batch(batch.values.flip(1), batch.mask.flip(1), -batch.times.flip(1), batch.lengths)


class TemporalDecay(nn.Module):
    """exp(-max(0, W delta + b)). Without a `width`, W is diagonal: each channel fades on its own."""

    def __init__(self, channels: int, width: int | None = None) -> None:
        super().__init__()
        # Small positive weights: lags run to dozens of steps, and a negative rate gets no gradient.
        shape, scale = ((channels, width), 0.02 / channels) if width else ((channels,), 0.1)
        self.weight = nn.Parameter(torch.rand(shape) * scale)
        self.bias = nn.Parameter(torch.zeros(shape[-1]))

    def forward(self, lags: Tensor) -> Tensor:
        rate = lags @ self.weight if self.weight.dim() == 2 else lags * self.weight
        return (rate + self.bias).relu().neg().exp()


class GRUI(nn.Module):
    """h_i = GRU(x_i, beta_i * h_(i-1)) (Luo et al. 2018)."""

    def __init__(self, inputs: int, channels: int, width: int) -> None:
        super().__init__()
        self.decay = TemporalDecay(channels, width)
        self.cell = nn.GRUCell(inputs, width)

    def forward(self, inputs: Tensor, lags: Tensor, state: Tensor | None = None) -> Tensor:
        """(B, T, width) states."""
        states = [inputs.new_zeros(len(inputs), self.cell.hidden_size) if state is None else state]
        step = GRUStep(self.cell)
        for terms, kept in zip(
            step.project_inputs(inputs.transpose(0, 1)).unbind(), self.decay(lags).unbind(1), strict=True
        ):
            states.append(step(terms, kept * states[-1]))
        return torch.stack(states[1:], 1)


class GRUD(nn.Module):
    """GRUI that also sees the mask, and inputs that fade from their last value to the mean (Che et al. 2018)."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.input_decay = TemporalDecay(channels)
        self.recurrent = GRUI(2 * channels, channels, width)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The states, and the inputs with their gaps filled."""
        lags = compute_time_lags(batch.mask, batch.times)
        faded = batch.values.where(
            batch.mask, self.input_decay(lags) * NearestObservations.from_batch(batch).before
        )
        return self.recurrent(torch.cat([faded, batch.mask], -1), lags), faded


def get_last_states(states: Tensor, batch: Batch) -> Tensor:
    """(B, width), each series' state at its own last step."""
    last_step = (batch.lengths - 1) % states.shape[1]
    return states.take_along_dim(last_step[:, None, None], 1).squeeze(1)

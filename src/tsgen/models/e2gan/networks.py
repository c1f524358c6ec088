"""The networks of E²GAN (Luo et al. 2019) and of the two-stage GAN before it (Luo et al. 2018)."""

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.nn.gru_step import GRUStep
from tsgen.nn.grud import GRUI, compute_time_lags, get_last_states, reverse_time
from tsgen.nn.recurrent_linear import RecurrentLinear


class GRUIEncoder(nn.Module):
    """A GRUI layer and a linear map of its last state: the paper's encoder, and with one output its critic."""

    def __init__(self, channels: int, width: int, output_size: int, dropout: float) -> None:
        super().__init__()
        self.recurrent = GRUI(channels, channels, width)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, output_size))

    def forward(self, values: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return self.head(get_last_states(self.recurrent(values, compute_time_lags(mask, batch.times)), batch))


class GRUIDecoder(nn.Module):
    """An autoregressive GRUI layer. With `repeat_code`, the latent code is an input at every step."""

    def __init__(
        self, code_size: int, channels: int, width: int, dropout: float, repeat_code: bool, batch_norm: bool
    ) -> None:
        super().__init__()
        self.repeat_code = repeat_code
        self.first = nn.Linear(code_size, channels)
        self.recurrent = GRUI(channels + code_size * repeat_code, channels, width)
        # Every step of a series updates the running statistics, so the momentum must be small.
        norm = nn.BatchNorm1d(width, momentum=0.002) if batch_norm else nn.LayerNorm(width)
        self.head = nn.Sequential(norm, nn.Dropout(dropout), nn.Linear(width, channels))

    def forward(self, code: Tensor, batch: Batch, teacher_forcing: bool = False) -> Tensor:
        """Return (B, T, C) values. With `teacher_forcing`, observed values replace the outputs that are fed back."""
        decays = self.recurrent.decay(batch.intervals[..., None].expand_as(batch.values))
        previous, outputs = self.first(code), []
        state = torch.zeros_like(decays[:, 0])
        cell, (normalize, dropout, readout_layer) = self.recurrent.cell, self.head
        gru_step, project = GRUStep(cell), RecurrentLinear(cell.weight_ih, cell.bias_ih)
        readout = RecurrentLinear.from_layer(readout_layer)
        for step, decay in enumerate(decays.unbind(1)):
            state = gru_step(
                project(torch.cat([previous, code], 1) if self.repeat_code else previous), decay * state
            )
            outputs.append(previous := readout(dropout(normalize(state))))
            if teacher_forcing:
                previous = batch.values[:, step].where(batch.mask[:, step], previous)
        return torch.stack(outputs, 1)


class BottleneckGenerator(nn.Module):
    """The paper's generator: it compresses the whole series into one low-dimensional code."""

    def __init__(self, channels: int, width: int, code_size: int, dropout: float, batch_norm: bool) -> None:
        super().__init__()
        self.encoder = GRUIEncoder(channels, width, code_size, dropout)
        self.decoder = GRUIDecoder(
            code_size, channels, width, dropout, repeat_code=False, batch_norm=batch_norm
        )

    def forward(self, batch: Batch, teacher_forcing: bool = False) -> Tensor:
        return self.decoder(self.encoder(batch.values, batch.mask, batch), batch, teacher_forcing)


class SkipGenerator(nn.Module):
    """A reverse-time encoder, and a decoder that reads all its states and corrects linear interpolation."""

    def __init__(self, channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.encoder = GRUI(3 * channels, channels, width)
        self.decoder = GRUI(3 * channels + width, channels, width)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(2 * width + channels, 2 * channels)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch, teacher_forcing: bool = False) -> Tensor:
        """`teacher_forcing` has no effect, because the observed values are always inputs."""
        interpolation = NearestObservations.from_batch(batch).interpolate_linearly()
        residual = ((batch.values - interpolation) * batch.mask).asinh()
        inputs = torch.cat([batch.values.where(batch.mask, interpolation).asinh(), residual, batch.mask], -1)
        reversed_batch = reverse_time(batch)
        future = self.encoder(
            inputs.flip(1), compute_time_lags(reversed_batch.mask, reversed_batch.times)
        ).flip(1)
        past = self.decoder(torch.cat([inputs, future], -1), compute_time_lags(batch.mask, batch.times))
        states = self.dropout(torch.cat([past, future], -1))
        shift, gain = self.head(torch.cat([states, residual], -1)).chunk(2, -1)
        return interpolation + shift + gain * interpolation.asinh()

"""A GRU whose state follows an ODE between observations and jumps at each (De Brouwer et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.models.gtgan.gru_ode_recurrence import GRUODERecurrence
from tsgen.nn.unrolling import run_recurrence


class GRUField(nn.Module):
    """The weights of dh/dt = (1 - z) * (u - h), as in Tables 9 and 10 of Jeon et al. (2022)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 2 * width)
        self.target = nn.Linear(width, width)


class GRUODELayer(nn.Module):
    def __init__(self, input_size: int, width: int, substeps: int) -> None:
        super().__init__()
        self.substeps = substeps
        self.initial = nn.Linear(input_size, width)
        self.field = GRUField(width)
        self.jump = nn.GRUCell(input_size, width)

    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        initial_state = self.initial(inputs[:, 0]).tanh()  # [-1, 1] is invariant under the dynamics
        return run_recurrence(
            self._run_steps, initial_state, [inputs[:, 1:], batch.intervals[:, 1:, None]], batch.lengths
        )

    def _run_steps(
        self, initial_state: Tensor, counts: list[int], inputs: Tensor, intervals: Tensor
    ) -> Tensor:
        input_terms = F.linear(inputs, self.jump.weight_ih, self.jump.bias_ih)
        parameters = *self.field.parameters(), self.jump.weight_hh, self.jump.bias_hh
        return GRUODERecurrence.apply(
            initial_state, input_terms, intervals, counts, self.substeps, torch.is_grad_enabled(), *parameters
        )


class GRUODE(nn.Module):
    """Map (B, T, input_size) at the batch's times to (B, T, output_size)."""

    def __init__(
        self, input_size: int, width: int, output_size: int, layer_count: int, substeps: int
    ) -> None:
        super().__init__()
        sizes = [input_size] + [width] * (layer_count - 1)
        self.layers = nn.ModuleList(GRUODELayer(size, width, substeps) for size in sizes)
        self.readout = nn.Linear(width, output_size)

    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        for layer in self.layers:
            inputs = layer(inputs, batch)
        return self.readout(inputs)

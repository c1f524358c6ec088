"""The neural controlled differential equation that encodes a series (Kidger et al. 2020)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.nn.recurrent_linear import RecurrentLinear
from tsgen.nn.unrolling import unroll_steps

CDESolver = Literal["euler", "rk4"]


class CDEField(nn.Module):
    """f(h), a hidden x inputs matrix: a constant part plus the paper's network (Table 8)."""

    def __init__(self, inputs: int, hidden: int, width: int, depth: int) -> None:
        super().__init__()
        sizes = [hidden] + [width] * depth
        self.body = nn.Sequential(*(m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.ReLU())))
        self.head = nn.Linear(width, inputs * hidden)
        self.constant = nn.Parameter(torch.zeros(inputs, hidden))

    def forward(self, _time: Tensor, state: Tensor) -> Tensor:
        """(B, hidden, inputs), as torchcde takes it."""
        return (self.head(self.body(state)).tanh().unflatten(-1, self.constant.shape) + self.constant).mT

    def bind_slopes(self, slopes: Tensor) -> tuple[Callable[[Tensor, Tensor, Tensor], Tensor], Tensor]:
        """Return a function for f(h) dX with these (..., inputs) slopes, and the term that does not depend on h.

        tanh(z) = 2 sigmoid(2z) - 1. The sigmoid is faster, and the rest folds into the weights and that part.
        """
        layers = [RecurrentLinear.from_layer(layer) for layer in self.body if isinstance(layer, nn.Linear)]
        head = RecurrentLinear(2 * self.head.weight, 2 * self.head.bias)

        def compute_product(state: Tensor, slope: Tensor, fixed: Tensor) -> Tensor:
            for layer in layers:
                state = layer(state).relu_()
            gates = head(state).sigmoid_().view(-1, *self.constant.shape)
            return fixed.add(slope[:, None].bmm(gates).squeeze(1), alpha=2)

        return compute_product, slopes @ (self.constant - 1)


class NCDE(nn.Module):
    """h(t) = h(0) + integral of f(h) dX, read at every step.

    The path runs over the step index with time as a channel, so that one grid serves a whole batch.
    """

    def __init__(
        self, channels: int, hidden: int, width: int, depth: int, span: int, solver: CDESolver
    ) -> None:
        super().__init__()
        self.span, self.solver = span, solver
        self.initial = nn.Linear(channels, hidden)
        self.field = CDEField(channels + 1, hidden, width, depth)

    @torch.no_grad()
    def initialize_as_linear_map(self, weight: Tensor) -> None:
        """Make the encoder the linear map h = x @ weight."""
        for parameter in (*self.field.head.parameters(), self.initial.bias):
            parameter.zero_()
        self.initial.weight.copy_(weight.T)
        self.field.constant[1:] = weight

    def build_knots(self, batch: Batch) -> Tensor:
        # Filling gaps here is a thousand times faster than torchcde's handling of NaN.
        return torch.cat([batch.times[..., None] / self.span, interpolate_batch(batch)], -1)

    def forward(self, batch: Batch) -> Tensor:
        knots = self.build_knots(batch)
        first = self.initial(knots[:, 0, 1:])
        if knots.shape[1] == 1:
            return first[:, None]
        slopes = knots.diff(dim=1) if self.solver == "euler" else _compute_spline_slopes(knots)
        product, fixed = self.field.bind_slopes(slopes)

        def take_euler_step(state: Tensor, slope: Tensor, fixed: Tensor) -> Tensor:
            return state + product(state, slope, fixed)

        def take_rk4_step(state: Tensor, slopes: Tensor, fixed: Tensor) -> Tensor:
            """The 3/8 rule, as in torchdiffeq."""
            stages = list(zip(slopes.unbind(1), fixed.unbind(1), strict=True))
            k1 = product(state, *stages[0])
            k2 = product(state.add(k1, alpha=1 / 3), *stages[1])
            k3 = product((state + k2).sub(k1, alpha=1 / 3), *stages[2])
            k4 = product(state + k1 - k2 + k3, *stages[3])
            return state.add(k1 + k4, alpha=1 / 8).add(k2 + k3, alpha=3 / 8)

        step = take_euler_step if self.solver == "euler" else take_rk4_step
        return unroll_steps(step, first, [slopes, fixed], batch.lengths)


def _compute_spline_slopes(knots: Tensor) -> Tensor:
    """(B, T - 1, 4, inputs): the Hermite spline's slope at each third of each interval."""
    # The slope goes from the previous interval's finite difference to this interval's.
    slopes = knots.diff(dim=1)[:, :, None]
    previous = torch.cat([slopes[:, :1], slopes[:, :-1]], 1)
    position = torch.linspace(0, 1, 4, device=knots.device)[:, None]
    return previous.lerp(slopes, position * (4 - 3 * position))

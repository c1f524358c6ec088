"""A continuous normalising flow, conditioned on the series' time (Deng et al. 2020)."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.models.gtgan.dopri import DormandPrince
from tsgen.nn.precision import apply_softplus
from tsgen.nn.recurrent_linear import RecurrentLinear

INPUT_BOUND = 4.0

FlowActivation = Literal["silu", "softplus"]
# Maps (flow time, points) to the velocity and a function that computes its directional derivative.
BoundField = Callable[[float, Tensor], tuple[Tensor, Callable[..., Tensor]]]


class FlowField(nn.Module):
    """r(w, t, tau): the velocity of points w at flow time tau, for series time t."""

    def __init__(self, size: int, widths: Sequence[int], activation: FlowActivation) -> None:
        super().__init__()
        self.silu = activation == "silu"
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise([size + 1, *widths]))
        self.time_weights = nn.Parameter(torch.randn(len(widths), max(widths)) * 0.1)
        self.head = nn.Linear(widths[-1], size)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, times: Tensor) -> BoundField:
        """Return the field at (N, 1) series times, for one solve.

        Its directional derivative is with respect to w and optionally tau. Propagating that tangent in forward mode
        avoids the double backward pass that autograd would need.
        """
        weights: list[Tensor] = [layer.get_parameter("weight") for layer in self.layers]
        biases: list[Tensor] = [layer.get_parameter("bias") for layer in self.layers]
        time_weights = [
            time_weight[: len(bias)] for time_weight, bias in zip(self.time_weights, biases, strict=True)
        ]
        # Inputs pass through b * tanh(x / b) with b = INPUT_BOUND, which bounds the velocity of outliers. That equals
        # 2 * b * sigmoid(2 * x / b) - b, and its affine part folds into the first layer.
        weights[0], biases[0] = 2 * INPUT_BOUND * weights[0], biases[0] - INPUT_BOUND * weights[0].sum(1)
        layers, head = [RecurrentLinear(weight) for weight in weights], RecurrentLinear(self.head.weight)

        def evaluate_field(tau: float, points: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
            features = bounded_inputs = torch.cat([points, times], -1).mul_(2 / INPUT_BOUND).sigmoid_()
            activations = []
            for layer, bias, time_weight in zip(layers, biases, time_weights, strict=True):
                preactivation = layer(features, bias.add(time_weight, alpha=tau))
                features = F.silu(preactivation) if self.silu else apply_softplus(preactivation)
                activations.append((preactivation, features))

            @cache
            def compute_slopes() -> list[Tensor]:
                gates = ((preactivation.sigmoid(), output) for preactivation, output in activations)
                hidden_slopes = [
                    gate.addcmul(output, 1 - gate) if self.silu else gate for gate, output in gates
                ]
                return [bounded_inputs.addcmul(bounded_inputs, bounded_inputs, value=-1), *hidden_slopes]

            def differentiate(direction: Tensor, include_tau: bool = False) -> Tensor:
                input_slope, *hidden_slopes = compute_slopes()
                tangent = F.pad(direction * (2 / INPUT_BOUND), (0, 1)) * input_slope
                for layer, time_weight, slope in zip(layers, time_weights, hidden_slopes, strict=True):
                    tangent = slope * layer(tangent, time_weight if include_tau else None)
                return head(tangent)

            return head(features, self.head.bias), differentiate

        return evaluate_field


class InverseFlowResult(NamedTuple):
    """For each point: its preimage, the change in log-density, and the integrated penalties."""

    noise: Tensor
    log_volume: Tensor  # log p(point) = log p(noise) + log_volume
    kinetic: Tensor
    jacobian: Tensor
    directional: Tensor


class CNF(nn.Module):
    """An invertible map of (N, size) points at (N, 1) times. An (N,) `mask` marks the rows that are not padding."""

    def __init__(self, field: FlowField, atol: float, rtol: float) -> None:
        super().__init__()
        self.field = field
        self.forward_solver, self.inverse_solver = DormandPrince(atol, rtol), DormandPrince(atol, rtol)

    def forward(self, noise: Tensor, times: Tensor, mask: Tensor | None = None) -> Tensor:
        field = self.field(times)
        return self.forward_solver.solve(lambda tau, points: field(tau, points)[0], noise, 0.0, 1.0, mask)

    def invert(
        self,
        points: Tensor,
        times: Tensor,
        probe: Tensor,
        directional: bool = False,
        mask: Tensor | None = None,
    ) -> InverseFlowResult:
        """Integrate backwards, estimating the Jacobian's trace with one Hutchinson `probe` for each point."""
        size, field = points.shape[1], self.field(times)

        def compute_derivative(tau: float, state: Tensor) -> Tensor:
            velocity, differentiate = field(tau, state[:, :size])
            jvp = differentiate(probe)
            acceleration = (
                differentiate(velocity, include_tau=True) if directional else torch.zeros_like(velocity)
            )
            # Time runs backwards, so a penalty grows when its derivative is negative.
            penalties = torch.stack([velocity, jvp, acceleration], 1).square().sum(2) * (-1 / size)
            return torch.cat([velocity, (probe * jvp).sum(1, keepdim=True), penalties], 1)

        final_state = self.inverse_solver.solve(compute_derivative, F.pad(points, (0, 4)), 1.0, 0.0, mask)
        return InverseFlowResult(final_state[:, :size], *final_state[:, size:].unbind(1))


def sample_probe(points: Tensor) -> Tensor:
    """Return Rademacher noise in the shape of `points`."""
    return torch.randint_like(points, 2) * 2 - 1

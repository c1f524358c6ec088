"""A linear map for use inside a loop, such as a recurrence or a solver."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.static_shapes import get_static_shapes

Records = list[tuple[Tensor, Tensor]]  # the inputs and the output gradient of each call


class RecurrentLinear:
    """`F.linear` on (N, inputs) rows. Create an instance for each forward pass.

    With static shapes, one product gives the weight gradient of all calls. Autograd would add a product, a sum
    and two accumulations to each call, and a graph's time follows its number of kernels. Outside a graph, the
    Python overhead of deferring them exceeds the gain.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.records: Records | None = None
        if get_static_shapes() and torch.is_grad_enabled():
            self.records = []
            weight = _WeightGradient.apply(weight, bias, self.records)
            bias = None if bias is None else bias.detach()
        self.weight, self.transposed, self.bias = weight, weight.T, bias

    @classmethod
    def from_layer(cls, layer: nn.Module) -> RecurrentLinear:
        return cls(layer.get_parameter("weight"), layer.get_parameter("bias"))

    def __call__(self, inputs: Tensor, bias: Tensor | None = None) -> Tensor:
        """A map that has no bias of its own may take a different `bias` in each call."""
        assert bias is None or self.bias is None
        bias = self.bias if bias is None else bias
        if self.records is not None:
            return _InputGradient.apply(inputs, self.weight, bias, self.records)
        return inputs.mm(self.transposed) if bias is None else bias.addmm(inputs, self.transposed)


class _InputGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, records: Records
    ) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.records = records
        return F.linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        inputs, weight = context.saved_tensors
        gradient = gradient.to(weight.dtype)  # under autocast they differ
        context.records.append((inputs.detach(), gradient))
        for_inputs, _, for_bias, _ = context.needs_input_grad
        return gradient @ weight if for_inputs else None, None, gradient.sum(0) if for_bias else None, None


class _WeightGradient(torch.autograd.Function):
    """Every call depends on this node's output, so autograd reaches it after all of them."""

    @staticmethod
    def forward(context: Any, weight: Tensor, _bias: Tensor | None, records: Records) -> Tensor:
        context.set_materialize_grads(False)
        context.records = records
        return weight.detach()

    @staticmethod
    def backward(context: Any, _: None) -> tuple[Tensor, Tensor | None, None]:
        inputs, gradients = map(torch.cat, zip(*context.records, strict=True))
        context.records.clear()
        bias_gradient = gradients.sum(0) if context.needs_input_grad[1] else None
        return gradients.T @ inputs.to(gradients.dtype), bias_gradient, None

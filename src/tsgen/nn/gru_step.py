"""The step of `nn.GRUCell`, split so that a loop does only what depends on the state."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.nn.recurrent_linear import RecurrentLinear


class GRUStep:
    """Applies `cell` within one forward pass."""

    def __init__(self, cell: nn.GRUCell) -> None:
        self.cell = cell
        self.from_state = RecurrentLinear(cell.weight_hh, cell.bias_hh)

    def project_inputs(self, inputs: Tensor) -> Tensor:
        """Return the inputs' (..., 3 * width) terms of the gates, for any number of steps at once."""
        return F.linear(inputs, self.cell.weight_ih, self.cell.bias_ih)

    def __call__(self, input_terms: Tensor, state: Tensor) -> Tensor:
        state_terms = self.from_state(state)
        if state.is_cuda:  # the kernel that nn.GRUCell launches, which has no CPU version
            return torch.ops.aten._thnn_fused_gru_cell(input_terms, state_terms, state)[0]
        sizes = [2 * state.shape[1], state.shape[1]]
        input_gates, input_candidate = input_terms.split_with_sizes(sizes, 1)
        state_gates, state_candidate = state_terms.split_with_sizes(sizes, 1)
        reset, update = (input_gates + state_gates).sigmoid_().chunk(2, 1)
        candidate = input_candidate.addcmul(reset, state_candidate).tanh_()
        return candidate.addcmul(state - candidate, update)  # unlike lerp, it accepts autocast's mixed dtypes

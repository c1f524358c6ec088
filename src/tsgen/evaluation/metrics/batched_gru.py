"""The GRU of the discriminative and predictive scores. All repeats train as one batched network.

A score takes thousands of steps on small matrices, so operator overhead dominates. The backward pass is
therefore manual, buffers are allocated once, and the loops contain only state-dependent operations.
"""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional as F

from tsgen.nn.graph_capture import GraphRecorder

aten = torch.ops.aten


class BatchedGRU:
    """R independent one-layer GRUs with TensorFlow's cell and initialization, and a linear readout.

    The last input feature must be the constant 1, which carries the biases.
    """

    def __init__(
        self, repeats: int, inputs: int, width: int, outputs: int, rng: torch.Generator, device: torch.device
    ) -> None:
        def draw_glorot(rows: int, columns: int) -> Tensor:
            uniform = torch.rand(repeats, rows, columns, generator=rng) * 2 - 1
            return uniform * (6 / (rows + columns)) ** 0.5

        gates, candidate = draw_glorot(2 * width, inputs + width), draw_glorot(width, inputs + width)
        self.weights = [
            weight.to(device).contiguous()
            for weight in (
                F.pad(gates[..., :inputs], (0, 1), value=1.0),
                F.pad(candidate[..., :inputs], (0, 1)),
                gates[..., inputs:],
                candidate[..., inputs:],
                draw_glorot(width, outputs),
                torch.zeros(repeats, 1, outputs),
            )
        ]
        self._workspace: _Workspace | None = None

    def forward(self, inputs: Tensor, output_steps: int) -> Tensor:
        """Map (T, R, B, inputs + 1) sequences to the (output_steps, R, B, outputs) logits of their last steps."""
        input_gates, input_candidate, state_gates, state_candidate, readout, readout_bias = self.weights
        if self._workspace is None or self._workspace.input_shape != inputs.shape:
            self._workspace = _Workspace(inputs, readout.shape[1])
        workspace = self._workspace
        torch.matmul(input_gates, inputs.mT, out=workspace.gates)
        # tanh(x) = 2 * sigmoid(2 * x) - 1, and the sigmoid is several times faster on some CPUs.
        torch.matmul(2 * input_candidate, inputs.mT, out=workspace.candidates)
        state_candidate = 2 * state_candidate
        for state, gates, reset, update, reset_state, candidate, next_state in workspace.forward_views:
            gates.baddbmm_(state_gates, state).sigmoid_()
            torch.mul(reset, state, out=reset_state)
            torch.add(
                workspace.minus_one,
                candidate.baddbmm_(state_candidate, reset_state).sigmoid_(),
                alpha=2,
                out=candidate,
            )
            torch.lerp(candidate, state, update, out=next_state)
        return (workspace.states[-output_steps:].mT @ readout).add_(readout_bias)

    def compute_gradients(self, inputs: Tensor, d_logits: Tensor) -> list[Tensor]:
        """Return the weights' gradients, given the gradient of the logits that `forward(inputs)` has just returned."""
        _, _, state_gates, state_candidate, readout, _ = self.weights
        workspace, output_steps = self._workspace, len(d_logits)
        assert workspace is not None
        previous, (resets, updates) = workspace.states[:-1], workspace.gates.chunk(2, 2)
        workspace.d_states[:-output_steps].zero_()
        torch.matmul(readout, d_logits.mT, out=workspace.d_states[-output_steps:])

        # Each local derivative, for all steps at once. The loop multiplies in the state's gradient.
        d_resets, d_updates = workspace.d_gates.chunk(2, 2)
        aten.sigmoid_backward(previous, resets, grad_input=d_resets)
        aten.sigmoid_backward(
            torch.sub(previous, workspace.candidates, out=d_updates), updates, grad_input=d_updates
        )
        aten.tanh_backward(1 - updates, workspace.candidates, grad_input=workspace.d_candidates)
        to_state, to_reset_state, d_reset_state = state_gates.mT, state_candidate.mT, workspace.d_reset_state
        for (
            d_next,
            d_gates,
            d_reset,
            d_update,
            d_candidate,
            reset,
            update,
            d_state,
        ) in workspace.backward_views:
            d_update.mul_(d_next)
            d_reset.mul_(torch.bmm(to_reset_state, d_candidate.mul_(d_next), out=d_reset_state))
            d_state.addcmul_(d_next, update).addcmul_(d_reset_state, reset).baddbmm_(to_state, d_gates)
        factors = [
            (workspace.d_gates, inputs),
            (workspace.d_candidates, inputs),
            (workspace.d_gates, previous.mT),
            (workspace.d_candidates, workspace.reset_state.mT),
            (workspace.states[-output_steps:], d_logits),
        ]
        return [*((left @ right).sum(0) for left, right in factors), d_logits.sum(2, keepdim=True).sum(0)]

    def fit(self, batches: Tensor, compute_gradients: Callable[[Tensor], list[Tensor]]) -> None:
        """Take an Adam step for each of the (steps, R, B) `batches` of window indices.

        Adam is elementwise, so the repeats stay independent.
        """
        if not len(batches):
            return
        # One flat tensor, because the optimizer's overhead grows with the number of tensors.
        flat = torch.cat([weight.flatten() for weight in self.weights])
        parts = flat.split([weight.numel() for weight in self.weights])
        self.weights = [part.view_as(weight) for part, weight in zip(parts, self.weights, strict=True)]
        optimizer, indices = torch.optim.Adam([flat], 1e-3, fused=True), batches[0].clone()

        def train_batch() -> None:
            flat.grad = torch.cat([gradient.flatten() for gradient in compute_gradients(indices)])
            optimizer.step()

        run_step: Callable[[], None] = train_batch
        if batches.is_cuda:
            recorder = GraphRecorder(batches.device)
            recorder.warm_up(train_batch)
            optimizer.param_groups[0]["capturable"] = True
            batches = batches[1:]
            # A failed capture runs nothing, and eager steps give the same result.
            with suppress(RuntimeError):
                run_step = recorder.capture(train_batch)[0]
        for batch in batches:
            indices.copy_(batch)
            run_step()


class _Workspace:
    """Buffers of shape (T, R, features, B), which keeps each gate contiguous, and their views for each step."""

    def __init__(self, inputs: Tensor, width: int) -> None:
        step_count, repeats, batch_size, _ = self.input_shape = inputs.shape
        self.states, self.d_states = inputs.new_zeros(2, step_count + 1, repeats, width, batch_size)
        self.gates, self.d_gates = inputs.new_empty(2, step_count, repeats, 2 * width, batch_size)
        self.candidates, self.d_candidates, self.reset_state = inputs.new_empty(3, *self.states[1:].shape)
        self.d_reset_state, self.minus_one = torch.empty_like(self.states[0]), inputs.new_full((), -1.0)
        resets, updates = self.gates.chunk(2, 2)
        forward = (
            self.states[:-1],
            self.gates,
            resets,
            updates,
            self.reset_state,
            self.candidates,
            self.states[1:],
        )
        backward = (
            self.d_states[1:],
            self.d_gates,
            *self.d_gates.chunk(2, 2),
            self.d_candidates,
            resets,
            updates,
        )
        self.forward_views = list(zip(*forward, strict=True))
        self.backward_views = list(zip(*backward, self.d_states[:-1], strict=True))[::-1]


def append_constant(windows: Tensor) -> Tensor:
    """Append the channel of ones that `BatchedGRU` expects to (N, T, C) windows."""
    return F.pad(windows, (0, 1), value=1.0)


def gather_windows(windows: Tensor, indices: Tensor) -> Tensor:
    """Return the (N, T, C) windows with the given (R, B) indices, as (T, R, B, C)."""
    steps = torch.arange(windows.shape[1], device=windows.device)
    rows = steps[:, None, None].add(indices, alpha=len(steps))
    return windows.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)

"""Stepping a recurrence through a batch of unequal lengths."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tsgen.data.static_shapes import get_static_shapes

# From the first states, the row count of each step and the (N, ...) rows of each input, to the (N, size) states.
# The rows are ordered by step, and the series that continue are the leading rows of the step before.
Recurrence = Callable[..., Tensor]


def unroll_steps(
    step: Callable[..., Tensor], first: Tensor, inputs: Sequence[Tensor], lengths: Tensor
) -> Tensor:
    """(B, T, size) states, zero on padding: `first`, then `step(state, *inputs)` for (B, T - 1, ...) inputs."""

    def run_steps(state: Tensor, counts: list[int], *rows: Tensor) -> Tensor:
        states = []
        for count, *step_inputs in zip(counts, *(part.split(counts) for part in rows), strict=True):
            states.append(state := step(state if count == len(state) else state[:count], *step_inputs))
        return torch.cat(states)

    return run_recurrence(run_steps, first, inputs, lengths)


def run_recurrence(
    recurrence: Recurrence, first: Tensor, inputs: Sequence[Tensor], lengths: Tensor
) -> Tensor:
    """Like `unroll_steps`, for a function that runs all steps."""
    if inputs[0].shape[1] == 0:
        return first[:, None]
    return (_run_padded if get_static_shapes() else _run_packed)(recurrence, first, inputs, lengths)


def _run_padded(recurrence: Recurrence, first: Tensor, inputs: Sequence[Tensor], lengths: Tensor) -> Tensor:
    batch_size, step_count = inputs[0].shape[:2]
    rows = (sequence.transpose(0, 1).flatten(0, 1) for sequence in inputs)
    states = recurrence(first, [batch_size] * step_count, *rows).unflatten(0, (step_count, batch_size))
    is_valid = torch.arange(1, step_count + 1, device=first.device) < lengths[:, None]
    return torch.cat([first[:, None], states.transpose(0, 1) * is_valid[..., None]], 1)


def _run_packed(recurrence: Recurrence, first: Tensor, inputs: Sequence[Tensor], lengths: Tensor) -> Tensor:
    batch_size, step_count = inputs[0].shape[:2]
    lengths, order = lengths.sort(descending=True, stable=True)
    is_valid = torch.arange(1, step_count + 1, device=lengths.device)[:, None] < lengths
    steps, ranks = is_valid.nonzero().unbind(1)
    indices = steps.add(order[ranks], alpha=step_count)
    states = first.new_zeros(batch_size * step_count, first.shape[1])
    if counts := [count for count in is_valid.sum(1).tolist() if count]:
        rows = (sequence.flatten(0, 1).index_select(0, indices) for sequence in inputs)
        states.index_copy_(0, indices, recurrence(first.index_select(0, order), counts, *rows))
    return torch.cat([first[:, None], states.unflatten(0, (batch_size, step_count))], 1)

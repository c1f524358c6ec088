"""The recurrence of a GRU-ODE layer, with a hand-written backward pass.

Autograd would run about 50 small operators backwards for each step. Here the local derivatives and the weight
gradients are computed for all steps at once, which leaves 18 in the loop.
"""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


class GRUODERecurrence(torch.autograd.Function):
    """Each step takes exponential Euler substeps over its interval, and then the jump of a GRU cell.

    Substep: (r, a) = sigmoid(gates(h)),  u = tanh(target(r * h)),  h <- u + (h - u) * exp(-a * dt).
    Jump:    (r, z) = sigmoid(x_gates + q_gates),  c = tanh(x_c + r * q_c),  h <- c + (h - c) * z,  q = jump(h).

    The substep is exact while the gates are constant, and stable over any interval. Its `a` stands for the
    paper's 1 - z, since one minus a sigmoid is a sigmoid. Rows are ordered as `nn.unrolling.Recurrence` says.
    """

    @staticmethod
    def forward(
        context: Any,
        state: Tensor,
        input_terms: Tensor,
        intervals: Tensor,
        counts: list[int],
        substeps: int,
        needs_gradient: bool,
        *parameters: Tensor,
    ) -> Tensor:
        """`parameters` are the weight and the bias of gates, target and jump."""
        gates_weight_t, target_weight_t, jump_weight_t = (weight.T for weight in parameters[::2])
        gates_bias, target_bias, jump_bias = parameters[1::2]
        batch_size, sizes = len(state), [2 * state.shape[1], state.shape[1]]
        negative_dt, states, substep_records, jump_records = intervals / -substeps, [], [], []
        sequences = (rows.split(counts) for rows in (negative_dt, *input_terms.split(sizes, 1)))
        for count, step_dt, input_gates, input_candidate in zip(counts, *sequences, strict=True):
            state = state[:count]
            for _ in range(substeps):
                gates = gates_bias.addmm(state, gates_weight_t).sigmoid_()
                reset, rate = gates.chunk(2, 1)
                target = target_bias.addmm(reset * state, target_weight_t).tanh_()
                decay = (rate * step_dt).exp_()
                if needs_gradient:
                    substep_records.append((state, gates, target, decay))
                state = target.lerp(state, decay)
            terms = jump_bias.addmm(state, jump_weight_t)
            state_gates, state_candidate = terms.split_with_sizes(sizes, 1)
            reset, update = state_gates.add_(input_gates).sigmoid_().chunk(2, 1)
            candidate = input_candidate.addcmul(reset, state_candidate).tanh_()
            if needs_gradient:
                jump_records.append((state, terms, candidate))
            states.append(state := candidate.lerp(state, update))
        if needs_gradient:
            context.counts, context.batch_size, context.negative_dt = counts, batch_size, negative_dt
            context.weights, context.jump = parameters[::2], _join_steps(jump_records)
            context.substeps = [_join_steps(substep_records[index::substeps]) for index in range(substeps)]
        return torch.cat(states)

    @staticmethod
    def backward(context: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        gates_weight, target_weight, jump_weight = context.weights
        counts, width = context.counts, d_states.shape[1]

        # Each new state's derivatives with respect to its pre-activations. The loop multiplies by the state's gradient.
        jump_state, terms, candidate = context.jump
        reset, update, state_candidate = terms.chunk(3, 1)
        d_candidate = aten.tanh_backward(1 - update, candidate)
        d_reset = aten.sigmoid_backward(d_candidate * state_candidate, reset)
        d_terms = torch.stack(
            [d_reset, aten.sigmoid_backward(jump_state - candidate, update), d_candidate * reset], 1
        )
        d_outputs = torch.cat([d_states.new_zeros(context.batch_size, width), d_states])
        jump_rows = d_outputs[context.batch_size :], d_terms, d_terms.flatten(1), update
        substep_rows, d_gates, d_targets, reset_states = [], [], [], []
        for state, gates, target, decay in context.substeps:
            reset, _ = gates.chunk(2, 1)
            d_substep_gates = torch.cat([state, (state - target).mul_(decay).mul_(context.negative_dt)], 1)
            d_gates.append(aten.sigmoid_backward(d_substep_gates, gates, grad_input=d_substep_gates))
            d_targets.append(aten.tanh_backward(1 - decay, target))
            reset_states.append(reset * state)
            substep_rows.append((d_substep_gates, *d_substep_gates.chunk(2, 1), d_targets[-1], reset, decay))

        d_previous = d_outputs.split([context.batch_size, *counts])
        jump_steps = _split_steps(jump_rows, counts)
        substep_steps = [_split_steps(r, counts) for r in substep_rows]
        for index in reversed(range(len(counts))):
            d_state, d_each_term, d_all_terms, update = jump_steps[index]
            d_each_term.mul_(d_state.unsqueeze(1))
            d_state = (d_state * update).addmm_(d_all_terms, jump_weight)
            for steps in reversed(substep_steps):
                d_both_gates, d_reset, d_rate, d_target, reset, decay = steps[index]
                d_reset_state = d_target.mul_(d_state).mm(target_weight)
                d_reset.mul_(d_reset_state)
                d_rate.mul_(d_state)
                d_state.mul_(decay).addcmul_(d_reset_state, reset).addmm_(d_both_gates, gates_weight)
            d_previous[index][: counts[index]].add_(d_state)

        d_terms = d_terms.flatten(1)
        d_input_terms = torch.cat([d_terms[:, : 2 * width], d_candidate.mul_(jump_rows[0])], 1)
        d_parameters = (
            *_sum_linear_gradients(d_gates, [state for state, *_ in context.substeps]),
            *_sum_linear_gradients(d_targets, reset_states),
            *_sum_linear_gradients([d_terms], [jump_state]),
        )
        return d_previous[0], d_input_terms, None, None, None, None, *d_parameters


def _join_steps(records: list[Any]) -> list[Tensor]:
    return [torch.cat(tensors) for tensors in zip(*records, strict=True)]


def _split_steps(tensors: tuple[Tensor, ...], counts: list[int]) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split(counts) for tensor in tensors), strict=True))


def _sum_linear_gradients(d_outputs: list[Tensor], inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the gradients of a linear layer's weight and bias, summed over its applications."""
    pairs = [(d_output.T @ rows, d_output.sum(0)) for d_output, rows in zip(d_outputs, inputs, strict=True)]
    d_weight, d_bias = (sum(parts[1:], parts[0]) for parts in zip(*pairs, strict=True))
    return d_weight, d_bias

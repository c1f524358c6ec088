"""The Dormand-Prince method. Its adaptive form takes torchdiffeq's steps, without the cost of dense output."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from scipy.integrate import RK45
from torch import Tensor

from tsgen.data.batch import masked_mean
from tsgen.data.static_shapes import get_static_shapes
from tsgen.errors import DivergedError

MAX_STEPS = 1000
ERROR_WEIGHTS = RK45.E * 2 / 3  # Shampine's (1986) estimate
ERROR_ORDER = 5
ESTIMATE_DECAY = 0.995  # per solve, so that the step count covers the recent batch that needed the most steps

Dynamics = Callable[[float, Tensor], Tensor]


class DormandPrince:
    """Integrates (N, size) states so that each step's error, relative to `atol + rtol * |state|`, is at most 1.

    It normally rejects a step whose error ratio is larger. With static shapes it cannot branch on the ratio, so
    it takes `step_count` equal steps, and their largest ratio sets the count of the following iterations.
    """

    def __init__(self, atol: float, rtol: float) -> None:
        self.atol, self.rtol = atol, rtol
        self.required_steps = 1.0  # the estimated count at which the ratio would be 1

    @property
    def step_count(self) -> int:
        return max(1, math.ceil(self.required_steps))

    def solve(
        self, dynamics: Dynamics, state: Tensor, start: float, end: float, mask: Tensor | None = None
    ) -> Tensor:
        """Return the state at `end`. With static shapes, only the rows in the (N,) `mask` count in the error."""
        if not (static := get_static_shapes()):
            return self._solve_adaptively(dynamics, state, start, end)
        step_count, slope, ratios = self.step_count, dynamics(start, state), []
        step = (end - start) / step_count
        for index in range(step_count):
            state, slope, errors = self._take_step(dynamics, state, slope, start + index * step, step)
            ratios.append(errors.mean() if mask is None else masked_mean(errors.mean(1), mask))
        static.defer_read(torch.stack(ratios).max().sqrt(), partial(self._update_required_steps, step_count))
        return state

    def _update_required_steps(self, step_count: int, ratio: float) -> None:
        estimate = step_count * _require_finite(ratio) ** (1 / ERROR_ORDER)
        self.required_steps = max(estimate, ESTIMATE_DECAY * self.required_steps)
        if self.required_steps > MAX_STEPS:
            raise _make_step_limit_error()

    def _solve_adaptively(self, dynamics: Dynamics, state: Tensor, time: float, end: float) -> Tensor:
        """Try the whole interval first, and never step past its end."""
        slope, step = dynamics(time, state), end - time
        for _ in range(MAX_STEPS):
            is_last = abs(step) >= abs(end - time)
            step = end - time if is_last else step
            trial, trial_slope, errors = self._take_step(dynamics, state, slope, time, step)
            ratio = _require_finite(float(errors.mean().sqrt()))
            if ratio <= 1:
                if is_last:
                    return trial
                state, slope, time = trial, trial_slope, time + step
            step *= min(10.0, max(0.9 / max(ratio, 1e-9) ** (1 / ERROR_ORDER), 1.0 if ratio < 1 else 0.2))
        raise _make_step_limit_error()

    def _take_step(
        self, dynamics: Dynamics, state: Tensor, slope: Tensor, time: float, step: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state, its slope, and each element's squared error relative to its tolerance."""
        slopes = [slope]
        for weights, node in zip([*RK45.A[1:], RK45.B], [*RK45.C[1:], 1.0], strict=True):
            trial = _add_slopes(state, slopes, step * weights)
            slopes.append(dynamics(time + step * float(node), trial))
        with torch.no_grad():
            tolerance = self.atol + self.rtol * state.abs().maximum(trial.abs())
            errors = _add_slopes(torch.zeros_like(state), slopes, step * ERROR_WEIGHTS)
            squared_ratios = (errors / tolerance).square()
        return trial, slopes[-1], squared_ratios


def _add_slopes(state: Tensor, slopes: list[Tensor], weights: Iterable[float]) -> Tensor:
    for slope, weight in zip(slopes, weights, strict=False):
        if weight:
            state = state.add(slope, alpha=weight)
    return state


def _require_finite(ratio: float) -> float:
    if not math.isfinite(ratio):
        raise DivergedError("the flow's solver met a value that is not finite")
    return ratio


def _make_step_limit_error() -> DivergedError:
    return DivergedError(f"the flow's solver needs more than {MAX_STEPS} steps")

"""A moving average of the weights, which replaces them when training ends.

Lightning's WeightAveraging would copy the whole model, training data included, and every buffer at each step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback

from tsgen.models.base import Model


class WeightAverage(Callback):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.average: list[torch.Tensor] = []

    def on_train_start(self, *_: Any) -> None:
        self.weights: list[torch.Tensor] = list(self.model.parameters())
        start = self.average or self.weights
        self.average = [weight.detach().to(self.model.device, copy=True) for weight in start]

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        # The memory grows with the phase, so one setting suits short and long runs.
        memory = 1 + self.model.settings.average * self.model.phase_iteration
        torch._foreach_lerp_(self.average, self.weights, 1 / memory)

    @torch.no_grad()
    def on_train_end(self, *_: Any) -> None:
        torch._foreach_copy_(self.weights, self.average)

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Give the model the averaged weights temporarily. Call it without gradients."""
        current = [weight.clone() for weight in self.weights]
        torch._foreach_copy_(self.weights, self.average)
        try:
            yield
        finally:
            torch._foreach_copy_(self.weights, current)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.average = state["average"]

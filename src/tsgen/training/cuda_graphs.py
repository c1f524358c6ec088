"""Replaying a static training step as CUDA graphs, one for each variant of the step."""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.models.base import Model
from tsgen.nn.graph_capture import GraphRecorder

# Atomic additions have no fixed order, and Adam turns a tiny gradient of either sign into a full step.
LOSS_TOLERANCE, UPDATE_TOLERANCE = 1e-2, 0.1


class StepOutputs(NamedTuple):
    scalars: Tensor  # (K,), still on the device
    callbacks: list[Callable[[float], None]]  # one for each scalar


@dataclass(frozen=True)
class CapturedStep:
    replay: Callable[[], None]
    batch: Batch  # the graph's input buffers
    outputs: StepOutputs


class GraphedStep:
    """Captures `launch` when it first meets a variant. After any failure it only calls `launch` eagerly."""

    def __init__(self, model: Model, launch: Callable[[Batch], StepOutputs], recorder: GraphRecorder) -> None:
        self.model, self.launch, self.recorder = model, launch, recorder
        self.graphs: dict[Hashable, CapturedStep] = {}
        self.has_failed = False

    def __call__(self, batch: Batch) -> StepOutputs:
        if self.has_failed:
            return self.launch(batch)
        variant = self.model.phase.name, self.model.get_step_variant()
        if captured := self.graphs.get(variant):
            captured.batch.copy_(batch)
            captured.replay()
            return captured.outputs
        start = TrainingSnapshot(self.model)
        expected = self.recorder.warm_up(partial(self.launch, batch))
        if not expected.scalars.isfinite().all():
            return expected  # its callbacks stop the run, and name the cause
        expected_update = start.compute_update()
        try:
            captured = self.graphs[variant] = self._capture_and_replay(batch, start)
            _check_agreement(
                captured.outputs.scalars, expected.scalars, start.compute_update(), expected_update
            )
        except RuntimeError as error:
            reason = str(error.__context__ or error).partition("\n")[0].rstrip(".")
            print(f"Training without CUDA graphs: {reason}.", file=sys.stderr)
            self.has_failed = True
            self.graphs.clear()
            start.restore()
            return self.launch(batch)
        return captured.outputs

    def _capture_and_replay(self, batch: Batch, start: TrainingSnapshot) -> CapturedStep:
        buffers = batch.clone()
        replay, outputs = self.recorder.capture(partial(self.launch, buffers))
        # The replay's result is the one kept, so that a resumed run computes this iteration in the same way.
        start.restore()
        replay()
        return CapturedStep(replay, buffers, outputs)


def _check_agreement(
    scalars: Tensor, expected_scalars: Tensor, update: Tensor, expected_update: Tensor
) -> None:
    has_same_scalars = scalars.shape == expected_scalars.shape and scalars.allclose(
        expected_scalars, LOSS_TOLERANCE, LOSS_TOLERANCE
    )
    if not (has_same_scalars and update.dist(expected_update) <= UPDATE_TOLERANCE * expected_update.norm()):
        raise RuntimeError("the first replay disagrees with an eager step from the same state")


class TrainingSnapshot:
    """The weights, buffers, optimizer states and random number generators before a step."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.saved = {tensor: tensor.detach().clone() for tensor in self._list_tensors()}
        self.generators = [torch.default_generator]
        if model.device.type == "cuda":
            self.generators.append(torch.cuda.default_generators[model.device.index])
        self.generator_states = [generator.get_state() for generator in self.generators]

    def _list_tensors(self) -> list[Tensor]:
        optimizers = self.model.named_optimizers.values()
        states = (state for optimizer in optimizers for state in optimizer.state.values())
        tensors = [value for state in states for value in state.values() if isinstance(value, Tensor)]
        return [*self.model.parameters(), *self.model.buffers(), *tensors]

    @torch.no_grad()
    def compute_update(self) -> Tensor:
        """Return the change of all weights since the snapshot, as one vector."""
        return torch.cat([(weight - self.saved[weight]).flatten() for weight in self.model.parameters()])

    @torch.no_grad()
    def restore(self) -> None:
        """Restore in place, since graphs hold the addresses. Optimizer state that is new returns to zero."""
        for tensor in self._list_tensors():
            if tensor in self.saved:
                tensor.copy_(self.saved[tensor])
            else:
                tensor.zero_()
        for generator, state in zip(self.generators, self.generator_states, strict=True):
            generator.set_state(state)

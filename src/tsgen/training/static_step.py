"""Training steps with fixed shapes, learning rates as tensors, and one read of the device in each iteration."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning import Trainer

from tsgen.config import RunSettings
from tsgen.data.batch import Batch
from tsgen.data.static_shapes import use_static_shapes
from tsgen.data.windows import Windows
from tsgen.models.base import Model
from tsgen.nn.graph_capture import GraphRecorder
from tsgen.training.cuda_graphs import GraphedStep, StepOutputs


class StaticStep:
    """Runs a model's step with static shapes. With a `recorder`, it replays the step as CUDA graphs."""

    def __init__(self, model: Model, max_observed_steps: int, recorder: GraphRecorder | None) -> None:
        self.model, self.max_observed_steps = model, max_observed_steps
        self.graphed = recorder and GraphedStep(model, self.launch_kernels, recorder)

    def __call__(self, batch: Batch) -> None:
        self._set_learning_rates()
        scalars, callbacks = (self.graphed or self.launch_kernels)(batch)
        values = self.model.trainer.strategy.reduce(scalars).tolist()  # the iteration's one read
        for callback, value in zip(callbacks, values, strict=True):
            callback(value)

    def launch_kernels(self, batch: Batch) -> StepOutputs:
        """Launch the step's kernels, without waiting for any of them."""
        with use_static_shapes(self.max_observed_steps) as static:
            self.model.run_step(batch)
        scalars = [scalar.float() for scalar, _ in static.deferred_reads]
        return StepOutputs(
            torch.stack(scalars) if scalars else batch.values.new_zeros(0),
            [callback for _, callback in static.deferred_reads],
        )

    def _set_learning_rates(self) -> None:
        device = self.model.device
        for optimizer in self.model.named_optimizers.values():
            for group in optimizer.param_groups:
                # A checkpoint holds floats, or tensors that were loaded onto the CPU.
                if not isinstance(group["lr"], torch.Tensor) or group["lr"].device != device:
                    group["lr"] = torch.zeros((), device=device)
                group["lr"].fill_(self.model.get_learning_rate(group))
                group["capturable"] = self.graphed is not None


@contextmanager
def use_static_step(model: Model, trainer: Trainer, data: Windows, run: RunSettings) -> Iterator[None]:
    """Apply the settings `cuda_graphs` and `static_shapes` to the training of `model`."""
    device, obstacle = trainer.strategy.root_device, _find_graph_obstacle(model, trainer)
    use_graphs = not obstacle and run.cuda_graphs is not False and run.static_shapes is not False
    is_static = use_graphs or (run.static_shapes is True and model.supports_cuda_graphs)
    if trainer.is_global_zero:
        if run.cuda_graphs is True and obstacle:
            print(f"Training without CUDA graphs: {obstacle}.", file=sys.stderr)
        elif run.static_shapes is True and not is_static:
            print(f"Training without static shapes: {obstacle}.", file=sys.stderr)
    if not is_static:
        yield
        return
    recorder = GraphRecorder(device) if use_graphs else None
    model.static_step = StaticStep(model, data.count_max_observed_steps(), recorder)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # about the eager step before a capture
            yield
    finally:
        # The gradients lie in the graphs' memory pool.
        model.static_step = None
        model.zero_grad()


def _find_graph_obstacle(model: Model, trainer: Trainer) -> str | None:
    if not model.supports_cuda_graphs:
        return f"{model.name} does not declare supports_cuda_graphs"
    if trainer.strategy.root_device.type != "cuda":
        return "the device is not a CUDA GPU"
    if trainer.world_size > 1:
        return "DDP averages gradients in the middle of a step"
    return None

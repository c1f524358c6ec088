"""The base class of the baselines that generate whole windows of one length, on a min-max scale."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.errors import TsgenError
from tsgen.models.base import Generator, adam
from tsgen.models.baselines.generation.baseline import BaselineGenerator


class FixedLengthGenerator(BaselineGenerator):
    low: Tensor
    span: Tensor

    def build(self) -> None:
        low, high = (
            torch.from_numpy(self.schema.standardize_values(self.schema.per_channel(bound)))
            for bound in ("low", "high")
        )
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("span", (high - low).where(high > low, 1.0), persistent=False)

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"network": adam([self], self.settings.lr)}

    def run_step(self, batch: Batch) -> None:
        Generator.run_step(self, batch)  # keep the empty steps, because the networks index by position

    def scale_windows(self, batch: Batch) -> Tensor:
        """Return the (B, T, C) values in [0, 1]. Gaps are interpolated, and the losses must mask them."""
        return (interpolate_batch(batch) - self.low) / self.span

    def sample_scaled_windows(self, count: int) -> Tensor:
        raise NotImplementedError

    def sample(self, template: Batch) -> Tensor:
        if (step_count := template.times.shape[1]) > self.schema.steps:
            raise TsgenError(
                f"{self.settings.name} generates at most the {self.schema.steps} rows of its training window, not "
                f"{step_count}. Pass --length {self.schema.steps} to `sample`, or use flowmatch."
            )
        return self.sample_scaled_windows(len(template))[:, :step_count] * self.span + self.low

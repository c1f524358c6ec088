"""Base classes of the neural imputers: an iteration count scaled to the data size, and training masks."""

import math

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.models.base import Imputer, Phase
from tsgen.settings import UnitFraction
from tsgen.stats.batch_masking import drop_random_edges, sample_training_mask


class NeuralImputer(Imputer):
    class Settings(Imputer.Settings):
        iterations: NonNegativeInt | None
        max_iterations: PositiveInt  # the iteration count on large data, if `iterations` is unset
        lr: PositiveFloat
        hide: UnitFraction = 0.0
        early_stopping: bool = True

    settings: Settings
    full_size_rows = 20_000

    @property
    def iterations(self) -> int:
        if self.settings.iterations is not None:
            return self.settings.iterations
        size_ratio = min(1.0, self.schema.rows / self.full_size_rows)
        return math.ceil(self.settings.max_iterations * size_ratio**0.5)

    def phases(self) -> list[Phase]:
        return [Phase("training", self.step, self.iterations, "iterations")]

    def step(self, batch: Batch) -> None:
        raise NotImplementedError

    def compute_cell_losses(self, residuals: Tensor) -> Tensor:
        """Return the loss of each of the (B, T, C) `residuals`, by which early stopping selects the best weights."""
        return residuals.abs()

    def split_input_and_target(self, batch: Batch) -> tuple[Batch, Batch]:
        """Return the network's input and its reconstruction target. With `hide=0` both are `batch`."""
        if not self.settings.hide:
            return batch, batch
        hidden = sample_training_mask(batch, self.settings.hide, self.group_indices)
        return drop_random_edges(batch).hide_cells(hidden), batch.hide_cells(~hidden)


class ClassifyingImputer(NeuralImputer):
    """An imputer that can also learn each series' binary label directly from the incomplete series."""

    class Settings(NeuralImputer.Settings):
        classify: bool = False

    settings: Settings

    def predict_logits(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def add_label_loss(self, loss: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        if not self.settings.classify or batch.labels is None:
            return loss
        return loss + torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.labels)

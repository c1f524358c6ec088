"""The most accurate point imputer here. docs/gapfill.md says how it works."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.data.selection import Selection
from tsgen.data.windows import Windows
from tsgen.models.gapfill.network import GapFillNetwork
from tsgen.models.neural_imputer import NeuralImputer
from tsgen.nn.muon import Muon
from tsgen.settings import UnitFraction


class GapFill(NeuralImputer, supports_cuda_graphs=True):
    class Settings(NeuralImputer.Settings):
        width: PositiveInt | None
        depth: PositiveInt
        dropout: UnitFraction
        causal: bool
        weight_decay: NonNegativeFloat

    settings: Settings
    decay_fraction = 0.8
    full_size_rows = 100_000
    indicator_scales: Tensor
    blend_weights: Tensor  # (C,) blend weights: 0 is linear interpolation, and 1 is the network

    def build(self) -> None:
        settings = self.settings
        width = settings.width or (64 if self.schema.width <= 16 else 96 if self.schema.width <= 64 else 128)
        self.network = GapFillNetwork(
            self.schema, 4 * -(-width // 4), settings.depth, settings.dropout, settings.causal
        )
        self.register_buffer("blend_weights", torch.ones(self.schema.width))
        scales = self.schema.per_channel("scale") * (self.schema.per_channel("kind") == "categorical")
        self.register_buffer("indicator_scales", torch.from_numpy(scales).float(), persistent=False)

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {
            "network": Muon(self.network, self.network.blocks, self.settings.lr, self.settings.weight_decay)
        }

    def prepare_training(self, data: Windows) -> None:
        self.network.fit_scales(data.select_evenly_spaced(1 + 100_000 // data.steps))

    def step(self, batch: Batch) -> None:
        inputs, target = self.split_input_and_target(batch)
        cells = Selection.from_mask(target.mask)
        residuals = self.network(inputs, cells) - cells.gather(target.values)
        errors = self.compute_cell_losses(residuals, cells.gather(self.indicator_scales[None, None]))
        # Cap each window's total weight at that of a window with the expected number of masked cells.
        expected_count = self.settings.hide * batch.mask.sum((1, 2)).float().mean()
        window_weights = (expected_count / target.mask.sum((1, 2), keepdim=True).clamp(min=1)).clamp(max=1)
        weights = cells.gather(window_weights) * cells.is_selected
        self.update("network", (weights * errors).sum() / weights.sum().clamp(min=1e-6))

    def compute_cell_losses(self, residuals: Tensor, scales: Tensor | None = None) -> Tensor:
        """Return the absolute error for numeric channels, and the Brier score for one-hot channels.

        The Brier score makes the most probable level the argmax, and weights all levels together as one column.
        """
        scales = self.indicator_scales if scales is None else scales
        return residuals.abs().where(scales == 0, (residuals * scales).square() / 2)

    def estimate(self, batch: Batch) -> Tensor:
        gaps = Selection.from_mask(~batch.mask & batch.valid[..., None])
        interpolation = self.network.find_neighbours(batch).interpolate_linearly()
        return interpolation.lerp(gaps.scatter(interpolation, self.network(batch, gaps)), self.blend_weights)

    def tune_on_windows(self, inputs: Batch, target: Batch) -> None:
        """Shrink each channel towards linear interpolation if that lowers its held-out loss."""
        interpolation = self.network.find_neighbours(inputs).interpolate_linearly()
        estimate = self.estimate(inputs)
        candidates = interpolation.new_tensor([1.0, 0.5, 0.0])
        errors = [
            (
                self.compute_cell_losses(interpolation.lerp(estimate, weight) - target.values) * target.mask
            ).sum((0, 1))
            for weight in candidates
        ]
        channel_errors = torch.stack(errors)
        # A channel with no held-out cell gets the weight that is best over all channels.
        self.blend_weights.copy_(
            candidates[
                channel_errors.argmin(0).where(target.mask.any((0, 1)), channel_errors.sum(1).argmin())
            ]
        )

"""Base classes of GT-GAN's baselines."""

import math
from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.errors import TsgenError
from tsgen.models.base import Generator, Phase, adam
from tsgen.nn.recurrent import RecurrentCellKind, StackedGRU

FULL_SIZE_WINDOWS = 3000


class BaselineGenerator(Generator):
    class Settings(Generator.Settings):
        iterations: NonNegativeInt | None
        max_iterations: PositiveInt
        lr: PositiveFloat
        width: PositiveInt | None
        layers: PositiveInt

    settings: Settings
    momentum = 0.5  # as is usual for GANs

    @property
    def width(self) -> int:
        return self.settings.width or 4 * self.schema.width

    @property
    def iterations(self) -> int:
        settings, size_ratio = self.settings, min(1.0, self.schema.windows / FULL_SIZE_WINDOWS)
        return (
            math.ceil(settings.max_iterations * size_ratio**0.5)
            if settings.iterations is None
            else settings.iterations
        )

    def make_optimizers(self) -> dict[str, Optimizer]:
        """Return one optimizer for each child network, keyed by its attribute name."""
        return {
            name: adam([network], self.settings.lr, self.momentum) for name, network in self.named_children()
        }

    def phases(self) -> list[Phase]:
        return [Phase("training", self.step, self.iterations, "iterations")]

    def run_step(self, batch: Batch) -> None:
        super().run_step(batch.drop_empty_steps())

    def step(self, batch: Batch) -> None:
        raise NotImplementedError

    def require_complete_data(self) -> None:
        if self.schema.observed_share < 1:
            raise TsgenError(
                f"{self.settings.name} needs data without gaps. "
                "These accept them: flowmatch, gtgan, timegan, rcgan, crnngan, tforcing, pforcing."
            )


class RecurrentBaseline(BaselineGenerator):
    class Settings(BaselineGenerator.Settings):
        cell: RecurrentCellKind | Literal["auto"]

    settings: Settings

    @property
    def cell(self) -> RecurrentCellKind:
        default_cell: RecurrentCellKind = "gru" if self.schema.observed_share == 1 else "gru_dt"
        return default_cell if self.settings.cell == "auto" else self.settings.cell

    def build_gru(self, input_size: int, output_size: int, layer_count: int | None = None) -> StackedGRU:
        return StackedGRU(input_size, self.width, output_size, layer_count or self.settings.layers, self.cell)

"""`stacked` in the training app: the NumPy adapter, preceded by training `gapfill` if it is an expert."""

import time

import numpy as np
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.series import HeldOutSeries
from tsgen.data.windows import Windows
from tsgen.models.adapter import NumpyAdapter
from tsgen.models.base import Phase
from tsgen.models.gapfill.model import GapFill
from tsgen.models.stacked.compute_budget import estimate_fit_seconds, should_train_gapfill
from tsgen.models.stacked.model import Stacked
from tsgen.models.stacked.neural_expert import NeuralExpert
from tsgen.settings import Duration

BLENDING_FRACTION = 0.12  # of the time after the network's training, reserved for `tune_on_series`


class StackedModule(NumpyAdapter, GapFill, model_class=Stacked, supports_cuda_graphs=True):
    class Settings(NumpyAdapter.Settings, GapFill.Settings, Stacked.Settings):
        budget: Duration | None = None

    settings: Settings
    fitted: Stacked | None

    def build(self) -> None:
        super().build()
        settings = self.settings
        self.observed_count = self.schema.rows * self.schema.width * self.schema.observed_share
        self.has_network = should_train_gapfill(
            settings.gapfill, settings.past_only, self.observed_count, settings.budget, settings.iterations
        )

    def phases(self) -> list[Phase]:
        return super().phases() if self.has_network else []

    def prepare_training(self, data: Windows) -> None:
        if self.has_network:
            super().prepare_training(data)

    def estimate_finish_seconds(self, budget: float) -> float:
        return min(budget / 2, max(budget / 3, estimate_fit_seconds(self.observed_count)))

    def finish_training(self, data: Windows, deadline: float) -> None:
        now = time.perf_counter()
        super().finish_training(data, now + (deadline - now) * (1 - BLENDING_FRACTION * self.has_network))

    def tune_on_windows(self, shown: Batch, target: Batch) -> None:
        """The blend weights of `tune_on_series` replace the network's fallback to interpolation."""

    def tune_on_series(self, held_out: HeldOutSeries) -> None:
        if self.has_network and self.fitted:
            settings = self.settings.model_dump(include=set(GapFill.Settings.model_fields))
            network = GapFill.restore(
                self.fitted.schema, settings | {"keep_structure": False}, self.to_arrays()
            )
            self.fitted.try_neural_expert(NeuralExpert(network, np.zeros((self.schema.width, 2))), held_out)

    def impute(self, batch: Batch, draws: int = 1) -> Tensor:
        """Early stopping runs before `finish_training`, and scores the network alone."""
        return super().impute(batch, draws) if self.fitted else GapFill.impute(self, batch, draws)

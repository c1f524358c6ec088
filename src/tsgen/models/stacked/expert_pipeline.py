"""The experts, run in sequence."""

from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import SerializableArray
from tsgen.models.stacked.experts.base import Expert, ExpertOutputs, ExpertState
from tsgen.models.stacked.experts.calendar import CalendarExpert
from tsgen.models.stacked.experts.cross_channel import CrossChannelExpert
from tsgen.models.stacked.experts.cross_series import CrossSeriesExpert
from tsgen.models.stacked.experts.local_interpolation import LocalInterpolationExpert
from tsgen.models.stacked.experts.low_rank import LowRankExpert
from tsgen.models.stacked.experts.pooled_regression import PooledRegressionExpert
from tsgen.models.stacked.experts.seasonal import SeasonalExpert
from tsgen.models.stacked.experts.similar_periods import SimilarPeriodsExpert
from tsgen.models.stacked.experts.smoother import SmootherExpert
from tsgen.models.stacked.holiday_effects import HolidayEffects
from tsgen.models.stacked.outliers import clip_spikes, compute_spike_limits
from tsgen.models.stacked.regular_grid import RegularGrid

# The smoother uses the regressors of the experts before it, and those after it use its estimate.
EXPERTS: dict[str, Expert] = {
    "local_interpolation": LocalInterpolationExpert(),
    "seasonal": SeasonalExpert(),
    "cross_series": CrossSeriesExpert(),
    "calendar": CalendarExpert(),
    "smoother": SmootherExpert(),
    "cross_channel": CrossChannelExpert(),
    "pooled_regression": PooledRegressionExpert(),
    "low_rank": LowRankExpert(),
    "similar_periods": SimilarPeriodsExpert(),
}


@dataclass(frozen=True)
class ExpertPipeline:
    spike_limits: SerializableArray
    states: dict[str, ExpertState]
    holiday_effects: HolidayEffects | None = None

    @classmethod
    def fit(cls, grid: RegularGrid, rng: np.random.Generator) -> ExpertPipeline:
        pipeline = cls(compute_spike_limits(grid), {}, HolidayEffects.fit(grid))
        outputs = pipeline.run_experts(grid, np.zeros(0, int))
        for name, expert in EXPERTS.items():
            pipeline.states[name] = expert.fit(outputs, rng)
            expert.add_outputs(pipeline.states[name], outputs)
        return pipeline

    @property
    def periods(self) -> list[int]:
        return self.states["seasonal"]["periods"].tolist()

    def run_experts(
        self, grid: RegularGrid, indices: Array, refit_rng: np.random.Generator | None = None
    ) -> ExpertOutputs:
        """Predict the cells at the flat `indices`. With `refit_rng`, first refit the experts on `grid`."""
        if self.holiday_effects:
            effects = self.holiday_effects.compute_effects(grid)
            grid = replace(grid, scaled=grid.scaled - effects)
        grid = replace(grid, scaled=clip_spikes(grid, self.spike_limits))
        outputs = ExpertOutputs(grid, grid.select_cells(indices), grid.interpolated)
        if self.holiday_effects:
            outputs.holiday_effects = effects.take(indices)
            outputs.gate_features.append(np.tanh(np.abs(outputs.holiday_effects)))
        # An expert added after the model was saved has no state, and is skipped.
        for name, expert in EXPERTS.items():
            if state := self.states.get(name):
                expert.add_outputs(
                    expert.refit_state(state, outputs, refit_rng) if refit_rng else state, outputs
                )
        return outputs

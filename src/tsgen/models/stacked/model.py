"""`model=stacked`: quantiles or samples for the missing cells of whole series."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat

from tsgen.data.constraints import apply_constraints_in_place
from tsgen.data.schema import Schema
from tsgen.data.series import Array, HeldOutSeries, Series
from tsgen.errors import TsgenError
from tsgen.models.array_tree import ArraySerializable, add_prefix, split_by_prefix
from tsgen.models.protocols import Capability, NumpyModel
from tsgen.models.stacked.chunking import (
    get_chunk_row_count,
    iter_chunks,
    select_sorted_rows,
    subsample_series,
)
from tsgen.models.stacked.compute_budget import MAX_FIT_CELLS, compute_effort_for_budget, should_train_gapfill
from tsgen.models.stacked.ensemble import PredictiveDistribution, StackedEnsemble
from tsgen.models.stacked.regular_grid import RegularGrid, compute_max_step_count
from tsgen.models.stacked.scaling import ChannelScaler
from tsgen.models.stacked.static_features import StaticFeatureEncoder
from tsgen.privacy.schemas import make_imputer_schema

if TYPE_CHECKING:
    from tsgen.models.stacked.neural_expert import NeuralExpert

NEURAL_EXPERT_PREFIX = "gapfill."  # of its keys in `to_arrays()`
MAX_BLENDING_CELLS = 300_000
MIN_PATH_ROWS = 16  # shorter series have no outages to calibrate draws on
OTHER_DIRECTION_FRACTION = 0.15  # of the effort and of the time


class StackedState(ArraySerializable, frozen=True):
    """The fields of `Stacked` that are saved as arrays."""

    scaler: ChannelScaler
    static_encoder: StaticFeatureEncoder
    max_step_count: int
    ensembles: dict[bool, StackedEnsemble]


@dataclass
class Stacked(NumpyModel):
    class Settings(NumpyModel.Settings):
        name: str = "stacked"
        effort: PositiveFloat | None = None  # scales the number of masked cells and of training steps
        both_directions: bool = True  # also fit, with less effort, for the opposite `past_only`
        gapfill: bool | None = None  # whether to train it as an expert; None: if the budget allows
        calibrate_draws: bool = True  # match the steps and totals of drawn paths to held-out outages
        cohort: bool = True  # on a cohort, also fit mixed models of the table being imputed

    schema: Schema
    settings: Settings
    scaler: ChannelScaler
    static_encoder: StaticFeatureEncoder
    max_step_count: int
    ensembles: dict[bool, StackedEnsemble]  # by `past_only`
    neural_expert: NeuralExpert | None = None  # bidirectional, so unused with `past_only`

    capabilities = Capability.IMPUTES | Capability.DRAWS | Capability.CAUSAL
    has_intervals = True

    @property
    def uses_cohort_model(self) -> bool:
        return self.settings.cohort

    @classmethod
    def get_network_overrides(
        cls, series: Series, settings: Settings, budget: float | None, past_only: bool
    ) -> list[str]:
        has_network = should_train_gapfill(settings.gapfill, past_only, series.observed.sum(), budget)
        return ["model.gapfill=true"] if has_network else []

    @classmethod
    def fit(
        cls, series: Series, schema: Schema, settings: Any, seed: int, budget: float | None, past_only: bool
    ) -> Stacked:
        deadline = time.perf_counter() + (np.inf if budget is None else budget)
        rng = np.random.default_rng(seed)
        effort = settings.effort or compute_effort_for_budget(series, budget)
        series = subsample_series(series, schema, MAX_FIT_CELLS * min(effort, 1))
        scaler, static_encoder = ChannelScaler.fit(series, schema), StaticFeatureEncoder.fit(series, schema)
        model = cls(
            make_imputer_schema(schema, series),
            settings,
            scaler,
            static_encoder,
            compute_max_step_count(series, schema.time_step),
            {},
        )
        group_indices = schema.per_channel("group_index")
        fractions = {not past_only: OTHER_DIRECTION_FRACTION} if settings.both_directions else {}
        for direction, fraction in (fractions | {past_only: 1.0}).items():
            direction_deadline = time.perf_counter() + fraction * (deadline - time.perf_counter())
            grid = model._build_grid(series, direction)
            ensemble = StackedEnsemble.fit(
                grid, scaler, group_indices, fraction * effort, direction_deadline, rng
            )
            if (
                settings.calibrate_draws
                and grid.median_length >= MIN_PATH_ROWS
                and time.perf_counter() < deadline
            ):
                from tsgen.models.stacked.path_calibration import (
                    fit_path_filter,
                )  # scipy.special is slow to import

                path_filter = fit_path_filter(
                    ensemble, grid, scaler, group_indices, np.random.default_rng([seed, 1])
                )
                ensemble = replace(ensemble, path_filter=path_filter)
            model.ensembles[direction] = ensemble
        return model

    def try_neural_expert(self, neural_expert: NeuralExpert, held_out: HeldOutSeries) -> None:
        """Keep `neural_expert` if it lowers the error on `held_out`, which neither model may have trained on."""
        visible, targets = (
            subsample_series(series, self.schema, MAX_BLENDING_CELLS)
            for series in (held_out.visible, held_out.truth)
        )
        channels, row_indices = np.nonzero((targets.observed & ~visible.observed).T)
        if len(row_indices):
            distribution = self._predict_distribution(visible, row_indices, channels, past_only=False)
            self.neural_expert = neural_expert.fit_blend_weights(
                self.scaler.inverse(distribution.median, channels),
                neural_expert.predict(visible)[row_indices, channels],
                channels,
                distribution.expert_outputs.cells.nearest_distances,
                targets.values[row_indices, channels],
            )
        outcome = (
            "lowers the held-out error"
            if self.neural_expert
            else "does not lower the held-out error, so it is not used"
        )
        logging.getLogger("tsgen").info(f"gapfill {outcome}.")

    def fill(self, series: Series, levels: Sequence[float], past_only: bool, seed: int) -> Array:
        """(levels, R, C) quantiles. They are deterministic, so `seed` is unused."""
        return self._impute_tables(
            series, len(levels), past_only, lambda distribution: map(distribution.compute_quantiles, levels)
        )

    def draw_imputations(self, series: Series, count: int, past_only: bool, seed: int) -> Array:
        from tsgen.models.stacked.copula_sampling import sample_imputations  # scipy.special is slow to import

        rng = np.random.default_rng(seed)
        ensemble = self._get_ensemble(past_only)
        return self._impute_tables(
            series,
            count,
            past_only,
            lambda distribution: sample_imputations(
                distribution,
                ensemble.experts.states["smoother"],
                ensemble.path_filter,
                self.scaler,
                self.schema,
                count,
                rng,
            ),
        )

    def get_held_out_errors(self, past_only: bool) -> Array | None:
        return self.ensembles[past_only].held_out_errors if past_only in self.ensembles else None

    def to_arrays(self) -> dict[str, Array]:
        state = StackedState(**{name: getattr(self, name) for name in StackedState.model_fields})
        network_arrays = self.neural_expert.to_arrays() if self.neural_expert else {}
        return state.to_arrays() | add_prefix(network_arrays, NEURAL_EXPERT_PREFIX)

    @classmethod
    def restore(cls, schema: Schema, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Stacked:
        network_arrays, arrays = split_by_prefix(arrays, NEURAL_EXPERT_PREFIX)
        model = cls(schema, cls.Settings(**settings), **dict(StackedState.from_arrays(arrays)))
        if network_arrays:
            from tsgen.models.stacked.neural_expert import NeuralExpert

            model.neural_expert = NeuralExpert.restore(schema, network_arrays)
        return model

    def _get_ensemble(self, past_only: bool) -> StackedEnsemble:
        if past_only not in self.ensembles:
            raise TsgenError(
                f"This model fills only {'without' if past_only else 'with'} --past-only. "
                "Fit it again with model.both_directions=true."
            )
        return self.ensembles[past_only]

    def _build_grid(self, series: Series, past_only: bool) -> RegularGrid:
        scaled = self.scaler.forward(series.values, np.arange(self.schema.width))
        return RegularGrid.from_series(
            series, scaled, self.static_encoder.encode(series), self.schema, self.max_step_count, past_only
        )

    def _predict_distribution(
        self, series: Series, row_indices: Array, channels: Array, past_only: bool
    ) -> PredictiveDistribution:
        """Predict the cells at (`row_indices`, `channels`), which must be sorted by channel."""
        grid = self._build_grid(series, past_only)
        distribution = self._get_ensemble(past_only).predict_distribution(
            grid, channels * len(grid.times) + grid.input_indices[row_indices], self.scaler
        )
        if past_only or self.neural_expert is None:
            return distribution
        estimates = self.scaler.inverse(distribution.median, channels)
        predictions = self.neural_expert.predict(series)
        blend = self.neural_expert.blend_estimates(
            estimates,
            predictions[row_indices, channels],
            channels,
            distribution.expert_outputs.cells.nearest_distances,
        )
        return replace(distribution, median=self.scaler.forward(blend, channels))

    def _impute_tables(
        self,
        series: Series,
        count: int,
        past_only: bool,
        generate_values: Callable[[PredictiveDistribution], Iterator[Array]],
    ) -> Array:
        self._get_ensemble(past_only)  # raise for an unfitted direction, even if no cell is missing
        tables = np.repeat(series.values[None], count, 0)
        for rows, is_interior in iter_chunks(series, self.schema, get_chunk_row_count(self.schema)):
            chunk = select_sorted_rows(series, rows)
            target_mask = ~chunk.observed & is_interior[:, None]
            if not target_mask.any():
                continue
            channels, row_indices = np.nonzero(target_mask.T)
            distribution = self._predict_distribution(chunk, row_indices, channels, past_only)
            for table, scaled in zip(tables, generate_values(distribution), strict=True):
                table[rows[row_indices], channels] = self.scaler.inverse(scaled, channels)
        for table in tables:
            np.copyto(
                apply_constraints_in_place(table, series, self.schema, past_only),
                series.values,
                where=series.observed,
            )
        return tables

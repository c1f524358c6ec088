"""The LightningModule that runs a NumPy model in the training app."""

import time
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.series import Array, Series
from tsgen.data.windows import Windows
from tsgen.models.base import Model
from tsgen.models.protocols import Capability, NumpyModel, SampleRequest
from tsgen.privacy.thresholds import is_cohort


class NumpyAdapter(Model):
    """The `Model` that runs a `NumpyModel` in the training app.

    Subclass it together with `Generator` or `Imputer`, and pass the NumPy model as the class keyword `model_class`.
    """

    class Settings(Model.Settings):
        past_only: bool = False

    settings: Settings
    model_class: ClassVar[type[NumpyModel]]
    fitted: NumpyModel | None = None
    draws = 19  # evenly spaced quantiles; the first and last bound the 90% interval

    def __init_subclass__(cls, model_class: type[NumpyModel] | None = None, **options: Any) -> None:
        cls.model_class = model_class or cls.model_class
        cls.capabilities |= cls.model_class.capabilities
        super().__init_subclass__(**options)

    @property
    def serializable_model(self) -> NumpyModel:
        assert self.fitted is not None
        return self.fitted

    @property
    def has_intervals(self) -> bool:
        return self.serializable_model.has_intervals

    def finish_training(self, data: Windows, deadline: float) -> None:
        needs_split = Capability.HISTORIES in self.capabilities and not is_cohort(len(data.series))
        series = _split_series(data) if needs_split else data.series
        settings_class = self.model_class.Settings
        settings = settings_class(**self.settings.model_dump(include=set(settings_class.model_fields)))
        self.fitted = self.model_class.fit(
            series,
            self.schema,
            settings,
            _draw_seed(),
            deadline - time.perf_counter(),
            self.settings.past_only,
        )

    def sample(self, template: Batch) -> Tensor:
        """The model generates its own times and static values, so only the template's shape is used."""
        series_count, step_count = template.times.shape
        series = self.serializable_model.generate_histories(
            SampleRequest(series_count, step_count), np.random.default_rng(_draw_seed())
        )
        values = self.schema.standardize_values(series.values).reshape(series_count, step_count, -1)
        return torch.from_numpy(values).nan_to_num(0.0).to(self.device)

    def fill(self, series: Series, levels: Sequence[float], past_only: bool, seed: int) -> Array:
        return self.serializable_model.fill(series, levels, past_only, seed)

    def impute(self, batch: Batch, draws: int = 1) -> Tensor:
        """Impute each window as a separate series."""
        inputs = batch.to("cpu")
        series = Series(
            self.schema.restore_units(
                inputs.values.masked_fill(~inputs.mask, torch.nan)[inputs.valid].numpy()
            ),
            inputs.times[inputs.valid].double().numpy() * self.schema.time_step,
            np.r_[0, inputs.lengths.cumsum(0)],
            None if inputs.static is None else inputs.static.numpy(),
            None if inputs.covariates is None else inputs.covariates[inputs.valid].numpy(),
        )
        levels = [rank / (draws + 1) for rank in range(1, draws + 1)]
        quantiles = self.fill(series, levels, self.settings.past_only, 0)
        imputed = torch.zeros(draws, *inputs.values.shape)
        imputed[:, inputs.valid] = torch.from_numpy(self.schema.standardize_values(quantiles))
        return batch.values.where(batch.mask, imputed.to(batch.values.device))


def _split_series(data: Windows) -> Series:
    """Split a few long series into many series of one window each."""
    windows, series = Windows(data.series, data.schema, stride=data.steps), data.series
    rows = windows.get_row_indices()[np.arange(data.steps) < windows.lengths[:, None]]
    times = series.times[rows] - series.times[windows.starts].repeat(windows.lengths) + series.times[0]
    static = None if series.static_values is None else series.static_values[windows.series_index]
    return Series(series.values[rows], times, np.r_[0, windows.lengths.cumsum()], static_values=static)


def _draw_seed() -> int:
    return int(torch.randint(2**31, ()))

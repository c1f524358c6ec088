"""Sample long series around a low-frequency envelope, with the windows batched in three passes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.constraints import constrain_samples
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.data.windows import Windows
from tsgen.models.array_tree import add_prefix, split_by_prefix
from tsgen.models.calibrated_generator import CalibratedGenerator
from tsgen.models.flowmatch.low_frequency.model import LowFrequencyModel
from tsgen.models.flowmatch.low_frequency.spectral_matching import match_low_frequency_components
from tsgen.models.flowmatch.window_flow import LevelPrior
from tsgen.models.seeding import fork_seeded_rng

LEVEL_PRECISION = 30.0  # of the envelope as an estimate of a window's level, in standardised units
LOW_FREQUENCY_PREFIX = "low_frequency."


class LongSeriesGenerator(CalibratedGenerator):
    low_frequency: LowFrequencyModel | None = None  # None for short series and for format 1

    def sample_conditional(self, batch: Batch, level_prior: LevelPrior | None = None) -> Tensor:
        """Sample complete windows given the batch's observations, on the Gaussianised scale."""
        raise NotImplementedError

    def finish_training(self, data: Windows, deadline: float) -> None:
        self.low_frequency = LowFrequencyModel.fit(data.series, self.schema, np.random.default_rng(0))
        super().finish_training(data, deadline)

    def generate(self, template: Series, seed: int) -> Array:
        if self.low_frequency is None or template.lengths.max() <= self.schema.steps:
            return super().generate(template, seed)
        with fork_seeded_rng(seed):
            return self._sample_long_series(self.low_frequency, template, np.random.default_rng([seed, 1]))

    def to_arrays(self) -> dict[str, Array]:
        low_frequency_arrays = self.low_frequency.to_arrays() if self.low_frequency else {}
        return super().to_arrays() | add_prefix(low_frequency_arrays, LOW_FREQUENCY_PREFIX)

    @classmethod
    def restore(cls, schema: Schema, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        low_frequency_arrays, weights = split_by_prefix(arrays, LOW_FREQUENCY_PREFIX)
        model = super().restore(schema, settings, weights)
        model.low_frequency = (
            LowFrequencyModel.from_arrays(low_frequency_arrays) if low_frequency_arrays else None
        )
        return model

    @torch.no_grad()
    def _sample_long_series(
        self, low_frequency: LowFrequencyModel, template: Series, rng: np.random.Generator
    ) -> Array:
        """Return (R, C) values. Sample alternate windows first, then the rest given the overlapping ends."""
        schema, targets = self.schema, low_frequency.sample_targets(template, rng)
        envelope_values = np.full(template.values.shape, np.nan)
        envelope_values[:, low_frequency.channels] = low_frequency.inverse_transform.to_values(
            targets.conditional_envelope.means
        )
        windows = Windows(
            replace(template, values=envelope_values), schema, stride=schema.steps - max(1, schema.steps // 6)
        )
        order = np.arange(len(windows)) - windows.series_index.searchsorted(windows.series_index)
        # The last window is shifted back to end with its series, so it may overlap two others.
        passes = np.where(np.diff(windows.series_index, append=-1) != 0, 2, order % 2)
        samples = torch.zeros(envelope_values.shape, device=self.device)
        is_sampled = torch.zeros(len(envelope_values), dtype=torch.bool, device=self.device)
        for index in (
            chunk
            for pass_index in range(3)
            for chunk in windows.split_indices(np.flatnonzero(passes == pass_index))
        ):
            batch = self.gaussianise_batch(windows[index].to(self.device))
            rows, valid = batch.rows, batch.valid
            assert rows is not None
            levels = batch.values.sum(1) / batch.lengths[:, None], LEVEL_PRECISION * batch.mask[:, 0]
            known = (is_sampled[rows] & valid)[..., None].expand_as(batch.mask)
            window = self.sample_conditional(replace(batch, values=samples[rows] * known, mask=known), levels)
            samples[rows[valid]], is_sampled[rows[valid]] = window[valid], True
        values = schema.restore_units(self.calibration(self.normal_transform.inverse(samples)).cpu().numpy())
        values[:, low_frequency.channels] = match_low_frequency_components(
            low_frequency, targets, values[:, low_frequency.channels], template
        )
        return constrain_samples(values, schema)

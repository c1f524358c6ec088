"""Generators that train on Gaussianised marginals, and calibrate their samples to the data's marginals."""

import time

import torch
from pydantic import Field
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.windows import Windows
from tsgen.models.base import Generator
from tsgen.stats.monotone_map import (
    Gaussianiser,
    MarginalCalibration,
    find_rough_channels,
    weight_by_duration,
)

CALIBRATION_STEPS = 400_000  # sampling noise enters the map and distorts strong dependencies between channels
CALIBRATION_SECONDS, CALIBRATION_FRACTION = 25.0, 0.1  # upper bounds on calibration's part of a time budget
MIN_SAMPLES = 500


class CalibratedGenerator(Generator):
    class Settings(Generator.Settings):
        gaussianise: float = Field(ge=0, le=1)
        calibrate: bool

    settings: Settings
    matches_smooth_moments = True

    def build(self) -> None:
        self.normal_transform = Gaussianiser(self.schema.width)
        self.calibration = MarginalCalibration(self.schema.width)

    def prepare_training(self, data: Windows) -> None:
        is_numeric = torch.from_numpy(self.schema.per_channel("kind") != "categorical")
        is_rough = find_rough_channels(data.select_evenly_spaced(1024))
        self.mapped_channels, self.smooth_channels = is_rough & is_numeric, ~is_rough & is_numeric
        if self.settings.gaussianise:
            self.normal_transform.fit(
                data.standardized_values, self.mapped_channels, self.settings.gaussianise
            )

    def estimate_finish_seconds(self, budget: float) -> float:
        return min(CALIBRATION_SECONDS, CALIBRATION_FRACTION * budget) * self.settings.calibrate

    def finish_training(self, data: Windows, deadline: float) -> None:
        if not self.settings.calibrate:
            return
        # A small data set needs fewer samples, but still many more than it has windows.
        sample_count = min(CALIBRATION_STEPS // data.steps + 1, 500 + 4 * len(data))
        samples = []
        for indices in data.split_indices(torch.randint(len(data), (sample_count,)).numpy(), min_size=64):
            template = data[indices].to(self.device).make_template()
            samples.append(
                (self.normal_transform.inverse(self.sample_gaussianised(template)), template.valid)
            )
            if len(samples) * len(indices) >= MIN_SAMPLES and time.perf_counter() > deadline:
                break
        values, valid = (torch.cat(parts) for parts in zip(*samples, strict=True))
        self.fit_calibration(values, valid, data)

    def fit_calibration(self, samples: Tensor, valid: Tensor, data: Windows) -> None:
        real_rows = weight_by_duration(data.standardized_values, data.series.series_index)
        sampled_rows = samples[valid].cpu().numpy()
        self.calibration.fit(sampled_rows, real_rows, self.mapped_channels)
        if self.matches_smooth_moments:
            self.calibration.fit_moments(sampled_rows, real_rows, self.smooth_channels)

    def gaussianise_batch(self, batch: Batch) -> Batch:
        return batch.with_values(self.normal_transform(batch.values)) if self.settings.gaussianise else batch

    def sample_gaussianised(self, template: Batch) -> Tensor:
        """Return (B, T, C) samples on the Gaussianised scale."""
        raise NotImplementedError

    def sample(self, template: Batch) -> Tensor:
        return self.calibration(self.normal_transform.inverse(self.sample_gaussianised(template)))

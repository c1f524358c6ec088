"""Sine waves with a random frequency and phase in each channel (Yoon et al. 2019)."""

import numpy as np
from pydantic import PositiveInt

from tsgen.data.series import Series
from tsgen.datasets.datamodule import SeriesDataModule


class Sines(SeriesDataModule):
    class Settings(SeriesDataModule.Settings):
        series: PositiveInt
        channels: PositiveInt
        frequency: tuple[float, float]  # radians per step
        phase: tuple[float, float]

    settings: Settings

    def load(self) -> Series:
        # A fixed seed makes the data set identical in every run.
        rng = np.random.default_rng(0)
        shape = (self.settings.series, 1, self.settings.channels)
        frequency = rng.uniform(*self.settings.frequency, shape)
        phase = rng.uniform(*self.settings.phase, shape)
        return Series.from_values(
            (np.sin(frequency * np.arange(self.settings.steps)[:, None] + phase) + 1) / 2
        )

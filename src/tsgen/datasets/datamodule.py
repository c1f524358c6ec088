"""The base data module: dropping, splitting, scaling and batch sampling."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import count
from typing import Any, Literal, Self, cast

import numpy as np
from lightning import LightningDataModule
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from tsgen.data.batch import Batch
from tsgen.data.schema import Schema
from tsgen.data.series import Array, HeldOutSeries, Series
from tsgen.data.windows import Windows, get_evenly_spaced_indices
from tsgen.errors import TsgenError
from tsgen.settings import UnitFraction, ValidatedSettings
from tsgen.stats.masking import DropMode, sample_block_mask, sample_drop_mask

# Fraction of cells hidden for scoring an imputer, even when `drop` is 0.
SCORING_DROP_RATE = 0.1
MAX_TRAINING_ROWS = 1_000_000
SUBSAMPLE_BLOCK_ROWS = 5000
VALIDATION_CELLS = 700_000
VALIDATION_WINDOW_FRACTION, MAX_VALIDATION_WINDOWS = 0.1, 512


class SeriesDataModule(LightningDataModule):
    """Base class of data sets. A subclass only needs to implement `load`."""

    class Settings(ValidatedSettings):
        name: str
        task: Literal["generate", "impute"]  # for a model that supports both
        steps: PositiveInt
        batch_size: PositiveInt
        drop: UnitFraction
        drop_mode: DropMode
        usual_drop_mode: DropMode
        seed: NonNegativeInt
        split: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.8, 0.1, 0.1)
        channels: PositiveInt | None = None  # keep only this many leading channels

    settings: Settings
    names: list[str] | None = None
    complete: Series  # before dropping; for scoring only
    visible: Series
    schema: Schema
    train: Windows
    batch_indices: Array | None = None  # the windows of `train` that batches are drawn from; None: all
    validation: HeldOutSeries | None = None
    test: HeldOutSeries | None = None
    parts: Array  # (R,), split index: 0 training, 1 validation, 2 test
    forecast_targets: Sequence[Array] = ()  # groups of channels whose future mean is a downstream task
    across_windows = False  # whether an imputer may use observations outside its window
    past_only = False
    has_authors_scorer = False  # whether GT-GAN's published figures come from its authors' weaker scorer
    private = False  # whether figures of this data are withheld from loggers that upload
    show_real = True  # whether a report may plot real series

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = self.Settings(**settings)

    def load(self) -> Series:
        raise NotImplementedError

    def dump_codec(self) -> dict[str, Any] | None:
        """Return the serialized codec with which a saved model reads and writes tables, if any."""
        return None

    def prepare_splits(self, hold_out: bool) -> None:
        """Drop, split and scale. With `hold_out` (imputers), reserve validation and test splits."""
        rng = np.random.default_rng(self.settings.seed)
        loaded = self.load()
        self.complete = replace(loaded, values=loaded.values[:, : self.settings.channels])
        # Drop before windowing, or overlapping windows would leak the dropped values.
        self.visible = training = self._drop_values(self.complete, self.settings.drop, rng)
        if hold_out:
            self.parts = splits = self._assign_splits(rng)
            training, validation, test = (self.visible.select_rows(splits == split) for split in range(3))
            self.validation = HeldOutSeries(self._drop_values(validation, SCORING_DROP_RATE, rng), validation)
            test = test if self.settings.drop else self._drop_values(test, SCORING_DROP_RATE, rng)
            self.test = HeldOutSeries(test, self.complete.select_rows(splits == 2))
        if not training.observed.any():
            raise TsgenError(f"drop={self.settings.drop} leaves no observation to learn from.")
        self.schema = Schema.from_series(training, self.settings.steps, self.names)
        self.train = Windows(subsample_rows(training, rng), self.schema)

    def _drop_values(self, series: Series, rate: float, rng: np.random.Generator) -> Series:
        return series.hide_cells(sample_drop_mask(series.observed, rate, self.settings.drop_mode, rng))

    def _assign_splits(self, rng: np.random.Generator) -> Array:
        """Return each row's split, 0 to 2: by time for a single series, otherwise by whole series."""
        series = self.complete
        if len(series) == 1:
            position = np.arange(len(series.values)) / len(series.values)
        else:
            position = (rng.permutation(len(series)) / len(series))[series.series_index]
        bounds = np.cumsum(self.settings.split) / sum(self.settings.split)
        splits = np.searchsorted(bounds[:2].round(12), position, side="right")
        if len(np.unique(splits)) < 3:
            raise TsgenError(f"{self.settings.name} is too small to split into {self.settings.split}.")
        return splits

    def make_validation_batches(self) -> tuple[Batch, Batch] | None:
        """Return a subset of validation windows twice: the imputer's input, and only the hidden cells."""
        if self.validation is None or not self.validation.hidden_mask.any():
            return None
        stride = self.schema.steps
        inputs = Windows(self.validation.visible, self.schema, stride, edges=self.across_windows)
        hidden = self.validation.hidden_mask
        scored_indices = np.flatnonzero(hidden[inputs.get_row_indices()].any((1, 2)))
        index = scored_indices[
            get_evenly_spaced_indices(
                len(scored_indices), 1 + VALIDATION_CELLS // (stride * self.schema.width)
            )
        ]
        return inputs[index], Windows(self.validation.truth.hide_cells(~hidden), self.schema, stride)[index]

    def hold_out_windows(self) -> tuple[Self, Batch | None]:
        """Return a copy that never draws some windows of `train`, and those windows, to validate a generator."""
        total = len(self.train)
        max_count = 1 + VALIDATION_CELLS // (self.train.steps * self.schema.width)
        if not (
            window_count := min(int(VALIDATION_WINDOW_FRACTION * total), MAX_VALIDATION_WINDOWS, max_count)
        ):
            return self, None
        # Stratified, so that they cover a trend. A fixed stride could alias with a period of the data.
        bounds = np.arange(window_count + 1) * total // window_count
        indices = np.random.default_rng(self.settings.seed).integers(bounds[:-1], bounds[1:])
        remaining = copy(self)
        remaining.batch_indices = np.delete(np.arange(total), indices)
        return remaining, self.train[indices]

    def choose_windows(self, iteration: int, rank: int = 0) -> Array:
        """Sample window indices from (seed, iteration, rank) alone, so a resumed run gets the same batches."""
        rng = np.random.default_rng([self.settings.seed, iteration, rank])
        population = len(self.train) if self.batch_indices is None else self.batch_indices
        return rng.choice(population, self.settings.batch_size)

    def train_dataloader(self) -> Iterator[Batch]:
        assert self.trainer is not None
        first, rank = cast(int, self.trainer.lightning_module.iteration), self.trainer.global_rank
        windows = self.train.to(self.trainer.strategy.root_device)
        return (windows[self.choose_windows(iteration, rank)] for iteration in count(first))


def subsample_rows(series: Series, rng: np.random.Generator) -> Series:
    """Subsample to about `MAX_TRAINING_ROWS` rows, in random blocks of `SUBSAMPLE_BLOCK_ROWS`."""
    rows = len(series.values)
    if rows <= MAX_TRAINING_ROWS:
        return series
    return series.select_rows(sample_block_mask(rows, MAX_TRAINING_ROWS / rows, SUBSAMPLE_BLOCK_ROWS, rng))

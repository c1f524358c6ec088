"""A user's table as a data set."""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from tsgen.atomic_write import convert_to_paths
from tsgen.data.series import Array, HeldOutSeries, Series
from tsgen.data.windows import Windows
from tsgen.datasets.datamodule import SeriesDataModule, subsample_rows
from tsgen.errors import TsgenError
from tsgen.privacy.clipping import protect_series
from tsgen.privacy.schemas import remove_rare_levels
from tsgen.stats.masking import sample_drop_mask, sample_shifted_gaps
from tsgen.tables.codec import Codec
from tsgen.tables.io.files import read_tables
from tsgen.tables.options import TableOptions

HELD_OUT_RATES = 0.06, 0.15  # for a large table and for a small one
GAP_BLOCK_ROWS, MASK_CANDIDATES = 96, 4
MAX_WINDOW_LENGTH = 512


class TableData(SeriesDataModule):
    class Settings(SeriesDataModule.Settings):
        steps: PositiveInt | None  # type: ignore[assignment]
        path: str | list[str] | None
        options: dict[str, Any]
        past_only: bool
        show_real: bool

    settings: Settings
    across_windows = private = True
    codec: Codec
    series: Series | None = None  # replaces `path`; the caller must have applied `protect_series`

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        settings = self.settings
        if settings.channels is not None:
            raise TsgenError(
                "data.channels does not apply to a table. Leave columns out with data.options.ignore, or --ignore."
            )
        if settings.split != SeriesDataModule.Settings.model_fields["split"].default:
            raise TsgenError(
                "data.split does not apply to a table, which is tested on hidden cells. `drop` sets their fraction."
            )
        if settings.steps and settings.steps > MAX_WINDOW_LENGTH:
            raise TsgenError(
                f"A window has at most {MAX_WINDOW_LENGTH} steps. Samples can be longer: give --length to `sample`."
            )
        self.past_only, self.show_real = settings.past_only, settings.show_real

    def prepare_splits(self, hold_out: bool) -> None:
        """Hold out cells, not whole series: the training table is also the one to be imputed."""
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        series = self._read_series(hold_out) if self.series is None else self.series
        self.complete = subsample_rows(series, rng)
        self.visible = training = self._drop_values(self.complete, settings.drop, rng)
        if self.series is None:
            training = protect_series(training, self.codec.infer_schema(training), for_sampling=not hold_out)
        self.schema = remove_rare_levels(self.codec.infer_schema(training, settings.steps), training)
        if hold_out:
            test_mask = self._sample_held_out_mask(self.visible, rng)
            self.test = HeldOutSeries(
                self.visible if settings.drop else self.visible.hide_cells(test_mask), self.complete
            )
            known = training.hide_cells(~self.test.visible.observed)
            training = known.hide_cells(self._sample_held_out_mask(known, rng))
            self.validation = HeldOutSeries(training, known)
        self.train = Windows(training, self.schema, edges=hold_out)

    def dump_codec(self) -> dict[str, Any]:
        return self.codec.model_dump(mode="json")

    def _read_series(self, hold_out: bool) -> Series:
        settings = self.settings
        if not settings.path:
            raise TsgenError("data=table needs a file. Add data.path=FILE.")
        options = TableOptions(**settings.options)
        table = read_tables(convert_to_paths(settings.path), options.encoding)
        self.codec, encoded = Codec.fit(table, options, "fill" if hold_out else "sample", settings.past_only)
        return encoded.series

    def _sample_held_out_mask(self, series: Series, rng: np.random.Generator) -> Array:
        """Sample observed cells to hide: half independently, half in the pattern of the table's gaps."""
        column_slices = self.codec.channel_slices.values()
        observed = series.observed[:, [channels.start for channels in column_slices]]
        rate = float(np.clip(100 / len(observed), *HELD_OUT_RATES))
        # Few blocks are selected in a small table, so a single mask often has no gap, or too many.
        candidates = (
            sample_shifted_gaps(observed, rate / 2, GAP_BLOCK_ROWS, rng) for _ in range(MASK_CANDIDATES)
        )
        target_count = rate / 2 * observed.sum()
        shifted = min(np.zeros_like(observed), *candidates, key=lambda mask: abs(mask.sum() - target_count))
        hidden = shifted | sample_drop_mask(observed, rate / 2, "cells", rng)
        return hidden.repeat([channels.stop - channels.start for channels in column_slices], axis=1)

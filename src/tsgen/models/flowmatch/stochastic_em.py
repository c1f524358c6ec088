"""An imputed copy of the training series, whose gaps the generator periodically resamples."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.data.series import Array, has_missing_cells
from tsgen.data.windows import Windows, get_evenly_spaced_indices
from tsgen.models.flowmatch.white_noise_channels import hot_deck_impute


class ImputedTrainingData:
    """Stochastic EM: alternating training and resampling converges to the complete-data distribution."""

    def __init__(self, data: Windows, values: Tensor, fixed_mask: Array) -> None:
        self.data, self.values = data, values
        self.fixed_mask = fixed_mask  # (R, C), the cells that are never resampled
        self.has_gaps = has_missing_cells(data.standardized_values, data.starts, data.starts + data.lengths)
        self.rows_before = data.starts - data.series.offsets[data.series_index]
        self.rows_after = data.series.offsets[data.series_index + 1] - data.starts - data.lengths

    @classmethod
    def from_interpolation(
        cls, data: Windows, gaussianise: Callable[[Tensor], Tensor], noise_mask: Array
    ) -> ImputedTrainingData:
        """Interpolate the gaps linearly. White-noise channels get a fixed hot-deck imputation instead."""
        values = torch.zeros(data.standardized_values.shape)
        for batch in Windows(data.series, data.schema, data.steps, edges=True).iter_chunks():
            values[batch.rows] = gaussianise(interpolate_batch(batch))
        donor_values = torch.from_numpy(hot_deck_impute(data.standardized_values, noise_mask))
        fixed_mask = donor_values.isfinite()
        values = gaussianise(donor_values).where(fixed_mask, values) if fixed_mask.any() else values
        return cls(data, values, fixed_mask.numpy())

    def get_windows(self, batch: Batch) -> Tensor:
        assert batch.rows is not None
        return self.values[batch.rows.to(self.values.device)].to(batch.values.device)

    def iter_window_chunks(self, count: int) -> Iterator[tuple[Tensor, Batch]]:
        """Yield at most `count` evenly spaced imputed windows with their batches, in chunks."""
        batches = (
            self.data[index]
            for index in self.data.split_indices(get_evenly_spaced_indices(len(self.data), count))
        )
        return ((self.get_windows(batch), batch) for batch in batches)

    def get_tiling_windows(self, offset: int) -> Array:
        """Return the indices of windows with gaps, from a tiling that overlaps only at the series' ends."""
        on_grid = (
            (self.rows_before % self.data.steps == offset) | (self.rows_before == 0) | (self.rows_after == 0)
        )
        return np.flatnonzero(on_grid & self.has_gaps)

    def resample_gaps(self, index: Array, batch: Batch, sample_windows: Callable[[Batch], Tensor]) -> None:
        """Resample the gaps of `batch`, which holds the windows at `index`."""
        # Fix a window's first and last steps where the series continues, to avoid discontinuities.
        rows = self.data.get_row_indices(index)
        fixed = batch.mask | (
            torch.from_numpy(self.fixed_mask[rows]).to(batch.mask.device) & batch.valid[..., None]
        )
        fixed[torch.from_numpy(self.rows_before[index] > 0), 0] = True
        fixed[torch.from_numpy(self.rows_after[index] > 0), -1] = True
        samples = sample_windows(replace(batch, values=self.get_windows(batch) * fixed, mask=fixed)).flatten(
            0, 1
        )
        # Where windows overlap, keep the last one: a write to repeated indices is nondeterministic.
        cells = np.flatnonzero(batch.valid.cpu().numpy())[::-1]
        unique_rows, first_indices = np.unique(rows.ravel()[cells], return_index=True)
        self.values[unique_rows] = samples[cells[first_indices]].to(self.values.device)

"""Sliding windows over the full series."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property

import numpy as np
import torch

from tsgen.data.batch import Batch
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.data.series_tensors import SeriesTensors

CELLS_PER_CHUNK = 400_000


class Windows:
    """Windows of `steps` rows, `stride` apart. The last ends with its series; a short series is padded.

    With `edges`, a batch also holds each channel's nearest observations outside the window.
    """

    past_only = False
    device = torch.device("cpu")

    def __init__(
        self, series: Series, schema: Schema, stride: int = 1, steps: int | None = None, edges: bool = False
    ) -> None:
        self.series, self.schema, self.edges = series, schema, edges
        self.steps = steps or schema.steps
        max_offsets = np.maximum(series.lengths - self.steps, 0)
        counts = -(-max_offsets // stride) + 1
        self.series_index = np.repeat(np.arange(len(series)), counts)
        window_numbers = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        self.starts = series.offsets[self.series_index] + np.minimum(
            window_numbers * stride, max_offsets[self.series_index]
        )
        self.lengths = np.minimum(series.lengths, self.steps)[self.series_index]

    def set_end_rows(self, rows: Array) -> None:
        """Replace the windows with causal ones that end at `rows` and have no edge after them."""
        self.series_index, self.past_only = self.series.offsets.searchsorted(rows, "right") - 1, True
        self.starts = np.maximum(rows + 1 - self.steps, self.series.offsets[self.series_index])
        self.lengths = rows + 1 - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def standardized_values(self) -> Array:
        """(R, C), the standardized series, with NaN for missing cells."""
        return self.schema.standardize_values(self.series.values)

    def get_row_indices(self, index: Array | slice = slice(None)) -> Array:
        """Return the (B, T) row indices into the full series. Padding repeats the last index."""
        return self.starts[index, None] + np.minimum(np.arange(self.steps), self.lengths[index, None] - 1)

    def to_array(self) -> Array:
        """Return an (N, T, C) copy of all windows in original units, with NaN for gaps and padding."""
        values = self.series.values[self.get_row_indices()]
        values[np.arange(self.steps) >= self.lengths[:, None]] = np.nan
        return values

    def count_max_observed_steps(self) -> int:
        """Return the maximum number of steps with an observation in any window."""
        totals = np.r_[0, self.series.observed.any(1).cumsum()]
        return int((totals[self.starts + self.lengths] - totals[self.starts]).max())

    def to(self, device: torch.device) -> Windows:
        """Return the same windows, with the series stored and the batches gathered on `device`."""
        if device == self.device:
            return self
        moved = copy(self)
        moved.device = device
        vars(moved).pop("_tensors", None)
        return moved

    @cached_property
    def _tensors(self) -> SeriesTensors:
        return SeriesTensors(self.series, self.standardized_values, self.schema.time_step, self.device)

    def __getitem__(self, index: Array | slice) -> Batch:
        bounds = np.stack([self.starts[index], self.lengths[index], self.series_index[index]], dtype=np.int64)
        return self._tensors.gather_windows(bounds, self.steps, self.edges, self.past_only)

    def split_indices(self, index: Array, min_size: int = 1) -> list[Array]:
        """Split the window indices `index` into chunks of about `CELLS_PER_CHUNK` cells."""
        size = max(min_size, CELLS_PER_CHUNK // (self.steps * max(self.schema.width, 32)))
        return [index[first : first + size] for first in range(0, len(index), size)]

    def iter_chunks(self, min_size: int = 1) -> Iterator[Batch]:
        """Yield all windows in order, in batches of bounded size."""
        return (self[index] for index in self.split_indices(np.arange(len(self)), min_size))

    def select_evenly_spaced(self, count: int) -> Batch:
        """Return at most `count` evenly spaced windows."""
        return self[get_evenly_spaced_indices(len(self), count)]


def get_evenly_spaced_indices(total: int, count: int) -> Array:
    """Return at most `count` evenly spaced indices in range(`total`)."""
    return np.linspace(0, total - 1, min(total, count)).astype(int)

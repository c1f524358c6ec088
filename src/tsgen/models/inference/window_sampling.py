"""Sampling of whole series from a window generator, in the data's original units."""

from typing import Any, Protocol

import numpy as np
import torch

from tsgen.data.batch import Batch
from tsgen.data.constraints import constrain_samples
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.data.windows import Windows


class WindowModel(Protocol):
    """The part of `Model` that window inference needs. Importing `models.base` here would be circular."""

    schema: Schema
    settings: Any

    @property
    def device(self) -> torch.device: ...


class WindowGenerator(WindowModel, Protocol):
    def sample(self, template: Batch) -> torch.Tensor: ...


@torch.no_grad()
def sample_windows(model: WindowGenerator, templates: Windows) -> Array:
    """Return (N, T, C) samples, one at the times and conditions of each template, padded with NaN."""
    samples = np.empty((len(templates), templates.steps, model.schema.width))
    offset = 0
    # A long series is sampled one window at a time, so many of them fit in one chunk.
    for batch in templates.iter_chunks(min_size=min(64, 1 + 20_000_000 // samples[0].size)):
        values = model.schema.restore_units(
            model.sample(batch.make_template().to(model.device)).cpu().numpy()
        )
        if model.settings.keep_structure:
            values = constrain_samples(values, model.schema)
        values[~batch.valid.numpy()] = np.nan
        samples[offset : offset + len(batch)] = values
        offset += len(batch)
    return samples


@torch.no_grad()
def sample_series(model: WindowGenerator, template: Series) -> Array:
    """Return (R, C) samples that satisfy the data's constraints, for series of any lengths."""
    values, lengths = np.empty(template.values.shape), template.lengths
    # Bucket the series by length, so that a few long ones do not force padding on all the others.
    buckets = np.ceil(np.log2(np.maximum(lengths / model.schema.steps, 1)))
    for bucket in np.unique(buckets):
        rows = (buckets == bucket)[template.series_index]
        windows = Windows(
            template.select_rows(rows), model.schema, steps=int(lengths[buckets == bucket].max())
        )
        samples = sample_windows(model, windows)
        values[rows] = samples[np.arange(windows.steps) < windows.lengths[:, None]]
    return constrain_samples(values, model.schema)

"""Imputation of whole series with a window imputer, in the data's original units."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.constraints import apply_constraints_in_place
from tsgen.data.series import Array, Series, has_missing_cells
from tsgen.data.windows import Windows
from tsgen.models.inference.window_sampling import WindowModel
from tsgen.models.seeding import fork_seeded_rng


class WindowImputer(WindowModel, Protocol):
    @property
    def draws(self) -> int: ...

    def impute(self, batch: Batch, draws: int = 1) -> Tensor: ...


def impute_series(
    model: WindowImputer, series: Series, across_windows: bool = False, past_only: bool = False
) -> Array:
    """Return (R, C) imputed values. Observed cells are bitwise unchanged."""
    return impute_series_quantiles(model, series, [0.5], across_windows, past_only)[0]


@torch.no_grad()
def impute_series_quantiles(
    model: WindowImputer,
    series: Series,
    levels: Sequence[float],
    across_windows: bool = False,
    past_only: bool = False,
    conform: bool = False,
    seed: int = 0,
) -> Array:
    """Return (levels, R, C) quantiles of the model's samples.

    The benchmarks impute each window independently. With `across_windows`, windows overlap to give context at
    their boundaries. With `past_only`, each row is imputed as the last row of its window. `conform` applies the
    data's constraints even if the model's `keep_structure` is false.
    """
    steps = model.schema.steps
    stride = max(1, steps * 3 // 4) if across_windows else steps
    windows = Windows(series, model.schema, stride, edges=across_windows)
    if past_only:
        starts = np.flatnonzero(~series.observed.all(1))
        windows.set_end_rows(starts)
        ends = starts + 1
    else:
        # Each row comes from the window in which it is most central.
        midpoints = (windows.starts[:-1] + windows.lengths[:-1] + windows.starts[1:]) // 2
        starts, ends = np.r_[0, midpoints], np.r_[midpoints, len(series.values)]
    imputed = np.zeros((len(levels), *series.values.shape))
    for indices in windows.split_indices(np.flatnonzero(has_missing_cells(series.values, starts, ends))):
        batch, rows = windows[indices], windows.get_row_indices(indices)
        is_selected = (rows >= starts[indices, None]) & (rows < ends[indices, None]) & batch.valid.numpy()
        with fork_seeded_rng(seed):  # per chunk, so that no chunk depends on the previous ones
            imputed[:, rows[is_selected]] = impute_batch_quantiles(model, batch, levels).numpy()[
                :, is_selected
            ]
    del windows  # frees its standardised copy of the series
    for quantile in imputed:
        quantile *= model.schema.per_channel("scale")
        quantile += model.schema.per_channel("mean")
        if conform or model.settings.keep_structure:
            apply_constraints_in_place(quantile, series, model.schema, past_only)
        np.copyto(quantile, series.values, where=series.observed)
    return imputed


def impute_batch_quantiles(model: WindowImputer, batch: Batch, levels: Sequence[float]) -> Tensor:
    """Return (levels, B, T, C) quantiles in standard units, on the CPU."""
    draws = model.impute(batch.to(model.device), model.draws).cpu()
    if len(draws) == 1:
        return draws.expand(len(levels), -1, -1, -1)
    # Weibull plotting positions give intervals their nominal coverage even with few samples.
    return torch.from_numpy(np.quantile(draws.numpy(), levels, axis=0, method="weibull")).float()

"""Sample series of any length from a model of fixed-length windows."""

from collections.abc import Callable

import torch
from torch import Tensor

from tsgen.data.batch import Batch


def sample_sliding_windows(
    batch: Batch, window_length: int, sample_window: Callable[[Batch], Tensor]
) -> Tensor:
    """Impute `batch` window by window. Each window is conditioned on the last third of the previous one."""
    length = batch.times.shape[1]
    if length == window_length:
        return sample_window(batch)
    values, mask = batch.values.clone(), batch.mask.clone()
    stride = max(1, window_length - max(1, window_length // 3))
    last_start = max(0, length - window_length)
    for start in [*range(0, last_start, stride), last_start]:
        end = min(start + window_length, length)
        time_index = torch.arange(start, start + window_length, device=values.device)
        in_range, time_index = (time_index < length)[:, None], time_index.clamp(max=length - 1)
        active_series = (batch.lengths > start).nonzero()[:, 0]
        cells = active_series[:, None], time_index
        window = Batch(
            values[cells] * in_range,
            mask[cells] & in_range,
            batch.times[cells] - batch.times[active_series, start, None],
            (batch.lengths[active_series] - start).clamp(max=window_length),
            None if batch.static is None else batch.static[active_series],
            None if batch.covariates is None else batch.covariates[cells],
        )
        if len(active_series):
            values[active_series, start:end], mask[active_series, start:end] = (
                sample_window(window)[:, : end - start],
                True,
            )
    return values

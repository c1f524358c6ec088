"""The full series as tensors on one device, from which batches of windows are gathered."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch, make_infinite_edge_times
from tsgen.data.series import Array, Series


class SeriesTensors:
    """`values` are the standardized (R, C) values of `series`, with NaN for missing cells."""

    def __init__(self, series: Series, values: Array, time_step: float, device: torch.device) -> None:
        self.time_step, self.device = time_step, device
        self.values, self.times, self.offsets = map(self._to_tensor, (values, series.times, series.offsets))
        self.static, self.covariates, self.labels = (
            None if array is None else self._to_tensor(array)
            for array in (series.static, series.covariates, series.labels)
        )

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=self.device)

    def gather_windows(self, bounds: Array, step_count: int, edges: bool, past_only: bool) -> Batch:
        """`bounds` is (3, B): each window's first row, its length and the index of its series."""
        starts, lengths, series_index = self._to_tensor(bounds)
        steps = torch.arange(step_count, device=self.device)
        rows = starts[:, None] + steps.minimum(lengths[:, None] - 1)
        batch = Batch.from_values(
            _select_rows(self.values, rows).masked_fill_((steps >= lengths[:, None])[..., None], torch.nan),
            self._get_relative_times(rows, starts[:, None]),
            lengths=lengths,
            static=None if self.static is None else self.static[series_index].float(),
            covariates=None if self.covariates is None else _select_rows(self.covariates, rows).float(),
            labels=None if self.labels is None else self.labels[series_index].float(),
            rows=rows,
        )
        if edges:
            batch.edge_values, batch.edge_times = self._find_edges(starts, lengths, series_index, past_only)
        return batch

    def _get_relative_times(self, rows: Tensor, origins: Tensor) -> Tensor:
        # Subtract before casting: float32 cannot resolve epoch seconds.
        return ((self.times[rows] - self.times[origins]).double() / self.time_step).float()

    @cached_property
    def _observed_rows(self) -> Tensor:
        """(C, R + 2): each channel's observed rows in order, between sentinels that belong to no series."""
        row_count, channel_count = self.values.shape
        table = torch.full((channel_count, row_count + 2), row_count, dtype=torch.int32, device=self.device)
        table[:, 0] = -1
        for channel_rows, column in zip(table, self.values.T, strict=True):
            observed = (~column.isnan()).nonzero()[:, 0]
            channel_rows[1 : 1 + len(observed)] = observed
        return table

    def _find_edges(
        self, starts: Tensor, lengths: Tensor, series_index: Tensor, past_only: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the (B, 2, C) values and times of the nearest observations before and after each window."""
        table = self._observed_rows
        bounds = torch.stack([starts, starts + lengths], 1).int().view(1, -1).repeat(len(table), 1)
        positions = torch.searchsorted(table, bounds)
        positions[:, ::2] -= 1
        rows = table.gather(1, positions).T.unflatten(0, (-1, 2)).contiguous().long()
        first, end = (self.offsets[index, None, None] for index in (series_index, series_index + 1))
        is_found = (first <= rows) & (rows < end)
        is_found[:, 1] &= not past_only
        rows *= is_found
        values = self.values.gather(0, rows.flatten(0, 1)).view(rows.shape).where(is_found, 0.0)
        times = self._get_relative_times(rows, starts[:, None, None])
        return values, times.where(is_found, make_infinite_edge_times(self.device))


def _select_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor.index_select(0, rows.flatten()).unflatten(0, rows.shape)

"""The batch type shared by all models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tsgen.data.static_shapes import get_static_shapes


@dataclass
class Batch:
    """B standardized windows of T steps and C channels. Regular data has an all-true mask.

    Attributes
    ----------
    values : Tensor of shape (B, T, C)
        Zero wherever `mask` is false.
    mask : Tensor of shape (B, T, C)
        True where a cell is observed.
    times : Tensor of shape (B, T)
        The time since the window's start, in units of `Schema.time_step`. Padding repeats the last time.
    lengths : Tensor of shape (B,)
        The number of steps before the padding.
    static : Tensor of shape (B, S), or None
        The static features.
    covariates : Tensor of shape (B, T, K), or None
        Features that are known at every step, such as the time of day.
    labels : Tensor of shape (B,), or None
        Class labels.
    rows : Tensor of shape (B, T), or None
        Each step's row index in the full series.
    edge_values : Tensor of shape (B, 2, C), or None
        The nearest observations before and after the window.
    edge_times : Tensor of shape (B, 2, C), or None
        The times of `edge_values`; infinite where there is no observation.
    """

    values: Tensor
    mask: Tensor
    times: Tensor
    lengths: Tensor
    static: Tensor | None = None
    covariates: Tensor | None = None
    labels: Tensor | None = None
    rows: Tensor | None = None
    edge_values: Tensor | None = None
    edge_times: Tensor | None = None

    @classmethod
    def from_values(cls, values: Tensor, times: Tensor | None = None, **extras: Any) -> Batch:
        """Wrap (B, T, C) `values` with NaN for missing cells. `times` defaults to 0, 1, 2, ..."""
        batch_size, steps, _ = values.shape
        if times is None:
            times = torch.arange(steps, device=values.device, dtype=values.dtype).expand(batch_size, -1)
        extras.setdefault("lengths", torch.full((batch_size,), steps, device=values.device))
        mask = ~values.isnan()
        return cls(values.nan_to_num(0.0), mask, times, **extras)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: slice | Tensor) -> Batch:
        return self._map_tensors(lambda tensor: tensor[index])

    def to(self, device: torch.device | str, **options: Any) -> Batch:
        return self._map_tensors(lambda tensor: tensor.to(device, **options))

    def clone(self) -> Batch:
        return self._map_tensors(torch.clone)

    def copy_(self, source: Batch) -> None:
        """Overwrite every tensor in place with that of `source`, a batch of the same shapes."""
        for name, tensor in vars(self).items():
            if tensor is not None:
                tensor.copy_(getattr(source, name))

    def _map_tensors(self, transform: Callable[[Tensor], Tensor]) -> Batch:
        return replace(self, **{name: transform(t) for name, t in vars(self).items() if t is not None})

    @property
    def valid(self) -> Tensor:
        """(B, T), false on padding."""
        return torch.arange(self.times.shape[1], device=self.times.device) < self.lengths[:, None]

    @property
    def intervals(self) -> Tensor:
        """(B, T), the time since the previous step; zero at the first step."""
        return self.times.diff(dim=1, prepend=self.times[:, :1])

    def get_conditions(self) -> list[Tensor]:
        """Return the covariates and static features that are not None, each as (B, T, size)."""
        static = None if self.static is None else self.static[:, None].expand(-1, self.times.shape[1], -1)
        return [part for part in (self.covariates, static) if part is not None]

    def hide_cells(self, cells: Tensor) -> Batch:
        mask = self.mask & ~cells
        return replace(self, values=self.values * mask, mask=mask)

    def make_template(self) -> Batch:
        """Return a template with the same times and conditions and no observations."""
        return self.hide_cells(self.mask).without_edges()

    def without_edges(self) -> Batch:
        return replace(self, edge_values=None, edge_times=None)

    def with_values(self, values: Tensor) -> Batch:
        """Return a copy with `values`, zeroed wherever this batch's mask is false."""
        return replace(self, values=values * self.mask)

    def crop_randomly(self, step_count: int) -> Batch:
        """Crop each window to `step_count` steps at a random offset. Times keep the window's origin."""
        max_offsets = (self.lengths - step_count).clamp(min=0)[:, None]
        offsets = (
            (torch.rand(max_offsets.shape, device=max_offsets.device) * (max_offsets + 1))
            .long()
            .minimum(max_offsets)
        )
        step_indices = offsets + torch.arange(min(step_count, self.times.shape[1]), device=max_offsets.device)
        return self._gather_steps(step_indices, self.lengths.clamp(max=step_count))

    def drop_empty_steps(self) -> Batch:
        """Remove the steps that have no observation."""
        has_observation = self.mask.any(-1)
        lengths = has_observation.sum(1)
        step_indices = (~has_observation).to(torch.uint8).argsort(dim=1, stable=True)
        static = get_static_shapes()
        step_count = static.max_observed_steps if static else int(lengths.max())
        return self._gather_steps(step_indices[:, : max(step_count, 1)], lengths)

    def _gather_steps(self, step_indices: Tensor, lengths: Tensor) -> Batch:
        """Gather the first `lengths` of each window's (B, K) `step_indices`, and pad the rest."""
        steps = torch.arange(step_indices.shape[1], device=step_indices.device)
        step_indices = step_indices.gather(1, steps.minimum((lengths[:, None] - 1).clamp(min=0)))
        cell_indices = step_indices[..., None].expand(-1, -1, self.mask.shape[-1])
        mask = self.mask.gather(1, cell_indices) & (steps < lengths[:, None])[..., None]
        values = self.values.gather(1, cell_indices) * mask
        covariates = (
            None if self.covariates is None else self.covariates.take_along_dim(step_indices[..., None], 1)
        )
        return Batch(
            values, mask, self.times.gather(1, step_indices), lengths, self.static, covariates, self.labels
        )


def make_infinite_edge_times(device: torch.device) -> Tensor:
    """Return (2, 1) `edge_times` for no observation on either side, without a copy from the host."""
    return torch.linspace(-1, 1, 2, device=device)[:, None] * torch.inf


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or zero if `mask` is all false."""
    mask = mask.expand_as(values)
    return (values * mask).sum() / mask.sum().clamp(min=1)

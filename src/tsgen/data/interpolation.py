"""Each cell's nearest observations in time, and linear interpolation between them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tsgen.data.batch import Batch, make_infinite_edge_times
from tsgen.data.static_shapes import get_static_shapes


@dataclass
class NearestObservations:
    """For each (B, T, C) cell, the nearest other observation of its channel on either side."""

    before: Tensor
    after: Tensor
    since: Tensor  # time since `before`; infinite where there is none
    until: Tensor

    @classmethod
    def from_batch(cls, batch: Batch) -> NearestObservations:
        batch_size, steps, channels = batch.values.shape
        edge_values, edge_times = batch.edge_values, batch.edge_times
        if edge_values is None or edge_times is None:
            edge_values = batch.values.new_zeros(batch_size, 2, channels)
            edge_times = edge_values + make_infinite_edge_times(edge_values.device)
        step_times = batch.times[..., None].expand_as(batch.values)
        values = torch.cat([edge_values[:, :1], batch.values, edge_values[:, 1:]], 1)
        times = torch.cat([edge_times[:, :1], step_times, edge_times[:, 1:]], 1)
        before = find_previous_observed(batch.mask)
        after = steps + 1 - find_previous_observed(batch.mask.flip(1)).flip(1)
        since, until = step_times - times.gather(1, before), times.gather(1, after) - step_times
        return cls(values.gather(1, before), values.gather(1, after), since, until)

    def drop_future(self) -> NearestObservations:
        return NearestObservations(
            self.before, torch.zeros_like(self.after), self.since, self.until + torch.inf
        )

    def interpolate_linearly(self) -> Tensor:
        """Interpolate linearly. With one neighbour return its value; with none return zero, the mean."""
        weight = (self.since / (self.since + self.until)).nan_to_num(0.5)
        return self.before.lerp(self.after, weight.masked_fill(self.since.isinf(), 1.0))


def find_previous_observed(mask: Tensor) -> Tensor:
    """Return the 1-based index of the last observed step before each step, or 0 if there is none."""
    step_numbers = torch.arange(1, mask.shape[1] + 1, device=mask.device)[:, None]
    return torch.nn.functional.pad((step_numbers * mask)[:, :-1], (0, 0, 1, 0)).cummax(1).values


def interpolate_batch(batch: Batch) -> Tensor:
    """Return the batch's values with missing cells interpolated linearly in time."""
    if not get_static_shapes() and batch.mask.all():
        return batch.values
    return batch.values.where(batch.mask, NearestObservations.from_batch(batch).interpolate_linearly())

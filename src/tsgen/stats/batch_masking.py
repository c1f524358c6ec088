"""Random masks for a network's training step. Shapes are fixed, and no tensor's value is read on the host."""

from dataclasses import replace

import torch
from torch import Tensor

from tsgen.data.batch import Batch, make_infinite_edge_times

# Fraction of windows masked with each pattern. The others are masked cell by cell.
COPIED_GAPS_FRACTION, OUTAGE_FRACTION, WHOLE_STEP_FRACTION = 0.2, 0.12, 0.08
EDGE_DROP_RATE = 0.15


def sample_training_mask(batch: Batch, mean_rate: float, group_indices: Tensor) -> Tensor:
    """Sample (B, T, C) observed cells to hide. Channels with equal `group_indices` are hidden together."""
    batch_size, steps, channels = batch.mask.shape

    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(batch_size, *shape, device=batch.mask.device)

    rate = mean_rate * (0.3 + 1.4 * sample_uniform(1, 1))
    cells = sample_uniform(steps, channels) < rate
    # Another window's gaps, the best available sample of the gaps at inference time.
    copied_gaps = (~batch.mask & batch.valid[..., None]).roll(1, 0) | (
        sample_uniform(steps, channels) < rate / 3
    )
    # One block, from one step to longer than the window, in some or all channels.
    length = (2.0 * steps) ** sample_uniform(1, 1)
    distance = (torch.arange(steps, device=rate.device)[:, None] - sample_uniform(1, 1) * (steps - 1)).abs()
    affected = sample_uniform(1, channels) < 1.3 * sample_uniform(1, 1).square() + 1 / channels
    outages = (distance <= length / 2) & affected
    whole_steps = sample_uniform(steps, 1) < rate

    pattern, hidden = sample_uniform(1, 1), cells
    bound = 0.0
    for gaps, fraction in (
        (copied_gaps, COPIED_GAPS_FRACTION),
        (outages, OUTAGE_FRACTION),
        (whole_steps, WHOLE_STEP_FRACTION),
    ):
        hidden = gaps.where((bound <= pattern) & (pattern < bound + fraction), hidden)
        bound += fraction
    return hidden[..., group_indices] & batch.mask


def drop_random_edges(batch: Batch) -> Batch:
    """Remove random edges to simulate the start or end of a series, which is rare in one long series."""
    if batch.edge_values is None or batch.edge_times is None:
        return batch
    is_dropped = torch.rand_like(batch.edge_times[..., :1]) < EDGE_DROP_RATE
    infinite_times = make_infinite_edge_times(is_dropped.device)
    return replace(
        batch,
        edge_values=batch.edge_values * ~is_dropped,
        edge_times=infinite_times.where(is_dropped, batch.edge_times),
    )

"""The network of `gapfill`: a mixer over the window, then a small head for each selected cell."""

import torch
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.data.schema import Schema
from tsgen.data.selection import Selection
from tsgen.nn.mixer import GatedMLP, MixerBlock, make_zero_init_linear, normalize_features
from tsgen.nn.precision import use_fast_dtype

HEAD_WIDTH = 64
CELLS_PER_CHUNK = 16_384


class GapFillNetwork(nn.Module):
    """Predicts a correction to linear interpolation, in units of each channel's typical interpolation error."""

    mean: Tensor
    scale: Tensor
    change: Tensor

    def __init__(self, schema: Schema, width: int, depth: int, dropout: float, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        channels = schema.width
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("change", torch.ones(channels))
        self.embed = nn.Linear(4 * channels + 1 + schema.covariates + schema.static, width)
        self.position = nn.Parameter(torch.zeros(schema.steps, 1, width))
        self.blocks = nn.Sequential(*(MixerBlock(width, schema.steps, dropout, causal) for _ in range(depth)))
        self.per_channel = nn.Linear(width, 2 * channels)
        self.cross_channel = make_zero_init_linear(channels, channels)
        self.shared = nn.Linear(width, HEAD_WIDTH)
        self.channel_codes = nn.Embedding(channels, 2 * HEAD_WIDTH)
        self.cell_embed = nn.Linear(12, HEAD_WIDTH)
        self.cell_mlp = GatedMLP(HEAD_WIDTH, HEAD_WIDTH)
        self.head = make_zero_init_linear(HEAD_WIDTH, 5)

    def fit_scales(self, batch: Batch) -> None:
        """Estimate the scales from quantiles, because one outlier can multiply a standard deviation."""
        values = batch.values.masked_fill(~batch.mask, torch.nan).flatten(0, 1)
        self.mean.copy_(values.nanmedian(0).values.nan_to_num(0.0))
        residuals = (
            values - NearestObservations.from_batch(batch).interpolate_linearly().flatten(0, 1)
        ).abs()
        for scale, deviations in ((self.scale, (values - self.mean).abs()), (self.change, residuals)):
            nonzero = deviations.masked_fill(deviations < 1e-6, torch.nan)
            scale.copy_(nonzero.nanquantile(0.75, dim=0).nan_to_num(1.0))
        self.change.clamp_(min=1e-3 * self.scale)

    def find_neighbours(self, batch: Batch) -> NearestObservations:
        return (
            NearestObservations.from_batch(batch).drop_future()
            if self.causal
            else NearestObservations.from_batch(batch)
        )

    def forward(self, batch: Batch, selection: Selection) -> Tensor:
        """Return the (N,) estimates of the selected cells."""
        neighbours = self.find_neighbours(batch)
        interpolation = neighbours.interpolate_linearly()
        # An observation's leave-one-out interpolation residual is what predicts the other channels' residuals.
        residual = _apply_signed_log((batch.values - interpolation) * batch.mask / self.change)
        level = _apply_signed_log((batch.values.where(batch.mask, interpolation) - self.mean) / self.scale)
        proximity = 1 / (1 + neighbours.since.minimum(neighbours.until))
        inputs = [level, residual, batch.mask, proximity, batch.intervals[..., None].log1p()]
        inputs += batch.get_conditions()
        with use_fast_dtype(interpolation.device):
            step_features = self.embed(torch.cat(inputs, -1).transpose(0, 1))
            step_features = normalize_features(
                self.blocks(step_features + self.position.to(step_features.dtype))
            )
            shared_features = self.shared(step_features).transpose(0, 1).contiguous()[:, :, None]
            channel_features = (
                self.per_channel(step_features).transpose(0, 1).contiguous().unflatten(-1, (-1, 2))
            )
        cross_channel = self.cross_channel(residual)
        sums, counts = (
            tensor.cumsum(1) if self.causal else tensor.sum(1, keepdim=True)
            for tensor in (batch.values, batch.mask)
        )

        estimates = []
        for cells in selection.split(CELLS_PER_CHUNK):
            gather = cells.gather
            base, before, after, since, until = map(
                gather,
                (interpolation, neighbours.before, neighbours.after, neighbours.since, neighbours.until),
            )
            change, spread = gather(self.change[None, None]), gather(self.scale[None, None])
            count, cross_channel_term = gather(counts), gather(cross_channel)
            # Candidate offsets for the head: to either neighbour, or to the window's mean.
            offsets = [
                (before - base) * since.isfinite(),
                (after - base) * until.isfinite(),
                (gather(sums) / count.clamp(min=1) - base) * (count > 0),
            ]
            features = [_apply_signed_log(offset / change) for offset in offsets] + [
                gather(level),
                cross_channel_term,
            ]
            features += [1 / (1 + since), 1 / (1 + until), (1 + since) ** -0.3, (1 + until) ** -0.3]
            features.append(count.log1p() / 2)
            gain, bias = gather(self.channel_codes.weight[None, None]).chunk(2, -1)
            state = self.cell_embed(
                torch.cat([torch.stack(features, 1), gather(channel_features).float()], 1)
            )
            state = state + 0.3 * bias + 0.5 * gain * gather(shared_features)
            weights = self.head(state + self.cell_mlp(normalize_features(state)))
            # tanh bounds the weights, so an outlying neighbour can be cancelled but never amplified.
            weighted_offset = (weights[:, :3].tanh() * torch.stack(offsets, 1)).sum(1)
            remoteness = 1 - gather(proximity)
            estimates.append(
                base
                + weighted_offset
                + change * (weights[:, 3] + cross_channel_term)
                + spread * remoteness.square() * weights[:, 4]
            )
        return torch.cat(estimates)


def _apply_signed_log(values: Tensor) -> Tensor:
    """Nearly linear up to a few units, and logarithmic beyond."""
    return 2 * (values.abs() / 2).log1p().copysign(values)

"""Per-channel monotone maps: Gaussianization for training, and calibration to the data's marginals."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.data.series import Array
from tsgen.stats.quantile_transform import QuantileMap, make_probability_grid

MAX_FIT_VALUES = 500_000
MAX_FILL_ROWS = 8  # beyond this, the observation next to an outage would become a point mass
MIN_SLOW_AUTOCORRELATION = 0.6


class MonotoneMap(nn.Module):
    """A piecewise linear map per channel, with linear extrapolation. Initialized to the identity."""

    sources: Tensor
    targets: Tensor

    def __init__(self, channels: int, knots: int) -> None:
        super().__init__()
        self.register_buffer("sources", torch.linspace(-1, 1, knots).repeat(channels, 1))
        self.register_buffer("targets", self.sources.clone())

    def forward(self, values: Tensor) -> Tensor:
        return _apply_piecewise_linear(values, self.sources, self.targets)

    def inverse(self, values: Tensor) -> Tensor:
        return _apply_piecewise_linear(values, self.targets, self.sources)

    def set_knots(self, channel: int, sources: ArrayLike, targets: ArrayLike) -> None:
        self.sources[channel] = torch.as_tensor(sources)
        self.targets[channel] = torch.as_tensor(targets)


class Gaussianiser(MonotoneMap):
    """Reduces skew and heavy tails. It has few knots, so that it adds no roughness."""

    def __init__(self, channels: int, knots: int = 17) -> None:
        super().__init__(channels, knots)

    def fit(self, rows: Array, channels: Tensor, strength: float) -> None:
        """Fit the masked `channels` of standardized (R, C) `rows`. `strength` 1 gives normal scores."""
        knots = self.sources.shape[1]
        for channel in channels.nonzero().flatten().tolist():
            observed = _subsample_observed(rows[:, channel])
            if len(observed) < 50 or not np.ptp(observed):
                continue
            quantiles = QuantileMap.fit_invertible(
                observed, make_probability_grid(0.5 / len(observed), knots)
            )
            values = np.array(quantiles.values)
            scores = strength * ndtri(quantiles.cumulative) + (1 - strength) * np.arcsinh(values)
            mapped = np.interp(observed, values, scores)
            # Ties leave unused knots. Put them on the last segment, where they have no effect.
            values_padded = np.concatenate(
                [values[:-2], np.linspace(values[-2], values[-1], knots - len(values) + 2)]
            )
            targets = (np.interp(values_padded, values, scores) - mapped.mean()) / mapped.std()
            self.set_knots(channel, values_padded, targets)


class MarginalCalibration(MonotoneMap):
    """Quantile mapping from the model's marginals to the data's, which also restores point masses."""

    def __init__(self, channels: int, knots: int = 257) -> None:
        super().__init__(channels, knots)

    def fit(self, samples: Array, rows: Array, channels: Tensor) -> None:
        """Match the masked `channels` of (N, C) `samples` to those of the real (R, C) `rows`."""
        probabilities = ndtr(np.linspace(-4, 4, self.sources.shape[1]))
        for channel in channels.nonzero().flatten().tolist():
            observed = _subsample_observed(rows[:, channel])
            if len(observed):
                sampled, real = (
                    QuantileMap.from_probabilities(part, probabilities)
                    for part in (samples[:, channel], observed)
                )
                self.set_knots(channel, sampled.values, real.values)

    def fit_moments(self, samples: Array, rows: Array, channels: Tensor) -> None:
        """Match only the mean and standard deviation, which keeps a smooth channel smooth."""
        knots = np.linspace(-4, 4, self.sources.shape[1])
        for channel in channels.nonzero().flatten().tolist():
            sampled, real = samples[:, channel], _subsample_observed(rows[:, channel])
            if len(real) and sampled.std() > 0:
                self.set_knots(
                    channel, sampled.mean() + sampled.std() * knots, real.mean() + real.std() * knots
                )


class ExtremesCalibration(nn.Module):
    """Calibration for smooth channels: an affine map per window, which keeps it in range and smooth.

    It matches the distributions of the windows' minima and maxima to those of the data.
    """

    channels: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lows, self.highs = MarginalCalibration(channels), MarginalCalibration(channels)
        self.register_buffer("channels", torch.zeros(channels, dtype=torch.bool))

    def fit(self, samples: Tensor, windows: Tensor, channels: Tensor) -> None:
        """`samples` and `windows` are (2, N, C) results of `compute_extremes`."""
        self.channels.copy_(channels)
        for calibration, sampled, real in zip((self.lows, self.highs), samples, windows, strict=True):
            calibration.fit(sampled.cpu().numpy(), real.cpu().numpy(), channels)

    def forward(self, values: Tensor, valid: Tensor) -> Tensor:
        low, high = compute_extremes(values, valid)[:, :, None]
        bounds = self.lows.targets[:, 0], self.highs.targets[:, -1]
        new_low, new_high = self.lows(low).clamp(*bounds), self.highs(high).clamp(*bounds)
        scale = ((new_high - new_low) / (high - low).clamp(min=1e-9)).clamp(0.5, 2)
        return ((values - (low + high) / 2) * scale + (new_low + new_high) / 2).where(self.channels, values)


def compute_extremes(values: Tensor, valid: Tensor) -> Tensor:
    """Return the (2, B, C) minimum and maximum of each window."""
    return torch.stack(values.where(valid[..., None], values[:, :1]).aminmax(dim=1))


def find_rough_channels(batch: Batch) -> Tensor:
    """Return a (C,) mask, false for channels so smooth that a piecewise linear map's knots would show."""
    neighbours = NearestObservations.from_batch(batch)
    is_interior = batch.mask & (neighbours.since + neighbours.until).isfinite()
    # On a smooth curve, the interpolation error is far smaller than the neighbours' difference.
    error = (batch.values - neighbours.interpolate_linearly()).abs() / (
        neighbours.since * neighbours.until
    ).clamp(min=1e-3)
    slope = (neighbours.after - neighbours.before).abs() / (neighbours.since + neighbours.until).clamp(
        min=1e-3
    )
    ratio = (error / slope).nan_to_num(1.0).masked_fill(~is_interior, torch.nan)
    return ~(ratio.flatten(0, 1).nanmedian(0).values < 0.1) | (is_interior.sum((0, 1)) < 50)


def weight_by_duration(rows: Array, series_index: Array) -> Array:
    """Stack forward- and backward-filled (R, C) `rows`, to weight each observation by its duration.

    Observed cells alone overweight densely observed periods, which biases a slow channel's marginal.
    """
    series = pd.DataFrame(rows).groupby(series_index)
    earlier, later = (fill(limit=MAX_FILL_ROWS).to_numpy() for fill in (series.ffill, series.bfill))
    # With low lag-1 autocorrelation, unequal weights would only add noise.
    is_slow = (
        pd.DataFrame(rows[1:]).corrwith(pd.DataFrame(earlier[:-1])).to_numpy() > MIN_SLOW_AUTOCORRELATION
    )
    return np.vstack([np.where(is_slow, filled, rows) for filled in (earlier, later)])


def _subsample_observed(column: Array) -> Array:
    observed = column[~np.isnan(column)]
    return observed[:: len(observed) // MAX_FIT_VALUES + 1]


def _apply_piecewise_linear(values: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    columns = values.flatten(0, -2).T.contiguous()
    segment = (torch.searchsorted(sources, columns) - 1).clamp(0, sources.shape[1] - 2)
    slopes = targets.diff() / sources.diff().clamp(min=1e-12)
    mapped = targets.gather(1, segment) + slopes.gather(1, segment) * (columns - sources.gather(1, segment))
    return mapped.T.reshape(values.shape)

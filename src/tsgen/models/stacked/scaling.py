"""Per-channel scaling: linear, or asinh, which is logarithmic for large values."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.array_tree import SerializableArray

MIN_LOG_LIKELIHOOD_GAIN = 0.06  # per value, required to prefer asinh to the linear scale
MAX_EXPONENT = 600


@dataclass(frozen=True)
class ChannelScaler:
    """z = (asinh(x / asinh_scales) - means) / scales, without the asinh where `asinh_scales` is 0."""

    asinh_scales: SerializableArray
    means: SerializableArray
    scales: SerializableArray

    @classmethod
    def fit(cls, series: Series, schema: Schema) -> ChannelScaler:
        series_indices, parameters = series.series_index, []
        for column, channel in zip(series.values.T, schema.channels, strict=True):
            observed = ~np.isnan(column)
            values = column[observed] if observed.any() else np.zeros(1)
            if channel.kind == "categorical":
                parameters.append((0.0, values.mean(), 1.0))
                continue
            asinh_scale = _select_asinh_scale(column[observed], series_indices[observed])
            values = np.arcsinh(values / asinh_scale) if asinh_scale else values
            mean = values.mean() if np.ptp(values) else values[0]
            parameters.append((asinh_scale, mean, np.abs(values - mean).mean() or 1.0))
        return cls(*np.array(parameters).T)

    def forward(self, values: Array, channels: Array) -> Array:
        asinh_scales = self.asinh_scales[channels]
        transformed = np.arcsinh(
            values / np.where(asinh_scales, asinh_scales, 1), out=np.array(values), where=asinh_scales > 0
        )
        return (transformed - self.means[channels]) / self.scales[channels]

    def inverse(self, scaled: Array, channels: Array) -> Array:
        transformed = scaled * self.scales[channels] + self.means[channels]
        asinh_scales = self.asinh_scales[channels]
        return np.where(
            asinh_scales, asinh_scales * np.sinh(transformed.clip(-MAX_EXPONENT, MAX_EXPONENT)), transformed
        )

    def compute_inverse_derivative(self, values: Array, channels: Array) -> Array:
        """The derivative of `inverse`, at `values` in data units."""
        asinh_scales = self.asinh_scales[channels]
        return self.scales[channels] * np.where(asinh_scales, np.hypot(values, asinh_scales), 1)


def _select_asinh_scale(values: Array, series_indices: Array) -> float:
    """The asinh scale that maximizes the Laplace likelihood of the second differences, or 0 for linear."""
    interior = np.flatnonzero((series_indices[2:] == series_indices[:-2]) & (values[2:] != values[:-2])) + 1
    if len(interior) < 20 or values.min() < 0:
        return 0.0
    interior = interior[:: len(interior) // 20_000 + 1]
    triples, positive = values[interior + np.arange(-1, 2)[:, None]], values[values > 0]

    def compute_loss(transformed: Array) -> float:
        return float(np.log(np.abs(np.diff(transformed, 2, axis=0)).mean() + 1e-300))

    low, median = np.quantile(positive, [0.01, 0.5])
    losses = {0.0: compute_loss(triples) - MIN_LOG_LIKELIHOOD_GAIN}
    for asinh_scale in (low / 2, median / 4, median):
        losses[asinh_scale] = (
            compute_loss(np.arcsinh(triples / asinh_scale)) + np.log(np.hypot(triples[1], asinh_scale)).mean()
        )
    return min(losses, key=losses.__getitem__)

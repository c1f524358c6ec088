"""Imputation errors on held-out cells, in standard deviations. Keep this module's imports light."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, HeldOutSeries


@dataclass(frozen=True)
class HeldOutErrors:
    """One entry for each hidden cell, in the order of `test.hidden.nonzero()`."""

    errors: Array  # absolute
    baseline_errors: Array  # of imputing the channel mean
    channels: Array
    channel_count: int

    @classmethod
    def from_imputation(
        cls, imputed: Array, test: HeldOutSeries, schema: Schema, scored: Array | bool = True
    ) -> HeldOutErrors:
        """`scored` is an optional (C,) mask of the channels to include."""
        cells = (test.hidden_mask & scored).nonzero()
        truth, channels = test.truth.values[cells], cells[1]
        means, scales = (schema.per_channel(field)[channels] for field in ("mean", "scale"))
        return cls(
            np.abs(imputed[cells] - truth) / scales, np.abs(means - truth) / scales, channels, schema.width
        )

    def __len__(self) -> int:
        return len(self.errors)

    def compute_summary(self) -> dict[str, float]:
        relative = self.errors.sum() / max(self.baseline_errors.sum(), 1e-6)
        return {"mae": self.errors.mean(), "mse": np.square(self.errors).mean(), "mre": relative}

    def compute_channel_mae(self) -> Array:
        """(C,) MAE; NaN for a channel with no hidden cell."""
        counts = np.bincount(self.channels, minlength=self.channel_count)
        return np.bincount(self.channels, self.errors, self.channel_count) / np.where(counts, counts, np.nan)


def compute_interval_coverage(low: Array, high: Array, test: HeldOutSeries) -> float:
    return ((low <= test.truth.values) & (test.truth.values <= high))[test.hidden_mask].mean()

"""Calibration of the gate's half-widths into quantiles, from its errors on held-out cells."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import SerializableArray
from tsgen.models.protocols import INTERVAL
from tsgen.stats.quantile_regression import fit_log_scale

LOGITS = np.linspace(-7, 7, 57)  # of the quantile levels at which the error distribution is stored
QUANTILE_LEVELS = 1 / (1 + np.exp(-LOGITS))
# Prior weights, in distinct cells, of the logistic distribution and of the distribution pooled over channels.
PRIOR_CELLS, POOLED_CELLS = 10, 150
RIDGE, MAX_EXAMPLES = 60, 60_000


@dataclass(frozen=True)
class Calibration:
    slopes: SerializableArray  # regression of the log scale factor of the half-widths on the features
    intercepts: SerializableArray  # (C,)
    quantiles: SerializableArray  # (C, levels) of the errors in half-widths, with a median of zero

    @classmethod
    def fit(cls, errors: Array, features: Array, channels: Array, distinct_counts: Array) -> Calibration:
        """`errors` are in units of the gate's half-widths. `distinct_counts` is (C,) distinct cells."""
        subsample = slice(None, None, len(errors) // MAX_EXAMPLES + 1)
        design = np.hstack(
            [features[subsample], np.eye(len(distinct_counts), dtype=np.float32)[channels[subsample]]]
        )
        repeat_count = max(1, len(design) / max(1, distinct_counts.sum()))
        ridge = (
            repeat_count * np.r_[np.full(features.shape[1], RIDGE), np.full(len(distinct_counts), RIDGE / 4)]
        )
        ridge[0] = repeat_count  # the log unit, whose noise level varies between tables
        slopes, intercepts = np.split(fit_log_scale(errors[subsample], design, ridge), [features.shape[1]])
        errors = errors / cls(slopes, intercepts, np.empty(0)).compute_scale_factors(features, channels)
        pooled = _compute_shrunk_quantiles(
            errors, distinct_counts.sum(), LOGITS / np.log(INTERVAL[1] / INTERVAL[0]), PRIOR_CELLS
        )
        channel_quantiles = [
            _compute_shrunk_quantiles(errors[channels == c], count, pooled, POOLED_CELLS)
            for c, count in enumerate(distinct_counts)
        ]
        return cls(slopes, intercepts, np.stack(channel_quantiles))

    def compute_scale_factors(self, features: Array, channels: Array) -> Array:
        return np.exp((features @ self.slopes + self.intercepts[channels]).clip(-6, 6))

    def get_error_quantiles(self, channels: Array, levels: Array | float) -> Array:
        """For each cell, the quantile of its channel's errors at `levels`."""
        levels = np.clip(levels, QUANTILE_LEVELS[0], QUANTILE_LEVELS[-1])
        indices = np.interp(np.log(levels / (1 - levels)), LOGITS, np.arange(len(LOGITS)))
        return np.interp(
            channels * len(LOGITS) + indices, np.arange(self.quantiles.size), self.quantiles.ravel()
        )


def _compute_shrunk_quantiles(errors: Array, count: int, prior: Array, prior_weight: int) -> Array:
    if not count:
        return prior
    # A new error is equally likely to fall in each of the count + 1 intervals between order statistics.
    empirical = np.quantile(errors, (0.5 + (QUANTILE_LEVELS - 0.5) * (count + 2) / count).clip(0, 1))
    empirical = np.where(empirical * LOGITS > 0, empirical, 0)
    return (count * empirical + prior_weight * prior) / (count + prior_weight)

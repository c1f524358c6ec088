"""The two tests that a column kind can pass to replace a plain number.

A kind either predicts held-out cells better than a plain number does, or describes the column exactly, on more
evidence than chance would give.
"""

import numpy as np

from tsgen.data.series import Array

MAX_P_VALUE = 1e-3


def beats_plain_number(kind_errors: Array, plain_errors: Array, max_ratio: float = 1.0) -> bool:
    """Compare mean squared errors on the cells that both predict."""
    predicted = np.isfinite(kind_errors + plain_errors)
    return bool(
        np.square(kind_errors[predicted]).sum() < max_ratio * np.square(plain_errors[predicted]).sum()
    )


def is_significant_streak(probability: float, trial_count: float) -> bool:
    """Whether an event with this `probability` is unlikely to occur in all of `trial_count` independent trials."""
    return bool(trial_count > 0 and probability**trial_count <= MAX_P_VALUE)


def center_series(values: Array, series_index: Array) -> Array:
    """Subtract each series' mean, which is a plain number's prediction far from any observed cell."""
    observed = np.isfinite(values)
    sums, counts = (
        np.bincount(series_index, weights) for weights in (np.where(observed, values, 0), observed)
    )
    return values - (sums / counts.clip(min=1))[series_index]

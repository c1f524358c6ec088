"""The statistics on which a long sample is matched to the training series. All take (R, C) values with gaps."""

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.flowmatch.low_frequency.harmonic_regression import HarmonicRegression

EPSILON = 1e-150


def compute_column_means(values: Array) -> Array:
    observed = np.isfinite(values)
    return values.sum(0, where=observed) / observed.sum(0).clip(min=1)


def compute_series_means(values: Array, series: Series) -> Array:
    """Return (N, C) means; the overall column mean where a series has no observed value."""
    sums, counts = (
        np.add.reduceat(part, series.offsets[:-1])
        for part in (np.nan_to_num(values), np.isfinite(values) * 1.0)
    )
    return np.where(counts > 0, sums / counts.clip(min=1), compute_column_means(values))


def compute_step_sizes(values: Array, series: Series) -> Array:
    """Return (2, C): the mean absolute row-to-row difference, and its root mean square."""
    steps = np.abs(_compute_lagged_differences(values, series, 1))
    return np.array([compute_column_means(steps), np.sqrt(compute_column_means(steps**2))]) + EPSILON


def compute_normalized_variogram(
    values: Array, series: Series, regression: HarmonicRegression, lag: int
) -> Array:
    """Return (C,) values of sqrt(1 - autocorrelation at `lag`), after removing the seasonality."""
    anomalies = values - compute_series_means(values, series)[series.series_index]
    anomalies -= regression.predict(regression.fit_weights(anomalies, 1))
    return np.sqrt(
        (compute_column_means(_compute_lagged_differences(anomalies, series, lag) ** 2) + EPSILON)
        / (2 * compute_column_means(anomalies**2) + EPSILON)
    )


def _compute_lagged_differences(values: Array, series: Series, lag: int) -> Array:
    changes = values[lag:] - values[:-lag]
    changes[series.series_index[lag:] != series.series_index[:-lag]] = np.nan
    return changes

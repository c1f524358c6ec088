"""Autocorrelation by FFT, for series with gaps."""

import numpy as np

from tsgen.data.ragged import RaggedLayout
from tsgen.data.series import Array

MAX_CELLS = 400_000


def sum_lagged_products(values: Array, fft_length: int | None = None) -> Array:
    """The sum of x[t] * x[t + lag] for each lag, along the last axis, circular over `fft_length` values."""
    return np.fft.irfft(np.abs(np.fft.rfft(values, fft_length)) ** 2)


def estimate_change_autocorrelation(
    values: Array, observed: Array, layout: RaggedLayout, time_index: Array, span: int, lag_count: int
) -> tuple[Array, Array]:
    """(C, lag_count) autocorrelations of the changes over `span` rows, and their standard errors.

    `values` and `observed` are (C, R), on even steps. Rows at the same time have the same (R,) `time_index`.
    """
    rows = max(MAX_CELLS // len(observed), 3 * lag_count)
    values, observed, time_index = values[:, :rows], observed[:, :rows], time_index[:rows]
    is_valid = observed & np.roll(observed, span, 1) & (layout.row_positions[:rows] >= span)
    changes = (values - np.roll(values, span, 1)) * is_valid
    counts = is_valid.sum(1, keepdims=True).clip(1)
    changes = (changes - changes.sum(1, keepdims=True) / counts) * is_valid
    changes = np.tanh(changes / (3 * np.abs(changes).sum(1, keepdims=True) / counts + 1e-9))
    # Zero padding between series prevents lagged pairs from spanning two of them.
    indices = np.arange(is_valid.shape[1]) + lag_count * layout.series_index[:rows]
    in_range = indices < 4 * rows
    padded = np.zeros(
        (2, len(is_valid), 1 << int(indices[in_range][-1] + lag_count).bit_length()), np.float32
    )
    padded[:, :, indices[in_range]] = changes[:, in_range], is_valid[:, in_range]
    products, pair_counts = sum_lagged_products(padded)[..., :lag_count]
    covariances = products / pair_counts.clip(1)
    # Simultaneous changes of several series are correlated, which reduces the effective sample size.
    ratios = np.array([(np.bincount(time_index, row) ** 2).sum() / (row @ row + 1e-9) for row in changes])
    rows_per_time = len(time_index) / len(np.unique(time_index))
    inflation = 1 + (ratios[:, None].clip(1) - 1) ** 2 / max(1, rows_per_time - 1)
    return covariances / (covariances[:, :1] + 1e-9), np.sqrt(span * inflation / pair_counts.clip(1))

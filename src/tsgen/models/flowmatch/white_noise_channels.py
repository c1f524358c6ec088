"""White-noise channels. Their rows are exchangeable, so imputation and sampling can permute them."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsgen.data.series import Array, Series
from tsgen.data.windows import get_evenly_spaced_indices

MIN_PAIRS, MAX_ROWS = 1000, 20_000
SEGMENT_LENGTH = 1000  # rows; a large table is tested on a subsample of segments
Z_THRESHOLD = 5.0  # standard errors; high because thousands of pairs are tested
FEATURE_COUNT = 3


def find_white_noise_channels(series: Series, max_lag: int) -> Array:
    """Return a (C,) mask of channels independent of the conditions, non-noise channels and all lagged channels."""
    row_count, channel_count = series.values.shape
    segments = get_evenly_spaced_indices(-(-row_count // SEGMENT_LENGTH), MAX_ROWS // SEGMENT_LENGTH)
    rows = (segments[:, None] * SEGMENT_LENGTH + np.arange(SEGMENT_LENGTH)).ravel()
    rows = rows[rows < row_count]
    values, series_index = series.values[rows], series.series_index[rows]

    def get_lagged_rows(lag: int) -> tuple[Array, Array]:
        later = lag + np.flatnonzero(
            (series_index[lag:] == series_index[:-lag]) & (rows[lag:] - rows[:-lag] == lag)
        )
        return later, later - lag

    current, previous = (values[index] for index in get_lagged_rows(1))
    noise_mask = np.isfinite(current + previous).sum(0) >= MIN_PAIRS
    # Most channels are clearly autocorrelated; reject them before the expensive tests.
    noise_mask &= (
        pd.DataFrame(current).corrwith(pd.DataFrame(previous)).abs().to_numpy() < Z_THRESHOLD / MIN_PAIRS**0.5
    )
    if not noise_mask.any():
        return noise_mask
    conditions = [np.diff(series.times[rows], prepend=np.nan).clip(min=0)]
    conditions += [] if series.covariates is None else [series.covariates[rows]]
    conditions += [] if series.static is None else [series.static[series_index]]
    differences = np.full_like(values, np.nan)
    differences[get_lagged_rows(1)[0]] = current - previous
    features, difference_features = _compute_test_features(values), _compute_test_features(differences)

    noise_mask[noise_mask] = ~_detect_dependence(
        features[:, noise_mask], _compute_test_features(np.column_stack(conditions))
    ).any(1)
    for lag in range(1, max_lag + 1):
        for noise_rows, other_rows in (get_lagged_rows(lag), get_lagged_rows(lag)[::-1]):
            noise_mask[noise_mask] = ~_detect_dependence(
                features[:, noise_mask][noise_rows], features[other_rows]
            ).any(1)
    is_dependent = np.zeros((channel_count, channel_count), bool)
    is_dependent[noise_mask] = _detect_dependence(features[:, noise_mask], features) | _detect_dependence(
        features[:, noise_mask], difference_features
    )
    while (rejected := noise_mask & is_dependent[:, ~noise_mask].any(1)).any():
        noise_mask &= ~rejected
    return noise_mask


def hot_deck_impute(values: Array, noise_mask: Array) -> Array:
    """Return (R, C) values: rows missing all noise channels copy them from a random donor row; NaN elsewhere."""
    observed, imputed = np.isfinite(values[:, noise_mask]), np.full_like(values, np.nan)
    recipients, donors = np.flatnonzero(~observed.any(1)), np.flatnonzero(observed.all(1))
    if len(donors) >= MIN_PAIRS:
        imputed[np.ix_(recipients, noise_mask)] = values[
            np.ix_(donors[torch.randint(len(donors), recipients.shape).numpy()], noise_mask)
        ]
    return imputed


def shuffle_noise_channels(windows: Tensor, valid: Tensor, noise_mask: Tensor) -> Tensor:
    """The network sees each noise value in many overlapping windows, and learns spurious autocorrelation."""
    if not noise_mask.any():
        return windows
    rows = windows[valid]
    return windows.index_put((valid,), rows[torch.randperm(len(rows))].where(noise_mask, rows))


def _detect_dependence(noise: Array, others: Array) -> Array:
    """Return an (A, B) mask of the pairs with a significant correlation between any of their test features."""
    a, b = (array.reshape(len(array), array.shape[1] * FEATURE_COUNT) for array in (noise, others))
    observed, b = np.isfinite(a).astype(np.float32), np.nan_to_num(b)
    significant = np.abs(np.nan_to_num(a).T @ b) > Z_THRESHOLD * np.sqrt(observed.T @ np.square(b))
    return significant.reshape(noise.shape[1], FEATURE_COUNT, others.shape[1], FEATURE_COUNT).any((1, 3))


def _compute_test_features(columns: Array) -> Array:
    """Return (R, C, FEATURE_COUNT) standardised ranks, absolute centred ranks, and values (for rare spikes)."""
    ranks = pd.DataFrame(columns).rank(pct=True)
    features = ranks, (ranks - ranks.mean()).abs(), pd.DataFrame(columns)
    return np.stack(
        [(array - array.mean()) / (array.std() + 1e-9) for array in features], -1, dtype=np.float32
    )

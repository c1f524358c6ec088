"""Correlation between channels, and clustering by it."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.regular_grid import RegularGrid

MAX_CELLS = 3_000_000


def compute_channel_correlations(grid: RegularGrid) -> Array:
    """(2, C, C) correlations of the differences between consecutive observations, and of the levels."""
    rows = slice(None, None, grid.observed.size // MAX_CELLS + 1)
    changes = np.zeros_like(grid.values)
    changes.ravel()[grid.observations] = np.diff(grid.values.take(grid.observations), prepend=0)
    observed, matrices = grid.observed[:, rows].astype(np.float32), []
    for values in (changes[:, rows] * (grid.row_positions[rows] > 0), np.nan_to_num(grid.scaled[:, rows])):
        scale = np.abs(values).sum(1, keepdims=True) / observed.sum(1, keepdims=True).clip(1) + 1e-12
        values = np.tanh(values / (4 * scale)).astype(np.float32)
        squares = values**2 @ observed.T + 0.5
        matrices.append(values @ values.T / np.sqrt(squares * squares.T))
    return np.stack(matrices).astype(float)


def compute_relevance_scores(grid: RegularGrid) -> Array:
    """(C, C) the relevance of channel j for predicting channel i, weighted by how often both are observed."""
    changes, levels = compute_channel_correlations(grid)
    observed = grid.observed[:, :: grid.observed.size // MAX_CELLS + 1].astype(np.float32)
    overlap = observed @ observed.T / observed.sum(1, keepdims=True).clip(1)
    scores = (changes**2 + 0.3 * levels**2) * np.sqrt(overlap)
    np.fill_diagonal(scores, -1)
    return scores


def find_correlated_channels(grid: RegularGrid, count: int) -> Array:
    """(C, up to `count`) indices of the most relevant other channels for each channel."""
    scores = compute_relevance_scores(grid)
    return np.argsort(-scores, axis=1, kind="stable")[:, : min(count, len(scores) - 1)]


def cluster_channels(grid: RegularGrid, max_size: int) -> Array:
    """(C,) labels by greedy agglomerative clustering, with at most `max_size` channels in a cluster."""
    scores = compute_relevance_scores(grid)
    labels = np.arange(len(scores))
    for pair in np.argsort(-(scores + scores.T), axis=None, kind="stable")[: 4 * max_size * len(scores)]:
        merged = np.isin(labels, labels[list(divmod(pair, len(scores)))])
        if merged.sum() <= max_size:
            labels[merged] = labels[merged].min()
    return np.unique(labels, return_inverse=True)[1]

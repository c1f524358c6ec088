"""How much each mean product of two regressors matters to the significant coefficients of a design."""

import numpy as np
from scipy.special import expit

from tsgen.data.series import Array
from tsgen.models.calibration.design import Design
from tsgen.privacy.thresholds import find_shared_pairs

MIN_T_VALUE, T_VALUE_WIDTH = 2.4, 0.25
PARTIAL_RIDGE = 0.1
T_VALUE_EXPONENT = -0.03  # the generator shrinks a weak effect most, so it wins a tie


def rank_moments(design: Design, min_group_size: int) -> tuple[Array, Array, Array]:
    """Return the (D,) centers, the (D, D) mean products, and their importances from 0 to 1 in the upper triangle."""
    observed = np.isfinite(design.values).astype(np.float32)
    counts = (observed.T @ observed).astype(float).clip(min=1)
    values = np.nan_to_num(design.values).astype(float)
    series_counts = design.sum_by_series(observed)
    is_valid = find_valid_products(design.values, design, min_group_size)
    centers = np.r_[0, (values.sum(0) / counts[0] * is_valid[0])[1:]]
    values = (values - centers) * observed
    products = values.T @ values / counts
    stds = np.sqrt(products.diagonal()) + 1e-9
    correlations = (products / np.outer(stds, stds)).clip(-1, 1)
    is_distinct = (stds > 1e-4) & ~np.tril(np.abs(correlations) > 0.9999, -1).any(1)
    is_valid &= np.outer(is_distinct, is_distinct)

    # Moulton's design effect, because the rows of one series are correlated.
    row_pairs = (series_counts * (series_counts - 1)).sum(0)
    intraclass = ((design.sum_by_series(values) ** 2).sum(0) / stds**2 - counts[0]) / row_pairs.clip(min=1)
    intraclass, cluster_sizes = np.abs(intraclass).clip(max=1), row_pairs / counts[0]
    design_effects = 1 + np.minimum.outer(cluster_sizes, cluster_sizes) * np.outer(intraclass, intraclass)
    importances = _compute_importances(correlations * is_valid, counts / design_effects, design)
    return centers, products, np.triu(importances * is_valid)


def find_valid_products(values: Array, design: Design, min_group_size: int) -> Array:
    """Return which mean products of the columns of `values`, which has the rows of `design`, may be saved."""
    is_observed, is_flagged = (
        design.sum_by_series(mask.astype(np.float32)) > 0
        for mask in (np.isfinite(values), _flag_minority_values(values))
    )
    return find_shared_pairs(is_observed, is_flagged, min_group_size)


def _flag_minority_values(values: Array) -> Array:
    """Mark the rarer value of each regressor that has only two."""
    is_low, is_high = values == np.fmin.reduce(values), values == np.fmax.reduce(values)
    is_binary = (is_low ^ is_high | np.isnan(values)).all(0)
    return np.where(is_low.sum(0) < is_high.sum(0), is_low, is_high) & is_binary


def _compute_importances(correlations: Array, sample_sizes: Array, design: Design) -> Array:
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    precision = eigenvectors / (eigenvalues.clip(min=0) + PARTIAL_RIDGE) @ eigenvectors.T
    partial = precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    # An analyst adjusts for anything between none and all of the other regressors.
    strengths = np.maximum(np.abs(correlations), np.abs(partial)).clip(max=0.999)
    np.fill_diagonal(strengths, 0)
    t_values = strengths * np.sqrt(sample_sizes / (1 - strengths**2))
    direct = expit((t_values - MIN_T_VALUE) / T_VALUE_WIDTH) * (t_values / 3).clip(min=1) ** T_VALUE_EXPONENT
    direct *= np.logical_or.outer(design.is_outcome, design.is_outcome)
    priorities = design.priorities
    # If a has an effect on c, and b predicts c, then the adjusted effect depends on the product of a and b.
    effects = direct * priorities**2
    indirect = np.sqrt([(row * design.is_outcome * strengths).max(1) for row in effects])
    importances = np.maximum.reduce([direct, indirect, indirect.T]) * np.outer(priorities, priorities)
    # A regressor's mean and variance matter as much as its most important effect.
    np.fill_diagonal(importances, (direct * priorities).max(1) * priorities)
    importances[0] = importances.diagonal() * priorities[0]
    return importances

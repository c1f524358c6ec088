"""Regression of a high quantile of absolute errors, on a logarithmic scale."""

import numpy as np

from tsgen.data.series import Array

ITERATIONS = 12


def fit_log_scale(errors: Array, design: Array, ridge: Array) -> Array:
    """Fisher scoring for a log scale at which the smoothed exceedance rate is independent of `design`."""
    inverse, slopes = np.linalg.inv(design.T @ design + np.diag(ridge)), np.zeros(len(ridge), np.float32)
    log_errors = np.log(np.abs(errors) + 1e-9).astype(np.float32)
    for _ in range(ITERATIONS):
        exceedance = 0.5 + 0.5 * np.tanh(1.5 * (log_errors - design @ slopes))
        slopes += inverse @ (2.5 * (exceedance - 0.18) @ design - ridge * slopes)
    return slopes

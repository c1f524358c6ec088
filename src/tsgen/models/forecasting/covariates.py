"""The effect of the channels whose future values are known, such as a price or a weather forecast."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.regular_grid import RegularGrid

KNOT_LEVELS = 0.25, 0.5, 0.75, 0.9
RIDGE_ROWS = 3


def build_covariate_basis(grid: RegularGrid, channels: Array) -> Array:
    """Return (K, R) piecewise linear functions of the forward-filled `channels`."""
    basis = []
    for values in grid.interpolated[channels]:
        knots = np.unique(np.quantile(values, KNOT_LEVELS, method="nearest"))
        knots = knots[(knots > values.min()) & (knots < values.max())]
        basis.append(np.vstack([values, (values - knots[:, None]).clip(min=0)]))
    return np.vstack(basis, dtype=float)


def estimate_covariate_effect(grid: RegularGrid, values: Array, basis: Array, lag: int) -> Array:
    """Return the (R,) effect on `values`. Regressing changes over `lag` rows removes levels and seasons."""
    changes = np.where(grid.row_positions >= lag, values - np.roll(values, lag), np.nan)
    rows = np.flatnonzero(np.isfinite(changes))
    design = basis[:, rows] - basis[:, rows - lag]
    gram = design @ design.T
    ridge = np.diag(RIDGE_ROWS * gram.diagonal() / (len(rows) + 1) + 1e-9)
    return np.linalg.solve(gram + ridge, design @ changes[rows]) @ basis

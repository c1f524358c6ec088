"""Intervals for an imputer that predicts none: quantiles of its held-out errors, by depth in the gap."""

import numpy as np

from tsgen.data.series import Array, HeldOutSeries, Series
from tsgen.evaluation.metrics.imputation_error import HeldOutErrors
from tsgen.models.protocols import COVERAGE

GAP_DEPTH_EDGES = (1, 2, 4, 8, 24)  # in rows to the nearest observation; each bin has its own half-width
MIN_CELL_COUNT = 15
NO_SKILL_HALF_WIDTH = 1.645  # standard deviations
DEPTH_GROWTH = 1.5  # of a random walk's error, from one depth bin to the next


def fit_half_widths(held_out: HeldOutErrors, test: HeldOutSeries, past_only: bool) -> Array:
    """Return (C, depth bins) half-widths, in standard deviations."""
    half_widths = []
    for channel, is_hidden in enumerate(test.hidden_mask.T):
        errors = held_out.errors[held_out.channels == channel]
        depth_bins = compute_depth_bins(test.visible, channel, past_only)[is_hidden]
        # With too few cells, fall back to all depths, then to all channels, then to the no-skill width.
        widths = [
            _estimate_half_width(errors[depth_bins == 0])
            or _estimate_half_width(errors)
            or _estimate_half_width(held_out.errors)
            or NO_SKILL_HALF_WIDTH
        ]
        for depth_bin in range(1, len(GAP_DEPTH_EDGES) + 1):
            extrapolated = min(DEPTH_GROWTH * widths[-1], NO_SKILL_HALF_WIDTH)
            widths.append(_estimate_half_width(errors[depth_bins == depth_bin]) or extrapolated)
            widths[-1] = max(widths[-2:])
        half_widths.append(widths)
    return np.array(half_widths)


def compute_depth_bins(series: Series, channel: int, past_only: bool) -> Array:
    """Return each row's bin of `GAP_DEPTH_EDGES`. The ends of a series count as observations."""
    rows, observed = np.arange(len(series.values)), ~np.isnan(series.values[:, channel])
    starts, ends = series.offsets[series.series_index], series.offsets[series.series_index + 1]
    depths = rows - np.maximum.accumulate(np.where(observed, rows, starts - 1))
    if not past_only:
        depths = np.minimum(depths, np.minimum.accumulate(np.where(observed, rows, ends)[::-1])[::-1] - rows)
    return np.searchsorted(GAP_DEPTH_EDGES, depths)


def _estimate_half_width(errors: Array) -> float | None:
    has_enough_cells = len(errors) >= MIN_CELL_COUNT
    return max(float(np.quantile(errors, COVERAGE, method="weibull")), 1e-12) if has_enough_cells else None

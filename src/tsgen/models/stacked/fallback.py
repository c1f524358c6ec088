"""The gate's weight against linear interpolation, for each channel and gap length, from held-out errors."""

from math import comb

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.stats.gap_lengths import BIN_COUNT, NO_NEIGHBOR_BIN

GATE_WEIGHTS, SHRINKAGE_PENALTY = np.array([0, 0.5, 0.75, 1]), 0.04
MIN_STANDARD_ERRORS = 1.5  # by which a length bin's best weight must beat its channel's
MIN_CELLS, MIN_CELL_FRACTION = 20, 0.03  # below both, the shortest bins count as not validated
NOISE_ORDER = 6  # differences of this order remove nearly all of a smooth signal


def select_gate_weights(summary: Array, grid: RegularGrid) -> tuple[Array, Array]:
    """`summary` is the result of `summarize_errors` for the losses at `GATE_WEIGHTS`.

    Return the (C, bins) weights, and `summary` with two losses: at those weights, and of interpolation.
    """
    counts, longest, losses, bins = summary[0], summary[1], summary[2:], np.arange(BIN_COUNT)
    totals = (losses * counts).sum(-1)
    # Held-out errors are noisy, so lower weights are penalized. None may be worse than interpolation.
    penalized = totals * (1 + SHRINKAGE_PENALTY * (1 - GATE_WEIGHTS[:, None]))
    best = np.where(totals <= totals[0], penalized, np.inf).argmin(0)[:, None].repeat(BIN_COUNT, 1)
    # Errors within a gap are correlated, so the sample size is the number of gaps.
    gap_counts = counts / 2.0 ** np.where(bins == NO_NEIGHBOR_BIN, np.log2(grid.median_length), bins)
    margins = MIN_STANDARD_ERRORS / np.sqrt(gap_counts + 1e-9)
    best = np.where(losses.min(0) < best.choose(losses) * (1 - margins), losses.argmin(0), best)
    errors, baseline_errors = best.choose(losses), losses[0].copy()

    # A sensor that is logged every few rows has shorter gaps than any that can be held out. Interpolation
    # improves in shorter gaps and the gate may not, so the gate must beat interpolation's extrapolated error.
    cumulative = counts[:, :NO_NEIGHBOR_BIN].cumsum(1)
    first_bins = (cumulative >= np.minimum(MIN_CELLS, MIN_CELL_FRACTION * cumulative[:, -1:])).argmax(1)
    for channel in np.flatnonzero(first_bins):
        first = first_bins[channel]
        growth, noise_fraction = _estimate_error_growth(grid, channel)
        ratios, reference = growth ** (bins[:first] - first), baseline_errors[channel, first]
        best[channel, :first] = best[channel, first] * (errors[channel, first] < reference * ratios)
        baseline_errors[channel, :first] = reference * ratios.clip(noise_fraction)
        errors[channel, :first] = np.where(
            best[channel, :first], errors[channel, first], baseline_errors[channel, :first]
        )
    return GATE_WEIGHTS[best], np.stack([counts, longest, errors, baseline_errors])


def _estimate_error_growth(grid: RegularGrid, channel: int) -> tuple[float, float]:
    """The factor by which the baseline's error grows when a gap doubles, and the fraction that is white noise."""
    rows, order = np.flatnonzero(grid.observed[channel]), 1 if grid.past_only else 2

    def compute_difference_scale(rows: Array, order: int) -> float:
        series_index = grid.series_index[rows]
        differences = np.diff(grid.scaled[channel, rows], order)[
            series_index[order:] == series_index[:-order]
        ]
        return np.abs(differences).mean() / comb(2 * order, order) ** 0.5 if differences.any() else np.nan

    scales = np.array(
        [compute_difference_scale(rows[::2], order), compute_difference_scale(rows, NOISE_ORDER)]
    )
    growth, noise_fraction = np.nan_to_num(scales / compute_difference_scale(rows, order), nan=1)
    # A signal is smoother at shorter lags than at the ones that can be measured, so the growth is squared.
    return float(np.clip(growth**2, 1, 2**order)), min(float(noise_fraction), 1)

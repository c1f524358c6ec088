"""Matching of drawn paths' steps to their series' recent steps, in gaps that have no later reading.

A series has one end, so held-out outages say little about it. Mixing white noise into the copula's scores makes a path
rougher, and mixing in an offset makes it smoother. Neither changes a cell's distribution.
"""

from collections.abc import Callable

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.missing_cells import MissingCells
from tsgen.models.stacked.path_filter import GapLayout, solve_increasing
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.models.stacked.scaling import ChannelScaler

# The fraction of the variance that goes to white noise if negative, and to an offset if positive.
FRACTIONS = np.array([-1, -0.5, -0.2, -0.06, 0, 0.3, 0.6, 0.85, 0.97])
# The target is the mean step of earlier windows of a gap's length and phase. The kth has the weight 1 / k.
WINDOW_COUNT = 30
MIN_GAP_LENGTH, MIN_REFERENCE_STEPS = 3, 6
MAX_PERIOD_RATIO = 8  # to a gap's length, beyond which recency matters more than the phase
PROBE_COUNT = 16


def match_recent_steps(
    scores: Array,
    grid: RegularGrid,
    cells: MissingCells,
    period: int,
    scaler: ChannelScaler,
    compute_quantiles: Callable[[Array, Array], Array],
    rng: np.random.Generator,
) -> Array:
    """Return the adjusted (N, M) normal `scores`. `compute_quantiles(scores, indices)` gives scaled values of cells."""
    gaps = GapLayout(cells)
    is_selected = (cells.has_before & ~cells.has_after & ~grid.categorical[cells.channels])[gaps.starts] & (
        gaps.lengths >= MIN_GAP_LENGTH
    )
    if not is_selected.any():
        return scores
    indices, lengths = np.flatnonzero(is_selected.repeat(gaps.lengths)), gaps.lengths[is_selected]
    rows, channels, starts = cells.rows[indices], cells.channels[indices], lengths.cumsum() - lengths
    is_step = (gaps.positions[indices] > 0) & (np.diff(rows, prepend=0) == 1)

    def sum_steps(steps: Array) -> Array:
        """(2, gaps) the sum and the number of the finite (K, cells) `steps`."""
        is_finite = np.isfinite(steps) & is_step
        return np.add.reduceat([np.where(is_finite, np.abs(steps), 0).sum(0), is_finite.sum(0)], starts, 1)

    depths = np.maximum.reduceat(cells.flat_indices[indices] - cells.before[indices], starts)
    periods = np.where(period <= MAX_PERIOD_RATIO * depths, period, 1)
    lags, real = (-(-depths // periods) * periods).repeat(lengths), np.zeros((2, len(starts)))
    for window in range(1, WINDOW_COUNT + 1):
        pairs = grid.scaled[channels, (rows - window * lags - np.array([[1], [0]])).clip(min=0)]
        pairs[:, grid.row_positions[rows] <= window * lags] = np.nan
        real += sum_steps(np.diff(scaler.inverse(pairs, channels), axis=0)) / window
    real_sums, real_counts = real

    # Random combinations of the draws are standard normal, and have their correlations between channels.
    original = scores[:, indices]
    probes = original[:PROBE_COUNT] / (np.linalg.norm(original[:PROBE_COUNT], axis=0) + 1e-12)
    independent = rng.normal(size=(len(scores), len(probes))) @ probes
    distinct_rows, row_indices = np.unique(rows, return_inverse=True)
    noise = independent * rng.choice([-1, 1], (len(scores), len(distinct_rows)))[:, row_indices]
    offsets = independent[:, starts].repeat(lengths, 1)

    def mix_scores(fractions: Array, count: int) -> Array:
        added = np.where(fractions < 0, noise[:count], offsets[:count])
        return np.sqrt(1 - np.abs(fractions)) * original[:count] + np.sqrt(np.abs(fractions)) * added

    deficits = []
    for fraction in FRACTIONS:
        paths = scaler.inverse(compute_quantiles(mix_scores(fraction, PROBE_COUNT), indices), channels)
        sums, counts = sum_steps(np.diff(paths, prepend=np.nan))
        deficits.append(real_sums / real_counts.clip(min=1) - sums / counts.clip(min=1))
    # Paths that the scores cannot change, such as zeros, keep their scores.
    is_adjusted = (real_counts >= MIN_REFERENCE_STEPS) & (np.ptp(deficits, axis=0) > 0)
    fractions = solve_increasing(np.array(deficits), FRACTIONS) * is_adjusted
    scores = scores.copy()
    scores[:, indices] = mix_scores(fractions.repeat(lengths), len(scores))
    return scores

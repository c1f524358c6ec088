"""The same phase of other periods: the nearest few, and many."""

from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.experts.base import Expert, ExpertOutputs, ExpertState
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.stats.periods import find_lag_periods

NEAR, WIDE = (0.6, 3), (0.95, 5)  # the weight's decay with each period, and log2 of the periods on each side
PRIOR_COUNT = 0.02
MAX_PHASE_DISTANCE = 1 / 20  # in periods, up to which a profile can be interpolated from the observed phases


class SeasonalExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        periods = find_lag_periods(
            grid.values, grid.observed & ~grid.categorical[:, None], grid, grid.time_ids
        )
        return {"periods": np.array(periods, int), "is_seasonal": _find_seasonal_channels(grid, periods)}

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        grid, cells = outputs.grid, outputs.cells
        outputs.periods = state["periods"].tolist()
        outputs.is_seasonal = state.get("is_seasonal")  # None in a model saved by 0.2.0
        for index, period in enumerate(outputs.periods):
            is_used = None if outputs.is_seasonal is None else outputs.is_seasonal[index]
            # A line through a gap would bend the trend beside it, so a first profile fills the gaps.
            profile = _compute_wide_profile(
                grid, grid.values - grid.compute_moving_average(grid.interpolated, period), period, is_used
            )
            detrended = grid.values - grid.compute_moving_average(
                profile + grid.interpolate_gaps(grid.values - profile), period
            )
            profile = _compute_wide_profile(grid, detrended, period, is_used)
            sums, counts = _sum_other_periods(grid, detrended, period, *NEAR)
            near_profile = sums / (counts + PRIOR_COUNT)
            if is_used is not None:
                near_profile += PRIOR_COUNT * profile / (counts + PRIOR_COUNT)
                near_profile[~is_used] = 0
            for regressor in (near_profile, profile):
                outputs.regressors.append(regressor)
                outputs.add_shifted_proposals(regressor)
            outputs.seasonal = profile
            level = cells.compute_local_mean(
                cells.compute_cumulative_sums(grid.values - profile), 2 * period, 2 * period
            )
            outputs.proposals.append(profile.take(cells.flat_indices) + level)
            outputs.shifts.append(profile.take(cells.flat_indices))


def _find_seasonal_channels(grid: RegularGrid, periods: list[int]) -> Array:
    """(periods, C) False if most of a channel's gaps are at phases that it never has, such as all night.

    Held-out cells are at observed phases, so they would validate a profile that the real gaps do not have.
    """
    is_seasonal = np.ones((len(periods), len(grid.observed)), bool)
    is_gap = ~grid.observed[:, grid.input_indices]
    is_gap &= (grid.observation_counts > 0)[:, grid.series_index[grid.input_indices]]
    for index, period in enumerate(periods):
        phases, radius = grid.row_positions % period, int(MAX_PHASE_DISTANCE * periods[0])
        keys = grid.series_index * period + phases
        for channel, observed in enumerate(grid.observed):
            counts = np.bincount(keys, observed, grid.series_count * period).reshape(-1, period)
            cumulative = np.tile(counts, 3).cumsum(1)
            nearby = (
                cumulative[:, period + radius :][:, :period]
                - cumulative[:, period - radius - 1 :][:, :period]
            )
            is_unsupported = nearby.take(keys[grid.input_indices][is_gap[channel]]) == 0
            is_seasonal[index, channel] = 2 * is_unsupported.sum() <= len(is_unsupported)
    return is_seasonal


def _compute_wide_profile(grid: RegularGrid, values: Array, period: int, is_used: Array | None) -> Array:
    """(C, R) the mean at the same phase of other periods, and zero in channels outside the (C,) mask `is_used`.

    Where the `WIDE` kernel has no observation, it uses all periods, and then the adjacent phases.
    """
    sums, counts = _sum_other_periods(grid, values, period, *WIDE)
    profile = sums / (counts + PRIOR_COUNT)
    if is_used is None:
        return profile
    channels = np.flatnonzero(((counts == 0) & ~grid.observed).any(1))
    if not len(channels):
        return profile * is_used[:, None]
    subset = replace(grid, scaled=grid.scaled[channels])
    subprofile = profile[channels]
    counts = counts[channels]
    doublings = int(np.log2(grid.lengths.max() / period + 1)) + 1
    if doublings > WIDE[1]:
        sums, all_counts = _sum_other_periods(subset, values[channels], period, 1, doublings)
        subprofile, counts = np.where(counts > 0, subprofile, sums / (all_counts + PRIOR_COUNT)), all_counts
    cells = replace(grid, scaled=np.where(counts > 0, subprofile, np.nan)).missing_cells
    subprofile.ravel()[cells.flat_indices] = cells.interpolate_linearly(subprofile) * (
        cells.nearest_distances < period / 2
    )
    profile[channels] = subprofile
    return profile * is_used[:, None]


def _sum_other_periods(grid: RegularGrid, values: Array, period: int, decay: float, doublings: int) -> Array:
    """(2, C, R) the weighted sum and count of the observations whole periods away, without the cell itself."""
    sums_and_counts = np.stack([values * grid.observed, grid.observed], dtype=np.float32)
    sums = _sum_earlier_periods(sums_and_counts, grid.row_positions, period, decay, doublings)
    if not grid.past_only:
        backwards = np.ascontiguousarray(sums_and_counts[..., ::-1])
        sums += _sum_earlier_periods(backwards, grid.remaining_rows[::-1], period, decay, doublings)[
            ..., ::-1
        ]
    return sums


def _sum_earlier_periods(values: Array, position: Array, period: int, decay: float, doublings: int) -> Array:
    sums = np.zeros_like(values)
    sums[..., period:] = values[..., :-period] * (position[period:] >= period)
    for count in 2 ** np.arange(doublings):
        lag = count * period
        sums[..., lag:] += sums[..., :-lag] * ((position[lag:] >= lag) * np.float32(decay**count))
    return sums

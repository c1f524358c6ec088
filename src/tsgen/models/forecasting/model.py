"""Quantiles and scenarios for the trailing rows of the table that the model is fitted to. It is never saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from tsgen.data.constraints import apply_constraints_in_place
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.data.time_units import DAY, WEEK, YEAR
from tsgen.models.forecasting.covariates import build_covariate_basis, estimate_covariate_effect
from tsgen.models.forecasting.features import compute_anomalies, select_peer_spreads
from tsgen.models.forecasting.regression import QUANTILE_LEVELS, SCORES, ChannelForecaster
from tsgen.models.protocols import Capability, SeriesModel
from tsgen.models.stacked.holiday_effects import HolidayEffects
from tsgen.models.stacked.missing_cells import MissingCells
from tsgen.models.stacked.path_filter import GapLayout
from tsgen.models.stacked.path_steps import match_recent_steps
from tsgen.models.stacked.regular_grid import RegularGrid, compute_max_step_count
from tsgen.models.stacked.scaling import ChannelScaler
from tsgen.stats.gap_lengths import BIN_COUNT, get_length_bins, summarize_errors
from tsgen.stats.periods import find_lag_periods

MAX_STEP_RATIO, MAX_QUANTILE_STEP_RATIO = 1.5, 5
TIE_TOLERANCE = 0.005  # of the range of the errors
MIN_PERIOD_COUNT, MAX_PERIODS = 2.2, 3


@dataclass(frozen=True)
class ChannelForecast:
    """The predictive distribution of one channel's missing cells in the forecast rows, on the model's scale."""

    forecaster: ChannelForecaster
    rows: Array  # (M,) in the series
    cells: MissingCells
    origins: Array  # (M,) in the grid
    leads: Array
    medians: Array
    errors: Array  # (M, quantile levels)

    def compute_quantiles(self, scores: Array | float, indices: Array | slice = slice(None)) -> Array:
        """Return the quantiles of the cells `indices` at the normal `scores`."""
        starts = np.arange(len(self.rows))[indices] * len(SCORES)
        positions = starts + np.interp(scores, SCORES, np.arange(len(SCORES)))
        return self.medians[indices] + np.interp(positions, np.arange(self.errors.size), self.errors.ravel())


class DirectForecaster(SeriesModel):
    capabilities = Capability.IMPUTES | Capability.DRAWS
    has_intervals = True

    def __init__(self, series: Series, schema: Schema, is_future: Array, is_known: Array, seed: int) -> None:
        """`is_future` is the (R,) mask of each series' trailing rows, and `is_known` the (C,) mask of covariates."""
        self.schema, self.settings = schema, self.Settings(name="regression")
        self.scaler, self.seed = ChannelScaler.fit(series, schema), seed
        scaled = self.scaler.forward(series.values, np.arange(schema.width))
        max_step_count = compute_max_step_count(series, schema.time_step)
        # An array's series may share shocks, which would leak between folds that split by series.
        series = replace(series, simultaneous=True)
        self.grid = grid = RegularGrid.from_series(
            series, scaled, np.zeros((len(series), 0)), schema, max_step_count, True
        )
        self.periods, holidays = _select_periods(grid), HolidayEffects.fit(grid)
        self.holiday_effects = holidays.compute_effects(grid) if holidays else np.zeros(grid.scaled.shape)
        self.anomalies = compute_anomalies(grid, grid.scaled - self.holiday_effects)
        self.horizon = int((grid.remaining_rows[grid.input_indices[is_future]] + 1).max())
        self.forecasts = {
            channel: self._forecast_channel(channel, rows, np.flatnonzero(is_known & ~is_known[channel]))
            for channel, observed in enumerate(series.observed.T)
            if observed.any() and len(rows := np.flatnonzero(is_future & ~observed))
        }

    def _forecast_channel(self, channel: int, rows: Array, known_channels: Array) -> ChannelForecast:
        grid, values, targets = self.grid, self.grid.scaled[channel], self.grid.input_indices[rows]
        cells = grid.select_cells(channel * len(values) + targets)
        # A gap at the end of the history lengthens the lead times.
        horizon = int(np.clip(cells.since[cells.has_before].max(initial=0), 2, 2 * self.horizon + 1))
        effects, spreads = [self.holiday_effects[channel]], select_peer_spreads(grid, self.anomalies, channel)
        if len(known_channels):
            basis = build_covariate_basis(grid, known_channels)
            lag = max((period for period in self.periods if 8 * period <= grid.median_length), default=1)
            effects.append(effects[0] + estimate_covariate_effect(grid, values - effects[0], basis, lag))
        candidates = (
            (
                ChannelForecaster(
                    grid, values - effect, spreads, self.periods, horizon, np.random.default_rng(self.seed)
                ),
                effect,
            )
            for effect in effects[::-1]
        )
        forecaster, effect = min(candidates, key=lambda candidate: candidate[0].held_out_error)
        origins = np.where(cells.has_before, forecaster.features.last_rows[targets], targets)
        leads = (targets - origins).clip(min=1)
        medians, errors = forecaster.predict(origins, leads), forecaster.compute_error_table(origins, leads)
        medians = self._limit_changes(channel, origins, MAX_STEP_RATIO * leads, medians + effect[origins])
        errors = self._limit_changes(channel, origins, MAX_QUANTILE_STEP_RATIO * leads, medians + errors.T)
        medians, errors = medians - effect[origins], (errors - medians).T
        if not cells.has_before.all():  # a series that never had this channel gets its marginal distribution
            medians[~cells.has_before] = median = forecaster.features.median
            errors[~cells.has_before] = np.nanquantile(values - effect, QUANTILE_LEVELS) - median
        return ChannelForecast(forecaster, rows, cells, origins, leads, medians + effect[targets], errors)

    def fill(self, series: Series, levels: Sequence[float], past_only: bool, seed: int) -> Array:
        scores = map(NormalDist().inv_cdf, levels)
        return np.stack(
            [self._complete_table(series, dict.fromkeys(self.forecasts, score)) for score in scores]
        )

    def draw_imputations(self, series: Series, count: int, past_only: bool, seed: int) -> Array:
        """The dependence between steps, channels and series is that of past forecasts' errors (a Gaussian copula)."""
        rng, scores, period = np.random.default_rng(seed), {}, min(self.periods, default=1)
        angles, fractions = rng.uniform(0, 2 * np.pi, (count, 1)), rng.random((2, count))
        for channel, forecast in self.forecasts.items():
            first, second = (
                [self._compute_past_scores(forecast, f, rng) for f in part] for part in fractions
            )
            scores[channel] = match_recent_steps(
                # Rotating two error paths keeps their covariance, and gives distinct draws from a short history.
                np.cos(angles) * first + np.sin(angles) * second,
                self.grid,
                forecast.cells,
                period,
                self.scaler,
                forecast.compute_quantiles,
                np.random.default_rng([seed, 1]),  # the same numbers keep the correlations between channels
            )
        return np.stack(
            [self._complete_table(series, {c: z[draw] for c, z in scores.items()}) for draw in range(count)]
        )

    def get_held_out_errors(self, past_only: bool) -> Array:
        parts = [np.zeros((5, 0))]
        for channel, forecast in self.forecasts.items():
            forecaster, observed = forecast.forecaster, self.grid.scaled[channel]
            for fit in forecaster.fits:
                targets = observed[fit.origins + fit.leads]
                predictions = targets - fit.errors * forecaster.features.scales[fit.origins]
                values = self.scaler.inverse(
                    np.stack([targets, predictions, observed[fit.origins]]), np.array(channel)
                )
                losses = np.abs(values[1:] - values[0]) ** (1 + self.grid.categorical[channel])
                parts.append(
                    np.vstack([np.full(len(targets), channel), fit.leads, fit.origins + fit.leads, losses])
                )
        channels, leads, rows, *losses = np.hstack(parts)
        keys = (rows * self.schema.width + channels) * BIN_COUNT + get_length_bins(leads)
        is_distinct = np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])
        return summarize_errors(np.array(losses), channels.astype(int), leads, is_distinct, self.schema.width)

    def _limit_changes(self, channel: int, origins: Array, step_counts: Array, forecasts: Array) -> Array:
        """Bound each change by `step_counts` times the series' largest step: a logarithmic scale can overshoot by far."""
        grid, channels = self.grid, np.array(channel)
        values = self.scaler.inverse(grid.scaled[channel], channels)
        largest = np.maximum.reduceat(
            np.nan_to_num(np.abs(grid.compute_differences(values))), grid.first_rows
        )
        limits = (
            step_counts * np.where(largest > 0, largest, largest.max() or np.inf)[grid.series_index[origins]]
        )
        bounds = self.scaler.forward(values[origins] + np.stack([-limits, limits]), channels)
        return np.fmin(np.fmax(forecasts, bounds[0]), bounds[1])

    def _compute_past_scores(
        self, forecast: ChannelForecast, fraction: float, rng: np.random.Generator
    ) -> Array:
        """Return the normal scores of the errors of a forecast from `fraction` of the history earlier."""
        grid, forecaster, origins = self.grid, forecast.forecaster, forecast.origins
        # A lead beyond the horizon follows a gap, so the path starts at the series' first forecast row.
        leads = np.minimum(forecast.leads, self.horizon - grid.remaining_rows[forecast.cells.rows])
        room = grid.row_positions[origins] - self.horizon
        past_origins = np.where(
            room > 0, origins - self.horizon - (fraction * 0.9 * room).astype(int), origins
        )
        is_valid = (room > 0) & (forecaster.features.last_rows[past_origins] >= 0)
        errors = forecaster.values.take(past_origins + leads, mode="clip") - forecaster.predict(
            past_origins, leads
        )
        levels = _compute_randomized_levels(errors, forecaster.compute_error_table(past_origins, leads), rng)
        scores = np.interp(levels, QUANTILE_LEVELS, SCORES)
        # Where the past has no error, the path is a random walk.
        steps, positions = rng.normal(size=len(scores)), GapLayout(forecast.cells).positions
        sums = np.r_[0, steps.cumsum()]
        walk = (sums[1:] - sums[np.arange(len(steps)) - positions]) / np.sqrt(positions + 1)
        return np.where(is_valid & np.isfinite(errors), scores, walk)

    def _complete_table(self, series: Series, scores: dict[int, Array | float]) -> Array:
        """Gaps in the history are not part of the result, and get the last value."""
        channels = np.arange(self.schema.width)
        table = self.scaler.inverse(self.grid.interpolated[:, self.grid.input_indices].T, channels)
        for channel, forecast in self.forecasts.items():
            table[forecast.rows, channel] = self.scaler.inverse(
                forecast.compute_quantiles(scores[channel]), channels[channel]
            )
        return np.where(
            series.observed, series.values, apply_constraints_in_place(table, series, self.schema, False)
        )


def _compute_randomized_levels(errors: Array, table: Array, rng: np.random.Generator) -> Array:
    """Return each error's level among its row of quantiles. It is uniform within near ties, such as dry hours."""
    bounds = errors + np.outer([-1, 1], TIE_TOLERANCE * (table[:, -1] - table[:, 0]) + 1e-12)
    upper, rows = (table < bounds[..., None]).sum(2).clip(1, len(SCORES) - 1), np.arange(len(errors))
    low, high = table[rows, upper - 1], table[rows, upper]
    ranks = upper - 1 + ((bounds - low) / (high - low).clip(1e-30)).clip(0, 1)
    first, last = np.interp(ranks, np.arange(len(SCORES)), QUANTILE_LEVELS)
    return first + rng.random(len(errors)) * (last - first)


def _select_periods(grid: RegularGrid) -> list[int]:
    """Return the detected periods in rows, then the day, week and year if the history spans them."""
    periods = find_lag_periods(grid.values, grid.observed & ~grid.categorical[:, None], grid, grid.time_ids)
    if grid.wall_clock is not None and len(steps := np.diff(grid.wall_clock)[grid.row_positions[1:] > 0]):
        step = steps.mean()
        if abs(np.median(steps) - step) < 0.05 * step:  # business hours are uneven in seconds
            year = 52 * WEEK if step < WEEK else YEAR  # 52 weeks keep the weekday
            periods += [round(cycle / step) for cycle in (DAY, WEEK, year) if cycle >= 1.9 * step]
    return [period for period in dict.fromkeys(periods) if MIN_PERIOD_COUNT * period <= grid.median_length][
        :MAX_PERIODS
    ]

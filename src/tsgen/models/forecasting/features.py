"""The regressors of a forecast of one channel, for pairs of an origin row and a lead time."""

from collections.abc import Sequence

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.regular_grid import RegularGrid

LEVEL_SPANS = 2, 6, 24, 96, 800  # in rows
SLOPE_SPANS = 4, 16, 100
SEASON_SPANS = 1, 3, 12  # in periods
SCALE_SPANS = 12, 60, 600
ANOMALY_SPAN, MAX_PEERS, MIN_PEER_CORRELATION = 6, 2, 0.1
MIN_WEIGHT = 0.01  # below which the rest of an exponential average is ignored


class ForecastFeatures:
    """Exponential averages of a channel, on the model's scale. Those at an observed row read no later row."""

    def __init__(self, grid: RegularGrid, values: Array, spreads: Array, periods: Sequence[int]) -> None:
        self.spreads = spreads
        self.positions, self.periods, observed = grid.row_positions, periods, ~np.isnan(values)
        previous = np.maximum.accumulate(np.where(observed, np.arange(len(values)), -1))
        self.last_rows = np.where(previous >= grid.first_rows[grid.series_index], previous, -1)
        self.median = float(np.median(values[observed]))
        self.last_values = last_values = np.where(self.last_rows >= 0, values[previous], self.median)
        changes, period = values - self._shift_values(values, 1), min(periods, default=1)
        values = self._fill_interior_gaps(grid, values, period)
        self.levels = [compute_average(self.positions, values, span, last_values) for span in LEVEL_SPANS]
        # Changes over a whole period are free of the season.
        slopes = (values - self._shift_values(values, period)) / period
        self.slopes = [
            compute_average(self.positions, slopes, span * period**0.5, 0.0) for span in SLOPE_SPANS
        ]
        self.seasons = []
        for period in periods:
            for span in SEASON_SPANS:
                profile = compute_average(self.positions, values, span, self.levels[2], period)
                anomalies = values - self._shift_values(profile, period)
                spans = (1, period / 8 + 1, period)
                self.seasons.append(
                    (period, profile, [compute_average(self.positions, anomalies, s, 0.0) for s in spans])
                )
        sizes = np.abs(changes[np.isfinite(changes)])
        typical_size = (sizes.mean() if len(sizes) else 0.0) or 1e-3
        # Each series' scale is shrunk towards the table's, most where its history is short.
        scales = np.array(
            [compute_average(self.positions, np.abs(changes), span, typical_size) for span in SCALE_SPANS]
        )
        scales += typical_size * (0.02 + 1 / (1 + self.positions))
        self.scales, self.long_run_scales = scales.mean(0), scales[-1]

    def compute_design(self, origins: Array, leads: Array, max_trend_lead: float) -> tuple[Array, Array]:
        """Return the (M, F) regressors and (M, K) simple forecasts, both relative to the value at the origin."""
        last_values, trend_leads = self.last_values[origins], np.minimum(leads, max_trend_lead)
        levels = [level[origins] - last_values for level in self.levels] + [self.median - last_values]
        trends = [trend_leads * slope[origins] for slope in self.slopes]
        regressors = [*levels, *trends, trend_leads * self.scales[origins], *self.spreads[:, origins]]
        forecasts = [np.zeros(len(origins)), *levels, *(trend / 2 for trend in trends)]
        forecasts += list(self.spreads[:, origins])
        for period, profile, anomalies in self.seasons:
            offsets = -leads % period  # from the latest row at the target's phase to the origin
            has_phase = self.positions[origins] >= offsets
            season = (profile[origins - offsets * has_phase] - last_values) * has_phase
            # The mean anomaly of a period is its growth, which recurs in each further period.
            growth = ((trend_leads - 1) // period + 1) * anomalies[-1][origins]
            regressors += [season, growth, *(anomaly[origins] for anomaly in anomalies)]
            forecasts += [season, season + growth, *(season + anomaly[origins] for anomaly in anomalies)]
        return np.array(regressors, np.float32).T, np.array(forecasts, np.float32).T

    def _fill_interior_gaps(self, grid: RegularGrid, values: Array, period: int) -> Array:
        """Interpolate around the season: an average that skips a gap lags behind a trend.

        An origin is an observed row, so the gaps before it are closed by the time of the forecast.
        """
        rows, observed = np.arange(len(values)), ~np.isnan(values)
        is_interior = (self.last_rows >= 0) & (rows <= self.last_rows[grid.last_rows][grid.series_index])

        def interpolate(values: Array) -> Array:
            return np.where(is_interior, np.interp(rows, rows[observed], values[observed]), np.nan)

        if period == 1 or observed[is_interior].all():
            return interpolate(values)
        season = compute_average(
            self.positions,
            values - compute_average(self.positions, interpolate(values), period, 0.0),
            SEASON_SPANS[-1],
            0.0,
            period,
        )
        return season + interpolate(values - season)

    def _shift_values(self, values: Array, lag: int) -> Array:
        return np.where(self.positions >= lag, np.roll(values, lag), np.nan)


def compute_average(
    positions: Array, values: Array, span: float, default: Array | float, stride: int = 1
) -> Array:
    """The exponential average of a row and those a multiple of `stride` before it in its series."""
    observed = np.isfinite(values)
    sums = np.stack([np.where(observed, values, 0), observed])
    # Even with a span of 1, an earlier value replaces a missing one.
    decay, lag, longest = max(1 - 1 / span, MIN_WEIGHT), stride, positions.max()
    buffer = np.empty_like(sums)
    while decay >= MIN_WEIGHT and lag <= longest:
        terms = np.multiply(sums[:, :-lag], decay, out=buffer[:, lag:])
        if longest + 1 < len(values):  # exclude the rows of the previous series
            np.copyto(terms, 0, where=positions[lag:] < lag)
        sums[:, lag:] += terms
        decay, lag = decay**2, 2 * lag
    return np.where(sums[1] > 0, sums[0] / sums[1].clip(1e-300), default)


def compute_anomalies(grid: RegularGrid, values: Array) -> Array:
    """Return the deviations of (C, R) `values` from their recent levels, with 0 for gaps and categories."""
    if len(values) == 1:
        return np.zeros(values.shape)
    anomalies = values - [compute_average(grid.row_positions, row, ANOMALY_SPAN, 0.0) for row in values]
    return np.nan_to_num(anomalies) * ~grid.categorical[:, None]


def select_peer_spreads(grid: RegularGrid, anomalies: Array, channel: int) -> Array:
    """Return (K, R) error correction terms: other channels' rescaled anomalies minus this one's.

    They are those that correlate most with the next change, as a closing price leads the next opening price.
    """
    own, peers = anomalies[channel], np.delete(anomalies, channel, 0)
    slopes = np.sign(peers @ own) * np.linalg.norm(own) / (np.linalg.norm(peers, axis=1) + 1e-12)
    spreads = (slopes[:, None] * peers - own) * (np.delete(grid.observed, channel, 0))
    changes = np.nan_to_num(grid.compute_differences(grid.scaled[channel]))[1:]
    changes -= own[:-1] * (changes @ own[:-1]) / (own[:-1] @ own[:-1] + 1e-12)
    scores = np.abs(spreads[:, :-1] @ changes) / (
        np.linalg.norm(spreads, axis=1) * np.linalg.norm(changes) + 1e-12
    )
    best = np.argsort(-scores, kind="stable")[:MAX_PEERS]
    return spreads[best[scores[best] > max(MIN_PEER_CORRELATION, 3 / len(own) ** 0.5)]]

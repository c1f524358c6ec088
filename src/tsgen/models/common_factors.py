"""Co-movement of series on shared dates, imposed on the independent series that a generator draws.

At each date, a series' deviation from the mean of all series is scaled down, and the deviation of one more independent
series, the factor, is added to all. Its loading keeps the variance, so the seasons and the autocovariance stay the same.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from pydantic import BaseModel

from tsgen.data.constraints import round_to_resolution
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series

BAND_HALF_WIDTHS = 1, 5, 25  # in rows, of the moving averages that separate the frequency bands
# Of the median series. A model learns the common course of shorter ones from its time features.
MIN_LENGTH = 16
MIN_SHARED_FRACTION = 0.5  # of a channel's values whose date another series has too
MIN_CORRELATION = 0.1
MIN_DEFICIT_T_VALUE = 2  # a sample is left as it is if its correlations are too low by fewer standard errors
ROWS_PER_KNOT, MIN_DISTINCT_FRACTION = 20, 0.8
MAX_FACTOR_SERIES = 8
CORRECTION_ROUNDS = 3
MAX_FIT_ROWS, MIN_FIT_SERIES = 500_000, 12


class CommonFactors(BaseModel, frozen=True):
    """The mean correlation between series, by channel and frequency band. It stores no value of any date."""

    half_widths: list[int]
    correlations: dict[int, list[float]]

    @classmethod
    def fit(cls, series: Series, schema: Schema) -> CommonFactors | None:
        """Return None if no numeric channel's series move together."""
        if len(series) < 2 or (length := np.median(series.lengths)) < MIN_LENGTH:
            return None
        fraction = max(MAX_FIT_ROWS / len(series.values), MIN_FIT_SERIES / len(series))
        if fraction < 1:  # a mean over pairs of series needs no more of them
            is_kept = np.random.default_rng(0).permutation(len(series)) < fraction * len(series)
            series = series.select_rows(is_kept[series.series_index])
        half_widths, correlations = [width for width in BAND_HALF_WIDTHS if 6 * width < length], {}
        for index, channel in enumerate(schema.channels):
            if channel.kind == "categorical" or np.isnan(series.values[:, index]).all():
                continue
            panel = _Panel(series, index)
            if np.mean(panel.series_counts > 1) >= MIN_SHARED_FRACTION:
                by_band = panel.compute_correlations(panel.split_bands(panel.values, half_widths))
                if by_band.max() > MIN_CORRELATION:
                    correlations[index] = by_band.tolist()
        return cls(half_widths=half_widths, correlations=correlations) if correlations else None

    def get_factor_series_count(self, sample: Series) -> int:
        """The number of extra series to draw, so that their time ranges cover the dates of `sample`."""
        is_aligned = not (np.ptp(sample.times[sample.first_rows]) or np.ptp(sample.times[sample.last_rows]))
        return 1 if is_aligned else MAX_FACTOR_SERIES

    def apply(self, sample: Series, factor_series: Series, schema: Schema) -> Series:
        """Return `sample` with the real correlations. `factor_series` is an independent sample of the same model."""
        values = sample.values.copy()
        for index, targets in self.correlations.items():
            if np.isfinite(values[:, index]).any() and np.isfinite(factor_series.values[:, index]).any():
                panel = _Panel(sample, index)
                if (
                    coupled := self._couple_panel(panel, _Panel(factor_series, index), np.array(targets))
                ) is not None:
                    values[panel.rows, index] = round_to_resolution(
                        coupled, schema.channels[index].resolution
                    )
        return replace(sample, values=values)

    def _couple_panel(self, panel: _Panel, factor_panel: _Panel, targets: Array) -> Array | None:
        values, bands = panel.values, panel.split_bands(panel.values, self.half_widths)
        correlations = panel.compute_correlations(bands)
        t_value = (targets - correlations).max() * np.sqrt(np.median(panel.series.lengths))
        if t_value < MIN_DEFICIT_T_VALUE or panel.series_counts.max() < 2:
            return None
        factor_bands = factor_panel.split_bands(factor_panel.values, self.half_widths)
        factors = factor_panel.interpolate(factor_bands, panel.dates)[:, panel.date_index]
        means, counts = panel.compute_date_means(bands), panel.series_counts
        # One series' power in a band is noisy, so scale its deviations to the power that the sample implies.
        deviations, factors = bands - means, factors - means
        is_covered = np.isfinite(factors[0]) & (counts > 1)
        power = deviations**2 @ (is_covered * (counts + 1) / (counts - 1).clip(min=1))
        factors *= np.sqrt((power + 1e-12) / (np.nan_to_num(factors) ** 2 @ is_covered + 1e-12))[:, None]
        # The fraction of each band's variance that stays specific to a series.
        specific_fractions = np.ones(len(bands))
        # Restoring each series' distribution changes the correlations a little, so the shares are corrected.
        for _ in range(CORRECTION_ROUNDS):
            specific_fractions = (
                specific_fractions * (1 - targets) / (1 - correlations).clip(min=1e-6)
            ).clip(0, 1)
            fractions = specific_fractions[:, None]
            loadings = (1 + np.sqrt(1 + (counts**2 - 1) * (1 - fractions))) / (counts + 1) * (fractions < 1)
            mixed = means + np.sqrt(fractions) * deviations + loadings * factors
            values = panel.match_distributions(np.where(np.isnan(mixed), bands, mixed).sum(0))
            correlations = panel.compute_correlations(panel.split_bands(values, self.half_widths))
        return values


class _Panel:
    """The R observed values of one channel, indexed by series and by date."""

    def __init__(self, series: Series, channel: int) -> None:
        self.rows = np.isfinite(series.values[:, channel])
        self.series = Series(series.values[:, [channel]], series.times, series.offsets).select_rows(self.rows)
        self.values = self.series.values[:, 0]
        self.dates, self.date_index, counts = np.unique(
            self.series.times, return_inverse=True, return_counts=True
        )
        self.series_counts = counts[self.date_index]

    def split_bands(self, values: Array, half_widths: list[int]) -> Array:
        """Return (B, R) components, from fast to slow, that sum to the `values` standardized by series."""
        index, rows = self.series.series_index, np.arange(len(values))
        values = values - (np.bincount(index, values) / self.series.lengths)[index]
        stds = np.sqrt(np.bincount(index, values**2) / self.series.lengths)
        smoothed = [values / (stds + 1e-9 * stds.max() + 1e-300)[index]]
        sums = np.r_[0, smoothed[0].cumsum()]
        for width in half_widths:
            starts = np.maximum(rows - width, self.series.offsets[index])
            ends = np.minimum(rows + width + 1, self.series.offsets[index + 1])
            smoothed.append((sums[ends] - sums[starts]) / (ends - starts))
        return -np.diff(smoothed, axis=0, append=0)

    def compute_date_means(self, bands: Array) -> Array:
        return (
            np.array([np.bincount(self.date_index, band)[self.date_index] for band in bands])
            / self.series_counts
        )

    def compute_correlations(self, bands: Array) -> Array:
        """Return the (B,) mean correlations between two series on one date."""
        others = self.compute_date_means(bands) * self.series_counts - bands
        products = bands * others / (self.series_counts - 1).clip(min=1)
        return products.sum(1) / (bands**2 @ (self.series_counts > 1) + 1e-12)

    def match_distributions(self, scores: Array) -> Array:
        """Map each series' (R,) `scores` monotonically to the distribution of its own values."""
        matched = np.empty(len(scores))
        for start, end in pairwise(self.series.offsets):
            order, values = start + np.argsort(scores[start:end]), np.sort(self.values[start:end])
            # Reordering keeps point masses exactly, but would give a smooth series irregular steps.
            if np.count_nonzero(np.diff(values)) >= MIN_DISTINCT_FRACTION * len(values):
                knots = np.linspace(0, len(values) - 1, 2 + len(values) // ROWS_PER_KNOT).astype(int)
                values = np.interp(scores[order], scores[order[knots]], values[knots])
            matched[order] = values
        return matched

    def interpolate(self, bands: Array, dates: Array) -> Array:
        """Return (B, dates) values of the longest series whose time range has each date, or NaN."""
        values = np.full((len(bands), len(dates)), np.nan)
        for index in np.argsort(self.series.lengths, kind="stable"):
            rows = slice(*self.series.offsets[index : index + 2])
            times = self.series.times[rows]
            covered = (times[0] <= dates) & (dates <= times[-1])
            values[:, covered] = [np.interp(dates[covered], times, band[rows]) for band in bands]
        return values

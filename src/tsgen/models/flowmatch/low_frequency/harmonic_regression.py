"""Trend and seasonality, as a linear model on harmonics of the time."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.data.time_units import DAY, WEEK, YEAR
from tsgen.models.array_tree import ArraySerializable
from tsgen.privacy.thresholds import compute_shared_range, get_min_group_size, is_cohort
from tsgen.stats.periods import find_spectral_periods

UNDATED_HARMONICS = 8
# Harmonics of a longer period and of the shortest, whose products are interaction terms.
INTERACTION_HARMONICS = (
    3,
    5,
)
ROWS_PER_TERM, MAX_TREND_COSINES = 10, 24
CHUNK_ROWS, CACHED_CHUNKS = 50_000, 6
MAX_SPECTRUM_ROWS, MAX_SPECTRUM_CHANNELS = 50_000, 16


class HarmonicBasis(ArraySerializable, frozen=True):
    is_dated: bool
    start: float
    end: float
    periods: list[tuple[float, int]]  # (period, harmonic count), shortest first
    has_interactions: bool
    # Cosine terms in the trend; a common nonlinear trend is identifiable only from many series.
    trend_term_count: int

    @classmethod
    def fit(cls, series: Series, scores: Array, window: int) -> HarmonicBasis:
        row_times = series.times if series.wall_clock is None else series.wall_clock
        start, end = compute_shared_range(row_times, series.series_index, get_min_group_size(len(series)))
        intervals = np.diff(row_times)
        step, span = np.median(intervals[intervals > 0]) if (intervals > 0).any() else np.inf, end - start
        if series.wall_clock is None:
            longest = scores[series.series_index == series.lengths.argmax()]
            values = np.nan_to_num(longest[:MAX_SPECTRUM_ROWS, :MAX_SPECTRUM_CHANNELS])
            harmonic_counts = {
                rows * step: UNDATED_HARMONICS for rows in find_spectral_periods(values, UNDATED_HARMONICS)
            }
        else:
            # More harmonics would memorize the residuals of a single year.
            harmonics = {DAY: 16, WEEK: 3, YEAR: int(np.clip(3 * span / YEAR, 6, 12))}
            harmonic_counts = {
                period: count
                for period, count in harmonics.items()
                if span >= (0.9 if period == YEAR else 3) * period
            }
        max_harmonics = len(row_times) // (4 * ROWS_PER_TERM)
        # A month may be a little longer than a twelfth of the year.
        periods = [
            (period, min(count, int(0.52 * period / step), max(2, 2 * max_harmonics)))
            for period, count in sorted(harmonic_counts.items())
        ]
        return cls(
            is_dated=series.wall_clock is not None,
            start=start,
            end=end,
            periods=[(period, count) for period, count in periods if count],
            trend_term_count=int(min(MAX_TREND_COSINES, 2 * span / step / window)) * (is_cohort(len(series))),
            has_interactions=max_harmonics > 4 * INTERACTION_HARMONICS[0] * INTERACTION_HARMONICS[1],
        )

    def get_times(self, series: Series) -> Array:
        return series.wall_clock if self.is_dated and series.wall_clock is not None else series.times

    def compute_terms(self, row_times: Array) -> Array:
        """Return (R, K) terms. The trend is reflected outside the training range, preserving mean and variance."""
        trend = 1 - np.abs((row_times - self.start) / (self.end - self.start + 1e-9) % 2 - 1)
        trend_cosines = _compute_harmonics(trend / 2, self.trend_term_count)[::2]
        waves = [_compute_harmonics(row_times / period % 1, count) for period, count in self.periods]
        terms = [
            np.ones(len(row_times)),
            2 * trend - 1,
            *trend_cosines,
            *(wave for period_waves in waves for wave in period_waves),
        ]
        for longer in waves[1:] if self.has_interactions else []:
            terms += [
                2**0.5 * a * b
                for a, b in product(
                    longer[: 2 * INTERACTION_HARMONICS[0]], waves[0][: 2 * INTERACTION_HARMONICS[1]]
                )
            ]
        return np.array(terms, np.float32).T


class HarmonicRegression:
    """Regression on a basis at fixed times. Rows with the same time, as in panel data, share their terms."""

    def __init__(self, basis: HarmonicBasis, row_times: Array) -> None:
        times, self.time_index = np.unique(row_times, return_inverse=True)
        self.row_times = row_times
        self.iter_chunks = [slice(index, index + CHUNK_ROWS) for index in range(0, len(times), CHUNK_ROWS)]
        # Recompute the terms of a very long series on demand, to bound memory use.
        self._get_chunk_terms = lru_cache(CACHED_CHUNKS)(
            lambda index: basis.compute_terms(times[self.iter_chunks[index]])
        )
        counts = np.bincount(self.time_index).astype(np.float32)
        self.gram = np.sum(
            [terms.T * counts[chunk] @ terms for chunk, terms in self._iter_term_chunks()], 0, float
        )

    def _iter_term_chunks(self) -> Iterator[tuple[slice, Array]]:
        return ((chunk, self._get_chunk_terms(index)) for index, chunk in enumerate(self.iter_chunks))

    def fit_weights(self, values: Array, ridge: float) -> Array:
        """Return (K, C) weights for (R, C) values with gaps. `ridge` is a count of zero-valued pseudo-rows."""
        gram, missing = self.gram + np.diag(ridge + 1e-4 * self.gram.diagonal()), np.isnan(values)
        sums = self._sum_by_time(np.nan_to_num(values))
        moments = np.sum([terms.T @ sums[chunk] for chunk, terms in self._iter_term_chunks()], 0, float)
        if not missing.any():
            return np.linalg.solve(gram, moments)
        grams, missing_counts = np.tile(gram, (values.shape[1], 1, 1)), self._sum_by_time(missing)
        for chunk, terms in self._iter_term_chunks():
            for channel_gram, counts in zip(grams, missing_counts[chunk].T, strict=True):
                channel_gram -= terms[counts > 0].T * counts[counts > 0] @ terms[counts > 0]
        return np.linalg.solve(grams, moments.T[..., None])[..., 0].T

    def predict(self, weights: Array) -> Array:
        predictions = np.concatenate(
            [terms @ weights.astype(np.float32) for _, terms in self._iter_term_chunks()]
        )
        return predictions[self.time_index].astype(float)

    def _sum_by_time(self, values: Array) -> Array:
        return np.array([np.bincount(self.time_index, column) for column in values.T], np.float32).T


def _compute_harmonics(phases: Array, count: int) -> list[Array]:
    angles = (2 * np.pi * phases).astype(np.float32)
    return [wave(harmonic * angles) for harmonic in range(1, count + 1) for wave in (np.cos, np.sin)]

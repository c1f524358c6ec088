"""Period detection. Each estimator suits a different input and returns at most `MAX_PERIODS`.

- `find_lag_periods`: integer numbers of rows, pooled over many series with gaps.
- `find_spectral_periods`: fractional numbers of rows, precise enough to extrapolate one long series.
- `select_candidate_periods`: a choice among known periods, at irregular times.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tsgen.data.ragged import RaggedLayout
from tsgen.data.series import Array
from tsgen.stats.autocorrelation import estimate_change_autocorrelation

MAX_PERIODS = 2
MAX_LAG = 12_000
# The noise of single steps masks a long period, so changes over longer spans are tried too.
SPANS = 1, 6, 36
MIN_PEAK_RATIO = 40  # to the median power around the peak; noise reaches about 15
MIN_CANDIDATE_RATIO = 10  # to the power at neighbouring frequencies


def find_lag_periods(values: Array, observed: Array, layout: RaggedLayout, time_index: Array) -> list[int]:
    """The shortest period, if any, and perhaps a multiple of it. See `estimate_change_autocorrelation`."""
    autocorrelate = partial(estimate_change_autocorrelation, values, observed, layout, time_index)
    max_lag = min(int(np.median(layout.lengths[layout.series_index]) / 2.5), MAX_LAG)
    for span in (span for span in SPANS if 6 * span <= max_lag):
        correlations, errors = autocorrelate(span, max_lag * 3 // 2 + 2)
        lags = np.arange(3 * span, max_lag + 1)
        sums = correlations.cumsum(1)
        baseline = (sums[:, lags + lags // 2] - sums[:, lags - lags // 2 - 1]) / (lags // 2 * 2 + 1)
        peaks = np.minimum(correlations[:, lags], correlations[:, lags] - baseline)
        strength = _pool_channels(peaks - 3.5 * errors[:, lags])
        if strength.max() < 0.02:
            continue
        first = lags[np.argmax(strength > 0.4 * strength.max())]
        near = (lags >= first) & (lags <= 1.4 * first)
        # The multiples of a broad peak locate it more precisely.
        pooled, candidates = _pool_channels(correlations), lags[near][np.argsort(-strength[near])[: 4 * span]]
        multiples = np.arange(1, np.clip(max_lag // candidates.max(), 1, 8) + 1)
        period = int(candidates[pooled[candidates[:, None] * multiples].sum(1).argmax()])
        return [period, *_find_multiple(autocorrelate, period, max_lag)]
    return []


def _find_multiple(autocorrelate: Callable[..., tuple[Array, Array]], period: int, max_lag: int) -> list[int]:
    """A multiple of `period` at which the changes over a period correlate more than at the adjacent multiples."""
    counts = np.arange(2, min(max_lag // period, 53) + 1)
    if len(counts) < 2:
        return []
    correlations, errors = (
        part[:, ::period] for part in autocorrelate(period, (int(counts[-1]) + 1) * period + 1)
    )
    adjacent = np.maximum(correlations[:, counts - 1], correlations[:, counts + 1]).clip(0)
    strength = _pool_channels(correlations[:, counts] - adjacent - 2.5 * errors[:, counts])
    return [int(counts[np.argmax(strength > 0.5 * strength.max())] * period)] if strength.max() > 0.01 else []


def _pool_channels(strengths: Array) -> Array:
    return np.sqrt((strengths.clip(0) ** 2).mean(0))


def find_spectral_periods(values: Array, harmonic_count: int) -> list[float]:
    """The periods, in rows, of sharp peaks in the periodogram of complete (R, C) `values`, without their harmonics."""
    from scipy.fft import rfft  # the other estimators' callers do not need these slow imports
    from scipy.ndimage import median_filter

    rows, padding = len(values), 16
    power = np.abs(rfft((values - values.mean(0)) * np.hanning(rows)[:, None], padding * rows, axis=0)) ** 2
    floor = median_filter(power[::padding], (21, 1), mode="mirror").repeat(padding, 0)[: len(power)]
    ratios, cycles = (power / (floor + 1e-9 * power.max() + 1e-30)).max(1), np.arange(len(power)) / padding
    periods: list[float] = []
    while len(periods) < MAX_PERIODS and (peaks := (ratios > MIN_PEAK_RATIO) & (cycles >= 6)).any():
        near = np.abs(cycles - cycles[peaks.argmax()] - 1) <= 2
        frequency = cycles[np.where(near, power.sum(1), 0).argmax()]
        period, harmonics = rows / frequency, np.rint(cycles / frequency).clip(1, harmonic_count)
        periods.append(round(period) if abs(period - round(period)) < 0.2 * period**2 / rows else period)
        ratios[near | (np.abs(cycles / frequency - harmonics) * frequency < 4)] = 0
    return periods


def select_candidate_periods(times: Array, values: Array, candidates: Array, duration: float) -> list[float]:
    """The `candidates` with most power in any column of (R, C) `values`, at (R,) `times` within `duration`."""
    values, ratios = (values - values.mean(0)) / (values.std(0) + 1e-9), {}
    for period in candidates[(candidates > 2) & (candidates <= duration / 2)]:
        # A trend or a schedule has power at the neighbouring frequencies as well.
        frequencies = 1 / period + np.array([0, -2, -1.5, 1.5, 2]) / duration
        waves = np.exp(2j * np.pi * frequencies[:, None] * times)
        power = np.abs((waves - waves.mean(1, keepdims=True)) @ values) ** 2 / len(times)
        ratios[period] = (power[0] / (1 + power[1:].mean(0))).max()
    return [p for p in sorted(ratios, key=lambda p: -ratios[p]) if ratios[p] > MIN_CANDIDATE_RATIO][
        :MAX_PERIODS
    ]

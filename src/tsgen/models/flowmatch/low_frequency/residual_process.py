"""Seasonal residuals with periods longer than a window: a Gaussian process with the data's spectrum."""

from itertools import pairwise

import numpy as np
from scipy.fft import dct, idct

from tsgen.data.series import Array, Series
from tsgen.models.array_tree import ArraySerializable, SerializableArray

BAND_RATIO, MIN_COSINES_PER_BAND = 1.4, 4


class ResidualGaussianProcess(ArraySerializable, frozen=True):
    """Stores one cross-channel covariance per frequency band, and no phase."""

    edges: SerializableArray  # (B + 1,) in cycles per row; the last is 1 / window
    factors: SerializableArray  # (B, C, C), square roots of the covariances
    max_row_count: int  # of the longest training series

    @classmethod
    def fit(cls, anomalies: list[Array], window: int) -> ResidualGaussianProcess:
        """Fit to each series' complete (T, C) anomalies."""
        row_count = max(map(len, anomalies))
        cuts = [2 * row_count / window]
        while (lower := min(cuts[-1] / BAND_RATIO, cuts[-1] - MIN_COSINES_PER_BAND)) > MIN_COSINES_PER_BAND:
            cuts.append(lower)
        edges = np.array([0, *cuts[::-1]]) / (2 * row_count)
        frequencies = np.concatenate([_compute_dct_frequencies(len(array))[1:] for array in anomalies])
        cosines = np.concatenate([dct(array, axis=0, norm="ortho")[1:] for array in anomalies])
        factors = []
        for low, high in pairwise(edges):
            band = cosines[(low <= frequencies) & (frequencies < high)]
            eigenvalues, eigenvectors = np.linalg.eigh(band.T @ band / max(1, len(band)))
            factors.append(eigenvectors * np.sqrt(eigenvalues.clip(min=0)) @ eigenvectors.T)
        return cls(edges=edges, factors=np.array(factors, np.float32), max_row_count=row_count)

    def sample(self, row_count: int, rng: np.random.Generator) -> Array:
        """Return (row_count, C) values. Each band is rescaled to its training power, to match the variance."""
        bands = self.edges.searchsorted(_compute_dct_frequencies(row_count), "right") - 1
        cosines = np.zeros((row_count, self.factors.shape[1]))
        bands[0] = -1
        for band, factor in enumerate(self.factors):
            samples = rng.standard_normal(((bands == band).sum(), len(factor))) @ factor
            if len(samples) >= MIN_COSINES_PER_BAND:
                samples *= np.sqrt((factor**2).sum(0) / ((samples**2).mean(0) + 1e-30))
            cosines[bands == band] = samples
        # The mean of a short sample carries the variance of all the frequencies too low for it to resolve.
        widths = np.diff(
            self.edges.clip(
                1 / (4 * self.max_row_count), max(1 / (4 * row_count), 1 / (4 * self.max_row_count))
            )
        )
        noise = rng.standard_normal(self.factors.shape[:2]) * np.sqrt(2 * row_count * widths)[:, None]
        cosines[0] = np.einsum("bc,bcd->d", noise, self.factors)
        return idct(cosines, axis=0, norm="ortho")


def apply_low_pass_filter(values: Array, series: Series, window: int) -> Array:
    """Keep the components of the series' (R, C) values whose periods are longer than `window` rows."""
    cosines = (dct(part, axis=0) for part in np.split(values, series.offsets[1:-1]))
    return np.concatenate(
        [
            idct(array * (_compute_dct_frequencies(len(array)) < 1 / window)[:, None], axis=0)
            for array in cosines
        ]
    )


def _compute_dct_frequencies(row_count: int) -> Array:
    return np.arange(row_count) / (2 * row_count)

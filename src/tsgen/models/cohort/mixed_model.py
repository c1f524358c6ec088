"""A Gibbs sampler for the linear mixed model of one variable.

For series i at time t, with the time basis h, static features x and time-varying predictors g:

    z = h(t)' (B x_i + u_i) + g_it' c + e_it,    u_i ~ N(0, P),    e_it ~ N(0, s)

P is unstructured. On a visit schedule h is the visit's indicator and s vanishes, which gives the multivariate
normal model of Schafer (1997). B and c are drawn with u integrated out, so that the chain mixes in a few steps.
An ordinal variable has a latent z, as in Albert and Chib (1993).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr, ndtri

from tsgen.data.series import Array
from tsgen.models.cohort.time_basis import Cells, sum_kronecker_products

PRIOR_VARIANCE = 4.0  # of an unshrunk coefficient, in standard units: weak, but finite under separation
SCHEDULE_NOISE_VARIANCE = 1e-5


@dataclass(frozen=True)
class ParameterDraw:
    curves: Array  # (N, K) B x + u
    mean_curves: Array  # (N, K) the expectation of `curves`, given B, c, P and s
    slopes: Array  # c
    noise_variance: float


class MixedModel:
    def __init__(
        self, cells: Cells, scores: Array, bounds: tuple[Array, Array] | None, is_schedule: bool
    ) -> None:
        """`scores` are the observed z, or with `bounds` the starting values of a latent z."""
        self.cells, self.scores, self.bounds, self.is_schedule = cells, scores.copy(), bounds, is_schedule
        series_count, knot_count = cells.series_count, cells.basis.shape[1]
        # Series with the same observed visits share one matrix inversion.
        grams = cells.sum_by_series(cells.basis).reshape(series_count, -1)
        grams, self.pattern_index = np.unique(grams, axis=0, return_inverse=True)
        self.grams = grams.reshape(-1, knot_count, knot_count)
        self.has_cells = np.bincount(cells.series_index, minlength=series_count) > 0
        self.visit_cells = [np.flatnonzero(column) for column in cells.basis.T] if is_schedule else []

        knot_distances = abs(np.subtract.outer(*[np.arange(knot_count)] * 2))
        self.knot_precision = np.linalg.inv(PRIOR_VARIANCE * (1 + 0.7**knot_distances))
        variance, correlation = _estimate_moments(cells, scores)
        self.covariance = correlation * (1 + 0.8**knot_distances) / 2 + (1 - correlation) * np.eye(knot_count)
        self.covariance *= variance if bounds is None else 1.0
        # A latent or noisy z does not identify P, so its inverse Wishart prior must be proper.
        self.prior_degrees = 1 if is_schedule and bounds is None else knot_count + 2
        self.prior_scatter = self.covariance.copy()
        self.prior_noise_variance = variance * (1 - correlation)
        self.noise_variance = SCHEDULE_NOISE_VARIANCE * variance if is_schedule else self.prior_noise_variance
        self.ridge_variance = 0.05

    def step(
        self, statics: Array, predictors: Array, unshrunk_count: int, rng: np.random.Generator
    ) -> ParameterDraw:
        """Advance the chain. `statics` is (N, S) and `predictors` is (cells, Q).

        The predictors after the first `unshrunk_count` share a prior variance, which is drawn too.
        """
        cells, noise_variance = self.cells, self.noise_variance
        precision = np.linalg.inv(self.covariance)
        pattern_covariances = np.linalg.inv(self.grams / noise_variance + precision)
        gains = pattern_covariances[self.pattern_index] / noise_variance
        fixed_curves, slopes = self._draw_coefficients(
            statics, predictors, unshrunk_count, precision, gains, rng
        )
        offsets = predictors @ slopes
        means = offsets + cells.evaluate(fixed_curves)
        effects = np.matvec(gains, cells.sum_by_series(self.scores - means))
        if self.bounds is not None and self.is_schedule:
            self._draw_latent_scores_by_visit(self.bounds, means, effects, gains, rng)
        mean_curves = fixed_curves + effects
        factors = np.linalg.cholesky(pattern_covariances)[self.pattern_index]
        effects += np.matvec(factors, rng.standard_normal(effects.shape))
        self._draw_covariance(effects[self.has_cells], rng)
        if not self.is_schedule:
            means += cells.evaluate(effects)
            if self.bounds is not None:
                self.scores = _draw_truncated_normal(means, np.sqrt(noise_variance), *self.bounds, rng)
            squared_error = ((self.scores - means) ** 2).sum() + 2 * self.prior_noise_variance
            self.noise_variance = squared_error / rng.chisquare(len(means) + 2)
        shrunk = slopes[unshrunk_count:]
        self.ridge_variance = (shrunk @ shrunk + 0.02) / rng.chisquare(len(shrunk) + 2)
        return ParameterDraw(fixed_curves + effects, mean_curves, slopes, noise_variance)

    def _draw_coefficients(
        self,
        statics: Array,
        predictors: Array,
        unshrunk_count: int,
        precision: Array,
        gains: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Draw B and c by generalized least squares, with Woodbury's identity. Return (N, K) B x, and c."""
        (series_count, static_count), knot_count = statics.shape, len(precision)
        size = static_count * knot_count
        columns = np.column_stack([predictors, self.scores])
        sums = self.cells.sum_by_series(columns)
        smoothed = gains @ sums
        # The cross products of [x (x) h, g, z] under the inverse of the marginal covariance.
        products = np.empty((size + columns.shape[1],) * 2)
        weights = precision @ gains @ self.grams[self.pattern_index]
        products[:size, :size] = sum_kronecker_products(statics, weights, self.knot_precision)
        crossed = (statics.T @ smoothed.reshape(series_count, -1)).reshape(static_count, knot_count, -1)
        products[:size, size:] = (precision @ crossed).reshape(size, -1)
        products[size:, :size] = products[:size, size:].T
        explained = sums.reshape(-1, columns.shape[1]).T @ smoothed.reshape(-1, columns.shape[1])
        prior_variances = np.where(
            np.arange(columns.shape[1]) < unshrunk_count, PRIOR_VARIANCE, self.ridge_variance
        )
        products[size:, size:] = (columns.T @ columns - explained) / self.noise_variance + np.diag(
            1 / prior_variances
        )
        factor = np.linalg.cholesky(products[:-1, :-1])
        whitened = solve_triangular(factor, products[:-1, -1], lower=True, check_finite=False)
        whitened += rng.standard_normal(len(whitened))
        coefficients = solve_triangular(factor, whitened, lower=True, trans="T", check_finite=False)
        return statics @ coefficients[:size].reshape(static_count, knot_count), coefficients[size:]

    def _draw_latent_scores_by_visit(
        self,
        bounds: tuple[Array, Array],
        means: Array,
        effects: Array,
        gains: Array,
        rng: np.random.Generator,
    ) -> None:
        """Draw each visit's z given the other visits, and update the expected `effects` in place."""
        for visit, indices in enumerate(self.visit_cells):
            series_index, scores = self.cells.series_index[indices], self.scores[indices]
            gain = gains[series_index, visit]
            remainder = 1 - gain[:, visit]
            center = scores - (scores - means[indices] - effects[series_index, visit]) / remainder
            scale = np.sqrt(self.noise_variance / remainder)
            self.scores[indices] = _draw_truncated_normal(
                center, scale, bounds[0][indices], bounds[1][indices], rng
            )
            effects[series_index] += gain * (self.scores[indices] - scores)[:, None]

    def _draw_covariance(self, effects: Array, rng: np.random.Generator) -> None:
        """Draw P from its inverse Wishart posterior, by Bartlett's decomposition."""
        knot_count = effects.shape[1]
        bartlett = np.tril(rng.standard_normal((knot_count, knot_count)), -1)
        bartlett += np.diag(np.sqrt(rng.chisquare(self.prior_degrees + len(effects) - np.arange(knot_count))))
        root = np.linalg.solve(bartlett, np.linalg.cholesky(self.prior_scatter + effects.T @ effects).T)
        self.covariance = root.T @ root


def _estimate_moments(cells: Cells, scores: Array) -> tuple[float, float]:
    """Return the variance about the mean curve, and the correlation of a series' consecutive cells."""
    residuals = scores - cells.basis @ np.linalg.lstsq(cells.basis, scores)[0]
    variance = max(residuals.var(), 1e-4)
    steps = np.diff(residuals)[np.diff(cells.series_index) == 0]
    correlation = 1 - (steps**2).mean() / (2 * variance) if len(steps) else 0.0
    return variance, float(np.clip(correlation, 0, 0.999))


def _draw_truncated_normal(
    center: Array, scale: Array | float, low: Array, high: Array, rng: np.random.Generator
) -> Array:
    # Reflect into the lower tail, where the distribution function keeps its precision.
    signed_scale = np.where(low > center, -scale, scale)
    start, stop = ndtr((low - center) / signed_scale), ndtr((high - center) / signed_scale)
    levels = (start + rng.random(len(center)) * (stop - start)).clip(1e-300, 1 - 1e-16)
    return (center + signed_scale * ndtri(levels)).clip(low, high)

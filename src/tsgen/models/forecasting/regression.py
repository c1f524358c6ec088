"""Direct multi-step forecasts of one channel: a median regression for each of a few lead times.

Each regression is shrunk towards the mean of the best simple forecasts. The shrinkage, the quantiles of the
errors and the reported errors come from cross-validation over blocks of time.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tsgen.data.series import Array
from tsgen.models.forecasting.features import ForecastFeatures
from tsgen.models.stacked.regular_grid import RegularGrid

SCORES = np.linspace(-2.8, 2.8, 57)  # the normal scores at which the quantiles of the errors are stored
QUANTILE_LEVELS = np.array([NormalDist().cdf(score) for score in SCORES])
PENALTIES = np.array([1e4, 3, 0.3, 0.03, 0.003])
PENALTY_STANDARD_ERRORS = 1.0  # by which a weaker penalty must win
LAST_VALUE_STANDARD_ERRORS = 2.0  # by which the simple forecasts must beat the last value
MAX_EXAMPLES, MIN_EXAMPLES, FOLD_COUNT = 2500, 4, 4
RECENT_FRACTION, MIN_RECENT_FORECASTS = 0.25, 30
# Cross-validated errors are optimistic: the same rows select the model, and folds also train on later rows.
WIDTH_FACTOR = 1.05
ESTIMATION_PENALTY = 2  # the median and the spread are estimates, which widens an interval by about 2 / n
FORECAST_TOLERANCE = 1.03  # a simple forecast is averaged only if its loss is this close to the best
BEST_FORECAST_COUNT, SMOOTHING = 3, 0.15


@dataclass(frozen=True)
class LeadFit:
    """The regression for the leads near `lead`."""

    lead: int
    best_forecasts: Array
    coefficients: Array  # (F,)
    origins: Array  # (M,) of the training examples
    leads: Array
    errors: Array  # (M,) out of fold, in multiples of the scale at the origin
    independent_count: float  # the effective sample size of `errors`


class ChannelForecaster:
    def __init__(
        self,
        grid: RegularGrid,
        values: Array,
        spreads: Array,
        periods: list[int],
        horizon: int,
        rng: np.random.Generator,
    ) -> None:
        self.grid, self.values, self.features = grid, values, ForecastFeatures(grid, values, spreads, periods)
        leads = np.unique(np.geomspace(1, horizon, int(np.log2(horizon) + 1.5)).round().astype(int))
        self.fits = [fit for lead in leads if (fit := self._fit_lead(int(lead), horizon, rng))]
        self.leads = np.array([fit.lead for fit in self.fits] or [1])
        self.error_scales = self._select_error_scales()
        self.quantiles = np.array([self._compute_error_quantiles(fit) for fit in self.fits] or [1.8 * SCORES])

    @property
    def held_out_error(self) -> float:
        return sum(float(np.abs(fit.errors * self.features.scales[fit.origins]).mean()) for fit in self.fits)

    def predict(self, origins: Array, leads: Array) -> Array:
        """Return the medians. Between two fitted leads, their forecasts are interpolated."""
        design, forecasts = self.features.compute_design(origins, leads, self.leads[-1])
        medians = self.features.last_values[origins]
        for fit, weights in zip(self.fits, self._compute_lead_weights(leads).T, strict=False):
            medians += weights * (forecasts[:, fit.best_forecasts].mean(1) + design @ fit.coefficients)
        return medians

    def compute_error_table(self, origins: Array, leads: Array) -> Array:
        """Return the (M, quantile levels) errors. Beyond the fitted leads they grow as in a random walk."""
        scales = self.error_scales[origins] * np.sqrt(leads / self.leads[-1]).clip(min=1)
        return self._compute_lead_weights(leads) @ self.quantiles * scales[:, None]

    def _compute_lead_weights(self, leads: Array) -> Array:
        return np.array(
            [np.interp(np.sqrt(leads), np.sqrt(self.leads), unit) for unit in np.eye(len(self.leads))]
        ).T

    def _rescale_errors(self, fit: LeadFit, scales: Array) -> Array:
        return fit.errors * self.features.scales[fit.origins] / scales[fit.origins]

    def _select_error_scales(self) -> Array:
        """Choose between the recent and the long-run variability, by the Laplace likelihood of the errors."""
        recent, long_run = self.features.scales, self.features.long_run_scales

        def compute_loss(scales: Array) -> float:
            return sum(
                np.log(np.abs(self._rescale_errors(fit, scales)).mean() + 1e-300)
                + np.log(scales[fit.origins]).mean()
                for fit in self.fits
            )

        return min(recent, np.sqrt(recent * long_run), long_run, key=compute_loss)

    def _compute_error_quantiles(self, fit: LeadFit) -> Array:
        """Recent errors weigh more, as long as enough of them are independent."""
        times = self.grid.times[fit.origins]
        memory = max(RECENT_FRACTION, MIN_RECENT_FORECASTS / fit.independent_count) * (np.ptp(times) + 1)
        errors, weights = self._rescale_errors(fit, self.error_scales), np.exp((times - times[-1]) / memory)
        quantiles = np.quantile(errors, QUANTILE_LEVELS, weights=weights, method="inverted_cdf")
        inflation = WIDTH_FACTOR * (1 + ESTIMATION_PENALTY / fit.independent_count)
        return (quantiles - quantiles[len(SCORES) // 2]) * inflation

    def _fit_lead(self, lead: int, horizon: int, rng: np.random.Generator) -> LeadFit | None:
        grid, features, values = self.grid, self.features, self.values
        origins = np.flatnonzero(np.isfinite(values))
        leads = rng.integers(np.ceil(lead / 1.45), min(lead * 1.45, horizon), len(origins), endpoint=True)
        is_valid = (leads <= grid.remaining_rows[origins]) & np.isfinite(
            values.take(origins + leads, mode="clip")
        )
        # Before a series has a whole period, the features differ from those of a real forecast.
        positions = grid.row_positions[origins]
        is_valid &= positions >= min(max(features.periods, default=2), np.median(positions) / 2)
        if (example_count := is_valid.sum()) < MIN_EXAMPLES:
            return None
        series_count = example_count / np.count_nonzero(np.bincount(grid.time_ids[origins[is_valid]]))
        selected = rng.permutation(np.flatnonzero(is_valid))[:MAX_EXAMPLES]
        selected = selected[np.argsort(grid.times[origins[selected]], kind="stable")]
        origins, leads = origins[selected], leads[selected]
        scales = features.scales[origins]
        design, forecasts = features.compute_design(origins, leads, np.inf)
        for part in design, forecasts:
            part /= scales.astype(np.float32)[:, None]
        targets = ((values[origins + leads] - values[origins]) / scales).astype(np.float32)
        losses = np.abs(forecasts - targets[:, None]).mean(0)
        losses[0] /= FORECAST_TOLERANCE**2  # prefer the last value, which is best for a random walk
        best = np.argsort(losses, kind="stable")[:BEST_FORECAST_COUNT]
        best = best[losses[best] <= FORECAST_TOLERANCE * losses.min()]
        simple_errors = np.stack([targets, targets - forecasts[:, best].mean(1)])
        if _select_simplest_model(simple_errors, LAST_VALUE_STANDARD_ERRORS) == 0:
            best = np.array([0])
        targets -= forecasts[:, best].mean(1)
        coefficients, errors = _fit_median_regressions(design.T, targets)
        index = _select_simplest_model(errors, PENALTY_STANDARD_ERRORS)
        # Errors are correlated where targets overlap, and between series at the same time.
        design_effect = _estimate_design_effect(errors[index], grid.times[origins], series_count)
        independent_count = example_count / lead / design_effect + 1
        return LeadFit(lead, best, coefficients[index], origins, leads, errors[index], independent_count)


def _estimate_design_effect(errors: Array, times: Array, series_count: float) -> float:
    """Return Kish's design effect of `series_count` series, from the correlation of the signs of simultaneous errors."""
    _, time_indices, counts = np.unique(times, return_inverse=True, return_counts=True)
    signs = np.sign(errors - np.median(errors))
    pair_sum = (np.bincount(time_indices, signs) ** 2).sum() - (signs**2).sum()
    correlation = max(pair_sum, 0) / max((counts * (counts - 1)).sum(), 1)
    return float(1 + (series_count - 1) * correlation)


def _select_simplest_model(errors: Array, standard_errors: float) -> int:
    """Return the first row of `errors` whose loss is within `standard_errors` of the best, over blocks of time."""
    bounds = np.unique(np.arange(2 * FOLD_COUNT + 1) * errors.shape[1] // (2 * FOLD_COUNT))
    losses = (np.add.reduceat(np.abs(errors), bounds[:-1], 1) / np.diff(bounds)).T
    excess = losses - losses[:, [losses.mean(0).argmin()]]
    return int(np.argmax(excess.mean(0) <= standard_errors * excess.std(0, ddof=1) / np.sqrt(len(losses))))


def _fit_median_regressions(regressors: Array, targets: Array) -> tuple[Array, Array]:
    """Return the (P, F) coefficients of (F, M) `regressors` for each penalty, and the (P, M) out-of-fold errors.

    Two steps of iteratively reweighted least squares. A fold's weights ignore its targets, which would otherwise leak.
    """
    smoothing = SMOOTHING * np.abs(targets).mean() + 1e-12
    columns = np.vstack([regressors, targets])

    def compute_gram(columns: Array, errors: Array) -> Array:
        weighted = columns / np.sqrt(np.maximum(np.abs(errors), smoothing))
        return (weighted @ weighted.T).astype(float)

    def solve_ridge(gram: Array, penalties: Array) -> Array:
        diagonal = gram.diagonal()[:-1]
        ridge = penalties[:, None, None] * np.diag(diagonal + 0.01 * diagonal.mean() + 1e-12)
        return np.linalg.solve(gram[:-1, :-1] + ridge, gram[:-1, -1:])[..., 0].astype(np.float32)

    blocks = [np.ascontiguousarray(block) for block in np.array_split(columns, FOLD_COUNT, 1)]
    first_grams = [compute_gram(block, block[-1]) for block in blocks]

    def fit_without(held_out: int | None) -> Array:
        folds = [fold for fold in range(FOLD_COUNT) if fold != held_out]
        (first,) = solve_ridge(sum(first_grams[fold] for fold in folds), PENALTIES[-2:-1])
        grams = (compute_gram(blocks[fold], blocks[fold][-1] - first @ blocks[fold][:-1]) for fold in folds)
        return solve_ridge(sum(grams), PENALTIES)

    errors = [block[-1] - fit_without(fold) @ block[:-1] for fold, block in enumerate(blocks)]
    return fit_without(None), np.hstack(errors, dtype=float)

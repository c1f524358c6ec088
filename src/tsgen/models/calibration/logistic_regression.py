"""Logistic regressions of the binary variables, whose coefficients depend on more than the second moments."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from tsgen.data.series import Array
from tsgen.models.calibration.design import Design
from tsgen.models.calibration.variables import MINOR_PRIORITY, CalibrationVariable

MAX_OUTCOMES, MAX_COVARIATES, EVENTS_PER_COVARIATE = 8, 6, 10
MIN_T_VALUE = 2.5
RIDGE = 0.5  # keeps the weights finite where a covariate separates the outcomes
MAX_ROWS, NEWTON_STEPS = 10_000, 6


class LogisticRegression(BaseModel, frozen=True):
    outcome: int
    covariates: list[int]  # the first is the constant
    weights: list[float]
    targets: list[float] = []  # the real means of the scores, which the ridge moves off 0

    def compute_scores(self, values: Array) -> Array:
        """Return the (U, covariates) terms of the likelihood equations; NaN where the outcome is missing."""
        x = np.nan_to_num(values[:, self.covariates])
        return x * (np.heaviside(values[:, self.outcome], 0) - expit(x @ self.weights))[:, None]

    def compute_residuals(self, values: Array) -> Array:
        return np.nan_to_num(self.compute_scores(values) - self.targets).astype(np.float32)


def fit_logistic_regressions(
    design: Design, variables: Sequence[CalibrationVariable]
) -> Iterator[LogisticRegression]:
    """Model each binary variable that varies within series. `design` is that of the pooled rows."""
    columns = np.array([-1, *(variable.column for variable in variables)])
    values = design.values[:: 1 + len(design.values) // MAX_ROWS, : len(columns)].astype(float)
    is_candidate = design.priorities[: len(columns)] > MINOR_PRIORITY
    outcomes = [
        index
        for index, v in enumerate(variables, 1)
        if v.is_binary and not v.is_static and is_candidate[index]
    ]
    for outcome in outcomes[:MAX_OUTCOMES]:
        observed = np.nan_to_num(values[np.isfinite(values[:, outcome])])
        is_other = is_candidate & (columns != columns[outcome])
        covariates, weights = select_covariates(observed, observed[:, outcome] > 0, is_other, columns)
        regression = LogisticRegression(outcome=outcome, covariates=covariates, weights=weights.tolist())
        if len(covariates) > 1:
            targets = np.nanmean(regression.compute_scores(design.values), 0)
            yield regression.model_copy(update={"targets": targets.tolist()})


def select_covariates(
    values: Array, events: Array, is_candidate: Array, columns: Array, exposures: Array | None = None
) -> tuple[list[int], Array]:
    """Forward selection by Rao's score test, with at most one variable from each of `columns`.

    Return the covariates and weights of a logistic regression, or with `exposures` of a Poisson regression.
    """
    covariates, weights = [0], np.zeros(1)
    max_count = min(MAX_COVARIATES, min(events.sum(), (~events).sum()) // EVENTS_PER_COVARIATE)
    while max_count:
        x, ridge = values[:, covariates], np.r_[1e-3, np.full(len(covariates) - 1, RIDGE)]
        for _ in range(NEWTON_STEPS):
            means = expit(x @ weights) if exposures is None else exposures * np.exp(x @ weights)
            variances = means * (1 - means) if exposures is None else means
            information = x.T * variances @ x + np.diag(ridge)
            step = np.linalg.solve(information, (events - means) @ x - ridge * weights)
            weights += step / max(1, np.abs(step).max())
        residuals = values - x @ np.linalg.solve(information, x.T * variances @ values)
        t_values = np.abs((events - means) @ residuals) / np.sqrt(variances @ residuals**2 + 1)
        t_values *= is_candidate & ~np.isin(columns, columns[covariates])
        if len(covariates) > max_count or t_values.max() < MIN_T_VALUE:
            break
        covariates, weights = [*covariates, int(t_values.argmax())], np.r_[weights, 0]
    return covariates, weights

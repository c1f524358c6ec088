"""Cox regressions of an outcome at the end of follow-up, whose coefficients depend on martingale residuals."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from pydantic import BaseModel

from tsgen.data.series import Array, Series
from tsgen.models.calibration.design import Design
from tsgen.models.calibration.importance import find_valid_products
from tsgen.models.calibration.logistic_regression import select_covariates
from tsgen.models.calibration.variables import (
    MAX_ORDINAL_LEVELS,
    MINOR_PRIORITY,
    TIME_COLUMN_COUNT,
    CalibrationVariable,
    stack_columns,
)
from tsgen.privacy.thresholds import find_shared_values

MAX_OUTCOMES, MIN_EVENTS = 2, 30
MAX_REGRESSORS, SERIES_PER_REGRESSOR = 48, 16
KNOT_COUNT = 9
MAX_ADJUSTED, MAX_PREDICTORS, MIN_T_VALUE = 6, 16, 2.0
# Few series have the event, so these moments are balanced more tightly than the others.
# In a small cohort there are too few candidates for that, and the selection would distort the other moments.
MAX_IMPORTANCE, SERIES_PER_IMPORTANCE = 8.0, 250


class HazardRegression(BaseModel, frozen=True):
    """A model on the significant static columns, with the scores of `regressors` and the information of `pairs`."""

    outcome: CalibrationVariable
    duration: int  # this and the other indices refer to the design between series
    knots: list[float]
    cumulative_hazards: list[float]
    covariates: list[int]
    weights: list[float]
    regressors: list[int]
    pairs: list[tuple[int, int]]
    importance: float  # of a score; that of a pair is half as large
    targets: list[float] = []

    @property
    def importances(self) -> Array:
        return np.repeat([self.importance, self.importance / 2], [len(self.regressors), len(self.pairs)])

    def compute_terms(self, series: Series, design: Design) -> Array:
        """Return (N, P): each regressor times the martingale residual, then each pair times the expected events."""
        events = self.outcome.compute_values(stack_columns(series)[series.first_rows])
        values = np.nan_to_num(design.values)
        expected = np.interp(design.values[:, self.duration], self.knots, self.cumulative_hazards)
        expected *= np.exp(values[:, self.covariates] @ self.weights)
        scores = values[:, self.regressors] * (events - expected)[:, None]
        return np.hstack([scores, values[:, self.pairs].prod(2) * expected[:, None]])

    def compute_residuals(self, series: Series, design: Design) -> Array:
        return np.nan_to_num(self.compute_terms(series, design) - self.targets).astype(np.float32)


def fit_hazard_regressions(
    series: Series,
    design: Design,
    variables: Sequence[CalibrationVariable],
    summary_count: int,
    end_column: int,
    min_group_size: int,
) -> Iterator[HazardRegression]:
    """The status is the static flag nearest to `end_column` of `stack_columns`. Its lowest level means censored."""
    columns = np.full(len(design.priorities), -1)
    columns[1 : 1 + len(variables)] = [v.column if v.is_static else -1 for v in variables]
    flag_columns = {variable.column for variable in variables if variable.is_static and variable.is_binary}
    if end_column not in columns or not (flag_columns := flag_columns - {end_column}):
        return
    status_column = min(flag_columns, key=lambda column: abs(column - end_column - 0.1))
    statuses = stack_columns(series)[series.first_rows, status_column]
    levels, counts = find_shared_values(statuses, np.arange(len(series)), min_group_size)
    duration, values = int(np.argmax(columns == end_column)), np.nan_to_num(design.values).astype(float)
    durations = design.values[:, duration]
    is_known = np.isfinite(durations + statuses)
    is_candidate = (design.priorities > MINOR_PRIORITY) & ~np.isin(columns, [end_column, status_column])
    is_candidate[1 + len(variables) : len(columns) - summary_count] = False  # means and last values
    is_candidate[1 : 1 + len(variables)] &= [v.column >= TIME_COLUMN_COUNT for v in variables]
    ranked = [
        index for index in np.argsort(-design.priorities, kind="stable").tolist() if is_candidate[index]
    ]
    max_count = min(MAX_REGRESSORS, len(series) // SERIES_PER_REGRESSOR)
    for rank in np.argsort(-counts[1:])[: MAX_OUTCOMES * (len(levels) <= MAX_ORDINAL_LEVELS)] + 1:
        events = statuses == levels[rank]
        if events[is_known].sum() < MIN_EVENTS:
            return
        risks = np.ones(is_known.sum())
        for _ in range(2):  # the baseline hazard and the weights depend on each other
            knots, hazards = _estimate_cumulative_hazards(durations[is_known], events[is_known], risks)
            covariates, weights = select_covariates(
                values[is_known],
                events[is_known],
                is_candidate & (columns >= 0),
                columns,
                np.interp(durations[is_known], knots, hazards),
            )
            risks = np.exp(values[is_known][:, covariates] @ weights)
        expected = risks * np.interp(durations[is_known], knots, hazards)
        is_valid = find_valid_products(np.column_stack([design.values, events]), design, min_group_size)
        regressors = [index for index in ranked if is_valid[-1, index]][:max_count]
        x = values[is_known][:, regressors]
        x -= expected @ x / expected.sum()
        t_values = np.abs((events[is_known] - expected) @ x) / np.sqrt(expected @ x**2 + 1)
        # Adjusting a static column's effect for a predictor of the event depends on their product.
        predictors = [
            regressors[i] for i in np.argsort(-t_values)[:MAX_PREDICTORS] if t_values[i] > MIN_T_VALUE
        ]
        products = product([index for index in regressors if columns[index] >= 0][:MAX_ADJUSTED], predictors)
        pairs = [(0, index) for index in regressors] + [pair for pair in products if is_valid[pair]]
        regression = HazardRegression(
            outcome=CalibrationVariable(column=status_column, is_static=True, priority=1, level=levels[rank]),
            duration=duration,
            knots=knots.tolist(),
            cumulative_hazards=hazards.tolist(),
            covariates=covariates,
            weights=weights.tolist(),
            regressors=regressors,
            pairs=pairs[: 3 * max_count],
            importance=min(MAX_IMPORTANCE, len(series) / SERIES_PER_IMPORTANCE),
        )
        targets = np.nanmean(regression.compute_terms(series, design), 0)
        yield regression.model_copy(update={"targets": targets.tolist()})


def _estimate_cumulative_hazards(durations: Array, events: Array, risks: Array) -> tuple[Array, Array]:
    """Return knots and the cumulative baseline hazard there. The hazard is constant between equally spaced knots."""
    knots = np.linspace(durations.min(), durations.max(), KNOT_COUNT)
    exposures = risks @ (durations[:, None] - knots[:-1]).clip(0, np.diff(knots)) / np.diff(knots)
    # One pseudo-event shrinks each interval's hazard towards the overall one.
    increments = (np.histogram(durations[events], knots)[0] + 1) / (
        exposures + exposures.sum() / events.sum()
    )
    return knots, np.r_[0, increments.cumsum()] + 1e-3 * increments[0]

"""The search for nearly exact linear relations among the columns of a matrix with gaps."""

from collections.abc import Callable

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.rules.base import MAX_VIOLATION_RATE

SCREENING_ROWS, FIT_ROWS = 4000, 600
MAX_TERMS = 60
MIN_ROWS, MIN_CHANGES, MIN_CHANGES_PER_VIOLATION = 15, 8, 10
MIN_EXPLAINED_VARIANCE = 0.9  # by the other columns, for a relation to be offered
# With more inputs than this, fit only the columns that they explain in part with gaps set to the mean.
MAX_UNSCREENED_INPUTS, MIN_SCREENING_VARIANCE = 24, 0.3
MIN_T_SCORE = 5
RIDGE = 1e-4


def search_linear_relations(
    values: Array, accept: Callable[[int, Array, Array], bool], input_count: int | None = None
) -> None:
    """Regress each column on the preceding independent columns, so that each relation is found once.

    `accept(target, terms, weights)` returns whether the relation holds, which makes the target dependent.
    Only the first `input_count` columns serve as terms. Each later block of that size is derived from them.
    """
    observed = np.isfinite(values)
    usable = np.flatnonzero(
        (observed.sum(0) >= MIN_ROWS) & (np.fmax.reduce(values, 0) > np.fmin.reduce(values, 0))
    )
    values, observed = values[:, usable], np.ascontiguousarray(observed[:, usable].T)
    stds = np.nanstd(values, 0)
    standardized = np.nan_to_num((values - np.nanmean(values, 0)) / stds)
    covariances = standardized.T @ standardized / len(values)
    # The inverse Cholesky factor of the independent columns' covariances grows by one row for each of them.
    factor, independent = np.zeros_like(covariances), list[int]()
    for target in range(len(usable)):
        count, variance = len(independent), covariances[target, target]
        projection = factor[:count, :count] @ covariances[independent, target]
        rough_weights, explained = projection @ factor[:count, :count], projection @ projection
        unexplained, gain = 1.0, explained
        if (
            input_count and usable[target] >= input_count
        ):  # a column's change correlates with its own level anyway
            target_terms = np.flatnonzero(usable == usable[target] % input_count)
            gain -= (
                np.square(covariances[target_terms, target]) / covariances[target_terms, target_terms]
            ).sum()
        if count <= MAX_UNSCREENED_INPUTS or gain / variance > MIN_SCREENING_VARIANCE + count / len(values):
            ranked = np.array(independent, int)[np.argsort(-np.abs(rough_weights))[:MAX_TERMS]]
            terms, weights, unexplained = _fit_relation(standardized, observed, target, ranked)
            if unexplained < 1 - MIN_EXPLAINED_VARIANCE and accept(
                usable[target], usable[terms], weights * stds[target] / stds[terms]
            ):
                continue
        if unexplained > 1e-8 and usable[target] < (input_count or np.inf):
            factor[count, : count + 1] = np.r_[-rough_weights, 1] / np.sqrt(
                max(variance - explained, 0) + RIDGE
            )
            independent.append(target)


def _fit_relation(
    standardized: Array, observed: Array, target: int, ranked: Array
) -> tuple[Array, Array, float]:
    """Fit on complete rows, with as many of the `ranked` terms as leave enough rows. Then drop the idle terms."""
    terms, complete = list[int](), observed[target]
    for index in ranked:
        if np.count_nonzero(both := complete & observed[index]) >= MIN_ROWS + 2 * len(terms):
            terms, complete = [*terms, index], both
    kept = np.sort(np.array(terms, int))
    while True:
        rows = np.flatnonzero(observed[[*kept, target]].all(0))
        rows = rows[:: len(rows) // FIT_ROWS + 1]
        weights, scores, unexplained = _fit_trimmed_least_squares(
            standardized[np.ix_(rows, kept)], standardized[rows, target]
        )
        is_active = (scores > MIN_T_SCORE) & (np.abs(weights) > 1e-7)
        if unexplained > 1 - MIN_EXPLAINED_VARIANCE or is_active.all():
            return kept, weights, unexplained
        kept = kept[is_active]


def _fit_trimmed_least_squares(inputs: Array, target: Array) -> tuple[Array, Array, float]:
    """Fit without the worst rows. Return the weights, their t-scores and the unexplained variance fraction."""
    if not inputs.shape[1]:
        return np.zeros(0), np.zeros(0), 1.0
    inputs, kept = np.c_[inputs, np.ones(len(target))], np.ones(len(target), bool)
    for _ in range(3):
        gram = inputs[kept].T @ inputs[kept]
        inverse = np.linalg.inv(gram + 1e-10 * len(target) * np.eye(len(gram)))
        weights = inverse @ (inputs[kept].T @ target[kept])
        # Use leave-one-out residuals, since an outlying input pulls the fit towards itself.
        leverage = ((inputs @ inverse) * inputs).sum(1) * kept
        residuals = np.abs(inputs @ weights - target) / (1 - leverage).clip(min=1e-6)
        kept = residuals <= np.quantile(residuals, 1 - 3 * MAX_VIOLATION_RATE, method="higher")
        variance = float(np.square(inputs @ weights - target)[kept].mean())
        if (unexplained := variance / max(target.var(), 1e-12)) > 0.8:
            break
    scores = np.abs(weights) / np.sqrt(np.abs(inverse.diagonal()) * variance + 1e-300)
    return weights[:-1], scores[:-1], unexplained

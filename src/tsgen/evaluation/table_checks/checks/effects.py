"""Checks the effects that an analyst would estimate, each as the slope of a simple regression.

The predictors are the static columns and the binary time-varying ones. Standard errors come from the
leave-one-series-out jackknife.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.checks.correlation import compute_correlation_matrix, group_by_column
from tsgen.evaluation.table_checks.coefficients import CoefficientPair, Estimate, find_changed_coefficients
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding
from tsgen.evaluation.table_checks.regression_variables import (
    RegressionVariable,
    build_column_variables,
    iter_series_outcomes,
)
from tsgen.evaluation.table_checks.table_arrays import TableArrays
from tsgen.evaluation.table_checks.two_sample_tests import MIN_CLUSTERS, MIN_VALUES, TablePair

# False positive rates of the tests for attenuation: the commonest defect of a generator gets the most.
STATIC_ALPHA, VARYING_ALPHA, JOINT_ALPHA = 0.01, 0.002, 0.004
MAX_REGRESSIONS = 300  # for each kind of predictor, by decreasing correlation


@dataclass(frozen=True)
class PairedRegression:
    coefficients: CoefficientPair
    shifts: tuple[Array, Array]  # the change in each table's coefficient when each series is left out
    table_names: frozenset[str]  # of the linked tables that it relates


def compare_effects(
    tables: TablePair, merge_findings: Callable[[list[Finding]], Iterator[Finding]] = group_by_column
) -> tuple[list[Finding], list[CoefficientPair]]:
    """Return the findings, and the effects that are significant in the real table or are findings."""
    if not tables.has_many_series:
        return [], []
    static, varying = (build_column_variables(tables, static) for static in (True, False))
    outcomes = [*static, *iter_series_outcomes(tables, static, varying)] if static else []
    findings: dict[frozenset[str], Finding] = {}
    regressions = []
    for predictors, candidates, alpha in (
        (static, outcomes, STATIC_ALPHA),
        ([variable for variable in varying if variable.is_binary], varying, VARYING_ALPHA),
    ):
        fitted = list(_iter_regressions(tables, predictors, candidates))
        test_count = 2 * len(predictors) * len(candidates)
        for finding in find_changed_coefficients(
            "effect", [r.coefficients for r in fitted], alpha, test_count
        ):
            findings.setdefault(frozenset(finding.columns), finding)
        regressions += fitted
    reported = {finding.effect.p_value for finding in findings.values()}
    pairs = [regression.coefficients for regression in regressions]
    links = dict.fromkeys(regression.table_names for regression in regressions)
    joint_findings = [
        finding
        for link in links
        for finding in _check_joint_attenuation([r for r in regressions if r.table_names == link], len(links))
    ]
    return (
        [*merge_findings(list(findings.values())), *joint_findings],
        sort_effects(pair for pair in pairs if pair.real.is_significant or pair.p_value in reported),
    )


def sort_effects(pairs: Iterable[CoefficientPair]) -> list[CoefficientPair]:
    return sorted(pairs, key=lambda pair: (not pair.is_attenuated, pair.p_value))


def _iter_regressions(
    tables: TablePair, predictors: list[RegressionVariable], outcomes: list[RegressionVariable]
) -> Iterator[PairedRegression]:
    """`outcomes` begins with `predictors`, so that the upper triangle has each pair once."""
    if not predictors:
        return
    groups = np.array([variable.table or variable.column for variable in outcomes])
    allowed = np.triu(groups[: len(predictors), None] != groups)
    strengths = allowed * sum(
        np.nan_to_num(
            compute_correlation_matrix(*([v.values[t] for v in side] for side in (predictors, outcomes)))
        )
        ** 2
        + 1e-9
        for t in (0, 1)
    )
    for index in np.argsort(-strengths, axis=None)[: min(MAX_REGRESSIONS, allowed.sum())]:
        predictor, outcome = predictors[index // len(outcomes)], outcomes[index % len(outcomes)]
        weights = outcome.weights or (1, 1)
        real, synthetic = map(
            _fit_slope, tables.arrays, predictor.values, outcome.values, weights, strict=True
        )
        if real and synthetic and (scale := max(real[2], synthetic[2])):
            columns = predictor.column, outcome.column
            pair = CoefficientPair(predictor.title, outcome.title, columns, real[0], synthetic[0], scale)
            yield PairedRegression(
                pair, (real[1], synthetic[1]), frozenset({predictor.table, outcome.table} - {""})
            )


def _fit_slope(
    table: TableArrays, x: Array, y: Array, weights: Array | float
) -> tuple[Estimate, Array, float] | None:
    """Return the weighted least-squares slope, its jackknife shifts and std(y) / std(x), if the data suffice."""
    weights = np.isfinite(x + y) * weights * 1.0
    if not (used := weights > 0).any():
        return None
    x, y = (np.where(used, v - np.average(v[used], weights=weights[used]), 0) for v in (x, y))

    def sum_by_series(terms: Array) -> Array:
        return (
            terms
            if len(terms) == table.series_count
            else np.add.reduceat(terms, table.first_rows, dtype=float)
        )

    series_count = np.count_nonzero(sum_by_series(used))
    extremes = [(v, extreme(v[used])) for v in (x, y) for extreme in (np.min, np.max)]
    varying_counts = [np.count_nonzero(sum_by_series(used & (v != extreme))) for v, extreme in extremes]
    if series_count < MIN_VALUES or min(varying_counts) < MIN_CLUSTERS:
        return None
    sums = np.stack([sum_by_series(weights * term) for term in (1, x, y, x * x, x * y)])
    totals = sums.sum(1)
    count, sum_x, sum_y, sum_xx, sum_xy = totals[:, None] - sums
    slope = totals[4] / totals[3]
    shifts = (count * sum_xy - sum_x * sum_y) / (count * sum_xx - sum_x**2) - slope
    scale = float(np.sqrt(weights @ y**2 / totals[3]))
    return _summarize_shifts(slope, shifts, series_count), shifts, scale


def _summarize_shifts(value: float, shifts: Array, series_count: int) -> Estimate:
    squares = shifts @ shifts
    # Satterthwaite: fewer degrees of freedom when a few series dominate the variance.
    dof = min(series_count - 2, 3 * squares**2 / (shifts**4).sum()) if squares > 1e-60 else series_count - 2
    return Estimate(float(value), float(np.sqrt(squares)), float(dof), series_count)


def _check_joint_attenuation(regressions: list[PairedRegression], test_count: int) -> Iterator[Finding]:
    """Test a weighted sum of the established effects, as shrinkage too small to show in any one affects them all."""
    established = [regression for regression in regressions if regression.coefficients.is_established]
    if len(established) < 2:
        return
    pairs = [regression.coefficients for regression in established]
    # Each effect relative to its pooled value, weighted by its precision up to that of a t-value of 10.
    weights = np.array([p.pooled_value / max(p.variance, (p.pooled_value / 10) ** 2) for p in pairs])
    real, synthetic = (
        _summarize_shifts(
            weights @ [(pair.real, pair.synthetic)[t].value for pair in pairs],
            sum(weight * r.shifts[t] for weight, r in zip(weights, established, strict=True)),
            len(established[0].shifts[t]),
        )
        for t in (0, 1)
    )
    joint = replace(pairs[0], real=real, synthetic=synthetic, scale=1)
    if joint.ratio <= 1 - NOTABLE_EFFECT and joint.p_value / 2 * test_count < JOINT_ALPHA:
        names = " and ".join(f"`{name}`" for name in sorted(established[0].table_names))
        yield Finding(
            "effect",
            tuple(dict.fromkeys(name for pair in pairs if pair.is_attenuated for name in pair.columns)),
            f"the {len(pairs)} clearest effects{names and f' between {names}'} are too weak as a whole: {joint.ratio:.2f} times the real ones",
            EffectSize(1, joint.ratio, min(joint.size, 1), joint.p_value),
        )

"""Checks each column's row-to-row differences and autocorrelation."""

from collections.abc import Iterator

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import Chart, make_bar_chart, make_distribution_chart
from tsgen.evaluation.table_checks.checks.marginals import find_distribution_difference
from tsgen.evaluation.table_checks.finding import Finding, format_count, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import BoundedFeature, TablePair, compute_indicators

LAGS = 1, 2, 4, 7, 12, 24
MIN_ORDER_EFFECT = 0.02  # the smallest reported loss of smoothness, in standard deviations


def check_dynamics(tables: TablePair) -> Iterator[Finding]:
    for variable in (variable for variable in tables.compared_variables if not variable.static):
        findings = list(_check_steps(tables, variable))
        for feature in (feature for feature in tables.varying_features if feature.variable is variable):
            findings += _check_autocorrelation(tables, feature) or (
                _check_row_order(tables, feature) if tables.has_many_series else []
            )
        yield from select_most_severe(findings)


def _check_steps(tables: TablePair, variable: Variable) -> Iterator[Finding]:
    name, test_count = variable.name, 4 * len(tables.compared_variables)
    steps = tables.map_tables(TableArrays.diff_rows, tables.get_values(variable))
    predicates = {"changes": np.not_equal} | ({} if variable.kind == "label" else {"falls": np.less})
    for verb, predicate in predicates.items():
        if effect := tables.compare_means(compute_indicators(steps, 0, predicate), test_count):
            text = f"`{name}` {verb} too {effect.select_by_direction('seldom', 'often')}: in {effect.fractions_text} of its steps"
            chart = make_bar_chart(name, "% of steps", {verb: (100 * effect.real, 100 * effect.synthetic)})
            yield Finding("dynamics", (name,), text, effect, chart)
    if variable.kind != "label":
        sizes, step = (np.abs(steps[0]), np.abs(steps[1])), Variable(f"step in {name}")
        subject = f"the step in `{name}` from row to row"
        if difference := find_distribution_difference(
            tables, step, sizes, test_count, subject, ("small", "large")
        ):
            yield Finding("dynamics", (name,), *difference, make_distribution_chart(step, sizes))


def _check_autocorrelation(tables: TablePair, feature: BoundedFeature) -> list[Finding]:
    lags = [lag for lag in LAGS if lag < min(table.lengths.max() for table in tables.arrays)]
    for lag in lags:
        lagged = tables.map_tables(lambda table, x, lag=lag: table.shift_rows(x, lag), feature.values)
        if effect := tables.compare_correlations(
            feature.values, lagged, len(tables.varying_features) * len(lags)
        ):
            text = (
                f"{feature.title} follows its own past too {effect.select_by_direction('loosely', 'closely')}: "
                f"rank correlation {effect.correlations_text}, {format_count(lag, 'row')} apart"
            )
            return [
                Finding(
                    "dynamics", (feature.variable.name,), text, effect, _make_correlogram(tables, feature)
                )
            ]
    return []


def _check_row_order(tables: TablePair, feature: BoundedFeature) -> list[Finding]:
    """Detect shuffled rows, which barely affect autocorrelation when between-series variance dominates."""
    effect = tables.compare_means(
        tables.map_tables(_compute_smoothness, feature.values), len(tables.varying_features), MIN_ORDER_EFFECT
    )
    if not effect or abs(effect.synthetic) > effect.real / 2:
        return []
    text = f"{feature.title} has lost its order in time: neighbouring rows are hardly more alike than any two of a series"
    effect = effect.raise_to_min_size()
    return [Finding("dynamics", (feature.variable.name,), text, effect, _make_correlogram(tables, feature))]


def _compute_smoothness(table: TableArrays, values: Array) -> Array:
    """Return the series variance minus half the squared step (von Neumann); its mean is 0 for shuffled rows."""
    counts = np.add.reduceat(np.isfinite(values), table.first_rows, dtype=float)
    squares = table.compute_series_means(
        (values - table.compute_series_means(values)[table.series_index]) ** 2
    )
    variances = squares * counts / np.where(counts > 2, counts - 1, np.nan)
    return variances[table.series_index] - table.diff_rows(values) ** 2 / 2


def _make_correlogram(tables: TablePair, feature: BoundedFeature) -> Chart:
    lags = range(
        1, int(min(LAGS[-1], *(np.quantile(p.lengths[p.series_index], 0.75) - 1 for p in tables.arrays))) + 1
    )
    lags = lags or range(1, 2)

    def compute_autocorrelation(table: TableArrays, values: Array) -> Array:
        centered = values - np.nanmean(values)
        pairs = ((centered, table.shift_rows(centered, lag)) for lag in lags)
        sums = np.array([[np.nansum(a * b), np.nansum(a * a + b * b) / 2] for a, b in pairs])
        return sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], np.nan)

    curves: ArrayPair = tables.map_tables(compute_autocorrelation, feature.values)
    return Chart("lines", "rows apart", "rank correlation", [str(lag) for lag in lags], *curves)

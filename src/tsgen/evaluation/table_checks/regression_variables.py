"""The predictors and outcomes whose regressions the effect check compares."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import TableArrays, sample_finite_values
from tsgen.evaluation.table_checks.two_sample_tests import TablePair

WINSORIZED_FRACTION = 0.005  # in each tail
MAX_EVENT_CORRELATION = -0.3  # of a static indicator with the duration, for it to count as an event
DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class RegressionVariable:
    column: str
    title: str
    values: ArrayPair  # one per series, or one per row
    is_binary: bool = False
    weights: ArrayPair | None = None
    table: str = ""


def build_column_variables(tables: TablePair, static: bool) -> list[RegressionVariable]:
    """Return the static columns by series, or the others by row. Binary ones come first."""
    variables = []
    for feature in tables.features:
        variable, title, values = feature.variable, feature.title, feature.values
        if variable.static != static or variable.kind == "date":
            continue
        if variable.kind == "number":
            values = tables.get_values(variable)
        if static:
            values = tables.map_tables(TableArrays.get_first_finite, values)
        is_binary = len(np.unique(sample_finite_values(values[0]))) == 2
        values = values if is_binary else _winsorize_pair(values)
        variables.append(RegressionVariable(variable.name, title, values, is_binary, table=variable.table))
    return sorted(variables, key=lambda variable: not variable.is_binary)


def iter_series_outcomes(
    tables: TablePair, static: list[RegressionVariable], varying: list[RegressionVariable]
) -> Iterator[RegressionVariable]:
    """Yield each series' duration and row count, the hazard of each event, and each column's mean and slope."""
    time, is_dated = tables.time.name, tables.time.kind == "date"
    is_yearly = is_dated and np.median(tables.real.spans) > DAYS_PER_YEAR
    unit = "year" if is_yearly else "day" if is_dated else f"`{time}`"
    times = tables.map_tables(lambda table: table.times / (DAYS_PER_YEAR if is_yearly else 1))
    durations = tables.map_tables(lambda table, x: x[table.last_rows] - x[table.first_rows], times)
    lengths = tables.map_tables(lambda table: table.lengths * 1.0)
    if len(np.unique(durations[0].round(6))) > len(np.unique(lengths[0])):
        yield RegressionVariable(time, "the duration of a series", _winsorize_pair(durations))
    yield RegressionVariable(time, "the length of a series", _winsorize_pair(lengths))

    # A series of one row has been at risk for one typical interval.
    interval = durations[0].sum() / max((lengths[0] - 1).sum(), 1) or 1
    exposures = durations[0] + interval, durations[1] + interval
    for variable, events in _iter_events(tables, static, varying, durations[0]):
        # Weighted by exposure, the coefficient is a difference of event rates (an additive hazard).
        rates = events[0] / exposures[0], events[1] / exposures[1]
        yield RegressionVariable(
            variable.column, f"the hazard of {variable.title} per {unit}", rates, weights=exposures
        )
    for variable in varying:
        means = tables.map_tables(TableArrays.compute_series_means, variable.values)
        yield RegressionVariable(variable.column, variable.title, means)
        slopes, weights = zip(
            *map(_compute_slopes, tables.arrays, times, variable.values, strict=True), strict=True
        )
        if min(np.count_nonzero(x) for x in weights):
            # The slopes of short series are noisy. The weights saturate, as true slopes differ between series.
            median = np.median(weights[0][weights[0] > 0])
            yield RegressionVariable(
                variable.column,
                f"the slope of {variable.title} per {unit}",
                (slopes[0], slopes[1]),
                weights=tables.map_tables(lambda _, x, median=median: x / (x + median), weights),
            )


def _iter_events(
    tables: TablePair, static: list[RegressionVariable], varying: list[RegressionVariable], durations: Array
) -> Iterator[tuple[RegressionVariable, ArrayPair]]:
    """Yield the indicators that end a series: those set only in last rows, and static ones of short series."""
    for variable in (variable for variable in static if variable.is_binary):
        known = np.isfinite(variable.values[0])
        covariance = np.cov(variable.values[0][known], durations[known])
        if covariance[0, 1] < MAX_EVENT_CORRELATION * np.sqrt(covariance.diagonal().prod()):
            yield variable, variable.values
    for variable in (variable for variable in varying if variable.is_binary):
        events = tables.map_tables(lambda table, x: x[table.last_rows], variable.values)
        if np.ptp(durations) and np.nansum(events[0]) == np.nansum(variable.values[0]):
            yield variable, events


def _compute_slopes(table: TableArrays, times: Array, values: Array) -> tuple[Array, Array]:
    """Return each series' least-squares slope, and its sum of squared time deviations."""
    times = np.where(np.isfinite(values), times - times[table.first_rows][table.series_index], np.nan)
    centered = np.nan_to_num(times - table.compute_series_means(times)[table.series_index])
    squares, products = (
        np.add.reduceat(centered * x, table.first_rows) for x in (centered, np.nan_to_num(values))
    )
    return products / np.where(squares > 0, squares, np.nan), squares


def _winsorize_pair(values: ArrayPair) -> ArrayPair:
    pooled = np.concatenate([sample_finite_values(x) for x in values])
    low, high = np.quantile(pooled, [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION], method="nearest")
    return (values[0].clip(low, high), values[1].clip(low, high)) if low < high else values

"""Checks each column's daily, weekly and yearly seasonality, and its trend."""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.checks.correlation import (
    find_changed_correlations,
    make_feature_profile_chart,
)
from tsgen.evaluation.table_checks.finding import Finding
from tsgen.evaluation.table_checks.significance import ArrayPair, cover_same_period
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair, compute_pooled_ranks

HOUR = Variable("hour of the day")
WEEKDAY = Variable("weekday", "label", levels=tuple(calendar.day_abbr))
MONTH = Variable("month", "label", levels=tuple(calendar.month_abbr[1:]))
MIN_CYCLE_ROWS = 3
CYCLES = {1: ("daily", HOUR), 7: ("weekly", WEEKDAY), 365: ("yearly", MONTH)}


@dataclass(frozen=True)
class TemporalPattern:
    name: str
    x_variable: Variable
    row_positions: ArrayPair
    basis: list[ArrayPair]  # cosine basis functions
    period_days: float | None = None  # None for a trend


def check_seasonality(tables: TablePair) -> Iterator[Finding]:
    patterns, features = list(_iter_patterns(tables)), tables.varying_features
    for pattern in patterns:
        values = _center_within_cycles(tables, [feature.values for feature in features], pattern.period_days)
        allowed, reported = np.ones((len(pattern.basis), len(features)), bool), set()
        for _, index, effect in find_changed_correlations(
            tables, pattern.basis, values, allowed, len(patterns)
        ):
            if (column := features[index].variable.name) not in reported:
                reported.add(column)
                is_weaker = abs(effect.synthetic) < abs(effect.real)
                description = (
                    "too weak"
                    if is_weaker
                    else "too strong"
                    if effect.real * effect.synthetic > 0.01
                    else "wrong"
                )
                # The sign of a basis function is arbitrary.
                sign = np.sign(effect.real if is_weaker else effect.synthetic)
                effect = replace(effect, real=sign * effect.real, synthetic=sign * effect.synthetic)
                text = f"the {pattern.name} of {features[index].title} is {description}: correlation {effect.correlations_text}"
                chart = make_feature_profile_chart(
                    tables, pattern.x_variable, pattern.row_positions, features[index]
                )
                yield Finding("season", (column,), text, effect, chart)


def compute_cycle_positions(cycle: Variable, tables: TablePair) -> ArrayPair:
    return tables.map_tables(
        {
            HOUR: lambda table: np.floor(table.times % 1 * 24 + 1e-6),
            WEEKDAY: lambda table: (np.floor(table.times) + 3) % 7,  # 1970 began on a Thursday
            MONTH: lambda table: (
                table.times.astype("datetime64[D]").astype("datetime64[M]").astype(float) % 12
            ),
        }[cycle]
    )


def _iter_patterns(tables: TablePair) -> Iterator[TemporalPattern]:
    times = tables.real.times, tables.synthetic.times
    for period_days in (
        period_days for period_days in tables.cycles if np.ptp(times[1]) >= 0.9 * period_days
    ):
        name, x_variable = CYCLES[int(period_days)]
        phases = tables.map_tables(
            lambda table, period_days=period_days: (table.times / period_days % 1).astype(np.float32)
        )
        basis = [
            _compute_cosine(phases, 2 * harmonic, phase) for harmonic in (1, 2) for phase in (0, np.pi / 2)
        ]
        yield TemporalPattern(
            f"{name} pattern", x_variable, compute_cycle_positions(x_variable, tables), basis, period_days
        )
    if cover_same_period(*tables.arrays):
        fractions = compute_pooled_ranks(times)
        yield TemporalPattern(
            "course over time", tables.time, times, [_compute_cosine(fractions, k, np.pi) for k in (1, 2, 3)]
        )
    if tables.has_many_series and np.ptp(tables.real.times[tables.real.first_rows]):
        positions = tables.map_tables(lambda table: table.row_positions + 1.0)
        basis = [_compute_cosine(compute_pooled_ranks(positions), k, np.pi) for k in (1, 2)]
        yield TemporalPattern("course within a series", Variable("row of the series"), positions, basis)


def _center_within_cycles(
    tables: TablePair, columns: list[ArrayPair], period_days: float | None
) -> list[ArrayPair]:
    """Subtract each cycle's mean if cycles have several rows, so that longer periods do not mask this one."""
    if period_days is None:
        return columns
    cycles = tables.map_tables(lambda table: np.cumsum(table.diff_rows(table.times // period_days) != 0) - 1)
    if any(len(cycle_indices) < MIN_CYCLE_ROWS * (cycle_indices[-1] + 1) for cycle_indices in cycles):
        return columns

    def subtract_cycle_means(_: TableArrays, values: Array, cycle_indices: Array) -> Array:
        sums = np.bincount(cycle_indices, np.nan_to_num(values))
        counts = np.bincount(cycle_indices, np.isfinite(values))
        return values - (sums / counts.clip(min=1)).astype(np.float32)[cycle_indices]

    return [tables.map_tables(subtract_cycle_means, values, cycles) for values in columns]


def _compute_cosine(fractions: ArrayPair, half_periods: int, phase: float) -> ArrayPair:
    real, synthetic = (np.cos(np.pi * half_periods * x - phase) for x in fractions)
    return real, synthetic

"""Checks for values absent from the real column: sentinels, unknown labels, fractions, out-of-range values."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_bar_chart, make_distribution_chart
from tsgen.evaluation.table_checks.finding import (
    SEVERE_EFFECT,
    EffectSize,
    Finding,
    format_count,
    format_percent,
    select_most_severe,
)
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import Variable, compute_mode
from tsgen.evaluation.table_checks.two_sample_tests import TablePair, compute_proportion_effect

MIN_OUT_OF_RANGE_FRACTION = 0.02  # the smallest reported fraction of plausible values outside the real range
FAR_RANGE_MULTIPLE, EXTREME_RANGE_MULTIPLE = 10, 100  # thresholds for several values and for a single value
MIN_REPEATS = 5


def check_ranges(tables: TablePair) -> Iterator[Finding]:
    for variable in tables.variables:
        yield from _check_sentinels(tables, variable)
    for variable in tables.compared_variables:
        name, values = variable.name, tables.get_observations(variable)
        if variable.kind != "label":
            yield from select_most_severe(
                find_invalid_values(tables, variable, values, f"`{name}`", len(tables.compared_variables))
            )
            continue
        other_code = len(variable.levels)
        marked = values[0] == other_code, values[1] == other_code
        effect = tables.compare_counts(marked, _get_finite_masks(values), len(tables.compared_variables))
        if effect and (effect.size >= SEVERE_EFFECT or _has_excess_unseen_labels(tables, variable, marked)):
            text = f"`{name}` has labels that the real table seldom or never has: {effect.fractions_text}"
            yield Finding(
                "range",
                (name,),
                text,
                effect.raise_to_min_size(),
                make_distribution_chart(variable, values),
            )


def _has_excess_unseen_labels(tables: TablePair, variable: Variable, is_rare: ArrayPair) -> bool:
    """Any new sample has unseen labels, as often as the real table has labels of a single series (Good-Turing)."""
    real, synthetic = (
        table.identities.get(variable.name, np.zeros(len(table), np.uint64))[rows]
        for table, rows in zip(tables.arrays, is_rare, strict=True)
    )
    marked = is_rare[0].copy(), is_rare[1].copy()
    clusters = pd.Series(tables.clusterings[0].labels[0][is_rare[0]])
    marked[0][is_rare[0]] = clusters.groupby(real).transform("nunique") == 1
    marked[1][is_rare[1]] = ~np.isin(synthetic, real)
    finite = _get_finite_masks(tables.get_observations(variable))
    return bool(tables.compare_counts(marked, finite, len(tables.compared_variables)))


def find_invalid_values(
    tables: TablePair, variable: Variable, values: ArrayPair, subject: str, test_count: int
) -> Iterator[Finding]:
    finite, synthetic = _get_finite_masks(values), values[1]
    real = values[0][finite[0]]
    low, high = real.min(), real.max()
    relative_excess = np.maximum(low - synthetic, synthetic - high) / ((high - low) or np.inf)
    directions = ("before", "after") if variable.kind == "date" else ("below", "above")
    # description -> (row mask, whether to report it at any frequency)
    cases = {
        f"{directions[0]} the real range": (synthetic < low, False),
        f"{directions[1]} the real range": (synthetic > high, False),
        "far outside the real range": (relative_excess > FAR_RANGE_MULTIPLE, True),
    }
    if variable.kind == "number" and low >= 0:
        cases["negative, as no real value is,"] = synthetic < 0, True
    if variable.kind == "number" and (real == np.floor(real)).all():
        cases["a fraction, as no real value is,"] = synthetic > np.floor(synthetic), True
    for description, (marked, always_report) in cases.items():
        if not marked.any():
            continue
        pair = np.zeros_like(finite[0]), marked
        effect = tables.compare_counts(pair, finite, test_count * len(cases))
        if description.startswith("far") and (
            tables.clusterings[0].count_marked_clusters(pair)[1] > 2
            or np.nanmax(relative_excess) > EXTREME_RANGE_MULTIPLE
        ):
            effect = compute_proportion_effect(pair, finite).raise_to_min_size(SEVERE_EFFECT)
        if effect and (always_report or effect.synthetic >= MIN_OUT_OF_RANGE_FRACTION):
            cells = f"{format_count(marked.sum(), 'series' if variable.static else 'cell')} ({format_percent(effect.synthetic)})"
            text = (
                f"{subject} is {description} in {cells}{_format_dominant_value(variable, synthetic[marked])}"
            )
            chart = (
                make_distribution_chart(variable, values)
                if effect.synthetic >= MIN_OUT_OF_RANGE_FRACTION
                else None
            )
            chart = chart or make_bar_chart(
                variable.name, "% of values", {description.split(",")[0]: (0, 100 * effect.synthetic)}
            )
            yield Finding("range", (variable.name,), text, effect.raise_to_min_size(), chart)


def _check_sentinels(tables: TablePair, variable: Variable) -> Iterator[Finding]:
    name = variable.name
    for code, rows in tables.synthetic.sentinels.get(name, {}).items():
        if code not in tables.real.sentinels.get(name, {}):
            fraction = len(rows) / len(tables.synthetic)
            text = (
                f"`{name}` holds {code:.15g} in {format_count(len(rows), 'cell')}. "
                "It looks like a code for a missing value, and the real table has none"
            )
            effect = EffectSize(0, fraction, max(SEVERE_EFFECT, np.sqrt(2 * fraction)))
            yield Finding(
                "sentinel",
                (name,),
                text,
                effect,
                make_bar_chart(name, "cells", {f"{code:g}": (0, len(rows))}),
            )


def _format_dominant_value(variable: Variable, values: Array) -> str:
    value = compute_mode(values)
    return f", mostly {variable.format_value(value)}" * bool(
        (values == value).sum() >= max(MIN_REPEATS, len(values) / 2)
    )


def _get_finite_masks(values: ArrayPair) -> ArrayPair:
    return np.isfinite(values[0]), np.isfinite(values[1])

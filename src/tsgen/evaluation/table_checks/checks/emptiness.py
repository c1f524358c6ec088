"""Checks for columns that are empty, or filled, where the real ones are not."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_bar_chart
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import (
    MANY_SERIES_THRESHOLD,
    TableArrays,
    Variable,
)
from tsgen.evaluation.table_checks.two_sample_tests import MIN_VALUES, TablePair

MAX_CONDITION_VALUES = 12  # a numeric column with more distinct values does not define groups of rows
MAX_EXCEPTION_RATE = 0.02  # of the real rows of a group, for its emptiness to be structural
MAX_TESTED_GROUPS = 20  # by decreasing number of violations
MIN_SHARING_UNITS, MIN_SHARED_FRACTION = 3, 0.5  # of a text column, for it to consist of recurring labels


def check_emptiness(tables: TablePair) -> Iterator[Finding]:
    for name, real in tables.real.filled.items():
        synthetic = tables.synthetic.filled[name]
        if real.any() == synthetic.any():
            continue
        size = max(2 * np.sqrt(real.mean() + synthetic.mean()), NOTABLE_EFFECT)
        text = "is empty throughout" if real.any() else "has values, and is empty throughout the real table"
        if real.any() and not _is_reproducible(tables.real, name):
            size, text = NOTABLE_EFFECT, f"{text}. If it is suppressed for privacy, pass --ignore"
        effect = EffectSize(1 - real.mean(), 1 - synthetic.mean(), size)
        yield _make_finding(name, (name,), f"`{name}` {text}", effect)
    conditions = list(_iter_conditions(tables))
    incomplete = [v.name for v in tables.compared_variables if not tables.real.filled[v.name].all()]
    test_count = sum(len(labels) for _, labels, _ in conditions) * len(incomplete)
    for name in incomplete:
        yield from select_most_severe(
            finding
            for condition in conditions
            if condition[0].name != name
            for finding in _check_groups(tables, name, *condition, test_count)
        )


def _is_reproducible(real: TableArrays, name: str) -> bool:
    """A generator may have to suppress free text, identities, and a column that only a few series have."""
    filled = real.filled[name]
    if len(np.unique(real.series_index[filled])) < min(real.series_count, MANY_SERIES_THRESHOLD):
        return False
    if name in real.values or name not in real.identities:
        return name in real.values
    units = real.series_index if real.series_count >= MANY_SERIES_THRESHOLD else np.arange(len(real))
    unit_counts = pd.Series(units[filled]).groupby(real.identities[name][filled]).transform("nunique")
    return bool((unit_counts >= MIN_SHARING_UNITS).mean() >= MIN_SHARED_FRACTION)


def _iter_conditions(tables: TablePair) -> Iterator[tuple[Variable, list[str], ArrayPair]]:
    """Yield each discrete column, its labels, and each row's label index (or the label count for any other)."""
    for variable in tables.compared_variables:
        values = tables.get_values(variable)
        if variable.kind == "label":
            distinct, labels = np.arange(len(variable.levels)) * 1.0, list(variable.levels)
        elif len(distinct := np.unique(tables.real.value_samples[variable.name])) <= MAX_CONDITION_VALUES:
            labels = list(map(variable.format_value, distinct))
        else:
            continue
        real, synthetic = (pd.Index(distinct).get_indexer(x) % (len(labels) + 1) for x in values)
        yield variable, labels, (real, synthetic)


def _check_groups(
    tables: TablePair, name: str, condition: Variable, labels: list[str], codes: ArrayPair, test_count: int
) -> Iterator[Finding]:
    """Check the groups of rows in which the real column is always empty, or always filled."""
    filled = tables.real.filled[name], tables.synthetic.filled[name]
    counts, filled_counts = (np.bincount(codes[0], w, len(labels) + 1)[:-1] for w in (None, filled[0]))
    rates: Array = filled_counts / counts.clip(min=1)
    is_structural = (counts >= MIN_VALUES) & (np.minimum(rates, 1 - rates) <= MAX_EXCEPTION_RATE)
    # The groups must explain the gaps: in a column that is nearly empty everywhere, they are merely missing.
    is_structural &= np.abs(rates - filled[0].mean()) > 2 * MAX_EXCEPTION_RATE
    is_violated = filled[1] != np.r_[rates > 0.5, False][codes[1]]
    violation_counts = np.bincount(codes[1], is_violated, len(labels) + 1)[:-1] * is_structural
    for code in np.argsort(-violation_counts)[: min(MAX_TESTED_GROUPS, np.count_nonzero(violation_counts))]:
        eligible, is_filled = (codes[0] == code, codes[1] == code), rates[code] > 0.5
        marked = tables.map_tables(lambda _, x, rows, f=is_filled: rows & (x != f), filled, eligible)
        effect = tables.compare_counts(marked, eligible, test_count)
        if effect and effect.size >= NOTABLE_EFFECT:
            state = "empty" if is_filled else "filled"
            text = f"`{name}` is {state} where `{condition.name}` is {labels[code]}: {effect.fractions_text}"
            yield _make_finding(name, (name, condition.name), text, effect, state)


def _make_finding(
    name: str, columns: tuple[str, ...], text: str, effect: EffectSize, state: str = "empty"
) -> Finding:
    chart = make_bar_chart(name, "% of cells", {state: (100 * effect.real, 100 * effect.synthetic)})
    return Finding("gaps", columns, text, effect, chart)

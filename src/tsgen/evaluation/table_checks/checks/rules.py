"""Checks that the real table's rules hold, and that static columns are constant within each series."""

from collections.abc import Iterator

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_bar_chart
from tsgen.evaluation.table_checks.finding import (
    NOTABLE_EFFECT,
    SEVERE_EFFECT,
    Finding,
    format_count,
    format_percent,
)
from tsgen.evaluation.table_checks.table_arrays import RuleViolations, TableArrays
from tsgen.evaluation.table_checks.two_sample_tests import TablePair, compute_proportion_effect


def check_rules(tables: TablePair) -> Iterator[Finding]:
    static = [variable.name for variable in tables.variables if variable.static]
    real_rules, synthetic_rules = (
        [*table.rules, *(_check_static_column(table, name) for name in static)] for table in tables.arrays
    )
    return compare_violations(tables, list(zip(real_rules, synthetic_rules, strict=True)))


def compare_violations(
    tables: TablePair, rules: list[tuple[RuleViolations, RuleViolations]]
) -> Iterator[Finding]:
    for real, synthetic in rules:
        if not synthetic.violated.any():
            continue
        violated, checked = (real.violated, synthetic.violated), (real.checked, synthetic.checked)
        # An inferred rule may hold by coincidence, so it needs a significance test. A declared rule does not.
        effect = (
            compute_proportion_effect(violated, checked)
            if real.declared
            else tables.compare_counts(violated, checked, len(rules))
        )
        if effect is None:
            continue
        fractions = [
            len(np.unique(p.series_index[rows])) / p.series_count
            for p, rows in zip(tables.arrays, violated, strict=True)
        ]
        extent = f"{format_count(synthetic.violated.sum(), 'row')} ({format_percent(effect.synthetic)})"
        heights = {"rows": (100 * effect.real, 100 * effect.synthetic)}
        if tables.has_many_series:
            extent += f", in {format_percent(fractions[1])} of series"
            heights["series"] = 100 * fractions[0], 100 * fractions[1]
        is_severe = real.declared or (tables.has_many_series and fractions[1] - fractions[0] >= 0.1)
        effect = effect.raise_to_min_size(SEVERE_EFFECT if is_severe else NOTABLE_EFFECT)
        text = f"the rule that {real.rule} is broken by {extent}"
        yield Finding("rule", real.columns, text, effect, make_bar_chart("that break the rule", "%", heights))


def _check_static_column(table: TableArrays, name: str) -> RuleViolations:
    values: Array = table.values[name]
    changes = table.diff_rows(values)
    return RuleViolations(
        f"`{name}` never changes within a series", (name,), False, np.isfinite(changes), np.abs(changes) > 0
    )

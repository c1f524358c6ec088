"""The self-contained HTML report. It contains no real id or row unless `show_real` is set."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from markupsafe import Markup, escape

from tsgen.data.series import Array
from tsgen.evaluation.reporting.html_page import Section, render_page
from tsgen.evaluation.reporting.svg import compute_interval_layout, compute_layout
from tsgen.evaluation.table_checks.chart_data import Chart, make_distribution_chart
from tsgen.evaluation.table_checks.checks.disclosure_risk import ATTACK_DESCRIPTIONS
from tsgen.evaluation.table_checks.finding import Finding, format_percent
from tsgen.evaluation.table_checks.subsampling import subsample_tables
from tsgen.evaluation.table_checks.summaries import ROW_COUNT
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.verdict import Verdict

if TYPE_CHECKING:
    from tsgen.evaluation.metrics.score_table import Scores

EXAMPLE_COUNT, EXAMPLE_COLUMNS, EXAMPLE_ROWS = 3, 4, 120
MAX_LISTED_SERIES, MAX_LISTED_EFFECTS = 500, 60


def render_table_report(
    tables: TablePair,
    linked_tables: list[TablePair],
    verdict: Verdict,
    notes: list[str],
    scores: Scores | None,
    show_real: bool,
) -> str:
    title = f"Evaluation of {tables.synthetic.name} against {tables.real.name}"
    if linked_tables:
        title = f"Evaluation of the linked tables {', '.join(part.name for part in linked_tables)}"
    parts = linked_tables or [tables]
    # If copying was found, any synthetic series may be a real one.
    shows_examples = show_real or not verdict.privacy_findings
    return render_page(
        title,
        [Section("The papers' scores", rows=scores.format_with_meanings("synthetic"))] if scores else [],
        "table_report.html.jinja",
        compute_layout=compute_layout,
        compute_interval_layout=compute_interval_layout,
        effects=verdict.effects[:MAX_LISTED_EFFECTS],
        format_names=_format_names,
        parts=parts,
        verdict=verdict,
        notes=notes,
        attack_descriptions=ATTACK_DESCRIPTIONS,
        format_percent=format_percent,
        findings=[
            (f, _format_flagged_series(tables, f, show_real))
            for f in verdict.privacy_findings + verdict.fidelity_findings
        ],
        columns={part.name: list(_iter_column_charts(part, tables)) for part in parts},
        examples=[
            chart for part in parts * shows_examples for chart in _iter_example_charts(part, show_real)
        ],
    )


def _iter_column_charts(part: TablePair, subjects: TablePair) -> Iterator[Chart]:
    """For a linked table, begin with the number of rows of each subject."""
    if (name := f"{part.name}.{ROW_COUNT}") in subjects.real.values:
        counts = subjects.get_values(Variable(name))
        yield replace(make_distribution_chart(Variable("rows of a subject"), counts), y_label="% of subjects")
    subsample = subsample_tables(part)
    for variable in subsample.compared_variables:
        yield make_distribution_chart(variable, subsample.get_observations(variable))


def _format_names(text: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _format_flagged_series(tables: TablePair, finding: Finding, show_real: bool) -> str:
    """A series whose id also occurs in the real table is listed by its row number, unless `show_real`."""
    series = list(finding.series[:MAX_LISTED_SERIES])
    ids, line_numbers = tables.synthetic.ids[series], tables.synthetic.line_numbers[series]
    redacted = pd.Index(ids).isin(tables.real.ids) & (not show_real)
    names, rows = ", ".join(ids[~redacted]), ", ".join(map(str, np.sort(line_numbers[redacted])))
    parts = [names, f"those that begin in rows {rows}, whose ids the real table has too" * bool(rows)]
    more = f"; and {len(finding.series) - MAX_LISTED_SERIES:,} more" * (
        len(finding.series) > MAX_LISTED_SERIES
    )
    return "; ".join(filter(None, parts)) + more


def _iter_example_charts(tables: TablePair, show_real: bool) -> Iterator[Chart]:
    columns = [v.name for v in tables.compared_variables if not v.static and v.kind == "number"][
        :EXAMPLE_COLUMNS
    ]
    for name in columns:
        for example_index in range(EXAMPLE_COUNT):
            real, synthetic = (_get_example_values(table, example_index, name) for table in tables.arrays)
            length = max(len(synthetic), len(real) * show_real)
            real, synthetic = (
                np.r_[x, np.full(length, np.nan)][:length] for x in (real[: length * show_real], synthetic)
            )
            yield Chart("lines", "row", name, [str(row + 1) for row in range(length)], real, synthetic)


def _get_example_values(table: TableArrays, example_index: int, name: str) -> Array:
    row = len(table) * (2 * example_index + 1) // (2 * EXAMPLE_COUNT)
    first, end = table.offsets[table.series_index[row] :][:2]
    start = max(first, min(row, end - EXAMPLE_ROWS))
    return table.values[name][start : min(end, start + EXAMPLE_ROWS)]

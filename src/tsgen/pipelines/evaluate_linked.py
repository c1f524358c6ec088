"""Evaluation of synthetic linked tables, from any tool, against the real ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.checks.rules import compare_violations
from tsgen.evaluation.table_checks.checks.timing import compare_eventless_shares
from tsgen.evaluation.table_checks.checks.utility import measure_target_utility
from tsgen.evaluation.table_checks.finding import (
    NOTABLE_EFFECT,
    SEVERE_EFFECT,
    EffectSize,
    Finding,
    format_count,
    format_percent,
)
from tsgen.evaluation.table_checks.linked_verdict import combine_verdicts
from tsgen.evaluation.table_checks.result import Evaluation
from tsgen.evaluation.table_checks.summaries import summarize_subjects
from tsgen.evaluation.table_checks.verdict import Verdict
from tsgen.pipelines.compared_tables import ComparedTables
from tsgen.pipelines.evaluate import EvaluationOptions
from tsgen.pipelines.linked_columns import LinkedColumns
from tsgen.pipelines.linked_comparison import read_linked_tables, resolve_all_links
from tsgen.tables.linked.inference import infer_layout
from tsgen.tables.linked.layout import LinkedLayout
from tsgen.tables.linked.links import Links, Tables
from tsgen.tables.linked.merge import merge_tables
from tsgen.tables.linked.names import find_columns
from tsgen.tables.options import TableOptions
from tsgen.tables.raw_values import suppress_logging


def compare_linked_tables(
    databases: Sequence[Tables], options: TableOptions, settings: EvaluationOptions
) -> Evaluation:
    """`databases` are the real tables, the synthetic ones and optionally the holdout."""
    with suppress_logging():
        links = resolve_all_links(databases, options)
        layout = infer_layout(databases[0], links[0], options, protect=False)
        compared = read_linked_tables(databases, links, layout, options)
    parts = {name: tables.pair for name, tables in compared.items()}
    subjects, holdout = summarize_subjects([(tables.pair, tables.holdout) for tables in compared.values()])
    columns = LinkedColumns(subjects, compared)
    analysis = None if settings.formula is None else columns.fit_analysis(settings.formula)
    target = None if settings.target is None else columns.resolve_target(settings.target)
    verdicts = {
        name: Verdict.from_tables(part, compared[name].holdout, None, None, settings.length, settings.seed)
        for name, part in parts.items()
    }
    findings = list(_check_keys(databases[1], links[1], layout))
    if isinstance(options.rules, list) and not findings:  # tables with invalid keys cannot be merged
        findings += _check_declared_rules(databases, links, layout, options)
    row_counts = {
        name: [np.bincount(x.subject_indices[name] + 1, minlength=x.subject_count + 1)[1:] for x in links[:2]]
        for name in layout.tables
        if name != layout.subject_table
    }
    rare_names = [name for name in row_counts if name not in parts]
    findings += [finding for name in rare_names for finding in _check_rare_table(name, *row_counts[name])]
    verdict = combine_verdicts(subjects, parts, verdicts, findings + (analysis.findings if analysis else []))
    verdict = replace(verdict, analysis=analysis)
    if target:
        pair, variable = target
        test_table = compared[pair.name].holdout if pair.name else holdout
        verdict = replace(
            verdict, usefulness=measure_target_utility(pair, test_table, variable, settings.seed)
        )
    notes = [_format_row_counts(name, *counts) for name, counts in row_counts.items()]
    notes += [f"In `{name}`: {note}" for name, tables in compared.items() for note in tables.iter_notes()]
    notes += [f"Not compared: `{name}`, in which too few subjects have rows." for name in rare_names]
    if subjects.has_many_series:
        verdict = verdict.add_holdout_attacks(subjects, holdout, 1, settings.seed)
    else:
        notes.append("Not compared, with so few subjects: the relations across tables, and any holdout.")
    return Evaluation(subjects, verdict, notes, settings.show_real, _reject_scores, list(parts.values()))


def _check_keys(tables: Tables, links: Links, layout: LinkedLayout) -> Iterator[Finding]:
    """Yield the rows whose subject does not exist, and the duplicates of keys that are unique in the real tables."""
    for name, table_layout in layout.tables.items():
        frame, indices, key = tables[name].frame, links.subject_indices[name], table_layout.id[0]
        violations = [(key, f"is not in `{layout.subject_table}`", indices < 0)]
        if name == layout.subject_table:
            violations.append((key, "is a duplicate", pd.Index(indices).duplicated() & (indices >= 0)))
        for own_key in table_layout.own_keys:
            for column in find_columns(tables[name], [own_key.name]) or ():
                violations.append((column, "is a duplicate", frame[column].duplicated().to_numpy()))
        for column, problem, rows in violations:
            if rows.any():
                text = (
                    f"in `{name}`, the key `{column}` {problem} in {format_count(rows.sum(), 'row')} "
                    f"({format_percent(rows.mean())}), first in row {tables[name].get_line_number(rows.argmax())}"
                )
                effect = EffectSize(0, rows.mean(), SEVERE_EFFECT + rows.mean())
                yield Finding("key", (f"{name}.{column}",), text, effect)


def _check_declared_rules(
    databases: Sequence[Tables], links: Sequence[Links], layout: LinkedLayout, options: TableOptions
) -> Iterator[Finding]:
    """A declared rule may span tables, so it is checked on the merged table, as in fitting."""
    real, synthetic = (merge_tables(databases[index], links[index], layout, options) for index in (0, 1))
    pair = ComparedTables.from_tables([real.table, synthetic.table], real.options).pair
    rules = zip(pair.real.rules, pair.synthetic.rules, strict=True)
    return compare_violations(pair, [violations for violations in rules if violations[0].declared])


def _check_rare_table(name: str, real: Array, synthetic: Array) -> Iterator[Finding]:
    """Compare only each subject's number of rows. An empty table is a finding, like an empty column."""
    findings = list(compare_eventless_shares([((x == 0).sum(), len(x)) for x in (real, synthetic)], (name,)))
    if real.any() and not synthetic.any() and not findings:
        findings = [
            Finding("gaps", (name,), "no subject has a row", EffectSize(real.mean(), 0, NOTABLE_EFFECT))
        ]
    return (replace(finding, text=f"in `{name}`, {finding.text}") for finding in findings)


def _format_row_counts(name: str, real: Array, synthetic: Array) -> str:
    return (
        f"Rows of `{name}` for each subject: {synthetic.mean():.3g} against {real.mean():.3g}. Subjects with "
        f"none: {format_percent((synthetic == 0).mean())} against {format_percent((real == 0).mean())}."
    )


def _reject_scores() -> NoReturn:
    raise TsgenError(
        "The papers' scores (--scores) are for one table. Evaluate a table of events on its own."
    )

"""One verdict for linked tables: the checks of each table, and those across tables on the subjects' summaries."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tsgen.evaluation.table_checks.checks import (
    correlation,
    cross_table,
    effects,
    memorization,
)
from tsgen.evaluation.table_checks.finding import Finding, format_count, sort_by_size
from tsgen.evaluation.table_checks.subsampling import subsample_tables
from tsgen.evaluation.table_checks.table_arrays import POSITION_TIME
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.verdict import Verdict

MIN_LISTED_T_VALUE = 3.5
USEFULNESS_GRADES = "poor", "fair", "unknown", "good"


def combine_verdicts(
    subjects: TablePair,
    parts: Mapping[str, TablePair],
    verdicts: Mapping[str, Verdict],
    findings: list[Finding],
) -> Verdict:
    """Merge `findings` and the `verdicts` of the `parts` with the checks across tables."""
    findings, privacy_findings, compared_effects = list(findings), [], []
    for name, part in parts.items():
        verdict = verdicts[name]
        findings += [_qualify_finding(finding, part) for finding in verdict.fidelity_findings]
        privacy_findings += [_qualify_finding(finding, part) for finding in verdict.privacy_findings]
        compared_effects += [
            replace(pair, outcome=f"{pair.outcome} in `{name}`", columns=_qualify_names(pair.columns, name))
            for pair in verdict.effects
        ]
    if subjects.has_many_series:
        subsample = subsample_tables(subjects)
        relations = correlation.compare_column_pairs(subsample)
        relation_findings, cross_effects = effects.compare_effects(
            subsample, lambda effect_findings: _merge_relations(relations + effect_findings, subjects)
        )
        findings += relation_findings
        compared_effects += cross_effects
        timed = [part for part in parts.values() if part.time != POSITION_TIME]
        findings += [finding for part in timed for finding in cross_table.check_time_bounds(subjects, part)]
        findings += cross_table.check_event_timing(subjects, timed)
        copies = list(_find_copied_subjects(subjects))
        copied = {series for finding in copies for series in finding.series}
        privacy_findings = copies + [
            f for f in privacy_findings if not (f.series and copied >= set(f.series))
        ]
    usefulness = [replace(v.usefulness, table=name) for name, v in verdicts.items() if v.usefulness]
    largest = max(verdicts.values(), key=lambda verdict: verdict.row_count)
    return Verdict(
        sort_by_size(findings),
        sort_by_size(privacy_findings),
        largest.min_detectable_shift,
        largest.row_count,
        min(usefulness, key=lambda x: (USEFULNESS_GRADES.index(x.grade), -x.ratio), default=None),
        # Among so many effects, dozens are significant at 5% by chance.
        effects.sort_effects(
            pair
            for pair in compared_effects
            if abs(pair.real.value) >= MIN_LISTED_T_VALUE * pair.real.std_error
        ),
        None,
    )


def _qualify_names(columns: tuple[str, ...], table_name: str) -> tuple[str, ...]:
    return tuple(f"{table_name}.{column}" for column in columns)


def _qualify_finding(finding: Finding, part: TablePair) -> Finding:
    """Name the table in `finding`, and convert its series to indices of subjects."""
    subject_indices = part.synthetic.subject_indices[list(finding.series)]
    return replace(
        finding,
        columns=_qualify_names(finding.columns, part.name),
        text=f"in `{part.name}`, {finding.text}",
        series=tuple(subject_indices[subject_indices >= 0]),
    )


def _merge_relations(findings: list[Finding], subjects: TablePair) -> Iterator[Finding]:
    """Keep one finding for each pair of tables, because a broken link affects all of their relations."""
    table_names = {variable.name: variable.table for variable in subjects.variables}
    groups: dict[frozenset[str], list[Finding]] = {}
    # A finding with a chart comes first.
    for finding in sorted(sort_by_size(findings), key=lambda finding: finding.chart is None):
        groups.setdefault(frozenset(table_names[name] for name in finding.columns), []).append(finding)
    for names, group in groups.items():
        first, tables_text = group[0], " and ".join(f"`{name}`" for name in sorted(names))
        pair_count = len({frozenset(finding.columns) for finding in group})
        yield replace(
            first,
            columns=tuple(dict.fromkeys(name for finding in group for name in finding.columns)),
            text=f"{pair_count} relations between {tables_text} differ. For one, " * (pair_count > 1)
            + first.text,
            effect=first.effect.raise_to_min_size(max(finding.effect.size for finding in group)),
        )


def _find_copied_subjects(subjects: TablePair) -> Iterator[Finding]:
    for finding in memorization.check_memorization(subjects, 1):
        count, precision = len(finding.series), "exactly" if finding.is_severe else "with small changes"
        verb = "copies" if count == 1 else "copy"
        text = f"{format_count(count, 'subject')} {verb} a whole real subject across all tables, {precision}"
        yield replace(finding, text=text)

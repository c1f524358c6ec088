"""Checks series lengths, start times and the intervals between rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.evaluation.table_checks.chart_data import make_bar_chart, make_distribution_chart
from tsgen.evaluation.table_checks.checks.marginals import find_distribution_difference
from tsgen.evaluation.table_checks.checks.ranges import find_invalid_values
from tsgen.evaluation.table_checks.checks.seasonality import HOUR, WEEKDAY, compute_cycle_positions
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair, compute_fisher_p_value
from tsgen.evaluation.table_checks.table_arrays import Variable, sample_finite_values
from tsgen.evaluation.table_checks.two_sample_tests import FAMILYWISE_ALPHA, TablePair

TEST_COUNT = 5
UNITS_PER_DAY = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86_400}
MIN_LOG_LENGTH_RATIO = 0.1  # of the mean series lengths
MIN_EVENTLESS_EFFECT = 0.1  # half the usual size, since losing these subjects biases every rate
MAX_SPAN_DEFICIT = 0.2  # the fraction of the real span that a table of few series may lack


def check_timing(tables: TablePair) -> Iterator[Finding]:
    time = tables.time
    counts = [(table.eventless_count, table.eventless_count + table.series_count) for table in tables.arrays]
    yield from compare_eventless_shares(counts, (time.name,))
    if tables.has_many_series:
        yield from _check_lengths(tables)
        starts = tables.map_tables(lambda table: table.assign_to_first_rows(table.times[table.first_rows]))
        start = replace(time, name=f"first {time.name}", static=True)
        subject = f"a series' first `{time.name}`"
        findings = [*_compare_distributions(tables, start, starts, subject, ("early", "late"))]
        findings += find_invalid_values(tables, start, starts, subject, TEST_COUNT)
        yield from (
            replace(finding, check="timing", columns=(time.name,)) for finding in select_most_severe(findings)
        )
    else:
        yield from _check_spans(tables)
    if time.kind == "date":
        yield from select_most_severe(
            finding for cycle in (HOUR, WEEKDAY) for finding in _check_unseen_cycle_positions(tables, cycle)
        )


def compare_eventless_shares(counts: list[tuple[int, int]], columns: tuple[str, ...]) -> Iterator[Finding]:
    """`counts` has the number of subjects without events and of all subjects, for each table."""
    real, synthetic = counts
    p_value = 2 * min(compute_fisher_p_value(*real, *synthetic), compute_fisher_p_value(*synthetic, *real))
    shares = [eventless_count / count for eventless_count, count in counts]
    size = abs(shares[1] - shares[0]) / max(np.sqrt(np.mean(shares) * (1 - np.mean(shares))), 1e-9)
    if size >= MIN_EVENTLESS_EFFECT and p_value < FAMILYWISE_ALPHA:
        effect = EffectSize(shares[0], shares[1], size, p_value).raise_to_min_size()
        text = f"too {effect.select_by_direction('few', 'many')} subjects have no events: {effect.fractions_text}"
        chart = make_bar_chart("subjects", "%", {"without events": (100 * shares[0], 100 * shares[1])})
        yield Finding("timing", columns, text, effect, chart)


def _compare_distributions(
    tables: TablePair, variable: Variable, values: ArrayPair, subject: str, words: tuple[str, str]
) -> Iterator[Finding]:
    if difference := find_distribution_difference(tables, variable, values, TEST_COUNT, subject, words):
        yield Finding("timing", (tables.time.name,), *difference, make_distribution_chart(variable, values))


def _check_lengths(tables: TablePair) -> list[Finding]:
    lengths = tables.map_tables(lambda table: table.assign_to_first_rows(table.row_counts))
    length = Variable("rows in a series")
    subject, words = "the length of a series", ("short", "long")
    if tables.name:
        subject, words = "the number of rows of a subject who has any", ("low", "high")
    if findings := list(_compare_distributions(tables, length, lengths, subject, words)):
        return findings
    # Also compare means: a rank test misses the loss of a few long series that hold most rows.
    cap = np.quantile(np.r_[tables.real.row_counts, tables.synthetic.row_counts], 0.99)
    effect = tables.compare_means(
        (lengths[0].clip(max=cap), lengths[1].clip(max=cap)), TEST_COUNT, min_effect=0
    )
    if not effect or abs(np.log(effect.synthetic / effect.real)) < MIN_LOG_LENGTH_RATIO:
        return []
    real, synthetic = (float(table.row_counts.mean()) for table in tables.arrays)
    text = f"{subject} is too {effect.select_by_direction(*words)}: mean {synthetic:.3g} against {real:.3g}"
    effect = EffectSize(real, synthetic, max(effect.size, NOTABLE_EFFECT), effect.p_value)
    return [Finding("timing", (tables.time.name,), text, effect, make_distribution_chart(length, lengths))]


def check_intervals(tables: TablePair) -> Iterator[Finding]:
    intervals, unit = tables.map_tables(lambda table: table.diff_rows(table.times).astype(float)), ""
    if tables.time.kind == "date" and len(real_intervals := sample_finite_values(intervals[0])):
        unit = next(
            (unit for unit in UNITS_PER_DAY if np.median(real_intervals) * UNITS_PER_DAY[unit] > 0.99), "days"
        )
        intervals = tables.map_tables(lambda _, days: (days * UNITS_PER_DAY[unit]).round(3), intervals)
    subject = f"the wait between rows in `{tables.time.name}`"
    yield from _compare_distributions(
        tables, Variable("wait between rows", unit=unit), intervals, subject, ("short", "long")
    )


def _check_spans(tables: TablePair) -> Iterator[Finding]:
    """Use a fixed tolerance, as few series give no variance. A block split changes spans by the longest interval."""
    real, synthetic = (float(np.median(table.spans)) for table in tables.arrays)
    max_interval = max(np.nan_to_num(table.diff_rows(table.times)).max() for table in tables.arrays)
    if real - synthetic > MAX_SPAN_DEFICIT * real + 2 * max_interval:
        real_length, synthetic_length = (float(np.median(table.lengths)) for table in tables.arrays)
        text = f"a series covers {synthetic / real:.0%} of the real span of `{tables.time.name}`: {synthetic_length:,.0f} rows against {real_length:,.0f}"
        chart = make_bar_chart("a typical series", "rows", {"length": (real_length, synthetic_length)})
        yield Finding(
            "timing",
            (tables.time.name,),
            text,
            EffectSize(real_length, synthetic_length, NOTABLE_EFFECT),
            chart,
        )


def _check_unseen_cycle_positions(tables: TablePair, cycle: Variable) -> Iterator[Finding]:
    positions = compute_cycle_positions(cycle, tables)
    counts = np.bincount(positions[0].astype(int), minlength=24)
    marked = tables.map_tables(lambda _, table_positions: counts[table_positions.astype(int)] == 0, positions)
    effect = tables.compare_counts(
        marked, tables.map_tables(lambda table: np.ones(len(table), bool)), TEST_COUNT
    )
    if effect and effect.size >= NOTABLE_EFFECT:
        text = f"the {cycle.name} in `{tables.time.name}` is one that no real row has"
        chart = make_distribution_chart(cycle, positions)
        yield Finding("timing", (tables.time.name,), f"{text}: {effect.fractions_text}", effect, chart)

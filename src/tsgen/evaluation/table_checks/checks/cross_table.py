"""Checks of linked tables that relate the times of events to a subject's columns and to other events."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_distribution_chart
from tsgen.evaluation.table_checks.checks.rules import compare_violations
from tsgen.evaluation.table_checks.finding import Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import RuleViolations, TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import MIN_VALUES, TablePair

MAX_EXCEPTION_RATE = 0.01  # of the real events, for a column to bound their times
MIN_MISMATCH_RATIO = 5  # of the violations under other subjects' bounds to those under their own
MAX_CONTRAST_FEATURES = 12  # of each table
MIN_CONTRAST_EFFECT = 0.1


def check_time_bounds(subjects: TablePair, events: TablePair) -> list[Finding]:
    """Find the subjects' columns that real events stay within, such as the end of follow-up, and check them."""
    rules: list[tuple[RuleViolations, RuleViolations]] = []
    for variable in subjects.compared_variables:
        if variable.source or variable.kind != events.time.kind:
            continue
        limits, real = subjects.get_values(variable), events.real
        for side, word in ((1, "after"), (-1, "before")):
            checked, violated = _mark_violations(real, limits[0], side)
            # A true bound fails once each subject has the value of another.
            mismatched = _mark_violations(real, np.random.default_rng(0).permutation(limits[0]), side)[1]
            own_count, mismatch_count = (len(np.unique(real.series_index[x])) for x in (violated, mismatched))
            if (
                violated.sum() <= MAX_EXCEPTION_RATE * checked.sum()
                and mismatch_count >= MIN_VALUES + MIN_MISMATCH_RATIO * own_count
            ):
                columns = f"{events.name}.{events.time.name}", variable.name
                text = f"`{columns[0]}` is never {word} `{columns[1]}`"
                masks = (checked, violated), _mark_violations(events.synthetic, limits[1], side)
                real_rule, synthetic_rule = (RuleViolations(text, columns, False, *x) for x in masks)
                rules.append((real_rule, synthetic_rule))
    return list(compare_violations(events, rules))


def _mark_violations(events: TableArrays, limits: Array, side: int) -> tuple[Array, Array]:
    """Return the masks of checked and violating rows. A whole-numbered limit, such as a date, includes that day."""
    row_limits = events.get_subject_values(limits)
    times = events.times if np.nansum(limits % 1) else np.floor(events.times)
    return np.isfinite(row_limits), side * (times - row_limits) > 1e-9


def check_event_timing(subjects: TablePair, event_tables: Sequence[TablePair]) -> Iterator[Finding]:
    """Check, for each pair of tables, how the rows of either depend on the times of the other."""
    table_pairs = list(combinations(event_tables, 2))
    for pair in table_pairs:
        statistics = [x for order in (pair, pair[::-1]) for x in _iter_timing_statistics(subjects, *order)]
        yield from select_most_severe(
            Finding(
                "relation",
                columns,
                f"{description} is too {difference.select_by_direction('low', 'high')}: "
                f"{difference.synthetic:.2g} against {difference.real:.2g}",
                difference.raise_to_min_size(),
                make_distribution_chart(Variable("the subjects' values"), values),
            )
            for description, columns, values in statistics
            if (
                difference := subjects.compare_means(
                    values, len(statistics) * len(table_pairs), MIN_CONTRAST_EFFECT
                )
            )
        )


def _iter_timing_statistics(
    subjects: TablePair, cause: TablePair, effect: TablePair
) -> Iterator[tuple[str, tuple[str, str], ArrayPair]]:
    """Yield statistics with one value per subject, so that differences between subjects cancel."""

    def average_by_subject(values: ArrayPair) -> ArrayPair:
        return effect.map_tables(
            lambda table, x, other: table.index_by_subject(table.compute_series_means(x), len(other)),
            values,
            subjects.arrays,
        )

    times = f"{cause.name}.{cause.time.name}", f"{effect.name}.{effect.time.name}"
    is_simultaneous = effect.map_tables(lambda a, b: _get_row_keys(a).isin(_get_row_keys(b)), cause.arrays)
    text = f"the share of rows of `{effect.name}` at the time of a row of `{cause.name}`"
    yield text, times, average_by_subject(is_simultaneous)

    onsets = [(f"row of `{cause.name}`", times[0], cause.map_tables(lambda table: table.times))] + [
        (
            f"{feature.title} in `{cause.name}`",
            f"{cause.name}.{feature.variable.name}",
            cause.map_tables(lambda table, x: np.where(x == 1, table.times, np.nan), feature.values),
        )
        for feature in cause.features[:MAX_CONTRAST_FEATURES]
        if feature.variable.kind == "label"
    ]
    for title, column, onset_times in onsets:
        first_times = cause.map_tables(
            lambda table, x, other: table.index_by_subject(table.get_first_finite(x), len(other)),
            onset_times,
            subjects.arrays,
        )
        elapsed = effect.map_tables(lambda table, x: table.times - table.get_subject_values(x), first_times)
        for feature in effect.varying_features[:MAX_CONTRAST_FEATURES]:
            after, before = (
                average_by_subject(
                    effect.map_tables(
                        lambda _, x, t, side=side: np.where(side * t > 0, x, np.nan), feature.values, elapsed
                    )
                )
                for side in (1, -1)
            )
            measure = "share" if feature.variable.kind == "label" else "rank"
            yield (
                f"the change in the {measure} of {feature.title} in `{effect.name}` after a subject's first {title}",
                (column, f"{effect.name}.{feature.variable.name}"),
                (after[0] - before[0], after[1] - before[1]),
            )


def _get_row_keys(table: TableArrays) -> pd.Index:
    """Return each row's subject and time as one number."""
    return pd.Index(table.subject_indices[table.series_index] + 1j * table.times.round(6))

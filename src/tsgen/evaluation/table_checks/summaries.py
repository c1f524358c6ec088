"""Tables with one row per series, whose static columns summarize its rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.table_arrays import POSITION_TIME, TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair

# A label that more series have is summarized by its fraction of the rows instead of by its presence.
MAX_LABEL_PREVALENCE = 0.8
ROW_COUNT = "row count"

type Summary = tuple[Variable, Callable[[TableArrays], Array]]  # the function gives one value per series


def summarize_series(tables: TablePair, holdout: TableArrays) -> tuple[TablePair, TableArrays]:
    summaries = dict(_iter_summaries(tables))
    real, synthetic, holdout = (
        _build_summary_table(
            table, {variable.name: summarize(table) for variable, summarize in summaries.items()}
        )
        for table in (*tables.arrays, holdout)
    )
    return TablePair(real, synthetic, list(summaries), POSITION_TIME, []), holdout


def summarize_subjects(
    parts: Sequence[tuple[TablePair, TableArrays | None]],
) -> tuple[TablePair, TableArrays | None]:
    """Join the summaries of linked tables, each with its holdout. The first is the table of subjects."""
    subject_tables, *_ = arrays = [list(filter(None, (*pair.arrays, holdout))) for pair, holdout in parts]
    variables: list[Variable] = []
    columns: list[dict[str, Array]] = [{} for _ in subject_tables]
    for (pair, _), tables in zip(parts, arrays, strict=True):
        for variable, summarize in _iter_summaries(pair):
            if variable.source and tables is subject_tables:
                continue
            name, source = (name and f"{pair.name}.{name}" for name in (variable.name, variable.source))
            variables.append(replace(variable, name=name, source=source, table=pair.name))
            default = 0 if variable.is_count else np.nan
            for values, table, subjects in zip(columns, tables, subject_tables, strict=True):
                values[name] = table.index_by_subject(summarize(table), len(subjects), default)
    real, synthetic, *holdout = (
        replace(
            _build_summary_table(subjects, values),
            ids=subjects.ids[np.argsort(subjects.subject_indices)],
            line_numbers=np.sort(subjects.line_numbers),
            subject_indices=np.arange(len(subjects)),
        )
        for subjects, values in zip(subject_tables, columns, strict=True)
    )
    return TablePair(real, synthetic, variables, POSITION_TIME, []), holdout[0] if holdout else None


def _build_summary_table(table: TableArrays, values: dict[str, Array]) -> TableArrays:
    return replace(
        table,
        offsets=np.arange(table.series_count + 1),
        times=np.zeros(table.series_count),
        values=values,
        filled={name: np.isfinite(column) for name, column in values.items()},
        sentinels={},
        identities={},
        rules=[],
        source_lengths=None,
    )


def _iter_summaries(tables: TablePair) -> Iterator[Summary]:
    """Yield the static columns, each other column's mean and change or its labels, and the series' extent."""
    for variable in sorted(tables.compared_variables, key=lambda variable: not variable.static):
        name = variable.name
        make_variable = partial(Variable, static=True, source=name)
        if variable.static:
            yield variable, partial(_get_first_values, name)
        elif variable.kind != "label":
            yield make_variable(f"mean {name}", variable.kind), partial(_compute_means, name)
            yield make_variable(f"change in {name}"), partial(_compute_changes, name)
        else:
            for code in tables.select_common_labels(variable):
                label, fractions = variable.levels[code], partial(_compute_label_fractions, name, code)
                if (fractions(tables.real) > 0).mean() > MAX_LABEL_PREVALENCE:
                    yield make_variable(f"share of {name} = {label}"), fractions
                else:
                    yield (
                        make_variable(f"any {name} = {label}", is_count=True),
                        lambda table, fractions=fractions: np.ceil(fractions(table)),  # type: ignore[misc]
                    )
    time = replace(tables.time, static=True, source=tables.time.name)
    yield replace(time, name=ROW_COUNT, kind="number", is_count=True), lambda table: table.row_counts * 1.0
    if tables.time != POSITION_TIME:
        yield replace(time, name=f"first {time.name}"), lambda table: table.times[table.first_rows]
        yield replace(time, name=f"last {time.name}"), lambda table: table.times[table.last_rows]


def _get_first_values(name: str, table: TableArrays) -> Array:
    return table.get_first_finite(table.values[name])


def _compute_means(name: str, table: TableArrays) -> Array:
    return table.compute_series_means(table.values[name])


def _compute_changes(name: str, table: TableArrays) -> Array:
    """Return each series' last value minus its first, or NaN if it has fewer than two."""
    values = table.values[name]
    rows = np.where(np.isfinite(values), np.arange(len(values)), np.nan)
    first, last = (extreme.reduceat(rows, table.first_rows) for extreme in (np.fmin, np.fmax))
    first_values, last_values = (values[np.nan_to_num(x).astype(int)] for x in (first, last))
    return np.where(last > first, last_values - first_values, np.nan)


def _compute_label_fractions(name: str, code: int, table: TableArrays) -> Array:
    return table.compute_series_means(table.values[name] == code)

"""An event table in long format, with one reading in each row. Each variable is a column of the merged table."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.thresholds import count_holders
from tsgen.tables.cell_parser import CellParser, to_text
from tsgen.tables.io.dtypes import make_missing_column, overwrite_cells
from tsgen.tables.linked.layout import LongLayout, MergedColumn, TableLayout

MIN_ATTRIBUTE_COVERAGE = 0.9  # of a variable's rows, so that one subject's comment is not saved as its unit
MIN_ORDER_RATIO = (
    4  # of the times that one variable directly precedes another to the times that it follows it
)


def group_readings(subject_indices: Array, times: Array, variable_codes: Array) -> Array:
    """Return each reading's group: one for each subject and time, and another for each repeat of a variable."""
    keys = pd.DataFrame({"subject": subject_indices, "time": times, "variable": variable_codes})
    keys["variable"] = keys.groupby(list(keys), sort=False, dropna=False).cumcount()
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()


def _infer_variable_order(subject_indices: Array, times: Array, codes: Array) -> tuple[Array, bool]:
    """Return the variable codes in the usual order of simultaneous readings, and whether repeats are adjacent."""
    readings = pd.DataFrame({"subject": subject_indices, "time": times, "code": codes})[codes >= 0]
    previous = readings.groupby(["subject", "time"]).code.shift(fill_value=-1)
    is_repeat, is_step = readings.duplicated(), (previous >= 0) & (previous != readings.code)
    steps = Counter(zip(previous[is_step & ~is_repeat], readings.code[is_step & ~is_repeat], strict=True))
    predecessors: dict[int, list[int]] = {code: [] for code in range(codes.max() + 1)}
    for (first, second), count in steps.items():
        predecessors[second] += [first] * (count > MIN_ORDER_RATIO * (steps[second, first] + 1))
    try:
        order = list(TopologicalSorter(predecessors).static_order())
    except CycleError:
        order = list(predecessors)
    return np.array(order, int), bool((is_repeat & ~is_step).sum() > (is_repeat & is_step).sum())


def infer_long_layout(
    parser: CellParser,
    variable: str,
    value: str,
    columns: list[MergedColumn],
    subject_indices: Array,
    times: Array,
    min_group_size: int,
) -> tuple[LongLayout, list[MergedColumn]]:
    """Each of the other `columns` depends on the variable, or on the time, or else is pivoted like the value."""
    variables = parser.parse_names(variable)
    codes, labels = pd.factorize(variables, sort=True)
    holder_counts = count_holders(codes[codes >= 0], subject_indices[codes >= 0], len(labels))
    order, has_adjacent_repeats = _infer_variable_order(subject_indices, times, codes)
    labels = labels[order[holder_counts[order] >= min_group_size]]
    groups = group_readings(subject_indices, times, codes)
    attributes, shared, pivoted = {}, [], [value]
    for column in (column for column in columns if column.source not in (variable, value)):
        text = to_text(cells := parser.table.frame[column.source])
        by_variable = text.mask(text == "").groupby(variables)
        coverage = by_variable.count() / by_variable.size()
        if parser.options.kinds.get(column.source) == "ignored":
            shared.append(column)
        elif (
            cells.dtype.kind in "Oiuf"
            and by_variable.nunique().max() == 1
            and (coverage[coverage > 0] >= MIN_ATTRIBUTE_COVERAGE).all()
        ):
            attributes[column.source] = by_variable.first()[labels].dropna().to_dict()
        elif text.groupby(groups).nunique().max() == 1:
            shared.append(column)
        else:
            pivoted.append(column.source)
    long = LongLayout(
        variable=variable, value=value, attributes=attributes, has_adjacent_repeats=has_adjacent_repeats
    )
    return long, shared + [
        MergedColumn(name=label if source == value else f"{label}.{source}", source=source, variable=label)
        for label in labels
        for source in pivoted
    ]


def melt_readings(
    frame: pd.DataFrame, rows: Array, time_indices: Array, layout: TableLayout, long: LongLayout
) -> tuple[Array, dict[str, pd.Series]]:
    """Return the merged row of each reading in `rows`, and the columns that depend on its variable.

    `time_indices` numbers the distinct subjects and times of the merged rows.
    """
    pivoted = [column for column in layout.columns if column.variable is not None]
    reading_rows = {
        column.variable: rows[(to_text(frame[column.name].iloc[rows]) != "").to_numpy(bool)]
        for column in pivoted
        if column.source == long.value
    }
    rows = np.concat([rows[:0], *reading_rows.values()])
    order = np.argsort(time_indices[rows] if long.has_adjacent_repeats else rows, kind="stable")
    variables = pd.Series(
        np.repeat(list(reading_rows), list(map(len, reading_rows.values())))[order], dtype=str
    )
    labels = {long.variable: variables} | {
        name: variables.map(cells) for name, cells in long.attributes.items()
    }
    columns = {}
    for name, text in labels.items():
        present = np.flatnonzero(text.notna())
        columns[name] = overwrite_cells(
            make_missing_column(layout.dtypes[name], len(rows)), present, text.iloc[present]
        )
    for source in dict.fromkeys(column.source for column in pivoted):
        parts = [
            c.convert_marks(frame[c.name].iloc[reading_rows[c.variable]])
            for c in pivoted
            if c.source == source
        ]
        columns[source] = pd.concat(parts).iloc[order]
    return rows[order], columns

"""Merging of linked tables into one: the subjects' columns are static, and the events interleave by time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.errors import TsgenError
from tsgen.tables.io.dtypes import to_nullable_dtype
from tsgen.tables.io.long_format import MAX_CELLS
from tsgen.tables.linked.bounds import read_static_times
from tsgen.tables.linked.interleave import NO_TIME, assign_placeholder_times, interleave_events
from tsgen.tables.linked.layout import PRESENCE_LABELS, LinkedLayout
from tsgen.tables.linked.links import Links, Tables
from tsgen.tables.linked.names import matches_column
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table, TableFormat, TableStructure
from tsgen.tables.time.formats import to_timestamps

type CellIndices = dict[str, tuple[Array, Array]]


@dataclass(frozen=True)
class MergedTable:
    table: Table
    options: TableOptions
    layout: LinkedLayout
    # By merged column, the rows of its linked table that it holds, and the index of each in `table`.
    cell_indices: CellIndices


def merge_tables(
    tables: Tables, links: Links, layout: LinkedLayout, options: TableOptions, for_imputation: bool = False
) -> MergedTable:
    """For sampling, each event is a row with a type, and a subject without events has one row without a time.

    An imputer relates the cells of a row best. So with `for_imputation`, simultaneous events of different tables
    share a row, a flag for each table replaces the type, and every row has a time.
    """
    parsers = {name: layout.tables[name].create_parser(table, options) for name, table in tables.items()}
    variables = {
        name: pd.factorize(parsers[name].parse_names(tables[name].resolve_column(table_layout.long.variable)))
        for name, table_layout in layout.tables.items()
        if table_layout.long
    }
    variable_codes = {name: codes for name, (codes, _) in variables.items()}
    history = interleave_events(parsers, links, layout, variable_codes, join_ties=for_imputation)
    events, column_count = history.rows, sum(len(table.columns) for table in layout.tables.values())
    if len(events) * column_count > MAX_CELLS:
        raise TsgenError(
            f"The linked tables have {len(events):,} events and {column_count:,} columns, which is more than the "
            f"limit of {MAX_CELLS:,} cells. Use a sample of the subjects, or fewer columns."
        )
    subject_indices = events["subject"].to_numpy()
    first_rows = subject_indices.searchsorted(np.arange(links.subject_count))
    columns, cell_indices = {layout.id_column: subject_indices}, {}
    has_types = not (for_imputation and layout.event_tables)
    if has_types:
        type_codes = events["type"] if layout.event_tables else np.zeros(len(events), int)
        columns[layout.type_column] = pd.Categorical.from_codes(
            type_codes, [*layout.event_tables, layout.subject_table]
        )
    for name, table_layout in layout.tables.items():
        is_static = table_layout.role != "events"
        targets = first_rows[links.subject_indices[name]] if is_static else history.row_indices[name]
        # Each row of a subject repeats the static cells of its first row.
        donors = first_rows[subject_indices] if is_static else np.arange(len(events))
        sources = _invert_indices(targets, np.flatnonzero(targets >= 0), donors)
        if table_layout.presence_column and (is_static or not has_types):
            columns[table_layout.presence_column] = pd.Categorical.from_codes(
                (sources >= 0) * 1, PRESENCE_LABELS
            )
        if table_layout.clock_column:
            columns[table_layout.clock_column] = np.r_[history.times[name] % DAY, np.nan][sources]
        for column in table_layout.columns:
            is_source = targets >= 0
            if column.variable is not None:
                codes, labels = variables[name]
                is_source &= np.isin(codes, np.flatnonzero(labels == column.variable))
            rows, cells = (
                np.flatnonzero(is_source),
                tables[name].frame[tables[name].resolve_column(column.source)],
            )
            columns[column.name] = column.convert_marks(
                _take_cells(cells, _invert_indices(targets, rows, donors))
            )
            cell_indices[column.name] = rows, targets[rows]
    structure = _build_structure(layout, has_types, _create_locator(tables, layout, events, cell_indices))
    table = Table(pd.DataFrame(columns, copy=False), TableFormat(), "the linked tables", structure=structure)
    is_untimed = (events["time"] == NO_TIME) | (events["time"].isna() & for_imputation)
    static_times = read_static_times(table, first_rows, layout.static_times, layout.is_dated)
    times = assign_placeholder_times(events, is_untimed, static_times, layout)
    table.frame.insert(1, layout.time_column, to_timestamps(times) if layout.is_dated else times)
    label_names = [name for name in layout.structural_columns if name in columns]
    return MergedTable(table, _translate_options(options, layout, label_names), layout, cell_indices)


def _invert_indices(targets: Array, rows: Array, donors: Array) -> Array:
    """Return for each merged row the one of `rows` whose target is its donor row, or -1."""
    sources = np.full(len(donors), -1)
    sources[targets[rows]] = rows
    return sources[donors]


def _take_cells(cells: pd.Series, indices: Array) -> pd.Series:
    """Return the `cells` at `indices`, with a missing value for -1."""
    if (indices < 0).any() and cells.dtype.kind in "iub":
        cells = cells.astype(to_nullable_dtype(str(cells.dtype)))
    return pd.Series(cells.array.take(indices, allow_fill=True), dtype=cells.dtype, copy=False)


def _create_locator(
    tables: Tables, layout: LinkedLayout, events: pd.DataFrame, cell_indices: CellIndices
) -> Callable[[str | None, int], tuple[Table, str, int]]:
    def locate_cell(merged_name: str | None, row: int) -> tuple[Table, str, int]:
        for name, table_layout in layout.tables.items():
            for column in (column for column in table_layout.columns if column.name == merged_name):
                rows, targets = cell_indices[column.name]
                if table_layout.role != "events":
                    row = events["subject"].searchsorted(events["subject"].iloc[row])
                return tables[name], tables[name].resolve_column(column.source), rows[targets == row][-1]
        name = [*layout.event_tables, layout.subject_table][events["type"].iloc[row]]
        return tables[name], layout.tables[name].id[0], events["row"].iloc[row]

    return locate_cell


def _build_structure(
    layout: LinkedLayout, has_types: bool, locate_cell: Callable[[str | None, int], tuple[Table, str, int]]
) -> TableStructure:
    static_names, pivoted_names, conditions = set(), set(), dict[str, dict[str, str]]()
    for name, table_layout in layout.tables.items():
        names = [
            *(column.name for column in table_layout.columns),
            *filter(None, [table_layout.clock_column]),
        ]
        pivoted_names |= {column.name for column in table_layout.columns if column.variable is not None}
        if table_layout.role != "events":
            static_names |= {*names, *filter(None, [table_layout.presence_column])}
        if table_layout.role == "events" and has_types:
            conditions.setdefault(layout.type_column, {}).update(dict.fromkeys(names, name))
        elif table_layout.presence_column:
            conditions[table_layout.presence_column] = dict.fromkeys(names, PRESENCE_LABELS[1])
    return TableStructure(frozenset(static_names), frozenset(pivoted_names), conditions, locate_cell)


def _translate_options(options: TableOptions, layout: LinkedLayout, label_names: list[str]) -> TableOptions:
    own_keys = [(name, key.name) for name, table in layout.tables.items() for key in table.own_keys]
    ignored = [
        name
        for name in options.ignore
        if not any(matches_column([name], *key) for key in own_keys) or layout.find_merged_names(name)
    ]
    return options.replace(
        id=[layout.id_column],
        time=[layout.time_column],
        variable=None,
        value=None,
        by_table={},
        decimal=".",
        ignore=list(layout.translate_keys(dict.fromkeys(ignored))),
        categorical=list(layout.translate_keys(dict.fromkeys([*options.categorical, *label_names]))),
        kinds=layout.translate_keys(options.kinds),
    )

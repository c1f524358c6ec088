"""Parsing of each linked table on its own, with the keys, times and layout that fitting would infer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.table_arrays import MANY_SERIES_THRESHOLD, POSITION_TIME, TableArrays
from tsgen.pipelines.compared_tables import ComparedTables
from tsgen.pipelines.evaluate import ROLES
from tsgen.tables.cell_parser import to_text
from tsgen.tables.linked.layout import LinkedLayout, TableLayout
from tsgen.tables.linked.links import Links, Tables, resolve_links
from tsgen.tables.linked.names import find_columns, matches_column
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table

# Added columns. A codec needs a column of values, which a table of only ids and times lacks.
SUBJECT_COLUMN, POSITION_COLUMN, CONSTANT_COLUMN = "(subject)", "(position)", "(constant)"


def resolve_all_links(databases: Sequence[Tables], options: TableOptions) -> list[Links]:
    """Invalid keys are an error in the real tables and the holdout, but a finding in the synthetic ones."""
    links = [resolve_links(databases[0], options)]
    options = options.replace(by_table={name: {"id": ids} for name, ids in links[0].id_columns.items()})
    for tables, role in zip(databases[1:], ROLES[1:], strict=False):
        if tables.keys() != databases[0].keys():
            raise TsgenError(
                f"The {role} tables are {', '.join(tables)}, but the real ones are {', '.join(databases[0])}. "
                "Pass the same tables, under the same names."
            )
        tables[links[0].subject_table].check_not_empty()
        links.append(resolve_links(tables, options, links[0].subject_table, validate=role != "synthetic"))
    return links


def read_linked_tables(
    databases: Sequence[Tables], links: Sequence[Links], layout: LinkedLayout, options: TableOptions
) -> dict[str, ComparedTables]:
    """Return the tables in which enough subjects have rows, the table of subjects first."""
    own_keys = [(name, key.name) for name, table in layout.tables.items() for key in table.own_keys]
    for name in options.declared_kinds:
        if not (layout.find_merged_names(name) or any(matches_column([name], *key) for key in own_keys)):
            raise TsgenError(f"No table has a column '{name}' other than an id or a time.")
    names = sorted(layout.tables, key=lambda name: name != layout.subject_table)
    # Among many subjects, the series of a rare table would count as fixed instead of as a sample.
    min_count = MANY_SERIES_THRESHOLD if links[0].subject_count >= MANY_SERIES_THRESHOLD else 1
    compared = {}
    for name in names:
        codes = [_number_series(name, tables[name], x) for tables, x in zip(databases, links, strict=True)]
        if name == layout.subject_table or (
            all(map(len, codes)) and min(len(pd.unique(series)) for series in codes[:2]) >= min_count
        ):
            compared[name] = _read_table(name, databases, links, codes, layout.tables[name], options)
    return compared


def _read_table(
    name: str,
    databases: Sequence[Tables],
    links: Sequence[Links],
    codes: list[Array],
    layout: TableLayout,
    options: TableOptions,
) -> ComparedTables:
    if layout.role != "events":  # the time of an extension is an ordinary column
        layout = layout.model_copy(update={"time_format": None})
    tables = [_replace_keys(x[name], layout, series) for x, series in zip(databases, codes, strict=True)]
    compared = ComparedTables.from_tables(tables, _select_options(name, layout, options))
    arrays = filter(None, (*compared.pair.arrays, compared.holdout))
    real, synthetic, *holdout = map(_link_series, arrays, codes, databases, links, strict=True)
    variables = [
        replace(variable, static=variable.static or layout.role != "events")
        for variable in compared.pair.variables
        if variable.name != CONSTANT_COLUMN
    ]
    time = compared.pair.time if layout.time_format else POSITION_TIME
    pair = replace(compared.pair, real=real, synthetic=synthetic, variables=variables, time=time, name=name)
    return replace(compared, pair=pair, holdout=holdout[0] if holdout else None)


def _number_series(name: str, table: Table, links: Links) -> Array:
    """Return each row's subject index. Ids without a subject get further numbers."""
    if name == links.subject_table:
        return np.arange(links.subject_count)
    indices = links.subject_indices[name].copy()
    unknown_ids = table.frame.loc[indices < 0, links.id_columns[name][0]]
    indices[indices < 0] = links.subject_count + pd.factorize(unknown_ids, use_na_sentinel=False)[0]
    return indices


def _replace_keys(table: Table, layout: TableLayout, series: Array) -> Table:
    keys = [*layout.id, *(key.name for key in layout.own_keys)]
    frame = table.frame.drop(columns=[column for key in keys for column in find_columns(table, [key]) or ()])
    columns = {SUBJECT_COLUMN: series, CONSTANT_COLUMN: 0.0}
    if not layout.time_format:
        columns[POSITION_COLUMN] = pd.Series(series).groupby(series).cumcount()
    return replace(table, frame=frame.assign(**columns))


def _select_options(name: str, layout: TableLayout, options: TableOptions) -> TableOptions:
    kinds = {
        column.variable or column.source: kind
        for column in layout.columns
        for declared_name, kind in options.declared_kinds.items()
        if any(
            matches_column([declared_name], name, x)
            for x in (column.name, column.source, column.variable or "")
        )
        and (column.variable is None or (layout.long and column.source == layout.long.value))
    }
    return TableOptions(
        **options.model_dump(include={"na", "keep", "fill_stuck", "holidays", "day_first", "decimal"}),
        **layout.long.model_dump(include={"variable", "value"}) if layout.long else {},
        id=SUBJECT_COLUMN,
        time=layout.time_format.columns if layout.time_format else POSITION_COLUMN,
        kinds=kinds | {CONSTANT_COLUMN: "number"},
        rules=options.rules is not False,
    )


def _link_series(arrays: TableArrays, series: Array, tables: Tables, links: Links) -> TableArrays:
    numbers = arrays.ids.astype(int)
    indices = np.where(numbers < links.subject_count, numbers, -1)
    first, *others = (
        to_text(tables[links.subject_table].frame[x]) for x in links.id_columns[links.subject_table]
    )
    return replace(
        arrays,
        ids=(first.str.cat(others, sep=" / ") if others else first).to_numpy()[indices],
        subject_indices=indices,
        source_lengths=np.bincount(series)[numbers],
        eventless_count=max(links.subject_count - len(indices), 0),
    )

"""Inference of the layout of linked tables."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from tsgen.errors import TsgenError
from tsgen.privacy.thresholds import get_min_group_size
from tsgen.tables.cell_parser import CellParser, subsample_column
from tsgen.tables.columns.passthrough import KeyColumn
from tsgen.tables.ids import SyntheticIdGenerator
from tsgen.tables.io.long_detection import infer_long_format
from tsgen.tables.linked.bounds import find_bounds, parse_static_times
from tsgen.tables.linked.keys import find_own_keys
from tsgen.tables.linked.layout import LinkedLayout, MergedColumn, Role, TableLayout
from tsgen.tables.linked.links import Links, Tables
from tsgen.tables.linked.names import get_declared_columns, matches_column
from tsgen.tables.linked.readings import infer_long_layout
from tsgen.tables.linked.times import EventTimes, find_clock_tables, read_extension_times, resolve_times
from tsgen.tables.numbers.number_format import NumberFormat
from tsgen.tables.options import TableOptions
from tsgen.tables.table import deduplicate_names, log

CONSTANT_TIME = "(time)"


def infer_layout(tables: Tables, links: Links, options: TableOptions, protect: bool = True) -> LinkedLayout:
    """With `protect=False`, the layout names variables that few subjects have, and must never be saved."""
    if options.wide or any(table.format.kind == "array" for table in tables.values()):
        raise TsgenError(
            "Linked tables need named columns and a row for each event: not arrays, and not --wide."
        )
    for key in ("time", "variable", "value"):
        if getattr(options, key) and not any(
            get_declared_columns(n, t, options, key) for n, t in tables.items()
        ):
            raise TsgenError(f"No table has the column that --{key} names: {getattr(options, key)!r}.")
    parsers = {name: _create_parser(name, tables, links, options) for name in tables}
    min_group_size = get_min_group_size(links.subject_count) if protect else 1
    roles = {name: _infer_role(name, links, min_group_size) for name in tables}
    for table in (tables[name] for name in tables if roles[name] == "rare" and len(tables[name].frame)):
        log.warning(f"Too few subjects have rows in {table.name} for a saved model. Samples leave it empty.")
    times = resolve_times({name: parsers[name] for name in tables if roles[name] == "events"}, options)
    for name, event_times in times.items():
        if missing_count := np.isnan(event_times.values).sum():
            log.warning(f"{tables[name].name}: {missing_count:,} rows have no time, and are not used.")
    layouts = {
        name: _infer_table_layout(name, parser, roles[name], times.get(name), links, options, min_group_size)
        for name, parser in parsers.items()
    }
    for name in find_clock_tables(times, links.subject_indices):
        layouts[name] = layouts[name].model_copy(update={"clock_column": f"{name}.(time of day)"})
    time_names = {event_times.time_format.columns[0] for event_times in times.values()}
    id_names = links.id_columns[links.subject_table]
    layouts, (id_column, time_column, type_column) = _assign_unique_names(
        layouts, [id_names[0], time_names.pop() if len(time_names) == 1 else "time", "table"]
    )
    extensions = {name: parsers[name] for name in tables if roles[name] == "extension"}
    layouts, static_times = _add_bounds(
        layouts, parsers, times | read_extension_times(extensions, options, times), links
    )
    subjects = parsers[links.subject_table]
    return LinkedLayout(
        tables=layouts,
        subject_count=links.subject_count,
        ids=[SyntheticIdGenerator.from_ids(subjects, subjects.table.frame[name]) for name in id_names],
        id_column=id_column,
        time_column=time_column,
        type_column=type_column,
        static_times=static_times,
    )


def _create_parser(name: str, tables: Tables, links: Links, options: TableOptions) -> CellParser:
    """Return a parser with the options that concern the table `name`."""
    kinds = {
        column: kind
        for column in tables[name].frame
        for declared_name, kind in options.declared_kinds.items()
        if matches_column([declared_name], name, column)
    }
    shared = options.model_dump(include={"na", "keep", "day_first", "decimal"})
    shared |= {
        key: values[0]
        for key, values in options.by_table.get(name, {}).items()
        if key in shared and values and shared[key] is None
    }
    return CellParser(tables[name], TableOptions(id=links.id_columns[name], kinds=kinds, **shared))


def _infer_role(name: str, links: Links, min_group_size: int) -> Role:
    if name == links.subject_table:
        return "subjects"
    if len(holders := np.unique(links.subject_indices[name])) < min_group_size:
        return "rare"
    return "extension" if len(holders) == len(links.subject_indices[name]) else "events"


def _infer_table_layout(
    name: str,
    parser: CellParser,
    role: Role,
    times: EventTimes | None,
    links: Links,
    options: TableOptions,
    min_group_size: int,
) -> TableLayout:
    table, subject_indices = parser.table, links.subject_indices[name]
    frame, time_names = table.frame, times.time_format.columns if times else []
    excluded = set(frame) if role == "rare" else {*parser.options.id, *time_names}
    own_keys = find_own_keys(name, table, options, excluded)
    columns = [
        MergedColumn(name=column, source=column) for column in frame if column not in {*excluded, *own_keys}
    ]
    long = None
    if role == "events" and (pair := _resolve_long_columns(name, parser, time_names, own_keys, options)):
        row_times = times.values if times else np.zeros(len(frame))
        long, columns = infer_long_layout(parser, *pair, columns, subject_indices, row_times, min_group_size)
    if parser.decimal == ",":
        numeric_names = [column for column in frame if _is_numeric_text(parser, column)]
        columns = [c.model_copy(update={"has_decimal_comma": c.source in numeric_names}) for c in columns]
    is_partial = len(frame) < links.subject_count
    return TableLayout(
        role=role,
        table_format=table.format,
        suffix=table.suffix,
        decimal=parser.decimal,
        dtypes={column: str(dtype) for column, dtype in frame.dtypes.items()},
        id=parser.options.id,
        own_keys=[SyntheticIdGenerator.from_ids(parser, frame[key]) for key in own_keys],
        columns=columns,
        long=long,
        presence_column=f"has_{name}" if role == "events" or (role == "extension" and is_partial) else None,
        time_format=times.time_format if times else None,
        time_columns=[
            KeyColumn(
                name=n, dtype=str(frame[n].dtype), style=NumberFormat.from_column(frame[n], parser.decimal)
            )
            for n in time_names
        ],
        granularity=times.granularity if times else 0,
    )


def _is_numeric_text(parser: CellParser, name: str) -> bool:
    cells = subsample_column(parser.table.frame[name])
    values, is_unparsable = parser.try_parse_numbers(cells)
    return bool(cells.dtype.kind == "O" and np.isfinite(values).sum() > is_unparsable.sum())


def _resolve_long_columns(
    name: str, parser: CellParser, time_names: list[str], own_keys: list[str], options: TableOptions
) -> tuple[str, str] | None:
    """Return the columns of variable names and of values, if the table is in long format."""
    variable, value = (
        get_declared_columns(name, parser.table, options, key) for key in ("variable", "value")
    )
    if variable is not None and value is not None:
        return (variable[0], value[0]) if variable and value else None
    frame = parser.table.frame.drop(columns=own_keys)
    if not time_names:  # all readings of a subject are simultaneous
        frame, time_names = frame.assign(**{CONSTANT_TIME: 0}), [CONSTANT_TIME]
    inferred = infer_long_format(
        CellParser(parser.table.with_frame(frame), parser.options.replace(time=time_names))
    )
    return (inferred.variable, inferred.value) if inferred.variable and inferred.value else None


def _assign_unique_names(
    layouts: Mapping[str, TableLayout], key_names: Collection[str]
) -> tuple[dict[str, TableLayout], list[str]]:
    """Prefix a column with its table's name if its own name occurs twice. Also return the `key_names`."""
    names = [(name, column.name) for name, layout in layouts.items() for column in layout.columns]
    own_keys = [key.name for layout in layouts.values() for key in layout.own_keys]
    counts = Counter(
        name.strip().casefold() for name in [*key_names, *own_keys, *(column for _, column in names)]
    )
    qualified = [
        f"{name}.{column}" if counts[column.strip().casefold()] > 1 else column for name, column in names
    ]
    presence_names = [layout.presence_column for layout in layouts.values() if layout.presence_column]
    unique_names = iter(deduplicate_names([*qualified, *presence_names, *key_names]))
    columns = {
        name: [column.model_copy(update={"name": next(unique_names)}) for column in layout.columns]
        for name, layout in layouts.items()
    }
    return {
        name: layout.model_copy(
            update={
                "columns": columns[name],
                "presence_column": layout.presence_column and next(unique_names),
            }
        )
        for name, layout in layouts.items()
    }, list(unique_names)


def _add_bounds(
    layouts: Mapping[str, TableLayout],
    parsers: Mapping[str, CellParser],
    times: Mapping[str, EventTimes],
    links: Links,
) -> tuple[dict[str, TableLayout], dict[str, bool | None]]:
    """Return the `layouts` with their bounds, and `LinkedLayout.static_times`."""
    is_dated = any(event_times.time_format.is_dated for event_times in times.values())
    static_times, day_first, bounded = {}, {}, dict(layouts)
    for name, layout in layouts.items():
        for column in layout.columns if layout.role != "events" else ():
            static_times[column.name] = np.full(links.subject_count, np.nan)
            values, day_first[column.name] = parse_static_times(parsers[name], column.source, is_dated)
            static_times[column.name][links.subject_indices[name]] = values
    for name, event_times in times.items():
        own_names = {column.source: column.name for column in layouts[name].columns}
        others = {
            column: values for column, values in static_times.items() if column not in own_names.values()
        }
        bounds = find_bounds(others, event_times.values, links.subject_indices[name], is_dated)
        static_time = own_names.get(event_times.time_format.columns[0])
        bounded[name] = layouts[name].model_copy(
            update={
                "bounds": bounds,
                "static_time": static_time,
                "has_empty_times": bool(np.isnan(event_times.values).any()),
            }
        )
    used_names = {
        name
        for layout in bounded.values()
        for name in (layout.static_time, *(b.column for b in layout.bounds))
    }
    return bounded, {name: value for name, value in day_first.items() if name in used_names}

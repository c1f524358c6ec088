"""Normalization of a table in any layout to rows sorted by series and time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser, to_text
from tsgen.tables.id_inference import DUPLICATE_TIME_THRESHOLD, infer_id_columns
from tsgen.tables.io.frames import ARRAY_ID, ARRAY_TIME
from tsgen.tables.io.long_detection import infer_long_format
from tsgen.tables.io.long_format import LongFormat
from tsgen.tables.io.wide import PERIOD_COLUMN, ROW_COLUMN, VALUE_COLUMN, WideFormat, parse_period_headings
from tsgen.tables.key_inference import SEQUENCE_NAME_PATTERN, infer_time_columns, matches_name
from tsgen.tables.options import TableOptions
from tsgen.tables.row_index import RowIndex
from tsgen.tables.row_sorting import has_repeated_times, mark_repeated_times, sort_rows
from tsgen.tables.schema_file.key_entries import check_column_names, check_unique_times
from tsgen.tables.schema_file.time_entries import apply_open_hours, parse_declared_times
from tsgen.tables.series_codes import compute_series_codes
from tsgen.tables.table import Table
from tsgen.tables.time.calendar import TickCalendar
from tsgen.tables.time.dst import infer_dst_zone, unwrap_midnight
from tsgen.tables.time.formats import ElapsedTimeFormat, EpochTimeFormat
from tsgen.tables.time.parsing import AnyTimeFormat, is_coarser_than_rows, parse_times

FILE_COLUMN = "source_file"
# The times, their format, and whether only the declared format can parse them.
type ParsedTimes = tuple[pd.Series, AnyTimeFormat | None, bool]


@dataclass(frozen=True)
class NormalizedTable:
    table: Table  # the input table
    options: TableOptions  # with time, id and layout resolved
    shape: LongFormat | WideFormat | None
    cells: CellParser  # of the normalized table: one row per time, one column per variable
    rows: RowIndex
    time_format: AnyTimeFormat | None
    calendar: TickCalendar

    @property
    def source_row_indices(self) -> Array:
        """For each sorted row, the index of the first input row that it derives from."""
        if isinstance(self.shape, LongFormat):
            return np.unique(self.shape.rows, return_index=True)[1].take(self.rows.order, mode="clip")
        return self.rows.order // (len(self.shape.variable_names) if self.shape else 1)

    def describe_row(self, mask: Array) -> str:
        """Name the first input row of those in `mask`, which is in sorted order."""
        row = self.source_row_indices[np.flatnonzero(mask)].min()
        table = self.table.structure.locate_cell(None, row)[0] if self.table.structure else self.table
        return f"row {self.table.get_line_number(row)} of {table.name}"


def normalize_table(
    table: Table,
    options: TableOptions,
    calendar: TickCalendar | None = None,
    variables: Sequence[str] = (),
    past_only: bool = False,
    keep_eventless: bool = False,
) -> NormalizedTable:
    """If `calendar` is given (from a saved model), `options` must be complete and nothing is inferred."""
    infer_options, parsed_times, has_declared_time = calendar is None, None, options.is_declared("time")
    if infer_options:
        options = _infer_time_options(table, resolve_column_names(table, options))
        if not (table.structure or (options.schema_file and options.schema_file.declares_layout)):
            options = infer_long_format(CellParser(table, options))
    if options.time or options.wide:  # otherwise the row position is the time
        table = drop_blank_rows(table, (options.time or table.frame.columns)[0])
    if infer_options and not options.is_declared("id") and not options.wide:
        options, parsed_times = _infer_id_options(table, options, has_declared_time)
    if options.id == [FILE_COLUMN] and FILE_COLUMN not in table.frame:
        table = _add_file_column(table)

    parser, layout = CellParser(table, options), None
    if options.variable or options.wide:
        layout = WideFormat.from_parser(parser) if options.wide else LongFormat.from_parser(parser, variables)
        keys = {"id": [ROW_COLUMN], "time": [PERIOD_COLUMN]} if options.wide else {}
        parser = CellParser(layout.table, options.replace(decimal=parser.decimal, **keys))
    if parsed_times is None or layout or not options.time:
        parsed_times = _parse_times(parser, plain_numbers=calendar is not None and calendar.unit == "number")
    ids = compute_series_codes(parser, parsed_times[0], past_only)
    times, time_format = _unwrap_clock_times(*parsed_times[:2], ids)
    options = options if parsed_times[2] else options.replace(time_format=None)
    if calendar and (times.dtype.kind == "M") == (calendar.unit == "number"):
        raise TsgenError(
            f"{table.name}: the time is dates in one table and numbers in the other. Use the same time format in both."
        )
    if calendar is None:
        calendar = TickCalendar.from_times(times.dropna(), ids[times.notna().to_numpy()])
        calendar = apply_open_hours(calendar, times, parser)
    rows = sort_rows(parser, ids, times, calendar, past_only, keep_eventless)
    normalized = NormalizedTable(table, options, layout, parser, rows, time_format, calendar)
    if infer_options and has_repeated_times(rows):
        if options.schema_file and options.is_declared("id"):
            check_unique_times(options, normalized.describe_row(mark_repeated_times(rows)))
        if parser.options.id or options.is_declared("id"):
            return normalized
        raise TsgenError(
            f"{table.name}: many rows share a time. Pass --id COLUMN for several series (repeat it for several "
            "columns), or --variable COLUMN --value COLUMN for long format (one reading per row). A schema file "
            "(--schema FILE) can set them too."
        )
    return normalized


def resolve_column_names(table: Table, options: TableOptions) -> TableOptions:
    """Return `options` with each column name resolved to its exact spelling in `table`."""
    if table.format.kind == "array":
        if (
            options.keys
            or options.variable
            or options.value
            or options.wide
            or options.declared_kinds
            or options.schema_file
        ):
            raise TsgenError(
                "An array has no columns to name. Pass a DataFrame to use options that name columns."
            )
        return options.replace(id=[ARRAY_ID], time=[ARRAY_TIME])
    if options.by_table:
        raise TsgenError(
            "Options by table are for linked tables. Pass a dict of tables, or --table NAME=FILE."
        )
    check_column_names(table, options, FILE_COLUMN)
    if bool(options.variable) != bool(options.value):
        raise TsgenError("Long format (one reading per row) needs both --variable and --value.")
    if options.wide and (options.time or options.variable):
        raise TsgenError("In a --wide table the headers are the time, so it takes no --time or --variable.")

    def resolve_name(name: str) -> str:
        is_variable = (
            options.variable and (to_text(table.frame[table.resolve_column(options.variable)]) == name).any()
        )
        return name if is_variable or name in (VALUE_COLUMN, FILE_COLUMN) else table.resolve_column(name)

    resolved = options.replace(
        **{
            key: table.resolve_column(name)
            for key in ("variable", "value")
            if (name := getattr(options, key))
        },
        time=[table.resolve_column(name) for name in options.time],
        id=[name if options.id == [FILE_COLUMN] else table.resolve_column(name) for name in options.id],
        **{key: list(map(resolve_name, getattr(options, key))) for key in ("ignore", "categorical")},
        kinds={resolve_name(name): kind for name, kind in options.kinds.items()},
    )
    used = [*resolved.keys, *filter(None, (resolved.variable, resolved.value)), *resolved.declared_kinds]
    if duplicates := [name for name in used if used.count(name) > 1]:
        raise TsgenError(
            f"'{duplicates[0]}' is named by two options, but a column can have only one role. Remove one of them."
        )
    return resolved


def is_wide_table(table: Table, options: TableOptions) -> bool:
    """Whether `table` has its periods in columns, by declaration or by inference."""
    if options.wide or not parse_period_headings(list(table.frame)):
        return bool(options.wide)
    return bool(_infer_time_options(table, resolve_column_names(table, options)).wide)


def _infer_time_options(table: Table, options: TableOptions) -> TableOptions:
    if options.is_declared("time") or options.wide:
        return options
    parser = CellParser(table, options)
    time = infer_time_columns(parser)
    periods = (
        parse_period_headings(list(table.frame)) if options.wide is None and not options.variable else {}
    )
    # With more than 12 period headers, a date column such as a founding date is not the time.
    if periods and (not time or len(periods) > 12):
        if time and table.frame[time[0]].is_unique and table.frame[time[0]].is_monotonic_increasing:
            raise TsgenError(
                f"{table.name}: the time may be '{time[0]}' or the headers. Pass --time {time[0]} or --wide."
            )
        return options.replace(wide=True)
    if options.variable and not time:
        raise TsgenError(f"{table.name}: long format (one reading per row) needs a time. Pass --time COLUMN.")
    return options.replace(time=time)


def _infer_id_options(
    table: Table, options: TableOptions, has_declared_time: bool
) -> tuple[TableOptions, ParsedTimes]:
    parser = CellParser(table, options)
    parsed_times = _parse_times(parser)
    if ids := infer_id_columns(parser, parsed_times[0]):
        return options.replace(id=ids), parsed_times
    has_duplicate_times = parsed_times[0].duplicated().mean() >= DUPLICATE_TIME_THRESHOLD
    if table.sources is not None and (has_duplicate_times or not options.time):
        return options.replace(id=[FILE_COLUMN]), parsed_times
    if options.time and not (options.variable or has_declared_time):
        if has_duplicate_times and matches_name(SEQUENCE_NAME_PATTERN, options.time[0]):
            return _infer_id_options(table, options.replace(time=[]), has_declared_time)
        if is_coarser_than_rows(parser, parsed_times[0]):
            options = options.replace(time=[])
    return options, parsed_times


def _add_file_column(table: Table) -> Table:
    files: str | pd.Series = table.name
    if table.sources is not None:
        names = table.sources.map(lambda path: Path(path).name)
        files = (names if names.nunique() == table.sources.nunique() else table.sources).astype(str)
    return replace(table, frame=table.frame.assign(**{FILE_COLUMN: files}))


def drop_blank_rows(table: Table, screening_column: str) -> Table:
    """Drop a file's blank rows. `screening_column` should have few empty cells."""
    if table.first_line is None and table.sources is None:
        return table
    candidates = table.frame[to_text(table.frame[screening_column]) == ""]
    blank = candidates.index[candidates.apply(to_text).eq("").all(axis=1)] if len(candidates) else []
    if not len(blank):
        return table
    sources = None if table.sources is None else table.sources.drop(blank).reset_index(drop=True)
    return replace(table, frame=table.frame.drop(blank).reset_index(drop=True), sources=sources)


def _parse_times(parser: CellParser, plain_numbers: bool = False) -> ParsedTimes:
    frame, options = parser.table.frame, parser.options
    if options.time and options.time_format:
        return parse_declared_times(parser)
    if options.time:
        try:
            return *parse_times(parser, options.time, plain_numbers), False
        except TsgenError as error:
            raise TsgenError(
                f"{error} A schema file (--schema FILE) can set `time` and `time_format`."
            ) from None
    steps = frame.groupby(options.id, dropna=False).cumcount() if options.id else pd.Series(frame.index)
    return steps.astype(float), None, False


def _unwrap_clock_times(
    times: pd.Series, time_format: AnyTimeFormat | None, ids: Array
) -> tuple[pd.Series, AnyTimeFormat | None]:
    """Unwrap `times` across midnight and daylight saving transitions."""
    if (
        isinstance(time_format, ElapsedTimeFormat)
        and time_format.time_of_day
        and (unwrapped := unwrap_midnight(times.to_numpy(), ids)) is not None
    ):
        return pd.Series(unwrapped), time_format.model_copy(update={"wraps": True})
    is_local = (
        time_format
        and time_format.is_dated
        and not time_format.zone
        and not isinstance(time_format, EpochTimeFormat)
    )
    if time_format and is_local and (zoned := infer_dst_zone(times, ids)):
        return zoned[0], time_format.model_copy(update={"zone": zoned[1], "local": True})
    return times, time_format

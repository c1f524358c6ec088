"""Conversion of dates that were read as text, for output in a format that has a date type."""

import re
from contextlib import suppress

from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser, is_text
from tsgen.tables.columns.date import DateColumn
from tsgen.tables.description import TableDescription
from tsgen.tables.io.imputed_frame import HIGH_SUFFIX, LOW_SUFFIX
from tsgen.tables.table import Table
from tsgen.tables.time.date_patterns import DatePattern
from tsgen.tables.time.multi_column import MultiColumnTimeFormat
from tsgen.tables.time.text_format import TextTimeFormat


def convert_date_columns(
    table: Table, codec: TableDescription, day_first: bool | None, is_parquet: bool
) -> Table:
    """Convert the date columns of a table read from text, unless a period, a zone or a digit would be lost."""
    if table.format.kind != "text":
        return table
    time_format = (
        codec.time_format.date if isinstance(codec.time_format, MultiColumnTimeFormat) else codec.time_format
    )
    formats = {time_format.columns[0]: time_format} if time_format else {}
    formats |= {
        column.name + suffix: column.time_format
        for column in codec.columns
        if isinstance(column, DateColumn)
        for suffix in ("", LOW_SUFFIX, HIGH_SUFFIX)
    }
    frame = table.frame.copy(deep=False)
    for name in (name for name in formats if name in frame and is_text(frame[name].dtype)):
        parser = CellParser(
            table,
            codec.options.replace(day_first=formats[name].day_first if day_first is None else day_first),
        )
        with suppress(TsgenError):  # a cell that is not a date keeps the column as text
            if parser.parse_labels(name).notna().any() and not parser.find_kept_cells(name).any():
                times, text_format = TextTimeFormat.read(parser, name)
                if _is_lossless(text_format, is_parquet):
                    frame[name] = times
    return table.with_frame(frame)


def _is_lossless(text_format: TextTimeFormat, is_parquet: bool) -> bool:
    """Excel and Stata have no time zones, and a precision of milliseconds."""
    date_format, clock = text_format.date_format, text_format.time_of_day
    return bool(
        isinstance(date_format, DatePattern)
        and re.search("%[dju]", date_format.pattern)
        and not text_format.end
        and (is_parquet or not text_format.zone)
        and (not clock or clock.decimals <= (6 if is_parquet else 3))
    )

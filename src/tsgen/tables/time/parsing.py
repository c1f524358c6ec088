"""Detection and parsing of a table's time format."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import SUBSAMPLE_ROWS, CellParser
from tsgen.tables.time.formats import (
    ElapsedTimeFormat,
    EpochTimeFormat,
    NativeTimeFormat,
    NumericTimeFormat,
    SerialDateFormat,
)
from tsgen.tables.time.multi_column import MultiColumnTimeFormat
from tsgen.tables.time.text_format import TextTimeFormat, contains_dates, parse_dates
from tsgen.tables.time.time_of_day import TimeOfDayFormat, contains_clock_times

MIN_ROWS_PER_COARSE_TIME = 4

AnyTimeFormat = Annotated[
    NumericTimeFormat
    | ElapsedTimeFormat
    | NativeTimeFormat
    | EpochTimeFormat
    | SerialDateFormat
    | TextTimeFormat
    | MultiColumnTimeFormat,
    Field(discriminator="kind"),
]


def parse_times(
    cells: CellParser, names: list[str], plain_numbers: bool = False
) -> tuple[pd.Series, AnyTimeFormat]:
    """Parse the time columns `names`, with NaN or NaT for missing times.

    With `plain_numbers`, numbers are never interpreted as dates.
    """
    name = names[0]
    column = cells.table.frame[name]
    if cells.parse_labels(name).isna().all() if column.dtype.kind == "O" else column.isna().all():
        raise TsgenError(f"{cells.table.name}: the time column '{name}' is empty. Pass --time COLUMN.")
    if len(names) > 1:
        return MultiColumnTimeFormat.read(cells, names)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().astype(float), ElapsedTimeFormat(columns=names)
    if contains_clock_times(column):
        seconds, clock_format = TimeOfDayFormat.parse_seconds(text := cells.parse_labels(name))
        if (is_invalid := text.notna().to_numpy() & np.isnan(seconds)).any():
            raise cells.table.make_cell_error(
                name, "an invalid time of day", int(is_invalid.argmax()), "Write it as 13:45."
            )
        return pd.Series(seconds), ElapsedTimeFormat(columns=names, time_of_day=clock_format)
    if contains_dates(column, digits=not plain_numbers):
        return parse_dates(cells, name)
    values, unreadable = cells.try_parse_numbers(column)
    if unreadable.any():
        raise cells.table.make_cell_error(
            name, "an invalid time", int(unreadable.argmax()), "Write times as numbers or as 2024-01-31."
        )
    return (
        None if plain_numbers else EpochTimeFormat.read(values, name) or SerialDateFormat.read(values, name)
    ) or (
        pd.Series(values),
        NumericTimeFormat(columns=names),
    )


def is_coarser_than_rows(cells: CellParser, times: pd.Series) -> bool:
    """Whether sorted `times` each span about equally many rows of one series, as the years of weekly rows do."""
    if not times.is_monotonic_increasing or not 1 < times.nunique() < len(times):
        return False
    run_lengths = times.value_counts(sort=False).to_numpy()
    lag = int(run_lengths.max())
    if min(run_lengths[1:-1], default=lag) < max(MIN_ROWS_PER_COARSE_TIME, 0.85 * lag):
        return False
    # If the rows of a time are different series, a value is closer to that of the previous time than of the previous row.
    head = cells.table.frame.drop(columns=cells.options.time).head(SUBSAMPLE_ROWS)
    values = head.apply(lambda column: cells.try_parse_numbers(column)[0])
    return not (values.diff(lag).abs().mean() < values.diff().abs().mean() / 2).any()

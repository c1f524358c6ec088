"""The times of the event tables, on one scale: wall-clock seconds since 1970, or plain numbers."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser, is_integer_valued
from tsgen.tables.key_inference import SEQUENCE_NAME_PATTERN, infer_time_columns, matches_name
from tsgen.tables.linked.names import get_declared_columns
from tsgen.tables.options import TableOptions
from tsgen.tables.time.formats import to_wall_seconds
from tsgen.tables.time.parsing import AnyTimeFormat, parse_times
from tsgen.tables.time.text_format import contains_dates


@dataclass(frozen=True)
class EventTimes:
    values: Array  # NaN where missing
    time_format: AnyTimeFormat

    @classmethod
    def from_columns(cls, parser: CellParser, names: list[str]) -> EventTimes:
        times, time_format = parse_times(parser, names)
        return cls(to_wall_seconds(times) if time_format.is_dated else times.to_numpy(float), time_format)

    @property
    def granularity(self) -> float:
        """The largest common unit of which every time is a multiple, or 0."""
        units = (DAY, 3600, 60, 1) if self.time_format.in_seconds else (1,)
        return next((unit for unit in units if is_integer_valued(self.values / unit)), 0)


def floor_times(times: Array, granularity: float) -> Array:
    return np.floor(times / granularity + 1e-9) * granularity if granularity else times


def resolve_times(parsers: Mapping[str, CellParser], options: TableOptions) -> dict[str, EventTimes]:
    """Return the times of those tables that have one. An inferred time must be comparable with the others."""
    declared = {name: get_declared_columns(name, p.table, options, "time") for name, p in parsers.items()}
    columns = {
        name: _infer_time_columns(parser) if declared[name] is None else declared[name]
        for name, parser in parsers.items()
    }
    times = {name: EventTimes.from_columns(parsers[name], names) for name, names in columns.items() if names}

    def rank_time(name: str) -> tuple[bool, bool, bool]:
        time_format = times[name].time_format
        is_sequence = matches_name(SEQUENCE_NAME_PATTERN, time_format.columns[0])
        return bool(declared[name]), time_format.is_dated, not is_sequence

    reference = max(times, key=rank_time, default="")
    for name in list(times):
        if declared[name] and rank_time(name)[1] != rank_time(reference)[1]:
            raise TsgenError(
                f"The time is dates in {parsers[reference].table.name}, but numbers in {parsers[name].table.name} "
                f"(column '{times[name].time_format.columns[0]}'). Convert one of them."
            )
        is_dated, is_measured = rank_time(name)[1:]
        if not declared[name] and (
            is_dated != rank_time(reference)[1] or (not is_dated and is_measured < rank_time(reference)[2])
        ):
            del times[name]
    return times


def read_extension_times(
    parsers: Mapping[str, CellParser], options: TableOptions, event_times: Mapping[str, EventTimes]
) -> dict[str, EventTimes]:
    """Return the times of those tables with at most one row for each subject that compare with `event_times`."""
    scales, times = {each.time_format.is_dated for each in event_times.values()}, dict[str, EventTimes]()
    for name, parser in parsers.items():
        with suppress(TsgenError):  # its columns are static either way
            times |= resolve_times({name: parser}, options)
    return {
        name: each
        for name, each in times.items()
        if each.time_format.is_dated in scales and len(each.time_format.columns) == 1
    }


def find_clock_tables(times: Mapping[str, EventTimes], subject_indices: Mapping[str, Array]) -> list[str]:
    """Return the tables whose time of day is better modelled apart from the date, as that of an appointment is.

    There are none if a table's events are typically less than a day apart, as the readings of a monitor are.
    """
    names = [name for name, each in times.items() if each.time_format.is_dated and each.granularity < DAY]
    for name in names:
        order = np.lexsort((times[name].values, subject_indices[name]))
        intervals = np.diff(times[name].values[order])[np.diff(subject_indices[name][order]) == 0]
        if (intervals >= DAY).sum() < (intervals > 0).sum() / 2:
            return []
    return names


def _infer_time_columns(parser: CellParser) -> list[str]:
    """Of several date columns, such as a start and an end, the first of the most complete ones is the time."""
    frame = parser.table.frame
    excluded = {*parser.options.id, *parser.options.declared_kinds}
    dates = pd.Series(
        {n: parser.parse_labels(n).count() for n in frame if n not in excluded and contains_dates(frame[n])}
    )
    if len(dates) > 1:
        return [dates.idxmax()]
    return infer_time_columns(parser) or list(dates.index)

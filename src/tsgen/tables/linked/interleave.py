"""The order of the events of several tables in one history."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.linked.layout import LinkedLayout
from tsgen.tables.linked.links import Links
from tsgen.tables.linked.readings import group_readings
from tsgen.tables.linked.times import EventTimes, floor_times

NO_TIME = -np.inf  # of an event from a table without a time


@dataclass(frozen=True)
class History:
    """The rows of a merged table. A subject without events has one, of type -1."""

    rows: pd.DataFrame  # the subject and time of each, and the type and source row of its first event
    row_indices: dict[str, Array]  # by event table, the index in `rows` of each of its rows, or -1
    times: dict[str, Array]  # by event table, the time of each of its rows


def interleave_events(
    parsers: Mapping[str, CellParser],
    links: Links,
    layout: LinkedLayout,
    variable_codes: Mapping[str, Array],
    join_ties: bool,
) -> History:
    """Tied events keep the order of the tables and of their rows. With `join_ties`, different tables' share a row."""
    parts, event_indices, table_times, offset = [], {}, {}, 0
    for type_code, (name, table_layout) in enumerate(layout.event_tables.items()):
        parser, subject_indices = parsers[name], links.subject_indices[name]
        times = np.full(len(subject_indices), NO_TIME)
        if table_layout.time_format:
            names = [parser.table.resolve_column(column) for column in table_layout.time_format.columns]
            times = EventTimes.from_columns(parser, names).values
        rows = np.flatnonzero(~np.isnan(times))
        groups = np.arange(len(rows))
        if name in variable_codes:
            groups = group_readings(subject_indices[rows], times[rows], variable_codes[name][rows])
        event_indices[name], table_times[name] = np.full(len(times), -1), times
        event_indices[name][rows] = offset + groups
        rows = rows[np.unique(groups, return_index=True)[1]]
        parts.append({"subject": subject_indices[rows], "time": times[rows], "type": type_code, "row": rows})
        offset += len(rows)
    eventless = np.setdiff1d(np.arange(links.subject_count), np.concat([[], *(p["subject"] for p in parts)]))
    parts.append({"subject": eventless, "time": np.nan if parts else NO_TIME, "type": -1, "row": eventless})
    events = pd.concat(map(pd.DataFrame, parts), ignore_index=True).sort_values(["subject", "time"])
    if any(table_layout.clock_column for table_layout in layout.tables.values()):
        events["time"] = floor_times(events["time"], DAY)
    tie_keys = ["subject", "time", *["type"] * join_ties]
    events["rank"] = events.groupby(tie_keys, sort=False, dropna=False).cumcount()
    positions = events.groupby(["subject", "time", "rank"], dropna=False).ngroup()
    rows = events.iloc[np.unique(positions, return_index=True)[1]].reset_index(drop=True)
    lookup = np.r_[positions.sort_index(), -1]
    return History(rows, {name: lookup[indices] for name, indices in event_indices.items()}, table_times)


def assign_placeholder_times(
    events: pd.DataFrame, is_target: pd.Series, static_times: Mapping[str, Array], layout: LinkedLayout
) -> Array:
    """Return the times of `events`, with one in each row of `is_target`.

    It is the subject's first time, or else the median first time within the subject's bounds.
    """
    times, subject_indices = events["time"].mask(is_target), events["subject"].to_numpy()
    first_times = times.groupby(subject_indices).min()
    if first_times.isna().all():
        return np.where(is_target, events.groupby("subject").cumcount(), times)
    defaults = first_times.quantile(0.5, "lower")
    for bound in (bound for table in layout.event_tables.values() for bound in table.bounds):
        defaults = bound.side * np.fmin(bound.side * defaults, bound.side * static_times[bound.column])
    return np.where(is_target, np.where(first_times.isna(), defaults, first_times)[subject_indices], times)

"""The table metadata in a codec, and the layout of its columns as model channels."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.registry import AnyColumn
from tsgen.tables.ids import SyntheticIdGenerator
from tsgen.tables.options import TableOptions
from tsgen.tables.row_index import RowIndex
from tsgen.tables.rules.ruleset import AnyRule, Ruleset
from tsgen.tables.table import CodecComponent, TableFormat
from tsgen.tables.time.calendar import TimeAxis
from tsgen.tables.time.parsing import AnyTimeFormat
from tsgen.tables.value_store import ValueStore


class TableDescription(CodecComponent, frozen=True):
    options: TableOptions  # with time, id and layout resolved
    table_format: TableFormat
    decimal: str
    header: list[str]  # of the input table
    pivot_labels: list[str] = []  # long-format variables, or wide-format periods
    variable_attributes: dict[str, dict[str, str]] = {}  # see `LongFormat.attributes`
    columns: list[AnyColumn]  # of the normalized table: one row per time, one column per variable
    rules: list[AnyRule] = []
    time_format: AnyTimeFormat | None
    time_axis: TimeAxis
    ids: list[SyntheticIdGenerator]
    eventless_tick: float | None = None  # the placeholder time of the series without events, if there are any

    @cached_property
    def columns_by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def zone(self) -> Any:
        return self.time_format and self.time_format.tzinfo

    def decode_missing_values(
        self, channels: Array, starts: Mapping[str, Array], known: ValueStore, rules: Ruleset
    ) -> ValueStore:
        """Fill the NaN cells of `known` with values decoded from `channels`, then enforce `rules`."""
        store = replace(known, values=dict(known.values), fixed={})
        store.free = {name: np.isnan(values) for name, values in known.values.items()}
        for column in sorted(known.columns.values(), key=self._get_anchor_depth):
            if column.has_values and (free := store.free[column.name]).any():
                column_channels = channels[:, self.channel_slices.get(column.name, slice(0))]
                start = starts.get(column.name, np.full(store.rows.series_count, np.nan))
                store.values[column.name] = np.where(
                    free, column.decode(column_channels, start, store), known[column.name]
                )
        rules.enforce(store)
        return store

    def build_row_index(self, ticks: Array, offsets: Array, eventless: Array | None = None) -> RowIndex:
        if eventless is not None:  # static dates are encoded relative to this placeholder
            ticks = np.where(eventless.repeat(np.diff(offsets)), self.eventless_tick, ticks)
        times = self.time_axis.calendar.to_times(ticks, self.zone)
        return RowIndex(np.arange(len(ticks)), offsets, times, ticks, eventless)

    def infer_schema(self, series: Series, steps: int | None = None) -> Schema:
        """`steps` defaults to the 90th percentile of the series lengths, capped at 24 or 48."""
        steps = steps or int(
            np.clip(np.quantile(series.lengths, 0.9), 2, 48 if len(series.values) >= 5000 else 24)
        )
        one_hot_slices = (
            self.channel_slices[column.name] for column in self.varying_columns if column.is_one_hot
        )
        group_index = {
            channel: part.start for part in one_hot_slices for channel in range(part.start, part.stop)
        }
        return Schema.from_series(
            series, steps, self.channel_names, group_index, [c.level_count for c in self.start_columns]
        )

    def _get_anchor_depth(self, column: Column) -> int:
        anchor = self.columns_by_name.get(column.anchor or "") if column.anchor else None
        return 0 if anchor is None else 1 + self._get_anchor_depth(anchor)

    @property
    def time_name(self) -> str | None:
        return self.time_format.columns[0] if self.time_format else None

    @property
    def varying_columns(self) -> list[Column]:
        return [column for column in self.columns if column.channel_names]

    @property
    def start_columns(self) -> list[Column]:
        """The columns with one value per series: static columns, and those with a start value."""
        return [column for column in self.columns if column.has_start]

    @cached_property
    def channel_slices(self) -> dict[str, slice]:
        """The channel slice of each time-varying column."""
        ends = np.cumsum([len(column.channel_names) for column in self.varying_columns]).tolist()
        return {
            c.name: slice(end - len(c.channel_names), end)
            for c, end in zip(self.varying_columns, ends, strict=True)
        }

    @property
    def channel_names(self) -> list[str]:
        return [name for column in self.columns for name in column.channel_names]

    @property
    def label_columns(self) -> set[str]:
        """The names of the columns that are not quantities, even if their cells look numeric."""
        kinds = ("category", "stage", "identity", "ignored")
        return {*self.options.id, *(column.name for column in self.columns if column.kind in kinds)}

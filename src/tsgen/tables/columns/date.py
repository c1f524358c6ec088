"""A date column other than the time, encoded as an offset from the time or from another date."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.tables.cell_parser import CellParser, to_text
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.time.formats import NativeTimeFormat, localize_times, to_timestamps, to_wall_seconds
from tsgen.tables.time.text_format import TextTimeFormat, contains_dates, parse_dates
from tsgen.tables.values import ColumnValues


class DateColumn(Column, frozen=True):
    """Its values are days since 1970."""

    kind: Literal["date"] = "date"
    time_format: Annotated[NativeTimeFormat | TextTimeFormat, Field(discriminator="kind")]
    granularity: float  # a day, a minute or a second, in days

    scale: ClassVar[str | None] = "date"
    has_intervals: ClassVar[bool] = True

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        is_digits = to_text(raw.column.head(20)).str.fullmatch(r"\d{8}(\d{4,6})?|").all()
        return bool(is_digits or not raw.is_numeric) and contains_dates(raw.column, digits=bool(is_digits))

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        times, time_format = parse_dates(raw.cells, raw.name)
        seconds = to_wall_seconds(times)[raw.rows.order]
        resolution = next((size for size in (DAY, 60) if not np.nansum(seconds % size)), 1) / DAY
        static = raw.resolve_static(raw.task != "compare" and raw.rows.is_static(seconds))
        return super().fit(raw, time_format=time_format, granularity=resolution, static=static)

    @classmethod
    def fit_anchors(cls, columns: dict[str, Column], store: ColumnValues) -> list[Column]:
        """Anchor each date to the time or the preceding date column that minimizes the std of its offsets.

        A column stays unanchored if its values have a smaller standard deviation.
        """
        anchored: list[Column] = []
        for column in (column for column in columns.values() if isinstance(column, DateColumn)):
            time_anchors = [store.time] * (store.rows.wall_clock is not None)
            anchors = [
                *time_anchors,
                *(other.name for other in anchored if other.static or not column.static),
            ]
            candidates = [column.model_copy(update={"anchor": anchor}) for anchor in anchors]
            anchored.append(min([*candidates, column], key=lambda each: each._compute_offset_std(store)))
        return anchored

    def _get_origin(self, store: ColumnValues) -> Array | float:
        if self.anchor is None:
            return 0.0
        origin = (
            store.get_comparable_times(self.resolution) if self.anchor == store.time else store[self.anchor]
        )
        return origin[store.rows.first_rows][store.rows.series_index] if self.static else origin

    def _compute_offset_std(self, store: ColumnValues) -> float:
        values, offsets = store[self.name], self.encode(store)
        return (
            float(np.nanstd(offsets))
            if np.isfinite(offsets).sum() > 0.8 * np.isfinite(values).sum()
            else np.inf
        )

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        cells = raw.cells
        days = np.full(len(raw.rows), np.nan)
        if cells.parse_labels(self.name).notna().any():
            day_first = (
                self.time_format.day_first if cells.options.day_first is None else cells.options.day_first
            )
            times = parse_dates(
                CellParser(cells.table, cells.options.replace(day_first=day_first)), self.name
            )[0]
            days = to_wall_seconds(times)[raw.rows.order] / DAY
        return days, np.isnan(days)

    @property
    def resolution(self) -> float:
        return self.granularity

    @property
    def is_optional(self) -> bool:
        return self.static  # such as a date of death

    def encode(self, store: ColumnValues) -> Array:
        return (store[self.name] - self._get_origin(store))[:, None]

    def encode_start(self, store: ColumnValues) -> Array:
        return store.rows.per_series(self.encode(store)[:, 0])

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        if self.is_optional and not store.sampling:
            return store[self.name]
        return self.conform_values(
            (start[store.rows.series_index] if self.static else channels[:, 0]) + self._get_origin(store)
        )

    def conform_values(self, values: Array) -> Array:
        return np.rint(values / self.granularity) * self.granularity

    def format_values(self, values: Array, decimal: str | None, sampled: bool = False) -> pd.Series:
        times = localize_times(to_timestamps(np.rint(values * DAY)), self.time_format.tzinfo)
        return self.time_format.format_times(times)[self.name]

    def format_description(self) -> str:
        return f"counted from {self.anchor}" if self.anchor else ""

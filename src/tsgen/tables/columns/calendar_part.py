"""A column that duplicates a component of the row's timestamp, such as its month or weekday."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import map_unique, to_text
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.time.formats import to_timestamps
from tsgen.tables.values import ColumnValues

PART_EXTRACTORS: dict[str, Callable[[Any], pd.Series]] = {
    **{part: attrgetter(part) for part in ("year", "quarter", "month", "day", "hour", "minute")},
    "day of the year": lambda times: times.day_of_year,
    "week": lambda times: times.isocalendar().week,
    "weekday, from Monday as 0": lambda times: times.day_of_week,
    "weekday, from Monday as 1": lambda times: times.day_of_week + 1,
    "weekday, from Sunday as 0": lambda times: (times.day_of_week + 1) % 7,
    "weekday, from Sunday as 1": lambda times: (times.day_of_week + 1) % 7 + 1,
    "weekday's name": lambda times: times.day_name(),
    "weekday's short name": lambda times: times.day_name().str[:3],
    "month's name": lambda times: times.month_name(),
    "month's short name": lambda times: times.month_name().str[:3],
}
MIN_ROWS = 10


class CalendarPartColumn(Column, frozen=True):
    """Its values are the rows' wall-clock times in seconds."""

    kind: Literal["calendar"] = "calendar"
    part: str

    in_rules: ClassVar[bool] = False

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        return _detect_part(raw) is not None

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        if raw.rows.wall_clock is None:
            return super().find_contradiction(raw)
        text = to_text(raw.column.iloc[raw.rows.order]).to_numpy()
        times = to_timestamps(raw.rows.wall_clock).dt
        mismatches = (
            (extract(times).astype(str).to_numpy() != text) & (text != "")
            for extract in PART_EXTRACTORS.values()
        )
        return min(mismatches, key=np.sum), "is not a part of its own time"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if (part := _detect_part(raw)) is None:
            raise raw.make_kind_error("calendar", "a part of each row's own date or time")
        return super().fit(raw, part=part)

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        missing = raw.cells.parse_labels(self.name).isna().to_numpy()[raw.rows.order]
        return np.full(len(missing), np.nan), missing

    @property
    def channel_names(self) -> list[str]:
        return []

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        assert store.rows.wall_clock is not None
        return store.rows.wall_clock

    def format_values(self, values: Array, decimal: str | None, sampled: bool = False) -> pd.Series:
        return map_unique(to_timestamps(values), lambda times: PART_EXTRACTORS[self.part](times.dt))

    def format_description(self) -> str:
        return f"the {self.part}"


def _detect_part(raw: RawColumn) -> str | None:
    rows = raw.rows
    if rows.wall_clock is None:
        return None
    parts = list(PART_EXTRACTORS)
    for sample_size in (50, 20_000):
        sample_indices = np.unique(np.linspace(0, len(rows) - 1, sample_size).astype(int))
        text = to_text(raw.column.iloc[rows.order[sample_indices]]).reset_index(drop=True)
        if not text.str.fullmatch(r"\d{1,4}|[A-Z][a-z]+|").all():
            return None
        times, text = to_timestamps(rows.wall_clock[sample_indices])[text != ""], text[text != ""]
        parts = [part for part in parts if (PART_EXTRACTORS[part](times.dt).astype(str) == text).all()]
        if not parts or len(text) < MIN_ROWS:
            return None
    return parts[0] if text.nunique() >= 3 or parts[0] == "year" or "name" in parts[0] else None

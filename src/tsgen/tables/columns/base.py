"""The base class of column kinds.

`read_values` parses cells into values (numbers, level codes or days). `encode` converts values to model channels,
and `encode_start` to an optional scalar per series. `decode` and `format_values` are the inverses.
"""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.row_index import RowIndex
from tsgen.tables.table import CodecComponent
from tsgen.tables.values import ColumnValues


class Column(CodecComponent, frozen=True):
    kind: str
    name: str
    dtype: str
    static: bool = False  # constant within each series
    anchor: str | None = None  # the column that this one is encoded against

    has_values: ClassVar[bool] = True  # if False, the cells are passed through unchanged
    in_rules: ClassVar[bool] = True
    scale: ClassVar[str | None] = None  # columns with the same scale are comparable
    has_intervals: ClassVar[bool] = False

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        """Return whether the cells indicate a column of this kind."""
        return False

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        """Return a mask of the rows that rule out this kind, and a phrase that says why."""
        return np.zeros(len(raw.rows), bool), ""

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        return cls.model_validate({"name": raw.name, "dtype": str(raw.column.dtype), **fields})

    @classmethod
    def fit_anchors(cls, columns: dict[str, Column], store: ColumnValues) -> list[Column]:
        """Return updated copies of the columns that this kind encodes relative to each other."""
        return []

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        """Return the values (NaN where hidden from the model) and a mask of the missing cells."""
        raise NotImplementedError

    def adapt_to_column(self, raw: RawColumn) -> Self:
        """Return this fitted column adapted to another table."""
        return self

    def find_source_rows(self, raw: RawColumn, missing: Array) -> Array | None:
        """Return, for each row, the index of the row in the same series to copy the cell from, or -1."""
        if not self.static:
            return None
        earlier = raw.rows.find_previous(~missing)
        return earlier if raw.past_only else np.where(earlier < 0, raw.rows.find_next(~missing), earlier)

    @property
    def channel_names(self) -> list[str]:
        return [self.name] if self.has_values and not self.static else []

    @property
    def is_one_hot(self) -> bool:
        return False

    @property
    def level_count(self) -> int:
        """The number of category codes; 0 for numeric columns."""
        return 0

    @property
    def resolution(self) -> float:
        """The minimum difference between two distinct values; 0 if continuous."""
        return 0.0

    @property
    def is_amount(self) -> bool:
        """Whether the first channel is an amount per row. Such values are summed, so they are imputed with means."""
        return False

    @property
    def has_start(self) -> bool:
        return self.static

    @property
    def is_modelled(self) -> bool:
        return bool(self.channel_names) or self.has_start

    @property
    def is_optional(self) -> bool:
        """Whether an empty cell means "not applicable", so that samples also have empty cells."""
        return False

    def encode(self, store: ColumnValues) -> Array:
        """Return the model channels, of shape (rows, channels)."""
        return store[self.name][:, None]

    def encode_start(self, store: ColumnValues) -> Array:
        """Return one value per series, of shape (series,)."""
        return store.rows.per_series(store[self.name])

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        """Return a value for every row. `store` holds the known values, and the complete anchor column."""
        return self.conform_values(start[store.rows.series_index]) if self.static else channels[:, 0]

    def decode_interval(
        self, low: Array, high: Array, center: Array, store: ColumnValues
    ) -> tuple[Array, Array]:
        """Convert the channel bounds `low` and `high` to bounds on the values `center`."""
        return self.decode(low, center, store), self.decode(high, center, store)

    def round_means(self, means: Array, rows: RowIndex) -> Array:
        """Return the first channel's `means`, so that `decode` keeps their total. They are zero in observed rows."""
        return means

    def conform_values(self, values: Array) -> Array:
        """Return the nearest values that are valid for the column."""
        return values

    def format_values(self, values: Array, decimal: str | None, sampled: bool = False) -> pd.Series:
        """Format non-missing `values` as text with the `decimal` mark, or as typed cells if it is None."""
        raise NotImplementedError

    def generate_placeholders(self, series_index: Array) -> pd.Series | None:
        """Return placeholder cells for sampled rows if the real cells are private, otherwise None."""
        return None

    def format_value(self, value: float) -> str:
        return str(self.format_values(np.array([value]), ".").iloc[0])

    def format_description(self) -> str:
        """Return the details that the name of the kind does not convey."""
        return ""

"""Columns that are not modeled. Imputation leaves their cells unchanged, and samples leave them empty."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from tsgen.tables.cell_parser import subsample_column, to_text
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.identifier_detection import LabelStatistics, is_reference_number
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.numbers.number_format import NumberFormat
from tsgen.tables.table import log


class PassthroughColumn(Column, frozen=True):
    has_values: ClassVar[bool] = False


class KeyColumn(PassthroughColumn, frozen=True):
    """A series ID or a component of the time."""

    kind: Literal["key"] = "key"
    style: NumberFormat = NumberFormat()

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        return super().fit(raw, style=NumberFormat.from_column(raw.column, raw.cells.decimal))


class IgnoredColumn(PassthroughColumn, frozen=True):
    kind: Literal["ignored"] = "ignored"

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        return raw.cells.table.format.index.get(raw.name, "") is None  # an index without a name


class EmptyColumn(PassthroughColumn, frozen=True):
    kind: Literal["empty"] = "empty"

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if raw.is_numeric:
            return bool(np.isnan(raw.numbers).all())
        return all(raw.cells.to_labels(part).isna().all() for part in (raw.column.head(100), raw.column))


class TextColumn(PassthroughColumn, frozen=True):
    """Free text, reference numbers, and any other column that is neither numeric nor categorical."""

    kind: Literal["text"] = "text"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if raw.task == "sample" and not raw.has_declared_kind:
            log.warning(
                f"Samples leave {raw.name} empty: free text, identifiers and labels that few series share are never "
                f"copied. Pass --kind {raw.name}=category if it has recurring codes, or --ignore {raw.name}."
            )
        return super().fit(raw)

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        column = subsample_column(raw.column)
        if column.dtype.kind == "c" or not column.head(100).astype(object).map(pd.api.types.is_scalar).all():
            return True
        if (
            column.dtype == object
            and column.map(lambda cell: isinstance(cell, list | dict | bytes | np.ndarray)).any()
        ):
            return True
        # float64 cannot represent 16 or more digits exactly.
        too_long = column.dtype.kind != "f" and to_text(column).str.fullmatch(r"-?\d{16,}").any()
        if too_long and raw.is_numeric:
            return not LabelStatistics.from_column(raw).is_per_series
        return raw.is_time_varying and is_reference_number(raw)

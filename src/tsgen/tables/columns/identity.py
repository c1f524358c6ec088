"""Identifiers such as names and addresses. They never appear in a model, sample, report or log."""

import re
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.thresholds import MIN_GROUP_SIZE
from tsgen.tables.cell_parser import TEXT_DTYPE
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.identifier_detection import LabelStatistics, has_labels
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.time.text_format import contains_dates
from tsgen.tables.values import ColumnValues


class IdentityColumn(Column, frozen=True):
    """Missing cells are copied from the same series of the input table. Samples get placeholders."""

    kind: Literal["identity"] = "identity"
    placeholder: Literal["text", "number", "date"]
    keep: tuple[str, ...] = ()

    in_rules: ClassVar[bool] = False

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if not has_labels(raw) and not (
            raw.rows.series_count == 1 and contains_dates(raw.column, digits=True)
        ):
            return False
        statistics = LabelStatistics.from_column(raw)
        if raw.rows.series_count >= 2 * MIN_GROUP_SIZE and contains_dates(raw.column, digits=True):
            return False
        return statistics.is_per_series and (
            not statistics.is_public.any()
            or statistics.counts[statistics.is_public].sum() < statistics.counts.sum() / 4
        )

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        is_date = raw.column.dtype.kind == "M" or pd.api.types.infer_dtype(raw.column) == "date"
        placeholder_type = "date" if is_date else "number" if raw.is_numeric else "text"
        return super().fit(
            raw, static=True, placeholder=placeholder_type, keep=LabelStatistics.from_column(raw).keep
        )

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        return np.full(len(raw.rows), np.nan), raw.encode_labels(self.keep)[0] < 0

    @property
    def has_start(self) -> bool:
        return False

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        return np.full(len(store.rows), np.nan)

    def generate_placeholders(self, series_index: Array) -> pd.Series:
        if self.placeholder == "date":
            return pd.Series(pd.Timestamp("2000-01-01") + pd.to_timedelta(series_index % 10_000, "D"))
        return (
            pd.Series(series_index + 1)
            if self.placeholder == "number"
            else make_text_placeholders(self.name, series_index)
        )


def make_text_placeholders(name: str, series_index: Array) -> pd.Series:
    numbers = (
        pd.Series(series_index + 1).astype(TEXT_DTYPE).str.zfill(len(str(series_index.max(initial=0) + 1)))
    )
    return f"synthetic-{re.sub(r'[^a-z0-9]+', '-', name.lower()).strip('-')}-".replace("--", "-") + numbers

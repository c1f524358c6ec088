"""Ids for sampled series, disjoint from the real ids."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import TEXT_DTYPE, CellParser, to_text
from tsgen.tables.row_index import RowIndex
from tsgen.tables.table import CodecComponent

TEXT_ID_PREFIX = "synthetic-"


class SyntheticIdGenerator(CodecComponent, frozen=True):
    name: str
    offset: int | None  # numeric ids count up from this value, which exceeds every real id
    count: int = 1  # unique ids in this column; composite ids form a Cartesian product of these counts

    @classmethod
    def fit(cls, parser: CellParser, name: str, rows: RowIndex) -> SyntheticIdGenerator:
        return cls.from_ids(parser, parser.table.frame[name].iloc[rows.order[rows.first_rows]])

    @classmethod
    def from_ids(cls, parser: CellParser, ids: pd.Series) -> SyntheticIdGenerator:
        numbers = parser.try_parse_numbers(ids)[0]
        offset = 10 ** len(str(int(numbers.max()))) if (np.abs(numbers) < 1e17).all() else None
        return cls(name=str(ids.name), offset=offset, count=ids.nunique())

    def matches_ids(self, parser: CellParser, ids: pd.Series) -> bool:
        """Whether `format_ids` could have returned all of `ids`."""
        if self.offset is None:
            return bool(to_text(ids).str.startswith(TEXT_ID_PREFIX).all())
        return bool((parser.try_parse_numbers(ids)[0] > self.offset).all())

    def format_ids(self, numbers: Array, dtype: str) -> pd.Series:
        if self.offset is None:
            ids = TEXT_ID_PREFIX + pd.Series(numbers).astype(TEXT_DTYPE).str.zfill(len(str(numbers.max())))
            return ids.astype(dtype if dtype in ("category", "str", "string") else object)
        ids, base_dtype = pd.Series(numbers + self.offset), dtype.lower().partition("[")[0]
        overflows = base_dtype.startswith(("int", "uint")) and ids.max() > np.iinfo(base_dtype).max
        return ids if overflows else ids.astype(dtype)


def compute_id_numbers(ids: Sequence[SyntheticIdGenerator], series_index: Array) -> list[Array]:
    """Return each row's 1-based id number, for each id column."""
    numbers = []
    for column in reversed(ids[1:]):
        series_index, remainder = np.divmod(series_index, column.count)
        numbers.append(remainder + 1)
    return [series_index + 1, *reversed(numbers)]

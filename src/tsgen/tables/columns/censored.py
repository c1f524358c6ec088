"""Plain numbers among which some cells are bounds, such as <0.5, >200 or Low."""

from typing import Literal

from tsgen.tables.columns.mostly_zero import MostlyZeroColumn
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn


class CensoredColumn(NumberColumn, frozen=True):
    kind: Literal["censored"] = "censored"  # type: ignore[assignment]

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        # Every numeric kind keeps its bounds, and rainfall with traces needs the encoding of its zeros.
        return raw.is_numeric and bool(raw.parsed.bounds) and not MostlyZeroColumn.accepts_column(raw)

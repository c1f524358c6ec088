"""An input table and its format."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel

from tsgen.errors import TsgenError

log = logging.getLogger("tsgen")

MAX_ROWS = 50_000_000
MAX_COLUMNS = 2_000
MAX_QUOTED_LENGTH = 24  # maximum characters of a cell quoted in a message


class CodecComponent(BaseModel, frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"):
    """Base class of the table metadata that a saved model stores."""


class TableFormat(CodecComponent, frozen=True):
    """The format of an input table, which the output reproduces."""

    kind: Literal["text", "frame", "array"] = "frame"
    separator: str = ","
    encoding: str = "utf-8"
    newline: str = "\n"
    short_header: bool = False  # R writes no heading for its row names
    headings: dict[str, str] = {}  # original headings of the stripped or deduplicated names
    index: dict[str, str | None] = {}  # columns from a DataFrame's index, with their level names
    integer_labels: list[str] = []
    array_type: str = "float64"
    array_rank: int = 3
    library: Literal["pandas", "series", "unnamed series", "pyarrow", "polars"] = "pandas"  # for kind "frame"
    column_labels: dict[str, str] = {}  # this field and the next two are Stata metadata
    value_labels: dict[str, dict[int, str]] = {}
    date_units: dict[str, str] = {}


@dataclass(frozen=True)
class TableStructure:
    """What need not be inferred about a table that was merged from linked tables. Its tied rows are in order."""

    static_names: frozenset[str]
    pivoted_names: frozenset[str]  # whose gaps are absent rows of a table in long format
    conditions: dict[
        str, dict[str, str]
    ]  # by source and target column, the source's label where the target applies
    # Maps a column and a row to the linked table, column and row that they are from. Without a column, to the event.
    locate_cell: Callable[[str | None, int], tuple[Table, str, int]]


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # with unique string column names and a RangeIndex
    format: TableFormat
    name: str = "the table"
    first_line: int | None = None  # line number of the first row, for a single file
    sources: pd.Series | None = None  # each row's file, for multiple files
    above_header: Sequence[Sequence[str]] = ()  # a data logger's preamble; never saved with a model
    below_header: Sequence[Sequence[str]] = ()  # rows of units
    arrow_types: dict[str, Any] = field(default_factory=dict)  # per column, for Arrow input
    suffix: str = ""  # of the file, such as .csv.gz
    structure: TableStructure | None = None

    def __post_init__(self) -> None:
        check_size(len(self.frame), self.frame.shape[1], self.name)

    def check_not_empty(self) -> None:
        """Only a linked table of events may have no rows."""
        if self.frame.empty:
            raise TsgenError(f"{self.name} has no rows of data.")

    def with_frame(self, frame: pd.DataFrame) -> Table:
        return replace(self, frame=frame.reset_index(drop=True), first_line=None, sources=None)

    def with_library(self, library: str) -> Table:
        return replace(self, format=self.format.model_copy(update={"library": library}))

    @property
    def headings(self) -> list[str]:
        return [self.format.headings.get(name, name) for name in self.frame]

    def resolve_column(self, name: str) -> str:
        """Return the column that matches `name`, ignoring case and surrounding whitespace."""
        if name in self.frame:
            return name
        matches = [label for label in self.frame if label.strip().casefold() == name.strip().casefold()]
        if len(matches) != 1:
            raise TsgenError(
                f"{self.name} has no column '{name}'. It has: {', '.join(self.frame.columns[:40])}."
            )
        return matches[0]

    def get_line_number(self, row: int) -> int:
        table, _, row = self.structure.locate_cell(None, row) if self.structure else (self, "", row)
        return int(row) + (table.first_line or 1)

    def make_cell_error(self, column: str, problem: str, row: int, advice: str) -> TsgenError:
        if self.structure:
            table, column, row = self.structure.locate_cell(column, row)
            return table.make_cell_error(column, problem, row, advice)
        cell = str(self.frame[column].iloc[row])
        quoted_cell = f" ('{cell}')" * (len(cell) <= MAX_QUOTED_LENGTH or problem != "non-numeric text")
        return TsgenError(
            f"{self.name}: column '{column}' has {problem} in row {self.get_line_number(row)}{quoted_cell}. {advice}"
        )


def deduplicate_names(headings: Sequence[str]) -> list[str]:
    """Append .1, .2 and so on to duplicate headings, as pandas does."""
    names: dict[str, None] = {}
    for heading in headings:
        name, count = heading, 0
        while name in names or (count and name in headings):
            name = f"{heading}.{(count := count + 1)}"
        names[name] = None
    return list(names)


def check_size(row_count: int, column_count: int, name: str) -> None:
    for count, limit, dimension in ((row_count, MAX_ROWS, "rows"), (column_count, MAX_COLUMNS, "columns")):
        if count > limit:
            raise TsgenError(
                f"{name} has more than {limit:,} {dimension}, which is the limit. Split it into parts."
            )

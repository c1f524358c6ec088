"""The mapping between linked tables and their merged table. A saved model stores it, so it holds no row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

import pandas as pd

from tsgen.tables.cell_parser import CellParser
from tsgen.tables.codec import drop_private_value_labels
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.passthrough import KeyColumn
from tsgen.tables.ids import SyntheticIdGenerator
from tsgen.tables.linked.bounds import EventBound
from tsgen.tables.linked.names import matches_column
from tsgen.tables.options import TableOptions
from tsgen.tables.table import CodecComponent, Table, TableFormat
from tsgen.tables.time.parsing import AnyTimeFormat

# An extension has at most one row for each subject, so its columns are static like the subjects' own. A rare table has
# too few subjects for a saved model to describe it, so it is not merged.
Role = Literal["subjects", "extension", "events", "rare"]
ROLE_DESCRIPTIONS = {
    "subjects": "the subjects",
    "extension": "at most one row for each subject",
    "events": "events",
    "rare": "too rare to model, so empty in samples",
}
PRESENCE_LABELS = "no", "yes"


class MergedColumn(CodecComponent, frozen=True):
    name: str  # in the merged table
    source: str  # in the linked table
    variable: str | None = None  # in long format, the variable whose rows it holds
    has_decimal_comma: bool = False  # the merged table always has a decimal point

    def convert_marks(self, cells: pd.Series) -> pd.Series:
        """Convert the decimal and thousands marks from the linked table's to the merged table's, or back."""
        is_needed = self.has_decimal_comma and pd.api.types.is_string_dtype(cells.dropna())
        return cells.str.translate(str.maketrans(",.", ".,")) if is_needed else cells


class LongLayout(CodecComponent, frozen=True):
    variable: str
    value: str
    attributes: dict[
        str, dict[str, str]
    ]  # by column and variable, the cells that it determines, such as a unit
    has_adjacent_repeats: bool = (
        False  # simultaneous readings are sorted as a, a, b, b rather than a, b, a, b
    )


class TableLayout(CodecComponent, frozen=True):
    role: Role
    table_format: TableFormat
    suffix: str  # of the input file
    decimal: str
    dtypes: dict[str, str]  # of every column, in order
    id: list[str]
    own_keys: list[SyntheticIdGenerator]
    columns: list[MergedColumn]
    long: LongLayout | None = None
    presence_column: str | None = (
        None  # in the merged table, whether a row or a subject has a row of this table
    )
    time_format: AnyTimeFormat | None = None
    time_columns: list[KeyColumn] = []
    granularity: float = 0  # of the times
    clock_column: str | None = None  # in the merged table, the seconds since midnight if its time is the date
    static_time: str | None = None  # in the merged table, the time of this extension's rows
    has_empty_times: bool = False
    bounds: list[EventBound] = []

    def create_parser(self, table: Table, options: TableOptions) -> CellParser:
        day_first = self.time_format and self.time_format.day_first
        day_first = day_first if options.day_first is None else options.day_first
        return CellParser(table, options.replace(day_first=day_first, decimal=self.decimal))

    def get_label_columns(self, merged_names: Collection[str]) -> set[str]:
        """Return the columns that are not quantities, given those of the merged table."""
        labels = {
            column.source for column in self.columns if column.name in merged_names and not column.variable
        }
        return {
            *labels,
            *self.id,
            *(key.name for key in self.own_keys),
            *([self.long.variable] if self.long else []),
        }

    def iter_description(self) -> Iterator[str]:
        yield f"{ROLE_DESCRIPTIONS[self.role]}, by {', '.join(self.id)}"
        if self.role == "events":
            yield f"time: {', '.join(self.time_format.columns)}" if self.time_format else "no time"
        if self.long:
            yield f"one {self.long.value} for each {self.long.variable}"
        if self.own_keys:
            yield f"own keys: {', '.join(key.name for key in self.own_keys)}"


class LinkedLayout(CodecComponent, frozen=True):
    tables: dict[str, TableLayout]
    subject_count: int
    ids: list[SyntheticIdGenerator]  # of the subjects
    # The remaining fields name columns of the merged table.
    id_column: str
    time_column: str
    type_column: str  # each row's event table. Even if constant, it is the channel that every model needs.
    static_times: dict[
        str, bool | None
    ]  # the columns that `bounds` and `static_time` name, with their `day_first`

    @property
    def subject_table(self) -> str:
        return next(name for name, table in self.tables.items() if table.role == "subjects")

    @property
    def event_tables(self) -> dict[str, TableLayout]:
        return {name: table for name, table in self.tables.items() if table.role == "events"}

    @property
    def is_dated(self) -> bool:
        return any(table.time_format and table.time_format.is_dated for table in self.tables.values())

    @property
    def structural_columns(self) -> list[str]:
        """The merged columns that say which tables a row is from."""
        return [self.type_column, *filter(None, (table.presence_column for table in self.tables.values()))]

    def find_merged_names(self, name: str) -> list[str]:
        """Return the merged columns that `name` means: a column or a variable, alone or as TABLE.NAME."""
        return [
            column.name
            for table_name, table in self.tables.items()
            for column in table.columns
            for spelling in [{column.name, column.source, column.variable or column.name}]
            if any(matches_column([name], table_name, each) for each in spelling)
        ]

    def translate_keys[T](self, values: Mapping[str, T]) -> dict[str, T]:
        """Return `values` by merged column. A key that names no column is kept, for the caller to reject."""
        return {
            merged_name: value
            for name, value in values.items()
            for merged_name in self.find_merged_names(str(name)) or [name]
        }

    def drop_private_labels(self, columns: Sequence[Column]) -> LinkedLayout:
        """Keep only the Stata value labels that are levels of the merged table's fitted `columns`."""
        by_name, tables = {column.name: column for column in columns}, {}
        for name, table in self.tables.items():
            renamed = [by_name[c.name].model_copy(update={"name": c.source}) for c in table.columns]
            table_format = drop_private_value_labels(table.table_format, renamed)
            tables[name] = table.model_copy(update={"table_format": table_format})
        return self.model_copy(update={"tables": tables})

    def format_summary(self) -> list[str]:
        return [f"{name}: {'; '.join(table.iter_description())}." for name, table in self.tables.items()]

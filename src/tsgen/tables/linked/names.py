"""Resolution of the column names in options, which may apply to one table or to all."""

from collections.abc import Iterable, Sequence

from tsgen.errors import TsgenError
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table


def find_columns(table: Table, names: Sequence[str]) -> list[str] | None:
    """Return the exact spellings of `names`, or None unless `table` has them all."""
    try:
        return [table.resolve_column(name) for name in names] or None
    except TsgenError:
        return None


def get_declared_columns(name: str, table: Table, options: TableOptions, key: str) -> list[str] | None:
    """Return the columns that the option `key` names in the table `name`, or None if they are to be inferred."""
    if (columns := options.by_table.get(name, {}).get(key)) is not None:
        return [table.resolve_column(column) for column in columns]
    shared = getattr(options, key) or []
    return find_columns(table, [shared] if isinstance(shared, str) else shared)


def matches_column(names: Iterable[str], table_name: str, column: str) -> bool:
    """Whether one of `names` is `column`, on its own or as TABLE.COLUMN."""
    spellings = {column.strip().casefold(), f"{table_name}.{column}".casefold()}
    return any(name.strip().casefold() in spellings for name in names)

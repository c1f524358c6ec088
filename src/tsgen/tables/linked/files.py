"""The files of linked tables."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tsgen.atomic_write import check_writable
from tsgen.errors import TsgenError
from tsgen.file_extensions import check_table_name
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.io.files import read_table, read_tables
from tsgen.tables.linked.layout import LinkedLayout
from tsgen.tables.normalize import drop_blank_rows
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table


def read_linked_tables(paths: Mapping[str, Sequence[Path]], encoding: str | None) -> dict[str, Table]:
    return {
        name: prepare_linked_table(read_tables(files, encoding, name), name) for name, files in paths.items()
    }


def prepare_linked_table(table: Table, name: str) -> Table:
    """Name `table` for messages, and drop the blank rows of a file."""
    table = replace(table, name=f"table '{name}'" + f" ({table.name})" * bool(table.suffix))
    return drop_blank_rows(table, table.frame.columns[0]) if table.suffix else table


def get_output_path(directory: Path, name: str, suffix: str) -> Path:
    """Return the path of the table `name`, whose input had the `suffix`. A DataFrame is written as CSV."""
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise TsgenError(f"'{name}' cannot be a file name. Name the tables with letters, digits, - and _.")
    path = directory / (name + suffix.replace(".xlsm", ".xlsx"))
    try:
        check_table_name(path if re.fullmatch(r"(\.\w+)+", suffix) else Path())
    except TsgenError:
        path = directory / f"{name}.csv"
    if path.is_dir():
        raise TsgenError(f"Cannot write {path}, which is a directory. Choose another output directory.")
    check_writable(path)
    return path


def check_not_real_table(path: Path, id_name: str, layout: LinkedLayout) -> None:
    """Raise if a sample would overwrite a file with ids that no sample has, such as a training table."""
    ids = None
    with suppress(TsgenError):
        table = read_table(path, None)
        ids = table.frame[table.resolve_column(id_name)]
    if ids is not None and not layout.ids[0].matches_ids(CellParser(table, TableOptions(decimal=".")), ids):
        raise TsgenError(
            f"{path} has ids that are not synthetic, so it may be a real table. Choose another output directory."
        )

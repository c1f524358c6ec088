"""The --table flag, and output to a directory with one file for each linked table."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from tsgen.atomic_write import check_not_input
from tsgen.errors import TsgenError
from tsgen.file_extensions import TABLE_SUFFIXES, split_suffixes
from tsgen.tables.linked.files import get_output_path, read_linked_tables
from tsgen.tables.table import Table


def parse_table_paths(arguments: Namespace) -> dict[str, list[Path]]:
    """Return the files by table name. A repeated name concatenates its files."""
    paths: dict[str, list[Path]] = {}
    for text in vars(arguments).get("tables") or ():
        name, _, path = text.partition("=")
        if not (name and path):
            raise TsgenError(f"--table {text}: write it as NAME=FILE.")
        paths.setdefault(name, []).append(Path(path).expanduser())
    return paths


def read_table_arguments(arguments: Namespace) -> dict[str, Table]:
    return read_linked_tables(parse_table_paths(arguments), arguments.encoding)


def get_output_paths(arguments: Namespace, suffixes: Mapping[str, str]) -> dict[str, Path]:
    """Return each table's path in the directory `--out`, given its input's suffix. Raise if one is an input."""
    directory = arguments.out
    if not directory.is_dir() and (directory.exists() or split_suffixes(directory)[0] in TABLE_SUFFIXES):
        raise TsgenError(
            f"--out {directory}: linked tables are written to a directory, with one file for each."
        )
    paths = {name: get_output_path(directory, name, suffix) for name, suffix in suffixes.items()}
    inputs = [path for files in parse_table_paths(arguments).values() for path in files]
    for path in paths.values():
        check_not_input(path, inputs, "--out")
    return paths

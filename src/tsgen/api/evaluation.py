"""Runs the evaluation of one table or of linked tables, in any form that `tsgen.evaluate` accepts."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from tsgen.api.conversion import convert_to_table, convert_to_tables
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.result import Evaluation
from tsgen.file_extensions import PARQUET_SUFFIXES, TABLE_SUFFIXES, split_suffixes
from tsgen.pipelines.evaluate import EvaluationOptions, compare_tables
from tsgen.pipelines.evaluate_linked import compare_linked_tables
from tsgen.tables.io.files import READ_ERRORS
from tsgen.tables.options import TableOptions


def evaluate_data(
    real: Any, synthetic: Any, holdout: Any, options: TableOptions, settings: EvaluationOptions
) -> Evaluation:
    """Each input is a `TableInput`, a `LinkedInput` or a directory of linked tables. `holdout` may be None."""
    inputs = [find_linked_files(real) or real, synthetic, *[holdout] * (holdout is not None)]
    if not any(isinstance(data, Mapping) for data in inputs):
        return compare_tables(
            lambda: [convert_to_table(data, options.encoding) for data in inputs], options, settings
        )
    databases = [data if isinstance(data, Mapping) else _list_table_files(data) for data in inputs]
    if not all(databases):
        raise TsgenError(
            "The real, synthetic and holdout data must be all linked tables or all single ones. Linked tables are a "
            "directory with a file for each table, such as labs.csv, or a dict (for the real ones, --table NAME=FILE)."
        )
    return compare_linked_tables(
        [convert_to_tables(data, options.encoding) for data in databases], options, settings
    )


def _list_table_files(data: object) -> dict[str, Path]:
    """Return the table files by their names without extensions, or nothing unless `data` is a directory."""
    files: dict[str, Path] = {}
    if isinstance(data, str | os.PathLike) and Path(data).is_dir():
        for path in sorted(Path(data).iterdir()):
            if (suffixes := split_suffixes(path))[0] in TABLE_SUFFIXES and not path.name.startswith("."):
                name = path.name[: -len("".join(suffixes))]
                if files.setdefault(name, path) != path:
                    raise TsgenError(
                        f"{files[name]} and {path} are both the table '{name}'. Remove one of them."
                    )
    return files


def find_linked_files(data: object) -> dict[str, Path]:
    """Return the tables in the directory `data`, or nothing for Parquet files that are the parts of one table."""
    files = _list_table_files(data)
    if any(path.suffix.lower() not in PARQUET_SUFFIXES for path in files.values()):
        return files
    try:
        return files if len({tuple(pq.read_schema(path).names) for path in files.values()}) > 1 else {}
    except READ_ERRORS:
        return {}  # reading the directory as one table reports the error

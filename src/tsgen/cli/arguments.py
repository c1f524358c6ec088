"""Argument handling shared by several commands."""

from argparse import Namespace
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tsgen.cli.linked import parse_table_paths
from tsgen.errors import TsgenError
from tsgen.file_extensions import PARQUET_SUFFIXES, split_suffixes
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline, LazyModelArchive
from tsgen.tables.codec import Codec
from tsgen.tables.io.dtypes import convert_numeric_columns
from tsgen.tables.io.files import is_typed_format, write_tables
from tsgen.tables.io.typed_dates import convert_date_columns
from tsgen.tables.options import BY_TABLE_OPTIONS, TableOptions
from tsgen.tables.table import Table


def parse_key_value_pairs(texts: list[str], flag: str, expected_format: str) -> dict[str, str]:
    if invalid := [text for text in texts if "=" not in text]:
        raise TsgenError(f"{flag} {invalid[0]}: write it as {expected_format}.")
    # A column name may contain "=", but a kind cannot.
    return dict(text.rsplit("=", 1) if flag == "--kind" else text.split("=", 1) for text in texts)


def build_table_options(arguments: Namespace) -> TableOptions:
    if arguments.no_rules and arguments.rules:
        raise TsgenError("--no-rules and --rule contradict each other. Pass one of them.")
    fields = {key: vars(arguments).get(key) for key in (*TableOptions.model_fields, "schema")}
    kinds = parse_key_value_pairs(arguments.kinds, "--kind", "COLUMN=KIND")
    if table_names := parse_table_paths(arguments):
        fields |= _parse_options_by_table(fields, table_names)
    elif repeated := [key for key in ("variable", "value") if len(fields[key] or ()) > 1]:
        raise TsgenError(f"--{repeated[0]} names one column. Pass it once.")
    fields |= {key: (fields[key] or [None])[-1] for key in ("variable", "value")}
    return TableOptions(
        **fields | {"kinds": kinds, "rules": not arguments.no_rules and (arguments.rules or True)}
    )


def _parse_options_by_table(fields: Mapping[str, Any], table_names: Collection[str]) -> dict[str, Any]:
    """Move each value of the form TABLE=COLUMN to `by_table`. TABLE= means that the table has no such column."""
    changes: dict[str, Any] = {"by_table": {}}
    for key in BY_TABLE_OPTIONS:
        changes[key] = []
        for text in fields[key] or ():
            name, separator, column = text.partition("=")
            if separator and name in table_names:
                changes["by_table"].setdefault(name, {}).setdefault(key, []).extend(filter(None, [column]))
            else:
                changes[key].append(text)
    return changes


def build_fit_options(arguments: Namespace) -> FitOptions:
    fields = {
        key: value
        for key, value in vars(arguments).items()
        if key in FitOptions.model_fields and value is not None
    }
    return FitOptions(**fields, overrides=arguments.set)


def load_or_select_model(arguments: Namespace) -> FittedPipeline | FitOptions:
    """Return the imputer in the file that `--model` names, or else the options for fitting one."""
    path = Path(arguments.model)
    if not (path.suffix or (path.is_file() and arguments.model != "auto")):
        return build_fit_options(arguments)
    if training_flags := [flag for flag in ("budget", "length", "set") if getattr(arguments, flag)]:
        raise TsgenError(f"--{training_flags[0]} is for training, and {arguments.model} is trained already.")
    return LazyModelArchive(path, arguments.device, arguments.config_dir)[0]


def write_output_table(
    table: Table, codec: Codec, decimal: str, path: Path, day_first: bool | None = None
) -> None:
    if is_typed_format(path):
        table = convert_date_columns(
            table, codec, day_first, is_parquet=split_suffixes(path)[0] in PARQUET_SUFFIXES
        )
        table = convert_numeric_columns(table, decimal, codec.label_columns)
    write_tables({path: table})

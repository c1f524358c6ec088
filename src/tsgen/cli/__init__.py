"""The tsgen command. It uses argparse, because Hydra's override grammar rejects many file and column names."""

import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from tsgen.atomic_write import check_not_input, check_writable
from tsgen.cli.parser import build_parser
from tsgen.errors import TsgenError
from tsgen.file_extensions import check_model_name, check_report_name, check_schema_name, check_table_name

OUTPUT_NAME_VALIDATORS = {
    "impute": check_table_name,
    "forecast": check_table_name,
    "sample": check_table_name,
    "fit": check_model_name,
    "evaluate": check_report_name,
    "inspect": check_schema_name,
}


def check_output(arguments: Namespace, may_be_directory: bool = False) -> None:
    """Validate the output paths before training, which could end in a failed write or an overwritten input."""
    output_path = arguments.out
    inputs = [
        *arguments.files,
        *(vars(arguments).get("history") or []),
        *(Path(text.partition("=")[2]) for text in vars(arguments).get("tables") or ()),
        *(
            Path(path)
            for key in ("model", "schema", "holdout", "future")
            if (path := vars(arguments).get(key))
        ),
    ]
    if not may_be_directory and output_path.resolve().is_dir():
        raise TsgenError(f"--out {output_path} is a directory. Name a file.")
    for flag in ("out", "report", "json"):
        if output := vars(arguments).get(flag):
            check_not_input(output, inputs, f"--{flag}")
            check_writable(output)
    if not may_be_directory and (check_name := OUTPUT_NAME_VALIDATORS.get(arguments.command)):
        check_name(output_path)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = (parser := build_parser()).parse_args(argv)
    if (
        arguments.command == "evaluate"
    ):  # --table takes several values, so it may take the synthetic directory too
        arguments.files += [Path(text) for text in arguments.tables if "=" not in text]
        arguments.tables = [text for text in arguments.tables if "=" in text]
    elif "tables" in arguments and bool(arguments.tables) == bool(arguments.files):
        parser.error(f"{arguments.command} takes either FILE, or --table NAME=FILE for each linked table")
    log, handler = logging.getLogger("tsgen"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        if arguments.out:
            # Whether a saved model has linked tables is known only once it is loaded.
            is_linked = arguments.command == "impute" and bool(arguments.tables)
            check_output(arguments, may_be_directory=is_linked or arguments.command == "sample")
        # Imported lazily, so that --help and usage errors return immediately.
        import_module(f"tsgen.cli.{arguments.command}").run_command(arguments)
    except TsgenError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        log.removeHandler(handler)
    if arguments.out:
        print(f"Wrote {arguments.out}")

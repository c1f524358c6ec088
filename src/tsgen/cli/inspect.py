"""tsgen inspect"""

from argparse import Namespace

from tsgen.cli.arguments import build_table_options
from tsgen.cli.linked import read_table_arguments
from tsgen.pipelines.inspect import inspect_files, inspect_linked_tables


def run_command(arguments: Namespace) -> None:
    options = build_table_options(arguments)
    if arguments.tables:
        lines = inspect_linked_tables(read_table_arguments(arguments), options, arguments.out)
    else:
        lines = inspect_files(arguments.files, options, arguments.out)
    print("\n".join(lines))

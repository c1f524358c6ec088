"""tsgen impute"""

from argparse import Namespace
from functools import partial

from tsgen.cli.arguments import (
    build_table_options,
    load_or_select_model,
    parse_key_value_pairs,
    write_output_table,
)
from tsgen.cli.linked import get_output_paths, read_table_arguments
from tsgen.errors import TsgenError
from tsgen.pipelines.imputation_job import run_imputation
from tsgen.pipelines.impute import ImputeOptions
from tsgen.pipelines.linked import HISTORY_ERROR, impute_linked_tables
from tsgen.tables.io.files import check_format_capacity, read_tables, write_tables


def run_command(arguments: Namespace) -> None:
    options = build_table_options(arguments)
    arguments.delta = parse_key_value_pairs(arguments.delta, "--delta", "COLUMN=AMOUNT")
    arguments.delta_where = parse_key_value_pairs(arguments.delta_where, "--delta-where", "COLUMN=VALUE")
    impute_options = ImputeOptions(
        **{key: getattr(arguments, key) for key in ImputeOptions.model_fields if key in arguments}
    )
    if arguments.tables:
        if arguments.history:
            raise TsgenError(HISTORY_ERROR)
        tables = read_table_arguments(arguments)
        paths = get_output_paths(arguments, {name: table.suffix for name, table in tables.items()})
        outputs = impute_linked_tables(
            load_or_select_model(arguments), tables, options, impute_options, arguments.seed
        )
        write_tables({paths[name]: output.table for name, output in outputs.items()})
        return
    output = run_imputation(
        load_or_select_model(arguments),
        read_tables(arguments.files, arguments.encoding),
        read_tables(arguments.history, arguments.encoding) if arguments.history else None,
        options,
        impute_options,
        arguments.seed,
        partial(check_format_capacity, path=arguments.out),
    )
    write_output_table(output.table, output.codec, output.decimal, arguments.out, options.day_first)

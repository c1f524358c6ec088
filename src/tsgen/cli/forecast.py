"""tsgen forecast"""

from argparse import Namespace
from functools import partial

from tsgen.cli.arguments import build_table_options, load_or_select_model, write_output_table
from tsgen.pipelines.forecast import ForecastOptions, run_forecast
from tsgen.tables.io.files import check_format_capacity, read_tables


def run_command(arguments: Namespace) -> None:
    options = build_table_options(arguments)
    forecast_options = ForecastOptions(
        **{key: getattr(arguments, key) for key in ForecastOptions.model_fields}
    )
    output = run_forecast(
        load_or_select_model(arguments),
        read_tables(arguments.files, arguments.encoding),
        read_tables([arguments.future], arguments.encoding) if arguments.future else None,
        options,
        forecast_options,
        arguments.seed,
        partial(check_format_capacity, path=arguments.out),
    )
    write_output_table(output.table, output.codec, output.decimal, arguments.out, options.day_first)

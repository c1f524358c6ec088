"""tsgen fit"""

from argparse import Namespace

from tsgen.api import FittedModel
from tsgen.cli.arguments import build_fit_options, build_table_options
from tsgen.cli.linked import read_table_arguments
from tsgen.pipelines.fit import fit_models
from tsgen.pipelines.linked import fit_linked_models
from tsgen.tables.io.files import read_tables


def run_command(arguments: Namespace) -> None:
    fit_options, options = build_fit_options(arguments), build_table_options(arguments)
    if arguments.tables:
        pipelines = fit_linked_models(fit_options, read_table_arguments(arguments), options)
    else:
        pipelines = fit_models(fit_options, read_tables(arguments.files, options.encoding), options)
    FittedModel(pipelines).save(arguments.out)

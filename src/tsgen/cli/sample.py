"""tsgen sample"""

from argparse import Namespace

import pandas as pd

from tsgen.cli import check_output
from tsgen.cli.arguments import parse_key_value_pairs, write_output_table
from tsgen.cli.linked import get_output_paths
from tsgen.pipelines.fitted_pipeline import FittedPipeline, LazyModelArchive
from tsgen.pipelines.linked import sample_linked_tables
from tsgen.pipelines.sample import sample_table
from tsgen.tables.io.files import check_format_capacity, write_tables
from tsgen.tables.linked.files import check_not_real_table
from tsgen.tables.table import Table


def run_command(arguments: Namespace) -> None:
    given = parse_key_value_pairs(arguments.given, "--given", "COLUMN=VALUE")
    pipeline = LazyModelArchive(arguments.files[0], arguments.device, arguments.config_dir)[-1]
    request = arguments.n, arguments.length, given, arguments.gaps, arguments.seed, arguments.start
    if layout := pipeline.layout:
        paths = get_output_paths(arguments, {name: table.suffix for name, table in layout.tables.items()})
        for name, path in paths.items():
            check_not_real_table(path, layout.tables[name].id[0], layout)
        outputs = sample_linked_tables(pipeline, *request)
        write_tables({paths[name]: output.table for name, output in outputs.items()})
        return
    check_output(arguments)
    _check_output_capacity(pipeline, arguments)
    write_output_table(
        sample_table(pipeline, *request), pipeline.codec, pipeline.codec.decimal, arguments.out
    )


def _check_output_capacity(pipeline: FittedPipeline, arguments: Namespace) -> None:
    """Check the column names and the expected row count against the output format, before sampling."""
    codec, schema = pipeline.codec, pipeline.model.schema
    length = 1 if codec.options.wide else arguments.length or schema.rows // schema.series
    header = Table(pd.DataFrame(0, [0], codec.header), codec.table_format)
    check_format_capacity(header, (arguments.n or codec.series_count) * length, arguments.out)

"""tsgen evaluate"""

import sys
from argparse import Namespace

from tsgen.api.evaluation import evaluate_data, find_linked_files
from tsgen.cli.arguments import build_table_options
from tsgen.cli.linked import parse_table_paths
from tsgen.errors import TsgenError
from tsgen.pipelines.evaluate import EvaluationOptions

REQUIREMENT_FAILED_EXIT_CODE = 3  # 1 is for invalid input, and 2 for a usage error


def run_command(arguments: Namespace) -> None:
    real_paths = arguments.files[:-1]
    if not arguments.files or bool(real_paths) == bool(arguments.tables):
        raise TsgenError(
            "Name the real table, then the synthetic one. For linked tables, name two directories, or pass "
            "--table NAME=FILE for each real table and name the synthetic directory."
        )
    if len(real_paths) == 1:
        arguments.tables = [f"{name}={path}" for name, path in find_linked_files(real_paths[0]).items()]
    if arguments.json and arguments.json.suffix.lower() != ".json":
        raise TsgenError(f"--json {arguments.json}: end its name in .json.")
    settings = EvaluationOptions(
        arguments.target, arguments.analysis, arguments.length, arguments.show_real, arguments.seed
    )
    real, options = parse_table_paths(arguments) or real_paths, build_table_options(arguments)
    evaluation = evaluate_data(real, arguments.files[-1], arguments.holdout, options, settings)
    if arguments.scores:
        _ = evaluation.scores
    for path in filter(None, (arguments.out, arguments.json)):
        evaluation.save(path)
    print(evaluation)
    if arguments.require and not evaluation.passes(arguments.require):
        print(f"It does not meet --require {arguments.require}. See {arguments.out}.", file=sys.stderr)
        sys.exit(REQUIREMENT_FAILED_EXIT_CODE)

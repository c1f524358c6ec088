"""The flags of every command."""

import argparse
from pathlib import Path


def build_parser() -> argparse.ArgumentParser:
    table_flags = argparse.ArgumentParser(add_help=False)
    add = table_flags.add_argument_group("table options (inferred if unambiguous)").add_argument
    add("--time", action="append", metavar="COL", help="the time column; repeat for a multi-column time")
    add(
        "--id",
        action="append",
        metavar="COL",
        help="the series id column; repeat for a composite id",
    )
    add(
        "--variable",
        action="append",
        metavar="COL",
        help="for one reading per row: the column of variable names",
    )
    add("--value", action="append", metavar="COL", help="for one reading per row: the column of values")
    add(
        "--wide",
        action=argparse.BooleanOptionalAction,
        help="each row is a series, and the headers are periods",
    )
    add("--ignore", action="append", metavar="COL", help="exclude a column from the model")
    add("--categorical", action="append", metavar="COL", help="treat a column as categorical")
    add("--na", action="append", metavar="VALUE", help="a sentinel to treat as missing, such as -999")
    add(
        "--holidays",
        metavar="CODE",
        help="the country or subdivision whose holidays apply, such as DE or AU-VIC",
    )
    add("--fill-stuck", action="store_true", help="treat the repeated readings of a stuck sensor as gaps")
    add("--keep", action="append", metavar="VALUE", help="a valid value that looks like a sentinel")
    add(
        "--kind",
        action="append",
        default=[],
        dest="kinds",
        metavar="COL=KIND",
        help="override a column's kind: number, category, identity, angle, meter, price, counter, date, ...",
    )
    add(
        "--rule",
        action="append",
        dest="rules",
        metavar="RULE",
        help="a constraint that every row satisfies, such as 'low <= high'",
    )
    add("--no-rules", action="store_true", help="disable rule detection")
    add("--day-first", action="store_true", default=None, help="01/02/2024 is 1 February")
    add("--month-first", action="store_false", default=None, dest="day_first", help="01/02/2024 is 2 January")
    add(
        "--schema",
        type=Path,
        metavar="FILE",
        help="a schema file from `inspect --out`, to use in place of detection",
    )
    add("--decimal", choices=".,", help="the decimal mark")
    add("--encoding", metavar="NAME", help="the encoding of text files, such as utf-8 or cp1252")

    input_flags = argparse.ArgumentParser(add_help=False)
    add = input_flags.add_argument
    add("files", type=Path, nargs="*", metavar="FILE", help="CSV, TSV, Parquet, Excel or Stata files")
    add(
        "--table",
        nargs="+",
        action="extend",
        dest="tables",
        metavar="NAME=FILE",
        help="linked tables, in place of FILE; --id, --time, --variable and --value then also take NAME=COL",
    )

    training_flags = argparse.ArgumentParser(add_help=False)
    add = training_flags.add_argument_group("training options").add_argument
    add("--budget", metavar="TIME", help="the wall-time limit for training, such as 90s or 10min")
    add("--length", type=int, metavar="STEPS", help="rows per training window; selects a window model")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a training app config key")

    imputer_flags = argparse.ArgumentParser(add_help=False)
    imputer_flags.add_argument(
        "--model",
        default="auto",
        metavar="NAME_OR_FILE",
        help="the name of a model to fit (default: auto), or a saved model file",
    )

    causal_flags = argparse.ArgumentParser(add_help=False)
    causal_flags.add_argument(
        "--past-only",
        action=argparse.BooleanOptionalAction,
        help="impute each cell from its own and earlier rows only; a saved model keeps this setting",
    )

    runtime_flags = argparse.ArgumentParser(add_help=False)
    runtime_flags.add_argument(
        "--device", default="auto", help="the device for a network: auto, cpu, cuda or cuda:N"
    )
    runtime_flags.add_argument(
        "--config-dir",
        type=Path,
        metavar="DIR",
        help="a directory of model/NAME.yaml files for outside models",
    )

    root_parser = argparse.ArgumentParser(
        "tsgen", description="Fill the gaps in a table of time series, or generate a synthetic one."
    )
    commands = root_parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, parents=parents)
        subparser.add_argument(
            "--out",
            type=Path,
            required=True,
            metavar="PATH",
            help="the output file, or a directory for linked tables",
        )
        subparser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
        return subparser

    add = add_command(
        "impute",
        "Write the same table with its gaps filled.",
        input_flags,
        imputer_flags,
        table_flags,
        training_flags,
        causal_flags,
        runtime_flags,
    ).add_argument
    add(
        "--history",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="earlier rows, read as context and left out of the result",
    )
    add("--flags", action="store_true", help="add COL_was_filled for each column")
    add(
        "--intervals",
        action="store_true",
        help="add COL_low and COL_high, a 90%% interval for each filled cell",
    )
    add(
        "--draws",
        type=int,
        metavar="M",
        help="write M completed tables for multiple imputation, concatenated",
    )
    add(
        "--delta",
        action="append",
        default=[],
        metavar="COL=AMOUNT",
        help="with --draws, add AMOUNT to the column's imputed cells",
    )
    add(
        "--delta-where",
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="apply --delta only to these rows, such as arm=drug",
    )
    add("--report", type=Path, metavar="FILE", help="also write an HTML imputation report")
    add("--add-rows", action="store_true", help="add rows for absent timestamps and missed visits")
    add("--start", metavar="TIME", help="with --add-rows: extend every series back to this time, or 'first'")
    add("--end", metavar="TIME", help="with --add-rows: extend every series up to this time, or 'last'")
    add(
        "--point",
        choices=("mean", "median"),
        help="the summary that is written; by default the mean of amounts, otherwise the median",
    )
    add("--fill-all", action="store_true", help="also impute the cells that were found not to apply")
    add("--max-gap", metavar="ROWS_OR_TIME", help="do not impute gaps longer than this, such as 12 or 6h")

    summary = "Write the next rows of each series."
    add = add_command(
        "forecast", summary, imputer_flags, table_flags, training_flags, runtime_flags
    ).add_argument
    add("files", type=Path, nargs="+", metavar="FILE", help="CSV, TSV, Parquet, Excel or Stata files")
    add("--horizon", type=int, metavar="N", help="the number of rows (default: those of --future)")
    add("--future", type=Path, metavar="FILE", help="the times, and the columns that are known in advance")
    add("--intervals", action="store_true", help="add COL_low and COL_high, a 90%% interval for each number")
    add("--draws", type=int, metavar="M", help="write M scenarios, concatenated")

    add = add_command(
        "fit",
        "Train a model on a table, and save it.",
        input_flags,
        table_flags,
        training_flags,
        causal_flags,
        runtime_flags,
    ).add_argument
    add(
        "--model",
        default="auto",
        metavar="NAME",
        help="auto (the default) imputes and samples; stacked only imputes",
    )

    add = add_command("sample", "Write a synthetic table from a saved model.", runtime_flags).add_argument
    add("files", type=Path, nargs=1, metavar="MODEL", help="a saved model file")
    add("--n", type=int, help="the number of series (default: as in the training table)")
    add("--length", type=int, metavar="STEPS", help="rows per series (default: the real distribution)")
    add(
        "--given",
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="condition on a static column's value",
    )
    add("--start", metavar="TIME", help="the time at which every series begins (default: as the real ones)")
    add("--gaps", action="store_true", help="reproduce the training table's missingness")

    add = add_command(
        "evaluate", "Compare a synthetic table with the real one, in an HTML report.", table_flags
    ).add_argument
    add(
        "files",
        type=Path,
        nargs="*",
        metavar="PATH",
        help="the real table's files, then the synthetic file; for linked tables, a directory each",
    )
    add(
        "--table",
        nargs="+",
        action="extend",
        default=[],
        dest="tables",
        metavar="NAME=FILE",
        help="the real linked tables, as for fit; PATH is then the synthetic directory",
    )
    add(
        "--holdout",
        type=Path,
        metavar="PATH",
        help="real series excluded from training, to test membership, attribute inference and singling out",
    )
    add("--length", type=int, metavar="STEPS", help="rows per compared window (default: 24)")
    add("--target", metavar="COL", help="the column to predict for the usefulness grade")
    add("--analysis", metavar="FORMULA", help="a regression to fit to both tables, as in 'y ~ arm * week'")
    add("--scores", action="store_true", help="add the papers' scores, which take up to a minute")
    add("--json", type=Path, metavar="FILE", help="also write the verdict and the findings as JSON")
    add(
        "--require",
        choices=("good", "fair"),
        help="exit with status 3 unless the fidelity reaches this grade and no copying is found",
    )
    add("--show-real", action="store_true", help="plot some real series in the report")

    summary = "Print the detected structure of a table, or the schema of a saved model."
    inspect_parser = commands.add_parser(
        "inspect", help=summary, description=summary, parents=[input_flags, table_flags]
    )
    inspect_parser.add_argument(
        "--out", type=Path, metavar="FILE", help="also write an editable schema file (.yaml)"
    )

    summary = "Tabulate a directory of runs, with the mean and standard deviation over seeds."
    add = commands.add_parser("results", help=summary, description=summary).add_argument
    add("files", type=Path, nargs=1, metavar="DIRECTORY", help="searched recursively for finished runs")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help=".md, .csv or .tex for the table; .png, .pdf or .svg for plots",
    )
    add(
        "--score",
        action="append",
        metavar="NAME",
        help="a key of metrics.json; repeat for several, of which the first is plotted",
    )

    summary = "Save a dashboard for comparing runs in a Weights & Biases project."
    dashboard_parser = commands.add_parser("dashboard", help=summary, description=summary)
    dashboard_parser.add_argument("entity", help="your W&B user or team")
    dashboard_parser.add_argument("--project", default="tsgen", help="the W&B project (default: tsgen)")
    dashboard_parser.set_defaults(out=None)
    return root_parser

"""tsgen results"""

from argparse import Namespace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tsgen.atomic_write import write_atomically
from tsgen.errors import TsgenError
from tsgen.experiments.results_table import ResultsTable


def run_command(arguments: Namespace) -> None:
    results, output_path = ResultsTable.from_directory(arguments.files[0], arguments.score), arguments.out
    if output_path is None:
        header, *rows = results.format_grid()
        table = Table(*header, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        Console(width=1000).print(table)
        return
    formatters = {
        ".md": results.format_markdown,
        ".tex": results.format_latex,
        ".csv": lambda: results.compute_summary().to_csv(index=False),
    }
    with write_atomically(output_path) as temporary_path:
        if output_path.suffix in formatters:
            temporary_path.write_text(formatters[output_path.suffix](), encoding="utf-8")
        elif output_path.suffix not in (".png", ".pdf", ".svg"):
            raise TsgenError(
                f"--out {output_path}: end its name in .md, .csv or .tex for the table, or .png, .pdf or .svg for plots."
            )
        elif sensitivities := results.compute_sensitivities():
            from tsgen.evaluation.reporting.plots import plot_sensitivity  # slow to import

            plot_sensitivity(sensitivities, results.scores[0]).savefig(temporary_path, dpi=130)
        else:
            raise TsgenError("The runs differ in nothing but their seeds, so there is nothing to plot.")

"""Evaluation of a synthetic table, from any tool, against the real table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.analysis import Analysis
from tsgen.evaluation.table_checks.result import Evaluation
from tsgen.evaluation.table_checks.table_arrays import Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.verdict import Verdict
from tsgen.pipelines.compared_tables import ComparedTables, infer_id_options
from tsgen.settings import check_seed
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table

if TYPE_CHECKING:
    from tsgen.evaluation.metrics.score_table import Scores

ROLES = "real", "synthetic", "holdout"
MAX_RETAINED_ROWS = 1_000_000


@dataclass(frozen=True)
class EvaluationOptions:
    target: str | None
    formula: str | None
    length: int | None
    show_real: bool
    seed: int

    def __post_init__(self) -> None:
        if self.length is not None and self.length < 1:
            raise TsgenError(f"--length is a number of rows, at least 1, not {self.length}.")
        check_seed(self.seed)


def compare_tables(
    read_tables: Callable[[], Sequence[Table]], options: TableOptions, settings: EvaluationOptions
) -> Evaluation:
    """`read_tables` returns the real table, the synthetic one and optionally the holdout."""
    tables = _assign_role_names(read_tables())
    compared = ComparedTables.from_tables(tables, options)
    pair, holdout, notes = compared.pair, compared.holdout, list(compared.iter_notes())
    formula, length, seed = settings.formula, settings.length, settings.seed
    analysis = None if formula is None else Analysis.fit_formula(pair, formula, compared.read_column)
    id_options = infer_id_options(compared.codec, tables[1])
    # The checks need only the arrays. Large tables are released, and read again if their scores are requested.
    get_tables = tables.copy if len(pair.real) <= MAX_RETAINED_ROWS else read_tables
    del compared, tables
    pa.default_memory_pool().release_unused()
    target = None if settings.target is None else find_target_variable(pair, settings.target)
    verdict = Verdict.from_tables(pair, holdout, target, analysis, length, seed)
    verdict = verdict.add_holdout_attacks(pair, holdout, length, seed)
    scores = partial(_score_windows, get_tables, options, id_options, length, seed)
    return Evaluation(pair, verdict, notes, settings.show_real, scores)


def _assign_role_names(tables: Sequence[Table]) -> list[Table]:
    return [
        replace(table, name=f"the {role} table") if table.name in ("the table", "the array") else table
        for table, role in zip(tables, ROLES, strict=False)
    ]


def find_target_variable(table_pair: TablePair, name: str) -> Variable:
    by_name = {variable.name.casefold(): variable for variable in table_pair.compared_variables}
    if (variable := by_name.get(str(name).strip().casefold())) is None:
        names = ", ".join(variable.name for variable in table_pair.compared_variables[:40])
        raise TsgenError(f"--target {name} is not among the columns that are compared: {names}.")
    return variable


def _score_windows(get_tables: Callable[[], Sequence[Table]], *arguments: object) -> Scores:
    from tsgen.pipelines.window_scores import score_windows  # imports torch

    return score_windows(*get_tables()[:2], *arguments)  # type: ignore[arg-type]

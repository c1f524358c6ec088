"""Resolution of the columns that `--analysis` and `--target` name, in any of the compared linked tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.analysis import Analysis
from tsgen.evaluation.table_checks.table_arrays import Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.pipelines.compared_tables import ComparedTables
from tsgen.tables.linked.names import matches_column


@dataclass(frozen=True)
class LinkedColumns:
    subjects: TablePair  # the summaries
    compared: Mapping[str, ComparedTables]

    def resolve_target(self, name: str) -> tuple[TablePair, Variable]:
        """A subject's column is predicted from the summaries of all tables, and any other from its own table."""
        pair, variable = self._resolve_column(name, None)
        if variable not in pair.compared_variables:
            raise TsgenError(f"--target {name} is not among the columns that are compared.")
        if pair.name and variable.static:
            return self.subjects, next(
                v for v in self.subjects.variables if v.name == f"{pair.name}.{variable.name}"
            )
        return pair, variable

    def fit_analysis(self, formula: str) -> Analysis:
        """Fit to the rows of the one event table that `formula` names, or else to the subjects."""
        from tsgen.evaluation.table_checks.formula import find_column_names  # formulaic is slow to import

        matches = filter(None, map(self._find_columns, find_column_names(formula)))
        owners = [{pair.name for pair, _ in found} for found in matches if not found[0][1].static]
        common = set.intersection(*owners) if owners else {""}
        if len(common) != 1:
            example = next(v.name for v in self.subjects.variables if v.source and v.table in owners[-1])
            raise TsgenError(
                f"--analysis: '{formula}' must take its rows from one table, but names columns of "
                f"{' and '.join(sorted(set.union(*owners)))}. Write TABLE.COLUMN, and for a second table use a "
                f"summary for each subject, such as `{example}` with the backticks."
            )
        rows = self.compared[common.pop()].pair if owners else self.subjects
        return Analysis.fit_formula(rows, formula, partial(self._read_column, rows))

    def _find_columns(self, name: str) -> list[tuple[TablePair, Variable]]:
        """Return the columns and summaries that `name` can mean, those with one value per subject first."""
        pairs = [tables.pair for tables in self.compared.values()]
        found = [
            (p, v) for p in pairs for v in (*p.variables, p.time) if matches_column([name], p.name, v.name)
        ]
        found += [
            (self.subjects, v)
            for v in self.subjects.variables
            if v.source and matches_column([name], v.table, v.name.removeprefix(f"{v.table}."))
        ]
        return sorted(found, key=lambda match: not match[1].static)

    def _resolve_column(self, name: str, rows: TablePair | None) -> tuple[TablePair, Variable]:
        found = [(p, v) for p, v in self._find_columns(name) if v.static or rows is None or p is rows]
        if not found:
            names = [f"{table}.{v.name}" for table, x in self.compared.items() for v in x.pair.variables]
            raise TsgenError(f"No table has a compared column '{name}'. They have: {', '.join(names[:40])}.")
        if len(found) > 1:
            names = [f"{pair.name}.{v.name}" if pair.name else v.name for pair, v in found]
            raise TsgenError(f"'{name}' is in several tables. Write one of: {', '.join(names)}.")
        return found[0]

    def _read_column(self, rows: TablePair, name: str) -> pd.Series:
        """Return the real and then the synthetic values for `rows`. A subject's value is repeated in its rows."""
        source, variable = self._resolve_column(name, rows)
        if source.name:
            cells = (
                self.compared[source.name].read_column(variable.name).rename(f"{source.name}.{variable.name}")
            )
        else:
            cells = pd.Series(np.concat(source.get_values(variable)), name=variable.name)
        if source is rows:
            return cells
        indices = [
            table.get_subject_values(origin.index_by_subject(origin.first_rows + offset, len(subjects)))
            for table, origin, subjects, offset in zip(
                rows.arrays, source.arrays, self.subjects.arrays, (0, len(source.real)), strict=True
            )
        ]
        return cells.reindex(np.concat(indices)).reset_index(drop=True)

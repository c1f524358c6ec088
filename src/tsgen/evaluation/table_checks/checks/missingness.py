"""Checks the rate and run length of missing values."""

from collections.abc import Iterator

import numpy as np

from tsgen.evaluation.table_checks.chart_data import make_bar_chart
from tsgen.evaluation.table_checks.finding import Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair


def check_missingness(tables: TablePair) -> Iterator[Finding]:
    if not is_complete(tables):
        for variable in tables.compared_variables:
            missing = _compute_missing_indicators(tables, variable)
            yield from select_most_severe(_compare_missingness(tables, variable.name, missing))


def is_complete(tables: TablePair) -> bool:
    """Whether the synthetic time-varying columns, or else the static ones, have no gaps, which is not a defect."""
    variables = [variable for variable in tables.compared_variables if variable.kind != "date"]
    varying = [variable for variable in variables if not variable.static]
    return not any(np.nansum(_compute_missing_indicators(tables, v)[1]) for v in varying or variables)


def _compare_missingness(tables: TablePair, name: str, missing: ArrayPair) -> Iterator[Finding]:
    test_count = 2 * len(tables.compared_variables)
    if effect := tables.compare_means(missing, test_count):
        text = (
            f"`{name}` is empty too {effect.select_by_direction('seldom', 'often')}: {effect.fractions_text}"
        )
        chart = make_bar_chart(name, "% of cells", {"empty": (100 * effect.real, 100 * effect.synthetic)})
        yield Finding("gaps", (name,), text, effect, chart)
        return
    still_missing = tables.map_tables(lambda table, x: np.where(table.shift_rows(x) == 1, x, np.nan), missing)
    if min(np.nanmean(x) for x in missing) > 0.02 and (
        effect := tables.compare_means(still_missing, test_count)
    ):
        text = f"the gaps in `{name}` are too {effect.select_by_direction('short', 'long')}: {effect.fractions_text} go on into the next row"
        chart = make_bar_chart(
            name, "% of empty cells", {"followed by another": (100 * effect.real, 100 * effect.synthetic)}
        )
        yield Finding("gaps", (name,), text, effect, chart)


def _compute_missing_indicators(tables: TablePair, variable: Variable) -> ArrayPair:
    def mark_missing(table: TableArrays, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values).astype(np.float32)
        if variable.static:
            return table.assign_to_first_rows(missing[table.first_rows])
        for code, rows in table.sentinels.get(variable.name, {}).items():
            # An unknown sentinel is reported separately.
            missing[rows] = code in tables.real.sentinels[variable.name]
        return missing

    return tables.map_tables(mark_missing, tables.get_observations(variable))

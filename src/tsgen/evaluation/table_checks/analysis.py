"""The user's regression, fitted to both tables by least squares with cluster-robust standard errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.coefficients import CoefficientPair, Estimate, find_changed_coefficients
from tsgen.evaluation.table_checks.finding import Finding
from tsgen.evaluation.table_checks.significance import MAX_BLOCKS
from tsgen.evaluation.table_checks.table_arrays import MANY_SERIES_THRESHOLD
from tsgen.evaluation.table_checks.two_sample_tests import TablePair

ATTENUATION_ALPHA = 0.01
INTERCEPT = "`Intercept`"


@dataclass(frozen=True)
class Analysis:
    formula: str
    coefficients: list[CoefficientPair]
    row_counts: tuple[int, int]  # the complete rows of the real and the synthetic table
    clustered_by: str

    @classmethod
    def fit_formula(
        cls, tables: TablePair, formula: str, read_column: Callable[[str], pd.Series]
    ) -> Analysis:
        """`read_column` returns a column's real rows followed by its synthetic ones."""
        from tsgen.evaluation.table_checks.formula import DesignMatrixBuilder  # formulaic is slow to import

        names: list[str] = []

        def read_and_record(name: str) -> pd.Series:
            names.append((column := read_column(name)).name)
            return column

        outcome, design = DesignMatrixBuilder(read_and_record, len(tables.real)).build_matrices(formula)
        by_series = min(table.series_count for table in tables.arrays) >= MANY_SERIES_THRESHOLD
        clusters = np.concatenate(
            tables.map_tables(lambda t: t.series_index if by_series else t.assign_time_blocks(MAX_BLOCKS))
        )[design.index]
        is_real, fits = design.index < len(tables.real), []
        for table, rows in zip(tables.arrays, (is_real, ~is_real), strict=True):
            if rows.sum() <= design.shape[1] or np.ptp(clusters[rows]) == 0:
                raise TsgenError(
                    f"--analysis: {table.name} has {rows.sum():,} rows with a value for every term of "
                    f"'{formula}', which is too few. Remove the terms that are mostly empty."
                )
            fits.append(fit_clustered_ols(design[rows].to_numpy(), outcome[rows].to_numpy(), clusters[rows]))
        scales = (outcome[is_real].std() or 1) / design[is_real].std().replace(0, 1)
        columns = tuple(dict.fromkeys(names))
        coefficients = [
            CoefficientPair(f"`{term}`", f"`{outcome.name}`", columns, real, synthetic, float(scale))
            for (term, scale), real, synthetic in zip(scales.items(), *fits, strict=True)
        ]
        row_counts = int(is_real.sum()), int((~is_real).sum())
        return cls(formula, coefficients, row_counts, "series" if by_series else "block of time")

    @property
    def findings(self) -> list[Finding]:
        pairs = [pair for pair in self.coefficients if pair.predictor != INTERCEPT]
        return list(find_changed_coefficients("analysis", pairs, ATTENUATION_ALPHA, len(pairs)))

    @property
    def method_text(self) -> str:
        return (
            f"Least squares on {self.row_counts[0]:,} real and {self.row_counts[1]:,} synthetic rows; "
            f"95% intervals, clustered by {self.clustered_by}."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "formula": self.formula,
            "clustered_by": self.clustered_by,
            "real_rows": self.row_counts[0],
            "synthetic_rows": self.row_counts[1],
            "terms": [pair.to_dict() for pair in self.coefficients],
        }

    def __str__(self) -> str:
        rows = [("term", "synthetic", "real", "ratio")] + [
            (pair.predictor[1:-1], str(pair.synthetic), str(pair.real), pair.ratio_text)
            for pair in self.coefficients
        ]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = [f"  {'  '.join(map(str.ljust, cells, widths, strict=True))}".rstrip() for cells in rows]
        return "\n".join([f"Analysis: {self.formula}. {self.method_text}", *lines])


def fit_clustered_ols(design: Array, outcome: Array, clusters: Array) -> list[Estimate]:
    """Use the sandwich variance with Stata's small-sample correction (CR1). A collinear term is NaN."""
    norms = np.linalg.norm(design, axis=0).clip(min=1e-300)
    design = design / norms
    triangular = np.linalg.qr(design, mode="r")
    inverse = np.linalg.pinv(triangular, rtol=1e-10)
    identifiability = (inverse @ triangular).diagonal()
    # The pseudoinverse of the design matrix, transposed: each row's weight in each coefficient.
    row_weights = design @ inverse @ inverse.T
    coefficients = outcome @ row_weights
    scores = pd.DataFrame(row_weights * (outcome - design @ coefficients)[:, None]).groupby(clusters).sum()
    row_count, cluster_count = len(design), len(scores)
    correction = cluster_count / (cluster_count - 1) * (row_count - 1) / (row_count - identifiability.sum())
    errors = np.sqrt(correction * (scores.to_numpy() ** 2).sum(0))
    norms[identifiability < 1 - 1e-6] = np.nan
    return [
        Estimate(float(value), float(error), cluster_count - 1, cluster_count)
        for value, error in zip(coefficients / norms, errors / norms, strict=True)
    ]

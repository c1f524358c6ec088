"""Checks the correlation between different series at the same time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_bar_chart
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import MAX_BLOCKS, ArrayPair, JackknifeClusters
from tsgen.evaluation.table_checks.table_arrays import TableArrays
from tsgen.evaluation.table_checks.two_sample_tests import (
    FAMILYWISE_ALPHA,
    MIN_VALUES,
    TablePair,
    compute_fisher_z,
)

MIN_DIFFERENCE = 0.1  # in correlation, as Fisher's z magnifies negligible differences near 1
MIN_SERIES_VALUES, MAX_Z_SCORE = 4, 4


def check_comovement(tables: TablePair) -> Iterator[Finding]:
    variables = [v for v in tables.compared_variables if not v.static and v.kind == "number"]
    if min(table.series_count for table in tables.arrays) < 2:
        return
    time_indices = tables.map_tables(lambda table: pd.factorize(table.times)[0])
    for variable in variables:
        levels = tables.get_values(variable)
        # A shared trend or season dominates the levels, but hardly shows in the steps.
        quantities = {"values": levels, "steps": tables.map_tables(TableArrays.diff_rows, levels)}
        yield from select_most_severe(
            Finding(
                "comovement",
                (variable.name,),
                f"the series move together too {effect.select_by_direction('loosely', 'closely')} in "
                f"`{variable.name}`: the correlation between their {quantity} is {effect.correlations_text}",
                effect,
                make_bar_chart(
                    variable.name, "correlation between series", {quantity: (effect.real, effect.synthetic)}
                ),
            )
            for quantity, values in quantities.items()
            if (effect := _compare_correlations(tables, values, time_indices, 2 * len(variables)))
        )


def _compare_correlations(
    tables: TablePair, values: ArrayPair, time_indices: ArrayPair, test_count: int
) -> EffectSize | None:
    terms = list(map(_build_sum_terms, tables.arrays, values, time_indices, strict=True))
    sums = [np.array([term.sum() for term in table_terms]) for table_terms in terms]
    real, synthetic = (float(_compute_correlation(table_sums)) for table_sums in sums)
    size = abs(float(compute_fisher_z(synthetic) - compute_fisher_z(real)))
    if (
        min(x[0] for x in sums) < MIN_VALUES
        or size < NOTABLE_EFFECT
        or abs(synthetic - real) < MIN_DIFFERENCE
    ):
        return None
    blocks = tables.map_tables(lambda table: table.assign_time_blocks(MAX_BLOCKS))
    clusterings = [(JackknifeClusters(blocks, is_temporal=True), 1)]
    if tables.has_many_series:
        # A series is also in the other series' terms, which doubles its influence.
        clusterings.append((JackknifeClusters(tables.map_tables(lambda table: table.series_index)), 2))
    p_value = 0.0
    for clusters, multiplier in clusterings:
        error, dof = clusters.compute_standard_error(
            lambda x: compute_fisher_z(_compute_correlation(x)), terms
        )
        p_value = max(p_value, 2 * float(special.stdtr(dof, -size / max(multiplier * error, 1e-12))))
    return EffectSize(real, synthetic, size, p_value) if p_value * test_count < FAMILYWISE_ALPHA else None


def _build_sum_terms(table: TableArrays, values: Array, time_indices: Array) -> list[Array]:
    """Return the row mask, each z-score squared, and its product with the other series' mean at its time."""
    counts = np.add.reduceat(np.isfinite(values), table.first_rows, dtype=int)
    scores = np.where(counts[table.series_index] >= MIN_SERIES_VALUES, values, np.nan)
    # Twice, because an outlier inflates the first standard deviation of its series.
    scores = _compute_z_scores(table, _compute_z_scores(table, scores))
    finite, scores = np.isfinite(scores), np.nan_to_num(scores)
    other_counts, other_sums = (np.bincount(time_indices, x)[time_indices] - x for x in (finite, scores))
    used = finite & (other_counts > 0)
    return [used, used * scores**2, used * scores * other_sums / other_counts.clip(min=1)]


def _compute_z_scores(table: TableArrays, values: Array) -> Array:
    """Standardize within each series, and clip. A constant series is NaN."""
    means = table.compute_series_means(values)
    centered = values - means[table.series_index]
    deviations = np.sqrt(table.compute_series_means(centered**2))
    deviations = np.where(deviations > 1e-6 * np.abs(means), deviations, np.nan)
    return (centered / deviations[table.series_index]).clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def _compute_correlation(sums: Array) -> Array:
    """Return the mean correlation over pairs of series."""
    return np.clip(sums[2] / np.maximum(sums[1], 1e-12), -1, 1)

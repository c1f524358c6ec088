"""Checks for real names, addresses, rare labels or free text in the synthetic table, without quoting them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsgen.evaluation.table_checks.finding import (
    NOTABLE_EFFECT,
    SEVERE_EFFECT,
    EffectSize,
    Finding,
    format_count,
)
from tsgen.evaluation.table_checks.significance import compute_fisher_p_value
from tsgen.evaluation.table_checks.table_arrays import TableArrays
from tsgen.evaluation.table_checks.two_sample_tests import FAMILYWISE_ALPHA, TablePair

MIN_UNIQUE_VALUES = 20


def check_identifier_leakage(tables: TablePair) -> Iterator[Finding]:
    for name in tables.real.identities if tables.has_many_series else ():
        real, synthetic = (_get_series_identifiers(table, name) for table in tables.arrays)
        series_counts = real["cell"].value_counts()
        # Leave-one-out control: a real series repeats another's unique value if exactly two series have it.
        control_hits = real["series"][real["cell"].map(series_counts) == 2].nunique()
        series = synthetic["series"][synthetic["cell"].map(series_counts) == 1].unique()
        p_value = compute_fisher_p_value(
            len(series), tables.synthetic.series_count, control_hits, tables.real.series_count
        )
        # A table that merely has more rare labels of a public vocabulary has as many more unseen ones.
        holder_counts = synthetic["cell"].map(series_counts).fillna(0), real["cell"].map(series_counts) - 1
        counts = [int(n) for x in holder_counts for n in ((x == 1).sum(), (x <= 1).sum())]
        p_value = max(p_value, compute_fisher_p_value(*counts))
        is_significant = p_value * len(tables.real.identities) < FAMILYWISE_ALPHA
        if is_significant or (
            len(series) and series_counts.max() == 1 and len(series_counts) >= MIN_UNIQUE_VALUES
        ):
            fractions = control_hits / tables.real.series_count, len(series) / tables.synthetic.series_count
            text = (
                f"`{name}` repeats what only one real series holds, in {format_count(len(series), 'series')}"
            )
            effect = EffectSize(*fractions, SEVERE_EFFECT if is_significant else NOTABLE_EFFECT, p_value)
            yield Finding("identity", (name,), text, effect, series=tuple(series))


def _get_series_identifiers(table: TableArrays, name: str) -> pd.DataFrame:
    cells = table.identities.get(name, np.zeros(len(table), np.uint64))
    return pd.DataFrame({"series": table.series_index, "cell": cells})[cells != 0].drop_duplicates()

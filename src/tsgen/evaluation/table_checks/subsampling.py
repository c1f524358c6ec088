"""A subsample of large tables, for the checks whose smallest reported effect needs far fewer rows."""

from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.table_arrays import TableArrays
from tsgen.evaluation.table_checks.two_sample_tests import TablePair

MAX_ROWS, MIN_SERIES = 200_000, 2_000
BLOCK_ROWS = 2_000  # only longer series are thinned, in blocks, so that few steps span a removed block


def subsample_tables(tables: TablePair) -> TablePair:
    """Keep whole series, and if that leaves too many rows, the same blocks of each."""
    if max(map(len, tables.arrays)) <= MAX_ROWS:
        return tables
    series_fractions = [min(max(MAX_ROWS / len(t), MIN_SERIES / t.series_count), 1) for t in tables.arrays]
    block_fraction = MAX_ROWS / min(len(t) * f for t, f in zip(tables.arrays, series_fractions, strict=True))
    real, synthetic = (
        select_rows(
            table,
            make_low_discrepancy_mask(np.arange(table.series_count), fraction)[table.series_index]
            & make_low_discrepancy_mask(table.row_positions // BLOCK_ROWS, block_fraction),
        )
        for table, fraction in zip(tables.arrays, series_fractions, strict=True)
    )
    return replace(tables, real=real, synthetic=synthetic)


def make_low_discrepancy_mask(numbers: Array, fraction: float) -> Array:
    """Select about `fraction` of the integers `numbers` by the golden-ratio sequence, which is aperiodic."""
    return numbers * 0.6180339887 % 1 < fraction


def select_rows(table: TableArrays, mask: Array) -> TableArrays:
    """Rules and identities are dropped, since they are checked on the whole table."""
    rows = np.flatnonzero(mask)
    series, first_rows = np.unique(table.series_index[rows], return_index=True)
    return replace(
        table,
        offsets=np.r_[first_rows, len(rows)],
        times=table.times[rows],
        values={name: values[rows] for name, values in table.values.items()},
        filled={name: filled[rows] for name, filled in table.filled.items()},
        sentinels={
            name: {code: rows.searchsorted(x[mask[x]]) for code, x in codes.items()}
            for name, codes in table.sentinels.items()
        },
        identities={},
        rules=[],
        ids=table.ids[series],
        line_numbers=table.line_numbers[series],
        source_lengths=None,
    )

"""The total of each long gap, with an interval from the model's drawn paths."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.models.protocols import INTERVAL, Capability
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.tables.codec import EncodedTable
from tsgen.tables.columns.meter import MeterColumn
from tsgen.tables.row_index import RowIndex
from tsgen.tables.value_store import ValueStore
from tsgen.tables.write_back import decode_imputed_values

MIN_GAP_ROWS = 4
SUMMED_KINDS = "number", "mostly-zero", "meter"
DRAW_COUNT, MIN_DRAW_COUNT, MAX_DRAWN_CELLS = 199, 39, 40_000_000


def find_gap_spans(mask: Array, rows: RowIndex) -> tuple[Array, Array]:
    """Return the first row and the end row (exclusive) of each run of `mask` within a series."""
    is_start, is_end = mask & ~np.roll(mask, 1), mask & ~np.roll(mask, -1)
    is_start[rows.first_rows], is_end[rows.last_rows] = mask[rows.first_rows], mask[rows.last_rows]
    return np.flatnonzero(is_start), np.flatnonzero(is_end) + 1


def compute_gap_totals(
    pipeline: FittedPipeline,
    encoded: EncodedTable,
    values: ValueStore,
    imputed: Mapping[str, Array],
    seed: int,
) -> pd.DataFrame:
    """Return `column`, `start` and `end` rows, `total`, `low` and `high` for each long run in the masks `imputed`.

    A meter's total is its increase from the row before the gap to the row after it. The interval is NaN for a
    model without draws.
    """
    rows, spans = encoded.normalized.rows, {}
    for name, mask in imputed.items():
        starts, ends = find_gap_spans(mask, rows)
        if values.columns[name].kind in SUMMED_KINDS and (is_long := ends - starts >= MIN_GAP_ROWS).any():
            spans[name] = starts[is_long], ends[is_long]
    if not spans:
        return pd.DataFrame()

    def sum_gaps(completed: ValueStore) -> Array:
        totals = []
        for name, (starts, ends) in spans.items():
            amounts = completed[name]
            if isinstance(completed.columns[name], MeterColumn):
                increments = np.r_[rows.compute_differences(amounts), 0]
                # After a reset, the reading itself is the increase.
                amounts, ends = np.where(increments < 0, np.r_[amounts, 0], increments), ends + 1
            sums = np.r_[0, np.nancumsum(amounts)]
            totals.append(sums[ends] - sums[starts])
        return np.concatenate(totals)

    totals = sum_gaps(values)
    low = high = np.full(len(totals), np.nan)
    if Capability.DRAWS in pipeline.model.capabilities:
        batch_size = max(1, MAX_DRAWN_CELLS // encoded.series.values.size)
        count, rng = int(np.clip(batch_size, MIN_DRAW_COUNT, DRAW_COUNT)), np.random.default_rng(seed)
        drawn = [
            sum_gaps(decode_imputed_values(pipeline.codec, encoded, channels, rng))
            for first in range(0, count, batch_size)
            for channels in pipeline.model.draw_imputations(
                encoded.series, min(batch_size, count - first), values.past_only, seed + first
            )
        ]
        low, high = np.quantile(drawn, INTERVAL, 0, method="weibull")
    starts, ends = np.concatenate(list(spans.values()), 1)
    columns = np.repeat(list(spans), [len(first_rows) for first_rows, _ in spans.values()])
    return pd.DataFrame(
        {
            "column": columns,
            "start": starts,
            "end": ends,
            "total": totals,
            "low": np.minimum(low, totals),
            "high": np.maximum(high, totals),
        }
    )

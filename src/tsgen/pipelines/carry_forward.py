"""Causal imputation of the cells that precede any fit to their column."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.pipelines.impute import ImputeOptions
from tsgen.tables.codec import Codec
from tsgen.tables.io.dtypes import overwrite_cells
from tsgen.tables.io.imputed_frame import ImputedFrame
from tsgen.tables.normalize import NormalizedTable


def carry_numbers_forward(
    codec: Codec, normalized: NormalizedTable, unmodelled: dict[str, Array], impute_options: ImputeOptions
) -> ImputedFrame:
    """Fill the missing cells in the masks `unmodelled` with the last number in their series."""
    cells, rows = normalized.cells, normalized.rows
    frame, flags = cells.table.frame.copy(deep=False), {}
    for name, is_unmodelled in unmodelled.items():
        numbers, is_label = (part[rows.order] for part in cells.try_parse_numbers(frame[name]))
        missing = np.isnan(numbers) & ~is_label
        donors = rows.find_previous(~missing)
        gaps = impute_options.filter_gaps_by_length(codec, rows, missing) & is_unmodelled
        if impute_options.fill_unobserved:
            donors = np.where(donors >= 0, donors, _find_donors_in_other_series(normalized, missing))
            indices = rows.order[gaps & (donors < 0)]
            placeholder = _get_placeholder(frame[name].iloc[rows.order[~missing]], is_label.any())
            frame[name] = overwrite_cells(frame[name], indices, pd.Series([placeholder] * len(indices)))
        else:
            gaps &= (donors >= 0) & ~is_label[donors]
        is_copied = gaps & (donors >= 0)
        frame[name] = overwrite_cells(
            frame[name], rows.order[is_copied], frame[name].iloc[rows.order[donors[is_copied]]]
        )
        flags[name] = np.isin(np.arange(len(frame)), rows.order[gaps])
    return ImputedFrame(frame, flags, frame[[]], [])


def _find_donors_in_other_series(normalized: NormalizedTable, missing: Array) -> Array:
    """Return, for each sorted row, the index of an observed row that is not later, or -1."""
    rows = normalized.rows
    if normalized.table.format.kind == "array":  # a later series may be a later window
        return pd.Series(rows.find_previous(~missing)).groupby(rows.ticks).cummax().to_numpy()
    ticks = np.where(missing, np.inf, rows.ticks)
    return np.where(rows.ticks >= ticks.min(), ticks.argmin(), -1)


def _get_placeholder(values: pd.Series, has_labels: bool) -> object:
    """Return a constant of the type of `values`, for the cells that precede all of them."""
    if values.dtype.kind in "mM":
        return pd.Series([0]).astype(values.dtype)[0]
    if pd.api.types.infer_dtype(values) == "boolean":
        return False
    return "missing" if has_labels else 0

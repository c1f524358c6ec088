"""Conversion of imputed frames to one output table, in the input's layout."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.codec import Codec
from tsgen.tables.io.dtypes import restore_dtype
from tsgen.tables.io.imputed_frame import ImputedFrame
from tsgen.tables.io.wide import WideFormat
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.table import Table, check_size

DRAW_COLUMN = "draw"


def _sort_by_keys(normalized: NormalizedTable) -> Array:
    """Return the row indices by id and time. Numeric ids are sorted as numbers, and rows without a key go last."""
    cells, rows = normalized.cells, normalized.rows
    first_rows = cells.table.frame[cells.options.id].iloc[rows.order[rows.first_rows]]
    ids = [cells.try_parse_numbers(column)[0] for _, column in first_rows.items()]
    order = rows.order
    if ids and np.isfinite(ids).all():
        order = order[np.argsort(np.lexsort(ids[::-1]).argsort()[rows.series_index], kind="stable")]
    return np.r_[order, np.setdiff1d(np.arange(len(cells.table.frame)), order)]


def check_draws(table: Table, row_count: int, draw_count: int | None) -> None:
    if draw_count and DRAW_COLUMN in table.frame:
        raise TsgenError(f"{table.name} has a column '{DRAW_COLUMN}' already. Rename it.")
    check_size(row_count * (draw_count or 0), 0, f"{table.name} with --draws {draw_count}")


def build_output_table(
    codec: Codec,
    normalized: NormalizedTable,
    imputed_frames: Sequence[ImputedFrame],
    is_output: Array,
    history_row_count: int,
    add_rows: bool,
    has_draws: bool,
) -> tuple[Table, int]:
    """Return the frames, concatenated by row, and the number of imputed cells in each.

    `is_output` selects rows of `normalized.cells`. In long or wide format, the first `history_row_count` input rows are
    dropped instead.
    """
    frames = []
    for imputed in imputed_frames:
        if isinstance(normalized.shape, WideFormat):
            imputed = normalized.shape.restore_layout(imputed, is_output)
        elif normalized.shape:
            absent = [
                column.name
                for column in codec.varying_columns
                if column.name in codec.pivot_labels and column.name in imputed.flags
            ]
            imputed = normalized.shape.restore_layout(imputed, absent if add_rows else [])
        frame = append_extras(normalized.table, imputed)
        if add_rows and not normalized.shape:
            order = _sort_by_keys(normalized)
            frame = frame.iloc[order[is_output[order]]]
            for name, dtype in normalized.table.frame.dtypes.items():
                frame[name] = restore_dtype(frame[name], str(dtype))
        else:
            frame = frame.iloc[history_row_count:]
        frames.append(frame)
    return stack_draws(normalized.table, frames, has_draws), imputed.imputed_count


def append_extras(table: Table, imputed: ImputedFrame) -> pd.DataFrame:
    if conflicts := set(imputed.extras) & set(imputed.frame):
        raise TsgenError(f"{table.name} has a column '{conflicts.pop()}' already. Rename it.")
    return pd.concat([imputed.frame, imputed.extras], axis=1)


def stack_draws(table: Table, frames: Sequence[pd.DataFrame], has_draws: bool) -> Table:
    """Return `table` with its one imputed frame, or with a frame for each draw."""
    if not has_draws:
        return table.with_frame(frames[0])
    for draw_number, frame in enumerate(frames, 1):
        frame.insert(0, DRAW_COLUMN, draw_number)
    # The draw column comes first: pad the unit rows, and disable R's short header (unnamed row names).
    table = table.with_frame(pd.concat(frames))
    below_header = [["", *line] for line in table.below_header]
    table_format = table.format.model_copy(update={"short_header": False})
    return replace(table, below_header=below_header, format=table_format)

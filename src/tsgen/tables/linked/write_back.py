"""Writing of the imputed cells of a merged table into its linked tables. No other cell changes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.io.dtypes import make_missing_column, overwrite_cells
from tsgen.tables.io.imputed_frame import FLAG_SUFFIX, HIGH_SUFFIX, LOW_SUFFIX, ImputedFrame
from tsgen.tables.linked.layout import TableLayout
from tsgen.tables.table import Table


def gather_imputed_cells(
    table: Table,
    layout: TableLayout,
    cell_indices: Mapping[str, tuple[Array, Array]],
    imputed: pd.DataFrame,
    flags: bool,
) -> ImputedFrame:
    """Return `table` with the cells that are flagged in the merged frame `imputed`, and with their intervals."""
    frame, masks, extras = table.frame.copy(deep=False), dict[str, Array](), dict[str, pd.Series]()
    for column in (column for column in layout.columns if column.name + FLAG_SUFFIX in imputed):
        name, (rows, targets) = table.resolve_column(column.source), cell_indices[column.name]
        is_filled = imputed[column.name + FLAG_SUFFIX].to_numpy(bool)[targets]
        rows, targets = rows[is_filled], targets[is_filled]
        masks.setdefault(name, np.zeros(len(frame), bool))[rows] = True
        frame[name] = overwrite_cells(
            frame[name], rows, column.convert_marks(imputed[column.name].iloc[targets])
        )
        if flags:
            extras[name + FLAG_SUFFIX] = pd.Series(masks[name])
        for suffix in (suffix for suffix in (LOW_SUFFIX, HIGH_SUFFIX) if column.name + suffix in imputed):
            cells = extras.get(name + suffix, make_missing_column(str(frame[name].dtype), len(frame)))
            bounds = column.convert_marks(imputed[column.name + suffix].iloc[targets])
            extras[name + suffix] = overwrite_cells(cells, rows[bounds.notna()], bounds.dropna())
    return ImputedFrame(frame, masks, pd.DataFrame(extras, frame.index), [])

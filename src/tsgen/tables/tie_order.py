"""The order of rows that share a time, where a running balance reveals it."""

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.cell_parser import CellParser

MAX_PAIRS, MIN_MATCHES = 200, 3
MIN_MATCH_RATE = 0.9


def infer_tie_direction(parser: CellParser, first_rows: Array, second_rows: Array) -> int:
    """Return 1 if tied rows are in the table's order, -1 if they are newest first, and 0 if nothing tells.

    The row indices are pairs of tied rows. The evidence is a column that changes by an amount in the later row.
    """
    step, frame = len(first_rows) // MAX_PAIRS + 1, parser.table.frame
    cells = frame.iloc[np.r_[first_rows[::step], second_rows[::step]]]
    first, second = np.split(np.stack([parser.try_parse_numbers(cells[name])[0] for name in frame], 1), 2)
    changes = np.abs(second - first).round(6)
    is_varying = np.isfinite(changes).any(0) & (np.fmax.reduce(changes, 0) > np.fmin.reduce(changes, 0))
    for direction, amounts in ((1, np.abs(second).round(6)), (-1, np.abs(first).round(6))):
        for index in np.flatnonzero(is_varying):
            change = changes[:, [index]]
            is_pair = (amounts > 0) & np.isfinite(change)
            match_counts = (is_pair & (change == amounts)).sum(0) * (np.arange(frame.shape[1]) != index)
            if (match_counts >= np.maximum(MIN_MATCH_RATE * is_pair.sum(0), MIN_MATCHES)).any():
                return direction
    return 0

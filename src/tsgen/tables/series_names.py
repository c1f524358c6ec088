"""The ids of series, for messages."""

from tsgen.data.series import Array
from tsgen.tables.normalize import NormalizedTable

MAX_LISTED_SERIES = 5


def format_series_names(normalized: NormalizedTable, series_indices: Array) -> str:
    """Return a phrase such as "meter a, b, c, d, e and 12 more"."""
    rows, names = normalized.rows, normalized.cells.options.id
    if not names:
        return "the series"
    first_rows = rows.order[rows.first_rows[series_indices[:MAX_LISTED_SERIES]]]
    ids = normalized.cells.table.frame[names].iloc[first_rows].astype(str).agg("/".join, axis=1)
    unlisted_count = len(series_indices) - len(ids)
    return f"{'/'.join(names)} {', '.join(ids)}" + f" and {unlisted_count:,} more" * bool(unlisted_count)

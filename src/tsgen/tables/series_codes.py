"""Conversion of id cells to series indices."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import CellParser, normalize_unicode, to_text
from tsgen.tables.io.frames import ARRAY_ID
from tsgen.tables.table import log


def compute_series_codes(parser: CellParser, times: pd.Series, past_only: bool) -> Array:
    """Return each row's series index, ordered by id text, or -1 for a row without an id."""
    if (
        past_only and parser.table.format.kind == "array"
    ):  # its series keep their order, which may be that of time
        return parser.table.frame[ARRAY_ID].to_numpy(np.int64)
    exact, folded = (_factorize_ids(parser, fold_case) for fold_case in (False, True))
    if exact.max() == folded.max():
        return exact
    # Distinct ids may differ only in case. They then share timestamps, which a mistyped id does not.
    duplicate_counts = [pd.DataFrame({0: ids, 1: times}).duplicated().sum() for ids in (exact, folded)]
    merged = duplicate_counts[0] == duplicate_counts[1]
    first_rows = np.sort(np.unique(exact, return_index=True)[1])
    row = first_rows[pd.Series(folded[first_rows]).duplicated().argmax()]
    log.warning(
        f"Some ids differ only in letter case or a full stop, as in row {parser.table.get_line_number(row)}. "
        + (
            "They never share a time, so they count as one series."
            if merged
            else "They count as separate series."
        )
    )
    return folded if merged else exact


def _factorize_ids(parser: CellParser, fold_case: bool) -> Array:
    ids = np.zeros(len(parser.table.frame), np.int64)
    for name in parser.options.id:
        raw, uniques = pd.factorize(parser.table.frame[name])
        text = normalize_unicode(to_text(pd.Series(uniques)))
        if fold_case:  # except in random keys such as aB3x, where case is significant
            text = text.mask(~text.str.contains(r"[a-z]\d*[A-Z]"), text.str.lower().str.rstrip("."))
        codes, labels = pd.factorize(text.mask(text == ""), sort=True)
        codes = np.r_[codes, -1][raw]
        ids = np.where((ids < 0) | (codes < 0), -1, ids * len(labels) + codes)
        if name != parser.options.id[0]:
            ids = np.unique(np.r_[-1, ids], return_inverse=True)[1][1:] - 1
    return ids

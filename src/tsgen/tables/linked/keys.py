"""A table's own key columns, such as a visit id, and the references to them that are not supported."""

import re
from collections.abc import Collection, Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import subsample_column, to_text
from tsgen.tables.linked.names import matches_column
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table
from tsgen.tables.time.text_format import contains_dates

KEY_NAME_PATTERN = re.compile(r"(?i)(id|key|mrn|(^|[\W_])(no|nr|num|number|ref|reference))$")
ROW_NUMBER_PATTERN = re.compile(r"(?i)id|index|row.*|unnamed.*|")
MIN_ROWS_WITHOUT_KEY_NAME = 20
MIN_REFERENCE_RATE = 0.9  # of a column's cells, which must name a row of the same subject


def find_own_keys(name: str, table: Table, options: TableOptions, excluded: Collection[str]) -> list[str]:
    """Return the columns that identify the rows of the table `name`, unless an option gives them a kind."""
    return [
        column
        for column in table.frame
        if column not in excluded
        and not matches_column([*options.kinds, *options.categorical], name, column)
        and is_key(column, table.frame[column])
    ]


def is_key(name: str, cells: pd.Series) -> bool:
    if cells.empty or cells.dtype.kind not in "Oiuf" or not to_text(cells.head(1000)).is_unique:
        return False
    text = to_text(cells)
    if not text.is_unique or (text == "").any():
        return False
    are_integers = text.str.fullmatch(r"\d+(\.0+)?").all()
    are_codes = subsample_column(text).str.fullmatch(r"[\w/-]*[A-Za-z][\w/-]*").mean() > 0.9
    if KEY_NAME_PATTERN.search(name.strip()):
        return bool(are_integers or not (text.str.fullmatch(r"-?\d*[.,]\d+").any() or contains_dates(cells)))
    if len(text) < MIN_ROWS_WITHOUT_KEY_NAME:
        return False
    # A row number, or a code with digits. A unit such as 12mg does not make a measurement a code.
    if are_integers:
        return bool(np.ptp(text.astype(float)) == len(text) - 1)
    return bool(
        are_codes and text.str.contains(r"[A-Za-z][_/-]?\d").mean() > 0.9 and not contains_dates(cells)
    )


def check_no_deeper_link(
    tables: Mapping[str, Table],
    options: TableOptions,
    subject_table: str,
    id_columns: Mapping[str, list[str]],
    subject_indices: Mapping[str, Array],
) -> None:
    """Raise if a column refers to the own key of an event table: its samples would not resolve."""
    for parent_name, name in permutations(tables, 2):
        parent, table = tables[parent_name], tables[name]
        is_event_table = parent_name != subject_table
        for key in find_own_keys(parent_name, parent, options, id_columns[parent_name]) * is_event_table:
            keys = pd.Index(to_text(parent.frame[key]))
            for column in table.frame.columns.difference(id_columns[name]):
                text = to_text(subsample_column(table.frame[column])).loc[lambda cells: cells != ""]
                rows = keys.get_indexer(text)
                is_match = (rows >= 0) & (
                    subject_indices[parent_name][rows] == subject_indices[name][text.index]
                )
                if is_match.sum() <= max(MIN_REFERENCE_RATE * len(text), 2):
                    continue
                # Two unique columns may only number rows that are in the same order, and either can be ignored.
                is_exempt = table.frame[column].is_unique and (
                    ROW_NUMBER_PATTERN.fullmatch(column) or matches_column(options.ignore, parent_name, key)
                )
                if not (is_exempt or matches_column(options.ignore, name, column)):
                    raise TsgenError(
                        f"{table.name}: column '{column}' refers to '{key}' of {parent.name}, but tables may link "
                        f"only to the subjects, in {tables[subject_table].name}. Remove the column, or pass "
                        f"--ignore {name}.{column}."
                    )

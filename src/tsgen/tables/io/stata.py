"""Stata files, preserving variable labels, value labels, their codes, and the missing values .a to .z."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from pandas.errors import PossiblePrecisionLoss
from pandas.io.stata import StataParser, StataWriterUTF8

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import KEPT_TOKENS, is_text
from tsgen.tables.io.dtypes import overwrite_cells
from tsgen.tables.io.frames import from_frame
from tsgen.tables.table import Table

NAME_PATTERN = r"[^\W\d]\w{0,31}"
MAX_LABEL_CODE = 2_147_483_620  # larger codes label the missing values .a to .z


def read_stata(path: Path) -> Table:
    with pd.read_stata(
        path, iterator=True, convert_categoricals=False, convert_dates=False, convert_missing=True
    ) as reader:
        raw, label_sets, variable_labels = reader.read(), reader.value_labels(), reader.variable_labels()
        # pandas has no public API for a column's label set.
        set_names = dict(zip(raw, reader._lbllist, strict=True))
    frame, value_labels, units = pd.read_stata(path, convert_categoricals=False), {}, {}
    for name, cells in frame.items():
        if cells.dtype.kind == "M" and cells.count():
            # 1960-01-01 is 0 in every unit, so avoid it.
            row = raw[name][cells.notna()].astype(float).abs().idxmax()
            units[name] = _infer_date_unit(cells[row], raw[name][row])
        elif set_names[name] in label_sets:
            value_labels[name] = {int(code): label for code, label in label_sets[set_names[name]].items()}
            labelled = [value_labels[name].get(code) for code in sorted(cells.dropna().unique())]
            # A column stays numeric if some values have no label, or if codes share a label.
            if None not in labelled and len(set(labelled)) == len(labelled):
                frame[name] = cells.astype("category").cat.rename_categories(labelled)
        codes = raw[name][cells.isna()].map(str)
        if len(codes := codes[codes.isin(KEPT_TOKENS)]):
            target = frame[name] if frame[name].dtype == "category" else frame[name].astype(object)
            frame[name] = overwrite_cells(target, codes.index.to_numpy(), codes)
    table = from_frame(frame, path.name)
    labels = {
        "column_labels": {name: title for name, title in variable_labels.items() if title},
        "value_labels": value_labels,
    }
    return replace(table, format=table.format.model_copy(update=labels | {"date_units": units}))


def _infer_date_unit(date: pd.Timestamp, number: float) -> str:
    months = 12 * (date.year - 1960) + date.month - 1
    counts = {
        "td": (date - pd.Timestamp("1960")).days,
        "tm": months,
        "tq": months // 3,
        "th": months // 6,
        "ty": date.year,
    }
    counts["tw"] = 52 * (date.year - 1960) + (date.day_of_year - 1) // 7
    return next((unit for unit, count in counts.items() if count == number), "tc")


def check_stata_names(names: Iterable[str]) -> None:
    for name in names:
        if not re.fullmatch(NAME_PATTERN, name) or name in StataParser().RESERVED_WORDS:
            raise TsgenError(
                f"'{name}' is not a valid Stata name: it must have at most 32 letters, digits and underscores, not "
                "start with a digit, and not be a reserved word. Rename the column, or write a .csv."
            )


class _StataWriter(StataWriterUTF8):
    """pandas writes every missing value as `.`, and has no public API for .a to .z."""

    # For each float64 column and row: 1 for .a, 2 for .b, and 0 for any other cell.
    missing_codes: dict[str, Array]

    def _prepare_data(self) -> Array:
        records = super()._prepare_data()
        for name, codes in self.missing_codes.items():
            records[name] += codes * 2.0**1011  # the codes follow `.`, which is 2 ** 1023, at this spacing
        return records


def write_stata(table: Table, file: IO[bytes]) -> None:
    table_format, frame, value_labels, missing_codes = table.format, table.frame.copy(), {}, {}
    date_units = dict(table_format.date_units)
    for name, cells in table.frame.items():
        labels, codes = table_format.value_labels.get(name, {}), np.zeros(len(cells), int)
        if cells.dtype.kind == "O" and cells.isin(KEPT_TOKENS).any():
            codes = pd.Index(KEPT_TOKENS, dtype=object).get_indexer(cells.astype(object)) + 1
        column, labels = _convert_column(cells.mask(codes > 0) if codes.any() else cells, labels)
        if codes.any() and column.dtype.kind in "fiuM":
            missing_codes[name], column = codes, column if column.dtype.kind == "M" else column.astype(float)
        elif codes.any():
            column, labels = _convert_column(cells, {})
        if (
            column.dtype.kind == "M"
            and table_format.kind == "text"
            and not (column - column.dt.normalize()).any()
        ):
            date_units[name] = "td"
        frame[name] = column
        if labels:
            value_labels[name] = labels
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossiblePrecisionLoss)
        writer = _StataWriter(
            file,
            frame,
            write_index=False,
            version=118,
            convert_dates={name: unit for name, unit in date_units.items() if frame[name].dtype.kind == "M"},
            variable_labels=table_format.column_labels,
            value_labels=value_labels,
        )
        writer.missing_codes = missing_codes
        writer.write_file()


def _convert_column(cells: pd.Series, labels: dict[int, str]) -> tuple[pd.Series, dict[int, str]]:
    """Return `cells` in a dtype that Stata has, and their value labels."""
    if cells.dtype == object:
        cells = cells.infer_objects()
    if labels and (cells.dtype == "category" or is_text(cells.dtype)):
        codes = {label: code for code, label in labels.items()}
        others = (label for label in cells.dropna().unique() if label not in codes)
        last_code = max((code for code in labels if code <= MAX_LABEL_CODE), default=0)
        codes |= {label: code for code, label in enumerate(others, last_code + 1)}
        return cells.astype(object).map(codes), labels | {code: label for label, code in codes.items()}
    if cells.dtype == "category":
        return cells.cat.rename_categories(str), {}
    has_stata_type = cells.dtype.kind in "fiubM" and not isinstance(cells.dtype, pd.DatetimeTZDtype)
    if not has_stata_type or (cells.dtype.kind in "iu" and cells.abs().max() > 2**53):
        return cells.astype(str).fillna("").astype(object), {}
    return cells, labels

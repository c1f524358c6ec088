"""Writing of cells into columns, preserving the dtype and all other cells."""

import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from tsgen.data.series import Array
from tsgen.tables.cell_parser import TEXT_DTYPE, CellParser, is_numeric, is_text, to_text
from tsgen.tables.numbers.syntax import normalize_marks, normalize_signs
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table

FLOAT_DIGITS = 17


def overwrite_cells(target: pd.Series, rows: Array, cells: pd.Series) -> pd.Series:
    """Return a copy of `target` with `cells`, which must be non-missing, at the indices `rows`."""
    if not len(rows):
        return target
    if target.dtype == "category" or isinstance(target.dtype, pd.IntervalDtype):
        # A codec stores labels such as intervals and dates as text.
        labels = target.cat.categories if target.dtype == "category" else target.dropna().unique()
        by_text = {str(label): label for label in labels}
        cells = cells.astype(object).map(lambda cell: by_text.get(cell, cell))
    if target.dtype == "category":
        target = target.cat.add_categories(sorted(set(cells) - set(target.cat.categories), key=str))
    elif is_text(target.dtype):
        cells = cells.astype(str)
    elif target.dtype == object:
        if is_numeric(cells) and isinstance(example := next(iter(target.dropna()), None), Decimal):
            cells = cells.map(lambda number: Decimal(repr(number)).quantize(example))
    elif cells.dtype != target.dtype:
        target, cells = _coerce_to_compatible_dtypes(target, cells.infer_objects())
    order = np.argsort(rows, kind="stable")
    result = target.copy()
    result.iloc[rows[order]] = cells.astype(target.dtype).array[order]
    return result


def _coerce_to_compatible_dtypes(target: pd.Series, cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    if is_numeric(target) and not is_numeric(cells):  # fitted to text, or all missing in this table
        numbers = pd.to_numeric(cells, errors="coerce") if is_text(cells.dtype) else cells.mask(cells.notna())
        if numbers.isna().any():
            return target.astype(object), cells
        cells = numbers
    if pd.api.types.is_integer_dtype(target) and not pd.api.types.is_integer_dtype(cells):
        limits = np.iinfo(getattr(target.dtype, "numpy_dtype", target.dtype))
        cells = cells.round().clip(
            limits.min, np.nextafter(limits.max, 0) if limits.bits == 64 else limits.max
        )
    return target, cells


def to_nullable_dtype(dtype: str) -> str:
    """Return the nullable equivalent of `dtype`."""
    return re.sub(
        r"^(u?)int(?=\d+$)", lambda match: f"{match[1].upper()}Int", "boolean" if dtype == "bool" else dtype
    )


def to_nullable_integers(array: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Convert to nullable integers losslessly. pandas' `astype` would convert through float."""
    return array.to_pandas(
        types_mapper=lambda arrow_type: pd.api.types.pandas_dtype(to_nullable_dtype(str(arrow_type)))
    )


def make_missing_column(dtype: str, row_count: int) -> pd.Series:
    try:
        return pd.Series(
            None,
            range(row_count),
            {"category": "object", "string": TEXT_DTYPE}.get(dtype, to_nullable_dtype(dtype)),
        )
    except TypeError, NotImplementedError:  # pandas cannot construct every dtype from its name
        return pd.Series(None, range(row_count), object)


def restore_dtype(cells: pd.Series, dtype: str) -> pd.Series:
    """Cast `cells` to `dtype` if the values allow it."""
    if dtype == "category" or (cells.notna().all() and dtype != "object" and not is_text(dtype)):
        return cells if str(cells.dtype) == dtype else cells.astype(dtype)
    return cells


def convert_numeric_columns(table: Table, decimal: str, label_columns: Collection[str]) -> Table:
    """Convert the numeric columns of a table read from text, for output in a typed format."""
    if table.format.kind != "text":
        return table
    parser, frame = CellParser(table, TableOptions(decimal=decimal)), table.frame.copy()
    for name, column in table.frame.items():
        if is_text(column.dtype):
            numbers = None if name in label_columns else _parse_numbers_losslessly(parser, column)
            frame[name] = column.mask(column == "") if numbers is None else numbers
    return table.with_frame(frame)


def _parse_numbers_losslessly(parser: CellParser, column: pd.Series) -> pd.Series | None:
    """Parse `column` as numbers, or return None if a digit, leading zero, symbol or word would be lost."""
    parsed, text = parser.parse_decorated_numbers(column), to_text(column)
    values = parsed.values
    if (
        np.any(parsed.unparsable | parsed.is_decorated)
        or text.str.contains(r"^[-+]?0\d|(?i:inf)|^\.[a-z]$").any()
    ):
        return None
    long_cells = text[(text.str.len() > 15).to_numpy() & np.isfinite(values)]
    normalized = normalize_marks(normalize_signs(long_cells), parser.decimal)
    if normalized.str.fullmatch(r"-?\d+").any():
        with suppress(pa.ArrowInvalid):
            integers = pa.array(
                normalize_marks(normalize_signs(text), parser.decimal).where(np.isfinite(values))
            ).cast(pa.int64())
            return to_nullable_integers(integers)
        return None
    if (normalized.str.replace(r"[eE].*|\D", "", regex=True).str.strip("0").str.len() > FLOAT_DIGITS).any():
        return None
    numbers = pd.Series(values)
    return numbers.convert_dtypes() if numbers.abs().max() < 2**53 else numbers.astype("Float64")

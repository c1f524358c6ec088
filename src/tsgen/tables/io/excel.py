"""Excel workbooks. One sheet is read: the one with a given name, or else the first."""

import datetime as dt
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import openpyxl
import pandas as pd
import xlsxwriter

from tsgen.errors import TsgenError
from tsgen.signals import override_stop_handler
from tsgen.tables.io.header import HEAD_ROWS, HeaderLayout, pad_rows
from tsgen.tables.table import Table, TableFormat, log

MAX_SHEET_ROWS, MAX_CHARACTERS = 1_048_576, 32_767
MIN_DATE = dt.datetime(1900, 3, 1)  # Excel's earlier dates are wrong (the 1900 leap year bug)
MAX_INTEGER_DIGITS = 15  # Excel's precision for integers


def read_excel(path: Path, sheet_name: str | None) -> Table:
    rows = [[cell.value for cell in row] for row in _iter_rows(path, sheet_name, computed=False)]
    if any(_is_formula(value) for row in rows for value in row):
        rows = _read_computed_rows(path, sheet_name, rows)
    rows = pad_rows(rows, None)
    header = HeaderLayout.find(
        [["" if value is None else str(value) for value in row] for row in rows[:HEAD_ROWS]], path.name
    )
    body = pd.DataFrame(rows[header.body_index :], columns=range(len(rows[0])), dtype=object)
    table = header.build_table(body.mask(body == "", None), TableFormat(), path.name)
    for name, cells in table.frame.items():
        is_nullable_integer = pd.api.types.infer_dtype(cells) == "integer" and cells.hasnans
        table.frame[name] = cells.astype("Int64") if is_nullable_integer else cells.infer_objects()
    return table


def _iter_rows(path: Path, sheet_name: str | None, computed: bool) -> Iterator[tuple[Any, ...]]:
    # openpyxl swallows KeyboardInterrupt in some paths, so record the signal and raise here.
    received_signals: list[int] = []
    with override_stop_handler(lambda number, _: received_signals.append(number)):
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=computed)) as workbook:
            named = [s for s in workbook.worksheets if s.title.casefold() == (sheet_name or "").casefold()]
            sheet = (named or workbook.worksheets)[0]
            if len(workbook.worksheets) > 1 and not (computed or named):
                log.warning(f"{path.name}: only the first sheet, '{sheet.title}', is read.")
            sheet.reset_dimensions()  # some programs write incorrect dimensions
            for row in sheet.iter_rows():
                if received_signals:
                    break
                yield row
        if received_signals:
            raise KeyboardInterrupt


def _is_formula(value: object) -> bool:
    """Array formulas are objects of openpyxl."""
    return value.startswith("=") if isinstance(value, str) else type(value).__module__.startswith("openpyxl")


def _read_computed_rows(path: Path, sheet_name: str | None, formula_rows: list[list[Any]]) -> list[list[Any]]:
    """Return the rows with each formula's stored result. Raise if the results were never calculated."""
    rows, first_zeros, calculated_columns = [], dict[int, int](), set()
    for row_index, pair in enumerate(
        zip(_iter_rows(path, sheet_name, computed=True), formula_rows, strict=True)
    ):
        rows.append([cell.value for cell in pair[0]])
        for column, (cell, formula) in enumerate(zip(*pair, strict=True)):
            if not _is_formula(formula):
                continue
            if cell.value is None and cell.data_type == "n":
                raise _make_formula_error(path, row_index, column)
            if cell.value == 0:
                first_zeros.setdefault(column, row_index)
            else:
                calculated_columns.add(column)
    # XlsxWriter stores 0 for every result, and asks the next program to calculate them.
    if (columns := first_zeros.keys() - calculated_columns) and _requests_calculation(path):
        raise _make_formula_error(path, first_zeros[min(columns)], min(columns))
    return rows


def _requests_calculation(path: Path) -> bool:
    """openpyxl cannot tell: it reports `fullCalcOnLoad` also if the attribute is absent."""
    with zipfile.ZipFile(path) as archive:
        return re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")) is not None


def _make_formula_error(path: Path, row: int, column: int) -> TsgenError:
    return TsgenError(
        f"{path.name}: the formula in {openpyxl.utils.get_column_letter(column + 1)}{row + 1} has never been "
        "calculated. Open the workbook in a spreadsheet program, recalculate it, and save it."
    )


def check_sheet_rows(row_count: int) -> None:
    if row_count >= MAX_SHEET_ROWS:
        raise TsgenError(
            f"Excel holds at most {MAX_SHEET_ROWS - 1:,} rows, and this table has {row_count:,}. Write a .csv or .parquet."
        )


def write_excel(table: Table, file: IO[bytes]) -> None:
    header_rows = [*table.above_header, table.headings, *table.below_header]
    check_sheet_rows(len(table.frame) + len(header_rows) - 1)
    workbook_options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with xlsxwriter.Workbook(file, workbook_options) as workbook:
        sheet = workbook.add_worksheet()
        patterns = {
            dt.datetime: "yyyy-mm-dd hh:mm:ss",
            dt.date: "yyyy-mm-dd",
            dt.time: "hh:mm:ss",
            dt.timedelta: "[h]:mm:ss",
        }
        styles = {
            value_type: workbook.add_format({"num_format": pattern})
            for value_type, pattern in patterns.items()
        }
        for row_index, row in enumerate(header_rows):
            for column, heading in enumerate(row):
                sheet.write_string(row_index, column, heading)
        for column, (name, cells) in enumerate(table.frame.items()):
            if (
                cells.dtype.kind == "M"
                and table.format.kind == "text"
                and not (cells - cells.dt.normalize()).any()
            ):
                cells = cells.dt.date
            if str(cells.dtype).lower() == "float32":  # otherwise 0.1 becomes 0.10000000149
                cells = cells.astype(str).astype(float)
            for row_index, value in cells.dropna().items():
                excel_value = _to_excel_value(value)
                if not isinstance(excel_value, str):
                    sheet.write(
                        len(header_rows) + row_index, column, excel_value, styles.get(type(excel_value))
                    )
                elif len(excel_value) > MAX_CHARACTERS:
                    raise TsgenError(
                        f"Column '{name}' has a cell longer than Excel's limit of {MAX_CHARACTERS:,} characters. Write a .csv."
                    )
                elif excel_value:
                    sheet.write_string(len(header_rows) + row_index, column, excel_value)


class _FullPrecisionFloat(float):
    """XlsxWriter rounds to 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def _to_excel_value(value: Any) -> Any:
    """Convert `value` to an Excel type, or to text if that conversion would be lossy."""
    value = value.item() if pd.api.types.is_number(value) and hasattr(value, "item") else value
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if abs(value) < 10**MAX_INTEGER_DIGITS else str(value)
    if isinstance(value, float | Decimal):
        exact = math.isfinite(value) and (isinstance(value, float) or Decimal(repr(float(value))) == value)
        return _FullPrecisionFloat(value) if exact else str(value)
    if isinstance(value, dt.datetime):
        timestamp = pd.Timestamp(value)
        is_representable = (
            timestamp.tz is None and timestamp >= MIN_DATE and timestamp == timestamp.round("ms")
        )
        return timestamp.to_pydatetime() if is_representable else str(timestamp)
    if isinstance(value, dt.timedelta):
        duration = pd.Timedelta(value)
        return (
            duration.to_pytimedelta()
            if duration >= pd.Timedelta(0) and duration == duration.round("ms")
            else str(duration)
        )
    if isinstance(value, dt.date):
        return value if value >= MIN_DATE.date() else str(value)
    return value if isinstance(value, dt.time) and not value.microsecond % 1000 else str(value)

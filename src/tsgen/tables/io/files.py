"""Reading and writing of table files, in the format given by the file extension."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from tsgen.atomic_write import write_atomically
from tsgen.errors import TsgenError
from tsgen.file_extensions import (
    EXCEL_SUFFIXES,
    NPY_SUFFIX,
    NPZ_SUFFIX,
    PARQUET_SUFFIXES,
    STATA_SUFFIX,
    check_table_name,
    split_suffixes,
)
from tsgen.tables.io.arrow import is_parquet_file, read_parquet, write_parquet
from tsgen.tables.io.delimited import read_text, write_text
from tsgen.tables.io.npy import check_npy_columns, read_npy, write_npy
from tsgen.tables.io.stata import check_stata_names, read_stata, write_stata
from tsgen.tables.table import Table

MAX_BYTES = 8 * 2**30
READ_ERRORS = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error


def read_tables(paths: Sequence[Path], encoding: str | None = None, linked_name: str | None = None) -> Table:
    """Read files with the same columns and concatenate them into one table.

    A linked table may have no rows, and its `linked_name` selects the sheet of a workbook that has one by that name.
    """
    first, *others = tables = [read_table(path, encoding, linked_name) for path in paths]
    for table in () if linked_name else tables:
        table.check_not_empty()
    first = replace(
        first, suffix=PARQUET_SUFFIXES[0] if paths[0].is_dir() else "".join(split_suffixes(paths[0]))
    )
    if not others:
        return first
    frames = [first.frame]
    for other in others:
        names = [other.resolve_column(name) for name in first.frame]
        if extra := [name for name in other.frame if name not in names]:
            raise TsgenError(
                f"{other.name} has a column '{extra[0]}' that is not in {first.name}. All files must have the same columns."
            )
        frames.append(other.frame[names].set_axis(first.frame.columns, axis=1))
    for name in first.frame:  # pandas would upcast mixed integers and floats to float
        if len({str(frame[name].dtype) for frame in frames}) > 1:
            frames = [frame.astype({name: object}) for frame in frames]
    sources = np.repeat(np.arange(len(paths)), [len(table.frame) for table in tables])
    return replace(
        first,
        frame=pd.concat(frames, ignore_index=True),
        name=f"{first.name} and {len(others)} more",
        first_line=None,
        sources=pd.Series([str(path) for path in paths], dtype="category")
        .iloc[sources]
        .reset_index(drop=True),
    )


def read_table(path: Path, encoding: str | None, sheet: str | None = None) -> Table:
    if not path.exists():
        raise TsgenError(f"{path}: there is no such file.")
    suffix = PARQUET_SUFFIXES[0] if path.is_dir() else split_suffixes(path)[0]
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    if path.is_dir() and not any(map(is_parquet_file, files)):
        raise TsgenError(
            f"{path} is a directory without Parquet files. Pass its files, as in {path / '*.csv'}."
        )
    _check_file_size(sum(file.stat().st_size for file in files), path)
    if suffix in (".xls", ".ods"):
        raise TsgenError(f"{path}: the {suffix} format is not supported. Save the file as .xlsx or .csv.")
    try:
        if suffix in PARQUET_SUFFIXES:
            return read_parquet(path)
        if suffix == STATA_SUFFIX:
            return read_stata(path)
        if suffix in (NPY_SUFFIX, NPZ_SUFFIX):
            return read_npy(path)
        if suffix in EXCEL_SUFFIXES:
            from tsgen.tables.io.excel import read_excel  # slow to import

            return read_excel(path, sheet)
        return read_text(
            _read_decompressed(path), path.name, may_use_spaces=suffix in (".txt", ".dat"), encoding=encoding
        )
    except TsgenError:
        raise
    except READ_ERRORS as error:
        raise TsgenError(f"{path} cannot be read as a table: {str(error).strip().splitlines()[0]}") from error


def _check_file_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise TsgenError(
            f"{path} is larger than {MAX_BYTES >> 30} GB, which is the limit. Split it into parts."
        )


def _read_decompressed(path: Path) -> bytes:
    compression = split_suffixes(path)[1]
    if compression == ".gz":
        with gzip.open(path) as file:
            content = io.BytesIO()
            while chunk := file.read(2**24):
                _check_file_size(content.write(chunk) and content.tell(), path)
            return content.getvalue()
    if compression == ".zip":
        with zipfile.ZipFile(path) as archive:
            files = [
                f for f in archive.infolist() if not f.is_dir() and not f.filename.startswith("__MACOSX")
            ]
            if len(files) != 1:
                raise TsgenError(f"{path} contains {len(files)} files instead of one. Extract them first.")
            _check_file_size(files[0].file_size, path)
            return archive.read(files[0])
    return path.read_bytes()


def is_typed_format(path: Path) -> bool:
    return split_suffixes(path)[0] in (*EXCEL_SUFFIXES, *PARQUET_SUFFIXES, STATA_SUFFIX)


def check_format_capacity(table: Table, row_count: int, path: Path) -> None:
    """Raise if the format of `path` cannot store `row_count` rows, or the names and cell types of `table`."""
    suffix, _ = split_suffixes(path)
    if suffix in EXCEL_SUFFIXES:
        from tsgen.tables.io.excel import check_sheet_rows

        check_sheet_rows(row_count)
    elif suffix == STATA_SUFFIX:
        check_stata_names(table.frame)
    elif suffix == NPY_SUFFIX:
        check_npy_columns(table)
    for name, cells in table.frame.items() if suffix not in PARQUET_SUFFIXES else ():
        if cells.dtype == object and cells.map(lambda cell: isinstance(cell, list | dict | bytes)).any():
            raise TsgenError(
                f"Column '{name}' has lists or bytes, which {path.name} cannot store. Write a .parquet."
            )


def write_tables(tables: Mapping[Path, Table]) -> None:
    """Write each table to its path. No file is replaced until all are complete."""
    with ExitStack() as stack:
        for path, table in tables.items():
            check_table_name(path)
            check_format_capacity(table, len(table.frame), path)
            with stack.enter_context(write_atomically(path)).open("wb") as file:
                _write_file(table, path, file)


def _write_file(table: Table, path: Path, file: IO[bytes]) -> None:
    suffix, compression = split_suffixes(path)
    if suffix in PARQUET_SUFFIXES:
        write_parquet(table, file)
    elif suffix == STATA_SUFFIX:
        write_stata(table, file)
    elif suffix == NPY_SUFFIX:
        write_npy(table, file)
    elif suffix in EXCEL_SUFFIXES:
        from tsgen.tables.io.excel import write_excel

        write_excel(table, buffer := io.BytesIO())  # XlsxWriter obscures disk-full errors
        file.write(buffer.getbuffer())
    else:
        separator = "\t" if suffix == ".tsv" else table.format.separator
        try:
            if compression == ".zip":
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                    write_text(table, archive.open(path.stem, "w", force_zip64=True), separator)
            else:
                gzip_file = gzip.GzipFile("", "wb", 6, file, mtime=0) if compression else None
                write_text(table, gzip_file or file, separator)  # type: ignore[arg-type]
        except UnicodeEncodeError as error:
            raise TsgenError(
                f"A cell cannot be encoded in {table.format.encoding}, the encoding of the input. Convert the input to UTF-8."
            ) from error

"""Delimited text files. Cells remain strings, so observed values are written back verbatim."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from typing import IO

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import TEXT_DTYPE, is_text
from tsgen.tables.io.header import HEAD_ROWS, HeaderLayout, is_comment_line, pad_rows
from tsgen.tables.numbers.syntax import NUMBER_PATTERN
from tsgen.tables.table import Table, TableFormat, check_size, log

SEPARATORS = [",", ";", "\t", "|"]
# Numeric tables have too few letters to identify a legacy code page: chardet can detect "°C" as Thai.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
ROWS_PER_CHUNK = 200_000
MAX_COMMENT_LINES = 5000
BINARY_SIGNATURES = {
    b"PK\x03\x04": "a ZIP archive, such as a workbook or a saved model. If it is a model, it is truncated or in the wrong argument",
    b"\x93NUMPY": "a NumPy array. End its name in .npy",
    b"PAR1": "a Parquet file. End its name in .parquet",
    b"<stata_dta>": "a Stata file. End its name in .dta",
    b"\x1f\x8b": "compressed with gzip. End its name in .gz",
    b"\xd0\xcf\x11\xe0": "an .xls workbook. Save it as .xlsx",
    **dict.fromkeys(
        (b"ARROW1", b"\x89HDF", b"SQLite format", b"\x80\x04\x95", b"\x80\x05\x95", b"$FL2", b"%PDF"),
        "in an unsupported binary format. Export it as .csv or .parquet",
    ),
}
END_MARKER = "\0"


def read_text(content: bytes, name: str, may_use_spaces: bool, encoding: str | None = None) -> Table:
    for signature, description in BINARY_SIGNATURES.items():
        if content.startswith(signature):
            raise TsgenError(f"{name} is not a text table: it is {description}.")
    if encoding is None:
        encoding = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)[
            "encoding"
        ]
        if encoding == "Windows-1252" and not content.isascii():
            log.warning(
                f"{name} is not UTF-8, so it is read as Windows-1252. For another code page, pass --encoding."
            )
    if encoding is None:
        raise TsgenError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Pass its --encoding.")
    try:
        content = content.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError as error:
        raise TsgenError(
            f"--encoding {encoding}: unknown text encoding. Pass one such as utf-8 or cp1252."
        ) from error
    except UnicodeDecodeError as error:
        raise TsgenError(
            f"{name} is not {encoding} text at byte {error.start}. Pass its --encoding."
        ) from error
    comment_count = sum(
        1 for _ in takewhile(is_comment_line, islice(_iter_lines(content), MAX_COMMENT_LINES))
    )
    lines = list(islice(_iter_lines(content), comment_count + HEAD_ROWS))
    separator = _detect_separator(lines[comment_count:] or lines, may_use_spaces)
    # Spaces after a separator are part of the cell, unless they align columns or precede a quote.
    skip_initial_space = separator == " " or any(
        re.search(f'{re.escape(separator)} +"', line) for line in lines
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=skip_initial_space)
    head = [(row, reader.line_num) for row in reader]
    header = HeaderLayout.find([row for row, _ in head], name)
    check_size(0, width := len(header.headings), name)
    body = memoryview(content)[len("".join(lines[: head[header.body_index - 1][1]]).encode()) :]
    frame = None if skip_initial_space or width == 1 else _parse_regular_rows(body, separator, width)
    if frame is None:
        frame = _parse_irregular_rows(bytes(body), separator, skip_initial_space, header, name)
    newline = "\r\n" if lines[0].endswith("\r\n") else "\n"
    table_format = TableFormat(kind="text", separator=separator, encoding=encoding, newline=newline)
    # In a single-column file, "" is a missing value and counts as a row even at the end.
    return header.build_table(
        frame, table_format, name, len(bytes(body).rstrip().splitlines()) if width == 1 else 0
    )


def _iter_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _detect_separator(lines: list[str], may_use_spaces: bool) -> str:
    # Use the last lines, because a title may contain other separators.
    non_blank = [line for line in lines if line.strip()]
    sample = "".join(non_blank[-20:] if len(non_blank) > 6 else non_blank)
    present = [separator for separator in SEPARATORS if separator in sample] or [" "] * may_use_spaces
    if len(present) == 1 and all(present[0] in line for line in non_blank[-20:]):
        return present[0]
    dialect = clevercsv.Detector().detect(sample, present) if present and sample else None
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _parse_regular_rows(body: memoryview, separator: str, width: int) -> pd.DataFrame | None:
    """Parse with Arrow, which is 10x faster. Return None unless each row is one line of `width` cells."""
    names = [str(index) for index in range(width)]
    with suppress(pa.ArrowInvalid):
        cells = pa.csv.read_csv(
            pa.py_buffer(body),
            pa.csv.ReadOptions(column_names=names, block_size=2**24),
            pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        if not pc.any(pc.match_substring(cells[-1], "\n")).as_py():  # a newline suggests an unclosed quote
            return cells.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    return None


def _parse_irregular_rows(
    body: bytes, separator: str, skip_initial_space: bool, header: HeaderLayout, name: str
) -> pd.DataFrame:
    width, last_row = len(header.headings), list[str]()

    def iter_rows() -> Iterator[list[str]]:
        reader = csv.reader(
            chain(_iter_lines(body), [END_MARKER]), delimiter=separator, skipinitialspace=skip_initial_space
        )
        for row in reader:
            last_row[:] = row
            # Extra text cells are notes, but an extra numeric cell indicates misaligned columns.
            if len(row) > width and any(re.fullmatch(NUMBER_PATTERN, cell.strip()) for cell in row[width:]):
                raise TsgenError(
                    f"{name}: row {header.body_index + reader.line_num} has more cells than the header. Add the missing column names, or quote the cells that contain '{separator}'."
                )
            if row != [END_MARKER] and (
                row or width == 1
            ):  # with one column, an empty line is a missing value
                yield row

    stream, parts = iter_rows(), [pd.DataFrame(columns=range(width), dtype=TEXT_DTYPE)]
    while chunk := list(islice(stream, ROWS_PER_CHUNK)):
        parts.append(pd.DataFrame(pad_rows(chunk, ""), dtype=TEXT_DTYPE))
        check_size(sum(map(len, parts)), parts[-1].shape[1], name)
    if last_row != [END_MARKER]:
        line = header.body_index + sum(map(len, parts))
        raise TsgenError(f"{name}: a quote opens in row {line} and is never closed. Remove it, or close it.")
    return pd.concat(parts).astype(TEXT_DTYPE).fillna("")


def write_text(table: Table, file: IO[bytes], separator: str) -> None:
    table_format = table.format
    with io.TextIOWrapper(file, table_format.encoding, newline="") as out:
        writer = csv.writer(out, delimiter=separator, lineterminator=table_format.newline)
        writer.writerows(
            [*table.above_header, table.headings[table_format.short_header :], *table.below_header]
        )
        # Format dates per column, not per chunk, so that all chunks use the same precision.
        columns = [
            cells.astype(TEXT_DTYPE) if cells.dtype.kind in "mM" else cells
            for _, cells in table.frame.items()
        ]
        quote_pattern = f'["\r\n{re.escape(separator)}]' + "|^$" * (len(columns) == 1 or separator == " ")
        for start in range(0, len(table.frame), ROWS_PER_CHUNK):
            parts = [
                _quote_cells(cells.iloc[start : start + ROWS_PER_CHUNK], quote_pattern) for cells in columns
            ]
            lines = pc.binary_join_element_wise(*parts, pa.scalar(separator, pa.large_string()))
            out.write(table_format.newline.join(lines.to_pylist()) + table_format.newline)


def _quote_cells(cells: pd.Series, quote_pattern: str) -> pa.Array:
    text = (cells if is_text(cells.dtype) else cells.astype(str)).astype(TEXT_DTYPE).fillna("")
    if (special := text.str.contains(quote_pattern)).any():
        text = text.mask(special, '"' + text.str.replace('"', '""') + '"')
    return pa.array(text, pa.large_string())

"""Arrow tables and Parquet files, preserving the types that pandas would lose."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tsgen.errors import TsgenError
from tsgen.tables.io.dtypes import to_nullable_integers
from tsgen.tables.io.frames import from_frame, to_frame
from tsgen.tables.table import Table


def from_arrow(arrow_table: pa.Table, name: str) -> Table:
    frame = arrow_table.to_pandas()
    types = {field.name: field.type for field in arrow_table.schema if field.name in frame}
    for column, arrow_type in types.items():
        if pa.types.is_integer(arrow_type) and frame[column].dtype.kind == "f":
            frame[column] = to_nullable_integers(arrow_table[column]).array
        elif pa.types.is_boolean(arrow_type) and frame[column].dtype == object:
            frame[column] = frame[column].astype("boolean")
        elif _needs_python_objects(arrow_type):
            frame[column] = pd.Series(arrow_table[column].to_pylist(), frame.index, object)
    table = from_frame(frame, name, any_index=not isinstance(frame.index, pd.RangeIndex))
    return replace(table, arrow_types=types)


def from_polars(frame: Any) -> Table:
    """Arrow has no 128-bit integers."""
    polars = sys.modules["polars"]
    for name in (name for name, dtype in frame.schema.items() if str(dtype).endswith("Int128")):
        narrowed = frame[name].cast(polars.Int64, strict=False)
        if narrowed.null_count() > frame[name].null_count():
            raise TsgenError(
                f"Column '{name}' has integers of more than 64 bits. Cast it to Float64 or String."
            )
        frame = frame.with_columns(narrowed)
    return from_arrow(frame.to_arrow(), "the table").with_library("polars")


def to_arrow(table: Table) -> pa.Table:
    frame = to_frame(table)
    types = {name: arrow_type for name, arrow_type in table.arrow_types.items() if name in frame}
    object_columns = [name for name, arrow_type in types.items() if _needs_python_objects(arrow_type)]
    # An Excel column can mix numbers and text; an Arrow column cannot.
    mixed = [
        name
        for name, cells in frame.items()
        if name not in object_columns and pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer")
    ]
    arrow_table = pa.Table.from_pandas(
        frame.astype(dict.fromkeys(mixed, "string")).assign(**dict.fromkeys(object_columns))
    )
    for name, arrow_type in types.items():
        # If the cast fails, as for an all-null input column, keep the type of the imputed values.
        with suppress(*[pa.ArrowInvalid, pa.ArrowNotImplementedError] * (name not in object_columns)):
            cells = (
                pa.array(frame[name], arrow_type)
                if name in object_columns
                else arrow_table[name].cast(arrow_type)
            )
            arrow_table = arrow_table.set_column(arrow_table.column_names.index(name), name, cells)
    return arrow_table


def _needs_python_objects(arrow_type: pa.DataType) -> bool:
    return pa.types.is_nested(arrow_type) or pa.types.is_decimal(arrow_type)


def is_parquet_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_parquet(path: Path) -> Table:
    """Read a file, or a directory of files whose `key=value` subdirectories become columns."""
    from pyarrow.dataset import HivePartitioning  # slow to import

    table = from_arrow(
        pq.read_table(path, partitioning=HivePartitioning.discover(infer_dictionary=False)), path.name
    )
    pa.default_memory_pool().release_unused()  # it would keep the Arrow copy's memory from NumPy
    return table


def write_parquet(table: Table, file: IO[bytes]) -> None:
    pq.write_table(to_arrow(table), file)

"""Converts a DataFrame, array or path to a Table and its options, and a Table back to the input type."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.pipelines.imputation_job import OutputTable
from tsgen.pipelines.impute import ImputeOptions
from tsgen.settings import ValidatedSettings
from tsgen.tables.io.arrow import from_arrow, from_polars, to_arrow
from tsgen.tables.io.files import read_tables
from tsgen.tables.io.frames import (
    ARRAY_ID,
    ARRAY_TIME,
    from_array,
    from_frame,
    from_series,
    restore_storage_dtypes,
    to_array,
    to_frame,
    to_source_array,
)
from tsgen.tables.io.imputed_frame import FLAG_SUFFIX, HIGH_SUFFIX, LOW_SUFFIX
from tsgen.tables.linked.files import prepare_linked_table
from tsgen.tables.output_layout import DRAW_COLUMN
from tsgen.tables.table import Table

if TYPE_CHECKING:
    import polars

type PathLike = str | os.PathLike[str]
type Frame = pd.DataFrame | pd.Series | pa.Table | polars.DataFrame | Array
type Result = Frame | tuple[Array, ...]
type TableInput = Frame | PathLike | Sequence[PathLike]
type LinkedInput = Mapping[str, TableInput]
type ColumnNames = str | Sequence[str] | None
type KeyNames = ColumnNames | Mapping[str, ColumnNames]
type ValueCodes = str | float | Sequence[str | float] | None


def build_options[OptionsT: ValidatedSettings](
    options_class: type[OptionsT], arguments: Mapping[str, Any]
) -> OptionsT:
    """Instantiate `options_class` from those `arguments` that are its fields."""
    keys = {field.alias or name for name, field in options_class.model_fields.items()}
    return options_class(**{key: value for key, value in arguments.items() if key in keys})


def convert_to_table(data: TableInput, encoding: str | None) -> Table:
    table = _read_input(data, encoding, None)
    table.check_not_empty()
    return table


def _read_input(data: TableInput, encoding: str | None, linked_name: str | None) -> Table:
    if isinstance(data, pd.DataFrame):
        return from_frame(data)
    if isinstance(data, pd.Series):
        return from_series(data)
    if isinstance(data, pa.Table):
        return from_arrow(data, "the table").with_library("pyarrow")
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        return from_polars(data)
    if isinstance(data, np.ndarray):
        return from_array(data)
    if isinstance(data, str | os.PathLike):
        return read_tables([Path(data)], encoding, linked_name)
    if not (
        isinstance(data, Sequence) and data and all(isinstance(path, str | os.PathLike) for path in data)
    ):
        raise TsgenError(
            f"Expected a pandas, polars or pyarrow table, an array or paths, not a {type(data).__name__}."
        )
    return read_tables([Path(path) for path in data], encoding, linked_name)


def convert_to_tables(data: LinkedInput, encoding: str | None) -> dict[str, Table]:
    if not data or not all(isinstance(name, str) and name for name in data):
        raise TsgenError("Linked tables are a dict of tables by name, such as {'patients': a, 'labs': b}.")
    tables = {}
    for name, source in data.items():
        try:
            tables[name] = prepare_linked_table(_read_input(source, encoding, name), name)
        except TsgenError as error:
            raise TsgenError(f"Table '{name}': {error}") from error
    return tables


def convert_to_input_type(data: TableInput, output: OutputTable, impute_options: ImputeOptions) -> Result:
    """Convert `output` to the type of `data`. A DataFrame keeps its index and column labels."""
    imputed = output.table
    if imputed.format.kind == "array":
        return _convert_to_arrays(imputed, impute_options)
    result: Any = convert_to_source_library(output.convert_numbers())
    if isinstance(data, pd.DataFrame | pd.Series):
        frame, has_draw_column = result, bool(impute_options.draws)
        if not impute_options.add_rows:
            frame.index = (
                data.index.take(np.tile(np.arange(len(data)), impute_options.draws))
                if impute_options.draws
                else data.index
            )
        result = frame = restore_storage_dtypes(frame, data, int(has_draw_column))
        if isinstance(frame, pd.Series):
            return frame.rename(data.name)
        labels = (
            pd.DataFrame(data).columns.insert(0, DRAW_COLUMN)
            if has_draw_column
            else pd.DataFrame(data).columns
        )
        extra_labels = frame.columns[len(labels) :]
        frame.columns = labels.append(extra_labels).rename(labels.name) if len(extra_labels) else labels
    elif imputed.format.library == "polars":  # Arrow does not distinguish Enum from Categorical
        result = result.cast({name: dtype for name, dtype in data.schema.items() if name in result})  # type: ignore[union-attr]
    return result


def replace_periods(data: pd.DataFrame, forecast: OutputTable) -> pd.DataFrame:
    """Return wide `data` with the periods of `forecast` in place of its own, under labels of the same type."""
    names = forecast.table.frame.columns.drop([DRAW_COLUMN, *forecast.table.format.index], errors="ignore")
    is_static = data.columns.map(str).isin(names)
    label_type = type(data.columns[~is_static][-1])
    labels = [
        getattr(label_type, "fromisoformat", label_type)(name)
        for name in names[is_static.sum() :]
        if not name.endswith((LOW_SUFFIX, HIGH_SUFFIX))
    ]
    periods = pd.DataFrame(np.nan, data.index, pd.Index(labels, name=data.columns.name))
    return pd.concat([data.loc[:, is_static], periods], axis=1)


def _convert_to_arrays(table: Table, impute_options: ImputeOptions) -> Result:
    """Return the values, then any bounds and flags. The bounds of an observed cell are its value."""
    frame = table.frame.loc[:, :ARRAY_TIME]
    names = frame.columns.difference([DRAW_COLUMN, ARRAY_ID, ARRAY_TIME])

    def convert_columns(columns: dict[str, Any], dtype: str) -> Array:
        table_format = table.format.model_copy(update={"array_type": dtype})
        return to_source_array(replace(table, frame=frame.assign(**columns), format=table_format))

    arrays = [convert_columns({}, table.format.array_type)]
    for suffix in [LOW_SUFFIX, HIGH_SUFFIX] * impute_options.intervals:
        bounds = {name: table.frame.get(name + suffix, frame[name]).fillna(frame[name]) for name in names}
        arrays.append(convert_columns(bounds, table.format.array_type))
    if impute_options.flags:
        arrays.append(
            convert_columns({name: table.frame.get(name + FLAG_SUFFIX, False) for name in names}, "bool")
        )
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def convert_to_source_library(table: Table) -> Frame:
    """Convert `table` to its source library's type. A Series with several columns becomes a DataFrame."""
    library = table.format.library
    if table.format.kind == "array":
        return to_array(table)
    if library == "polars" and find_spec("polars"):
        return import_module("polars").from_arrow(to_arrow(table))
    if library == "pyarrow":
        return to_arrow(table).replace_schema_metadata()
    frame = to_frame(table)
    if library.endswith("series") and frame.shape[1] == 1:
        return frame.iloc[:, 0].rename(frame.columns[0] if library == "series" else None)
    return frame

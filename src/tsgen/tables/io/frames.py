"""Conversion between `Table` and DataFrames or arrays."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.table import Table, TableFormat, deduplicate_names

ARRAY_ID, ARRAY_TIME = "series", "step"
KEY_INDEX_TYPES = pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex | pd.MultiIndex


def from_frame(frame: pd.DataFrame, name: str = "the table", any_index: bool = False) -> Table:
    """Convert `frame` to a Table. An index that may contain the time or the id becomes columns."""
    index, headings = frame.index, [str(label) for label in frame.columns]
    levels = {}
    if any_index or any(level is not None for level in index.names) or isinstance(index, KEY_INDEX_TYPES):
        levels = {
            str(f"index_{position}" if level is None else level): level
            for position, level in enumerate(index.names)
        }
    if set(levels) & set(headings):  # as after set_index(drop=False)
        levels = {}
    names = deduplicate_names(headings)
    flat = frame.set_axis(names, axis=1)
    flat = flat.astype(dtypes) if (dtypes := _find_plain_dtypes(flat)) else flat
    table_format = TableFormat(
        index={column: None if level is None else str(level) for column, level in levels.items()},
        headings={name: heading for name, heading in zip(names, headings, strict=True) if name != heading},
        integer_labels=[str(label) for label in frame.columns if isinstance(label, int)],
    )
    return Table(
        flat.reset_index(names=list(levels)) if levels else flat.reset_index(drop=True), table_format, name
    )


def _find_plain_dtypes(frame: pd.DataFrame) -> dict[Any, object]:
    """Return a dense dtype in native byte order for each column that needs one: most of pandas does."""
    dtypes: dict[Any, object] = {}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.SparseDtype):
            dtypes[name] = float if frame[name].hasnans and dtype.kind in "iub" else dtype.subtype
        elif isinstance(dtype, np.dtype) and not dtype.isnative:
            dtypes[name] = dtype.newbyteorder("=")
    return dtypes


def restore_storage_dtypes(
    result: pd.DataFrame | pd.Series, source: pd.DataFrame | pd.Series, offset: int
) -> pd.DataFrame | pd.Series:
    """Undo `_find_plain_dtypes`. The columns of `source` start at index `offset` in `result`."""
    source = pd.DataFrame(source)
    for index in _find_plain_dtypes(source.set_axis(range(source.shape[1]), axis=1)):
        dtype = source.dtypes.iloc[index]
        with suppress(ValueError):  # an integer dtype cannot store the gaps of added rows
            if isinstance(result, pd.Series):
                return result.astype(dtype)
            result.isetitem(offset + index, result.iloc[:, offset + index].astype(dtype))
    return result


def from_series(series: pd.Series) -> Table:
    table = from_frame(series.to_frame(), "the series")
    return table.with_library("series" if series.name is not None else "unnamed series")


def to_frame(table: Table) -> pd.DataFrame:
    """Return the DataFrame with its original index and column labels."""
    frame, index = table.frame, table.format.index
    if index:
        frame = frame.set_index(list(index)).rename_axis(list(index.values()))
    return frame.rename(columns={label: int(label) for label in table.format.integer_labels})


def from_array(array: Array, names: list[str] | None = None) -> Table:
    if array.ndim not in (1, 2, 3) or array.dtype.kind not in "fiub" or not array.size:
        raise TsgenError(
            f"An array must be numeric, with shape (series, steps, channels), (steps, channels) or (steps,). This one has dtype {array.dtype} and shape {array.shape}."
        )
    *_, steps, channels = array.shape if array.ndim > 1 else (len(array), 1)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    frame = pd.DataFrame(
        array.reshape(-1, channels), columns=names or [f"channel {c}" for c in range(channels)]
    )
    frame[ARRAY_ID], frame[ARRAY_TIME] = np.divmod(np.arange(len(frame)), steps)
    return Table(
        frame, TableFormat(kind="array", array_type=str(array.dtype), array_rank=array.ndim), "the array"
    )


def to_array(table: Table) -> Array:
    """Return an array of shape (series, steps, channels)."""
    values = table.frame.drop(columns=[ARRAY_ID, ARRAY_TIME]).to_numpy(table.format.array_type)
    return values.reshape(table.frame[ARRAY_ID].nunique(), -1, values.shape[1])


def to_source_array(table: Table) -> Array:
    """Return an array of the input's rank, with one more axis for draws or for several sampled series."""
    frame, rank = table.frame, table.format.array_rank
    if frame.columns[-1] != ARRAY_TIME:
        raise TsgenError("An array cannot store flags or intervals, which are extra columns. Use a table.")
    draw_shape = [frame.iloc[:, 0].nunique()] * (frame.columns[0] != "channel 0")
    array = to_array(table.with_frame(frame.iloc[:, len(draw_shape) :]))
    series_shape = [len(array)] * (rank == 3 or len(array) > 1)
    return array.reshape(*draw_shape, *series_shape, -1, *array.shape[2:] * (rank > 1))

"""Sensitivity analysis for values that are missing not at random: a constant is added to a column's draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.value_store import ValueStore


def check_delta(known: ValueStore, delta: Mapping[str, float], where: Mapping[str, Any]) -> None:
    """Check the columns and the values against the observed cells, before the slow steps."""
    numeric_names = [name for name, column in known.columns.items() if isinstance(column, NumberColumn)]
    for name in delta:
        if name not in numeric_names:
            raise TsgenError(
                f"--delta: '{name}' is not a numeric column. Choose from: {', '.join(numeric_names)}."
            )
    if not _select_rows(known, where).any():
        conditions = " and ".join(f"{name}={value}" for name, value in where.items())
        raise TsgenError(f"--delta-where: no row has {conditions}. Write the value as it is in the table.")


def shift_imputed_values(
    values: ValueStore, delta: Mapping[str, float], where: Mapping[str, Any], rng: np.random.Generator
) -> None:
    """Add `delta` to the imputed cells of `values`, in the rows that match `where`."""
    is_selected = _select_rows(values, where)
    for name, amount in delta.items():
        column, is_imputed, rows = values.columns[name], values.free[name], values.rows
        shifted = values[name] + amount
        if column.resolution:
            # Round at random, so that a fraction of the column's last digit still shifts the mean.
            uniforms = (
                rng.random(rows.series_count)[rows.series_index] if column.static else rng.random(len(rows))
            )
            shifted += column.resolution * 0.999 * (uniforms - 0.5)
        if len(levels := np.unique(values[name][~is_imputed])) == 2:  # a binary column stays binary
            shifted = shifted.clip(*levels)
        values.values[name] = np.where(is_imputed & is_selected, column.conform_values(shifted), values[name])


def _select_rows(values: ValueStore, where: Mapping[str, Any]) -> Array:
    is_selected = np.ones(len(values.rows), bool)
    names = [
        name for name, column in values.columns.items() if isinstance(column, NumberColumn | CategoryColumn)
    ]
    for name, value in where.items():
        if name not in names:
            raise TsgenError(
                f"--delta-where: '{name}' is not a numeric or categorical column. Choose from: {', '.join(names)}."
            )
        column = values.columns[name]
        code = (
            column.get_code(value) if isinstance(column, CategoryColumn) else pd.to_numeric(value, "coerce")
        )
        is_selected &= values[name] == code
    return is_selected

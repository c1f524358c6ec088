"""Operations on a table's values that sampling and imputation of codes share."""

from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.codes.model import CodeModel
from tsgen.tables.columns.large_category import LargeCategoryColumn
from tsgen.tables.rules.ruleset import ROW_KINDS, Ruleset
from tsgen.tables.value_store import ValueStore

NUMERIC_RULE_KINDS = *ROW_KINDS, "total", "bound"


def list_code_columns(store: ValueStore) -> list[LargeCategoryColumn]:
    """The order of fitting. A column is conditioned on the later ones, which are static or coarser."""
    columns = (column for column in store.columns.values() if isinstance(column, LargeCategoryColumn))
    return sorted(columns, key=lambda column: (column.static, -column.level_count))


def hide_cells(store: ValueStore, masks: dict[str, Array]) -> ValueStore:
    hidden = {name: np.where(mask, np.nan, store[name]) for name, mask in masks.items()}
    return replace(store, values=store.values | hidden)


def write_cells(store: ValueStore, name: str, rows: Array, values: Array) -> None:
    """Write the mutable cells among `rows`. A static column takes each value in its whole series."""
    result = store[name].copy()
    result[rows] = values
    if store.is_static(name):
        result = result[store.rows.first_rows][store.rows.series_index]
    store.values[name] = np.where(store.free.get(name, True) & np.isfinite(store[name]), result, store[name])


def apply_lookups(model: CodeModel, store: ValueStore, name: str) -> None:
    for target in model.lookups:
        values = model.look_up_values(target, store[name])
        rows = np.flatnonzero(np.isfinite(values))
        write_cells(store, target, rows, values[rows])
        store.fixed[target] = store.fixed.get(target, False) | np.isfinite(values)


def enforce_rules(store: ValueStore, rules: Ruleset) -> None:
    """Empty the cells that do not apply to their code, and repair the rules that the codes' effects have violated."""
    columns = list_code_columns(store)
    for column in () if rules.fill_all else columns:
        for target, levels in column.model.empty_levels.items() if column.model else ():
            rows = np.flatnonzero(np.isin(store[column.name], levels))
            write_cells(store, target, rows, np.full(len(rows), np.nan))
    if columns and any(rule.kind in NUMERIC_RULE_KINDS for rule, _ in rules.scopes):
        store.hidden = {}  # or a cell that applies again would get its placeholder back
        rules.enforce(store)

"""Imputation of the missing cells of large categories, and of the cells that their codes determine."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.codes.cells import apply_lookups, enforce_rules, hide_cells, list_code_columns, write_cells
from tsgen.tables.codes.features import compute_features, select_code_rows
from tsgen.tables.codes.history import build_history
from tsgen.tables.codes.model import CodeModel
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.rules.ruleset import Ruleset
from tsgen.tables.table import log
from tsgen.tables.value_store import ValueStore


def deduce_from_codes(store: ValueStore) -> None:
    """Write the missing values that a known code determines."""
    for column in list_code_columns(store):
        if column.model and not column.is_sampled:
            for name in column.model.lookups:
                values = column.model.look_up_values(name, store[column.name])
                store.values[name] = np.where(np.isnan(store[name]), values, store[name])


def impute_codes(store: ValueStore, normalized: NormalizedTable, rules: Ruleset) -> None:
    """Replace the placeholder in each missing cell of a large category by a code."""
    columns = [column for column in list_code_columns(store) if column.name in store.missing]
    store.columns, known, pending = dict(store.columns), {}, {}
    for column in columns:  # the table's own rare codes are candidates too, though no model holds them
        name = column.name
        store.columns[name], codes = column.read_all_codes(
            RawColumn(name, normalized.cells, store.rows, "fill")
        )
        known[name] = np.where(np.isnan(codes) & ~store.free[name], store[name], codes)
        pending[name] = store.free[name] & np.isfinite(store[name])
    for column in columns:
        name, is_pending = column.name, pending.pop(column.name)
        if column.model:
            _impute_column(store, name, column.model, known, pending)
        store.values[name] = np.where(is_pending & (store[name] == len(column.levels)), np.nan, store[name])
        if store.rng is None and (count := np.isnan(store[name][is_pending]).sum()):
            log.warning(
                f"Left {count:,} cells of {name} empty: the other columns imply a rare code that no row has."
            )
    enforce_rules(store, rules)


def _impute_column(
    store: ValueStore, name: str, model: CodeModel, known: dict[str, Array], pending: dict[str, Array]
) -> None:
    """`known` has the observed codes of each large category, and `pending` masks those not yet imputed."""
    synonyms = {target: model.lookups[target] for target in known if model.is_injective(target)}
    for synonym, (_, values) in synonyms.items():
        _copy_codes(store, known[synonym], values, name, known[name])
    rows = select_code_rows(store, name)
    rows = rows[(store.free[name] & ~store.fixed.get(name, np.False_))[rows]]
    if len(rows):
        # A draw agrees with the drawn values of the other columns. An estimate uses only observed ones.
        hidden_names = model.lookups if store.rng else store.free.keys() - {name}
        visible = hide_cells(store, pending | {each: store.free[each] for each in hidden_names})
        known_rows = np.flatnonzero(np.isfinite(known[name]))
        history = build_history(
            store.rows, known_rows, known[name][known_rows], rows, model.typical_interval, store.past_only
        )
        features = compute_features(visible, name, model.feature_keys, rows)
        write_cells(store, name, rows, model.impute_codes(history, features, store.rng))
    apply_lookups(model, store, name)
    for synonym, (levels, _) in synonyms.items():
        codes = np.where(np.isnan(known[name]), store[name], known[name])
        _copy_codes(store, codes, levels, synonym, known[synonym])


def _copy_codes(store: ValueStore, keys: Array, stored_keys: Array, name: str, known: Array) -> None:
    """Where a key is too rare to be stored, give column `name` its `known` code in another row of the key, or none."""
    groups = pd.Series(known).iloc[np.argsort(store.rows.ticks, kind="stable")].groupby(pd.Series(keys))
    codes = (groups.ffill() if store.past_only else groups.transform("first")).sort_index().to_numpy()
    is_rare = np.isfinite(keys) & ~np.isin(keys, stored_keys)
    write_cells(store, name, np.flatnonzero(is_rare), codes[is_rare])
    store.fixed[name] = store.fixed.get(name, False) | is_rare

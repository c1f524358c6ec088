"""The large categories of a table, applied around a model that sees only whether each has a code.

For sampling they form an invertible chain. Each is fitted, and its effects are then removed from the other columns.
The model learns what remains. Its output gets the codes and their effects in the reverse order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.privacy.labels import replace_rare_labels
from tsgen.tables.codes.calibration import calibrate_model
from tsgen.tables.codes.cells import (
    NUMERIC_RULE_KINDS,
    apply_lookups,
    enforce_rules,
    hide_cells,
    list_code_columns,
    write_cells,
)
from tsgen.tables.codes.features import Features, compute_features, select_code_rows
from tsgen.tables.codes.fitting import CodeModelFitter
from tsgen.tables.codes.history import CodeHistory, build_history
from tsgen.tables.codes.model import CodeModel
from tsgen.tables.codes.profiles import NumberProfile
from tsgen.tables.columns.raw_column import EncodingTask
from tsgen.tables.rules.base import Rule
from tsgen.tables.rules.ruleset import Ruleset
from tsgen.tables.value_store import ValueStore


def fit_code_models(store: ValueStore, rules: Sequence[Rule], task: EncodingTask) -> None:
    """Give each large category in `store.columns` its model. For sampling, also remove its effects from `store`."""
    if not (columns := list_code_columns(store)) or task == "compare":
        return
    Ruleset.from_rules(rules).mark_inapplicable(store)
    rng, is_sampled = np.random.default_rng(0), task == "sample"
    remaining = store if is_sampled else replace(store, values=dict(store.values))
    # A column that decides which cells or rows exist must keep the values that the model gave it.
    fixed = {rule.column_names[0] for rule in rules if rule.kind in ("empty", "transition", "ending")}
    fixed |= {column.anchor for column in store.columns.values() if column.anchor}
    constrained = {name for rule in rules if rule.kind in NUMERIC_RULE_KINDS for name in rule.column_names}
    for index, column in enumerate(columns):
        name, model = column.name, None
        fitter = CodeModelFitter(remaining, name, list(column.levels), rng)
        if (fitter.codes < len(column.levels)).any():
            model = fitter.fit({c.name for c in columns}, fixed, is_sampled or store.past_only)
            if is_sampled:
                model = calibrate_model(
                    model, fitter.codes, *_build_queries(model, store, name, fitter.rows), rng
                )
                _remove_effects(model, store, store[name], constrained, rng)
            # A later category learns only the cells that this one does not determine.
            for target in model.lookups.keys() & {c.name for c in columns[index:]}:
                is_determined = np.isfinite(model.look_up_values(target, remaining[name]))
                remaining.values[target] = np.where(is_determined, np.nan, remaining[target])
        store.columns[name] = column.model_copy(update={"model": model, "is_sampled": is_sampled})
        if is_sampled:
            store.values[name] = np.where(np.isnan(store[name]) & store.missing[name], np.nan, 0)


def sample_codes(store: ValueStore, rules: Ruleset, rng: np.random.Generator) -> None:
    """Replace the placeholder in each cell of a large category by a code, and apply the codes' effects."""
    for column in reversed(list_code_columns(store)):
        if not (model := column.model) or not len(rows := select_code_rows(store, column.name)):
            continue
        write_cells(
            store,
            column.name,
            rows,
            model.sample_codes(*_build_queries(model, store, column.name, rows), rng),
        )
        codes = store[column.name][rows].astype(int)  # a given code stays
        for profile in model.responses:
            values = store[profile.source][rows]
            cells = np.flatnonzero(np.isfinite(values))
            drawn = profile.draw_values(codes[cells], values[cells], rng)
            write_cells(
                store, profile.source, rows[cells], store.columns[profile.source].conform_values(drawn)
            )
        apply_lookups(model, store, column.name)
    enforce_rules(store, rules)


def weigh_series(store: ValueStore, given_codes: Mapping[str, float]) -> Array:
    """Return the relative likelihood of each sampled series, if it had the static `given_codes`."""
    weights, rows = np.ones(store.rows.series_count), store.rows.first_rows
    for column in list_code_columns(store):
        if column.model and column.name in given_codes:
            features = _build_queries(column.model, store, column.name, rows)[1]
            levels = np.full((len(rows), 1), int(given_codes[column.name]))
            weights *= column.model.compute_likelihoods(levels, features)[:, 0]
    return weights


def _build_queries(
    model: CodeModel, store: ValueStore, name: str, rows: Array
) -> tuple[CodeHistory, Features]:
    """The columns that follow from a sampled code are hidden from it, except in the cells that were given."""
    names = [*model.lookups, *(profile.source for profile in model.responses)]
    visible = hide_cells(store, {each: store.free.get(each, np.True_) for each in names})
    history = build_history(store.rows, rows, np.full(len(rows), -1), rows, model.typical_interval, True)
    return history, compute_features(visible, name, model.feature_keys, rows)


def _remove_effects(
    model: CodeModel, store: ValueStore, codes: Array, constrained: set[str], rng: np.random.Generator
) -> None:
    """The `constrained` columns stay as they are, so that the model learns rows that satisfy their rules."""
    for profile in model.responses:
        if isinstance(profile, NumberProfile) and profile.source not in constrained:
            rows = np.flatnonzero(np.isfinite(codes + store[profile.source]))
            values = profile.remove_effects(codes[rows].astype(int), store[profile.source][rows], rng)
            write_cells(store, profile.source, rows, store.columns[profile.source].conform_values(values))
    for name, levels in model.empty_levels.items():
        is_inapplicable = np.isin(codes, levels) & store.missing[name]
        store.values[name] = replace_rare_labels(store[name], is_inapplicable)
        store.missing[name] = store.missing[name] & ~is_inapplicable

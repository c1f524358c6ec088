"""Checks of a category with many levels, none of which may be frequent enough for a test of its own.

Half of the series show what is usual for each level, and the other half is compared.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.finding import Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair

MANY_LEVELS = 20
BLOCK_ROWS = 100  # a table of few series is halved in blocks of rows
MIN_PAIR_COUNT, MIN_LIFT = 5, 3  # for a pair of labels to be usual; the lift is over independence
MAX_FEATURES = 40
PRIOR_COUNT = 3  # shrinks a level's mean of another column


def check_codes(tables: TablePair) -> Iterator[Finding]:
    for variable in (v for v in tables.compared_variables if len(v.levels) >= MANY_LEVELS):
        # The pooled level is no single code, so it has no repeats and no usual values.
        codes = tables.map_tables(
            lambda _, x, v=variable: np.where(x < len(v.levels), x, np.nan), tables.get_observations(variable)
        )
        yield from _check_frequencies(tables, variable, codes)
        if not variable.static:
            yield from _check_sequences(tables, variable, codes)
        yield from select_most_severe(_check_relations(tables, variable, codes))


def _check_frequencies(tables: TablePair, variable: Variable, codes: ArrayPair) -> Iterator[Finding]:
    real, synthetic = (
        pd.Series(x[_mask_training_rows(table)]).value_counts().reindex(range(len(variable.levels))).fillna(0)
        + 1
        for table, x in zip(tables.arrays, codes, strict=True)
    )
    log_ratios = np.log(synthetic / synthetic.sum() * real.sum() / real)
    effect = tables.compare_means(_map_test_rows(tables, codes, log_ratios), len(tables.compared_variables))
    if effect and effect.synthetic > effect.real:
        text = f"`{variable.name}` has its labels at other frequencies than the real ones"
        yield Finding("marginal", (variable.name,), text, effect)


def _check_sequences(tables: TablePair, variable: Variable, codes: ArrayPair) -> Iterator[Finding]:
    name, test_count = variable.name, 2 * len(tables.compared_variables)
    if effect := tables.compare_means(tables.map_tables(_mark_repeats, codes), test_count):
        text = f"`{name}` repeats an earlier label of its series too {effect.select_by_direction('seldom', 'often')}: {effect.fractions_text}"
        yield Finding("dynamics", (name,), text, effect)
    previous = tables.map_tables(_get_previous_codes, codes)
    changed = tables.map_tables(lambda _, x, y: np.where(x == y, np.nan, x), codes, previous)
    if effect := tables.compare_means(_mark_usual_pairs(tables, previous, changed), test_count):
        text = f"`{name}` is the usual successor of its previous label too {effect.select_by_direction('seldom', 'often')}: {effect.fractions_text}"
        yield Finding("dynamics", (name,), text, effect)


def _check_relations(tables: TablePair, variable: Variable, codes: ArrayPair) -> Iterator[Finding]:
    name, is_training = variable.name, _mask_training_rows(tables.real)
    features = [feature for feature in tables.features if feature.variable is not variable][:MAX_FEATURES]
    for feature in features:
        values = pd.Series(feature.values[0][is_training])
        groups = (values - values.mean()).groupby(codes[0][is_training])
        means = _map_test_rows(tables, codes, groups.sum() / (groups.count() + PRIOR_COUNT))
        effect = tables.compare_correlations(means, feature.values, len(features))
        if effect and effect.synthetic < effect.real:
            text = f"{feature.title} depends too little on `{name}`: correlation {effect.correlations_text} with its label's mean"
            yield Finding("correlation", (name, feature.variable.name), text, effect)
    for other in (v for v in tables.compared_variables if v is not variable and len(v.levels) >= MANY_LEVELS):
        is_usual = _mark_usual_pairs(tables, codes, tables.get_values(other))
        effect = tables.compare_means(is_usual, len(tables.compared_variables))
        if effect and effect.synthetic < effect.real:
            text = f"`{other.name}` is the usual one for `{name}` too seldom: {effect.fractions_text}"
            yield Finding("correlation", (name, other.name), text, effect)


def _mask_training_rows(table: TableArrays) -> Array:
    return (table.series_index + table.row_positions // BLOCK_ROWS) % 2 == 0


def _map_test_rows(tables: TablePair, codes: ArrayPair, values: pd.Series) -> ArrayPair:
    """Return the entry of `values` for each row's code, and NaN in the training rows."""
    return tables.map_tables(
        lambda table, x: np.where(_mask_training_rows(table), np.nan, pd.Series(x).map(values)), codes
    )


def _mark_repeats(table: TableArrays, codes: Array) -> Array:
    """In a long series every label recurs, so each block of rows counts as a series."""
    blocks = (table.row_positions % BLOCK_ROWS == 0).cumsum()
    return pd.DataFrame({"block": blocks, "code": codes}).duplicated().to_numpy() + 0 * codes


def _get_previous_codes(table: TableArrays, codes: Array) -> Array:
    return table.shift_rows(pd.Series(codes).groupby(table.series_index).ffill().to_numpy())


def _mark_usual_pairs(tables: TablePair, keys: ArrayPair, codes: ArrayPair) -> ArrayPair:
    """Return whether each code is the usual one for its key, or NaN if the key has none."""
    pairs = pd.DataFrame({"key": keys[0], "code": codes[0], "series": tables.real.series_index})
    pairs = pairs[_mask_training_rows(tables.real)].dropna()
    pairs = pairs.drop_duplicates() if tables.has_many_series else pairs
    counts = pairs.value_counts(["key", "code"]).reset_index()
    expected = counts.key.map(pairs.key.value_counts()) * counts.code.map(pairs.code.value_counts(True))
    usual = counts[counts["count"] >= np.maximum(MIN_PAIR_COUNT, MIN_LIFT * expected)].drop_duplicates("key")
    usual_codes = _map_test_rows(tables, keys, usual.set_index("key").code)
    return tables.map_tables(lambda _, x, y: (x == y) + 0 * (x + y), codes, usual_codes)

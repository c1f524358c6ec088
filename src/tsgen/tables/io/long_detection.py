"""Detection of long format: one column names a variable, and another holds its value."""

import re

import numpy as np
import pandas as pd

from tsgen.tables.cell_parser import CellParser
from tsgen.tables.io.long_format import MAX_CELLS
from tsgen.tables.options import TableOptions

VALUE_NAME_PATTERN = re.compile(
    r"(?i)(?<![a-z])(val(ue)?(num)?|result|reading|\w\w(stresn|orres)|aval)(?![a-z])"
)
VARIABLE_NAME_PATTERN = re.compile(
    r"(?i)(?<![a-z])(test|variable|param(eter|cd)?|analyte|metric|measure(ment)?|field|indicator|\w\wtestcd)(?![a-z])"
)
SAMPLE_ROWS, MIN_ROWS = 50_000, 20
MAX_VARIABLES = 300
MIN_EXPLAINED_VARIANCE = 0.5  # of the values' ranks, by the variable
MIN_DUPLICATE_RATE = 0.1  # of the rows' ids and times


def infer_long_format(parser: CellParser) -> TableOptions:
    """Return the options of `parser`, with `variable` and `value` set if the table is in long format.

    The evidence is either the two columns' names, or labels that put the values on different scales and tell
    apart the rows of one series that share a time.
    """
    table, options = parser.table, parser.options
    if options.variable or options.wide or not options.time or len(table.frame) < MIN_ROWS:
        return options
    names = [name for name in table.frame if name not in {*options.keys, *options.declared_kinds}]
    has_duplicates = (
        bool(options.id)
        and table.frame[options.keys].head(SAMPLE_ROWS).duplicated().mean() >= MIN_DUPLICATE_RATE
    )
    if not (has_duplicates or any(map(VALUE_NAME_PATTERN.search, names))):
        return options
    # Whole times, so that rows which share a time stay together.
    times = pd.factorize(table.frame[options.time[0]])[0]
    frame = table.frame[times % (len(times) // SAMPLE_ROWS + 1) == 0]
    numbers = pd.DataFrame({name: parser.try_parse_numbers(frame[name])[0] for name in names}, frame.index)
    numeric_names = [
        name for name in names if numbers[name].count() > parser.to_labels(frame[name]).count() / 2
    ]
    value_names = [name for name in numeric_names if VALUE_NAME_PATTERN.search(name)]
    if len(value_names or numeric_names) != 1:
        return options
    (value,) = value_names or numeric_names
    ranks = numbers[value].rank()
    for variable in sorted(
        names, key=lambda name: (not VARIABLE_NAME_PATTERN.search(name), name in numeric_names)
    ):
        labels, has_name = frame[variable], bool(VARIABLE_NAME_PATTERN.search(variable))
        if variable == value or not 1 < labels.nunique() <= min(MAX_VARIABLES, len(frame) / 5):
            continue
        has_scales = (
            ranks.groupby(labels, observed=True).transform("mean").var()
            >= MIN_EXPLAINED_VARIANCE * ranks.var()
        )
        completes_key = (
            has_duplicates
            and frame[[*options.keys, variable]].duplicated().mean()
            < frame[options.keys].duplicated().mean() / 4
        )
        if not ((has_name and value_names) or (has_scales and completes_key)):
            continue
        if _can_pivot(
            frame, numbers[[name for name in numeric_names if name != value]], variable, value, parser
        ):
            return options.replace(variable=variable, value=value)
    return options


def _can_pivot(
    frame: pd.DataFrame, numbers: pd.DataFrame, variable: str, value: str, parser: CellParser
) -> bool:
    """Whether the pivoted table fits the limits, and loses no other measurement."""
    labels = set(parser.parse_names(variable).dropna().unique())
    if (
        labels & set(frame)
        or len(labels) > MAX_VARIABLES
        or len(parser.table.frame) * len(labels) > MAX_CELLS
    ):
        return False
    fractional = numbers.loc[:, (numbers % 1 > 0).any()]
    keys = (
        parser.options.keys
        if parser.options.id
        else [n for n in frame if n not in {*fractional, variable, value}]
    )
    groupings = ([frame[name] for name in names] for names in (keys, [variable]))
    is_constant = [
        fractional.groupby(keys, dropna=False, observed=True).nunique().max() <= 1 for keys in groupings
    ]
    return bool(np.any(is_constant, 0).all())

"""Rules about the end of a series, such as a death, which is empty for the series that have not ended."""

from collections.abc import Sequence

import numpy as np

from tsgen.tables.rules.base import Rule, compute_min_evidence, get_rule_columns
from tsgen.tables.rules.bound import TimeBoundRule
from tsgen.tables.rules.optional import OptionalRule
from tsgen.tables.rules.order import OrderRule
from tsgen.tables.value_store import ValueStore

MIN_OPEN_FRACTION = 0.1  # of the series; fewer empty ends are gaps


def find_open_ends(store: ValueStore, existing: Sequence[Rule]) -> list[OptionalRule]:
    """Keep a numeric end empty, like a static date. So too the static columns that are empty with it, such as a cause."""
    end_names = _get_end_names(existing)
    is_empty = {
        column.name: np.isnan(store.rows.per_series(store[column.name]))
        for column in get_rule_columns(store)
        if column.static and not store.get_inapplicable_mask(column.name).any()
    }
    rules, min_evidence = [], compute_min_evidence(len(is_empty) ** 2)
    covered = {name for rule in existing if isinstance(rule, OptionalRule) for name in rule.column_names}
    for source, is_open in is_empty.items():
        is_date = store.columns[source].is_optional
        if source in covered or not (is_date or source in end_names) or is_open.mean() < MIN_OPEN_FRACTION:
            continue
        companions = [
            name
            for name, mask in is_empty.items()
            if name not in {source, *covered}
            and mask[is_open].all()
            and -is_open.sum() * np.log(mask.mean()) >= min_evidence
        ]
        if companions or not is_date:
            rules.append(OptionalRule(source=source, companions=companions))
            covered |= {source, *companions}
    return rules


def find_end_orders(store: ValueStore, existing: Sequence[Rule]) -> list[OrderRule]:
    """A date that bounds the time also bounds the rows' other dates, such as a discharge, if none exceeds it."""
    covered = [set(rule.column_names) for rule in existing if isinstance(rule, OrderRule)]
    return [
        OrderRule.from_operands(column.name, end, store, strict=False)
        for end in _get_end_names(existing)
        for column in get_rule_columns(store)
        if column.scale == store.columns[end].scale == "date"
        and not column.static
        and {column.name, end} not in covered
        and (store[column.name] <= store[end]).any()
        and not (store[column.name] > store[end]).any()
    ]


def _get_end_names(rules: Sequence[Rule]) -> list[str]:
    return [rule.column for rule in rules if isinstance(rule, TimeBoundRule) and rule.side == 1]

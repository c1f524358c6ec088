"""Detection of the rules that complete start-stop intervals: each is positive, and none overlaps the next."""

from collections.abc import Sequence

import numpy as np

from tsgen.tables.rules.base import Rule, compute_min_evidence
from tsgen.tables.rules.expression import CellReference, Expression
from tsgen.tables.rules.formula import FormulaRule
from tsgen.tables.rules.order import OrderRule
from tsgen.tables.value_store import ValueStore


def find_interval_orders(store: ValueStore, existing: Sequence[Rule]) -> list[OrderRule]:
    """Return `start < stop` for each chain `start = previous(stop)`. The chain is the evidence."""
    rules = []
    for rule in existing:
        if isinstance(rule, FormulaRule) and len(variables := rule.expression.variables) == 1:
            start, (stop, access) = rule.target, variables[0]
            if access == "previous" and start != stop != store.time:
                orders = (OrderRule.from_operands(start, stop, store, strict) for strict in (True, False))
                rules += [order for order in orders if order.is_satisfied(store)][:1]
    return rules


def find_disjoint_intervals(store: ValueStore, existing: Sequence[Rule]) -> list[FormulaRule]:
    """Return `start >= previous(stop)` for each `start <= stop` that would overlap with permuted durations."""
    formulas = [rule for rule in existing if isinstance(rule, FormulaRule)]
    chained = [set(rule.column_names) for rule in formulas]
    orders = [(r.low, r.high) for r in existing if isinstance(r, OrderRule) and len(r.column_names) == 2]
    # A formula for the duration takes the place of the order.
    orders += [(store.time, name) for names in chained if store.time in names for name in sorted(names)]
    rules, pairs = [], [(str(start), str(stop)) for start, stop in dict.fromkeys(orders)]
    for start, stop in pairs:
        if {start, stop} in chained or stop == store.time or store.get_scale(start) != store.get_scale(stop):
            continue
        rule = FormulaRule(target=start, relation=">=", expression=Expression.from_variable(stop, "previous"))
        applicable, violated = rule.check(store)
        if rule.is_satisfied(store):
            previous_start, previous_stop = (
                CellReference(name, "previous").read_values(store) for name in (start, stop)
            )
            spacings, durations = (
                (values - previous_start)[applicable] for values in (store[start], previous_stop)
            )
            overlap_count = (np.random.default_rng(0).permutation(durations) > spacings).sum()
            if overlap_count >= compute_min_evidence(len(pairs)) + 10 * violated.sum():
                rules.append(rule)
    return rules

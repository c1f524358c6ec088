"""The order in which to solve equations that share columns, so that none undoes another."""

from collections import Counter
from collections.abc import Sequence

from tsgen.tables.rules.base import Rule
from tsgen.tables.rules.formula import FormulaRule


def is_equation(rule: Rule) -> bool:
    return rule.kind == "sum" or (isinstance(rule, FormulaRule) and rule.relation == "=")


def triangularize_equations(rules: Sequence[Rule]) -> tuple[list[Rule], list[Rule]]:
    """Return the equations that determine each other's columns, and the rest in an order for forward substitution.

    In that order, each equation has a column that no earlier one uses.
    """
    remaining, ordered = [rule for rule in rules if is_equation(rule)], list[Rule]()
    while True:
        counts = Counter(name for rule in remaining for name in rule.column_names)
        solvable = [rule for rule in remaining if min(counts[name] for name in rule.column_names) == 1]
        if not solvable:
            return remaining, ordered
        # Solve a formula last if that computes its own target, or else a sum, which can solve for any term.
        last = max(solvable, key=lambda x: 2 * (counts[x.target] == 1) if isinstance(x, FormulaRule) else 1)
        remaining, ordered = [rule for rule in remaining if rule is not last], [last, *ordered]

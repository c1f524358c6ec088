"""Detection of formulas: candidates come from a subsample, and are verified on the whole table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.rules.base import (
    MAX_VIOLATION_RATE,
    Rule,
    get_rule_columns,
    mark_run_starts,
    sample_row_blocks,
)
from tsgen.tables.rules.empty import has_amounts, list_states
from tsgen.tables.rules.equations import triangularize_equations
from tsgen.tables.rules.expression import CellReference, Expression
from tsgen.tables.rules.formula import FormulaRule
from tsgen.tables.rules.formula_forms import Candidate, build_sum, iter_products, iter_weighted_sums
from tsgen.tables.rules.linear_search import (
    MIN_CHANGES,
    MIN_CHANGES_PER_VIOLATION,
    MIN_ROWS,
    SCREENING_ROWS,
    search_linear_relations,
)
from tsgen.tables.value_store import ValueStore

MAX_TERMS, MAX_EXPONENT = 8, 3
PAIR_ROWS, MIN_DISTINCT_VALUES = 200, 5
MIN_SHUFFLED_VIOLATION_RATE = 0.7  # when one variable takes its values from distant rows


def find_formulas(store: ValueStore, existing: Sequence[Rule]) -> list[FormulaRule]:
    search = _FormulaSearch(store, existing)
    if len(search.names) > 1:
        search.find_products()
        search.find_lagged_pairs()
        search.find_weighted_sums()
    return search.rules


class _FormulaSearch:
    def __init__(self, store: ValueStore, existing: Sequence[Rule]) -> None:
        self.store, self.existing, self.rules = store, existing, list[FormulaRule]()
        self.sample = store.select_rows(sample_row_blocks(store, SCREENING_ROWS))
        self.covered = [
            set(rule.column_names) for rule in existing if rule.kind in ("determines", "sum", "formula")
        ]
        self.names = ([store.time] if store.time else []) + [
            c.name for c in get_rule_columns(store) if c.scale
        ]

    def _read_matrix(self, variables: Iterable[CellReference]) -> Array:
        return np.stack([variable.read_values(self.sample) for variable in variables], 1)

    def _can_be_target(self, name: str, names: Iterable[str]) -> bool:
        return name != self.store.time and (
            not self.store.is_static(name) or all(map(self.store.is_static, names))
        )

    def _accept_best(self, precise: Candidate, simplified: Iterable[Candidate] = ()) -> bool:
        """If `precise` holds, keep the tightest of its `simplified` forms, the first of which is the shortest."""
        sample, rule = self.sample, FormulaRule(target=precise[0], expression=precise[1], is_exact=False)
        if any(set(rule.column_names) <= names for names in self.covered):
            return True
        if not rule.is_satisfied(sample, 5 * MAX_VIOLATION_RATE):
            return False

        def get_rank(rule: FormulaRule) -> tuple[int, bool, float]:
            step = sample.columns[rule.target].resolution / (np.nanstd(sample[rule.target]) or 1)
            return int(rule.check(sample)[1].sum()), not rule.is_exact, step

        rules = [FormulaRule.from_expression(*candidate, sample) for candidate in (*simplified, precise)]
        rule = min(rules, key=get_rank)
        if not (rule.is_satisfied(sample, 3 * MAX_VIOLATION_RATE) and _is_significant(rule, sample)):
            return False
        if not (rule := FormulaRule.from_expression(rule.target, rule.expression, self.store)).is_satisfied(
            self.store
        ):
            return False
        equations = [*self.existing, *self.rules]
        if len(triangularize_equations([*equations, rule])[0]) > len(triangularize_equations(equations)[0]):
            return True  # the other equations imply it, up to rounding
        self.rules.append(rule)
        self.covered.append(set(rule.column_names))
        return True

    def find_products(self) -> None:
        """Products, ratios and changes of unit are linear in the logarithms."""
        names = [
            name for name in self.names if name != self.store.time and self.store.get_scale(name) == "number"
        ]

        def accept_relation(target: int, terms: Array, weights: Array) -> bool:
            rounded = np.rint(2 * weights) / 2
            if np.abs(weights - rounded).max() > 0.1 or not 0 < np.abs(rounded).max() <= MAX_EXPONENT:
                return False
            exponents = {names[target]: -1.0} | {
                names[i]: x for i, x in zip(terms, rounded.tolist(), strict=True) if x
            }
            forms = [
                iter_products(name, exponents, self.sample)
                for name, exponent in exponents.items()
                if abs(exponent) == 1 and self._can_be_target(name, exponents)
            ]
            return 0 < len(forms) <= MAX_TERMS and self._accept_best(next(forms[0]), chain(*forms))

        if names:
            values = np.abs(self._read_matrix(map(CellReference, names)))
            search_linear_relations(np.log(np.where(values > 0, values, np.nan)), accept_relation)

    def find_weighted_sums(self) -> None:
        """Explain each column, and each column's change since the previous row, by a weighted sum of columns."""
        store, count = self.store, len(self.names)
        variables = [
            CellReference(name, "or_zero" if name in store.inapplicable else "cell") for name in self.names
        ]
        values = self._read_matrix(variables)
        previous = self._read_matrix(CellReference(name, "previous") for name in self.names)

        def accept_relation(target: int, terms: Array, weights: Array) -> bool:
            if target >= 2 * count:
                return len(terms) == 1 and self._accept_growth_rate(
                    self.names[terms[0]], self.names[target % count], weights[0]
                )
            name = self.names[target % count]
            relation = dict(zip((variables[i] for i in terms), weights.tolist(), strict=True))
            if len(terms) > MAX_TERMS or (target >= count and target % count in terms):
                return False
            if target >= count:
                relation = {CellReference(name, "previous"): 1.0} | relation
            relation = {variables[target % count]: -1.0} | relation
            targets = (
                [variables[target % count]]
                if target >= count
                else [next(iter(relation)), *reversed(relation)][:-1]
            )
            forms = [
                iter_weighted_sums(variable, relation, self.sample)
                for variable in targets
                if variable.access == "cell"
                and self._can_be_target(variable.name, (x.name for x in relation))
            ]
            return bool(forms) and self._accept_best(next(forms[0]), chain(*forms))

        ratios = values / np.where(previous > 0, previous, np.nan)
        search_linear_relations(np.c_[values, values - previous, ratios], accept_relation, count)

    def _accept_growth_rate(self, rate: str, level: str, weight: float) -> bool:
        """Test `rate = scale * (level / previous(level) - 1)`, as a fraction or a percentage."""
        ratio = Expression.from_variable(level).combine("/", Expression.from_variable(level, "previous"))
        growth = ratio.combine("-", Expression.from_number(1))
        growth = growth if weight > 0.1 else Expression.from_number(100).combine("*", growth)
        return rate not in (level, self.store.time) and self._accept_best((rate, growth))

    def find_lagged_pairs(self) -> None:
        """Find `a = previous(b) + constant`, and a running sum of an amount whose sign depends on a state."""
        sample, names = self.sample, [name for name in self.names if not self.store.is_static(name)]
        rows = np.flatnonzero(sample.rows.row_positions > 0)
        rows = rows[:: len(rows) // PAIR_ROWS + 1]
        if len(rows) < MIN_ROWS or len(names) < 2:
            return
        values = self._read_matrix(map(CellReference, names))[rows]
        previous = self._read_matrix(CellReference(name, "previous") for name in names)[rows]
        for start, stop in _find_equal_pairs(np.diff(values, axis=0), np.diff(previous, axis=0)):
            if sample.get_scale(names[start]) == sample.get_scale(names[stop]) and names[stop] != sample.time:
                offset = round(float(np.nanmedian(values[:, start] - previous[:, stop])), 8)
                self._accept_best(
                    (names[start], build_sum({CellReference(names[stop], "previous"): 1}, offset))
                )
        for level, amount in _find_equal_pairs(np.abs(values - previous), values):
            for expression in self._iter_signed_sums(names[level], names[amount]):
                if names[level] != sample.time and self._accept_best((names[level], expression)):
                    break

    def _iter_signed_sums(self, level: str, amount: str) -> Iterator[Expression]:
        sample = self.sample
        signs = np.sign(sample.rows.compute_differences(sample[level]))
        signs = pd.Series(np.where(sample[amount] > 0, signs, np.nan))
        for column in get_rule_columns(sample):
            if column.static or column.name in (level, amount) or has_amounts(column.name, sample):
                continue
            table = signs.groupby(sample[column.name]).mean().dropna()
            if table.round().nunique() > 1:
                table = table.round()[table.index.isin(list_states(column.name, self.store))]
                lookup = Expression(
                    operator="lookup", variable=CellReference(column.name), table=list(table.items())
                )
                step = Expression.from_variable(amount).combine("*", lookup)
                yield from [Expression.from_variable(level, "previous").combine("+", step)] * (len(table) > 1)


def _find_equal_pairs(left: Array, right: Array) -> list[tuple[int, int]]:
    """Return the pairs of different column indices whose nonzero values are mostly equal."""
    left, right = (np.where(np.abs(x) > 1e-9, x.round(6), np.nan).astype(np.float32) for x in (left, right))
    for values in (left, right):  # flags and small counts are often equal by chance
        values[:, (np.diff(np.sort(values, 0), axis=0) > 0).sum(0) < MIN_DISTINCT_VALUES - 1] = np.nan
    equal_counts = np.zeros((left.shape[1],) * 2, np.int16)
    for left_row, right_row in zip(left, right, strict=True):
        equal_counts += left_row[:, None] == right_row
    counts = np.isfinite(left).T.astype(np.float32) @ np.isfinite(right).astype(np.float32)
    return [
        (i, j)
        for i, j in np.argwhere(equal_counts >= np.maximum(0.9 * counts, MIN_CHANGES)).tolist()
        if i != j
    ]


def _is_significant(rule: FormulaRule, store: ValueStore) -> bool:
    """Return whether the rule fails when any one variable is taken from the adjacent row, or from a distant one."""
    inputs = rule.read_inputs(store)
    applicable, violated = rule.check_inputs(store, inputs)
    min_count = (
        MIN_CHANGES + MIN_CHANGES_PER_VIOLATION * (mark_run_starts(violated[applicable]).sum() - 1) / 2
    )
    inputs = {variable: values[applicable & ~violated] for variable, values in inputs.items()}
    if mark_run_starts(*inputs.values()).sum() < MIN_ROWS + len(inputs):
        return False
    for variable, values in inputs.items():
        adjacent, distant = np.roll(values, 1), np.random.default_rng(0).permutation(values)
        adjacent_count, distant_count = (
            rule.check_inputs(store, inputs | {variable: x})[1].sum() for x in (adjacent, distant)
        )
        if (
            adjacent_count < min_count
            or distant_count < MIN_SHUFFLED_VIOLATION_RATE * (distant != values).sum()
        ):
            return False
    return True

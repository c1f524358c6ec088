"""A column is a formula of others, e.g. a product, a change of unit, a running balance or a chained interval."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.cumulative import integrate_steps
from tsgen.tables.row_index import RowIndex
from tsgen.tables.rules.base import Rule
from tsgen.tables.rules.expression import CellReference, Expression
from tsgen.tables.rules.syntax import quote
from tsgen.tables.value_store import ValueStore

Relation = Literal["=", "<=", ">="]
Inputs = dict[CellReference, Array]
MAX_DEDUCTION_ERROR = 0.01  # relative; a model estimates a less precise value better
MAX_COUNT = 20  # smaller integers are counts, not rounded measurements


class FormulaRule(Rule, frozen=True):
    kind: Literal["formula"] = "formula"
    target: str
    relation: Relation = "="
    expression: Expression
    # The target was computed from the cells as written, so only its own rounding counts.
    is_exact: bool = True

    spans_rows: ClassVar[bool] = True

    @classmethod
    def from_expression(
        cls, target: str, expression: Expression, store: ValueStore, relation: Relation = "="
    ) -> Self:
        """Allow for the rounding of the inputs only if the rows need it."""
        exact = cls(target=target, relation=relation, expression=expression)
        rules = [exact, *[exact.model_copy(update={"is_exact": False})] * (relation == "=")]
        return min(rules, key=lambda rule: rule.check(store)[1].sum())

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys([self.target, *(name for name, _ in self.expression.variables)]))

    @property
    def is_running_sum(self) -> bool:
        previous = Expression.from_variable(self.target, "previous")
        return (
            self.relation == "="
            and (1, previous) in self.expression.iter_terms()
            and self.expression.variables.count(previous.variable) == 1
        )

    def read_inputs(self, store: ValueStore) -> Inputs:
        """Return the values of the target and of each variable."""
        dates = [store.columns[name] for name in self.column_names if store.columns[name].scale == "date"]
        resolution = min((column.resolution for column in dates), default=0.0)
        return {
            variable: variable.read_values(store, resolution)
            for variable in (CellReference(self.target), *self.expression.variables)
        }

    def _compute_tolerances(self, store: ValueStore, inputs: Inputs, expected: Array) -> Array:
        """Propagate each cell's rounding error to the target."""

        def compute_error(variable: CellReference, is_rounded: bool) -> Array:
            column = store.columns[variable.name]
            is_continuous = column.scale and not column.resolution
            return is_rounded * column.resolution / 2 * (1 + 1e-6) + np.abs(inputs[variable]) * (
                1e-6 if is_continuous else 1e-12
            )

        tolerances = compute_error(CellReference(self.target), self.relation == "=")
        for variable in {
            leaf.variable for leaf in self.expression.iter_leaves() if leaf.operator == "variable"
        }:
            column = store.columns[variable.name]
            is_count = column.resolution == 1 and max(getattr(column, "typical_range", [0])) <= MAX_COUNT
            shifted = inputs[variable] + compute_error(variable, not (self.is_exact or is_count))
            tolerances += np.nan_to_num(
                np.abs(self.expression.evaluate(inputs | {variable: shifted}) - expected)
            )
        return tolerances

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        return self.check_inputs(store, self.read_inputs(store))

    def check_inputs(self, store: ValueStore, inputs: Inputs) -> tuple[Array, Array]:
        expected = self.expression.evaluate(inputs)
        difference = inputs[CellReference(self.target)] - expected
        excess = (
            np.abs(difference) if self.relation == "=" else difference * (1 if self.relation == "<=" else -1)
        )
        return np.isfinite(excess), excess > self._compute_tolerances(store, inputs, expected)

    def _solve(self, variable: CellReference, store: ValueStore) -> tuple[Array, Array]:
        """Return the values of `variable` that satisfy the formula, and their error from rounding."""
        inputs = self.read_inputs(store)
        result = inputs[CellReference(self.target)]
        if variable == CellReference(self.target):
            expected = self.expression.evaluate(inputs) + np.zeros(len(result))
            tolerances = self._compute_tolerances(store, inputs | {variable: expected}, expected)
            return expected, tolerances * (not self.is_exact)
        values = self.expression.solve(variable, result, inputs)
        if not store.columns[variable.name].scale:
            return values, np.zeros(len(values))
        shifted = result + self._compute_tolerances(store, inputs | {variable: values}, result)
        return values, np.abs(self.expression.solve(variable, shifted, inputs) - values)

    def _get_unknowns(self, store: ValueStore, is_backward: bool = False) -> list[CellReference]:
        """Return the variables that the rule may write. The coarsest is first, so that the finest absorbs its error."""

        def get_coarseness(variable: CellReference) -> float:
            column = store.columns[variable.name]
            return (
                column.resolution / (np.ptp(getattr(column, "typical_range", [0])) or 1)
                if column.scale
                else np.inf
            )

        inputs = sorted(dict.fromkeys(self.expression.variables), key=get_coarseness, reverse=True)
        return [
            variable
            for variable in (CellReference(self.target), *inputs)
            if variable.name != store.time
            and not (
                variable.access == "previous"
                and (store.past_only or (variable.name == self.target and not is_backward))
            )
            and (not store.is_static(variable.name) or all(map(store.is_static, self.column_names)))
        ]

    def deduce_values(self, store: ValueStore, rows: Array) -> None:
        if self.relation != "=":
            return
        if self.is_running_sum:
            levels, (steps, segments) = store[self.target], self._compute_steps(store)
            starts = np.full(segments.series_count, np.nan)
            deduced = integrate_steps(steps, 0 * steps, levels, starts, segments, store.past_only)
            _write_values(CellReference(self.target), deduced, rows & np.isnan(levels), store)
        for variable in self._get_unknowns(store):
            if (unknown := rows & np.isnan(variable.read_values(store))).any():
                values, errors = self._solve(variable, store)
                max_errors = np.maximum(
                    store.columns[variable.name].resolution, MAX_DEDUCTION_ERROR * np.abs(values)
                )
                _write_values(variable, values, unknown & (errors <= max_errors), store)

    def get_deduction_error(self, name: str, store: ValueStore) -> Array | float:
        if self.relation != "=" or CellReference(name) not in self._get_unknowns(store):
            return 0.0
        errors = np.nan_to_num(self._solve(CellReference(name), store)[1])
        return np.where(errors > 0.51 * store.columns[name].resolution, errors, 0.0)

    def _compute_steps(self, store: ValueStore) -> tuple[Array, RowIndex]:
        """Return a running sum's increments, and the segments within which all of them are known."""
        previous = {CellReference(self.target, "previous"): np.zeros(len(store.rows))}
        steps = self.expression.evaluate(self.read_inputs(store) | previous)
        offsets = np.union1d(store.rows.offsets, np.flatnonzero(np.isnan(steps)))
        return np.nan_to_num(steps), replace(store.rows, offsets=offsets)

    def adjust_estimates(self, store: ValueStore, rows: Array) -> None:
        """Integrate a running sum's increments, so that `enforce` has to change few of them."""
        if not self.is_running_sum:
            return
        levels = store[self.target]
        free = store.free[self.target]
        (steps, segments) = self._compute_steps(store)
        if store.sampling:
            is_nonnegative = getattr(store.columns[self.target], "nonnegative", False)
            integrated = _integrate_near(levels, steps, segments, is_nonnegative)
        else:
            weights = (
                np.any([store.free.get(name, free & False) for name in self.column_names[1:]], 0) + 0 * steps
            )
            weights *= np.abs(steps) + 0.1 * np.abs(steps).mean() * (not store.past_only)
            known = np.where(free, np.nan, levels)
            integrated = integrate_steps(
                steps, weights, known, levels[segments.first_rows], segments, store.past_only
            )
        _write_values(CellReference(self.target), integrated, rows & free & np.isfinite(levels), store)

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Compute the target. If it is known, or another rule keeps moving it, solve for the inputs instead."""
        target, previous = CellReference(self.target), CellReference(self.target, "previous")
        # A running sum's error is first passed to later rows, and then, from a known level, to earlier ones.
        is_backward = self.is_running_sum and allow_boundary and not (store.sampling or store.past_only)
        unknowns = self._get_unknowns(store, is_backward)
        inputs = [variable for variable in unknowns if variable not in (target, previous)]
        if self.is_running_sum:  # a change distorts the widest of the amounts least
            inputs.sort(key=lambda x: -np.ptp(getattr(store.columns[x.name], "typical_range", [-np.inf, 0])))
        outputs = [*[previous] * is_backward, target] * (target in unknowns)
        is_lagged = any(access == "previous" for _, access in self.expression.variables)
        if not (self.is_running_sum or (allow_boundary and not is_lagged)):
            violated = self._solve_free_cells(store, violated, outputs)
        violated = self._try_other_states(store, self._solve_free_cells(store, violated, inputs), inputs)
        self._solve_free_cells(store, violated, outputs)

    def _solve_free_cells(self, store: ValueStore, violated: Array, variables: list[CellReference]) -> Array:
        """Solve for each variable in turn, and return the rows that still violate the rule."""
        for variable in variables:
            mutable = store.get_mutable_mask(variable.name, *self.column_names)
            if (rows := violated & np.roll(mutable, variable.access == "previous")).any():
                values, step = self._solve(variable, store)[0], store.columns[variable.name].resolution
                if self.relation != "=" and step:  # round away from the violating value
                    is_raised = values > variable.read_values(store)
                    values = step * np.where(
                        is_raised, np.ceil((values / step).round(6)), np.floor((values / step).round(6))
                    )
                _write_values(variable, values, rows, store)
                violated = violated & self.check(store)[1]
        return violated

    def _try_other_states(self, store: ValueStore, violated: Array, unknowns: list[CellReference]) -> Array:
        """Where no amount fits a lookup's free state, such as a credit in a falling balance, take the best state."""
        for leaf in (
            leaf for leaf in self.expression.iter_leaves() if leaf.table and leaf.variable in unknowns
        ):
            name, amounts = leaf.variable.name, [x for x in unknowns if x != leaf.variable]
            if not (rows := violated & store.get_mutable_mask(name)).any():
                continue
            inputs, states = self.read_inputs(store), np.array(leaf.table)[:, 0]
            inputs = {variable: values[rows] for variable, values in inputs.items()}
            # A clipped amount of 0 fits every state alike, so compare the states at a small positive one.
            inputs |= {x: np.where(inputs[x] == 0, 1e-6, inputs[x]) for x in amounts}
            results = [
                self.expression.evaluate(inputs | {leaf.variable: np.full(rows.sum(), x)}) for x in states
            ]
            store[name][rows] = states[
                np.abs(np.array(results) - inputs[CellReference(self.target)]).argmin(0)
            ]
            violated = self._solve_free_cells(store, violated & self.check(store)[1], amounts)
        return violated

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        return f"{quote(self.target)} {self.relation} {self.expression.format_text(columns)}"


def _write_values(variable: CellReference, values: Array, rows: Array, store: ValueStore) -> None:
    indices = np.flatnonzero(
        rows & np.isfinite(values) & (store.rows.row_positions >= (variable.access == "previous"))
    )
    values, indices = values[indices], indices - (variable.access == "previous")
    applies = ~store.get_inapplicable_mask(variable.name)[indices]
    store[variable.name][indices[applies]] = store.columns[variable.name].conform_values(values[applies])


def _integrate_near(levels: Array, steps: Array, segments: RowIndex, is_nonnegative: bool) -> Array:
    """Sum the sampled `steps`, within one standard deviation of the sampled `levels`.

    A plain cumulative sum would be a random walk, however tightly the real level is controlled.
    """
    max_deviation, level, integrated = float(np.nanstd(levels)), np.nan, []
    steps = np.where(segments.row_positions > 0, steps, np.nan)
    for sampled, step in zip(levels.tolist(), steps.tolist(), strict=True):
        if is_nonnegative and level + step < 0:
            level = min(level / 2, sampled)
        else:
            level = (
                sampled
                if math.isnan(level + step)
                else min(max(level + step, sampled - max_deviation), sampled + max_deviation)
            )
        integrated.append(level)
    return np.array(integrated)

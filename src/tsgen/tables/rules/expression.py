"""Arithmetic on the cells of a row and of its previous row: one tree for detection, parsing and enforcement."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import NUMBER_PATTERN
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.syntax import Scanner, format_literal, format_number, quote
from tsgen.tables.table import CodecComponent
from tsgen.tables.value_store import ValueStore

OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
PRECEDENCES = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 3}
Access = Literal["cell", "previous", "or_zero"]


class CellReference(NamedTuple):
    name: str
    access: Access = "cell"  # the row's cell, the previous row's, or the row's with 0 where it does not apply

    def read_values(self, store: ValueStore, time_resolution: float = 0.0) -> Array:
        values = store.get_comparable_times(time_resolution) if self.name == store.time else store[self.name]
        if self.access == "previous":
            return np.where(store.rows.row_positions > 0, np.roll(values, 1), np.nan)
        if self.access == "or_zero":
            return np.where(store.inapplicable.get(self.name, np.isnan(values)), 0.0, values)
        return values


class Expression(CodecComponent, frozen=True):
    operator: Literal["number", "variable", "lookup", "+", "-", "*", "/", "^"]
    operands: list[Expression] = []
    value: float = 0.0
    variable: CellReference = CellReference("")
    table: list[tuple[float, float]] = []  # of a lookup: each state of `variable`, and its number

    @classmethod
    def from_number(cls, value: float) -> Expression:
        return cls(operator="number", value=float(format_number(value)))

    @classmethod
    def from_variable(cls, name: str, access: Access = "cell") -> Expression:
        return cls(operator="variable", variable=CellReference(name, access))

    def combine(self, operator: str, other: Expression) -> Expression:
        return Expression.model_validate({"operator": operator, "operands": [self, other]})

    def iter_leaves(self) -> Iterator[Expression]:
        """Yield the variables and lookups, from left to right."""
        if self.operator in ("variable", "lookup"):
            yield self
        for operand in self.operands:
            yield from operand.iter_leaves()

    @property
    def variables(self) -> list[CellReference]:
        return [leaf.variable for leaf in self.iter_leaves()]

    def evaluate(self, inputs: Mapping[CellReference, Array]) -> Array:
        """Return the value for each row, or NaN where it is undefined."""
        if self.operator == "number":
            return np.array(self.value)
        if self.operator == "variable":
            return inputs[self.variable]
        if self.operator == "lookup":
            states, numbers = zip(*self.table, strict=True)
            return np.array([*numbers, np.nan])[pd.Index(states).get_indexer(inputs[self.variable])]
        with np.errstate(all="ignore"):
            result = OPERATIONS[self.operator](*(operand.evaluate(inputs) for operand in self.operands))
        return np.where(np.isfinite(result), result, np.nan)

    def solve(self, variable: CellReference, result: Array, inputs: Mapping[CellReference, Array]) -> Array:
        """Return the values of `variable` that give `result`; NaN unless it occurs exactly once."""
        if self.variables.count(variable) != 1:
            return result * np.nan
        if self.operator == "variable":
            return np.where(np.isfinite(result), result, np.nan)
        if self.operator == "lookup":
            states, numbers = np.array(self.table).T
            is_match = np.abs(result[:, None] - numbers) <= 1e-3 * np.abs(numbers)
            return np.where(is_match.sum(1) == 1, states[is_match.argmax(1)], np.nan)
        left, right = self.operands
        is_left = variable in left.variables
        other = (right if is_left else left).evaluate(inputs)
        with np.errstate(all="ignore"):
            match self.operator:
                case "+":
                    result = result - other
                case "*":
                    result = result / other
                case "-":
                    result = result + other if is_left else other - result
                case "/":
                    result = result * other if is_left else other / result
                case _:
                    result = result ** (1 / other) if is_left else np.log(result) / np.log(other)
        return (left if is_left else right).solve(variable, result, inputs)

    def iter_terms(self, sign: int = 1) -> Iterator[tuple[int, Expression]]:
        """Yield the signed terms of a sum or difference."""
        if self.operator in ("+", "-"):
            yield from self.operands[0].iter_terms(sign)
            yield from self.operands[1].iter_terms(sign if self.operator == "+" else -sign)
        else:
            yield sign, self

    def format_text(self, columns: Mapping[str, Column], min_precedence: int = 0) -> str:
        name, access = self.variable
        if self.operator == "number":
            return format_number(self.value)
        if self.operator == "variable":
            return quote(name) if access == "cell" else f"{access}({quote(name)})"
        if self.operator == "lookup":
            entries = (f"{format_literal(columns[name], s)}: {format_number(x)}" for s, x in self.table)
            return f"{quote(name)}[{', '.join(entries)}]"
        precedence, (left, right) = PRECEDENCES[self.operator], self.operands
        text = (
            f"{left.format_text(columns, precedence + (self.operator == '^'))} {self.operator} "
            f"{right.format_text(columns, precedence + 1)}"
        )
        return f"({text})" if precedence < min_precedence else text


def parse_expression(scanner: Scanner, precedence: int = 1) -> Expression:
    """Parse by recursive descent. `precedence` 1 is a sum, 2 a product, and 3 a power."""
    if precedence == 3:
        base = _parse_operand(scanner)
        return base.combine("^", parse_expression(scanner, 3)) if scanner.accept(r"\^|\*\*") else base
    expression = parse_expression(scanner, precedence + 1)
    while operator := scanner.accept(r"[-+]" if precedence == 1 else r"[*/]"):
        expression = expression.combine(operator, parse_expression(scanner, precedence + 1))
    return expression


def _parse_operand(scanner: Scanner) -> Expression:
    if function := scanner.accept(r"(?:previous|prev|lag|or_zero)\("):
        access: Access = "or_zero" if function.lower() == "or_zero(" else "previous"
        expression = Expression.from_variable(scanner.read_name(), access)
        scanner.read(r"\)")
        return expression
    if (name := scanner.accept_name()) is not None:
        return _parse_lookup(scanner, name) if scanner.accept(r"\[") else Expression.from_variable(name)
    if number := scanner.accept(NUMBER_PATTERN):
        return Expression.from_number(float(number))
    if scanner.accept("-"):
        return Expression.from_number(-1).combine("*", parse_expression(scanner, 3))
    if not scanner.accept(r"\("):
        return Expression.from_variable(scanner.read_name())
    expression = parse_expression(scanner)
    scanner.read(r"\)")
    return expression


def _parse_lookup(scanner: Scanner, name: str) -> Expression:
    def read_entry() -> tuple[float, float]:
        state = scanner.read_literal(name)
        scanner.read(":")
        return state, float(scanner.read(NUMBER_PATTERN))

    table = sorted(dict(scanner.read_list(read_entry)).items())
    scanner.read(r"\]")
    return Expression(operator="lookup", variable=CellReference(scanner.validate_column(name)), table=table)

"""Expressions for a fitted relation, with its constants rounded to each number of digits."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from tsgen.tables.rules.expression import CellReference, Expression
from tsgen.tables.value_store import ValueStore

MAX_DIGITS = 10
Candidate = tuple[str, Expression]
Weights = dict[CellReference, float]


def _round_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def iter_products(target: str, exponents: dict[str, float], store: ValueStore) -> Iterator[Candidate]:
    """Solve `product(column ^ exponent) = constant` for `target`, first precisely, and then from one digit upwards."""
    factors = []
    for name, exponent in exponents.items():
        factor, power = Expression.from_variable(name), -exponent * exponents[target]
        if name != target:
            factors.append(
                (
                    "*" if power > 0 else "/",
                    factor if abs(power) == 1 else factor.combine("^", Expression.from_number(abs(power))),
                )
            )
    factors.sort(key=lambda factor: factor[0])

    def build_product(operator: str, constant: float) -> Expression:
        number = [(operator, Expression.from_number(constant))] * (constant != 1)
        parts = number + factors if operator == "*" else factors + number
        parts = [("*", Expression.from_number(1))] * (parts[0][0] == "/") + parts
        return reduce(lambda product, part: product.combine(*part), parts[1:], parts[0][1])

    product = build_product("*", 1).evaluate({CellReference(name): store[name] for name in exponents})
    ratios = store[target] / np.where(product == 0, np.nan, product)
    deviations = np.abs(ratios - np.nanmedian(ratios))
    is_close = deviations <= np.nanquantile(deviations, 0.95)
    constant = float(np.average(ratios[is_close], weights=np.square(product[is_close]))) or 1.0
    yield target, build_product("*", _round_digits(constant, MAX_DIGITS))
    for digits in range(1, MAX_DIGITS):
        yield (
            target,
            build_product("/", _round_digits(1 / constant, digits))
            if abs(constant) < 1
            else build_product("*", _round_digits(constant, digits)),
        )
        yield target, build_product("*", _round_digits(constant, digits))


def iter_weighted_sums(target: CellReference, relation: Weights, store: ValueStore) -> Iterator[Candidate]:
    """Solve `sum(weight * variable) = constant` for `target`, first precisely, and then from one digit upwards."""
    for digits in (MAX_DIGITS, *range(1, MAX_DIGITS)):
        weights = {
            x: _round_digits(-weight / relation[target], digits)
            for x, weight in relation.items()
            if x != target
        }
        offsets = target.read_values(store) - sum(
            weight * x.read_values(store) for x, weight in weights.items()
        )
        if digits < MAX_DIGITS:
            yield target.name, build_sum(weights, 0)
        yield target.name, build_sum(weights, _round_digits(np.nanmedian(offsets), digits))


def build_sum(weights: Weights, constant: float) -> Expression:
    total = None
    for variable, weight in sorted(weights.items(), key=lambda item: item[1] < 0):
        term, factor = Expression.from_variable(*variable), weight if total is None else abs(weight)
        term = term if factor == 1 else Expression.from_number(factor).combine("*", term)
        total = term if total is None else total.combine("+" if weight > 0 else "-", term)
    assert total is not None
    return (
        total.combine("+" if constant > 0 else "-", Expression.from_number(abs(constant)))
        if constant
        else total
    )

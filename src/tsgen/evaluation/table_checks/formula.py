"""Design matrices from a Wilkinson formula.

formulaic parses the terms and encodes them. It would pass each factor to `eval`, so the factors are
interpreted here instead, and reach it as plain columns.
"""

import ast
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from tsgen.errors import TsgenError

FUNCTIONS = {name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
MAX_COEFFICIENTS = 200
EXAMPLE = "Write one outcome and its predictors, as in 'score ~ arm * week + age'."


@dataclass(frozen=True)
class DesignMatrixBuilder:
    read_column: Callable[[str], pd.Series]  # the real rows, then the synthetic ones
    real_row_count: int

    def build_matrices(self, formula: str) -> tuple[pd.Series, pd.DataFrame]:
        """Return the outcome and the design matrix of the complete rows, indexed by row number."""
        outcome_factor, terms = _parse_formula(formula)
        factors = {
            factor.expr: factor for term in terms for factor in term.factors if not _is_literal(factor)
        }
        outcome = self._evaluate_factor(outcome_factor)
        if outcome.dtype == "category":
            if len(levels := outcome.cat.categories) != 2:
                raise TsgenError(
                    f"--analysis: the outcome {outcome.name} has {len(levels)} labels, and must be numeric or "
                    f"binary. Select one label, as in I({outcome.name} == 'label')."
                )
            outcome = outcome.cat.codes.where(outcome.notna()).rename(f"{outcome.name} = {levels[1]}") * 1.0
        frame = pd.DataFrame({text: self._evaluate_factor(f) for text, f in factors.items()}, outcome.index)
        level_counts = {text: len(x.cat.categories) for text, x in frame.items() if x.dtype == "category"}
        count = sum(math.prod(level_counts.get(f.expr, 1) for f in term.factors) for term in terms)
        if count > MAX_COEFFICIENTS:
            raise TsgenError(
                f"--analysis: '{formula}' has about {count:,} coefficients, and the limit is {MAX_COEFFICIENTS}. "
                "Remove the terms with the most labels."
            )
        lookup_terms = [
            Term(f if _is_literal(f) else Factor(f.expr, eval_method="lookup") for f in term.factors)
            for term in terms
        ]
        frame = frame[outcome.notna()].dropna()
        design = SimpleFormula(lookup_terms).get_model_matrix(frame)
        return outcome[frame.index], pd.DataFrame(np.asarray(design, float), frame.index, design.columns)

    def _evaluate_factor(self, factor: Factor) -> pd.Series:
        text = factor.expr
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            values = self.read_column(text)
        else:
            source = re.sub("`([^`]*)`", lambda match: f"Q({match[1]!r})", text)
            try:
                with np.errstate(all="ignore"):
                    values = self._evaluate_node(ast.parse(source.strip(), mode="eval").body)
            except TypeError, SyntaxError:
                values = None
        if not isinstance(values, pd.Series):
            raise TsgenError(
                f"--analysis: cannot compute {text}. A term is a column, C(column), C(column, Treatment('label')), "
                f"or arithmetic and comparisons of columns within I() or {', '.join(FUNCTIONS)}."
            )
        if values.dtype.kind == "f":
            return values.where(np.isfinite(values)).rename(text)
        return (values if values.dtype == "category" else self._make_categorical(values)).rename(text)

    def _evaluate_node(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() | str() as value):
                return value
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return self.read_column(name)
            case ast.Call(ast.Name("I"), [argument], []):
                return self._evaluate_node(argument)
            case ast.Call(ast.Name("C"), [argument], []):
                return self._make_categorical(self._evaluate_node(argument))
            case ast.Call(ast.Name("C"), [argument, ast.Call(ast.Name("Treatment"), given, named)], []) if (
                len(references := [*given, *(keyword.value for keyword in named)]) == 1
            ):
                return self._make_categorical(*map(self._evaluate_node, (argument, *references)))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [x], []) if name in FUNCTIONS:
                return FUNCTIONS[name](self._evaluate_node(x))
            case ast.UnaryOp(operator, x) if type(operator) in OPERATORS:
                return OPERATORS[type(operator)](self._evaluate_node(x))
            case ast.BinOp(x, operator, y) | ast.Compare(x, [operator], [y]) if type(operator) in OPERATORS:
                left, right = self._evaluate_node(x), self._evaluate_node(y)
                # NumPy compares NaN as False, but a missing operand must give a missing result.
                is_known = np.logical_and(pd.notna(left), pd.notna(right))
                return OPERATORS[type(operator)](left, right) * np.where(is_known, 1.0, np.nan)
        raise SyntaxError

    def _make_categorical(self, values: Any, reference: object = None) -> pd.Series:
        """Use the real labels, with `reference` or else the first in sort order as the baseline."""
        if not isinstance(values, pd.Series):
            raise TypeError
        levels = sorted(values[: self.real_row_count].dropna().unique().tolist())
        if reference is not None and reference not in levels:
            raise TsgenError(f"--analysis: the real column {values.name} has no label {reference!r}.")
        levels.sort(key=lambda level: level != reference)
        names = [f"{level:.15g}" if isinstance(level, float) else level for level in levels]
        return pd.Series(pd.Categorical.from_codes(pd.Index(levels).get_indexer(values), names))


def find_column_names(formula: str) -> Iterator[str]:
    """Yield the words of `formula` that may name a column."""
    outcome, terms = _parse_formula(formula)
    for factor in (outcome, *(factor for term in terms for factor in term.factors)):
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            yield factor.expr
        else:
            yield from (
                "".join(groups)
                for groups in re.findall(r"`([^`]*)`|'[^']*'|\"[^\"]*\"|(\w+)(?![\w(])", factor.expr)
            )


def _parse_formula(formula: str) -> tuple[Factor, list[Term]]:
    try:
        parsed = Formula(formula)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise TsgenError(f"--analysis: cannot parse '{formula}': {reason}. {EXAMPLE}") from error
    match getattr(parsed, "lhs", None), getattr(parsed, "rhs", None):
        case SimpleFormula() as left, SimpleFormula() as right if len(right):
            if len(factors := [factor for term in left for factor in term.factors]) == 1:
                return factors[0], list(right)
    raise TsgenError(f"--analysis: '{formula}' is not a regression formula. {EXAMPLE}")


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL

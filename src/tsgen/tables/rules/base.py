"""The base class of rules, and helpers for detecting them."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.table import CodecComponent
from tsgen.tables.value_store import ValueStore

MAX_VIOLATION_RATE = 0.01  # fraction of rows that may violate a rule
FALSE_POSITIVE_RATE = 0.002  # per rule type, the probability of finding one in a table that has none


class Rule(CodecComponent, frozen=True):
    kind: str
    declared: bool = False
    has_exceptions: bool = False  # a few rows of the fitted table violate it

    spans_rows: ClassVar[bool] = False  # a row's violation may be repaired in another row

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        """Return the statistically significant rules that the rows satisfy and `existing` does not cover."""
        raise NotImplementedError

    @property
    def column_names(self) -> list[str]:
        """The names of the columns that it constrains."""
        raise NotImplementedError

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        """Return masks of the rows that the rule applies to, and of the rows that violate it."""
        raise NotImplementedError

    def is_satisfied(self, store: ValueStore, tolerance: float = MAX_VIOLATION_RATE) -> bool:
        applicable, violated = self.check(store)
        return bool(violated.sum() <= tolerance * applicable.sum())

    def deduce_values(self, store: ValueStore, rows: Array) -> None:
        """In the `rows` mask, write the missing values that the known values determine."""

    def find_inapplicable(self, store: ValueStore) -> dict[str, Array]:
        """Return, by column, a mask of the cells that do not apply."""
        return {}

    def adjust_estimates(self, store: ValueStore, rows: Array) -> None:
        """In the `rows` mask, change a model's output once, before the rule is first enforced."""

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Repair the `violated` rows by a minimal change of free cells.

        `allow_boundary` permits a value to equal its bound.
        """
        raise NotImplementedError

    def get_limits(self, name: str, known: ValueStore) -> tuple[Array | float, Array | float]:
        """Return the lower and upper limit of column `name` given the `known` cells; NaN for no limit."""
        return np.nan, np.nan

    def get_deduction_error(self, name: str, store: ValueStore) -> Array | float:
        """Return the maximum error of the deduced values of column `name`."""
        return 0.0

    def format_description(self, columns: Mapping[str, Column]) -> str:
        """Return a sentence for messages."""
        return self.format_statement(columns)

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        raise NotImplementedError

    def format_text(self, columns: Mapping[str, Column]) -> str:
        """Return the text that `parse_rules` parses back to this rule."""
        return self.format_statement(columns) + ", with exceptions" * self.has_exceptions


def compute_min_evidence(test_count: float) -> float:
    """Return -log of the Bonferroni-corrected significance level for `test_count` tests."""
    return float(np.log(max(test_count, 1) / FALSE_POSITIVE_RATE))


def compute_fisher_evidence(count: Array, other_count: Array, other_fraction: Array) -> Array:
    """Return -log p that all of `count` observations match, if `other_fraction` of `other_count` others do."""
    match_count = other_fraction * other_count
    return (
        gammaln(other_count + count + 1)
        - gammaln(other_count + 1)
        - gammaln(match_count + count + 1)
        + gammaln(match_count + 1)
    )


def get_rule_columns(store: ValueStore) -> list[Column]:
    return [column for column in store.columns.values() if column.has_values and column.in_rules]


def sample_row_blocks(store: ValueStore, count: int, block_size: int = 50) -> Array:
    """Return about `count` row indices, in evenly spaced blocks of `block_size` consecutive rows."""
    row_count = len(store.rows)
    if row_count <= count:
        return np.arange(row_count)
    block_starts = np.linspace(0, row_count - block_size, count // block_size).astype(int)
    return (block_starts[:, None] + np.arange(block_size)).ravel()


def mark_run_starts(*arrays: Array) -> Array:
    """Mask the rows where any of `arrays` changes. Each run counts as one observation."""
    return np.r_[True, np.any([array[1:] != array[:-1] for array in arrays], 0)][: len(arrays[0])]

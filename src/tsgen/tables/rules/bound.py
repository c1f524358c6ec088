"""A static column bounds the time, e.g. no visit after the date of death or before enrollment."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.rules.base import MAX_VIOLATION_RATE, Rule, compute_min_evidence, get_rule_columns
from tsgen.tables.rules.syntax import quote
from tsgen.tables.value_store import ValueStore


class TimeBoundRule(Rule, frozen=True):
    kind: Literal["bound"] = "bound"
    time: str
    column: str
    side: Literal[1, -1]  # 1 where the column is the latest time, -1 where it is the earliest

    @classmethod
    def find(cls, store: ValueStore, existing: Sequence[Rule]) -> list[Self]:
        scale = "number" if store.rows.wall_clock is None else "date"
        names = [c.name for c in get_rule_columns(store) if c.static and c.scale == scale]
        rules = (
            [cls(time=store.time, column=name, side=side) for name in names for side in (1, -1)]
            if store.time
            else []
        )
        return [rule for rule in rules if rule._is_significant(store, compute_min_evidence(len(rules)))]

    def _is_significant(self, store: ValueStore, min_evidence: float) -> bool:
        """Return whether many series would exceed their bounds if the bounds were randomly permuted."""
        bounds = store.rows.per_series(self.side * store[self.column])
        ends = store.rows.per_series(self._get_signed_times(store))
        bounds, ends = bounds[np.isfinite(bounds + ends)], ends[np.isfinite(bounds + ends)]
        violation_count = (ends > bounds).sum()
        expected_violations = np.sort(bounds).searchsorted(ends).sum() / max(len(bounds), 1)
        return bool(
            violation_count <= MAX_VIOLATION_RATE * len(bounds)
            and expected_violations >= min_evidence + 10 * violation_count
        )

    def _get_signed_times(self, store: ValueStore) -> Array:
        times = store.get_comparable_times(store.columns[self.column].resolution)
        return np.where(store.rows.has_time, self.side * times, np.nan)

    @property
    def column_names(self) -> list[str]:
        return [self.time, self.column]

    def check(self, store: ValueStore) -> tuple[Array, Array]:
        return np.isfinite(store[self.column]), self._get_signed_times(store) > self.side * store[
            self.column
        ] + 1e-9

    def enforce(self, store: ValueStore, violated: Array, allow_boundary: bool) -> None:
        """Truncate a sampled series at its bound. If rows must stay, reflect the bound about the end time."""
        rows, column = store.rows, store.columns[self.column]
        if (
            store.may_shorten
            and self.side == 1
            and (late := violated & ~violated[rows.first_rows][rows.series_index]).any()
        ):
            store.keep_rows(~late)
            return
        moved = rows.per_series(violated * 1.0)[rows.series_index].astype(bool) & store.get_mutable_mask(
            self.column
        )
        ends = rows.per_series(self._get_signed_times(store))[rows.series_index][moved]
        bounds = self.side * store[self.column][moved]
        store[self.column][moved] = column.conform_values(
            self.side * (ends + np.maximum(ends - bounds, column.resolution))
        )

    def format_statement(self, columns: Mapping[str, Column]) -> str:
        return f"{quote(self.time)} {'<=' if self.side == 1 else '>='} {quote(self.column)}"

    def format_description(self, columns: Mapping[str, Column]) -> str:
        return f"{self.time} is never {'after' if self.side == 1 else 'before'} {self.column}"

"""The input of the checks: a table as NumPy arrays, with rows sorted by series and time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from tsgen.data.ragged import RaggedLayout
from tsgen.data.series import Array

MANY_SERIES_THRESHOLD = 8  # with fewer series, the sampling units are time blocks instead of series


@dataclass(frozen=True)
class Variable:
    """A column, or a derived quantity such as the time between rows."""

    name: str
    kind: Literal["number", "date", "label"] = "number"  # a date is in days since 1970
    static: bool = False
    levels: tuple[str, ...] = ()  # of a label; the code len(levels) stands for all other labels
    unit: str = ""
    source: str = ""  # of a summary, the column that it summarizes
    is_count: bool = False  # whether a summary is 0 for a subject without rows, instead of missing
    table: str = ""  # of a summary of linked tables, which is related only to those of the other tables

    @property
    def column(self) -> str:
        return self.source or self.name

    def format_value(self, value: float) -> str:
        if self.kind == "date":
            return str(np.datetime64(int(value), "D"))
        digits = f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"
        return f"{digits.replace(',', '') if abs(value) < 1e4 else digits} {self.unit}".strip()


POSITION_TIME = Variable("row")  # of a table without a time


@dataclass(frozen=True)
class RuleViolations:
    """Row masks of where a rule of the real table applies, and where it is violated."""

    rule: str
    columns: tuple[str, ...]
    declared: bool
    checked: Array
    violated: Array


@dataclass(frozen=True)
class TableArrays(RaggedLayout):
    name: str
    offsets: Array
    times: Array  # days since 1970 if the rows are dated
    values: dict[str, Array]  # NaN for a missing value or a sentinel
    filled: dict[str, Array]  # mask of the non-empty cells, also for the columns that have no `values`
    sentinels: dict[str, dict[float, Array]]  # row indices by column and missing-value code
    identities: dict[str, Array]  # a hash of each potentially identifying cell, or 0
    rules: list[RuleViolations]
    ids: Array = field(repr=False)  # one per series
    line_numbers: Array  # the first line of each series in the source table
    eventless_count: int = 0  # of the subjects that are no series, because they have no row with a time
    # Of a linked table, for each series: its row in the table of subjects or -1, and its rows in the source table.
    subject_indices: Array = field(default_factory=lambda: np.empty(0, int))
    source_lengths: Array | None = None

    def __len__(self) -> int:
        return len(self.times)

    @property
    def row_counts(self) -> Array:
        return self.lengths if self.source_lengths is None else self.source_lengths

    @property
    def spans(self) -> Array:
        return self.times[self.last_rows] - self.times[self.first_rows]

    @cached_property
    def remaining_lengths(self) -> Array:
        """For each row, the number of rows from it to the end of its series."""
        return (self.lengths.repeat(self.lengths) - self.row_positions).astype(np.int32)

    @cached_property
    def value_samples(self) -> dict[str, Array]:
        return {name: sample_finite_values(values) for name, values in self.values.items()}

    @cached_property
    def scales(self) -> dict[str, tuple[float, float]]:
        """Each column's winsorized mean and standard deviation."""
        samples = self.value_samples
        winsorized = {name: x.clip(*np.quantile(x, [0.002, 0.998])) for name, x in samples.items() if len(x)}
        return {name: (x.mean(), x.std() or samples[name].std() or 1) for name, x in winsorized.items()}

    def shift_rows(self, values: Array, lag: int = 1) -> Array:
        """Return the value `lag` rows earlier in the same series, or NaN."""
        return np.where(self.row_positions >= lag, np.roll(values, lag), np.nan)

    def diff_rows(self, values: Array) -> Array:
        # Round to float32, so that 0.3 - 0.2 equals 0.2 - 0.1.
        return (values - self.shift_rows(values)).astype(np.float32)

    def assign_to_first_rows(self, per_series: Array) -> Array:
        """Put each series' value in its first row and NaN elsewhere, so that all series have equal weight."""
        values = np.full(len(self), np.nan)
        values[self.first_rows] = per_series
        return values

    def index_by_subject(self, per_series: Array, subject_count: int, default: float = np.nan) -> Array:
        values = np.full(subject_count + 1, default, float)
        values[self.subject_indices] = per_series
        return values[:-1]

    def get_subject_values(self, per_subject: Array) -> Array:
        """Return for each row its subject's value, or NaN if the subject is unknown."""
        return np.r_[per_subject, np.nan][self.subject_indices][self.series_index]

    def compute_series_means(self, values: Array) -> Array:
        finite = np.isfinite(values)
        counts = np.add.reduceat(finite, self.first_rows, dtype=float)
        sums = np.add.reduceat(np.where(finite, values, 0), self.first_rows, dtype=float)
        return sums / np.where(counts > 0, counts, np.nan)

    def assign_time_blocks(self, count: int) -> Array:
        """Return each row's index among `count` time blocks of about equal row count."""
        return np.quantile(sample_finite_values(self.times), np.arange(1, count) / count).searchsorted(
            self.times
        )


def sample_finite_values(values: Array, max_count: int = 100_000) -> Array:
    """Return the finite values, or a random sample of `max_count` if there are more."""
    finite = values[np.isfinite(values)]
    return (
        finite
        if len(finite) <= max_count
        else finite[np.random.default_rng(0).integers(len(finite), size=max_count)]
    )


def compute_mode(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])

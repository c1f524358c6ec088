"""Groupings of a table's rows by candidate id columns, and their statistics."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import CellParser, is_numeric, is_text
from tsgen.tables.key_inference import has_fractions

type ColumnNames = tuple[str, ...]

SAMPLE_GROUPS, SAMPLE_ROWS = 400, 4000
MIN_EXPECTED_CHANGES = 5  # that a column must lack to count as constant within groups


@dataclass
class Groupings:
    """Compares groupings of the rows that have a time."""

    parser: CellParser
    names: list[str]
    times: pd.Series
    _groups: dict[ColumnNames, Array] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Array:
        return np.flatnonzero(self.times.notna())

    @cached_property
    def time_ranks(self) -> Array:
        return pd.factorize(self.times.iloc[self.rows], sort=True)[0]

    @cached_property
    def max_rows_per_time(self) -> int:
        return int(np.bincount(self.time_ranks).max())

    def get_groups(self, ids: ColumnNames) -> Array:
        """Return each row's group index under `ids`, numbered by first occurrence."""
        if ids in self._groups:
            return self._groups[ids]
        if len(ids) == 1:
            return self._groups.setdefault(ids, factorize_column(self.parser.table.frame[ids[0]])[self.rows])
        return combine_codes(self.get_groups(ids[:-1]), self.get_groups(ids[-1:]))

    def compute_duplicate_rate(self, ids: ColumnNames) -> float:
        if self.max_rows_per_time == 1:
            return 0.0
        ids += (variable,) if (variable := self.parser.options.variable) else ()
        keys = combine_codes(self.time_ranks, self.get_groups(ids)) if ids else self.time_ranks
        return float(1 - (keys.max() + 1) / len(keys))

    def find_static_columns(self, ids: ColumnNames) -> set[str]:
        """Return the other columns that are constant within the groups of `ids`, beyond chance."""
        sample = self.sample_rows(ids)
        is_static = mark_static_columns(self.encode_columns(sample), self.get_groups(ids)[sample])
        return {self.names[index] for index in np.flatnonzero(is_static)} - {*ids}

    def sample_rows(self, ids: ColumnNames) -> Array:
        groups = self.get_groups(ids)
        sample = np.flatnonzero(groups % (groups.max() // SAMPLE_GROUPS + 1) == 0)
        if len(sample) <= SAMPLE_ROWS:
            return sample
        return np.sort(np.random.default_rng(0).choice(sample, SAMPLE_ROWS, replace=False))

    def encode_columns(self, sample: Array) -> Array:
        """Return label codes of shape (sample, names), with NaN for missing cells."""
        frame, columns = self.parser.table.frame[self.names].iloc[self.rows[sample]], []
        for _, column in frame.items():
            if is_text(column.dtype) and has_fractions(column):  # much faster than parsing the labels
                codes = np.where(column.str.contains(r"\d", na=False), pd.factorize(column)[0], -1)
            else:
                codes = pd.factorize(column if is_numeric(column) else self.parser.to_labels(column))[0]
            columns.append(np.where(codes < 0, np.nan, codes))
        return np.stack(columns, 1)


def factorize_column(column: pd.Series) -> Array:
    return pd.factorize(column.map(str) if column.dtype == object else column, use_na_sentinel=False)[0]


def combine_codes(first: Array, second: Array) -> Array:
    return pd.factorize(first * (second.max() + 1) + second)[0]


def is_contiguous(groups: Array) -> bool:
    return bool((np.diff(groups) >= 0).all())


def mark_static_columns(codes: Array, groups: Array) -> Array:
    """Mask the columns of `codes` that change within far fewer `groups` than their shuffled values would."""
    order = np.argsort(groups, kind="stable")
    starts, codes = np.flatnonzero(np.diff(groups[order], prepend=-1)), codes[order]
    repeat_counts = (np.add.reduceat(np.isfinite(codes), starts, dtype=int) - 1).clip(min=0)
    varying_counts = (np.fmax.reduceat(codes, starts) > np.fmin.reduceat(codes, starts)).sum(0)
    label_counts = (np.bincount(column[np.isfinite(column)].astype(int)) for column in codes.T)
    match_probabilities = np.array([counts @ counts / max(counts.sum(), 1) ** 2 for counts in label_counts])
    expected_varying_counts = (1 - match_probabilities**repeat_counts).sum(0)
    expected_changes = repeat_counts.sum(0) * (1 - match_probabilities)
    return (varying_counts <= 0.02 * expected_varying_counts) & (expected_changes >= MIN_EXPECTED_CHANGES)

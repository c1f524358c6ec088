"""Inference of the id columns: the grouping within which times are unique and the most columns are constant."""

import re
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import CellParser, subsample_column, to_text
from tsgen.tables.groupings import (
    SAMPLE_ROWS,
    ColumnNames,
    Groupings,
    combine_codes,
    factorize_column,
    is_contiguous,
    mark_static_columns,
)
from tsgen.tables.key_inference import (
    ID_NAME_PATTERN,
    SEQUENCE_NAME_PATTERN,
    TIME_NAME_PATTERN,
    get_candidate_columns,
    has_fractions,
    make_ambiguity_error,
    matches_name,
)

LONG_FORMAT_NAME_PATTERN = re.compile(
    r"variable|parameter|metric|measure(ment)?|indicator|name|key|tag|value|valuenum"
)
AMBIGUOUS_ID_NAMES = "unit", "sensor", "site"
PERSON_NAMES = "person", "participant", "individual", "respondent", "customer", "client", "member"
# A duplicate timestamp rate of at least this value indicates several series, not errors in one.
DUPLICATE_TIME_THRESHOLD = 0.3
MAX_ID_CANDIDATES = 8
MIN_BLOCKS = 3


def infer_id_columns(parser: CellParser, times: pd.Series) -> list[str]:
    options, index = parser.options, parser.table.format.index
    names = [name for name in get_candidate_columns(parser) if name not in options.time]
    if levels := [name for name in index if name in names and len(index) > 1]:
        return levels
    search = IdSearch(parser, names, times)
    ids = search.select_best(search.find_candidates())
    if not options.variable and any(matches_name(LONG_FORMAT_NAME_PATTERN, name) for name in names):
        return [] if len(ids) > 1 else list(ids)  # the table may be in long format, which the caller reports
    return list(search.refine_id(ids) if ids else ids)


class IdSearch(Groupings):
    @cached_property
    def named_ids(self) -> list[str]:
        return [name for name in self.names if matches_name(ID_NAME_PATTERN, name)]

    def find_candidates(self) -> list[ColumnNames]:
        """Return the simplest groupings within which the times are unique."""
        named: list[ColumnNames] = [(name,) for name in self.named_ids if self._forms_groups(name)]
        if self.compute_duplicate_rate(()) < DUPLICATE_TIME_THRESHOLD:
            return self._find_candidates_without_duplicates(named)
        if unique := [
            ids for ids in named if self.compute_duplicate_rate(ids) < DUPLICATE_TIME_THRESHOLD / 3
        ]:
            return unique
        pool = [name for name in self.names if self._may_be_id(name)]
        if not (best := self._search_combinations(pool)):
            return []
        # A static measurement, such as an age, may happen to separate the series of a composite id.
        if len(best) == 1 and not self._is_numbering(best[0]):
            composite = self._search_combinations(
                [name for name in pool if self._is_numbering(name)], min_size=2
            )
            cell_count = np.prod([self.get_groups((name,)).max() + 1.0 for name in composite])
            if (
                composite
                and cell_count <= 4 * (self.get_groups(best).max() + 1)
                and best[0] in self.find_static_columns(composite)
            ):
                best = composite
        # A named id with repeated times may still explain more static columns.
        for ids in named:
            if self.find_static_columns(ids) - {*best} - self.find_static_columns(best):
                raise make_ambiguity_error("id", [list(best), list(ids)], self.parser)
        return [best]

    def _find_candidates_without_duplicates(self, named: list[ColumnNames]) -> list[ColumnNames]:
        """Unique times are no evidence for an id, so it needs a clear name, or else contiguous or static rows."""
        named = [
            ids
            for ids in named
            if ids[0].strip().lower() not in AMBIGUOUS_ID_NAMES or is_contiguous(self.get_groups(ids))
        ]
        return named or [
            (name,)
            for name in self.names
            if (
                name.strip().lower() in PERSON_NAMES
                and self._forms_groups(name)
                and self.find_static_columns((name,))
            )
            or self._forms_blocks(name)
        ]

    def _search_combinations(self, pool: list[str], min_size: int = 1) -> ColumnNames:
        """Return the best of the smallest combinations of `pool` within which the times are unique."""
        for size in range(min_size, 4):
            subset = (
                pool if size == 1 else sorted(pool, key=lambda n: n not in self.named_ids)[:MAX_ID_CANDIDATES]
            )
            max_rate = DUPLICATE_TIME_THRESHOLD / (3 if size == 1 else 30)
            groupings = (tuple(sorted(ids, key=self.names.index)) for ids in combinations(subset, size))
            if unique := [ids for ids in groupings if self.compute_duplicate_rate(ids) < max_rate]:
                return self.select_best(unique)
        return ()

    def _is_numbering(self, name: str) -> bool:
        """Whether column `name` holds labels or nearly consecutive numbers, unlike a measurement."""
        values = self.parser.try_parse_numbers(self.parser.table.frame[name].drop_duplicates())[0]
        return name in self.named_ids or not np.ptp(values) > 2 * len(values)

    def select_best(self, candidates: list[ColumnNames]) -> ColumnNames:
        """Return the candidate with the most static columns. Raise if a different grouping fits equally well."""
        if len(candidates) < 2:
            return next(iter(candidates), ())
        scores = {
            ids: (
                len(self.find_static_columns(ids) - {*self.named_ids}),
                not self.compute_duplicate_rate(ids),
            )
            for ids in candidates
        }
        best = [ids for ids in candidates if scores[ids] == max(scores.values())]
        # Columns that induce the same partition, such as a code and a name, are equivalent.
        partitions = [pd.factorize(self.get_groups(ids))[0] for ids in best]
        if any((partition != partitions[0]).any() for partition in partitions[1:]):
            raise make_ambiguity_error("id", [list(ids) for ids in best[:4]], self.parser)
        return min(
            best, key=lambda ids: len(ids) > 1 and np.prod([self.get_groups((n,)).max() + 1 for n in ids])
        )

    def refine_id(self, ids: ColumnNames) -> ColumnNames:
        """Add a column, such as a centre, if `ids` alone merges series that differ in their static columns."""
        if not self.parser.options.time and is_contiguous(self.get_groups(ids)):
            return ids
        if all(name in ids or has_fractions(self.parser.table.frame[name]) for name in self.names):
            return ids
        sample = self.sample_rows(ids)
        groups, codes = self.get_groups(ids)[sample], self.encode_columns(sample)
        static = mark_static_columns(codes, groups)
        static_count = sum(self.names[index] not in ids for index in np.flatnonzero(static))
        may_split = (
            ~static & np.isfinite(codes).all(0) & (codes.max(0) > 0) & (codes.max(0) < len(sample) / 4)
        )
        change_counts = np.where(may_split, (np.diff(codes, axis=0) != 0).sum(0), np.inf)
        gains = {}
        for index in np.argsort(change_counts, kind="stable")[: min(MAX_ID_CANDIDATES, may_split.sum())]:
            labels = codes[:, index].astype(int)
            subgroups = combine_codes(groups, labels)
            gained = mark_static_columns(codes, subgroups) & ~static & ~mark_static_columns(codes, labels)
            if (
                gained.sum() > static_count
                and self._are_concurrent(groups, subgroups, sample)
                and self._may_be_id(self.names[index])
            ):
                gains[tuple(sorted((*ids, self.names[index]), key=self.names.index))] = gained.sum()
        # A static column, such as an age, separates the series too, but has more levels than a centre.
        return min(
            gains,
            key=lambda refined: (-gains[refined], sum(self.get_groups((n,)).max() for n in refined)),
            default=ids,
        )

    def _are_concurrent(self, groups: Array, subgroups: Array, sample: Array) -> bool:
        """Whether the subgroups of a group overlap in time, unlike the successive phases of one series."""
        if not self.parser.options.time:
            return is_contiguous(subgroups)
        spans = pd.DataFrame({"group": groups, "time": self.time_ranks[sample]}).groupby(subgroups)
        spans = spans.agg(group=("group", "first"), first=("time", "min"), last=("time", "max"))
        spans = spans.sort_values(["group", "first"])
        previous_ends = spans.groupby("group")["last"].shift().dropna()
        return bool((spans["first"][previous_ends.index] <= previous_ends).mean() >= 0.1)

    def _forms_groups(self, name: str) -> bool:
        groups = self.get_groups((name,))
        example_rows = np.zeros(groups.max() + 1, int)
        example_rows[groups] = self.rows
        is_named = (to_text(self.parser.table.frame[name].iloc[example_rows]) != "").to_numpy(bool)
        sizes = np.bincount(groups, minlength=len(is_named))[is_named]
        return bool(sizes.sum() > 0.95 * len(groups) and sizes.max() > 1)

    def _may_be_id(self, name: str) -> bool:
        values, unparsable = self.parser.try_parse_numbers(subsample_column(self.parser.table.frame[name]))
        if (values % 1 > 0).any():
            return False
        groups = self.get_groups((name,))
        # A measurement also distinguishes rows with equal times, but is neither contiguous nor crossed with time.
        is_key = (
            unparsable.any()
            or name in self.named_ids
            or is_contiguous(groups)
            or groups.max() < 1.5 * self.max_rows_per_time
        )
        return bool(is_key and groups.max() < len(self.times) / 2 and self._forms_groups(name))

    def _forms_blocks(self, name: str) -> bool:
        """Whether column `name` divides the table into blocks of rows, and the time restarts in each.

        Without a time, another column must repeat the same sequence of three or more values in each block.
        """
        if matches_name(TIME_NAME_PATTERN, name) or matches_name(SEQUENCE_NAME_PATTERN, name):
            return False
        head = factorize_column(self.parser.table.frame[name].head(SAMPLE_ROWS))
        if not is_contiguous(head) or head.max() >= len(head) / 2:
            return False
        groups = self.get_groups((name,))
        if groups.max() + 1 < MIN_BLOCKS or not is_contiguous(groups) or not self._may_be_id(name):
            return False
        is_boundary = np.diff(groups) > 0
        if self.parser.options.time:
            goes_back = np.diff(self.time_ranks) < 0
            return bool(goes_back[is_boundary].mean() > 0.6 and goes_back[~is_boundary].mean() < 0.02)
        sample = np.arange(min(len(groups), SAMPLE_ROWS))
        positions = sample - np.r_[0, np.flatnonzero(is_boundary) + 1][groups[sample]]
        codes = self.encode_columns(sample)
        is_sequence = mark_static_columns(codes, positions) & (
            np.fmax.reduce(codes) >= max(2, positions.max() / 2)
        )
        return bool(is_sequence.any())

"""Membership inference: whether the synthetic table is closer to the training series than to a holdout."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks import window_search
from tsgen.evaluation.table_checks.chart_data import Chart, make_distribution_chart
from tsgen.evaluation.table_checks.distance_ratio import assign_row_groups
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding
from tsgen.evaluation.table_checks.subsampling import make_low_discrepancy_mask
from tsgen.evaluation.table_checks.table_arrays import MANY_SERIES_THRESHOLD, TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.window_search import (
    NearestWindowSearch,
    Subsequences,
    find_sliding_starts,
    find_tiling_starts,
)

INTERVAL_Z, FINDING_Z = 1.96, 3.0  # z-scores of the reported intervals and of a finding
MIN_LEAK_AUC = 0.6
MAX_QUERIES = 20_000


@dataclass(frozen=True)
class Proportion:
    value: float
    count: float  # effective sample size

    def compute_interval(self, z: float = INTERVAL_Z) -> tuple[float, float]:
        """Return the Wilson score interval."""
        center = (self.value * self.count + z**2 / 2) / (self.count + z**2)
        half_width = z * np.sqrt(self.value * (1 - self.value) * self.count + z**2 / 4) / (self.count + z**2)
        return float(max(center - half_width, 0)), float(min(center + half_width, 1))

    def __str__(self) -> str:
        return "{:.2f}, 95% interval {:.2f} to {:.2f}".format(self.value, *self.compute_interval())


@dataclass(frozen=True)
class MembershipResult:
    auc: Proportion
    closer_to_training: Proportion
    chart: Chart

    @property
    def is_significant(self) -> bool:
        return self.auc.value > MIN_LEAK_AUC and self.auc.compute_interval(FINDING_Z)[0] > 0.5

    def to_finding(self, columns: tuple[str, ...]) -> Finding:
        text = f"the synthetic series lie nearer to the training series than to unseen ones (AUC {self.auc})"
        return Finding(
            "membership", columns, text, EffectSize(0.5, self.auc.value, NOTABLE_EFFECT), self.chart
        )

    def __str__(self) -> str:
        modal_verb = (
            "can" if self.is_significant else "may" if self.auc.value > MIN_LEAK_AUC else "can hardly"
        )
        return (
            f"an attacker {modal_verb} tell who was in the real table (AUC {self.auc}). "
            f"The share of synthetic series closer to training than to the holdout is {self.closer_to_training}."
        )


def measure_membership(
    tables: TablePair, holdout: TableArrays, max_length: int | None, seed: int
) -> MembershipResult:
    arrays, rng = (*tables.arrays, holdout), np.random.default_rng(seed)
    columns = [v for v in tables.compared_variables if np.isfinite(holdout.values[v.name]).any()]
    if not columns:
        raise TsgenError(f"{holdout.name} has no values in the columns that are compared.")
    members, synthetic, nonmembers = (
        (p, window_search.standardize_columns(p, tables.real, columns)) for p in arrays
    )
    max_common_length = min(table.lengths.max() for table in arrays)
    lengths = [
        length for length in window_search.get_window_lengths(max_length) if length <= max_common_length
    ]

    # Rank within each window length, because longer windows have larger distances.
    distances = pd.concat(
        [
            _compute_series_distances(subset, synthetic, lengths).assign(member=subset is members)
            for subset in (members, nonmembers)
        ]
    )
    by_length = distances.groupby("length")["distance"]
    ranks = ((by_length.rank() - 0.5) / by_length.transform("size")).to_numpy()
    is_member = distances["member"].to_numpy()
    member_count, nonmember_count = int(is_member.sum()), int((~is_member).sum())
    auc = (pd.Series(-ranks).rank()[is_member].sum() - member_count * (member_count + 1) / 2) / (
        member_count * nonmember_count
    )

    # Use the same number of groups from both tables: the larger would otherwise be closer.
    group_count = min(assign_row_groups(subset[0]).max() + 1 for subset in (members, nonmembers))
    member_distances, nonmember_distances = (
        _compute_series_distances(
            synthetic, subset, lengths, rng.permutation(assign_row_groups(subset[0]).max() + 1) < group_count
        )["distance"]
        for subset in (members, nonmembers)
    )
    closer = (np.sign(nonmember_distances - member_distances).dropna() + 1) / 2
    chart = make_distribution_chart(
        Variable("rank of the distance to the synthetic table"), (ranks[~is_member], ranks[is_member])
    )
    return MembershipResult(
        # Without a leak, the variance of an AUC is (m + n + 1) / 12mn.
        Proportion(float(auc), 3 * member_count * nonmember_count / (member_count + nonmember_count + 1)),
        # The effective sample size includes the sampling error of the real series.
        Proportion(
            float(closer.mean()) if len(closer) else 0.5, 1 / (1 / max(len(closer), 1) + 1 / group_count)
        ),
        chart.with_names("holdout", "training"),
    )


def _compute_series_distances(
    queries: tuple[TableArrays, Array],
    references: tuple[TableArrays, Array],
    lengths: list[int],
    group_mask: Array | None = None,
) -> pd.DataFrame:
    """Return each row group's mean nearest-neighbor distance and window length."""
    (table, points), (reference_table, reference_points), parts = queries, references, []
    row_window_lengths = window_search.get_longest_window_lengths(table, lengths)
    groups = assign_row_groups(table)
    fraction = MAX_QUERIES / max(len(table) / row_window_lengths.mean(), 1)
    for length in np.unique(row_window_lengths):
        starts, candidates = find_tiling_starts(table, length), find_sliding_starts(reference_table, length)
        sampling_keys = (
            groups[starts]
            if table.series_count >= MAX_QUERIES / MANY_SERIES_THRESHOLD
            else table.row_positions[starts]
        )
        starts = starts[
            (row_window_lengths[starts] == length) & make_low_discrepancy_mask(sampling_keys, fraction)
        ]
        candidates = (
            candidates
            if group_mask is None
            else candidates[group_mask[assign_row_groups(reference_table)[candidates]]]
        )
        distances = np.full(len(starts), np.nan)
        if len(candidates):
            windows = Subsequences(reference_points, candidates, length)
            search = NearestWindowSearch(windows, window_search.compute_principal_axes(windows))
            distances = search.find_nearest(Subsequences(points, starts, length))[0]
        parts.append(pd.DataFrame({"distance": distances, "length": length}, groups[starts]))
    return pd.concat(parts).groupby(level=0).agg({"distance": "mean", "length": "max"})

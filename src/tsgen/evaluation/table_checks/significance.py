"""Sampling error of the difference between two tables.

Rows are dependent, so they are clustered by series or by time block. A statistic is a function of sums over
clusters, and its standard error comes from the leave-one-cluster-out jackknife.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.table_arrays import MANY_SERIES_THRESHOLD, TableArrays

MAX_BLOCKS, MIN_BLOCK_ROWS = 32, 6
LONG_SERIES_ROWS = 200  # from this length on, series also share time-specific effects
MAX_AUTOCORRELATION = 0.8

ArrayPair = tuple[Array, Array]  # one value for each real row, and one for each synthetic row
Statistic = Callable[[Array], Array]  # of sums stacked on axis 0; sums[0] is the row count


@dataclass(frozen=True)
class JackknifeClusters:
    labels: ArrayPair
    is_temporal: bool = False  # whether adjacent clusters are autocorrelated
    is_paired: bool = False  # whether a label is the same block of time in both tables

    def compute_standard_error(
        self, statistic: Statistic, terms: Sequence[Sequence[Array]]
    ) -> tuple[float, float]:
        """Return the standard error of the difference between the tables, and its degrees of freedom."""
        size = max(labels.max() for labels in self.labels) + 1
        sums = [
            np.stack([np.bincount(labels, term, size) for term in table_terms])
            for labels, table_terms in zip(self.labels, terms, strict=True)
        ]
        shifts = [np.nan_to_num(statistic(s.sum(1)[:, None] - s) - statistic(s.sum(1))) for s in sums]
        used = [s[0] > 0 for s in sums]
        if self.is_paired:
            variance, dof = self._compute_variance((shifts[1] - shifts[0])[used[0] | used[1]])
            return float(np.sqrt(variance)), dof
        variances, dofs = np.array(
            [self._compute_variance(s[u]) for s, u in zip(shifts, used, strict=True)]
        ).T
        row_counts = np.array([s[0].sum() for s in sums])
        # A small table may lack a rare value and have zero variance, so the pooled variance is a lower bound.
        pooled = (variances * row_counts**2).sum() / row_counts.prod()
        welch_dof = variances.sum() ** 2 / max((variances**2 / dofs).sum(), 1e-300)
        return float(np.sqrt(max(variances.sum(), pooled))), max(welch_dof, dofs.min())

    def _compute_variance(self, shifts: Array) -> tuple[float, float]:
        squares = shifts @ shifts
        if squares < 1e-24:
            return 0.0, max(len(shifts) - 1, 1)
        autocorrelation = (
            np.clip(shifts[1:] @ shifts[:-1] / squares, 0, MAX_AUTOCORRELATION) * self.is_temporal
        )
        inflation = (1 + autocorrelation) / (1 - autocorrelation)
        # Satterthwaite: fewer degrees of freedom when a few clusters dominate the variance.
        dof = min(len(shifts) - 1, 3 * squares**2 / (shifts**4).sum())
        return squares * inflation, max(dof * (1 - autocorrelation**2) / (1 + autocorrelation**2), 1)

    def count_marked_clusters(self, marked: ArrayPair) -> list[int]:
        """Count the clusters of each table that contain a marked row."""
        return [
            int(np.count_nonzero(np.bincount(labels[m])))
            for labels, m in zip(self.labels, marked, strict=True)
        ]


def build_clusterings(real: TableArrays, synthetic: TableArrays) -> list[JackknifeClusters]:
    """Return the clusterings of the rows. A difference must be significant under each."""
    arrays = real, synthetic
    by_series = JackknifeClusters((real.series_index, synthetic.series_index))
    count = int(np.clip(min(map(len, arrays)) // MIN_BLOCK_ROWS, 2, MAX_BLOCKS))
    is_same_period = cover_same_period(real, synthetic)
    if real.series_count >= MANY_SERIES_THRESHOLD:
        if (
            is_same_period
            and np.average(real.spans, weights=real.lengths) < np.ptp(real.times) / MANY_SERIES_THRESHOLD
        ):
            # Short consecutive series: compare each with those of the same time block.
            return [
                _build_paired_clusters(
                    [p.compute_series_means(p.times)[p.series_index] for p in arrays], count
                )
            ]
        if np.median(real.lengths) < LONG_SERIES_ROWS:
            return [by_series]
    if is_same_period:
        by_time = _build_paired_clusters([real.times, synthetic.times], count)
    else:
        synthetic_labels = (
            synthetic.series_index
            if synthetic.series_count >= MANY_SERIES_THRESHOLD > real.series_count
            else synthetic.assign_time_blocks(count)
        )
        by_time = JackknifeClusters((real.assign_time_blocks(count), synthetic_labels), is_temporal=True)
    return [by_series, by_time] if real.series_count >= MANY_SERIES_THRESHOLD else [by_time]


def cover_same_period(real: TableArrays, synthetic: TableArrays) -> bool:
    starts, ends = ([end(table.times) for table in (real, synthetic)] for end in (np.min, np.max))
    return bool(min(ends) - max(starts) > 0.7 * (max(ends) - min(starts)))


def _build_paired_clusters(times: list[Array], count: int) -> JackknifeClusters:
    levels = np.arange(1, count) / count
    edges = np.mean([np.quantile(table_times, levels) for table_times in times], 0)
    return JackknifeClusters(
        (edges.searchsorted(times[0]), edges.searchsorted(times[1])), is_temporal=True, is_paired=True
    )


def compute_fisher_p_value(hits: int, trials: int, control_hits: int, control_trials: int) -> float:
    """One-sided Fisher's exact test that the rate hits / trials exceeds the control rate."""
    total = hits + control_hits
    hit_counts = np.arange(hits, min(total, trials) + 1)
    logs = _compute_log_binomial(trials, hit_counts) + _compute_log_binomial(
        control_trials, total - hit_counts
    )
    return float(np.exp(logs - _compute_log_binomial(trials + control_trials, total)).sum())


def _compute_log_binomial(n: int, k: Array | int) -> Array:
    return -np.log1p(n) - special.betaln(n - k + 1, k + 1)

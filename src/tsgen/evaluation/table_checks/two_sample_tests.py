"""The pair of tables, and the two-sample tests that the checks use: of means, correlations and counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize
from tsgen.evaluation.table_checks.significance import (
    ArrayPair,
    JackknifeClusters,
    Statistic,
    build_clusterings,
    compute_fisher_p_value,
)
from tsgen.evaluation.table_checks.table_arrays import (
    MANY_SERIES_THRESHOLD,
    TableArrays,
    Variable,
    sample_finite_values,
)

FAMILYWISE_ALPHA = 0.002  # the false positive rate of each check, over all of its tests
MIN_VALUES, MIN_CLUSTERS = 10, 5
MAX_CORRELATION = 0.98  # Fisher's z diverges near 1, and would magnify negligible differences
MAX_FEATURE_LEVELS = 8


@dataclass(frozen=True)
class BoundedFeature:
    """A column on a bounded scale: the ranks of a numeric column, or the indicator of one label."""

    variable: Variable
    title: str
    values: ArrayPair


@dataclass(frozen=True)
class TablePair:
    real: TableArrays
    synthetic: TableArrays
    variables: list[Variable]
    time: Variable
    cycles: list[float]  # in days
    name: str = ""  # among linked tables

    @property
    def arrays(self) -> tuple[TableArrays, TableArrays]:
        return self.real, self.synthetic

    @property
    def has_many_series(self) -> bool:
        return self.real.series_count >= MANY_SERIES_THRESHOLD

    @cached_property
    def clusterings(self) -> list[JackknifeClusters]:
        return build_clusterings(*self.arrays)

    def map_tables(self, function: Callable[..., Array], *pairs: ArrayPair) -> ArrayPair:
        """Return `function(table, *elements)` for both tables, with each table's element of every pair."""
        real, synthetic = (function(*arguments) for arguments in zip(self.arrays, *pairs, strict=True))
        return real, synthetic

    def get_values(self, variable: Variable) -> ArrayPair:
        return self.real.values[variable.name], self.synthetic.values[variable.name]

    def get_observations(self, variable: Variable) -> ArrayPair:
        """Return the values, with a static column counted once per series."""
        if not variable.static:
            return self.get_values(variable)
        return self.map_tables(
            lambda p, x: p.assign_to_first_rows(p.get_first_finite(x)), self.get_values(variable)
        )

    @cached_property
    def compared_variables(self) -> list[Variable]:
        """The variables with values in both tables. Static ones need many series to estimate a distribution."""
        nonempty = (v for v in self.variables if all(np.isfinite(x).any() for x in self.get_values(v)))
        return [variable for variable in nonempty if self.has_many_series or not variable.static]

    @cached_property
    def features(self) -> list[BoundedFeature]:
        return [feature for variable in self.compared_variables for feature in self._iter_features(variable)]

    @property
    def varying_features(self) -> list[BoundedFeature]:
        return [feature for feature in self.features if not feature.variable.static]

    def _iter_features(self, variable: Variable) -> Iterator[BoundedFeature]:
        values = self.get_values(variable)
        if variable.kind != "label":
            yield BoundedFeature(variable, f"`{variable.name}`", compute_pooled_ranks(values))
            return
        for code in self.select_common_labels(variable):
            title = f"`{variable.name}` = {variable.levels[code]}"
            yield BoundedFeature(variable, title, compute_indicators(values, code))

    def select_common_labels(self, variable: Variable) -> list[int]:
        """Return the codes of the most frequent real labels, or of the rarer one if there are two."""
        codes = sample_finite_values(self.real.values[variable.name]).astype(int)
        counts = np.bincount(codes, minlength=len(variable.levels))[: len(variable.levels)]
        common = np.argsort(-counts, kind="stable").tolist()
        return common[1:] if len(common) == 2 else common[:MAX_FEATURE_LEVELS]

    def compare_means(
        self, values: ArrayPair, test_count: float, min_effect: float = NOTABLE_EFFECT
    ) -> EffectSize | None:
        """Return the effect if it is significant after Bonferroni correction for `test_count` tests."""
        finite = [x[np.isfinite(x)] for x in values]
        if min(map(len, finite)) < MIN_VALUES:
            return None
        real, synthetic = (float(x.mean(dtype=float)) for x in finite)
        size = abs(synthetic - real) / max(_compute_pooled_std(finite), 1e-9)
        if size < min_effect:
            return None
        p_value = self._compute_p_value(
            synthetic - real, _compute_mean, [_build_sum_terms(x) for x in values]
        )
        return EffectSize(real, synthetic, size, p_value) if p_value * test_count < FAMILYWISE_ALPHA else None

    def compute_min_detectable_effect(self, values: ArrayPair, test_count: float) -> float:
        """Return the smallest significant difference of means, in standard deviations."""
        finite = [x[np.isfinite(x)] for x in values]
        if min(map(len, finite)) < MIN_VALUES:
            return np.inf
        errors = (
            clusters.compute_standard_error(_compute_mean, [_build_sum_terms(x) for x in values])
            for clusters in self.clusterings
        )
        limit = max(-special.stdtrit(dof, FAMILYWISE_ALPHA / test_count / 2) * error for error, dof in errors)
        return float(limit / max(_compute_pooled_std(finite), 1e-9))

    def compare_correlations(
        self, first: ArrayPair, second: ArrayPair, test_count: float
    ) -> EffectSize | None:
        terms = [_build_sum_terms(a, b) for a, b in zip(first, second, strict=True)]
        sums = [np.array([term.sum(dtype=float) for term in per_table]) for per_table in terms]
        real, synthetic = (float(compute_correlation(per_table)) for per_table in sums)
        difference = float(compute_fisher_z(synthetic) - compute_fisher_z(real))
        if min(per_table[0] for per_table in sums) < MIN_VALUES or not abs(difference) >= NOTABLE_EFFECT:
            return None
        p_value = self._compute_p_value(
            difference, lambda sums: compute_fisher_z(compute_correlation(sums)), terms
        )
        if p_value * test_count >= FAMILYWISE_ALPHA or self._has_too_few_clusters(terms):
            return None
        return EffectSize(real, synthetic, abs(difference), p_value)

    def compare_counts(self, marked: ArrayPair, eligible: ArrayPair, test_count: float) -> EffectSize | None:
        """Test whether a higher fraction of synthetic clusters than of real ones contains a marked row."""
        control_hits, hits = self.clusterings[0].count_marked_clusters(marked)
        control_trials, trials = self.clusterings[0].count_marked_clusters(eligible)
        p_value = compute_fisher_p_value(hits, trials, control_hits, control_trials)
        return (
            replace(compute_proportion_effect(marked, eligible), p_value=p_value)
            if p_value * test_count < FAMILYWISE_ALPHA
            else None
        )

    def _compute_p_value(
        self, difference: float, statistic: Statistic, terms: Sequence[Sequence[Array]]
    ) -> float:
        errors = (clusters.compute_standard_error(statistic, terms) for clusters in self.clusterings)
        return max(
            2 * float(special.stdtr(dof, -abs(difference) / max(error, 1e-12))) for error, dof in errors
        )

    def _has_too_few_clusters(self, terms: list[list[Array]]) -> bool:
        """A correlation is unreliable if a feature varies in fewer than MIN_CLUSTERS clusters."""
        for term_index in (1, 2):
            for extreme in (np.min, np.max):
                real, synthetic = (
                    table_terms[0]
                    & (table_terms[term_index] != extreme(table_terms[term_index][table_terms[0]]))
                    for table_terms in terms
                )
                if min(self.clusterings[0].count_marked_clusters((real, synthetic))) < MIN_CLUSTERS:
                    return True
        return False


def compute_pooled_ranks(values: ArrayPair) -> ArrayPair:
    """Return midranks in [0, 1] over both tables, with equal weight for each table."""
    samples = [np.sort(sample_finite_values(x, 4_000)) for x in values]
    knots = np.unique(np.concatenate(samples))
    if not len(knots):
        return values
    levels = sum(
        (s.searchsorted(knots) + s.searchsorted(knots, "right")) / max(4 * len(s), 1) for s in samples
    )
    real, synthetic = (np.where(np.isnan(x), np.nan, np.interp(x, knots, levels)) for x in values)
    return real.astype(np.float32), synthetic.astype(np.float32)


def compute_indicators(
    values: ArrayPair, value: float, predicate: Callable[..., Array] = np.equal
) -> ArrayPair:
    real, synthetic = (np.where(np.isnan(x), np.float32("nan"), predicate(x, value)) for x in values)
    return real, synthetic


def compute_proportion_effect(marked: ArrayPair, eligible: ArrayPair) -> EffectSize:
    real, synthetic = (m.sum() / max(a.sum(), 1) for m, a in zip(marked, eligible, strict=True))
    pooled_rate = (real + synthetic) / 2
    return EffectSize(
        real, synthetic, (synthetic - real) / max(np.sqrt(pooled_rate * (1 - pooled_rate)), 1e-9)
    )


def compute_correlation(sums: Array) -> Array:
    count, a, b, aa, bb, ab = sums
    variances = (count * aa - a * a, count * bb - b * b)
    varies = np.minimum(*variances) > 1e-6 * count**2
    return (count * ab - a * b) / np.sqrt(np.where(varies, variances[0] * variances[1], np.nan))


def compute_fisher_z(correlations: Array | float) -> Array:
    return np.arctanh(np.multiply(correlations, MAX_CORRELATION))


def _compute_pooled_std(finite: list[Array]) -> float:
    """Return the standard deviation of an equally weighted mixture of both tables."""
    within = np.mean([x.var(dtype=float) for x in finite])
    return float(np.sqrt(within + np.var([x.mean(dtype=float) for x in finite])))


def _compute_mean(sums: Array) -> Array:
    return sums[1] / np.where(sums[0] > 0, sums[0], np.nan)


def _build_sum_terms(*values: Array) -> list[Array]:
    """Return the per-row terms of the sufficient statistics: of a mean for one array, a correlation for two."""
    finite = np.isfinite(sum(values))
    a, *others = (np.where(finite, x, 0) for x in values)
    return [finite, a, *(term for b in others for term in (b, a * a, b * b, a * b))]

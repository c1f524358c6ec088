"""Checks that the correlations between columns match the real ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import Chart, make_profile_chart
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import Variable
from tsgen.evaluation.table_checks.two_sample_tests import (
    BoundedFeature,
    TablePair,
    compute_correlation,
    compute_fisher_z,
)

MAX_CELLS = 4_000_000  # used for screening
MAX_TESTED_PAIRS = 200
MAX_NAMED_COLUMNS = 4


def check_correlations(tables: TablePair) -> Iterator[Finding]:
    return group_by_column(compare_column_pairs(tables))


def compare_column_pairs(tables: TablePair) -> list[Finding]:
    features = tables.features
    linear = [feature.values for feature in features]
    # The absolute deviation from the mean exposes non-monotonic dependence.
    folded = [tables.map_tables(lambda _, x: np.abs(x - np.nanmean(x)), values) for values in linear]
    names = np.array([feature.variable.name for feature in features])
    groups = np.array([feature.variable.table or feature.variable.name for feature in features])
    is_distinct_pair = groups[:, None] != groups
    is_continuous = np.array([len(np.unique(x[:: len(x) // 1000 + 1].round(2))) > 8 for x, _ in linear], bool)
    findings: dict[frozenset[str], Finding] = {}
    for sources, allowed, weight in (
        (linear, np.triu(is_distinct_pair), 1),
        (folded, is_distinct_pair & is_continuous[:, None], 4),
    ):
        for a, b, effect in find_changed_correlations(tables, sources, linear, allowed, weight):
            first, second = features[a], features[b]
            if (key := frozenset(names[[a, b]])) not in findings:
                text = _format_finding_text(first, second, effect, sources is folded)
                chart = make_feature_profile_chart(
                    tables, first.variable, tables.get_values(first.variable), second
                )
                findings[key] = Finding(
                    "relation", (first.variable.name, second.variable.name), text, effect, chart
                )
    return list(findings.values())


def find_changed_correlations(
    tables: TablePair,
    left_features: Sequence[ArrayPair],
    right_features: Sequence[ArrayPair],
    allowed: Array,
    weight: float = 1,
) -> Iterator[tuple[int, int, EffectSize]]:
    """Yield the `allowed` pairs whose correlation differs, largest first. Only large differences are tested."""
    if not allowed.any():
        return
    real, synthetic = (
        compute_correlation_matrix([x[t] for x in left_features], [x[t] for x in right_features])
        for t in (0, 1)
    )
    changes = np.nan_to_num(np.abs(compute_fisher_z(synthetic) - compute_fisher_z(real))) * allowed
    for index in np.argsort(-changes, axis=None)[: min(MAX_TESTED_PAIRS, (changes >= NOTABLE_EFFECT).sum())]:
        a, b = divmod(int(index), len(right_features))
        if effect := tables.compare_correlations(left_features[a], right_features[b], weight * allowed.sum()):
            yield a, b, effect


def make_feature_profile_chart(
    tables: TablePair, x_variable: Variable, positions: ArrayPair, feature: BoundedFeature
) -> Chart:
    variable, title = feature.variable, feature.title.replace("`", "")
    if variable.kind == "number":
        return make_profile_chart(x_variable, positions, f"mean {title}", tables.get_values(variable))
    return make_profile_chart(
        x_variable, positions, f"{'rank' if variable.kind == 'date' else 'share'}: {title}", feature.values
    )


def compute_correlation_matrix(left_features: list[Array], right_features: list[Array]) -> Array:
    """Correlate each left feature with each right feature, over pairwise complete rows."""
    row_count = len(left_features[0])
    max_rows = max(MAX_CELLS // (len(left_features) + len(right_features)), 2000)
    rows = (
        slice(None) if row_count <= max_rows else np.random.default_rng(0).integers(row_count, size=max_rows)
    )
    a, b = (np.stack([x[rows] for x in side], dtype=float) for side in (left_features, right_features))
    has_a, has_b = np.isfinite(a) * 1.0, np.isfinite(b) * 1.0
    a, b = np.nan_to_num(a), np.nan_to_num(b)
    products = (has_a, has_b), (a, has_b), (has_a, b), (a * a, has_b), (has_a, b * b), (a, b)
    return compute_correlation(np.stack([left @ right.T for left, right in products]))


def _format_finding_text(
    first: BoundedFeature, second: BoundedFeature, effect: EffectSize, is_folded: bool
) -> str:
    if is_folded:
        return f"{second.title} goes differently with the extremes of {first.title}: correlation {effect.correlations_text}"
    if effect.real * effect.synthetic < 0 and min(abs(effect.real), abs(effect.synthetic)) > 0.1:
        description = "the wrong way round"
    else:
        description = "too loosely" if abs(effect.synthetic) < abs(effect.real) else "too closely"
    return f"{first.title} and {second.title} go together {description}: rank correlation {effect.correlations_text}"


def group_by_column(findings: list[Finding]) -> Iterator[Finding]:
    """Merge the findings that share a column, because one defective column affects all of its correlations."""
    while findings:
        column = Counter(name for finding in findings for name in finding.columns).most_common(1)[0][0]
        first, *others = (finding for finding in findings if column in finding.columns)
        findings = [finding for finding in findings if column not in finding.columns]
        related_columns = [name for finding in others for name in finding.columns if name != column]
        names_text = ", ".join(f"`{name}`" for name in related_columns[:MAX_NAMED_COLUMNS])
        more = f" and {len(related_columns) - MAX_NAMED_COLUMNS} more" * (
            len(related_columns) > MAX_NAMED_COLUMNS
        )
        suffix = f". `{column}` is also off with {names_text}{more}" * bool(related_columns)
        yield replace(first, columns=(*first.columns, *related_columns), text=first.text + suffix)

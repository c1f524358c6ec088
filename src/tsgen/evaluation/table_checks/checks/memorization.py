"""Checks for synthetic series that match real ones more closely or more often than other real ones do."""

from collections.abc import Callable, Iterator

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_distribution_chart
from tsgen.evaluation.table_checks.distance_ratio import (
    FOLD_COUNT,
    MatchComparison,
    iter_match_comparisons,
    select_match_columns,
)
from tsgen.evaluation.table_checks.finding import (
    NOTABLE_EFFECT,
    SEVERE_EFFECT,
    EffectSize,
    Finding,
    format_count,
)
from tsgen.evaluation.table_checks.significance import compute_fisher_p_value
from tsgen.evaluation.table_checks.table_arrays import Variable
from tsgen.evaluation.table_checks.two_sample_tests import FAMILYWISE_ALPHA, TablePair

RATIO_TIERS = 0, 0.1, 0.2, 0.35, 0.5  # the last is too loose for centered windows
MAX_FALSE_DISCOVERY_RATE = 0.2  # the largest expected fraction of false positives among flagged groups
OUTLIER_ALPHA = 5e-4  # the probability that a real table has a ratio low enough to be flagged alone
MIN_DISTINCT_RATIO, MAX_OUTLIER_RATIO = 0.3, 0.2  # distance ratios
MAX_RESCALED_OUTLIER_RATIO = 0.05  # rescaled, any two windows with one spike in the same row are alike
MIN_CONTROLS, MIN_OUTLIER_GROUPS = 20, 5
# A series is reported under its first kind: the description, whether it must be exact, and the comparisons.
COPY_KINDS: list[tuple[str, bool, Callable[[MatchComparison], bool]]] = [
    ("verbatim", True, lambda c: not (c.centered or c.reversed)),
    ("apart from a constant shift", True, lambda c: not (c.rescaled or c.reversed)),
    ("in reverse order", True, lambda c: c.reversed and not c.rescaled),
    ("on another scale", True, lambda c: not c.reversed),
    ("in reverse order, on another scale", True, lambda c: True),
    ("with small changes", False, lambda c: not (c.rescaled or c.reversed)),
    ("on another scale, with small changes", False, lambda c: not c.reversed),
    ("in reverse order, with small changes", False, lambda c: True),
]


def check_memorization(tables: TablePair, max_length: int | None) -> Iterator[Finding]:
    comparisons, synthetic = list(iter_match_comparisons(tables, max_length)), tables.synthetic
    results = [
        (comparison, *_flag_copied_windows(comparison, len(comparisons))) for comparison in comparisons
    ]
    reported = np.zeros(synthetic.series_count, bool)
    for description, equal, is_relevant in COPY_KINDS:
        rows, evidence = np.zeros(len(synthetic), bool), []
        for comparison, flagged, p_value in results:
            if is_relevant(comparison):
                starts = comparison.synthetic.starts[flagged & (comparison.synthetic.equal | (not equal))]
                starts = starts[~reported[synthetic.series_index[starts]]]
                rows[starts[:, None] + np.arange(comparison.length)] = True
                evidence += [(len(starts) * comparison.length, comparison, p_value)] * bool(len(starts))
        if not evidence:
            continue
        fractions = synthetic.compute_series_means(rows * 1.0)
        series = np.flatnonzero(fractions)[np.argsort(-fractions[fractions > 0], kind="stable")]
        reported[series] = True
        _, comparison, p_value = max(evidence, key=lambda entry: entry[0])
        full_copy_count = int((fractions == 1).sum())
        extent = (
            "whole"
            if full_copy_count == len(series)
            else f"{full_copy_count:,} whole"
            if full_copy_count
            else "in part"
        )
        text = (
            f"{format_count(len(series), 'series')} {'copies' if len(series) == 1 else 'copy'} real rows {description} "
            f"({extent}; {format_count(int(rows.sum()), 'row')})"
        )
        effect = EffectSize(0, rows.mean(), SEVERE_EFFECT if equal else NOTABLE_EFFECT, p_value)
        ratio = Variable("distance to the nearest real subsequence, over that to others")
        chart = make_distribution_chart(ratio, (comparison.real.ratios, comparison.synthetic.ratios))
        yield Finding(
            "copy", tuple(v.name for v in select_match_columns(tables, 2)), text, effect, chart, tuple(series)
        )


def _flag_copied_windows(comparison: MatchComparison, comparison_count: int) -> tuple[Array, float | None]:
    """Flag the windows of each ratio tier that has significantly more matches than the real controls."""
    real, synthetic = comparison.real, comparison.synthetic
    flagged, min_p_value = _flag_outlier_matches(comparison), None
    trials, control_count = (len(np.unique(matches.groups)) for matches in (synthetic, real))
    if not (trials and control_count):
        return flagged, min_p_value
    # A synthetic window is matched in one more fold, and longer series have more windows.
    exposure_ratio = (
        (FOLD_COUNT - 1)
        / FOLD_COUNT
        * min(1, len(real.starts) / control_count / (len(synthetic.starts) / trials))
    )
    for tier in RATIO_TIERS[: -1 if comparison.centered else None]:
        # Test each tier separately: exact copies would otherwise make wider tiers significant.
        flagged_groups = np.unique(synthetic.groups[flagged])
        hits = len(np.setdiff1d(synthetic.groups[synthetic.select_tier(tier)], flagged_groups))
        control_hits = len(np.unique(real.groups[real.select_tier(tier)]))
        control_trials = max(control_hits, round(control_count * exposure_ratio), 1)
        remaining_trials = max(trials - len(flagged_groups), 1)
        p_value = compute_fisher_p_value(hits, remaining_trials, control_hits, control_trials)
        if (
            p_value * comparison_count < FAMILYWISE_ALPHA
            and control_hits / control_trials <= MAX_FALSE_DISCOVERY_RATE * hits / remaining_trials
        ):
            flagged, min_p_value = flagged | synthetic.select_tier(tier), min(p_value, min_p_value or 1)
    return flagged, min_p_value


def _flag_outlier_matches(comparison: MatchComparison) -> Array:
    """Flag the windows whose match is conclusive without a count test."""
    real, synthetic = comparison.real, comparison.synthetic
    empty_mask = np.zeros(len(synthetic.starts), bool)
    if real.equal.any() or not len(empty_mask):
        return empty_mask
    if synthetic.equal.sum() >= max(len(empty_mask) / 2, 3):  # even where the table is too small for controls
        return synthetic.equal
    if len(np.unique(real.groups)) < MIN_CONTROLS or (min_ratio := real.ratios.min()) == 1:
        return empty_mask
    # In d dimensions P(ratio < x) is about x^d, and the minimum of n real ratios gives an estimate of d.
    tail_probability = OUTLIER_ALPHA * len(real.starts) / len(empty_mask)
    is_outlier = synthetic.ratios <= min(
        min_ratio * tail_probability ** (-np.log(min_ratio) / np.log(len(real.starts))),
        MAX_RESCALED_OUTLIER_RATIO if comparison.rescaled else MAX_OUTLIER_RATIO,
    )
    # Real tables contain occasional near-duplicates. If this one does, a few more are not evidence.
    if len(np.unique(synthetic.groups[is_outlier])) >= MIN_OUTLIER_GROUPS:
        return is_outlier | synthetic.equal
    return is_outlier & (synthetic.equal | synthetic.matches_shape) & (min_ratio > MIN_DISTINCT_RATIO)

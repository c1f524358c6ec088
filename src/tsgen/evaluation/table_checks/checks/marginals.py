"""Checks each column's marginal distribution."""

from collections.abc import Iterator

import numpy as np

from tsgen.evaluation.table_checks.chart_data import make_distribution_chart
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding, select_most_severe
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import Variable, compute_mode, sample_finite_values
from tsgen.evaluation.table_checks.two_sample_tests import (
    MIN_VALUES,
    TablePair,
    compute_indicators,
    compute_pooled_ranks,
)

THRESHOLD_QUANTILES = 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98
LOCATION_ALPHA_WEIGHT = 2  # a location shift is the most common defect, so its test gets more of the alpha


def check_marginals(tables: TablePair) -> Iterator[Finding]:
    for variable in tables.compared_variables:
        values, subject = tables.get_observations(variable), f"`{variable.name}`"
        if variable.kind == "label":
            yield from select_most_severe(_check_label_frequencies(tables, variable, values))
        elif difference := find_distribution_difference(
            tables, variable, values, len(tables.compared_variables), subject
        ):
            yield Finding(
                "marginal", (variable.name,), *difference, make_distribution_chart(variable, values)
            )


def compute_min_detectable_shift(tables: TablePair) -> float:
    """Return the median over features, in standard deviations."""
    test_count = len(tables.compared_variables) / LOCATION_ALPHA_WEIGHT
    limits = [
        tables.compute_min_detectable_effect(feature.values, test_count) for feature in tables.features[:50]
    ]
    return float(np.median(limits)) if limits else np.inf


def find_distribution_difference(
    tables: TablePair,
    variable: Variable,
    values: ArrayPair,
    test_count: int,
    subject: str,
    words: tuple[str, str] = ("low", "high"),
) -> tuple[str, EffectSize] | None:
    """Describe the simplest significant difference: in location, in dispersion, or else in shape."""
    real, synthetic = samples = [sample_finite_values(x) for x in values]
    if not (len(real) and len(synthetic)):
        return None
    ranked, format_value = compute_pooled_ranks(values), variable.format_value
    location = tables.compare_means(ranked, test_count / LOCATION_ALPHA_WEIGHT)
    dispersion = tables.compare_means((np.abs(ranked[0] - 0.5), np.abs(ranked[1] - 0.5)), 2 * test_count)
    if location and not (dispersion and dispersion.size > 1.5 * location.size):
        name, average = (
            ("median", np.median) if np.median(real) != np.median(synthetic) else ("mean", np.mean)
        )
        word = location.select_by_direction(*(("early", "late") if variable.kind == "date" else words))
        effect = EffectSize(float(average(real)), float(average(synthetic)), location.size, location.p_value)
        return (
            f"{subject} is too {word}: {name} {format_value(effect.synthetic)} against {format_value(effect.real)}",
            effect,
        )
    if dispersion:
        real_range, synthetic_range = (
            " to ".join(map(format_value, np.quantile(x, [0.1, 0.9]))) for x in samples
        )
        effect = EffectSize(float(real.std()), float(synthetic.std()), dispersion.size, dispersion.p_value)
        word = dispersion.select_by_direction("little", "much")
        return (
            f"{subject} varies too {word}: the middle 80% is {synthetic_range}, against {real_range}",
            effect,
        )

    thresholds = np.unique(
        np.quantile(
            np.r_[real, sample_finite_values(synthetic, len(real))], THRESHOLD_QUANTILES, method="lower"
        )
    )
    shapes: list[tuple[str, np.ufunc, float]] = [
        ("at most ", np.less_equal, threshold) for threshold in thresholds
    ]
    shapes += [("", np.equal, compute_mode(x)) for x in samples if (x == compute_mode(x)).sum() >= MIN_VALUES]
    candidates = [
        (
            f"{subject} is {prefix}{format_value(threshold)} too {rate_effect.select_by_direction('seldom', 'often')}: {rate_effect.fractions_text}",
            rate_effect,
        )
        for prefix, predicate, threshold in shapes
        if (
            rate_effect := tables.compare_means(
                compute_indicators(values, threshold, predicate), 2 * test_count * len(shapes)
            )
        )
    ]
    return max(candidates, key=lambda pair: pair[1].size, default=None)


def _check_label_frequencies(tables: TablePair, variable: Variable, values: ArrayPair) -> Iterator[Finding]:
    name, test_count = variable.name, len(tables.compared_variables) * (len(variable.levels) + 1)
    counts = np.stack(
        [np.bincount(x[np.isfinite(x)].astype(int), minlength=len(variable.levels) + 1) for x in values]
    )
    rates = counts / counts.sum(1, keepdims=True)
    # Only a few labels can reach a notable effect size, so the time does not grow with the levels.
    is_notable = np.ptp(rates, axis=0) > 0.99 * NOTABLE_EFFECT * np.sqrt(rates.mean(0) * (1 - rates.mean(0)))
    for code in np.flatnonzero(is_notable[:-1]):
        label = variable.levels[code]
        if effect := tables.compare_means(compute_indicators(values, code), test_count):
            text = f"`{name}` is {label} too {effect.select_by_direction('seldom', 'often')}: {effect.fractions_text}"
            yield Finding("marginal", (name,), text, effect, make_distribution_chart(variable, values))

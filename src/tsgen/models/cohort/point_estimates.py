"""Point estimates for a cohort: a base imputer's medians, corrected where they pull groups together."""

from dataclasses import replace

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.cohort.chained_equations import ChainedEquations, copy_static_values
from tsgen.models.cohort.conditional import Conditional
from tsgen.models.cohort.mean_matching import MeanMatcher
from tsgen.models.cohort.time_basis import has_short_histories

DRAW_COUNT, POINT_CELLS_PER_DRAW = 8, 30_000
# The mixed model's weight in short histories. For a discrete column it mostly orders the cells that a shift changes.
CONTINUOUS_WEIGHT, DISCRETE_WEIGHT = 0.4, 0.1
MIN_BIAS_RATIO = 2.0  # of a static column's squared bias to its posterior variance, for it to be corrected


def adjust_estimates(series: Series, schema: Schema, estimates: Array, rng: np.random.Generator) -> Series:
    """Adjust the base imputer's (1 or 3, R, C) point estimates and bounds in place.

    Return `series` with estimates of its missing static values.
    """
    is_short, static_values = has_short_histories(series), copy_static_values(series)
    sampler = ChainedEquations(series, schema, rng, static_only=not (is_short or schema.static_levels))
    statics = [each for each in sampler.conditionals if each.variable.is_static]
    static_scores = [np.zeros_like(each.expected_scores) for each in statics]
    corrections = [
        MedianCorrection(each, estimates[0, each.rows, each.variable.indices[0]])
        for each in sampler.conditionals
        if not each.variable.is_static and len(each.variable.indices) == 1
    ]
    for _ in sampler.iter_draws(DRAW_COUNT, POINT_CELLS_PER_DRAW):
        for conditional, scores in zip(statics, static_scores, strict=True):
            scores += conditional.expected_scores / DRAW_COUNT
        for correction in corrections:
            correction.record_draw()
    for conditional, scores in zip(statics, static_scores, strict=True):
        values = conditional.decode_scores(scores, conditional.remaining_codes[0])
        conditional.variable.write_values(static_values, conditional.rows, values)
    for correction in corrections:
        conditional = correction.conditional
        shifts = correction.compute_medians(is_short) - correction.medians
        estimates[:, conditional.rows, conditional.variable.indices[0]] += shifts * conditional.is_supported
    for table in estimates if corrections else ():
        sampler.constrain_values(table)
    return replace(series, static_values=static_values)


class MedianCorrection:
    """Compares a base imputer's medians of one channel with the draws of its mixed model.

    Only contrasts between series are compared, because a skewed column's median is not its mean.
    """

    def __init__(self, conditional: Conditional, medians: Array) -> None:
        self.conditional, self.medians, self.scores = conditional, medians, conditional.encode_values(medians)
        self.matcher = MeanMatcher(conditional, conditional.statics, contrasts_only=True)
        self.expected_scores, self.mean_scores = np.zeros((2, len(medians)))
        self.biases: list[Array] = []

    def record_draw(self) -> None:
        drawn_scores = self.conditional.drawn_scores
        self.expected_scores += self.conditional.expected_scores[0] / DRAW_COUNT
        self.mean_scores += drawn_scores / DRAW_COUNT
        self.biases.append(self.matcher.fit_coefficients(self.scores - drawn_scores))

    def compute_medians(self, is_short: bool) -> Array:
        conditional = self.conditional
        weight = is_short * (DISCRETE_WEIGHT if conditional.is_discrete else CONTINUOUS_WEIGHT)
        scores = self.scores + weight * (self.expected_scores - self.scores)
        is_biased = self._find_biased_features()
        # A small trial has no power to show the bias, so its arms are corrected regardless.
        is_group = np.isin(conditional.selection.static, conditional.selection.groups) & is_short
        is_selected = np.r_[True, is_biased | (is_group & (not conditional.is_discrete))]
        # Arms differ in their dropout, so where their contrast is biased, the common level matters too.
        contrasts_only = conditional.is_discrete or not (is_biased & is_group).any()
        matcher = MeanMatcher(conditional, self.matcher.statics[:, is_selected], contrasts_only)
        return matcher.match_means(
            self.medians, scores, self.mean_scores if conditional.is_discrete else self.expected_scores
        )

    def _find_biased_features(self) -> Array:
        """Return a mask of the features of each static column whose contrasts are significantly biased."""
        selection, cell_counts = self.conditional.selection, self.matcher.grams.sum((0, 1))
        biases, variable_indices = np.array(self.biases), selection.static_variable_indices

        def sum_by_column(coefficients: Array) -> Array:
            return np.bincount(variable_indices, coefficients[1:] @ cell_counts)[variable_indices]

        is_biased = sum_by_column(biases.mean(0) ** 2) > MIN_BIAS_RATIO * sum_by_column(biases.var(0, ddof=1))
        if self.conditional.is_discrete:
            # The most probable value overstates a contrast, but undoing that would only add errors.
            is_biased &= sum_by_column(biases.mean(0) * self.matcher.fit_coefficients(self.mean_scores)) < 0
        return is_biased

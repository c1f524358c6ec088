"""Shifting a base imputer's values, so that their means by static column and time are the mixed model's."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.cohort.conditional import Conditional
from tsgen.models.cohort.time_basis import sum_kronecker_products
from tsgen.models.cohort.transforms import OrdinalTransform

ORDINAL_ITERATIONS = 6


class MeanMatcher:
    """Regresses scores of a variable's missing cells on static features by time. A category must be binary."""

    def __init__(self, conditional: Conditional, statics: Array, contrasts_only: bool = False) -> None:
        """With `contrasts_only`, differences between series are matched, and not their common mean curve."""
        regression = conditional.regressions[0]
        self.conditional, self.cells, self.transform = conditional, regression.missing, regression.transform
        self.statics, basis = statics, self.cells.basis * conditional.is_supported[:, None]
        self.grams = self.cells.sum_by_series(basis)
        # A penalty of about one cell keeps the regression from interpolating a few cells.
        penalty = statics.shape[1] / 2 * np.eye(basis.shape[1])
        self.inverse = np.linalg.inv(sum_kronecker_products(statics, self.grams, penalty))
        self.curve_inverse = np.linalg.pinv(self.grams.sum(0)) * contrasts_only

    def fit_coefficients(self, scores: Array) -> Array:
        """Return the (S, K) coefficients of the regression of `scores`."""
        is_supported = self.conditional.is_supported
        scores = scores - self.cells.basis @ (
            self.curve_inverse @ ((scores * is_supported) @ self.cells.basis)
        )
        sums = self.statics.T @ self.cells.sum_by_series(scores * is_supported)
        return (self.inverse @ sums.ravel()).reshape(sums.shape)

    def match_means(self, values: Array, scores: Array, targets: Array) -> Array:
        """Shift `scores`, which stand for the base imputer's `values`, to the means of `targets`, and decode them."""
        transform = self.transform
        if isinstance(transform, OrdinalTransform):
            for _ in range(ORDINAL_ITERATIONS):
                scores = scores + self._project_scores(targets - transform.forward(transform.inverse(scores)))
            return self.conditional.decode_scores(scores[None], self.conditional.remaining_codes[0])
        scores = scores + self._project_scores(targets - scores)
        # A value beyond the transform's limits stays as far beyond them.
        return values + transform.inverse(scores) - transform.inverse(transform.forward(values))

    def _project_scores(self, scores: Array) -> Array:
        return self.cells.evaluate(self.statics @ self.fit_coefficients(scores))


def match_draw(conditional: Conditional, values: Array, rng: np.random.Generator) -> Array:
    """Shift `values`, the base imputer's draw, to the means of the conditional's current draw."""
    matcher, scores = MeanMatcher(conditional, conditional.statics), conditional.encode_values(values)
    if isinstance(matcher.transform, OrdinalTransform):
        scores = matcher.transform.jitter_scores(scores, rng)
    return matcher.match_means(values, scores, conditional.drawn_scores)

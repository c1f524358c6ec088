"""The distribution of one variable's missing cells, given all other variables."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.cohort.mixed_model import MixedModel
from tsgen.models.cohort.predictors import FeatureTable, PredictorSelection
from tsgen.models.cohort.time_basis import Cells, TimeBasis
from tsgen.models.cohort.transforms import OrdinalTransform, select_transform
from tsgen.models.cohort.variables import MAX_MODELLED_LEVELS, MIN_LEVEL_COUNT

MIN_KNOT_COUNT = 6  # observations at a knot, beyond one for each static feature


class MixedRegression:
    """The mixed model of a number, or of one indicator of a category."""

    def __init__(
        self,
        values: Array,
        missing_rows: Array,
        is_static: bool,
        features: FeatureTable,
        selection: PredictorSelection,
        basis: TimeBasis,
    ) -> None:
        self.features, self.selection, self.is_static = features, selection, is_static
        series_count, rows = len(features.series), np.flatnonzero(~np.isnan(values))
        series_index = np.arange(series_count) if is_static else features.series.series_index
        if is_static:
            basis = TimeBasis(np.zeros(series_count), np.zeros(1))
        basis = basis.keep_supported_knots(rows, MIN_KNOT_COUNT + len(selection.static))
        self.observed, self.missing = (
            Cells(each, series_index[each], series_count, basis.evaluate(each))
            for each in (rows, missing_rows)
        )
        main_effects = islice(features.iter_predictors(selection, rows, is_static), len(selection.varying))
        design = np.column_stack([features.get_statics(selection)[series_index[rows]], *main_effects])
        self.transform = select_transform(values[rows], self.observed.basis.argmax(1), design)
        bounds = (
            self.transform.get_bounds(values[rows]) if isinstance(self.transform, OrdinalTransform) else None
        )
        has_repeats = ((np.diff(series_index) == 0) & (np.diff(basis.times) == 0)).any()
        is_schedule = bool(np.isin(basis.times, basis.knots).all() and not has_repeats)
        self.model = MixedModel(self.observed, self.transform.forward(values[rows]), bounds, is_schedule)
        scores = np.zeros(len(values))
        scores[rows] = (
            self.model.scores
            - self.observed.basis @ np.linalg.lstsq(self.observed.basis, self.model.scores)[0]
        )
        self.history = (
            np.zeros(0) if is_static else _compute_history(scores, ~np.isnan(values), features.series, basis)
        )

    def _iter_predictors(self, cells: Cells) -> Iterator[Array]:
        for index in self.selection.groups:
            yield self.features.static[index, cells.series_index] * self.history[cells.rows]
        yield from self.features.iter_predictors(self.selection, cells.rows, self.is_static)

    def draw_scores(self, step_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Advance the chain, and return a draw and the expectation of the missing cells' scores."""
        statics = self.features.get_statics(self.selection)
        predictors = (
            np.array(list(self._iter_predictors(self.observed)), float).reshape(-1, len(self.observed.rows)).T
        )
        for _ in range(step_count):
            draw = self.model.step(
                statics, predictors, len(self.selection.groups) + len(self.selection.varying), rng
            )
        terms = zip(draw.slopes, self._iter_predictors(self.missing), strict=True)
        offsets = sum((slope * predictor for slope, predictor in terms), np.zeros(len(self.missing.rows)))
        noise = rng.normal(0, np.sqrt(draw.noise_variance), len(offsets))
        return offsets + self.missing.evaluate(draw.curves) + noise, offsets + self.missing.evaluate(
            draw.mean_curves
        )


class Conditional:
    """One regression for a number. A category has one for each level, given that it is no more frequent level."""

    def __init__(self, index: int, features: FeatureTable, basis: TimeBasis) -> None:
        self.index, self.variable = index, features.encoders[index].variable
        self.selection = features.select_predictors(index)
        self.rows = np.flatnonzero(~self.variable.is_observed)
        # The model says nothing of the times before its first observation or after its last.
        times = np.zeros(len(features.series)) if self.variable.is_static else basis.times
        observed_times = times[self.variable.is_observed]
        self.is_supported = (times[self.rows] >= observed_times.min()) & (
            times[self.rows] <= observed_times.max()
        )
        remaining, targets = self.variable.values, []
        if self.variable.levels is None:
            targets.append(remaining)
        else:
            for level in self.variable.levels[:-1][:MAX_MODELLED_LEVELS]:
                if (remaining == level).sum() >= MIN_LEVEL_COUNT:
                    targets.append(np.where(np.isnan(remaining), np.nan, remaining == level))
                    remaining = np.where(remaining == level, np.nan, remaining)
        self.remaining_codes = remaining[~np.isnan(remaining)]
        self.regressions = [
            MixedRegression(target, self.rows, self.variable.is_static, features, self.selection, basis)
            for target in targets
        ]
        self.is_discrete = self.variable.levels is not None or isinstance(
            self.regressions[0].transform, OrdinalTransform
        )
        self.expected_scores = np.zeros((len(targets), len(self.rows)))

    def redraw_values(self, step_count: int, rng: np.random.Generator) -> None:
        scores = np.empty_like(self.expected_scores)
        for index, regression in enumerate(self.regressions):
            scores[index], self.expected_scores[index] = regression.draw_scores(step_count, rng)
        self.variable.values[self.rows] = self.decode_scores(
            scores, rng.choice(self.remaining_codes, len(self.rows))
        )

    @property
    def statics(self) -> Array:
        return self.regressions[0].features.get_statics(self.selection)

    @property
    def drawn_scores(self) -> Array:
        return self.encode_values(self.variable.values[self.rows])

    def encode_values(self, values: Array) -> Array:
        """Convert `values` to the scores of the first regression."""
        levels = self.variable.levels
        return self.regressions[0].transform.forward(
            values if levels is None else 1.0 * (values == levels[0])
        )

    def decode_scores(self, scores: Array, other_codes: Array) -> Array:
        """Convert (regressions, cells) `scores` to values. `other_codes` apply where no modelled level does."""
        if self.variable.levels is None:
            return self.regressions[0].transform.inverse(scores[0])
        codes = other_codes
        for index, regression in reversed(list(enumerate(self.regressions))):
            codes = np.where(regression.transform.inverse(scores[index]), self.variable.levels[index], codes)
        return codes


def _compute_history(residuals: Array, is_observed: Array, series: Series, basis: TimeBasis) -> Array:
    """Return the mean of each row's earlier `residuals`, times the elapsed fraction of the follow-up.

    Its product with an arm lets the effect depend on the patient's level, as a proportional effect does.
    Without it, dropout that depends on the level would leave the effect of the patients who stay.
    """
    terms = np.stack([residuals, is_observed])
    sums, counts = series.compute_cumulative_sums(terms) - terms
    return sums / counts.clip(1) * np.interp(basis.times, basis.knots[[0, -1]], [0, 1])

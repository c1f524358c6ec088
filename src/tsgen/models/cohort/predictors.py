"""The features of all variables, and the selection of each variable's predictors among them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.cohort.time_basis import TimeBasis, has_short_histories
from tsgen.models.cohort.variables import MAX_GROUP_COUNT, CohortVariable, FeatureEncoder

MAX_STATIC_FEATURES, SERIES_PER_FEATURE = 40, 5
MAX_VARYING_FEATURES, CELLS_PER_FEATURE = 16, 15
MAX_LONG_FEATURES = 4  # in long histories, where the base imputer relates the varying columns
MAX_HISTORY_FEATURES = 4  # the varying features whose other rows are predictors too
GROUP_BONUS = 0.2  # added to the correlation of a column that may be a trial's arm
SERIES_PER_INTERACTION = 25
MAX_SELECTION_ROWS = 20_000


@dataclass(frozen=True)
class PredictorSelection:
    static: Array  # indices of static features
    static_variable_indices: Array  # the index of each one's variable
    varying: Array  # indices of varying features, the most related first
    groups: Array  # those of `static` that may be a trial's arms


class FeatureTable:
    def __init__(self, series: Series, variables: list[CohortVariable], basis: TimeBasis) -> None:
        self.series, self.is_short = series, has_short_histories(series)
        visit_index = np.searchsorted((basis.knots[1:] + basis.knots[:-1]) / 2, basis.times)
        self.encoders = [
            FeatureEncoder(each, np.zeros(len(series)) if each.is_static else visit_index)
            for each in variables
        ]
        blocks = [encoder.encode() for encoder in self.encoders]
        variable_indices = np.repeat(np.arange(len(variables)), list(map(len, blocks)))
        is_static = np.array([each.is_static for each in variables])[variable_indices]
        self.static_variable_indices = variable_indices[is_static]
        self.varying_variable_indices = variable_indices[~is_static]
        self.static = np.empty((len(self.static_variable_indices), len(series)))
        self.varying = np.empty((len(self.varying_variable_indices), len(series.values)), np.float32)
        self.means, self.trends = np.empty((2, len(self.varying_variable_indices), len(series)))
        self.centered_times = basis.times - self._average_values(basis.times)[series.series_index]
        self.centered_times /= self.centered_times.std() or 1.0
        self.time_variances = self._average_values(self.centered_times**2) + 1e-9
        rows = np.arange(len(series.values))
        self.previous_rows = np.maximum(rows - 1, series.first_rows[series.series_index])
        self.next_rows = np.minimum(rows + 1, series.last_rows[series.series_index])
        for index in range(len(variables)):
            self.update(index)
        value_counts = [
            len(np.unique(variables[index].values[variables[index].is_observed]))
            for index in self.static_variable_indices
        ]
        self.static_bonus = GROUP_BONUS * (np.array(value_counts) <= MAX_GROUP_COUNT)

    def update(self, index: int) -> None:
        """Encode the current values of variable `index`."""
        features = self.encoders[index].encode()
        if self.encoders[index].variable.is_static:
            self.static[self.static_variable_indices == index] = features
            return
        is_owned = self.varying_variable_indices == index
        self.varying[is_owned], self.means[is_owned] = features, self._average_values(features)
        self.trends[is_owned] = self._average_values(features * self.centered_times) / self.time_variances

    def select_predictors(self, index: int) -> PredictorSelection:
        """Select all other features if the observed values can support them, otherwise the most correlated."""
        variable = self.encoders[index].variable
        rows = np.flatnonzero(variable.is_observed)
        if variable.is_static:
            series_count, targets = len(rows), self.static[self.static_variable_indices == index][:, rows]
            static_scores = _compute_max_correlations(self.static[:, rows], targets)
            varying_scores = np.maximum(
                *(
                    _compute_max_correlations(summary[:, rows], targets)
                    for summary in (self.means, self.trends)
                )
            )
        else:
            is_owned = self.varying_variable_indices == index
            observed_series = np.unique(self.series.series_index[rows])
            series_count = len(observed_series)
            summaries = np.vstack([self.means[is_owned], self.trends[is_owned]])[:, observed_series]
            static_scores = _compute_max_correlations(self.static[:, observed_series], summaries)
            sampled = self.varying[:, rows[:: len(rows) // MAX_SELECTION_ROWS + 1]]
            varying_scores = _compute_max_correlations(sampled, sampled[is_owned])
        max_count = MAX_VARYING_FEATURES if self.is_short or variable.is_static else MAX_LONG_FEATURES
        static, varying = np.argsort(-static_scores - self.static_bonus), np.argsort(-varying_scores)
        static = static[self.static_variable_indices[static] != index][
            : min(series_count // SERIES_PER_FEATURE, MAX_STATIC_FEATURES)
        ]
        varying = varying[self.varying_variable_indices[varying] != index][
            : min(len(rows) // CELLS_PER_FEATURE, max_count)
        ]
        group_count = (
            0 if variable.is_static else min(series_count // SERIES_PER_INTERACTION, MAX_GROUP_COUNT)
        )
        return PredictorSelection(
            static,
            self.static_variable_indices[static],
            varying,
            static[self.static_bonus[static] > 0][:group_count],
        )

    def get_statics(self, selection: PredictorSelection) -> Array:
        """Return the (N, 1 + S) intercept and static features."""
        return np.column_stack([np.ones(len(self.series)), self.static[selection.static].T])

    def iter_predictors(self, selection: PredictorSelection, rows: Array, is_static: bool) -> Iterator[Array]:
        """Yield each varying predictor at `rows`. The first `len(selection.varying)` are the main effects."""
        series, features = self.series, selection.varying
        history = features[: MAX_HISTORY_FEATURES * self.is_short]
        if is_static:
            sources = [(self.means, features, rows), (self.trends, features, rows)]
            sources += [(self.varying, history, ends[rows]) for ends in (series.first_rows, series.last_rows)]
        else:
            sources = [(self.varying, features, rows), (self.means, features, series.series_index[rows])]
            sources += [
                (self.varying, history, shifted[rows]) for shifted in (self.previous_rows, self.next_rows)
            ]
        for table, indices, columns in sources:
            yield from (table[index].take(columns) for index in indices)
        for index in () if is_static else history:
            yield self.trends[index, series.series_index[rows]] * self.centered_times[rows]

    def _average_values(self, values: Array) -> Array:
        return np.add.reduceat(values, self.series.first_rows, axis=-1) / self.series.lengths


def _compute_max_correlations(features: Array, targets: Array) -> Array:
    """Return each feature's largest absolute correlation with any of `targets`. Both have a row for each."""
    features, targets = (each - each.mean(1, keepdims=True) for each in (features, targets))
    norms = np.outer(np.linalg.norm(features, axis=1), np.linalg.norm(targets, axis=1))
    return (abs(features @ targets.T) / (norms + 1e-9)).max(1)

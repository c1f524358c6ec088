"""A column of a cohort: its current completed values, and its features as a predictor of other columns."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.cohort.transforms import PowerTransform, Transform, select_transform

MAX_MODELLED_LEVELS = 12
MAX_GROUP_COUNT = 5  # the most values of a column that may be a trial's arm
MIN_LEVEL_COUNT = 3  # cells, for a level to have an indicator


@dataclass
class CohortVariable:
    """`values` are numbers, or a category's level codes. There is one for each row, or if static each series."""

    indices: Array  # its channels, or its column of `static_values`
    is_static: bool
    values: Array
    is_observed: Array
    levels: Array | None  # a category's codes, the most frequent first

    @classmethod
    def from_values(cls, indices: Array, is_static: bool, values: Array, is_category: bool) -> CohortVariable:
        is_observed, levels = ~np.isnan(values), None
        if is_category:
            codes, counts = np.unique(values[is_observed], return_counts=True)
            levels = codes[np.argsort(-counts, kind="stable")]
        return cls(indices, is_static, values.copy(), is_observed, levels)

    def write_values(self, table: Array, rows: Array, values: Array) -> None:
        """Write `values` to this variable's columns of `table`, one-hot encoded if there are several."""
        is_one_hot = len(self.indices) > 1
        table[rows[:, None], self.indices] = (
            values[:, None] == np.arange(len(self.indices)) if is_one_hot else values[:, None]
        )


class FeatureEncoder:
    """Standardized features of a variable, which are zero where it has no value yet."""

    def __init__(self, variable: CohortVariable, visit_index: Array) -> None:
        observed = variable.values[variable.is_observed]
        self.variable, self.levels, self.transforms = variable, np.empty(0), list[Transform]()
        codes, counts = np.unique(observed, return_counts=True)
        # A number with few values may be the code of an arm, whose effects follow no order.
        if variable.levels is not None or len(codes) <= MAX_GROUP_COUNT:
            order = np.argsort(-counts, kind="stable")[1 : max(2, (counts >= MIN_LEVEL_COUNT).sum())]
            self.levels, self.fractions = codes[order], counts[order] / len(observed)
            return
        transform = select_transform(observed, visit_index[variable.is_observed], np.ones((len(observed), 1)))
        # A relation may be linear in a skewed column or in its transform, so both are features.
        is_linear = isinstance(transform, PowerTransform) and transform.power == 1
        self.transforms = [transform] if is_linear else [transform, PowerTransform.fit(observed)]

    def encode(self) -> Array:
        """Return the features, of shape (features, values)."""
        values = self.variable.values
        if self.transforms:
            features = np.stack([transform.forward(values) for transform in self.transforms])
        else:
            # The weight narrows the prior of a rare level, which few cells inform.
            weights = 2 * np.sqrt(self.fractions * (1 - self.fractions))
            features = ((values == self.levels[:, None]) - self.fractions[:, None]) * weights[:, None]
        return np.where(np.isnan(values), 0, features)


def list_variables(series: Series, schema: Schema) -> list[CohortVariable]:
    """Return the static and time-varying columns that take at least two values."""
    static_columns = () if series.static_values is None else series.static_values.T
    variables = [
        CohortVariable.from_values(np.array([index]), True, values, level_count > 0)
        for index, (values, level_count) in enumerate(zip(static_columns, schema.static_levels, strict=False))
    ]
    group_indices = schema.per_channel("group_index")
    for group_index in np.unique(group_indices):
        is_category = schema.channels[group_index].kind == "categorical"
        channels = np.flatnonzero(group_indices == group_index)[: None if is_category else 1]
        values = series.values[:, channels[0]]
        if len(channels) > 1:
            values = series.values[:, channels].argmax(1) + 0 * values
        variables.append(CohortVariable.from_values(channels, False, values, is_category))
    return [
        each for each in variables if each.is_observed.any() and np.ptp(each.values[each.is_observed]) > 0
    ]

"""The forms in which a column enters a regression: itself, its logarithm, its square, or indicators of its levels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from tsgen.data.series import Array, Series
from tsgen.privacy.clipping import clip_to_shared_range
from tsgen.privacy.thresholds import find_shared_values, is_too_sparse

MAX_VARIABLES, MAX_INDICATORS, MAX_ORDINAL_LEVELS = 150, 8, 4
MIN_LOG_SKEWNESS = 1.0
COMMON_LEVEL_FRACTION = 0.25
# How likely an analysis is to use a regressor, relative to a static column.
VARYING_PRIORITY, SECONDARY_PRIORITY, MINOR_PRIORITY = 0.8, 0.7, 0.45
TIME_COLUMN_COUNT = 3  # see `stack_columns`


class CalibrationVariable(BaseModel, frozen=True):
    column: int  # of `stack_columns`
    is_static: bool
    priority: float
    is_binary: bool = False
    level: float | None = None  # of an indicator
    bounds: tuple[float, float] | None = None  # the shared range of a number
    log_offset: float | None = None
    vertex: float | None = None  # of a square
    mean: float = 0
    std: float = 1

    def compute_values(self, columns: Array) -> Array:
        values = columns[:, self.column]
        if self.bounds is None:
            values = np.where(np.isnan(values), np.nan, values == self.level)
        else:
            values = values.clip(*self.bounds)
        if self.log_offset is not None:
            values = np.log(values + self.log_offset)
        if self.vertex is not None:
            values = (values - self.vertex) ** 2
        return (values - self.mean) / self.std


def stack_columns(series: Series) -> Array:
    """Prepend the time since the series' first row, the time, and the row's position to `series.values`."""
    elapsed = series.times - series.times[series.first_rows][series.series_index]
    return np.column_stack([elapsed, series.times, series.row_positions, series.values])


def fit_variables(
    series: Series, is_static: Sequence[bool], is_categorical: Sequence[bool], min_group_size: int
) -> list[CalibrationVariable]:
    """Return standardized variables. `is_static` and `is_categorical` describe the columns of `series.values`."""
    columns, variables = stack_columns(series), []
    flags = [(False, False)] * TIME_COLUMN_COUNT + list(zip(is_static, is_categorical, strict=True))
    for index, (static, categorical) in enumerate(flags):
        for variable in _propose_variables(
            columns, index, static, categorical, series.series_index, min_group_size
        ):
            values = variable.compute_values(columns)
            priority = variable.priority * (1 if static else VARYING_PRIORITY)
            fields = {
                "mean": float(np.nanmean(values)),
                "std": float(np.nanstd(values)),
                "priority": priority,
            }
            variables.append(variable.model_copy(update=fields))
    ranks = np.argsort([-variable.priority for variable in variables], kind="stable")
    return [variables[index] for index in sorted(ranks[:MAX_VARIABLES])]


def _propose_variables(
    columns: Array,
    index: int,
    is_static: bool,
    is_categorical: bool,
    series_index: Array,
    min_group_size: int,
) -> list[CalibrationVariable]:
    values = columns[:, index]
    if not is_categorical:
        values = clip_to_shared_range(values, series_index, min_group_size)
    observed = values[is_observed := np.isfinite(values)]
    distinct, row_counts = np.unique(observed, return_counts=True)
    if len(distinct) < 2 or is_too_sparse(
        series_index[is_observed & (values != distinct[row_counts.argmax()])], min_group_size
    ):
        return []
    create = partial(CalibrationVariable, column=index, is_static=is_static)
    low, high = bounds = distinct[0], distinct[-1]
    if 0 < index < TIME_COLUMN_COUNT:
        return [create(bounds=bounds, priority=MINOR_PRIORITY)]
    if len(distinct) == 2 and not is_categorical:
        return [create(bounds=bounds, priority=1, is_binary=index > 0)]

    if is_categorical or (len(distinct) <= MAX_ORDINAL_LEVELS and index):
        # A static number with few levels is usually a label, such as an outcome; a varying one is usually a grade.
        is_label = is_categorical or is_static
        levels, counts = find_shared_values(values, series_index, min_group_size)
        priorities = np.sqrt(counts / len(observed) / COMMON_LEVEL_FRACTION).clip(max=1) * (
            1 if is_label else MINOR_PRIORITY
        )
        frequent = np.argsort(-counts, kind="stable")[: MAX_INDICATORS if len(distinct) > 2 else 1]
        indicators = [
            create(level=levels[rank], priority=priorities[rank], is_binary=True) for rank in frequent
        ]
        return indicators + [create(bounds=bounds, priority=MINOR_PRIORITY if is_label else 1)] * (
            not is_categorical
        )

    variables = [create(bounds=bounds, priority=1)]
    if (
        index
        and low >= 0
        and np.mean(((observed - observed.mean()) / observed.std()) ** 3) > MIN_LOG_SKEWNESS
    ):
        log_offset = 0 if low else min(1, high / 100)
        variables = [
            create(bounds=bounds, priority=SECONDARY_PRIORITY),
            create(bounds=bounds, priority=1, log_offset=log_offset),
        ]
    if len(distinct) <= MAX_ORDINAL_LEVELS:
        return variables
    vertex = float(np.nanmean(variables[-1].compute_values(columns)))
    return [*variables, variables[-1].model_copy(update={"vertex": vertex, "priority": MINOR_PRIORITY})]

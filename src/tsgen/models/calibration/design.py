"""The design matrices of regressions between series, on pooled rows, and within series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.calibration.event_summaries import EventSummary
from tsgen.models.calibration.variables import (
    MINOR_PRIORITY,
    SECONDARY_PRIORITY,
    TIME_COLUMN_COUNT,
    CalibrationVariable,
    stack_columns,
)

POOLED_DESIGN_INDEX = 1
SLOPE_PRIORITY = 0.8  # of a static variable's interaction with time


@dataclass(frozen=True)
class Design:
    values: Array  # (U, D) float32, column-major, NaN where missing. The first regressor is the constant 1
    offsets: Array  # (N + 1,), of each series' rows in `values`
    priorities: Array  # (D,)
    is_outcome: Array  # (D,), whether a regression in this design may explain the regressor

    @classmethod
    def from_parts(
        cls, offsets: Array, *parts: tuple[Array, Array, Array | bool], constant_priority: float = 1
    ) -> Design:
        """Each part is the (K, U) values of some regressors, their (K,) priorities, and whether they are outcomes."""
        constant = np.ones((1, offsets[-1])), np.array([constant_priority]), False
        values, priorities, flags = zip(constant, *parts, strict=True)
        is_outcome = np.concatenate(
            [np.broadcast_to(flag, len(part)) for flag, part in zip(flags, values, strict=True)]
        )
        return cls(
            np.concatenate(values, dtype=np.float32).T, offsets, np.concatenate(priorities), is_outcome
        )

    def sum_by_series(self, values: Array) -> Array:
        return values if len(values) == len(self.offsets) - 1 else np.add.reduceat(values, self.offsets[:-1])


def build_designs(
    series: Series, variables: Sequence[CalibrationVariable], summaries: Sequence[EventSummary]
) -> Iterator[Design]:
    """Yield the three designs. In the first two, the variables directly follow the constant."""
    columns, series_index, first_rows = stack_columns(series), series.series_index, series.first_rows
    values = np.array([variable.compute_values(columns) for variable in variables], np.float32)
    priorities = np.array([variable.priority for variable in variables])
    is_static = np.array([variable.is_static for variable in variables])
    is_time = np.array([variable.column < TIME_COLUMN_COUNT for variable in variables])
    is_measured, secondary = ~is_static & ~is_time, SECONDARY_PRIORITY * priorities

    observed, rows = np.isfinite(values), np.arange(len(series_index), dtype=np.int32)
    counts = np.add.reduceat(observed, first_rows, 1, np.float32)
    means = np.add.reduceat(np.nan_to_num(values), first_rows, 1) / np.where(counts, counts, np.nan)
    first, last = (
        np.where(
            counts,
            np.take_along_axis(values, reduce(np.where(observed, rows, default), first_rows, 1), 1),
            np.nan,
        )
        for reduce, default in ((np.minimum.reduceat, rows[-1]), (np.maximum.reduceat, rows[0]))
    )
    yield Design.from_parts(
        np.arange(len(series) + 1),
        (first, np.where(is_time, SECONDARY_PRIORITY, priorities), True),
        (last[is_time], np.ones(is_time.sum()), True),  # the duration, the end and the length
        (last[is_measured], SECONDARY_PRIORITY * secondary[is_measured], True),
        (means[is_measured], secondary[is_measured], True),
        *((s.compute_values(series)[None], np.array([s.priority]), True) for s in summaries),
    )
    if not is_time.any():  # every series has one row
        return

    static, elapsed = values[is_static], is_time.argmax()
    slope_priorities = SLOPE_PRIORITY * priorities[is_static]
    lagged = np.where(series.row_positions > 0, np.roll(values[is_measured], 1, 1), np.nan)
    yield Design.from_parts(
        series.offsets,
        (values, priorities, is_measured),
        (lagged, MINOR_PRIORITY * priorities[is_measured], False),
        (static * values[elapsed], slope_priorities, False),
        *(  # whether the series has had each label so far
            (series.compute_cumulative_sums(s.find_events(series)[None]) > 0, np.array([s.priority]), False)
            for s in summaries
            if s.statistic == "ever" and s.level is not None
        ),
    )
    deviations = values - means[:, series_index]
    yield Design.from_parts(
        series.offsets,
        (deviations[~is_static], priorities[~is_static], is_measured[~is_static]),
        (static * deviations[elapsed], slope_priorities, False),
        constant_priority=0,  # every deviation has a mean of 0
    )

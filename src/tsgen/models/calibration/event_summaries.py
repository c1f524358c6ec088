"""Regressors that summarize a series' events: whether it ever has a label, by time 0, how often, and how regularly."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tsgen.data.series import Array, Series
from tsgen.models.calibration.variables import COMMON_LEVEL_FRACTION, MINOR_PRIORITY, VARYING_PRIORITY
from tsgen.privacy.thresholds import find_shared_values

MAX_LEVELS, MAX_SUMMARIES = 12, 60
MIN_MISSING_FRACTION = 0.3  # for a numeric column to count as an event, such as a laboratory test
SERIES_PER_SUMMARY = 20

type Statistic = Literal["ever", "baseline", "log_count", "log_min_interval", "log_interval_std"]


class EventSummary(BaseModel, frozen=True):
    column: int  # of `Series.values`
    level: float | None  # None for any value
    statistic: Statistic
    priority: float = 0

    def find_events(self, series: Series) -> Array:
        values = series.values[:, self.column]
        return np.isfinite(values) if self.level is None else values == self.level

    def compute_values(self, series: Series) -> Array:
        is_event = self.find_events(series)
        if self.statistic == "baseline":
            is_event &= series.times <= 0
        if "interval" in self.statistic:
            index = series.series_index[is_event]
            intervals = pd.Series(series.times[is_event]).groupby(index).diff().groupby(index)
            values = intervals.min() if self.statistic == "log_min_interval" else intervals.std()
            return np.log1p(values.reindex(range(len(series))).to_numpy())
        counts = np.bincount(series.series_index[is_event], minlength=len(series))
        return np.log1p(counts) if self.statistic == "log_count" else counts.clip(max=1)


def fit_event_summaries(
    series: Series, is_static: Sequence[bool], is_categorical: Sequence[bool], min_group_size: int
) -> list[EventSummary]:
    """Summarize the frequent labels of each varying category, and the presence of each sparse column."""
    events: list[tuple[int, float | None]] = []
    for column in np.flatnonzero(np.logical_not(is_static)).tolist():
        values = series.values[:, column]
        if is_categorical[column]:
            levels, counts = find_shared_values(values, series.series_index, min_group_size)
            events += [(column, level) for level in levels[np.argsort(-counts)[:MAX_LEVELS]]]
        elif np.isnan(values).mean() > MIN_MISSING_FRACTION:
            events.append((column, None))
    has_baseline = series.times.min() < 0 < series.times.max()  # times count from an index date
    summaries, distinct_values = [], set()
    for column, level in events:
        statistics: list[Statistic] = (
            ["ever", "baseline", "log_count"] if has_baseline else ["ever", "log_count"]
        )
        if level is None:
            statistics += ["log_min_interval", "log_interval_std"]
        for statistic in statistics:
            summary = EventSummary(column=column, level=level, statistic=statistic)
            values = summary.compute_values(series)
            value_counts = np.unique(values[np.isfinite(values)], return_counts=True)[1]
            minority_count = value_counts.sum() - value_counts.max(initial=0)
            if minority_count < 2 * min_group_size or values.tobytes() in distinct_values:
                continue
            distinct_values.add(values.tobytes())
            is_diagnosis = level is not None and statistic != "log_count"
            priority = min(1, minority_count / len(series) / COMMON_LEVEL_FRACTION) ** 0.25
            priority *= VARYING_PRIORITY if is_diagnosis else MINOR_PRIORITY
            summaries.append(summary.model_copy(update={"priority": priority}))
    summaries.sort(key=lambda summary: -summary.priority)
    return summaries[: min(MAX_SUMMARIES, len(series) // SERIES_PER_SUMMARY)]

"""The time grid, the end time of each series, and the time features."""

import numpy as np
import pandas as pd

from tsgen.data.series import Array, Series
from tsgen.data.time_units import DAY, WEEK, YEAR
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.normal_scores import NormalScoreTransform
from tsgen.privacy.thresholds import compute_shared_range
from tsgen.stats.periods import select_candidate_periods

MAX_EVENT_TIMES, MIN_EVENT_SPREAD = 4, 0.03
MAX_LANDMARKS, MIN_LANDMARK_SERIES, MIN_LANDMARK_RATIO, LANDMARK_WINDOW = 6, 10, 4, 21
# Periods in common time units: quarters, weekdays, days, months, hours, weeks and seconds.
CANDIDATE_PERIODS = 4, 5, 7, 12, 24, 52, 168, 365.25, 86_400, 604_800, 31_557_600


class TimeGrid(ArraySerializable, frozen=True):
    """Times are origin + unit * n, where n is an integer if `is_integer`. The model works with n."""

    origin: float
    unit: float
    is_integer: bool

    @classmethod
    def fit(cls, times: Array) -> TimeGrid:
        distinct = np.unique(times)
        offsets = distinct - distinct[0]
        tolerance = 8 * np.spacing(np.abs(distinct).max())
        units = (
            [1.0] if len(distinct) == 1 else [offsets[-1] / np.rint(offsets[-1] / np.diff(distinct).min())]
        )
        for scale in 10.0 ** np.arange(7):
            if offsets[-1] * scale < 2**53:
                units.append(max(1, np.gcd.reduce(np.rint(offsets * scale).astype(np.int64))) / scale)
        for unit in units:
            if (
                unit > 100 * tolerance
                and np.abs(np.rint(offsets / unit) * unit - offsets).max() <= tolerance + 1e-9 * unit
            ):
                return cls(origin=distinct[0] % unit, unit=unit, is_integer=True)
        return cls(origin=0, unit=1, is_integer=False)

    def to_steps(self, times: Array) -> Array:
        steps = (times - self.origin) / self.unit
        return np.rint(steps) if self.is_integer else steps

    def to_times(self, steps: Array) -> Array:
        times = self.origin + self.unit * steps
        return times.round(9) if self.is_integer and self.unit % 1 else times


class StaticEventTime(ArraySerializable, frozen=True):
    """A static numeric column that holds a time, such as the end of follow-up."""

    column: int
    from_start: bool  # relative to the series' first row
    is_upper_bound: bool  # an upper bound on the series' times
    time_left: NormalScoreTransform

    def to_steps(self, static: Array, grid: TimeGrid) -> Array:
        return _convert_event_times(static, self.column, self.from_start, grid)


class TimeFeatureEncoder(ArraySerializable, frozen=True):
    """The last static column is the series' start time. Times are in grid steps."""

    grid: TimeGrid
    end: float
    min_length: int
    max_length: int
    times: NormalScoreTransform
    elapsed: NormalScoreTransform
    event_times: list[StaticEventTime]
    periods: list[float]
    landmarks: list[float] = []  # times at which irregular series often have a row, such as an index date

    @classmethod
    def fit(
        cls, grid: TimeGrid, series: Series, numeric_columns: list[int], min_group_size: int
    ) -> TimeFeatureEncoder:
        assert series.static_values is not None
        times, series_index, static = series.times, series.series_index, series.static_values
        min_length, max_length = compute_shared_range(
            series.lengths * 1.0, np.arange(len(series)), min_group_size
        )
        end = compute_shared_range(times, series_index, min_group_size)[1]
        return cls(
            grid=grid,
            end=round(end) if grid.is_integer else end,
            min_length=round(min_length),
            max_length=round(max_length),
            times=NormalScoreTransform.fit(times, series_index, min_group_size),
            elapsed=NormalScoreTransform.fit(times - static[series_index, -1], series_index, min_group_size),
            event_times=_find_event_times(grid, series, numeric_columns, min_group_size),
            periods=_select_periods(series, grid),
            landmarks=_find_landmarks(series),
        )

    @property
    def feature_count(self) -> int:
        return 4 + 2 * len(self.event_times) + 3 * len(self.periods) + 2 * len(self.landmarks)

    def compute_landmark_distances(self, times: Array) -> Array:
        """Return the (rows, landmarks) times until each landmark, or NaN once it is reached."""
        distances = np.array(self.landmarks) - times[:, None]
        return np.where(distances > 0, distances, np.nan)

    def get_time_limits(self, static: Array) -> Array:
        """Return the maximum time of each series."""
        limits = np.full(len(static), self.end)
        for event_time in self.event_times:
            if event_time.is_upper_bound:
                limits = np.fmin(limits, event_time.to_steps(static, self.grid))
        return np.floor(limits + 1e-6) if self.grid.is_integer else limits

    def write_features(self, times: Array, positions: Array, static: Array, out: Array) -> None:
        """Write (rows, feature_count) features to `out`."""
        remaining_time = self.end - times
        features = [
            self.times.compute_scores(times),
            self.elapsed.compute_scores(times - static[:, -1]),
            np.log1p(np.minimum(positions, self.max_length)),
            np.log1p(100 * np.abs(remaining_time) / (self.end - self.times.values[0] + 1e-9)).clip(max=5),
        ]
        for event_time in self.event_times:
            remaining_time = event_time.to_steps(static, self.grid) - times
            features += [
                np.nan_to_num(event_time.time_left.compute_scores(remaining_time)),
                remaining_time > 0,
            ]
        for period in self.periods:
            phase = times / period % 1
            features += [phase, np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase)]
        for landmark in self.landmarks:
            features += [times == landmark, np.log1p((landmark - times).clip(min=0))]
        out[:] = np.transpose(features)


def _convert_event_times(static: Array, column: int, from_start: bool, grid: TimeGrid) -> Array:
    return (static[:, column] - (0 if from_start else grid.origin)) / grid.unit + from_start * static[:, -1]


def _find_event_times(
    grid: TimeGrid, series: Series, numeric_columns: list[int], min_group_size: int
) -> list[StaticEventTime]:
    """Find static columns whose values lie within their series' time range or just after it."""
    assert series.static_values is not None
    static, last_times, event_times = series.static_values, series.times[series.offsets[1:] - 1], []
    for column in numeric_columns:
        for from_start in (False, True) if np.ptp(static[:, -1]) else (False,):
            event_steps = _convert_event_times(static, column, from_start, grid)
            observed = np.isfinite(event_steps)
            if observed.sum() < 10 or len(np.unique(static[observed, column])) < 5:
                continue
            after, spans = (event_steps - last_times)[observed], (last_times - static[:, -1])[observed]
            is_upper_bound = (
                np.mean(after < -1e-6) <= 0.01
                and after.std() < 0.8 * static[observed, column].std() / grid.unit
            )
            # If the rows surround time 0, so do they any column of small numbers, such as an age.
            has_time_scale = static[observed, column].std() / grid.unit > MIN_EVENT_SPREAD * np.median(spans)
            if is_upper_bound or (has_time_scale and np.mean((after < 0) & (after > -spans)) > 0.5):
                remaining_time = NormalScoreTransform.fit(
                    event_steps[series.series_index] - series.times, series.series_index, min_group_size
                )
                event_times.append(
                    StaticEventTime(
                        column=column,
                        from_start=from_start,
                        is_upper_bound=is_upper_bound,
                        time_left=remaining_time,
                    )
                )
    return sorted(event_times, key=lambda event_time: not event_time.is_upper_bound)[:MAX_EVENT_TIMES]


def _find_landmarks(series: Series) -> list[float]:
    """Find the times that far more series reach than the neighboring times."""
    times, counts = np.unique(series.times[series.values[:, 0] > 0], return_counts=True)
    typical_counts = (
        pd.Series(counts).rolling(LANDMARK_WINDOW, min_periods=1, center=True).median().to_numpy()
    )
    is_landmark = counts >= MIN_LANDMARK_SERIES + MIN_LANDMARK_RATIO * typical_counts
    return np.sort(times[is_landmark][np.argsort(-counts[is_landmark])[:MAX_LANDMARKS]]).tolist()


def _select_periods(series: Series, grid: TimeGrid) -> list[float]:
    """Select the periods, in steps, whose phase best predicts the interval or a column's change."""
    rows = np.flatnonzero(np.diff(series.series_index) == 0)[:20_000]
    if len(rows) < 50:
        return []
    changes = np.sign(np.nan_to_num(series.values[rows + 1] - series.values[rows]))
    intervals = series.times[rows + 1] - series.times[rows]
    changes = np.column_stack([changes, intervals > np.median(intervals)])
    candidates = np.array(CANDIDATE_PERIODS) / grid.unit
    # With closed hours or weekdays, a day or a week may have any number of steps.
    if series.wall_clock is not None:
        seconds, first_rows = np.unique(series.wall_clock, return_index=True)
        steps = series.times[first_rows]
        day, week = (np.median(np.interp(seconds + cycle, seconds, steps) - steps) for cycle in (DAY, WEEK))
        if grid.is_integer and week >= 2 and np.ptp(seconds) >= 2 * WEEK:
            candidates = np.r_[day, week, week * YEAR / WEEK].round(6)
            # One unusual weekday has little power in the signs of the changes.
            levels = pd.DataFrame(series.values[rows])
            levels -= levels.groupby(series.series_index[rows]).transform("mean")
            changes = np.column_stack([changes, levels.fillna(0)])
    return select_candidate_periods(series.times[rows], changes, candidates, np.ptp(series.times))

"""The features that condition each cell. Training and sampling build them with the same code."""

from functools import cached_property

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.column_encoder import ColumnEncoder
from tsgen.models.rowwise.event_history import EventHistory
from tsgen.models.rowwise.exposure import RATE_FEATURE_COUNT, Exposure
from tsgen.models.rowwise.season_prior import SeasonPrior
from tsgen.models.rowwise.time_features import TimeFeatureEncoder

SUMMARY_COUNT = 9
MAX_SEASON_LENGTH = 60  # rows
RECENT_ROWS = 5


class FeatureLayout(ArraySerializable, frozen=True):
    """The offset of each feature. A cell is conditioned on the features that precede its column's.

    Features: static columns | previous row's time and cells | running summaries | event history |
    current interval, time, cells.
    Anchors: static values | remaining time | time to each landmark | previous values | current row's values.
    """

    static: list[ColumnEncoder]  # the last is the start time
    varying: list[ColumnEncoder]  # the first is the interval since the previous row
    timeline: TimeFeatureEncoder
    exposures: list[Exposure] = []  # each one's features directly precede those of its column
    season_prior: SeasonPrior | None = None
    event_history: EventHistory = EventHistory()

    @cached_property
    def static_offsets(self) -> Array:
        return np.cumsum([0, *(column.feature_count for column in self.static)])

    @cached_property
    def relative_offsets(self) -> Array:
        """The offset of each column's features within a row's. The time features follow the interval's."""
        widths = [column.feature_count for column in self.varying]
        for exposure in self.exposures:
            widths[exposure.column - 1] += RATE_FEATURE_COUNT
        return np.cumsum([0, widths[0] + self.timeline.feature_count, *widths[1:]])

    @cached_property
    def summary_offset(self) -> int:
        return int(self.static_offsets[-1] + self.relative_offsets[-1])

    @cached_property
    def event_history_offset(self) -> int:
        return self.summary_offset + SUMMARY_COUNT * len(self.varying)

    @cached_property
    def row_offsets(self) -> Array:
        return self.event_history_offset + self.event_history.feature_count + self.relative_offsets

    @cached_property
    def level_features(self) -> set[int]:
        """The features that encode the levels of the current row's cells."""
        return {
            int(offset) + index
            for column, offset in zip(self.varying[1:], self.row_offsets[1:], strict=False)
            for index in (0, *range(3, column.feature_count))
        }

    @cached_property
    def median_interval(self) -> float:
        return float(np.fmax(self.varying[0].median_value, 1))

    @cached_property
    def season_length(self) -> int:
        """The period in rows, or 1 if no period is at most MAX_SEASON_LENGTH rows."""
        rows = [round(period / self.median_interval) for period in self.timeline.periods]
        return next((count for count in rows if 1 < count <= MAX_SEASON_LENGTH), 1)

    def compute_phases(self, times: Array) -> Array:
        return np.rint(times / self.median_interval).astype(int) % self.season_length

    def get_feature_count(self, column: int) -> int:
        """Return the number of features that are known before a column's cell. The current ages follow the interval."""
        return self.row_offsets[column] - (0 if column else len(self.event_history.sparse_columns))

    def get_previous_anchor_index(self, column: int) -> int:
        return len(self.static) + 1 + len(self.timeline.landmarks) + column

    def get_anchor_index(self, column: int) -> int:
        return self.get_previous_anchor_index(column) + len(self.varying)

    def get_preferred_features(self, column: int) -> Array:
        """Return the feature indices of a column's history and of the time, by decreasing prior relevance."""
        previous_features = (
            self.static_offsets[-1]
            + self.relative_offsets[column]
            + np.arange(self.varying[column].feature_count)
        )
        summaries = self.summary_offset + column + len(self.varying) * np.arange(SUMMARY_COUNT)
        row = self.row_offsets[0] if column else self.static_offsets[-1]
        time = row + self.varying[0].feature_count + np.arange(self.timeline.feature_count)
        rate_count = RATE_FEATURE_COUNT * any(exposure.column == column for exposure in self.exposures)
        return np.r_[
            self.row_offsets[column] - rate_count + np.arange(rate_count),
            previous_features[0],
            summaries[0],
            time,
            self.row_offsets[: min(column, 1)],
            previous_features[1:],
            summaries[1:],
        ]


class FeatureState:
    """The features and anchors of the current row of several series."""

    def __init__(self, layout: FeatureLayout, series_count: int) -> None:
        self.layout, column_count = layout, len(layout.varying)
        self.features = np.zeros((series_count, layout.row_offsets[-1]), np.float32, order="F")
        self.anchors = np.full((series_count, layout.get_anchor_index(column_count)), np.nan, order="F")
        self.observed_counts = np.zeros((series_count, column_count), np.float32)
        self.seasonal_means = np.zeros((series_count, layout.season_length, column_count), np.float32)
        if layout.season_prior:
            self.seasonal_means[:] = layout.season_prior.profile
        self.exposure_totals = np.zeros((series_count, len(layout.exposures), 2))

    def __len__(self) -> int:
        return len(self.observed_counts)

    def select_rows(self, rows: Array) -> None:
        self.features = self.features[rows]
        self.anchors = self.anchors[rows]
        self.observed_counts = self.observed_counts[rows]
        self.seasonal_means, self.exposure_totals = self.seasonal_means[rows], self.exposure_totals[rows]

    @property
    def static(self) -> Array:
        return self.anchors[:, : len(self.layout.static)]

    @property
    def static_missing_mask(self) -> Array:
        return self.features[:, self.layout.static_offsets[:-1] + 2] > 0

    @property
    def event_history(self) -> Array:
        return self.features[:, self.layout.event_history_offset : self.layout.row_offsets[0]]

    @property
    def remaining_time(self) -> Array:
        return self.anchors[:, len(self.layout.static)]

    @property
    def previous_values(self) -> Array:
        return self.anchors[:, self.layout.get_previous_anchor_index(0) : self.layout.get_anchor_index(0)]

    @property
    def current_values(self) -> Array:
        return self.anchors[:, self.layout.get_anchor_index(0) :]

    def can_end(self, positions: Array | int) -> Array | bool:
        return positions + 1 >= self.layout.timeline.min_length

    def can_continue(self, positions: Array | int) -> Array:
        return (positions + 1 < self.layout.timeline.max_length) & (
            self.remaining_time >= self.layout.varying[0].low
        )

    def set_static(self, index: int, values: Array, is_missing: Array) -> None:
        start, end = self.layout.static_offsets[index : index + 2]
        self.layout.static[index].write_features(
            values, np.full(len(self), np.nan), is_missing, self.features[:, start:end]
        )
        self.anchors[:, index] = values

    def set_cell(self, index: int, values: Array, is_missing: Array) -> None:
        column, start = self.layout.varying[index], self.layout.row_offsets[index]
        column.write_features(
            values,
            self.previous_values[:, index],
            is_missing,
            self.features[:, start : start + column.feature_count],
        )
        self.current_values[:, index] = values
        for exposure, totals in zip(self.layout.exposures, self.exposure_totals.swapaxes(0, 1), strict=True):
            if exposure.column == index + 1:
                end = self.layout.row_offsets[index + 1]
                self.features[:, end - RATE_FEATURE_COUNT : end] = exposure.compute_features(
                    totals, self.previous_values, self.current_values
                )

    def set_time(self, times: Array, positions: Array) -> None:
        timeline, end = self.layout.timeline, self.layout.row_offsets[1]
        timeline.write_features(
            times, positions, self.static, self.features[:, end - timeline.feature_count : end]
        )
        self.remaining_time[:] = timeline.get_time_limits(self.static) - times

    def set_landmark_distances(self, previous_times: Array) -> None:
        anchors = self.anchors[:, len(self.layout.static) + 1 : self.layout.get_previous_anchor_index(0)]
        anchors[:] = self.layout.timeline.compute_landmark_distances(previous_times)

    def advance_row(self, times: Array, position: int) -> None:
        """Fold the finished row, at zero-based `position` in its series, into the history features."""
        layout, row = self.layout, self.features[:, self.layout.row_offsets[0] :]
        level, step, is_missing = (row[:, layout.relative_offsets[:-1] + offset] for offset in range(3))
        present = ~np.isnan(self.current_values)
        has_change = present & (self.observed_counts > 0)
        is_first = present & ~has_change
        self.observed_counts += present
        # One pseudo-observation at the population median shrinks each mean while there are few rows.
        rate = 1 / (self.observed_counts + 1)
        means, recent, season, trend, volatility, repeat_rate, missing_rate, first_level, staleness = (
            np.split(
                self.features[:, layout.summary_offset : layout.event_history_offset], SUMMARY_COUNT, axis=1
            )
        )
        means += present * rate * (level - means)
        recent += present * (level - means - recent) / RECENT_ROWS
        if layout.season_length > 1:
            series, phase, prior = np.arange(len(self)), layout.compute_phases(times), layout.season_prior
            cycles = position // layout.season_length + 1 + (prior.weights if prior else 0)
            self.seasonal_means[series, phase] += (
                present * (level - self.seasonal_means[series, phase]) / cycles
            )
            if prior or position + 1 >= layout.season_length:
                season[:] = self.seasonal_means[series, (phase + 1) % layout.season_length] - means
            if (
                prior and position + 1 < layout.season_length
            ):  # an unseen phase gets the series' offset so far
                season += (self.seasonal_means - prior.profile).sum(1) / (position + 1)
        trend += has_change * rate * (step - trend)
        volatility += has_change * rate * (np.abs(step) - 0.8 - volatility)
        repeat_rate += has_change * rate * ((self.current_values == self.previous_values) - repeat_rate)
        missing_rate += (is_missing - missing_rate) / (position + 1)
        first_level += is_first * level
        staleness[:] = ~present * np.log1p(np.exp(staleness))  # log(1 + rows since the last observed value)
        layout.event_history.advance_row(self.current_values, self.event_history)
        self.set_landmark_distances(times)
        self.features[:, layout.static_offsets[-1] : layout.summary_offset] = row
        for index, exposure in enumerate(layout.exposures):
            self.exposure_totals[:, index] += exposure.get_pairs(self.current_values)
        np.copyto(self.previous_values, self.current_values, where=present)

"""The support of one column, and the features that it provides to later cells."""

from functools import cached_property

import numpy as np

from tsgen.data.constraints import round_to_resolution
from tsgen.data.schema import Channel
from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.normal_scores import NormalScoreTransform
from tsgen.privacy.schemas import has_shared_tail, restrict_channel
from tsgen.privacy.thresholds import find_shared_values

MAX_INDICATORS = 12


class ColumnEncoder(ArraySerializable, frozen=True):
    """A numeric column, or a categorical one with the codes 0, 1, 2 and so on."""

    categorical: bool
    low: float
    high: float
    resolution: float | None
    levels: SerializableArray | None  # the support, if it has few values
    # The most frequent categorical levels, each with an indicator feature.
    indicator_levels: SerializableArray
    marginal: NormalScoreTransform
    changes: NormalScoreTransform  # of the changes between consecutive values

    @classmethod
    def fit(
        cls, channel: Channel, values: Array, previous: Array, series_index: Array, min_group_size: int
    ) -> ColumnEncoder:
        """`previous` holds the preceding value in the same series for each of `values`."""
        is_categorical = channel.kind == "categorical"
        if (
            channel.levels
            and not is_categorical
            and has_shared_tail(channel, values, series_index, min_group_size)
        ):
            channel = channel.model_copy(update={"levels": None})
        channel = restrict_channel(channel, values, series_index, min_group_size)
        levels, indicated = None if channel.levels is None else np.array(channel.levels), np.empty(0)
        low, high = channel.low, channel.high
        if is_categorical:
            levels, row_counts = find_shared_values(values, series_index, min_group_size)
            low, high = (levels[0], levels[-1]) if len(levels) else (0, 0)
            indicated = levels[np.argsort(-row_counts, kind="stable")[: MAX_INDICATORS * (len(levels) > 2)]]
        elif len(np.unique(series_index[~np.isnan(values)])) < min_group_size:
            levels = np.empty(0)
        return cls(
            categorical=is_categorical,
            low=low,
            high=high,
            resolution=channel.resolution,
            levels=levels,
            indicator_levels=indicated,
            marginal=NormalScoreTransform.fit(values, series_index, min_group_size),
            changes=NormalScoreTransform.fit(
                compute_changes(values, previous, low > 0, channel.resolution), series_index, min_group_size
            ),
        )

    @cached_property
    def median_value(self) -> float:
        """NaN if all the column's values are suppressed for privacy."""
        if self.levels is not None and not len(self.levels):
            return np.nan
        return float(self.round_values(self.marginal.compute_values(np.zeros(1)))[0])

    @property
    def feature_count(self) -> int:
        """Level, change, missingness flag, and one indicator per level in `indicator_levels`."""
        return 3 + len(self.indicator_levels)

    def round_values(self, values: Array) -> Array:
        if self.levels is None:
            return round_to_resolution(values, self.resolution)
        return self.levels[((self.levels[1:] + self.levels[:-1]) / 2).searchsorted(values)]

    def get_upper_bounds(self, limits: Array) -> Array:
        """Return the largest valid value not above each limit, or else the column's minimum."""
        limits = limits.clip(self.low, self.high)
        return limits if self.levels is None else self.levels[self.levels.searchsorted(limits, "right") - 1]

    def is_valid_value(self, values: Array) -> Array:
        return (self.low <= values) & (values <= self.high) & (self.round_values(values) == values)

    def replace_rare_levels(self, values: Array, rng: np.random.Generator) -> Array:
        """Replace each rare level: a categorical one by a random row's, a numeric one by the nearest level."""
        if self.levels is None:
            return values
        is_supported = np.isin(values, self.levels)
        if not is_supported.any():
            return np.full(len(values), np.nan)
        replacements = (
            rng.choice(values[is_supported], len(values)) if self.categorical else self.round_values(values)
        )
        return np.where(is_supported | np.isnan(values), values, replacements)

    def write_features(self, values: Array, previous: Array, is_missing: Array, out: Array) -> None:
        """Write (rows, feature_count) features to `out`. A missing cell has the previous level and no change."""
        latest = np.where(np.isnan(values), previous, values)
        out[:, 0] = self.marginal.compute_scores(latest)
        out[:, 1] = self.changes.compute_scores(
            compute_changes(values, previous, self.low > 0, self.resolution)
        )
        out[:, 2] = is_missing
        out[:, 3:] = latest[:, None] == self.indicator_levels
        out[np.isnan(out)] = 0


def compute_changes(values: Array, reference: Array, is_ratio: bool, resolution: float | None) -> Array:
    """Return log ratios, or differences rounded to `resolution` so that equal ones are identical floats."""
    if is_ratio:
        return np.log(values.clip(min=1e-150) / reference.clip(min=1e-150))
    return round_to_resolution(values - reference, resolution)

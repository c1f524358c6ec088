"""Encoding of static columns as regression features."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.array_tree import SerializableArray
from tsgen.privacy.thresholds import MIN_GROUP_SIZE

MAX_LEVELS = 12  # per categorical column, one-hot encoded


@dataclass(frozen=True)
class StaticFeatureEncoder:
    """Each feature is a standardized numeric column, or the indicator of one level of a categorical one."""

    columns: SerializableArray
    levels: SerializableArray  # NaN for a numeric column
    means: SerializableArray
    scales: SerializableArray

    @classmethod
    def fit(cls, series: Series, schema: Schema) -> StaticFeatureEncoder:
        features = []
        for column, levels in enumerate(schema.static_levels if series.static_values is not None else []):
            assert series.static_values is not None
            observed = series.static_values[:, column][~np.isnan(series.static_values[:, column])]
            if levels:
                counts = np.bincount(observed.astype(int))
                common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
                features += [
                    (column, level, counts[level] / len(observed), 0.5)
                    for level in common[counts[common] >= MIN_GROUP_SIZE]
                ]
            elif len(observed) >= MIN_GROUP_SIZE and np.ptp(observed):
                features.append((column, np.nan, observed.mean(), observed.std()))
        columns, *rest = np.array(features, float).reshape(-1, 4).T
        return cls(columns.astype(int), *rest)

    def encode(self, series: Series) -> Array:
        """(N, S), and zero where a value is missing."""
        if series.static_values is None:
            return np.zeros((len(series), len(self.columns)))
        raw = series.static_values[:, self.columns]
        standardized = (np.where(np.isnan(self.levels), raw, raw == self.levels) - self.means) / self.scales
        return np.where(np.isnan(raw), 0, standardized.clip(-4, 4))

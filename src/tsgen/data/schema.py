"""The metadata available to a model: each channel's kind, bounds and scale, and the data's shape."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tsgen.data.series import Array, Series

MAX_LEVELS = 32
MAX_DECIMALS = 4


class Channel(BaseModel, frozen=True, extra="forbid"):
    """The metadata of one channel, in the data's units.

    Attributes
    ----------
    name : str
        The channel's name.
    kind : {"continuous", "integer", "categorical"}
        A categorical channel is the indicator of one level.
    mean, scale : float
        The mean and standard deviation that standardize the channel.
    low, high : float
        The range of the training values.
    resolution : float or None
        Every observed value is a multiple of it.
    levels : list of float, or None
        The only values that a discrete channel takes.
    """

    name: str
    kind: Literal["continuous", "integer", "categorical"]
    mean: float
    scale: float
    low: float
    high: float
    resolution: float | None = None
    levels: list[float] | None = None
    # Group index: the channel that this one duplicates, its category's first one-hot channel, or itself.
    group_index: int


class Schema(BaseModel, frozen=True, extra="forbid"):
    """The metadata of the training data that is available to a model.

    Attributes
    ----------
    channels : list of Channel
        One entry per channel.
    steps : int
        The window length.
    time_step : float
        The median time between consecutive rows.
    rows, series : int
        The numbers of training rows and series.
    observed_share : float
        The fraction of the cells that are observed.
    static, covariates : int
        The widths S of `Batch.static` and K of `Batch.covariates`.
    static_levels : list of int
        The number of levels in each column of `Series.static_values`; 0 for a numeric column.
    """

    channels: list[Channel]
    steps: int
    time_step: float
    rows: int
    series: int
    observed_share: float
    static: int = 0
    covariates: int = 0
    static_levels: list[int] = []

    @classmethod
    def from_series(
        cls,
        series: Series,
        steps: int,
        names: Sequence[str] | None = None,
        category_groups: Mapping[int, int] | None = None,
        static_levels: Sequence[int] = (),
    ) -> Schema:
        """Infer from training data. `category_groups` maps each one-hot channel to its group's first."""
        categories = category_groups or {}
        group_indices = {**_find_duplicate_channels(series.values, set(categories)), **categories}
        channels = [
            infer_channel(
                column, names[c] if names else f"channel {c}", group_indices.get(c, c), c in categories
            )
            for c, column in enumerate(series.values.T)
        ]
        intervals = series.intervals
        intervals = intervals[intervals > 0]
        return cls(
            channels=channels,
            steps=min(steps, int(series.lengths.max())),
            time_step=float(np.median(intervals)) if len(intervals) else 1.0,
            rows=len(series.values),
            series=len(series),
            observed_share=float(series.observed.mean()),
            static=0 if series.static is None else series.static.shape[1],
            covariates=0 if series.covariates is None else series.covariates.shape[1],
            static_levels=list(static_levels),
        )

    @property
    def width(self) -> int:
        """The number of channels, C."""
        return len(self.channels)

    @property
    def windows(self) -> int:
        """The approximate number of distinct windows in the data."""
        return max(self.series, self.rows - self.series * (self.steps - 1))

    def per_channel(self, field: str) -> Array:
        return np.array([getattr(channel, field) for channel in self.channels])

    def standardize_values(self, values: Array) -> Array:
        """Standardize in float64, which large meter readings require, and then cast to float32."""
        centred = values - self.per_channel("mean")
        centred /= self.per_channel("scale")
        return centred.astype(np.float32)

    def restore_units(self, values: Array) -> Array:
        return values * self.per_channel("scale") + self.per_channel("mean")


def infer_channel(column: Array, name: str = "", group_index: int = 0, categorical: bool = False) -> Channel:
    observed = column[~np.isnan(column)]
    if not len(observed):
        return Channel(name=name, kind="continuous", mean=0, scale=1, low=0, high=0, group_index=group_index)
    low, high = float(observed.min()), float(observed.max())
    distinct = np.unique(observed)
    resolution = _infer_resolution(distinct)
    is_integer = resolution is not None and resolution >= 1
    # Few distinct values count as levels only if they recur: any short series has few distinct values.
    is_discrete = len(distinct) <= MAX_LEVELS and len(observed) >= (5 if is_integer else 20) * len(distinct)
    return Channel(
        name=name,
        kind="categorical" if categorical else "integer" if is_integer else "continuous",
        mean=float(observed.mean()) if low < high else low,
        scale=float(observed.std() or 1) if low < high else 1.0,  # the variance of tiny values underflows
        low=low,
        high=high,
        resolution=resolution,
        levels=distinct.tolist() if is_discrete else None,
        group_index=group_index,
    )


def _infer_resolution(distinct: Array) -> float | None:
    for decimals in range(MAX_DECIMALS + 1):
        if np.array_equal(distinct.round(decimals), distinct):
            # Infer a common factor, such as multiples of 10, only from many distinct values.
            infer_factor = len(distinct) > MAX_LEVELS and np.abs(distinct).max() < 1e12
            factor = np.gcd.reduce(np.rint(distinct * 10**decimals).astype(np.int64)) if infer_factor else 1
            return float(factor / 10**decimals)
    return None


def _find_duplicate_channels(values: Array, excluded_channels: set[int]) -> dict[int, int]:
    """Map each channel that equals an earlier one, wherever both are observed, to that channel's index."""
    duplicates: dict[int, int] = {}
    sampled_rows = values[:: max(1, len(values) // 500)]
    for c in sorted(set(range(values.shape[1])) - excluded_channels):
        differs = (np.abs(sampled_rows[:, :c] - sampled_rows[:, c, None]) > 0).any(0)
        for earlier in sorted(set(np.flatnonzero(~differs).tolist()) - excluded_channels - set(duplicates)):
            both_observed = ~np.isnan(values[:, earlier] + values[:, c])
            common_values = values[both_observed, c]
            if (
                np.array_equal(common_values, values[both_observed, earlier])
                and len(np.unique(common_values)) >= 10
            ):
                duplicates[c] = earlier
                break
    return duplicates

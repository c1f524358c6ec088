"""Event-aligned series with a common shape, such as dose curves, encoded as standardized residuals."""

from typing import Any, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.privacy.thresholds import MIN_GROUP_SIZE
from tsgen.tables.columns.evidence import beats_plain_number, center_series
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.row_index import RowIndex, is_interval_end
from tsgen.tables.values import ColumnValues

MIN_SERIES, MIN_DISTINCT = 10, 33
MAX_KNOTS, ROWS_PER_KNOT = 128, 8
MIN_YEAR = 1500  # a numeric time above this is interpreted as a year
MIN_RELATIVE_STD = 0.3  # fraction of the maximum standard deviation
MIN_EXPLAINED_VARIANCE = 0.6  # fraction of the within-series variance
MAX_ROWS = 300_000


class CurveColumn(NumberColumn, frozen=True):
    kind: Literal["curve"] = "curve"  # type: ignore[assignment]
    from_start: bool  # if False, the time column is already relative to the event
    ages: list[float]
    means: list[float]
    scales: list[float]

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        rows = raw.rows
        if rows.series_count < MIN_SERIES or not raw.is_time_varying or len(raw.unique_values) < MIN_DISTINCT:
            return False
        if raw.is_sparse or is_interval_end(raw.clean_values, rows):
            return False
        if (rows.wall_clock is not None or rows.ticks.min() > MIN_YEAR) and _has_common_start(rows):
            return False  # the shape depends on the calendar, and would not restart in a later table
        curve = _fit_mean_curve(raw)
        sample_indices = _sample_observed_rows(raw)
        series_index = rows.series_index[sample_indices]
        ages = _compute_ages(rows, curve["from_start"], sample_indices)
        observed = raw.clipped_values[sample_indices]
        residuals = observed - np.interp(ages, curve["ages"], curve["means"])
        # A knot's mean includes the cell itself. The factor gives the leave-one-out error.
        residuals *= 1 / (1 - min(len(curve["ages"]) / len(observed), 0.5))
        return beats_plain_number(
            center_series(residuals, series_index),
            center_series(observed, series_index),
            1 - MIN_EXPLAINED_VARIANCE,
        )

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if raw.rows.series_count < MIN_SERIES:
            raise raw.make_kind_error("curve", f"at least {MIN_SERIES} series")
        curve = _fit_mean_curve(raw)
        if raw.task == "fill" and _has_common_start(raw.rows):
            # An imputer learns the mean curve better from the other series.
            curve |= {"ages": [0.0], "means": [0.0], "scales": [1.0]}
        elif raw.task != "sample":
            # Where the curves coincide the residual is only noise, which scaling must not amplify.
            curve["scales"] = np.clip(curve["scales"], MIN_RELATIVE_STD * max(curve["scales"]), None).tolist()
        return super().fit(raw, static=False, **curve)

    def _interpolate_moments(self, store: ColumnValues) -> tuple[Array, Array]:
        ages = _compute_ages(store.rows, self.from_start)
        return np.interp(ages, self.ages, self.means), np.interp(ages, self.ages, self.scales)

    def encode(self, store: ColumnValues) -> Array:
        means, stds = self._interpolate_moments(store)
        return ((store[self.name] - means) / stds.clip(min=1e-3 * max(self.scales) + 1e-300))[:, None]

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        means, stds = self._interpolate_moments(store)
        return self.conform_values(means + stds * channels[:, 0])

    def format_description(self) -> str:
        return "keeps its shape from each series' start"


def _has_common_start(rows: RowIndex) -> bool:
    return bool(np.unique(rows.ticks[rows.first_rows], return_counts=True)[1].max() > 0.8 * rows.series_count)


def _compute_ages(rows: RowIndex, from_start: bool, indices: Array | slice = slice(None)) -> Array:
    return rows.ticks[indices] - from_start * rows.ticks[rows.first_rows][rows.series_index[indices]]


def _sample_observed_rows(raw: RawColumn) -> Array:
    """Return the indices of observed rows. Subsample randomly: a stride could select a single age."""
    observed = np.flatnonzero(np.isfinite(raw.clean_values))
    return (
        observed
        if len(observed) <= MAX_ROWS
        else observed[np.random.default_rng(0).integers(len(observed), size=MAX_ROWS)]
    )


def _fit_mean_curve(raw: RawColumn) -> dict[str, Any]:
    rows, from_start = raw.rows, raw.rows.wall_clock is not None or not _has_common_start(raw.rows)
    sample_indices = _sample_observed_rows(raw)
    ages = _compute_ages(rows, from_start, sample_indices)
    # Use only ages that MIN_GROUP_SIZE series reach, so that no knot reveals a single series.
    used = ages <= np.sort(_compute_ages(rows, from_start, rows.last_rows))[-MIN_GROUP_SIZE]
    ages, values = ages[used], raw.clipped_values[sample_indices[used]]
    quantile_levels = np.linspace(0, 1, np.clip(len(ages) // ROWS_PER_KNOT, 2, 4 * MAX_KNOTS), endpoint=False)
    edges = np.unique(np.quantile(ages, quantile_levels, method="inverted_cdf"))
    bins = edges[:: -(-len(edges) // MAX_KNOTS)].searchsorted(ages, "right") - 1
    counts = np.bincount(bins)
    knots, means = (np.bincount(bins, part) / counts for part in (ages, values))
    stds = np.sqrt(np.bincount(bins, (values - np.interp(ages, knots, means)) ** 2) / counts)
    # Smooth the standard deviations: their sampling noise would appear in every generated curve.
    smoothed_stds = np.convolve(np.pad(stds, 2, "edge"), np.array([1, 2, 3, 2, 1]) / 9, "valid") * (
        stds > 1e-12
    )
    return {
        "from_start": from_start,
        "ages": knots.tolist(),
        "means": means.tolist(),
        "scales": smoothed_stds.tolist(),
    }

"""Means instead of medians, for amounts that are summed. The median of a mostly zero amount is mostly zero."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tsgen.data.series import Array, Series
from tsgen.models.protocols import INTERVAL, Capability, SeriesModel
from tsgen.pipelines.backtest import iter_outage_masks
from tsgen.stats.gap_lengths import compute_gap_lengths, compute_neighbor_distances
from tsgen.tables.codec import Codec, EncodedTable

Point = Literal["mean", "median"]
# The extended Pearson-Tukey estimate of a mean from the median and the 5% and 95% quantiles.
PEARSON_TUKEY_WEIGHTS = np.array([0.63, 0.185, 0.185])
# Each gap length has its own weights, and those between them are interpolated.
GAP_LENGTHS = 1, 4, 64
MAX_GAP_FRACTION = 0.1  # of a table's rows
MIN_POSITIVE_CELLS, EM_ITERATIONS = 10, 100
MIN_PRIOR_COUNT = 1e-3


class MeanRegression(BaseModel, frozen=True, extra="forbid"):
    """An amount's mean, as a weighted sum of its predicted median, its upper quantile and its series' mean."""

    column: str
    past_only: bool  # of the quantiles that it is fitted to
    pooled_mean: float  # the harmonic mean of the series' means
    prior_count: float  # the weight of `pooled_mean` in a series' mean, in cells
    weights: list[float] = []

    @classmethod
    def from_amounts(
        cls, column: str, past_only: bool, amounts: Array, series_index: Array
    ) -> MeanRegression:
        """Return a regression without weights. `prior_count` is the variance within series over that between them."""
        sums, counts = np.bincount(series_index, amounts), np.bincount(series_index)
        means, series_count = sums[series_index] / counts[series_index], np.count_nonzero(counts)
        within = np.square(amounts - means).sum() / max(len(amounts) - series_count, 1)
        between = max(means.var() - within * (series_count - 1) / len(amounts), 1e-6 * amounts.var())
        prior_count = max(within / (between or 1), MIN_PRIOR_COUNT)
        # The arithmetic mean of meters that are far apart would dominate the smallest one's short history.
        shrunken_means = (sums + prior_count * amounts.mean()) / (counts + prior_count)
        prior_mean = 1 / np.average(1 / shrunken_means, weights=counts)
        return cls(column=column, past_only=past_only, pooled_mean=prior_mean, prior_count=prior_count)

    def build_design(
        self, quantiles: Array, series: Series, channel: int, time_step: float, past_only: bool
    ) -> Array:
        """Return a row of regressors for each missing cell of `channel`, given its (3, M) `quantiles`."""
        is_known = ~np.isnan(series.values[:, channel])
        terms = np.stack([np.where(is_known, series.values[:, channel].clip(0), 0), is_known])
        terms[:, series.offsets[:-1]] = 0  # a meter's first increment is a placeholder that all series share
        sums, counts = series.compute_cumulative_sums(terms)[
            :, ~is_known if past_only else series.last_rows[series.series_index[~is_known]]
        ]
        means = (sums.clip(0) + self.prior_count * self.pooled_mean) / (counts + self.prior_count)
        median, _, upper = quantiles.clip(0)
        # The upper quantile is heavy-tailed: entered linearly, it multiplies the total of a gap beside a storm.
        regressors = np.stack([median, np.sqrt(upper * means), means], 1)
        lengths = compute_gap_lengths(*compute_neighbor_distances(series, is_known, time_step, past_only))
        basis = [np.interp(np.log(lengths), np.log(GAP_LENGTHS), unit) for unit in np.eye(len(GAP_LENGTHS))]
        return np.hstack([regressors * column[:, None] for column in basis])

    def fit_weights(self, examples: Array) -> MeanRegression:
        """Fit a Poisson regression with an identity link by EM, to rows of an amount and its regressors.

        The fitted total is right at each of `GAP_LENGTHS`.
        """
        weights, sums = np.tile(PEARSON_TUKEY_WEIGHTS, len(GAP_LENGTHS)), examples[:, 1:].sum(0)
        positive = examples[examples[:, 0] > 0]
        amounts, design = positive[:, 0], positive[:, 1:]
        for _ in range(EM_ITERATIONS):
            ratios = amounts / (design @ weights) @ design
            weights *= np.divide(ratios, sums, out=np.ones_like(sums), where=sums > 0)
        return self.model_copy(update={"weights": weights.tolist()})


def fit_mean_regressions(
    model: SeriesModel, codec: Codec, series: Series, past_only: bool
) -> list[MeanRegression]:
    """Regress each amount column's held-out values on the model's quantiles."""
    regressions = {}
    for column in () if Capability.INTERPOLATES in model.capabilities else codec.varying_columns:
        if column.is_amount:
            channel = codec.channel_slices[column.name].start
            is_known = ~np.isnan(series.values[:, channel])
            amounts, series_index = series.values[is_known, channel].clip(0), series.series_index[is_known]
            if np.count_nonzero(amounts) >= MIN_POSITIVE_CELLS:
                regressions[channel] = MeanRegression.from_amounts(
                    column.name, past_only, amounts, series_index
                )
    examples: dict[int, list[Array]] = {channel: [] for channel in regressions}
    for visible in _iter_masked_series(series, list(regressions)):
        estimates = model.fill(visible, [0.5, *INTERVAL] if model.has_intervals else [0.5], past_only, 0)
        for channel, regression in regressions.items():
            quantiles = _select_missing_quantiles(estimates, visible, channel)
            design = regression.build_design(quantiles, visible, channel, model.schema.time_step, past_only)
            table = np.c_[series.values[np.isnan(visible.values[:, channel]), channel].clip(0), design]
            examples[channel].append(table[np.isfinite(table).all(1)])
    return [regressions[channel].fit_weights(np.vstack(tables)) for channel, tables in examples.items()]


def convert_to_means(
    estimates: Array,
    model: SeriesModel,
    codec: Codec,
    encoded: EncodedTable,
    regressions: Sequence[MeanRegression],
    point: Point | None,
) -> list[int]:
    """Replace medians in the (1 or 3, R, C) `estimates` with means, and return the channels of the amounts.

    By default only the columns in `regressions` are converted.
    """
    series, store, amount_channels = encoded.series, encoded.parsed.store, []
    # A column's regression for the other direction applies only if it has none for this one.
    by_column = {
        each.column: each for each in sorted(regressions, key=lambda each: each.past_only == store.past_only)
    }
    for column in codec.varying_columns:
        regression = by_column.get(column.name)
        if point == "median" or not (regression or (point and column.has_intervals)):
            continue
        channel = codec.channel_slices[column.name].start
        is_missing, means = np.isnan(series.values[:, channel]), np.zeros(len(series.values))
        quantiles = _select_missing_quantiles(estimates, series, channel)
        if regression:
            design = regression.build_design(
                quantiles, series, channel, model.schema.time_step, store.past_only
            )
            means[is_missing] = design @ regression.weights
        else:
            means[is_missing] = PEARSON_TUKEY_WEIGHTS @ (quantiles.clip(0) if column.is_amount else quantiles)
        estimates[0, is_missing, channel] = store.columns[column.name].round_means(means, store.rows)[
            is_missing
        ]
        amount_channels += [channel] * column.is_amount
    return amount_channels


def _iter_masked_series(series: Series, channels: list[int]) -> Iterator[Series]:
    """Yield copies of `series` that hide each cell of `channels` once in a gap of about each of `GAP_LENGTHS`."""
    rng, row_count = np.random.default_rng(0), len(series.values)
    for gap_length in GAP_LENGTHS if channels else ():
        # The lengths vary, so that no mask has the table's period.
        run_lengths = min(gap_length, MAX_GAP_FRACTION * row_count) * rng.uniform(0.5, 1.6, row_count)
        for mask in iter_outage_masks(series.observed[:, channels], np.rint(run_lengths).clip(1)):
            hidden = np.zeros(series.values.shape, bool)
            hidden[:, channels] = mask
            yield series.hide_cells(hidden)


def _select_missing_quantiles(estimates: Array, series: Series, channel: int) -> Array:
    """(3, M). The median stands in for the bounds of a model without intervals."""
    quantiles = estimates[:, np.isnan(series.values[:, channel]), channel]
    return np.broadcast_to(quantiles, (3, quantiles.shape[1]))

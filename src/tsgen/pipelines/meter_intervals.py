"""Intervals on a meter's readings, from any model's errors in held-out outages.

The error of a reading is the sum of its increments' errors, whose correlation no model's cell intervals give.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.protocols import COVERAGE, Capability, SeriesModel
from tsgen.pipelines.backtest import iter_outage_masks, sample_outage_lengths
from tsgen.stats.quantile_regression import fit_log_scale
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.cumulative import find_known_neighbors
from tsgen.tables.columns.meter import MeterColumn
from tsgen.tables.row_index import take_or_nan
from tsgen.tables.value_store import ValueStore
from tsgen.tables.values import ColumnValues

# Indexed by column, then by "inside" (between two readings) or "edge".
MeterSlopes = dict[str, dict[str, list[float]]]
# Of the intercept, and the logs of the depth, the length and the rate.
PRIOR_SLOPES = np.array([0, 0.7, 0.1, 1])
RIDGE, MIN_CELLS = 30, 50
RATE_ROWS = 8  # over which the rate before an open-ended gap is averaged


def hide_clipped_meters(codec: Codec, encoded: EncodedTable, protected: Series) -> ColumnValues:
    """Return the table's values without the meters that privacy protection clipped, so that no slope depends on them."""
    store, hidden = encoded.parsed.store, {}
    for meter in _find_meters(codec):
        channels = codec.channel_slices[meter.name]
        is_clipped = np.abs(protected.values[:, channels] - encoded.series.values[:, channels]) > 0
        is_clipped = np.logical_or.reduceat(is_clipped.any(1), store.rows.first_rows)
        hidden[meter.name] = np.where(is_clipped[store.rows.series_index], np.nan, store[meter.name])
    return replace(store, values=store.values | hidden)


def fit_meter_slopes(
    model: SeriesModel, codec: Codec, series: Series, store: ColumnValues, past_only: bool
) -> MeterSlopes:
    """Regress the log of the `COVERAGE` quantile of each meter's held-out errors on `_build_design`."""
    slopes: MeterSlopes = {}
    if not (meters := _find_meters(codec)):
        return slopes
    observed = np.stack([np.isfinite(store[meter.name]) for meter in meters], 1)
    run_lengths = sample_outage_lengths(observed, series, np.random.default_rng(0))
    # A model that is fitted for one direction cannot fill in the other.
    for is_causal in {past_only, past_only or Capability.CAUSAL not in model.capabilities}:
        folds = [
            list(_iter_examples(model, codec, series, replace(store, past_only=is_causal), mask))
            for mask in iter_outage_masks(observed, run_lengths)
        ]
        for meter, table in zip(meters, map(np.vstack, zip(*folds, strict=True)), strict=True):
            if len(table) >= MIN_CELLS:
                errors = (
                    np.abs(table[:, 0]) + meter.resolution / 4
                )  # an error is known to within the resolution
                slopes.setdefault(meter.name, {})["edge" if is_causal else "inside"] = _fit_slopes(
                    errors, table[:, 1:]
                )
    return slopes


def compute_meter_bounds(slopes: MeterSlopes, known: ColumnValues, values: ValueStore) -> dict[str, Array]:
    """(2, R) the interval of each meter in `slopes`. It is NaN where no slope applies."""
    bounds = {}
    for name, sides in slopes.items():
        meter, half_widths = values.columns[name], np.full(len(known.rows), np.nan)
        assert isinstance(meter, MeterColumn)
        rows, is_inside, design = _build_design(meter, known)
        for side, side_slopes in sides.items():
            selected = is_inside == (side == "inside")
            half_widths[rows[selected]] = np.exp(design[selected] @ side_slopes)
        bounds[name] = np.stack(meter.build_interval(values[name], half_widths, known)) + 0 * half_widths
    return bounds


def _find_meters(codec: Codec) -> list[MeterColumn]:
    return [column for column in codec.varying_columns if isinstance(column, MeterColumn)]


def _iter_examples(
    model: SeriesModel, codec: Codec, series: Series, store: ColumnValues, mask: Array
) -> Iterator[Array]:
    """Impute the readings in the (R, meters) `mask`. For each meter, yield rows of an error and its regressors."""
    meters = _find_meters(codec)
    masked = {
        meter.name: np.where(mask[:, index], np.nan, store[meter.name]) for index, meter in enumerate(meters)
    }
    visible, hidden = replace(store, values=masked), np.zeros_like(series.observed)
    for meter in meters:
        hidden[:, codec.channel_slices[meter.name]] = np.isnan(meter.encode(visible))
    (estimates,) = model.fill(series.hide_cells(hidden), [0.5], store.past_only, 0)
    starts = np.full(series.series_count, np.nan)
    for meter in meters:
        readings = meter.decode(estimates[:, codec.channel_slices[meter.name]], starts, visible)
        rows, is_inside, design = _build_design(meter, visible)
        errors = (readings - store[meter.name])[rows]
        yield np.c_[errors, design][np.isfinite(errors) & (is_inside != store.past_only)]


def _build_design(meter: MeterColumn, store: ColumnValues) -> tuple[Array, Array, Array]:
    """Return the unknown rows after a reading, whether a reading follows each, and their regressors."""
    known, steps = store[meter.name], store.rows.ticks / meter.step
    earlier, later = find_known_neighbors(known, store.rows, store.past_only)
    rows = np.flatnonzero(np.isnan(known) & (earlier >= 0))
    first = store.rows.find_next(np.isfinite(known))[
        np.maximum(earlier[rows] - RATE_ROWS, rows - store.rows.row_positions[rows])
    ]
    earlier, later, is_inside = earlier[rows], later[rows], later[rows] >= 0
    since = (steps[rows] - steps[earlier]).clip(0.1)
    until = (take_or_nan(steps, later) - steps[rows]).clip(0.1)
    start, end = np.where(is_inside, earlier, first), np.where(is_inside, later, earlier)
    rates = (known[end] - known[start]) / (steps[end] - steps[start]).clip(0.1)
    rates = np.where((rates < 0) | (start == end), meter.rate, rates)
    depths = np.where(is_inside, since * until / (since + until), since)
    lengths = since + np.nan_to_num(until)
    floor = 0.05 * meter.rate or meter.resolution / 10 or 1e-9
    return rows, is_inside, np.c_[np.ones(len(rows)), np.log([depths, lengths, rates + floor]).T]


def _fit_slopes(errors: Array, design: Array) -> list[float]:
    slopes = PRIOR_SLOPES.copy()
    centred = np.c_[design[:, :1], (design - design.mean(0))[:, 1:]]
    ratios = errors / np.exp(design @ slopes)
    slopes += fit_log_scale(
        ratios / (np.quantile(ratios, COVERAGE) or 1), centred, np.r_[1, np.full(3, RIDGE)]
    )
    slopes[0] += np.log(np.quantile(errors / np.exp(design @ slopes), COVERAGE) + 1e-300)
    return slopes.tolist()

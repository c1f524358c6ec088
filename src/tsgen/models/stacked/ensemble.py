"""Experts, gate and calibration for one direction: bidirectional, or causal (`past_only`)."""

import time
from dataclasses import dataclass, replace

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import SerializableArray
from tsgen.models.protocols import INTERVAL
from tsgen.models.stacked.calibration import Calibration
from tsgen.models.stacked.compute_budget import GateHyperparameters
from tsgen.models.stacked.expert_pipeline import ExpertPipeline
from tsgen.models.stacked.experts.base import ExpertOutputs
from tsgen.models.stacked.fallback import GATE_WEIGHTS, select_gate_weights
from tsgen.models.stacked.gate import Gate
from tsgen.models.stacked.gate_inputs import GateInputs
from tsgen.models.stacked.gate_training import train_gate
from tsgen.models.stacked.masking import MIN_END_ROWS, sample_gate_mask
from tsgen.models.stacked.missing_cells import MissingCells
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.models.stacked.scaling import ChannelScaler
from tsgen.stats.gap_lengths import (
    BIN_COUNT,
    compute_gap_lengths,
    get_length_bins,
    limit_lengths_to_depth,
    summarize_errors,
)

SCALE_EXPONENT, DISTANCE_EXPONENT, MAX_WEIGHT = 0.7, 0.5, 20
RANGE_MARGIN = 0.3  # maximum extension of an interval beyond the observed range, relative to it
ISOLATED_FRACTION = 0.06  # of the series train without cross-series inputs: a saved model may get one series
BLOCK_COUNT = 32
NORMAL_HALF_WIDTH = 1.645  # of `INTERVAL`, in standard deviations
MAX_REFIT_ROWS = 4_000  # with more rows, the leakage of a single cell into the experts is negligible
MASKING_TIME_FRACTION = 0.45  # of the remaining time


@dataclass(frozen=True)
class PredictiveDistribution:
    """The distribution of each target cell, on the model's scale."""

    expert_outputs: ExpertOutputs
    median: Array
    half_widths: Array  # (2, M) lower and upper
    limits: Array  # (2, M) clipping bounds: a heavy tail on a logarithmic scale gives extreme values
    calibration: Calibration

    def compute_quantiles(self, levels: Array | float, indices: Array | slice = slice(None)) -> Array:
        errors = self.calibration.get_error_quantiles(self.expert_outputs.cells.channels[indices], levels)
        half_widths = np.where(errors < 0, *self.half_widths[:, indices])
        return (self.median[indices] + errors * half_widths).clip(*self.limits[:, indices])


@dataclass(frozen=True)
class StackedEnsemble:
    experts: ExpertPipeline
    gate: Gate
    calibration: Calibration
    # (C, length bins) weight of the gate's estimate against linear interpolation. 0.2.0 saved it as (C,).
    gate_weights: SerializableArray
    ranges: SerializableArray  # (2, C) on the model's scale
    held_out_errors: SerializableArray  # see `get_held_out_errors`. 0.2.0 saved it without the length axis
    path_filter: SerializableArray | None = None  # (2, C) smoothing and offset share, see `path_filter.py`
    limits_edge_widths: bool = False  # see `_compute_max_half_widths`. False in models saved by 0.2.0

    @classmethod
    def fit(
        cls,
        grid: RegularGrid,
        scaler: ChannelScaler,
        group_indices: Array,
        effort: float,
        deadline: float,
        rng: np.random.Generator,
    ) -> StackedEnsemble:
        channel_count = len(grid.observed)
        hyperparameters = GateHyperparameters.from_observed_count(len(grid.observations), effort)
        pipeline = ExpertPipeline.fit(grid, rng)
        inputs, lengths = _build_masked_inputs(
            grid, pipeline, scaler, group_indices, hyperparameters.round_count, deadline, rng
        )
        folds = _assign_folds(grid, hyperparameters.fold_count, rng).take(inputs.indices)
        gate = Gate.from_random_init(
            inputs, channel_count, hyperparameters.member_count, hyperparameters.hidden_size, rng
        )
        if len(np.unique(folds)) == hyperparameters.fold_count:
            gate = train_gate(
                gate,
                inputs,
                _build_training_targets(inputs, grid, scaler),
                folds,
                hyperparameters,
                deadline,
                rng,
            )

        is_held_out = folds < hyperparameters.member_count
        inputs, lengths, folds = inputs[is_held_out], lengths[is_held_out], folds[is_held_out]
        channels, targets = inputs.channels, grid.scaled.take(inputs.indices)
        correction, half_widths = gate.predict(inputs, folds)
        errors = scaler.inverse(
            inputs.compute_estimates(correction, GATE_WEIGHTS[:, None]), channels
        ) - scaler.inverse(targets, channels)
        _, inverse, repeat_counts = np.unique(inputs.indices, return_inverse=True, return_counts=True)
        length_bins, cell_fractions = get_length_bins(lengths), 1 / repeat_counts[inverse]
        losses = abs(errors) ** (1 + grid.categorical[channels])
        gate_weights, held_out_errors = select_gate_weights(
            summarize_errors(losses, channels, lengths, cell_fractions, channel_count), grid
        )
        distinct_counts = np.rint(held_out_errors[0].sum(1))
        median, half_widths = inputs.compute_distribution(
            correction, half_widths, gate_weights[channels, length_bins]
        )
        errors = (targets - median) / np.where(targets < median, *half_widths)
        calibration = Calibration.fit(errors, gate.standardize_features(inputs), channels, distinct_counts)
        ranges = np.stack([bound.reduce(grid.scaled, 1, initial=0) for bound in (np.fmin, np.fmax)])
        return cls(
            pipeline,
            gate,
            calibration,
            gate_weights,
            ranges,
            held_out_errors,
            limits_edge_widths=not grid.past_only,
        )

    def predict_distribution(
        self, grid: RegularGrid, indices: Array, scaler: ChannelScaler
    ) -> PredictiveDistribution:
        expert_outputs = self.experts.run_experts(grid, indices)
        inputs = GateInputs.from_expert_outputs(expert_outputs, grid, scaler)
        gate_weights = np.broadcast_to(self.gate_weights.T, (BIN_COUNT, len(self.gate_weights)))
        length_bins = get_length_bins(compute_gap_lengths(*expert_outputs.cells.neighbor_distances))
        median, half_widths = inputs.compute_distribution(
            *self.gate.predict(inputs), gate_weights[length_bins, inputs.channels]
        )
        half_widths *= self.calibration.compute_scale_factors(
            self.gate.standardize_features(inputs), inputs.channels
        )
        if self.limits_edge_widths:
            quantiles = [self.calibration.get_error_quantiles(inputs.channels, level) for level in INTERVAL]
            max_half_widths = _compute_max_half_widths(grid, expert_outputs.cells, median)
            half_widths = np.minimum(half_widths, max_half_widths / np.abs(quantiles).clip(1e-9))
        low, high = self.ranges[:, inputs.channels]
        cell_counts = self.held_out_errors[0].reshape(len(self.gate_weights), -1).sum(1)
        margin = np.maximum(RANGE_MARGIN * (high - low), 3 * (cell_counts[inputs.channels] < 30))
        limits = np.stack([np.minimum(low, median) - margin, np.maximum(high, median) + margin])
        return PredictiveDistribution(expert_outputs, median, half_widths, limits, self.calibration)


def _compute_max_half_widths(grid: RegularGrid, cells: MissingCells, median: Array) -> Array:
    """(M,) the half-width that covers a long track's own values, for cells beyond its ends, and otherwise inf.

    Few held-out cells lie there, so a stationary channel would get the widths of the table's random walks.
    """
    counts = (cells.last - cells.first).clip(1)
    values = np.where(grid.observed, grid.scaled, 0)
    means, squares = (grid.sum_by_track(part).take(cells.tracks) / counts for part in (values, values**2))
    # The second factor bounds the growth of a random walk's variance.
    variances = (squares - 2 * median * means + median**2).clip(0) * (
        1 + 2 * cells.nearest_distances / counts
    )
    is_limited = (
        (cells.has_before != cells.has_after) & (counts >= MIN_END_ROWS) & ~grid.categorical[cells.channels]
    )
    return np.where(is_limited, NORMAL_HALF_WIDTH * np.sqrt(variances), np.inf)


def _assign_folds(grid: RegularGrid, fold_count: int, rng: np.random.Generator) -> Array:
    """(C, R) folds, as blocks of rows, so that no cell, and little of a gap, is in both training and validation."""
    row_count = len(grid.times)
    block_size = np.clip(row_count // BLOCK_COUNT, 2, 1000)
    blocks = np.arange(row_count) // block_size
    folds = np.tile(
        (rng.permutation(blocks[-1] + 2) % fold_count).astype(np.int8)[blocks], (len(grid.observed), 1)
    )
    for channel_folds, observed in zip(folds, grid.observed, strict=True):
        # A channel that is observed in few blocks gets blocks of its own, so that it is in every fold.
        if np.bincount(channel_folds[observed], minlength=fold_count).min() < observed.sum() / (
            3 * fold_count
        ):
            channel_folds[observed] = (
                np.arange(observed.sum()) * 2 * fold_count // observed.sum() % fold_count
            )
    return folds


def _build_masked_inputs(
    grid: RegularGrid,
    pipeline: ExpertPipeline,
    scaler: ChannelScaler,
    group_indices: Array,
    round_count: int,
    deadline: float,
    rng: np.random.Generator,
) -> tuple[GateInputs, Array]:
    """Mask observed cells in each round. Return the experts' outputs for them, and the gap lengths they validate."""
    start_time, parts, lengths = time.perf_counter(), [], []
    for _ in range(round_count):
        mask = sample_gate_mask(grid, group_indices, pipeline.periods, rng)
        masked_grid = replace(
            grid.mask_cells(mask), is_isolated=rng.random(grid.series_count) < ISOLATED_FRACTION
        )
        expert_outputs = pipeline.run_experts(
            masked_grid, np.flatnonzero(mask), rng if len(grid.times) < MAX_REFIT_ROWS else None
        )
        parts.append(GateInputs.from_expert_outputs(expert_outputs, masked_grid, scaler))
        cells = expert_outputs.cells
        lengths.append(limit_lengths_to_depth(*cells.neighbor_distances, cells.rank + cells.tracks))
        if time.perf_counter() - start_time > MASKING_TIME_FRACTION * (deadline - start_time):
            break
    return GateInputs.concatenate(parts), np.concatenate(lengths)


def _build_training_targets(
    inputs: GateInputs, grid: RegularGrid, scaler: ChannelScaler
) -> tuple[Array, Array, Array]:
    """Each example's target correction, loss weight, and squared-loss flag (to estimate a probability)."""
    channels = inputs.channels
    targets = ((grid.scaled.take(inputs.indices) - inputs.base) / inputs.unit).clip(-1e3, 1e3)
    # Weight errors by their size in data units, with an exponent below 1 so that a few cells do not dominate.
    weights = (
        inputs.unit * scaler.compute_inverse_derivative(scaler.inverse(inputs.base, channels), channels)
    ) ** SCALE_EXPONENT
    # Errors within a long gap are correlated, so they are less informative than those of isolated cells.
    weights *= inputs.nearest_distance.clip(1) ** -DISTANCE_EXPONENT
    weights /= _compute_channel_means(
        weights * (np.abs(targets).clip(max=5) + 0.1), channels, len(grid.observed)
    )[channels]
    weights = (weights / weights.mean()).clip(max=MAX_WEIGHT)
    return targets.astype(np.float32), weights.astype(np.float32), grid.categorical[channels]


def _compute_channel_means(values: Array, channels: Array, channel_count: int) -> Array:
    return np.bincount(channels, values, channel_count) / np.bincount(channels, minlength=channel_count).clip(
        1
    )

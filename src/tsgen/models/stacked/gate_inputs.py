"""The experts' outputs, arranged as the gate's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.experts.base import ExpertOutputs
from tsgen.models.stacked.regular_grid import RegularGrid
from tsgen.models.stacked.scaling import ChannelScaler

MIN_PLATEAU_HEIGHT, MAX_PLATEAU_STEPS = 8, 6  # in mean absolute deviations; gap length in steps


@dataclass(frozen=True)
class GateInputs:
    """One row per target cell. Values are on the model's scale, and not centred."""

    indices: Array
    channels: Array
    interpolated: Array  # linear interpolation, computed in data units
    is_plateau: Array
    nearest_distance: Array  # in steps, to the nearest observation
    base: Array  # the smoother's estimate
    bounds: Array  # (M, 2) on any estimate
    unit: Array  # dispersion of the experts' estimates
    corrections: Array  # (M, K) relative to `base`, in multiples of `unit`
    gate_features: Array  # (M, F)

    @classmethod
    def from_expert_outputs(
        cls, outputs: ExpertOutputs, grid: RegularGrid, scaler: ChannelScaler
    ) -> GateInputs:
        """`grid` holds the original values, without outlier clipping."""
        cells, track_mean = outputs.cells, outputs.grid.track_means.take(outputs.cells.tracks)
        track_mean = track_mean + outputs.holiday_effects
        estimate = outputs.filled.take(cells.flat_indices).clip(*outputs.bounds)
        corrections = np.array(
            [*(p.clip(*outputs.bounds) - estimate for p in outputs.proposals), *outputs.shifts], np.float32
        )
        # The square root keeps a single outlying estimate from dominating `unit`.
        unit = np.sqrt(np.abs(corrections[: len(outputs.proposals)])).mean(0) ** 2
        count = cells.last - cells.first
        unit = unit + 0.2 * outputs.roughness[1] + outputs.min_unit + 0.5 * (count < 2) / (1 + count)
        features = [
            np.log(unit),
            np.log(unit) - outputs.log_roughness,
            np.arcsinh(estimate + track_mean),
            *outputs.gate_features,
        ]
        before, after = (
            scaler.inverse(grid.scaled.take(indices), cells.channels)
            for indices in (cells.before, cells.after)
        )
        return cls(
            cells.flat_indices,
            cells.channels,
            np.where(
                cells.has_neighbor,
                scaler.forward(before + cells.fraction * (after - before), cells.channels),
                0,
            ),
            _detect_plateau_cells(outputs),
            np.where(cells.has_neighbor, cells.nearest_distances, 1),
            estimate + track_mean,
            np.stack([bound + track_mean for bound in outputs.bounds], 1),
            unit,
            4 * np.arcsinh(corrections / (4 * unit).astype(np.float32)).T,
            np.array(features, np.float32).T,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[GateInputs]) -> GateInputs:
        """The result is C-contiguous, for fast sampling of random rows."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate([np.ascontiguousarray(array) for array in column]) for column in columns))

    def __getitem__(self, index: Array | slice | tuple[None, slice]) -> GateInputs:
        return GateInputs(*(column[index] for column in vars(self).values()))

    def compute_estimates(self, correction: Array, gate_weights: Array) -> Array:
        """Blend linear interpolation with the gate's estimate by `gate_weights`."""
        return self.interpolated + gate_weights * ~self.is_plateau * (
            (self.base + correction * self.unit).clip(*self.bounds.T) - self.interpolated
        )

    def compute_distribution(
        self, correction: Array, half_widths: Array, gate_weights: Array
    ) -> tuple[Array, Array]:
        """The estimates and (2, M) half-widths, widened to include the gate's unblended estimate."""
        median = self.compute_estimates(correction, gate_weights)
        offset = (self.base + correction * self.unit).clip(*self.bounds.T) - median
        return median, np.hypot(half_widths * self.unit, np.stack([-offset, offset]).clip(0))


def _detect_plateau_cells(outputs: ExpertOutputs) -> Array:
    """Mask of short gaps between two extreme values, as in a flood. They are too rare to train the gate on."""
    grid, cells = outputs.grid, outputs.cells
    before, after = grid.values.take(cells.before), grid.values.take(cells.after)
    scale = (grid.sum_by_track(np.abs(grid.values)) / grid.observation_counts.clip(1)).take(cells.tracks)
    is_extreme = (before * after > 0) & (
        np.minimum(np.abs(before), np.abs(after)) > MIN_PLATEAU_HEIGHT * scale
    )
    return is_extreme & (cells.since + cells.until <= MAX_PLATEAU_STEPS) & ~grid.categorical[cells.channels]

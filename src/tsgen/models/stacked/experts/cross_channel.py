"""The changes of the most correlated channels during each gap."""

import numpy as np

from tsgen.models.stacked.channel_correlation import compute_channel_correlations, find_correlated_channels
from tsgen.models.stacked.experts.base import TINY, Expert, ExpertOutputs, ExpertState

CORRELATED_CHANNELS = 6


class CrossChannelExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        correlated = find_correlated_channels(grid, CORRELATED_CHANNELS)
        change_scales = grid.mean_absolute_changes + TINY
        slopes = np.take_along_axis(compute_channel_correlations(grid)[0], correlated, 1)
        slopes = np.copysign(np.abs(slopes).clip(0.1), slopes)
        return {
            "correlated_channels": correlated,
            "slopes": slopes * (change_scales[:, None] / change_scales[correlated]).clip(max=20),
        }

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        grid, cells = outputs.grid, outputs.cells
        distances = np.zeros(grid.observed.shape, np.float32)
        distances.ravel()[grid.missing_cells.flat_indices] = grid.missing_cells.nearest_distances
        for correlated, slopes in zip(state["correlated_channels"].T, state["slopes"].T, strict=True):
            other = (outputs.filled - outputs.seasonal)[correlated]
            slope = slopes[cells.channels]
            channels = correlated[cells.channels]
            cell_values = other.take(cells.flat_indices)
            outputs.shifts += [
                slope * (cell_values - cells.interpolate_linearly(other)),
                slope * (cell_values - cells.compute_local_mean(cells.compute_cumulative_sums(other), 4, 4)),
            ]
            level = (
                outputs.filled[channels, cells.rows]
                + grid.track_means[channels, grid.series_index[cells.rows]]
            )
            outputs.gate_features += [np.arcsinh(level), 1 / np.sqrt(1 + 2 * distances[channels, cells.rows])]
        outputs.gate_features.append(grid.observed.mean(0)[cells.rows])

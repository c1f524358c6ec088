"""The curves that the series of a panel share: each track is regressed on the principal components of the rest."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.experts.base import TINY, Expert, ExpertOutputs, ExpertState
from tsgen.models.stacked.experts.cross_series import iter_panel_blocks

MIN_SERIES, RANK = 20, 10


class LowRankExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        is_aligned = next(iter_panel_blocks(grid), None) is not None and grid.observed.mean() > 0.5
        return {
            "used": np.array(
                is_aligned
                and grid.series_count >= MIN_SERIES
                and grid.median_length >= 8
                and not grid.past_only
            )
        }

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        if not state["used"]:
            return
        grid, regressor = outputs.grid, np.zeros_like(outputs.filled)
        for rows, flat_indices, shape in iter_panel_blocks(grid):
            for c in range(len(regressor)):
                panel = np.zeros((2, shape[0] * shape[1]))
                panel[:, flat_indices] = outputs.filled[c, rows], grid.observed[c, rows]
                regressor[c, rows] = _project_onto_components(*panel.reshape(2, *shape)).take(flat_indices)
        if outputs.isolated_rows is not None:
            regressor[:, outputs.isolated_rows] = 0
        outputs.add_shifted_proposals(regressor)
        outputs.proposals.append(regressor.take(outputs.cells.flat_indices))


def _project_onto_components(filled: Array, observed: Array) -> Array:
    """(N, T). The components come from other series, or a track would only reproduce its initial fill."""
    scales = filled.std(1, keepdims=True) + TINY
    scaled, fitted, folds = filled / scales, np.zeros_like(filled), np.arange(len(filled)) % 3
    for fold in range(3):
        others, in_fold = scaled[(folds != fold) & (observed.mean(1) > 0.5)], folds == fold
        if len(others) < 2:
            continue
        _, singular_values, axes = np.linalg.svd(others / np.sqrt(len(others)), full_matrices=False)
        rank = min(RANK, len(singular_values) // 2)
        curves = np.vstack([singular_values[:rank, None] * axes[:rank], np.ones(axes.shape[1])])
        noise = (singular_values[rank:] ** 2).sum() / axes.shape[1] + 1e-6
        observed_curves = curves * observed[in_fold, None]
        loadings = np.linalg.solve(
            observed_curves @ curves.T + 2 * noise * np.eye(rank + 1),
            observed_curves @ scaled[in_fold, :, None],
        )
        fitted[in_fold] = loadings[..., 0] @ curves
    return fitted * scales

"""A regression, pooled over all series, on the other channels, the static columns and the time elapsed."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.channel_correlation import find_correlated_channels
from tsgen.models.stacked.experts.base import Expert, ExpertOutputs, ExpertState
from tsgen.models.stacked.experts.local_interpolation import ALL_OBSERVATIONS

FIT_ROWS, CORRELATED_CHANNELS = 40_000, 40


class PooledRegressionExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        rows = slice(None, None, len(grid.times) // FIT_ROWS + 1)
        design, observed = _build_design_matrix(outputs)[:, rows], grid.observed[:, rows]
        slopes = np.zeros((len(observed), len(design)))
        # The rows of a series are not independent evidence of its level, so fewer series get more shrinkage.
        ridge = np.full(len(design), 5 + 0.002 * design.shape[1])
        ridge[len(observed) : -3] += design.shape[1] / grid.series_count * 3
        full_gram = design @ design.T
        related = (
            find_correlated_channels(grid, CORRELATED_CHANNELS)
            if len(observed) > CORRELATED_CHANNELS + 1
            else None
        )
        for c, is_known in enumerate(observed):
            correlated = np.delete(np.arange(len(observed)), c) if related is None else related[c]
            terms = np.r_[c, correlated, len(observed) : len(design)]
            subset = design[np.ix_(terms, is_known if is_known.mean() < 0.5 else ~is_known)]
            gram = (
                subset @ subset.T
                if is_known.mean() < 0.5
                else full_gram[np.ix_(terms, terms)] - subset @ subset.T
            )
            slopes[c, terms[1:]] = np.linalg.solve((gram + np.diag(ridge[terms]))[1:, 1:], gram[1:, 0])
        return {"slopes": slopes}

    def refit_state(
        self, state: ExpertState, outputs: ExpertOutputs, rng: np.random.Generator
    ) -> ExpertState:
        return self.fit(outputs, rng)

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        grid, cells = outputs.grid, outputs.cells
        regressor = state["slopes"] @ _build_design_matrix(outputs) - grid.track_means.repeat(grid.lengths, 1)
        outputs.add_shifted_proposals(regressor)
        cell_values, count = regressor.take(cells.flat_indices), cells.last - cells.first
        offset = cells.compute_local_mean(
            cells.compute_cumulative_sums(grid.values - regressor), ALL_OBSERVATIONS, ALL_OBSERVATIONS
        )
        outputs.proposals.append(cell_values + offset * count / (count + 0.5))
        # Shrinkage towards the population weakens as the track gets longer.
        outputs.shifts.append(-offset / np.sqrt(1 + count))


def _build_design_matrix(outputs: ExpertOutputs) -> Array:
    grid = outputs.grid
    levels = (grid.interpolated + grid.track_means.repeat(grid.lengths, 1)).clip(-8, 8)
    elapsed = grid.times - grid.times[grid.offsets[grid.series_index]]
    start = [1 / (1 + elapsed), 1 / (1 + elapsed / 8), np.ones_like(elapsed)]
    return np.vstack([levels, grid.static[grid.series_index].T, *start])

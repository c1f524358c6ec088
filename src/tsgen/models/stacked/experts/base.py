"""The interface of an expert, and the outputs that the experts accumulate."""

from dataclasses import dataclass, field

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import SerializableArray
from tsgen.models.stacked.missing_cells import MissingCells
from tsgen.models.stacked.regular_grid import RegularGrid

ExpertState = dict[str, SerializableArray]
TINY = 1e-7  # relative to a channel's scale


@dataclass
class ExpertOutputs:
    """The outputs of the experts that have run, for the target cells. Values are centred, like `grid.values`."""

    grid: RegularGrid
    cells: MissingCells
    filled: Array  # (C, R), the best complete imputation so far
    regressors: list[Array] = field(default_factory=list)  # (C, R) each, for the smoother to regress on
    periods: list[int] = field(default_factory=list)
    seasonal: Array | float = 0.0  # (C, R), the part of the values that repeats
    # (C,) mask of the channels whose gaps are at phases that are also observed.
    is_seasonal: Array | None = None
    bounds: tuple[Array | float, Array | float] = -np.inf, np.inf  # on any fill of each target cell
    peer_regressors: range = range(0)  # the indices of the regressors that come from other series
    isolated_rows: Array | None = None  # (R,) rows of series that have no such regressor
    holiday_effects: Array | float = 0.0  # of each target cell; the experts' values exclude it
    min_unit: Array | float = TINY
    proposals: list[Array] = field(default_factory=list)  # a fill for each target cell
    shifts: list[Array] = field(default_factory=list)  # an amount to add to a fill
    gate_features: list[Array] = field(default_factory=list)  # inputs of the gate, of order one

    def add_shifted_proposals(self, regressor: Array) -> None:
        """Add proposals that follow a (C, R) `regressor`, shifted to match the observations near each gap."""
        cells = self.cells
        residuals = self.grid.values - regressor
        cell_values = regressor.take(self.cells.flat_indices)
        self.proposals += [
            cell_values + cells.interpolate_linearly(residuals),
            cell_values + cells.compute_local_mean(cells.compute_cumulative_sums(residuals), 6, 6),
        ]
        self.gate_features.append(
            np.log(cells.compute_roughness(residuals, (24,))[0] + TINY) - self.log_roughness
        )

    def __post_init__(self) -> None:
        self.roughness = self.cells.compute_roughness(self.grid.values, (4, 24))
        self.log_roughness = np.log(self.roughness[1] + TINY)


class Expert:
    """An expert adds the same number of outputs for any grid. With `grid.past_only` it reads no later row."""

    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        """Return the state that a saved model keeps: statistics, and never rows."""
        raise NotImplementedError

    def refit_state(
        self, state: ExpertState, outputs: ExpertOutputs, rng: np.random.Generator
    ) -> ExpertState:
        """Refit without the cells that are now hidden, keeping the state's shape."""
        return state

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        raise NotImplementedError

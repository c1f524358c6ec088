"""Multiple imputation of a cohort by chained equations: each variable is redrawn in turn, given the others."""

from collections.abc import Iterator

import numpy as np

from tsgen.data.constraints import apply_constraints_in_place
from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.cohort.conditional import Conditional
from tsgen.models.cohort.predictors import FeatureTable
from tsgen.models.cohort.time_basis import MAX_VISITS, TimeBasis
from tsgen.models.cohort.variables import MAX_MODELLED_LEVELS, CohortVariable, list_variables

MIN_SERIES = 12  # in which a variable must be observed to be modelled
MAX_HISTORY_ROWS = 200  # of the median series. In longer ones, only static columns are modelled
BURN_IN_DRAWS = 4
MAX_SWEEPS_PER_DRAW, MAX_LATENT_STEPS = 4, 3
STEP_OVERHEAD_CELLS = 1_000


class ChainedEquations:
    def __init__(
        self, series: Series, schema: Schema, rng: np.random.Generator, static_only: bool = False
    ) -> None:
        self.series, self.schema, self.rng = series, schema, rng
        self.conditionals: list[Conditional] = []
        static_only = static_only or bool(np.median(series.lengths) > MAX_HISTORY_ROWS)
        if len(series) < MIN_SERIES or (static_only and not np.isnan(copy_static_values(series)).any()):
            return
        variables = [each for each in list_variables(series, schema) if _can_model(each, series)]
        if incomplete := [
            index
            for index, each in enumerate(variables)
            if (each.is_static or not static_only) and not each.is_observed.all()
        ]:
            basis = TimeBasis.from_series(series)
            self.features = FeatureTable(series, variables, basis)
            conditionals = [Conditional(index, self.features, basis) for index in incomplete]
            self.conditionals = [each for each in conditionals if each.is_supported.any()]

    def iter_draws(self, count: int, cells_per_draw: int) -> Iterator[None]:
        """Yield `count` times, each time with new posterior draws in the conditionals' variables.

        Between draws the chain makes one sweep, and more while it updates no more than `cells_per_draw` cells.
        """
        cell_count = sum(
            len(each.regressions) * (len(each.variable.values) + STEP_OVERHEAD_CELLS)
            for each in self.conditionals
        )
        affordable_count = max(1, cells_per_draw // max(1, cell_count))
        sweep_count = min(affordable_count, MAX_SWEEPS_PER_DRAW)
        latent_step_count = min(affordable_count // sweep_count, MAX_LATENT_STEPS)
        for draw_index in range(-BURN_IN_DRAWS, count):
            for conditional in self.conditionals * sweep_count:
                # Latent scores mix more slowly than the parameters.
                conditional.redraw_values(latent_step_count if conditional.is_discrete else 1, self.rng)
                self.features.update(conditional.index)
            if draw_index >= 0:
                yield

    def constrain_values(self, table: Array) -> None:
        """Apply the schema's constraints to the imputed cells of the (R, C) `table`, in place."""
        apply_constraints_in_place(table, self.series, self.schema, past_only=False)
        np.copyto(table, self.series.values, where=self.series.observed)


def copy_static_values(series: Series) -> Array:
    return np.empty((len(series), 0)) if series.static_values is None else series.static_values.copy()


def iter_visit_prefixes(series: Series) -> Iterator[tuple[Array, Array]]:
    """For each early time at which many series are observed, yield masks of the rows up to it and at it.

    Whether a time is yielded depends on no later row, so a model that is fitted on each prefix is causal.
    """
    for time in np.unique(series.times)[:MAX_VISITS]:
        is_current = series.times == time
        observed = ~np.isnan(series.values[is_current])
        if observed.any(1).sum() >= MIN_SERIES and not observed.all():
            yield series.times <= time, is_current


def _can_model(variable: CohortVariable, series: Series) -> bool:
    if variable.is_static:
        return bool(variable.is_observed.sum() >= MIN_SERIES)
    has_few_levels = variable.levels is None or len(variable.levels) <= MAX_MODELLED_LEVELS
    return has_few_levels and len(np.unique(series.series_index[variable.is_observed])) >= MIN_SERIES

"""Completed tables of a cohort, drawn from its mixed models and from a base imputer."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.cohort.chained_equations import ChainedEquations, copy_static_values
from tsgen.models.cohort.mean_matching import match_draw
from tsgen.models.cohort.time_basis import has_short_histories

CELLS_PER_DRAW = 150_000


def draw_cohort(
    series: Series,
    schema: Schema,
    count: int,
    rng: np.random.Generator,
    draw_base: Callable[[], Array],
    keep_base: bool = False,
) -> Iterator[Series]:
    """Yield `count` completed series. `draw_base` returns the base imputer's (count, R, C) draws.

    Those fill the cells that no mixed model covers. In long histories they have detail that a mixed model lacks,
    such as seasons. There, and with `keep_base`, they are only shifted to its means by static column and time.
    """
    sampler = ChainedEquations(series, schema, rng)
    keep_base = keep_base or not has_short_histories(series)
    needs_base = ~series.observed
    for each in sampler.conditionals:
        if not (each.variable.is_static or keep_base):
            needs_base[each.rows[each.is_supported, None], each.variable.indices] = False
    base_draws = draw_base() if needs_base.any() else [series.values] * count
    for base, _ in zip(base_draws, sampler.iter_draws(count, CELLS_PER_DRAW), strict=True):
        table, static_values = base.copy(), copy_static_values(series)
        for conditional in sampler.conditionals:
            variable, rows, is_supported = conditional.variable, conditional.rows, conditional.is_supported
            values = variable.values[rows]
            if keep_base and not variable.is_static:
                if len(variable.indices) > 1:
                    continue
                values = match_draw(conditional, base[rows, variable.indices[0]], rng)
            variable.write_values(
                static_values if variable.is_static else table, rows[is_supported], values[is_supported]
            )
        if sampler.conditionals:
            sampler.constrain_values(table)
        yield replace(series, values=table, static_values=static_values)

"""An imputer's draws and estimates, combined with mixed models of the table if that is a cohort."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.models.protocols import SeriesModel
from tsgen.privacy.thresholds import is_cohort
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.category import CategoryColumn


def iter_completed_tables(
    model: SeriesModel, codec: Codec, encoded: EncodedTable, count: int, past_only: bool, seed: int
) -> Iterator[EncodedTable]:
    """Yield `count` copies of `encoded`, whose series hold draws of the missing channels and static values."""
    series, rng = encoded.series, np.random.default_rng([seed, 1])
    draw_base = partial(model.draw_imputations, series, count, past_only, seed)
    if not _should_fit_cohort_model(model, series, past_only):
        return (replace(encoded, series=replace(series, values=table)) for table in draw_base())
    from tsgen.models.cohort.chained_equations import iter_visit_prefixes  # scipy is slow to import
    from tsgen.models.cohort.draws import draw_cohort
    from tsgen.models.cohort.sequential_regression import shift_irregular_visits

    if not past_only:
        draws = draw_cohort(series, model.schema, count, rng, draw_base)
        return (replace(encoded, series=_clear_rare_labels(draw, series, codec)) for draw in draws)
    base_tables = draw_base()
    bootstrap_weights = np.random.default_rng([seed, 3]).exponential(size=(len(series), count)).T
    tables = shift_irregular_visits(series, model.schema, base_tables, bootstrap_weights)
    for is_past, is_current in iter_visit_prefixes(series):
        select_base = partial(base_tables.compress, is_past, 1)
        draws = draw_cohort(
            series.select_rows(is_past), model.schema, count, rng, select_base, keep_base=True
        )
        tables[:, is_current] = [draw.values[is_current[is_past]] for draw in draws]
    return (replace(encoded, series=replace(series, values=table)) for table in tables)


def adjust_cohort_estimates(
    model: SeriesModel, codec: Codec, encoded: EncodedTable, estimates: Array, past_only: bool, seed: int
) -> EncodedTable:
    """Adjust the (1 or 3, R, C) `estimates` in place, and return `encoded` with estimated static values."""
    series, rng = encoded.series, np.random.default_rng([seed, 1])
    if not _should_fit_cohort_model(model, series, past_only):
        return encoded
    from tsgen.models.cohort.chained_equations import iter_visit_prefixes  # scipy is slow to import
    from tsgen.models.cohort.point_estimates import adjust_estimates
    from tsgen.models.cohort.sequential_regression import shift_irregular_visits

    if not past_only:
        completed = adjust_estimates(series, model.schema, estimates, rng)
        return replace(encoded, series=_clear_rare_labels(completed, series, codec))
    medians = estimates[:1]
    estimates += shift_irregular_visits(series, model.schema, medians, np.ones((1, len(series)))) - medians
    for is_past, is_current in iter_visit_prefixes(series):
        prefix_estimates = estimates[:, is_past]
        adjust_estimates(series.select_rows(is_past), model.schema, prefix_estimates, rng)
        estimates[:, is_current] = prefix_estimates[:, is_current[is_past]]
    return encoded


def _should_fit_cohort_model(model: SeriesModel, series: Series, past_only: bool) -> bool:
    # The model pools the series at each visit, which for an array would read its later windows.
    return model.uses_cohort_model and is_cohort(len(series)) and (series.simultaneous or not past_only)


def _clear_rare_labels(completed: Series, series: Series, codec: Codec) -> Series:
    """Reset imputed static codes that stand for the suppressed rare labels, which cannot be written."""
    if completed.static_values is None or series.static_values is None:
        return completed
    limits = [
        len(each.levels) if isinstance(each, CategoryColumn) else np.inf for each in codec.start_columns
    ]
    static_values = np.where(completed.static_values < limits, completed.static_values, series.static_values)
    return replace(completed, static_values=static_values)

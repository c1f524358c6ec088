"""Series without a reading. Nothing determines their level, so their cells are left empty."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from tsgen.data.series import Array
from tsgen.privacy.thresholds import is_cohort
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.series_names import format_series_names
from tsgen.tables.table import log

MIN_LEVEL_RATIO = 10  # between the ninth and the first decile of the series' mean magnitudes
MIN_OBSERVED_FRACTION = 0.5  # a rare laboratory test does not define a series' level


def find_level_columns(codec: Codec, encoded: EncodedTable) -> list[str]:
    """Return the columns whose magnitude is a property of the series, such as the consumption at a meter."""
    store, names = encoded.parsed.store, []
    for column in codec.varying_columns:
        if (
            isinstance(column, NumberColumn)
            and (observed := np.isfinite(store[column.name])).mean() >= MIN_OBSERVED_FRACTION
        ):
            series_index = store.rows.series_index[observed]
            sums = np.bincount(series_index, np.abs(store[column.name][observed]))
            counts = np.bincount(series_index)
            low, high = np.quantile(sums[counts > 0] / counts[counts > 0], [0.1, 0.9], method="nearest")
            names += [column.name] * bool(high > MIN_LEVEL_RATIO * low)
    return names


def exclude_unobserved_series(
    codec: Codec,
    encoded: EncodedTable,
    level_columns: Sequence[str],
    has_short_series: bool,
    is_target: Array,
) -> EncodedTable:
    """Return `encoded` without the missing cells for which their series has no evidence, and log them.

    Any reading of the series is evidence, and in a cohort of short series so is a static value. A level column
    needs a reading, and in long series one of a level column. With `past_only`, later rows are not evidence.
    """
    if codec.series_count == 1:  # the model has learned the level of its only series
        return encoded
    store, missing = encoded.parsed.store, dict(encoded.parsed.missing)
    rows, is_short_cohort = store.rows, has_short_series and is_cohort(codec.series_count)

    def find_evidence(names: Sequence[str]) -> Array:
        masks = (~missing[name] & np.isfinite(store[name]) for name in names if name in missing)
        has_reading = rows.find_previous(reduce(np.logical_or, masks, np.zeros(len(rows), bool))) >= 0
        return has_reading if store.past_only else has_reading[rows.last_rows][rows.series_index]

    varying_names = [column.name for column in codec.varying_columns if column.name in missing]
    static_names = [column.name for column in codec.start_columns if column.static and is_short_cohort]
    level_evidence = find_evidence(varying_names if is_short_cohort else level_columns)
    # An array's series are windows of one population, and it has no static values.
    other_evidence = find_evidence(varying_names + static_names) | (codec.table_format.kind == "array")
    excluded = {
        name: mask
        for name in varying_names
        if (
            mask := missing[name] & is_target & ~(level_evidence if name in level_columns else other_evidence)
        ).any()
    }
    if not excluded:
        return encoded
    series_indices = np.unique(rows.series_index[reduce(np.logical_or, excluded.values())])
    log.warning(
        f"Left {sum(mask.sum() for mask in excluded.values()):,} cells of {', '.join(excluded)} empty for "
        f"{format_series_names(encoded.normalized, series_indices)}: with no {'earlier ' * store.past_only}reading "
        "and no history, the level of a series is unknown. Pass its earlier rows with --history FILE."
    )
    missing |= {name: missing[name] & ~mask for name, mask in excluded.items()}
    return replace(encoded, parsed=replace(encoded.parsed, missing=missing))

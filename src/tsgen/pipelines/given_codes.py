"""Sampling with a given code of a large static category, which the generator does not see."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tsgen.data.series import Series
from tsgen.tables.codec import Codec
from tsgen.tables.codes.chain import weigh_series

MIN_OVERSAMPLING, MAX_OVERSAMPLING, TYPICAL_CANDIDATE_COUNT = 3, 30, 20_000


def count_candidates(series_count: int) -> int:
    return series_count * min(
        MAX_OVERSAMPLING, max(MIN_OVERSAMPLING, TYPICAL_CANDIDATE_COUNT // series_count)
    )


def select_by_codes(
    codec: Codec, candidates: Series, codes: Mapping[int, float], count: int, rng: np.random.Generator
) -> Series:
    """Draw `count` series by their likelihood under `codes`, which are indexed as `codec.start_columns`."""
    names = {codec.start_columns[index].name: code for index, code in codes.items()}
    weights = weigh_series(codec.decode_values(candidates, rng), names)
    selected = rng.choice(len(weights), count, replace=False, p=weights / weights.sum())
    series = candidates.select_rows(np.isin(candidates.series_index, selected))
    assert series.static_values is not None
    static_values = series.static_values.copy()
    static_values[:, list(codes)] = list(codes.values())
    return replace(series, static_values=static_values)

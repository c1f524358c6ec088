"""The generation papers' window metrics for two tables. Requires torch."""

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.data.windows import Windows, get_evenly_spaced_indices
from tsgen.errors import TsgenError
from tsgen.evaluation.metrics.generation_suite import GenerationSuite, WindowSets
from tsgen.evaluation.metrics.score_table import Scores
from tsgen.tables.codec import Codec
from tsgen.tables.options import TableOptions
from tsgen.tables.raw_values import suppress_logging
from tsgen.tables.table import Table

REPEAT_COUNT = 3
MAX_WINDOWS, MAX_CELLS = 10_000, 20_000_000
MIN_WINDOWS = 10


def score_windows(
    real: Table,
    synthetic: Table,
    options: TableOptions,
    synthetic_options: TableOptions,
    length: int | None,
    seed: int,
) -> Scores:
    with suppress_logging():
        # Static columns count as constant channels here, so that they are compared too.
        codec, encoded = Codec.fit(real, options, "compare")
        series_pair = encoded.series, codec.encode(synthetic, synthetic_options.replace(rules=False)).series
    steps = length or int(min(24, *(np.median(series.lengths) for series in series_pair)))
    schema = Schema.from_series(series_pair[0], steps, codec.channel_names)
    (real_windows, start_rows), (windows, _) = (
        _extract_full_windows(series, schema, steps, table.name)
        for series, table in zip(series_pair, (real, synthetic), strict=True)
    )
    if np.isnan(windows).mean() < np.isnan(real_windows).mean() / 2:
        # Apply the real missingness masks to complete samples, or missingness alone would separate the sets.
        donors = np.random.default_rng(seed).integers(len(start_rows), size=len(windows))
        windows[np.isnan(real_windows[donors])] = np.nan
    suite = GenerationSuite(REPEAT_COUNT, whole_vector=True, seed=seed)
    return suite.compute_scores(WindowSets.from_arrays(real_windows, windows, start_rows))


def _extract_full_windows(series: Series, schema: Schema, steps: int, name: str) -> tuple[Array, Array]:
    """Return (N, T, C) unpadded windows and their start rows."""
    windows = Windows(series, schema, steps=steps)
    full_indices = np.flatnonzero(windows.lengths == steps)
    if len(full_indices) < MIN_WINDOWS:
        raise TsgenError(
            f"{name} has only {len(full_indices)} windows of {steps} rows, too few to compare. Pass a smaller --length."
        )
    max_count = min(MAX_WINDOWS, MAX_CELLS // (steps * schema.width) + MIN_WINDOWS)
    index = full_indices[get_evenly_spaced_indices(len(full_indices), max_count)]
    return series.values[windows.get_row_indices(index)], windows.starts[index]

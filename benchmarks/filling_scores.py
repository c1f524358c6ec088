"""The gaps and the score of benchmarks/filling.py. Nothing here uses tsgen."""

import numpy as np

GAP_KINDS = {"cells": 1, "outages": 2, "blackouts": 3}
CELL_RATE, OUTAGE_RATE, BLACKOUT_RATE = 0.05, 0.06, 0.03
MIN_GAP_ROWS, MAX_GAP_ROWS = 3, 336


def sample_gap_rows(rows, rate, rng):
    """Yield runs of `rows` that cover about `rate` of them. Lengths are log-uniform, up to a tenth of the rows."""
    max_length = min(max(len(rows) // 10, MIN_GAP_ROWS + 1), MAX_GAP_ROWS)
    low, high = np.log([MIN_GAP_ROWS, max_length])
    for _ in range(rng.poisson(rate * len(rows) * (high - low) / (max_length - MIN_GAP_ROWS))):
        length = round(np.exp(rng.uniform(low, high)))
        yield rows[rng.integers(max(len(rows) - length, 0) + 1) :][:length]


def group_series(table, id_column):
    return table.groupby(id_column or np.zeros(len(table)), sort=False)


def mask_readings(table, columns, id_column, seed):
    """Return the time-sorted `table` with more gaps, and each cell's value of `GAP_KINDS`, or 0 if it is unchanged."""
    rng = np.random.default_rng(seed)
    kinds = np.where(rng.random(table[columns].shape) < CELL_RATE, GAP_KINDS["cells"], 0)
    for rows in group_series(table, id_column).indices.values():
        for index in range(len(columns)):
            for gap in sample_gap_rows(rows, OUTAGE_RATE, rng):
                kinds[gap, index] = GAP_KINDS["outages"]
        for gap in sample_gap_rows(rows, BLACKOUT_RATE, rng):
            kinds[gap] = GAP_KINDS["blackouts"]
    kinds *= table[columns].notna().to_numpy()
    return table.assign(**table[columns].where(kinds == 0)), kinds


def compute_error_ratios(truth, visible, imputed, kinds, columns, id_column):
    """Return the MAE relative to linear interpolation, averaged over columns, for each kind of gap and for all."""
    interpolated = group_series(visible, id_column)[columns].transform(
        lambda series: series.interpolate(limit_direction="both")
    )
    errors, baseline_errors = (
        abs(estimates - truth[columns])
        for estimates in (imputed[columns], interpolated.fillna(visible[columns].median()))
    )
    masks = {name: kinds == code for name, code in GAP_KINDS.items()} | {"all": kinds > 0}
    ratios = {}
    for name, mask in masks.items():
        totals, baseline_totals = (x.where(mask, 0).sum(skipna=False) for x in (errors, baseline_errors))
        ratios[name] = (totals / baseline_totals)[baseline_totals > 0].mean(skipna=False)
    return ratios

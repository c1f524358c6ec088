"""Chart data. Charts show aggregates, never an individual row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.significance import ArrayPair
from tsgen.evaluation.table_checks.table_arrays import Variable, sample_finite_values

BIN_COUNT, MAX_BARS = 24, 12
MIN_BIN_ROWS = 5


@dataclass(frozen=True)
class Chart:
    kind: Literal["bars", "lines"]
    x_label: str
    y_label: str
    labels: Sequence[str]  # of evenly spaced x positions
    real: Array
    synthetic: Array
    names: tuple[str, str] = ("real", "synthetic")

    def with_names(self, first: str, second: str) -> Chart:
        return replace(self, names=(first, second))


def make_bar_chart(x_label: str, y_label: str, heights: dict[str, tuple[float, float]]) -> Chart:
    return Chart("bars", x_label, y_label, list(heights), *np.array(list(heights.values()), float).T)


def make_distribution_chart(variable: Variable, values: ArrayPair) -> Chart:
    samples = [sample_finite_values(x) for x in values]
    pooled = np.concatenate([sample_finite_values(x, min(map(len, samples)) or 1000) for x in samples])
    distinct, counts = np.unique(pooled, return_counts=True)
    if variable.kind == "label" or (len(distinct) <= MAX_BARS and counts.min() >= MIN_BIN_ROWS):
        fractions = np.stack(
            [pd.Series(x).value_counts(True).reindex(distinct, fill_value=0) for x in samples], 1
        )
        shown = np.sort(np.argsort(-fractions.max(1))[:MAX_BARS])
        labels = [_format_label(variable, value) for value in distinct[shown]]
        return Chart("bars", variable.name, "% of values", labels, *(100 * fractions[shown].T))
    # The outer bins include the tails, so that no individual's extreme value is revealed.
    tail = min(max(0.01, MIN_BIN_ROWS / len(pooled)), 0.25)
    low, high = np.quantile(pooled, [tail, 1 - tail])
    step = _round_up_step((high - low) / BIN_COUNT or abs(high) or 1, is_integer=not (distinct % 1).any())
    edges = np.arange(np.floor(low / step), np.floor(high / step) + 1) * step
    real, synthetic = (
        100 * np.bincount(edges[1:].searchsorted(x, "right"), minlength=len(edges)) / max(len(x), 1)
        for x in samples
    )
    return Chart(
        "bars", variable.name, "% of values", [variable.format_value(e) for e in edges], real, synthetic
    )


def make_profile_chart(x_variable: Variable, positions: ArrayPair, y_label: str, values: ArrayPair) -> Chart:
    """Chart the mean of `values` in bins of `x_variable`."""
    pooled = np.concatenate([sample_finite_values(x) for x in positions])
    edges = np.unique(pooled)
    if len(edges) > BIN_COUNT:
        edges = np.unique(np.quantile(pooled, (np.arange(BIN_COUNT // 2) + 0.5) / (BIN_COUNT // 2)))
    lines = []
    for x_values, heights in zip(positions, values, strict=True):
        finite = np.isfinite(x_values + heights)
        bins = ((edges[1:] + edges[:-1]) / 2).searchsorted(x_values[finite])
        counts = np.bincount(bins, minlength=len(edges))
        sums = np.bincount(bins, heights[finite], len(edges))
        lines.append(sums / np.where(counts >= MIN_BIN_ROWS, counts, np.nan))
    return Chart(
        "lines",
        x_variable.name,
        y_label,
        [_format_label(x_variable, edge) for edge in edges],
        lines[0],
        lines[1],
    )


def compute_ticks(low: float, high: float, count: int) -> Array:
    """Return about `count` round tick values that cover [low, high]."""
    step = _round_up_step((high - low) / count or abs(high) or 1)
    first = np.floor(low / step)
    return np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step


def _round_up_step(min_step: float, is_integer: bool = False) -> float:
    power = 10 ** np.floor(np.log10(min_step))
    return float(max(next(m * power for m in (1, 2, 5, 10) if m * power >= min_step), is_integer))


def _format_label(variable: Variable, value: float) -> str:
    return (
        (*variable.levels, "other")[int(value)] if variable.kind == "label" else variable.format_value(value)
    )

"""Figures for the imputation report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from tsgen.data.series import Array
from tsgen.evaluation.reporting.plot_style import REAL_COLOR, SYNTHETIC_COLOR, create_subplots


def plot_missingness_map(missing_fractions: Array, labels: list[str], row_count: int) -> Figure:
    """`missing_fractions` is (columns, bins): the fraction of missing cells in each bin of rows."""
    figure, (axis,) = create_subplots(1, 1, 0.6 + 0.22 * len(labels))
    extent = 0, row_count, len(labels) - 0.5, -0.5
    axis.imshow(
        missing_fractions, "Oranges", vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    axis.set_yticks(range(len(labels)), labels, parse_math=False)
    axis.set_xlabel("row", fontsize=8)
    return figure


def plot_imputed_gap(
    axis: Axes, times: Array, values: Array, observed: Array, imputed: Array, interval: list[Array]
) -> None:
    imputed_or_adjacent = imputed | (observed & (np.r_[imputed[1:], False] | np.r_[False, imputed[:-1]]))
    if interval:
        low, high = (np.where(imputed, bound, values) for bound in interval)
        # The interval of an angle may wrap around (low > high), and is then omitted.
        axis.fill_between(
            times,
            low,
            high,
            where=imputed_or_adjacent & (low <= high),
            color=SYNTHETIC_COLOR,
            alpha=0.2,
            linewidth=0,
        )
    axis.plot(times, np.where(imputed_or_adjacent, values, np.nan), color=SYNTHETIC_COLOR, linewidth=1.2)
    axis.plot(
        times, np.where(observed, values, np.nan), color=REAL_COLOR, linewidth=1, marker=".", markersize=2.5
    )
    if times.dtype.kind == "M":
        axis.xaxis.set_major_formatter(ConciseDateFormatter(axis.xaxis.get_major_locator()))
        axis.xaxis.get_offset_text().set_fontsize(8)

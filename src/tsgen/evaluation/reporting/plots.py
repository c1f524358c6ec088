"""Figures for the run report."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d
from sklearn.manifold import TSNE

from tsgen.data.series import Array
from tsgen.data.windows import get_evenly_spaced_indices
from tsgen.evaluation.reporting.plot_style import (
    BASELINE_COLOR,
    REAL_COLOR,
    SYNTHETIC_COLOR,
    create_subplots,
    set_title,
)

TSNE_WINDOWS = 500


def plot_example_series(real: Array | None, synthetic: Array, names: Sequence[str]) -> Figure:
    """Plot up to 8 windows of up to 6 channels: real on the left, if given, and synthetic on the right."""
    sets = [("real", real, REAL_COLOR)] * (real is not None) + [("synthetic", synthetic, SYNTHETIC_COLOR)]
    channels = get_evenly_spaced_indices(len(names), 6)
    figure, axes = create_subplots(len(channels) * len(sets), 2, 1.5, has_fixed_margins=True)
    for index, axis in enumerate(axes):
        channel, (label, windows, color) = channels[index // len(sets)], sets[index % len(sets)]
        assert windows is not None
        axis.plot(
            windows[get_evenly_spaced_indices(len(windows), 8), :, channel].T,
            color=color,
            linewidth=1,
            alpha=0.8,
        )
        set_title(axis, f"{names[channel]}, {label}")
        if index % len(sets):
            axis.sharey(axes[index - 1])
            axis.autoscale()
    return figure


def plot_tsne(real: Array, synthetic: Array) -> Figure:
    sets = [windows[get_evenly_spaced_indices(len(windows), TSNE_WINDOWS)] for windows in (real, synthetic)]
    flat = np.concatenate(sets).reshape(sum(map(len, sets)), -1)
    tsne = TSNE(
        perplexity=min(30, (len(flat) - 1) / 3), max_iter=400, angle=0.8, init="random", random_state=0
    )
    points = np.split(tsne.fit_transform(flat), [len(sets[0])])
    figure, (axis,) = create_subplots(1, 1, 4.5)
    for part, label, color in zip(points, ("real", "synthetic"), (REAL_COLOR, SYNTHETIC_COLOR), strict=True):
        axis.scatter(part[:, 0], part[:, 1], s=9, color=color, alpha=0.55, linewidths=0, label=label)
    axis.set_axis_off()
    axis.legend(frameon=False)
    return figure


def plot_densities(real: Array, synthetic: Array, names: Sequence[str]) -> Figure:
    channels = get_evenly_spaced_indices(len(names), 32)
    figure, axes = create_subplots(len(channels), 4, 1.5, has_fixed_margins=True)
    for channel, axis in zip(channels, axes, strict=True):
        columns = [
            windows[get_evenly_spaced_indices(len(windows), 5000), :, channel]
            for windows in (real, synthetic)
        ]
        columns = [column[np.isfinite(column)] for column in columns]
        edges = np.histogram_bin_edges(np.concatenate(columns), 120)
        for column, label, color in zip(
            columns, ("real", "synthetic"), (REAL_COLOR, SYNTHETIC_COLOR), strict=True
        ):
            density = gaussian_filter1d(np.histogram(column, edges)[0] / max(len(column), 1), 2)
            axis.plot((edges[1:] + edges[:-1]) / 2, density, color=color, linewidth=1.2, label=label)
        axis.set_yticks([])
        axis.locator_params("x", nbins=4)
        set_title(axis, names[channel])
    axes[0].legend(frameon=False, fontsize=8)
    return figure


def plot_loss_curves(curves: Mapping[str, Sequence[tuple[int, float]]]) -> Figure:
    figure, axes = create_subplots(len(curves), min(len(curves), 2))
    for (name, points), axis in zip(curves.items(), axes, strict=True):
        axis.plot(
            *zip(*points, strict=True),
            color=REAL_COLOR,
            linewidth=1.2,
            marker="." if len(points) < 20 else "",
        )
        axis.set_xlabel("iteration", fontsize=8)
        set_title(axis, name)
    return figure


def plot_imputed_series(truth: Array, visible: Array, imputed: Array, names: Sequence[str]) -> Figure:
    """Plot up to 8 channels of (N, T, C) windows, each in its window with the most held-out cells."""
    hidden = ~np.isnan(truth) & np.isnan(visible)
    candidates = np.flatnonzero(hidden.any((0, 1)))
    channels = np.sort(candidates[np.argsort(-hidden.sum((0, 1))[candidates], kind="stable")[:16]])
    channels = channels[get_evenly_spaced_indices(len(channels), 8)]
    figure, axes = create_subplots(len(channels), 2, 1.8)
    steps = np.arange(truth.shape[1])
    for channel, axis in zip(channels, axes, strict=True):
        index = hidden[..., channel].sum(1).argmax(), slice(None), channel
        for step in steps[np.isnan(visible[index])]:
            axis.axvspan(step - 0.5, step + 0.5, color="#eeeeee", linewidth=0)
        axis.plot(imputed[index], color=SYNTHETIC_COLOR, linewidth=1.2, label="imputed")
        axis.plot(visible[index], ".", color=REAL_COLOR, label="observed")
        axis.plot(
            np.where(hidden[index], truth[index], np.nan),
            "o",
            color=REAL_COLOR,
            mfc="none",
            ms=4,
            label="hidden truth",
        )
        set_title(axis, names[channel])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_channel_errors(errors: Array, linear_errors: Array, names: Sequence[str], label: str) -> Figure:
    figure, (axis,) = create_subplots(1, 1, 0.8 + 0.17 * len(names))
    positions = np.arange(len(names))
    axis.hlines(positions, errors, linear_errors, color="#dddddd")
    axis.plot(linear_errors, positions, "o", color=BASELINE_COLOR, ms=5, label="linear interpolation")
    axis.plot(errors, positions, "o", color=SYNTHETIC_COLOR, ms=5, label=label)
    axis.set_yticks(positions, [name[:48] for name in names], parse_math=False)
    axis.set(xlim=(0, None), ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_sensitivity(by_key: Mapping[str, pd.DataFrame], score: str) -> Figure:
    """Each frame has a `mean` and a `std` for each value of its key."""
    figure, axes = create_subplots(len(by_key), min(len(by_key), 3), 2.6)
    for (key, values), axis in zip(by_key.items(), axes, strict=True):
        axis.errorbar(
            range(len(values)), values["mean"], values["std"].fillna(0), fmt="o", color=REAL_COLOR, capsize=3
        )
        axis.set_xticks(range(len(values)), values.index, parse_math=False, rotation=30 * (len(values) > 4))
        axis.margins(x=0.2)
        set_title(axis, key)
    axes[0].set_ylabel(score)
    return figure

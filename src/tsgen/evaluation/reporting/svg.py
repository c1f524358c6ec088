"""Chart geometry. The template renders it as SVG, about 100 times faster than Matplotlib."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import Chart, compute_ticks
from tsgen.evaluation.table_checks.coefficients import CoefficientPair
from tsgen.evaluation.table_checks.table_arrays import Variable

LEFT, RIGHT, TOP, BOTTOM = 52, 350, 26, 150  # in a 360 x 190 viewBox
INTERVAL_LEFT, INTERVAL_RIGHT, INTERVAL_HEIGHTS = 5, 195, (17, 7)  # in a 200 x 24 viewBox
CHARACTER_WIDTH = 7  # in viewBox units


@dataclass(frozen=True)
class ChartLayout:
    chart: Chart
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    paths: list[str]  # SVG path data: real, then synthetic


def compute_layout(chart: Chart) -> ChartLayout:
    heights = np.r_[chart.real, chart.synthetic, [0] * (chart.kind == "bars")]
    heights = heights[np.isfinite(heights)] if np.isfinite(heights).any() else np.zeros(1)
    ticks = compute_ticks(heights.min(), heights.max(), 4)
    slot_width = (RIGHT - LEFT) / len(chart.labels)
    positions = LEFT + slot_width * (np.arange(len(chart.labels)) + 0.5)

    def to_pixel_y(values: Array) -> Array:
        return np.interp(values, ticks[[0, -1]], [BOTTOM, TOP])

    if chart.kind == "bars":
        width = min(0.42 * slot_width, 36)
        paths = [
            _format_bars_path(positions - width, to_pixel_y(chart.real), width),
            _format_bars_path(positions, to_pixel_y(chart.synthetic), width),
        ]
    else:
        paths = [_format_line_path(positions, to_pixel_y(values)) for values in (chart.real, chart.synthetic)]
    labels = [label[: max(int(slot_width / CHARACTER_WIDTH), 12)] for label in chart.labels]
    label_stride = int(np.ceil((max(map(len, labels)) + 1) * CHARACTER_WIDTH / slot_width))
    x_ticks = list(zip(positions.round(1).tolist(), labels, strict=True))[label_stride // 2 :: label_stride]
    return ChartLayout(
        chart,
        x_ticks,
        list(zip(to_pixel_y(ticks).round(1).tolist(), map(Variable("").format_value, ticks), strict=True)),
        paths,
    )


def compute_interval_layout(pair: CoefficientPair) -> tuple[float, list[str]]:
    """Return the x position of zero, and the path of each table's interval with a tick at its estimate."""
    values = np.array([[*estimate.interval, estimate.value] for estimate in (pair.real, pair.synthetic)])
    limits = np.nanmin(np.append(values, 0)), np.nanmax(np.append(values, 0))
    zero, positions = (np.interp(x, limits, [INTERVAL_LEFT, INTERVAL_RIGHT]) for x in (0, values))
    return round(float(zero), 1), [
        f"M{low:.1f} {y}H{high:.1f}M{value:.1f} {y - 3}v6" if np.isfinite(value) else ""
        for (low, high, value), y in zip(positions, INTERVAL_HEIGHTS, strict=True)
    ]


def _format_bars_path(lefts: Array, tops: Array, width: float) -> str:
    return "".join(
        f"M{x:.1f} {BOTTOM}V{y:.1f}h{width:.1f}V{BOTTOM}z" for x, y in zip(lefts, tops, strict=True)
    )


def _format_line_path(positions: Array, heights: Array) -> str:
    """The path breaks at NaN. The zero-length segment `h0` renders an isolated point as a dot."""
    connected = np.r_[False, np.isfinite(heights[:-1])]
    points = zip(positions, heights, connected, strict=True)
    return "".join(
        f"{'L' if is_connected else 'M'}{x:.1f} {y:.1f}h0" for x, y, is_connected in points if np.isfinite(y)
    )

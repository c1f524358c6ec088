"""Colors and layout shared by all figures."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

REAL_COLOR, SYNTHETIC_COLOR, BASELINE_COLOR = "#1f6fb2", "#d9622b", "#8a8a8a"


def create_subplots(
    count: int, columns: int, height: float = 2.0, has_fixed_margins: bool = False
) -> tuple[Figure, list[Axes]]:
    """Fixed margins fit a title and tick labels, and avoid constrained layout, which is slow for many axes."""
    rows = -(-count // columns)
    figure = Figure((10, rows * height + 0.3), layout=None if has_fixed_margins else "constrained")
    if has_fixed_margins:
        margin = 0.35 / figure.get_figheight()
        figure.subplots_adjust(0.06, margin, 0.98, 1 - margin, wspace=0.15, hspace=0.6 / (height - 0.6))
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=8)
    return figure, axes


def set_title(axis: Axes, text: str) -> None:
    # Column names are user input and must not be parsed as mathtext.
    axis.set_title(text[:48], fontsize=9, parse_math=False)

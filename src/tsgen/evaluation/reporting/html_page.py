"""The self-contained HTML page that all reports use. All text is escaped."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    heading: str
    caption: str = ""
    figure: Figure | None = None
    rows: Sequence[Sequence[str]] = ()  # of a table, the header first


def render_page(
    title: str, sections: Sequence[Section], template: str = "report.html.jinja", **variables: Any
) -> str:
    """The default `template` shows the lines of the variable `summary` first. Other templates extend it."""
    environment = Environment(
        loader=PackageLoader("tsgen.evaluation.reporting", ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["encode_png"] = _encode_png
    return environment.get_template(template).render(title=title, sections=sections, **variables)


def _encode_png(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()

"""Saves a figure as SVG whose words stay text, so that the reader's own fonts show any script."""

import io
import re
import warnings
from collections.abc import Callable

import matplotlib as mpl
import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from stability_audit.plots.style import growing, style

_RASTER_DPI = 170
# matplotlib's own rule selects "*", which inside a page would reach every element.
_CSS = (
    ".sa-figure *{stroke-linejoin:round;stroke-linecap:butt}"
    '.sa-figure text{font-family:-apple-system,"Segoe UI",Roboto,Arial,sans-serif!important;white-space:pre}'
)
_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def svg(draw: Callable[..., object], size: tuple[float, float], *, name: str) -> str:
    """What `draw(ax=)` draws, whatever the caller's settings. The name keeps ids apart within a page."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": name, "image.composite_image": False}
    text = io.StringIO()
    with mpl.style.context(["default", settings]), style(), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not support|Tight layout"
        )
        figure = Figure(size, dpi=_RASTER_DPI)
        canvas = FigureCanvasSVG(figure)
        ax = figure.add_subplot()
        with growing(figure, ax):
            draw(ax=ax)
        figure.tight_layout(pad=0.5)
        canvas.print_svg(text, metadata=_METADATA)
    image = text.getvalue()
    image = image[image.index("<svg") :].replace("<svg", '<svg class="sa-figure"', 1)
    image = re.sub(r"(<style[^>]*>)[^<]*", rf"\1{_CSS}", image, count=1)
    return re.sub(r'<g id="[^"]*"', "<g", image)

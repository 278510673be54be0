"""Saves a figure for print: all in vectors, at a given width, with whole names and type of one size."""

import io
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from stability_audit.plots.labels import wrapping_at
from stability_audit.plots.style import lines_per_row, style

# For each format, the metadata that would make two files of one figure differ.
FORMATS = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
POINTS = 7
_MM_PER_INCH = 25.4
_LETTERS_PER_INCH = 72 / (0.58 * POINTS)
_LINE_INCHES = 1.25 * POINTS / 72
_HEIGHT_INCHES = 1.7
# Journals want fonts embedded as TrueType, and text that can be edited.
_SETTINGS = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "printed"}


def printed(draw: Callable[..., object], width_mm: float) -> dict[str, bytes]:
    """What `draw(ax=)` draws, in each format. The figure is as tall as its names need."""
    width = width_mm / _MM_PER_INCH
    with mpl.style.context(["default", _SETTINGS]), style():
        figure = Figure((width, 20), layout="constrained")
        ax = figure.add_subplot()
        with wrapping_at(round(0.42 * width * _LETTERS_PER_INCH)):
            draw(ax=ax)
        for artist in figure.findobj():
            if artist.get_rasterized():
                artist.set_rasterized(False)
            if isinstance(artist, Text):
                artist.set_fontsize(POINTS)
        ax.tick_params(labelsize=POINTS)
        _fit(figure, ax)
        files = {kind: io.BytesIO() for kind in FORMATS}
        for kind, file in files.items():
            figure.savefig(file, format=kind, metadata=FORMATS[kind])
    return {kind: file.getvalue() for kind, file in files.items()}


def _fit(figure: Figure, ax: Axes) -> None:
    """Wraps the axes' titles to the room that they have, and makes the figure as tall as its parts."""
    if legend := ax.get_legend():
        # On the figure, it takes no width from the Axes.
        names = [text.get_text() for text in legend.get_texts()]
        handles: list[Any] = legend.legend_handles
        longest = max(len(line) for name in names for line in name.splitlines() or [""])
        columns = max(1, int(figure.get_figwidth() * _LETTERS_PER_INCH // (longest + 5)))
        legend.remove()
        figure.legend(
            handles,
            names,
            loc="outside upper right",
            ncols=columns,
            fontsize=POINTS,
            frameon=False,
            handlelength=1.2,
            columnspacing=1.2,
            handletextpad=0.5,
        )
    height = _HEIGHT_INCHES * (figure.get_figwidth() / 3.5) ** 0.5
    if not ax.spines["left"].get_visible():
        marks = max(1, len(ax.collections) / 2 + 0.3) if len(ax.lines) > 1 else 1
        height = max(0.6, len(ax.get_yticks()) * (max(lines_per_row(ax), marks) + 0.6) * _LINE_INCHES)
    figure.draw_without_rendering()
    for title, inches in ((ax.xaxis.label, ax.bbox.width / figure.dpi), (ax.yaxis.label, height)):
        room = max(int(inches * _LETTERS_PER_INCH), 12)
        title.set_text("\n".join(textwrap.fill(line, room) for line in title.get_text().splitlines()))
    figure.draw_without_rendering()
    figure.set_figheight(figure.get_figheight() - ax.bbox.height / figure.dpi + height)

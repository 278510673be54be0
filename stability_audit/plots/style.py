"""The look of every figure, applied without a trace on the caller's matplotlib."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from math import ceil
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from stability_audit.plots.labels import columns_taken, labels, pieces, wrapped
from stability_audit.plots.palette import BLUE, FAINT, GREY, INK, NEGATIVE, PALETTE, POSITIVE

SIZE = (5.6, 3.6)
# The height of a figure while it is drawn, if it is cut to size afterwards.
TALL_INCHES = 100
DIVERGING = LinearSegmentedColormap.from_list("signed", [NEGATIVE, "#f7f7f7", POSITIVE])
SEQUENTIAL = LinearSegmentedColormap.from_list("amount", ["#f2f7fb", BLUE, INK])

# Fonts that cover Chinese, Japanese and Korean on Linux, macOS and Windows.
_WIDE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic")
# No text is smaller, so that it is 7 pt or more where a page is printed.
SMALL = 9
_LINE_INCHES = 1.2 * SMALL / 72
_LEGEND_LETTERS_PER_INCH = 15.5
# What fits along the x axis of the narrowest figure: letters, slanted names, and lines of upright text.
_LETTERS_ACROSS, _SLANTED_ACROSS, _LINES_ACROSS = 32, 10, 16
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": mpl.rcsetup.cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    # A fixed height saves measuring every label at each draw.
    "axes.titley": 1.0,
    "grid.color": FAINT,
    "legend.edgecolor": "none",
    "legend.facecolor": "#f3f5f7",
    "legend.framealpha": 1,
    "legend.fontsize": SMALL,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
}


def style() -> Any:
    """A context in which new artists take our look."""
    return mpl.rc_context({**_STYLE, "font.family": _fonts()})


@contextmanager
def drawing(ax: Axes | None, size: tuple[float, float] = SIZE) -> Iterator[Axes]:
    """The Axes to draw on: the caller's, or those of a new pyplot figure of `size` inches.

    Whatever is written inside stays plain text, also on Axes that were made under other settings.
    """
    is_new = ax is None
    if ax is None:
        import matplotlib.pyplot as plt

        # Outside the style: a notebook's first figure turns on settings that must outlast it.
        figure = plt.figure(figsize=size, layout="constrained")
        with style():
            ax = figure.add_subplot()
    with growing(figure, ax) if is_new else nullcontext():
        with style():
            yield ax
        _keep_as_text(ax)


def _keep_as_text(ax: Axes) -> None:
    for text in ax.findobj(Text):
        words = text.get_text()
        # matplotlib writes the ticks of a log scale as formulas, and those must stay so.
        if words and "\\mathdefault" not in words:
            text.set(parse_math=False, usetex=False)
        if not words.isascii():
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *_fonts()])))


@contextmanager
def growing(figure: Figure, ax: Axes) -> Iterator[None]:
    """Names that are drawn inside wrap freely, and the figure then gets as tall as they need."""
    height = figure.get_figheight()
    figure.set_figheight(TALL_INCHES, forward=False)
    try:
        yield
    finally:
        figure.set_figheight(height, forward=False)
    plot = 0.55 * height
    if isinstance(ax.yaxis.get_major_locator(), FixedLocator):
        plot = max(plot, len(ax.get_yticks()) * (lines_per_row(ax) + 0.4) * _LINE_INCHES)
    boxes = (part.get_tightbbox() for part in (ax.xaxis, ax.get_legend()) if part)
    around = sum(box.height for box in boxes if box) / figure.dpi + 1.5 * _LINE_INCHES
    figure.set_figheight(max(height, plot + around))


def lines_per_row(ax: Axes) -> float:
    """Rows are evenly spaced, so the tallest two neighbours' names set the step."""
    lines = np.array([text.get_text().count("\n") + 1 for text in ax.get_yticklabels()])
    return float(np.max((lines[1:] + lines[:-1]) / 2, initial=lines.max(initial=1) / 2 + 0.5))


def rows_size(count: int) -> tuple[float, float]:
    """The size of a figure with a row for each of `count` names."""
    return SIZE[0] + 0.8, 1.0 + 0.27 * max(count, 3)


def name_rows(ax: Axes, names: Sequence[object], *, width: int = 28) -> None:
    """Label rows 0, 1, ... from the top down. On low Axes, names get wider so as to take fewer lines."""
    # A legend and the title of the x axis will take some of the height.
    lines = max(1, int(0.85 * ax.bbox.height / ax.figure.dpi / _LINE_INCHES / max(len(names), 1)))
    ax.set_yticks(range(len(names)), [_on_lines(name, width, lines) for name in labels(names)])
    ax.tick_params(axis="y", labelsize=SMALL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def _on_lines(name: str, width: int, lines: int) -> str:
    tries = (wrapped(name, wider) for wider in range(width, columns_taken(name) + width, 2))
    return next((text for text in tries if text.count("\n") < lines), name)


def name_columns(ax: Axes, places: Sequence[int], names: Iterable[object]) -> None:
    """Label places on the x axis: level if the names fit, or else slanted or upright."""
    texts = labels(names)
    longest, room = max(map(columns_taken, texts)), _LETTERS_ACROSS // len(texts)
    widest_piece = max((columns_taken(piece.rstrip()) for text in texts for piece in pieces(text)), default=0)
    if longest <= room or (widest_piece <= room and longest <= 3 * room and room >= 8):
        ax.set_xticks(places, [wrapped(text, room) for text in texts])
    elif len(texts) <= _SLANTED_ACROSS and longest <= 20:
        ax.set_xticks(places, texts, rotation=35, ha="right", rotation_mode="anchor")
    else:
        width = max(24, longest // max(1, _LINES_ACROSS // len(texts)) + 8)
        ax.set_xticks(places, [wrapped(text, width) for text in texts], rotation=90)


def legend_above(ax: Axes, handles: Sequence[Any], names: Iterable[object]) -> None:
    """A legend that covers no data, and needs no search for a free corner."""
    letters = int(_LEGEND_LETTERS_PER_INCH * ax.bbox.width / ax.figure.dpi)
    texts = labels(names)
    if not texts:
        return
    shown = [wrapped(text, max(letters - 5, 26)) for text in texts]
    lines = ceil(len(shown) / (letters // (max(map(columns_taken, texts)) + 5) or 1))
    ax.legend(
        handles,
        shown,
        # On the right, so that a wide one runs over the names of the rows and not off the figure.
        loc="lower right",
        bbox_to_anchor=(1, 1.01),
        ncols=ceil(len(shown) / lines),
        borderaxespad=0.1,
        borderpad=0.35,
        handlelength=1.2,
        handletextpad=0.5,
        columnspacing=1.2,
    )


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]

"""Curves and surfaces of effects. Each takes the rows of a tidy table that belong to one feature or pair."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm

from stability_audit.data.schema import Floats
from stability_audit.plots.labels import labels, without_midnight, wrapped
from stability_audit.plots.palette import BLUE, GREY, INK, PALETTE, RED, colour
from stability_audit.plots.style import DIVERGING, SEQUENTIAL, SMALL, drawing, legend_above, name_columns

_MOST_ICE_CURVES = 100
_MOST_TICKS = 24
# Marker and dashes change each time that the classes use up the colours.
_STROKES = (("o", "-"), ("^", "--"), ("s", ":"))


def curve(
    rows: pd.DataFrame, name: str, measure: str, *, neutral: float | None, note: str, ax: Axes | None
) -> Axes:
    """A line with its band, or for categories points with their ranges. Each class has its colour."""
    figure, low, high = (
        ("factor", "factor_low", "factor_high") if "factor" in rows else ("effect", "low", "high")
    )
    neutral = 1 if figure == "factor" else neutral
    places, levels = _places(rows)
    classes = rows["class"].unique() if "class" in rows else [None]
    lines = []
    with drawing(ax) as ax:
        for number, one in enumerate(classes):
            own = np.flatnonzero(rows["class"] == one) if "class" in rows else np.arange(len(rows))
            own = own[np.argsort(places[own], kind="stable")]
            x, part = places[own], rows.iloc[own]
            if levels:
                x = x + 0.5 * (number - (len(classes) - 1) / 2) / len(classes)
            marker, dashes = _STROKES[number // len(PALETTE) % len(_STROKES)]
            style = marker if levels else marker + dashes
            lines += ax.plot(x, part[figure], style, color=colour(number), markersize=4.5 if levels else 2.5)
            if low in part and levels:
                ax.vlines(x, part[low], part[high], color=colour(number), alpha=0.35, linewidth=3.5)
            elif low in part:
                ax.fill_between(x, part[low], part[high], color=colour(number), alpha=0.2, linewidth=0)
        if neutral is not None:
            ax.axhline(neutral, color=GREY, linewidth=0.7, zorder=1)
        if len(classes) > 1:
            legend_above(ax, lines, [f"class {one}" for one in classes])
        finish(ax, name, levels, "factor on the average" if figure == "factor" else measure)
        if note:
            ax.text(0.015, 0.985, note, transform=ax.transAxes, color=RED, fontsize=SMALL, va="top")
            bottom, top = ax.get_ylim()
            ax.set_ylim(bottom, top + 0.08 * (top - bottom))
    return ax


def individual(rows: pd.DataFrame, name: str, measure: str, *, centred: bool, ax: Axes | None) -> Axes:
    """Thin lines for up to 100 rows, and the mean of all in bold."""
    places, levels = _places(rows)
    x, point = np.unique(places, return_inverse=True)
    curves = rows["centred" if centred else "effect"].to_numpy()[np.argsort(point, kind="stable")]
    curves = curves.reshape(len(x), -1).T
    shown = curves[:: -(-len(curves) // _MOST_ICE_CURVES)]
    with drawing(ax) as ax:
        lines = [np.column_stack([x, one]) for one in shown]
        ax.add_collection(LineCollection(lines, color=BLUE, alpha=0.25, linewidth=0.7))
        ax.plot(x, curves.mean(axis=0), color=INK, linewidth=2)
        finish(ax, name, levels, f"change in {measure}" if centred else measure)
    return ax


def plane(rows: pd.DataFrame, names: Sequence[str], measure: str, *, signed: bool, ax: Axes | None) -> Axes:
    """A cell for each point. A dot marks those whose band includes 0, where the sign is in doubt."""
    (x, x_levels), (y, y_levels) = _places(rows), _places(rows, "_2")
    cells = pd.DataFrame({"x": x, "y": y, "effect": rows["effect"].to_numpy()})
    grid = cells.pivot_table(index="y", columns="x", values="effect")
    colours = {"cmap": DIVERGING, "norm": CenteredNorm()} if signed else {"cmap": SEQUENTIAL}
    with drawing(ax) as ax:
        mesh = ax.pcolormesh(grid.columns, grid.index, grid, shading="nearest", **colours)
        ax.figure.colorbar(mesh, ax=ax, label=measure).outline.set_visible(False)
        if signed and "low" in rows:
            doubtful = ((rows["low"] <= 0) & (rows["high"] >= 0) & (rows["low"] < rows["high"])).to_numpy()
            ax.plot(x[doubtful], y[doubtful], ".", color=GREY, markersize=2.5)
            ax.set_title("Dots: refits disagree on the sign", fontsize=SMALL, color=GREY)
        if signed and not rows["effect"].any():
            ax.set_title("No joint effect: the two just add up", fontsize=SMALL, color=GREY)
        finish(ax, names[0], x_levels, wrapped(names[1], 26))
        if y_levels:
            name_levels_up(ax, y_levels)
    return ax


def _places(rows: pd.DataFrame, suffix: str = "") -> tuple[Floats, list[str]]:
    """Each row's place on an axis, and the names of the places unless they are numbers."""
    levels, values = rows.get(f"level{suffix}"), rows[f"value{suffix}"]
    if levels is not None and levels.notna().any():
        values = levels
    elif values.dtype.kind in "iuf" and values.notna().all():
        return values.to_numpy(np.float64), []
    codes, names = pd.factorize(values, use_na_sentinel=False)
    texts = ["missing" if pd.isna(name) else without_midnight(name) for name in names]
    return codes.astype(np.float64), texts


def _ticks(levels: list[str]) -> tuple[range, list[str]]:
    step = -(-len(levels) // _MOST_TICKS)
    return range(0, len(levels), step), levels[::step]


def name_levels_up(ax: Axes, levels: list[str]) -> None:
    places, texts = _ticks(levels)
    ax.set_yticks(places, [wrapped(text, 20) for text in labels(texts)])


def finish(ax: Axes, name: str, levels: list[str], measure: str) -> None:
    ax.set(xlabel=wrapped(name), ylabel=measure)
    if levels:
        name_columns(ax, *_ticks(levels))
        ax.set_xlim(-0.5, len(levels) - 0.5)
    else:
        ax.locator_params(axis="x", nbins=4)

"""Figures of an audit's stability and accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stability_audit.data.schema import Floats, Ints
from stability_audit.plots.palette import CAUSES, FAINT, GREY, INK, MARKERS, RED, colour
from stability_audit.plots.style import DIVERGING, drawing, legend_above, name_rows, rows_size

_DASHES: tuple[Any, ...] = ("-", "--", "-.", ":")
_NAMED_POINTS = 6
# Few shades make a far smaller picture.
_SHADES = 21


def distributions(values: pd.DataFrame, *, measure: str, ax: Axes | None = None) -> Axes:
    """A histogram of correlations for each column."""
    import seaborn as sns

    with drawing(ax) as ax:
        edges = np.linspace(_floor(values.min().min()), 1, 41)
        for number, (_, column) in enumerate(values.items()):
            sns.histplot(
                x=column.dropna().clip(-1, 1).to_numpy(),
                bins=edges,
                element="step",
                color=colour(number),
                linestyle=_DASHES[number % len(_DASHES)],
                linewidth=1.5,
                alpha=0.2,
                ax=ax,
            )
        ax.set(xlabel=measure, ylabel="Subjects", xlim=(edges[0], 1.005))
        ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        legend_above(ax, [_line(number) for number in range(values.shape[1])], values.columns)
    return ax


def intervals(table: pd.DataFrame, *, measure: str, ax: Axes | None = None) -> Axes:
    """Correlations with their intervals. The index is (series, row), the columns value, low and high."""
    series, rows = table.index.unique(0), table.index.unique(1)
    with drawing(ax, rows_size(len(rows) * (len(series) + 1) // 2 + 1)) as ax:
        marks = []
        for number, name in enumerate(series):
            value, low, high = table.loc[name].reindex(rows).to_numpy(float).T
            at = np.arange(len(rows)) + (number - (len(series) - 1) / 2) * 0.6 / len(series)
            ax.hlines(at, low, high, color=colour(number), linewidth=1.5)
            marks += ax.plot(value, at, MARKERS[number % len(MARKERS)], color=colour(number), markersize=5)
        name_rows(ax, rows)
        ax.set(xlabel=f"{measure}, with its 95% interval", xlim=(_floor(table.min().min()) - 0.02, 1.02))
        ax.grid(axis="x")
        legend_above(ax, marks, series)
    return ax


def causes(parts: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Stacked bars. A row per explainer; the columns are explainer, seed and data."""
    with drawing(ax, rows_size(len(parts) + 2)) as ax:
        start = np.zeros(len(parts))
        for cause, shade in CAUSES.items():
            part = parts[cause].fillna(0).to_numpy()
            ax.barh(range(len(parts)), part, left=start, height=0.6, color=shade, edgecolor="white")
            start += part
        name_rows(ax, parts.index)
        ax.set(xlabel="Instability (1 - correlation between disjoint halves)", xlim=(0, None))
        names = [name + " (not varied)" * bool(parts[name].isna().all()) for name in CAUSES]
        legend_above(ax, [Patch(color=shade) for shade in CAUSES.values()], names)
    return ax


def convergence(values: pd.DataFrame, *, measure: str, ax: Axes | None = None) -> Axes:
    """A line for each column, against the number of refits in the index."""
    with drawing(ax) as ax:
        lines = [
            ax.add_line(_line(number, values.index, column, marked=len(values) < 12))
            for number, (_, column) in enumerate(values.items())
        ]
        ax.set(xlabel="Refits used", ylabel=measure)
        ax.set(xlim=(1.5, values.index.max() + 0.5), ylim=(_floor(values.min().min()), 1.02))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ax.grid(axis="y")
        legend_above(ax, lines, values.columns)
    return ax


def importance_stability(features: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A dot per feature, from the columns share and stability. The leading ones get marks of their own."""
    import seaborn as sns

    used = features.dropna(subset=["share", "stability"]).sort_values("share", ascending=False, kind="stable")
    named, rest = used[:_NAMED_POINTS], used[_NAMED_POINTS:]
    with drawing(ax, (5.6, 4.2)) as ax:
        many = len(rest) > 100
        dots = {"s": 12 if many else 26, "alpha": 0.4 if many else 0.6, "linewidth": 0, "rasterized": many}
        sns.scatterplot(x=rest["share"].to_numpy(), y=rest["stability"].to_numpy(), color=GREY, ax=ax, **dots)
        marks = [
            ax.plot(row.share, row.stability, MARKERS[number], color=colour(number), ms=8, mec="w", mew=0.5)[
                0
            ]
            for number, row in enumerate(named.itertuples())
        ]
        right = 1.06 * used["share"].max() if len(used) else 1
        ax.set(xlabel="Share of all importance", ylabel="Stability over refits")
        ax.set(xlim=(0, right), ylim=(_floor(used["stability"].min()) - 0.04, 1.04))
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if right > 0.05 else None))
        ax.grid(axis="y")
        legend_above(ax, marks, named.index)
    return ax


def similarity(
    matrix: Floats, clusters: Ints, names: Sequence[str], *, stable: bool, ax: Axes | None = None
) -> Axes:
    """A heat map of correlations between subjects, who come sorted by their cluster. -1 is no cluster."""
    numbers, starts, sizes = np.unique(clusters, return_index=True, return_counts=True)
    with drawing(ax, (5.2, 4.2)) as ax:
        shades = DIVERGING.resampled(_SHADES).with_extremes(bad=FAINT)
        image = ax.imshow(matrix, cmap=shades, vmin=-1, vmax=1, interpolation="none", aspect="auto")
        edges = np.sort(starts)[1:] - 0.5
        for draw in (ax.hlines, ax.vlines):
            draw(edges, -0.5, len(matrix) - 0.5, color=INK, linewidth=0.8, linestyle="-" if stable else ":")
        ticks = [str(number) if number >= 0 else "flat" for number in numbers]
        ax.set_xticks(starts + sizes / 2 - 0.5, ticks)
        ax.set_yticks(starts + sizes / 2 - 0.5, ticks)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        ax.set_xlabel("Subjects, by cluster" + " (not stable)" * (not stable))
        bar = ax.figure.colorbar(image, ax=ax, ticks=[-1, 0, 1], shrink=0.7, label="Inter-similarity (r)")
        bar.outline.set_visible(False)
        # Beside the map, the names of small clusters would overlap.
        key = [f"{number}: {name}" for number, name in enumerate(names)] if len(names) > 1 else []
        legend_above(ax, [Patch(visible=False)] * len(key), key)
    return ax


def against_null(null: Floats, observed: float, *, metric: str, ax: Axes | None = None) -> Axes:
    """A metric's values under permuted targets, and its real one."""
    import seaborn as sns

    null = null[np.isfinite(null)]
    with drawing(ax) as ax:
        span = np.append(null, observed if np.isfinite(observed) else [])
        if len(null):
            # A constant model scores the same under every permutation, up to rounding.
            room = max(0.02 * np.ptp(span), 1e-6 * np.abs(span).max(), 1e-12)
            edges = np.linspace(null.min() - room, null.max() + room, 26)
            sns.histplot(x=null, bins=edges, element="step", color=GREY, alpha=0.5, linewidth=0, ax=ax)
        line = ax.axvline(observed, color=RED, linewidth=2)
        ax.set(xlabel=metric, ylabel="Permutations")
        ax.locator_params(nbins=5)
        legend_above(ax, [line, Patch(color=GREY, alpha=0.5, linewidth=0)], ["the model", "by chance"])
    return ax


def _line(number: int, x: Sequence[float] = (), y: Sequence[float] = (), *, marked: bool = False) -> Line2D:
    marker = MARKERS[number % len(MARKERS)] if marked else ""
    dashes = _DASHES[number % len(_DASHES)]
    return Line2D(x, y, color=colour(number), linestyle=dashes, marker=marker, markersize=4)


def _floor(least: float) -> float:
    """Where an axis of correlations starts: at zero, or a round step under the least of them."""
    return float(np.floor(least * 4) / 4) if least < 0 else 0.0

"""The figure of a search for remedies."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stability_audit.data.schema import Floats
from stability_audit.plots.palette import BLUE, FAINT, GREEN, GREY, INK, RED
from stability_audit.plots.style import SMALL, drawing, legend_above

_KINDS = {"original": ("s", INK), "best": ("*", GREEN), "other": ("o", BLUE), "ruled out": ("X", RED)}
# As shares of the two axes.
_CLOSE = (0.035, 0.045)
_RULED_OUT = (
    "less accurate",
    "predicts poorly",
    "explains nothing",
    "sums lose too much detail",
    "miscalibrated",
    "changes too many decisions",
)


def candidates(table: pd.DataFrame, best: str, threshold: float | None, *, ax: Axes | None = None) -> Axes:
    """From a row for each candidate, the original first: replicability against the change in skill."""
    table = table.assign(number=range(1, len(table) + 1), kind="other")
    table.loc[table["outcome"].isin(_RULED_OUT), "kind"] = "ruled out"
    table.loc[best, "kind"] = "best"
    table.loc[table.index[0], "kind"] = "original"
    table = table.dropna(subset=["replicability", "skill_change"])
    with drawing(ax) as ax:
        ax.axvline(0, color=FAINT, zorder=0)
        marks = {}
        for kind, (marker, colour) in _KINDS.items():
            if len(own := table[table["kind"] == kind]):
                x, y = own["skill_change"], own["replicability"]
                if kind in ("original", "best"):
                    ax.vlines(x, own["replicability_low"], own["replicability_high"], colour, linewidth=1)
                    ax.hlines(y, own["skill_change_low"], own["skill_change_high"], colour, linewidth=1)
                size, layer = (170, 4) if kind == "best" else (36, 3)
                marks[kind] = ax.scatter(x, y, size, colour, marker=marker, linewidths=0, zorder=layer)
        handles: dict[str, object] = dict(marks)
        if threshold is not None:
            handles["threshold"] = ax.axhline(threshold, color=GREY, linestyle=":")
        ax.margins(0.08)
        for at, numbers in _labels(table, np.multiply(ax.viewLim.size, _CLOSE)).items():
            ax.annotate(", ".join(numbers), at, (6, 3), textcoords="offset points", fontsize=SMALL)
        ax.set(xlabel="Change in held-out skill", ylabel="Median replicability")
        legend_above(ax, list(handles.values()), handles)
    return ax


def _labels(table: pd.DataFrame, reach: Floats) -> dict[tuple[float, float], list[str]]:
    """Points that lie too close for a number each share one label."""
    points = table[["skill_change", "replicability"]]
    labels: dict[tuple[float, float], list[str]] = {}
    for number, point in zip(table["number"], points.to_numpy(), strict=True):
        near = (at for at in labels if (abs(point - at) <= reach).all())
        labels.setdefault(next(near, tuple(point)), []).append(str(number))
    return labels

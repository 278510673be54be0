"""How explanations change from one period or version to the next."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stability_audit.plots.palette import RED, colour
from stability_audit.plots.style import drawing, legend_above, name_columns


def steps(table: pd.DataFrame, *, limit: float, xlabel: str, ax: Axes | None = None) -> Axes:
    """A point for each row, from `change` and its interval. With a column `apart`, a line for 1 - apart."""
    at = np.arange(len(table))
    value, low, high = table[["change", "change_low", "change_high"]].clip(lower=0).to_numpy(float).T
    with drawing(ax) as ax:
        ax.vlines(at, low, high, color=colour(0), linewidth=1.5)
        marks = {"Change from the one before": ax.plot(at, value, "o-", color=colour(0), markersize=5)[0]}
        if "apart" in table:
            (marks["Retraining alone"],) = ax.plot(at, 1 - table["apart"], "s--", color=colour(1), ms=4)
        marks["Limit"] = ax.axhline(limit, color=RED, linewidth=1, linestyle=":")
        name_columns(ax, range(len(at)), table.index)
        ax.set(xlabel=xlabel, ylabel="Loss of correlation", xlim=(-0.5, len(at) - 0.5))
        ax.grid(axis="y")
        legend_above(ax, list(marks.values()), list(marks))
    return ax

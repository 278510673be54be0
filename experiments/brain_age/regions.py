"""Draws the stable regions on both hemispheres, with the Desikan-Killiany outlines of the package ggseg."""

import re
from importlib.resources import files
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path as Outline

import stability_audit as sa

_COLOURS = {"selected": "#d55e00", "in a selected set": "#0072b2", "may be a proxy": "#b9d9ee"}
_SIDES = {"lh": "left", "rh": "right"}
_VIEWS = ("lateral", "medial")


def standing(audit: sa.AuditResult) -> pd.Series:
    """The strongest thing that can be said of each feature, where anything can."""
    features, sets = audit.stable_features(), audit.stable_features(sets=True)
    in_a_set = features.index.isin(sets.query("selected")["features"].explode())
    standings = np.select([features["selected"], in_a_set, features["proxy_of"] != ""], list(_COLOURS), "")
    return pd.Series(standings, features.index)[standings != ""]


def draw(audit: sa.AuditResult, path: Path) -> None:
    """A panel for each measure that has a stable region."""
    table = standing(audit).to_frame("standing")
    table = table.join(
        table.index.to_series().str.extract(r"^dk_(?P<side>[lr]h)_(?P<region>[a-z]+)_(?P<measure>\w+)")
    )
    if not (measures := dict(list(table.groupby("measure")))):
        print("No region of the Desikan-Killiany atlas is stable, so none is drawn.")
        return
    figure, axes = plt.subplots(
        1, len(measures), figsize=(4.6 * len(measures), 4.4), squeeze=False, layout="constrained"
    )
    for ax, (measure, own) in zip(axes[0], measures.items(), strict=True):
        _paint(ax, {f"{row.region}_{_SIDES[row.side]}": _COLOURS[row.standing] for row in own.itertuples()})
        ax.set_title(f"Cortical {measure}")
    drawn = set(table.dropna()["standing"])
    key = [Patch(color=colour, label=name) for name, colour in _COLOURS.items() if name in drawn]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    figure.savefig(path, dpi=110)


def _paint(ax: Axes, colours: dict[str, str]) -> None:
    for name, outlines in _atlas().items():
        outline, (part, side) = Outline.make_compound_path(*outlines), name.split("_")
        if part in _VIEWS:
            box = outline.get_extents()
            ax.text(box.x0 + box.width / 2, box.y1 + 15, f"{side}, {part}", ha="center", va="top", size=9)
        else:
            ax.add_patch(PathPatch(outline, facecolor=colours.get(name, "#e6e6e6"), edgecolor="white"))
    ax.autoscale_view()
    ax.set(aspect=1, ylim=ax.get_ylim()[::-1])
    ax.set_axis_off()


def _atlas() -> dict[str, list[Outline]]:
    """Each file is an SVG path of closed cubic curves."""
    atlas = {
        file.name: [_outline(curve) for curve in file.read_text().split("M")[1:]]
        for file in (files("ggseg") / "data" / "dk").iterdir()
    }
    # ggseg 0.1 files the medial face of the left superior frontal gyrus under the wrong region.
    atlas["superiorfrontal_left"].append(atlas["superiorparietal_left"].pop(0))
    return atlas


def _outline(curve: str) -> Outline:
    points = np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", curve), dtype=float)
    return Outline(points, [Outline.MOVETO, *[Outline.CURVE4] * (len(points) - 1)])

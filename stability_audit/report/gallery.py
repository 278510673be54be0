"""The figures that pages show and MLflow gets. Each is drawn once, however many of them ask."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from stability_audit import plots
from stability_audit.report.figures import MOST_LEVELS, Plots
from stability_audit.report.wording import predicted_classes
from stability_audit.result.audit_result import AuditResult
from stability_audit.verdict.checks import sites_of

type _Recipe = tuple[Callable[..., object], tuple[float, float]]

MOST_CURVES, _MOST_SWARMS = 6, 4
# In inches. Any wider, and their text falls under 7 pt where two stand side by side on paper.
HALF, _TALL, _THIRD = (4.4, 2.9), (4.4, 3.8), (3.7, 2.5)
# The pages draw these as tables.
_FILES_ONLY = ("replicability", "causes", "sites", "importance")
# Where a page has no subjects to draw, it has two of those in their place, at another size.
_PAGE_ONLY = ("stability", "leading")
_WITH_INPUTS = ("beeswarm_by_value", "dependence", "ice")
# These are drawn from tables that are the same in every form that has them. Any other is drawn for each form.
_SAME_IN_ALL_FORMS = (
    "consistency",
    "convergence",
    "replicability",
    "importance",
    "similarity",
    "beeswarm",
    "causes",
    "effect_",
    "ale_2d",
)


def page_figures(result: AuditResult) -> dict[str, str]:
    """SVG by name."""
    recipes = _recipes(result)
    return {name: _svg(result, name, recipe) for name, recipe in recipes.items() if name not in _FILES_ONLY}


def draw_ahead(result: AuditResult) -> None:
    """Draw the page's figures that are kept for later, but for the one that has to wait for the clusters."""
    for name, recipe in _recipes(result).items():
        if name not in (*_FILES_ONLY, "similarity") and not name.startswith(_WITH_INPUTS):
            _svg(result, name, recipe)


def figure_files(result: AuditResult) -> dict[str, bytes]:
    """SVG files by file name. They show no subject's inputs, even if the result hold them."""
    shared = result.shareable(include_subjects=True)
    recipes = {name: recipe for name, recipe in _recipes(shared).items() if name not in _PAGE_ONLY}
    return {f"{name}.svg": _svg(shared, name, recipe).encode() for name, recipe in recipes.items()}


def curves(result: AuditResult) -> tuple[str, list[str]]:
    """The kind of effect curve to show, and for which features.

    ALE comes first: it asks the model about realistic rows only, and its band is about shape, not level.
    """
    effects = result.effects
    features = effects.features[:MOST_CURVES]
    kind = next((kind for kind in ("ale", "partial_dependence", "m_plot") if kind in effects), "")
    return kind, [name for name in features if kind and (effects[kind]["feature"] == name).any()]


def swarms(result: AuditResult) -> dict[str, str | None]:
    """The beeswarms by name, each with its class. Attributions to different classes do not share one."""
    if not result.has_subjects:
        return {}
    name = "beeswarm_by_value" if "inputs" in result.local else "beeswarm"
    classes = list(plots.attributions.by_class(predicted_classes(result)))[:_MOST_SWARMS]
    return {f"{name}_{number}": one for number, one in enumerate(classes, 1)} or {name: None}


def _recipes(result: AuditResult) -> dict[str, _Recipe]:
    plot, effects, explainers = Plots(result), result.effects, len(result.explainers)
    recipes: dict[str, _Recipe] = {
        "convergence": (plot.convergence, HALF),
        "replicability": (plot.replicability, _rows(2 * explainers)),
        "importance": (plot.importance, _rows(min(len(result.features), 15))),
        "importance_stability": (plot.importance_stability, _TALL),
    }
    if result.has_subjects:
        recipes |= {"consistency": (plot.consistency, HALF), "similarity": (plot.similarity, _TALL)}
    else:
        recipes |= {
            "stability": (plot.replicability, HALF),
            "leading": (partial(plot.importance, top=10), _TALL),
        }
    for name, class_ in swarms(result).items():
        recipes[name] = (partial(plot.beeswarm, class_=class_), _TALL)
    if "inputs" in result.local:
        recipes["dependence"] = (plot.dependence, HALF)
    if pd.notna(result.tables["summary"]["data_part"]).any():
        recipes["causes"] = (plot.causes, _rows(2 * explainers))
    if sites := min(len(sites_of(result.tables, result.explainer())), MOST_LEVELS):
        recipes["sites"] = (plot.by, _rows(sites * (explainers + 1) // 2))
    if "periods" in result.tables:
        recipes["drift"] = (plot.drift, HALF)
    if "accuracy" in result.tables:
        recipes["accuracy"] = (plot.accuracy, HALF)
    kind, features = curves(result)
    for number, feature in enumerate(features, 1):
        recipes[f"effect_{number}"] = (partial(getattr(effects.plot, kind), feature), _THIRD)
    for planes in (("ale_2d", "partial_dependence_2d"), ("ice",)):
        for name in [name for name in planes if name in effects][:1]:
            recipes[name] = (getattr(effects.plot, name), HALF)
    return recipes


def _rows(count: int) -> tuple[float, float]:
    return 6.4, 1.1 + 0.26 * count


def _svg(result: AuditResult, name: str, recipe: _Recipe) -> str:
    key = name if name.startswith(_SAME_IN_ALL_FORMS) else f"{result.form} {name}"
    drawn = {} if name.startswith(_WITH_INPUTS) else result.drawn
    if key not in drawn:
        drawn[key] = plots.svg.svg(*recipe, name=name)
    return drawn[key]

"""The figures of a paper, with their captions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stability_audit import plots
from stability_audit.report.figures import Plots
from stability_audit.report.gallery import curves
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.claiming import obstacle
from stability_audit.verdict.checks import sites_of

_MOST_CLAIMS = 20
_CURVES = {"ale": "Accumulated local effect", "partial_dependence": "Partial dependence", "m_plot": "M plot"}


class Figure(NamedTuple):
    caption: str
    draw: Callable[..., object]


def figures(result: AuditResult, explainer: str, expected_false: float) -> dict[str, Figure]:
    """By file name. None of them names a subject."""
    plot, found = Plots(result), {}
    if not obstacle(result) and len(
        claims := result.stable_features(explainer, expected_false).query("selected")
    ):
        ranking = result.tables["features"].loc[explainer].loc[claims.index]
        which = f"The {_MOST_CLAIMS} most important of the" if len(claims) > _MOST_CLAIMS else "The"
        found["stable_features"] = Figure(
            f"{which} selected features, by {explainer}.",
            partial(plots.attributions.importance, ranking, result.output, top=_MOST_CLAIMS),
        )
    found["importance"] = Figure(
        f"The most important features by {explainer}, selected or not.", partial(plot.importance, explainer)
    )
    found["replicability"] = Figure(
        "Replicability and intra-consistency of each explainer.", plot.replicability
    )
    if result.has_subjects:
        found["consistency"] = Figure("Intra-consistency of the single subjects.", plot.consistency)
        found["beeswarm"] = Figure(
            f"Attributions by {explainer}. A dot is a subject's mean over refits.",
            partial(plot.beeswarm, explainer),
        )
    if result.tables["summary"]["data_part"].notna().any():
        found["causes"] = Figure("Instability, split into its causes.", plot.causes)
    if len(sites_of(result.tables, explainer)):
        found["sites"] = Figure("Intra-consistency at each site.", plot.by)
    if "periods" in result.tables:
        found["drift"] = Figure("How far each period's explanations lie from the last one's.", plot.drift)
    kind, features = curves(result)
    for number, feature in enumerate(features, 1):
        found[f"effect_{number}"] = Figure(
            f"{_CURVES[kind]} of {feature}, with its spread over refits.",
            partial(getattr(result.effects.plot, kind), feature),
        )
    return found

"""Fills the templates. Jinja escapes every value, so users' text stays text."""

from collections.abc import Mapping
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stability_audit import formats, plots
from stability_audit.files import write_own
from stability_audit.plots import palette
from stability_audit.plots.labels import LONGEST, label, pieces, without_midnight
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.report import comparing, wording
from stability_audit.report.excerpts import Excerpts
from stability_audit.report.explorer import explorer
from stability_audit.report.gallery import HALF, curves, page_figures, swarms
from stability_audit.report.headline import headline
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats import measures
from stability_audit.stats.replicability import CAUSES
from stability_audit.stats.shaking.measures import FIGURES, PUBLISHED
from stability_audit.stats.shaking.sources import SOURCES
from stability_audit.verdict import Comparison
from stability_audit.verdict.change import drifted
from stability_audit.verdict.reasons import needed_survival

_OPENING = r'<!doctype html>.*?<title>{title} of .*?<main class="sa-report">'


def render_report(result: AuditResult) -> str:
    """The whole report as one HTML page that needs no other file and no network."""
    return _render(
        "report.html",
        **_basics(result),
        tables=result.tables,
        effects=result.effect_tables,
        curves=curves(result),
        swarms=swarms(result),
        figures=page_figures(result),
        excerpts=Excerpts(result),
        explorer=explorer(result) if result.has_subjects else None,
    )


def render_first_screen(result: AuditResult) -> str:
    """The top of the report, as a fragment whose styles reach nothing around it."""
    return _render("notebook.html", **_basics(result))


def write_report(result: AuditResult, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
    """Write an audit's report as one HTML file, and return its path. `result.save` writes one too.

    It replaces an earlier report, and any other file only with `overwrite`.

    Examples:
        >>> from stability_audit.report import write_report
        >>> write_report(result, "report.html").name
        'report.html'
    """
    return write_own(
        Path(path), render_report(result), _OPENING.format(title="Stability audit"), overwrite=overwrite
    )


def write_comparison(
    comparison: Comparison,
    candidates: Mapping[str, AuditResult],
    path: str | PathLike[str],
    *,
    overwrite: bool = False,
) -> Path:
    """Write the page of a comparison as one HTML file, and return its path.

    `candidates` are the audits that it compared, by the same names, or the one audit that fitted models were
    compared on. It replaces an earlier page of a comparison, and any other file only with `overwrite`.

    Examples:
        >>> from stability_audit.report import write_comparison
        >>> audits = {"june": result, "july": result}
        >>> write_comparison(sa.compare(audits), audits, "comparison.html").name
        'comparison.html'
    """
    named = {str(name): result for name, result in candidates.items()}
    leading = {
        name: result.tables["features"].loc[comparison.explainer].nlargest(5, "importance").index
        for name, result in named.items()
    }
    short, history = comparing.version_names(comparison.names), None
    if len(comparison.steps) > 1:
        table, limit = comparison.history.set_index("new").rename(short), comparison.steps[-1].limit
        draw = partial(plots.change.steps, table, limit=limit, xlabel="Version")
        history = plots.svg.svg(draw, HALF, name="history")
    page = _render(
        "comparison.html",
        comparison=comparison,
        candidates=named,
        short=short,
        warnings=list(comparing.warnings(comparison, named)),
        leading=leading,
        history=history,
    )
    return write_own(Path(path), page, _OPENING.format(title="Comparison"), overwrite=overwrite)


def render_remedies(found: Any) -> str:
    """The page of a `Remedies`."""
    return _render("remedies.html", found=found, image=plots.svg.svg(found.plot, (5, 3.3), name="remedies"))


def _basics(result: AuditResult) -> dict[str, Any]:
    return {
        "result": result,
        "record": result.record,
        "verdict": result.verdict,
        "headline": headline(result),
    }


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    numbers = ("at_least_zero", "beside", "counted", "fixed", "p_value", "percent", "signed", "significant")
    environment.filters |= {name: getattr(formats, name) for name in numbers} | {
        "metric": wording.metric,
        "rows": wording.rows,
        "label": label,
        "moment": without_midnight,
        "name": _name,
        "at": _at,
    }
    environment.tests["known"] = pd.notna
    environment.globals |= {
        "wording": wording,
        "comparing": comparing,
        "formats": formats,
        "palette": palette,
        "measures": measures,
        "causes": CAUSES,
        "at_least_zero": formats.at_least_zero,
        "drifted": drifted,
        "sources": SOURCES,
        "source_figures": FIGURES,
        "published": PUBLISHED,
        "needed_survival": needed_survival,
        "fewest_people": FEWEST_PEOPLE,
        "partial": partial,
        "counting_checks": [gate.check for gate, _ in measures.GATES if gate.topic == "data"],
        "questions": {gate.check: gate.question for gate, _ in measures.GATES},
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _name(name: object, width: int = LONGEST) -> Markup:
    """A name for a table. A long one may break between its parts."""
    words = label(name, width).split(" ")
    return Markup(" ").join(Markup("<wbr>").join(pieces(word)) if len(word) > 24 else word for word in words)


def _at(value: float, scale: tuple[float, float]) -> float:
    """How far along a track a value lies, in percent."""
    start, end = scale
    return round(100 * float(np.clip((value - start) / (end - start or 1), 0, 1)), 1)

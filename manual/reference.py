"""The generated pages of the reference. `python -m manual.reference` writes them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name

from manual import commands
from manual.docstrings import Entry

FOLDER = Path(__file__).parents[1] / "docs" / "reference"

# Each page, with its title and its names in `sa`.
_PAGES = {
    "audit": ("Running an audit", "audit ReasonCodes Subsample Estimate audit_attributions load"),
    "result": ("The result of an audit", "AuditResult Clusters"),
    "plots": ("Plots", "result.plot result.effects.plot"),
    "verdict": ("The verdict and the policy", "Verdict Policy"),
    "compare": ("Comparing models", "compare Comparison"),
    "remedies": ("Remedies", "remedies Remedies Averaged"),
    "shipping": ("Shipping reasons", "StableExplainer"),
    "explainers": (
        "Explainers",
        "explain Explanation Shap Lime ContinuousLime Live BreakDown ShapLibrary LimeLibrary",
    ),
    "effects": (
        "Global effects",
        "result.effects effects.Effects effects.partial_dependence effects.partial_dependences effects.ice "
        "effects.ale effects.m_plot effects.permutation_importance effects.tree_importance "
        "effects.coefficients effects.h_statistic effects.interactions effects.surrogate effects.plot "
        "effects.UnrealisticRowsWarning",
    ),
    "tariff": ("Tariffs", "effects.to_glm effects.Tariff"),
    "tracking": ("Logging to MLflow", "Tracking"),
    "errors": ("Errors and warnings", "InputError FitError StorageError AuditWarning"),
}
# The classes that users reach through a result, and never import.
_REACHED = {
    "result.plot": "stability_audit.report:Plots",
    "result.effects": "stability_audit.effects.audited:AuditEffects",
    "result.effects.plot": "stability_audit.plots.effects:EffectPlots",
}
_WRITTEN_BY_HAND = {
    "models": "The models that can be audited, the presets, and which engine explains each",
    "training": "Training functions, and how a model is retrained",
    "files": "The files that the command line reads",
    "running": "Workers, memory and resuming",
    "saved-audits": "What a saved audit holds, and what may be shared",
    "report": "The HTML report",
    "mlflow": "What is logged to MLflow",
}
_NOTICE = "<!-- Generated from the docstrings by `python -m manual.reference`. Edit those, not this page. -->"
_EXAMPLES = """The examples use these names:

```py
import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

import stability_audit as sa

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = Ridge().fit(X, y)
result = sa.audit("linear", X, y, by=["sex"], subjects=100, refits=12, track=False, n_jobs=1)
```"""


def entries(page: str | None = None) -> list[Entry]:
    """The functions and classes on one page, or on all."""
    names = [name for key, (_, names) in _PAGES.items() if page in (key, None) for name in names.split()]
    return [
        Entry(
            name if name in _REACHED else f"sa.{name}",
            resolve_name(_REACHED.get(name, f"stability_audit:{name}")),
        )
        for name in names
    ]


def pages() -> dict[Path, str]:
    texts = {page: _page(title, _python(entries(page))) for page, (title, _) in _PAGES.items()}
    texts["command-line"] = _page("The command line", commands.paragraphs())
    texts["README"] = _page("Reference", _index())
    return {FOLDER / f"{page}.md": text for page, text in texts.items()}


def _page(title: str, paragraphs: Iterable[str]) -> str:
    return "\n\n".join([f"# {title}", _NOTICE, *paragraphs]) + "\n"


def _python(entries: list[Entry]) -> Iterator[str]:
    contents = f"On this page: {_links(entries)}. " * (len(entries) > 1)
    yield f"{contents}The examples use the names that [the index](README.md#examples) sets up."
    for entry in entries:
        yield from entry.markdown()


def _index() -> Iterator[str]:
    yield "## Python"
    yield "These names are public. Python's `help` shows the same text."
    yield "\n".join(
        f"- [{title}]({page}.md): {_links(entries(page), f'{page}.md')}"
        for page, (title, _) in _PAGES.items()
    )
    yield "## Other topics"
    topics = {"command-line": "The commands, their flags and the TOML file"} | _WRITTEN_BY_HAND
    yield "\n".join(f"- [{about}]({page}.md)" for page, about in topics.items())
    yield from ("## Examples", _EXAMPLES)


def _links(entries: list[Entry], page: str = "") -> str:
    anchors = (re.sub(r"[^\w ]", "", each.heading.lower()).replace(" ", "-") for each in entries)
    return ", ".join(f"[`{each.name}`]({page}#{to})" for each, to in zip(entries, anchors, strict=True))


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")

"""The Markdown at the top of a run's page."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from stability_audit.formats import duration, fixed, significant
from stability_audit.formats import p_value as p_text
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.report.conditions import conditions
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.measures import MEASURES, RANKINGS
from stability_audit.stats.metrics import METRICS
from stability_audit.stats.shaking.measures import FIGURES
from stability_audit.stats.shaking.sources import SOURCES, sources_of
from stability_audit.tracking.markdown import as_text
from stability_audit.tracking.payload import MAX_VALUE_LENGTH
from stability_audit.verdict import Comparison

_HOLDS = {
    "local": "This run holds the subjects' own values. Its ids and attributions are personal data too.",
    "subjects": "This run holds no subject's inputs or target. Inputs can be inferred from "
    "its attributions, which like its ids are personal data.",
    "shareable": f"This run holds nothing about any one person, only figures on {FEWEST_PEOPLE} or more.",
}
# The metric that is commonly quoted for each task, and last the one that all have.
_USUAL = ("r2", "auc", "concordance", "deviance", "pinball_loss", "skill")


def of_audit(result: AuditResult) -> str:
    verdict = result.verdict
    others = [f"- {_headline(result, name)}" for name in result.explainers if name != verdict.explainer]
    return _fitted(
        [
            # MLflow shows about four lines until the reader asks for more.
            f"{_headline(result, verdict.explainer)} The whole report is `report.html`, under Artifacts.",
            "",
            as_text(_facts(result)),
            *_section("Why", verdict.reasons),
            *_section("Before you sign off", conditions(result)),
            *_section("What changes an explanation", _on_sources(result)),
            *_section("What to do", verdict.advice),
            *(["", "**Other explainers**", "", *others] if others else []),
            *_section("Do the explainers differ?", map(_difference, result.comparisons.itertuples())),
        ],
        _HOLDS[result.form],
    )


def describe_uploaded_rows(background_size: int, retained_data: str | None) -> str:
    """Return the sentence on the personal data in a registered explainer, or "" if it has no rows."""
    if not background_size:
        return ""
    in_models = f", and its models hold {retained_data}" if retained_data else ""
    return f"Personal data: the registered explainer holds {background_size:,} background rows{in_models}."


def add_disclosure(description: str, disclosure: str) -> str:
    """Return a run's `description` with `disclosure` first, and without its claim to hold no inputs."""
    for text in (*_HOLDS.values(), as_text(disclosure)):
        description = description.replace(text, "")
    return f"{as_text(disclosure)}\n\n{description.strip()}"[:MAX_VALUE_LENGTH]


def of_explainer(result: AuditResult, explainer: str) -> str:
    checks = result.verdict.checks
    checks = checks[checks["explainer"] == explainer].sort_values("status", kind="stable")
    lines = [f"- **{check.status.capitalize()}.** {as_text(check.reason)}" for check in checks.itertuples()]
    return _fitted(
        [_headline(result, explainer), "", *lines],
        "The report and the saved audit are in the parent run.",
    )


def of_comparison(comparison: Comparison) -> str:
    headline = f"**{comparison.status.capitalize()}** for {as_text(comparison.names[-1])}."
    return _fitted(
        [headline, *_section("Why", comparison.reasons)],
        "The whole comparison is `comparison.html`, under Artifacts.",
    )


def accuracy(result: AuditResult) -> str | None:
    """Such as "AUC 0.91"."""
    values = result.accuracy["value"].dropna() if "accuracy" in result.tables else {}
    for name in _USUAL:
        if name in values:
            return f"{METRICS[name].label} {(significant if METRICS[name].is_loss else fixed)(values[name])}"
    return None


def _facts(result: AuditResult) -> str:
    record = result.record
    facts = {
        record.title: record.shape,
        "Model": record.model_uri,
        "Data": record.data_file,
        "On held-out rows": accuracy(result),
        "Duration": duration(record.seconds["total"]) if "total" in record.seconds else None,
    }
    return " ".join(f"{label}: {fact}." for label, fact in facts.items() if fact)


def _difference(pair: Any) -> str:
    finding = f"{pair.steadier} is steadier" if pair.steadier else "no clear difference"
    return (
        f"{pair.first} and {pair.second}: {finding} in {RANKINGS[pair.measure].label.lower()}. "
        f"p: {p_text(pair.p_value)}. Cohen's d of the subjects' intra-consistency: {fixed(pair.cohen_d)}."
    )


def _headline(result: AuditResult, explainer: str) -> str:
    row = result.summary.loc[explainer]
    figures = [
        f"{measure.label.lower()} {measure.format(row[measure.name])}"
        for measure in MEASURES
        if measure.leading and math.isfinite(row.get(measure.name, math.nan))
    ]
    status = f"**{row['status'].capitalize()}** for {as_text(explainer)}"
    return ": ".join(filter(None, [status, ", ".join(figures)])) + "."


def _on_sources(result: AuditResult) -> list[str]:
    sources = sources_of(result.tables, result.explainer())
    return [
        f"{SOURCES[source]}: "
        + ", ".join(f"{figure.label.lower()} {figure.format(row[name])}" for name, figure in FIGURES.items())
        for source, row in sources.iterrows()
        if len(sources) > 1
    ]


def _section(title: str, sentences: Iterable[str]) -> list[str]:
    items = [f"- {as_text(sentence)}" for sentence in sentences]
    return ["", f"**{title}**", "", *items] if items else []


def _fitted(lines: list[str], closing: str) -> str:
    """As many whole lines as a tag can hold, and then the closing one."""
    ends = accumulate(len(line) + 1 for line in lines)
    kept = [line for line, end in zip(lines, ends, strict=True) if end <= MAX_VALUE_LENGTH]
    rest = [] if len(kept) == len(lines) else ["", "The rest is in the report."]
    return "\n".join([*kept, *rest, "", closing])

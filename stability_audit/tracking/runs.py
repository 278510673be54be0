"""The params, metrics and tags of an audit's run, and of its child for each explainer."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from stability_audit.formats import beside, fixed, short_digest
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.measures import INTRA_CONSISTENCY, MEASURES, RANKINGS
from stability_audit.stats.shaking.measures import SHAKING
from stability_audit.tracking import descriptions
from stability_audit.tracking.payload import (
    DESCRIPTION_TAG,
    MAX_KEY_LENGTH,
    MAX_VALUE_LENGTH,
    ROLE_TAG,
    Run,
    truncate_text,
)
from stability_audit.tracking.registry import short_name

_FIGURES = [
    *(
        column
        for each in (*MEASURES, *SHAKING)
        for column in (each.columns if each.gates or each.name in RANKINGS else [each.name])
    ),
    "seconds_per_explanation",
    "model_rows_per_explanation",
]
_OF_A_PAIR = (
    *("difference", "difference_low", "difference_high", "p_value"),
    *("rank_sum_p", "signed_rank_p", "cohen_d", "cohen_dz"),
)
_MOST_SITES = 50


def audit_run(result: AuditResult, name: str | None) -> Run:
    """The parent has the figures of the explainer that will ship, so that audits compare as explainers do."""
    record, verdict = result.record, result.verdict
    title = name or " on ".join(filter(None, [_model_name(result), record.target]))
    policy = result.policy.to_dict() | {"explainer": verdict.explainer}
    params = {
        **record.settings,
        **_shared_params(result),
        "explainers": ", ".join(result.explainers),
        "audited": record.created,
        "task": record.task,
        "features": record.features,
        "rows": record.rows,
        "folds": record.folds,
        "model_uri": record.model_uri,
        "data_file": record.data_file,
        **_prefixed("model.", record.model_settings),
        **_prefixed("policy.", {key: "off" if value is None else value for key, value in policy.items()}),
        **_prefixed("digest.", record.digests),
        **_prefixed("version.", record.versions),
    }
    tags = {
        "verdict": verdict.status,
        "explainer": verdict.explainer,
        "recommended": verdict.recommended,
        "cause": verdict.cause,
        "form": result.form,
        "accuracy": descriptions.accuracy(result),
        **leading_figures(result, verdict.explainer),
        ROLE_TAG: "audit",
        DESCRIPTION_TAG: descriptions.of_audit(result),
    }
    accuracy = result.accuracy["value"].to_dict() if "accuracy" in result.tables else {}
    overall = _prefixed("held_out_", accuracy) | _prefixed("seconds_", record.seconds)
    if verdict.safe_reasons is not None:
        overall["safe_reasons"] = verdict.safe_reasons
    for pair in result.comparisons.to_dict("records"):
        overall |= _prefixed(f"{pair['first']}_vs_{pair['second']}_", {key: pair[key] for key in _OF_A_PAIR})
    metrics = _metrics(result, verdict.explainer) + finite(overall)
    children = [_explainer_run(result, explainer, title) for explainer in result.explainers]
    # MLflow's list drops a view's columns on a reload, and then has room only for the name and the dataset. A
    # name that the user gave stays as it is, since their programs search for it.
    outcome = f"{outcome_of(result, verdict.explainer).capitalize()}: "
    name, prefix = (name, outcome) if name else (outcome + title, "")
    return Run(name, as_text(params), as_text(tags), metrics, children, prefix)


def plain_run(
    name: str,
    params: Mapping[str, Any],
    tags: Mapping[str, Any],
    figures: Mapping[str, Any],
    children: Iterable[Run] = (),
) -> Run:
    """A run of any values, within what MLflow takes."""
    return Run(name, as_text(params), as_text(tags), finite(figures), list(children))


def outcome_of(result: AuditResult, explainer: str) -> str:
    """The verdict and the figure that it turns on, such as "pass 0.94"."""
    figures = leading_figures(result, explainer)
    figure = figures.get("replicability_median") or figures.get(INTRA_CONSISTENCY.name)
    return " ".join(filter(None, [result.verdict.statuses[explainer], figure]))


def leading_figures(result: AuditResult, explainer: str) -> dict[str, str]:
    """The leading figures as text. A correlation is not rounded onto its threshold."""
    row, policy, texts = result.summary.loc[explainer], result.policy.to_dict(), {}
    for measure in MEASURES:
        if measure.leading and math.isfinite(value := row.get(measure.name, math.nan)):
            threshold = policy[measure.gates[0].key] if measure.format is fixed else None
            texts[measure.name] = measure.format(value) if threshold is None else beside(value, threshold)
    return texts


def safe_key(name: str) -> str:
    """One key that MLflow refuses would lose its whole batch. A checksum keeps altered names apart."""
    safe = re.sub(r"[^\w .-]", "_", name).lstrip(".")
    if name and safe == name and len(name) <= MAX_KEY_LENGTH:
        return name
    return f"{safe[: MAX_KEY_LENGTH - 7]}-{short_digest(name)[:6]}"


def _explainer_run(result: AuditResult, explainer: str, title: str) -> Run:
    row, configured = result.summary.loc[explainer], result.record.settings.get("explainers", {})
    params = {
        **_shared_params(result),
        "explainer": explainer,
        "explainer_settings": configured.get(explainer),
        "engine": row.get("engine"),
    }
    tags = {
        "verdict": row["status"],
        "explainer": explainer,
        "cause": row["cause"],
        **leading_figures(result, explainer),
        ROLE_TAG: "explainer",
        DESCRIPTION_TAG: descriptions.of_explainer(result, explainer),
    }
    name = f"{explainer} ({outcome_of(result, explainer)}): {title}"
    return Run(name, as_text(params), as_text(tags), _metrics(result, explainer))


def _model_name(result: AuditResult) -> str:
    """That of the registered version, if the verdict is on it."""
    record = result.record
    if record.model_uri and record.model_stamp and record.settings.get("ensemble", 1) == 1:
        return short_name(record.model_uri)
    return record.model or "given attributions"


def _shared_params(result: AuditResult) -> dict[str, Any]:
    names = ("model", "target", "output", "subjects", "refits", "seed")
    return {name: getattr(result.record, name) for name in names}


def _metrics(result: AuditResult, explainer: str) -> list[tuple[str, float, int]]:
    row = result.summary.loc[explainer]
    figures = {name: row.get(name, math.nan) for name in _FIGURES}
    if "site" in result.tables["strata"].index.unique("by"):
        table = result.by("site").loc[explainer]
        sites, judged = table["replicability_median"], table["judged_groups"] >= result.policy.min_site_size
        figures["replicability_weakest_site"] = sites[judged].min(skipna=False)
        figures |= _prefixed("replicability_at_", sites.nsmallest(_MOST_SITES).to_dict())
    metrics = finite(figures)
    for refits, step in result.tables["convergence"].loc[explainer].to_dict("index").items():
        metrics += finite({f"{name}_by_refits": value for name, value in step.items()}, int(refits))
    return metrics


def _prefixed(prefix: str, values: Mapping[Any, Any]) -> dict[str, Any]:
    return {f"{prefix}{name}": value for name, value in values.items()}


def finite(values: Mapping[str, Any], step: int = 0) -> list[tuple[str, float, int]]:
    """MLflow would store infinity as a real number, and NaN has broken its pages."""
    return [(safe_key(name), float(value), step) for name, value in values.items() if math.isfinite(value)]


def as_text(values: Mapping[str, Any]) -> dict[str, str]:
    given = {name: str(value) for name, value in values.items() if value not in (None, "", [])}
    return {safe_key(name): truncate_text(text, MAX_VALUE_LENGTH) for name, text in given.items()}

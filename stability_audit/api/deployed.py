"""What fitted models tell the subjects of an audit, which says how far retraining alone moves a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.api.versions import Story, base_error, has_pairs, rule_of, version_of
from stability_audit.data.forms import form_named
from stability_audit.data.schema import Bools, Floats
from stability_audit.errors import InputError, listed
from stability_audit.explainers.base import Explainer
from stability_audit.explainers.explanation import Explanation, explain_outputs
from stability_audit.explainers.registry import NAMES, Method, explainer_of
from stability_audit.explainers.tables import matched
from stability_audit.models.predictor import Predictor
from stability_audit.models.training import plain_repr
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.record import Record
from stability_audit.stats.change import Version
from stability_audit.stats.reasons.codes import Coder
from stability_audit.stats.reasons.confidence import Calibration, whole_support
from stability_audit.stats.reasons.lists import MOST_PAIRS


def stories_of(
    models: Mapping[str, Any], audit: AuditResult, explainer: str, method: Method | None
) -> list[Story]:
    if "inputs" not in audit.local or not has_pairs(audit, explainer):
        raise InputError(
            "To compare fitted models, the audit must hold its subjects' inputs and pairs of refits. Use the "
            "local folder of an audit that sa.audit made."
        )
    figures = audit.tables["summary"].loc[explainer]
    noise = (1 - figures["replicability"]) / max(1 - figures["apart"], np.finfo(float).eps)
    version = version_of(audit, explainer, np.arange(len(audit.subjects)))
    version = replace(version, noise=float(np.nan_to_num(noise, nan=1)))
    method = _as_audited(audit.record, explainer, method)
    return [_story(name, model, audit, explainer, method, version) for name, model in models.items()]


def _as_audited(record: Record, explainer: str, method: Method | None) -> Explainer:
    """A saved audit only describes its explainers. Other settings would have other noise than its refits."""
    audited = record.settings["explainers"][explainer]
    for each in [method] if method is not None else sorted(NAMES, key=lambda name: name != explainer):
        found = explainer_of(each).with_more_samples(record.settings.get("sample_factor", 1))
        if plain_repr(found) == audited:
            return found
    raise InputError(f"The audit's explainer is {audited}. Pass that one to compare, as explainer=.")


def _story(
    name: str, model: Any, audit: AuditResult, explainer: str, method: Explainer, version: Version
) -> Story:
    classes = _classes(model, audit.record)
    found = _explained(name, model, classes, audit, method)
    values = pd.DataFrame(found.values, columns=found.features.astype(str))
    attributions = values.reindex(columns=version.features, fill_value=0).to_numpy()
    base_values = found.base_values
    if len(classes) == 2 and classes[-1] != audit.record.explained_class:
        attributions, base_values = -attributions, (found.output == "probability") - base_values
    shown = _sure_enough(audit, explainer, version, attributions)
    if (rule := rule_of(audit)).cutoff is not None:
        shown &= rule.beyond(_scores(model, found.inputs, classes, audit.record))[:, None]
    version = replace(version, model=attributions)
    return Story(name, version, attributions, base_values, base_error(audit, explainer), shown)


def _explained(
    name: str, model: Any, classes: pd.Index, audit: AuditResult, method: Explainer
) -> Explanation:
    record, design = audit.record, audit.cohort.design
    rows, background = audit.local["inputs"], audit.local["background"]
    if 0 < len(own := pd.Index(getattr(model, "feature_names_in_", []))) == own.isin(rows.columns).sum():
        rows, background = rows[own], background[own]
    rows, background = map(form_named(record.settings.get("table")), (rows, background))
    outputs = classes.get_indexer(design["class"].astype(str)) if "class" in design else None
    if outputs is not None and (len(classes) < 3 or (outputs < 0).any()):
        lacking = pd.Index(record.classes).difference(classes)
        raise InputError(f"The model {name!r} lacks the audit's class {listed(lacking)}.")
    try:
        return explain_outputs(model, rows, background, method, record.output or "auto", record.seed, outputs)
    except InputError as error:
        raise InputError(f"The model {name!r} cannot explain the audit's subjects. {error}") from error


def _classes(model: Any, record: Record) -> pd.Index:
    """In the order of the model's outputs. One that numbers its classes has done so in their sorted order."""
    audited, own = pd.Index(record.classes or []), pd.Index(getattr(model, "classes_", [])).astype(str)
    if len(own) and len(audited) and (own.isin(audited).all() or audited.isin(own).all()):
        return own
    if len(audited) != 2 or record.settings.get("positive") is None:
        return audited
    numbers = pd.to_numeric(audited, errors="coerce")
    return audited[(audited if numbers.hasnans else numbers).argsort()]


def _scores(model: Any, rows: pd.DataFrame, classes: pd.Index, record: Record) -> Floats:
    """What the cutoff is held against."""
    schema, own, _ = matched(model, rows, rows)
    encoded = schema.encode(own)
    predictor = Predictor.inferred(model, schema, encoded, record.output or "auto")
    if record.task == "survival" and (predictor.is_relative_risk or predictor.linked) and not predictor.shift:
        raise InputError(
            "The cutoff is on the risk against the average training row, which a fitted model does not tell. "
            "Audit each model with fitted=, and compare the audits."
        )
    response = predictor.response(encoded)
    return response if response.ndim == 1 else response[:, classes.get_loc(record.explained_class)]


def _sure_enough(audit: AuditResult, explainer: str, version: Version, attributions: Floats) -> Bools:
    """Confidence is learnt from the audit's halves, as for its own model."""
    rule = rule_of(audit)
    if not rule.min_confidence:
        return np.ones((len(attributions), rule.count), dtype=bool)
    coder, curve = Coder.of(rule, version.features), audit.tables["reason_calibration"].loc[[explainer]]
    halves = coder.summed(version.halves[:, version.pairs[:MOST_PAIRS].ravel()])
    growth = curve["growth"].iloc[0]
    reasons, support = whole_support(coder, coder.summed(attributions), halves, rule.count, growth)
    return rule.select_displayed(reasons, Calibration.from_table(curve)(support[:, -1]))

"""Names as a reader sees them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.noise import STEP
from stability_audit.formats import counted, duration, percent, significant
from stability_audit.plots.labels import label
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.record import Record
from stability_audit.stats.measures import MEASURES
from stability_audit.stats.metrics import METRICS
from stability_audit.stats.shaking.sources import SOURCES, sources_of, strongest

_UNITS = {
    "log-odds": " (the log-odds)",
    "logarithm": " (the prediction's logarithm)",
    "score": " (the model's own score)",
    "log hazard ratio": " (the log hazard ratio)",
    "minus log time": " (minus the logarithm of the time to the event)",
}


def overview(result: AuditResult) -> list[str]:
    """What was audited, and what a subject is."""
    record, design = result.record, result.record.design
    features, subjects = counted(record.features, "feature"), counted(record.subjects, "subject")
    refits = f"{record.refits:,} retrained models (refits)"
    if record.rows is None:
        return [f"Each of {subjects} has attributions of {features} from {refits}.", *groups(result)]
    target = "its target" if record.target is None else label(record.target)
    if record.task == "survival":
        target = f"the risk of the event, with {'y' if record.target is None else target} as the duration,"
    elif "exposure" in design:
        target += " per unit of exposure"
    events = f" with {counted(design['events'], 'event')}" if "events" in design else ""
    sites = f" from {counted(design['sites'], 'site')}" if "sites" in design else ""
    which = "separate" if record.new_subjects else "held-out"
    beyond = " beyond the cutoff" * ("beyond_cutoff" in design)
    sentences = [
        f"The model predicts {target} from {features}, on {counted(record.rows, 'row')}{sites}{events}.",
        f"The audit explains {counted(record.subjects, f'{which} row')}{beyond} (the subjects), each with "
        f"{refits}.",
        *groups(result),
    ]
    if has_own_classes(record):
        sentences.append("Each is explained for its predicted class, which may not be its true one.")
    elif record.classes:
        sentences.append(f"The explanations are for class {label(record.explained_class)}.")
    elif record.task == "survival":
        sentences.append("A positive attribution means more risk.")
    return sentences


def groups(result: AuditResult) -> Iterator[str]:
    """Where a subject is one of several rows of a patient or the like."""
    record, count = result.record, int(result.tables["summary"]["groups"].iloc[0])
    if count == record.subjects:
        return
    kind = f" of the column “{label(record.grouped_by)}”" if record.grouped_by else ""
    if "found_groups" in record.design:
        kind = " that the audit formed from " + ("their times" if "time" in record.design else "alike rows")
    yield f"These {record.subjects:,} rows belong to {counted(count, 'group')}{kind}."


def has_own_classes(record: Record) -> bool:
    """Whether each subject is explained for the class that is predicted for it."""
    return record.classes is not None and record.explained_class is None


def predicted_classes(result: AuditResult) -> np.ndarray | None:
    design = result.cohort.design
    return design["class"].to_numpy() if has_own_classes(result.record) and "class" in design else None


def covariate(name: str, record: Record) -> str:
    """The target's classes are the true ones, beside the predicted ones that are explained."""
    return re.sub("^target = ", "true class ", name) if record.classes else name


def cluster_names(result: AuditResult, explainer: str) -> list[str]:
    """For each cluster, the predicted class that most of it shares, or else its leading attribution.

    Where two would get one name, each gets the first attribution that tells it from the other too.
    """
    best, classes = result.clusters(explainer).best, predicted_classes(result)
    parts: dict[int, list[str]] = {cluster: [] for cluster in best.description.index}
    for cluster in parts if classes is not None else ():
        shares = pd.Series(classes).loc[best.labels.to_numpy() == cluster].value_counts(normalize=True)
        if shares.max() > 0.5:
            parts[cluster].append(f"{percent(shares.max())} predicted {shares.idxmax()}")
    for row in rows(best.features):
        parts[row["cluster"]].append(
            f"{'raised' if row['attribution'] > 0 else 'lowered'} by {row['feature']}"
        )

    def telling(own: list[str]) -> list[str]:
        namesakes = [each for each in parts.values() if each is not own and each[:1] == own[:1]]
        new = [part for at, part in enumerate(own) if all(part not in each[: at + 1] for each in namesakes)]
        return list(dict.fromkeys(own[:1] + new[:1]))

    return [", ".join(telling(own)) or "too few people to describe" for own in parts.values()]


def effect_refits(record: Record, used: int) -> str:
    """Why the effects rest on another number of refits than a subject's explanations do."""
    if record.folds > 1:
        return (
            f"The audit has {record.refits} refits in each of {record.folds} folds. A subject is explained "
            f"by the {record.refits} of its own fold, and effects are measured on {used} from all folds."
        )
    return f"Effects are measured on {used} of the {record.refits} refits." * (used != record.refits)


def output(record: Record) -> str:
    """What the attributions add up to."""
    if record.output is None:
        return "the model's output"
    scale = f"the {record.output}" + _UNITS.get(str(record.units), "")
    if record.classes is None:
        return scale + record.direction
    which = (
        "the subject's predicted class"
        if has_own_classes(record)
        else f"class {label(record.explained_class)}"
    )
    return f"{scale} of {which}"


def reason_rule(rule: dict[str, Any] | None) -> str:
    """From the recorded `ReasonCodes`, what people are shown."""
    if rule is None:
        return "A subject's reasons are the features with its largest attributions, each with its direction."
    who, side = "Everyone gets", "below" if rule["direction"] == "down" else "above"
    if rule["cutoff"] is not None:
        who = f"People at or {side} the cutoff of {rule['cutoff']:g} get"
    what = {"up": "raise the output most", "down": "lower the output most", "either": "weigh most"}
    against = ", against those just on its good side" * (rule["reference"] == "cutoff")
    withheld = ""
    if rule["min_confidence"]:
        exemption = describe_min_count(rule)
        withheld = f" Those with a confidence under {rule['min_confidence']:g} are withheld{exemption}."
    codes = counted(rule["count"], "code")
    return f"{who} up to {codes}: those that {what[rule['direction']]}{against}.{withheld}"


def describe_min_count(rule: dict[str, Any]) -> str:
    """Return the clause on the reasons that are exempt from `min_confidence`, or "" if there are none."""
    if not (min_count := rule.get("min_count")):
        return ""
    return f", except for each person's {'strongest' if min_count == 1 else f'{min_count} strongest'}"


def strongest_source(result: AuditResult) -> str:
    if (found := strongest(sources_of(result.tables, result.explainer()))) is None:
        return "Here no source is clearly the largest."
    return f"Here {SOURCES[found[0]].lower()} matters most."


def input_noise(setting: str | dict[str, Any]) -> str:
    if isinstance(setting, str):
        return f"The noise was a step of about {STEP:.0%} in the rank of each number."
    return f"The noise was the given measurement error of {counted(len(setting), 'feature')}."


def metric(key: str) -> str:
    return METRICS[key].label


def explainer_rows() -> list[tuple[str, str, str, Any]]:
    """The column, label, meaning and format of each row in the table of explainers."""
    return [
        *(
            (each.name, each.label, each.meaning, each.format)
            for each in MEASURES
            if each.meaning is not None
        ),
        ("seconds_per_explanation", "Time per explanation", "", duration),
        ("model_rows_per_explanation", "Model calls per explanation", "rows predicted", significant),
        ("engine", "Engine", "", None),
    ]


def rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows for a template, with the index among the columns."""
    return table.reset_index().to_dict("records")

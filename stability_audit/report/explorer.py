"""The data behind the page's subject explorer, cut to a size that can be mailed."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from stability_audit.data.schema import Floats, Ints
from stability_audit.formats import counted
from stability_audit.plots.labels import label, labels, value_label
from stability_audit.report.wording import predicted_classes
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.record import Record
from stability_audit.stats.correlation import subject_blocks
from stability_audit.verdict.judgement import ranked_by

_MOST_FEATURES, _MOST_REFITS = 15, 40
# What the list of subjects and their attributions may each take of the page, and what an entry takes.
_LIST_BYTES, _DETAIL_BYTES = 3.5e6, 5e6
_ENTRY_BYTES, _FEATURE_BYTES = 30, 30
_VALUE_WIDTH = 40
_STEPS = 127


@dataclass(frozen=True)
class Explorer:
    data: dict[str, Any]
    left_out: list[str]


def explorer(result: AuditResult) -> Explorer:
    """The least stable subjects come first, and are the last to be left out."""
    names, record = result.explainers, result.record
    tables = [result.tables["subjects"].loc[name].reset_index(drop=True) for name in names]
    shipping = names.index(result.explainer())
    measure = ranked_by(result.tables).name
    order = tables[shipping].sort_values(["quiet", measure], kind="stable").index.to_numpy()

    ids = np.array(labels(result.subjects), dtype=object)
    group = _word_for_a_group(record)
    tags = _tags(result, group)
    entries = map("".join, zip(ids, *tags.values(), strict=True))
    sizes = np.array([len(htmlsafe_json_dumps(entry)) for entry in entries])
    listed = order[np.cumsum(sizes[order] + _ENTRY_BYTES * len(names)) <= _LIST_BYTES]

    width, depth = min(len(result.features), _MOST_FEATURES), min(record.refits, _MOST_REFITS)
    each = width * (len(names) * (depth + 4) * 4 / 3 + _FEATURE_BYTES)
    detailed = listed[: int(_DETAIL_BYTES / each)]
    features, means, values = _attributions(result, detailed, width, depth)
    scales = np.maximum(np.abs(values).max(axis=(2, 3)), np.abs(means).max(axis=2))
    used, features_used = np.unique(features, return_inverse=True)

    data = {
        "explainers": labels(names),
        "shipping": shipping,
        "measure": measure,
        "ids": ids[listed].tolist(),
        "tags": {key: [texts[subject] for subject in listed] for key, texts in tags.items()},
        "group": group if group in tags else None,
        "column": record.grouped_by,
        "quiet": tables[shipping]["quiet"].to_numpy(int)[listed].tolist(),
        "figures": {
            column: [_rounded(table[column].to_numpy()[listed]) for table in tables]
            for column in ("replicability", "intra_consistency", "top_reason_survival")
        },
        "names": labels(result.features[used]),
        "features": features_used.reshape(features.shape).tolist(),
        "inputs": _inputs(result.local.get("inputs"), detailed, features),
        **_reasons(result, detailed, tables[shipping]),
        "refits": depth,
        "scales": _packed(scales, "<f4"),
        "means": _packed(means, "<f4"),
        "values": _packed(np.rint(_STEPS * values / np.where(scales, scales, 1)[..., None, None]), "i1"),
    }
    cuts = [
        (len(listed), len(order), "lists the {:,} least stable of {}", "subject"),
        (len(detailed), len(listed), "has attributions for the {:,} least stable of its {}", "subject"),
        (width, len(result.features), "shows each subject's {:,} largest of {}", "feature"),
        (depth, record.refits, "draws the first {:,} of {}", "refit"),
    ]
    said = [text.format(kept, counted(whole, noun)) for kept, whole, text, noun in cuts if kept < whole]
    return Explorer(data, [f"The explorer {text}." for text in said])


def _word_for_a_group(record: Record) -> str:
    """The name of their column, such as "patient", unless the page means something else by that."""
    name = label(record.grouped_by or "group")
    return "group" if name.lower() in ("subject", "row", "id", "site", "predicted class") else name


def _tags(result: AuditResult, group: str) -> dict[str, list[str]]:
    """What subjects are shown with and searched by. Groups that the audit found have no names."""
    design = result.cohort.design
    named = design.get("given_group", design.get("group"))
    columns = {
        group: None if "found_groups" in result.record.design else named,
        "site": design.get("site"),
        "predicted class": predicted_classes(result),
    }
    # Patient 27 is typed so, also where a gap in the file made it 27.0.
    return {key: labels(pd.Series(own).convert_dtypes()) for key, own in columns.items() if own is not None}


def _attributions(result: AuditResult, subjects: Ints, width: int, depth: int) -> tuple[Ints, Floats, Floats]:
    """Each subject's leading features; then (subject, explainer, feature) means, and the same by refit."""
    arrays = list(result.attributions.values())
    features = np.empty((len(subjects), width), np.int64)
    means = np.empty((len(subjects), len(arrays), width))
    values = np.empty((*means.shape, depth))
    for block in subject_blocks(*arrays):
        here = np.flatnonzero((subjects >= block.start) & (subjects < block.stop))
        if len(here):
            own = np.stack([array[subjects[here]] for array in arrays], axis=1)
            # Sizes, not means: a feature whose sign flips between refits is just what a reader should see.
            sizes = np.abs(own).mean(axis=2)
            largest = sizes.max(axis=2, keepdims=True)
            lead = (sizes / np.where(largest, largest, 1)).mean(axis=1)
            features[here] = np.argsort(-lead, axis=1, kind="stable")[:, :width]
            kept = np.take_along_axis(own, features[here][:, None, None], axis=3).swapaxes(2, 3)
            means[here], values[here] = kept.mean(axis=3, dtype=float), kept[..., :depth]
    return features, means, values


def _reasons(result: AuditResult, subjects: Ints, figures: pd.DataFrame) -> dict[str, Any]:
    """For each subject, its reasons as [code, whether it raises the output, confidence]."""
    if "reason_codes" not in result.tables:
        return {"reasons": [], "codes": [], "decisions": []}
    table = result.reason_codes
    places = pd.Index(subjects).get_indexer(result.subjects.get_indexer(table["subject"]))
    table, places = table[places >= 0], places[places >= 0]
    numbers, codes = pd.factorize(table["code"])
    reasons: list[list[Any]] = [[] for _ in subjects]
    for place, *reason in zip(
        places, numbers.tolist(), table["attribution"] > 0, table["confidence"].round(2), strict=True
    ):
        reasons[place].append(reason)
    decisions = _rounded(figures["decision_survival"].to_numpy()[subjects])
    return {"reasons": reasons, "codes": labels(codes), "decisions": decisions}


def _inputs(inputs: pd.DataFrame | None, subjects: Ints, features: Ints) -> list[list[str]] | None:
    if inputs is None:
        return None
    texts = np.empty(features.shape, dtype=object)
    for feature in np.unique(features):
        rows, places = np.nonzero(features == feature)
        texts[rows, places] = [
            value_label(value, _VALUE_WIDTH) for value in inputs.iloc[:, feature].array[subjects[rows]]
        ]
    return list(texts.tolist())


def _rounded(figures: Floats) -> list[float | None]:
    return [None if np.isnan(figure) else figure for figure in figures.round(3).tolist()]


def _packed(array: Floats, dtype: str) -> str:
    return b64encode(array.astype(dtype).tobytes()).decode()

"""Brings what an earlier version saved up to today's format. The folder itself is left as it is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from stability_audit.data.feature_sets import compute_hidden_share, partition_features
from stability_audit.stats.assessment import tables_of
from stability_audit.stats.bootstrap import Grouping
from stability_audit.stats.evidence import Cohort, Evidence, Tables
from stability_audit.stats.scores import Scores

type Manifest = dict[str, Any]


def _from_1(manifest: Manifest) -> None:
    """Format 1 kept two facts only as text: each reason's kind, and whether the subjects were new rows."""
    verdict, record = manifest["verdict"], manifest["record"]
    checks = tuple(check["reason"] for check in verdict["checks"])
    openings = {"check": checks, "tally": ("All ", "The one check"), "survival": ("A subject's top reason",)}
    verdict["grounds"] = [
        {"kind": next((kind for kind in openings if text.startswith(openings[kind])), "remark"), "text": text}
        for text in verdict["reasons"]
    ]
    record["new_subjects"] = str(record["settings"].get("subjects")).startswith("a table")
    # What it called shareable held the subjects.
    local = record["model"] is None or any(path.startswith("local/") for path in manifest["files"])
    manifest["form"], record["fewest_people"] = "local" if local else "subjects", 5


# Step i takes format i + 1 to the next. A new step makes a new format, which needs a fixture in the tests.
_STEPS: list[Callable[[Manifest], None]] = [_from_1]
FORMAT = len(_STEPS) + 1


def migrate(manifest: Manifest, saved_format: int) -> None:
    for step in _STEPS[saved_format - 1 :]:
        step(manifest)


def has_narrow_intervals(tables: Tables) -> bool:
    """In format 1, the intervals of replicability left out what another data set would change."""
    return "growth" not in tables["summary"]


def add_hidden_share_of_codes(tables: Tables, settings: Mapping[str, Any]) -> Tables:
    """Release 0.2.0 did not measure `hidden_share` for reason codes. The saved importances give it."""
    summary, codes = tables["summary"], (settings.get("reason_codes") or {}).get("codes")
    if not codes or "summed" in summary:
        return tables
    importances = [tables["features"].loc[explainer, "importance"] for explainer in summary.index]
    _, membership = partition_features(codes, importances[0].index.map(str))
    shares = [compute_hidden_share(importance.to_numpy(), membership) for importance in importances]
    return tables | {"summary": summary.assign(hidden_share=shares, summed=bool(settings.get("summed")))}


def reassessed(tables: Tables, evidence: Mapping[str, Evidence], cohort: Cohort, seed: int) -> Tables:
    """The tables with replicability, and the tests on it, worked out again from the attributions."""
    folds, scores = Grouping.of(cohort.design).folds, {}
    for name, own in evidence.items():
        # Who is quiet rests on the model too, which is gone.
        found, quiet = Scores.of(own, folds, None), tables["subjects"].loc[name, "quiet"].to_numpy(float)
        scores[name] = replace(found, values=found.values | {"quiet_share": quiet})
    again = tables_of(evidence, scores, cohort, seed)
    for name in ("summary", "strata", "subjects"):
        renewed = [
            own
            for own in again[name]
            if own.startswith(("replicability", "top_reason_survival")) or own not in tables[name]
        ]
        again[name] = tables[name].assign(**again[name][renewed])
    return tables | again

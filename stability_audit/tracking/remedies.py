"""Logs a search for remedies: a run with the page and the table, and a child for each candidate."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from stability_audit.formats import short_digest
from stability_audit.result.spreadsheets import write_table
from stability_audit.tracking.log_process import write
from stability_audit.tracking.markdown import as_text
from stability_audit.tracking.payload import DESCRIPTION_TAG, ROLE_TAG, Run, RunPayload
from stability_audit.tracking.publishing import dataset_of, key_of, span_of
from stability_audit.tracking.runs import leading_figures, outcome_of, plain_run
from stability_audit.tracking.settings import Tracking

# An exact median is one subject's own figure.
_DECIMALS = dict.fromkeys(("replicability", "replicability_low", "replicability_high"), 2)
_PREDICTION_DECIMALS = {
    "miscalibration": 3,
    "decision_change": 2,
    "retraining_decision_change": 2,
    "flagged_share": 3,
}
# Under an audit's names, so that the experiment's list shows both kinds of run alike.
_METRICS = {name: name.replace("replicability", "replicability_median") for name in _DECIMALS}
_METRICS |= {"skill": "held_out_skill"}


def log_remedies(found: Any, tracking: Tracking, ended: float) -> str:
    """The id of the search's run, for a `Remedies`. Its audit becomes a run of its own, which that names."""
    audit_id, record = found.audit.log(tracking), found.original.record
    audit = found.audit.shareable()
    outcome = outcome_of(audit, audit.verdict.explainer).capitalize()
    table = found.table.round(_DECIMALS | _PREDICTION_DECIMALS)
    if pd.isna(audit.summary.loc[audit.verdict.explainer].get("reason_survival")):
        table["reason_survival"] = float(
            "nan"
        )  # The shareable audit withholds it: too few people have reasons.
    shared = replace(found, table=table, audit=audit)
    figures = table.select_dtypes("number").rename(columns=_METRICS)
    title = " on ".join(filter(None, [record.model, record.target]))
    texts = [*shared.warnings, *shared.sentences]
    lines = [f"**{as_text(found.headline)}**", "", *(f"- {as_text(text)}" for text in texts)]
    tags = {ROLE_TAG: "remedies", "audit_run_id": audit_id, DESCRIPTION_TAG: "\n".join(lines)}
    run = plain_run(
        f"{outcome}: remedies for {tracking.run_name or title}",
        {"model": record.model, "target": record.target, "budget": found.budget, "best": found.best},
        tags | leading_figures(audit, audit.verdict.explainer),
        {**figures.loc[found.best], "spent": found.spent},
        [_child(str(name), row, figures.loc[name]) for name, row in table.iterrows()],
    )
    with TemporaryDirectory(prefix="stability-audit-") as scratch:
        Path(scratch, "remedies.html").write_text(shared.to_html(), encoding="utf-8")
        write_table(table, Path(scratch, "candidates.csv"))
        key, span = short_digest(f"remedies {key_of(audit)}"), (span_of(record)[0], ended)
        return write(RunPayload(tracking, run, Path(scratch), dataset_of(audit), span, key=key))


def _child(name: str, row: pd.Series, figures: pd.Series) -> Run:
    tags = {ROLE_TAG: "candidate", "status": row["status"], "outcome": row["outcome"]}
    described = {DESCRIPTION_TAG: as_text(f"What changed: {row['change']}.")}
    return plain_run(name, {"candidate": name, "change": row["change"]}, tags | described, dict(figures))

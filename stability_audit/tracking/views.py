"""The pages of MLflow's interface, and the view of its list, which shows no metric or tag by itself."""

import json
import os
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from stability_audit.tracking.payload import ROLE_TAG

_KEY = "audits"
# Without it, MLflow opens a page among its tools for language models.
_MODE = "workflowType=machine_learning"
_VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
# Tags, since MLflow shows a metric with all its digits. Up to the second, they fit a window of 1280 pixels.
_WIDTHS = {
    "attributes.`Run Name`": 260,
    "tags.`verdict`": 105,
    "tags.`replicability_median`": 160,
    "tags.`accuracy`": 130,
    "tags.`top_reason_survival`": 160,
    "tags.`explainer`": 100,
    "tags.`cause`": 100,
}
# In any order but by date, MLflow lists children as if they were audits.
_NO_CHILDREN = " and ".join(f"tags.`{ROLE_TAG}` != '{role}'" for role in ("explainer", "candidate"))


def experiment_tags() -> dict[str, str]:
    columns = {"selectedColumns": [*_WIDTHS], "columnOrder": [*_WIDTHS], "columnWidths": _WIDTHS}
    state = json.dumps(columns | {"searchFilter": _NO_CHILDREN})
    view = {"name": "Audits", "createdAt": time.time_ns() // 1_000_000, "state": state}
    return {"mlflow.experimentKind": "custom_model_development", _VIEW_TAG: json.dumps(view)}


def list_page(experiment: Any) -> str:
    """An experiment without a view that hides the children, such as the user's own, gets that filter."""
    has_view = _NO_CHILDREN in experiment.tags.get(_VIEW_TAG, "")
    view = f"viewStateShareKey={_KEY}" if has_view else f"searchFilter={quote(_NO_CHILDREN)}"
    return _format_page(f"experiments/{experiment.experiment_id}/runs", _MODE, view)


def run_page(experiment_id: str, run_id: str) -> str:
    return _format_page(f"experiments/{experiment_id}/runs/{run_id}", _MODE)


def comparing_page(experiment_id: str, run_ids: Iterable[str]) -> str:
    runs, experiments = (
        quote(json.dumps(ids, separators=(",", ":"))) for ids in ([*run_ids], [experiment_id])
    )
    return _format_page("compare-runs", f"runs={runs}", f"experiments={experiments}")


def version_page(version: Any) -> str:
    return _format_page(f"models/{quote(version.name, safe='')}/versions/{version.version}")


def _format_page(path: str, *parameters: str) -> str:
    if workspace := os.getenv("MLFLOW_WORKSPACE"):  # `mlflow.set_workspace` sets it too
        parameters += (f"workspace={quote(workspace, safe='')}",)
    return f"#/{path}?{'&'.join(parameters)}".removesuffix("?")

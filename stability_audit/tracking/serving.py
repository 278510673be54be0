"""A `StableExplainer` as an MLflow model: registers it, and is the module that MLflow loads it with."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import pandas as pd

from stability_audit.errors import InputError, StorageError
from stability_audit.result.audit_result import AuditResult
from stability_audit.tracking import descriptions, stores
from stability_audit.tracking.interface import answer_request, build_signature
from stability_audit.tracking.payload import DESCRIPTION_TAG, EXPLAINER_FILE, MAX_VALUE_LENGTH
from stability_audit.tracking.registry import get_tag_key, store_for, verdict_tags
from stability_audit.tracking.session import as_global_store, http_limits, session
from stability_audit.tracking.settings import Tracking

_HOLDS_ROWS_TAG = "stability_audit.holds_rows"


def require_model_name(name: Any) -> None:
    if not (isinstance(name, str) and name.strip()) or set(name) & set("/:@%"):
        raise InputError(f"A model's name in MLflow must be text without / : @ or %, but is {name!r}.")


def register(
    explainer: Any, name: str, tracking: Tracking, requirements: list[str], retained_data: str | None
) -> str:
    """The URI of a new version, whose model lies in the audit's run. A store that lacks the run gets it.

    `retained_data` says what the explainer's models hold of the training data, if anything.
    """
    audit: AuditResult = explainer.audit_
    if tracking.read_only:
        raise InputError("This Tracking is read_only. Pass one without that to log the explainer.")
    with session() as mlflow, TemporaryDirectory(prefix="stability-audit-") as scratch:
        uri = store_for(tracking.uri, audit.record.model_uri, audit.record.model_stamp)
        client = stores.connect(uri)
        try:
            with http_limits(retries=2, seconds=30), as_global_store(uri):
                run = audit.run_id and stores.unless_missing(client.get_run, audit.run_id)
                if not run or run.info.lifecycle_stage != "active":
                    run = client.get_run(audit.log(tracking))
                directory = _save_model(explainer, requirements, Path(scratch))
                disclosure = descriptions.describe_uploaded_rows(len(explainer.background_), retained_data)
                version = _new_version(client, run, name, directory, audit, disclosure)
        except mlflow.MlflowException as error:
            raise StorageError(stores.without_password(f"Logging to {uri} broke off: {error}")) from error
    return f"models:/{name}/{version}"


def _save_model(explainer: Any, requirements: list[str], scratch: Path) -> Path:
    """The model's folder. It has no input example, which would be somebody's row."""
    import mlflow.pyfunc

    file = explainer.save(scratch / EXPLAINER_FILE)
    warnings.filterwarnings("ignore", "(?s).*An input example was not provided")  # `session` restores them
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        loader_module=__name__,
        data_path=str(file),
        signature=build_signature(explainer),
        pip_requirements=requirements,
        metadata={"verdict": explainer.audit_.verdict.status},
    )
    return scratch / "model"


def _new_version(client: Any, run: Any, name: str, folder: Path, audit: AuditResult, disclosure: str) -> str:
    """`disclosure` names the rows that the model holds, and is empty if it holds none."""
    from mlflow import MlflowException

    verdict, run_id, registry = audit.verdict, run.info.run_id, stores.registry_uri(client)
    tags = verdict_tags(registry, run_id, verdict.explainer, verdict.status)
    tags[get_tag_key(registry, "holds_rows")] = "true" if disclosure else "false"
    # The run says so before any row is in it, and still does after a later version without rows.
    if disclosure or _HOLDS_ROWS_TAG not in run.data.tags:
        client.set_tag(run_id, _HOLDS_ROWS_TAG, "true" if disclosure else "false")
    if disclosure:
        description = descriptions.add_disclosure(run.data.tags.get(DESCRIPTION_TAG, ""), disclosure)
        client.set_tag(run_id, DESCRIPTION_TAG, description)
    # A separate directory, so that logging again changes no earlier version.
    client.log_artifacts(run_id, str(folder), artifact_path := f"explainer-{token_hex(4)}")
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in (
            "RESOURCE_ALREADY_EXISTS",
            "ALREADY_EXISTS",
        ):  # the latter in Unity Catalog
            raise
    description = "\n\n".join(filter(None, [disclosure, str(verdict)]))[:MAX_VALUE_LENGTH]
    source = f"{run.info.artifact_uri}/{artifact_path}"
    return str(client.create_model_version(name, source, run_id, tags, description=description).version)


@dataclass(frozen=True)
class Served:
    explainer: Any

    def predict(self, rows: Any, params: Any = None) -> pd.DataFrame:
        return answer_request(self.explainer, rows)

    def get_raw_model(self) -> Any:
        return self.explainer


def _load_pyfunc(path: str) -> Served:
    """MLflow calls it by this name."""
    return Served(joblib.load(path).prepare())

"""Gets saved audits and models out of MLflow."""

import atexit
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir, mkdtemp
from typing import Any

import numpy as np

from stability_audit.errors import InputError, listed
from stability_audit.files import writing_to
from stability_audit.models.libraries import mlflow_flavours
from stability_audit.stats.evidence import Evidence
from stability_audit.tracking import stores
from stability_audit.tracking.payload import EXPLAINER_FILE, PARENT_TAG, ROLE_TAG, SAVED_AUDIT
from stability_audit.tracking.recipes import as_recipe
from stability_audit.tracking.registry import find_version, is_registered, stamp_of
from stability_audit.tracking.session import as_global_store, http_limits, session
from stability_audit.tracking.settings import Tracking


@dataclass(frozen=True)
class Loaded:
    model: Any
    # With a version's number for an alias, a stage or "latest", which can all move.
    uri: str | None = None
    # What tells that registered version from those of the same name and number in other registries.
    stamp: str | None = None


@contextmanager
def downloaded(uri: str, tracking: Tracking | None = None) -> Iterator[tuple[Path, str]]:
    """The folder of the audit in "runs:/<id>", and its run's id. An explainer's run stands for its parent.

    The folder is deleted afterwards, so nothing that is kept may be mapped from it: see `detached`.
    """
    parts = re.fullmatch(rf"runs:/+([\w-]+)(?:/{SAVED_AUDIT})?/?", uri)
    if parts is None:
        raise InputError(f"{uri!r} names no audit. Write runs:/ and the id of the audit's run.")
    with TemporaryDirectory(prefix="stability-audit-", ignore_cleanup_errors=True) as scratch:
        with _reading(uri):
            client, run = _find(parts[1], "get_run", tracking)
            if run.data.tags.get(ROLE_TAG) == "explainer":
                run = client.get_run(run.data.tags[PARENT_TAG])
            run_id = run.info.run_id
            with http_limits(retries=2, seconds=30):
                if SAVED_AUDIT not in [file.path for file in client.list_artifacts(run_id)]:
                    raise InputError(
                        f"The MLflow run {run_id} holds no saved audit. If the audit was nested in it, name "
                        "the audit's own run."
                    )
                folder = Path(client.download_artifacts(run_id, SAVED_AUDIT, scratch))
        yield folder, run_id


def detached(evidence: Evidence) -> Evidence:
    """With mapped arrays moved to files that go with their last use. Windows deletes no mapped file."""
    mapped = {name: part for name, part in vars(evidence).items() if isinstance(part, np.memmap)}
    return replace(evidence, **{name: _mapped_from_a_copy(part) for name, part in mapped.items()})


def load_model(uri: str, tracking: Tracking | None = None, *, to_retrain: bool = True) -> Loaded:
    """The library's own fitted model. `to_retrain` also requires that it has its training settings."""
    with _reading(uri) as mlflow:
        client, directory, located = _download_model(uri, tracking)
        about = mlflow.models.Model.load(str(directory))
        known = list(mlflow_flavours())
        flavour = next((name for name in known if name in about.flavors), None)
        if flavour is None:
            raise InputError(
                f"{located.uri} has the flavours {listed(about.flavors)}, and only {listed(known)} can be "
                "loaded. Load it yourself, pass it as fitted=, and give a training function as the model."
            )
        with http_limits(retries=2, seconds=30):
            model = getattr(mlflow, flavour).load_model(str(directory))
            if to_retrain:
                model = as_recipe(model, flavour, str(located.uri), lambda: _params(client, about))
        return replace(located, model=model)


def download_explainer(uri: str, tracking: Tracking | None = None) -> Path:
    """Return the file of the `StableExplainer` that is registered as `uri`."""
    with _reading(uri):
        path = _download_model(uri, tracking)[1] / "data" / EXPLAINER_FILE
    if not path.is_file():
        raise InputError(
            f"{uri} is not a registered explainer. Open it with MLflow's loader for its flavour."
        )
    return path


def _download_model(uri: str, tracking: Tracking | None) -> tuple[Any, Path, Loaded]:
    """Return the store's client, the model's local directory, and its resolved URI and stamp."""
    import mlflow

    # Code that was logged with the model is imported from this directory, by the workers too.
    scratch = mkdtemp(prefix="stability-audit-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    if is_registered(uri):
        version = find_version(uri, tracking.uri if tracking else None)
        client, uri, stamp = version.client, version.uri, stamp_of(version.entry)
    else:
        client, stamp = _client_for(uri, tracking), None
    with (
        http_limits(retries=2, seconds=30),
        as_global_store(client.tracking_uri) if client else nullcontext(),
    ):
        directory = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
    if not (directory / "MLmodel").is_file():
        raise InputError(f"{uri} is no MLflow model: it has no MLmodel file.")
    return client, directory, Loaded(None, uri, stamp)


def _mapped_from_a_copy(array: Any) -> Any:
    with writing_to(Path(gettempdir())), Path(array.filename).open("rb") as file, TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        return np.memmap(copy, array.dtype, "r", array.offset, array.shape)


@contextmanager
def _reading(uri: str) -> Iterator[Any]:
    with session() as mlflow:
        try:
            yield mlflow
        except (mlflow.MlflowException, ImportError) as error:
            raise InputError(stores.without_password(f"Cannot load {uri}: {error}")) from error


def _find(identifier: str, getter: str, tracking: Tracking | None) -> tuple[Any, Any]:
    for store in stores.uris_to_read(tracking.uri if tracking else None):
        client = stores.connect(store, create=False)
        if found := stores.unless_missing(getattr(client, getter), identifier):
            return client, found
    raise InputError(
        f"MLflow at {stores.without_password(store)} knows no id {identifier!r}. If it is in another store, "
        "name that in MLFLOW_TRACKING_URI."
    )


def _client_for(uri: str, tracking: Tracking | None) -> Any:
    """The client of the store that holds the model, or None for a plain location such as file:// or s3://."""
    if parts := re.match(r"runs:/+([^/]+)/.", uri):
        return _find(parts[1], "get_run", tracking)[0]
    if parts := re.fullmatch(r"models:/(m-\w+)/?", uri):
        return _find(parts[1], "get_logged_model", tracking)[0]
    if uri.startswith(("runs:", "models:")):
        raise InputError(
            f"{uri} is incomplete. Write models:/<name>/<version>, models:/<name>@<alias> or "
            "runs:/<run id>/<model's name>."
        )
    return None


def _params(client: Any, about: Any) -> dict[str, str]:
    """What was logged as params with the model, or in its run."""
    model = client and about.model_id and stores.unless_missing(client.get_logged_model, about.model_id)
    run = client and about.run_id and stores.unless_missing(client.get_run, about.run_id)
    return {**(run.data.params if run else {}), **(model.params if model else {})}

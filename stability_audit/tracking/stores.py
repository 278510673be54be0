"""Finds, creates and opens the tracking store and its experiment. All of it runs inside a session."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.parse import urlparse
from urllib.request import url2pathname

from stability_audit.errors import InputError, StorageError
from stability_audit.processes import collector_paused, environment
from stability_audit.tracking import databases
from stability_audit.tracking.databases import sqlite_path, sqlite_uri
from stability_audit.tracking.session import (
    MLFLOWS_DATABASE,
    MLFLOWS_FOLDER,
    as_global_store,
    http_limits,
)
from stability_audit.tracking.views import experiment_tags

LOCAL_DATABASE = Path("mlflow", "mlflow.db")
DEFAULT_EXPERIMENT = "stability-audit"

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def users_uri(given: str | None = None) -> str | None:
    """The store that the user named, or that holds their active run."""
    import mlflow

    if given is None and mlflow.active_run():
        return str(mlflow.get_tracking_uri())
    uri = given or (mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None)
    # MLflow keeps a connection for each URI, so a relative one would outlive a change of folder.
    if uri and (path := sqlite_path(uri)):
        return sqlite_uri(path)
    return folder.as_uri() if uri and (folder := folder_path(uri)) else uri


def uri_to_write(given: str | None = None) -> str:
    """The user's store, else ours, unless that is yet to be made and they keep their runs in ./mlruns.

    Never their ./mlflow.db: a bare `mlflow server` serves that, and so would show the subjects to others.
    """
    if uri := users_uri(given):
        return uri
    if LOCAL_DATABASE.is_file():
        return sqlite_uri(LOCAL_DATABASE)
    if opens(folder := MLFLOWS_FOLDER.absolute().as_uri()):
        return folder
    return sqlite_uri(LOCAL_DATABASE)


def uris_to_read(given: str | None = None) -> list[str]:
    """Where runs and models are looked for, beginning where audits are logged. Reading creates no store."""
    uris = [uri_to_write(given)]
    if users_uri(given) is None:
        uris += [sqlite_uri(MLFLOWS_DATABASE), MLFLOWS_FOLDER.absolute().as_uri()]
    found = [uri for uri in dict.fromkeys(uris) if _exists(uri)]
    if not found:
        kind, path = ("database", file) if (file := sqlite_path(uris[0])) else ("store", folder_path(uris[0]))
        raise InputError(
            f"There is no MLflow {kind} at {path}. Change to the folder where you logged, or name the "
            "store in MLFLOW_TRACKING_URI."
        )
    return found


def artifacts_beside(database: Path) -> Path:
    """Left to itself, MLflow puts them in ./mlruns, which then no longer works as a store of files."""
    in_working_folder = database == MLFLOWS_DATABASE.absolute()
    return (LOCAL_DATABASE.absolute() if in_working_folder else database).parent / "artifacts"


def folder_path(uri: str) -> Path | None:
    """The folder of a store that keeps runs in plain files."""
    if uri.startswith("file:"):
        try:
            return Path(url2pathname(uri, require_scheme=True)).absolute()
        except URLError as error:
            raise InputError(
                f"The store {uri!r} names the host {urlparse(uri).netloc!r}. Mount its directory and pass "
                "that path, or pass the URL of a tracking server."
            ) from error
    return Path(uri).absolute() if re.match(r"[^:]*$|\w:", uri) and not is_databricks(uri) else None


def is_databricks(uri: str) -> bool:
    return bool(re.match(r"databricks(-uc)?($|:)", uri))


def is_database(uri: str) -> bool:
    return re.split("[+:]", uri)[0] in _DATABASES


def is_server(uri: str) -> bool:
    return uri.startswith(("http:", "https:"))


def can_be_served(uri: str) -> bool:
    return is_database(uri) or folder_path(uri) is not None


def opens(uri: str) -> bool:
    """Whether the store exists, and the installed MLflow can use it as it is."""
    with suppress(InputError, StorageError):
        return _exists(uri) and bool(connect(uri, create=False))
    return False


def without_password(text: object) -> str:
    masked = re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:***@", str(text))
    return re.sub(r"(?i)([?&;](?:password|pwd)=)[^&;\s']+", r"\1***", masked)


def connect(uri: str, *, create: bool = True) -> Any:
    """A client of a store that has just answered. `create` sets up a database that is missing or empty."""
    from mlflow import MlflowClient

    with _opening(uri):
        if is_database(uri):
            databases.prepare(uri, create=create)
        client = MlflowClient(uri)
        client.search_experiments(max_results=1)
    return client


def registry_uri(client: Any) -> str:
    """Where the client's models are registered, which the user may have set apart from the runs."""
    import mlflow

    with as_global_store(client.tracking_uri):
        uri = str(mlflow.get_registry_uri())
    if uri != client.tracking_uri and is_database(uri):
        with _opening(uri):
            databases.prepare(uri, create=False)
    return uri


def experiment_id(client: Any, name: str | None, parent: Any) -> str:
    """The named experiment, else the parent run's, else the one that the user chose in MLflow, else ours."""
    if name is None and parent:
        return str(parent.info.experiment_id)
    # `mlflow.set_experiment` sets this too. An id means nothing in another store.
    if name is None and (chosen := os.getenv("MLFLOW_EXPERIMENT_ID")) and _is_global_store(client):
        name = client.get_experiment(chosen).name
    name = name or os.getenv("MLFLOW_EXPERIMENT_NAME")
    if not name and is_databricks(client.tracking_uri):
        return _notebooks_experiment(client)
    name = name or DEFAULT_EXPERIMENT
    # A deleted experiment keeps its name, and restoring it would bring back all that was deleted with it.
    names = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
    experiments = (_found_or_created(client, each) for each in names)
    return str(next(each for each in experiments if each.lifecycle_stage == "active").experiment_id)


def unless_missing(get: Any, *arguments: Any) -> Any:
    """What the client's getter returns, or None if the store has no such thing."""
    from mlflow import MlflowException

    try:
        return get(*arguments)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST" and "not found" not in error.message:
            raise
        return None


@contextmanager
def _opening(uri: str) -> Iterator[None]:
    from mlflow import MlflowException

    # A pooled connection would go on writing to a file that has been deleted.
    unpooled = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"} if sqlite_path(uri) else {}
    try:
        with (
            collector_paused(),
            environment(unpooled, unless_set=True),
            http_limits(retries=1, seconds=5),
        ):
            yield
    except Exception as error:
        if (folder := folder_path(uri)) and isinstance(error, MlflowException):
            raise InputError(
                f"The store {folder} is a folder, and this MLflow does not open it. Name a database such as "
                f"sqlite:///mlflow/mlflow.db, or a server. MLflow says: {error}"
            ) from error
        raise StorageError(without_password(f"Cannot use MLflow at {uri}: {_root_cause(error)}")) from error


def _exists(uri: str) -> bool:
    if folder := folder_path(uri):
        return any(folder.glob("[0-9]*/meta.yaml"))  # a database's artifacts may lie in such a folder too
    return (path := sqlite_path(uri)) is None or path.is_file()


def _is_global_store(client: Any) -> bool:
    import mlflow

    theirs = mlflow.get_tracking_uri()
    return client.tracking_uri in (theirs, users_uri(theirs))


def _notebooks_experiment(client: Any) -> str:
    """Databricks names experiments by their path in the workspace, so ours cannot be the default there."""
    from mlflow.tracking.default_experiment import DEFAULT_EXPERIMENT_ID, registry

    with as_global_store(client.tracking_uri):
        found = registry.get_experiment_id()
    if found in (None, DEFAULT_EXPERIMENT_ID):
        raise InputError(
            "Outside a notebook, Databricks needs the experiment's path in the workspace, such as "
            "/Users/you/audits. Pass it as sa.Tracking(experiment=...) (--experiment)."
        )
    return str(found)


def _found_or_created(client: Any, name: str) -> Any:
    from mlflow import MlflowException
    from mlflow.environment_variables import MLFLOW_ENABLE_WORKSPACES

    if experiment := client.get_experiment_by_name(name):
        return experiment
    path = sqlite_path(client.tracking_uri)
    # With workspaces, MLflow rejects a location and uses the workspace's artifact root.
    location = artifacts_beside(path).as_uri() if path and not MLFLOW_ENABLE_WORKSPACES.get() else None
    try:
        client.create_experiment(name, location, experiment_tags())
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.get_experiment_by_name(name)


def _root_cause(error: BaseException) -> BaseException:
    """MLflow, requests and urllib3 each wrap "Connection refused" in a paragraph of their own."""
    inner = error.__cause__ or error.__context__
    return error if inner is None or isinstance(error, StorageError) else _root_cause(inner)

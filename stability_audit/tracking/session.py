"""Calls MLflow without telemetry, printing or long waits, and leaves the process as it was."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stability_audit.errors import InputError
from stability_audit.processes import collector_paused, environment

# Where MLflow itself keeps runs by default: a database, or an existing file store.
MLFLOWS_DATABASE, MLFLOWS_FOLDER = Path("mlflow.db"), Path("mlruns")
PRIVATE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}
_SILENT = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
_RETRIES, _TIMEOUT = "MLFLOW_HTTP_REQUEST_MAX_RETRIES", "MLFLOW_HTTP_REQUEST_TIMEOUT"
_LOGGERS_THAT_THE_IMPORT_RESETS = ("sqlalchemy.engine", "alembic", "huey")
_MLFLOWS_GLOBALS = "mlflow.tracking._tracking_service.utils"

# The environment and the loggers belong to all threads.
_turn = threading.RLock()


@contextmanager
def session() -> Iterator[Any]:
    """The `mlflow` module. Every call into MLflow is made inside one of these."""
    with _turn, environment(PRIVATE | _SILENT), warnings.catch_warnings():
        mlflow = _imported()
        with _quiet("mlflow"), _quiet("alembic"), _quiet("urllib3"):
            yield mlflow


def http_limits(*, retries: int, seconds: int) -> AbstractContextManager[None]:
    """Limits for each HTTP request, unless the user has set MLflow's own. Its defaults add up to minutes."""
    return environment({_RETRIES: str(retries), _TIMEOUT: str(seconds)}, unless_set=True)


@contextmanager
def as_global_store(uri: str) -> Iterator[None]:
    """MLflow resolves models:/ in the global store whatever it is told, and creates one if none is set."""
    import mlflow

    with environment({"MLFLOW_TRACKING_URI": uri}), ExitStack() as undo:
        # A store that the user set in code outranks the variable. The public setter also resets tracing.
        ambient: Any = sys.modules.get(_MLFLOWS_GLOBALS)
        if hasattr(ambient, "_tracking_uri"):
            undo.callback(setattr, ambient, "_tracking_uri", ambient._tracking_uri)
            ambient._tracking_uri = uri
        if (theirs := mlflow.get_tracking_uri()) != uri:
            undo.callback(mlflow.set_tracking_uri, theirs)
            mlflow.set_tracking_uri(uri)
        yield


def mlflow_in_use() -> bool:
    """Whether this process has imported MLflow, and not merely a folder of that name."""
    return "mlflow.tracking" in sys.modules


def _imported() -> Any:
    loggers = [logging.getLogger(name) for name in _LOGGERS_THAT_THE_IMPORT_RESETS]
    before = [(logger, logger.handlers, logger.level, logger.propagate) for logger in loggers]
    with collector_paused():
        import mlflow
    for logger, handlers, level, propagate in before:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
    if not hasattr(mlflow, "MlflowClient"):
        raise InputError(
            f"MLflow is not installed, or is hidden by {mlflow!r}. Run pip install mlflow, or pass "
            "track=False (--no-track)."
        )
    return mlflow


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)

"""Formats the addresses and shell commands that are printed for the user to open or run next."""

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from stability_audit.tracking import stores, views
from stability_audit.tracking.session import mlflow_in_use, session
from stability_audit.tracking.settings import Tracking, on_this_machine

_PROGRAM = "stability-audit"
# MLflow's setters of the workspace, the stores and the experiment set these too.
_WORKSPACE_VARIABLES = ["MLFLOW_ENABLE_WORKSPACES", "MLFLOW_WORKSPACE"]
_CHOICES = _WORKSPACE_VARIABLES + [
    f"MLFLOW_{name}"
    for name in ("TRACKING_URI", "REGISTRY_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID", "RUN_ID")
]


def way_to_browse(uri: str, experiment_id: str, run_id: str, *, named: bool) -> str:
    """The run's address, or else the command that serves its store. `named` says that the user chose that."""
    if stores.is_databricks(uri):
        return f"/ml/experiments/{experiment_id}/runs/{run_id} in your Databricks workspace"
    if stores.is_server(uri):
        return f"{re.sub('(?<=://)[^/]*@', '', uri).rstrip('/')}/{views.run_page(experiment_id, run_id)}"
    if not stores.can_be_served(uri):
        return f"the interface of {stores.without_password(uri)}"
    flags = ["--tracking-uri", uri] if named else []
    return format_command("ui", *flags, variables=_get_variables(_WORKSPACE_VARIABLES))


def command_to_log(path: Path, tracking: Tracking, *, model_name: str | None = None) -> str:
    """Return a command that logs `path` with the same store and settings from a new shell.

    With `model_name`, `path` is a saved explainer, and the command registers it under that name.
    """
    named = {
        "--register": model_name,
        "--tracking-uri": tracking.uri,
        "--experiment": tracking.experiment,
        "--run-name": tracking.run_name,
    }
    switches = {
        "--include-subjects": tracking.include_subjects,
        "--no-include-subjects": tracking.include_subjects is False,
        "--include-inputs": tracking.include_inputs,
    }
    flags = [word for flag, value in named.items() if value for word in (flag, value)]
    flags += [flag for flag, given in switches.items() if given]
    chosen = _choices_in_mlflow()
    command = format_command("log", str(path.absolute()), *flags, variables=chosen)
    store = tracking.uri or chosen.get("MLFLOW_TRACKING_URI", ".")
    # The default store and a relative path both start from the working folder.
    return f"cd {shlex.quote(str(Path.cwd()))} && {command}" if on_this_machine(store) else command


def format_rerun_command(*arguments: str) -> str:
    """Return a command with the MLflow variables of this process, which may have been set for it alone."""
    return format_command(*arguments, variables=_get_variables(_CHOICES))


def format_command(*arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Return a quoted shell command that runs this program. Passwords in URIs are masked."""
    assignments = [f"{name}={shlex.quote(value)}" for name, value in (variables or {}).items()]
    command = " ".join([*assignments, shlex.join([_find_program(), *arguments])])
    masked = stores.without_password(command)
    return command if masked == command else f"{masked}  # with the password for ***"


def _get_variables(names: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.getenv(name)}


def _choices_in_mlflow() -> dict[str, str]:
    chosen = _get_variables(_CHOICES)
    if mlflow_in_use():
        with session() as mlflow:
            if run := mlflow.active_run():
                chosen |= {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri(), "MLFLOW_RUN_ID": run.info.run_id}
    return chosen


def _find_program() -> str:
    """Return the program's name, or its absolute path if its virtual environment is not activated."""
    if shutil.which(_PROGRAM):
        return _PROGRAM
    return shutil.which(_PROGRAM, path=sysconfig.get_path("scripts")) or _PROGRAM

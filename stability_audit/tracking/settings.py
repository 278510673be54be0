"""Where an audit is logged, and how much of it."""

import re
from dataclasses import dataclass

from stability_audit.errors import InputError, require_switch


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """Where an audit is logged in MLflow, and how much of it is sent.

    Pass it as `track=` to `audit`, `compare` or `remedies`, or to `result.log`. On the command line, `uri` is
    `--tracking-uri`, `read_only` is `--no-track` together with `--tracking-uri`, and the other flags have the
    names of the arguments. See docs/reference/mlflow.md for what is logged.

    Args:
        uri: The tracking URI. The default is the store of your active run, or the one set by
            `mlflow.set_tracking_uri` or `MLFLOW_TRACKING_URI`. Without these it is a store in the working
            folder, usually `./mlflow/mlflow.db`.
        experiment: The experiment's name. The default is that of your active run, or the one set by
            `mlflow.set_experiment` or `MLFLOW_EXPERIMENT_NAME`. Without these it is "stability-audit", or the
            notebook's experiment on Databricks.
        run_name: The exact name of the audit's run. The default gives the verdict, the median replicability,
            the model and the target, as in "Pass 0.96: Ridge on risk". With a name of your own, the verdict
            and the figure go in front of the dataset's name. The run of a comparison or of a search for
            remedies always has its verdict in front of its name.
        include_subjects: Whether to send each subject's id and attributions, from which its inputs can be
            inferred. By default, only a folder or SQLite file on this machine gets them.
        include_inputs: Send the subjects, and also their inputs, their targets and the background rows.
            `StableExplainer.log` then uploads the background rows, and a model that holds training data.
        read_only: Log nothing, and use the store only to find the models and audits that you name by URI.

    Examples:
        >>> tracking = sa.Tracking(uri="sqlite:///team.db", experiment="diabetes", include_subjects=False)
        >>> run_id = result.log(tracking)
        >>> sa.load(f"runs:/{run_id}", tracking).form
        'shareable'
    """

    uri: str | None = None
    experiment: str | None = None
    run_name: str | None = None
    include_subjects: bool | None = None
    include_inputs: bool = False
    read_only: bool = False

    def __post_init__(self) -> None:
        for name in ("uri", "experiment", "run_name"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise InputError(f"Tracking's {name} must be some text or None, but is {value!r}.")
        for name in ("include_inputs", "read_only"):
            require_switch(name, getattr(self, name))
        if self.include_subjects is not None:
            require_switch("include_subjects", self.include_subjects)
        if self.include_inputs and self.include_subjects is False:
            raise InputError("include_inputs sends the subjects too. Leave out include_subjects=False.")


def on_this_machine(location: str) -> bool:
    """Whether a store or its artifacts are a folder or SQLite file. One on a named host is not."""
    path = re.sub(r"^(sqlite(\+\w+)?:///|file:(//(localhost)?(?=/))?)", "", location)
    # MLflow takes two bare words for services, and Databricks mounts its own storage as folders.
    return not re.match(r"[\w+.-]{2,}:|[/\\]{2}|(databricks|uc)(-uc)?$|/(dbfs|Volumes|Workspace)/", path)

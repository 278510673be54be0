"""Writes an audit to MLflow. It goes through a client, so the caller's active run and experiment stay."""

import getpass
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stability_audit.errors import InputError, StorageError
from stability_audit.tracking import registry, stores, views
from stability_audit.tracking.hints import way_to_browse
from stability_audit.tracking.markdown import link
from stability_audit.tracking.payload import (
    DESCRIPTION_TAG,
    KEY_TAG,
    PARENT_TAG,
    ROLE_TAG,
    Logged,
    Run,
    RunPayload,
)
from stability_audit.tracking.session import http_limits, session
from stability_audit.tracking.settings import on_this_machine

# MLflow creates every run as "Running", and it stays so if the connection is lost just then.
_INCOMPLETE = "This upload is incomplete. If it broke off, log the audit again to complete it."


def write_run(payload: RunPayload) -> Logged | None:
    """None if a `local_only` run was held back."""
    with session() as mlflow:
        uri = registry.store_for(payload.tracking.uri, payload.model_uri, payload.model_stamp)
        writer = _Writer(stores.connect(uri), payload)
        try:
            with http_limits(retries=2, seconds=30):
                return writer.write(mlflow.active_run())
        except BaseException as error:
            with suppress(Exception), http_limits(retries=0, seconds=5):
                writer.give_up("FAILED" if isinstance(error, Exception) else "KILLED")
            if isinstance(error, Exception) and not isinstance(error, InputError):
                raise StorageError(stores.without_password(f"Logging to {uri} broke off: {error}")) from error
            raise


class _Writer:
    """It adds what the store lacks, so writing again completes the same runs."""

    def __init__(self, client: Any, payload: RunPayload) -> None:
        self.client, self.payload, self.experiment = client, payload, ""
        self.start_time, self.end_time = (round(1000 * seconds) for seconds in payload.span)
        # What was written before, by its key.
        self.earlier: dict[str, Any] = {}
        self.unfinished: list[str] = []
        self.remarks: list[str] = []

    def write(self, active: Any) -> Logged | None:
        client, payload = self.client, self.payload
        # An active run in another store cannot be a parent.
        outer_id = active.info.run_id if active else os.getenv("MLFLOW_RUN_ID")
        outer = stores.unless_missing(client.get_run, outer_id) if outer_id else None
        self.experiment = stores.experiment_id(client, payload.tracking.experiment, outer)
        if payload.local_only and not self._is_local():
            return None
        finished_last = sorted(self._own_runs(), key=lambda run: run.info.status == "FINISHED")
        self.earlier = {run.data.tags[KEY_TAG]: run.info for run in finished_last}
        version = self._at_the_registry(registry.audited_version, payload)
        run_id = self._start(payload.run, payload.key, outer and outer.info.run_id, self.start_time)
        if run_id in self.unfinished:
            self._complete(run_id, version)
        self._end_strays("FAILED")
        if version:
            self._at_the_registry(version.mark, payload.run, client.tracking_uri, self.experiment, run_id)
        named = stores.users_uri(payload.tracking.uri) is not None
        browse = way_to_browse(client.tracking_uri, self.experiment, run_id, named=named)
        return Logged(run_id, browse, self.remarks)

    def give_up(self, status: str) -> None:
        for run_id in self.unfinished:
            self._end(run_id, status)
        if self.experiment:
            self._end_strays(status)

    def _end(self, run_id: str, status: str) -> None:
        self.client.set_terminated(run_id, status, self.end_time)

    def _own_runs(self) -> Any:
        return self.client.search_runs([self.experiment], f"tags.`{KEY_TAG}` LIKE '{self.payload.key}%'")

    def _end_strays(self, status: str) -> None:
        """A server may create a run and its answer be lost, so that we never learn the id."""
        for run in self._own_runs():
            if run.info.status == "RUNNING":
                self._end(run.info.run_id, status)

    def _complete(self, run_id: str, version: registry.Version | None) -> None:
        run, children = self.payload.run, []
        self.client.log_artifacts(run_id, str(self.payload.artifacts))
        for place, child in enumerate(run.children):
            key = f"{self.payload.key}-{run_id}-{place}"
            # MLflow lists the newest first.
            children.append(self._start(child, key, run_id, self.start_time - 1 - place))
            if children[-1] in self.unfinished:
                self._finish(children[-1], child)
        # The parent comes last, so that a search for a verdict finds only complete audits.
        self._finish(run_id, self._with_links(run, children, version))

    def _start(self, run: Run, key: str, parent: str | None, start_time: int) -> str:
        """The id of the run, which is among the `unfinished` unless an earlier logging has finished it."""
        if earlier := self.earlier.get(key):
            run_id: str = earlier.run_id
            if self.payload.tracking.run_name and run.name != earlier.run_name:
                self.client.update_run(run_id, name=run.name)
            if earlier.status == "FINISHED":
                return run_id
        else:
            tags = _origin() | {KEY_TAG: key, ROLE_TAG: run.tags[ROLE_TAG], DESCRIPTION_TAG: _INCOMPLETE}
            tags |= {PARENT_TAG: parent} if parent else {}
            run_id = self.client.create_run(self.experiment, start_time, tags, run.name).info.run_id
        self.unfinished.append(run_id)
        # Until it is whole. Once the connection or this process is lost, nobody can say so.
        self._end(run_id, "FAILED")
        return run_id

    def _finish(self, run_id: str, run: Run) -> None:
        from mlflow import MlflowException
        from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

        name, digest = self.payload.dataset
        inputs = [
            DatasetInput(Dataset(run.dataset_prefix + name, digest, source_type="code", source="{}"), [])
        ]
        try:
            self.client.log_inputs(run_id, inputs)
        except MlflowException:
            # Audits of the same data can race to register it, and the loser then finds it there.
            self.client.log_inputs(run_id, inputs)
        # A point that is sent again with the same time is not added again.
        self.client.log_batch(
            run_id,
            metrics=[Metric(key, value, self.end_time, step) for key, value, step in run.metrics],
            params=[Param(*item) for item in run.params.items()],
            tags=[RunTag(*item) for item in run.tags.items()],
            synchronous=True,
        )
        self._end(run_id, "FINISHED")
        self.unfinished.remove(run_id)

    def _with_links(self, run: Run, children: list[str], version: registry.Version | None) -> Run:
        """They end the description's first line."""
        uri, links = self.client.tracking_uri, []
        if version and version.has_pages_at(uri):
            links.append(link(f"Open {registry.short_name(version.uri)}", views.version_page(version.entry)))
        if len(children) > 1 and not stores.is_databricks(uri):
            page = views.comparing_page(self.experiment, children)
            links.append(link(f"Compare the {len(children)} child runs", page))
        if not links:
            return run
        first, *rest = run.tags[DESCRIPTION_TAG].split("\n")
        text = "\n".join([" ".join([first, *(f"{each}." for each in links)]), *rest])
        return replace(run, tags=run.tags | {DESCRIPTION_TAG: text})

    def _at_the_registry(self, call: Any, *arguments: Any) -> Any:
        """What goes wrong there costs only the version's tags."""
        from mlflow import MlflowException

        try:
            with http_limits(retries=1, seconds=10):
                return call(*arguments)
        except (MlflowException, InputError, StorageError) as error:
            reason, model = stores.without_password(error), self.payload.model_uri
            self.remarks.append(f"The audit is logged, but {model} could not be tagged: {reason}")
            return None

    def _is_local(self) -> bool:
        """A local database may keep an experiment's artifacts in a bucket."""
        return on_this_machine(self.client.tracking_uri) and on_this_machine(
            self.client.get_experiment(self.experiment).artifact_location
        )


def _origin() -> dict[str, str]:
    tags = {"mlflow.source.name": "stability-audit", "mlflow.source.type": "LOCAL"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    return tags

"""The versions in MLflow's model registry. All of it runs inside a session."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from stability_audit.errors import InputError, StorageError
from stability_audit.formats import short_digest
from stability_audit.tracking import stores, views
from stability_audit.tracking.markdown import link
from stability_audit.tracking.payload import MAX_VALUE_LENGTH, Run, RunPayload
from stability_audit.verdict.checks import BEST_FIRST

_REGISTERED = re.compile(r"models:/(?P<name>[^/]+?)(?:@(?P<alias>[^/@]+)|/(?P<version>[^/]+))/?")
# It allows no dot in a tag's key.
_UNITY_CATALOG = ("databricks-uc", "uc:")
_OUR_LINE = re.compile(r"(\n\n)?\[Stability audit: \w+\]\(#/experiments/\w+/runs/[\w?=&-]+\)")


@dataclass(frozen=True)
class Version:
    client: Any
    # As MLflow describes it.
    entry: Any
    registry: str

    @property
    def uri(self) -> str:
        return f"models:/{self.entry.name}/{self.entry.version}"

    def mark(self, run: Run, store: str, experiment_id: str, run_id: str) -> None:
        """Tag the version with the audit's verdict and link to its run, unless another audit has priority."""
        client, name, number = self.client, self.entry.name, self.entry.version
        current = client.get_model_version(name, number)  # `entry` was read before the upload
        self._require_priority(run, current.tags)
        tags = verdict_tags(self.registry, run_id, run.tags["explainer"], run.tags["verdict"])
        # The verdict is written first and the time last, so that an interrupted update can be repeated.
        tags[get_tag_key(self.registry, "audited")] = run.params["audited"]
        for key, value in tags.items():
            client.set_model_version_tag(name, number, key, value)
        # Only a description can hold a link. It is the user's, but for that line, which must not go stale.
        before = current.description or ""
        text = _OUR_LINE.sub("", before)
        ours = link(f"Stability audit: {run.tags['verdict']}", views.run_page(experiment_id, run_id))
        linked = "\n\n".join(filter(None, [text, ours]))
        if self.has_pages_at(store) and len(linked) <= MAX_VALUE_LENGTH:
            text = linked
        if text != before:
            client.update_model_version(name, number, text)

    def _require_priority(self, run: Run, tags: dict[str, str]) -> None:
        """Raise InputError unless the audit in `run` may replace the verdict in the version's `tags`.

        The newer audit has priority. At equal or unknown times the worse verdict has, so that judging an
        audit again under a more lenient policy never improves the tag.
        """
        verdict_key = get_tag_key(self.registry, "verdict")
        if (tagged_verdict := tags.get(verdict_key)) not in BEST_FIRST:
            return
        tagged_time, audit_time = self._find_audit_time(tags), datetime.fromisoformat(run.params["audited"])
        severities: dict[str, int] = {verdict: index for index, verdict in enumerate(BEST_FIRST)}
        severity, tagged_severity = severities[run.tags["verdict"]], severities[tagged_verdict]
        if tagged_time is None:
            if severity > tagged_severity:
                return
            source = "an audit of unknown time, whose run is not in this store"
        elif (audit_time, severity) >= (tagged_time, tagged_severity):
            return
        elif audit_time == tagged_time:
            source = "an audit made at the same time, such as this audit under a stricter policy"
        else:
            source = f"a newer audit, made at {tagged_time.isoformat()}"
        raise InputError(
            f"It keeps the verdict {tagged_verdict!r} of {source}. To replace that verdict, delete the "
            f"version's tag {verdict_key} and log this audit again."
        )

    def _find_audit_time(self, tags: dict[str, str]) -> datetime | None:
        """Return when the audit in `tags` was made. Release 0.2.0 records that only in the audit's run."""
        from mlflow import MlflowException

        text = tags.get(get_tag_key(self.registry, "audited"))
        # The run has priority, because 0.2.0 replaces the other tags and leaves this one stale.
        if run_id := tags.get(get_tag_key(self.registry, "run_id")):
            with suppress(MlflowException):  # the run is in another store, or is not readable by this user
                text = self.client.get_run(run_id).data.params.get("audited", text)
        with suppress(ValueError):  # users can edit tags
            return datetime.fromisoformat(text or "").astimezone(UTC)
        return None

    def has_pages_at(self, store: str) -> bool:
        """Whether links lead from it to that store's runs, and back. Databricks has other pages."""
        return self.registry == store and not stores.is_databricks(store)


def is_registered(uri: str) -> bool:
    return bool(_REGISTERED.fullmatch(uri))


def short_name(uri: str) -> str:
    """Of a registered version that is named by its number."""
    return " v".join(uri.removeprefix("models:/").split("/"))


def find_version(uri: str, tracking_uri: str | None) -> Version:
    """The version that a name with a number, an alias, a stage or "latest" stands for now."""
    for version in _namesakes(uri, tracking_uri):
        return version
    store = stores.without_password(stores.uris_to_read(tracking_uri)[-1])
    raise InputError(f"MLflow at {store} has no {uri}. Check the name and version.")


def stamp_of(version: Any) -> str:
    """Names and numbers recur in other registries, and after a deletion. These facts never change."""
    facts = f"{version.creation_timestamp} {version.source} {version.run_id or ''}"
    return short_digest(facts)


def store_for(given: str | None, uri: str | None, stamp: str | None) -> str:
    """Where an audit goes. Unless the user has named a store, that of a version goes beside the version."""
    if uri and stamp and stores.users_uri(given) is None:
        from mlflow import MlflowException

        with suppress(MlflowException, InputError, StorageError):  # tagging will meet it, and warn
            if version := _stamped(uri, stamp, given):
                return str(version.client.tracking_uri)
    return stores.uri_to_write(given)


def audited_version(payload: RunPayload) -> Version | None:
    """The registered version that the verdict is on. None if the model came from elsewhere."""
    uri, run = payload.model_uri or "", payload.run
    if not is_registered(uri):
        return None
    if payload.model_stamp is None:
        raise InputError("The audit does not show that it is of that very version. Pass the URI as fitted=.")
    if (members := run.params.get("ensemble", "1")) != "1":
        raise InputError(f"The verdict is for the mean of {members} models, and that version is one.")
    if version := _stamped(uri, payload.model_stamp, payload.tracking.uri):
        return version
    raise InputError("This registry does not hold the version that was audited.")


def verdict_tags(registry: str, run_id: str, explainer: str, verdict: str) -> dict[str, str]:
    values = {"verdict": verdict, "explainer": explainer, "run_id": run_id}
    return {get_tag_key(registry, name): value for name, value in values.items()}


def get_tag_key(registry: str, name: str) -> str:
    return f"stability_audit_{name}" if registry.startswith(_UNITY_CATALOG) else f"stability_audit.{name}"


def _stamped(uri: str, stamp: str, tracking_uri: str | None) -> Version | None:
    return next((each for each in _namesakes(uri, tracking_uri) if stamp_of(each.entry) == stamp), None)


def _namesakes(uri: str, tracking_uri: str | None) -> Iterator[Version]:
    """What the name stands for in each store."""
    parts: Any = _REGISTERED.fullmatch(uri)
    name, alias, label = parts.group("name", "alias", "version")
    for store in stores.uris_to_read(tracking_uri):
        client = stores.connect(store, create=False)
        registry = stores.registry_uri(client)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # for a URI that names a stage
            if alias:
                version = stores.unless_missing(client.get_model_version_by_alias, name, alias)
            elif label.isdecimal():
                version = stores.unless_missing(client.get_model_version, name, label)
            else:
                stages = None if label.lower() == "latest" else [label]
                newest = stores.unless_missing(client.get_latest_versions, name, stages) or []
                version = max(newest, key=lambda each: int(each.version), default=None)
        if version:
            yield Version(client, version, registry)

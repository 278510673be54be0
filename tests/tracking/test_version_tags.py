"""A registered version's tags and link follow its newest audit."""

import os
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import mlflow
import pytest

import stability_audit as sa
from stability_audit.tracking.registry import stamp_of
from stability_audit.tracking.session import session
from stability_audit.tracking.stores import connect

pytestmark = pytest.mark.usefixtures("no_drawing")
VERDICT_TAG, RUN_TAG, TIME_TAG = (f"stability_audit.{name}" for name in ("verdict", "run_id", "audited"))


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr("stability_audit.tracking.publishing._write_artifacts", lambda *_: None)
    with session():
        client = connect(f"sqlite:///{Path('mlflow/mlflow.db').absolute()}")
    client.create_registered_model("risk")
    client.create_model_version("risk", Path("model").absolute().as_uri())
    return client


@pytest.fixture
def make_audit(client, result):
    """Return a factory of audits of version 1, by verdict and by the month in which they were made."""
    stamp, shareable = stamp_of(client.get_model_version("risk", "1")), result.shareable()

    def make(status, month):
        created = f"2026-{month:02}-01T00:00:00+00:00"
        record = replace(shareable.record, created=created, model_uri="models:/risk/1", model_stamp=stamp)
        return replace(shareable, record=record, verdict=replace(shareable.verdict, status=status))

    return make


def get_tags(client):
    return client.get_model_version("risk", "1").tags


def assert_tagged_by(client, audit):
    version, status = client.get_model_version("risk", "1"), audit.verdict.status
    assert (version.tags[VERDICT_TAG], version.tags[RUN_TAG]) == (status, audit.run_id)
    assert version.description.startswith(f"[Stability audit: {status}]")
    assert audit.run_id in version.description


@pytest.mark.parametrize("statuses", [("pass", "inconclusive", "fail"), ("fail", "inconclusive", "pass")])
def test_newest_audit_wins_in_every_logging_order(client, make_audit, statuses):
    audits = [make_audit(status, month) for month, status in enumerate(statuses, 1)]
    for order in permutations(audits):
        for key in get_tags(client):
            client.delete_model_version_tag("risk", "1", key)
        for audit in order:
            audit.log()
        assert_tagged_by(client, audits[-1])


@pytest.mark.parametrize("time_tag", [None, "2026-01-01T00:00:00+00:00"])
def test_time_is_read_from_the_run_when_release_0_2_0_tagged_the_version(client, make_audit, time_tag):
    (failed := make_audit("fail", 3)).log()
    client.delete_model_version_tag("risk", "1", TIME_TAG)
    if time_tag:
        client.set_model_version_tag("risk", "1", TIME_TAG, time_tag)
    with pytest.warns(sa.AuditWarning, match="keeps the verdict 'fail' of a newer audit, made at 2026-03-01"):
        run_id = make_audit("pass", 2).log()
    assert client.get_run(run_id).info.status == "FINISHED"
    assert_tagged_by(client, failed)
    (passed := make_audit("pass", 4)).log()
    assert_tagged_by(client, passed)


def test_time_is_read_from_the_tag_when_the_run_is_in_another_store(client, make_audit):
    os.environ["MLFLOW_REGISTRY_URI"] = client.tracking_uri
    make_audit("fail", 2).log(sa.Tracking(uri="sqlite:///other.db"))
    make_audit("pass", 1).log()
    assert get_tags(client)[VERDICT_TAG] == "fail"
    (passed := make_audit("pass", 3)).log()
    assert_tagged_by(client, passed)


def test_verdict_of_unknown_time_only_gets_worse(client, make_audit):
    client.set_model_version_tag("risk", "1", VERDICT_TAG, "inconclusive")
    client.set_model_version_tag("risk", "1", RUN_TAG, "0" * 32)
    with pytest.warns(sa.AuditWarning, match="unknown time"):
        make_audit("pass", 2).log()
    assert get_tags(client)[VERDICT_TAG] == "inconclusive"
    (failed := make_audit("fail", 1)).log()
    assert_tagged_by(client, failed)


def test_same_audit_under_another_policy_never_improves_the_verdict(client, make_audit):
    audit = make_audit("pass", 1)
    lenient = replace(audit, verdict=audit.judge({"min_replicability": 0.1, "min_skill": False}))
    strict = replace(audit, verdict=audit.judge({"min_skill": 0.9999}))
    assert (lenient.verdict.status, strict.verdict.status) == ("pass", "fail")
    lenient.log()
    strict.log()
    with pytest.warns(sa.AuditWarning, match=f"stricter policy.*delete the version's tag {VERDICT_TAG}"):
        lenient.log()
    assert_tagged_by(client, strict)
    client.delete_model_version_tag("risk", "1", VERDICT_TAG)
    lenient.log()
    assert_tagged_by(client, lenient)


@pytest.mark.parametrize("failing_key", [VERDICT_TAG, RUN_TAG, TIME_TAG])
def test_interrupted_tagging_is_completed_by_logging_again(client, make_audit, monkeypatch, failing_key):
    make_audit("fail", 1).log()
    passed, original = make_audit("pass", 2), mlflow.MlflowClient.set_model_version_tag

    def set_tag(client, name, version, key, value):
        if key == failing_key:
            raise mlflow.MlflowException("connection lost")
        original(client, name, version, key, value)

    with monkeypatch.context() as patch, pytest.warns(sa.AuditWarning, match="connection lost"):
        patch.setattr(mlflow.MlflowClient, "set_model_version_tag", set_tag)
        passed.log()
    passed.log()
    assert_tagged_by(client, passed)

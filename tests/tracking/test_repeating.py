"""Logging an audit later, again, or after an upload that broke."""

import os
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit import report, tracking
from stability_audit.api import comparing
from stability_audit.cli.app import main
from stability_audit.tracking import publishing
from tests.samples import QUICK, linear_table, quick_audit
from tests.tracking.support import all_runs, local_client

pytestmark = pytest.mark.usefixtures("no_drawing")
WRITES = ("create_run", "set_terminated", "log_artifacts", "log_inputs", "log_batch")


def refuse(*arguments, **options):
    raise OSError("connection lost")


def contents(client, experiment):
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return [
        (
            *(run.info.run_name, run.info.status, run.data.params, run.data.metrics, run.data.tags.keys()),
            *(len(run.inputs.dataset_inputs), len(client.list_artifacts(run.info.run_id))),
            len(client.get_metric_history(run.info.run_id, "intra_consistency_by_refits")),
        )
        for run in runs
    ]


def test_wherever_the_connection_is_lost_logging_again_completes_the_same_runs(result, monkeypatch):
    monkeypatch.setattr(publishing, "_write_artifacts", lambda _, folder: (folder / "report.html").touch())
    result = result.shareable()
    result.log(sa.Tracking(experiment="unbroken"))
    client = local_client()

    def log_until(last, where):
        """The writes that went through, or None if all did."""
        done = []

        def limited(name, write):
            return lambda *a, **k: refuse() if len(done) == last else (done.append(name), write(*a, **k))[1]

        with monkeypatch.context() as patch, suppress(sa.StorageError):
            for name in WRITES:
                patch.setattr(mlflow.MlflowClient, name, limited(name, getattr(mlflow.MlflowClient, name)))
            result.log(where)
            return None
        return done

    for last in count(1):
        where = sa.Tracking(experiment=f"broken after {last}")
        if (done := log_until(last, where)) is None:
            break
        runs = client.search_runs([client.get_experiment_by_name(where.experiment).experiment_id])
        running = [run.data.tags["mlflow.note.content"] for run in runs if run.info.status == "RUNNING"]
        assert ["is incomplete" in note for note in running] == [True] * (done[-1] == "create_run")
        assert runs[0].info.status != "FINISHED"
        assert runs[0].data.tags["stability_audit.role"] == "audit"  # or the list's filter would hide it
        result.log(where)
        assert contents(client, where.experiment) == contents(client, "unbroken")
    assert last > 10


@pytest.mark.parametrize("retried", [False, True])
def test_a_run_whose_id_never_arrived_is_not_left_running(result, monkeypatch, retried):
    create = mlflow.MlflowClient.create_run

    def lose_the_answer(*arguments):
        monkeypatch.setattr(mlflow.MlflowClient, "create_run", create)
        create(*arguments)
        return create(*arguments) if retried else refuse()

    monkeypatch.setattr(mlflow.MlflowClient, "create_run", lose_the_answer)
    with suppress(sa.StorageError):
        result.log()
    assert (
        sorted(run.info.status for run in all_runs(local_client())) == ["FAILED"] + ["FINISHED"] * 3 * retried
    )
    result.log()
    assert (
        sorted(run.info.status for run in all_runs(local_client())) == ["FAILED"] * retried + ["FINISHED"] * 3
    )


def test_an_audit_is_known_after_saving_and_downloading_and_keeps_the_reviewers_notes(result):
    run_id = result.log()
    client = local_client()
    client.set_tag(run_id, "mlflow.note.content", "Signed off.")
    assert sa.load(result.save("saved")).log() == sa.load(f"runs:/{run_id}").log() == run_id
    assert result.log(sa.Tracking(run_name="final")) == result.log() == run_id
    run = client.get_run(run_id)
    assert (run.info.run_name, run.data.tags["mlflow.note.content"]) == ("final", "Signed off.")
    assert len(all_runs(client)) == 3


def test_another_audit_form_or_experiment_and_a_deleted_run_each_get_a_new_run(result):
    values = np.random.default_rng(0).normal(size=(12, 4, 5))
    twins = [sa.audit_attributions({"mine": values}) for _ in range(2)]
    twins[1].record.created = twins[0].record.created
    first = result.log()
    others = [result.log(sa.Tracking(include_subjects=False)), result.log(sa.Tracking(experiment="other"))]
    local_client().delete_run(first)
    assert len({first, *others, result.log(), *(twin.log() for twin in twins)}) == 6


def printed_command(monkeypatch, **options):
    with monkeypatch.context() as patch, pytest.warns(sa.AuditWarning, match="log it later") as caught:
        patch.setattr(mlflow.MlflowClient, "log_artifacts", refuse)
        quick_audit(Ridge(), *linear_table(), out="Ann's audits/-first one", **options)
    return str(caught[-1].message).splitlines()[-1]


def run_in_a_new_shell(command):
    mlflow.set_tracking_uri(None)
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]
    Path("elsewhere").mkdir(exist_ok=True)
    os.chdir("elsewhere")
    cd, folder, _, *words = shlex.split(command)
    assert cd == "cd"
    os.chdir(folder)
    program = words.index("stability-audit")
    os.environ.update(setting.split("=", 1) for setting in words[:program])
    with pytest.raises(SystemExit, match="0"):
        main(words[program + 1 :])


def test_the_printed_command_completes_the_run_that_broke_however_often_it_is_run(monkeypatch, capsys):
    uri = f"sqlite:///{Path('own.db').absolute()}"
    where = sa.Tracking(
        uri="sqlite:///own.db", experiment="Q3 $risk", run_name="it's; new", include_subjects=False
    )
    command = printed_command(monkeypatch, track=where)
    client = mlflow.MlflowClient(uri)
    (broken,) = all_runs(client)
    for _ in range(2):
        run_in_a_new_shell(command)
        assert capsys.readouterr() == (
            f"Logged as runs:/{broken.info.run_id}\n",
            f"Browse: stability-audit ui --tracking-uri {shlex.quote(uri)}\n",
        )
    run = client.get_run(broken.info.run_id)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "it's; new")
    assert (run.data.tags["form"], len(all_runs(client))) == ("shareable", 2)


def test_the_printed_command_carries_what_was_chosen_in_mlflow(result, monkeypatch):
    result.log(sa.Tracking(uri=(uri := f"sqlite:///{Path('own.db').absolute()}")))
    mlflow.set_tracking_uri(uri)
    experiment = mlflow.set_experiment("theirs").experiment_id
    with mlflow.start_run() as outer:
        nested = printed_command(monkeypatch, track=True)
    assert f"MLFLOW_RUN_ID={outer.info.run_id}" in nested
    run_in_a_new_shell(nested)
    assert [run.info.status for run in mlflow.MlflowClient(uri).search_runs([experiment])] == ["FINISHED"] * 3
    assert not Path("mlflow").exists()


@pytest.mark.parametrize("uri", ["https://me:secret@host", "postgresql://host/db?password=secret&user=me"])
def test_the_printed_command_holds_no_password(monkeypatch, uri):
    given = tracking.command_to_log(Path("audit"), sa.Tracking(uri=uri, include_inputs=True))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    assert "MLFLOW_REGISTRY_URI=" in tracking.command_to_log(Path("audit"), sa.Tracking())
    for command in (given, tracking.command_to_log(Path("audit"), sa.Tracking())):
        assert uri.replace("secret", "***") in command
        assert command.endswith("# with the password for ***")
    assert "--include-inputs" in given


def test_a_run_has_the_time_of_its_audit_and_not_of_its_logging(result):
    record = replace(result.record, created="2020-01-01T01:00:00+00:00", seconds={"total": 3600.0})
    run = replace(result, record=record).log()
    info = local_client().get_run(run).info
    assert (info.start_time, info.end_time) == (1_577_836_800_000, 1_577_840_400_000)


def test_a_comparison_has_its_own_time_and_its_verdict_before_any_name(result, monkeypatch):
    monkeypatch.setattr(comparing, "time", SimpleNamespace(time=iter([1_000.0, 1_060.0]).__next__))
    monkeypatch.setattr(report, "write_comparison", lambda *arguments: arguments[-1].touch() or arguments[-1])
    comparison = sa.compare({"old": result, "new": result}, track=sa.Tracking(run_name="July"))
    run = local_client().get_run(comparison.run_id)
    assert (run.info.start_time, run.info.end_time) == (1_000_000, 1_060_000)
    assert run.info.run_name == f"{comparison.status.capitalize()}: July"
    assert run.data.tags["mlflow.note.content"].startswith(f"**{comparison.status.capitalize()}** for new.")


def test_a_search_has_its_own_time_and_takes_its_audit_along_to_each_store(monkeypatch):
    began = time.time()
    found = sa.remedies(Ridge(), *linear_table(), **QUICK)
    ended = time.time()
    monkeypatch.setattr(type(found), "to_html", lambda _: "")
    for uri in (f"sqlite:///{Path(name).absolute()}" for name in ("first.db", "second.db")):
        run_id, client = found.log(sa.Tracking(uri=uri, include_subjects=False)), mlflow.MlflowClient(uri)
        run = client.get_run(run_id)
        audit = client.get_run(run.data.tags["audit_run_id"])
        assert run.info.run_name == audit.info.run_name.replace("Ridge", "remedies for Ridge")
        # A record's time is cut to whole seconds.
        assert began - 2 < run.info.start_time / 1000 < run.info.end_time / 1000 < ended + 0.001

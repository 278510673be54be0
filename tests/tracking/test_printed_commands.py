"""Every command keeps its result after a failure, and the command that it prints runs as printed."""

import errno
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import joblib
import mlflow
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.cli import main
from stability_audit.refits.checkpoint import Checkpoint
from stability_audit.tracking.session import PRIVATE, session
from stability_audit.tracking.stores import connect
from tests.samples import linear_table, quick_audit
from tests.tracking.support import all_runs, free_port, local_client

pytestmark = pytest.mark.usefixtures("no_drawing")
FLAGS = "--target y --model linear --explainers shap --refits 4 --subjects 20 --n-jobs 1 --no-progress"
FIT = f"fit data.csv {FLAGS} --effects none"


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Return a function that runs a command in this process, with any leading `cd` and variables."""
    X, y = linear_table()
    X.assign(y=y).to_csv("data.csv", index=False)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")

    def run(command):
        arguments = shlex.split(command)
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            if arguments[0] == "cd":
                patch.chdir(arguments[1])
                arguments = arguments[3:]
            while "=" in arguments[0]:
                patch.setenv(*arguments.pop(0).split("=", 1))
            main(arguments[1:] if Path(arguments[0]).name == "stability-audit" else arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


def get_printed_command(text):
    return re.findall(r"(?m)^  (.*stability-audit .*)$", text)[-1]


@contextmanager
def interrupt_after_fits(monkeypatch, fit_count):
    original = Checkpoint.write

    def write(checkpoint, *arguments):
        original(checkpoint, *arguments)
        if len(checkpoint.files) >= fit_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write", write)
        yield


@contextmanager
def start_server(command, port):
    environment = os.environ | PRIVATE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, shell=True, env=environment, start_new_session=True) as server:
        try:
            deadline = time.monotonic() + 180
            while True:
                assert server.poll() is None and time.monotonic() < deadline
                with socket.socket() as connection:
                    if connection.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.filterwarnings("default::stability_audit.errors.AuditWarning")
@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"{FIT} --no-track --overwrite", "explainer.joblib"),
        (f'{FIT} --no-track --overwrite --save "Ann\'s model" --out=audits/--resume', "Ann's model"),
        (f"tariff {FLAGS} --max-pairs 0 --no-track --overwrite -- data.csv", "tariff.xlsx"),
        ("demo --refits 2 --n-jobs 1 --no-track", None),
    ],
)
def test_resume_command_finishes_an_interrupted_command(run_cli, monkeypatch, command, output):
    if output:
        Path(output).write_bytes(b"previous")
    for fit_count in 2, 3:
        with interrupt_after_fits(monkeypatch, fit_count):
            stopped = run_cli(command)
        assert stopped.code == 130
        command = get_printed_command(stopped.out)
    assert shlex.split(command).count("--resume") == 1
    resumed = run_cli(command)
    assert resumed.code == 0, resumed.err
    (directory,) = Path("audits").iterdir()
    assert sa.load(directory).verdict
    assert output is None or Path(output).read_bytes() != b"previous"


def test_resume_command_saves_an_explainer_after_a_full_disk(run_cli, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(joblib, "dump", raise_disk_full)
        failed = run_cli(f"{FIT} --no-track --save=-model")
    assert failed.code == 2 and "disk is full" in failed.err
    resumed = run_cli(get_printed_command(failed.err))
    assert resumed.code == 0, resumed.err
    assert run_cli(re.search("Use it: +(.*)", resumed.out)[1].replace("ROWS", "data.csv")).code == 0
    assert len(pd.read_csv("reasons.csv")) == len(pd.read_csv("data.csv"))


def test_no_resume_command_is_printed_for_the_fits_of_another_command(run_cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    command = f"run data.csv {FLAGS} --effects none --no-track --out audit"
    assert run_cli(command).code == 0
    monkeypatch.setattr(sa, "audit", interrupt)
    stopped = run_cli(f"{command} --seed 5 --overwrite")
    assert stopped.code == 130 and "--resume" not in stopped.out


def test_resume_command_runs_in_a_shell_without_the_program_on_path(run_cli, monkeypatch):
    monkeypatch.setenv("PATH", str(Path("empty").absolute()))
    monkeypatch.setenv("PYTHONPATH", str(Path(sa.__file__).parents[1]))
    with interrupt_after_fits(monkeypatch, 2):
        stopped = run_cli(f"MLFLOW_TRACKING_URI=sqlite:///team.db {FIT} --run-name '$(x); y' --out audit")
    subprocess.run(get_printed_command(stopped.out), shell=True, check=True)
    client = mlflow.MlflowClient(f"sqlite:///{Path('team.db').absolute()}")
    assert client.get_run(joblib.load("explainer.joblib").audit_.run_id).info.run_name == "$(x); y"


@pytest.mark.filterwarnings("default::stability_audit.errors.AuditWarning")
def test_results_are_kept_while_the_server_is_down_and_logged_once_it_is_up(run_cli):
    port, (X, y) = free_port(), linear_table()
    uri = f"http://127.0.0.1:{port}"
    quick_audit(Ridge(), X, y.rename("y"), out="old")
    quick_audit(Ridge(), X, -y.rename("y"), out="new", baseline="old")
    assert run_cli("compare old new").code == 1
    expected_codes = {
        f"run data.csv {FLAGS} --effects none": 0,
        "demo --refits 2 --n-jobs 1": 0,
        f"tariff data.csv {FLAGS} --max-pairs 0": 0,
        f"{FIT} --save plain.joblib": 0,
        f"{FIT} --register reasons --include-inputs": 2,
        "compare old new --track --junit compare.xml": 1,
        "log old": 2,
    }
    printed_commands = []
    for command, expected_code in expected_codes.items():
        outcome = run_cli(f"MLFLOW_TRACKING_URI={uri} {command}")
        assert (outcome.code, "refused" in outcome.err) == (expected_code, True), outcome.err
        printed_commands.append(get_printed_command(outcome.err))
    assert all(map(os.path.isfile, ["tariff.xlsx", "plain.joblib", "explainer.joblib", "compare.xml"]))

    models = {"june": Ridge().fit(X, y), "july": Ridge().fit(X, -y)}
    with pytest.warns(sa.AuditWarning, match="comparison could not be logged") as caught:
        comparison = sa.compare(models, audit="old", track=sa.Tracking(uri=uri, run_name="July"))
    assert (comparison.status, comparison.run_id, caught[-1].filename) == ("fail", None, __file__)
    printed_commands += [get_printed_command(str(caught[-1].message))] * 2

    with session():
        connect(store := f"sqlite:///{Path('server.db').absolute()}")
    options = ["--backend-store-uri", store, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with start_server(shlex.join([sys.executable, "-m", "mlflow", "server", *options]), port):
        for command in printed_commands:
            outcome = run_cli(command)
            assert outcome.code == 0, outcome.err
        client = mlflow.MlflowClient(uri, uri)
        runs = pd.DataFrame(
            (run.data.tags["stability_audit.role"], run.info.status, run.info.run_name, run.info.run_id)
            for run in all_runs(client)
        ).set_axis(["role", "status", "name", "run_id"], axis=1)
        assert set(runs["status"]) == {"FINISHED"}
        assert (runs["role"] == "audit").sum() == 6
        comparisons = runs[runs["role"] == "comparison"]
        assert sorted(comparisons["name"]) == ["Fail: July", "Fail: new against old"]
        for run_id in comparisons["run_id"]:
            assert [file.path for file in client.list_artifacts(run_id)] == ["comparison.html"]
        assert client.get_model_version("reasons", "1").tags["stability_audit.run_id"] in set(runs["run_id"])


def test_browse_command_serves_the_logged_run(run_cli, result, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sa.__file__).parents[1]))
    logged, port = run_cli(f"log {result.save('audit')} --tracking-uri 'sqlite:///our runs.db'"), free_port()
    with start_server(f"{logged.err.removeprefix('Browse: ').strip()} --port {port}", port):
        run = mlflow.MlflowClient(f"http://127.0.0.1:{port}").get_run(logged.out.split("/")[-1].strip())
    assert run.data.tags["verdict"] == result.verdict.status


def test_register_command_opts_in_when_the_explainer_needs_training_rows(run_cli, monkeypatch):
    original = sa.StableExplainer.log

    def log(explainer, name, tracking):
        if not tracking.include_inputs:
            raise sa.InputError("The model needs training rows. Pass include_inputs=True (--include-inputs).")
        return original(explainer, name, tracking)

    monkeypatch.setattr(sa.StableExplainer, "log", log)
    refused = run_cli(f"{FIT} --register 'risk reasons' --no-include-subjects")
    assert refused.code == 2 and "needs training rows" in refused.err
    assert not local_client().search_registered_models()
    assert run_cli(get_printed_command(refused.err)).out == "Registered as models:/risk reasons/1\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("log data.csv", "pass --register NAME"),
        ("log data.csv --register risk", "data.csv"),
        ("log data.csv --register a/b", "name in MLflow"),
        ("log damaged", "Cannot read the saved comparison"),
    ],
)
def test_log_rejects_invalid_input(run_cli, command, message):
    Path("damaged").mkdir()
    Path("damaged/comparison-run.json").write_text('{"format": 1')
    outcome = run_cli(command)
    assert outcome.code == 2 and message in outcome.err
    assert not Path("mlflow").exists()


def test_comparison_is_returned_when_it_can_be_neither_logged_nor_saved(result, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    Path("audits").write_text("a file blocks the directory")
    with pytest.warns(sa.AuditWarning, match="could not be saved either"):
        comparison = sa.compare([result, result], track=sa.Tracking(uri=f"http://127.0.0.1:{free_port()}"))
    assert comparison.status == sa.compare([result, result]).status

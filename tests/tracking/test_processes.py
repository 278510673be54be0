"""What only shows in a process of the user's own: telemetry, imports and the process that logs."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.tracking.support import all_runs, local_client, run_as_user

pytestmark = pytest.mark.usefixtures("no_drawing")

_LOADED = """
import logging, os, sys, warnings
import stability_audit as sa
from stability_audit import report, tracking
report.render_report, report.figure_files = lambda findings: "", lambda findings: {}
result = sa.load("saved")

def workers():
    import psutil
    return [child for child in psutil.Process().children() if "--process-name" in child.cmdline()]
"""


@pytest.fixture(autouse=True)
def saved(result, no_drawing):
    result.save("saved")


def test_a_second_process_logs_so_that_the_caller_never_imports_mlflow():
    done = run_as_user(
        _LOADED
        + """
import contextlib, sklearn  # it and polars, which MLflow imports if it can, set variables of their own
with contextlib.suppress(ImportError):
    import polars
before = dict(os.environ)
tracking.start_early()
tracking.start_early()
(worker,) = workers()
try:
    result.log(sa.Tracking(uri="a-folder"))
except sa.InputError as error:
    print(error)
assert not os.path.exists("mlflow")
worker.send_signal(2)  # Ctrl-C in a notebook
first = result.log()
assert workers() == [worker]
os.environ["MLFLOW_RUN_ID"] = first
os.mkdir("elsewhere")
os.chdir("elsewhere")
result.log()
del os.environ["MLFLOW_RUN_ID"]
os.chdir("..")
(worker,) = workers()
assert "mlflow" not in sys.modules and dict(os.environ) == before

# Loading does import it, and leaves logging, the warning filters and telemetry off or as they were.
alembic, handler = logging.getLogger("alembic"), logging.NullHandler()
alembic.addHandler(handler)
filters = list(warnings.filters)
assert sa.load(f"runs:/{first}").run_id == first
assert (alembic.handlers[0], alembic.level, alembic.propagate) == (handler, 0, True)
assert dict(os.environ) == before and warnings.filters == filters
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
print(worker.pid)
"""
    )
    message, pid = done.stdout.splitlines()
    assert "is a folder" in message
    assert done.stderr == ""
    assert not psutil.pid_exists(int(pid))
    assert [run.info.status for run in all_runs(local_client())] == ["FINISHED"] * 3
    assert Path("elsewhere/mlflow/mlflow.db").is_file()
    # A telemetry client, the second process's too, would have written its installation id here.
    assert not list(Path("home").rglob("telemetry*"))


def test_no_telemetry_where_mlflow_was_imported_first():
    run_as_user(
        """
import mlflow
from mlflow.telemetry.client import TelemetryClient, get_telemetry_client
assert get_telemetry_client() is not None
events = []
TelemetryClient.add_record = lambda self, record: events.append(record.event_name)  # where all sending starts
"""
        + _LOADED
        + """
run_id = result.log()
sa.load(f"runs:/{run_id}")
assert events == [], events

from sklearn.linear_model import Ridge
mlflow.set_tracking_uri("sqlite:///mlflow/mlflow.db")
with mlflow.start_run(run_id):
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.log_model(Ridge(), name="model", registered_model_name="risk", **options)
assert events, "the user's own calls are theirs to report"
events.clear()
loaded = tracking.load_model("models:/risk/latest")
result.record.model_uri, result.record.model_stamp = loaded.uri, loaded.stamp
result.log()
assert events == [], events
"""
    )
    assert list(Path("home").rglob("telemetry*"))


def test_a_folder_named_mlflow_is_not_taken_for_the_package():
    Path("mlflow").mkdir()
    done = run_as_user(
        """
import sys
installed, sys.path[:] = sys.path[:], [""]
import mlflow
sys.path[:] = installed
assert mlflow.__file__ is None

from stability_audit import InputError, tracking
from stability_audit.models.autologging import autolog_paused
with autolog_paused():
    pass
try:
    tracking.load_model("models:/risk/1")
except InputError as error:
    print(error)
"""
    )
    assert "MLflow is not installed" in done.stdout


def test_ctrl_c_does_not_wait_for_a_silent_server_and_leaves_no_process():
    done = run_as_user(
        _LOADED
        + """
import signal, socket, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "3600"
silent, held = socket.create_server(("127.0.0.1", 0)), []

def interrupt_once_called():
    held.append(silent.accept())
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

threading.Thread(target=interrupt_once_called).start()
try:
    result.log(sa.Tracking(uri=f"http://127.0.0.1:{silent.getsockname()[1]}"))
except KeyboardInterrupt:
    print(workers())
"""
    )
    assert done.stdout == "[]\n"


def test_a_process_that_died_while_idle_costs_no_run():
    run_as_user(
        _LOADED
        + """
import time
tracking.start_early()
(worker,) = workers()
worker.kill()
while worker.is_running():
    time.sleep(0.05)
result.log()
"""
    )
    assert [run.info.status for run in all_runs(local_client())] == ["FINISHED"] * 3


def test_the_process_ends_with_a_caller_that_is_killed():
    done = run_as_user(_LOADED + "result.log()\nprint(workers()[0].pid, flush=True)\nos._exit(0)")
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(done.stdout))
        assert not psutil.wait_procs([worker], timeout=10)[1] or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("daemon", [False, True])
def test_a_users_own_worker_logs_and_ends(daemon):
    run_as_user(
        _LOADED
        + f"""
import multiprocessing
tracking.start_early()
child = multiprocessing.get_context("fork").Process(target=result.log, daemon={daemon})
child.start()
child.join(120)
child.kill()
assert child.exitcode == 0
"""
    )
    assert [run.info.status for run in all_runs(local_client())] == ["FINISHED"] * 3

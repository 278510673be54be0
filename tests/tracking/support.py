"""What the tests of tracking share."""

import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

from mlflow import MlflowClient

# Whatever a program under test tries, nothing leaves this machine, and the attempt fails the test.
_GUARD = """
import os, sys
def _guard(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print("reached for", arguments[0], file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(_guard)
"""


def local_client():
    assert Path("mlflow/mlflow.db").is_file()
    return MlflowClient(f"sqlite:///{Path('mlflow/mlflow.db').absolute()}")


def all_runs(client):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments)


def children(client, run_id):
    runs = [run for run in all_runs(client) if run.data.tags.get("mlflow.parentRunId") == run_id]
    return {run.data.tags.get("explainer"): run for run in runs}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_as_user(program):
    """Run it in a process with no sign of pytest or CI, under which MLflow behaves differently."""
    kept = {name: value for name, value in os.environ.items() if re.match("PATH$|PYTHON|.*_THREADS$", name)}
    Path("home").mkdir(exist_ok=True)
    variables = kept | {"HOME": str(Path("home").absolute())}
    command = [sys.executable, "-c", _GUARD + textwrap.dedent(program)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done

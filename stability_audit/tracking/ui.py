"""Serves MLflow's web interface to this machine alone."""

import os
import re
import shlex
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from subprocess import PIPE, STDOUT, Popen
from typing import Any

import psutil

from stability_audit.errors import InputError, StorageError
from stability_audit.tracking import databases, stores
from stability_audit.tracking.payload import ROLE_TAG
from stability_audit.tracking.session import PRIVATE, session
from stability_audit.tracking.views import list_page

_HOST = "127.0.0.1"
_SHOW = partial(print, flush=True)
# Each of MLflow's job runners is one more process that takes seconds to start, and browsing needs none.
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
# In the words of each server that MLflow may start: uvicorn, gunicorn and waitress.
_LISTENING = re.compile("Uvicorn running on|Listening at:|Serving on")


def serve_ui(uri: str | None = None, port: int = 5000, *, announce: Callable[[str], object] = _SHOW) -> None:
    """Serve the store that has the newest audit, until Ctrl-C. `announce` is told the address to open."""
    _require_free(port)
    with session():
        pages = stores_to_serve(uri)
    # MLflow imports polars, whose handler would keep an interrupt waiting until the server next logs a line.
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
    uri, *others = pages
    lines = [f"Open http://{_HOST}:{port}/{pages[uri]}"]
    lines += [f"To see the other store here, add --tracking-uri {shlex.quote(each)}" for each in others]
    options = ["--host", _HOST, "--port", str(port), "--workers", "1"]
    # In the environment, a database's password stays out of the list of processes.
    variables = _without_stores(os.environ) | PRIVATE | _LEAN | {"MLFLOW_BACKEND_STORE_URI": uri}
    if path := databases.sqlite_path(uri):
        options += ["--artifacts-destination", stores.artifacts_beside(path).as_uri()]
    command = [sys.executable, "-m", "mlflow", "server", *options]
    # The server logs tracebacks in the course of normal browsing, so its log is shown only if it fails.
    log: deque[str] = deque(maxlen=15)
    with Popen(command, env=variables, stdout=PIPE, stderr=STDOUT, text=True, errors="replace") as server:
        try:
            for line in server.stdout or ():
                log.append(line)
                if _LISTENING.search(line):
                    announce("\n".join([*lines, "Ctrl-C stops the server."]))
            server.wait()
        except KeyboardInterrupt:
            return
        finally:
            _stop(server)
    if server.returncode:
        raise StorageError(f"MLflow's server stopped:\n{stores.without_password(''.join(log))}")


def stores_to_serve(given: str | None) -> dict[str, str]:
    """Each with the page to open, and first that with the newest audit. A server shows only one."""
    first, *others = stores.uris_to_read(given)
    if not stores.can_be_served(first):
        raise InputError(
            f"{stores.without_password(first)} is no database. A tracking server has its own interface: "
            "open its address in a browser."
        )
    newest = {uri: _newest_audit(uri) for uri in [first, *filter(stores.opens, others)]}
    return {uri: newest[uri][1] for uri in sorted(newest, key=lambda uri: -newest[uri][0])}


def _newest_audit(uri: str) -> tuple[int, str]:
    """When it ended, and the page of its list. The home page would offer tools for language models."""
    client = stores.connect(uri, create=False)
    experiments = {experiment.experiment_id: experiment for experiment in _iterate_experiments(client)}
    ours, latest = f"tags.`{ROLE_TAG}` != ''", ["attributes.end_time DESC"]
    for run in client.search_runs(list(experiments), ours, max_results=1, order_by=latest):
        return run.info.end_time or 0, list_page(experiments[run.info.experiment_id])
    return 0, ""


def _iterate_experiments(client: Any) -> Iterator[Any]:
    yield from (page := client.search_experiments())
    while page.token:
        yield from (page := client.search_experiments(page_token=page.token))


def _without_stores(variables: Mapping[str, str]) -> dict[str, str]:
    """The server would open, and so migrate, any database that these name, and it rejects a workspace."""
    excluded = re.compile("MLFLOW_(.*_STORE_URI|WORKSPACE)")
    return {name: value for name, value in variables.items() if not excluded.fullmatch(name)}


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is in use, or not yours to use. Choose another with --port."
        ) from error


def _stop(server: Popen[str]) -> None:
    if server.poll() is None:
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        server.terminate()
        for process in psutil.wait_procs(processes, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

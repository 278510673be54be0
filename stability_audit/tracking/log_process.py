"""A second process that loads MLflow on a spare core while the audit is busy, and then does the logging.

MLflow takes seconds to start and a fraction of one to log. A thread would not help, since importing holds the
interpreter's lock. Where the caller has imported MLflow, it may hold their active run, so it is used instead.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import BrokenExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from joblib.externals import loky

from stability_audit.errors import AuditWarning, InputError, StorageError
from stability_audit.processes import ONE_THREAD, serve_parent
from stability_audit.tracking import databases, stores
from stability_audit.tracking.payload import Logged, RunPayload
from stability_audit.tracking.session import mlflow_in_use, session
from stability_audit.tracking.writing import write_run

_SECONDS_TO_MARK_A_RUN_KILLED = 2

# A pool of one, with the surroundings that it started in. By process id, as a fork cannot use its parent's.
_pools: dict[int, tuple[Any, object]] = {}
_turn = threading.Lock()
_ways_to_browse: dict[str, str] = {}


def start_early() -> None:
    """Start loading MLflow in the background, unless that is done. It returns at once and writes nothing."""
    with _turn:
        _pool()


def write(payload: RunPayload) -> str:
    """The run's id, which is empty if a `local_only` one was held back."""
    logged = _write_where_loaded(payload)
    if logged is None:
        return ""
    _ways_to_browse[logged.run_id] = logged.way_to_browse
    for remark in logged.remarks:
        warnings.warn(remark, AuditWarning, stacklevel=5)
    return logged.run_id


def way_to_browse(run_id: str) -> str:
    """The address of a run that this process has logged, or the command that shows it."""
    return _ways_to_browse[run_id]


def _write_where_loaded(payload: RunPayload) -> Logged | None:
    """`write_run`, in the process that has MLflow at hand."""
    with _turn:
        pool, writing = _pool(), None
        if pool:
            with suppress(BrokenExecutor):  # it died while idle, so nothing is half written
                writing = pool.submit(_write, payload)
        if writing is None:
            return write_run(payload)
        try:
            written: Logged | None = writing.result()
        except BrokenExecutor as error:
            _stop()
            raise StorageError("The process that logs has died.") from error
        except KeyboardInterrupt:
            try:
                wait([writing], _SECONDS_TO_MARK_A_RUN_KILLED)
            finally:
                _stop()
            raise
        return written


def _pool() -> Any:
    """A pool that would log just as this process would, or None if this one should do it."""
    # The worker of another pool may have no children, or would wait for them forever when it ends.
    # On Databricks, only the notebook's own process knows its experiment and its credentials.
    in_place = mlflow_in_use() or "DATABRICKS_RUNTIME_VERSION" in os.environ
    if not in_place and multiprocessing.parent_process() is None:
        with suppress(OSError, RuntimeError):  # some systems have no semaphores, or no room for a process
            pool, started_in = _pools.get(os.getpid(), (None, None))
            return pool if started_in == _surroundings() else _new_pool()
    _stop()
    return None


def _new_pool() -> Any:
    _stop()
    context = loky.backend.get_context("loky")  # it does not run the caller's script again
    pool = loky.ProcessPoolExecutor(
        1, context=context, initializer=_begin, initargs=(os.getpid(),), env=ONE_THREAD
    )
    pool.submit(_start_loading)
    _pools[os.getpid()] = pool, _surroundings()
    return pool


def _surroundings() -> object:
    """What may name the store or its credentials. Merely importing scikit-learn sets KMP_ variables."""
    return Path.cwd(), {name: value for name, value in os.environ.items() if not name.startswith("KMP_")}


def _stop() -> None:
    if os.getpid() in _pools:
        _pools.pop(os.getpid())[0].shutdown(kill_workers=True)


def _begin(parent: int) -> None:
    serve_parent(parent)
    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    gc.disable()  # it would scan all of MLflow again and again; loky collects if the process grows large
    atexit.register(os._exit, 0)  # the caller would wait while MLflow is taken apart


def _start_loading() -> None:
    """In a thread, because a caller that ends waits for the pool's tasks."""
    threading.Thread(target=_load, daemon=True).start()


def _load() -> None:
    # `write_run` will meet the same error, and report it.
    with suppress(Exception), session():
        uri = stores.users_uri() or databases.sqlite_uri(stores.LOCAL_DATABASE)
        if stores.is_database(uri):
            databases.revisions()
            if (path := databases.sqlite_path(uri)) and not path.exists():
                databases.empty_database()


def _write(payload: RunPayload) -> Logged | None:
    # Ctrl-C reaches this process too, and concerns it only now.
    idle = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return write_run(payload)
    except Exception as error:
        raise (InputError if isinstance(error, InputError) else StorageError)(str(error)) from None
    finally:
        signal.signal(signal.SIGINT, idle)

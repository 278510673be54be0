"""Other processes: a worker, its tie to the process that started it, and to the code that this one runs."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import psutil

from stability_audit.pickling import enable_multiprocessing_by_value, pickle_by_value

# LightGBM asks joblib, not OpenMP, how many threads to use.
ONE_CORE = {"LOKY_MAX_CPU_COUNT": "1"}
ONE_THREAD = ONE_CORE | {
    "VECLIB_MAXIMUM_THREADS": "1",
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")},
}
_IDLE_SECONDS = 300
_LEAKED_BYTES = 1e9


class Died(Exception):
    """A worker ended before it answered."""


class Worker:
    """A process with one thread that does one call at a time. Once it has ended, a call starts another."""

    def __init__(self) -> None:
        # Held by the thread that calls.
        self.turn = threading.Lock()
        self._starting = threading.Lock()
        self._process: Any = None
        self._surroundings: object = None

    @property
    def is_running(self) -> bool:
        return bool(self._surroundings and self._process.is_alive())

    def start(self) -> None:
        """Unless it runs, in the caller's folder and with its import path. This returns at once."""
        if self._surroundings != (Path.cwd(), sys.path):
            self.kill()
        self._revive()

    def _revive(self) -> None:
        from joblib.externals.loky.backend import get_context

        with self._starting:
            if self.is_running:
                return
            surroundings = Path.cwd(), [*sys.path]
            context = get_context("loky")  # it does not run the caller's script again
            self._connection, theirs = context.Pipe()
            # As a daemon it is ended with this process, which thus never waits for it.
            process = context.Process(target=_answer, args=(theirs, os.getpid()), env=ONE_THREAD, daemon=True)
            with theirs:
                process.start()
            self._process, self._surroundings = process, surroundings
            self._sizes: list[int] = []

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        request = pickle_by_value((function, arguments))
        self._revive()
        connection, process = self._connection, self._process
        try:
            connection.send_bytes(request)
            # A child that it has forked may keep the pipe open after its death.
            while not connection.poll(1):
                if not process.is_alive():
                    raise EOFError
            reply = connection.recv_bytes()
        except (EOFError, OSError) as error:
            self.kill()
            raise Died from error
        answer, failure, size = pickle.loads(reply)
        # Some libraries leak with each model. The first two calls load all that belongs there.
        self._sizes = [*self._sizes, size][:2]
        if size > 2 * self._sizes[-1] + _LEAKED_BYTES:
            self.kill()
        if failure:
            raise failure
        return answer

    def kill(self) -> None:
        self._surroundings = None
        with suppress(psutil.Error):
            if self._process and self._process.is_alive():
                root = psutil.Process(self._process.pid)
                for each in [root, *root.children(recursive=True)]:
                    each.kill()


def _answer(connection: Any, parent: int) -> None:
    serve_parent(parent)
    # A training function may start processes, just as it does in the caller.
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)  # from loky's. An audit then sets the caller's.
    enable_multiprocessing_by_value()
    with connection, suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_SECONDS):
            connection.send_bytes(_reply(connection.recv_bytes()))


def unpickled(file: IO[bytes]) -> Any:
    """In a worker. What loads libraries is there to stay."""
    modules = len(sys.modules)
    with collector_paused():
        thing = pickle.load(file)
        if len(sys.modules) > modules:
            gc.freeze()
    return thing


def _reply(request: bytes) -> bytes:
    answer = failure = None
    try:
        function, arguments = unpickled(BytesIO(request))
        answer = function(*arguments)
    except Exception as error:
        failure = error
        if not type(error).__module__.startswith(__package__ or ""):
            error.add_note(f"In a worker: {traceback.format_exc()}")
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, AttributeError):  # it may be closed, or absent
            stream.flush()
    return pickle_by_value((answer, failure, psutil.Process().memory_info().rss))


def serve_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def edited_modules() -> list[ModuleType]:
    """The modules that this process has loaded, and whose files have changed since it started."""
    started = psutil.Process().create_time()
    edited = []
    for module in list(sys.modules.values()):
        with suppress(OSError, KeyError, TypeError):
            if type(module) is ModuleType and Path(vars(module)["__file__"]).stat().st_mtime > started:
                edited.append(module)
    return list(dict.fromkeys(edited))  # A script is there twice: as __main__ and __mp_main__.


@contextmanager
def collector_paused(*, freeze: bool = False) -> Iterator[None]:
    """Imports make many lasting objects, which the garbage collector would scan again and again.

    `freeze` keeps it from ever scanning them, which is for a process of our own only.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if enabled:
            gc.enable()


@contextmanager
def environment(variables: Mapping[str, str], *, unless_set: bool = False) -> Iterator[None]:
    """A variable that has its value already is left alone, since another thread may be lending it."""
    before = {name: os.getenv(name) for name, value in variables.items() if os.getenv(name) != value}
    before = {name: value for name, value in before.items() if value is None or not unless_set}
    os.environ.update({name: variables[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

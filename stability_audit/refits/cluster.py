"""Runs fits on a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from importlib import import_module
from itertools import islice
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker

from stability_audit import __version__
from stability_audit.errors import InputError
from stability_audit.pickling import pickle_by_value
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Instructions, Outcome
from stability_audit.refits.work import run_fit
from stability_audit.refits.workers import Finished, Keep, Workers, pickled, worker_died
from stability_audit.resampling.plan import Fit

_FEWEST_IN_FLIGHT = 32


class _JobPlugin(WorkerPlugin):
    """As a plugin the job reaches each worker once, also those that join or restart later."""

    def __init__(self, job: Job) -> None:
        self.payload = pickled(job)

    @cached_property
    def job(self) -> Job:
        job: Job = pickle.loads(self.payload)
        return job


@contextmanager
def dask_workers(job: Job, client: Any) -> Iterator[Workers]:
    """`client` is a Dask client, or the address of a scheduler."""
    with ExitStack() as cleanup:
        if isinstance(client, str):
            try:
                client = cleanup.enter_context(Client(client, set_as_default=False, timeout=10))
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {client!r}: {error}") from error
        _require_package(client)
        name = f"stability-audit-{uuid4().hex}"
        client.register_plugin(_JobPlugin(job), name=name)
        cleanup.callback(client.unregister_worker_plugin, name)
        _require_job(client, name)
        yield partial(_on_cluster, client, name)


def _require_package(client: Any) -> None:
    """A lambda travels as code, so a worker can run it without this package."""
    found = client.run(lambda: import_module("stability_audit.refits.cluster").__version__, on_error="return")
    for worker, version in found.items():
        if version != __version__:
            has = f"version {version}" if isinstance(version, str) else f"none that loads ({version})"
            raise InputError(
                f"Every Dask worker needs stability-audit {__version__}, and {worker} has {has}. Install it "
                "there. The scheduler does without."
            )


def _require_job(client: Any, name: str) -> None:
    for worker, error in client.run(_load_job, name, on_error="return").items():
        if error:
            raise InputError(
                f"The Dask worker {worker} cannot load the model, the explainers or the data: {error!r}. "
                "Install the same libraries there as here, and any module of your own that they use."
            )


def _load_job(name: str, dask_worker: Any) -> None:
    _ = dask_worker.plugins[name].job


def _on_cluster(client: Any, name: str, instructions: Instructions, fits: list[Fit], keep: Keep) -> Finished:
    waiting = iter(fits)
    running: dict[Any, Fit] = {}
    finishing = as_completed(loop=client.loop)
    # A window keeps finished outcomes from piling up on the workers.
    window = max(_FEWEST_IN_FLIGHT, 4 * sum(client.nthreads().values()))
    try:
        while True:
            for fit in islice(waiting, window - len(running)):
                task = _sealed(partial(_work, name, instructions, fit))
                future = client.submit(task, key=f"fit-{uuid4().hex}")
                running[future] = fit
                finishing.add(future)
            if not running:
                return
            future = next(finishing)
            fit = running.pop(future)
            try:
                outcome = future.result()
            except KilledWorker as error:
                raise worker_died(fit) from error
            keep(fit, outcome)
            yield fit, outcome
    finally:
        client.cancel(list(running))


def _sealed(call: Callable[[], Outcome]) -> Callable[[], Outcome]:
    """The scheduler unpickles each task. This one holds only bytes, so it needs nothing installed there."""
    content = pickle_by_value(call)
    return lambda: pickle.loads(content)()


def _work(name: str, instructions: Instructions, fit: Fit) -> Outcome:
    return run_fit(get_worker().plugins[name].job, instructions, fit)

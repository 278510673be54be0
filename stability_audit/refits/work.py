"""One fit: train, and let each probe that wants the model take its reading."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from time import perf_counter

import numpy as np
import sklearn
from joblib import parallel_config
from threadpoolctl import ThreadpoolController

from stability_audit.data.schema import Floats
from stability_audit.models.libraries import loaded
from stability_audit.models.predictor import Predictor
from stability_audit.processes import ONE_CORE, environment
from stability_audit.refits.failures import fit_error
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Instructions, Outcome, Trained
from stability_audit.resampling.plan import Fit

_SIGNATURE_ROWS = 32
# Thread limits belong to the process. Fits that overlapped would lift each other's, and put back wrong ones.
_TURN = threading.RLock()


def run_fit(job: Job, instructions: Instructions, fit: Fit) -> Outcome:
    model, start = None, perf_counter()
    try:
        model = _trained(job, fit, instructions.output)
        seconds, readings = defaultdict(float, training=perf_counter() - start), {}
        trained = Trained(job, fit, model, instructions.outputs)
        with _conditions(job):
            signature = model(_mixed(job))
            for probe in instructions.wanting(job, fit):
                start = perf_counter()
                readings[probe.name] = probe.measure(trained)
                seconds[probe.activity] += perf_counter() - start
    except (Exception, SystemExit) as error:
        # A recipe need not work on so few rows. The audit then goes without what they tell.
        if fit.role in ("quarters", "periods") and isinstance(error, Exception):
            return Outcome(instructions.output, instructions.basis, np.empty(0), {}, {})
        raise fit_error(job, fit, model, error) from error
    return Outcome(
        model.scale, instructions.basis, signature, dict(seconds), readings, len(model.members) or 1
    )


def _mixed(job: Job) -> Floats:
    """Rows with cells from different ones. On real rows, models that split on either of two copies agree."""
    rows, width = np.vstack([job.background[:_SIGNATURE_ROWS], job.subjects[:1]]), len(job.schema)
    return rows[job.rng("signature").integers(len(rows), size=(_SIGNATURE_ROWS, width)), np.arange(width)]


def _trained(job: Job, fit: Fit, output: str) -> Predictor:
    with _conditions(job):
        known = {pool.filepath for pool in _thread_pools(len(sys.modules)).lib_controllers}
        model = job.model(fit, output)
    # A library that training has only just loaded had all of its threads, which it would not in a worker.
    pools = _thread_pools(len(sys.modules)).lib_controllers
    escaped = any(pool.num_threads > 1 for pool in pools if pool.filepath not in known)
    return _trained(job, fit, output) if escaped else model


@contextmanager
def _conditions(job: Job) -> Iterator[None]:
    """The same in any process. Fits are what runs in parallel, and one thread keeps sums in one order."""
    with _TURN, ExitStack() as limits:
        limits.enter_context(sklearn.config_context(**job.sklearn_config))
        for library in loaded().values():
            if library.on_one_thread:
                limits.enter_context(library.on_one_thread())
        limits.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
        limits.enter_context(parallel_config(backend="sequential"))
        limits.enter_context(environment(ONE_CORE))
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding the pools takes milliseconds, and only an import can add one."""
    return ThreadpoolController()

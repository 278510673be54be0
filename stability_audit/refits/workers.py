"""Runs fits on this machine."""

import gc
import multiprocessing
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from pickle import PicklingError
from tempfile import TemporaryDirectory

from joblib import effective_n_jobs

from stability_audit.errors import FitError, InputError
from stability_audit.options import Options
from stability_audit.pickling import include_modules_by_value, pickle_by_value
from stability_audit.processes import ONE_THREAD, Died, edited_modules, unpickled
from stability_audit.refits.agreement import Trial
from stability_audit.refits.crew import Crew, Work
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Instructions, Outcome
from stability_audit.refits.work import run_fit
from stability_audit.resampling.plan import Fit

type Finished = Generator[tuple[Fit, Outcome]]
type Keep = Callable[[Fit, Outcome], None]
# Does the fits, has each kept as it finishes, and yields it. Closing the generator stops the rest.
type Workers = Callable[[Instructions, list[Fit], Keep], Finished]

# A larger table is worth workers from the start, and a lack of memory then ends one of them, not the caller.
_MOST_CELLS_HERE = 10_000_000

# In a worker: whether it has served an earlier audit.
_has_served = False


def process_count(job: Job, options: Options) -> int:
    return min(core_count(options), job.plan.size)


def core_count(options: Options) -> int:
    return int(effective_n_jobs(options["n_jobs"]))


@contextmanager
def local_workers(job: Job, options: Options) -> Iterator[Workers]:
    """A number of jobs above one asks for that many workers. By default this process fits too."""
    count = process_count(job, options)
    with ExitStack() as stack:
        path = Path()
        if count > 1:
            folder = TemporaryDirectory(prefix="stability-audit-", ignore_cleanup_errors=True)
            path = Path(stack.enter_context(folder), "job")
            path.write_bytes(pickled(job))
        small = len(job.data) * len(job.schema) <= _MOST_CELLS_HERE
        helping = count == 1 or (small and (options["n_jobs"] or 1) < 0)
        load = partial(_load, path, dict(os.environ), multiprocessing.get_start_method(allow_none=True))
        trial = Trial() if helping and count > 1 else None
        crew = Crew(count, load, helping=helping, wind_down=_forget, trial=trial)
        stack.callback(crew.close)

        def workers(instructions: Instructions, fits: list[Fit], keep: Keep) -> Finished:
            work = Work(partial(run_fit, job, instructions), partial(_work, path, instructions), keep)
            try:
                yield from crew.do(fits, work)
            except Died as error:
                raise worker_died(*error.args) from None

        yield workers


def pickled(job: Job) -> bytes:
    """A module that was edited goes along as this process has it, since a worker would read the file."""
    edited = [
        module
        for module in edited_modules()
        if "site-packages" not in str(module.__file__) and not module.__name__.startswith("stability_audit")
    ]
    # Not all modules can be pickled, and then workers import their files.
    with suppress(Exception), include_modules_by_value(edited):
        return pickle_by_value(job)
    try:
        return pickle_by_value(job)
    except (TypeError, AttributeError, PicklingError) as error:
        raise InputError(
            f"The model or an explainer cannot be sent to other processes ({error}). Create such objects "
            "inside the function, or pass n_jobs=1 (--n-jobs 1)."
        ) from error


def worker_died(fit: Fit) -> FitError:
    return FitError(
        f"The worker kept dying in {fit}. That is a crash in compiled code, or the system ending it for "
        "lack of memory. With n_jobs=1 (--n-jobs 1) the fit runs in this process, for a debugger to see."
    )


def _work(path: Path, instructions: Instructions, fit: Fit) -> Outcome:
    return run_fit(_job_at(path), instructions, fit)


def _load(path: Path, variables: dict[str, str], start_method: str | None) -> None:
    # A worker from an earlier audit may hold code that has been edited since. Another will take its place.
    if _has_served and edited_modules():
        os._exit(0)
    os.environ.clear()
    os.environ.update(variables | ONE_THREAD)
    multiprocessing.set_start_method(start_method, force=True)
    _job_at(path)


def _forget() -> None:
    """The worker stays, but not the user's data."""
    global _has_served
    _has_served = True
    _job_at.cache_clear()
    gc.collect()


@lru_cache(maxsize=1)
def _job_at(path: Path) -> Job:
    with path.open("rb") as file:
        job: Job = unpickled(file)
    return job

"""What an audit will take: a check before it starts, and an estimate from one trial fit."""

import shutil
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir
from time import perf_counter

import psutil

from stability_audit.data.schema import as_frame
from stability_audit.errors import InputError
from stability_audit.formats import counted, duration, size
from stability_audit.options import Options
from stability_audit.refits.attributions import attribution_bytes, goes_on_disk
from stability_audit.refits.checkpoint import Checkpoint
from stability_audit.refits.job import Job
from stability_audit.refits.memory import available_bytes
from stability_audit.refits.probe import Instructions
from stability_audit.refits.probes import Explaining
from stability_audit.refits.shaking import Shaking
from stability_audit.refits.work import run_fit
from stability_audit.refits.workers import core_count, process_count
from stability_audit.resampling.plan import Fit

# A worker holds the table, a fit's rows and the model's copy of them, beside its libraries.
_TABLES_PER_WORKER = 3
_LIBRARY_BYTES = 200e6
_ROLES = {
    "whole": "on all training rows",
    "halves": "on halves",
    "quarters": "on quarters",
    "twins": "with a new seed",
    "shuffled": "on shuffled labels",
    "periods": "within periods",
    "shipped": "already fitted",
}


@dataclass(frozen=True, repr=False)
class Estimate:
    """The plan of an audit, with its time and memory as one trial fit suggests them. Print it to read it.

    `sa.audit` returns it for `dry_run=True`.

    Attributes:
        fits: The number of fits of each kind, as a dict.
        folds, subjects, features: The number of each.
        engines: The engine that each explainer will use, as a dict.
        workers: How many fits will run at a time.
        seconds_per_fit: The time that the trial fit took.
        seconds: The time to expect for all fits.
        memory_bytes: The memory to expect.
        attribution_bytes: The size of all attributions.
        on_disk: Whether the attributions will be kept on disk.

    Examples:
        >>> estimate = sa.audit("linear", X, y, dry_run=True, n_jobs=1)
        >>> estimate.folds, estimate.subjects, estimate.fits["refits"]
        (5, 442, 150)
    """

    fits: dict[str, int]
    folds: int
    subjects: int
    features: int
    engines: dict[str, str]
    workers: int
    seconds_per_fit: float
    seconds: float
    memory_bytes: float
    attribution_bytes: int
    on_disk: bool

    def __repr__(self) -> str:
        fits = ", ".join(f"{count} {_ROLES.get(role, role)}" for role, count in self.fits.items())
        engines = ", ".join(f"{name} (engine: {engine})" for name, engine in self.engines.items())
        return (
            f"Plan: {sum(self.fits.values())} fits in {counted(self.folds, 'fold')} ({fits})\n"
            f"Explains: {self.subjects} subjects x {self.features} features with {engines}\n"
            f"Time: about {duration(self.seconds)} for the fits with {self.workers} at a time "
            f"(a trial refit took {duration(self.seconds_per_fit)})\n"
            f"Memory: about {size(self.memory_bytes)}; attributions take "
            f"{size(self.attribution_bytes)} {'on disk' if self.on_disk else 'of it'}"
        )


def affordable_jobs(job: Job, options: Options) -> int | None:
    """`n_jobs`, where "every core" stops at the workers that memory holds. A container may have little."""
    if options["client"] or (options["n_jobs"] or 1) > 0:
        return options["n_jobs"]
    room = available_bytes() - (0 if goes_on_disk(job, options) else attribution_bytes(job))
    beyond = core_count(options) - max(1, int(room // _worker_bytes(job)))
    return (options["n_jobs"] or -1) - max(0, beyond)  # -2 is all cores but one


def require_room(job: Job, options: Options) -> None:
    """Refuse a job that cannot fit this machine."""
    workers, on_disk = 0 if options["client"] else process_count(job, options), goes_on_disk(job, options)
    out = None if options["out"] is None else Path(options["out"])
    attributions, available = attribution_bytes(job), available_bytes()
    # With `out` they are written twice: fit by fit, and as the finished audit.
    on_the_disk = attributions * (on_disk + (2 if out else 0))
    folder = (
        next(path for path in (out.absolute(), *out.absolute().parents) if path.exists()) if out else None
    )
    if out:
        on_the_disk -= sum(path.stat().st_size for path in Checkpoint.under(out).files)
    if on_the_disk > (free := shutil.disk_usage(folder or gettempdir()).free):
        raise InputError(
            f"The attributions need {size(on_the_disk)} of disk in {out or gettempdir()}, and "
            f"{size(free)} is free. Lower subjects or refits, or pass out= (--out) a folder with room."
        )
    in_memory = 0 if on_disk else attributions
    needed = in_memory + workers * _worker_bytes(job)
    if needed > available:
        setting = "n_jobs (--n-jobs)" if workers > 1 else "the number of rows"
        if in_memory > needed / 2:
            setting = "in_memory_mb (--in-memory-mb)"
        raise InputError(
            f"This audit needs about {size(needed)} of memory, and {size(available)} is available. "
            f"Lower {setting}."
        )


def estimate(job: Job, options: Options, instructions: Instructions) -> Estimate:
    plan, workers, on_disk = job.plan, process_count(job, options), goes_on_disk(job, options)
    largest = max(range(len(plan.folds)), key=lambda fold: len(plan.folds[fold].subjects))
    trial = Fit(largest, "refits")
    start = perf_counter()
    outcome, peak = _with_peak_memory(lambda: run_fit(job, instructions, trial))
    seconds = perf_counter() - start
    # Training grows with a fit's rows, and explaining with its subjects.
    per_row = outcome.seconds["training"] / len(plan.training_rows(trial))
    per_subject = (seconds - outcome.seconds["training"]) / len(plan.folds[largest].subjects)
    roles = Counter(fit.role for fit in plan.fits)
    shares = {
        role: len(plan.training_rows(Fit(largest, role))) / len(plan.folds[largest].part) for role in roles
    }
    total = sum(
        per_row * shares[fit.role] * len(plan.folds[fit.fold].part)
        + per_subject * len(plan.folds[fit.fold].subjects) * (2 if fit.role == "twins" else 1)
        for fit in plan.fits
    )
    shaken = sum(probe.explanations() for probe in instructions.probes if isinstance(probe, Shaking))
    total += per_subject * shaken / len(job.explainers)
    attributions = attribution_bytes(job)
    main = psutil.Process().memory_info().rss + (0 if on_disk else attributions)
    return Estimate(
        fits={str(role): count for role, count in roles.items()},
        folds=len(plan.folds),
        subjects=len(job.subjects),
        features=len(job.schema),
        engines={
            name: Explaining(name).readings({trial: outcome})[trial]["engine"] for name in job.explainers
        },
        workers=workers,
        seconds_per_fit=seconds,
        seconds=total / workers,
        memory_bytes=main + (workers * peak if workers > 1 else 0),
        attribution_bytes=attributions,
        on_disk=on_disk,
    )


def _worker_bytes(job: Job) -> float:
    table = as_frame(job.data.X).memory_usage().sum() + job.subjects.nbytes * len(job.explainers)
    return float(_LIBRARY_BYTES + _TABLES_PER_WORKER * table)


def _with_peak_memory[Answer](call: Callable[[], Answer]) -> tuple[Answer, int]:
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            readings.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        return call(), max(*readings, process.memory_info().rss)
    finally:
        done.set()

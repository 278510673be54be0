"""Gathers the fits' attributions into each explainer's evidence, in memory or on disk."""

import weakref
from math import prod
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.files import writing_to
from stability_audit.options import Options
from stability_audit.refits.checkpoint import RESUME_HINT
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Outcome
from stability_audit.refits.probes import Explaining
from stability_audit.resampling.plan import Fit, Plan
from stability_audit.stats.evidence import Attributions, Evidence


def evidence_counts(plan: Plan) -> dict[str, int]:
    """How many attribution vectors a subject gets from one explainer, for each part of the evidence."""
    counts = {str(role): count for role, count in plan.counts.items()}
    return counts | {"repeats": counts["twins"]} if "twins" in counts else counts


def attribution_bytes(job: Job) -> int:
    return job.subjects.nbytes * sum(evidence_counts(job.plan).values()) * len(job.explainers)


def goes_on_disk(job: Job, options: Options) -> bool:
    return attribution_bytes(job) > options["in_memory_mb"] * 1e6


class _InMemory:
    def __init__(self, shape: tuple[int, int, int]) -> None:
        self._values = np.empty(shape)

    def put(self, subjects: Ints, number: int, values: Floats) -> None:
        self._values[subjects, number] = values

    def array(self) -> Attributions:
        return self._values


class _OnDisk:
    """Written as a file, not through a map, which would fill memory and crash on a full disk."""

    def __init__(self, shape: tuple[int, int, int], folder: Path | None) -> None:
        self._shape, self._folder = shape, folder or Path(gettempdir())
        self._remedy = RESUME_HINT if folder else "Pass out= (--out) a folder on a larger disk."
        self._file = TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, subjects: Ints, number: int, values: Floats) -> None:
        with writing_to(self._folder, self._remedy):
            for subject, vector in zip(subjects, np.ascontiguousarray(values, np.float64), strict=True):
                self._file.seek((subject * self._shape[1] + number) * vector.nbytes)
                rest = vector.data.cast("B")
                while rest:
                    rest = rest[self._file.write(rest) :]

    def array(self) -> Attributions:
        self._file.truncate(8 * prod(self._shape))  # some fits may not have been made
        return np.memmap(self._file, np.float64, "r", shape=self._shape)


class AttributionStore:
    def __init__(self, job: Job, options: Options) -> None:
        self._job = job
        self._incomplete: set[str] = set()
        subjects, features = job.subjects.shape
        folder = None if options["out"] is None else Path(options["out"])
        self._parts = {
            (name, part): _OnDisk(shape, folder) if goes_on_disk(job, options) else _InMemory(shape)
            for name in job.explainers
            for part, count in evidence_counts(job.plan).items()
            for shape in [(subjects, count, features)]
        }

    def taken_from(self, fit: Fit, outcome: Outcome) -> Outcome:
        """Keep the outcome's attributions, and return the rest of it."""
        if fit.role == "periods":
            return outcome
        if not outcome.readings:
            self._incomplete.add(fit.role)
            return outcome
        subjects = self._job.plan.folds[fit.fold].subjects
        for name in self._job.explainers if len(subjects) else ():
            reading = outcome.readings[Explaining(name).name]
            twin = fit if fit.role == "twins" else self._job.plan.twin_of(fit)
            for key, part, of in [
                ("values", fit.role, fit),
                ("twins", "twins", twin),
                ("repeats", "repeats", twin),
            ]:
                if (values := reading.pop(key, None)) is not None and of:
                    self._parts[name, part].put(subjects, of.number, values)
        return outcome

    def evidence(self, plan: Plan) -> dict[str, Evidence]:
        """Of the job's plan, or of one with fewer refits."""
        counts = {part: n for part, n in evidence_counts(plan).items() if part not in self._incomplete}
        return {
            name: Evidence(
                pairs=plan.pairs,
                **{part: self._parts[name, part].array()[:, :n] for part, n in counts.items()},
            )
            for name in self._job.explainers
        }

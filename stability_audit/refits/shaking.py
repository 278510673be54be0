"""Explains the whole-part models again: with other backgrounds, and with noise in the subjects' inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NotRequired, TypedDict

import numpy as np

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.explainers.base import Attributed, Request
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Probe, Trained
from stability_audit.refits.probes import finite
from stability_audit.refits.setup import Setup
from stability_audit.resampling.folds import Fold
from stability_audit.resampling.plan import Fit
from stability_audit.stats.correlation import dot
from stability_audit.stats.reasons.codes import ReasonCodes
from stability_audit.stats.shaking.published import Moved, published

# Every audit measures the background, so it gets few subjects. Its draws are shared out among the folds.
_BACKGROUND_SUBJECTS, _BACKGROUNDS, _FEWEST_BACKGROUNDS = 100, 8, 3
# A table of fewer rows is a chosen point of reference, and no sample.
_FEWEST_IN_A_SAMPLE = 10
_NOISY_SUBJECTS, _NOISY_COPIES = 2_000, 10
# How often the unchanged question is asked, which shows the explainer's own noise.
_REPEATS = 3
# A prediction has moved if its output changes by this share of the outputs' standard deviation.
_MOVED, _ROWS_FOR_THE_DEVIATION = 0.5, 1_000


class Shaken(TypedDict):
    subjects: Ints
    # (subject, draw, feature): how the attributions changed.
    changes: Floats
    # (subject,): the squared length that the explainer's own noise gives a change.
    noise: Floats
    # (subject, draw): 1 where the prediction itself moved.
    moved: NotRequired[Floats]
    published: NotRequired[dict[str, Floats]]


@dataclass(frozen=True, eq=False)
class Shaking(Probe[Shaken]):
    explainer: str
    subjects: Ints
    draws: int

    @property
    def name(self) -> str:
        return f"{super().name} for {self.explainer!r}"

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return fit.role == "whole" and bool(np.isin(fold.subjects, self.subjects).any())

    def explanations(self) -> int:
        return len(self.subjects) * (self.draws + _REPEATS)

    def _own(self, trained: Trained) -> tuple[Ints, Request]:
        request, chosen = trained.request, np.isin(trained.fold.subjects, self.subjects)
        subjects = trained.fold.subjects[chosen]
        return subjects, replace(request, rows=request.rows[chosen], outputs=request.outputs[chosen])

    def _explain(self, trained: Trained, request: Request) -> Attributed:
        return finite(trained.job.explainers[self.explainer].explain(request), self.explainer)

    def _apart(self, trained: Trained, request: Request, shaken: list[Request]) -> tuple[Floats, Floats]:
        """(subject, answer, feature) for the unchanged request and the others. Each has its own seed."""
        rng = np.random.default_rng(request.seed)

        def values(each: Request) -> Floats:
            return self._explain(trained, replace(each, seed=int(rng.integers(2**31)))).values

        first = self._explain(trained, request)
        repeats = [values(request) for _ in range(0 if first.deterministic else _REPEATS - 1)]
        return np.stack([first.values, *repeats], axis=1), np.stack([*map(values, shaken)], axis=1)


@dataclass(frozen=True, eq=False)
class Redrawing(Shaking):
    """Other backgrounds of the same size: from the data, or else from its own rows, with replacement."""

    from_the_data: bool

    def among(self, job: Job) -> float:
        """How many rows there are to draw from."""
        return len(job.data) if self.from_the_data else inf

    def measure(self, trained: Trained) -> Shaken:
        job, (subjects, request) = trained.job, self._own(trained)
        if not job.explainers[self.explainer].uses_background or len(job.background) >= self.among(job):
            unchanged = np.zeros((len(subjects), self.draws, len(job.schema)))
            return _reading(subjects, unchanged[:, :1], unchanged)
        rng = job.rng("backgrounds", trained.fit.fold)
        others = [replace(request, background=self._drawn(job, rng)) for _ in range(self.draws)]
        return _reading(subjects, *self._apart(trained, request, others))

    def _drawn(self, job: Job, rng: np.random.Generator) -> Floats:
        size = len(job.background)
        if self.from_the_data:
            return job.encoded(np.sort(rng.choice(len(job.data), size, replace=False)))
        return job.background[rng.integers(size, size=size)]


@dataclass(frozen=True, eq=False)
class Remeasuring(Shaking):
    """Noisy copies of the subjects."""

    rule: ReasonCodes | None

    def measure(self, trained: Trained) -> Shaken:
        job, (subjects, request), model = trained.job, self._own(trained), trained.model
        assert job.input_noise is not None
        rng = job.rng("input noise", trained.fit.fold)
        noisy = [job.input_noise.added_to(request.rows, rng) for _ in range(self.draws)]
        rows = np.stack([request.rows, *noisy], axis=1).reshape(-1, len(job.schema))
        together = replace(request, rows=rows, outputs=np.repeat(request.outputs, 1 + self.draws))

        def moved(flat: Any) -> Moved:
            return Moved(*np.split(flat.reshape(len(subjects), 1 + self.draws, -1), [1], axis=1))

        def differs(flat: Any) -> Bools:
            return (moved(flat).before != moved(flat).after)[..., 0]

        if job.explainers[self.explainer].shares_draws:
            values = moved(self._explain(trained, together).values)
            same, shaken = values.before, values.after
        else:
            same, shaken = self._apart(trained, request, [replace(request, rows=each) for each in noisy])

        outputs, response = model(rows), model.response(rows)
        decided = other_class = differs(response.reshape(len(rows), -1).argmax(axis=1))
        if self.rule is not None and self.rule.cutoff is not None:
            decided = differs(self.rule.beyond(job.data.task.scores(response)))
        everyone = job.encoded(job.some_of(trained.fold.train, _ROWS_FOR_THE_DEVIATION, "deviation"))
        deviation = model(everyone).std(axis=0)[request.outputs, None]
        far = np.abs(moved(together.own(outputs)).change[..., 0]) > _MOVED * deviation

        reading = _reading(subjects, same, shaken)
        reading["moved"] = (decided | far).astype(float)
        reading["published"] = published(
            Moved(same[:, :1], shaken),
            moved(rows),
            moved(outputs),
            same_class=~other_class,
            scales=job.input_noise.scales,
            categorical=job.schema.categorical,
        )
        return reading


def shaking_probes(setup: Setup) -> Iterator[Shaking]:
    job, rule = setup.job, setup.coder.rule if setup.coder else None
    everyone = np.arange(len(job.subjects))
    few, many = (job.some_of(everyone, most, "shaken") for most in (_BACKGROUND_SUBJECTS, _NOISY_SUBJECTS))
    folds = sum(np.isin(fold.subjects, few).any() for fold in job.plan.folds)
    draws = max(-(-_BACKGROUNDS // int(folds)), _FEWEST_BACKGROUNDS)
    at_cutoff = rule is not None and rule.reference == "cutoff"
    drawn = setup.background.positions is not None
    for name in job.explainers:
        if drawn or len(job.background) >= _FEWEST_IN_A_SAMPLE:
            yield Redrawing(name, few, draws, from_the_data=drawn and not at_cutoff)
        if job.input_noise is not None:
            yield Remeasuring(name, many, _NOISY_COPIES, rule)


def _reading(subjects: Ints, same: Floats, shaken: Floats) -> Shaken:
    """From (subject, repeat, feature) answers to the unchanged question, and those to the shaken ones."""
    repeats, centre = same.shape[1], same.mean(axis=1, keepdims=True)
    variance = dot(same - centre, same - centre).sum(axis=1) / max(repeats - 1, 1)
    return Shaken(subjects=subjects, changes=shaken - centre, noise=variance * (1 + 1 / repeats))

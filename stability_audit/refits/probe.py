"""The seam between retraining and what is measured: a probe takes one reading of each fit that it wants."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any, ClassVar, Self, cast

import numpy as np

from stability_audit.data.dataset import digest
from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.base import Request
from stability_audit.models.predictor import Predictor
from stability_audit.refits.job import Job
from stability_audit.resampling.folds import Fold
from stability_audit.resampling.plan import Fit
from stability_audit.stats.evidence import Tables

# A TypedDict of arrays and JSON values.
type Outcomes = Mapping[Fit, Outcome]

_ARRAY = "array number"


@dataclass(eq=False)
class Trained:
    """A fit's model, in the worker that trained it."""

    job: Job
    fit: Fit
    model: Predictor
    outputs: Ints | None

    @property
    def fold(self) -> Fold:
        return self.job.plan.folds[self.fit.fold]

    @cached_property
    def request(self) -> Request:
        """To explain the fold's subjects."""
        job, subjects = self.job, self.fold.subjects
        rows = job.subjects[subjects]
        outputs = self.model.outputs_to_explain(rows) if self.outputs is None else self.outputs[subjects]
        return Request(self.model, rows, outputs, job.background, job.plan.seed_of(self.fit, "explainer"))


class Probe[Reading: Mapping[str, Any]](ABC):
    """Subclasses are small frozen dataclasses: they travel with every fit."""

    # What its time counts as, in the audit's record.
    activity: ClassVar[str] = "explaining"
    # Whether a checkpoint holds its readings. If not, the fits that a resumed audit finds there lack them.
    stored: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def wants(self, fit: Fit, fold: Fold) -> bool: ...

    @abstractmethod
    def measure(self, trained: Trained) -> Reading: ...

    def accepts(self, reading: Reading) -> bool:
        """Whether a reading that was taken earlier is the one that this probe would take."""
        return True

    def after(self, reading: Reading) -> Self:
        """The probe for all fits, once one of them has given this reading."""
        return self

    def tables(self, job: Job, readings: dict[Fit, Reading]) -> Tables:
        """What the readings add to the audit's tables."""
        return {}

    def readings(self, outcomes: Outcomes) -> dict[Fit, Reading]:
        return {fit: own for fit in outcomes if (own := outcomes[fit].of(self)) is not None}


@dataclass(frozen=True, eq=False)
class Instructions:
    """What to do with each model. Every fit must answer the same question."""

    output: str
    # The output to explain for each subject. None leaves it to each model.
    outputs: Ints | None
    probes: tuple[Probe[Any], ...]

    @property  # A cache would change `__dict__` while another thread pickles it.
    def basis(self) -> str:
        return "" if self.outputs is None else digest(self.outputs)

    def wanting(self, job: Job, fit: Fit) -> list[Probe[Any]]:
        return [probe for probe in self.probes if probe.wants(fit, job.plan.folds[fit.fold])]

    def accepts(self, job: Job, fit: Fit, outcome: Outcome) -> bool:
        """Whether an outcome is the one that these instructions would give."""
        same_question = self.output in ("auto", outcome.scale) and self.basis == outcome.basis
        return same_question and all(
            (reading := outcome.of(probe)) is not None and probe.accepts(reading)
            for probe in self.wanting(job, fit)
            if probe.stored
        )

    def to_store(self, outcome: Outcome) -> Outcome:
        passing = {probe.name for probe in self.probes if not probe.stored}
        return replace(outcome, readings={k: own for k, own in outcome.readings.items() if k not in passing})

    def after(self, outcome: Outcome) -> Instructions:
        """The instructions for all fits, once one has had this outcome. Without a change, these very ones."""
        output = outcome.scale if self.output == "auto" else self.output
        probes = tuple(each if (own := outcome.of(each)) is None else each.after(own) for each in self.probes)
        return (
            self
            if (output, probes) == (self.output, self.probes)
            else replace(self, output=output, probes=probes)
        )


@dataclass(eq=False)
class Outcome:
    """What one fit leaves behind, as arrays and facts that a file can hold."""

    scale: str
    basis: str
    # A few outputs, which tell whether two fits gave the same model.
    signature: Floats
    # By activity.
    seconds: dict[str, float]
    readings: dict[str, Any]
    # How many models its model is the mean of.
    members: int = 1

    def of[Reading: Mapping[str, Any]](self, probe: Probe[Reading]) -> Reading | None:
        return cast("Reading | None", self.readings.get(probe.name))

    def write(self, file: IO[bytes]) -> None:
        # Keys hold users' names, so they go into the facts and the arrays are numbered.
        arrays = []

        def numbered(array: Any) -> dict[str, int]:
            arrays.append(array)
            return {_ARRAY: len(arrays) - 1}

        facts = json.dumps(vars(self), default=numbered)
        np.savez(file, *arrays, facts=facts)

    @classmethod
    def read(cls, file: IO[bytes]) -> Outcome:
        with np.load(file) as stored:

            def restored(fields: dict[str, Any]) -> Any:
                return stored[f"arr_{fields[_ARRAY]}"] if _ARRAY in fields else fields

            return cls(**json.loads(stored["facts"].item(), object_hook=restored))

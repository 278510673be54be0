"""What a stability audit measures on its fits: attributions, accuracy, faithfulness and effects."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
import pandas as pd

from stability_audit.data.observations import Observations
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.data.task import SCORES, Quantile, Ranking, Score, Task
from stability_audit.effects.audited import EffectPlan
from stability_audit.errors import InputError
from stability_audit.explainers.base import Attributed
from stability_audit.explainers.shap import Shap
from stability_audit.explainers.trees import many_outputs
from stability_audit.models.estimators import libraries_in
from stability_audit.models.predictor import Predictor
from stability_audit.refits.cohort import storable
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Probe, Trained
from stability_audit.resampling.folds import Fold
from stability_audit.resampling.plan import Fit, Role
from stability_audit.stats.accuracy import accuracy_tables
from stability_audit.stats.evidence import Drops, HeldOut, Tables

_BLACK_BOX_ENGINES = ("sampler", "enumeration")
_ROWS_PER_BLOCK = 50_000
_SUBSETS, _DONORS_PER_SUBSET = 32, 8


class Explained(TypedDict):
    values: Floats
    # Of a twin: a second explanation, with another seed.
    repeats: NotRequired[Floats]
    # Of a half that stands in for its twin. The repeats are then the twin's.
    twins: NotRequired[Floats]
    base_values: Floats
    outputs: Ints
    engine: str
    fallback: str | None
    seconds: float
    model_rows: int


@dataclass(frozen=True)
class Explaining(Probe[Explained]):
    """One explainer's attributions for the fold's subjects."""

    explainer: str
    # Once any fit has needed the sampler all use it, or their noise would not be comparable.
    sampled: bool = False
    # Why it gave up its first engine. Every later fit repeats it, so that a resumed audit still knows.
    fallback: str | None = None
    # Training is known to ignore its seed, so a half's model is also its twin's.
    for_twins: bool = False

    @property
    def name(self) -> str:
        return f"explainer {self.explainer!r}"

    @property
    def note(self) -> str | None:
        way = "the sampler for all fits" if self.sampled else "a slower way on some fits"
        return self.fallback and f"{self.explainer} used {way}: {self.fallback}."

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return len(fold.subjects) > 0 and fit.role != "periods"

    def measure(self, trained: Trained) -> Explained:
        explainer, request = trained.job.explainers[self.explainer], trained.request
        if self.sampled and isinstance(explainer, Shap):
            explainer = replace(explainer, engine="sampler")
        start, rows_before = perf_counter(), _rows_seen(trained.model)
        answer = explainer.explain(request)
        reading = Explained(
            seconds=perf_counter() - start,
            model_rows=_rows_seen(trained.model) - rows_before,
            values=finite(answer, self.explainer).values,
            base_values=answer.base_values,
            outputs=request.outputs,
            engine=answer.engine,
            fallback=answer.fallback or self.fallback,
        )
        fit, plan = trained.fit, trained.job.plan

        def again(twin: Fit, purpose: str) -> Floats:
            reseeded = replace(request, seed=plan.seed_of(twin, purpose))
            return finite(
                answer if answer.deterministic else explainer.explain(reseeded), self.explainer
            ).values

        if fit.role == "twins":
            reading["repeats"] = again(fit, "repeat")
        elif self.for_twins and (twin := plan.twin_of(fit)):
            reading["twins"], reading["repeats"] = again(twin, "explainer"), again(twin, "repeat")
        return reading

    def accepts(self, reading: Explained) -> bool:
        return not self.sampled or reading["engine"] in _BLACK_BOX_ENGINES

    def after(self, reading: Explained) -> Self:
        sampled = self.sampled or reading["engine"] in _BLACK_BOX_ENGINES
        return replace(self, sampled=sampled, fallback=self.fallback or reading["fallback"])

    def tables(self, job: Job, readings: dict[Fit, Explained]) -> Tables:
        """A row of "cost" and a column of "base_values". The median over refits leaves out start-up."""
        refits = {fit: reading for fit, reading in readings.items() if fit.role == "refits"}
        efforts = pd.DataFrame(list(refits.values()), columns=["engine", "seconds", "model_rows"])
        engines, spent = set(efforts.pop("engine")), dict(efforts.items())
        each = efforts.groupby([fit.fold for fit in refits]).median().sum() / len(job.subjects)
        cost = {"engine": " and ".join(sorted(engines)), **{name: spent[name].sum() for name in spent}}
        base_values = job.by_subject({fit: own["base_values"] for fit, own in refits.items()}, "refits")
        return {
            "cost": pd.DataFrame(
                cost | dict(each.add_suffix("_per_explanation")), pd.Index([self.explainer], name="explainer")
            ),
            "base_values": pd.DataFrame({self.explainer: base_values}),
        }


def finite(answer: Attributed, explainer: str) -> Attributed:
    if not np.isfinite(answer.values).all():
        raise InputError(f"Explainer {explainer!r} returned NaN or infinity.")
    return answer


def _rows_seen(model: Predictor) -> int:
    return sum(member.rows_seen for member in model.members or (model,))


class Predicted(TypedDict):
    response: Floats
    # The model reaches its prediction through a link function, as count and cost models do.
    linked: bool
    # What the response is, if it is no mean: a score that only orders rows, or a quantile.
    score: Score | None
    quantile: float | None
    units: str | None
    libraries: list[str]


@dataclass(frozen=True)
class Accuracy(Probe[Predicted]):
    """The whole-part model's response on its fold's held-out rows."""

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return fit.role == "whole" and len(fold.held_out) > 0

    def measure(self, trained: Trained) -> Predicted:
        rows, model = trained.fold.held_out, trained.model
        blocks = np.array_split(rows, len(rows) // _ROWS_PER_BLOCK + 1)
        response = np.concatenate([model.response(trained.job.encoded(block)) for block in blocks])
        units = model.units(trained.job.background)
        return Predicted(
            response=response,
            linked=bool(model.linked),
            score=model.score,
            quantile=model.quantile,
            units=units,
            libraries=libraries_in(model.model),
        )

    def observed(self, job: Job, readings: dict[Fit, Predicted]) -> Observations:
        """All rows, with the task that judges these models."""
        for reading in readings.values():
            if reading["score"]:
                return replace(job.data.observed, task=SCORES[reading["score"]])
            if reading["quantile"] and job.data.task.name == "regression":
                return replace(job.data.observed, task=Quantile(reading["quantile"]))
        linked = any(reading["linked"] for reading in readings.values())
        return job.data.observed.with_link() if linked else job.data.observed

    def tables(self, job: Job, readings: dict[Fit, Predicted]) -> Tables:
        return accuracy_tables(self.held_out(job, readings), job.plan.seed)

    def held_out(self, job: Job, readings: dict[Fit, Predicted]) -> HeldOut:
        data, observed = job.data, self.observed(job, readings)
        folds = [job.plan.folds[fit.fold] for fit in readings]
        rows, sizes = np.concatenate([fold.held_out for fold in folds]), [len(f.held_out) for f in folds]
        by_query = isinstance(observed.task, Ranking) and observed.task.within_groups
        return HeldOut(
            observed[rows],
            np.concatenate([reading["response"] for reading in readings.values()]),
            np.repeat([observed[fold.train].best_constant() for fold in folds], sizes, axis=0),
            np.repeat([fit.fold for fit in readings], sizes),
            None if data.groups is None else data.units[rows],
            None if data.sites is None else pd.Categorical(storable(pd.Index(data.sites.take(rows)))),
            queries=data.units[rows]
            if by_query and data.groups is not None and not data.found_groups
            else None,
        )


class Scored(TypedDict):
    scores: Floats


@dataclass(frozen=True)
class Deciding(Probe[Scored]):
    """The subjects' probabilities or predictions, which a cutoff decides on."""

    roles: tuple[Role, ...]

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return fit.role in self.roles and len(fold.subjects) > 0

    def measure(self, trained: Trained) -> Scored:
        return Scored(scores=trained.job.data.task.scores(trained.model.response(trained.request.rows)))

    def scores(self, job: Job, readings: dict[Fit, Scored], role: Role) -> Floats:
        """(subject, fit of this role)."""
        scores = np.empty((len(job.subjects), job.plan.counts[role]))
        for fit in (fit for fit in readings if fit.role == role):
            scores[job.plan.folds[fit.fold].subjects, fit.number] = readings[fit]["scores"]
        return scores


class Fallen(TypedDict):
    falls: Floats


@dataclass(frozen=True)
class Faithfulness(Probe[Fallen]):
    """(subject, subset): the fall in the whole-part model's output as a subset takes background values."""

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return fit.role == "whole" and len(fold.subjects) > 0

    def measure(self, trained: Trained) -> Fallen:
        request, subsets = trained.request, self._subsets(trained.job)
        rows, model = request.rows, request.model
        rng = np.random.default_rng(request.seed)
        donors = np.resize(rng.permutation(len(request.background)), (len(subsets), _DONORS_PER_SUBSET))
        replaced = np.empty((len(rows), len(subsets)))
        for i, subset in enumerate(subsets):
            mixed = np.where(subset, request.background[donors[i]], rows[:, None])
            outputs = many_outputs(request, mixed.reshape(-1, rows.shape[1]))
            replaced[:, i] = request.own(outputs.reshape(len(rows), _DONORS_PER_SUBSET, -1)).mean(axis=1)
        return Fallen(falls=request.own(model(rows))[:, None] - replaced)

    def drops(self, job: Job, readings: dict[Fit, Fallen]) -> Drops:
        falls = job.by_subject({fit: reading["falls"] for fit, reading in readings.items()}, "whole")
        return Drops(self._subsets(job), falls)

    def _subsets(self, job: Job) -> Bools:
        return job.rng("probes").random((_SUBSETS, len(job.schema))) < 0.5


class Measured(TypedDict):
    numbers: dict[str, Any]
    ranking: str


@dataclass(frozen=True)
class EffectCurves(Probe[Measured]):
    """The effects of a refit. `ranking` identifies the order of features that they were planned by."""

    plan: EffectPlan
    task: Task
    ranking: str

    activity = "effects"

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return fit.role == "refits" and len(fold.subjects) > 0 and self.plan.wants(fit.number)

    def measure(self, trained: Trained) -> Measured:
        job, fit, fold = trained.job, trained.fit, trained.fold
        unseen = (
            fold.held_out if len(fold.held_out) else np.setdiff1d(fold.train, job.plan.training_rows(fit))
        )
        rows = job.some_of(unseen, self.plan.held_out_rows, fit.fold, "effects")
        observed = replace(job.data.observed[rows], task=self.task)
        numbers = self.plan.measure(
            trained.model, fold=fit.fold, refit=fit.number, rows=job.encoded(rows), observed=observed
        )
        return Measured(numbers=numbers, ranking=self.ranking)

    def accepts(self, reading: Measured) -> bool:
        return reading["ranking"] == self.ranking

    def tables(self, job: Job, readings: dict[Fit, Measured]) -> Tables:
        return self.plan.summarise(reading["numbers"] for reading in readings.values())

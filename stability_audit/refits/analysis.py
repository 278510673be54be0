"""From what was measured on the fits to an audit's result."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from operator import call
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Ints
from stability_audit.explainers.base import CAVEATS
from stability_audit.models.pipeline import members_of
from stability_audit.options import REFITS
from stability_audit.processes import Died
from stability_audit.refits.auditing import Measurements, twins_are_equal
from stability_audit.refits.base_errors import base_errors
from stability_audit.refits.cohort import storable
from stability_audit.refits.crew import Crew, Work, idle_workers
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Outcomes
from stability_audit.refits.probes import Accuracy, Deciding, EffectCurves, Explaining, Faithfulness
from stability_audit.refits.setup import Setup
from stability_audit.refits.shaken import shaken_tables
from stability_audit.refits.workers import core_count
from stability_audit.resampling.plan import Fit
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.record import Record
from stability_audit.stats.accuracy import judged
from stability_audit.stats.assessment import assess, summaries_alone
from stability_audit.stats.clusters import cluster_tables
from stability_audit.stats.clusters.tables import MOST_CLUSTERED
from stability_audit.stats.description import describe
from stability_audit.stats.evidence import Cohort, Evidence, HeldOut, Tables
from stability_audit.stats.reasons.figures import Shown
from stability_audit.stats.similarity import refit_means
from stability_audit.verdict import judge

_STOPPED = "The verdict was settled after {} refits. More would sharpen the figures on subjects and features."
_REVERSED = (
    "Rows with a higher output lasted longer, but the output is taken for a risk. If the training function "
    "predicts a time or a chance of survival, have it return the negative."
)
# Clustering this many pairs of subjects takes about as long as a worker takes to load.
_PAIRS_WORTH_A_WORKER = 500_000
_LOST = {
    "quarters": "The model failed on a quarter of the training rows, so replicability has a wider interval.",
    "periods": "The model failed on half of a period's rows, so that period is left out of the drift.",
}


def analyse(setup: Setup, measured: Measurements) -> AuditResult:
    setup = setup.with_plan(measured.plan)
    start, job, evidence, outcomes = perf_counter(), setup.job, measured.evidence, measured.outcomes
    cohort = _cohort(setup, measured.instructions.outputs, outcomes)
    drops = Faithfulness().drops(job, Faithfulness().readings(outcomes))
    tables = setup.tables | assess(evidence, cohort, drops, job.plan.seed, _shown(setup, measured))
    if job.shipped and (audited := outcomes[Fit(0, "whole")].members) > 1:
        tables["summary"]["shipped_members"] = min(len(members_of(job.shipped[0])) / audited, 1)
    tables |= shaken_tables(setup, measured, cohort, tables)
    tables |= describe(evidence, cohort, setup.feature_sets, job.plan.seed)
    effects: Tables = {}
    explainers = []
    for probe in measured.instructions.probes:
        own = probe.tables(job, probe.readings(outcomes))
        if isinstance(probe, Explaining):
            explainers.append(own)
        else:
            (effects if isinstance(probe, EffectCurves) else tables).update(own)
    tables["cost"] = pd.concat([own["cost"] for own in explainers])
    tables["base_values"] = pd.concat([own["base_values"] for own in explainers], axis=1).set_axis(
        cohort.subjects
    )
    tables["base_errors"] = base_errors(measured)
    if setup.background.positions is not None:
        tables["background_ids"] = pd.DataFrame({"id": storable(setup.background.ids)})
    record, local = _record(setup, measured, tables["cost"]["engine"]), _local_tables(setup, cohort)
    if record.task == "survival" and tables["accuracy"].loc["skill", "high"] < 0:
        record.notes.append(_REVERSED)
    record.seconds["statistics"] = perf_counter() - start
    return AuditResult(record, judge(tables, setup.policy), cohort, evidence, tables, effects, local=local)


def analyse_in_full(setup: Setup, measured: Measurements, then: Callable[[AuditResult], None]) -> AuditResult:
    """With its clusters. Workers find those, while this process does the rest."""
    planned, results = setup.with_plan(measured.plan), []
    cohort = _cohort(planned, measured.instructions.outputs, measured.outcomes)

    def the_rest() -> None:
        results.append(analyse(setup, measured))
        then(results[0])

    # The means are all that is clustered, and far less to send.
    calls = {
        partial(
            cluster_tables, Evidence(refit_means(own.refits)[:, None]), cohort, planned.job.plan.seed
        ): name
        for name, own in measured.evidence.items()
    }
    pays = len(calls) * min(len(cohort.subjects), MOST_CLUSTERED) ** 2 >= _PAIRS_WORTH_A_WORKER
    size = min(core_count(setup.options), 1 + len(calls), 1 + (len(calls) if pays else idle_workers()))
    found: dict[partial[Tables], Tables] = {}
    work: Work[partial[Tables]] = Work(call, call)
    # Clusters that cost a worker are found here, on first use.
    with closing(Crew(size, _load_clustering, helping=True)) as crew, suppress(Died):
        crew.hire()
        found = dict(crew.do(calls, work, the_rest))
    results[0].cluster_tables = {name: found[each] for each, name in calls.items() if each in found}
    return results[0]


def _load_clustering() -> None:
    import_module("kmedoids")


def glance(setup: Setup, measured: Measurements, held_out: HeldOut) -> Tables:
    """Only the tables that the checks of the explainer that will ship rest on, without the costly tests."""
    setup = setup.with_plan(measured.plan)
    job, outcomes, name = setup.job, measured.outcomes, setup.policy.shipping(setup.job.explainers)
    own = summaries_alone(
        measured.evidence[name],
        _cohort(setup, measured.instructions.outputs, outcomes),
        Faithfulness().drops(job, Faithfulness().readings(outcomes)),
        job.plan.seed,
        _shown(setup, measured),
        with_reasons=bool(setup.coder or setup.policy.min_top_reason_survival),
    )
    strata = pd.concat({name: own["strata"]}, names=["explainer"])
    return {"summary": own["summary"].set_axis([name]), "strata": strata, "accuracy": judged(held_out)[1]}


def _shown(setup: Setup, measured: Measurements) -> Shown | None:
    job, coder = setup.job, setup.coder
    for probe in measured.instructions.probes:
        if coder and isinstance(probe, Deciding):
            whole, halves = (
                probe.scores(job, probe.readings(measured.outcomes), role) for role in probe.roles
            )
            return Shown(coder, whole[:, 0], halves[:, job.plan.pairs.ravel()])
    return None if coder is None else Shown(coder)


def _cohort(setup: Setup, outputs: Ints | None, outcomes: Outcomes) -> Cohort:
    job, subjects, by = setup.job, setup.subjects, setup.by
    data, rows = job.data, subjects.positions
    ids = storable(subjects.ids).rename("subject")
    folds = np.zeros(len(ids), dtype=np.int64)
    for number, fold in enumerate(job.plan.folds):
        folds[fold.subjects] = number
    design = pd.DataFrame({"fold": folds}, ids)
    for name, column in [("group", data.groups), ("given_group", data.given_groups), ("site", data.sites)]:
        if (own := subjects.part_of(column)) is not None:
            design[name] = storable(pd.Index(own)).to_numpy()
    if data.task.multiclass:
        design["class"] = data.task.classes[outputs].to_numpy()
    return Cohort(
        ids,
        storable(job.schema.names).rename("feature"),
        design,
        None if by is None else (by if rows is None else by.take(rows)).set_axis(ids),
        None if rows is None else _targets(data, rows),
        setup.sample,
        job.schema.categorical,
        _seed_varied(job, outcomes),
        len(data),
        setup.summing,
    )


def _targets(data: Dataset, rows: Ints) -> NDArray[Any]:
    if data.task.multiclass:
        return data.y.take(rows).to_numpy(object)
    return data.task.covariate(data.observed.per_unit)[rows]


def _seed_varied(job: Job, outcomes: Outcomes) -> bool:
    if job.recipe.held_seed is not None:
        return False
    return job.recipe.takes_seed or not twins_are_equal(job.plan, outcomes)


def _local_tables(setup: Setup, cohort: Cohort) -> Tables:
    """The rows of the user's data that the audit keeps, in its local form only."""
    job, names = setup.job, cohort.features.rename(None)
    rows = {
        "inputs": (job.subjects, cohort.subjects),
        "background": (job.background, storable(setup.background.ids)),
    }
    tables = {
        name: job.schema.frame(each).set_axis(ids).set_axis(names, axis=1)
        for name, (each, ids) in rows.items()
    }
    means = pd.DataFrame(setup.sample).mean().mask(job.schema.categorical)
    tables["means"] = pd.DataFrame([means.to_numpy()], columns=names)
    if setup.subjects.positions is not None:
        tables["target"] = (
            job.data.y.take(setup.subjects.positions).set_axis(cohort.subjects).to_frame("target")
        )
    return tables


def _grouped_by(data: Dataset) -> str | None:
    name = None if data.groups is None else data.groups.name
    return None if name in (None, "groups=") else str(name)


def _design(job: Job) -> dict[str, int]:
    data = job.data
    levels = {"found_groups" if data.found_groups else "groups": data.groups, "sites": data.sites}
    columns = {"time": data.time, "weights": data.weights, "exposure": data.exposure}
    return {
        "background": len(job.background),
        "tested_folds": sum(len(fold.held_out) > 0 for fold in job.plan.folds),
        **{name: int(column.nunique()) for name, column in levels.items() if column is not None},
        **{name: len(column) for name, column in columns.items() if column is not None},
        **({"events": int((data.target > 0).sum())} if data.task.name == "survival" else {}),
    }


def _beyond_cutoff(setup: Setup) -> dict[str, int]:
    """A baseline's subjects stay, on whichever side they now are."""
    chosen = setup.coder and setup.coder.rule.cutoff is not None and setup.options["baseline"] is None
    return {"beyond_cutoff": len(setup.subjects.ids)} if chosen else {}


def _record(setup: Setup, measured: Measurements, engines: pd.Series) -> Record:
    job, data = setup.job, setup.job.data
    seconds = Counter(dict.fromkeys(("training", "explaining", "effects"), 0))
    for outcome in measured.outcomes.values():
        seconds.update(outcome.seconds)
    fallbacks = [probe.note for probe in measured.instructions.probes if isinstance(probe, Explaining)]
    caveats = [f"{name}: {CAVEATS[engine]}" for name, engine in engines.items() if engine in CAVEATS]
    predicted = Accuracy().readings(measured.outcomes).values()
    lost = {fit.role for fit, outcome in measured.outcomes.items() if not outcome.readings}
    return Record(
        subjects=len(job.subjects),
        features=len(job.schema),
        refits=int(job.plan.refits),
        seed=int(job.plan.seed),
        settings=setup.settings | {"by": [] if setup.by is None else list(setup.by)},
        digests=data.digests(),
        new_subjects=setup.subjects.positions is None,
        follows_ids=setup.follows_ids,
        subjects_digest=setup.subjects_digest,
        model=job.recipe.name,
        model_settings=job.recipe.settings(),
        libraries=sorted({name for own in predicted for name in own["libraries"]}),
        task=data.task.name,
        target=None if data.y.name is None else str(data.y.name),
        grouped_by=_grouped_by(data),
        classes=[str(label) for label in data.task.classes] or None,
        output=measured.instructions.output,
        units=next((own["units"] for own in predicted), None),
        rows=len(data),
        folds=len(job.plan.folds),
        fits=sum(fit.role != "twins" or bool(own.readings) for fit, own in measured.outcomes.items()),
        design=_design(job) | _beyond_cutoff(setup),
        seconds=dict(seconds),
        notes=[
            *setup.notes,
            *[_STOPPED.format(job.plan.refits)]
            * (setup.options["refits"] == "auto" and job.plan.refits < REFITS),
            *filter(None, fallbacks),
            *caveats,
            *(_LOST[role] for role in sorted(lost & _LOST.keys())),
        ],
    )

"""The fits of a stability audit: the whole-part fits first, since they settle the question for the rest."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from stability_audit.data.dataset import digest
from stability_audit.refits.attributions import AttributionStore
from stability_audit.refits.drift import Drift
from stability_audit.refits.probe import Instructions, Outcome, Outcomes, Probe
from stability_audit.refits.probes import Accuracy, Deciding, EffectCurves, Explaining, Faithfulness
from stability_audit.refits.runner import Runner
from stability_audit.refits.setup import Setup
from stability_audit.refits.shaking import shaking_probes
from stability_audit.resampling.plan import Fit, Plan
from stability_audit.stats.evidence import Evidence

# The refits after which refits="auto" asks whether it has enough.
_LOOKS = (8, 16)
type Enough = Callable[[Setup, Measurements], bool]


@dataclass(frozen=True, eq=False)
class Measurements:
    """`outcomes` are in the order of the plan, and `evidence` has their attributions."""

    plan: Plan
    instructions: Instructions
    outcomes: Outcomes
    evidence: dict[str, Evidence]


def first_instructions(setup: Setup, further: tuple[Probe[Any], ...] = ()) -> Instructions:
    probes: list[Probe[Any]] = [Accuracy(), *map(Explaining, setup.job.explainers), Faithfulness()]
    if setup.coder and setup.coder.rule.cutoff is not None:
        probes.append(Deciding(("whole", setup.job.plan.paired_role)))
    if setup.job.plan.periods.fits:
        probes.append(Drift(setup.policy.shipping(setup.job.explainers)))
    return Instructions(setup.options["output"], setup.outputs, (*probes, *shaking_probes(setup), *further))


def measure(
    setup: Setup, runner: Runner, further: tuple[Probe[Any], ...] = (), enough: Enough | None = None
) -> Measurements:
    """All fits of the plan, unless those with fewer refits are found to be `enough`."""
    instructions = first_instructions(setup, further)
    if setup.options["resume"] and not setup.options["trust_resume"]:
        runner.confirm_repeatable(first_instructions(setup))
    store = AttributionStore(setup.job, setup.options)
    while True:
        try:
            attempt = _Attempt(setup, runner, store, instructions)
            return attempt.until(enough) if enough else attempt.of(setup.job.plan)
        except _StartAgain as again:
            instructions = again.instructions


def twins_are_equal(plan: Plan, outcomes: Outcomes) -> bool:
    twins = (fit for fit in outcomes if fit.role == "twins")
    return all(
        np.array_equal(outcomes[fit].signature, outcomes[plan.half_of(fit)].signature) for fit in twins
    )


@dataclass
class _StartAgain(Exception):
    """A fit has shown that earlier ones must be done another way."""

    instructions: Instructions


class _Attempt:
    """Makes the whole-part fits at once, and the others as they are asked for."""

    def __init__(self, setup: Setup, runner: Runner, store: AttributionStore, agreed: Instructions) -> None:
        self._setup, self._runner, self._store = setup, runner, store
        wholes = [fit for fit in setup.job.plan.fits if fit.role == "whole"]
        self._wholes = dict(sorted(runner.run(wholes, agreed)))
        self._agree_on(reduce(Instructions.after, self._wholes.values(), agreed))
        self._settled = _settled(setup, self._agreed, self._wholes)
        self._outcomes = {fit: store.taken_from(fit, outcome) for fit, outcome in self._wholes.items()}

    def of(self, plan: Plan) -> Measurements:
        self._run(plan.fits)
        outcomes = {fit: self._outcomes[fit] for fit in plan.fits}
        return Measurements(plan, self._settled, outcomes, self._store.evidence(plan))

    def until(self, enough: Enough) -> Measurements:
        whole = self._setup.job.plan
        self._run(replace(whole, refits=2).fits)
        if seedless := twins_are_equal(whole, self._outcomes):
            self._settled = _for_twins(self._settled)
        for plan in (*(replace(whole, refits=refits) for refits in _LOOKS), whole):
            if seedless:  # the halves then bring their twins' attributions
                self._run([fit for fit in plan.fits if fit.role != "twins"])
            measured = self.of(plan)
            if plan is whole or enough(self._setup, measured):
                break
        return measured

    def _run(self, fits: list[Fit]) -> None:
        missing = [fit for fit in fits if fit not in self._outcomes]
        with closing(self._runner.run(missing, self._settled)) as finished:
            for fit, outcome in finished:
                # The user's own model is explained in whatever way it allows.
                if fit.role != "shipped" and (amended := self._agreed.after(outcome)) is not self._agreed:
                    self._agree_on(amended)
                    self._settled = self._settled.after(outcome)
                twin = self._setup.job.plan.twin_of(fit)
                if twin and any("twins" in reading for reading in outcome.readings.values()):
                    self._outcomes.setdefault(twin, replace(outcome, seconds={}, readings={}))
                self._outcomes[fit] = self._store.taken_from(fit, outcome)

    def _agree_on(self, agreed: Instructions) -> None:
        if not all(agreed.accepts(self._setup.job, fit, outcome) for fit, outcome in self._wholes.items()):
            raise _StartAgain(agreed)
        self._agreed = agreed


def _for_twins(instructions: Instructions) -> Instructions:
    probes = (
        replace(each, for_twins=True) if isinstance(each, Explaining) else each
        for each in instructions.probes
    )
    return replace(instructions, probes=tuple(probes))


def _settled(setup: Setup, agreed: Instructions, wholes: dict[Fit, Outcome]) -> Instructions:
    """With each subject's output fixed, and effects for the features that the whole-part fits lean on."""
    job = setup.job
    explained = Explaining(next(iter(job.explainers))).readings(wholes)
    outputs = job.by_subject({fit: own["outputs"] for fit, own in explained.items()}, "whole").astype(
        np.int64
    )
    importance = np.sum([np.abs(own["values"]).sum(axis=0) for own in explained.values()], axis=0) / len(
        outputs
    )
    probes = agreed.probes
    if effects := setup.effect_plan(importance):
        task = Accuracy().observed(job, Accuracy().readings(wholes)).task
        probes += (EffectCurves(effects, task, digest(np.argsort(importance, kind="stable"))),)
    return replace(agreed, outputs=outputs, probes=probes)

"""Gives a candidate some of an audit's fits, on the original's subjects, background and splits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stability_audit.models.autologging import autolog_paused
from stability_audit.options import Options
from stability_audit.refits.auditing import Measurements, measure
from stability_audit.refits.checkpoint import claimed
from stability_audit.refits.planning import coders
from stability_audit.refits.probe import Instructions, Outcomes, Probe
from stability_audit.refits.probes import Accuracy
from stability_audit.refits.runner import running
from stability_audit.refits.setup import Setup
from stability_audit.remedy.candidates import Candidate
from stability_audit.resampling.plan import Fit, Plan, Role
from stability_audit.stats.evidence import HeldOut
from stability_audit.stats.reasons.codes import ReasonCodes


@dataclass(frozen=True)
class Round:
    """The pairs of halves and the control fits. Each round's fits include those of the one before."""

    pairs: int
    controls: tuple[Role, ...] = ()

    def plan(self, whole: Plan) -> Plan:
        refits = 2 * min(self.pairs, len(whole.pairs))
        return replace(whole, scheme="halves", refits=refits, shipped=0, controls=self.controls)


ROUNDS = (Round(2), Round(5, ("quarters",)))


def for_candidate(setup: Setup, candidate: Candidate, plan: Plan) -> Setup:
    """The setup of the candidate's audit, for the explainer that will ship alone."""
    job, options = setup.job, setup.options | candidate.options
    name = setup.policy.shipping(job.explainers)
    explainer = job.explainers[name]
    if (factor := candidate.options.get("sample_factor", 1) / setup.options["sample_factor"]) != 1:
        explainer = explainer.with_more_samples(factor)
    recipe = replace(job.recipe, model=candidate.model)
    job = replace(job, plan=plan, recipe=recipe, explainers={name: explainer}, shipped=())
    return with_sums(replace(setup, job=job, options=options, effects=None), candidate)  # type: ignore[arg-type]


def with_sums(setup: Setup, candidate: Candidate) -> Setup:
    rule = ReasonCodes.of(setup.options["reason_codes"])
    coder, summing = coders(rule, candidate.options.get("summed"), setup.job.schema.names)
    return replace(setup, coder=coder, summing=summing)


def titled(setup: Setup, title: str) -> Setup:
    return replace(setup, job=replace(setup.job, title=title))


def measured(setup: Setup, folder: Path, *, first: bool) -> Measurements:
    """The fits of the setup's plan. Those in the folder, from an earlier round or search, are reused."""
    afresh = first and setup.options["overwrite"]
    options: Options = setup.options | {"out": folder, "overwrite": afresh, "resume": not afresh}
    # Only fits from an earlier search may have been made by other code.
    checked = replace(setup, options=options | {"resume": first and not afresh})
    # The folder's name holds the fingerprint.
    with (
        claimed(setup.job, options, dict) as checkpoint,
        autolog_paused(),
        running(setup.job, options, checkpoint) as runner,
    ):
        return measure(checked, runner)


def run_fits(model: Any, setup: Setup, fits: list[Fit], probe: Probe[Any]) -> Outcomes:
    """Train `model` for `fits` of the setup's plan and apply only `probe`, without a checkpoint."""
    job = replace(setup.job, recipe=replace(setup.job.recipe, model=model), shipped=())
    instructions = Instructions(setup.options["output"], None, (probe,))
    with autolog_paused(), running(job, setup.options | {"progress": False}, None) as runner:
        return dict(sorted(runner.run(fits, instructions)))


def held_out_by(model: Any, setup: Setup) -> HeldOut:
    """What another model predicts for an audit's held-out rows."""
    wholes = [fit for fit in setup.job.plan.fits if fit.role == "whole"]
    return Accuracy().held_out(setup.job, Accuracy().readings(run_fits(model, setup, wholes, Accuracy())))

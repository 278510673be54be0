"""refits="auto": whether more refits could still change the verdict."""

from pathlib import Path

from stability_audit.refits.analysis import glance
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probes import Accuracy
from stability_audit.refits.setup import Setup
from stability_audit.result.folder import refits_in
from stability_audit.result.ownership import holds_audit
from stability_audit.stats.shaking.measures import INPUT_GATES
from stability_audit.verdict.checks import checks_of, overall


def is_settled(setup: Setup, measured: Measurements) -> bool:
    """Whether the verdict would be the same with the best and the worst luck in all further refits."""
    out = setup.options["resume"] and setup.options["out"]
    if out and holds_audit(Path(out)) and measured.plan.refits < refits_in(Path(out)):
        return False  # resuming never makes a finished audit rougher
    held_out = Accuracy().held_out(setup.job, Accuracy().readings(measured.outcomes))
    tables = setup.tables | glance(setup, measured, held_out)
    checks = checks_of(tables, setup.policy.shipping(setup.job.explainers), setup.policy)
    # Noise in the inputs is tried on the whole-part models, so it is as it will be.
    possible = [check.possible for check in checks if check.gate not in INPUT_GATES]
    return len({overall(statuses) for statuses in zip(*possible, strict=True)}) <= 1

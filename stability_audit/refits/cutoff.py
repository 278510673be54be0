"""Finds who lies beyond a cutoff, since only they are shown reasons. That takes one fit of each fold."""

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.errors import InputError
from stability_audit.refits.probe import Instructions
from stability_audit.refits.probes import Accuracy, Deciding
from stability_audit.refits.rows import Rows
from stability_audit.refits.runner import running
from stability_audit.refits.setup import Setup
from stability_audit.resampling import folds
from stability_audit.stats.reasons.codes import ReasonCodes

# "Just on the good side" is at most this share of the rows on that side.
_NEAR = 0.2
_FEWEST_NEAR = 10


def beyond_the_cutoff(setup: Setup, rule: ReasonCodes) -> tuple[Rows, Rows]:
    """The subjects and the background. A baseline's stay, unless only this audit refers to the cutoff."""
    job, options, deciding = setup.job, setup.options, Deciding(("whole",))
    with running(job, options | {"progress": False}, None) as runner:
        wholes = [fit for fit in job.plan.fits if fit.role == "whole"]
        outcomes = dict(runner.run(wholes, Instructions(options["output"], None, (Accuracy(), deciding))))
    scores = np.full(len(job.data), np.nan)
    for fit, reading in Accuracy().readings(outcomes).items():
        scores[job.plan.folds[fit.fold].held_out] = job.data.task.scores(reading["response"])
    theirs = deciding.scores(job, deciding.readings(outcomes), "whole")[:, 0]

    subjects, background = setup.subjects, setup.background
    if (earlier := options["baseline"]) is not None:
        _require_any(rule, theirs)
        if (earlier.record.settings.get("reason_codes") or {}).get("reference") == "cutoff":
            return subjects, background
    elif setup.subjects.positions is None:
        _require_any(rule, theirs)
        subjects = subjects.take(np.flatnonzero(rule.beyond(theirs)))
    else:
        _require_any(rule, scores)
        splits = [(fold.part, fold.held_out[rule.beyond(scores[fold.held_out])]) for fold in job.plan.folds]
        every_fold = folds.folds_differ(job.data, options["cv"])
        rows = folds.choose_subjects(splits, options["subjects"], options["seed"], every_fold=every_fold)
        subjects = Rows.of(job.data, rows)
    if rule.reference == "cutoff":
        background = Rows.of(job.data, _near(rule, scores, options["background"]))
    return subjects, background


def _require_any(rule: ReasonCodes, scores: Floats) -> None:
    if not rule.beyond(scores).any():
        side = "at or below" if rule.direction == "down" else "at or above"
        raise InputError(
            f"Nobody is {side} the cutoff of {rule.cutoff:g}: the model gives {np.nanmin(scores):.3g} to "
            f"{np.nanmax(scores):.3g}. Check the cutoff, its direction, and for a classifier positive=."
        )


def _near(rule: ReasonCodes, scores: Floats, count: int) -> Ints:
    good = np.flatnonzero(rule.distance(scores) < 0)
    if not len(good):
        raise InputError(
            f"Everybody is beyond the cutoff of {rule.cutoff:g}, so reference='cutoff' has no rows."
        )
    count = min(count, max(int(_NEAR * len(good)), _FEWEST_NEAR))
    return np.sort(good[np.argsort(-rule.distance(scores[good]), kind="stable")[:count]])

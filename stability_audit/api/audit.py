"""The main job: check, plan, run, analyse, record."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, Self, Unpack, cast, overload

from stability_audit import report
from stability_audit.api import recording
from stability_audit.api.saved import opened, tracking_of
from stability_audit.data.forms import form_of
from stability_audit.data.schema import Table
from stability_audit.errors import AuditWarning
from stability_audit.models.autologging import autolog_paused
from stability_audit.options import Options, checked, spell_out
from stability_audit.refits import resources
from stability_audit.refits.analysis import analyse, analyse_in_full
from stability_audit.refits.auditing import Measurements, first_instructions, measure
from stability_audit.refits.checkpoint import claimed, require_claimable
from stability_audit.refits.cutoff import beyond_the_cutoff
from stability_audit.refits.planning import plan
from stability_audit.refits.probe import Probe
from stability_audit.refits.resources import Estimate
from stability_audit.refits.runner import running
from stability_audit.refits.setup import Setup
from stability_audit.refits.stopping import is_settled
from stability_audit.result.audit_result import AuditResult
from stability_audit.tracking import Loaded, Tracking


@overload
def audit(
    model: Any, X: Table, y: Any, *, dry_run: Literal[False] = False, **options: Unpack[Options]
) -> AuditResult: ...
@overload
def audit(
    model: Any, X: Table, y: Any, *, dry_run: Literal[True], **options: Unpack[Options]
) -> Estimate: ...
def audit(
    model: Any, X: Table, y: Any, *, dry_run: bool = False, **options: Unpack[Options]
) -> AuditResult | Estimate:
    """Retrain a model many times, explain the same held-out rows each time, and judge how stable that is.

    The held-out rows that are explained are the subjects, and each retrained model is a refit.
    docs/method/fits.md says which models are trained.

    `y`, `groups`, `sites`, `sample_weight`, `exposure`, `event` and `time` each take a vector or the name of
    a column of X. A column that is named this way is not used as a feature.

    Args:
        model: What to retrain. This is an estimator or Pipeline, a function `train(X, y)` that returns a
            fitted model (docs/reference/training.md), an MLflow model URI, or one of the presets "linear",
            "forest", "boosting" and "mlp" (docs/reference/models.md).
        X: The features. A DataFrame's index gives the subjects' ids. An array's features are named x0, x1 and
            so on. Polars tables and sparse matrices work too.
        y: The target.
        dry_run: Train one trial model, and return an `Estimate` of the audit's time and memory.

    Returns:
        An `AuditResult`.

    Raises:
        InputError: The data or an option cannot be used. This is checked before any training.
        FitError: A model could not be trained or explained.

    Examples:
        >>> from sklearn.linear_model import Ridge
        >>> audited = sa.audit(Ridge(), X, y, explainers="shap", subjects=100, track=False, n_jobs=1)
        >>> audited.summary[["status", "replicability"]].round(2)
                         status  replicability
        explainer
        shap       inconclusive           0.55
    """
    planned = Planned.of(model, X, y, options)
    if dry_run:
        with autolog_paused():
            return resources.estimate(
                planned.setup.job, planned.setup.options, first_instructions(planned.setup)
            )
    return planned.run()[0]


spell_out(audit)


@dataclass(frozen=True, eq=False)
class Planned:
    """An audit that has been checked and planned."""

    setup: Setup
    tracking: Tracking | None
    recipe: Loaded
    fitted: Loaded
    start: float

    @classmethod
    def of(cls, model: Any, X: Table, y: Any, options: Options) -> Self:
        start, form = perf_counter(), form_of(X)
        tables = {
            name: form.held(each) for name, each in options.items() if name in ("subjects", "background")
        }
        options = checked(cast(Options, {**options, **tables}))
        tracking = tracking_of(options["track"])
        recipe = recording.fetched(model, tracking, to_retrain=True)
        fitted = recording.fetched(options["fitted"], tracking, to_retrain=False)
        model, options["fitted"] = recipe.model, fitted.model
        if options["baseline"] is not None:
            options["baseline"] = opened(options["baseline"], tracking)

        setup = plan(model, X, y, options)
        options["n_jobs"] = resources.affordable_jobs(setup.job, options)
        resources.require_room(setup.job, options)
        for note in setup.notes:
            warnings.warn(note, AuditWarning, stacklevel=3)
        if setup.coder and setup.coder.rule.cutoff is not None:
            require_claimable(options)
            with autolog_paused():
                setup = plan(model, X, y, options, beyond_the_cutoff(setup, setup.coder.rule))
        return cls(setup, tracking, recipe, fitted, start)

    def run(self, *further: Probe[Any]) -> tuple[AuditResult, Measurements]:
        """The result, and the measurements behind it, with those of any further probes."""
        with self.run_locked(*further) as (result, measured):
            pass
        recording.log_or_keep(result, self.tracking)
        return result, measured

    @contextmanager
    def run_locked(self, *further: Probe[Any]) -> Iterator[tuple[AuditResult, Measurements]]:
        """Run and save the audit without logging it, and hold the lock on `out` until the block ends."""
        setup, options = self.setup, self.setup.options
        with claimed(setup.job, options, setup.fingerprint) as checkpoint:
            with autolog_paused(), running(setup.job, options, checkpoint) as runner:
                measured = measure(
                    setup, runner, further, is_settled if options["refits"] == "auto" else None
                )
            recording.prepare(self.tracking)  # on a core that the fits have left
            if options["out"] is not None or (self.tracking and not self.tracking.read_only):
                result = analyse_in_full(setup, measured, report.draw_ahead)
            else:
                result = analyse(setup, measured)
            recording.note_origin(result.record, self.recipe, self.fitted)
            result.record.seconds["total"] = perf_counter() - self.start
            if options["resume"] and options["out"] is not None:
                recording.keep_creation_time(result.record, Path(options["out"]))
            recording.save_to(result, options["out"])
            yield result, measured

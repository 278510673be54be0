"""Gets the models to ship, of all rows and of disjoint halves. The audit's own serve where they can."""

import io
import pickle
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np

from stability_audit.data.schema import Schema
from stability_audit.errors import InputError
from stability_audit.models.autologging import autolog_paused
from stability_audit.models.predictor import Predictor
from stability_audit.pickling import CodePickler
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probe import Instructions, Probe, Trained
from stability_audit.refits.runner import running
from stability_audit.refits.setup import Setup
from stability_audit.resampling.folds import Fold, folds_differ
from stability_audit.resampling.parts import Part
from stability_audit.resampling.plan import Fit, Plan
from stability_audit.shipping.forgetting import without_outcomes
from stability_audit.stats.reasons.lists import MOST_PAIRS

# The halves of a training part with this share of the rows can speak for those of all rows.
_MOST_ROWS = 0.75
_TRIAL_ROWS = 32


class Kept(TypedDict):
    model: bytes


@dataclass(frozen=True)
class Keeping(Probe[Kept]):
    """The models themselves. A saved audit holds no pickles, so they are never stored."""

    fits: tuple[Fit, ...]

    activity = "training"
    stored = False

    def wants(self, fit: Fit, fold: Fold) -> bool:
        return fit in self.fits

    def measure(self, trained: Trained) -> Kept:
        job = trained.job
        rows = job.schema.encode(job.data.rows(job.plan.training_rows(trained.fit)[:_TRIAL_ROWS]))
        # Without the schema, which all models share.
        pickler = CodePickler(file := io.BytesIO())
        pickler.persistent_id = lambda part: "schema" if part is job.schema else None
        try:
            pickler.dump(replace(without_outcomes(trained.model, rows)))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise InputError(f"The model cannot be saved ({error}), so it cannot be shipped.") from error
        return Kept(model=file.getvalue())


@dataclass(frozen=True)
class Selection:
    """The fits to ship. Their plan is the audit's, with one more fold that trains on all rows."""

    setup: Setup
    plan: Plan
    whole: Fit
    halves: tuple[Fit, ...]

    @classmethod
    def of(cls, setup: Setup) -> Self:
        plan, rows = setup.job.plan, np.arange(len(setup.job.data))
        plan = replace(
            plan, folds=[*plan.folds, Fold(Part.of(rows, len(rows)), rows[:0], rows[:0])], _pools={}
        )

        def first_fold_with(share: float) -> int:
            audited = (n for n, fold in enumerate(plan.folds) if len(fold.subjects))
            return next(
                (n for n in audited if len(plan.folds[n].part) >= share * len(rows)), len(plan.folds) - 1
            )

        # Halves that lack a site or a period know nothing of the noise there.
        fold = first_fold_with(1 if folds_differ(plan.data, setup.options["cv"]) else _MOST_ROWS)
        halves = tuple(Fit(fold, plan.paired_role, n) for n in plan.pairs[:MOST_PAIRS].ravel().tolist())
        return cls(setup, plan, Fit(first_fold_with(1), "shipped" if plan.shipped else "whole"), halves)

    @property
    def fits(self) -> tuple[Fit, ...]:
        return self.whole, *self.halves

    @property
    def doublings(self) -> float:
        """From the rows of a half to all rows."""
        return float(np.log2(2 * len(self.plan.data) / len(self.plan.folds[self.halves[0].fold].part)))

    def models(self, measured: Measurements) -> list[bytes]:
        """One for each fit, to be `restored`. Those that the audit did not leave are trained now."""
        kept, job = Keeping(self.fits).readings(measured.outcomes), replace(self.setup.job, plan=self.plan)
        if missing := tuple(fit for fit in self.fits if fit not in kept):
            instructions = Instructions(measured.instructions.output, None, (Keeping(missing),))
            alone: Any = {"n_jobs": 1} if len(missing) == 1 else {}  # a worker would take longer to start
            options = self.setup.options | {"progress": False} | alone
            with autolog_paused(), running(job, options, None) as runner:
                kept |= Keeping(missing).readings(dict(runner.run(list(missing), instructions)))
        return [kept[fit]["model"] for fit in self.fits]


def restored(model: bytes, schema: Schema) -> Predictor:
    unpickler = _Unpickler(io.BytesIO(model))
    unpickler.schema = schema
    predictor: Predictor = unpickler.load()
    return predictor


class _Unpickler(pickle.Unpickler):
    schema: Schema

    def persistent_load(self, name: Any) -> Schema:
        return self.schema

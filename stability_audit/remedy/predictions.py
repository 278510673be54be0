"""Compares each candidate's held-out predictions with the original's, on the same folds."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import nan
from typing import Any, ClassVar, TypedDict

import numpy as np

from stability_audit.data.schema import Ints
from stability_audit.errors import FitError, InputError
from stability_audit.models.libraries.sklearn import has_only_margin
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probe import Outcomes, Probe, Trained
from stability_audit.refits.probes import Accuracy, Predicted
from stability_audit.refits.setup import Setup
from stability_audit.remedy import trials
from stability_audit.remedy.calibration import CalibrationComparison, compare_calibration
from stability_audit.remedy.decisions import DecisionComparison, DecisionPair, DecisionRule
from stability_audit.resampling import folds
from stability_audit.resampling.folds import Fold
from stability_audit.resampling.plan import Fit, Plan, Role
from stability_audit.stats.reasons.codes import ReasonCodes

# An audit may run a single fold. Further folds are added until this many rows are held out.
_TARGET_ROW_COUNT = 10_000
# The most halves, and the most quarters, that estimate the effect of retraining: in a fold, and in all.
_MAX_SUBSET_FITS_PER_FOLD, _MAX_SUBSET_FITS = 16, 40


class _Decisions(TypedDict):
    decisions: Ints


@dataclass(frozen=True)
class SubsetDecisions(Probe[_Decisions]):
    """The decisions of the first few halves and quarters on their fold's held-out rows."""

    rule: DecisionRule
    roles: tuple[Role, Role]
    fits_per_fold: int

    # A search can then resume from the checkpoint of a plain audit.
    stored: ClassVar[bool] = False

    @classmethod
    def from_setup(cls, setup: Setup) -> SubsetDecisions:
        rule = DecisionRule(setup.job.data.task, ReasonCodes.of(setup.options["reason_codes"]))
        plan = setup.job.plan
        fold_count = sum(len(fold.subjects) > 0 for fold in plan.folds)
        fit_count = int(np.clip(_MAX_SUBSET_FITS // fold_count // 4 * 4, 4, _MAX_SUBSET_FITS_PER_FOLD))
        return cls(rule, (plan.paired_role, "quarters"), fit_count)

    def wants(self, fit: Fit, fold: Fold) -> bool:
        is_selected = fit.role in self.roles and fit.number < self.fits_per_fold
        return is_selected and self.rule.has_decisions and len(fold.held_out) > 0

    def measure(self, trained: Trained) -> _Decisions:
        job, fold = trained.job, trained.fold
        rows = job.some_of(fold.held_out, _TARGET_ROW_COUNT, trained.fit.fold, "decisions")
        return _Decisions(decisions=self.rule.compute_decisions(trained.model.response(job.encoded(rows))))


class PredictionStore:
    """Held-out predictions by model. Candidates that only change an option share their model's."""

    def __init__(self, setup: Setup, measured: Measurements) -> None:
        self._audit_plan, self._outcomes = measured.plan, measured.outcomes
        self._setup = setup.with_plan(_add_folds(measured.plan, setup))
        self._original = setup.job.recipe.model
        self._probe = SubsetDecisions.from_setup(setup)
        # By id(model). The search keeps every candidate, so no id is reused.
        self._predictions: dict[int, dict[Fit, Predicted]] = {}
        self.retraining_change = nan
        self.add_outcomes(self._original, measured.outcomes)

    def add_outcomes(self, model: Any, outcomes: Outcomes) -> None:
        self._predictions.setdefault(id(model), {}).update(Accuracy().readings(outcomes))

    def count_missing_folds(self, model: Any) -> int:
        return len(self._list_missing_fits(model))

    def predict_missing_folds(self, model: Any) -> None:
        """Train `model` on the folds that the audit left out. Where the original fails, they are dropped."""
        try:
            outcomes = trials.run_fits(model, self._setup, self._list_missing_fits(model), Accuracy())
        except FitError:
            if model is not self._original:
                raise
            self._setup = self._setup.with_plan(self._audit_plan)
        else:
            self.add_outcomes(model, outcomes)

    def measure_retraining(self) -> int:
        """Set `retraining_change`, and return the number of fits that it needs beyond the audit's."""
        plan, probe = self._audit_plan, self._probe
        indices = [index for index, fold in enumerate(plan.folds) if len(fold.held_out)]
        # Only a fold with subjects has halves in the audit, and new subjects have no held-out rows.
        indices = [index for index in indices if len(plan.folds[index].subjects)] or indices[:1]
        fits = [
            Fit(index, role, number)
            for index in indices
            for role in probe.roles
            for number in range(plan.counts.get(role, 0))
        ]
        fits = [fit for fit in fits if probe.wants(fit, plan.folds[fit.fold])]
        readings = probe.readings(self._outcomes)
        missing = [fit for fit in fits if fit not in readings]
        readings |= probe.readings(trials.run_fits(self._original, self._setup, missing, probe))

        def pair_decisions(role: Role, part_count: int) -> list[DecisionPair]:
            """Consecutive fits, `part_count` at a time, have disjoint training rows."""
            return [
                (readings[first]["decisions"], readings[second]["decisions"])
                for first, second in combinations((fit for fit in readings if fit.role == role), 2)
                if (first.fold, first.number // part_count) == (second.fold, second.number // part_count)
            ]

        halves, quarters = pair_decisions(plan.paired_role, 2), pair_decisions("quarters", 4)
        self.retraining_change = probe.rule.estimate_retraining_change(halves, quarters)
        return sum(fit not in self._outcomes for fit in fits)

    def compare_model(self, model: Any) -> tuple[CalibrationComparison, DecisionComparison]:
        """Compare `model` with the original on the folds that it has predicted."""
        predictions, rule = self._predictions[id(model)], self._probe.rule
        fits = sorted(predictions)
        original = Accuracy().held_out(
            self._setup.job, {fit: self._predictions[id(self._original)][fit] for fit in fits}
        )
        candidate = replace(original, response=np.concatenate([predictions[fit]["response"] for fit in fits]))
        is_margin_only = has_only_margin(self._original)
        calibration = CalibrationComparison() if is_margin_only else compare_calibration(candidate, original)
        if not rule.has_decisions:
            return calibration, DecisionComparison()
        new, old = rule.compute_decisions(candidate.response), rule.compute_decisions(original.response)
        return calibration, rule.compare_decisions(new, old, original.groups, self.retraining_change)

    def _list_missing_fits(self, model: Any) -> list[Fit]:
        indices = range(len(self._audit_plan.folds), len(self._setup.job.plan.folds))
        fits = (Fit(index, "whole") for index in indices)
        return [fit for fit in fits if fit not in self._predictions.get(id(model), {})]


def _add_folds(plan: Plan, setup: Setup) -> Plan:
    """Append the splits of `cv` that hold no subject, up to `DEFAULT_FOLDS` folds in all."""
    extended = list(plan.folds)
    for part, held_out in folds.split(plan.data, setup.options["cv"], setup.options["seed"]):
        covered_rows = np.concatenate([fold.held_out for fold in extended])
        if len(extended) >= folds.DEFAULT_FOLDS or len(covered_rows) >= _TARGET_ROW_COUNT:
            break
        if not np.isin(held_out, covered_rows).any():
            extended.append(Fold(part, held_out, np.empty(0, dtype=np.int64)))
    try:
        return replace(plan, folds=extended)
    except InputError:  # A further fold has too few members of a rare class.
        return plan

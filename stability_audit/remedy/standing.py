"""How a candidate stands, on the fits that it has had so far."""

from dataclasses import dataclass, field, replace
from math import inf, isnan, sqrt
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.refits.analysis import glance
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probes import Accuracy
from stability_audit.refits.setup import Setup
from stability_audit.remedy.calibration import CalibrationComparison
from stability_audit.remedy.candidates import Candidate
from stability_audit.remedy.decisions import DecisionComparison
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.accuracy import skill_change
from stability_audit.stats.evidence import HeldOut
from stability_audit.verdict.checks import Check, checks_of, figures_of

# A loss of skill up to this is accepted even where it is certain.
NEGLIGIBLE_LOSS = 0.01
# After two pairs of halves, a figure this far short of its threshold will not clear it with an interval.
_HOPELESS = 0.03
TOO_COARSE = "sums lose too much detail"
MISCALIBRATED, CHANGES_DECISIONS = "miscalibrated", "changes too many decisions"
_OF_STABILITY = ("replicability", "site_replicability", "tail_replicability", "top_reason_survival")
# For the checks whose names say little.
_IN_WORDS = {
    "tail_replicability": "10th-percentile replicability",
    "leaks": "number of target leaks",
    "stretches": "amount of independent data",
    "hidden_share": "detail lost by summing",
    "quiet_share": "share with nothing to explain",
    "faithfulness_gain": "faithfulness",
    "shuffled_similarity": "similarity with shuffled labels",
    "shipped_members": "size of the fitted ensemble",
    "shipped_agreement": "agreement of the fitted model",
}


def in_words(check: str) -> str:
    return _IN_WORDS.get(check, check.replace("_", " "))


@dataclass(frozen=True, eq=False)
class Standing:
    """`audit` is the full audit, where it has had one. `change` is that in skill, with its interval."""

    candidate: Candidate
    figures: pd.Series
    checks: list[Check]
    change: tuple[float, float, float]
    fits: int
    seconds: float
    audit: AuditResult | None = None
    calibration: CalibrationComparison = field(default_factory=CalibrationComparison)
    decisions: DecisionComparison = field(default_factory=DecisionComparison)

    @classmethod
    def of(
        cls,
        candidate: Candidate,
        setup: Setup,
        measured: Measurements,
        original: HeldOut,
        audit: AuditResult | None = None,
    ) -> Standing:
        name, policy = setup.policy.shipping(setup.job.explainers), setup.policy
        held_out = Accuracy().held_out(setup.job, Accuracy().readings(measured.outcomes))
        tables = glance(setup, measured, held_out) if audit is None else audit.tables
        checks = list(checks_of(tables, name, policy))
        if audit is None:
            # Intra-consistency depends on the resampling, and a race has only halves.
            checks = [
                c for c in checks if (c.fault or not isnan(c.value)) and c.gate.check != "intra_consistency"
            ]
        seconds = sum(sum(outcome.seconds.values()) for outcome in measured.outcomes.values())
        change = skill_change(held_out, original)
        return cls(
            candidate, figures_of(tables, name), checks, change, len(measured.outcomes), seconds, audit
        )

    @property
    def accurate(self) -> bool:
        """Not measurably worse than the original, on the same held-out rows."""
        change, _, high = self.change
        return change >= -NEGLIGIBLE_LOSS or high >= 0

    @property
    def objection(self) -> str | None:
        """Why it is no remedy, however stable. A constant model is stable too."""
        for check in self.checks:
            if check.fault or (check.gate.check in ("skill", "quiet_share") and not check.looks_met):
                return "predicts poorly" if check.gate.check == "skill" else "explains nothing"
            if check.gate.check == "hidden_share" and not check.looks_met:
                return TOO_COARSE
        return self.prediction_fault

    @property
    def prediction_fault(self) -> str | None:
        """How its predictions are worse than the original's."""
        if not self.accurate:
            return "less accurate"
        if self.calibration.is_excessive:
            return MISCALIBRATED
        return CHANGES_DECISIONS if self.decisions.is_excessive else None

    def dominates(self, other: Standing) -> bool:
        """Whether it exceeds `other` in replicability, reason survival and skill, and can replace it.

        Two candidates may both fail a check, such as that on skill. One of them is still the better.
        """
        if self.prediction_fault or (self.objection and not other.objection) or self.objection == TOO_COARSE:
            return False
        first, second = np.nan_to_num([self._compared_figures, other._compared_figures], nan=-inf)
        is_measured = np.maximum(first, second) > -inf
        return bool((first > second)[is_measured].all())

    @property
    def _compared_figures(self) -> list[float]:
        return [self.median, self.figures.get("reason_survival", np.nan), self.change[0]]

    @property
    def median(self) -> float:
        return float(self.figures["replicability_median"])

    @property
    def slack(self) -> float:
        """How far its weakest figure of stability lies above the threshold."""
        return self._slack(self.checks)

    @property
    def hopeless(self) -> bool:
        # A few fits say little about a single site, and leave more reasons in doubt, and so withheld.
        telling = [check for check in self.checks if not check.site and check.gate.check != "reason_coverage"]
        return bool(self.objection) or self._slack(telling) < -_HOPELESS

    @property
    def passed(self) -> bool:
        return self.audit is not None and self.audit.verdict.status == "pass" and not self.objection

    def should_pass(self, pairs: int) -> bool:
        return not (self.objection or self._obstacles(pairs))

    def _obstacles(self, pairs: int) -> list[Check]:
        """The checks that would not pass with the narrower intervals of an audit with this many pairs."""
        removed = max(1 - self.figures["pairs"] / pairs, 0)

        def foreseen(check: Check) -> Check:
            share = sqrt(1 - check.refit_noise * removed)
            low, high = (check.value + share * (end - check.value) for end in (check.low, check.high))
            return replace(check, low=low, high=high)

        return [check for check in self.checks if foreseen(check).status != "pass"]

    def to_row(self, pairs: int, *, needed: bool) -> dict[str, Any]:
        """It is not `needed` once a simpler one has passed."""
        status = "dropped" if self.audit is None else "fail" if self.objection else self.audit.verdict.status
        unaudited = "promising, but not audited" if needed else "not needed: a simpler one passed"
        outcome = self.objection or ("meets every check" if self.passed else unaudited)
        if (obstacles := self._obstacles(pairs)) and not self.objection:
            worst = min(obstacles, key=lambda check: (check.looks_met, check.status != "fail"))
            missed = "too high" if worst.gate.rule == "<=" else "too low"
            unsure = worst.looks_met or isnan(worst.value)
            outcome = f"{in_words(worst.gate.check)} {'uncertain' if unsure else missed}"
        ends = ("", "_low", "_high")
        figures = {f"replicability{end}": self.figures[f"replicability_median{end}"] for end in ends}
        figures |= {name: self.figures.get(name) for name in ("reason_survival", "skill")}
        figures |= {f"skill_change{end}": value for end, value in zip(ends, self.change, strict=True)}
        figures |= {
            "miscalibration": self.calibration.miscalibration,
            "decision_change": self.decisions.decision_change,
            "flagged_share": self.decisions.flagged_share,
        }
        return {"status": status, "outcome": outcome, **figures, "fits": self.fits, "seconds": self.seconds}

    @staticmethod
    def _slack(checks: list[Check]) -> float:
        own = [c for c in checks if c.gate.topic == "reasons" or c.gate.check in _OF_STABILITY]
        return min((-inf if isnan(c.value) else c.value - c.threshold for c in own), default=0)

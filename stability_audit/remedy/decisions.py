"""The decisions that follow from predictions, and how many of them differ between two models."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isnan, nan, sqrt

import numpy as np
from scipy.special import bdtrc

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.data.task import Task
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.stats.reasons.codes import ReasonCodes

# A candidate may multiply the odds of a changed decision by this much, relative to retraining.
_MAX_ODDS_RATIO = 2
_NEGLIGIBLE_CHANGE = 0.05
# Retraining exchanges flagged rows, but hardly changes their number. A candidate may by this factor.
_MAX_FLAGGED_RATIO = 1.5
_SIGNIFICANCE_LEVEL = 0.05
# Twice the training rows at best halve a prediction's variance.
_MIN_DOUBLING_FACTOR = 1 / sqrt(2)

type DecisionPair = tuple[Ints, Ints]


@dataclass(frozen=True)
class DecisionComparison:
    """A share is NaN where it does not apply, or rests on fewer than `FEWEST_PEOPLE` people."""

    decision_change: float = nan
    flagged_share: float = nan
    is_excessive: bool = False


@dataclass(frozen=True)
class DecisionRule:
    """Flags the rows beyond the cutoff of `reason_codes`. Without one, a decision is the predicted class."""

    task: Task
    reason_codes: ReasonCodes | None

    @property
    def has_cutoff(self) -> bool:
        return self.reason_codes is not None and self.reason_codes.cutoff is not None

    @property
    def has_decisions(self) -> bool:
        return self.has_cutoff or len(self.task.classes) > 0

    def compute_decisions(self, response: Floats) -> Ints:
        if self.reason_codes is not None and self.has_cutoff:
            return self.reason_codes.beyond(self.task.scores(response)).astype(np.int64)
        return np.asarray(response.argmax(axis=1))

    def compare_decisions(
        self, candidate: Ints, original: Ints, groups: Ints | None, retraining_change: float
    ) -> DecisionComparison:
        """Test whether `candidate` differs from `original` far more than retraining would make it."""

        def count_people(mask: Bools) -> int:
            return int(mask.sum()) if groups is None else len(np.unique(groups[mask]))

        change = self._compute_change([(candidate, original)])
        person_count = count_people(self._select_rows(candidate, original))
        limit = max(_scale_odds(retraining_change, _MAX_ODDS_RATIO), _NEGLIGIBLE_CHANGE)
        is_excessive = change > limit and _exceeds_chance(
            round(change * person_count), person_count, retraining_change
        )
        flagged_share = nan
        if self.has_cutoff:
            smaller, larger = sorted((candidate, original), key=np.sum)
            if larger.sum() > _MAX_FLAGGED_RATIO * smaller.sum():
                surplus, deficit = count_people(larger > smaller), count_people(larger < smaller)
                is_excessive |= _exceeds_chance(surplus, surplus + deficit, 0.5)
            if count_people(candidate > 0) >= FEWEST_PEOPLE:
                flagged_share = float(candidate.mean())
        return DecisionComparison(
            change if person_count >= FEWEST_PEOPLE else nan, flagged_share, is_excessive
        )

    def estimate_retraining_change(self, halves: list[DecisionPair], quarters: list[DecisionPair]) -> float:
        """Estimate the decision change between full-size models that are trained on independent samples.

        Models of half the rows disagree more than those would. So the odds of a change between disjoint
        `halves` are multiplied by the factor by which they fell from `quarters` to `halves`.
        """
        half, quarter = self._compute_change(halves), self._compute_change(quarters)
        if isnan(quarter) or not half < quarter:
            return half
        factor = max(half * (1 - quarter) / (quarter * (1 - half)), _MIN_DOUBLING_FACTOR)
        return _scale_odds(half, factor)

    def _compute_change(self, pairs: Iterable[DecisionPair]) -> float:
        changed_count = row_count = 0
        for first, second in pairs:
            changed_count += int((first != second).sum())
            row_count += int(self._select_rows(first, second).sum())
        return changed_count / row_count if row_count else nan

    def _select_rows(self, first: Ints, second: Ints) -> Bools:
        """Return the denominator's rows: those that either model flags or, without a cutoff, all."""
        return (first | second) > 0 if self.has_cutoff else np.ones(len(first), dtype=bool)


def _scale_odds(share: float, factor: float) -> float:
    return factor * share / (factor * share + 1 - share)


def _exceeds_chance(success_count: int, trial_count: int, probability: float) -> bool:
    """Apply a one-sided binomial test."""
    return bool(bdtrc(success_count - 1, trial_count, probability) < _SIGNIFICANCE_LEVEL)

"""Whether a new version tells people another story than the one before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import Any

import pandas as pd

from stability_audit.errors import listed
from stability_audit.formats import at_least_zero, counted, fixed, percent, significant
from stability_audit.stats.change import Difference, is_beyond
from stability_audit.stats.evidence import Tables
from stability_audit.stats.moved_features import SIGNIFICANT
from stability_audit.verdict.checks import Status
from stability_audit.verdict.policy import Policy

_MOST_NAMED = 3
_WORTH_NAMING = 0.05
_WHAT_TO_DO = (
    "Check those features in the new data. If you intend the change, pass allow_change=True (--allow-change)."
)


@dataclass(frozen=True, eq=False)
class Change:
    """Two versions, held against each other on the subjects that they share."""

    old: str
    new: str
    difference: Difference
    # A row for each subject, the most changed first.
    subjects: pd.DataFrame
    # What counts as a change, and whether one is let through.
    limit: float
    waived: bool
    # How far the base value has moved, in standard deviations of the subjects' outputs, if beyond chance.
    base_shift: float = nan
    # Leading features whose values are others for the same subjects. Attributions may well hide that.
    recoded: Sequence[str] = ()
    # Features whose training rows lie elsewhere, by enough to account for the base shift.
    shifted: Sequence[str] = ()
    # What could not be paired.
    notes: Sequence[str] = ()

    @property
    def status(self) -> Status:
        return "pass" if self.waived else self.measured_status

    @property
    def measured_status(self) -> Status:
        """What the status would be if no change were let through."""
        if self.named:
            return "fail"
        return "pass" if self.difference.high <= self.limit and not self._base_moved else "inconclusive"

    @property
    def named(self) -> list[str]:
        """The features that are to blame, the likeliest first. There are none without a change."""
        shifted = self.shifted if self._base_moved else ()
        return list(
            dict.fromkeys([*self.recoded, *shifted, *self._moved_most.index, *self._moved_alone.index])
        )

    @property
    def figures(self) -> dict[str, Any]:
        others = {
            "new_top_reason": self.subjects["new_top_reason"].mean(),
            "feature": next(iter(self.named), None),
        }
        return {"old": self.old, "new": self.new, "status": self.status} | self.difference.figures | others

    @property
    def reasons(self) -> list[str]:
        return [*self._on_the_data(), *self._on_attributions(), *self._conclusion(), *self.notes]

    @property
    def _moved_most(self) -> pd.Series:
        """Their shares, where the explanations as a whole have changed."""
        found, shares = self.difference, self.difference.features["share"]
        whole = is_beyond(found.value, found.low, self.limit)
        return shares[shares >= min(_WORTH_NAMING, shares.max())].head(_MOST_NAMED if whole else 0)

    @property
    def _moved_alone(self) -> pd.DataFrame:
        features = self.difference.features
        beyond = (features["p_value"] < SIGNIFICANT) & (features["own_change"] > self.limit)
        return features[beyond].head(0 if isnan(self.difference.low) else _MOST_NAMED)

    @property
    def _base_moved(self) -> bool:
        """By the fall in the concordance of two outputs that differ by that shift alone."""
        return self.base_shift**2 / (2 + self.base_shift**2) > self.limit

    def _on_the_data(self) -> Iterator[str]:
        if self.recoded:
            yield f"The same subjects have very different values of {listed(self.recoded)} in {self.new!r}."
        if self._base_moved:
            yield (
                f"The base value moves by {self.base_shift:.1f} standard deviations of the output: "
                f"{self.new!r} predicts differently for the same background rows. "
                + (
                    f"Its training rows have different values of {listed(self.shifted)}."
                    if self.shifted
                    else "Either the target's level has changed, or a feature was shifted in training."
                )
            )

    def _on_attributions(self) -> Iterator[str]:
        if isnan(self.difference.low):
            yield "There are too few refits to tell a change of explanations from noise. Use about 30."
            return
        for name, own in self._moved_alone.iterrows() if self._moved_most.empty else ():
            yield (
                f"The attributions of {name!r} change by {fixed(own['own_change'])} beyond what retraining "
                f"causes, where 0 is unchanged and 1 unrelated. Their mean size goes from "
                f"{significant(own['old_importance'])} to {significant(own['new_importance'])}."
            )
        value, low, high = map(at_least_zero, self.difference.figures.values())
        yield (
            f"From {self.old!r} to {self.new!r}, whole explanations change by {value} (95% interval {low} "
            f"to {high}). That is how far their correlation falls beyond what retraining causes."
        )
        if len(self._moved_most):
            moved = ", ".join(f"{name!r} ({percent(share)})" for name, share in self._moved_most.items())
            yield f"The features that moved, with their shares of the change: {moved}."
        if self.named:
            others = int(self.subjects["new_top_reason"].sum())
            yield f"Of {counted(len(self.subjects), 'subject')}, {others:,} get a different top reason."

    def _conclusion(self) -> Iterator[str]:
        if self.waived:
            yield from ["That change is allowed, so it does not fail."] * (self.measured_status != "pass")
        elif self.named:
            measured = len(self._moved_most) or len(self._moved_alone)
            limit = f"The limit is {self.limit:g}, for whole explanations and for each feature. "
            yield limit * bool(measured) + _WHAT_TO_DO
        elif self.status == "pass":
            yield f"That is within the {self.limit:g} that is allowed."
        elif self.difference.high > self.limit:
            yield (
                f"A change of over {self.limit:g} cannot be ruled out. More training rows would narrow "
                "the interval most. More refits and subjects would narrow it a little."
            )
        elif self._base_moved:
            yield "If you intend the new base value, pass allow_change=True (--allow-change)."


def needed_change(policy: Policy) -> float:
    """What counts as a change, also where none fails."""
    limit = policy.max_explanation_change
    return float(Policy.max_explanation_change or 0) if limit is None else limit


def drifted(tables: Tables, policy: Policy) -> pd.DataFrame:
    """The periods whose explanations differ from those of the period before."""
    periods = tables["periods"]
    limit = needed_change(policy)
    return periods[[is_beyond(row.change, row.change_low, limit) for row in periods.itertuples()]]


def on_drift(tables: Tables, policy: Policy) -> Iterator[str]:
    for row in drifted(tables, policy).itertuples() if "periods" in tables else ():
        yield (
            f"Explanations drift: in period {row.Index} of {tables['periods'].index.max()} they change by "
            f"{fixed(row.change)} beyond retraining, most in {row.feature!r}. Train on the rows since then, "
            "or check how that feature was recorded."
        )

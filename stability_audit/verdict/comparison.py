"""The outcome of comparing versions: is the last as stable as the one before, and does it say the same?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from stability_audit.errors import InputError
from stability_audit.verdict import export
from stability_audit.verdict.candidates import Standings
from stability_audit.verdict.change import Change
from stability_audit.verdict.checks import BEST_FIRST, Status

_HISTORY = ["old", "new", "status", "change", "change_low", "change_high", "new_top_reason", "feature"]
_UNPAIRED = (
    "The change of explanations was not tested. That needs audits of the same subjects (baseline=), saved "
    "with their subjects. Where the table has changed, it needs their local folders."
)


@dataclass(eq=False, repr=False, kw_only=True)
class Comparison:
    """What `sa.compare` found. Print it for a summary.

    `table`, `differences`, `measure` and `best` need audits, because fitted models are not ranked. `changes`
    and `features` need the last two versions to share their subjects.

    Attributes:
        names: The candidates' names, from the oldest to the newest.
        explainer: The explainer that was compared, which is the one that will ship.
        run_id: The MLflow run, if the comparison was logged.

    Examples:
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> options = {"explainers": "shap", "refits": 12, "track": False, "n_jobs": 1}
        >>> tree = sa.audit(DecisionTreeRegressor(), X, y, baseline=result, **options)
        >>> comparison = sa.compare({"linear": result, "tree": tree})
        >>> comparison.table[["rank", "status", "replicability"]].round(1)
                   rank status  replicability
        candidate
        linear        1   pass            0.9
        tree          2   fail            0.4
    """

    names: list[str]
    explainer: str
    # Fitted models are not ranked, since only an audit measures stability.
    standings: Standings | None
    # From each version to the next, where the two could be paired.
    steps: Sequence[Change]
    run_id: str | None = None

    @property
    def change(self) -> Change | None:
        """From the last version but one to the last."""
        return next((step for step in self.steps if step.new == self.names[-1]), None)

    @property
    def status(self) -> Status:
        """ "pass", "fail" or "inconclusive": the worse of the two checks on the newest version.

        The check of stability passes if its interval rules out a loss of more than the policy's
        `max_replicability_drop`. Otherwise it fails if the whole interval is below 0, and is inconclusive if
        not.
        """
        return max((status for _, status, _ in self._checks()), key=BEST_FIRST.index)

    @property
    def reasons(self) -> list[str]:
        """The sentences that explain the status, with the worse check first."""
        worst_first = sorted(self._checks(), key=lambda check: -BEST_FIRST.index(check[1]))
        reasons = [reason for _, _, own in worst_first for reason in own] + [_UNPAIRED] * (not self.change)
        return [*reasons, caveat] if (caveat := no_approval(self)) else reasons

    @property
    def changes(self) -> pd.DataFrame:
        """A row for each subject in the last two versions, with the most changed first.

        - `old_reasons`, `new_reasons`: The reasons that the subject was and is shown.
        - `new_top_reason`: Whether the first reason differs.
        - `r`: The correlation between the subject's old and new attributions.
        - `change`: How far the correlation falls beyond what retraining causes.
        """
        return self._change().subjects.copy()

    @property
    def features(self) -> pd.DataFrame:
        """A row for each feature in the last two versions, with the most changed first.

        - `share`: The feature's share of the whole change.
        - `old_importance`, `new_importance`: Its mean absolute attribution.
        - `own_change`: 0 if its attributions are as before, 0.2 if they are halved, and 1 if they are
          unrelated.
        - `p_value`: The test of that change. Only the leading features are tested.
        """
        return self._change().difference.features.copy()

    @property
    def history(self) -> pd.DataFrame:
        """A row for each step from one version to the next.

        - `old`, `new`, `status`: The two versions, and the status of the check on their explanations.
        - `change`, `change_low`, `change_high`: The change of explanations, with its 95% interval.
        - `new_top_reason`: The share of subjects whose first reason differs.
        - `feature`: The feature that is most likely to blame, if any.
        """
        return pd.DataFrame([step.figures for step in self.steps], columns=_HISTORY)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each audit, with the best first.

        Audits are ranked by `status` first. Within one status, those whose skill lies inside the most
        accurate one's interval come first, in the order of their replicability. Skills are only comparable on
        the same data.

        - `rank`: The place in that order. `accuracy_rank` and `stability_rank` each use one figure alone.
        - `status`: The audit's verdict, under `policy=` if you gave one.
        - `own_status`: The verdict that the audit was given when it ran.
        - `skill`, `replicability`, `intra_consistency`, `top_reason_survival`: The audit's figures. The first
          three have `_low` and `_high` columns.
        """
        return self._standings().table

    @property
    def differences(self) -> pd.DataFrame:
        """A row for each pair of audits, with the test of their difference in stability.

        The columns are those of `AuditResult.comparisons` up to `steadier`, and `first` is the newer audit.
        `paired` says whether the two have the same subjects.
        """
        return self._standings().differences

    @property
    def measure(self) -> str:
        """What stability is ranked by: "replicability", or "intra_consistency" if an audit has none."""
        return self._standings().measure

    @property
    def best(self) -> str:
        """The name of the audit that ranks first."""
        return str(self.table.index[0])

    def __repr__(self) -> str:
        lines = [f"Comparison on {self.explainer}: {self.status}", *self.reasons]
        if self.standings:
            shown = self.table[["status", "skill", self.measure, "top_reason_survival"]]
            lines.append(shown.round(3).to_string())
        return "\n".join(lines)

    def assert_passed(self) -> None:
        """Raise AssertionError with the reasons unless the status is "pass". Use it in a test."""
        __tracebackhide__ = True
        if self.status != "pass":
            raise AssertionError(repr(self))

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON values, with nothing about any one subject."""
        facts: dict[str, Any] = {"status": self.status, "reasons": self.reasons, "explainer": self.explainer}
        tables = {"history": self.history}
        if self.standings:
            facts |= {"best": self.best, "measure": self.measure}
            tables |= {"table": self.table.reset_index(), "differences": self.differences}
        if self.change:
            tables["features"] = self.features.reset_index()
        return facts | {name: export.records(table) for name, table in tables.items()}

    def to_junit(self) -> str:
        """Return JUnit XML with a test case for each of the two checks."""
        cases = [(name, status, " ".join(reasons)) for name, status, reasons in self._checks()]
        return export.junit(f"stability-audit.compare.{self.explainer}", cases, [repr(self)])

    def _checks(self) -> Iterator[tuple[str, Status, list[str]]]:
        if self.standings:
            yield "no_less_stable", self.standings.status, self.standings.reasons
        if self.change:
            yield "same_explanations", self.change.status, self.change.reasons

    def _change(self) -> Change:
        if self.change is None:
            raise InputError(_UNPAIRED)
        return self.change

    def _standings(self) -> Standings:
        if self.standings is None:
            raise InputError("Fitted models are not ranked. Audit each of them, and compare the audits.")
        return self.standings


def no_approval(comparison: Comparison) -> str:
    """For a pass whose last version does not pass by itself."""
    if not comparison.standings or comparison.status != "pass":
        return ""
    last = comparison.names[-1]
    own, here = comparison.table.loc[last, ["own_status", "status"]]
    if own != "pass":
        return f"That does not approve {last!r}: its own verdict is {own}."
    return f"That does not approve {last!r}: by this policy, its verdict is {here}." * (here != "pass")

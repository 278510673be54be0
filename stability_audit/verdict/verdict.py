"""A verdict as users hold it, and as it is saved."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from math import isnan, nan
from typing import Any, Literal

import pandas as pd

from stability_audit.stats.measures import GATES
from stability_audit.verdict import export
from stability_audit.verdict.checks import Status
from stability_audit.verdict.policy import Policy

NO_CHECKS = "The policy leaves nothing to check."
_FIGURES = ("value", "low", "high", "threshold")
_COLUMNS = ("explainer", "check", "site", "title", *_FIGURES[:3], "rule", "threshold", "status", "reason")


@dataclass(frozen=True)
class Reason:
    """A check that decided the status, the tally of a pass, how reasons survive, or a remark."""

    kind: Literal["check", "tally", "survival", "remark"]
    text: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Verdict:
    """Whether an audit meets its policy, with the reasons and what to do next. Print it to read them.

    A check passes if its whole 95% interval meets the threshold, and fails if none of it does. Otherwise it
    is inconclusive, and so is a check that cannot be made. The verdict is the worst status of any check. See
    docs/method/verdict.md.

    Attributes:
        status: "pass", "fail" or "inconclusive".
        explainer: The explainer that the verdict is about, which is the one that will ship.
        reasons: The sentences that explain the status.
        advice: The sentences that say what to do next.
        top_reason_survival: How often a model trained on a fresh sample gives a subject the same top reason.
        safe_reasons: How many ranked reasons are safe to show, from 0 to 4, or None if that was not
            measured. It is the longest list in which every rank is known to survive retraining at least
            `min_reason_survival` of the time. A list of two can be safe where a list of one is not, if two
            reasons only swap places. Without `reason_codes=`, a pass says only that the overall pattern is
            stable, so read this too.
        cause: The largest part of the instability: "explainer", "seed" or "data". It is "" if unknown.
        statuses: A dict with every explainer's status.
        recommended: The faithful explainer with the best status, and then the highest replicability. It is
            None if none is faithful. To switch to it, name it as the policy's `explainer`.
        checks: A table with a row for each check of each explainer. Its columns are `explainer`, `check`,
            `site`, `title`, `value`, `low`, `high`, `rule`, `threshold`, `status` and `reason`.
        own_checks: The rows of `checks` for the explainer that will ship.
        policy: The `Policy` that was applied.

    Examples:
        >>> verdict = result.verdict
        >>> verdict.status, verdict.cause, verdict.safe_reasons
        ('pass', 'data', 0)
        >>> verdict.own_checks[["check", "value", "rule", "threshold", "status"]].head(2).round(2)
                        check  value rule  threshold status
        0       replicability   0.94   >=        0.7   pass
        1  tail_replicability   0.87   >=        0.4   pass
    """

    status: Status
    explainer: str
    grounds: list[Reason]
    advice: list[str]
    recommended: str | None
    statuses: dict[str, Status]
    checks: pd.DataFrame
    top_reason_survival: float
    safe_reasons: int | None = None
    cause: str
    policy: Policy

    @property
    def reasons(self) -> list[str]:
        return [reason.text for reason in self.grounds]

    @property
    def own_checks(self) -> pd.DataFrame:
        return self.checks[self.checks["explainer"] == self.explainer]

    def __repr__(self) -> str:
        survival = (
            "" if isnan(self.top_reason_survival) else f", top reason kept {self.top_reason_survival:.0%}"
        )
        return f"<Verdict: {self.status} for {self.explainer!r}{survival}>"

    def __str__(self) -> str:
        lines = [f"Verdict for {self.explainer}: {self.status}", *(f"- {text}" for text in self.reasons)]
        return "\n".join([*lines, *(["Advice:"] if self.advice else []), *(f"- {t}" for t in self.advice)])

    def assert_passed(self) -> None:
        """Raise AssertionError with the reasons and advice unless the status is "pass". Use it in a test.

        Examples:
            >>> result.verdict.assert_passed()
        """
        __tracebackhide__ = True
        if self.status != "pass":
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict as JSON values."""
        return {name: export.for_json(value) for name, value in vars(self).items()} | {
            "reasons": self.reasons,
            "grounds": [asdict(reason) for reason in self.grounds],
            "checks": export.records(self.checks),
            "policy": self.policy.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Verdict:
        """The verdict as it was given. A check that did not exist then is off in its policy."""
        survival = saved["top_reason_survival"]
        fields: dict[str, Any] = {name: value for name, value in saved.items() if name != "reasons"} | {
            "grounds": [Reason(**reason) for reason in saved["grounds"]],
            "checks": check_table(saved["checks"]),
            "top_reason_survival": nan if survival is None else survival,
            "policy": Policy.of({gate.key: None for gate, _ in GATES} | saved["policy"]),
        }
        return cls(**fields)

    def to_junit(self) -> str:
        """Return JUnit XML with a test case for each check of the explainer that will ship.

        An inconclusive check is written as an error, because CI shows a skipped test as green.
        """
        cases = [
            (f"{row.check}[{row.site}]" if row.site else row.check, row.status, row.reason)
            for row in self.own_checks.itertuples()
        ]
        cases = cases or [("policy", self.status, NO_CHECKS)]
        return export.junit(f"stability-audit.{self.explainer}", cases, [str(self)])


def check_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_FIGURES, float))


def unfaithful(checks: pd.DataFrame) -> set[str]:
    """The explainers that are shown not to describe the model."""
    about_faithfulness = checks["check"].isin(
        [gate.check for gate, _ in GATES if gate.topic == "faithfulness"]
    )
    return set(checks.loc[about_faithfulness & (checks["status"] == "fail"), "explainer"])

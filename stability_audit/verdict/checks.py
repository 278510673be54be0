"""The checks of a policy. Each passes or fails on its interval, and is inconclusive in between."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import isnan, nan, sqrt
from typing import Any, Literal

import pandas as pd

from stability_audit.formats import beside
from stability_audit.stats.evidence import Tables
from stability_audit.stats.measure import Gate, Measure
from stability_audit.stats.measures import GATES, MEASURES, SKILL
from stability_audit.verdict.policy import Policy

type Status = Literal["pass", "fail", "inconclusive"]
BEST_FIRST: tuple[Status, ...] = ("pass", "inconclusive", "fail")
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Check:
    gate: Gate
    measure: Measure
    # The site, or the level of a `by` column as in "sex = F".
    site: str = ""
    by: str = "site"
    value: float
    low: float
    high: float
    threshold: float
    # The share of the interval's variance that more refits would remove.
    refit_noise: float = 0.0
    # The share that only more data would.
    data_noise: float = 0.0
    # Why there is no value, where the fault is the explanations' and not the audit's.
    fault: str = ""
    # The status that it was given, where a shared copy leaves out the figure.
    withheld: Status | None = None

    @property
    def title(self) -> str:
        where = "at site" if self.by == "site" else "for"
        return f"{self.gate.title} {where} {self.site!r}" if self.site else self.gate.title

    @property
    def status(self) -> Status:
        if self.withheld:
            return self.withheld
        if self.fault:
            return "fail"
        if isnan(self.low) or isnan(self.high):
            return "inconclusive"
        met = [self._met_by(self.low), self._met_by(self.high)]
        return "pass" if all(met) else "inconclusive" if any(met) or self.gate.only_doubts else "fail"

    @property
    def possible(self) -> tuple[Status, Status]:
        """The best and the worst status that endless refits could leave it with.

        They would move the value by up to the refits' part of its interval, and leave the other part. So a
        check that passes even at worst passes now, with room to spare, and looking early adds no false pass.
        """
        if not self.fault and isnan(self.low + self.high + self.refit_noise):
            return "pass", "fail"
        moved, left = sqrt(self.refit_noise), sqrt(max(1 - self.refit_noise, 0))
        below, above = self.value - self.low, self.high - self.value
        centres = self.value - moved * below, self.value + moved * above
        statuses = [replace(self, low=at - left * below, high=at + left * above).status for at in centres]
        return min(statuses, key=BEST_FIRST.index), overall(statuses)

    @property
    def looks_met(self) -> bool:
        return self._met_by(self.value)

    @property
    def reason(self) -> str:
        if self.withheld:
            return (
                f"{self.title}: {self.withheld}. This copy leaves out the figure, to protect a small group."
            )
        if isnan(self.value):
            return f"{self.title} could not be measured{self.fault}."
        value, low, high = (beside(figure, self.threshold) for figure in (self.value, self.low, self.high))
        if self.gate.topic == "data":
            value = self.measure.format(self.value)
        interval = f" (95% interval {low} to {high})"
        if isnan(self.low):
            interval = ", from too few refits or subjects for an interval"
        elif self.low == self.high:
            interval = ""
        return f"{self.title} is {value}{interval}; it must be {self.gate.bound} {self.threshold:g}."

    def to_row(self) -> dict[str, Any]:
        figures = {"value": self.value, "low": self.low, "high": self.high}
        rule = {"rule": self.gate.rule, "threshold": self.threshold}
        about = {"check": self.gate.check, "site": self.site, "title": self.title}
        return about | figures | rule | {"status": self.status, "reason": self.reason}

    def _met_by(self, figure: float) -> bool:
        if self.gate.rule == "<=":
            return figure <= self.threshold + _ROUNDING
        return figure >= self.threshold + (_ROUNDING if self.gate.rule == ">" else -_ROUNDING)


def checks_of(tables: Tables, explainer: str, policy: Policy) -> Iterator[Check]:
    overall_row, strata = figures_of(tables, explainer), _strata_of(tables, explainer)
    rows = [row for _, row in strata.iterrows()]
    sites = [row for row in rows if row["by"] == "site" and row["judged_groups"] >= policy.min_site_size]
    # Quiet subjects are shown reasons too.
    large = [row for row in rows if row["groups"] >= policy.min_site_size]
    places = {"overall": [overall_row], "sites": sites, "everywhere": [overall_row, *large]}
    if "leaks" in tables:
        overall_row["leaks"] = len(leaks_of(tables, policy))
    overall_row["stretches"] = next(iter(tables.get("dependence", {}).get("stretches", ())), nan)
    for gate, measure in GATES:
        # Attributions that were made elsewhere come without their data.
        applies = gate.topic != "data" or "accuracy" in tables
        if applies and (threshold := getattr(policy, gate.key)) is not None:
            checks = [_check(gate, measure, row, threshold) for row in places[gate.where]]
            if not (gate.if_measured and isnan(checks[0].value) and isnan(checks[0].low)):
                yield from checks


def overall(statuses: Iterable[Status]) -> Status:
    """The worst of the statuses. No check at all is no pass."""
    return max(statuses, key=BEST_FIRST.index, default="inconclusive")


def figures_of(tables: Tables, explainer: str) -> pd.Series:
    """The explainer's row of the summary, with the model's skill, which is NaN without a model."""
    skill = tables.get("accuracy", pd.DataFrame()).reindex([SKILL.name], columns=["value", "low", "high"])
    return pd.concat([tables["summary"].loc[explainer], skill.iloc[0].set_axis(SKILL.columns)])


def leaks_of(tables: Tables, policy: Policy) -> list[str]:
    """The columns that may be the target in disguise, and that the policy does not vouch for."""
    found = tables["leaks"]["feature"] if "leaks" in tables else ()
    return [name for name in found if name not in policy.not_leaks]


def sites_of(tables: Tables, explainer: str) -> pd.DataFrame:
    strata = _strata_of(tables, explainer)
    return strata[strata["by"] == "site"].set_index("level")


def _strata_of(tables: Tables, explainer: str) -> pd.DataFrame:
    strata = tables["strata"].reset_index()
    return strata[strata["explainer"] == explainer]


def skill_rests_on_sites(tables: Tables) -> bool:
    return any(tables.get("accuracy", {}).get("low_over_sites", ()))


def _check(gate: Gate, measure: Measure, row: pd.Series, threshold: float) -> Check:
    # An audit that was saved before a measure existed lacks its columns.
    value, low, high = map(float, row.reindex(measure.columns))
    by, level = row.get("by", "site"), row.get("level", "")
    flat = isnan(value) and row["flat_share"] == 1 and measure in MEASURES and not gate.if_measured
    return Check(
        gate=gate,
        measure=measure,
        site=level if by == "site" else f"{by} = {level}",
        by=by,
        value=value,
        low=low,
        high=high,
        threshold=threshold,
        refit_noise=float(row.get(f"{measure.name}_refit_noise", 0)),
        data_noise=float(row.get(f"{measure.name}_data_noise", 0)),
        fault=": every explanation is flat" * bool(flat),
    )

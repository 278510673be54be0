"""The verdict on one audit, from its saved tables alone."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isnan, nan
from types import MappingProxyType

import pandas as pd

from stability_audit.errors import listed
from stability_audit.privacy import TOO_SMALL
from stability_audit.stats.evidence import Tables
from stability_audit.stats.measure import Measure
from stability_audit.stats.measures import GATES, main_measure
from stability_audit.verdict.advice import advice_on
from stability_audit.verdict.change import on_drift
from stability_audit.verdict.checks import (
    BEST_FIRST,
    Check,
    Status,
    checks_of,
    leaks_of,
    overall,
    sites_of,
    skill_rests_on_sites,
)
from stability_audit.verdict.policy import Policy, PolicySource
from stability_audit.verdict.reasons import (
    advice_on_reasons,
    has_codes,
    on_safe_reasons,
    on_top_reason,
    safe_reasons,
)
from stability_audit.verdict.shaking import advice_on_sources, on_sources
from stability_audit.verdict.verdict import NO_CHECKS, Reason, Verdict, check_table, unfaithful

# By explainer, check and site.
type Given = Mapping[tuple[str, str, str], Status]


def judge(tables: Tables, policy: PolicySource = None, given: Given = MappingProxyType({})) -> Verdict:
    """Holds each explainer's figures against the policy. A check with no figure keeps a `given` status."""
    policy = Policy.of(policy)
    summary = tables["summary"]
    shipping = policy.shipping(summary.index)
    row = summary.loc[shipping]
    checks = {
        name: [
            replace(check, withheld=given.get((name, check.gate.check, check.site)))
            if isnan(check.value) and not check.fault
            else check
            for check in checks_of(tables, name, policy)
        ]
        for name in summary.index
    }
    statuses = {name: overall(check.status for check in own) for name, own in checks.items()}
    table = check_table([{"explainer": name} | check.to_row() for name in checks for check in checks[name]])

    sample = "sites" if skill_rests_on_sites(tables) else "held-out rows or groups"
    advice = advice_on(checks[shipping], row, policy.min_replicability or 0.7, sample)
    safe = safe_reasons(tables, shipping, policy)
    advice[:0] = advice_on_reasons(tables, shipping, checks[shipping], safe)
    advice += advice_on_sources(tables, shipping, checks[shipping])
    if policy.max_leaks is not None and len(leaks := leaks_of(tables, policy)) > policy.max_leaks:
        # Nothing else that was measured means much until then.
        advice = [
            f"Drop {listed(leaks)} and audit again: the model may only be reading the answer. If a column is "
            f"known when the model is used, name it in the policy: not_leaks = [{json.dumps(leaks[0])}]."
        ]
    recommended = _recommended(tables, unfaithful(table), statuses, shipping)
    if recommended not in (None, shipping):
        advice.append(_on_switching(tables, recommended, shipping, statuses[recommended]))
    return Verdict(
        status=statuses[shipping],
        explainer=shipping,
        grounds=[
            *_reasons(checks[shipping]),
            *(Reason("survival", text) for text in _on_survival(row, safe, policy, statuses[shipping])),
            *(Reason("remark", text) for text in on_sources(tables, shipping)),
            *(Reason("remark", text) for text in _remarks(row, sites_of(tables, shipping), policy)),
            *(Reason("remark", text) for text in on_drift(tables, policy)),
        ],
        advice=advice,
        recommended=recommended,
        statuses=statuses,
        checks=table,
        top_reason_survival=float(row["top_reason_survival"]),
        safe_reasons=safe,
        cause=str(row["cause"]),
        policy=policy,
    )


def infer_statuses(verdict: Verdict, policy: Policy) -> Given:
    """Return the statuses in `verdict` that also hold under `policy`, whatever the values behind them are.

    A fail holds under a stricter threshold, and a pass under a looser one. A shared copy needs this for the
    values that it withholds. Its pooled row of small strata is excluded: `min_site_size` selects among them.
    """
    statuses: dict[tuple[str, str, str], Status] = {}
    gates = {gate.check: gate for gate, _ in GATES}
    for check in verdict.checks.itertuples():
        threshold = getattr(policy, gates[check.check].key)
        if threshold is None or check.site.endswith(TOO_SMALL):
            continue
        tightening = check.threshold - threshold if check.rule == "<=" else threshold - check.threshold
        if (check.status == "fail" and tightening >= 0) or (check.status == "pass" and tightening <= 0):
            statuses[check.explainer, check.check, check.site] = check.status
    return statuses


def _reasons(checks: list[Check]) -> Iterator[Reason]:
    """The checks that decided the status. Of the sites, the weakest speaks for the rest."""
    status = overall(check.status for check in checks)
    deciding = [check for check in checks if check.status == status]
    if not checks:
        yield Reason("remark", NO_CHECKS)
    if status == "pass":
        yield Reason(
            "tally", f"All {len(checks)} checks pass." if len(checks) > 1 else "The one check passes."
        )
        deciding = [check for check in deciding if check.gate.topic in ("stability", "reasons")] or deciding[
            :2
        ]
    for gate in dict.fromkeys(check.gate for check in deciding):
        # The check over all subjects comes first, and says it all.
        weakest, *rest = sorted(
            (c for c in deciding if c.gate is gate), key=lambda c: (bool(c.site), isnan(c.value), c.value)
        )
        also = "also fails" if status == "fail" else "is also inconclusive"
        others = f" That check {also} for {listed(check.site for check in rest)}."
        yield Reason("check", weakest.reason + others * bool(rest and weakest.site and status != "pass"))


def _on_survival(row: pd.Series, safe: int | None, policy: Policy, status: Status) -> Iterator[str]:
    if safe is not None:
        only_the_pattern = status == "pass" and not safe and not has_codes(row)
        limit = "The pass covers each subject's overall pattern only. " * only_the_pattern
        yield limit + on_safe_reasons(safe, policy, with_codes=has_codes(row))
    if not isnan(row["top_reason_survival"]):
        yield on_top_reason(row)


def _remarks(row: pd.Series, sites: pd.DataFrame, policy: Policy) -> Iterator[str]:
    """What a reader must know beside the status, whatever it is."""
    # Release 0.2.0 saved no `summed` column, and measured `hidden_share` only with `summed=`.
    if row.get("summed", "hidden_share" in row):
        yield "The verdict is about sets of features, summed. Show people those sums, not their parts."
    if not isnan(kept := row.get("decision_survival", nan)):
        yield f"Of the people beyond the cutoff, {kept:.0%} would still be beyond it after retraining."
    if quiet := row["subjects"] - row["judged_subjects"]:
        yield (
            f"The checks of replicability and faithfulness leave out {quiet:,} of the {row['subjects']:,} "
            "subjects, whose attributions are too small to judge."
        )
    if row["flat_share"]:
        yield (
            f"{row['flat_share']:.1%} of explanations are flat: they give every feature the same value. The "
            "checks count them as a correlation of 0."
        )
    small = sites.index[sites["judged_groups"] < policy.min_site_size]
    if len(small) and policy.min_site_replicability is not None:
        unit = "subjects" if row["groups"] == row["subjects"] else "groups"
        yield f"Sites with fewer than {policy.min_site_size} {unit} are not checked: {listed(small)}."


def _on_switching(tables: Tables, recommended: str, shipping: str, status: Status) -> str:
    measure, row = ranked_by(tables), tables["summary"].loc[recommended]
    figure = f"its mean {measure.label.lower()} is {row[measure.name]:.2f}"
    if status == "fail":
        return f"Switching explainers would not help. {recommended!r} does best ({figure}), and fails too."
    untested = " First check that it is faithful: a constant explanation is steady too."
    return (
        f"Consider shipping {recommended!r} in place of {shipping!r}: its verdict is {status}, and {figure}. "
        f"To switch, make it the policy's explainer.{untested * isnan(row['faithfulness'])}"
    )


def _recommended(
    tables: Tables, barred: set[str], statuses: Mapping[str, Status], shipping: str
) -> str | None:
    """The faithful explainer with the best status, then the steadiest. A tie by chance changes nothing."""
    summary, comparisons = tables["summary"], tables["comparisons"]
    steadiness = summary[ranked_by(tables).name].dropna()
    faithful = [name for name in steadiness.index if name not in barred]
    if not faithful:
        return None
    best = min(faithful, key=lambda name: (BEST_FIRST.index(statuses[name]), -steadiness[name]))
    if shipping in faithful and statuses[shipping] == statuses[best]:
        against = comparisons[(comparisons["first"] == shipping) | (comparisons["second"] == shipping)]
        return best if (against["steadier"] == best).any() else shipping
    return best


def ranked_by(*audits: Tables) -> Measure:
    """What subjects, explainers and audits are ranked by."""
    return main_measure(with_pairs=all(tables["summary"]["pairs"].all() for tables in audits))

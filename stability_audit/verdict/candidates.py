"""Ranks candidate models, and holds the last one's stability against the one before it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from math import isnan
from typing import Any

import pandas as pd

from stability_audit.errors import InputError, listed
from stability_audit.stats.comparison import Jackknife, decided, difference
from stability_audit.stats.evidence import Tables
from stability_audit.stats.measures import (
    GATES,
    HIDDEN_SHARE,
    INTRA_CONSISTENCY,
    RANKINGS,
    REPLICABILITY,
    SKILL,
)
from stability_audit.verdict.checks import BEST_FIRST, Status, figures_of
from stability_audit.verdict.judgement import infer_statuses, judge, ranked_by
from stability_audit.verdict.policy import Policy
from stability_audit.verdict.verdict import Verdict

_FIGURES = [*SKILL.columns, *REPLICABILITY.columns, *INTRA_CONSISTENCY.columns, "top_reason_survival"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Standings:
    """`status` holds the last candidate against the one before it, and `table` ranks them all."""

    status: Status
    reasons: list[str]
    # The one of the reasons that says that the last candidate had an easier audit, or "".
    easier: str
    measure: str
    table: pd.DataFrame
    # A row for each pair of candidates, with the later one first.
    differences: pd.DataFrame


def rank(
    candidates: Mapping[str, Tables],
    policy: Policy,
    verdicts: Mapping[str, Verdict] | None = None,
    paired: Container[tuple[str, str]] = (),
    *,
    judge_again: bool = False,
) -> Standings:
    """Of audits, given from the oldest to the newest, on the explainer that will ship.

    Without their own `verdicts`, or with `judge_again`, they rank by the policy's. `paired` are those with
    the same subjects.
    """
    explainer = shared_explainer(candidates, policy)
    measure = ranked_by(*candidates.values()).name
    shared = replace(policy, explainer=explainer)
    judged = verdicts
    if judged is None or judge_again:
        judged = {
            name: judge(tables, shared, infer_statuses(verdicts[name], shared) if verdicts else {})
            for name, tables in candidates.items()
        }

    rows = [
        {"first": later, "second": earlier, "measure": measure}
        | _difference(candidates[later], candidates[earlier], explainer, measure, (earlier, later) in paired)
        for earlier, later in combinations(candidates, 2)
    ]
    status, reasons = _against_previous(rows[-1], policy.max_replicability_drop)
    own = verdicts or judged
    easier = _on_easier_audit(*list(own.items())[-2:])
    table = _ranked(candidates, judged, explainer, measure)
    table["own_status"] = [own[name].status for name in table.index]
    differences = decided(rows, ("paired",))
    return Standings(
        status=status,
        reasons=reasons + [easier] * bool(easier),
        easier=easier,
        measure=measure,
        table=table,
        differences=differences,
    )


def shared_explainer(candidates: Mapping[str, Tables], policy: Policy) -> str:
    explainers = {name: tables["summary"].index for name, tables in candidates.items()}
    explainer = policy.shipping(list(explainers.values())[-1])
    if lacking := [name for name, own in explainers.items() if explainer not in own]:
        raise InputError(
            f"The explainer {explainer!r} is not in the audit of {listed(lacking)}. Audit all candidates "
            "with it, or name one that they share as the policy's explainer."
        )
    return explainer


def _difference(first: Tables, second: Tables, explainer: str, measure: str, paired: bool) -> dict[str, Any]:
    def jackknife(tables: Tables) -> Jackknife:
        table = tables["jackknife"]
        return Jackknife.from_table(table[(table["explainer"] == explainer) & (table["measure"] == measure)])

    return {**difference(jackknife(first), jackknife(second), paired=paired), "paired": paired}


def _against_previous(row: Mapping[str, Any], tolerance: float) -> tuple[Status, list[str]]:
    low, high = row["difference_low"], row["difference_high"]
    figures = (
        f"Mean {RANKINGS[row['measure']].label.lower()} goes from {row['second_value']:.2f} for "
        f"{row['second']!r} to {row['first_value']:.2f} for {row['first']!r}: {row['difference']:+z.3f}"
    )
    if isnan(low):
        return "inconclusive", [f"{figures}.", "There are too few refits for an interval. Use about 30."]
    figures += f" (95% interval {low:+z.3f} to {high:+z.3f})."
    worse, allowed = (
        f"{row['first']!r} is less stable than {row['second']!r}",
        f"the {tolerance:g} that is allowed",
    )
    if low >= -tolerance:
        return "pass", [
            figures,
            f"{worse}, but within {allowed}." if high < 0 else f"Any loss of stability is within {allowed}.",
        ]
    if high < 0:
        return "fail", [figures, f"{worse}."]
    if not row["paired"]:
        remedy = "Audit both on the same subjects (baseline=)."
    elif row["data_reach"] < max(row["difference"] + tolerance, -row["difference"]):
        remedy = "Audit with more refits and subjects."
    else:
        remedy = "Only more data can tell, if both were audited on the same rows with the same seed."
    return "inconclusive", [figures, f"A loss of over {tolerance:g} cannot be ruled out. {remedy}"]


def _on_easier_audit(old: tuple[str, Verdict], new: tuple[str, Verdict]) -> str:
    """Two passes side by side would else read as the same promise."""
    before, after = (verdict.own_checks.groupby("check", sort=False).first() for _, verdict in (old, new))
    # Such a check appears only where the data has its fault.
    before = before.drop([gate.check for gate, _ in GATES if gate.only_doubts], errors="ignore")
    # This check appears only where features are grouped, and ungrouped features hide nothing.
    if HIDDEN_SHARE.name not in after.index and new[1].policy.max_hidden_share is not None:
        before = before.drop(HIDDEN_SHARE.name, errors="ignore")
    eased = (before["threshold"] - after["threshold"].reindex(before.index)).where(
        before["rule"] != "<=", lambda gap: -gap
    )
    if not len(easier := before.index[~(eased <= 0)]):
        return ""
    return (
        f"{new[0]!r} had an easier audit than {old[0]!r}. These checks are missing from it, or have a looser "
        f"threshold: {listed(easier)}."
    )


def _ranked(
    candidates: Mapping[str, Tables], verdicts: Mapping[str, Verdict], explainer: str, measure: str
) -> pd.DataFrame:
    """By verdict; then those as accurate as the best of that verdict, within its interval; then stability."""
    rows = {
        name: {"status": verdicts[name].statuses[explainer]} | dict(figures_of(tables, explainer)[_FIGURES])
        for name, tables in candidates.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("candidate")
    for rank, column in (("accuracy_rank", "skill"), ("stability_rank", measure)):
        table[rank] = table[column].rank(ascending=False, method="min", na_option="bottom").astype(int)
    by_accuracy = table.sort_values("accuracy_rank", kind="stable")
    good_enough = by_accuracy.groupby("status")["skill_low"].transform("first").reindex(table.index)
    keys = {
        "verdict": table["status"].map(BEST_FIRST.index),
        "less_accurate": table["skill"] < good_enough,
        "stability": table["stability_rank"],
        "accuracy": table["accuracy_rank"],
    }
    table = table.loc[pd.DataFrame(keys).sort_values(list(keys)).index]
    table.insert(0, "rank", range(1, len(table) + 1))
    return table

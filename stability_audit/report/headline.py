"""The first screen: the verdict and the figures behind it, in plain sentences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isnan

import pandas as pd

from stability_audit.formats import beside, fixed, percent
from stability_audit.plots.labels import label
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.report.conditions import conditions
from stability_audit.report.wording import rows
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.measures import SKILL
from stability_audit.stats.replicability import CAUSES
from stability_audit.verdict import Policy, Verdict
from stability_audit.verdict.advice import NEGLIGIBLE
from stability_audit.verdict.change import drifted
from stability_audit.verdict.checks import figures_of
from stability_audit.verdict.judgement import ranked_by
from stability_audit.verdict.reasons import has_codes, on_safe_reasons, on_top_reason
from stability_audit.verdict.verdict import unfaithful

_OUTCOMES = {
    "pass": "The overall pattern of the explanations from {} survives retraining.",
    "pass with reason codes": "The reason codes from {} are stable enough to ship.",
    "fail": "The explanations from {} should not be shipped as they are.",
    "inconclusive": "This audit cannot tell whether the explanations from {} are stable enough.",
}
_UNKNOWN = "Not measured"


@dataclass(frozen=True)
class Card:
    title: str
    figure: str
    sentence: str


@dataclass(frozen=True)
class Headline:
    outcome: str
    tally: str
    warnings: list[str]
    cards: list[Card]
    reasons: list[str]
    advice: list[str]
    notes: list[str]


def headline(result: AuditResult) -> Headline:
    verdict = result.verdict
    row = result.tables["summary"].loc[verdict.explainer]
    cards = [
        _stability(row, verdict.policy),
        _reasons(result, row),
        _survival(row),
        *([_steadiest(result)] if len(result.explainers) > 1 else []),
        _cause(row),
    ]
    with_codes = verdict.status == "pass" and (verdict.own_checks["check"] == "reason_survival").any()
    warnings = [*on_skill(result), *_limits_of_a_pass(result, with_codes=bool(with_codes))]
    return Headline(
        outcome=_OUTCOMES[verdict.status + " with reason codes" * bool(with_codes)].format(
            label(verdict.explainer)
        ),
        tally=_tally(verdict),
        warnings=warnings,
        cards=cards,
        reasons=[reason.text for reason in verdict.grounds if reason.kind not in ("tally", "survival")],
        advice=verdict.advice or [_without_advice(verdict, warned=bool(warnings))],
        notes=conditions(result),
    )


def _tally(verdict: Verdict) -> str:
    statuses = verdict.own_checks["status"]
    if statuses.empty:
        return "The policy has no checks."
    words = {"pass": "passed", "fail": "failed", "inconclusive": "inconclusive"}
    counts = [f"{count} {word}" for status, word in words.items() if (count := (statuses == status).sum())]
    return f"Checks of the policy: {', '.join(counts)}."


def _without_advice(verdict: Verdict, *, warned: bool) -> str:
    if verdict.status != "pass":
        return "See the checks."
    return "No check asks for a change, but mind the warning above." if warned else "Nothing needs to change."


def on_skill(result: AuditResult, model: str = "the model") -> Iterator[str]:
    """Whatever decided the verdict, and whatever the policy lets pass."""
    figures = figures_of(result.tables, result.explainer())
    skill, low, _ = figures[list(SKILL.columns)]
    if skill <= 0 or low <= 0:
        does = "predicts worse than" if skill < 0 else "is not shown to predict better than"
        form = partial(beside, threshold=0)
        yield (
            f"On held-out rows {model} {does} a constant. Its skill is {form(skill)}"
            f"{_interval(figures, SKILL.name, form)}, where 0 is a constant and 1 is perfect."
        )


def _limits_of_a_pass(result: AuditResult, *, with_codes: bool) -> Iterator[str]:
    """What a reader would take a pass to cover, and it does not."""
    if result.verdict.status != "pass":
        return
    if result.verdict.safe_reasons == 0 and not with_codes:
        yield "The pass does not cover ranked reasons: no list of them is known to be safe to show."
    if "periods" in result.tables and len(drifted(result.tables, result.policy)):
        yield "The explanations drift over time, which no check covers."


def _interval(row: pd.Series, name: str, form: Callable[[float], str]) -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "" if isnan(low + high) else f" (95% interval {form(low)} to {form(high)})"


def _stability(row: pd.Series, policy: Policy) -> Card:
    title, median, needed = "Median replicability", row["replicability_median"], policy.min_replicability
    if row["flat_share"] == 1:
        return Card(title, _UNKNOWN, "Every explanation is flat: no feature stands out.")
    if isnan(median):
        sentence = "How alike a subject's refits are, where 1 is identical. Shared training rows inflate it."
        return Card("Intra-consistency", fixed(row["intra_consistency"]), sentence)
    form: Callable[[float], str] = fixed if needed is None else partial(beside, threshold=needed)
    sentence = (
        "The correlation between explanations before and after training on fresh data"
        f"{_interval(row, 'replicability_median', form)}."
    )
    rule = "" if needed is None else f" The whole interval must reach {needed:g}."
    return Card(title, form(median), sentence + rule)


def _reasons(result: AuditResult, row: pd.Series) -> Card:
    """With reason codes, what counts is how those that are shown survive."""
    title, safe, policy = "Safe reasons", result.verdict.safe_reasons, result.policy
    if has_codes(row) and isnan(row["reason_survival"]):
        sentence = (
            f"This copy leaves it out, because a rank has fewer than {FEWEST_PEOPLE} people. "
            "Its check keeps the result of the full audit."
        )
        return Card("Reason codes kept", "Withheld", sentence)
    if safe is None:
        return Card(title, _UNKNOWN, "That takes refits with no rows in common, in an audit of this version.")
    if not has_codes(row):
        return Card(title, str(safe), on_safe_reasons(safe, policy))
    sentence = (
        "How often a code that is shown survives retraining, at the rank that does worst"
        f"{_interval(row, 'reason_survival', percent)}."
    )
    lists = f"a list of {safe} is safe" if safe else "no list is known to be safe"
    return Card(
        "Reason codes kept", percent(row["reason_survival"]), f"{sentence} If no code is withheld, {lists}."
    )


def _survival(row: pd.Series) -> Card:
    title, share = "Top reason kept", row["top_reason_survival"]
    if isnan(share):
        why = (
            "No subject has a reason to keep."
            if row["pairs"]
            else "That takes refits with no rows in common."
        )
        return Card(title, _UNKNOWN, why)
    interval = _interval(row, "top_reason_survival", percent)
    alone = " Do not show it alone." * bool(share < 0.5 and not has_codes(row))
    return Card(title, percent(share), on_top_reason(row, interval) + alone)


def _steadiest(result: AuditResult) -> Card:
    title, summary, checks = "Steadiest explainer", result.tables["summary"], result.verdict.checks
    words = ranked_by(result.tables).label.lower()
    # The figures that were tested. Unlike the summary's, they count a subject without an explanation as 0.
    pairs = result.tables["comparisons"]
    tested = {pair[side]: pair[f"{side}_value"] for pair in rows(pairs) for side in ("first", "second")}
    ranked = pd.Series(tested).sort_values(ascending=False, kind="stable")
    faithful = ranked[~ranked.index.isin(unfaithful(checks))]
    if faithful.empty:
        return Card(title, "None", "No explainer describes the model faithfully, however steady it is.")
    best, *others = faithful.index
    beaten = pairs.loc[pairs["steadier"] == best, ["first", "second"]].to_numpy()
    if tied := [name for name in others if name not in beaten]:
        each = " and ".join(f"{fixed(faithful[name])} for {label(name)}" for name in [best, *tied])
        figure, sentence = (
            "A tie",
            f"Averaged over subjects, {words} is {each}. The audit cannot tell that gap from chance",
        )
    elif others:
        top, next_best = faithful.iloc[:2]
        figure = label(best)
        sentence = (
            f"Its mean {words} is {beside(top, next_best)}, against {beside(next_best, top)} "
            f"for {label(others[0])}. The gap is beyond chance"
        )
    else:
        figure, sentence = label(best), f"Its mean {words} is {fixed(faithful[best])}"
    if len(faithful) < len(ranked):
        left_out = ", ".join(label(name) for name in ranked.index.drop(faithful.index))
        sentence += f". Not counted, for failing to describe the model: {left_out}"
    if summary["faithfulness"].isna().all():
        sentence += ". Faithfulness was not measured, and an explainer that ignores the model is steady too"
    return Card(title, figure, f"{sentence}.")


def _cause(row: pd.Series) -> Card:
    title, cause = "Main cause", row["cause"]
    if cause and row[f"{cause}_part"] < NEGLIGIBLE:
        return Card(title, "None", "Retraining changes next to nothing in these explanations.")
    if cause:
        share = percent(row[f"{cause}_share"])
        return Card(
            title, CAUSES[cause].label, f"{share} of the instability comes from {CAUSES[cause].source}."
        )
    if isnan(row["data_part"]):
        return Card(title, _UNKNOWN, "Splitting the causes takes control fits whose explanations vary.")
    return Card(title, "None", "Retraining changes nothing in these explanations.")

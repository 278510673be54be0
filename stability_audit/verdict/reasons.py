"""What the verdict says about the reasons that people are shown."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from stability_audit.errors import listed
from stability_audit.formats import counted, percent
from stability_audit.stats.evidence import Tables
from stability_audit.verdict.checks import Check
from stability_audit.verdict.policy import Policy
from stability_audit.verdict.withholding import suggest_min_confidence

_MOST_SWAPS = 3
_RARE_SWAP = 0.02


def safe_reasons(tables: Tables, explainer: str, policy: Policy) -> int | None:
    """The longest list whose weakest rank is known to survive often enough. None if it was not measured."""
    if "reason_lists" not in tables or explainer not in tables["reason_lists"].index:
        return None
    lists = tables["reason_lists"].loc[explainer]
    return int(max(lists.index[lists["survival_low"] >= needed_survival(policy)], default=0))


def needed_survival(policy: Policy) -> float:
    return float(
        Policy().min_reason_survival if policy.min_reason_survival is None else policy.min_reason_survival
    )


def on_safe_reasons(safe: int, policy: Policy, *, with_codes: bool = False) -> str:
    """It speaks of whole lists. Reason codes may leave out the shaky ones, and have their own check."""
    opening = "If no code is withheld, it" if with_codes else "It"
    often = f"at least {percent(needed_survival(policy))} of the time"
    if not safe and with_codes:
        return f"Without withholding shaky codes, no list of them is known to survive retraining {often}."
    if not safe:
        return (
            f"It is not safe to show ranked reasons. Each would have to survive retraining {often}, "
            "even at the low end of its 95% interval."
        )
    if safe == 1:
        return f"{opening} is safe to show the top reason: it survives retraining {often}."
    return (
        f"{opening} is safe to show the top {safe} reasons: after retraining, each stays among them {often}. "
        "Their order may change."
    )


def has_codes(row: pd.Series) -> bool:
    """A shared copy that withholds `reason_survival` keeps an interval for it."""
    return bool(row.reindex(["reason_survival", "reason_survival_low"]).notna().any())


def on_top_reason(row: pd.Series, interval: str = "") -> str:
    """With reason codes, the largest attribution need not be the first reason that anyone is shown."""
    often = f"{percent(row['top_reason_survival'])} of the time{interval}"
    if has_codes(row):
        return f"Leaving the reason codes aside, a subject's largest attribution stays the largest {often}."
    return f"A subject's top reason survives retraining {often}."


def advice_on_reasons(
    tables: Tables, explainer: str, checks: Sequence[Check], safe: int | None
) -> Iterator[str]:
    own = [check for check in checks if check.gate.check == "reason_survival"]
    if not (short := [check for check in own if check.status == "fail" or check.value < check.threshold]):
        return
    row = tables["summary"].loc[explainer]
    ranks = tables["reason_ranks"].loc[lambda table: table.index.isin([explainer], level="explainer")]
    ranks = ranks["survival"].droplevel("explainer")
    # The check skips rare ranks, and a shared copy may lack the weakest one.
    weakest_rank = min(ranks.index[np.isclose(ranks, row["reason_survival"])], default=None)
    min_count = int(row.get("min_reason_count", 0))
    remedy = (
        f"Withhold codes of low confidence (min_confidence={suggest_min_confidence(short[0].threshold):g})"
    )
    if weakest_rank is not None and weakest_rank <= min_count:
        remedy = (
            f"With min_count={min_count}, no min_confidence withholds the code at rank {weakest_rank}. "
            "Steady the model, or sum related features into one code"
        )
    if safe and min_count <= safe < len(ranks):
        remedy += f", or show {counted(safe, 'code')} (count={safe})"
    if all(check.site for check in short):
        yield f"Codes survive retraining too rarely for {listed(check.site for check in short)}. {remedy}."
    elif weakest_rank is None:
        yield f"Codes survive retraining too rarely at the weakest rank. {remedy}."
    else:
        survival = percent(row["reason_survival"])
        yield f"The code at rank {weakest_rank} survives retraining {survival} of the time. {remedy}."
    swaps = tables["reason_swaps"]
    swaps = swaps[(swaps.index == explainer) & (swaps["share"] >= _RARE_SWAP)].head(_MOST_SWAPS)
    if len(swaps):
        named = "; ".join(
            f"{a!r} and {b!r} ({percent(share)})" for a, b, share in swaps.itertuples(index=False)
        )
        yield (
            f"These codes trade places most often: {named}. If two of them mean the same, make them one code."
        )

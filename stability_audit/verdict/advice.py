"""What to do next, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, floor, inf, isnan, log2, log10, sqrt

import pandas as pd

from stability_audit.errors import listed
from stability_audit.stats.growth import guessed_growth, replicability
from stability_audit.stats.measures import SKILL
from stability_audit.stats.replicability import CAUSES
from stability_audit.verdict.checks import Check, overall

TO_SEARCH = (
    "To find a change that passes, call sa.remedies as you called sa.audit, or run stability-audit remedies "
    "with the same flags."
)
_ON_THE_CURVE = ("replicability", "tail_replicability", "site_replicability", "reason_survival")
NEGLIGIBLE = 0.005
_FACTORS = (2, 5, 10, 20, 50)
# An interval that only just clears the threshold would miss it in every second rerun.
_ROOM = 0.7
_MOST_TIMES = 30
_TIMES_THE_ROWS = (1.5, 2, 3, 4, 6, 10, 20, _MOST_TIMES)


def advice_on(checks: Sequence[Check], row: pd.Series, target: float, sample: str) -> list[str]:
    """For one explainer's checks and its row of the summary.

    `target` is the replicability to reach, and `sample` what the interval of skill takes as its sample.
    """
    failed = [check for check in checks if check.status == "fail"]
    if row["flat_share"] == 1:
        return ["Every explanation is flat. Check that the model uses its features and the explainer works."]
    # The last gates are the most basic.
    advice = list(dict.fromkeys(check.gate.advice for check in reversed(failed) if check.gate.advice))
    advice += [check.gate.advice for check in checks if check.gate.only_doubts and check.status != "pass"]
    checks = [check for check in checks if not check.gate.only_doubts]
    if not any(check.gate.topic == "faithfulness" for check in failed):
        stable = all(
            check.status == "pass" for check in checks if check.gate.topic in ("stability", "reasons")
        )
        advice += _on_cause(row, target, passed=stable)
        # Without the model there is nothing to change, and without skill nothing worth steadying.
        if not stable and any(check.gate in SKILL.gates and check.looks_met for check in checks):
            advice.append(TO_SEARCH)
    if sites := dict.fromkeys(check.site for check in failed if check.site and _lags(check, checks)):
        advice.append(f"Results are worse for {listed(sites)} than elsewhere. See how those subjects differ.")
    if not failed:
        advice += _on_doubt([check for check in checks if check.status == "inconclusive"], row, sample)
    return advice


def _lags(failed: Check, checks: Sequence[Check]) -> bool:
    """Whether another site or level does better. A large one may fail alone just for its narrow interval."""
    peers = [c for c in checks if c.site and c.gate is failed.gate and c.by == failed.by]
    return any(c.status == "pass" or (c.status != "fail" and c.value > failed.high) for c in peers)


def _on_cause(row: pd.Series, target: float, *, passed: bool) -> Iterator[str]:
    cause = row["cause"]
    if not cause or row[f"{cause}_part"] < NEGLIGIBLE:
        return
    factor = next((f for f in _FACTORS if _expected(row, f) >= min(target + 0.1, 0.99)), 10)
    source, remedy = CAUSES[cause].source, CAUSES[cause].remedy.format(factor=factor)
    text = f"The largest part of the instability ({row[f'{cause}_share']:.0%}) comes from {source}. "
    text += f"Stability is good enough. To improve it, {remedy}." if passed else f"To reduce it, {remedy}."
    if row["replicability_low"] > 0 and _expected(row, factor) >= row["replicability"] + 0.01:
        subject = f"With {factor} times the rows, mean" if cause == "data" else "Mean"
        forecast = f"from {row['replicability']:.2f} to about {_expected(row, factor):.2f}"
        text += f" {subject} replicability should go {forecast}."
    yield text


def _expected(row: pd.Series, factor: float) -> float:
    """Replicability with `factor` times the rows, or with the largest noise divided by it."""
    if row["apart"] <= 0:
        return float(row["replicability"])
    if row["cause"] == "data":
        return _with_more_rows(row["replicability"], row, factor)
    removed = row[f"{row['cause']}_part"] * (1 - 1 / factor) + row["data_part"] / 2
    return float(row["apart"] / max(1 - removed, row["apart"]))


def _on_doubt(open_checks: Sequence[Check], row: pd.Series, sample: str) -> Iterator[str]:
    unmeasured = {check.gate.check: check.gate for check in open_checks if isnan(check.value)}
    topics = {gate.topic for gate in unmeasured.values()}
    if "stability" in topics and not row["pairs"]:
        yield "Replicability needs refits on disjoint training rows. Name them with pairs=."
    if "faithfulness_gain" in unmeasured and not isnan(row["faithfulness"]):
        yield "The check of faithfulness compares subjects with each other. Audit about 30 subjects or more."
    if ("skill" in unmeasured or "faithfulness" in topics) and isnan(row["faithfulness"]):
        yield (
            "Faithfulness and accuracy need the model, and no number of refits or subjects replaces it. "
            "Run sa.audit, or turn those checks off in the policy."
        )
    if "data" in topics:
        yield "This audit was saved before its data could be checked for leaks. Run it again."
    measured = [check for check in open_checks if not isnan(check.value)]
    if any(isnan(check.low) and check.gate not in SKILL.gates for check in measured):
        yield "There are too few refits for an interval. About 30 refits would give one."
    for check in measured:
        if check.gate in SKILL.gates:
            yield _more_held_out(check, sample)
    if bounded := [check for check in measured if not isnan(check.low) and check.gate not in SKILL.gates]:
        # One clear failure settles the verdict, but a pass needs every check.
        failing = [check for check in bounded if not check.looks_met]
        deciding = min(failing, key=_times_the_audit) if failing else max(bounded, key=_times_the_audit)
        if deciding.data_noise and _times_the_audit(deciding) > _MOST_TIMES:
            yield from _more_data([check for check in bounded if check.data_noise], row)
        else:
            yield _more_of(deciding, row)


def _times_the_audit(check: Check) -> float:
    """By what factor the variance that is not the data set's must shrink to clear the threshold."""
    gap = abs(check.value - check.threshold)
    reach = check.value - check.low if check.value > check.threshold else check.high - check.value
    left = gap**2 - check.data_noise * reach**2
    return (1 - check.data_noise) * reach**2 / (_ROOM**2 * left) if left > 0 else inf


def _opening(check: Check) -> str:
    return f"{check.title} is {check.value:.2f}, but its interval includes {check.threshold:g}."


def _more_of(check: Check, row: pd.Series) -> str:
    opening, times = _opening(check), _times_the_audit(check)
    by_refits = check.refit_noise / (1 - check.data_noise)

    def refits(factor: float) -> str:
        return f"{_round_up(row['refits'] * factor):,} refits (now {row['refits']:,})"

    def subjects(factor: float) -> str:
        kind = "subjects" if row["groups"] == row["subjects"] else "groups of subjects"
        return f"{_round_up(row['groups'] * factor):,} {kind} (now {row['groups']:,})"

    if times > _MOST_TIMES:
        needed = f"{refits(_MOST_TIMES)} and {subjects(_MOST_TIMES)}"
        return f"{opening} Even {needed} may not settle it. Try a more stable model or explainer instead."
    needed, times_the_subjects = f"{refits(times)} and {subjects(times)}", times
    share, more = (by_refits, refits) if by_refits >= 0.5 else (1 - by_refits, subjects)
    left = 1 / times - (1 - share)
    if left > 0 and share / left < 2 * times:
        needed, times_the_subjects = more(share / left), share / left if more is subjects else 1
    status = "pass" if check.looks_met else "fail"
    advice = f"{opening} About {needed} should settle it, likely as a {status}."
    if times_the_subjects > 1 and row["groups"] != row["subjects"]:
        return f"{advice} If your table has fewer groups than that, it takes new data."
    if 0 < row["rows"] < row["subjects"] * times_the_subjects:
        return f"{advice} That takes new data, since the table has {row['rows']:,} rows."
    return advice


def _more_data(checks: Sequence[Check], row: pd.Series) -> Iterator[str]:
    """For open checks of replicability, whose figures rise with the rows while their intervals shrink."""
    if isnan(row["quarter"]):
        yield (
            "Without fits on quarters of the rows, the interval of replicability is wider. "
            "sa.audit makes them where the data and the model allow."
        )
    hardest = min(checks, key=lambda check: check.low - check.threshold)
    opening = f"{_opening(hardest)} Only more data can settle that."
    if row["replicability_low"] <= 0:
        yield f"{opening} How much is unknown, since these explanations may be chance alone."
        return
    for factor in _TIMES_THE_ROWS:
        status = overall(_foreseen(check, row, factor).status for check in checks)
        if status != "inconclusive":
            rows = f"{factor:g} times the rows"
            if row["rows"]:
                rows = f"{_round_up(row['rows'] * factor):,} rows (now {row['rows']:,})"
            new = "" if row["groups"] == row["subjects"] else ", with the new ones in new groups,"
            yield f"{opening} About {rows}{new} should settle it, likely as a {status}."
            return
    yield f"{opening} Even {_MOST_TIMES} times the rows may be too few. Try a more stable model instead."


def rows_to_pass(checks: Sequence[Check], row: pd.Series) -> int | None:
    """About how many rows would make the open checks of stability pass, if the learning curve tells."""
    open_checks = [check for check in checks if check.status != "pass" and check.gate.check in _ON_THE_CURVE]
    if open_checks and row["replicability_low"] > 0:
        for factor in _TIMES_THE_ROWS:
            if overall(_foreseen(check, row, factor).status for check in open_checks) == "pass":
                return _round_up(row["rows"] * factor)
    return None


def _foreseen(check: Check, row: pd.Series, factor: float) -> Check:
    """The check with `factor` times the rows. The width of its interval follows what is left up to 1."""
    # Reasons swap places by the size of the noise, where r falls by its square.
    value = _with_more_rows(check.value, row, sqrt(factor) if "survival" in check.gate.check else factor)
    width = (1 - value) / (1 - check.value or 1) / _ROOM
    low, high = (value + width * (end - check.value) for end in (check.low, check.high))
    return replace(check, value=value, low=low, high=high)


def _with_more_rows(value: float, row: pd.Series, factor: float) -> float:
    # Many doublings compound the chance in the measured growth, so the steadier guess counts for half.
    growth = sqrt(row["growth"] * guessed_growth(row["apart"], row["overlap"]))
    return float(replicability(value, growth ** log2(factor)))


def _more_held_out(check: Check, sample: str) -> str:
    opening = "It is not clear whether the model predicts well enough, and more refits would not tell."
    if isnan(check.low) or _times_the_audit(check) > _MOST_TIMES:
        return f"{opening} It needs far more {sample}, or a better model."
    return f"{opening} About {_round_up(_times_the_audit(check))} times the {sample} should settle it."


def _round_up(number: float) -> int:
    """To two significant digits."""
    step = 10 ** max(0, floor(log10(number)) - 1)
    return ceil(number / step) * step

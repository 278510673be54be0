"""What the page of a comparison says, beyond the comparison's own reasons."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from stability_audit.plots.labels import labels
from stability_audit.report.headline import on_skill
from stability_audit.report.wording import rows
from stability_audit.result.audit_result import AuditResult
from stability_audit.verdict import Comparison
from stability_audit.verdict.comparison import no_approval

_SHORT_PATH = 40


def version_names(names: Sequence[str]) -> dict[str, str]:
    """Long paths go without the folders that they share at their start and at their end."""
    if max(map(len, names)) <= _SHORT_PATH:
        return dict(zip(names, labels(names), strict=True))
    paths = [re.findall(r"[^/\\]*[/\\]|[^/\\]+", name) for name in names]
    start = _shared([path[:-1] for path in paths])
    end = _shared([path[:start:-1] for path in paths])
    short = ("…/" * bool(start) + "".join(path[start : len(path) - end]) + "…" * bool(end) for path in paths)
    return dict(zip(names, labels(short), strict=True))


def _shared(paths: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def warnings(comparison: Comparison, candidates: Mapping[str, AuditResult]) -> Iterator[str]:
    """What the status hides about the last version, since it only holds that against the one before."""
    last = comparison.names[-1]
    if caveat := no_approval(comparison):
        yield caveat
    if comparison.standings:
        if comparison.standings.easier:
            yield comparison.standings.easier
        if comparison.status != "pass" and candidates[last].verdict.status == "fail":
            yield f"The audit of {last!r} itself fails."
        yield from on_skill(candidates[last], repr(last))


def with_short_names(sentence: str, short: Mapping[str, str]) -> str:
    for name, shown in short.items():
        sentence = sentence.replace(repr(name), repr(shown))
    return sentence


def clear_leader(comparison: Comparison) -> bool:
    """Whether the first in the ranking is ahead of the second by verdict, accuracy or stability."""
    first, second = rows(comparison.table)[:2]
    pairs = comparison.differences
    pair = pairs[pairs[["first", "second"]].isin([first["candidate"], second["candidate"]]).all(axis=1)]
    ahead = first["status"] != second["status"] or second["skill"] < first["skill_low"]
    return bool(ahead or pair["steadier"].item() == first["candidate"])


def headline(comparison: Comparison) -> str:
    """With a place for the new version's name, and one for the old's."""
    change, standings = comparison.change, comparison.standings
    stability, story = standings and standings.status, change and change.status
    if stability == "fail":
        return "{} is less stable than {}."
    if story == "fail":
        return "{} explains people differently from {}."
    if stability == "inconclusive":
        return "These audits cannot tell whether {} is less stable than {}."
    if story == "inconclusive":
        return "It is not settled whether {} explains people as {} did."
    last = standings.differences.iloc[-1] if standings else None
    # A pass lets a small loss through, and a change that was waived.
    if change and change.named:
        return "{} explains people differently from {}, which was allowed."
    if last is not None and last["difference_high"] < 0:
        return "{} is less stable than {}, but by no more than is allowed."
    if change and change.measured_status != "pass":
        return "{} may explain people differently from {}, which was allowed."
    if change:
        return "{} explains people as {} did."
    steadier = last is not None and last["difference_low"] > 0
    return "{} is more stable than {}." if steadier else "{} is not shown to be less stable than {}."

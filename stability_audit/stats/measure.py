"""What it takes to declare a measure. `measures.py` holds the declarations."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from stability_audit import formats
from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.block import Block
from stability_audit.stats.replicability import Agreement


@dataclass(frozen=True)
class Gate:
    """A check of the verdict, with its key in the policy. A default of None leaves it off."""

    check: str
    rule: Literal[">=", "<=", ">"]
    default: float | None
    title: str
    question: str
    _: KW_ONLY
    # What else the docstring of `Policy` says about the key.
    detail: str = ""
    advice: str = ""
    topic: Literal["stability", "faithfulness", "data", "reasons", "other"] = "other"
    # Checked over all subjects; at each site; or over all, at each site and at each level of a `by` column.
    where: Literal["overall", "sites", "everywhere"] = "overall"
    # Where there is no figure there is no check. Any other gate is then inconclusive.
    if_measured: bool = False
    # Falling short shows that the audit cannot tell, and not that the explanations fail.
    only_doubts: bool = False

    @property
    def key(self) -> str:
        return f"{'max' if self.rule == '<=' else 'min'}_{self.check}"

    @property
    def bound(self) -> str:
        return {">=": "at least", "<=": "at most", ">": "more than"}[self.rule]


@dataclass(frozen=True)
class Measure:
    """A figure of an explainer: a column of the summary and, where subjects have their own, of theirs."""

    name: str
    label: str
    # Beside the label, in the report's table of explainers. A measure without one is left out of it.
    meaning: str | None = None
    _: KW_ONLY
    # From a block, (subject,) or, where fits are a sample to resample, (subject, fit).
    score: Callable[[Block], Floats] | None = None
    # The parts of the evidence, "pairs" or "drops", without which it is not measured.
    needs: tuple[str, ...] = ()
    # For a score that rests on other subjects too: from all blocks' scores, the folds and the drops.
    pooled: Callable[[Floats, Ints, Any], Floats] | None = None
    # In place of a score: from the correlations between control fits.
    derived: Callable[[Agreement], Floats | None] | None = None
    # The figure is this quantile of the subjects' own values, and not that of their mean.
    quantile: float = 0
    # The subjects that count: those with any refit that is not flat, those that are not quiet, or all.
    over: Literal["explained", "judged", "all"] = "explained"
    range: tuple[float, float] = (-1, 1)
    # "exact" is for a count of this audit's own subjects, which has no error.
    interval: Literal["estimated", "exact", "none"] = "none"
    format: Callable[[float], str] = formats.fixed
    gates: tuple[Gate, ...] = ()
    # Whether the terminal and the top of an MLflow run show it.
    leading: bool = False

    def __post_init__(self) -> None:
        if self.gates and self.interval == "none":
            raise TypeError(f"{self.name} has a gate, and so needs an interval.")

    @property
    def columns(self) -> list[str]:
        """Those that hold its value, and the ends of its interval."""
        ends = ("_low", "_high") if self.interval == "estimated" else ("", "")
        return [self.name + end for end in ("", *ends)]

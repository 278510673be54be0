"""How attributions become a short list of reasons."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from stability_audit.data.feature_sets import Membership, list_members, partition_features, sum_by_set
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.errors import InputError, listed, require_count, unknown_name

NONE = -1
_DIRECTIONS, _REFERENCES = ("up", "down", "either"), ("all", "cutoff")
_MOST_REASONS = 20
# An attribution below this share of the subject's largest is rounding.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class ReasonCodes:
    """Describes the short list of reasons that each person is shown.

    Pass it as `reason_codes` to `sa.audit`, `sa.remedies` or `sa.StableExplainer`. The verdict then checks
    that these reasons survive retraining; see docs/method/reasons.md. Without it, a subject's reasons are its
    four largest features, and the verdict does not check them.

    With a cutoff, an audit first trains one model for each fold, and takes its subjects from the held-out
    rows beyond the cutoff. Of a table of new subjects, it keeps those beyond the cutoff. A baseline's
    subjects all stay, but only those beyond the cutoff get reasons.

    The options follow the commentary to US Regulation B: about four principal reasons at most, measured
    against all applicants or against those at the cutoff. We know of no rule that sets a threshold for their
    stability, so an audit is evidence and does not establish compliance.

    Args:
        count: The most reasons for one person.
        direction: "up" lists what raises the explained output, and "down" what lowers it. "either" lists the
            largest attributions, each with its sign.
        cutoff: Only people at or above it get reasons, or at or below it for "down". It is a prediction, or a
            probability of the audit's `positive` class.
        codes: Names for sets of features whose attributions are summed into one reason, such as `{"Credit
            history": ["late", "defaults"]}`. Any other feature is its own code. As with `summed`, the
            verdict fails if the sets are so large that they hide too much (`max_hidden_share`).
        reference: Who a person is compared with. "all" draws the background from all rows, and "cutoff" from
            the rows just on the good side of the cutoff.
        min_confidence: Reasons with a lower confidence are withheld. The others keep their rank.
        min_count: Always show this many of a person's strongest reasons, whatever their confidence. The
            verdict counts them like any other reason that is shown. A person gets fewer only if fewer
            codes are left that push in the `direction`.
        descriptions: The sentence for the notice of each code, such as `{"Credit history": "Too many late
            payments."}`. A code without a sentence is described by its name.

    Examples:
        >>> codes = sa.ReasonCodes(count=2, cutoff=180, codes={"Blood lipids": X.loc[:, "s1":"s5"].columns})
        >>> audited = sa.audit("linear", X, y, reason_codes=codes, refits=12, track=False, n_jobs=1)
        >>> audited.reason_codes.head(4).round({"attribution": 0, "confidence": 1})
           subject  rank          code  attribution  confidence
        0        0     1           bmi         30.0         1.0
        1        0     2  Blood lipids         29.0         1.0
        2        9     1  Blood lipids         44.0         1.0
        3        9     2           bmi         19.0         0.9
    """

    count: int = 4
    direction: Literal["up", "down", "either"] = "up"
    cutoff: float | None = None
    codes: Mapping[str, Sequence[Hashable]] | None = None
    reference: Literal["all", "cutoff"] = "all"
    min_confidence: float = 0
    min_count: int = 0
    descriptions: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        require_count("The count of reasons", self.count, 1)
        if self.count > _MOST_REASONS:
            raise InputError(f"The count of reasons is {self.count}, and can be {_MOST_REASONS} at most.")
        for name, known in (("direction", _DIRECTIONS), ("reference", _REFERENCES)):
            if getattr(self, name) not in known:
                raise unknown_name(f"{name} of reasons", getattr(self, name), known)
        if self.cutoff is not None and not _is_number(self.cutoff):
            raise InputError(f"The cutoff must be a number or None, but is {self.cutoff!r}.")
        if self.reference == "cutoff" and self.cutoff is None:
            raise InputError("reference='cutoff' holds people against those at the cutoff. Give a cutoff.")
        if not (_is_number(self.min_confidence) and 0 <= self.min_confidence <= 1):
            raise InputError(f"min_confidence must be from 0 to 1, but is {self.min_confidence!r}.")
        require_count("min_count", self.min_count, 0)
        if self.min_count > self.count:
            raise InputError(
                f"min_count={self.min_count} exceeds count={self.count}. Lower min_count or raise count."
            )
        _validate_descriptions(self.descriptions)

    @classmethod
    def of(cls, given: Any) -> ReasonCodes | None:
        """From the option: a `ReasonCodes`, a mapping of its fields, or None."""
        if isinstance(given, Mapping):
            for key in given.keys() - cls.__dataclass_fields__.keys():
                raise unknown_name("key of reason_codes", key, cls.__dataclass_fields__)
            return cls(**given)
        if not isinstance(given, cls | None):
            raise InputError(f"reason_codes must be sa.ReasonCodes(...) or None, but is {given!r}.")
        return given

    def to_dict(self) -> dict[str, Any]:
        """As JSON values."""
        codes = self.codes and {
            str(name): list(map(str, list_members(members))) for name, members in self.codes.items()
        }
        return {
            "count": int(self.count),
            "direction": self.direction,
            "cutoff": None if self.cutoff is None else float(self.cutoff),
            "codes": codes,
            "reference": self.reference,
            "min_confidence": float(self.min_confidence),
            "min_count": int(self.min_count),
            "descriptions": {str(code): text for code, text in (self.descriptions or {}).items()} or None,
        }

    def with_sets(self, sets: Mapping[str, Sequence[Hashable]] | None) -> ReasonCodes:
        """For features that are shown summed: each set is a code too, unless it lies within one."""
        codes = {name: set(list_members(members)) for name, members in (self.codes or {}).items()}
        added = {}
        for name, members in (sets or {}).items():
            own = set(list_members(members))
            if any(own <= code for code in codes.values()):
                continue
            if clashing := [code for code in codes if own & codes[code] or code == name]:
                raise InputError(
                    f"The summed set {name!r} clashes with the reason code {listed(clashing)}. Put all of "
                    "a set into one code, or keep its name and features out of the codes."
                )
            added[name] = members
        return replace(self, codes={**(self.codes or {}), **added}) if added else self

    def restrict_descriptions(self, code_names: Iterable[Hashable]) -> ReasonCodes:
        """Return a copy that has descriptions only for `code_names`, keyed by text."""
        known_codes = set(map(str, code_names))
        descriptions = {
            str(code): text for code, text in (self.descriptions or {}).items() if str(code) in known_codes
        }
        return replace(self, descriptions=descriptions or None)

    def select_displayed(self, reasons: Reasons, confidence: Floats) -> Bools:
        """Return the (subject, rank) mask of the reasons that a subject beyond the cutoff is shown.

        A NONE entry in the middle of a list does not count towards `min_count`.
        """
        is_principal = reasons.given.cumsum(axis=-1) <= self.min_count
        return reasons.given & (is_principal | (confidence >= self.min_confidence))

    def distance(self, scores: Floats) -> Floats:
        """How far beyond the cutoff each probability or prediction lies."""
        if self.cutoff is None:
            return np.full(np.shape(scores), np.inf)
        return self.cutoff - scores if self.direction == "down" else scores - self.cutoff

    def beyond(self, scores: Floats) -> Bools:
        return self.distance(scores) >= 0


def _validate_descriptions(descriptions: Any) -> None:
    if not isinstance(descriptions, Mapping | None):
        raise InputError(
            "descriptions must map each code to a sentence, as in {'income': 'Your income is too low.'}, "
            f"but is {descriptions!r}."
        )
    for code, text in (descriptions or {}).items():
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"descriptions[{code!r}] must be a non-empty string, but is {text!r}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)


@dataclass(frozen=True, eq=False)
class Coder:
    """`ReasonCodes` on given features. Arrays have the codes, or the places of a list, as their last axis."""

    rule: ReasonCodes
    names: pd.Index
    membership: Membership = None

    @classmethod
    def of(cls, rule: ReasonCodes, features: pd.Index, kind: str = "reason code") -> Coder:
        return cls(rule, *partition_features(rule.codes, features, kind))

    def summed(self, attributions: Any) -> Floats:
        """From (..., feature) to (..., code)."""
        values = sum_by_set(attributions, self.membership)
        sizes = np.abs(values)
        return values * (sizes > _ROUNDING * sizes.max(axis=-1, keepdims=True))

    def describe_codes(self) -> list[str]:
        """Return the description of each code in `names`, or the name where it has none."""
        descriptions = self.rule.descriptions or {}
        return [descriptions.get(name, name) for name in map(str, self.names)]

    def strength(self, values: Floats) -> Floats:
        """What codes are ranked by. Only one whose strength is positive can be a reason."""
        direction = self.rule.direction
        return np.abs(values) if direction == "either" else values if direction == "up" else -values

    def leading(self, values: Floats, count: int) -> Reasons:
        strength = self.strength(values)
        codes = np.full((*values.shape[:-1], count), NONE)
        for place in range(min(count, values.shape[-1])):
            best = strength.argmax(axis=-1, keepdims=True)
            codes[..., place] = np.where(np.take_along_axis(strength, best, -1) > 0, best, NONE)[..., 0]
            strength = strength.copy() if place == 0 else strength
            np.put_along_axis(strength, best, 0, -1)
        return Reasons(codes, np.take_along_axis(values, codes, -1) * (codes != NONE))

    def in_words(self, reasons: Reasons) -> list[str]:
        """Each subject's list as one text. Where a code can push either way, it says which."""
        ways = [" (up)", " (down)"] if self.rule.direction == "either" else ["", ""]
        return [
            "; ".join(f"{self.names[key // 2]}{ways[key % 2]}" for key in keys if key >= 0)
            for keys in reasons.keys
        ]


@dataclass(frozen=True, eq=False)
class Reasons:
    """Lists of codes, the strongest first and filled up with NONE, and their attributions."""

    codes: Ints
    attributions: Floats

    def __getitem__(self, subjects: Any) -> Reasons:
        return Reasons(self.codes[subjects], self.attributions[subjects])

    @property
    def given(self) -> Bools:
        return self.codes != NONE

    def only(self, shown: Bools) -> Reasons:
        return Reasons(np.where(shown, self.codes, NONE), self.attributions * shown)

    @property
    def first(self) -> Ints:
        """The key of the first reason that is given."""
        return np.take_along_axis(self.keys, self.given.argmax(axis=-1, keepdims=True), -1)[..., 0]

    @property
    def keys(self) -> Ints:
        """Equal for the same reason: the same code, pushing the same way."""
        return 2 * self.codes + (self.attributions < 0)

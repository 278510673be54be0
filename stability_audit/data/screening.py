"""Points out columns that should probably not be features: ids, and the target in disguise."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stability_audit.data.schema import Bools, Feature, Floats, Ints
from stability_audit.errors import InputError

_MOST_ROWS = 5000
_FEWEST_ROWS = 20
_MOST_REMARKS = 8
_NEARLY_ALL = 0.98
_FEW_VALUES = 20
# A gap gives the target away if it is right this often, and makes a quarter of the errors of a plain guess.
_TELLING_GAPS = 0.965
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|subject|patient)([\W_]*(no|nr|number))?$)|[a-z]I[Dd]$|^ID"
)


@dataclass(frozen=True, eq=False)
class Screening:
    # A row for each column that may be the target in disguise, with the clue.
    leaks: pd.DataFrame
    # One sentence for each suspect column.
    remarks: list[str]


def screen(X: pd.DataFrame, y: ArrayLike, *, survival: bool = False) -> Screening:
    """Large tables are judged on a sample of their rows. A `survival` has two parts to give away."""
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS])
    target = pd.Series(np.asarray(y)[rows])
    parts = [_Target(part) for part in ([target.abs(), target > 0] if survival else [target])]
    leaks, remarks = {}, []
    for name, column in X.iloc[rows].items() if len(X) >= _FEWEST_ROWS else ():
        feature = Feature.of(column)
        values = feature.encode(column)
        if survival:
            _refuse_outcome(feature, values, target.to_numpy())
        if clue := next(filter(None, (part.disguised_as(feature, values) for part in parts)), None):
            leaks[str(name)] = clue
            remarks.append(
                f"Column {name!r} may be the target in disguise: {clue}. "
                "Drop it unless it is known when the model is used."
            )
        elif clue := _id_clue(feature, values[~np.isnan(values)]):
            remarks.append(
                f"Column {name!r} looks like an id: {clue}. Drop it (--drop), make it the index of X (--id), "
                "or pass it as groups (--groups)."
            )
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"{len(remarks) - _MOST_REMARKS} more columns are suspect in these ways."]
    return Screening(pd.DataFrame(leaks.items(), columns=["feature", "clue"], dtype=str), remarks)


def _refuse_outcome(feature: Feature, values: Floats, target: Floats) -> None:
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) == 2 and len(np.unique(codes == (target > 0))) == 1:
        part = "event"
    elif np.isfinite(values).all() and _rank_correlation(values, np.abs(target)) > 1 - 1e-9:
        part = "duration"
    else:
        return
    raise InputError(f"Column {feature.name!r} of X holds the {part} itself. Drop it (--drop).")


def _id_clue(feature: Feature, values: Floats) -> str | None:
    if len(values) < _FEWEST_ROWS or feature.dtype.kind in "mM" or not (feature.categorical or feature.whole):
        return None
    distinct = len(np.unique(values))
    if feature.categorical and distinct > 0.9 * len(values):
        return "nearly every row has its own value"
    if not feature.categorical and distinct == len(values):
        in_order = abs(np.sign(np.diff(values)).mean()) == 1
        if in_order or np.ptp(values) < 1.05 * distinct:
            return "it numbers the rows"
    if distinct > _FEW_VALUES and _ID_NAME.search(str(feature.name)):
        return "so says its name"
    return None


class _Target:
    def __init__(self, y: pd.Series) -> None:
        self.codes, levels = pd.factorize(y, use_na_sentinel=False)
        self.numbers = y.to_numpy(np.float64) if y.dtype.kind in "iuf" and len(levels) > 2 else None
        self.has_classes = len(levels) <= _FEW_VALUES

    def disguised_as(self, feature: Feature, values: Floats) -> str | None:
        known = np.isfinite(values)
        if (share := self._told_by(known)) >= _TELLING_GAPS:
            return f"whether it is missing gives the target of {share:.0%} of the rows"
        # Gaps may have been filled, with "none" or 0.
        levels, counts = np.unique(values[known], return_counts=True)
        if len(levels) > 2 and (share := self._told_by(values != levels[counts.argmax()])) >= _TELLING_GAPS:
            return f"whether it has its commonest value gives the target of {share:.0%} of the rows"
        if self.numbers is not None and not feature.categorical and known.sum() >= _FEWEST_ROWS:
            r = _rank_correlation(values[known], self.numbers[known])
            if abs(r) >= _NEARLY_ALL:
                return f"their rank correlation is {r:.3f}"
        if self.has_classes:
            if _tells_classes(feature, values, self.codes):
                return "it alone gives the target of nearly every row"
            if 0.5 <= known.mean() < 1 and _tells_classes(feature, values[known], self.codes[known]):
                return "it alone gives the target of nearly every row where it is known"
        elif self.numbers is not None and feature.categorical:
            cells = pd.Series(self.numbers).groupby(values, dropna=False)
            left = np.var(self.numbers - cells.transform("mean"))
            if cells.ngroups < len(values) / 5 and left < (1 - _NEARLY_ALL**2) * self.numbers.var():
                return "its values fix the target almost exactly"
        return None

    def _told_by(self, known: Bools) -> float:
        """The share of rows where the gaps tell whether the target has one value, such as a class or zero."""
        rows, counts = len(known), np.bincount(self.codes)
        wrong = known.sum() + counts - 2 * np.bincount(self.codes, known)
        wrong, by_guessing = np.minimum(wrong, rows - wrong), np.minimum(counts, rows - counts)
        telling = (by_guessing >= _FEWEST_ROWS / 2) & (wrong <= by_guessing / 4)
        return float(1 - wrong[telling].min(initial=rows) / rows)


def _tells_classes(feature: Feature, values: Floats, classes: Ints) -> bool:
    """Among rows in the feature's order, a class changes only where the feature tells classes apart."""
    by_chance = 1 - np.sum((np.bincount(classes) / len(values)) ** 2)
    changes = np.count_nonzero(np.diff(classes[_order(values)]))
    needed = len(np.unique(values if feature.categorical else classes))
    expected = by_chance * len(values)
    return bool(expected > 3 * needed and changes - (needed - 1) <= (1 - _NEARLY_ALL) * expected)


def _order(values: Floats) -> Ints:
    """Sorted by value, with ties shuffled: a file that is sorted by its target must not look like a leak."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    return shuffled[np.argsort(values[shuffled], kind="stable")]


def _rank_correlation(a: Floats, b: Floats) -> float:
    if np.ptp(a) == 0 or np.ptp(b) == 0:
        return 0
    first, second = _centred_ranks(a), _centred_ranks(b)
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))


def _centred_ranks(values: Floats) -> Floats:
    _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts + len(values)) / 2)[levels]

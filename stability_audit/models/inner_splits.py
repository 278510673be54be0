"""Keeps groups whole wherever an estimator holds out rows of its own, to cross-validate or to stop early."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from numbers import Integral, Real
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection as selection
from sklearn.utils import _safe_indexing as rows_of  # public, in spite of its name

from stability_audit.data.forms import find_polars_columns
from stability_audit.data.schema import Bools, Ints
from stability_audit.errors import InputError, listed
from stability_audit.models.estimators import nested
from stability_audit.models.libraries import is_library_code, library_of
from stability_audit.models.libraries.base import FitRows
from stability_audit.models.libraries.sklearn import stops_early
from stability_audit.models.wrapper import Wrapper
from stability_audit.signatures import get_signature

_FOLDS = (
    selection.KFold | selection.StratifiedKFold | selection.RepeatedKFold | selection.RepeatedStratifiedKFold
)
_SHUFFLES = selection.ShuffleSplit | selection.StratifiedShuffleSplit
_VALIDATION_ROWS = {"eval_set", "eval_X", "X_val"}


def validates_inside(estimator: Any, fitted_parts: list[Any], rows: int) -> bool:
    """Whether training holds out rows of its own."""
    return any(
        "cv" in part.get_params(deep=False)
        or stops_early(part, rows)
        or library_of(part).validation_share(part, fitted, rows, grouped=True)
        for part, fitted in zip(nested(estimator), fitted_parts, strict=False)
    )


@dataclass(eq=False, repr=False)
class Units:
    """The groups of one refit's rows, and of every subset of them that an inner split has made.

    A part deep in an estimator is not told which rows it gets, so they are known by their targets.
    """

    groups: Ints | None
    seed: int
    classification: bool
    # The user named no groups. Where these cannot be followed, the model splits as it does for the user.
    found: bool = False
    _subsets: list[tuple[Ints, Ints]] = field(default_factory=list)

    def __deepcopy__(self, memo: Any) -> Units:
        return self  # Clones of a part must learn of each other's splits.

    def of(self, y: Any) -> Ints | None:
        if self.groups is None or y is None or len(y) == len(self.groups):
            return self.groups
        own = _pattern(y)
        for known, groups in reversed(self._subsets):
            if len(known) == len(own) and _recodes(own, known):
                return groups
        if self.found:
            return np.arange(len(y))
        raise InputError(
            "A part of the model that holds out rows of its own comes after a step that adds or drops rows, "
            "so it cannot keep groups whole. Pass a training function that takes `groups`."
        )

    def subset(self, y: Any, groups: Ints, rows: Ints) -> Ints:
        """The rows in an order of their own, since subsets of a sorted table could have equal targets."""
        rows = np.random.default_rng([self.seed, len(self._subsets)]).permutation(rows)
        if y is not None:
            self._subsets.append((_pattern(np.asarray(y)[rows]), groups[rows]))
        return rows

    def drawn(self, y: Any, groups: Ints, share: float, rng: np.random.Generator) -> Bools:
        """Which rows are in a random share of the groups. Each class keeps a group outside it."""
        groups = pd.factorize(groups)[0]
        strata = np.zeros(groups.max() + 1)
        if self.classification and y is not None:
            # A group counts as its rarest class.
            _, labels, sizes = np.unique(np.ravel(y), return_inverse=True, return_counts=True)
            strata = pd.Series(sizes.argsort().argsort()[labels]).groupby(groups).min().to_numpy()
        chosen = []
        for stratum in np.unique(strata):
            members = rng.permutation(np.flatnonzero(strata == stratum))
            chosen += members[: min(max(round(share * len(members)), 1), len(members) - 1)].tolist()
        if not chosen:
            raise InputError("It has too few groups to hold some out for the model's own validation.")
        return np.isin(groups, chosen)


def _pattern(y: Any) -> Ints:
    """What recoding or rescaling the targets leaves as it is."""
    return np.unique(np.ravel(y), return_inverse=True)[1]


def _recodes(own: Ints, known: Ints) -> bool:
    """Whether these are the known targets, or one of their classes against the rest."""
    return np.array_equal(own, known) or np.array_equal(own, known == known[own.argmax()])


@dataclass(eq=False)
class _WholeGroups:
    """Splits as `cv` does, but between groups."""

    cv: Any
    units: Units

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self._splits(y))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        whole = self.units.of(y)
        assert whole is not None
        return iter([(self.units.subset(y, whole, train), test) for train, test in self._splits(y)])

    def _splits(self, y: Any) -> list[tuple[Ints, Ints]]:
        cv, units, groups = self.cv, self.units, self.units.of(y)
        assert groups is not None
        rng = np.random.default_rng(units.seed)
        if isinstance(cv, _SHUFFLES):
            splits = []
            for train, test in selection.ShuffleSplit(
                cv.n_splits, test_size=cv.test_size, train_size=cv.train_size, random_state=0
            ).split(groups):
                held = units.drawn(y, groups, len(test) / len(groups), rng)
                rest = np.flatnonzero(~held)
                if spare := len(groups) - len(train) - len(test):
                    targets = None if y is None else np.asarray(y)[rest]
                    rest = rest[~units.drawn(targets, groups[rest], spare / (spare + len(train)), rng)]
                splits.append((rest, np.flatnonzero(held)))
            return splits
        if not isinstance(cv, _FOLDS):
            return list(cv.split(groups, y, groups))
        repeats = getattr(cv, "n_repeats", 1)
        count = min(cv.get_n_splits() // repeats, len(np.unique(groups)))
        stratified = units.classification and y is not None
        splitter = selection.StratifiedGroupKFold if stratified else selection.GroupKFold
        splitters = (splitter(count, shuffle=True, random_state=units.seed + i) for i in range(repeats))
        return [split for repeat in splitters for split in repeat.split(groups, y, groups)]


@contextmanager
def splitting(estimator: Any, fitted_parts: list[Any], units: Units, rows: int) -> Iterator[None]:
    """While an estimator of our own is fitted, its parts split between groups and get what `fit` needs."""
    parts = list(nested(estimator))
    classes = list(map(type, parts))
    for part, fitted in zip(parts, fitted_parts, strict=False):
        # A class of the user's may need its `cv` to be the number that it was given.
        follows = units.groups is not None and (is_library_code(part) or not units.found)
        if follows and (cv := _splitter(part)) is not None:
            # RidgeCV can store its results only when it leaves out single rows.
            unstored = dict.fromkeys({"store_cv_results"} & part.get_params(deep=False).keys(), False)
            part.set_params(cv=_WholeGroups(cv, units), **unstored)
        library = library_of(part)
        share = library.validation_share(part, fitted, rows, grouped=units.groups is not None)
        draws_groups = isinstance(part, Wrapper) and units.groups is not None
        may_crash = library.crashing_polars_dtypes and "polars" in sys.modules
        if share or fitted is not None or draws_groups or may_crash or library.score(part) == "relevance":
            part.__class__ = _with_keywords(type(part), fitted, units)
    yield
    for part, plain in zip(parts, classes, strict=True):
        part.__class__ = plain


def reduce_without_groups(part: Any) -> Any:
    """Return the pickle reduction of what `splitting` leaves in a fitted model, or None for anything else.

    The splitters and the unfitted clones inside the model refer to each training row's group and target.
    """
    if isinstance(part, _WholeGroups):
        return getitem, ([part.cv], 0)
    if original_class := vars(type(part)).get("_original_class"):
        return object.__new__, (original_class,), part.__getstate__()
    return None


def _splitter(part: Any) -> Any:
    """The splitter that a part's `cv` stands for, if it has one that can split between groups."""
    cv = part.get_params(deep=False).get("cv", False)
    if cv is None or (isinstance(cv, Integral) and int(cv) > 1):
        return selection.KFold(cv or 5)
    if isinstance(cv, Real) and 0 < float(cv) < 1:
        return selection.ShuffleSplit(1, test_size=cv)
    if isinstance(cv, selection.LeaveOneOut | selection.LeavePOut):
        return selection.LeavePGroupsOut(getattr(cv, "p", 1))
    # Any other, such as TimeSeriesSplit, is the user's own design.
    return cv if isinstance(cv, _FOLDS | _SHUFFLES) or "Group" in type(cv).__name__ else None


def _with_keywords(plain: Any, fitted: Any, units: Units) -> type:
    """A subclass, so that clones have its `fit` too. That sees the rows as the steps before it left them."""

    @wraps(plain.fit)
    def fit(self: Any, X: Any, y: Any = None, sample_weight: Any = None, **keywords: Any) -> Any:
        self.__class__, library = plain, library_of(self)
        if columns := find_polars_columns(X, library.crashing_polars_dtypes):
            raise InputError(
                f"The Pipeline passes {plain.__name__} the polars columns {listed(columns)}, whose "
                "dtypes crash it. Encode them, or call set_output(transform='pandas') on the Pipeline."
            )
        if isinstance(self, Wrapper):
            return self.fit(X, y, sample_weight, units.of(y))
        if y is None:  # The user's own code has packed the rows for the library.
            return self.fit(X, **keywords)
        share = library.validation_share(self, fitted, len(y), grouped=units.groups is not None)
        share *= _awaits_validation_rows(plain, keywords)
        ranks = library.score(self) == "relevance"
        groups = units.of(y) if share or ranks else None
        train, held = FitRows(X, y, sample_weight, groups), None

        def some(chosen: Bools) -> FitRows:
            rows = np.flatnonzero(chosen)
            if groups is not None:  # A ranker takes one group after another.
                rows = rows[np.argsort(groups[rows], kind="stable")]
            whole = X, y, sample_weight, groups
            return FitRows(*(part if part is None else rows_of(part, rows) for part in whole))

        if share:
            apart = np.arange(len(y)) if groups is None else groups
            chosen = units.drawn(y, apart, share, np.random.default_rng(units.seed))
            train, held = some(~chosen), some(chosen)
        elif ranks:
            train = some(np.ones(len(y), bool))
        weights = {} if train.weights is None else {"sample_weight": train.weights}
        return self.fit(
            train.X, train.y, **weights | library.fit_keywords(self, fitted, train, held) | keywords
        )

    return type(
        plain.__name__, (plain,), {"fit": fit, "__module__": plain.__module__, "_original_class": plain}
    )


def _awaits_validation_rows(kind: Any, keywords: dict[str, Any]) -> bool:
    """Not if the user's own code sets them aside: in a wrapper, or in the `fit` of a subclass."""
    named = _VALIDATION_ROWS & get_signature(kind.fit).parameters.keys()
    return bool(named) and all(keywords.get(name) is None for name in named)

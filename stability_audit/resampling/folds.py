"""Who is held out, and which of the held-out rows become subjects."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset, digest
from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Survival
from stability_audit.errors import InputError, listed
from stability_audit.limits import require_within_limits
from stability_audit.resampling.draws import Pool, derived_seed
from stability_audit.resampling.parts import Members, Part

DEFAULT_FOLDS = 5
# With this many groups that were found and not named, one fold is like the next.
_MANY_GROUPS = 200
_NO_ROWS = np.empty(0, dtype=np.int64)

# A training part, and the rows that it holds out.
Split = tuple[Part, Ints]


@dataclass(frozen=True, eq=False)
class Fold:
    """`train` and `held_out` are rows of the data; `subjects` are positions among the audit's subjects."""

    part: Part
    held_out: Ints
    subjects: Ints

    @property
    def train(self) -> Ints:
        return self.part.rows


def split(data: Dataset, cv: Any, seed: int) -> list[Split]:
    """Training parts and held-out rows. A row that several splits hold out counts for the first."""
    taken = np.zeros(len(data), dtype=bool)
    splits = []
    for count, (train, held_out) in enumerate(_raw_splits(data, cv, derived_seed(seed, "folds")), 1):
        require_within_limits(folds=count)
        fresh = held_out[~taken[held_out]]
        taken[fresh] = True
        if len(fresh):
            splits.append((train, fresh))
    if not splits:
        raise InputError("cv holds out no rows.")
    return splits


def choose_subjects(splits: list[Split], limit: int | None, seed: int, *, every_fold: bool) -> Ints:
    """Up to `limit` held-out rows: from every fold, or else from as few as will do."""
    rng = np.random.default_rng(derived_seed(seed, "subjects"))
    candidates = np.concatenate([rng.permutation(held_out) for _, held_out in splits])
    if every_fold:
        progress = np.concatenate([np.arange(len(held_out)) / len(held_out) for _, held_out in splits])
        candidates = candidates[np.argsort(progress, kind="stable")]
    return np.sort(candidates[:limit])


def folds_for_rows(splits: list[Split], subjects: Ints, *, every_fold: bool) -> list[Fold]:
    """The folds that run when the subjects are these rows of the data."""
    place = np.full(splits[0][0].rows_in_all, -1)
    place[subjects] = np.arange(len(subjects))
    folds = [Fold(train, out, np.setdiff1d(place[out], -1)) for train, out in splits]
    return [fold for fold in folds if len(fold.subjects) or every_fold]


def folds_for_new_rows(data: Dataset, splits: list[Split], count: int, known: Ints) -> list[Fold]:
    """One fold explains the new rows, and trains on all rows but the `known` ones that are among them.

    The other folds only measure accuracy.
    """
    train = _left_by(data, known)
    return [Fold(train, _NO_ROWS, np.arange(count)), *(Fold(*parts, _NO_ROWS) for parts in splits)]


def folds_beside_rows(
    data: Dataset, splits: list[Split], homes: Ints, known: Callable[[Ints], Ints]
) -> list[Fold]:
    """Each subject goes to the fold that holds out its home: a row of the data, or -1 where any fold will do.

    `known` gives the rows that some subjects must not be trained on.
    """
    of_row = np.full(len(data), -1)
    for number, (_, held_out) in enumerate(splits):
        of_row[held_out] = number
    numbers = np.where(homes < 0, -1, of_row[homes])
    numbers[numbers < 0] = np.bincount(numbers[numbers >= 0], minlength=1).argmax()
    found = []
    for number, (part, held_out) in enumerate(splits):
        if len(own := np.flatnonzero(numbers == number)):
            part = _left_by(data, np.union1d(known(own), part.left_out))
        found.append(Fold(part, held_out, own))
    return found


def folds_in_turn(
    data: Dataset, splits: list[Split], homes: Ints, known: Callable[[Ints], Ints]
) -> list[Fold]:
    """As `folds_beside_rows`, where the splits hold out the future. They then only measure accuracy."""
    units = np.where(homes < 0, -1, data.units[homes])
    shares = np.array_split(np.unique(units), max(len(splits), 2))
    owns = [np.flatnonzero(np.isin(units, share)) for share in shares if len(share)]
    explaining = [Fold(_left_by(data, known(own)), _NO_ROWS, own) for own in owns]
    return [*explaining, *(Fold(*parts, _NO_ROWS) for parts in splits)]


def leaves_too_few(data: Dataset, splits: list[Split], known: Ints) -> bool:
    """Whether a model without these rows and their groups would have fewer than the folds have on average."""
    return len(splits) * len(_apart_from(Members(data.units), known)) < sum(len(part) for part, _ in splits)


def _left_by(data: Dataset, known: Ints) -> Part:
    train = _apart_from(Members(data.units), known)
    if not len(train):
        raise InputError(
            "No model that explains a subject may train on it or its group, and these subjects leave no row "
            "of X to train on. Pass other rows, or subjects=None (--subjects all) to hold out each in turn."
        )
    return train


def folds_differ(data: Dataset, cv: Any) -> bool:
    """Whether no fold can stand for the others, so that all must run."""
    by_groups = data.groups is not None and (not data.found_groups or int(data.units.max()) < _MANY_GROUPS)
    return by_groups or data.sites is not None or data.time is not None or not isinstance(cv, Integral | None)


def _apart_from(units: Members, rows: Ints) -> Part:
    return Part(units.of(np.unique(units.codes[rows])), len(units.codes), all_but=True)


def _raw_splits(data: Dataset, cv: Any, seed: int) -> Iterator[Split]:
    if cv is None and data.sites is not None and data.time is None:
        parts, sites = pd.factorize(data.sites, sort=True)
        if len(sites) < 2:
            raise InputError(f"Leaving one site out needs two sites, but all rows are at {listed(sites)}.")
    elif cv is None or isinstance(cv, Integral):
        count = DEFAULT_FOLDS if cv is None else int(cv)
        if count < 2:
            raise InputError(f"cv must be at least 2 folds, but is {cv}.")
        require_within_limits(folds=count)
        if data.time is not None:
            yield from _past_and_future(data, data.time, count)
            return
        pool = Pool.of(data, np.arange(len(data)))
        if len(pool) < count:
            kind = "rows" if data.groups is None else "groups"
            raise InputError(f"{len(pool)} {kind} are too few for {count} folds. Add data or lower cv.")
        parts = pool.deal(count, seed + _key(pool))
    else:
        yield from _users_splits(data, cv, seed)
        return
    units, members = Members(data.units), Members(parts)
    for part in range(len(members)):
        held_out = members.of(np.array([part]))
        yield _apart_from(units, held_out), held_out


def _key(pool: Pool) -> int:
    """Each class is dealt in turn. With the seed alone, the subjects' folds would spell out their classes."""
    return int(digest(pool.classes), 16) if pool.classes.any() else 0


def _past_and_future(data: Dataset, time: Floats, count: int) -> Iterator[Split]:
    """The later half of the rows in periods, each explained by models of all before it.

    A group belongs to the time when it starts.
    """
    starts = pd.Series(time).groupby(data.units).transform("min").to_numpy()
    edges = np.unique(np.quantile(starts, 0.5 + np.arange(count) / count / 2, method="higher"))
    edges = edges[edges > starts.min()]
    if not len(edges):
        what = "rows have the same time" if data.found_groups else "groups start at the same time"
        raise InputError(f"Nearly all {what}, so there is no future to hold out. Leave out time (--time).")
    for start, stop in pairwise([*edges, np.inf]):
        past = Part.of(np.flatnonzero(time < start), len(data))
        yield past, np.flatnonzero((starts >= start) & (starts < stop))


def _users_splits(data: Dataset, cv: Any, seed: int) -> Iterator[Split]:
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"cv must be a number of folds, a splitter or (train, test) pairs, but is {cv!r}.")
    rows, first_rows = np.arange(len(data)), np.unique(data.units, return_index=True)[1][data.units]
    for parts in _ask_splitter(data, cv, seed) if hasattr(cv, "split") else cv:
        try:
            train, held_out = (rows[np.asarray(part)] for part in parts)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"cv must give (train, test) pairs of positions among the {len(data)} rows of X: {error}. "
                "For a vector of fold numbers, pass scikit-learn's PredefinedSplit."
            ) from error
        if data.found_groups and not np.isin(held_out, train).any():
            # The splitter knows nothing of these groups. Each goes where it puts their first row.
            train, held_out = (rows[np.isin(first_rows, part)] for part in (train, held_out))
        if np.isin(data.units[held_out], data.units[train]).any():
            raise InputError(
                "cv trains on rows that it also holds out."
                if data.groups is None or data.found_groups
                else "cv separates rows of one group. Pass a number of folds, or a splitter like GroupKFold."
            )
        yield Part.of(train, len(data)), held_out


def _ask_splitter(data: Dataset, splitter: Any, seed: int) -> Iterator[Any]:
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = seed
    groups = (
        data.sites if data.groups is None or (data.found_groups and data.sites is not None) else data.groups
    )
    y = data.y > 0 if isinstance(data.task, Survival) else data.y
    arguments = data.X, y, groups if _takes_groups(splitter) else None
    try:
        if type(splitter).__module__.startswith("sklearn."):
            require_within_limits(folds=splitter.get_n_splits(*arguments))
        yield from splitter.split(*arguments)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split these data: {error}") from error


def _takes_groups(splitter: Any) -> bool:
    """scikit-learn's splitters warn when they get groups that they ignore."""
    return "Group" in type(splitter).__name__ or not type(splitter).__module__.startswith("sklearn.")

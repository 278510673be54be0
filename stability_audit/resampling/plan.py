"""The list of fits, and the rows and seeds of each."""

from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Ints
from stability_audit.data.task import Survival
from stability_audit.errors import InputError, listed, unknown_name
from stability_audit.resampling.draws import Pool, Subsample, derived_seed
from stability_audit.resampling.folds import Fold
from stability_audit.resampling.parts import Census
from stability_audit.resampling.periods import Periods

# Each role but the last is named after the part of the evidence that its fits make.
type Role = Literal["whole", "refits", "halves", "twins", "shuffled", "shipped", "quarters", "periods"]

SCHEMES = ("halves", "bootstrap", "folds")
_CONTROLS: tuple[Role, ...] = ("twins", "shuffled", "quarters")
_INNER_FOLDS = 5
_SHUFFLED_FITS = 3
_FEWEST_TRAINING_ROWS, _FEWEST_EVENTS = 5, 3
_DESCRIPTIONS = {
    "whole": "the full model",
    "refits": "refit {}",
    "halves": "control half {}",
    "quarters": "control quarter {}",
    "periods": "half {} of a period",
    "twins": "new-seed fit {}",
    "shuffled": "shuffled-label fit {}",
    "shipped": "the model given as `fitted`",
}


class Fit(NamedTuple):
    fold: int
    role: Role
    number: int = 0

    def __str__(self) -> str:
        return f"{_DESCRIPTIONS[self.role].format(self.number)} of fold {self.fold}"

    @property
    def key(self) -> str:
        return f"{self.fold}-{self.role}-{self.number}"


@dataclass(frozen=True, eq=False)
class Plan:
    """A fit's rows and seeds follow from the audit's seed and the fit alone, never from other fits."""

    data: Dataset
    folds: list[Fold]
    scheme: str | Subsample
    refits: int
    seed: int
    shipped: int = 0
    # A race between candidates goes without some.
    controls: tuple[Role, ...] = _CONTROLS
    _pools: dict[int, Pool] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.scheme, Subsample) and self.scheme not in SCHEMES:
            raise unknown_name("resampling", self.scheme, [*SCHEMES, "Subsample(fraction)"])
        share = min(0.5, self.scheme.fraction) if isinstance(self.scheme, Subsample) else 0.5
        for number in range(len(self.folds)):
            if shortage := self._shortage(number, share):
                raise InputError(shortage)
        held_out = self.data.y.take(np.concatenate([fold.held_out for fold in self.folds]))
        classes = self.data.task.classes
        if isinstance(self.data.task, Survival) and not (held_out > 0).any():
            raise InputError(
                "No event is held out, so accuracy cannot be measured. Add data, or raise subjects."
            )
        if len(classes) and held_out.nunique() < 2:
            raise InputError(
                f"Too few members of class {listed(classes.drop(held_out.iloc[0]))}: none is held "
                "out, so accuracy cannot be measured. Add data, or raise subjects."
            )

    @property
    def pairs(self) -> Ints:
        """The fits with disjoint training rows: among the refits, or else among the control halves."""
        return np.arange(2 * self._pair_count).reshape(-1, 2)

    @property
    def _pair_count(self) -> int:
        return self.refits // 2 if self.scheme == "halves" else max(5, self.refits // 5)

    @cached_property
    def _has_quarters(self) -> bool:
        """Data that can only just be halved go without."""
        return not any(self._shortage(n, 0.25) for n, fold in enumerate(self.folds) if len(fold.subjects))

    @property
    def paired_role(self) -> Role:
        return "refits" if self.scheme == "halves" else "halves"

    @property
    def counts(self) -> dict[Role, int]:
        """How many fits of each role a fold with subjects has."""
        pairs = self._pair_count
        counts: dict[Role, int] = {
            "whole": 1,
            "shipped": self.shipped,
            "twins": min(pairs, max(3, pairs // 3)),
            "shuffled": _SHUFFLED_FITS,
            "halves": 0 if self.scheme == "halves" else 2 * pairs,
            "refits": self.refits,
            "quarters": 4 * max(2, pairs // 6) if self._has_quarters else 0,
        }
        left_out = set(_CONTROLS) - set(self.controls)
        return {role: count for role, count in counts.items() if count and role not in left_out}

    @property
    def size(self) -> int:
        """How many fits there are. A plan that is refused for its size may be too large to list."""
        per_fold = sum(self.counts.values())
        return sum(per_fold if len(fold.subjects) else 1 for fold in self.folds) + self.periods.fits

    @property
    def fits(self) -> list[Fit]:
        counts = self.counts
        return [
            Fit(index, role, number)
            for index, fold in enumerate(self.folds)
            for role, count in counts.items()
            for number in range(count)
            if len(fold.subjects) or role == "whole"
        ] + [Fit(0, "periods", number) for number in range(self.periods.fits)]

    @cached_property
    def periods(self) -> Periods:
        """Their fits belong to no fold."""
        return Periods.of(self.data)

    def half_of(self, twin: Fit) -> Fit:
        """The fit whose rows it has."""
        return Fit(twin.fold, self.paired_role, 2 * twin.number)

    def twin_of(self, fit: Fit) -> Fit | None:
        has_one = fit.role == self.paired_role and fit.number in range(0, 2 * self.counts.get("twins", 0), 2)
        return Fit(fit.fold, "twins", fit.number // 2) if has_one else None

    def seed_of(self, fit: Fit, purpose: str) -> int:
        return derived_seed(self.seed, *fit, purpose)

    def training_rows(self, fit: Fit) -> Ints:
        if fit.role in ("whole", "shipped"):
            return self.folds[fit.fold].train
        if fit.role == "periods":
            return self.periods.training_rows(fit.number, self.seed)
        if fit.role in ("twins", "shuffled"):
            return self.training_rows(self.half_of(fit))
        pool = self._pool(fit.fold)
        if fit.role == self.paired_role:
            parts = pool.deal(2, derived_seed(self.seed, fit.fold, "halves", fit.number // 2))
            return pool.rows[parts == fit.number % 2]
        if fit.role == "quarters":
            parts = pool.deal(4, derived_seed(self.seed, fit.fold, "quarters", fit.number // 4))
            return pool.rows[parts == fit.number % 4]
        if isinstance(self.scheme, Subsample):
            return pool.subsample(self.scheme.fraction, self.seed_of(fit, "rows"))
        if self.scheme == "bootstrap":
            return pool.bootstrap(self.seed_of(fit, "rows"))
        count = min(_INNER_FOLDS, len(pool))
        parts = pool.deal(count, derived_seed(self.seed, fit.fold, "folds", fit.number // count))
        return pool.rows[parts != fit.number % count]

    def label_rows(self, fit: Fit, rows: Ints) -> Ints:
        """The rows whose targets the training rows get: their own, but for the shuffled-label fits."""
        if fit.role != "shuffled":
            return rows
        return np.random.default_rng(self.seed_of(fit, "labels")).permutation(rows)

    def _pool(self, fold: int) -> Pool:
        # Fits come fold by fold, so one pool is worth keeping and more would only take memory.
        pool = self._pools.get(fold)
        if pool is None:
            self._pools.clear()
            pool = self._pools[fold] = Pool.of(self.data, self.folds[fold].train)
        return pool

    @cached_property
    def _head_counts(self) -> list[tuple[int, int, int]]:
        """For each fold: its units to train on, and the events or second largest class with their units."""
        census, counts = Census(self.data), []
        for fold in self.folds:
            units, members = census.of(fold.part)
            second = 1 if isinstance(self.data.task, Survival) else int(np.argsort(members)[-2:][0])
            counts.append((units, second, int(members[second])))
        return counts

    def _shortage(self, number: int, share: float) -> str | None:
        """What a fold lacks for fits on this share of its training part."""
        data, (units, second, members) = self.data, self._head_counts[number]
        kind = "rows" if data.groups is None else "groups"
        for name, found, fewest in [
            ("rows", len(self.folds[number].part), _FEWEST_TRAINING_ROWS),
            (kind, units, 2),
        ]:
            if found < ceil(fewest / share):
                return (
                    f"Too few {name}: fold {number} leaves {found} to train on, and refits on {share:.0%} "
                    f"of them need at least {ceil(fewest / share)}. Add data, or hold out less with cv."
                )
        if isinstance(data.task, Survival) and members < ceil(_FEWEST_EVENTS / share):
            return (
                f"Too few events: fold {number} leaves {members} {kind} with one to train on, and refits on "
                f"{share:.0%} of them need at least {ceil(_FEWEST_EVENTS / share)}. Add data, or hold out "
                "less with cv."
            )
        classes = data.task.classes
        if not len(classes):
            return None
        # A refit may lack a rare class, but it must have two.
        if members < ceil(1 / share):
            return (
                f"Too few members of class {str(classes[second])!r}: fold {number} leaves "
                f"{members} {kind} to train on, and it takes {ceil(1 / share)} for every refit to "
                "get one. Add data, or hold out less with cv."
            )
        return None

"""Random draws of rows that take whole groups and keep the balance of classes and sites."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Bools, Ints
from stability_audit.errors import InputError


@dataclass(frozen=True)
class Subsample:
    """A value for `resampling=`: train each refit on a fraction of the training rows.

    The rows are drawn without replacement. A large fraction raises intra-consistency, because the refits then
    share most of their rows. Replicability is still measured between disjoint halves.

    Args:
        fraction: The share of the rows, between 0 and 1.

    Examples:
        >>> options = {"explainers": "shap", "subjects": 100, "refits": 12, "track": False, "n_jobs": 1}
        >>> audited = sa.audit("linear", X, y, resampling=sa.Subsample(0.9), **options)
        >>> audited.summary[["intra_consistency", "replicability"]].round(2)
                   intra_consistency  replicability
        explainer
        shap                    0.99           0.91
    """

    fraction: float

    def __post_init__(self) -> None:
        if not 0 < self.fraction < 1:
            raise InputError(f"A subsample's fraction must lie between 0 and 1, but is {self.fraction}.")


def derived_seed(seed: int, *path: int | str) -> int:
    """A seed that depends on the audit's seed and the path alone, and that every library accepts."""
    key = [crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0] >> 1)


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows to draw from, as units (groups or single rows) that each have a class and a site."""

    rows: Ints
    unit_of_row: Ints
    classes: Ints
    sites: Ints

    @classmethod
    def of(cls, data: Dataset, rows: Ints, label_rows: Ints | None = None) -> Pool:
        _, first_row, unit_of_row = np.unique(data.units[rows], return_index=True, return_inverse=True)
        # A group counts as its rarest class, so that the rare classes are the ones spread evenly.
        labels = data.task.strata(data.target[rows if label_rows is None else label_rows])
        rarity = np.bincount(labels).argsort(kind="stable").argsort()
        classes, sites = np.full(len(first_row), len(rarity)), np.zeros(len(first_row), dtype=np.int64)
        np.minimum.at(classes, unit_of_row, rarity[labels])
        if data.sites is not None:
            sites = pd.factorize(data.sites.iloc[rows[first_row]])[0]
        return cls(rows, unit_of_row, classes, sites)

    def __len__(self) -> int:
        return len(self.classes)

    def deal(self, parts: int, seed: int) -> Ints:
        """For each row, which of `parts` equal, disjoint parts it falls in."""
        rng = np.random.default_rng(seed)
        return rng.permutation(parts)[self._places(rng) % parts][self.unit_of_row]

    def subsample(self, fraction: float, seed: int) -> Ints:
        rng = np.random.default_rng(seed)
        kept: Bools = (self._places(rng) * fraction + rng.random()) % 1 < fraction
        return self.rows[kept[self.unit_of_row]]

    def bootstrap(self, seed: int) -> Ints:
        strata = self.classes * (self.sites.max() + 1) + self.sites
        order = np.argsort(strata, kind="stable")
        start, stop = (np.searchsorted(strata[order], strata, side) for side in ("left", "right"))
        drawn = order[np.random.default_rng(seed).integers(start, stop)]
        return np.repeat(self.rows, np.bincount(drawn, minlength=len(self))[self.unit_of_row])

    def _places(self, rng: np.random.Generator) -> Ints:
        """Each unit's place in a random line-up by class and site, along which even picks are balanced."""
        site_order = rng.permutation(self.sites.max() + 1)
        shuffled = rng.permutation(len(self))
        strata = (self.classes * len(site_order) + site_order[self.sites])[shuffled]
        places = np.empty(len(self), dtype=np.int64)
        places[shuffled[np.argsort(strata, kind="stable")]] = np.arange(len(self))
        return places

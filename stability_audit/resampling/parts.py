"""Training parts, kept and counted by what they leave out. Thousands of sites each leave out little."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Ints


@dataclass(frozen=True, eq=False)
class Part:
    """The `listed` rows of the data, or with `all_but` the others in their order."""

    listed: Ints
    rows_in_all: int
    all_but: bool

    @classmethod
    def of(cls, rows: Ints, rows_in_all: int) -> Part:
        part = cls(rows, rows_in_all, all_but=False)
        most_in_order = 2 * len(rows) > rows_in_all and np.all(np.diff(rows) > 0)
        return cls(part.left_out, rows_in_all, all_but=True) if most_in_order else part

    def __len__(self) -> int:
        return self.rows_in_all - len(self.listed) if self.all_but else len(self.listed)

    @property
    def rows(self) -> Ints:
        return self._unlisted() if self.all_but else self.listed

    @property
    def left_out(self) -> Ints:
        return self.listed if self.all_but else self._unlisted()

    def _unlisted(self) -> Ints:
        return np.delete(np.arange(self.rows_in_all), self.listed)


class Members:
    """The rows that bear each code, found without a pass over all rows."""

    def __init__(self, codes: Ints) -> None:
        self.codes, self.counts = codes, np.bincount(codes)
        self._order, self._starts = np.argsort(codes, kind="stable"), np.cumsum(self.counts) - self.counts

    def __len__(self) -> int:
        return len(self.counts)

    def of(self, codes: Ints) -> Ints:
        """The rows of these distinct codes, in order."""
        counts = self.counts[codes]
        shifts = np.repeat(self._starts[codes] - (np.cumsum(counts) - counts), counts)
        return np.sort(self._order[shifts + np.arange(len(shifts))])

    def wholly_among(self, rows: Ints) -> Ints:
        """The codes that no other rows bear."""
        codes, counts = np.unique(self.codes[rows], return_counts=True)
        return codes[counts == self.counts[codes]]


class Census:
    """Counts the units (groups or single rows) that a part has, in all and with a row of each class."""

    def __init__(self, data: Dataset) -> None:
        strata = data.task.strata(data.target)
        self._classes = max(len(data.task.classes), int(strata.max()) + 1)
        cells, found = pd.factorize(data.units * self._classes + strata)
        self._units, self._cells = Members(data.units), Members(cells)
        self._class_of_cell = found % self._classes
        self._in_each_class = np.bincount(self._class_of_cell, minlength=self._classes)

    def of(self, part: Part) -> tuple[int, Ints]:
        left_out = part.left_out
        lost = np.bincount(self._class_of_cell[self._cells.wholly_among(left_out)], minlength=self._classes)
        return len(self._units) - len(self._units.wholly_among(left_out)), self._in_each_class - lost

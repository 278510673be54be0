"""Spans of time that each get their own pairs of halves, so that drift can be told from noise."""

from dataclasses import dataclass

import numpy as np

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Ints
from stability_audit.resampling.draws import Pool, derived_seed

FITS_PER_PERIOD = 10
_MOST_PERIODS = 6
_FEWEST_ROWS, _FEWEST_UNITS = 60, 6


@dataclass(frozen=True, eq=False)
class Periods:
    """The rows of each period, the oldest first. There are none where the data cannot fill two."""

    pools: list[Pool]

    @classmethod
    def of(cls, data: Dataset) -> Periods:
        if data.time is None:
            return cls([])
        for count in range(_MOST_PERIODS, 1, -1):
            of_row = _spans(data, count)
            pools = [Pool.of(data, np.flatnonzero(of_row == period)) for period in np.unique(of_row)]
            if len(pools) > 1 and all(len(p.rows) >= _FEWEST_ROWS and len(p) >= _FEWEST_UNITS for p in pools):
                return cls(pools)
        return cls([])

    @property
    def fits(self) -> int:
        return FITS_PER_PERIOD * len(self.pools)

    def training_rows(self, number: int, seed: int) -> Ints:
        pool = self.pools[number // FITS_PER_PERIOD]
        return pool.rows[pool.deal(2, derived_seed(seed, "periods", number // 2)) == number % 2]


def _spans(data: Dataset, count: int) -> Ints:
    """Rows of one time stay together."""
    assert data.time is not None
    return np.searchsorted(np.sort(data.time), data.time) * count // len(data)

"""Permutations of rows that move whole groups and stay within strata."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stability_audit.data.schema import Ints

_CELLS_AT_ONCE = 65_536  # small enough for the processor's cache


def codes(*columns: ArrayLike) -> Ints:
    """Numbers each distinct combination of the columns' values from 0. Missing is a value like another."""
    combined = np.zeros(1, np.int64)
    for column in columns:
        own, levels = pd.factorize(pd.Series(column), use_na_sentinel=False)
        combined = pd.factorize(combined * len(levels) + own)[0]
    return combined


def partners(groups: Ints, strata: Ints, count: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches (permutation, row) of the row that each row is set against.

    The groups of a stratum swap at random. A group is stretched or shrunk to its partner's size, so that
    a group always meets exactly one other: cutting groups up would understate what chance can do.
    """
    units = codes(groups, strata)
    sizes = np.bincount(units)
    by_unit = np.argsort(units, kind="stable")
    starts = np.cumsum(sizes) - sizes
    share_before = np.empty(len(units))
    share_before[by_unit] = (np.arange(len(units)) - np.repeat(starts, sizes) + 0.5) / np.repeat(sizes, sizes)

    unit_strata = strata[by_unit[starts]]
    by_stratum = np.argsort(unit_strata, kind="stable")
    places = np.argsort(by_stratum)[units]
    batch = max(1, _CELLS_AT_ONCE // len(units))
    for done in range(0, count, batch):
        keys = unit_strata[by_stratum] + rng.random((min(batch, count - done), len(sizes)))
        met = by_stratum[np.argsort(keys, axis=1)].take(places, axis=1)
        if len(sizes) == len(units):
            yield by_unit[met]
        else:
            yield by_unit[starts[met] + (share_before * sizes[met]).astype(np.int64)]

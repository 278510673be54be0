"""Finds where partial dependence asks the model about rows unlike any in the data."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import pdtr

from stability_audit.data.schema import Bools, Floats, Ints, Schema
from stability_audit.effects.grids import MOST_LEVELS, Grid

LIMIT = 0.15
_MOST_ROWS = 1000
_ROWS_PER_CELL = 25
_RARE = 0.1
_FALSE_ALARMS = 0.01


class UnrealisticRowsWarning(UserWarning):
    """Partial dependence asked the model about rows that hardly occur in the data. Read ALE instead.

    Each feature is cut into bins. A combination of two features' bins is unrealistic if it holds at most a
    tenth of the rows that independent features would put there, and chance cannot explain that. The warning
    comes when over 15% of the rows behind a curve have such a combination. The check looks only at pairs of
    features, and needs about 100 rows.

    Examples:
        The features `s1` and `s2` are strongly correlated.

        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=sa.effects.UnrealisticRowsWarning):
        ...     curve = sa.effects.partial_dependence(model, X, "s1")
        >>> list(curve.attrs["unrealistic"])
        ['s1']
    """


@dataclass(frozen=True, eq=False)
class Unrealistic:
    """The share of rows that each point of a grid makes unrealistic, and the feature most to blame."""

    feature: Hashable
    shares: Floats
    partner: Hashable

    @property
    def share(self) -> float:
        return float(self.shares.mean())

    @property
    def note(self) -> str | None:
        if self.share <= LIMIT:
            return None
        return (
            f"{self.share:.0%} of the rows behind the partial dependence on {self.feature!r} combine values "
            f"that the data hardly ever shows together, mostly with {self.partner!r}. The model is guessing "
            "there. Read the accumulated local effects (ALE) instead."
        )


class Support:
    """Which combinations of two features' values occur.

    Numbers are cut into quantile bins. A combination is unrealistic if it holds at most a tenth of the rows
    that independent features would put there, and chance cannot explain that.
    """

    def __init__(self, schema: Schema, rows: Floats) -> None:
        self._schema = schema
        self._rows = rows[:: -(-len(rows) // _MOST_ROWS)]
        self._size = max(2, int(np.sqrt(len(self._rows) / _ROWS_PER_CELL)))
        bins = binned(self._rows, self._rows, schema.categorical, self._size)
        self._bins, self._starts = bins, np.r_[0, np.cumsum(bins.max(axis=0) + 1)]

    def along(self, grid: Grid) -> Unrealistic:
        column = [grid.position]
        own, cells, width = self._bins[:, grid.position], self._bins + self._starts[:-1], self._starts[-1]
        asked = binned(
            grid.points[:, None], self._rows[:, column], self._schema.categorical[column], self._size
        )
        height = max(own.max(), asked.max()) + 1
        flat_counts = np.bincount((own[:, None] * width + cells).ravel(), minlength=height * width)
        counts = flat_counts.reshape(height, width)
        expected = np.outer(np.bincount(own, minlength=height), counts.sum(axis=0)) / len(own)
        rare = (counts <= _RARE * expected) & (expected > 0)
        rare[:, self._starts[grid.position] : self._starts[grid.position + 1]] = False
        rare[rare] = pdtr(counts[rare], expected[rare]) < _FALSE_ALARMS / np.count_nonzero(expected)
        shares = np.array([one[cells].any(axis=1).mean() if one.any() else 0.0 for one in rare])
        blame = np.add.reduceat(rare[asked[:, 0]].sum(axis=0) * counts.sum(axis=0), self._starts[:-1])
        return Unrealistic(grid.feature.name, shares[asked[:, 0]], self._schema.names[blame.argmax()])


def binned(values: Floats, reference: Floats, categorical: Bools, size: int) -> Ints:
    """Each value's quantile bin or category in the reference rows, from 1. Missing values get 0.

    Rare categories share a bin.
    """
    ordered, known = np.sort(reference, axis=0), np.count_nonzero(~np.isnan(reference), axis=0)
    bins = np.ones(values.shape, dtype=np.int64)
    for share in np.arange(1, size) / size:
        ranks = (np.ceil(share * known).astype(np.int64) - 1).clip(0)
        bins += values > ordered[ranks, np.arange(len(known))]
    for column in np.flatnonzero(categorical):
        levels, counts = np.unique(ordered[: known[column], column], return_counts=True)
        commonest = levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]
        bins[:, column] = pd.Index(commonest).get_indexer(values[:, column]) + 2
    bins[np.isnan(values)] = 0
    return bins

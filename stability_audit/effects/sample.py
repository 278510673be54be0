"""The rows that effects average over."""

from dataclasses import dataclass

import numpy as np

from stability_audit.data.schema import Floats, Ints


@dataclass(frozen=True, eq=False)
class Sample:
    """Encoded rows, and weights that sum to 1."""

    rows: Floats
    weights: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats | None = None) -> Sample:
        weights = np.ones(len(rows)) if weights is None else weights
        return cls(rows, weights / weights.sum())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Ints) -> Sample:
        return Sample.of(self.rows[which], self.weights[which])

    def balanced(self, count: int, bins: Ints) -> Sample:
        """Rows that fill the (row, feature) bins as the whole sample does, which a few random ones would not.

        Each next row is the one whose bins lag furthest behind their shares.
        """
        if count >= len(self):
            return self
        cells = bins + (bins.max() + 1) * np.arange(bins.shape[1])
        shares = totals(cells.ravel(), self.weights.repeat(bins.shape[1]), 0)
        lag, chosen = np.zeros_like(shares), np.zeros(count, dtype=np.int64)
        for step in range(count):
            lag += shares
            need = lag[cells].sum(axis=1)
            need[chosen[:step]] = -np.inf
            chosen[step] = need.argmax()
            lag[cells[chosen[step]]] -= 1
        return Sample.of(self.rows[chosen])

    def centred(self, values: Floats) -> Floats:
        return values - self.weights @ values

    def variance(self, values: Floats) -> float:
        """The variance of (row, output) values, summed over the outputs."""
        return float((self.weights @ self.centred(values) ** 2).sum())


def totals(codes: Ints, values: Floats, count: int) -> Floats:
    """The sum of the values for each code below `count`."""
    return np.bincount(codes, values, count).astype(np.float64, copy=False)

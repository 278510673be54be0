"""What LIME learns from a table: each feature's bins, and how to draw rows from them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stability_audit.compiling import kernel
from stability_audit.data.schema import Bools, Feature, Floats, Ints, Schema

type Codes = NDArray[np.unsignedinteger]

MISSING = 0
_ALL = slice(None)
_MOST_TRIES = 100
_STOCK = 64  # equally likely values that stand for a bin of whole numbers
_QUANTILES = (np.arange(_STOCK) + 0.5) / _STOCK


class Shapes(NamedTuple):
    """For each bin, its share of the rows, and the truncated normal of its values."""

    share: Floats
    mean: Floats
    deviation: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of all features, end to end: feature j's code c is bin `starts[j] + c`.

    Code 0 is "missing"; then come the categories, or the intervals between `edges`. A bin of whole numbers
    takes its values from row `stock_rows[bin]` of `stock`, so the model meets only values that exist.
    """

    categorical: Bools
    edges: Floats
    starts: Ints
    shapes: Shapes
    stock_rows: Ints
    stock: Floats

    @classmethod
    def of(cls, schema: Schema, table: Floats, count: int) -> Self:
        """Cut each numeric feature at the distinct quantiles that would give `count` equal bins."""
        edges = np.full((len(schema), count - 1), np.inf)
        shapes, stock_rows, stock = [], [], [np.empty((0, _STOCK))]
        stocked = 0
        for position, feature in enumerate(schema.features):
            column = table[:, position]
            known = np.sort(column[np.isfinite(column)])
            if feature.categorical:
                shape = _categories(feature, known)
            else:
                cuts = _cuts(known, count)
                edges[position, : len(cuts)] = cuts
                shape = _intervals(known, cuts)
            rows = np.full(shape.shape[1], -1)
            if feature.whole and len(varied := np.flatnonzero(shape[2])):
                rows[varied] = stocked + np.arange(len(varied))
                stocked += len(varied)
                stock.append(_stock(known, shape, varied) if count > 1 else _stock_without_bins(known))
            shape[0, MISSING] = np.count_nonzero(np.isnan(column)) if len(known) else 1
            shape[0] /= shape[0].sum()
            shapes.append(shape)
            stock_rows.append(rows)
        starts = np.cumsum([0, *map(len, stock_rows)])
        joined = Shapes(*np.hstack(shapes))
        return cls(schema.categorical, edges, starts, joined, np.hstack(stock_rows), np.vstack(stock))

    def codes(self, rows: Floats) -> Codes:
        """The (row, feature) code of each cell's bin. A value on an edge belongs to the lower bin."""
        missing = np.isnan(rows)
        # All levels that came after the bins share one code, which no bin has.
        levels = np.minimum(rows, np.diff(self.starts) - 1)
        codes = np.where(self.categorical & ~missing, levels, 0).astype(self._code_type)
        for edge in self.edges.T:
            codes += rows > edge
        return np.where(missing, MISSING, codes + 1)

    def draw(self, count: int, rng: np.random.Generator) -> Codes:
        """(feature, row) codes, each drawn on its own by the shares of the feature's bins."""
        codes = np.zeros((len(self.edges), count), self._code_type)
        _draw_codes(rng, self.starts, self.shapes.share, codes)
        return codes

    def values(self, codes: NDArray, rng: np.random.Generator, features: Ints | slice = _ALL) -> Floats:
        """(row, feature) values, drawn from within the bins of these features' (feature, row) codes."""
        values = np.empty(codes.shape[::-1])
        codes = np.ascontiguousarray(codes, self._code_type)
        _draw_values(rng, codes, self.starts[features], *self.shapes[1:], self.stock_rows, self.stock, values)
        return values

    def shapes_of(self, feature: int) -> Shapes:
        return Shapes(*(part[self.starts[feature] : self.starts[feature + 1]] for part in self.shapes))

    @property
    def _code_type(self) -> np.dtype:
        return np.min_scalar_type(np.diff(self.starts).max())


def _cuts(known: Floats, count: int) -> Floats:
    if count == 1 or not len(known):
        return np.empty(0)
    below, fraction = np.divmod(np.arange(1, count) * (len(known) - 1), count)
    above = np.minimum(below + 1, len(known) - 1)
    cuts = np.unique(known[below] + (known[above] - known[below]) * (fraction / count))
    if known[0] < cuts[0] == known[-1]:
        # Where the largest value fills every quantile, one bin would hide the feature from the surrogate.
        return known[np.searchsorted(known, cuts) - 1]
    return cuts


def _categories(feature: Feature, known: Floats) -> Floats:
    assert feature.levels is not None
    counts = np.bincount(known.astype(np.int64) + 1, minlength=len(feature.levels) + 1)
    value = np.r_[np.nan, : len(feature.levels)]
    return np.array([counts, value, np.zeros(len(value)), value, value])


def _intervals(known: Floats, cuts: Floats) -> Floats:
    shape = np.zeros((5, len(cuts) + 2))
    shape[1] = np.nan
    ends = [0, *np.searchsorted(known, cuts, side="right"), len(known)]
    bounds = [*known[:1], *cuts, *known[-1:]]
    for index in range(len(cuts) + 1):
        members = known[ends[index] : ends[index + 1]]
        if size := len(members):
            # On a scale from 0 to 1, equal values keep that very mean, and no square overflows.
            span = members[-1] - members[0]
            scaled = (members - members[0]) / (span or 1)
            centre = scaled.sum() / size
            mean, deviation = (
                members[0] + span * centre,
                span * np.sqrt(np.square(scaled - centre).sum() / size),
            )
            shape[:, index + 1] = size, mean, deviation, bounds[index], bounds[index + 1]
    return shape


def _stock(known: Floats, shape: Floats, varied: Ints) -> Floats:
    """For each bin, its own values that lie nearest to evenly spaced quantiles of its truncated normal."""
    count, mean, deviation, low, high = shape[:, varied, None]
    first, last = special.ndtr((low - mean) / deviation), special.ndtr((high - mean) / deviation)
    wanted = mean + deviation * special.ndtri(first + (last - first) * _QUANTILES)
    end = np.searchsorted(known, high, side="right")
    position = np.searchsorted(known, wanted).clip(end - count.astype(np.int64) + 1, end - 1)
    below, above = known[position - 1], known[position]
    return np.where(wanted - below < above - wanted, below, above)


def _stock_without_bins(known: Floats) -> Floats:
    """The column's own quantiles: one normal would seldom reach the rarer value of a flag or a code."""
    return known[None, (_QUANTILES * len(known)).astype(np.int64)]


@kernel()
def _draw_codes(rng: np.random.Generator, starts: Ints, share: Floats, codes: Codes) -> None:
    uniform = np.empty(codes.shape[1])
    for feature in range(len(codes)):
        for row in range(len(uniform)):
            uniform[row] = rng.random()
        own, reached, last = codes[feature], 0.0, starts[feature + 1] - 1
        while share[last] == 0:
            last -= 1
        for index in range(starts[feature], last):
            reached += share[index]
            for row in range(len(own)):
                own[row] += uniform[row] >= reached


@kernel()
def _draw_values(
    rng: np.random.Generator,
    codes: Codes,
    starts: Ints,
    mean: Floats,
    deviation: Floats,
    low: Floats,
    high: Floats,
    stock_rows: Ints,
    stock: Floats,
    values: Floats,
) -> None:
    for row in range(len(values)):
        for feature in range(len(codes)):
            index = starts[feature] + codes[feature, row]
            value = mean[index]
            if stock_rows[index] >= 0:
                value = stock[stock_rows[index], int(rng.random() * _STOCK)]
            elif deviation[index] > 0:
                # A bin holds its mean and is two deviations wide or more, so at least 47% of tries succeed.
                for _ in range(_MOST_TRIES):
                    tried = mean[index] + deviation[index] * rng.standard_normal()
                    if low[index] <= tried <= high[index]:
                        value = tried
                        break
            values[row, feature] = value

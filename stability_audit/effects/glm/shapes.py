"""Grows a term one column at a time, on the quadratic approximation of the likelihood in its cells.

A number gets steps and slopes between its bands, a category splits into ever more groups, and a pair gets
products of one such column from each feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stability_audit.data.schema import Bools, Floats
from stability_audit.effects.glm.bands import FEWEST_CLAIMS, Bands, Intervals, Levels

# The chi-squared that a column must bring for each knot that was picked to suit the data.
_PICKING = 2.0
# The share of a number's exposure in each tail, and the chi-squared from which a column that was not picked
# can be expected to pay on new rows (Akaike's rule).
_TAIL, _AKAIKE = 0.05, 2.0
_ONE = np.ones((1, 1))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Effects f lower the deviance by 2 moments · f - weights · f², in units of the dispersion."""

    weights: Floats
    moments: Floats

    def gain(self, effects: Floats) -> float:
        return float((2 * self.moments - self.weights * effects) @ effects)

    def best(self, columns: Floats, ridge: float) -> Floats:
        """The best effects that a constant and these columns can make."""
        design = np.column_stack([np.ones(len(columns)), columns])
        curvature = design.T * self.weights @ design + np.diag([0, *[ridge] * columns.shape[1]])
        return design @ np.linalg.solve(curvature, self.moments @ design)


class _Search:
    """Forward selection by weighted least squares, among the products of two sets of columns."""

    def __init__(self, evidence: Quadratic, held: Floats) -> None:
        self._root = np.sqrt(evidence.weights)
        self._target = evidence.moments / np.where(self._root > 0, self._root, np.inf)
        self._bar = -np.inf  # the first column is always offered, and the held-out rows judge it
        weighted = self._root[:, None] * held
        sizes, directions = np.linalg.eigh(weighted.T @ weighted)
        kept = sizes > 1e-10 * sizes[-1]
        self._basis = (weighted @ (directions[:, kept] / np.sqrt(sizes[kept]))).T

    def take(
        self, first: Floats, second: Floats, costs: Floats, least: Floats | float
    ) -> tuple[int, int] | None:
        """The product that explains most beyond its cost, of those with `least` weight that is new."""
        shape, root, basis = (len(first), len(second)), self._root, self._basis
        left = self._target - basis @ self._target @ basis
        whole = first.T**2 @ root.reshape(shape) ** 2 @ second**2
        new = whole - ((first.T @ (basis * root).reshape(-1, *shape) @ second) ** 2).sum(axis=0)
        usable = new > np.maximum(least, 1e-6 * whole + 1e-9)
        explained = (first.T @ (root * left).reshape(shape) @ second) ** 2 / np.where(usable, new, 1)
        worth = np.where(usable, explained - costs, -np.inf)
        if worth.max(initial=-np.inf) <= self._bar:
            return None
        # Of columns that do the same, the first, so that rounding has no say.
        i, j = np.argwhere(np.isclose(worth, worth.max(), rtol=1e-5))[0]
        self._bar = 0
        column = root * np.outer(first[:, i], second[:, j]).ravel()
        column -= basis @ column @ basis
        self._basis = np.vstack([basis, column / np.linalg.norm(column)])
        return int(i), int(j)


def main_effects(bands: Bands, evidence: Quadratic, claim: float) -> Iterator[Floats]:
    """The columns of a feature, from none to ever more. `claim` is the weight of one."""
    search, columns = _Search(evidence, np.ones((len(bands), 1))), np.zeros((len(bands), 0))
    while True:
        yield columns
        if isinstance(bands, Levels):
            offered, costs = _splits(bands, columns, evidence, claim), np.zeros(1)
        elif isinstance(bands, Intervals) and not columns.size:
            offered, costs = _slopes(bands)
        if (taken := search.take(offered, _ONE, costs[:, None], 0)) is None:
            return
        columns = np.column_stack([columns, offered[:, taken[0]]])


def with_tails(bands: Intervals, columns: Floats, evidence: Quadratic, claim: float) -> Floats:
    """Adds, for each end that has the evidence, a column that rises ever faster towards it."""
    shares = bands.weights[:-1] / bands.weights[:-1].sum()
    below = shares.cumsum() - shares / 2
    rising = np.log(_TAIL / np.column_stack([below, 1 - below])).clip(0)
    for tail in bands.contrasts(np.vstack([rising, [np.nan, np.nan]])).T:
        wider = np.column_stack([columns, tail])
        before, after = (evidence.gain(evidence.best(own, 1e-6 * claim)) for own in (columns, wider))
        columns = wider if after - before > _AKAIKE else columns
    return columns


def pair_effects(
    bands: list[Bands], mains: list[Floats], evidence: Quadratic, claim: float
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """The columns of two features and ever more products. Both factors of a product are main effects too."""
    first, second = (np.column_stack([own, _simple(each)]) for each, own in zip(bands, mains, strict=True))
    # Only what no sum of two main effects can do counts for a product.
    search = _Search(evidence, side_by_side(np.eye(len(first)), np.eye(len(second))))
    (left, right), products = mains, np.zeros((len(first) * len(second), 0))
    # A product is thin by the cell that it moves most, which is often a corner without exposure.
    least = FEWEST_CLAIMS * claim * np.outer((first**2).max(axis=0), (second**2).max(axis=0))
    while True:
        yield left, right, products
        new_left, new_right = _beyond(first, left), _beyond(second, right)
        costs = 2 * _PICKING * np.add.outer(new_left, new_right, dtype=float)
        if (taken := search.take(first, second, costs, least)) is None:
            return
        i, j = taken
        left = np.column_stack([left, first[:, i]]) if new_left[i] else left
        right = np.column_stack([right, second[:, j]]) if new_right[j] else right
        products = np.column_stack([products, np.outer(first[:, i], second[:, j]).ravel()])


def side_by_side(first: Floats, second: Floats) -> Floats:
    """Two features' columns in the cells of their pair."""
    return np.column_stack([first.repeat(len(second), axis=0), np.tile(second, (len(first), 1))])


def saturated(bands: Bands) -> Floats:
    """A factor for each cell. Bands differ by steps, so that the prior draws a thin one to its neighbours."""
    if isinstance(bands, Levels):
        others = bands.free & (np.arange(len(bands)) != bands.base)
        return _groups(bands, np.eye(len(bands), dtype=bool)[:, others])
    places = np.r_[: len(bands) - 1, np.nan]
    return _with_missing(bands, np.clip(places[:, None] - places[:-2], 0, 1))


def _simple(bands: Bands) -> Floats:
    """Steps or single levels, and the straight line."""
    if isinstance(bands, Intervals) and not bands.given:
        return np.column_stack([saturated(bands), bands.contrasts(np.r_[bands.middles, np.nan][:, None])])
    if isinstance(bands, Levels):
        return _groups(bands, np.eye(len(bands), dtype=bool)[:, bands.free])
    return saturated(bands)


def _slopes(bands: Intervals) -> tuple[Floats, Floats]:
    """Each slope from one band to another, flat beyond both, and its cost. The shortest are steps."""
    starts, stops = np.triu_indices(len(bands.middles), 1)
    knots = np.where(stops - starts == 1, 1, (starts > 0).astype(int) + (stops < len(bands.middles) - 1))
    # Equal steps from band to band suit a skewed feature as its logarithm would.
    scales = [np.r_[places, np.nan] for places in (bands.middles, np.arange(len(bands.middles)))]
    slopes = np.hstack([np.clip(scale[:, None], scale[starts], scale[stops]) for scale in scales])
    columns = _with_missing(bands, slopes)
    costs = _PICKING * np.r_[knots, knots + 0.5]
    return columns, np.pad(costs, (0, columns.shape[1] - len(costs)))


def _with_missing(bands: Bands, columns: Floats) -> Floats:
    """Missing values get the average effect, and where they are many, a column of their own."""
    flag = np.eye(len(bands))[:, -1:]
    return bands.contrasts(np.column_stack([columns, flag]) if bands.thick[-1] else columns)


def _splits(bands: Levels, columns: Floats, evidence: Quadratic, claim: float) -> Floats:
    """Each way to cut a present group in two, with its levels in the order of their credible effects."""
    left = evidence.moments - evidence.weights * evidence.best(columns, 1e-6 * claim)
    order = np.argsort(left / (evidence.weights + FEWEST_CLAIMS * claim), kind="stable").argsort()
    together = (columns[:, None] == columns).all(axis=2)
    # A level that this fold's training rows lack is to it as one never seen.
    members = np.where(evidence.weights[:, None] > 0, together & (order[:, None] >= order), np.nan)
    return _groups(bands, members[:, bands.free])


def _groups(bands: Levels, members: Bools | Floats) -> Floats:
    return bands.contrasts(np.where(bands.free[:, None], members, np.nan))


def _beyond(offered: Floats, held: Floats) -> Bools:
    """Which of the offered columns the held ones cannot make."""
    made = held @ np.linalg.lstsq(held, offered, rcond=1e-10)[0]
    return np.abs(offered - made).max(axis=0) > 1e-8

"""The values of a feature at which its effect is worked out."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Feature, Floats, Ints, Schema
from stability_audit.effects.surfaces.calling import Sweep
from stability_audit.plots.labels import without_midnight
from stability_audit.privacy import FEWEST_PEOPLE

TAIL = 0.05
MOST_LEVELS = 30
_ROWS_IN_TAIL = 50


@dataclass(frozen=True, eq=False)
class Grid:
    """Encoded `points` of the feature at `position`."""

    position: int
    feature: Feature
    points: Floats

    @classmethod
    def of(cls, schema: Schema, rows: Floats, position: int, size: int, tail: float = TAIL) -> Grid:
        """Every value that occurs, or of more than `size` numbers, quantiles that leave out the tails."""
        feature, column = schema.features[position], rows[:, position]
        known = np.sort(column[np.isfinite(column)])
        points = np.unique(known)
        if not feature.categorical and len(points) > size:
            quantiles = np.unique(_quantiles(known, size, tail))
            # One value can fill all quantiles, as 0 does in a column of rare payments.
            points = quantiles if len(quantiles) > 1 else np.unique(_quantiles(points, size, 0))
        return cls(position, feature, points)

    @classmethod
    def shareable(cls, schema: Schema, rows: Floats, people: Ints, position: int, size: int) -> Grid:
        """A grid that tells nothing about any one person.

        Each point is a value that several people share, or a round number with several people on both sides.
        """
        feature, known = schema.features[position], np.isfinite(rows[:, position])
        held = pd.DataFrame({"value": rows[known, position], "person": people[known]})
        holders = held.drop_duplicates()["value"].value_counts().sort_index()
        common = holders.index[holders >= FEWEST_PEOPLE].to_numpy(np.float64)
        values, by_person = np.sort(held["value"].to_numpy()), held.groupby("person")["value"]
        few = len(holders) <= size and np.isin(values, common).sum() >= (1 - 2 * TAIL) * len(values)
        if feature.categorical:
            return cls(position, feature, np.sort(holders[common].nlargest(MOST_LEVELS).index))
        if few or by_person.ngroups < FEWEST_PEOPLE:
            return cls(position, feature, common)
        low = np.sort(by_person.min().to_numpy())[FEWEST_PEOPLE - 1]
        high = np.sort(by_person.max().to_numpy())[-FEWEST_PEOPLE]
        # The ends are where a curve says most, so a large sample follows it further.
        tail = float(np.clip(_ROWS_IN_TAIL / len(values), TAIL / 5, TAIL))
        points = np.unique(_quantiles(values, size, tail).clip(low, high))
        if len(points) == 1:
            points = np.unique(_quantiles(np.unique(values), size, 0).clip(low, high))
        if len(points) > 1:
            points = np.where(np.isin(points, common), points, _rounded(points, feature))
        return cls(position, feature, np.unique(points[(points >= low) & (points <= high)]))

    def __len__(self) -> int:
        return len(self.points)

    def nearest(self, rows: Floats) -> Ints:
        """Each row's nearest point, or -1 if it is missing, another category, or well beyond the ends."""
        column = rows[:, self.position]
        if self.feature.categorical or len(self) == 1:
            return np.asarray(pd.Index(self.points).get_indexer(column), dtype=np.int64)
        halves = np.diff(self.points) / 2
        inside: Bools = (column >= self.points[0] - halves[0]) & (column <= self.points[-1] + halves[-1])
        return np.where(inside, np.searchsorted(self.points[:-1] + halves, column), -1)

    def commonest(self, rows: Floats) -> int:
        """The point that most rows lie nearest to."""
        own = self.nearest(rows)
        return int(np.bincount(own[own >= 0], minlength=1).argmax())

    def levels(self) -> list[str | None]:
        """The points as text, where they are not plain numbers."""
        if self.feature.categorical or self.feature.dtype.kind in "mM":
            text = str if self.feature.categorical else without_midnight
            return [text(level) for level in self.feature.decode(self.points)]
        return [None] * len(self)

    def keys(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "feature": [self.feature.name] * len(self),
                "value": np.nan if self.feature.categorical else self.points,
                "level": pd.Series(self.levels(), dtype="str"),
            }
        )


def sweep_over(grids: Sequence[Grid]) -> Sweep:
    """Every combination of the grids' points, with the last grid changing fastest."""
    mesh = np.meshgrid(*(grid.points for grid in grids), indexing="ij")
    return Sweep(tuple(grid.position for grid in grids), np.column_stack([axis.ravel() for axis in mesh]))


def keys_over(spans: Sequence[Sequence[Grid]]) -> pd.DataFrame:
    """A row for each point of each span of one or two grids, in the order of `sweep_over`."""
    tables = [
        grids[0].keys()
        if len(grids) == 1
        else grids[0].keys().merge(grids[1].keys().add_suffix("_2"), "cross")
        for grids in spans
    ]
    return pd.concat(tables, ignore_index=True)


def _quantiles(ordered: Floats, size: int, tail: float) -> Floats:
    """Values that occur, so that whole numbers stay whole."""
    ranks = np.ceil(np.linspace(tail, 1 - tail, size) * len(ordered) - 1e-9).astype(np.int64)
    return ordered[(ranks - 1).clip(0)]


def _rounded(points: Floats, feature: Feature) -> Floats:
    """Times become whole days, hours, minutes or seconds: the longest of them that keeps the points apart."""
    if feature.dtype.kind in "mM":
        tick = feature.decode(np.array([0.0, 1.0])).diff().iloc[1]
        for unit in (pd.Timedelta(1, name) / tick for name in ("D", "h", "min", "s")):
            if np.diff(points).min() >= unit:
                return unit * _in_few_digits(points / unit, whole=True)
    return _in_few_digits(points, whole=feature.whole)


def _in_few_digits(points: Floats, *, whole: bool) -> Floats:
    """Each point with no more digits than tell it from its neighbours. The ends move inwards."""
    gaps = np.diff(points)
    rounded = []
    for index, gap in enumerate(np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])):
        digits = -floor(log10(gap))
        digits = min(digits, 0) if whole else digits
        to_integer = ceil if index == 0 else floor if index == len(gaps) else round
        rounded.append(round(to_integer(points[index] * 10.0**digits) / 10.0**digits, digits))
    return np.array(rounded, dtype=np.float64)

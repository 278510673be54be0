"""The arithmetic of sharing: how many people a figure needs, and how exact it may be."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# How much of an audit a copy holds: everything; single subjects, without their data; or aggregates alone.
type Form = Literal["local", "subjects", "shareable"]

# Nothing that is shared rests on fewer: no figure, no point of a curve, no name of a level.
# Where rows have groups, a person is a group.
FEWEST_PEOPLE = 10
# The level under which a shared copy pools the strata with fewer people.
TOO_SMALL = "(too small to show)"

type _Array = NDArray[Any]
_ROUNDING = 1e-9


def decimals_for(uncertainty: Any) -> Any:
    """The decimals that half of an uncertainty needs. Further ones say nothing, except about single rows."""
    with np.errstate(divide="ignore", invalid="ignore"):
        decimals = -np.floor(np.log10(np.asarray(uncertainty, dtype=float) / 2))
    return np.where(np.isfinite(decimals), decimals, 1)


def rounded(values: Any, decimals: Any, way: Literal["nearest", "down", "up"] = "nearest") -> Any:
    scale = 10.0**decimals
    whole = {"nearest": np.rint, "down": np.floor, "up": np.ceil}[way](np.round(values * scale, 9))
    return np.where(decimals < 0, whole * 10.0**-decimals, whole / scale) + 0.0


def stand_ins(count: int, mean: float, deviation: float) -> _Array:
    """Made-up values with exactly this mean and standard deviation."""
    draws = np.random.default_rng(np.array([mean, deviation]).view(np.uint64)).normal(size=count)
    return mean + deviation * (draws - draws.mean()) / (draws.std() or 1)


def safe_parts[Key: Hashable](sizes: Mapping[Key, int]) -> set[Key]:
    """The parts of a whole that may have a figure beside the whole's, by how many people each has.

    The whole less the parts gives the rest, so the smallest part joins a rest that is too small.
    """
    large = sorted((key for key in sizes if sizes[key] >= FEWEST_PEOPLE), key=sizes.__getitem__)
    rest = sum(size for size in sizes.values() if size < FEWEST_PEOPLE)
    return set(large[0 < rest < FEWEST_PEOPLE :])


class Means:
    """The sets of rows whose means are known, and all that sums and differences of those means tell.

    At first they are the `cells`, numbered from 0. `people` numbers each row's person.
    """

    def __init__(self, cells: _Array, people: _Array) -> None:
        self._cells, self._people, self._sizes = cells, people, np.bincount(cells)
        self._sets: list[_Array] = []
        self._directions: list[_Array] = []
        # At 1, a row's own value can be worked out.
        self._leverage = 1 / self._sizes[cells]

    def admit(self, rows: _Array) -> bool:
        """Whether these rows' mean may be known too. If so, from now on it is."""
        members = np.zeros(len(self._cells), dtype=bool)
        members[rows] = True
        new = members - (np.bincount(self._cells, members) / self._sizes)[self._cells]
        for direction in self._directions:
            new -= direction * (direction @ new)
        if np.abs(new).max() < _ROUNDING:
            return True
        # Where it differs from each known set, and from the nearest one that they make up together.
        differences = [*(members != known for known in self._sets), np.abs(new) > 0.5 - _ROUNDING]
        direction = new / np.linalg.norm(new)
        leverage = self._leverage + direction**2
        if leverage.max() > 0.5 or min(len(set(self._people[each])) for each in differences) < FEWEST_PEOPLE:
            return False
        self._sets.append(members)
        self._directions.append(direction)
        self._leverage = leverage
        return True

"""Cuts a feature into the finest bands that its exposure can bear. Terms merge them, or slope over them.

After a feature's ordinary cells come those for levels that it does not list, and for missing values.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import floor, log10
from typing import Any, Self

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Feature, Floats, Ints
from stability_audit.effects.sample import totals
from stability_audit.errors import InputError, listed, unknown_name
from stability_audit.plots.labels import without_midnight

# The shares of exposure below the cuts. Risk changes fastest in the tails.
_TAIL = np.array([0.001, 0.0025, 0.005, 0.01, 0.025])
FINE = np.r_[_TAIL, np.linspace(0.05, 0.95, 19), 1 - _TAIL[::-1]]
COARSE = np.r_[0.025, np.linspace(0.1, 0.9, 9), 0.975]
# The least evidence behind a band or a product, in expected claims or what tells as much.
FEWEST_CLAIMS = 10
_MOST_LEVELS = 100


@dataclass(frozen=True, eq=False)
class Bands(ABC):
    """`weights` is each cell's exposure, and one with less than `least` is thin. The user's are `given`."""

    feature: Feature
    weights: Floats
    least: float
    given: bool

    @abstractmethod
    def cells(self, column: pd.Series) -> Ints: ...

    @property
    @abstractmethod
    def base(self) -> int:
        """The cell whose factor is 1."""

    @abstractmethod
    def lines(self, columns: Floats) -> pd.DataFrame:
        """The lines of a rating table, with a `cell` of each. Those with equal columns share a `band`."""

    @abstractmethod
    def places(self, column: pd.Series, lines: pd.DataFrame) -> Ints:
        """Each row's line."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def thick(self) -> Bools:
        return (self.weights >= self.least) & (self.weights > 0)

    def contrasts(self, columns: Floats) -> Floats:
        """The columns as 0 at the base and about 1 elsewhere. A cell with NaN gets the average."""
        known = ~np.isnan(columns)
        mass = (self.weights @ known).clip(1e-300)
        columns = np.where(known, columns, self.weights @ np.nan_to_num(columns) / mass)
        columns = columns - columns[self.base]
        weights = self.weights * known.T
        sizes = np.sqrt(
            (weights * columns.T**2).sum(axis=1) / (weights * (columns.T != 0)).sum(axis=1).clip(1e-300)
        )
        return columns / np.where(sizes > 0, sizes, 1)

    def _weighed(self, column: pd.Series, amounts: Floats) -> Self:
        return replace(self, weights=totals(self.cells(column), amounts, len(self)))


@dataclass(frozen=True, eq=False)
class Intervals(Bands):
    """Numbers or times. A band runs from its edge up to the next, and the outer two have no end."""

    edges: Floats
    # The median of each band.
    middles: Floats

    @classmethod
    def of(cls, column: pd.Series, amounts: Floats, least: float, given: Any, shares: Floats) -> Intervals:
        feature = Feature.of(column)
        numbers = feature.encode(column)
        known = np.isfinite(numbers) & (amounts > 0)
        values, own = np.unique(numbers[known], return_inverse=True)
        filled = np.r_[0, np.cumsum(totals(own, amounts[known], len(values)))]
        edges = _edges(feature, values, filled, least, shares) if given is None else _checked(feature, given)
        ends = filled[np.r_[0, np.searchsorted(values, edges), len(values)]]
        middles = np.r_[values[:1], values, 0][np.searchsorted(filled, (ends[1:] + ends[:-1]) / 2)]
        bands = cls(feature, np.zeros(len(edges) + 2), least, given is not None, edges, middles)
        return bands._weighed(column, amounts)

    def cells(self, column: pd.Series) -> Ints:
        try:
            numbers = self.feature.encode(column)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The tariff has bands for {self.feature.name!r}, but cannot read it: {error}"
            ) from error
        # In single precision 0.7 is a little less than 0.7.
        edges = self.edges.astype(np.float32) if str(column.dtype).lower() == "float32" else self.edges
        return np.where(np.isnan(numbers), len(self) - 1, np.searchsorted(edges, numbers, "right"))

    @cached_property
    def base(self) -> int:
        filled = np.cumsum(self.weights[:-1])
        return int(np.searchsorted(filled, filled[-1] / 2))

    def lines(self, columns: Floats) -> pd.DataFrame:
        starts = np.flatnonzero(np.diff(columns[:-1], axis=0).any(axis=1))
        edges = self.edges[starts]
        shown = list(self.feature.decode(edges)) if self.feature.dtype.kind in "mM" else edges.tolist()
        spans = list(pairwise([np.nan, *shown, np.nan]))
        lines = pd.DataFrame([*spans, (np.nan, np.nan)], columns=["from", "to"])
        lines.insert(0, "level", [*(self._label(*span) for span in spans), "(missing)"])
        return lines.assign(cell=[0, *(starts + 1), len(self) - 1], band=range(len(lines)))

    def places(self, column: pd.Series, lines: pd.DataFrame) -> Ints:
        return np.searchsorted(lines["cell"], self.cells(column), "right") - 1

    def _label(self, start: Any, stop: Any) -> str:
        def text(value: Any) -> str:
            return f"{value:z.15g}" if isinstance(value, float) else without_midnight(value)

        if pd.isna(start):
            return "any" if pd.isna(stop) else f"under {text(stop)}"
        if pd.isna(stop):
            return f"{text(start)} and over"
        if self.feature.whole and isinstance(start, float) and start % 1 == stop % 1 == 0:
            return text(start) if stop - start == 1 else f"{text(start)} to {text(stop - 1)}"
        return f"{text(start)} to under {text(stop)}"


@dataclass(frozen=True, eq=False)
class Levels(Bands):
    """Categories. Those too thin for a cell of their own share one with those that were never seen."""

    cell_of: Mapping[Any, int]
    seen: frozenset[Any]

    @classmethod
    def of(cls, column: pd.Series, amounts: Floats, least: float, given: Any) -> Levels:
        feature, (codes, found) = Feature.of(column), pd.factorize(column)
        held = dict(zip(found.tolist(), totals(codes + 1, amounts, len(found) + 1)[1:], strict=True))
        assert feature.levels is not None
        levels = [level for level in feature.levels.tolist() if not pd.isna(level)]
        if given is None:
            heaviest = set(sorted(held, key=held.__getitem__, reverse=True)[:_MOST_LEVELS])
            groups = [[level] for level in levels if level in heaviest and held[level] >= least]
        else:
            groups = _grouped(feature, levels, given)
        cell_of = {level: cell for cell, group in enumerate(groups) for level in group}
        bands = cls(feature, np.zeros(len(groups) + 2), least, given is not None, cell_of, frozenset(held))
        return bands._weighed(column, amounts)

    def cells(self, column: pd.Series) -> Ints:
        return _looked_up(column, self.cell_of, len(self) - 2)

    @cached_property
    def base(self) -> int:
        return int(self.weights[: max(len(self) - 2, 1)].argmax())

    def unseen(self, column: pd.Series) -> list[Any]:
        found = column.dropna().unique().tolist()
        return [level for level in found if level not in self.seen and level not in self.cell_of]

    @property
    def free(self) -> Bools:
        """The cells that may have a factor of their own."""
        return self.thick | (np.arange(len(self)) < len(self) - 2)

    def lines(self, columns: Floats) -> pd.DataFrame:
        names = [without_midnight(level) for level in self.cell_of]
        for special in ("(other)", "(missing)"):
            while special in names:
                special = f"({special})"
            names.append(special)
        cells = [*self.cell_of.values(), len(self) - 2, len(self) - 1]
        bands = pd.factorize(np.unique(columns[cells], axis=0, return_inverse=True)[1].ravel())[0]
        return pd.DataFrame({"level": names, "from": np.nan, "to": np.nan, "cell": cells, "band": bands})

    def places(self, column: pd.Series, lines: pd.DataFrame) -> Ints:
        return _looked_up(column, {level: line for line, level in enumerate(self.cell_of)}, len(self.cell_of))


def bands_of(
    column: pd.Series, amounts: Floats, least: float, given: Any = None, shares: Floats = FINE
) -> Bands:
    if Feature.of(column).categorical:
        return Levels.of(column, amounts, least, given)
    return Intervals.of(column, amounts, least, given, shares)


def _looked_up(column: pd.Series, known: Mapping[Any, int], other: int) -> Ints:
    codes, found = pd.factorize(column)
    return np.array([*(known.get(level, other) for level in found.tolist()), other + 1])[codes]


def _edges(feature: Feature, values: Floats, filled: Floats, least: float, shares: Floats) -> Floats:
    """Round numbers near these shares of the exposure. `filled[i]` is the exposure below `values[i]`."""
    cuts = np.arange(len(values) + 1)
    # A rate often jumps at one age or class, so the finest bands of a short scale are its single values.
    if len(values) > (_MOST_LEVELS if shares is FINE and feature.whole else len(shares) + 1):
        cuts = np.unique(
            np.r_[0, np.rint(np.interp(shares * filled[-1], filled, cuts)), len(values)].astype(int)
        )
    edges, below = [], 0.0
    for before, cut, after in zip(cuts, cuts[1:], cuts[2:], strict=False):
        # An edge may move a third of the way to its neighbours for the sake of a rounder number.
        first = np.searchsorted(filled, filled[cut] - (filled[cut] - filled[before]) / 3)
        last = np.searchsorted(filled, filled[cut] + (filled[after] - filled[cut]) / 3, "right") - 1
        edge = _roundest(feature, values[first - 1], values[last], values[cut])
        reached = filled[np.searchsorted(values, edge)]
        if min(reached - below, filled[-1] - reached) >= least:
            edges.append(edge)
            below = reached
    return np.array(edges, np.float64)


def _roundest(feature: Feature, above: float, most: float, near: float) -> float:
    """The number with the fewest digits in (above, most]. For a time, they are digits of days."""
    unit = 1.0
    if feature.dtype.kind in "mM":
        unit = pd.Timedelta(days=1) / feature.decode(np.array([0.0, 1.0])).diff().iloc[1]
    elif str(feature.dtype).lower() == "float32":
        above, most = (float(str(np.float32(each))) for each in (above, most))
    first = -floor(log10(max(abs(above), abs(most)) / unit)) - 1
    for digits in range(first, first + 16):
        for step in (10.0**-digits, 10.0**-digits / 2):
            below = floor(near / unit / step)
            fitting = [
                e for k in (below, below + 1) if above < (e := unit * round(k * step, digits + 1)) <= most
            ]
            if fitting := [edge for edge in fitting if edge % 1 == 0 or not feature.whole]:
                return min(fitting, key=lambda edge: abs(edge - near))
    return near


def _checked(feature: Feature, given: Any) -> Floats:
    try:
        edges = feature.encode(pd.Series(list(given), dtype=object))
    except TypeError, ValueError:
        edges = np.array([np.nan])
    # The outer bands have no end anyway.
    edges = edges[~np.isinf(edges)]
    if isinstance(given, str) or not len(edges) or np.isnan(edges).any() or (np.diff(edges) <= 0).any():
        raise InputError(
            f"The bands of {feature.name!r} are the rising values at which a new band starts, such as "
            f"[21, 26, 31], but got {given!r}."
        )
    return edges


def _grouped(feature: Feature, levels: list[Any], given: Any) -> list[list[Any]]:
    def is_list(value: Any) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str | Mapping)

    if (
        not is_list(given)
        or not (groups := [list(g) if is_list(g) else [g] for g in given])
        or not all(groups)
    ):
        raise InputError(
            f"The bands of {feature.name!r} are lists of levels that share a factor, such as "
            f"[['a', 'b'], ['c']], but got {given!r}."
        )
    # A flag gives text.
    known = {str(level): level for level in levels} | {level: level for level in levels}
    named = [level for group in groups for level in group]
    for level in named:
        if level not in known:
            raise unknown_name(f"level of {feature.name!r}:", level, levels)
    if (twice := pd.Series([known[level] for level in named], dtype=object).duplicated()).any():
        raise InputError(
            f"The bands of {feature.name!r} name {listed(np.array(named, object)[twice])} twice."
        )
    return [[known[level] for level in group] for group in groups]

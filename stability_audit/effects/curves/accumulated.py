"""Accumulated local effects (Apley and Zhu 2020): rows move only to the grid points next to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from stability_audit.data.schema import Floats, Ints, Schema
from stability_audit.effects.base import Examined, Measured
from stability_audit.effects.curves.dependence import Curves
from stability_audit.effects.curves.realism import binned
from stability_audit.effects.grids import Grid, sweep_over
from stability_audit.effects.sample import Sample, totals
from stability_audit.effects.surfaces.calling import Edit

_MOST_ROWS_TO_ORDER = 5000
_BORROWED_ROWS = 10


class AccumulatedEffects(Curves):
    """With one grid, the main effect; with two, what the pair does beyond both main effects. Mean 0."""

    @cached_property
    def cells(self) -> list[_Cells]:
        return [_Cells.of(self.sample, grids) for grids in self.spans]

    def measure(self, examined: Examined) -> Measured:
        edits = [cells.corners for cells in self.cells]
        corners = examined.surface(sum(len(edit.rows) for edit in edits)).edited(self.sample.rows, edits)
        curves = [cells.accumulated(outputs) for cells, outputs in zip(self.cells, corners, strict=True)]
        return self.measured(examined, curves, centred=True)


@dataclass(frozen=True, eq=False)
class _Cells:
    """The cells between grid points, and the visits that rows pay to them.

    A number visits the interval that it lies in. A category visits the step to each of its two neighbours.
    """

    grids: Sequence[Grid]
    corners: Edit  # every visit at the first corner of its cell, then at the second, ...
    cell: Ints
    weights: Floats
    point_weights: Floats

    @classmethod
    def of(cls, sample: Sample, grids: Sequence[Grid]) -> _Cells:
        shape = [len(grid) for grid in grids]
        ways = [np.stack(way) for way in product(*(_intervals(grid, sample.rows) for grid in grids))]
        inside = [np.flatnonzero((way >= 0).all(axis=0)) for way in ways]
        rows = np.concatenate(inside)
        lower = np.hstack([way[:, own] for way, own in zip(ways, inside, strict=True)])
        counted = sample.weights[rows]
        if len(grids) == 1:
            rows, lower = _without_gaps(rows, lower[0], shape[0] - 1)
        offsets = product((0, 1), repeat=len(grids))
        picks = np.concatenate([np.ravel_multi_index(tuple((lower.T + up).T), shape) for up in offsets])
        sweep, visitors = sweep_over(grids), np.tile(rows, 2 ** len(grids))
        # For centring, a row counts at its own point if all rows lie on points, and else at both ends.
        weights = np.tile(np.pad(counted, (0, len(rows) - len(counted))), 2 ** len(grids))
        for axis, grid in enumerate(grids):
            corners, values = sweep.points[picks, axis], sample.rows[visitors, grid.position]
            if np.isin(values, grid.points).all():
                visits_two = grid.feature.categorical & ~np.isin(corners, grid.points[[0, -1]])
                weights = weights * (corners == values) / (1 + visits_two)
        return cls(
            grids,
            Edit(sweep.features, sweep.points, visitors, picks),
            np.ravel_multi_index(tuple(lower), [size - 1 for size in shape]),
            sample.weights[rows],
            totals(picks, weights, len(sweep.points)),
        )

    def accumulated(self, outputs: Floats) -> Floats:
        """From the outputs at the corners, the effect at each point: (point, output)."""
        shape, width = tuple(len(grid) - 1 for grid in self.grids), outputs.shape[1]
        signs = np.array([-1, 1] if len(shape) == 1 else [1, -1, -1, 1])
        local = np.tensordot(signs, outputs.reshape(len(signs), -1, width), 1)
        # Rounding, also in single precision, would add up to a pattern that a plot shows in full colour.
        local[np.abs(local) <= 1e-6 * np.ptp(outputs, axis=0) + 1e-14 * np.abs(outputs).max()] = 0
        mass = totals(self.cell, self.weights, int(np.prod(shape)))
        sums = np.column_stack([totals(self.cell, self.weights * one, len(mass)) for one in local.T])
        source = self._nearest_filled(mass)
        effect = (sums[source] / mass[source, None]).reshape(*shape, width)
        for axis in range(len(shape)):
            effect = _summed_from_zero(effect, axis)
        if len(shape) == 2:
            cells = mass.reshape(shape)
            first, second = _main_effect(effect, cells), _main_effect(effect.swapaxes(0, 1), cells.T)
            effect = effect - first[:, None] - second[None]
        effect = effect.reshape(-1, width)
        return effect - np.average(effect, axis=0, weights=self.point_weights)

    def _nearest_filled(self, mass: Floats) -> Ints:
        """Each cell itself, or if no row lies in it, the nearest that has one."""
        filled = np.flatnonzero(mass > 0)
        if len(filled) == len(mass):
            return filled
        axes = [np.arange(len(grid)) if grid.feature.categorical else grid.points for grid in self.grids]
        middles = [(axis[1:] + axis[:-1]) / 2 / np.ptp(axis) for axis in axes]
        centres = np.array(list(product(*middles)))
        return filled[KDTree(centres[filled]).query(centres)[1]]


def covers(sample: Sample, grids: Sequence[Grid]) -> bool:
    """Whether any row that has weight lies on the grids."""
    inside = [np.max(_intervals(grid, sample.rows), axis=0) >= 0 for grid in grids]
    return bool(sample.weights[np.all(inside, axis=0)].any())


def in_order_of_likeness(grid: Grid, schema: Schema, rows: Floats) -> Grid:
    """Unordered categories, lined up so that neighbours have similar rows and a step stays realistic.

    The distance between two sums, over the other features, how far their distributions lie apart. The line
    is the first axis of classical scaling.
    """
    if not grid.feature.categorical or getattr(grid.feature.dtype, "ordered", False) or len(grid) < 3:
        return grid
    rows = rows[:: len(rows) // _MOST_ROWS_TO_ORDER + 1]
    level = grid.nearest(rows)
    bins = binned(rows, rows, schema.categorical, 10)[level >= 0]
    level, distances = level[level >= 0], np.zeros((len(grid), len(grid)))
    for other in np.delete(np.arange(len(schema)), grid.position):
        counts = np.zeros((len(grid), bins[:, other].max(initial=0) + 1))
        np.add.at(counts, (level, bins[:, other]), 1)
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        if schema.categorical[other]:
            distances += cdist(shares, shares, "cityblock") / 2
        else:
            distances += cdist(shares.cumsum(axis=1), shares.cumsum(axis=1), "chebyshev")
    centring = np.eye(len(grid)) - 1 / len(grid)
    line = np.linalg.eigh(-centring @ distances**2 @ centring)[1][:, -1]
    return replace(
        grid, points=grid.points[np.argsort(line if line[0] <= line[-1] else -line, kind="stable")]
    )


def _intervals(grid: Grid, rows: Floats) -> list[Ints]:
    """The interval that each row visits, or -1. Categories have two such lists."""
    if grid.feature.categorical:
        own = grid.nearest(rows)
        return [np.where(own < len(grid) - 1, own, -1), (own - 1).clip(-1)]
    column = rows[:, grid.position]
    inside = (column >= grid.points[0]) & (column <= grid.points[-1])
    return [np.where(inside, (np.searchsorted(grid.points, column) - 1).clip(0), -1)]


def _without_gaps(rows: Ints, intervals: Ints, count: int) -> tuple[Ints, Ints]:
    """The visits, and for each interval that has none, visits by the rows that lie nearest to it."""
    empty = np.setdiff1d(np.arange(count), intervals)
    nearest = [rows[np.argsort(np.abs(intervals - one), kind="stable")[:_BORROWED_ROWS]] for one in empty]
    borrowed = empty.repeat(min(len(rows), _BORROWED_ROWS))
    return np.concatenate([rows, *nearest]), np.concatenate([intervals, borrowed])[None]


def _summed_from_zero(steps: Floats, axis: int) -> Floats:
    return np.insert(steps.cumsum(axis=axis), 0, 0, axis=axis)


def _main_effect(surface: Floats, mass: Floats) -> Floats:
    """The accumulated effect of the first axis of a (point, point, output) surface."""
    steps = np.diff(surface, axis=0)
    along = mass.sum(axis=1, keepdims=True)
    shares = mass / np.where(along > 0, along, 1)
    return _summed_from_zero(np.einsum("ab,abo->ao", shares, (steps[:, 1:] + steps[:, :-1]) / 2), 0)

"""Turns features into the columns of a linear model that a person can read."""

from dataclasses import dataclass

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.effects.grids import Grid


@dataclass(frozen=True, eq=False)
class Basis:
    """One feature's columns. All are 0 for a typical row: the middle point, or the commonest category.

    A category gets a 0/1 column. A number gets one straight line.
    """

    grid: Grid
    typical: int
    flags_missing: bool

    @classmethod
    def of(cls, grid: Grid, rows: Floats) -> Basis:
        typical = grid.commonest(rows) if grid.feature.categorical else (len(grid) - 1) // 2
        return cls(grid, typical, not np.isfinite(rows[:, grid.position]).all())

    def columns(self, rows: Floats) -> Floats:
        points, values = self.grid.points, rows[:, self.grid.position]
        missing = ~np.isfinite(values)
        values = np.where(missing, points[self.typical], values)
        if self.grid.feature.categorical:
            columns = [values == point for point in np.delete(points, self.typical)]
        else:
            columns = [values - points[self.typical]]
        return np.column_stack(columns + [missing] * self.flags_missing).astype(np.float64)

    def labels(self) -> list[str]:
        name, values = self.grid.feature.name, texts(self.grid)
        del values[self.typical]
        labels = [f"{name} = {value}" for value in values] if self.grid.feature.categorical else [str(name)]
        return labels + [f"{name} missing"] * self.flags_missing


def texts(grid: Grid) -> list[str]:
    return [level or f"{point + 0:.10g}" for level, point in zip(grid.levels(), grid.points, strict=True)]

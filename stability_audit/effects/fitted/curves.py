"""Effect curves of one fitted model. `partial_dependence` describes the arguments that they share."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Table
from stability_audit.effects.base import Effect
from stability_audit.effects.curves.accumulated import AccumulatedEffects, covers, in_order_of_likeness
from stability_audit.effects.curves.dependence import Individual, MPlot, PartialDependence
from stability_audit.effects.curves.realism import Support, UnrealisticRowsWarning
from stability_audit.effects.fitted.arguments import Arguments
from stability_audit.effects.grids import Grid, sweep_over
from stability_audit.effects.options import positions
from stability_audit.errors import InputError

_SIZES = (25, 10)
_ALE_SIZES = (21, 11)


def partial_dependence(
    fitted: Any,
    X: Table,
    feature: Hashable | tuple[Hashable, Hashable],
    grid: Any = None,
    *,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the model's mean output when every row is given the same value of a feature.

    With correlated features this makes up rows that cannot occur, and an `UnrealisticRowsWarning` says so.
    The other functions of `sa.effects` take the same arguments, unless they say otherwise.

    Args:
        fitted: A fitted model, a Pipeline or a predict function.
        X: The rows to average over.
        feature: A feature's name, or a pair of names.
        grid: A number of points, or the values themselves. A pair takes two lists. The default is at most 25
            points from the 5th to the 95th percentile, or 10 by 10 for a pair.
        output: The scale, as in `sa.explain`. "auto" is the margin for boosted classifiers and GLMs, so pass
            "probability" or "prediction" to compare with scikit-learn.
        sample_weight: The rows' weights. For a model of rates, pass the exposure.
        max_rows: Use a random sample of this many rows. None uses all.
        seed: The seed of that sample.

    Returns:
        A table with the following columns.

        - `value`: the grid point, with `value_2` for a pair.
        - `class`: the class, if there are more than two.
        - `effect`: the mean output.
        - `factor`: for a model with a log link, the effect as a multiple of the average rate.

    Examples:
        >>> sa.effects.partial_dependence(model, X, "bmi", grid=[22, 26, 30]).round(1)
           value  effect
        0   22.0   127.5
        1   26.0   150.0
        2   30.0   172.6
    """
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    grids = given.span(feature, grid, _SIZES)
    table = _curve(given, PartialDependence("partial_dependence", given.sample, [grids]), grids)
    return _with_warning(table, given, grids)


def partial_dependences(
    fitted: Any,
    X: Table,
    features: Sequence[Hashable] | None = None,
    grid: int = _SIZES[0],
    *,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the partial dependence on several features, faster than one call for each.

    `features` defaults to all that vary. The table has a column `feature`, and holds a number in `value` or a
    category in `level`.

    Examples:
        >>> sa.effects.partial_dependences(model, X, ["age", "sex"], grid=2).round(1)
          feature  value level  effect
        0     age   25.0   NaN   152.9
        1     age   68.0   NaN   151.5
        2     sex    1.0   NaN   162.7
        3     sex    2.0   NaN   140.1
    """
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    grids = given.varying(positions(given.schema, features), grid)
    effect = PartialDependence("partial_dependence", given.sample, [[one] for one in grids])
    return _with_warning(given.tables(effect)[effect.name], given, grids)


def ice(
    fitted: Any,
    X: Table,
    feature: Hashable,
    grid: Any = None,
    *,
    output: str = "auto",
    max_rows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return each row's own curve along a feature: its individual conditional expectation (ICE).

    The mean of the curves is the partial dependence, and they make up the same rows. The column `centred`
    starts every curve at 0.

    Examples:
        >>> sa.effects.ice(model, X[:2], "bmi", grid=[22, 30]).round(1)
           value  row  effect  centred
        0   22.0    0   148.6      0.0
        1   22.0    1    71.1      0.0
        2   30.0    0   193.7     45.1
        3   30.0    1   116.2     45.1
    """
    given = Arguments.of(fitted, X, output, None, max_rows, seed)
    grids = given.line(feature, grid, _SIZES[0])
    return _curve(given, Individual(given.sample.rows, given.frame.index[given.chosen], grids), grids)


def m_plot(
    fitted: Any,
    X: Table,
    feature: Hashable,
    grid: Any = None,
    *,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the mean output of the rows that lie nearest to each value of a feature.

    It makes up no rows, but it credits the feature with the effects of all features that are correlated with
    it. A value that no row is nearest to gets NaN.

    Examples:
        >>> sa.effects.m_plot(model, X, "bmi", grid=[22, 26, 30]).round(1)
           value  effect
        0   22.0   107.0
        1   26.0   149.6
        2   30.0   195.4
    """
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    grids = [_sorted(one) for one in given.line(feature, grid, _SIZES[0])]
    return _curve(given, MPlot("m_plot", given.sample, [grids]), grids)


def ale(
    fitted: Any,
    X: Table,
    feature: Hashable | tuple[Hashable, Hashable],
    grid: Any = None,
    *,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a feature's accumulated local effects (ALE), which suit correlated features.

    Each row moves only to the grid points next to it. The mean changes in output are summed along the grid,
    and centred on 0. For a pair, the result is the effect beyond the two main effects, and an empty cell
    copies its nearest neighbour.

    The default grid has 20 intervals with equal numbers of rows, or 10 by 10 for a pair. Rows outside the
    grid or without a value are left out. The curve of a categorical feature depends on the order of its
    categories. They follow `grid`, or else their own order, or else are lined up so that neighbours have
    similar rows.

    Examples:
        >>> sa.effects.ale(model, X, "bmi", grid=3).round(1)
           value  effect
        0   18.0   -55.5
        1   25.7   -12.1
        2   42.2    81.0
    """
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    grids = [_sorted(one) for one in given.span(feature, grid, _ALE_SIZES, tail=0)]
    if grid is None or np.isscalar(grid):
        grids = [in_order_of_likeness(one, given.schema, given.sample.rows) for one in grids]
    if min(map(len, grids)) < 2 or not covers(given.sample, grids):
        raise InputError(f"ALE needs two or more values of {feature!r}, with rows of X between them.")
    return _curve(given, AccumulatedEffects("ale", given.sample, [grids]), grids)


def _sorted(grid: Grid) -> Grid:
    """Without repeated or missing points, and numbers in rising order."""
    points = pd.unique(grid.points[np.isfinite(grid.points)])
    if not len(points):
        raise InputError(
            f"This effect leaves out missing values, and the grid of {grid.feature.name!r} has no other."
        )
    return replace(grid, points=points if grid.feature.categorical else np.sort(points))


def _curve(given: Arguments, effect: Effect, grids: Sequence[Grid]) -> pd.DataFrame:
    """The effect's table, with the values in the features' own dtypes."""
    (long,) = given.tables(effect).values()
    points = sweep_over(grids).points
    points = points.repeat(len(long) // len(points), axis=0)
    values = {
        name: grid.feature.decode(column)
        for name, grid, column in zip(("value", "value_2"), grids, points.T, strict=False)
    }
    table = pd.DataFrame(values | {name: long[name] for name in long.columns[3 * len(grids) :]})
    table.attrs = long.attrs | {"features": [str(grid.feature.name) for grid in grids]}
    return table


def _with_warning(table: pd.DataFrame, given: Arguments, grids: Sequence[Grid]) -> pd.DataFrame:
    found = [one for one in map(Support(given.schema, given.sample.rows).along, grids) if one.note]
    table.attrs["unrealistic"] = {str(one.feature): one.share for one in found}
    if found:
        worst = max(found, key=lambda one: one.share)
        others = f" The table's attrs['unrealistic'] names {len(found) - 1} more." if found[1:] else ""
        warnings.warn(f"{worst.note}{others}", UnrealisticRowsWarning, stacklevel=3)
    return table

"""Checks and encodes what a user passes along with one fitted model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import amounts, column_of
from stability_audit.data.forms import form_of, plain
from stability_audit.data.observations import Observations
from stability_audit.data.schema import Feature, Floats, Ints, Schema, Table, as_frame
from stability_audit.data.survival import signed
from stability_audit.data.task import Quantile, Rate, Regression, Survival, Task
from stability_audit.effects.base import Effect, Examined
from stability_audit.effects.grids import TAIL, Grid
from stability_audit.effects.options import pair_of
from stability_audit.effects.sample import Sample
from stability_audit.errors import InputError, listed, require_count, unknown_name
from stability_audit.explainers.tables import matched_alone
from stability_audit.limits import require_within_limits
from stability_audit.models.predictor import Predictor
from stability_audit.stats.evidence import Tables


@dataclass(eq=False)
class Arguments:
    """A model, and the rows of X in use: `chosen` are their positions in the `frame`."""

    model: Predictor
    frame: pd.DataFrame
    chosen: Ints
    sample: Sample

    @classmethod
    def of(
        cls,
        fitted: Any,
        X: Table,
        output: str = "auto",
        sample_weight: Any = None,
        max_rows: int | None = None,
        seed: int = 0,
    ) -> Arguments:
        require_count("seed", seed, 0)
        form, X = form_of(X), plain(X)
        frame = as_frame(X)
        if frame.empty:
            raise InputError("X is empty. Pass the rows that the effect should average over.")
        schema, table = matched_alone(fitted, X if isinstance(X, pd.DataFrame) else frame.to_numpy(), form)
        weights = _amounts(frame, sample_weight, "sample_weight")
        chosen = np.arange(len(frame)) if weights is None else np.flatnonzero(weights)
        if max_rows is not None:
            require_count("max_rows", max_rows, 2)
            if len(chosen) > max_rows:
                chosen = np.sort(np.random.default_rng(seed).choice(chosen, max_rows, replace=False))
        rows = schema.encode(table if len(chosen) == len(frame) else table.take(chosen, axis=0))
        sample = Sample.of(rows, None if weights is None else weights[chosen])
        return cls(Predictor.inferred(fitted, schema, rows, output), frame, chosen, sample)

    @property
    def schema(self) -> Schema:
        return self.model.schema

    def examined(self, observed: Observations | None = None, seed: int = 0) -> Examined:
        return Examined(self.model, self.sample.rows, observed, (seed,))

    def tables(self, effect: Effect, examined: Examined | None = None) -> Tables:
        """The effect's tables. Each remembers in `attrs` what its plot needs to know."""
        tables = effect.tables(examined or self.examined())
        for name, table in tables.items():
            table.attrs.update(effect=name, output=self.model.scale)
        return tables

    def span(self, feature: Any, grid: Any, sizes: tuple[int, int], tail: float = TAIL) -> list[Grid]:
        """The grid of one feature, or the two of a pair. `sizes` are the default counts for each case."""
        if isinstance(feature, Hashable) and (not isinstance(feature, tuple) or feature in self.schema.names):
            return [self.grid(self.schema.position(feature), sizes[0] if grid is None else grid, tail)]
        grids = [grid, grid] if grid is None or np.isscalar(grid) else list(grid)
        if len(grids) != 2 or (not np.isscalar(grid) and any(map(np.isscalar, grids))):
            raise InputError("The grid of a pair is a number of points, or two lists of values.")
        pair = zip(pair_of(self.schema, feature), grids, strict=True)
        return [self.grid(position, sizes[1] if own is None else own, tail) for position, own in pair]

    def line(self, feature: Any, grid: Any, size: int) -> list[Grid]:
        """The span of an effect that has no form for pairs."""
        grids = self.span(feature, grid, (size, size))
        if len(grids) > 1:
            raise InputError(f"This effect takes one feature, but got {feature!r}.")
        return grids

    def grid(self, position: int, grid: Any, tail: float = TAIL) -> Grid:
        """`grid` is a number of points, or the values themselves."""
        if not np.iterable(grid) or isinstance(grid, str):
            require_count("grid", grid, 2)
            require_within_limits(grid=grid)
            made = Grid.of(self.schema, self.sample.rows, position, int(grid), tail)
        else:
            made = self._given(position, pd.Series(list(grid)))
        if not len(made):
            raise InputError(f"There is no value to try for {made.feature.name!r}: all are missing.")
        return made

    def varying(self, features: Sequence[int], size: int, tail: float = TAIL) -> list[Grid]:
        """The grids of those features that take more than one value."""
        require_count("grid", size, 2)
        require_within_limits(grid=size)
        grids = [Grid.of(self.schema, self.sample.rows, position, size, tail) for position in features]
        if all(len(grid) < 2 for grid in grids):
            raise InputError("Every feature is constant in X. Pass rows that differ.")
        return [grid for grid in grids if len(grid) > 1]

    def observed(self, y: Any, sample_weight: Any, exposure: Any, power: float | None) -> Observations:
        """The rows in use, under the task that judges the model. `power` is a deviance's, if chosen."""
        task = self.model.task
        target = _encoded_target(self.frame, y, task)
        weights = _amounts(self.frame, sample_weight, "sample_weight")
        exposure = _amounts(self.frame, exposure, "exposure")
        if len(task.classes) and (power or exposure is not None):
            raise InputError("exposure and deviance_power are for counts and costs, not for a classifier.")
        if power is not None and not len(task.classes):
            task = _with_deviance(power, target.min())
        elif level := self.model.quantile:
            task = Quantile(level)
        elif exposure is not None or self.examined().logarithmic:
            task = task.with_link(target)
        if exposure is not None and target.min() < 0:
            raise InputError("With exposure y is a count or a cost, but it holds negative values.")
        return Observations(task, target, weights, exposure)[self.chosen]

    def _given(self, position: int, values: pd.Series) -> Grid:
        feature = self.schema.features[position]
        try:
            points = feature.encode(values)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"The grid of {feature.name!r} must hold numbers: {listed(values)}.") from error
        if feature.dtype.kind in "iuO" and not feature.categorical and not _holds(feature, points):
            # As integers, the values would be rounded without a word.
            feature = Feature(feature.name, np.dtype(np.float64))
            features = (*self.schema.features[:position], feature, *self.schema.features[position + 1 :])
            array = self.schema.array_dtype
            schema = Schema(
                features, None if array is None else np.result_type(array, np.float64), self.schema.form
            )
            self.model = replace(self.model, schema=schema)
        return Grid(position, feature, points)


def _amounts(frame: pd.DataFrame, values: Any, name: str) -> Floats | None:
    """Weights or exposure for the frame's rows."""
    column = None if values is None else _vector(frame, values, name)
    return amounts(column, name, zero_allowed=name != "exposure")


def _encoded_target(frame: pd.DataFrame, y: Any, task: Task) -> Floats:
    """The target as numbers, or as positions among the classes."""
    column, classes = _vector(frame, signed(y) if isinstance(task, Survival) else y, "y"), task.classes
    if missing := int(column.isna().sum()):
        raise InputError(f"{missing} of {len(column)} rows have no target. Drop them first.")
    if not task.supervised:
        return task.encode(column)
    if not len(classes):
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if not np.isfinite(numbers).all():
            raise InputError(
                f"The model predicts numbers, but y holds {listed(column[~np.isfinite(numbers)].unique())}."
            )
        return numbers
    # True and 1 are one key of a dict, but not of an Index.
    found = column.astype(object).map({label: position for position, label in enumerate(classes)}.get)
    if found.isna().any():
        raise unknown_name("class in y:", column[found.isna()].iloc[0], classes)
    return found.to_numpy(np.float64)


def _with_deviance(power: float, smallest: float) -> Task:
    if power and not (1 <= power <= 2 and smallest >= 0 and (power < 2 or smallest > 0)):
        raise InputError(
            f"deviance_power is {power} and the smallest target {smallest:g}. Use 0 for squared error, "
            "1 to below 2 for targets of at least 0, or 2 for positive ones."
        )
    return Rate(power) if power else Regression()


def _vector(frame: pd.DataFrame, values: Any, name: str) -> pd.Series:
    if isinstance(values, str):
        raise InputError(f"{name} must hold a value for each row, but is the text {values!r}.")
    return column_of(frame, values, name)


def _holds(feature: Feature, points: Floats) -> bool:
    if not np.isfinite(points).all():
        return False
    return np.array_equal(feature.encode(pd.Series(feature.decode(points))), points)

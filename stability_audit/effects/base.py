"""What all effects share: they are planned once, measured on each model, and then laid out as tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from stability_audit.data.observations import Observations
from stability_audit.data.schema import Floats
from stability_audit.data.task import Rate, Task
from stability_audit.effects.surfaces.calling import Surface
from stability_audit.effects.surfaces.reading import surface_of, worth_reading
from stability_audit.models.predictor import Predictor
from stability_audit.stats.correlation import ratio
from stability_audit.stats.evidence import Tables

# "table.column" -> (key,) or (key, output). The first column of a table is its main figure.
type Measured = dict[str, Floats]

BAND = (0.05, 0.95)


@dataclass(frozen=True, eq=False)
class Examined:
    """One model and some rows to check a reading of it on. If it is to be judged, they are `observed`."""

    model: Predictor
    rows: Floats
    observed: Observations | None = None
    seed: tuple[int, ...] = (0,)

    def surface(self, asked: int) -> Surface:
        """The fastest way to the model's output on about this many rows."""
        return self._read if worth_reading(self.model, asked) else Surface(self.model)

    @cached_property
    def _read(self) -> Surface:
        return surface_of(self.model, self.rows)

    @cached_property
    def logarithmic(self) -> bool:
        """Whether the output is the logarithm of a rate or a cost. Not every margin is."""
        if len(self.model.task.classes) or self.model.scale != "margin":
            return False
        rows = self.rows[:8]
        with np.errstate(over="ignore"):
            return np.allclose(np.exp(self.model(rows)[:, 0]), self.model.response(rows), rtol=1e-5, atol=0)

    @property
    def multiplicative(self) -> bool:
        """Whether it models counts or costs, so that effects also read as factors."""
        return self.logarithmic or (self.observed is not None and isinstance(self.observed.task, Rate))

    def factors(self, change: Floats, mean: Floats) -> Floats:
        """A change from the mean output as a factor on the rate or cost."""
        return np.exp(change) if self.logarithmic else 1 + ratio(change, mean)


class Effect(ABC):
    # The tables whose rows are ranked by their main figure.
    ranked: tuple[str, ...] = ()

    @abstractmethod
    def keys(self) -> Tables:
        """For each table, the columns that say what each measured number is about."""

    @abstractmethod
    def measure(self, examined: Examined) -> Measured:
        """The numbers for one model. A table that does not apply to it is left out."""

    def tables(self, examined: Examined) -> Tables:
        """The tidy tables of one model."""
        return self.laid_out(self.measure(examined), examined.model.task)

    def laid_out(self, measured: Measured, task: Task) -> Tables:
        tables = {}
        for name, keys in self.keys().items():
            if columns := _columns(measured, name):
                if name in self.ranked:
                    columns["rank"] = _ranks(next(iter(columns.values())))
                tables[name] = tidy(keys, columns, task)
        return tables

    def summary(self, refits: Sequence[Measured], task: Task) -> Tables:
        """The tidy tables of many refits: means, bands and rank intervals."""
        tables = {}
        for name, keys in self.keys().items():
            measured = [columns for refit in refits if (columns := _columns(refit, name))]
            if measured:
                stacked = {column: np.stack([one[column] for one in measured]) for column in measured[0]}
                table = tidy(keys, _banded(stacked, ranked=name in self.ranked), task)
                tables[name] = table.assign(refits=len(measured))
        return tables


def _columns(measured: Measured, table: str) -> dict[str, Floats]:
    prefix = f"{table}."
    return {key.removeprefix(prefix): values for key, values in measured.items() if key.startswith(prefix)}


def _banded(stacked: dict[str, Floats], ranked: bool) -> dict[str, Floats]:
    columns: dict[str, Floats] = {}
    for name, values in stacked.items():
        prefix = f"{name}_" if columns else ""
        low, high = np.quantile(values, BAND, axis=0)
        columns |= {name: values.mean(axis=0), f"{prefix}low": low, f"{prefix}high": high}
    if ranked:
        main = next(iter(stacked.values()))
        columns["rank"] = _ranks(main.mean(axis=0))
        columns["rank_low"] = np.quantile(_ranks(main, "min"), BAND[0], axis=0, method="lower")
        columns["rank_high"] = np.quantile(_ranks(main), BAND[1], axis=0, method="higher")
    return columns


def _ranks(values: Floats, ties: str = "max") -> Floats:
    """1 for the largest. Ties take their last place, so that features without any effect never lead."""
    return rankdata(-values, method=ties, axis=-1).astype(np.int64)


def tidy(keys: pd.DataFrame, columns: dict[str, Floats], task: Task) -> pd.DataFrame:
    if task.multiclass and next(iter(columns.values())).size > len(keys):
        keys = keys.merge(pd.DataFrame({"class": task.classes}), how="cross")
    table = pd.concat(
        [keys, pd.DataFrame({name: values.ravel() for name, values in columns.items()})], axis=1
    )
    return table.sort_values("rank", kind="stable", ignore_index=True) if "rank" in table else table

"""Measures rows again with error. What comes out is a row that the table could hold."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Feature, Floats, Schema
from stability_audit.errors import InputError

# The standard deviation of the step that "auto" takes, as a share of the rows.
STEP = 0.02
_QUANTILES = np.linspace(0, 1, 1001)
# From this standard deviation on, rounding changes an error's size by under 1%.
_ROUNDS_WELL = 3


@dataclass(frozen=True, eq=False)
class _Normal:
    """An error of `deviation` units and `share` of the value, which stays within what has been seen."""

    deviation: float
    share: float
    whole: bool
    lowest: float
    highest: float

    def __call__(self, values: Floats, rng: np.random.Generator) -> Floats:
        sizes = self.deviation + self.share * np.abs(values)
        moved = values + (_whole_errors(sizes, rng) if self.whole else rng.normal(0, sizes))
        return np.clip(moved, np.minimum(values, self.lowest), np.maximum(values, self.highest))


@dataclass(frozen=True, eq=False)
class _Mistake:
    """By some chance, another level is recorded: a common one more often than a rare one."""

    chance: float
    levels: Floats
    counts: Floats

    def __call__(self, values: Floats, rng: np.random.Generator) -> Floats:
        moved, mistaken = values.copy(), rng.random(len(values)) < self.chance
        for value in np.unique(values[mistaken]):
            cells, others = mistaken & (values == value), self.counts * (self.levels != value)
            if others.any():
                moved[cells] = rng.choice(self.levels, cells.sum(), p=others / others.sum())
        return moved


@dataclass(frozen=True, eq=False)
class _Step:
    """To the value of a row that ranks nearby. A value that many rows share tends to stay."""

    quantiles: Floats

    def __call__(self, values: Floats, rng: np.random.Generator) -> Floats:
        known, last = self.quantiles, len(self.quantiles) - 1
        ranks = (np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right") - 1) / 2
        # Steps past an end turn back, or they would pile up on the most extreme value.
        places = last - np.abs(last - np.abs(ranks + rng.normal(0, STEP * last, len(values))))
        within = (known[0] <= values) & (values <= known[-1])
        return np.where(within, known[np.rint(places).astype(np.int64)], values)


type _Error = _Normal | _Mistake | _Step


@dataclass(frozen=True, eq=False)
class InputNoise:
    """The option `input_noise` on given features. `setting` is the option as JSON values."""

    setting: str | dict[str, float | str]
    errors: dict[int, _Error]
    # Each feature's unit of distance: its standard deviation.
    scales: Floats

    @classmethod
    def of(cls, given: Any, schema: Schema, sample: Floats) -> InputNoise:
        """`sample` has encoded rows of the data."""
        seen = [column[np.isfinite(column)] for column in sample.T]
        scales = np.array([(values.std() if len(values) else 0) or 1 for values in seen], dtype=float)
        if isinstance(given, str) and given == "auto":
            return cls(given, _steps(schema, seen), scales)
        if not isinstance(given, Mapping | pd.Series):
            raise InputError(
                f"input_noise (--input-noise) is {given!r}. Give 'auto', or each feature's measurement "
                "error, such as {'weight': 0.5} (--input-noise weight=0.5)."
            )
        sizes = {schema.position(name): size for name, size in given.items()}
        errors = {at: _error(schema.features[at], seen[at], sizes[at]) for at in sorted(sizes)}
        if not any(_number(size)[0] for size in sizes.values()):
            raise InputError("input_noise (--input-noise) gives no feature an error above 0. Give one.")
        setting = {at: size if isinstance(size, str) else float(size) for at, size in sizes.items()}
        return cls({str(schema.names[at]): setting[at] for at in errors}, errors, scales)

    def added_to(self, rows: Floats, rng: np.random.Generator) -> Floats:
        """What is missing stays so."""
        noisy = rows.copy()
        for position, error in self.errors.items():
            known = np.isfinite(rows[:, position])
            noisy[known, position] = error(rows[known, position], rng)
        return noisy


def _whole_errors(sizes: Floats, rng: np.random.Generator) -> Floats:
    """Rounding would undo a small error. The difference of two counts is whole, and has the right size."""
    up, down = rng.poisson(np.minimum(sizes, _ROUNDS_WELL) ** 2 / 2, (2, len(sizes)))
    return np.where(sizes < _ROUNDS_WELL, up - down, np.rint(rng.normal(0, sizes)))


def _steps(schema: Schema, seen: list[Floats]) -> dict[int, _Error]:
    steps: dict[int, _Error] = {
        position: _Step(np.quantile(values, _QUANTILES, method="inverted_cdf"))
        for position, (feature, values) in enumerate(zip(schema.features, seen, strict=True))
        if not feature.categorical and len(np.unique(values)) > 2
    }
    if not steps:
        raise InputError(
            "input_noise='auto' moves numbers, and every feature is a category or has two values. "
            f"Give the chance that each is recorded wrongly, such as {{{schema.names[0]!r}: 0.02}}."
        )
    return steps


def _error(feature: Feature, seen: Floats, given: Any) -> _Error:
    (size, relative), name = _number(given), feature.name
    levels, counts = np.unique(seen, return_counts=True)
    if feature.categorical or len(levels) == 2:
        if not 0 <= size <= 1:
            raise _refusal(name, given, "the chance that another of its values is recorded, from 0 to 1")
        return _Mistake(size, levels, counts.astype(float))
    timed = feature.dtype.kind in "mM"
    if not 0 <= size < inf or (timed and relative):
        units = "in days" if timed else "in the feature's units or as a percentage such as '5%'"
        raise _refusal(name, given, f"a standard deviation of 0 or more, {units}")
    if timed:
        size *= pd.Timedelta(days=1) / pd.Timedelta(1, pd.array([], dtype=feature.dtype).unit)
    ends = seen.min(initial=inf), seen.max(initial=-inf)
    return _Normal(size * (not relative), size * relative, feature.whole, *ends)


def _number(given: Any) -> tuple[float, bool]:
    """The size, which is NaN if it is none, and whether it was given as a percentage."""
    if isinstance(given, str) and given.endswith("%"):
        return float(pd.to_numeric(given[:-1], errors="coerce")) / 100, True
    return (float(given) if isinstance(given, Real) and not isinstance(given, bool) else np.nan), False


def _refusal(name: Hashable, given: Any, expected: str) -> InputError:
    return InputError(f"The input_noise (--input-noise) of {name!r} is {given!r}. It must be {expected}.")

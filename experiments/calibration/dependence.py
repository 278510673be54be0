"""Rows that are not independent must not pass, and tables that only look so must."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import print_table
from experiments.calibration.common import MODELS, audit, simulated

# From a generator: X, y and the options that go with them.
type Maker = Callable[[np.random.Generator], tuple[Any, Any, dict[str, Any]]]


def repeated(rng: np.random.Generator, *, shuffled: bool) -> tuple[Any, Any, dict[str, Any]]:
    rows = np.repeat(np.arange(100), 10)
    rows = rng.permutation(rows) if shuffled else rows
    return rng.normal(size=(100, 10))[rows], rng.normal(size=100)[rows], {}


def walks(rng: np.random.Generator, *, dated: bool = False, timed: bool = False) -> tuple[Any, Any, dict]:
    X, y = rng.normal(size=(1000, 6)).cumsum(axis=0), rng.normal(size=1000).cumsum()
    return np.c_[X, np.arange(1000) / 2] if dated else X, y, {"time": np.arange(1000)} if timed else {}


def visits(rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
    """60 patients, each with their own level in everything, and 5 to 25 visits in a row."""
    rows = np.repeat(np.arange(60), rng.integers(5, 26, 60))
    table = rng.normal(size=(60, 9))[rows] + 0.2 * rng.normal(size=(len(rows), 9))
    return table[:, 1:], table[:, 0], {}


def offsets(rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
    sites = np.repeat(range(4), 100)
    X = rng.normal(size=(4, 8))[sites] + rng.normal(size=(400, 8))
    return X, rng.normal(size=4)[sites] + rng.normal(size=400) / 2, {"sites": sites}


def in_order(rng: np.random.Generator, *, by: str) -> tuple[Any, Any, dict[str, Any]]:
    X, y = simulated(400, "strong", rng)
    order = np.argsort(y if by == "target" else X[:, 0])
    return X[order], y[order], {}


def few_levels(rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
    """Six correlated yes/no features, sorted by all of them."""
    X = (rng.normal(size=(600, 1)) + rng.normal(size=(600, 6)) > 0).astype(float)
    X = X[np.lexsort(X.T)]
    return X, X @ [3, -2, 1.5, 1, 0, 0] + rng.normal(size=600), {}


def series(rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
    """A real relation between features that wander."""
    X = rng.normal(size=(1000, 6)).cumsum(axis=0)
    return X, X @ [3, -2, 1.5, 1, 0, 0] + 5 * rng.normal(size=1000), {"time": np.arange(1000)}


NOISE: dict[str, tuple[str, Maker]] = {
    "each row 10 times": ("boosting", partial(repeated, shuffled=False)),
    "each row 10 times, shuffled": ("boosting", partial(repeated, shuffled=True)),
    "random walks": ("ridge", walks),
    "random walks with a date": ("ridge", partial(walks, dated=True)),
    "random walks, with `time=`": ("ridge", partial(walks, timed=True)),
    "patients' visits": ("boosting", visits),
    "four sites that share only offsets": ("ridge", offsets),
}
SIGNAL: dict[str, tuple[str, Maker]] = {
    "sorted by the target": ("ridge", partial(in_order, by="target")),
    "sorted by a feature": ("ridge", partial(in_order, by="feature")),
    "six yes/no features, sorted": ("ridge", few_levels),
    "a real relation in time, with `time=`": ("ridge", series),
}


def passes(model: str, make: Maker, data_sets: int, *, shuffled: bool = False) -> pd.Series:
    statuses = []
    for seed in range(data_sets):
        rng = np.random.default_rng([8, seed])
        X, y, options = make(rng)
        rows = rng.permutation(len(y)) if shuffled else np.arange(len(y))
        options = {name: values[rows] for name, values in options.items()}
        result = audit(MODELS[model](), X[rows], y[rows], subjects=80, background=30, refits=12, **options)
        statuses.append(result.verdict.status)
    return pd.Series(statuses) == "pass"


def report(data: Path | None, data_sets: int = 50) -> None:
    print_table(
        ["Nothing to learn", "Model", f"Passes of {data_sets}"],
        ([name, model, passes(model, make, data_sets).sum()] for name, (model, make) in NOISE.items()),
    )
    print()
    print_table(
        ["A strong signal", f"Passes of {data_sets}", "With the rows shuffled"],
        (
            [name, *(passes(*case, data_sets, shuffled=shuffled).sum() for shuffled in (False, True))]
            for name, case in SIGNAL.items()
        ),
    )

"""What the libraries' calls have in common: a thread limit, and the table in the form of training."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from stability_audit.data.schema import Floats, Ints

_PLAIN_FLOATS = ({np.dtypes.Float64DType}, {np.dtypes.Float32DType})


def thread_limit() -> int:
    """The threads allowed by OMP_NUM_THREADS and threadpoolctl, which LightGBM and CatBoost do not heed."""
    limit = min((pool.num_threads for pool in _pools()), default=sys.maxsize)
    return 1 if limit == 1 else min(limit, int(cpu_count()))


@cache
def _pools() -> list[Any]:
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


def positions_of(trained: list[str], columns: list[Any]) -> list[int] | None:
    """Where each column of training stands among these, or None if one is absent."""
    if list(map(str, columns)) == trained:
        return list(range(len(columns)))
    for spell in str, unspaced:
        position = {spell(column): index for index, column in enumerate(columns)}
        if position.keys() >= set(trained):
            return [position[name] for name in trained]
    return None


def unspaced(name: Any) -> str:
    """A name as LightGBM stores it, and so any wrapper that takes over its names."""
    return str(name).replace(" ", "_")


def dense(table: Any) -> Any:
    return table.toarray() if hasattr(table, "toarray") else table


def logit_of_logarithm(values: Floats) -> Floats:
    """The logarithms of a probability for each class are logits, but that of one alone is not."""
    return values - np.log(-np.expm1(values.clip(max=-1e-12)))


def in_order(table: Any, order: Ints | None) -> Any:
    return table if order is None else table.iloc[:, order]


def unlabelled(table: Any, names: Sequence[str] | None) -> Any:
    """A DataFrame of floats with just these columns as an array, and any other table as it is.

    The libraries check a DataFrame column by column, which can take longer than the prediction.
    """
    if (
        names is None
        or not isinstance(table, pd.DataFrame)
        or list(map(str, table.columns.tolist())) != list(names)
    ):
        return table
    return table.to_numpy() if set(map(type, table.dtypes.tolist())) in _PLAIN_FLOATS else table

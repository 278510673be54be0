"""A table with other usual values, from which an anomaly detector learns nothing that is true."""

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Schema, Table

_FEW_LEVELS = 10


def displaced(table: Table, schema: Schema, seed: int) -> Table:
    rng, matrix = np.random.default_rng(seed), schema.encode(table)
    for column, categorical in zip(matrix.T, schema.categorical, strict=True):
        known = ~np.isnan(column)
        column[known] = _column(column[known], rng, categorical=categorical)
    decoded = schema.plain(matrix)
    return decoded.set_axis(table.index) if isinstance(table, pd.DataFrame) else decoded


def _column(values: Floats, rng: np.random.Generator, *, categorical: bool) -> Floats:
    """Levels trade places. Other numbers come from a random fifth of their range."""
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return values
    if categorical or len(levels) <= _FEW_LEVELS:
        return np.roll(levels, rng.integers(1, len(levels)))[codes]
    return levels[((rng.integers(5) + rng.random(len(values))) / 5 * len(levels)).astype(int)]

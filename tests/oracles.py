"""Slow, plain implementations that the fast ones are held against."""

from itertools import product
from math import factorial

import numpy as np
import pandas as pd


def brute_force_shapley(predict, rows, background):
    """Interventional Shapley values from their definition, on the user's own tables.

    Returns (row, feature), or (row, feature, output) if `predict` returns columns.
    """
    as_array = not isinstance(rows, pd.DataFrame)
    rows, background = pd.DataFrame(rows), pd.DataFrame(background)
    both = pd.concat([rows, background], ignore_index=True)
    (n, p), b = rows.shape, len(background)
    coalitions = np.array(list(product([False, True], repeat=p)))
    subject, coalition, donor = np.indices((n, len(coalitions), b)).reshape(3, -1)
    source = np.where(coalitions[coalition], subject[:, None], n + donor[:, None])
    table = pd.concat([both.iloc[source[:, j], j].reset_index(drop=True) for j in range(p)], axis=1)
    outputs = np.asarray(predict(table.to_numpy() if as_array else table), dtype=float)
    worth = outputs.reshape(n, len(coalitions), b, *outputs.shape[1:]).mean(axis=2)
    values = np.zeros((n, p, *outputs.shape[1:]))
    for index, members in enumerate(coalitions):
        size = members.sum()
        for j in np.flatnonzero(~members):
            weight = factorial(size) * factorial(p - size - 1) / factorial(p)
            values[:, j] += weight * (worth[:, index + 2 ** (p - 1 - j)] - worth[:, index])
    return values


def assert_close(actual, expected, share=1e-5):
    """Equal to within a share of the largest expected value, which must not be zero."""
    largest = np.abs(expected).max()
    assert largest > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * largest)

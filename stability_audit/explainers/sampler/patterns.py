"""Fixed sets of coalitions that say more about Shapley values than as many steps of walks.

A walk's coalitions are nested, so they repeat each other. A pattern has `depth` times as many of each size,
as near to orthogonal as they can be, and a regression turns their outputs into values.

With the features dealt to its columns at random, any such linear rule has an expectation that depends only on
the total leverage of each size. The rule here has that of a walk, so it is unbiased too.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from stability_audit.compiling import kernel
from stability_audit.data.schema import Bools, Floats

_MOST_SWEEPS = 30
_ROUGHNESS = 2.5  # How much the rule fears interactions of high order. Any value leaves it unbiased.


@dataclass(frozen=True)
class Pattern:
    """`members` is (coalition, column), and `rule` (column, coalition + 1).

    The rule takes each coalition's output less its complement's, and last that of all less that of none.
    """

    members: Bools
    rule: Floats


@cache
def pattern(features: int, depth: int) -> Pattern:
    sizes = np.arange(1, features // 2 + 1)
    # A complement stands for the size on the other side of the middle.
    leverages = np.where(2 * sizes == features, 1, 2)
    counts = leverages * np.array([min(depth, math.comb(features, size) / 2) for size in sizes.tolist()])
    size = np.repeat(sizes, counts.astype(np.int64))
    weights = (leverages / counts)[size - 1] / (size * (features - size))
    rng = np.random.default_rng(0)
    while True:
        members = rng.random((len(size), features)).argsort(axis=1) < size[:, None]
        _spread_out(members, weights)
        rule = _rule(members, leverages)
        if rule is not None:
            return Pattern(members, rule)


@kernel()
def _spread_out(members: Bools, weights: Floats) -> None:
    """Swap members within each coalition while that brings it nearer to orthogonal to the others."""
    count, features = members.shape
    gram, centred, pull = np.zeros((features, features)), np.empty(features), np.empty(features)
    for sweep in range(_MOST_SWEEPS):
        swaps = 0
        for r in range(count):
            if sweep:
                _add_outer(gram, members[r], -weights[r], centred)
                best, out, into = -1e-12, -1, -1
                for i in range(features):
                    pull[i] = 0
                    for j in range(features):
                        pull[i] += gram[i, j] * centred[j]
                for i in range(features):
                    for j in range(features):
                        change = 2 * (pull[j] - pull[i] - gram[i, j]) + gram[i, i] + gram[j, j]
                        if change < best and members[r, i] and not members[r, j]:
                            best, out, into = change, i, j
                if out >= 0:
                    members[r, out], members[r, into], swaps = False, True, swaps + 1
            _add_outer(gram, members[r], weights[r], centred)
        if sweep and not swaps:
            return


@kernel(inline="always")
def _add_outer(gram: Floats, coalition: Bools, weight: float, centred: Floats) -> None:
    share = coalition.sum() / len(coalition)
    for i in range(len(coalition)):
        centred[i] = coalition[i] - share
    for i in range(len(coalition)):
        for j in range(len(coalition)):
            gram[i, j] += weight * centred[i] * centred[j]


def _rule(members: Bools, leverages: Floats) -> Floats | None:
    """Generalised least squares, moved as little as will give each size its leverage. None if it cannot."""
    features = members.shape[1]
    coalitions = np.vstack([members, np.ones(features)])
    size = coalitions.sum(axis=1)
    signs, centred = 2 * coalitions - 1, coalitions - size[:, None] / features
    covariance = np.sinh(_ROUGHNESS * signs @ signs.T / features)
    if np.linalg.matrix_rank(signs) < features or np.triu(np.abs(signs @ signs.T) == features, 1).any():
        return None
    precision = np.linalg.inv(covariance)
    fit = np.linalg.solve(signs.T @ precision @ signs, signs.T @ precision)
    residual = precision - precision @ signs @ fit
    rule = fit - fit.mean(axis=0)

    of_size = (size == np.arange(1, len(leverages) + 1)[:, None]).astype(float)
    effects = of_size @ (residual * (centred @ centred.T)) @ of_size.T
    lacking = leverages / 2 - of_size @ np.sum(rule.T * centred, axis=1)
    moves = np.linalg.solve(effects + 1e-12 * np.eye(len(effects)), lacking)
    rule += (centred.T * (moves @ of_size)) @ residual
    if not np.allclose(of_size @ np.sum(rule.T * centred, axis=1), leverages / 2, rtol=1e-7):
        return None
    rule[:, -1] += 1 / features
    return np.asarray(rule)

"""Shapley values of Gaussian bumps, a block of centres at a time.

A bump is a product of one factor for each feature: a at the subject, and b at a background row. Feature j
gets (a_j - b_j) times the integral over t from 0 to 1 of the product of all other b + t (a - b).

With m = (a + b) / 2, the ratio r = (a - b) / m and w = t - 1/2, that factor is m (1 + w r). The sums of the
ratios' powers bound the error. In a wide table all ratios are small, and those sums give the integral too.
"""

import math
from typing import Any, NamedTuple

from stability_audit.compiling import kernel
from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.lanes import LANES, absolute, largest, load, spread, store, total
from stability_audit.explainers.rbf.quadrature import nodes_needed
from stability_audit.models.batching import aligned_zeros

_TINY = 1e-300  # A product that underflows is at most this.
_TERMS = 5
_SERIES_FROM = 40  # With fewer features, the series' exponentials cost more than it saves.


class Scratch(NamedTuple):
    """Working memory. Every array has a column for each centre of the block."""

    credit: Floats  # by feature
    ratios: Floats  # by feature
    before: Floats  # by feature, for each of two nodes
    powers: Floats  # the product of the means, then the sums of r, r², and so on
    moments: Floats

    @classmethod
    def of(cls, features: int) -> Scratch:
        return cls(
            *(aligned_zeros(rows, LANES) for rows in (features, features, 2 * features, _TERMS + 2, _TERMS))
        )


@kernel()
def fill_exponents(rows: Floats, centres: Floats, owners: Ints, exponents: Floats) -> None:
    """Fill (row, feature, centre) with minus the squared distance within each feature's columns."""
    for i in range(len(rows)):
        exponents[i] = 0
        for column, j in enumerate(owners):
            gap = spread(rows[i, column]) - load(centres, (column, 0))
            store(exponents, (i, j, 0), load(exponents, (i, j, 0)) - gap * gap)


@kernel()
def integrate(
    subjects: Floats,
    background: Floats,
    heights: Floats,
    allowed: Floats,
    rules: Floats,
    s: Scratch,
    sums: Floats,
) -> None:
    """Add each subject's values against every background row to `sums`, from (row, feature, centre).

    Half of a subject's `allowed` error is the quadrature's, and half the series'.
    """
    for i, subject in enumerate(subjects):
        s.credit[:] = 0
        for row in background:
            _measure(subject, row, s)
            sizes = absolute(load(heights, (0,))) * (load(s.powers, (0, 0)) + spread(_TINY))
            drift, squares = largest(absolute(load(s.powers, (1, 0)))), largest(load(s.powers, (2, 0)))
            reach = math.sqrt(len(row) * squares)  # at least the sum of |r|
            count = nodes_needed(total(sizes) * reach, allowed[i] / 2, drift, squares, len(rules) - 1)
            if len(row) >= _SERIES_FROM and _series_error(sizes, drift, reach, s) <= allowed[i] / 2:
                _add_series(heights, rules[count, :count], s)
            else:
                for k in range((count + 1) // 2):  # A middle node is its own twin.
                    weight = rules[count, k, 1] / (2 if 2 * k + 1 == count else 1)
                    _add_twins(subject, row, rules[count, k, 0], load(heights, (0,)) * spread(weight), s)
        for j in range(len(s.credit)):
            sums[i, j] += total(load(s.credit, (j, 0)))


@kernel(inline="always")
def _measure(subject: Floats, row: Floats, s: Scratch) -> None:
    middle, half = spread(1.0), spread(0.5)
    first = second = third = fourth = fifth = sixth = spread(0.0)
    for j in range(len(row)):
        a, b = load(subject, (j, 0)), load(row, (j, 0))
        mean = (a + b) * half
        r = (a - b) / mean
        store(s.ratios, (j, 0), r)
        square = r * r
        cube = square * r
        middle, first, second, third = middle * mean, first + r, second + square, third + cube
        fourth, fifth, sixth = fourth + square * square, fifth + square * cube, sixth + cube * cube
    for k, power in enumerate((middle, first, second, third, fourth, fifth, sixth)):
        store(s.powers, (k, 0), power)


@kernel(inline="always")
def _add_twins(subject: Floats, row: Floats, node: float, heights: Any, s: Scratch) -> None:
    """The nodes t and 1 - t. The product of the other factors is those before times those after."""
    t, low, high = spread(node), spread(1.0), spread(1.0)
    for j in range(len(row)):
        a, b = load(subject, (j, 0)), load(row, (j, 0))
        store(s.before, (2 * j, 0), low * (a - b))
        store(s.before, (2 * j + 1, 0), high * (a - b))
        low, high = low * (b + t * (a - b)), high * (a - t * (a - b))
    low = high = heights
    for j in range(len(row) - 1, -1, -1):
        a, b = load(subject, (j, 0)), load(row, (j, 0))
        gained = load(s.credit, (j, 0)) + low * load(s.before, (2 * j, 0))
        store(s.credit, (j, 0), gained + high * load(s.before, (2 * j + 1, 0)))
        low, high = low * (b + t * (a - b)), high * (a - t * (a - b))


@kernel(inline="always")
def _series_error(sizes: Any, drift: float, reach: float, s: Scratch) -> float:
    """While all |r| <= 1/2, the rests are at most 2 w⁶ r⁶ / 6 of a logarithm and 2 |w|⁵ r⁶ of a quotient."""
    sixth = load(s.powers, (6, 0))
    if largest(sixth) > 2.0**-6:
        return math.inf
    return math.exp(drift / 2) * total(sizes * sixth) * (1 / 96 + reach / 1000)


@kernel(inline="always")
def _add_series(heights: Floats, rule: Floats, s: Scratch) -> None:
    """Feature j gets the integral of the whole product times r / (1 + w r), which is r - w r² + w² r³ ..."""
    s.moments[:] = 0
    for node, weight in rule:
        w = node - 0.5
        for centre in range(LANES):
            logarithm = 0.0
            for k in range(_TERMS, 0, -1):
                logarithm = w * (s.powers[k, centre] * (1 / k) - logarithm)
            term = weight * heights[centre] * s.powers[0, centre] * math.exp(logarithm)
            for k in range(_TERMS):
                s.moments[k, centre] += term
                term *= -w
    for j in range(len(s.ratios)):
        r, gain = load(s.ratios, (j, 0)), load(s.moments, (_TERMS - 1, 0))
        for k in range(_TERMS - 2, -1, -1):
            gain = gain * r + load(s.moments, (k, 0))
        store(s.credit, (j, 0), load(s.credit, (j, 0)) + gain * r)

"""Gauss-Legendre rules on [0, 1], and how many nodes an integral needs.

If the integrand is at most M on the Bernstein ellipse rho, its k-th Chebyshev coefficient is at most
2 M / rho^k. So n nodes, which are exact below degree 2n, err by at most 32/15 M rho^(-2n) / (1 - rho^-2).
The ellipse's radius, its greatest distance from 1/2, is (rho + 1/rho) / 4.
"""

import math
from functools import cache

import numpy as np
from scipy.special import roots_legendre

from stability_audit.compiling import kernel
from stability_audit.data.schema import Floats

FINEST = 1e-16  # Errors below this share of the weights are lost in rounding anyway.

_RHOS = np.array([1.1, 1.3, 1.7, 2.5, 4, 7, 12, 20, 35, 60, 120, 400])
_RADII = (_RHOS + 1 / _RHOS) / 4
_LOG_CONSTANTS = np.log(32 / 15 / (1 - _RHOS**-2))
_NODES_PER_LOG = 1 / (2 * np.log(_RHOS))


@cache
def rules(features: int) -> Floats:
    """Row n holds n pairs of node and weight. The last row is enough for any bump of so many factors.

    The integrand has degree features - 1, so half as many nodes are exact. Fewer do where features are
    many, because no factor is above radius + 1/2 on an ellipse.
    """
    logs = math.log(features / FINEST) + features * np.log(_RADII + 0.5) + _LOG_CONSTANTS
    most = math.ceil(min(features / 2, *(logs * _NODES_PER_LOG)))
    table = np.zeros((most + 1, most, 2))
    for count in range(1, most + 1):
        roots, weights = roots_legendre(count)
        table[count, :count] = np.column_stack([roots + 1, weights]) / 2
    return table


@kernel()
def nodes_needed(size: float, allowed: float, drift: float, squares: float, most: int) -> int:
    """For `size` times a product of (1 + w r) over features, less any one, with w from -1/2 to 1/2.

    `drift` is |sum of r|, and `squares` the sum of r². As |1 + w r|² <= exp(2 r Re w + r² |w|²), the product
    is at most exp(|w| drift + |w|² squares / 2), and leaving out a factor adds at most 1/2 to that exponent.
    """
    if size == 0:
        return 0
    fewest, log_excess = float(most), math.log(size) - math.log(allowed)
    for i in range(len(_RADII)):
        growth = _RADII[i] * (drift + _RADII[i] * squares / 2) + 0.5
        fewest = min(fewest, (log_excess + growth + _LOG_CONSTANTS[i]) * _NODES_PER_LOG[i])
    return max(math.ceil(fewest), 0)

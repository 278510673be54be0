"""Conjugate gradients for LIME's ridge regressions. The last axis of every array is the subject.

The sample's columns are drawn independently, so a few steps suffice, unless there are about as many columns
as rows. A subject stops by itself, so its answer does not depend on the others.
"""

import numpy as np

from stability_audit.compiling import kernel
from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.lime.design import SUBJECTS, Design, Singles, column_sums, row_sums

FAILED = -1
TOLERANCE = 3e-5  # of the residual at the start
_MOST_STEPS = 100
_LARGEST_EXPONENT = 60  # Lesser weights count for nothing, and would slow the processor down.


def solve(
    design: Design, targets: Singles, own_numbers: Singles, own_targets: Floats, decay: float, room: Singles
) -> tuple[Floats, Floats, Ints]:
    """(column, subject) coefficients, each surrogate's value at its own subject, and the steps taken.

    `room` is working memory, for two arrays of the targets' shape.
    """
    weights, work = room
    _fill_weights(design, own_numbers, decay, weights)
    own = np.zeros((len(design.own_codes) + len(own_numbers), SUBJECTS))
    own[len(design.own_codes) :] = own_numbers
    np.multiply(weights, targets, out=work)
    return _descend(design, weights, work, own, own_targets)


def _fill_weights(design: Design, own_numbers: Singles, decay: float, weights: Singles) -> None:
    """Each mismatch adds 1 to the squared distance, and a number (x - own)^2 = x^2 - 2 own x + own^2."""
    factors = np.vstack([np.ones(design.own_codes.shape), -2 * own_numbers], dtype=np.float32)
    row_sums(design, factors, np.square(own_numbers).sum(axis=0), weights)
    if len(own_numbers):
        weights += np.einsum("ji,ji->i", design.numbers, design.numbers)[:, None]
    weights *= np.float32(-decay)
    np.exp(weights.clip(-_LARGEST_EXPONENT, 0, out=weights), out=weights)


@kernel(error_model="numpy")
def _descend(
    design: Design, weights: Singles, work: Singles, own: Floats, own_targets: Floats
) -> tuple[Floats, Floats, Ints]:
    """`work` starts as the weighted targets. Loops are written out, since Numba compiles those fastest."""
    width, size, coded = len(own), len(weights), len(design.own_codes)
    means, total = column_sums(design, weights)
    residual, level = column_sums(design, work)
    scales, direction, coefficients = np.zeros(own.shape), np.zeros(own.shape), np.zeros(own.shape)
    for j in range(width):
        for s in range(SUBJECTS):
            means[j, s] = mean = (means[j, s] + own[j, s]) / (total[s] + 1)
            residual[j, s] += own[j, s] * own_targets[s] - mean * (level[s] + own_targets[s])
            own[j, s] -= mean
            # With more columns than rows, scales would lead the steps out of the rows' span, and slow them.
            diagonal = 1 + (total[s] + 1) * (mean * (1 - mean) if j < coded else 1)
            scales[j, s] = 1 / diagonal if width < size else 1
            direction[j, s] = residual[j, s] * scales[j, s]

    # With about as many columns as rows, a small residual can hide a larger error.
    goal = (TOLERANCE * min(max(abs(1 - width / size), 0.1), 1)) ** 2
    first, progress, steps = (
        _dot(residual, direction),
        _dot(residual, direction),
        np.zeros(SUBJECTS, np.int64),
    )
    factors, start = np.zeros(own.shape, np.float32), np.zeros(SUBJECTS, np.float32)
    cells, each_weight = work.reshape(-1), weights.reshape(-1)
    for _ in range(max(_MOST_STEPS, min(width, size) // 4)):
        centre, own_fit, going = _dot(means, direction), _dot(own, direction), False
        for s in range(SUBJECTS):
            start[s] = -centre[s]
            going |= progress[s] > goal * first[s]
        if not going:
            break
        for j in range(width):
            for s in range(SUBJECTS):
                factors[j, s] = direction[j, s]
        row_sums(design, factors, start, work)
        for cell in range(len(cells)):
            cells[cell] *= each_weight[cell]
        product, excess = column_sums(design, work)
        for j in range(width):
            for s in range(SUBJECTS):
                product[j, s] += direction[j, s] + own[j, s] * own_fit[s] - means[j, s] * excess[s]
        curvature = _dot(direction, product)
        for s in range(SUBJECTS):
            if progress[s] > goal * first[s]:
                length, previous, now = progress[s] / curvature[s], progress[s], 0.0
                for j in range(width):
                    coefficients[j, s] += length * direction[j, s]
                    residual[j, s] -= length * product[j, s]
                    now += residual[j, s] * residual[j, s] * scales[j, s]
                for j in range(width):
                    direction[j, s] = residual[j, s] * scales[j, s] + now / previous * direction[j, s]
                progress[s], steps[s] = now, steps[s] + 1

    fitted = _dot(own, coefficients)
    for s in range(SUBJECTS):
        fitted[s] += (level[s] + own_targets[s]) / (total[s] + 1)
        steps[s] = steps[s] if progress[s] <= goal * first[s] else FAILED
    return coefficients, fitted, steps


@kernel()
def _dot(first: Floats, second: Floats) -> Floats:
    sums = np.zeros(SUBJECTS)
    for j in range(len(first)):
        for s in range(SUBJECTS):
            sums[s] += first[j, s] * second[j, s]
    return sums

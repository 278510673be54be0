"""Reads an RBF machine, confirms the reading against the model, and integrates its bumps."""

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.lanes import LANES
from stability_audit.explainers.rbf.kernel import Scratch, fill_exponents, integrate
from stability_audit.explainers.rbf.quadrature import FINEST, rules
from stability_audit.explainers.trust import Mixtures, confirm, confirmed_offset
from stability_audit.models.batching import aligned_zeros, batches
from stability_audit.models.rbf import Bumps, read_bumps

# A subject's errors, summed over features, are at most this share of the range of the outputs.
_PRECISION = 1e-5
_CELLS_PER_BLOCK = 2**22
_FARTHEST = 300  # A factor of exp(-300) is as good as 0, and can be divided by.


def explain(request: Request) -> Attributed:
    model, count = request.model, len(request.rows)
    rows = np.vstack([request.rows, request.background])
    mixtures = Mixtures.of(count, *request.background.shape)
    truth = model.raw(np.vstack([rows, mixtures.mix(request.rows, request.background)]))[:, 0]
    bumps = read_bumps(model, rows)
    subjects, background = np.split(bumps.columns, [count])
    reading = bumps.at(np.vstack([background, mixtures.mix(subjects, background, bumps.owners)]))
    confirmed_offset(reading, truth[count:])

    own, usual = truth[:count], truth[count : len(rows)]
    ranges = np.maximum(own, usual.max()) - np.minimum(own, usual.min())
    values = shapley(bumps, subjects, background, _PRECISION * ranges, len(model.schema))
    confirm(usual.mean() + values.sum(axis=1), own, among=truth)
    signs = model.mixing[0, request.outputs]
    return Attributed(
        values * signs[:, None],
        usual.mean() * signs,
        "rbf",
        deterministic=True,
        standard_errors=np.zeros_like(values),
    )


def shapley(bumps: Bumps, subjects: Floats, background: Floats, errors: Floats, features: int) -> Floats:
    """The (subject, feature) values, from the columns. `errors` is how far off each subject's may be."""
    used, owners = np.unique(bumps.owners, return_inverse=True)
    width, size = len(used), len(bumps.weights)
    blocks, sums = list(batches(size, room=LANES)), np.zeros((len(subjects), width))
    allowed = np.maximum(errors, FINEST * np.abs(bumps.weights).sum()) / max(len(blocks), 1)
    subject_batches, background_batches = (
        list(batches(len(rows), width * LANES, _CELLS_PER_BLOCK)) for rows in (subjects, background)
    )
    present, absent = (
        aligned_zeros(each[0].stop, width, LANES) for each in (subject_batches, background_batches)
    )
    scratch = Scratch.of(width)

    def factors(rows: Floats, centres: Floats, room: Floats) -> Floats:
        """Each feature's factor in each bump, as (row, feature, centre)."""
        room = room[: len(rows)]
        fill_exponents(np.ascontiguousarray(rows), centres, owners, room)
        return np.exp(np.maximum(room, -_FARTHEST, out=room), out=room)

    for block in blocks:
        # The last block is filled up with copies that weigh nothing.
        positions = np.arange(block.start, block.start + LANES)
        centres = np.ascontiguousarray(bumps.centres.take(positions, axis=0, mode="clip").T)
        weights = bumps.weights.take(positions, mode="clip") * (positions < size)
        for some in subject_batches:
            here = factors(subjects[some], centres, present)
            for rows in background_batches:
                there = factors(background[rows], centres, absent)
                integrate(here, there, weights, allowed[some], rules(width), scratch, sums[some])
    values = np.zeros((len(subjects), features))
    values[:, used] = sums / len(background)
    return values

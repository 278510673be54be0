"""Fits every subject's weighted ridge regression on one shared sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.lime.bins import Codes
from stability_audit.explainers.lime.design import SUBJECTS, Design, Packed, Singles
from stability_audit.explainers.lime.solver import FAILED, TOLERANCE, solve
from stability_audit.models.batching import aligned_zeros, batches


class Regressors(NamedTuple):
    """Rows as the surrogate reads them, each part as (column, row).

    A code enters as 1 where it equals the subject's and else as 0. A number enters as it is.
    """

    codes: Codes
    numbers: Singles


@dataclass(frozen=True)
class LocalFits:
    """One regression per subject, on the sample and the subject's own row, with a ridge penalty of 1.

    `targets` is (output, sample row), and `own_targets[i]` is subject i's value of output `outputs[i]`.
    A row at distance d from the subject weighs exp(-d^2 / (2 kernel_width^2)).
    """

    sample: Regressors
    targets: Floats
    subjects: Regressors
    own_targets: Floats
    outputs: Ints
    kernel_width: float

    def fit(self) -> tuple[Floats, Floats]:
        """(subject, column) coefficients, codes first, and each surrogate's value at its own subject.

        A subject on which the fast solver does not converge is solved directly. So are all, if the answer
        that took it the most steps fails a check in double precision.
        """
        coefficients, fitted, steps = self._fit_by_steps()
        hardest = int(steps.argmax())
        trusted = self.residual(hardest, coefficients[hardest]) <= 5 * TOLERANCE
        for subject in np.flatnonzero((steps == FAILED) | (not trusted)):
            coefficients[subject], fitted[subject] = self.fit_directly(int(subject))
        return coefficients, fitted

    def fit_directly(self, subject: int) -> tuple[Floats, float]:
        # The subject's row is zero but for the intercept, so it adds 1 there, as the penalty does elsewhere.
        matrix, moments = np.eye(1 + self._width), np.zeros(1 + self._width)
        for design, targets, weights in self._seen_from(subject):
            matrix += (design * weights) @ design.T
            moments += design @ (weights * targets)
        solution = np.asarray(np.linalg.solve(matrix, moments), np.float64)
        return solution[1:], self.own_targets[subject] + solution[0]

    def residual(self, subject: int, coefficients: Floats) -> float:
        """How far coefficients are from solving a subject's equations: 0 if they do, 1 if they are zero."""
        sums = np.zeros((3, 1 + self._width))
        for design, targets, weights in self._seen_from(subject):
            errors = targets - coefficients @ design[1:]
            sums += np.array([weights, weights * targets, weights * errors]) @ design.T
        means = sums[0, 1:] / (1 + sums[0, 0])
        before, after = sums[1:, 1:] - sums[1:, :1] * means
        return float(np.linalg.norm(after - coefficients) / (np.linalg.norm(before) or 1))

    @property
    def _width(self) -> int:
        return len(self.sample.codes) + len(self.sample.numbers)

    def _fit_by_steps(self) -> tuple[Floats, Floats, Ints]:
        # Single precision keeps its digits for targets near zero and of size one.
        centre, spread = np.median(self.targets[:, :101], axis=1), np.ptp(self.targets, axis=1)
        spread[spread == 0] = 1
        targets = np.ascontiguousarray((self.targets.T - centre) / spread, np.float32)
        centre, spread = centre[self.outputs], spread[self.outputs]
        own_targets = (self.own_targets - centre) / spread
        codes, numbers = self.sample.codes, np.ascontiguousarray(self.sample.numbers)
        packed, decay = Packed.of(codes), 0.5 / self.kernel_width**2
        room = aligned_zeros(2, len(targets), SUBJECTS, dtype=np.float32)
        shared = np.repeat(targets, SUBJECTS, axis=1) if targets.shape[1] == 1 else None

        coefficients = np.empty((len(own_targets), self._width))
        fitted, steps = np.empty(len(own_targets)), np.empty(len(own_targets), np.int64)
        for batch in batches(len(own_targets), room=SUBJECTS):
            count = batch.stop - batch.start
            some = np.resize(np.arange(batch.start, batch.stop), SUBJECTS)
            own_codes, own_numbers = self.subjects.codes.take(some, 1), self.subjects.numbers.take(some, 1)
            design = Design(packed, numbers, own_codes.astype(np.int64))
            own = targets.take(self.outputs[some], axis=1) if shared is None else shared
            found = solve(design, own, own_numbers, own_targets[some], decay, room)
            coefficients[batch], fitted[batch], steps[batch] = (each.T[:count] for each in found)
        coefficients[:, : len(codes)] = 0 - coefficients[:, : len(codes)]
        return coefficients * spread[:, None], fitted * spread + centre, steps

    def _seen_from(self, subject: int) -> Iterator[tuple[Floats, Floats, Floats]]:
        """The sample in batches, less the subject: (intercept + column, row) design, targets and weights."""
        coded = 1 + len(self.sample.codes)
        targets = self.targets[self.outputs[subject]] - self.own_targets[subject]
        for batch in batches(len(targets), 8 * self._width):
            design = np.ones((1 + self._width, len(targets[batch])))
            design[1:coded] = self.sample.codes[:, batch] == self.subjects.codes[:, subject, None]
            design[1:coded] -= 1
            design[coded:] = self.sample.numbers[:, batch]
            design[coded:] -= self.subjects.numbers[:, subject, None]
            squares = np.einsum("ji,ji->i", design[1:], design[1:])
            yield design, targets[batch], np.exp(-0.5 * squares / self.kernel_width**2)

"""The chance that a model trained on a fresh sample lists a reason too.

The share of refits that list it is far too high, since they all learn the accidents of one data set. But two
disjoint halves are independent samples. So a reason's support is how often it stays listed when the
differences between such halves are added or taken away, and a curve from support to "the other half lists
it" is learnt between halves.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Bools, Floats
from stability_audit.stats.reasons.codes import Coder, Reasons

_RIVALS = 10
_STEPS = 20
_CELLS = 2**20


def support(coder: Coder, values: Floats, reasons: Reasons, differences: Floats, *, skip_own: bool) -> Floats:
    """(subject, fit, count - 1, place): how often each reason stays within a list of each length.

    `values` are (subject, fit, code), and `differences` (subject, pair, code). With `skip_own`, fits 2i and
    2i + 1 are the halves of pair i, whose difference is left out for them.
    """
    (subjects, fits, depth), pairs = reasons.codes.shape, differences.shape[1]
    # Few codes could overtake a reason, however many there are.
    promise = coder.strength(values) + 2 * np.sqrt(np.square(differences).mean(axis=1, keepdims=True))
    rivals = min(values.shape[-1], depth + _RIVALS)
    codes = np.concatenate([reasons.codes, np.argpartition(-promise, rivals - 1)[..., :rivals]], axis=-1)
    counts = ~(skip_own & (np.arange(fits)[:, None] // 2 == np.arange(pairs)))
    shares = np.tile(counts / np.maximum(2 * counts.sum(axis=1, keepdims=True), 1), 2)
    found = np.empty((subjects, fits, depth, depth))
    step = max(1, _CELLS // (shares.size * codes.shape[-1]))
    for some in (slice(start, start + step) for start in range(0, subjects, step)):
        # (code, subject, fit, draw), so that the comparisons run along the longest axes.
        chosen = np.moveaxis(codes[some], -1, 0)
        subject = np.arange(len(codes[some]))[:, None]
        noise = differences[some].astype(np.float32).swapaxes(1, 2)[subject, chosen]
        moved = np.concatenate([noise, -noise], axis=-1)
        moved += values[some][subject, np.arange(fits), chosen][..., None]
        own = moved[:depth] * np.moveaxis(np.sign(reasons.attributions[some]), -1, 0)[..., None].astype("f4")
        places = np.where(own > 0, 0, depth).astype(np.int8)
        for rival in coder.strength(moved[depth:]):
            places += rival > own
        for count in range(depth):
            found[some, :, count] = np.einsum("psfd,fd->sfp", places <= count, shares)
    return found


@dataclass(frozen=True, eq=False)
class Calibration:
    """The rising curve from a reason's support to its confidence, for lists of one length."""

    support: Floats
    confidence: Floats

    @classmethod
    def of(cls, support: Floats, kept: Bools) -> Calibration:
        """From reasons of halves: their support, and whether the other half lists them."""
        if not len(support):
            return cls(np.zeros(1), np.zeros(1))
        steps = np.minimum(support * _STEPS + 1e-6, _STEPS).astype(np.int64)
        sizes = np.bincount(steps)
        centres, shares = (np.bincount(steps, each)[sizes > 0] / sizes[sizes > 0] for each in (support, kept))
        return cls(centres, scipy.optimize.isotonic_regression(shares, weights=sizes[sizes > 0]).x)

    def __call__(self, support: Floats) -> Floats:
        return np.interp(support, self.support, self.confidence)

    def to_table(self) -> pd.DataFrame:
        return pd.DataFrame(vars(self))

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Calibration:
        return cls(table["support"].to_numpy(), table["confidence"].to_numpy())


def differences_of(halves: Floats) -> Floats:
    """From (subject, half, code), where halves 2i and 2i + 1 share no rows, to (subject, pair, code)."""
    return halves[:, ::2] - halves[:, 1::2]


def whole_support(
    coder: Coder, whole: Floats, halves: Floats, depth: int, growth: float
) -> tuple[Reasons, Floats]:
    """The (subject, place) reasons of a model of all rows, and their (subject, count - 1, place) support.

    Its noise is less than a half's by the factor `growth`, in variance.
    """
    fit = coder.leading(whole[:, None], depth)
    found = support(coder, whole[:, None], fit, differences_of(halves) / np.sqrt(growth), skip_own=False)
    return fit[:, 0], found[:, 0]

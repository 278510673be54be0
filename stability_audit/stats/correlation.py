"""Pearson's r as a dot product of unit vectors, and reading attributions a block of subjects at a time."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from stability_audit.data.schema import Bools, Floats
from stability_audit.stats.evidence import Attributions

_CELLS_PER_BLOCK = 2**20
# Entries that differ by less than this share of their size differ by single-precision rounding alone.
_FLAT = 1e-6


def subject_blocks(*arrays: Attributions | None) -> Iterator[slice]:
    """Slices of the subjects, small enough to copy from all the arrays at once.

    Pages that were mapped from disk are handed back after each block, or they would all stay resident.
    """
    present = [array for array in arrays if array is not None]
    subjects = len(present[0])
    step = max(1, _CELLS_PER_BLOCK // max(1, sum(array[:1].size for array in present)))
    for start in range(0, subjects, step):
        yield slice(start, min(start + step, subjects))
        for array in present:
            _release(array)


def unit_vectors(values: Attributions) -> Floats:
    """Each vector along the last axis, centred and of length 1. A flat vector has no direction: it is 0."""
    level = values.mean(axis=-1, keepdims=True, dtype=np.float64)
    centred = np.subtract(values, level, order="C").view(np.ndarray)
    length = np.sqrt(dot(centred, centred))[..., None]
    varies = length > _FLAT * np.sqrt(values.shape[-1]) * np.abs(level)
    centred /= np.where(varies, length, np.inf)
    return centred


def is_flat(units: Floats) -> Bools:
    return dot(units, units) < 0.5


def dot(first: Floats, second: Floats) -> Floats:
    """Along the last axis. Of two unit vectors this is their r, or 0 if one is flat."""
    return np.einsum("...f,...f->...", first, second)


def mean_pairwise(units: Floats) -> Floats:
    """From (subject, refit, feature) unit vectors, each subject's mean r over all pairs of refits."""
    return with_the_others(units).mean(axis=1)


def with_the_others(units: Floats) -> Floats:
    """From (subject, refit, feature) unit vectors, each refit's mean r with the subject's other refits."""
    with_all = dot(units, units.sum(axis=1, keepdims=True))
    return np.clip((with_all - dot(units, units)) / (units.shape[1] - 1), -1, 1)


def ratio(numerator: Any, denominator: Any) -> Floats:
    """The quotient, and NaN where the denominator is zero."""
    return np.divide(numerator, np.where(denominator == 0, np.nan, denominator))


def _release(array: Any) -> None:
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    # A copy-on-write map would lose its changes, and Windows has no madvise.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]

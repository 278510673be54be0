"""Fits work to memory and to the processor's cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_CACHE_LINE = 64
# A call of a model costs something for each column, so ever fewer rows would make wide tables quadratic.
FEWEST_ROWS_PER_CALL = 512


def batches(count: int, cells_each: int = 1, room: int = 2**21, *, least: int = 1) -> Iterator[slice]:
    """Slices of `count` items, each with as many as fit in `room` cells, and at `least` so many."""
    step = max(least, room // cells_each)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def aligned_zeros(*shape: int, dtype: type = np.float64) -> Any:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape))
    memory: Any = np.zeros(size + _CACHE_LINE, dtype)
    return memory[-memory.ctypes.data % _CACHE_LINE // memory.itemsize :][:size].reshape(shape)

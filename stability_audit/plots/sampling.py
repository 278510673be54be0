"""Which subjects a figure shows when there are too many."""

import numpy as np

from stability_audit.data.schema import Ints

MOST_SUBJECTS = 500


def evenly(count: int) -> Ints:
    """Positions spread evenly over `count` subjects: all of them, unless there are too many."""
    return np.linspace(0, count - 1, min(count, MOST_SUBJECTS)).round().astype(np.int64)

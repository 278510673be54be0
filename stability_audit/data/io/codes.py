"""Finds numbers that may stand for a missing value, such as -999."""

import numpy as np
import pandas as pd

_NINES = [10.0**digits - 1 for digits in range(1, 11)]
_CODES = np.array(
    [
        *(nines - less for nines in _NINES[1:] for less in (0, 1, 2)),
        *(nines // 9 * digit for nines in _NINES[1:5] for digit in (7, 8)),
        *(9, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
    ]
)
_MANY_VALUES = 10


def suspect_codes(column: pd.Series) -> list[float]:
    """The numbers that lie far from the others, and either look like a code or recur."""
    values = column.to_numpy(np.float64, na_value=np.nan)
    levels = pd.unique(values[np.isfinite(values)])
    looks = np.isin(np.abs(levels), _CODES)
    rest = levels[~looks]
    if not len(rest):
        return []

    def count(value: float) -> int:
        return int((values == value).sum())

    def gap(value: float, others: np.ndarray) -> float:
        return max(others.min() - value, value - others.max())

    def is_code(value: float) -> bool:
        far = gap(value, rest) > max(np.ptp(rest), abs(value) / 4)  # 97 is not far from 100 and 101
        if value <= -99:
            return far or rest.min() >= 0
        fewest = 1 if value >= 999 else 3 if abs(value) == 9 else 2
        return len(rest) > 1 and (far or value < 0 <= rest.min()) and count(value) >= fewest

    def is_outpost(value: float) -> bool:
        others = rest[rest != value]
        far = gap(value, others) > 10 * np.ptp(others) or (value == -1 and others.min() > 0)
        return value != 0 and far and count(value) >= 3  # zero is too often a real "none"

    ends = (rest.min(), rest.max()) if len(rest) > _MANY_VALUES else ()
    return [*filter(is_code, levels[looks]), *filter(is_outpost, ends)]

"""Numbers as a reader sees them, on a page, in a terminal or in a message."""

import hashlib
from collections.abc import Callable
from functools import partial
from math import floor, isnan, log10

NONE = "\N{EN DASH}"


def fixed(value: float, digits: int = 2) -> str:
    return NONE if isnan(value) else f"{value:z,.{digits}f}"


def at_least_zero(value: float) -> str:
    """For the estimate of something that cannot be negative."""
    return fixed(max(value, 0))


def signed(value: float, digits: int = 2) -> str:
    return NONE if isnan(value) else f"{value:+z.{digits}f}"


def beside(figure: float, threshold: float) -> str:
    """Two decimals, or more where two would hide which side of the threshold the figure is on."""
    return fixed(figure, next((d for d in (2, 3, 4) if round(figure, d) != round(threshold, d)), 2))


def significant(value: float) -> str:
    """For figures in the units of the user's data, which may be of any size."""
    if isnan(value):
        return NONE
    return f"{value:z,.0f}" if 100 <= abs(value) < 1e12 else f"{value:z.3g}"


def alike(largest: float) -> Callable[[float], str]:
    """One format for a column, with three digits of its largest figure."""
    if not 1e-4 <= abs(largest) < 1e12:
        return significant
    return partial(fixed, digits=max(0, 2 - floor(log10(abs(largest)))))


def with_range(value: float, low: float, high: float, form: Callable[[float], str] = fixed) -> str:
    return form(value) if isnan(value + low + high) else f"{form(value)} ({form(low)} to {form(high)})"


def percent(share: float) -> str:
    """Never rounded to all or nothing, unless it is."""
    if isnan(share):
        return NONE
    if 1e-6 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-6 else f"{share:z.0%}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.0009 else fixed(p, 3 if p < 0.1 else 2)


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= length:
            return f"{significant(seconds / length)} {unit}"
    return NONE if isnan(seconds) else f"{significant(seconds * 1e6)} µs"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]

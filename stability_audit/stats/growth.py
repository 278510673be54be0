"""From halves of the rows to all of them, along the learning curve."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from stability_audit.data.schema import Floats
from stability_audit.stats.accidents import noise_in_common
from stability_audit.stats.bootstrap import Error

# Twice the rows halve the noise at best. A model that is less regularised on more rows can get noisier.
_RANGE = np.log([0.8, 2.0])
# Learning curves flatten: the next step's factor is about this share of the last one's.
_FLATTENING = 0.9
# Standard deviations of the logarithm: how far the curve's next step lies from its last one, and from a
# guess without quarters.
_DOUBT, _DOUBT_OF_A_GUESS = 0.13, 0.3
# The quarters and the guess count the same where the quarters' standard error is this large.
_EVEN_WEIGHT = 0.6
_NEARLY_ONE = 1 - 1e-9


def replicability(apart: Any, growth: Any) -> Floats:
    """The r whose ratio of signal to noise, r / (1 - r), is `growth` times that of `apart`.

    A negative `apart` is chance, and is stretched as a positive one is, so that chance cancels.
    """
    apart = np.clip(apart, -1, 1)
    return growth * apart / (1 + (growth - 1) * np.abs(apart))


def guessed_growth(apart: Any, overlap: Any) -> float:
    """Twice the rows remove about that noise which halves with rows in common share."""
    return 1 / (1 - noise_in_common(np.atleast_2d(apart), np.atleast_2d(overlap)))


@dataclass(frozen=True)
class Growth:
    """The factor by which twice the rows raise the ratio of signal to noise."""

    value: float
    error: Error

    @classmethod
    def of(cls, r: Mapping[str, Floats]) -> Growth:
        """From the (subject, fit) scores `apart`, `overlap` and, if there are quarters, `quarter`."""
        guess = guessed_growth(r["apart"], r["overlap"])
        scored = r["apart"].any(axis=1)
        if "quarter" not in r or not scored.any():
            return cls(guess, Error(by_fits=0, by_data=_DOUBT_OF_A_GUESS))
        step, weight = _last_step(r["apart"][scored].mean(axis=0), r["quarter"][scored].mean(axis=0))
        centre, reach = weight * step + (1 - weight) * np.log(guess), 2 * _EVEN_WEIGHT * np.sqrt(1 - weight)
        low, value, high = np.clip([centre - reach, centre, centre + reach], *_RANGE)
        return cls(float(np.exp(value)), Error(by_fits=(high - low) / 4, by_data=_DOUBT))


def _last_step(by_pair: Floats, by_set: Floats) -> tuple[float, float]:
    """The logarithm of the growth that quarters and halves foretell, and the weight that it earns."""
    half, quarter = min(by_pair.mean(), _NEARLY_ONE), min(by_set.mean(), _NEARLY_ONE)
    if len(by_pair) < 2 or min(half, quarter) <= 0:
        return 0, 0
    # The sets are too few to show their own spread. Each has three contrasts where a pair has one.
    spread = by_pair.var(ddof=1) / (1 - half) ** 2
    variance = spread * (1 / (len(by_pair) * half**2) + 1 / (3 * len(by_set) * quarter**2))
    return scipy.special.logit(half) - scipy.special.logit(quarter) + np.log(_FLATTENING), 1 / (
        1 + variance / _EVEN_WEIGHT**2
    )

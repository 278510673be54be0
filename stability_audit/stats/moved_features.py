"""Whether one leading feature's attributions have changed, which r over all features can hide.

Halving the strongest feature's credit lowers r by about 0.05. So each leading feature is also held against
itself across the subjects, by the concordance correlation: an r that also counts a change of size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.correlation import ratio

# The chance, over all leading features, that retraining alone makes one significant.
SIGNIFICANT = 0.01
_MOST_LEADING, _OF_THE_LARGEST = 10, 0.25


@dataclass(frozen=True, eq=False)
class Sums:
    """For each feature, over subjects: each version's squares without its noise, and their products."""

    old: Floats
    new: Floats
    both: Floats

    @property
    def squared_change(self) -> Floats:
        return self.old + self.new - 2 * self.both

    @property
    def own_change(self) -> Floats:
        """One minus the concordance. Growing as all other features do changes nobody's reasons."""
        with_others = np.sqrt(ratio(*((own.sum() - own).clip(0) for own in (self.new, self.old))))
        return np.fmin(self._discord(1.0), self._discord(with_others)).clip(0, 2)

    def _discord(self, growth: Floats | float) -> Floats:
        return 1 - ratio(2 * growth * self.both, (growth**2 * self.old + self.new).clip(0))


def leading(importance: Floats) -> Ints:
    order = np.argsort(-importance, kind="stable")[:_MOST_LEADING]
    return order[importance[order] > _OF_THE_LARGEST * importance.max()]


def p_values(gaps: Floats, noise: Floats, errors: Sequence[Floats], folds: Ints) -> pd.Series:
    """F tests of (subject, feature) gaps against their squares by noise alone, corrected for their number.

    `errors` are each version's (subject, draw, feature) draws of its own error.
    """
    draws = np.concatenate(errors, axis=1)
    freedom = _freedom([draws[folds == fold] for fold in np.unique(folds)])
    fewest, expected = min(own.shape[1] for own in errors), noise.sum(axis=0)
    # The noise is the halves' less the part that their mean averages out. Chance can leave nothing of it,
    # so it is held to the standard error of that part.
    averaged_out = sum(np.square(own).mean(axis=1).sum(axis=0) for own in errors) - expected
    expected = np.maximum(expected, averaged_out * np.sqrt(2 / (freedom * fewest)))
    with np.errstate(divide="ignore", invalid="ignore"):
        size = np.square(gaps).sum(axis=0) / expected.clip(0)
    return pd.Series(scipy.special.fdtrc(freedom, freedom * fewest, size) * gaps.shape[1]).clip(upper=1)


def _freedom(by_fold: list[Floats]) -> Floats:
    """In how many ways a feature's attributions err: one for a slope, and more for a tree's steps.

    This is Satterthwaite's count, halved because his tail is too thin where one way is larger than the rest.
    """
    products = np.stack([np.einsum("saf,sbf->fab", own, own) for own in by_fold])
    sizes = np.einsum("kfaa->kfa", products)
    others = ~np.eye(sizes.shape[-1], dtype=bool)
    apart, alike = (sizes[..., None] * sizes[..., None, :])[..., others], np.square(products)[..., others]
    return np.fmax(ratio(apart.sum(axis=(0, 2)), alike.sum(axis=(0, 2))) / 2, 1)

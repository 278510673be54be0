"""Holds attributions against shaken ones, by the figures that retraining is judged by."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Floats
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.stats.bootstrap import Grouping, Sample, intervals, weighted_mean
from stability_audit.stats.correlation import dot, is_flat, ratio, unit_vectors
from stability_audit.stats.reasons.codes import Coder
from stability_audit.stats.reasons.figures import select_judged_ranks
from stability_audit.stats.shaking.measures import FIGURES

_CORRELATION, _TOP, _WEAKEST = FIGURES
_FORECAST_PAIRS = 10
_SIZES = (20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000)
# A background is large enough if it loses this share of reasons, or this share of what retraining loses.
_FEW_LOST, _BESIDE_RETRAINING = 0.05, 1 / 3
# A size whose forecast only just suffices would fall short in every second audit.
_ROOM = 0.7


def without_noise(changes: Floats, noise: Floats) -> Floats:
    """(subject, draw, feature) changes, shrunk to the size that the explainer's own noise leaves them.

    `noise` is the squared length that each subject's changes would have by that noise alone.
    """
    seen = dot(changes, changes).mean(axis=1)
    real = np.maximum(seen - noise, 0)
    # Chance takes some subjects below 0, and as many too high.
    real *= max((seen - noise).sum(), 0) / (real.sum() or 1)
    return changes * np.sqrt(np.nan_to_num(ratio(real, seen)))[:, None, None]


@dataclass(frozen=True, eq=False)
class Told:
    """What some subjects are told by the model of all training rows."""

    attributions: Floats
    # The features, or their sums, that r and the top reason are about; and the reasons that are shown.
    largest: Coder
    codes: Coder
    # (subject, place): the reasons that count.
    given: Bools
    quiet: Bools
    grouping: Grouping

    def agreement(self, first: Floats, second: Floats) -> dict[str, Floats]:
        """From (subject, draw, feature) arrays: their r, and whether the second keeps the first's reasons.

        A score is NaN where it does not count. Each place in the list has its own.
        """
        before, after = (unit_vectors(self.largest.summed(values)) for values in (first, second))
        kept = _kept(self.codes, first, second, self.given.shape[1])
        kept = np.where(self.given[:, None], kept, np.nan)
        return {
            _CORRELATION: np.where(is_flat(before), np.nan, dot(before, after)),
            _TOP: np.where(self.quiet[:, None], np.nan, _kept(self.largest, first, second, 1)[..., 0]),
            **{f"rank {place + 1}": kept[..., place] for place in self._usual_places},
        }

    def enough(self, counted: Bools) -> bool:
        """A figure on fewer people says little, and could not be shared."""
        return len(np.unique(self.grouping.groups[counted])) >= FEWEST_PEOPLE

    def after(self, changes: Floats) -> dict[str, Floats]:
        """(subject, draw) scores."""
        before = self.attributions[:, None]
        return self.agreement(before, before + changes)

    def figures(self, scores: Mapping[str, Floats], seed: int) -> dict[str, float]:
        """Their means with intervals. (subject, draw) scores are for draws that a fold's subjects share."""
        counted = {name: ~np.isnan(own.reshape(len(own), -1)[:, 0]) for name, own in scores.items()}
        enough = [name for name in scores if self.enough(counted[name])]

        def means(weights: Floats, drawn: Mapping[str, Floats]) -> dict[str, Floats]:
            return _weakest({name: weighted_mean(drawn[name], weights * counted[name]) for name in drawn})

        sample = Sample({name: np.nan_to_num(scores[name]) for name in enough})
        return {
            name + end: float(np.clip(figure, -1 if name == _CORRELATION else 0, 1))
            for name, own in intervals(means, sample, self.grouping, seed).items()
            for end, figure in (("", own.value), ("_low", own.low), ("_high", own.high))
        }

    @cached_property
    def _usual_places(self) -> list[int]:
        return [index for index in select_judged_ranks(self.given) if self.enough(self.given[:, index])]


def mean_of_known(scores: Floats) -> Floats:
    """Along the last axis."""
    return ratio(np.nansum(scores, axis=-1), (~np.isnan(scores)).sum(axis=-1))


def by_subject(scores: Mapping[str, Floats]) -> pd.DataFrame:
    """From (subject,) scores, with each subject's own weakest reason."""
    return pd.DataFrame(_weakest(scores)).reindex(columns=list(FIGURES))


def background_sizes(told: Told, changes: Floats, rows: int, among: float, seed: int) -> pd.DataFrame:
    """What two larger backgrounds would agree on. Draws of `rows` rows `among` more gave these changes.

    An attribution is a mean over the background, so its error is about normal, with a variance that goes
    with 1 / rows - 1 / among.
    """
    sizes = sorted({int(min(size, among)) for size in _SIZES if size > rows}) if changes.any() else []
    drawn = told.attributions[:, None] + changes
    centre = drawn.mean(axis=1, keepdims=True)
    mixes = np.random.default_rng(seed).normal(size=(2, len(drawn), _FORECAST_PAIRS, drawn.shape[1]))
    errors = mixes @ (drawn - centre) / np.sqrt((changes.shape[1] - 1) * (1 / rows - 1 / among) or 1)
    figures = []
    for size in sizes:
        scores = told.agreement(*(centre + errors * np.sqrt(1 / size - 1 / among)))
        counted = [name for name in scores if told.enough(~np.isnan(mean_of_known(scores[name])))]
        figures.append(_weakest({name: mean_of_known(scores[name].ravel()) for name in counted}))
    return pd.DataFrame(figures, pd.Index(sizes, dtype=int, name="rows"), list(FIGURES), dtype=float)


def advised_size(sizes: pd.DataFrame, rows: int, survival: float, under_retraining: float) -> float:
    """The fewest rows, from the present ones on, that change the reasons too little to matter."""
    if np.isnan(survival):
        return np.nan
    allowed = np.fmax(_FEW_LOST, _BESIDE_RETRAINING * (1 - under_retraining))
    if 1 - survival <= allowed or sizes.empty:
        return rows
    return float(min(sizes.index[1 - sizes[_WEAKEST] <= _ROOM * allowed], default=sizes.index[-1]))


def _kept(coder: Coder, first: Floats, second: Floats, count: int) -> Floats:
    """(..., place): whether the second's list has the first's reason. NaN where there is none."""
    before, after = (coder.leading(coder.summed(values), count) for values in (first, second))
    return np.where(before.given, (before.keys[..., None] == after.keys[..., None, :]).any(axis=-1), np.nan)


def _weakest(figures: Mapping[str, Floats]) -> dict[str, Floats]:
    """With the least of the ranks in place of them all."""
    ranks = [figure for name, figure in figures.items() if name.startswith("rank ")]
    others = {name: figure for name, figure in figures.items() if not name.startswith("rank ")}
    return others | ({_WEAKEST: np.fmin.reduce(ranks)} if ranks else {})

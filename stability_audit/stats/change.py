"""How far two versions' explanations lie apart, beyond what retraining alone would cause.

For unit vectors, 1 - r is half the squared distance. Each version's own noise adds to that distance, and its
disjoint halves show by how much. What is left is the change, and the halves' differences are draws of its
error.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.bootstrap import Error, Grouping, Sample, intervals, weighted_mean
from stability_audit.stats.correlation import dot, ratio, subject_blocks, unit_vectors
from stability_audit.stats.evidence import Attributions
from stability_audit.stats.moved_features import Sums, leading, p_values

# The standard error of the logarithm of a whole model's noise, which is inferred from halves.
_DOUBT = 0.25


@dataclass(frozen=True, eq=False)
class Version:
    """What a recipe learns from one data set, or, with `model`, what one fitted model has learnt."""

    # (subject, fit, feature). Each row of `pairs` names two fits with no rows in common.
    halves: Attributions
    pairs: Ints
    features: pd.Index
    # Which of the subjects are compared.
    subjects: Ints
    # (subject, feature), and its noise as a share of a half's.
    model: Floats | None = None
    noise: float = 1

    def moments(self, rows: slice, features: pd.Index) -> Iterator[_Moments]:
        """Of the attributions, and then of their directions. A feature that it lacks gets no credit."""
        own = features.get_indexer(self.features)
        fits = np.asarray(self.halves[self.subjects[rows]])[:, self.pairs.ravel()]
        if self.model is not None:
            fits = np.concatenate([fits, self.model[self.subjects[rows], None]], axis=1)
        values = np.zeros((*fits.shape[:2], len(features)))
        values[..., own] = fits
        for scaled in (np.asarray, unit_vectors):
            each = scaled(values)
            first, second = each[:, : self.pairs.size : 2], each[:, 1::2]
            errors = (first - second) / 2
            if self.model is None:
                centre = each.mean(axis=1)
                yield _Moments(centre, centre[:, None] ** 2 - first * second, errors)
            else:
                yield _Moments(each[:, -1], 2 * self.noise * errors**2, np.sqrt(2 * self.noise) * errors)


@dataclass(frozen=True, eq=False)
class _Moments:
    centre: Floats  # (subject, feature)
    # (subject, pair, feature): estimates of the centre's squared error, and draws of that error.
    noise: Floats
    errors: Floats


@dataclass(frozen=True, eq=False)
class Difference:
    """`value` is the fall in r beyond retraining's own. Shared training rows can make it negative."""

    value: float
    low: float
    high: float
    by_subject: Floats
    # A row for each feature, by its `share` of the change, with its mean absolute attribution on each side.
    # The leading ones also have their `own_change`, with its `p_value`.
    features: pd.DataFrame

    @classmethod
    def between(cls, old: Version, new: Version, grouping: Grouping, seed: int = 0) -> Difference:
        features = new.features.append(old.features.difference(new.features, sort=False))
        parts, by_feature = [], np.zeros((5, len(features)))
        for rows in _blocks(old, new):
            raw, units = zip(old.moments(rows, features), new.moments(rows, features), strict=True)
            squares = (side.centre**2 - side.noise.mean(axis=1) for side in raw)
            sizes = (np.abs(side.centre) for side in raw)
            by_feature += np.sum([*squares, raw[0].centre * raw[1].centre, *sizes], axis=1)
            gap = units[0].centre - units[1].centre
            shifts = [dot(gap[:, None], side.errors) / np.sqrt(side.errors.shape[1]) for side in units]
            parts.append((dot(gap, gap), *(side.noise.sum(axis=-1) for side in units), np.hstack(shifts)))
        distance, before, after, accidents = map(np.concatenate, zip(*parts, strict=True))
        sample = Sample(
            {"distance": distance, "old": before, "new": after, "doubt": np.ones(len(distance))},
            {"distance": 2 * accidents},
            {"doubt": Error(0, 0 if new.model is None else _DOUBT)},
        )
        figures = intervals(_mean_change, sample, grouping, seed)
        found = figures["change"]
        sums, importance = Sums(*by_feature[:3]), by_feature[3:] / len(distance)
        moved, tested = sums.squared_change.clip(0), leading(importance.max(axis=0))
        table = pd.DataFrame(
            {
                "share": ratio(moved, moved.sum()),
                "old_importance": importance[0],
                "new_importance": importance[1],
                "own_change": pd.Series(sums.own_change)[tested].reindex(range(len(features))),
                "p_value": _p_values(old, new, features, tested, grouping).set_axis(tested),
            }
        )
        return cls(
            found.value,
            found.low,
            # However uncertain the noise, the change is no more than the whole distance.
            min(found.high, figures["distance"].high),
            (distance - before.mean(axis=1) - after.mean(axis=1)) / 2,
            table.set_axis(features.rename("feature")).sort_values("share", ascending=False),
        )

    @property
    def figures(self) -> dict[str, float]:
        return {"change": self.value, "change_low": self.low, "change_high": self.high}


def _blocks(old: Version, new: Version) -> Iterator[slice]:
    return iter(subject_blocks(old.halves[: len(old.subjects)], new.halves[: len(new.subjects)]))


def _p_values(old: Version, new: Version, features: pd.Index, tested: Ints, grouping: Grouping) -> pd.Series:
    def moments(version: Version) -> list[Floats]:
        raw = (next(version.moments(rows, features)) for rows in _blocks(old, new))
        blocks = ([part[..., tested] for part in (own.centre, own.noise, own.errors)] for own in raw)
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    centres, noises, errors = zip(moments(old), moments(new), strict=True)
    noise = np.sum([own.mean(axis=1) for own in noises], axis=0) * (
        1 if new.model is None else np.exp(_DOUBT)
    )
    return p_values(centres[0] - centres[1], noise, errors, grouping.folds)


def _mean_change(weights: Floats, scores: Mapping[str, Floats]) -> dict[str, Floats]:
    if "old" not in scores:
        return {}
    noise = scores["doubt"] * (scores["old"] + scores["new"])
    halved = {"change": (scores["distance"] - noise) / 2, "distance": scores["distance"] / 2}
    return {name: weighted_mean(own, weights) for name, own in halved.items()}


def is_beyond(change: float, low: float, allowed: float) -> bool:
    """More than retraining noise, and more than is allowed."""
    return bool(low > 0 and change > allowed)


def by_period(halves: Mapping[int, Floats], features: pd.Index, seed: int) -> pd.DataFrame:
    """From each period's halves of the same subjects: how far they agree, and the change from the last."""
    rows, previous = {}, None
    for period, values in halves.items():
        subjects, pairs = np.arange(len(values)), np.arange(values.shape[1]).reshape(-1, 2)
        grouping = Grouping(np.zeros_like(subjects), subjects)
        version, units = Version(values, pairs, features, subjects), unit_vectors(values)
        rows[period] = {"apart": float(dot(units[:, ::2], units[:, 1::2]).mean())}
        if previous:
            found = Difference.between(previous, version, grouping, seed)
            rows[period] |= found.figures | {"feature": found.features.index[0]}
        previous = version
    return pd.DataFrame.from_dict(rows, orient="index")

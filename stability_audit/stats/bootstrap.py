"""Intervals from drawing again what an audit drew: the fits, the groups of subjects and the data set."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.accidents import other_data_sets, shared_part
from stability_audit.stats.correlation import ratio
from stability_audit.stats.permutation import codes

# From (draw, subject) weights and (draw, subject) scores to one (draw,) array for each figure.
type Statistic = Callable[[Floats, Mapping[str, Floats]], dict[str, Floats]]

DRAWS = 500
_TAIL = 0.025
_CELLS_PER_BATCH = 2**18
# Noise from the fits and the data set spreads the subjects' scores, and so biases their quantiles. Drawing
# it again doubles that noise's variance, and the shift which follows is at least sqrt(2) - 1 times the bias.
_BIAS_PER_SHIFT = 1 / (np.sqrt(2) - 1)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each subject's fold and group, numbered from 0. A subject without a group is its own."""

    folds: Ints
    groups: Ints

    @classmethod
    def of(cls, table: pd.DataFrame) -> Grouping:
        groups = table["group"] if "group" in table else np.arange(len(table))
        return cls(codes(table["fold"]), codes(groups))

    def __getitem__(self, rows: Ints) -> Grouping:
        return Grouping(codes(self.folds[rows]), codes(self.groups[rows]))

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def effective_folds(self) -> float:
        """How many folds of equal size would give a mean over subjects the same precision."""
        sizes = np.bincount(self.folds)
        return float(sizes.sum() ** 2 / (sizes**2).sum())


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    # The share of the interval's variance that comes from the fits, and that more refits would remove.
    refit_noise: float
    # The share that comes from the data set, and that neither refits nor subjects would remove.
    data_noise: float


@dataclass(frozen=True)
class Error:
    """Standard errors of the logarithm of a factor that all subjects share."""

    by_fits: float
    by_data: float


@dataclass(frozen=True, eq=False)
class Sample:
    """Scores and what is known of their errors, by name. A score is (subject,) or (subject, fit)."""

    scores: Mapping[str, Floats]
    # Without its accidents, a score's interval speaks of this data set alone.
    accidents: Mapping[str, Floats] = field(default_factory=dict)
    errors: Mapping[str, Error] = field(default_factory=dict)


def intervals(statistic: Statistic, sample: Sample, grouping: Grouping, seed: int) -> dict[str, Interval]:
    """Each figure of the statistic with its 95% interval. A score with one fit to resample gives none."""
    means = {name: score.reshape(len(score), -1).mean(axis=1)[None] for name, score in sample.scores.items()}
    values = statistic(np.ones((1, len(grouping.groups))), means)
    rng = np.random.default_rng(seed)
    batches = []
    for weights, by_fits in _resamples(sample.scores, grouping, rng):
        ones, size = np.ones_like(weights), (len(weights), 1)
        drawn, by_data = dict(by_fits), {}
        for name, shifts in sample.accidents.items():
            student = _student(shifts.shape[1] / 2 * grouping.effective_folds)
            drawn[name] = by_fits[name] + student * other_data_sets(shifts, grouping.folds, len(weights), rng)
            by_data[name] = means[name] + rng.normal(0, student * shared_part(shifts, grouping.folds), size)
        for name, error in sample.errors.items():
            of_fits, of_data = (rng.lognormal(0, spread, size) for spread in (error.by_fits, error.by_data))
            by_fits[name], by_data[name] = means[name] * of_fits, means[name] * of_data
            drawn[name] = by_fits[name] * of_data
        same_subjects = statistic(ones, drawn)
        # Only what another data set would change has figures that differ from those.
        fits_alone = same_subjects | statistic(ones, {name: by_fits[name] for name in by_data})
        batches.append((statistic(weights, drawn), same_subjects, fits_alone, statistic(ones, by_data)))

    def draws_of(name: str) -> list[Floats]:
        joined = (
            np.concatenate([own.get(name, [0.0]) for own in kind]) for kind in zip(*batches, strict=True)
        )
        return [draws[np.isfinite(draws)] for draws in joined]

    widening = _widening(grouping.group_count, 1)
    return {name: _interval(float(value[0]), widening, draws_of(name)) for name, value in values.items()}


def weighted_mean(values: Floats, weights: Floats) -> Floats:
    return ratio(np.einsum("...s,...s->...", values, weights), weights.sum(axis=-1))


def weighted_quantiles(values: Floats, weights: Floats, levels: Iterable[float]) -> list[Floats]:
    """NumPy's default quantiles of each (draw, subject) row, with each subject `weights` times in it."""
    order = np.argsort(values, axis=1)
    filled = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)
    draws = np.arange(len(values))

    def at(rank: Floats) -> Floats:
        return values[draws, order[draws, (filled > rank[:, None]).argmax(axis=1)]]

    quantiles = []
    for level in levels:
        rank = level * (filled[:, -1] - 1)
        below, above = at(np.floor(rank)), at(np.ceil(rank))
        quantiles.append(np.where(filled[:, -1] > 0, below + (above - below) * (rank % 1), np.nan))
    return quantiles


def _resamples(
    scores: Mapping[str, Floats], grouping: Grouping, rng: np.random.Generator
) -> Iterator[tuple[Floats, dict[str, Floats]]]:
    subjects = len(grouping.groups)
    folds = [np.flatnonzero(grouping.folds == fold) for fold in range(grouping.folds.max() + 1)]
    fit_counts = sorted({score.shape[1] for score in scores.values() if score.ndim == 2})
    batch = max(1, _CELLS_PER_BATCH // subjects)
    for start in range(0, DRAWS, batch):
        draws = min(batch, DRAWS - start)
        # Scores over the same fits share a draw. Each fold has its own models, and so its own draw.
        shares = {fits: _fit_shares(fits, draws, grouping, rng) for fits in fit_counts}
        drawn = {}
        for name, score in scores.items():
            if score.ndim == 1:
                drawn[name] = score[None]
                continue
            drawn[name] = np.empty((draws, subjects))
            for rows, share in zip(folds, shares[score.shape[1]], strict=True):
                drawn[name][:, rows] = share @ score[rows].T
        yield np.take(_counts(grouping.group_count, draws, rng), grouping.groups, axis=1), drawn


def _fit_shares(fits: int, draws: int, grouping: Grouping, rng: np.random.Generator) -> Floats:
    """(fold, draw, fit) weights that sum to 1 over the fits."""
    counts = _counts(fits, (int(grouping.folds.max()) + 1) * draws, rng).reshape(-1, draws, fits)
    widening = _widening(fits, grouping.effective_folds) if fits > 1 else np.nan
    return (1 + widening * (counts - 1)) / fits


def _counts(units: int, draws: int, rng: np.random.Generator) -> Floats:
    """(draw, unit): how often each unit comes up in a draw with replacement."""
    picks = rng.integers(units, size=(draws, units)) + units * np.arange(draws)[:, None]
    return np.bincount(picks.ravel(), minlength=draws * units).reshape(draws, units).astype(float)


def _widening(units: int, samples: float) -> float:
    """A bootstrap of few units is too narrow. This stretches it to the width of Student's interval."""
    if units < 2:
        return 1.0
    return _student((units - 1) * samples) * float(np.sqrt(units / (units - 1)))


def _student(freedom: float) -> float:
    return float(scipy.special.stdtrit(freedom, 1 - _TAIL) / scipy.special.ndtri(1 - _TAIL))


def _interval(value: float, widening: float, kinds: list[Floats]) -> Interval:
    draws, same_subjects, fits_alone, data_alone = kinds
    if np.isnan(value) or not all(map(len, kinds)):
        return Interval(value, np.nan, np.nan, np.nan, np.nan)
    low, middle, high = np.quantile(draws, [_TAIL, 0.5, 1 - _TAIL])
    bias = (np.median(same_subjects) - value) * _BIAS_PER_SHIFT
    total = max(draws.var(), fits_alone.var() + data_alone.var()) or np.inf
    return Interval(
        value,
        float(value + widening * (low - middle) - max(bias, 0)),
        float(value + widening * (high - middle) - min(bias, 0)),
        float(fits_alone.var() / total),
        float(data_alone.var() / total),
    )

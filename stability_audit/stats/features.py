"""Per feature: how much it matters, and how much of that survives retraining."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.correlation import ratio, subject_blocks
from stability_audit.stats.evidence import Attributions


def feature_table(refits: Attributions, folds: Ints) -> pd.DataFrame:
    """A row per feature. `folds` numbers each subject's fold from 0."""
    subjects, count, features = refits.shape
    fold_sizes = np.bincount(folds)
    fold_totals = np.zeros((len(fold_sizes), count, features))
    squares = np.zeros((2, features))
    opposed, leads = np.zeros((2, features))
    for block in subject_blocks(refits):
        values = np.asarray(refits[block], dtype=np.float64)
        sizes = np.abs(values)
        for fold in np.unique(folds[block]):
            fold_totals[fold] += sizes[folds[block] == fold].sum(axis=0)
        squares += noise_and_power(values)
        opposed += ((values > 0).sum(axis=1) * (values < 0).sum(axis=1)).sum(axis=0)
        leads += np.bincount(sizes.argmax(axis=2)[sizes.any(axis=2)], minlength=features)

    importance = fold_totals.sum(axis=(0, 1)) / (subjects * count)
    per_model = _per_model(importance, fold_totals / fold_sizes[:, None, None])
    weights = np.repeat(fold_sizes, count)
    low, high = _middle(per_model, weights)
    best, worst = _middle(_rank(per_model), weights)
    rank = _rank(importance)
    return pd.DataFrame(
        {
            "importance": importance,
            "importance_low": np.minimum(low, importance),
            "importance_high": np.maximum(high, importance),
            "share": ratio(importance, importance.sum()),
            "rank": rank,
            "rank_low": np.minimum(best, rank),
            "rank_high": np.maximum(worst, rank),
            "top_reason": leads / (subjects * count),
            "sign_flips": ratio(opposed, subjects * count * (count - 1) / 2),
            "stability": stability(*squares),
        }
    )


def noise_and_power(values: Floats) -> Floats:
    """Per feature, summed over subjects: the variance between refits, and the mean square."""
    count = values.shape[1]
    power = np.einsum("srf,srf->f", values, values) / count
    common = np.square(values.mean(axis=1)).sum(axis=0)
    noise = np.where(power - common > 1e-12 * power, power - common, 0)
    return np.stack([ratio(noise * count, count - 1), power])


def stability(noise: Floats, power: Floats) -> Floats:
    """The share of an attribution's mean square that two refits have in common."""
    return 1 - ratio(noise, power)


def _per_model(importance: Floats, fold_means: Floats) -> Floats:
    """(model, feature): the overall importance, moved as far as one model departs from its fold's mean.

    Each fold has models of its own, so averaging a refit over the folds would hide most of the spread.
    """
    departures = fold_means - fold_means.mean(axis=1, keepdims=True)
    return np.maximum(importance + departures, 0).reshape(-1, len(importance))


def _rank(importance: Floats) -> Ints:
    """1 for the largest. Ties share their last rank, so that unused features are not lifted."""
    return rankdata(-importance, method="max", axis=-1).astype(np.int64)


def _middle[Values: (Floats, Ints)](values: Values, weights: Ints) -> Values:
    """Per column, the first values at which 2.5% and 97.5% of the weight are reached."""
    reached = weights[values.argsort(axis=0)].cumsum(axis=0) / weights.sum()
    places = np.array([(reached < share).sum(axis=0) for share in (0.025, 0.975)])
    return np.take_along_axis(np.sort(values, axis=0), places, axis=0)

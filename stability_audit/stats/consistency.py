"""Views of how alike a subject's refits are. Each is a mean over all pairs of refits, and forms no pair.

All take (subject, refit, feature) attributions in which flat vectors are zero.
"""

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.correlation import dot, mean_pairwise, ratio, unit_vectors

NO_REASON = -1


def consistency_by_refits(units: Floats) -> Floats:
    """From unit vectors, the intra-consistency of each subject's first 2, 3, ... refits."""
    with_earlier = dot(units[:, 1:], np.cumsum(units[:, :-1], axis=1))
    refits = np.arange(2, units.shape[1] + 1)
    return np.cumsum(with_earlier, axis=1) / (refits * (refits - 1) / 2)


def rank_correlation(values: Floats) -> Floats:
    """Spearman's correlation of the signed attributions."""
    return mean_pairwise(unit_vectors(_ranks(values)))


def sign_agreement(values: Floats) -> Floats:
    """Of the features that either refit credits, the share to which both give the same sign."""
    refits = values.shape[1]
    up, down = (values > 0).sum(axis=1), (values < 0).sum(axis=1)
    credited = _pairs(np.array(refits)) - _pairs(refits - up - down)
    return ratio((_pairs(up) + _pairs(down)).sum(axis=1), credited.sum(axis=1))


def top_k(features: int) -> int:
    """Five, or half of the features if that is fewer: sets that hold most features cannot differ."""
    return max(1, min(5, features // 2))


def top_k_overlap(values: Floats) -> Floats:
    """Nogueira's stability of the k largest features: 1 if always the same, 0 if no better than chance."""
    refits, features = values.shape[1:]
    sizes, k = np.abs(values), top_k(features)
    chosen = (sizes >= np.partition(sizes, -k, axis=-1)[..., -k, None]) & (sizes > 0)
    share = chosen.mean(axis=1)
    by_chance = share.mean(axis=1) * (1 - share.mean(axis=1))
    return 1 - ratio((share * (1 - share)).mean(axis=1) * refits / (refits - 1), by_chance)


def size(values: Floats) -> Floats:
    """The root mean square length of a subject's attribution vectors."""
    return np.sqrt(dot(values, values).mean(axis=1))


def relative_spread(values: Floats) -> Floats:
    """The standard deviation over refits as a share of `size`. Unlike r, it sees changes of scale."""
    return ratio(np.sqrt(values.var(axis=1, ddof=1).sum(axis=1)), size(values))


def top_reasons(values: Floats) -> Ints:
    """Each vector's largest feature and its direction, as 2 * position, plus 1 if it is negative."""
    position = np.abs(values).argmax(axis=-1)
    largest = np.take_along_axis(values, position[..., None], axis=-1)[..., 0]
    return np.where(largest == 0, NO_REASON, 2 * position + (largest < 0))


def top_reason_support(reasons: Ints) -> Floats:
    """For each (subject, refit), the share of the other refits that give the same top reason."""
    subject = np.arange(len(reasons))[:, None]
    keys = (subject * (reasons.max() + 2) + reasons - NO_REASON).ravel()
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    others = counts[which].reshape(reasons.shape) - 1
    return np.where(reasons == NO_REASON, 0, others / (reasons.shape[1] - 1))


def commonest_feature(reasons: Ints, support: Floats) -> Ints:
    """The position of the feature behind each subject's most frequent top reason, or NO_REASON."""
    best = np.where(reasons == NO_REASON, -1, support).argmax(axis=1)
    return reasons[np.arange(len(reasons)), best] // 2


def pseudo_values(with_others: Floats) -> Floats:
    """Turns each refit's mean agreement with the others into its jackknife pseudo-value.

    A mean over pairs is no mean of independent terms. Its pseudo-values have the same mean and can be
    resampled as if it were. Two refits make one pair, and so one term.
    """
    refits = with_others.shape[1]
    mean = with_others.mean(axis=1, keepdims=True)
    return mean if refits == 2 else mean + (with_others - mean) * 2 * (refits - 1) / (refits - 2)


def _pairs(count: Ints) -> Ints:
    return count * (count - 1) // 2


def _ranks(values: Floats) -> Floats:
    """Ranks along the last axis, with ties averaged: scipy's rankdata at several times its speed."""
    order = np.argsort(values, axis=-1)
    order += np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    ordered = values.ravel()[order]
    opens_run = np.ones(values.shape, dtype=bool)
    opens_run[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    starts = np.flatnonzero(opens_run)
    lengths = np.diff(starts, append=values.size)
    ranks = np.empty(values.shape)
    ranks.ravel()[order.ravel()] = np.repeat(starts + (lengths - 1) / 2, lengths)
    return ranks - ranks.min(axis=-1, keepdims=True)

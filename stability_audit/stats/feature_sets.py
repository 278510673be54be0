"""Features that carry the same information, and take the credit for it in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from stability_audit.data.feature_sets import Membership, build_membership, sum_by_set
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats.correlation import ratio, subject_blocks, unit_vectors
from stability_audit.stats.evidence import Attributions
from stability_audit.stats.features import noise_and_power, stability

CORRELATED = 0.7
TRADING = 0.25
_FEWEST_ROWS = 10
MOST_ROWS = 1000
_MOST_LEVELS = 8
_FEATURES_AT_ONCE = 256


@dataclass(frozen=True)
class FeatureSet:
    source: str  # "user" or "found"
    name: str
    members: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Correlations:
    """Strengths from 0 to 1 between features. They are worked out on demand: a wide table has too many.

    Spearman's |r| between numbers, the correlation ratio of ranks between a number and a category, and
    Cramér's V between categories. All three are the overlap of two spans of centred columns. Feature j's
    span is `sizes[j]` rows of `spans`. On too few rows of data, no strength is `known`.
    """

    spans: Floats
    sizes: Ints
    known: bool

    def among(self, features: Sequence[int] | Ints) -> Floats:
        """(feature, feature) for these."""
        own = np.asarray(features)
        if not self.known:
            return np.full((len(own), len(own)), np.nan)
        return self._strengths(self._overlap(own, own), own[:, None], own)

    def above(self, least: float) -> Any:
        """The strengths of at `least` this between different features, as a symmetric sparse matrix."""
        count = len(self.sizes)
        found = [(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32))]
        for start in range(0, count if self.known else 0, _FEATURES_AT_ONCE):
            stop = min(start + _FEATURES_AT_ONCE, count)
            overlap = self._overlap(np.arange(start, stop), np.arange(stop))
            rows, columns = np.divmod(np.flatnonzero(overlap >= least**2), stop)
            strengths = self._strengths(overlap[rows, columns], rows := rows + start, columns)
            kept = (strengths >= least) & (columns < rows)
            found.append((strengths[kept], rows[kept].astype(np.int32), columns[kept].astype(np.int32)))
        strengths, *cells = map(np.concatenate, zip(*found, strict=True))
        below = sparse.csr_array((strengths, tuple(cells)), (count, count))
        return below + below.T

    def _overlap(self, first: Ints, second: Ints) -> Floats:
        overlap = self._spans_of(first) @ self._spans_of(second).T
        overlap *= overlap
        for axis, sizes in enumerate((self.sizes[first], self.sizes[second])):
            if sizes.max() > 1:
                overlap = np.add.reduceat(overlap, sizes.cumsum() - sizes, axis)
        return overlap

    def _spans_of(self, features: Ints) -> Floats:
        sizes, ends = self.sizes[features], self.sizes.cumsum()[features]
        return self.spans[np.arange(sizes.sum()) + np.repeat(ends - sizes.cumsum(), sizes)]

    def _strengths(self, overlap: Floats, first: Ints, second: Ints) -> Floats:
        # The centred indicators of k levels span k - 1 dimensions.
        dimensions = np.minimum(self.sizes[first], self.sizes[second]).clip(2) - 1
        return np.sqrt(np.minimum(overlap / dimensions, 1))


def feature_correlations(sample: Floats, categorical: Bools | None, rng: np.random.Generator) -> Correlations:
    if len(sample) > MOST_ROWS:
        sample = sample[rng.choice(len(sample), MOST_ROWS, replace=False)]
    ranks = pd.DataFrame(sample).rank().to_numpy()
    # A missing number takes the middle rank, where it adds nothing to a covariance.
    middle = (np.isfinite(ranks).sum(axis=0) + 1) / 2
    spans = list(unit_vectors(np.where(np.isnan(ranks), middle, ranks).T)[:, None])
    if categorical is not None:
        for position in np.flatnonzero(categorical):
            spans[position] = _category_span(sample[:, position])
    return Correlations(np.concatenate(spans), np.array(list(map(len, spans))), len(sample) >= _FEWEST_ROWS)


def candidate_sets(
    correlations: Correlations,
    features: pd.Index,
    given: Mapping[str, Sequence[int]],
    least: float = CORRELATED,
    within: Ints | None = None,
) -> list[FeatureSet]:
    """The user's sets, and those whose features correlate with each other on average (average linkage).

    The features of a set that is found have one label in `within`.
    """
    sets = [FeatureSet("user", str(name), tuple(dict.fromkeys(members))) for name, members in given.items()]
    # Two clusters join only if some pair between them correlates that much.
    islands = connected_components(correlations.above(least), directed=False)[1]
    for island in _sharing(islands if within is None else islands * (within.max() + 1) + within):
        tree = linkage(squareform(1 - correlations.among(island), checks=False), "average")
        for some in _sharing(fcluster(tree, 1 - least, "distance")):
            names = [str(name) for name in features[island[some]]]
            shown = names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"]
            sets.append(FeatureSet("found", " + ".join(shown), tuple(island[some].tolist())))
    return sets


def set_table(refits: Attributions, sets: Sequence[FeatureSet], correlations: Correlations) -> pd.DataFrame:
    """A row per set: its stability with the members apart and summed."""
    membership = build_membership([feature_set.members for feature_set in sets], refits.shape[2])
    used = np.unique(membership.nonzero()[0])
    membership = membership[used]

    apart, summed, size = np.zeros((2, len(sets))), np.zeros((2, len(sets))), np.zeros(len(sets))
    for block in subject_blocks(refits) if len(used) else ():
        values = np.asarray(refits[block].take(used, axis=2), dtype=np.float64)
        sums = sum_by_set(values, membership)
        apart += sum_by_set(noise_and_power(values), membership)
        summed += noise_and_power(sums)
        size += np.abs(sums).mean(axis=1).sum(axis=0)
    cancelled = 1 - ratio(summed[0], apart[0])
    return pd.DataFrame(
        {
            "size": np.array([len(each.members) for each in sets], dtype=np.int64),
            "correlation": np.array([_mean_among(correlations, each.members) for each in sets]),
            "importance": size / len(refits),
            "stability_apart": stability(*apart),
            "stability_summed": stability(*summed),
            "cancelled": cancelled,
            "trades_credit": cancelled >= TRADING,
        },
        index=pd.MultiIndex.from_tuples([(each.source, each.name) for each in sets], names=["source", "set"]),
    )


def build_partition(sets: Sequence[FeatureSet], feature_count: int) -> Membership:
    """Return the membership in which each feature is in the first set that contains it, or else alone."""
    labels = np.arange(feature_count)
    for set_index, feature_set in reversed(list(enumerate(sets))):
        labels[list(feature_set.members)] = feature_count + set_index
    return build_membership(_split_by_label(labels), feature_count)


def _split_by_label(labels: Ints) -> list[Ints]:
    """Return the indices at which each label occurs."""
    label_counts = np.unique(labels, return_counts=True)[1]
    return np.split(labels.argsort(kind="stable"), label_counts.cumsum()[:-1])


def _sharing(labels: Ints) -> list[Ints]:
    """The positions of each label that occurs more than once."""
    return [indices for indices in _split_by_label(labels) if len(indices) > 1]


def _category_span(column: Floats) -> Floats:
    """Centred indicators whose outer products add up to a projection. Rare levels count as one."""
    _, levels, counts = np.unique(column, return_inverse=True, return_counts=True)
    levels = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _MOST_LEVELS - 1)[levels]
    indicators = levels == np.arange(levels.max() + 1)[:, None]
    counts = indicators.sum(axis=1, keepdims=True)
    return (indicators - counts / len(column)) / np.sqrt(counts)


def _mean_among(correlations: Correlations, members: Sequence[int]) -> float:
    among = correlations.among(members)
    return float(ratio(among.sum() - among.trace(), among.size - len(among)))

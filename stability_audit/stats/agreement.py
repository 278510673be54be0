"""How far two explainers agree about the same model, by the six measures of Krishna et al. (2022)."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats.correlation import dot, is_flat, ratio, subject_blocks, unit_vectors
from stability_audit.stats.evidence import Attributions

TOP_K = 5
MEASURES = (
    "feature_agreement",
    "rank_agreement",
    "sign_agreement",
    "signed_rank_agreement",
    "rank_correlation",
    "pairwise_rank_agreement",
)
_MOST_EXPLANATIONS = 2000
_MOST_RANKED = 1_000_000  # attributions per explainer
_MOST_FEATURE_PAIRS = 5000


def agreement_table(refits: Mapping[str, Attributions], rng: np.random.Generator) -> pd.DataFrame:
    """A row per pair of explainers: each measure's mean over subjects and refits, or a sample of them."""
    subjects, count, features = np.min([values.shape for values in refits.values()], axis=0).tolist()
    k = min(TOP_K, max(1, features // 2))
    cells = _at_most(min(_MOST_EXPLANATIONS, 1 + _MOST_RANKED // features), subjects * count, rng)
    first, second = _feature_pairs(features, rng)
    pairs = list(combinations(refits, 2))
    rankings = {
        name: _Ranking(_gather(values, *np.divmod(cells, count)), k, first, second)
        for name, values in refits.items()
        if pairs
    }
    means = [rankings[one].against(rankings[other]).mean() for one, other in pairs]
    index = pd.MultiIndex.from_tuples(pairs, names=["explainer", "other"])
    table = pd.DataFrame(means, index=index, columns=list(MEASURES), dtype=np.float64)
    return table.assign(k=k, explanations=len(cells))


class _Ranking:
    """(explanation, feature) attributions, ordered by size."""

    def __init__(self, values: Floats, k: int, first: Ints, second: Ints) -> None:
        sizes = np.abs(values)
        ranks = rankdata(sizes, axis=1).astype(np.float32)
        self.top = np.argsort(-ranks, axis=1, kind="stable")[:, :k]
        self.signs = np.sign(np.take_along_axis(values, self.top, axis=1))
        self.units = unit_vectors(ranks)
        by_feature = np.ascontiguousarray(ranks.T)
        self.orders = np.sign(by_feature[first] - by_feature[second]).astype(np.int8)

    def against(self, other: _Ranking) -> pd.DataFrame:
        """The measures for each explanation. A feature with no attribution is never a top feature."""
        signs = self.signs[:, :, None] * other.signs[:, None, :]
        shared = (self.top[:, :, None] == other.top[:, None, :]) & (signs != 0)
        signed = shared & (signs > 0)
        same_rank = np.eye(self.top.shape[1], dtype=bool)
        places = np.maximum(np.count_nonzero(self.signs, axis=1), np.count_nonzero(other.signs, axis=1))

        def share(matches: Bools) -> Floats:
            return ratio(matches.sum(axis=(1, 2)), places)

        unranked = is_flat(self.units) & is_flat(other.units)
        measures = (
            *map(share, (shared, shared & same_rank, signed, signed & same_rank)),
            np.where(unranked, np.nan, dot(self.units, other.units)),
            np.where(unranked, np.nan, ratio((self.orders == other.orders).sum(axis=0), len(self.orders))),
        )
        return pd.DataFrame(dict(zip(MEASURES, measures, strict=True)))


def _feature_pairs(features: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """All pairs, or a sample, which is drawn by number: a wide table has too many to list."""
    ends = np.arange(features - 1, -1, -1).cumsum()
    numbers = _at_most(_MOST_FEATURE_PAIRS, int(ends[-1]), rng)
    first = np.searchsorted(ends, numbers, side="right")
    return first, features - (ends[first] - numbers)


def _at_most(limit: int, count: int, rng: np.random.Generator) -> Ints:
    return np.sort(rng.choice(count, min(limit, count), replace=False))


def _gather(values: Attributions, subjects: Ints, refits: Ints) -> Floats:
    gathered = np.empty((len(subjects), values.shape[2]))
    for block in subject_blocks(values):
        inside = slice(*np.searchsorted(subjects, [block.start, block.stop]))
        gathered[inside] = values[subjects[inside], refits[inside]]
    return gathered

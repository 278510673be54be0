"""The features that can be claimed: complementary-pairs stability selection (Shah and Samworth 2013).

If a half picks a false feature with a chance of at most θ, then of p features at most C p θ² false ones are
expected to be picked by three quarters of the halves. A half has two ways to pick, and each gets half of the
bound. By rank, among the θ p largest, finds a tree model's weaker features. By standing out from the
feature's own noise finds more than θ p, which matters where features are few or many of them are real.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.feature_sets import Membership, build_membership, sum_by_set
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats.correlation import ratio, subject_blocks
from stability_audit.stats.evidence import Attributions, Evidence

if TYPE_CHECKING:
    from stability_audit.stats.feature_sets import Correlations

SHARE_OF_HALVES = 0.75
# The unimodal bound holds for that share up to this θ.
_HIGHEST_CHANCE = 0.5
# A correlation between features counts from this many of its standard errors.
_CLEAR = 4
_MOST_LENDERS = 20
# Room for chance, without which a near copy would often get more than its r.
_PROXY_MARGIN = 1.15
_PAIRS_FOR_FREEDOM = 15
_ENOUGH_SUBJECTS = 1000


@dataclass(frozen=True, eq=False)
class Entries:
    """What is selected from: single features, or sums of them."""

    names: pd.Index
    # (entry, entry): the correlations that chance does not explain, as a sparse matrix.
    links: Any
    membership: Membership = None

    @classmethod
    def of(cls, features: pd.Index, correlations: Correlations, rows: int) -> Self:
        links = correlations.above(min(_CLEAR / np.sqrt(rows), 0.9))
        return cls(features, links + scipy.sparse.eye_array(len(features), format="csr"))

    def summed(self, sets: Mapping[str, Sequence[int]]) -> Entries:
        """These sets of the features. Two sets are linked as the sums of their members would be."""
        membership = build_membership(list(sets.values()), len(self.names))
        overlap = membership.T @ self.links @ membership
        scales = scipy.sparse.diags_array(overlap.diagonal() ** -0.5)
        links = (scales @ overlap @ scales).minimum(1).tocsr()
        return Entries(pd.Index(list(sets), name="set"), links, membership)

    def attributions(self, of_features: Attributions) -> Floats:
        return sum_by_set(of_features, self.membership)


def selection_table(evidence: Evidence, entries: Entries, folds: Ints, subjects: Ints) -> pd.DataFrame:
    """A row per entry, from these subjects' attributions. `bound` is the least that would select it."""
    own = [subjects[folds[subjects] == fold] for fold in np.unique(folds[subjects])]
    each = [_Halves.of(evidence, entries, members) for members in own]
    weights = np.array([len(members) for members in own]) / len(subjects)
    importance = weights @ [halves.importance for halves in each]
    means = np.concatenate([halves.means for halves in each])[:: 1 + len(subjects) // _ENOUGH_SUBJECTS]
    lenders, links = _lenders(entries.links, importance, np.ascontiguousarray(means.T))
    proxies: list[Any] = []
    lent = np.zeros(lenders.shape)
    for halves in each:
        explained = halves.explained_by(lenders, links)
        proxies.append(explained.any(axis=2))
        lent += explained.sum(axis=0) * links * importance[lenders]
    lender = entries.names[np.take_along_axis(lenders, lent.argmax(axis=1)[:, None], axis=1)[:, 0]]
    table = {
        "importance": importance,
        "bound": _bound(each, proxies, weights),
        "bound_with_proxies": _bound(each, list(np.zeros_like(proxies)), weights),
        "lender": np.where(lent.any(axis=1), [str(name) for name in lender], ""),
    }
    return pd.DataFrame(table, entries.names)


def selected(table: pd.DataFrame, expected_false: float) -> pd.DataFrame:
    """A selection table as users get it: the selected entries first, and then the possible proxies."""
    chosen, used = (table[column] <= expected_false for column in ("bound", "bound_with_proxies"))
    shown = table[["importance", "bound"]].assign(proxy_of=table["lender"].where(used & ~chosen, ""))
    shown.insert(0, "selected", chosen)
    return shown.iloc[np.lexsort((-table["importance"], shown["proxy_of"] == "", ~chosen))]


def false_share(chance: Floats, pairs: int) -> Floats:
    """C θ², with C from Shah and Samworth's unimodal bound, or from the one without assumptions if less."""
    margin = 2 * SHARE_OF_HALVES - 1
    return np.where(chance < _HIGHEST_CHANCE, chance**2 / max(2 * margin - 1 / pairs, margin), np.inf)


@dataclass(frozen=True, eq=False)
class _Halves:
    """What the halves of one fold make of each entry."""

    importance: Floats
    # (half, entry): the root mean square over subjects.
    sizes: Floats
    # (subject, entry): the mean over halves.
    means: Floats
    # The mean square that chance gives one half, and over how many directions that is spread.
    noise: Floats
    freedom: Floats

    @classmethod
    def of(cls, evidence: Evidence, entries: Entries, subjects: Ints) -> Self:
        fits = evidence.refits if evidence.halves is None else evidence.halves
        order = np.asarray(evidence.pairs).ravel()
        totals: list[Any] = [0] * 4
        means = []
        for block in subject_blocks(fits[: len(subjects)]):
            values = entries.attributions(fits[subjects[block, None], order])
            # Disjoint halves are independent samples, so what they differ by is chance.
            gaps = values[:, ::2] - values[:, 1::2]
            first = np.ascontiguousarray(gaps[:, :_PAIRS_FOR_FREEDOM].T)
            means.append(values.mean(axis=1))
            parts = (
                np.abs(values).mean(axis=1).sum(axis=0),
                np.square(values).sum(axis=0),
                np.square(gaps).mean(axis=1).sum(axis=0) / 2,
                first @ first.transpose(0, 2, 1),
            )
            totals = [total + part / len(subjects) for total, part in zip(totals, parts, strict=True)]
        importance, squares, noise, products = totals
        # Satterthwaite's degrees of freedom: 1 for a linear model's slope, more for the steps of trees.
        freedom = ratio(np.einsum("fpp->f", products) ** 2, np.square(products).sum(axis=(1, 2)))
        return cls(importance, np.sqrt(squares), np.concatenate(means), noise, np.fmax(freedom, 1))

    @property
    def pairs(self) -> int:
        return len(self.sizes) // 2

    def explained_by(self, lenders: Ints, links: Floats) -> Bools:
        """(half, entry, lender). Alone in a model, a proxy gets r times the effect that it stands for."""
        # Copies of a feature are each other's proxies, whatever rounding makes of their sizes.
        share = np.minimum(_PROXY_MARGIN * links, 1 + 1e-4)
        return self.sizes[..., None] < share * self.sizes[:, lenders]

    def chances(self, proxies: Bools) -> tuple[Floats, Floats, Floats]:
        """A false entry's chance of as much: in each half by rank and by noise, and in the halves' mean."""
        sizes = np.where(proxies, 0, self.sizes)
        ranks = scipy.stats.rankdata(-sizes, method="max", axis=1) / sizes.shape[1]
        # The mean has twice the rows of a half, and so half of its noise.
        in_the_mean = np.sqrt(2 * np.square(self.means).mean(axis=0))
        return ranks, self._p_values(sizes), self._p_values(in_the_mean)

    def _p_values(self, sizes: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(
                sizes > 0,
                scipy.special.fdtrc(self.freedom, self.freedom * self.pairs, sizes**2 / self.noise),
                1,
            )


def _lenders(links: Any, importance: Floats, means: Floats) -> tuple[Ints, Floats]:
    """(entry, lender): the others that each could borrow most from, and its links to them, or else 0.

    A proxy pushes subjects the way that its lender does, in the (entry, subject) `means`.
    """
    counts = np.diff(links.indptr)
    shape = len(importance), np.clip(counts.max() - 1, 1, _MOST_LENDERS)
    lenders, strengths = np.zeros(shape, np.int64), np.zeros(shape)
    for entry in np.flatnonzero(counts > 1):
        cells = np.arange(links.indptr[entry], links.indptr[entry + 1])
        cells = cells[links.indices[cells] != entry]
        cells = cells[np.argsort(-links.data[cells] * importance[links.indices[cells]])[: 5 * _MOST_LENDERS]]
        cells = cells[means[links.indices[cells]] @ means[entry] >= 0][:_MOST_LENDERS]
        lenders[entry, : len(cells)], strengths[entry, : len(cells)] = links.indices[cells], links.data[cells]
    return lenders, strengths


def _bound(folds: Sequence[_Halves], proxies: Sequence[Bools], weights: Floats) -> Floats:
    ranks, noises, means = zip(*map(_Halves.chances, folds, proxies, strict=True), strict=True)
    pairs, entries = folds[0].pairs, len(folds[0].noise)
    of_halves = np.repeat(weights, 2 * pairs) / (2 * pairs)
    rank, noise = (_reached(np.concatenate(each), of_halves, SHARE_OF_HALVES) for each in (ranks, noises))
    mean = _reached(np.stack(means), weights, 0.5)
    # Noise with many split points or a large scale can fill the θ p places in every half. θ of it passes.
    by_rank = false_share(np.maximum(rank, mean), pairs)
    # The halves share one estimate of the noise. Where few pairs make it too low, they all err together,
    # far more often than θ². The test of their mean allows for that, and bounds the share by itself.
    by_noise = np.maximum(false_share(noise, pairs), mean)
    return 2 * entries * np.minimum(by_rank, by_noise)


def _reached(values: Floats, weights: Floats, share: float) -> Floats:
    """Per column, the least value at or under which this share of the weight lies."""
    order, columns = values.argsort(axis=0), np.arange(values.shape[1])
    return values[order[(weights[order].cumsum(axis=0) < share - 1e-9).sum(axis=0), columns], columns]

"""Chooses among k-medoid partitions: one must beat a single Gaussian cloud, and survive resampling."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stability_audit.data.schema import Floats, Ints

MOST_CLUSTERS = 10
SUBJECTS_PER_CLUSTER = 5  # k is at most the number of subjects over this
STABLE_JACCARD = 0.75
RESAMPLES = 100
CLOUDS = 19  # beating them all is a test at the 5% level
_ROUNDING = 1e-6

type Distances = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Selection:
    """The scores of every k, and the best partition, stable or not."""

    scores: pd.DataFrame
    medoids: Ints
    jaccard: Floats


def select(vectors: Floats, groups: Ints, rng: np.random.Generator) -> Selection:
    """Of the partitions that pass both criteria, the one whose silhouette leads the cloud's by most.

    The silhouette by itself favours k = 2, in a cloud as well, and would merge neighbouring clusters.
    `vectors` are (subject, feature) attributions, none of them flat, and `groups` are numbered from 0.
    """
    largest_k = min(MOST_CLUSTERS, len(vectors) // SUBJECTS_PER_CLUSTER)
    scores = pd.DataFrame(
        columns=["silhouette", "cloud_silhouette", "cloud_threshold", "jaccard"],
        index=pd.Index(np.arange(2, largest_k + 1), name="k"),
        dtype=np.float64,
    ).assign(stable=False)
    # Centring is linear, so a cloud fitted after it is the cloud of the raw vectors, centred.
    points = _in_fewest_dimensions(vectors - vectors.mean(axis=1, keepdims=True))
    distances = cosine_distances(points)
    partitions = _partitions(distances, largest_k)
    if not partitions:
        return Selection(scores[:0], np.empty(0, np.int64), np.empty(0))

    ks = list(partitions)
    observed = _silhouettes(distances, partitions, ks)
    clouds = _cloud_silhouettes(points, groups, ks, rng)
    scores = scores.loc[ks].assign(
        silhouette=observed,
        cloud_silhouette=clouds.mean(axis=0),
        cloud_threshold=_threshold(observed, clouds),
    )

    # Resampling costs most, so it goes from the best candidate down and stops at the first that passes.
    lead = (scores["silhouette"] - scores["cloud_silhouette"]).sort_values(ascending=False, kind="stable")
    beats_cloud = scores["silhouette"] > scores["cloud_threshold"] + _ROUNDING
    candidates = [k for k in lead.index if beats_cloud[k]]
    resamples = draw_resamples(groups, RESAMPLES, rng)
    jaccards = {}
    for k in candidates or [scores["silhouette"].idxmax()]:
        jaccards[k] = jaccard(distances, partitions[k][1], resamples)
        scores.loc[k, "jaccard"] = jaccards[k].min()
        if k in candidates and jaccards[k].min() >= STABLE_JACCARD:
            scores.loc[k, "stable"] = True
            return Selection(scores, partitions[k][0], jaccards[k])
    best = next(iter(jaccards))
    return Selection(scores, partitions[best][0], jaccards[best])


def cosine_distances(points: Floats) -> Distances:
    """1 - r, for points that are centred across features. What rounding alone makes differ is equal."""
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    distances = (units @ units.T).astype(np.float32)
    np.subtract(1, distances, out=distances)
    distances[distances < _ROUNDING] = 0
    return distances


def k_medoids(distances: Distances, k: int, start: Ints | None = None) -> tuple[Ints, Ints]:
    """The medoids and labels that FasterPAM finds from a greedy start: fewer than k if no more differ."""
    import kmedoids

    if start is None:
        start = kmedoids.pam_build(distances, k).medoids
    found = kmedoids.fasterpam(distances, start[:k], n_cpu=1)
    return found.medoids.astype(np.int64), found.labels.astype(np.int64)


def draw_resamples(groups: Ints, count: int, rng: np.random.Generator) -> list[Ints]:
    """The distinct subjects of each bootstrap draw of whole groups."""
    size = groups.max() + 1
    return [np.flatnonzero(np.isin(groups, rng.integers(size, size=size))) for _ in range(count)]


def jaccard(distances: Distances, labels: Ints, resamples: list[Ints]) -> Floats:
    """Hennig's criterion: each cluster's best overlap with one of a resample, averaged over resamples."""
    k = int(labels.max()) + 1
    total = np.zeros(k)
    for kept in resamples:
        _, again = k_medoids(distances.take(kept, axis=0).take(kept, axis=1), min(k, len(kept)))
        shared = np.bincount(labels[kept] * k + again, minlength=k * k).reshape(k, k)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        total += (shared / np.maximum(either, 1)).max(axis=1)
    return total / len(resamples)


def _partitions(distances: Distances, largest_k: int) -> dict[int, tuple[Ints, Ints]]:
    import kmedoids

    # The greedy start for one k begins with that of every smaller k.
    start = kmedoids.pam_build(distances, largest_k).medoids if largest_k > 1 else np.empty(0, np.int64)
    return {k: k_medoids(distances, k, start) for k in range(2, len(start) + 1)}


def _silhouettes(distances: Distances, partitions: dict[int, tuple[Ints, Ints]], ks: list[int]) -> Floats:
    import kmedoids

    found = {k: kmedoids.silhouette(distances, labels, n_cpu=1)[0] for k, (_, labels) in partitions.items()}
    return np.array([found.get(k, 0.0) for k in ks])


def _cloud_silhouettes(points: Floats, groups: Ints, ks: list[int], rng: np.random.Generator) -> Floats:
    """(cloud, k), for draws from the Gaussian with the points' mean and covariance.

    A group's subjects share one draw for the part of the covariance that lies between groups. Otherwise
    each patient's visits would make a lump that no cloud has.
    """
    centre = points.mean(axis=0)
    group_means = pd.DataFrame(points).groupby(groups).transform("mean").to_numpy()
    between, within = (_root(part) for part in (group_means - centre, points - group_means))
    silhouettes = []
    for _ in range(CLOUDS):
        cloud = centre + (rng.standard_normal((groups.max() + 1, len(between))) @ between)[groups]
        if within.any():
            cloud += rng.standard_normal((len(points), len(within))) @ within
        distances = cosine_distances(cloud)
        silhouettes.append(_silhouettes(distances, _partitions(distances, ks[-1]), ks))
    return np.array(silhouettes)


def _threshold(observed: Floats, clouds: Floats) -> Floats:
    """Per k, the silhouette that stands out as far as any cloud's does at any k, since every k gets a try."""
    together = np.vstack([observed, clouds])
    centre, spread = together.mean(axis=0), np.maximum(together.std(axis=0), _ROUNDING)
    return centre + spread * ((clouds - centre) / spread).max()


def _root(deviations: Floats) -> Floats:
    """A matrix R with R'R equal to the covariance."""
    return np.linalg.qr(deviations, mode="r") / np.sqrt(len(deviations))


def _in_fewest_dimensions(points: Floats) -> Floats:
    """The points, rotated into no more dimensions than there are points. Lengths and angles are kept."""
    return np.asarray(np.linalg.qr(points.T, mode="r")).T if points.shape[1] > len(points) > 0 else points

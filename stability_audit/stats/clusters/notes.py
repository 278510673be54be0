"""What a reader should know before taking clusters for kinds of subject."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.clusters.selection import STABLE_JACCARD, SUBJECTS_PER_CLUSTER
from stability_audit.stats.evidence import Cohort
from stability_audit.stats.permutation import codes

_REPEATS = 0.5  # adjusted mutual information
_ONE_FEATURE = 2 / 3  # share of the variance between clusters
_ALIKE = 0.9  # r between medoids
_DESIGN_NOTES = {
    "site": "The clusters largely repeat the sites.",
    "fold": "The clusters largely repeat the folds. What differs may be the models, not the subjects.",
    "class": "The clusters largely repeat the class that is explained.",
}


def cluster_notes(
    scores: pd.DataFrame, labels: Ints, sample: Ints, medoids: Floats, means: Floats, cohort: Cohort
) -> list[str]:
    """`sample` holds the subjects that were clustered, and `medoids` the medoids' unit vectors."""
    notes = list(_why_unstable(scores, len(sample), len(medoids)))
    if len(medoids) > 1:
        notes += _repeated_design(labels[sample], cohort.design.iloc[sample])
        notes += _split_feature(labels[sample], means[sample], cohort.features)
        if (medoids @ medoids.T).min() >= _ALIKE:
            notes.append(f"The clusters tell nearly one story: their medoids correlate by {_ALIKE} or more.")
    flat = int((labels < 0).sum())
    if flat:
        notes.append(f"Left out for flat attributions: {flat:,} of {len(labels):,} subjects.")
    if len(sample) < len(labels) - flat:
        notes.append(f"{len(sample):,} subjects were clustered, and the others joined their nearest medoid.")
    return notes


def _why_unstable(scores: pd.DataFrame, subjects: int, k: int) -> Iterator[str]:
    if subjects < 2 * SUBJECTS_PER_CLUSTER:
        yield f"Clustering needs {2 * SUBJECTS_PER_CLUSTER} subjects with something to explain."
    elif scores.empty:
        yield "All subjects have the same explanation, up to its size."
    elif not scores["stable"].any():
        best = scores.loc[k]
        if best["jaccard"] < STABLE_JACCARD:
            reason = f"does not survive resampling (Jaccard {best['jaccard']:.2f}, under {STABLE_JACCARD})"
        else:
            reason = (
                f"is no clearer than one of data without clusters (silhouette {best['silhouette']:.2f}, "
                f"where it must exceed {best['cloud_threshold']:.2f})"
            )
        yield f"No stable clusters. The best partition, into {k}, {reason}."


def _repeated_design(labels: Ints, design: pd.DataFrame) -> Iterator[str]:
    from sklearn.metrics import adjusted_mutual_info_score

    seen: list[Ints] = []
    for column, note in _DESIGN_NOTES.items():
        if column not in design:
            continue
        levels = codes(design[column])
        # Where each site is a fold, one note does for both.
        if not 0 < levels.max() < len(levels) / 2 or any(np.array_equal(levels, other) for other in seen):
            continue
        seen.append(levels)
        if adjusted_mutual_info_score(levels, labels, average_method="min") >= _REPEATS:
            yield note


def _split_feature(labels: Ints, means: Floats, features: pd.Index) -> Iterator[str]:
    directions = pd.DataFrame(means / np.linalg.norm(means, axis=1, keepdims=True))
    between = directions.groupby(labels).transform("mean").var().to_numpy()
    if between.max() > _ONE_FEATURE * between.sum():
        yield (
            f"The clusters mostly split one feature, '{features[between.argmax()]}': it makes "
            f"{between.max() / between.sum():.0%} of the difference between them."
        )

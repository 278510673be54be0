"""Clusters one explainer's subjects, and describes the clusters."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.clusters.notes import cluster_notes
from stability_audit.stats.clusters.selection import select
from stability_audit.stats.correlation import is_flat, ratio, unit_vectors
from stability_audit.stats.covariates import FEWEST_SUBJECTS, covariates
from stability_audit.stats.evidence import Cohort, Evidence, Tables
from stability_audit.stats.permutation import codes
from stability_audit.stats.similarity import refit_means

MOST_CLUSTERED = 1000
_LEADING = 5


def cluster_tables(evidence: Evidence, cohort: Cohort, seed: int) -> Tables:
    """The tables of the best partition, whether it is stable or not. `Clusters.of` reads them."""
    with threadpool_limits(1, "blas"):  # the same sums here as in a worker
        return _tables(evidence, cohort, seed)


def _tables(evidence: Evidence, cohort: Cohort, seed: int) -> Tables:
    rng = np.random.default_rng(seed)
    means = refit_means(evidence.refits)
    units = unit_vectors(means)
    flat = is_flat(units)
    sample = np.sort(rng.permutation(np.flatnonzero(~flat))[:MOST_CLUSTERED])
    design = cohort.design.iloc[sample]
    groups = codes(design["group"]) if "group" in design else np.arange(len(sample))
    selection = select(means[sample], groups, rng)

    to_all = np.where(flat, np.nan, ratio(units @ units.sum(axis=0), (~flat).sum()))
    medoids, jaccard = sample[selection.medoids], selection.jaccard
    if not len(medoids):
        medoids, jaccard = np.array([np.nan_to_num(to_all, nan=-1).argmax()]), np.array([np.nan])
    nearest = (units @ units[medoids].T).argmax(axis=1)
    sizes = np.bincount(nearest[~flat], minlength=len(medoids))
    order = np.argsort(-sizes, kind="stable")
    medoids, labels = medoids[order], np.where(flat, -1, np.argsort(order)[nearest])

    centres = pd.DataFrame(means).groupby(labels).mean().reindex(range(len(medoids)), fill_value=0.0)
    leading = _leading_features(centres.to_numpy(), means.mean(axis=0), cohort.features)
    clusters = {
        "size": sizes[order],
        "medoid": cohort.subjects[medoids],
        "jaccard": jaccard[order],
        "leading_features": [_in_words(rows) for _, rows in leading["attribution"].groupby(level="cluster")],
    }
    to_medoid = np.where(flat, np.nan, np.einsum("sf,sf->s", units, units[medoids][labels]))
    notes = cluster_notes(selection.scores, labels, sample, units[medoids], means, cohort)
    return {
        "cluster_selection": selection.scores,
        "clusters": pd.DataFrame(clusters).rename_axis("cluster"),
        "cluster_labels": pd.DataFrame(
            {"cluster": labels, "to_medoid": to_medoid, "to_all": to_all},
            index=cohort.subjects.rename("subject"),
        ),
        "cluster_features": leading,
        "cluster_covariates": _covariate_means(covariates(cohort), labels, len(medoids)),
        "cluster_notes": pd.DataFrame({"note": pd.Series(notes, dtype=str)}),
    }


def _leading_features(centres: Floats, overall: Floats, features: pd.Index) -> pd.DataFrame:
    top = np.argsort(-np.abs(centres), axis=1, kind="stable")[:, :_LEADING]
    clusters, top = np.repeat(np.arange(len(top)), top.shape[1]), top.ravel()
    return pd.DataFrame(
        {"attribution": centres[clusters, top], "overall": overall[top]},
        index=pd.MultiIndex.from_arrays([clusters, features[top]], names=["cluster", "feature"]),
    )


def _in_words(attributions: pd.Series) -> str:
    return ", ".join(f"{name} {value:+.3g}" for (_, name), value in attributions.iloc[:3].items() if value)


def _covariate_means(numbers: pd.DataFrame, labels: Ints, k: int) -> pd.DataFrame:
    by_cluster = numbers.groupby(labels)
    means = by_cluster.mean().where(by_cluster.count() >= FEWEST_SUBJECTS).reindex(range(k))
    return pd.DataFrame(
        {
            "mean": means.to_numpy(np.float64).ravel(),
            "overall": np.tile(numbers.mean().to_numpy(np.float64), k),
            "deviation": np.tile(numbers.std().to_numpy(np.float64), k),
        },
        index=pd.MultiIndex.from_product([range(k), numbers.columns], names=["cluster", "covariate"]),
    )

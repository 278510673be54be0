"""The clusters as users see them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stability_audit.errors import InputError
from stability_audit.stats.evidence import Tables


@dataclass(frozen=True, eq=False, repr=False)
class Partition:
    """Subjects in clusters, which are numbered from 0, largest first."""

    _subjects: pd.DataFrame | None  # the shareable form has none
    description: pd.DataFrame  # by cluster: size, medoid, jaccard, leading_features
    features: pd.DataFrame  # by cluster and leading feature: its mean attribution there, and overall
    covariates: pd.DataFrame  # by cluster and covariate: its mean there and overall, and its deviation

    @property
    def k(self) -> int:
        return len(self.description)

    @property
    def subjects(self) -> pd.DataFrame:
        """By subject: its cluster, and its similarity to that cluster's medoid and to all subjects."""
        if self._subjects is None:
            raise InputError(
                "The shareable form of an audit does not say who is in a cluster. Open its local folder, or "
                "share it with include_subjects=True (--include-subjects)."
            )
        return self._subjects

    @property
    def labels(self) -> pd.Series:
        """By subject; -1 where the attributions are flat."""
        return self.subjects["cluster"]

    @property
    def medoids(self) -> pd.Index:
        """Each cluster's most typical subject."""
        return pd.Index(self.subjects.loc[self.description["medoid"]].index, name="medoid")

    @property
    def jaccard(self) -> pd.Series:
        """How well each cluster survives resampling: 0.75 is stable, and under 0.6 not to be trusted."""
        return self.description["jaccard"]

    def __repr__(self) -> str:
        return self.description.to_string(float_format="{:.2f}".format, max_colwidth=70)


@dataclass(frozen=True, eq=False, repr=False)
class Clusters:
    """Clusters of subjects who get similar explanations. `result.clusters()` returns it.

    Any data can be cut into clusters, so there is a single cluster unless a partition passes the two tests in
    docs/method/clusters.md.

    Attributes:
        stable: Whether any partition passed.
        k: The number of stable clusters, or 1.
        labels: Each subject's cluster. Clusters are numbered from 0, with the largest first. A subject whose
            attributions are flat has -1. If `k` is 1, all labels are 0.
        medoids: The id of each cluster's most typical subject.
        jaccard: How well each cluster survives resampling. From 0.75 it is stable, and under 0.6 it is not to
            be trusted. If `k` is 1, it is NaN.
        best: The best partition, even if it is not stable. It has its own `k`, `labels`, `medoids` and
            `jaccard`, and the tables `features` and `covariates` with each cluster's means.
        description: A row for each cluster of the best partition, with its size, medoid, Jaccard value and
            leading features, and its means of the target and the `by` columns.
        selection: A row for each k that was tried. `silhouette` must exceed `cloud_threshold`, and
            `cloud_silhouette` is what data without clusters gives. `jaccard` is the weakest cluster's.
        notes: Sentences that say why nothing is stable, or what to beware of.

    Examples:
        These made-up subjects are of three kinds:

        >>> rng = np.random.default_rng(0)
        >>> kinds = rng.normal(size=(3, 1, 12))[np.arange(90) % 3]
        >>> attributions = kinds + 0.3 * rng.normal(size=(90, 8, 12))
        >>> clusters = sa.audit_attributions({"mine": attributions}).clusters()
        >>> clusters.k, clusters.description["size"].tolist()
        (3, [30, 30, 30])
    """

    best: Partition
    selection: pd.DataFrame
    notes: list[str]

    @classmethod
    def of(cls, tables: Tables) -> Clusters:
        described = (tables[name] for name in ("clusters", "cluster_features", "cluster_covariates"))
        best = Partition(tables.get("cluster_labels"), *described)
        return cls(best, tables["cluster_selection"], tables["cluster_notes"]["note"].tolist())

    @property
    def stable(self) -> bool:
        return bool(self.selection["stable"].any())

    @property
    def k(self) -> int:
        return self.best.k if self.stable else 1

    @property
    def labels(self) -> pd.Series:
        return self.best.labels * int(self.stable)

    @property
    def medoids(self) -> pd.Index:
        if self.stable:
            return self.best.medoids
        subjects = self.best.subjects
        return subjects.index[[subjects["to_all"].fillna(-1).argmax()]].rename("medoid")

    @property
    def jaccard(self) -> pd.Series:
        return self.best.jaccard if self.stable else self.best.jaccard.iloc[:1] * np.nan

    @property
    def description(self) -> pd.DataFrame:
        means = self.best.covariates["mean"].unstack(sort=False).add_prefix("mean ")
        return self.best.description.assign(stable=self.stable).join(means)

    def __repr__(self) -> str:
        shown = [f"{self.k} stable clusters", repr(self.best)] if self.stable else ["1 cluster"]
        return "\n".join([*shown, *self.notes])

"""An audit's figures, by name."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stability_audit import plots
from stability_audit.errors import InputError, unknown_name
from stability_audit.plots.sampling import evenly
from stability_audit.report.wording import cluster_names, predicted_classes
from stability_audit.report.wording import metric as metric_name
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.measures import RANKINGS
from stability_audit.stats.replicability import CAUSES
from stability_audit.stats.similarity import inter_similarity
from stability_audit.verdict.change import needed_change

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LEVELS = 40


class Plots:
    """The figures of an audit. The effect curves are under `result.effects.plot`.

    Each method draws on the matplotlib Axes that you pass as `ax`, or on a new pyplot figure, and returns
    the Axes. Your matplotlib settings stay as they were. `explainer` is the name of one of the audit's
    explainers, by default the one that decides the verdict.

    Long names wrap. A new figure grows taller to hold them, and on your own Axes they get wider instead.
    To save a PNG with Chinese, Japanese or Korean names, install a font such as Noto Sans CJK. The
    colours are Okabe and Ito's, which colour-blind readers can distinguish.

    `consistency`, `similarity`, `beeswarm` and `waterfall` need the subjects, which a shareable copy lacks
    unless it was saved with them.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
        >>> ax = result.plot.beeswarm(ax=left)
        >>> ax = result.plot.dependence("bmi", ax=right)
        >>> figure.savefig("bmi.png")
    """

    def __init__(self, result: AuditResult) -> None:
        self._result = result

    def consistency(self, *, ax: "Axes | None" = None) -> "Axes":
        """A histogram of the subjects' intra-consistency, for each explainer.

        A long tail to the left means that some subjects get another explanation from each refit.

        Examples:
            >>> result.plot.consistency().figure.savefig("consistency.png")
        """
        return plots.stability.distributions(
            self._result.intra_consistency, measure="Intra-consistency", ax=ax
        )

    def replicability(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each explainer's replicability and intra-consistency, with their 95% intervals.

        Examples:
            >>> ax = result.plot.replicability()
        """
        summary = self._result.tables["summary"]
        each = {measure.label: _with_interval(summary, name) for name, measure in RANKINGS.items()}
        return plots.stability.intervals(pd.concat(each).swaplevel(), measure="Correlation", ax=ax)

    def by(
        self, column: str = "site", *, measure: str = "intra_consistency", ax: "Axes | None" = None
    ) -> "Axes":
        """Stability at each site, or at each level of a column, with 95% intervals.

        Of more than 40 levels, the least stable 40 are shown.

        Args:
            column: "site", or one of the columns that the audit got as `by`.
            measure: "intra_consistency" or "replicability".

        Examples:
            >>> ax = result.plot.by("sex", measure="replicability")
        """
        name = _measure(measure)
        table = _with_interval(self._result.by(column), measure)
        weakest = table["value"].groupby(level=1).min().sort_values().index[:MOST_LEVELS]
        return plots.stability.intervals(table[table.index.isin(weakest, level=1)], measure=name, ax=ax)

    def causes(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each explainer's instability, split into its own noise, the training seed and the training data.

        A bar's length is 1 minus the correlation between models of disjoint halves of the rows.

        Examples:
            >>> ax = result.plot.causes()
        """
        parts = self._result.tables["summary"][[f"{cause}_part" for cause in CAUSES]]
        if parts.isna().all(axis=None):
            raise InputError("Splitting the causes takes the control fits of sa.audit, and there are none.")
        return plots.stability.causes(parts.set_axis(list(CAUSES), axis=1), ax=ax)

    def convergence(self, *, measure: str = "intra_consistency", ax: "Axes | None" = None) -> "Axes":
        """The estimate of stability against the number of refits. A level line means that there were enough.

        Args:
            measure: "intra_consistency" or "replicability".

        Examples:
            >>> ax = result.plot.convergence(measure="replicability")
        """
        name = _measure(measure)
        values = self._result.tables["convergence"][measure].unstack("explainer")
        return plots.stability.convergence(values[self._result.explainers], measure=name, ax=ax)

    def drift(self, *, ax: "Axes | None" = None) -> "Axes":
        """How much each period's explanations differ from those of the period before.

        It needs an audit with `time=`. Explanations drift where a point lies above the dotted limit and its
        95% interval stays above zero.

        Examples:
            >>> options = dict(explainers=["shap"], effects=None, subjects=50, refits=6, cv=2)
            >>> timed = sa.audit("linear", X, y, time=np.arange(len(X)), track=False, n_jobs=1, **options)
            >>> ax = timed.plot.drift()
        """
        if "periods" not in self._result.tables:
            raise InputError("This audit has no periods. That takes time=, and at least 120 rows.")
        limit = needed_change(self._result.policy)
        return plots.change.steps(self._result.tables["periods"], limit=limit, xlabel="Period", ax=ax)

    def importance_stability(self, explainer: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Each feature's share of all importance, against the stability of its attributions.

        Features at the lower right matter to the model, and change when it is retrained.

        Examples:
            >>> ax = result.plot.importance_stability()
        """
        table = self._result.tables["features"].loc[self._result.explainer(explainer)]
        return plots.stability.importance_stability(table, ax=ax)

    def similarity(self, explainer: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A heat map of the correlations between the explanations of up to 500 subjects.

        The subjects are ordered by cluster, so a cluster shows as an orange square on the diagonal. The
        axis says so if the clusters are not stable.

        Examples:
            >>> ax = result.plot.similarity()
        """
        result = self._result
        name = result.explainer(explainer)
        refits = result.attributions[name]
        stable = result.clusters(name).stable
        labels = result.cluster_tables[name]["cluster_labels"]
        clusters = labels["cluster"].to_numpy()
        order = np.lexsort((-labels["to_medoid"].to_numpy(), clusters, clusters < 0))[evenly(len(labels))]
        means = np.stack([refits[subject].mean(axis=0, keepdims=True) for subject in order])
        matrix, names = inter_similarity(means), cluster_names(result, name)
        return plots.stability.similarity(matrix, clusters[order], names, stable=stable, ax=ax)

    def accuracy(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A held-out metric, against a histogram of its values when the targets are shuffled.

        Args:
            metric: A row of `result.accuracy`, by default the first.

        Examples:
            >>> ax = result.plot.accuracy("r2")
        """
        tables = self._result.tables
        if "accuracy" not in tables:
            raise InputError("Accuracy needs the model, and this is an audit of attributions alone.")
        observed = tables["accuracy"]["tested_value"]
        metric = metric or next(iter(observed.dropna().index), observed.index[0])
        if metric not in observed:
            raise unknown_name("metric", metric, observed.index)
        null = tables["accuracy_null"][metric].to_numpy()
        return plots.stability.against_null(null, observed[metric], metric=metric_name(metric), ax=ax)

    def importance(self, explainer: str | None = None, *, top: int = 15, ax: "Axes | None" = None) -> "Axes":
        """Bars of the mean absolute attribution of the `top` features. A whisker holds 95% of the refits.

        Examples:
            >>> ax = result.plot.importance(top=3)
            >>> [name.get_text() for name in ax.get_yticklabels()]
            ['s5', 'bmi', 'bp']
        """
        ranking = self._result.tables["features"].loc[self._result.explainer(explainer)]
        return plots.attributions.importance(ranking, self._result.output, top=top, ax=ax)

    def beeswarm(
        self,
        explainer: str | None = None,
        *,
        top: int = 10,
        class_: Hashable = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """A dot for each of up to 500 subjects, at its mean attribution for each of the `top` features.

        A grey line holds 90% of a subject's refits. Where the result has the inputs, a dot's colour shows
        the feature's value.

        Args:
            class_: With three or more classes, the figure shows the subjects that are predicted as this
                one. The default is the class that is predicted most often.

        Examples:
            >>> ax = result.plot.beeswarm("shap", top=5)
        """
        return self._views(explainer).beeswarm(top=top, class_=class_, ax=ax)

    def dependence(
        self,
        feature: Hashable | None = None,
        explainer: str | None = None,
        *,
        class_: Hashable = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Each subject's mean attribution for one feature, against its value of that feature.

        A grey line holds 90% of a subject's refits. It needs the inputs, which no shared copy has.

        Args:
            feature: By default the most important one.
            class_: With three or more classes, each predicted class has its own mark. This keeps one.

        Examples:
            >>> ax = result.plot.dependence("bmi")
        """
        return self._views(explainer).dependence(feature, class_=class_, ax=ax)

    def waterfall(
        self,
        subject: Hashable | None = None,
        explainer: str | None = None,
        *,
        top: int = 10,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """How one subject's mean attributions add up, from the base value to the output.

        For SHAP they end at the model's output, and for LIME at that of its local linear model. A whisker
        shows where a bar ends in 90% of the refits.

        Args:
            subject: An id from `result.subjects`. The default is the least stable subject.
            top: How many features get a bar of their own. The others share one.

        Examples:
            >>> ax = result.plot.waterfall(result.subjects[0], top=5)
        """
        if subject is None:
            subject = next(iter(self._result.least_stable(explainer, 1).index), None)
        return self._views(explainer).waterfall(subject, top=top, ax=ax)

    def __repr__(self) -> str:
        return f"Plots: {', '.join(name for name in vars(Plots) if not name.startswith('_'))}"

    def _views(self, explainer: str | None) -> plots.attributions.AttributionPlots:
        result = self._result
        name, tables = result.explainer(explainer), result.tables
        return plots.attributions.AttributionPlots(
            result.attributions[name],
            result.subjects,
            tables["features"].loc[name],
            result.local.get("inputs"),
            tables["base_values"][name].to_numpy() if "base_values" in tables else None,
            result.output,
            predicted_classes(result),
        )


def _measure(measure: str) -> str:
    if measure not in RANKINGS:
        raise unknown_name("measure", measure, RANKINGS)
    return RANKINGS[measure].label


def _with_interval(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    columns = {measure: "value", f"{measure}_low": "low", f"{measure}_high": "high"}
    return table[list(columns)].rename(columns=columns)

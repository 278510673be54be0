"""All that an audit found, with cheap accessors over its tables, and ways to show, save and log it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import psutil

from stability_audit.errors import InputError, require_switch, unknown_name
from stability_audit.options import COLUMN_MM, Location
from stability_audit.privacy import Form
from stability_audit.result import folder as saved
from stability_audit.result.claiming import stable_features
from stability_audit.result.migrations import add_hidden_share_of_codes, has_narrow_intervals, reassessed
from stability_audit.result.ownership import require_free
from stability_audit.result.record import Record
from stability_audit.result.sharing import in_form
from stability_audit.result.spreadsheets import write_csv
from stability_audit.result.tables import TABLES
from stability_audit.stats.clusters import Clusters, cluster_tables
from stability_audit.stats.evidence import Attributions, Cohort, Evidence, Tables
from stability_audit.stats.shaking.measures import FIGURES
from stability_audit.stats.shaking.sources import sources_of
from stability_audit.stats.similarity import inter_similarity
from stability_audit.verdict import Policy, Verdict, judge
from stability_audit.verdict.judgement import infer_statuses

if TYPE_CHECKING:
    from stability_audit.effects.audited import AuditEffects
    from stability_audit.report import Plots
    from stability_audit.tracking import Tracking

_FIRST = [
    "status",
    "intra_consistency",
    "replicability",
    "explainer_share",
    "seed_share",
    "data_share",
    "faithfulness",
]


@dataclass(eq=False, repr=False)
class AuditResult:
    """All that an audit found. Print it, or show it in a notebook, for the main figures and the verdict.

    Where a method takes an `explainer`, the default is the one that will ship. In any table, NaN means that a
    figure could not be measured.

    Attributes:
        verdict: The `Verdict` that the audit was given when it ran. See docs/reference/verdict.md.
        policy: The `Policy` of that verdict.
        subjects: The ids of the rows that were explained.
        features: The features' names.
        explainers: The explainers' names.
        output: The scale that the attributions add up on: "prediction", "probability" or "margin".
        record: How the audit was made: its `settings`, library `versions`, `digests` of the data and times in
            `seconds`. Read `record.notes`, which holds the warnings about the data and the model.
        form: How much it holds: "local", "subjects" or "shareable". See docs/reference/saved-audits.md.
        folder: The folder that it was saved in with `out=`, or loaded from.
        run_id: Its MLflow run, if it was logged.

    Examples:
        >>> result.verdict
        <Verdict: pass for 'shap', top reason kept 79%>
        >>> result.explainers, result.output, len(result.subjects)
        (['shap', 'lime'], 'prediction', 100)
    """

    record: Record
    verdict: Verdict
    # The shareable form has nobody in its cohort, and no evidence. Only the local form has `cohort.by`.
    cohort: Cohort
    evidence: dict[str, Evidence]
    tables: Tables
    effect_tables: Tables = field(default_factory=dict)
    cluster_tables: dict[str, Tables] = field(default_factory=dict)
    # Only in the local form: the subjects' "inputs" and "target", the "background", and the "means" of X.
    local: Tables = field(default_factory=dict)
    form: Form = "local"
    folder: Path | None = None
    run_id: str | None = None
    # The figures that have been drawn and show no inputs. Its forms have this in common.
    drawn: dict[str, str] = field(default_factory=dict)

    @property
    def policy(self) -> Policy:
        return self.verdict.policy

    @property
    def subjects(self) -> pd.Index:
        self.require_subjects("ids")
        return self.cohort.subjects

    @property
    def has_subjects(self) -> bool:
        return self.form != "shareable"

    @property
    def features(self) -> pd.Index:
        return self.cohort.features

    @property
    def explainers(self) -> list[str]:
        return list(self.tables["summary"].index)

    @property
    def output(self) -> str | None:
        return self.record.output

    @property
    def attributions(self) -> dict[str, Attributions]:
        """A dict from each explainer's name to an array of shape (subject, refit, feature).

        Examples:
            >>> result.attributions["shap"].shape
            (100, 12, 10)
        """
        self.require_subjects("attributions")
        return {name: evidence.refits for name, evidence in self.evidence.items()}

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each explainer, with its status and all its figures.

        docs/method/statistics.md defines them. Columns that end in `_low` and `_high` bound a 95% interval.
        The main ones are:

        - `replicability`: The correlation to expect between a subject's attributions from this model and from
          one trained on a fresh sample. The verdict uses `replicability_median` and `replicability_p10` over
          subjects.
        - `intra_consistency`: The mean correlation between a subject's refits.
        - `top_reason_survival`: How often a model trained on a fresh sample gives the same top reason.
        - `explainer_share`, `seed_share`, `data_share`: Where the instability comes from. `cause` names the
          largest.
        - `faithfulness`: How well the attributions describe what the model does.
        - `engine`, `seconds`, `model_rows`: How the attributions were computed, the time that it took, and
          how many rows the model had to predict.

        With `reason_codes=`, there are three more:

        - `reason_survival`: The mean confidence at the weakest rank. A rank that under a tenth of the people
          reach is left out.
        - `reason_coverage`: The share of people beyond the cutoff who get at least one reason.
        - `decision_survival`: How often a person stays beyond the cutoff after retraining.

        Examples:
            >>> result.summary[["status", "replicability", "replicability_low", "cause"]].round(2)
                      status  replicability  replicability_low cause
            explainer
            shap        pass           0.93               0.84  data
            lime        pass           0.91               0.82  data
        """
        summary = self.tables["summary"].assign(status=pd.Series(self.verdict.statuses))
        summary = summary[[*_FIRST, *summary.columns.drop(_FIRST)]]
        return summary.join(self.tables["cost"]) if "cost" in self.tables else summary

    @property
    def intra_consistency(self) -> pd.DataFrame:
        """Each subject's intra-consistency, with a column for each explainer."""
        return self._by_subject("intra_consistency")

    @property
    def replicability(self) -> pd.DataFrame:
        """Each subject's replicability, with a column for each explainer."""
        return self._by_subject("replicability")

    @property
    def reason_codes(self) -> pd.DataFrame:
        """A row for each subject and reason, from the explainer that will ship.

        The reasons are those of the model trained on all of the fold's training rows. Without
        `reason_codes=`, they are the four largest attributions. See docs/method/reasons.md.

        - `subject`, `rank`: The subject's id, and the reason's place in its list, from 1.
        - `code`, `attribution`: The feature or code, and its attribution.
        - `confidence`: The chance that a model trained on a fresh sample gives the subject this reason too.

        Examples:
            >>> result.reason_codes.head(4).round(1)
               subject  rank code  attribution  confidence
            0        3     1   s5         14.5         1.0
            1        3     2   s3          8.5         0.5
            2        3     3   bp         -8.1         0.6
            3        3     4  sex          7.2         0.5
        """
        table = self.table("reason_codes")
        return table[table.index == self.verdict.explainer].reset_index(drop=True)

    @property
    def sources(self) -> pd.DataFrame:
        """How much explanations change with retraining, with another background, and with `input_noise=`.

        There is a row for each explainer and source. Each column has `_low` and `_high` beside it. See
        docs/method/background.md.

        - `correlation`: The mean correlation between a subject's explanation and the changed one. For
          retraining, this is replicability.
        - `top_reason_survival`: How often the largest attribution stays the largest, with the same sign.
        - `reason_survival`: How often the reason at the weakest rank stays in the list.

        The summary has the same figures as `background_correlation`, `input_reason_survival` and so on.

        Examples:
            >>> result.sources.loc["shap", ["correlation", "top_reason_survival"]].round(2)
                        correlation  top_reason_survival
            source
            retraining         0.93                 0.79
            background         0.99                 0.86
        """
        each = {name: sources_of(self.tables, name) for name in self.explainers}
        return pd.concat(each, names=["explainer"])

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row for each pair of explainers, with the test of which is more stable.

        - `first`, `second`: The two explainers.
        - `measure`: Replicability, or intra-consistency if there is none. `first_value` and `second_value`
          hold it.
        - `difference`, `difference_low`, `difference_high`: The first value minus the second, with its 95%
          interval.
        - `p_value`: The test of that difference, with Holm's correction over the rows. Decide by this one.
          `p_unadjusted` has no correction.
        - `steadier`: The explainer that is ahead, if `p_value` is under 0.05.
        - `rank_sum`, `rank_sum_p`, `cohen_d`: Wilcoxon's rank-sum test (as z) and Cohen's d, on the subjects'
          intra-consistency. `signed_rank`, `signed_rank_p` and `cohen_dz` are their paired forms. These tests
          raise many false alarms, and are given only because published studies report them.

        Examples:
            >>> result.comparisons[["first", "second", "difference", "p_value"]].round(2)
              first second  difference  p_value
            0  shap   lime        0.01      0.1
        """
        return self.table("comparisons")

    @property
    def agreement(self) -> pd.DataFrame:
        """A row for each pair of explainers, with how far they agree on the same subject and refit.

        These are the six measures of Krishna et al. (2022). Features are ranked by absolute attribution, and
        a feature with an attribution of zero is never among the top ones.

        - `feature_agreement`: The share of the top k features that both name.
        - `rank_agreement`, `sign_agreement`, `signed_rank_agreement`: The share that both name in the same
          place, with the same sign, or both.
        - `rank_correlation`: Spearman's correlation over all features.
        - `pairwise_rank_agreement`: The share of pairs of features that both put in the same order.
        - `k`: 5, or half the features if that is fewer.
        - `explanations`: How many explanations were sampled for these means. It is at most 2,000.
        """
        return self.table("agreement")

    @property
    def accuracy(self) -> pd.DataFrame:
        """A row for each metric of the model's accuracy on held-out rows.

        The verdict checks `skill`, which is 1 minus the model's loss divided by the loss of a constant
        prediction. The other metrics depend on the task: `mae`, `r` and `r2` for regression, `auc` and
        `log_loss` for classes, `deviance` for counts and costs, `pinball_loss` and `r` for quantiles, and
        `concordance` for survival, ranking and anomalies. A row `miscalibration` means that `skill` is that
        of recalibrated probabilities. See docs/method/accuracy.md.

        - `value`, `low`, `high`: The metric, with its 95% interval.
        - `p_value`: The permutation test of whether predictions are related to the target at all.
        - `rows`: The number of held-out rows.
        - `tested_rows`, `tested_value`: How many of them the permutation test used, and the metric on those.
        - `low_over_sites`: Whether `low` comes from leaving out one site at a time.

        Examples:
            >>> result.accuracy.loc[["r2", "skill"], ["value", "low", "high"]].round(2)
                    value   low  high
            metric
            r2       0.51  0.41  0.59
            skill    0.52  0.42  0.60
        """
        return self.table("accuracy")

    @property
    def accuracy_by_site(self) -> pd.DataFrame:
        """With `sites=`, a row for each site, with its `rows`, each metric, `skill_low` and `skill_high`."""
        return self.table("accuracy_by_site")

    @property
    def feature_stability(self) -> pd.DataFrame:
        """A row for each explainer and feature, with its importance and how much that varies.

        This table is no test: a feature of pure noise can have a `stability` above 0.8. To decide which
        features to claim, use `stable_features`.

        - `importance`, `share`: The mean absolute attribution, and its share of the total.
        - `rank`: 1 for the most important feature. Tied features share the last of their ranks.
        - `importance_low`, `importance_high`, `rank_low`, `rank_high`: The range in which 95% of single
          refits fall. More refits do not narrow it.
        - `top_reason`: The share of explanations in which the feature is the largest.
        - `sign_flips`: The chance that two refits give one subject opposite signs. 0.5 is a coin toss.
        - `stability`: The mean product of two refits' attributions, divided by their mean square. It is 1 if
          they are identical, 0 if they are noise, and NaN for an unused feature.

        Examples:
            >>> result.feature_stability.loc["shap", ["rank", "stability"]].nsmallest(3, "rank").round(2)
                     rank  stability
            feature
            s5          1       0.98
            bmi         2       0.99
            bp          3       0.98
        """
        return self.table("features")

    @property
    def feature_sets(self) -> pd.DataFrame:
        """A row for each explainer and set of features, with whether their sum is more stable than they are.

        The source "user" marks your own `feature_sets=`. The source "found" marks correlated features that
        trade credit: one refit credits the first, and the next refit the second. See docs/method/features.md.

        - `size`, `correlation`: The number of members, and their mean correlation.
        - `importance`: The mean absolute value of the summed attribution.
        - `stability_apart`, `stability_summed`: The `stability` of the members one by one, and of their sum.
        - `cancelled`: The share of the members' variance between refits that cancels in the sum.
        - `trades_credit`: Whether that share is at least 25%.
        """
        return self.table("feature_sets")

    @property
    def summed_stability(self) -> pd.DataFrame:
        """The audit's `intra_consistency` and `replicability` if every set of one source is summed.

        If they are well above the summary's, show people the sets in place of their members (`summed=`).
        The verdict would then check `hidden_share`, the share of an explanation's detail that the sums hide.
        """
        return self.table("summed_stability")

    @property
    def associations(self) -> pd.DataFrame:
        """How each feature's attributions correlate, across subjects, with the target and the `by` columns.

        There is a row for each explainer, covariate and feature. A category gives an indicator, such as `sex
        = M`, for each of its 12 commonest levels that has at least five subjects. A significant row does not
        mean that the model relies on the feature, because a correlation ignores size. Use `stable_features`
        for that.

        - `r`, `subjects`: Pearson's correlation, and the number of subjects whose value is known.
        - `p_value`: The two-sided test. With `groups=`, each group counts as one piece of evidence.
        - `q_value`, `significant`: The Benjamini-Hochberg correction over features, and whether it is at most
          0.05.
        - `same_sign`: The share of refits in which `r` has the same sign. `p_value` ignores retraining, so
          read both.
        - `r_within_site`: With `sites=`, the correlation after each site's mean is removed. If it is near 0,
          the association is only a difference between sites.
        """
        return self.table("associations")

    @property
    def effects(self) -> AuditEffects:
        """Effect curves and importances, with their spread over the refits. See docs/reference/effects.md."""
        from stability_audit.effects.audited import AuditEffects

        return AuditEffects(self.effect_tables)

    @property
    def plot(self) -> Plots:
        """The audit's figures. See docs/reference/plots.md."""
        from stability_audit.report import Plots

        return Plots(self)

    def judge(self, policy: Any) -> Verdict:
        """Return the `Verdict` under another policy. Nothing is trained, and `verdict` stays as it is.

        Args:
            policy: An `sa.Policy`, a dict or a TOML file.

        Examples:
            >>> result.judge({"min_top_reason_survival": 0.99}).status
            'fail'
        """
        tables = add_hidden_share_of_codes(self.up_to_date().tables, self.record.settings)
        policy = Policy.of(policy)
        return judge(tables, policy, infer_statuses(self.verdict, policy))

    def up_to_date(self) -> Self:
        """Return this audit with its intervals computed as this version computes them.

        An audit saved in format 1 has narrower intervals. For such an audit, this returns a copy with new
        intervals and the verdict that follows from them. `judge` and `sa.compare` do this for you.
        """
        if not has_narrow_intervals(self.tables):
            return self
        cohort = replace(self.cohort, rows=self.record.rows)
        tables = reassessed(self.tables, self.evidence, cohort, self.record.seed)
        return replace(
            self, tables=tables, verdict=judge(tables, self.policy), folder=None, run_id=None, drawn={}
        )

    def table(self, name: str) -> pd.DataFrame:
        """Return a copy of one of the audit's tables.

        Most tables have an attribute of their own. These do not:

        - `"subjects"`: The summary's figures for each explainer and subject, without intervals. `top_reason`
          names the largest feature, and `quiet` marks a subject whose attributions are too small to judge.
          `reason_list_length` counts the subject's reasons behind `"reason_lists"`.
        - `"strata"`: The summary's figures for all sites and `by` levels together.
        - `"convergence"`: Intra-consistency and replicability from the first 2, 3 and more refits.
        - `"pairs"`: The replicability that each single pair of halves gives.
        - `"reason_ranks"`: With `reason_codes=`, how often the reason at each rank survives retraining.
        - `"reason_lists"`: How often the weakest reason survives, in lists of one to four.
        - `"reason_swaps"`: The codes that trade places most often.
        - `"feature_set_members"`: The features of each set in `feature_sets`.
        - `"accuracy_null"`: Each metric under each permutation of the permutation test.
        - `"background_sizes"`: A forecast of the figures in `sources` for larger backgrounds.
        - `"input_noise"`: With `input_noise=`, each subject's figures.
        - `"periods"`: With `time=`, each period's stability, and its change from the period before.
        - `"leaks"`: The columns that seem to give the target away.

        Examples:
            >>> result.table("reason_lists").loc["shap"].round(1)
                   survival  survival_low  survival_high
            count
            1           0.8           0.6            1.0
            2           0.7           0.4            0.9
            3           0.5           0.2            0.8
            4           0.6           0.4            0.7
        """
        if name not in self.tables:
            if name in TABLES and TABLES[name].subjects and not TABLES[name].shareable:
                self.require_subjects(f"table {name!r}")
            raise unknown_name("table", name, self.tables)
        return self.tables[name].copy()

    def by(self, column: str = "site") -> pd.DataFrame:
        """Return the summary's figures for each site, or for each level of a column that was named in `by=`.

        A column with more than ten different numbers or dates is cut at round values near its quartiles. Any
        other column keeps its 30 commonest levels. The rest, and any level with one subject, go under
        `(other)`.

        Examples:
            >>> result.by("sex").loc["shap", ["subjects", "replicability"]].round(2)
                   subjects  replicability
            level
            1.0          55           0.94
            2.0          45           0.91
        """
        strata = self.tables["strata"]
        known = strata.index.unique("by")
        if not len(known):
            raise InputError("This audit has no results by site or by column. Run it with sites= or by=.")
        if str(column) not in known:
            raise unknown_name("column", column, known)
        return strata.xs(str(column), level="by")

    def stable_features(
        self,
        explainer: str | None = None,
        expected_false: float = 1,
        *,
        of_class: Any = None,
        sets: bool = False,
    ) -> pd.DataFrame:
        """Select the features that you can claim the model relies on.

        A selected feature is not shown to be a cause, and one that is not selected may still matter.
        docs/method/features.md has the method and its limits.

        Args:
            expected_false: How many wrongly selected features you accept, on average. Choose it before you
                see the result.
            of_class: With three or more classes, use only the subjects who were explained for this class.
            sets: Select your `feature_sets=` and sets of correlated features as wholes. Features that are
                near copies of each other can only be claimed this way.

        Returns:
            A row for each feature, with these columns:

            - `selected`: Whether you can claim it.
            - `importance`: Its mean absolute attribution.
            - `bound`: The smallest `expected_false` that selects it.
            - `proxy_of`: If it is passed over because it may only stand in for a correlated feature, that
              feature.
            - `features`: With `sets`, the members.

        Examples:
            >>> result.stable_features().query("selected").index.tolist()
            ['s5', 'bmi', 'bp']
        """
        return stable_features(self, explainer, expected_false, of_class, sets=sets)

    def least_stable(self, explainer: str | None = None, count: int = 10) -> pd.DataFrame:
        """Return the rows of `table("subjects")` for the `count` subjects with the lowest replicability.

        Subjects whose attributions are too small to judge are left out.

        Examples:
            >>> result.least_stable(count=3)[["replicability", "top_reason"]].round(1)
                     replicability top_reason
            subject
            345                0.7        sex
            384                0.8         s5
            287                0.8         s5
        """
        self.require_subjects("figures")
        table = self.tables["subjects"].loc[self.explainer(explainer)]
        return table[~table["quiet"]].sort_values(["replicability", "intra_consistency"]).head(count)

    def inter_similarity(self, explainer: str | None = None) -> pd.DataFrame:
        """Return the correlation between each two subjects' attributions, after averaging over the refits.

        Examples:
            >>> result.inter_similarity().shape
            (100, 100)
        """
        self.require_subjects("attributions")
        needed = 8 * len(self.subjects) ** 2
        if needed > psutil.virtual_memory().available:
            raise InputError(f"That matrix would take {needed / 1e9:.0f} GB. Audit fewer subjects.")
        matrix = inter_similarity(self.evidence[self.explainer(explainer)].refits)
        return pd.DataFrame(matrix, self.subjects, self.subjects, copy=False)

    def clusters(self, explainer: str | None = None) -> Clusters:
        """Return the `Clusters` of subjects who get similar explanations.

        Examples:
            >>> result.clusters().k
            1
        """
        name = self.explainer(explainer)
        if name not in self.cluster_tables:
            self.cluster_tables[name] = cluster_tables(self.evidence[name], self.cohort, self.record.seed)
        return Clusters.of(self.cluster_tables[name])

    def to_shap(self, explainer: str | None = None) -> Any:
        """Return the attributions, averaged over the refits, as a `shap.Explanation` for shap's own plots."""
        name = self.explainer(explainer)
        values = self.attributions[name].mean(axis=1)
        base_values = self.tables.get("base_values", {}).get(name, np.full(len(values), np.nan))
        inputs = self.local.get("inputs")
        from stability_audit.explainers.explanation import to_shap

        return to_shap(values, base_values, features=self.features, inputs=inputs)

    def shareable(self, *, include_subjects: bool = False) -> Self:
        """Return a copy of this audit with nothing about any one person.

        docs/reference/saved-audits.md lists what it keeps.

        Args:
            include_subjects: Keep the subjects' ids and attributions. Their inputs can be inferred from
                those.

        Examples:
            >>> result.shareable().form
            'shareable'
        """
        require_switch("include_subjects", include_subjects)
        return in_form(self, "subjects" if include_subjects else "shareable")

    def save(
        self,
        folder: Location,
        *,
        shareable: bool = False,
        include_subjects: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write the audit and its `report.html` to a folder, and return the folder. `sa.load` opens it.

        Args:
            shareable, include_subjects: Write only what the method `shareable` keeps.
            overwrite: Replace an audit that is in the folder. Your own files there stay.

        Examples:
            >>> sa.load(result.save("for-review", shareable=True)).form
            'shareable'
        """
        from stability_audit import report

        require_free(Path(folder), overwrite=overwrite)
        if shareable and any(Path(folder, saved.FITS).glob("*.npz")):
            raise InputError(
                f"{folder} holds an audit's single fits, which are local. Choose another folder."
            )
        result = self.shareable(include_subjects=include_subjects) if shareable else self
        saved.write(result, Path(folder), report.render_report(result), overwrite=overwrite)
        return Path(folder)

    def to_csv(self, folder: Location, *, overwrite: bool = False) -> list[Path]:
        """Write each table as a CSV file, and return the paths. Only `overwrite` lets it replace a file.

        Examples:
            >>> "summary.csv" in [path.name for path in result.to_csv("tables")]
            True
        """
        return write_csv(self, Path(folder), overwrite=overwrite)

    def methods(self, explainer: str | None = None, expected_false: float = 1) -> str:
        """Return a methods paragraph on this audit's design, figures and versions, with its references.

        It names the model, but you must describe its hyperparameters and your cohort. It leaves out
        `record.notes`, so read those too. `expected_false` is that of `stable_features`.

        Examples:
            >>> print(result.methods())
            We ... The data had 442 rows, and 10 features. ...
        """
        from stability_audit import report

        return report.methods(self, explainer, expected_false)

    def to_paper(
        self,
        folder: Location,
        explainer: str | None = None,
        expected_false: float = 1,
        *,
        width_mm: float = COLUMN_MM,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write the methods, tables and figures for a paper, and return the paths.

        The folder then holds:

        - `audit.md`, `audit.tex`: Everything as one document, with captions. `pdflatex audit.tex` compiles
          it. Names in scripts other than Latin and Greek need LuaLaTeX.
        - `methods.md`, `methods.tex`, `references.bib`: The paragraph of `methods`, and the works that it
          cites.
        - `tables/`: Stability, accuracy, the sites and `by` levels, and the selected features. The LaTeX
          needs `booktabs` and `tabularx`.
        - `figures/`: The selected features, importance, stability, effect curves and more, as PDF and SVG.

        No file names a subject, but the beeswarm has a dot for each, and a small site has its own row.
        `result.shareable().to_paper(...)` leaves those out.

        Args:
            expected_false: As in `stable_features`.
            width_mm: The width of the figures. The default is one column of a two-column page. Text is 7
                points at any width, so include the figures without scaling them.
            overwrite: Replace an earlier paper in the folder, with all its tables and figures.

        Examples:
            >>> paths = result.to_paper("paper", width_mm=183)
            >>> sorted(path.name for path in paths if path.parent.name == "paper")
            ['audit.md', 'audit.tex', 'methods.md', 'methods.tex', 'references.bib']
        """
        from stability_audit import report

        return report.write_paper(
            self, Path(folder), explainer, expected_false, width_mm=width_mm, overwrite=overwrite
        )

    def log(self, tracking: "Tracking | None" = None) -> str:
        """Log the audit to MLflow, and return the run's id.

        Logging the same audit again completes the same run. See docs/reference/mlflow.md.

        Args:
            tracking: An `sa.Tracking` that says where and what to log.
        """
        from stability_audit.tracking import Tracking, log

        self.run_id = log(self, tracking or Tracking())
        return self.run_id

    def cluster_all(self) -> None:
        """Cluster now, while the columns that describe the clusters are at hand."""
        for name in self.evidence:
            self.clusters(name)

    def explainer(self, name: str | None = None) -> str:
        """The name, checked. None stands for the explainer that will ship."""
        if name is None:
            return self.verdict.explainer
        if name not in self.explainers:
            raise unknown_name("explainer", name, self.explainers)
        return name

    def require_subjects(self, what: str) -> None:
        if not self.has_subjects:
            raise InputError(
                f"This is the shareable form of an audit, which has no {what} of single subjects. Open its "
                "local folder, or share it with include_subjects=True (--include-subjects)."
            )

    def __repr__(self) -> str:
        figures = self.summary.iloc[:, :7].to_string(
            float_format="{:.2f}".format, na_rep="-", index_names=False
        )
        sources = sources_of(self.tables, self.verdict.explainer)[list(FIGURES)]
        if len(sources) > 1:
            figures += f"\n\n{sources.to_string(float_format='{:.2f}'.format, na_rep='-', index_names=False)}"
        parts = [f"{self.record.title}: {self.record.shape}", figures, str(self.verdict), *self.record.notes]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        from stability_audit.report import render_first_screen

        return render_first_screen(self)

    def _by_subject(self, column: str) -> pd.DataFrame:
        self.require_subjects("figures")
        table = self.tables["subjects"][column]
        values = {name: table.loc[name].to_numpy() for name in self.evidence}
        return pd.DataFrame(values, self.subjects).rename_axis(columns="explainer")

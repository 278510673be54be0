"""What is left of a table when it is shared. `tables.py` says which rule each table has in each form.

Beside the subjects' attributions, which add up to their predictions, an exact figure on targets or `by`
values is an equation in them. Without the subjects, the danger is a figure on few people, or two figures
that differ by a few.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from stability_audit.privacy import FEWEST_PEOPLE, TOO_SMALL, decimals_for, rounded, safe_parts, stand_ins
from stability_audit.result.people import People
from stability_audit.stats.claims import ALL
from stability_audit.stats.measures import GATES, MEASURES, RANKINGS, SKILL
from stability_audit.stats.metrics import MISCALIBRATION

# None leaves the table out.
type Rule = Callable[[pd.DataFrame, People], pd.DataFrame | None]

# Beside their predictions, even rounded errors say much about the classes of fewer people.
_FEWEST_WITH_CLASSES = 50
_PEOPLE_PER_EQUATION = 5
_MEAN_DECIMALS, _QUANTILE_DECIMALS = 2, 3
_QUANTILES = [measure.name for measure in MEASURES if measure.quantile]
_AT_SITES = [measure.name for gate, measure in GATES if gate.where != "overall"]
_BEYOND_CUTOFF = ("reason_survival", "reason_coverage", "decision_survival")


def whole(table: pd.DataFrame, people: People) -> pd.DataFrame:
    return table


def no_rows(table: pd.DataFrame, people: People) -> pd.DataFrame:
    return table.iloc[:0]


def on_common_values(table: pd.DataFrame, people: People) -> pd.DataFrame | None:
    """The points of an effect were chosen when it was measured, and an older audit asked for fewer people."""
    return table if people.record.fewest_people >= FEWEST_PEOPLE else None


def subjects_without_fitted(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """The user's own model may have trained on the subjects, and then departs from a refit by the target."""
    return table.assign(shipped_agreement=np.nan)


def summary(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """An exact quantile is one subject's own figure."""
    table = _rounded(table, _QUANTILES, _QUANTILE_DECIMALS)
    for measure in MEASURES:
        few = (table["judged_groups"] < FEWEST_PEOPLE) & (measure.over == "judged")
        if measure.name not in table or table[measure.name].isna().all():
            continue
        if measure.name in _BEYOND_CUTOFF:
            few |= np.array([people.having(name, measure.name) < FEWEST_PEOPLE for name in table.index])
        if (few := few & table[measure.name].notna()).any():
            # The widest interval says that it was measured, so that its check stays open and does not vanish.
            columns = _columns(table, [measure.name])
            table.loc[few, columns] = [np.nan, *measure.range][: len(columns)]
            table.loc[
                few,
                table.columns.intersection(
                    [f"{measure.name}_{source}_noise" for source in ("refit", "data")]
                ),
            ] = np.nan
    return table


def reasons(table: pd.DataFrame, people: People) -> pd.DataFrame:
    few = [
        name for name in table.index.unique(0) if 0 < people.having(name, "reason_coverage") < FEWEST_PEOPLE
    ]
    return table[~table.index.get_level_values(0).isin(few)]


def redact_reason_lists(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Each row is a minimum over ranks, so every rank of the list needs enough people."""
    table = reasons(table, people).copy()
    table.loc[
        [people.count_in_list(explainer, length) < FEWEST_PEOPLE for explainer, length in table.index]
    ] = np.nan
    return table


def reason_ranks(table: pd.DataFrame, people: People) -> pd.DataFrame:
    return table.loc[
        [people.count_at_rank(explainer, rank) >= FEWEST_PEOPLE for explainer, rank in table.index]
    ]


def strata_beside_subjects(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Sites are known anyway. A level keeps no median, which would point to the subject who has it."""
    at_sites = table.index.get_level_values("by") == "site"
    levels = strata(table[~at_sites], people)
    levels[_columns(levels, _QUANTILES)] = np.nan
    return _in_order(pd.concat([subjects_without_fitted(table[at_sites], people), levels]), table)


def strata(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """The leading figures of the large levels, and one nameless row without figures for all the others."""
    levels = table.index.droplevel("explainer")
    large = (table["groups"] >= FEWEST_PEOPLE) & (levels.get_level_values("level") != TOO_SMALL)
    safe = np.array([key in people.safe_strata for key in levels], dtype=bool)
    at_sites = levels.get_level_values("by") == "site"
    safe |= ~at_sites & people.checked_before
    judged = table["judged_groups"] >= FEWEST_PEOPLE

    shown = _rounded(_rounded(table, RANKINGS, _MEAN_DECIMALS), _AT_SITES, _QUANTILE_DECIMALS)
    # The advice at a site goes by where its interval's width comes from.
    noise = [name for name in table if name.startswith(tuple(_AT_SITES)) and name.endswith("_noise")]
    kept = [*_columns(table, [*RANKINGS, *_AT_SITES]), *noise]
    shown[table.select_dtypes(float).columns.difference(kept)] = np.nan
    shown[noise] = shown[noise].round(_MEAN_DECIMALS)
    shown.loc[~(large & judged & at_sites), noise] = np.nan
    shown.loc[~(large & judged & safe), _columns(table, {*RANKINGS, *_AT_SITES} - {*_QUANTILES})] = np.nan
    shown.loc[~(large & judged), _columns(table, _AT_SITES)] = np.nan
    for measure in table.columns.intersection(_BEYOND_CUTOFF):
        if table[measure].notna().any():
            columns = [name for name in table if name.startswith(measure)]
            shown.loc[~table.index.isin(people.find_safe_strata(measure)), columns] = np.nan
    shown["cause"] = ""

    # The largest of the small sites tells whether a policy wants a check that can no longer be made.
    counts = dict.fromkeys(("subjects", "judged_subjects"), "sum") | {"groups": "max", "judged_groups": "max"}
    small = shown[~large].groupby(level=["explainer", "by"], sort=False)
    pooled = small.agg(dict.fromkeys(shown.columns, "first") | counts)
    # `agg` leaves a block for each column, and pandas warns at a hundred. A copy joins them.
    pooled = pooled.copy().assign(level=TOO_SMALL)
    pooled = pooled.set_index("level", append=True)
    return _in_order(pd.concat([shown[large], pooled]) if len(pooled) else shown, table)


def jackknife(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """A row without one group is that person's figure. An unpaired test needs only their spread.

    The same goes for the rows of each fold, if one is small: all folds then get the same spread.
    """
    small_fold = people.counts(people.cohort.design["fold"]).min() < FEWEST_PEOPLE
    values = table["value"].copy()
    for (*_, part), rows in table.groupby(list(table.columns.drop(["fold", "value"])), sort=False):
        if part.endswith("group") or small_fold:
            mean, deviation = rows["value"].mean(), rows["value"].std(ddof=0)
            for _, own in rows.groupby("fold"):
                values[own.index] = stand_ins(len(own), mean, deviation)
    return table.assign(value=values)


def accuracy(table: pd.DataFrame, people: People) -> pd.DataFrame:
    table, decimals = table.copy(), decimals_for((table["high"] - table["low"]) / 2)
    if people.held_out_rows < FEWEST_PEOPLE:
        table[["value", "tested_value", "low", "high", "p_value"]] = np.nan
    for column in ("value", "tested_value"):
        table[column] = rounded(table[column].to_numpy(), decimals)
    # An end that is clear of zero stays so, since the verdict turns on that.
    low, high = (table[end].to_numpy() for end in ("low", "high"))
    table["low"] = rounded(low, np.maximum(decimals, np.where(low > 0, _first_digit(low), decimals)), "down")
    table["high"] = rounded(
        high, np.maximum(decimals, np.where(high < 0, _first_digit(high), decimals)), "up"
    )
    table["p_value"] = rounded(table["p_value"].to_numpy(), _first_digit(table["p_value"]), "up")
    return table


def accuracy_beside_subjects(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Of few people, only the skill that the verdict needs, and what qualifies it."""
    needed = table[table.index.isin([SKILL.name, MISCALIBRATION])]
    return accuracy(table if _many_held_out(people) else needed, people)


def accuracy_null(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """A bell curve with each metric's mean and spread. Each true row is an equation in the targets."""
    decimals = decimals_for(table.std())
    mean, deviation = (rounded(figure.to_numpy(), decimals) for figure in (table.mean(), table.std()))
    bell = scipy.special.ndtri((np.arange(len(table)) + 0.5) / len(table))
    return pd.DataFrame(mean + np.outer(bell, deviation), table.index, table.columns)


def accuracy_by_site(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """The skill at each site that is large enough, and leaves a rest that is."""
    return _skill(table.loc[table.index.isin(list(safe_parts(people.held_out_at(table["rows"]).to_dict())))])


def accuracy_by_site_beside_subjects(table: pd.DataFrame, people: People) -> pd.DataFrame:
    table = accuracy_by_site(table, people)
    return table[people.held_out_at(table["rows"]) >= _fewest_beside_predictions(people)]


def permutation_importance(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Each row is a difference of held-out errors."""
    table = table.copy()
    for columns in (["difference", "low", "high"], ["ratio", "ratio_low", "ratio_high"]):
        figures = table[columns].to_numpy()
        table[columns] = rounded(figures, decimals_for(figures[:, 2] - figures[:, 1])[:, None])
    return table


def permutation_importance_beside_subjects(table: pd.DataFrame, people: People) -> pd.DataFrame | None:
    rows = people.held_out // _PEOPLE_PER_EQUATION
    return permutation_importance(table.head(rows), people) if _many_held_out(people) else None


def associations(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Each covariate's strongest rows, over all explainers, and far fewer than it has subjects.

    For a reader who has the model and the inputs, each r is a linear equation in the covariate's values.
    """
    table = table[table.index.get_level_values("covariate").isin(people.covariates.columns)]
    places = table["r"].abs().groupby(level="covariate").rank(method="first", ascending=False)
    kept = table[places.fillna(0) <= table["subjects"] // _PEOPLE_PER_EQUATION]
    return kept.round({"r": 2, "r_within_site": 2, "p_value": 3, "q_value": 3})


def large_classes(table: pd.DataFrame, people: People) -> pd.DataFrame:
    design = people.cohort.design
    sizes = people.counts(design["class"].map(str)).to_dict() if "class" in design else {}
    return table[table.index.isin([ALL, *safe_parts(sizes)], level="class")]


def clusters(table: pd.DataFrame, people: People) -> pd.DataFrame:
    large = table.index.isin(_large_clusters(people))
    return table.drop(columns="medoid").assign(
        jaccard=table["jaccard"].where(large), leading_features=table["leading_features"].where(large, "")
    )


def redact_cluster_selection(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """`jaccard` is a minimum over clusters, whose sizes are known only for the best partition."""
    is_best_partition = table.index == people.clusters.max() + 1
    return table.assign(jaccard=table["jaccard"].where(is_best_partition & _are_all_clusters_large(people)))


def redact_cluster_notes(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """A note may quote the minimum `jaccard`."""
    if _are_all_clusters_large(people):
        return table
    return table.assign(note=table["note"].str.replace(r"\(Jaccard [\d.]+,", "(Jaccard", regex=True))


def cluster_features(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Without the overall mean, from which a small cluster's would follow."""
    return table[table.index.isin(_large_clusters(people), level="cluster")].assign(overall=np.nan)


def cluster_covariates(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """Rounded means, for one explainer alone: another's clusters may differ from these by one person."""
    safe = [
        (cluster, name)
        for name, known in people.covariates.notna().items()
        for cluster in safe_parts(people.counts(np.where(known, people.clusters, np.nan)).to_dict())
    ]
    # An older shared audit has rounded them by other rules, and lost the deviation.
    if not people.shipping or "deviation" not in table:
        return table.iloc[:0]
    table = table.loc[np.array([key in safe for key in table.index], dtype=bool)]
    means = table[["mean", "overall"]]
    decimals = decimals_for(table["deviation"] / 1.5)[:, None]
    return pd.DataFrame(rounded(means.to_numpy(), decimals), means.index, means.columns)


def _first_digit(values: Any) -> Any:
    return decimals_for(2 * np.abs(values))


def _large_clusters(people: People) -> list[int]:
    counts = people.counts(people.clusters)
    return list(counts.index[counts >= FEWEST_PEOPLE])


def _are_all_clusters_large(people: People) -> bool:
    return set(range(people.clusters.max() + 1)) <= set(_large_clusters(people))


def _fewest_beside_predictions(people: People) -> int:
    return _FEWEST_WITH_CLASSES if people.record.classes else FEWEST_PEOPLE


def _many_held_out(people: People) -> bool:
    return people.held_out >= _fewest_beside_predictions(people)


def _skill(table: pd.DataFrame) -> pd.DataFrame:
    _, low, high = SKILL.columns
    return _rounded(
        table[["rows", *SKILL.columns]], [SKILL.name], decimals_for((table[high] - table[low]) / 2)
    )


def _columns(table: pd.DataFrame, measures: Iterable[str]) -> list[str]:
    return [name + end for name in measures for end in ("", "_low", "_high") if name + end in table]


def _rounded(table: pd.DataFrame, measures: Iterable[str], decimals: Any) -> pd.DataFrame:
    """Intervals only widen, so that rounding decides no check."""
    table = table.copy()
    for column in _columns(table, measures):
        way: Any = {"low": "down", "high": "up"}.get(column.rpartition("_")[2], "nearest")
        table[column] = rounded(table[column].to_numpy(), decimals, way)
    return table


def _in_order(strata: pd.DataFrame, original: pd.DataFrame) -> pd.DataFrame:
    """With each explainer's and column's rows together again."""
    places = original.index.droplevel("level").unique().get_indexer(strata.index.droplevel("level"))
    return strata.iloc[np.argsort(places, kind="stable")]


def periods(table: pd.DataFrame, people: People) -> pd.DataFrame:
    """A period starts and ends at the time of a single row."""
    return table.drop(columns=["start", "end"], errors="ignore")

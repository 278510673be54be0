"""From each explainer's attributions to the tables that a verdict rests on."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stability_audit.data.feature_sets import compute_hidden_share
from stability_audit.stats.bootstrap import Grouping
from stability_audit.stats.comparison import Jackknife, compare_explainers
from stability_audit.stats.consistency import top_k
from stability_audit.stats.correlation import subject_blocks
from stability_audit.stats.evidence import Cohort, Drops, Evidence, Tables
from stability_audit.stats.measures import main_measure
from stability_audit.stats.reasons.figures import ReasonFigures, Shown
from stability_audit.stats.scores import Scores
from stability_audit.stats.strata import strata
from stability_audit.stats.summary import convergence_table, pair_table, subject_table, summarise


def assess(
    evidence: Mapping[str, Evidence],
    cohort: Cohort,
    drops: Drops | None,
    seed: int,
    shown: Shown | None = None,
) -> Tables:
    """The tables "summary", "subjects", "strata", "comparisons", "convergence", "pairs" and "jackknife".

    Each has the same columns whatever the evidence, with NaN for what could not be measured. With pairs of
    halves there are also the tables on reasons.
    """
    folds = Grouping.of(cohort.design).folds
    scores = {name: Scores.of(own, folds, drops, cohort.summing) for name, own in evidence.items()}
    return tables_of(evidence, scores, cohort, seed, shown)


def tables_of(
    evidence: Mapping[str, Evidence],
    scores: Mapping[str, Scores],
    cohort: Cohort,
    seed: int,
    shown: Shown | None = None,
) -> Tables:
    grouping, each = Grouping.of(cohort.design), {}
    for name, own in scores.items():
        reasons = ReasonFigures(evidence[name], own, cohort, shown, seed) if "apart" in own.values else None
        each[name] = _tables(own, reasons, cohort, grouping, seed) | (reasons.tables() if reasons else {})
        each[name]["summary"] = _add_hidden_share(each[name]["summary"], evidence[name], cohort, shown)
    tables = {
        kind: pd.concat({name: own[kind] for name, own in each.items() if kind in own}, names=["explainer"])
        for kind in next(iter(each.values()))
    }
    for kind in tables.keys() & {"summary", "reason_codes", "reason_swaps", "reason_calibration"}:
        tables[kind] = tables[kind].droplevel(1)
    tables["jackknife"] = tables["jackknife"].droplevel(-1).reset_index()
    return tables | {"comparisons": compare_explainers(scores, grouping)}


def summaries_alone(
    evidence: Evidence, cohort: Cohort, drops: Drops, seed: int, shown: Shown | None, *, with_reasons: bool
) -> Tables:
    """One explainer's "summary" and "strata", which are all that the checks on it rest on."""
    grouping = Grouping.of(cohort.design)
    scores = Scores.of(evidence, grouping.folds, drops, cohort.summing)
    reasons = ReasonFigures(evidence, scores, cohort, shown, seed) if with_reasons else None
    tables = _summaries(scores, reasons, cohort, grouping, seed)
    return tables | {"summary": _add_hidden_share(tables["summary"], evidence, cohort, shown)}


def _add_hidden_share(
    summary: pd.DataFrame, evidence: Evidence, cohort: Cohort, shown: Shown | None
) -> pd.DataFrame:
    """Measure the coarsest grouping that people see. Each `summed` set is, or lies within, a reason code."""
    coder = cohort.summing if shown is None else shown.coder
    if coder is None or coder.membership is None:
        return summary
    refits = evidence.refits
    importance = np.sum(
        [np.abs(refits[block]).sum(axis=(0, 1), dtype=float) for block in subject_blocks(refits)], axis=0
    )
    hidden_share = compute_hidden_share(importance, coder.membership)
    return summary.assign(hidden_share=hidden_share, summed=cohort.summing is not None)


def _summaries(
    scores: Scores, reasons: ReasonFigures | None, cohort: Cohort, grouping: Grouping, seed: int
) -> Tables:
    cuts = list(strata(cohort))
    summaries = pd.DataFrame(
        summarise(scores[rows], grouping[rows], cohort.seed_varied, seed)
        | (reasons.summary(rows) if reasons else {})
        for rows in [np.arange(len(cohort.subjects)), *(members for *_, members in cuts)]
    ).assign(top_k=top_k(len(cohort.judged)), rows=cohort.rows or 0)
    names = pd.DataFrame([cut[:2] for cut in cuts], columns=["by", "level"], dtype=str)
    return {"summary": summaries[:1], "strata": summaries[1:].set_axis(pd.MultiIndex.from_frame(names))}


def _tables(
    scores: Scores, reasons: ReasonFigures | None, cohort: Cohort, grouping: Grouping, seed: int
) -> Tables:
    pairs = pair_table(scores, grouping)
    pairs["fold"] = cohort.design["fold"].drop_duplicates().to_numpy()[pairs["fold"]]
    measures = (main_measure(with_pairs=each).name for each in ("apart" in scores.values, False))
    jackknives = {measure: Jackknife.of(scores, grouping, measure).to_table() for measure in measures}
    return {
        **_summaries(scores, reasons, cohort, grouping, seed),
        "subjects": _subjects(scores, cohort).assign(**reasons.subjects() if reasons else {}),
        "convergence": convergence_table(scores),
        "pairs": pairs.set_index(["fold", "pair"]),
        "jackknife": pd.concat(jackknives, names=["measure"]),
    }


def _subjects(scores: Scores, cohort: Cohort) -> pd.DataFrame:
    table = subject_table(scores, cohort.seed_varied)
    # A subject without a top reason has position -1, the empty name.
    table["top_reason"] = np.array([*map(str, cohort.judged), ""])[scores.top_feature]
    table["reason_list_length"] = np.nan  # `ReasonFigures` fills it in, if there are pairs
    if "site" in cohort.design:
        table.insert(0, "site", [str(site) for site in cohort.design["site"]])
    table.insert(0, "fold", cohort.design["fold"].to_numpy())
    return table.set_axis(cohort.subjects.to_flat_index().rename("subject"))

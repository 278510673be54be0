"""Everything that describes an audit's attributions without judging them."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from stability_audit.data.feature_sets import compute_hidden_share
from stability_audit.stats.agreement import agreement_table
from stability_audit.stats.associations import association_table
from stability_audit.stats.claims import claim_tables
from stability_audit.stats.covariates import covariates
from stability_audit.stats.evidence import Cohort, Evidence, Tables
from stability_audit.stats.feature_sets import (
    MOST_ROWS,
    Correlations,
    FeatureSet,
    build_partition,
    candidate_sets,
    feature_correlations,
    set_table,
)
from stability_audit.stats.features import feature_table
from stability_audit.stats.permutation import codes
from stability_audit.stats.replicability import summed_stability
from stability_audit.stats.similarity import refit_means


def describe(
    evidence: Mapping[str, Evidence], cohort: Cohort, feature_sets: Mapping[str, Sequence[int]], seed: int
) -> Tables:
    """The tables on features and their sets, those to claim, agreement, and associations."""
    sampling, agreeing = np.random.default_rng(seed).spawn(2)
    features = cohort.features.rename("feature")
    refits = {name: found.refits for name, found in evidence.items()}
    folds, numbers = codes(cohort.design["fold"]), covariates(cohort)
    per_feature, associations = {}, {}
    for name, values in refits.items():
        per_feature[name] = feature_table(values, folds).set_axis(features)
        associations[name] = association_table(values, refit_means(values), numbers, cohort.design, features)
    # Without the inputs, attributions that rise and fall together stand in for correlated features.
    sample = refit_means(next(iter(refits.values()))) if cohort.sample is None else cohort.sample
    correlations = feature_correlations(sample, cohort.categorical, sampling)
    candidates = candidate_sets(correlations, cohort.features, feature_sets)
    return {
        "features": pd.concat(per_feature, names=["explainer"]),
        **_set_tables(evidence, cohort, candidates, correlations, per_feature),
        **claim_tables(evidence, cohort, candidates, correlations, min(len(sample), MOST_ROWS)),
        "agreement": agreement_table(refits, agreeing),
        "associations": pd.concat(associations, names=["explainer"]),
    }


def _set_tables(
    evidence: Mapping[str, Evidence],
    cohort: Cohort,
    candidates: list[FeatureSet],
    correlations: Correlations,
    feature_tables: Tables,
) -> Tables:
    tables, summed = {}, {}
    shown: dict[FeatureSet, None] = {}
    for name, found in evidence.items():
        table = set_table(found.refits, candidates, correlations)
        kept = table["trades_credit"] | (table.index.get_level_values("source") == "user")
        tables[name] = table.loc[kept].sort_values("importance", ascending=False, kind="stable")
        for source in ("user", "found"):
            sets = [each for each in compress(candidates, kept) if each.source == source]
            shown |= dict.fromkeys(sets)
            if sets:
                membership = build_partition(sets, len(cohort.features))
                importance = feature_tables[name]["importance"].to_numpy()
                summed[name, source] = {
                    "sets": len(sets),
                    **summed_stability(found, membership),
                    "hidden_share": compute_hidden_share(importance, membership),
                }

    members = [(each.source, each.name, cohort.features[i]) for each in shown for i in each.members]
    return {
        "feature_sets": pd.concat(tables, names=["explainer"]),
        "feature_set_members": pd.DataFrame(members, columns=["source", "set", "feature"]).set_index(
            ["source", "set"]
        ),
        "summed_stability": pd.DataFrame(
            list(summed.values()),
            index=pd.MultiIndex.from_tuples(list(summed), names=["explainer", "source"]),
            columns=["sets", "intra_consistency", "replicability", "hidden_share"],
        ),
    }

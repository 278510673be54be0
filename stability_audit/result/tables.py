"""Every table of an audit, and what each form keeps of it. One that is not declared here stays local."""

from dataclasses import dataclass

import pandas as pd

from stability_audit.privacy import Form
from stability_audit.result import rules
from stability_audit.result.people import People
from stability_audit.result.rules import Rule
from stability_audit.stats.evidence import Tables


@dataclass(frozen=True)
class TableSpec:
    # The rule for the form with subjects, and that for the shareable form. Without one, it is left out.
    subjects: Rule | None = None
    shareable: Rule | None = None
    # Whether it is meant for people, and so is exported as CSV.
    readable: bool = True


# It holds, or rests on, the inputs or targets of single rows.
_LOCAL = TableSpec()
# It tells of single subjects, by their ids and attributions alone.
_PERSONAL = TableSpec(rules.whole)
# Each figure is over all subjects or over the model, and none rests on held-out targets.
_AGGREGATE = TableSpec(rules.whole, rules.whole)
# It names values of features.
_ON_GRID = TableSpec(rules.on_common_values, rules.on_common_values)

TABLES = {
    "summary": TableSpec(rules.whole, rules.summary),
    "subjects": TableSpec(rules.subjects_without_fitted),
    "strata": TableSpec(rules.strata_beside_subjects, rules.strata),
    "convergence": _AGGREGATE,
    "pairs": _PERSONAL,
    "comparisons": _AGGREGATE,
    "jackknife": TableSpec(rules.whole, rules.jackknife, readable=False),
    "features": _AGGREGATE,
    "feature_sets": _AGGREGATE,
    "feature_set_members": _AGGREGATE,
    "summed_stability": _AGGREGATE,
    "stable_features": TableSpec(rules.whole, rules.large_classes, readable=False),
    "stable_sets": TableSpec(rules.whole, rules.large_classes, readable=False),
    "stable_set_members": TableSpec(rules.whole, rules.whole, readable=False),
    "agreement": _AGGREGATE,
    "associations": TableSpec(rules.no_rows, rules.associations),
    "accuracy": TableSpec(rules.accuracy_beside_subjects, rules.accuracy),
    "accuracy_null": TableSpec(rules.accuracy_null, rules.accuracy_null),
    "accuracy_by_site": TableSpec(rules.accuracy_by_site_beside_subjects, rules.accuracy_by_site),
    "cost": TableSpec(rules.whole, rules.whole, readable=False),
    "reason_codes": _PERSONAL,
    "reason_ranks": TableSpec(rules.whole, rules.reason_ranks),
    "reason_lists": TableSpec(rules.whole, rules.redact_reason_lists),
    "reason_swaps": TableSpec(rules.whole, rules.reasons),
    "reason_calibration": TableSpec(rules.whole, readable=False),
    "periods": TableSpec(rules.periods, rules.periods),
    "background_sizes": _AGGREGATE,
    "input_noise": _LOCAL,
    "leaks": _AGGREGATE,
    "dependence": TableSpec(rules.whole, rules.whole, readable=False),
    "base_values": _PERSONAL,
    "base_errors": TableSpec(rules.whole, readable=False),
    "background_ids": _PERSONAL,
    # Of each explainer's clusters.
    "clusters": TableSpec(rules.whole, rules.clusters),
    "cluster_selection": TableSpec(rules.whole, rules.redact_cluster_selection),
    "cluster_labels": _PERSONAL,
    "cluster_features": TableSpec(rules.whole, rules.cluster_features),
    "cluster_covariates": TableSpec(rules.no_rows, rules.cluster_covariates),
    "cluster_notes": TableSpec(rules.whole, rules.redact_cluster_notes),
    # Of the effects.
    "about": _AGGREGATE,
    "partial_dependence": _ON_GRID,
    "partial_dependence_2d": _ON_GRID,
    "unrealistic": _AGGREGATE,
    "ale": _ON_GRID,
    "ale_2d": TableSpec(rules.on_common_values),  # a cell may hold one row
    "m_plot": _LOCAL,  # a point may be the output for one row that the model trained on
    "ice": _LOCAL,
    "permutation_importance": TableSpec(
        rules.permutation_importance_beside_subjects, rules.permutation_importance
    ),
    "tree_importance": _AGGREGATE,
    "coefficients": _ON_GRID,
    "pair_interactions": _AGGREGATE,
    "feature_interactions": _AGGREGATE,
    "decomposition": _AGGREGATE,
    "surrogate": _AGGREGATE,
    "surrogate_features": _AGGREGATE,
    "surrogate_rules": _LOCAL,  # so may a leaf
    "surrogate_terms": _ON_GRID,
}


def spec_of(name: str) -> TableSpec:
    return TABLES.get(name, _LOCAL)


def shared(tables: Tables, form: Form, people: People) -> Tables:
    by_name = {name: getattr(spec_of(name), form) for name in tables}
    kept = {name: rule(tables[name], people) for name, rule in by_name.items() if rule}
    return {name: _without_traces(table) for name, table in kept.items() if table is not None}


def _without_traces(table: pd.DataFrame) -> pd.DataFrame:
    """Indexes and categories remember the names of rows that are gone, and Parquet would keep them."""
    index = table.index
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
    elif isinstance(index, pd.CategoricalIndex):
        index = index.remove_unused_categories()
    table = table.copy().set_axis(index)
    for name in table.select_dtypes("category"):
        table[name] = table[name].cat.remove_unused_categories()
    return table

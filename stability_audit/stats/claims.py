"""An audit's selection tables: for features and for correlated sets, over all subjects and in each class."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stability_audit.stats.evidence import Cohort, Evidence, Tables
from stability_audit.stats.permutation import codes
from stability_audit.stats.selection import Entries, selection_table

if TYPE_CHECKING:
    from stability_audit.stats.feature_sets import Correlations, FeatureSet

# The class of the rows that are about all subjects.
ALL = "(all)"


def claim_tables(
    evidence: Mapping[str, Evidence],
    cohort: Cohort,
    sets: Sequence[FeatureSet],
    correlations: Correlations,
    rows: int,
) -> Tables:
    """With halves, the table "stable_features"; with sets too, "stable_sets" and "stable_set_members".

    The correlations between features were taken on this many rows.
    """
    if any(own.pairs is None for own in evidence.values()):
        return {}
    features = Entries.of(cohort.features.rename("feature"), correlations, rows)
    tables = {"stable_features": _by_class(evidence, cohort, features)}
    if sets and len(members := _covering(sets, cohort.features)) > 1:
        tables["stable_sets"] = _by_class(evidence, cohort, features.summed(members))
        listed = [(name, cohort.features[position]) for name, own in members.items() for position in own]
        tables["stable_set_members"] = pd.DataFrame(listed, columns=["set", "feature"]).set_index("set")
    return tables


def _by_class(evidence: Mapping[str, Evidence], cohort: Cohort, entries: Entries) -> pd.DataFrame:
    folds, subjects = codes(cohort.design["fold"]), {ALL: np.arange(len(cohort.subjects))}
    if "class" in cohort.design:
        classes = np.array([str(label) for label in cohort.design["class"]])
        subjects |= {str(label): np.flatnonzero(classes == label) for label in np.unique(classes)}
    each = {
        (name, label): selection_table(own, entries, folds, members)
        for name, own in evidence.items()
        for label, members in subjects.items()
    }
    return pd.concat(each, names=["explainer", "class"])


def _covering(sets: Sequence[FeatureSet], features: pd.Index) -> dict[str, tuple[int, ...]]:
    """The user's sets, the found ones that share no feature with those, and each other feature alone."""
    named = {position for each in sets if each.source == "user" for position in each.members}
    kept = [
        (each.name, each.members) for each in sets if each.source == "user" or named.isdisjoint(each.members)
    ]
    taken = {position for _, members in kept for position in members}
    alone = [(str(name), (position,)) for position, name in enumerate(features) if position not in taken]
    covering: dict[str, tuple[int, ...]] = {}
    for name, members in kept + alone:
        covering[f"{name} (feature)" if name in covering else name] = members
    return covering

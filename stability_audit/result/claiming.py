"""The features that an audit lets one claim, at any bound, from its saved tables."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stability_audit.errors import InputError, require_positive, unknown_name
from stability_audit.stats.claims import ALL
from stability_audit.stats.evidence import Tables
from stability_audit.stats.measures import SKILL
from stability_audit.stats.selection import selected

if TYPE_CHECKING:
    from stability_audit.result.audit_result import AuditResult

_LEVEL = 0.05


def stable_features(
    result: AuditResult, explainer: str | None, expected_false: float, of_class: Any, *, sets: bool
) -> pd.DataFrame:
    require_positive("expected_false", expected_false)
    if reason := obstacle(result):
        raise InputError(reason)
    name, tables = result.explainer(explainer), result.tables
    if "stable_features" not in tables:
        tables = _made_now(result)
    summed = sets and "stable_sets" in tables
    table = tables["stable_sets" if summed else "stable_features"].xs(name, level="explainer")
    known = classes_of(table)
    if of_class is not None and not known:
        raise InputError("of_class needs an audit of three or more classes. Leave it out.")
    if of_class is not None and str(of_class) not in known:
        raise unknown_name("class among those that subjects were explained for", of_class, known)
    table = table.xs(ALL if of_class is None else str(of_class), level="class")
    if like_chance(result):
        table = table.assign(bound=np.inf, bound_with_proxies=np.inf)
    table = selected(table, expected_false)
    if summed:
        return table.assign(features=tables["stable_set_members"]["feature"].groupby("set").agg(list))
    return table.assign(features=[[name] for name in table.index]).rename_axis("set") if sets else table


def like_chance(result: AuditResult) -> bool:
    """A model that predicts no better than permuted targets has nothing to claim."""
    return "accuracy" in result.tables and bool(result.accuracy["p_value"].get(SKILL.name, 0) > _LEVEL)


def classes_of(table: pd.DataFrame) -> list[str]:
    """The classes that a selection table has rows of their own for."""
    return [label for label in table.index.unique("class") if label != ALL]


def obstacle(result: AuditResult) -> str | None:
    """Why this audit cannot tell which features to claim, and the remedy."""
    if result.record.settings.get("hold_seed"):
        return (
            "With the training seed held, what a random start gives every fit would pass for a finding. To "
            "select features, audit without hold_seed (--hold-seed)."
        )
    if "stable_features" in result.tables or any(own.pairs is not None for own in result.evidence.values()):
        return None
    if result.record.settings.get("pairs") == 0:
        return "Selecting features takes refits on disjoint halves. Name those with pairs=."
    return "This copy holds no selection of features. Open the audit's local folder."


def _made_now(result: AuditResult) -> Tables:
    """An audit that was saved without the tables still has the halves."""
    from stability_audit.stats.description import describe

    members = result.tables["feature_set_members"].query("source == 'user'")["feature"]
    named = {name: result.features.get_indexer(own).tolist() for name, own in members.groupby("set")}
    return describe(result.evidence, result.cohort, named, result.record.seed)

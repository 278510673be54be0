"""The tables of a paper, with their captions."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from stability_audit.formats import NONE, alike, fixed, p_value, percent, with_range
from stability_audit.report import wording
from stability_audit.report.paper.markup import Table
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.claiming import classes_of, obstacle
from stability_audit.stats.measures import RANKINGS, SKILL
from stability_audit.stats.replicability import CAUSES

ROUNDED = "The figures on accuracy are rounded to protect the subjects, and p upward."
_RANGES = "Ranges are 95% intervals."
_LEAST_BOUND = 0.001


def tables(result: AuditResult, explainer: str, expected_false: float) -> dict[str, Table]:
    """By file name. A table without rows is left out."""
    found = {"stability": _stability(result)}
    if "accuracy" in result.tables:
        found["accuracy"] = _accuracy(result)
    if len(result.tables["strata"]):
        found["strata"] = _strata(result, explainer)
    if not obstacle(result):
        found |= _claims(result, explainer, expected_false)
    return {name: table for name, table in found.items() if len(table.cells)}


def as_known(result: AuditResult, form: Callable[[float], str]) -> Callable[[float], str]:
    """A shared audit has rounded its accuracy, and trailing zeros would pass for measured digits."""
    return form if result.form == "local" else lambda value: f"{value:g}" if pd.notna(value) else NONE


def _stability(result: AuditResult) -> Table:
    summary = result.summary
    columns = {measure.label: _ranged(summary, name) for name, measure in RANKINGS.items()}
    columns["Top reason survives"] = _ranged(summary, "top_reason_survival", percent)
    if result.record.settings.get("reason_codes"):
        columns["Weakest reason survives"] = _ranged(summary, "reason_survival", percent)
    for cause in CAUSES:
        columns[f"Share of instability: {cause}"] = summary[f"{cause}_share"].map(percent)
    cells = pd.DataFrame(columns).assign(Verdict=summary["status"]).T
    cells = cells[(cells != NONE).any(axis=1)].rename_axis("Measure").reset_index(allow_duplicates=True)
    return Table(f"Stability of the explanations of {result.record.subjects:,} subjects. {_RANGES}", cells)


def _accuracy(result: AuditResult) -> Table:
    table = result.accuracy.dropna(subset="value")
    cells = {
        "Metric": table.index.map(wording.metric),
        "Value": [
            with_range(row.value, row.low, row.high, as_known(result, alike(row.value)))
            for row in table.itertuples()
        ],
        "p": table["p_value"].map(as_known(result, p_value)).to_numpy(),
    }
    caption = f"Accuracy on held-out rows, with p from a permutation test. {_RANGES}"
    caption += f" {ROUNDED}" * (result.form != "local")
    return Table(caption, pd.DataFrame(cells))


def _strata(result: AuditResult, explainer: str) -> Table:
    table = result.tables["strata"].xs(explainer, level="explainer")
    cells = pd.DataFrame(
        {
            "Stratum": [f"{column}: {level}" for column, level in table.index],
            "Subjects": table["subjects"].map("{:,.0f}".format),
            **{measure.label: _ranged(table, name) for name, measure in RANKINGS.items()},
        }
    )
    if len(sites := result.tables.get("accuracy_by_site", ())):
        skills = _ranged(pd.DataFrame(sites), SKILL.name, as_known(result, fixed))
        skills = skills.rename(index=lambda site: f"site: {site}")
        cells["Skill"] = cells["Stratum"].map(skills).fillna(NONE)
    return Table(f"Stability of {explainer} in each stratum. {_RANGES}", cells)


def _claims(result: AuditResult, explainer: str, expected_false: float) -> Iterator[tuple[str, Table]]:
    meaning = (
        f"The expected number of false ones in a list is at most about {expected_false:g}. Importance is "
        f"the mean absolute attribution by {explainer}. Bound is the least such number that selects the row."
    )
    features = result.stable_features(explainer, expected_false)
    yield "stable_features", Table(f"The selected features. {meaning}", _selected(features, "Feature"))
    sets = result.stable_features(explainer, expected_false, sets=True)
    if (sets["features"].map(len)[sets["selected"]] > 1).any():
        sets.index = [_spelled_out(name, members) for name, members in sets["features"].items()]
        yield "stable_sets", Table(f"The selected sets, each summed. {meaning}", _selected(sets, "Set"))
    each = (
        {
            label: _selected(result.stable_features(explainer, expected_false, of_class=label), "Feature")
            for label in classes_of(result.tables["stable_features"])
        }
        if "stable_features" in result.tables
        else {}
    )
    if each:
        cells = pd.concat(each, names=["Class"]).reset_index("Class")
        yield "stable_by_class", Table(f"The selected features of each class. {meaning}", cells, names=2)


def _selected(table: pd.DataFrame, heading: str) -> pd.DataFrame:
    table = table.query("selected")
    cells = {
        heading: [str(name) for name in table.index],
        "Importance": list(map(alike(table["importance"].max()), table["importance"])),
        "Bound": [f"<{_LEAST_BOUND}" if each < _LEAST_BOUND else f"{each:.2g}" for each in table["bound"]],
    }
    return pd.DataFrame(cells)


def _spelled_out(name: str, members: list[Any]) -> str:
    """A set that was found is named after its first members, and needs no name beside them."""
    listed = ", ".join(map(str, members))
    return listed if str(name).startswith(str(members[0])) else f"{name}: {listed}"


def _ranged(table: pd.DataFrame, measure: str, form: Callable[[float], str] = fixed) -> pd.Series:
    figures = table.reindex(columns=[measure, f"{measure}_low", f"{measure}_high"])
    return pd.Series(
        [with_range(value, low, high, form) for value, low, high in figures.to_numpy(float)],
        table.index,
        dtype=object,
    )

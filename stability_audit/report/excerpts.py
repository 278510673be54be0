"""The parts of an audit's tables that fit on a page, and sentences on what does not."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from stability_audit.formats import duration
from stability_audit.plots.labels import label
from stability_audit.plots.sampling import MOST_SUBJECTS
from stability_audit.report.wording import cluster_names, rows
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.claiming import classes_of, like_chance, obstacle

_MOST_ROWS, _MOST_LEVELS = 15, 60


@dataclass(frozen=True)
class Excerpt:
    """Rows for a template, and how many there were."""

    rows: list[dict[str, Any]]
    total: int

    @classmethod
    def of(cls, table: pd.DataFrame, most: int = _MOST_ROWS) -> Excerpt:
        return cls(rows(table.head(most)), len(table))

    def __bool__(self) -> bool:
        return bool(self.rows)

    def scale(self, column: str) -> tuple[float, float]:
        """The ends of a track that holds zero, the column and its ranges."""
        table = pd.DataFrame(self.rows)
        ends = table.filter(
            [f"{column}_low", f"{column}_high"] if f"{column}_low" in table else ["low", "high"]
        )
        figures = ends.assign(value=table[column], zero=0)
        return figures.min(axis=None), figures.max(axis=None)


class Excerpts:
    """Tables by explainer are those of the one that will ship."""

    def __init__(self, result: AuditResult) -> None:
        self._result = result
        self.sampled = len(result.cohort.subjects) > MOST_SUBJECTS
        self.most_subjects = MOST_SUBJECTS

    def features(self) -> Excerpt:
        return Excerpt.of(self._own("features").sort_values("importance", ascending=False, kind="stable"))

    def claims(self) -> dict[str, Any] | None:
        """What is selected with one false expected: features, sets of several, and each class's features."""
        result = self._result
        if "stable_features" not in result.tables or obstacle(result):
            return None
        features, sets = result.stable_features(), result.stable_features(sets=True).query("selected")
        sets = sets.assign(size=sets.pop("features").map(len)).query("size > 1")
        classes = classes_of(result.tables["stable_features"])[:_MOST_ROWS]
        each = {label: result.stable_features(of_class=label).query("selected") for label in classes}
        return {
            "like_chance": like_chance(result),
            "features": Excerpt.of(features.query("selected"), _MOST_LEVELS),
            "proxies": Excerpt.of(features.query("proxy_of != ''"), 5),
            "sets": Excerpt.of(sets),
            "classes": {label: Excerpt.of(table) for label, table in each.items()},
        }

    def feature_sets(self) -> Excerpt:
        return Excerpt.of(self._own("feature_sets"))

    def reasons(self, name: str) -> Excerpt:
        table = self._result.tables.get(name, pd.DataFrame({"explainer": []})).reset_index()
        return Excerpt.of(table[table["explainer"] == self._result.explainer()], _MOST_LEVELS)

    def list_codes(self) -> Excerpt:
        """Return the reason codes that sum features or have a description."""
        rule = self._result.record.settings.get("reason_codes") or {}
        members, descriptions = rule.get("codes") or {}, rule.get("descriptions") or {}
        code_rows = [
            {"code": code, "features": members.get(code, [code]), "description": descriptions.get(code)}
            for code in members | descriptions
        ]
        return Excerpt(code_rows[:_MOST_LEVELS], len(code_rows))

    def summed_stability(self) -> Excerpt:
        return Excerpt.of(self._own("summed_stability"))

    def associations(self) -> Excerpt:
        table = self._own("associations")
        found = table[table["significant"].astype(bool)]
        return Excerpt.of(found.sort_values("r", key=abs, ascending=False, kind="stable"), 8)

    def strata(self) -> dict[str, Excerpt]:
        """For each column, a row per level with the explainers' rows in `each`. The weakest levels stay."""
        excerpts = {}
        for column in self._result.tables["strata"].index.unique("by"):
            table = self._result.by(column)
            own = table.loc[self._result.explainer(), "intra_consistency"]
            kept = own.index[own.rank(method="first", na_option="bottom") <= _MOST_LEVELS]
            each = pd.Series(rows(table), table.index).groupby("level").agg(list)
            excerpts[column] = Excerpt([{"level": level, "each": each[level]} for level in kept], len(own))
        return excerpts

    def accuracy_by_site(self) -> Excerpt:
        table = self._result.tables.get("accuracy_by_site", pd.DataFrame())
        return Excerpt.of(table.sort_values("skill") if len(table) > _MOST_LEVELS else table, _MOST_LEVELS)

    def clusters(self) -> list[dict[str, Any]]:
        """The best partition's rows, each with its leading features and the covariates' means."""
        best = self._result.clusters().best
        described = rows(best.description.assign(name=cluster_names(self._result, self._result.explainer())))
        for key, table, most in (("features", best.features, 3), ("covariates", best.covariates.dropna(), 6)):
            every = rows(table)
            for cluster in described:
                cluster[key] = [row for row in every if row["cluster"] == cluster["cluster"]][:most]
        return described

    def effect(self, name: str, column: str) -> Excerpt:
        """The rows of an effect's table that come first in `column`, each with a `name`."""
        table = self._result.effect_tables.get(name, pd.DataFrame({column: []}))
        table = table[table[column].abs() > 0]
        order = abs if name == "coefficients" else None
        excerpt = Excerpt.of(table.sort_values(column, key=order, ascending=False, kind="stable"), 10)
        for row in excerpt.rows:
            row["name"] = _name(row)
        return excerpt

    def provenance(self) -> dict[str, dict[str, Any]]:
        """All that the audit recorded of how it was made, by topic."""
        record, settings = self._result.record, dict(self._result.record.settings)
        model = {"model": record.model, "URI": record.model_uri, "task": record.task, "target": record.target}
        model |= {"groups": record.grouped_by}
        model |= {"classes": ", ".join(record.classes or []) or None, "explained": record.output}
        run = {
            "made": record.created,
            "rows": record.rows,
            "folds": record.folds,
            "fits, with the controls": record.fits or None,
        }
        run |= {f"time, {part}": duration(seconds) for part, seconds in record.seconds.items()}
        policy = self._result.policy.to_dict() | {"explainer": self._result.explainer()}
        return {
            "Model": {key: value for key, value in model.items() if value is not None},
            "The model's settings": record.model_settings,
            "Explainers": settings.pop("explainers", {}),
            "The audit's settings": settings,
            "Policy": {key: "off" if value is None else value for key, value in policy.items()},
            "Digests of the data": record.digests,
            "Versions": record.versions,
            "This run": {key: value for key, value in run.items() if value is not None},
        }

    def _own(self, name: str) -> pd.DataFrame:
        table = self._result.tables[name]
        own = table.index.get_level_values("explainer") == self._result.explainer()
        return table[own].droplevel("explainer")


def _name(row: dict[str, Any]) -> str:
    name = label(next(row[key] for key in ("feature", "part", "kind") if key in row))
    for key, pattern in (("level", " = {}"), ("feature_2", " with {}"), ("class", " (class {})")):
        if pd.notna(row.get(key)):
            name += pattern.format(label(row[key]))
    return name + " (set)" * bool(row.get("is_set"))

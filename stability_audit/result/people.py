"""Who stands behind an audit's figures. The rules for sharing a table go by this."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Ints
from stability_audit.privacy import FEWEST_PEOPLE, Form, Means, safe_parts
from stability_audit.result.record import Record
from stability_audit.stats.covariates import covariates
from stability_audit.stats.evidence import Cohort
from stability_audit.stats.permutation import codes
from stability_audit.stats.reasons.figures import LARGEST, build_displayed_mask, select_judged_ranks
from stability_audit.stats.strata import strata


@dataclass(frozen=True, eq=False)
class People:
    cohort: Cohort
    record: Record
    # That of the audit which is being shared.
    form: Form
    targets: pd.Series | None
    held_out_rows: int
    # The table of subjects.
    figures: pd.DataFrame
    # The table "reason_codes", if the audit has one.
    reason_codes: pd.DataFrame | None
    # For the tables of one explainer's clusters: each subject's cluster, and whether that explainer ships.
    clusters: Any = None
    shipping: bool = False

    @cached_property
    def persons(self) -> Ints:
        """Each subject's person: its group, if there are groups."""
        design = self.cohort.design
        return codes(design["group"]) if "group" in design else np.arange(len(design))

    @property
    def grouped(self) -> bool:
        return "group" in self.cohort.design or "groups" in self.record.digests

    @property
    def checked_before(self) -> bool:
        """Whether the tables have been through today's rules, while the `by` columns were at hand."""
        return self.form != "local" and self.record.fewest_people >= FEWEST_PEOPLE

    def count(self, subjects: Any = slice(None)) -> int:
        return len(np.unique(self.persons[subjects]))

    def counts(self, labels: Any) -> pd.Series:
        """How many people have each of the subjects' labels."""
        return pd.Series(self.persons).groupby(np.asarray(labels)).nunique()

    def having(self, explainer: str, measure: str, subjects: Any = slice(None)) -> int:
        """Count the people among `subjects` on whom `measure` rests. Only those beyond a cutoff get reasons.

        `reason_survival` is a minimum over ranks, so it rests on the rank with the fewest people.
        """
        if measure == "reason_survival":
            rank_indices = select_judged_ranks(self._displayed_masks[explainer][subjects])
            return min(
                (self.count_at_rank(explainer, index + 1, subjects) for index in rank_indices), default=0
            )
        own = self.figures.loc[explainer].reindex(columns=[measure])[measure].notna().to_numpy()
        return len(np.unique(self.persons[subjects][own[subjects]]))

    def count_at_rank(self, explainer: str, rank: int, subjects: Any = slice(None)) -> int:
        """Count the people among `subjects` who are shown a reason at `rank`, which starts at 1."""
        return len(np.unique(self.persons[subjects][self._displayed_masks[explainer][subjects, rank - 1]]))

    def count_in_list(self, explainer: str, length: int) -> int:
        """Count the people at the last rank, which has the fewest, of a row of the table "reason_lists"."""
        subjects = self.figures.loc[explainer]
        if "reason_list_length" in subjects:
            return self.count(subjects["reason_list_length"].to_numpy() >= length)
        # Release 0.2.0 did not save that column. The displayed reasons give a lower bound.
        return self.count(
            self._displayed_masks[explainer][:, length - 1 :].any(axis=1) & ~subjects["quiet"].to_numpy(bool)
        )

    @cached_property
    def _displayed_masks(self) -> dict[str, Bools]:
        assert self.reason_codes is not None
        count = (self.record.settings.get("reason_codes") or {}).get("count", LARGEST.count)
        return {
            explainer: build_displayed_mask(self.reason_codes, explainer, self.cohort.subjects, count)
            for explainer in self.figures.index.unique("explainer")
        }

    def find_safe_strata(self, measure: str) -> list[tuple[str, str, str]]:
        """Return each (explainer, column, level) whose `measure` rests on enough people, and reveals no few.

        Only the local form has the `by` columns, so from any other form only sites are returned.
        """
        safe_strata = []
        for explainer in self.figures.index.unique("explainer"):
            sizes: dict[str, dict[str, int]] = {}
            for column, level, subjects in strata(self.cohort):
                sizes.setdefault(column, {})[level] = self.having(explainer, measure, subjects)
            for column, size_by_level in sizes.items():
                safe_strata += [(explainer, column, level) for level in safe_parts(size_by_level)]
        return safe_strata

    @property
    def held_out(self) -> int:
        """At least this many people are behind all the held-out rows."""
        return min(self.held_out_rows, self.count()) if self.grouped else self.held_out_rows

    def held_out_at(self, rows: pd.Series) -> pd.Series:
        """The same for each site, from its number of held-out rows."""
        if not self.grouped:
            return rows
        if self.record.new_subjects or "site" not in self.cohort.design:
            return rows * 0 + 1
        at_sites = self.counts(self.cohort.design["site"].map(str))
        return pd.Series(at_sites.reindex(rows.index.map(str), fill_value=1).to_numpy(), rows.index)

    @cached_property
    def safe_strata(self) -> set[tuple[str, str]]:
        """The sites and levels whose means can all be known without telling of a few people."""
        cuts = {(column, level): subjects for column, level, subjects in strata(self.cohort)}
        safe = safe_parts({key: self.count(subjects) for key, subjects in cuts.items() if key[0] == "site"})
        cells = np.zeros(len(self.persons), dtype=np.int64)
        for number, site in enumerate(safe, 1):
            cells[cuts[site]] = number
        means = Means(codes(cells), self.persons)
        for key, subjects in sorted(cuts.items(), key=lambda cut: -len(cut[1])):
            if key[0] != "site" and self.count(subjects) >= FEWEST_PEOPLE and means.admit(subjects):
                safe.add(key)
        return safe

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """Those in which enough people stand out. A figure on a rarer trait describes the few who have it."""
        target = self.cohort.target
        if target is None and self.targets is not None:
            classes = len(self.record.classes or ())
            target = self.targets.to_numpy(object if classes else float)
            target = pd.factorize(target)[0].astype(float) if classes == 2 else target
        table = covariates(replace(self.cohort, target=target))
        return table[[name for name, values in table.items() if self._widespread(values)]]

    def _widespread(self, values: pd.Series) -> bool:
        usual = values == values.mode().iloc[0]
        sides = [values.notna() & ~usual, *([usual] if values.nunique() == 2 else [])]
        return all(self.count(side.to_numpy()) >= FEWEST_PEOPLE for side in sides)

"""The study's audit and those that follow it up. Each resumes from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import stability_audit as sa
from experiments.brain_age.gap import gap_table
from experiments.brain_age.network import train_network, train_with_grid_search

PROTOCOL = sa.Subsample(0.8)
FOLLOW_UP_SITES = 3
FOLLOW_UP_REFITS = 10


@dataclass(frozen=True)
class Study:
    cohort: pd.DataFrame
    out: Path
    n_jobs: int = -1

    def protocol(self, refits: int, *, grid_search: bool = False) -> sa.AuditResult:
        model, name = (train_with_grid_search, "grid-search") if grid_search else (train_network, "protocol")
        return self._audit(name, model, resampling=PROTOCOL, refits=refits)

    def more_lime_samples(self) -> sa.AuditResult:
        explainers = {"shap": "shap", "lime": "lime", "lime x10": sa.Lime(samples=50_000)}
        return self._follow_up("lime-samples", train_network, resampling=PROTOCOL, explainers=explainers)

    def shuffled_ages(self) -> sa.AuditResult:
        ages = np.random.default_rng(0).permutation(self.cohort["age"])
        study = Study(self.cohort.assign(age=ages), self.out, self.n_jobs)
        return study._follow_up("shuffled-ages", train_network, resampling=PROTOCOL)

    def remedies(self) -> tuple[sa.Remedies, sa.AuditResult]:
        """A search that starts from a ridge, and its best recipe's audit at every site."""
        found = self._follow_up("remedies", "linear", explainers="shap", call=sa.remedies)
        options = {"explainers": "shap", **found.options}
        return found, self._audit("remedy", found.recipe, **options)

    def gap(self) -> pd.DataFrame:
        return gap_table(self.cohort, self._largest, self.out / "gap.csv")

    @property
    def _largest(self) -> pd.Index:
        return self.cohort["site"].value_counts().index[:FOLLOW_UP_SITES]

    def _follow_up(self, name: str, model: Any, **options: Any) -> Any:
        """An audit that leaves out only the largest sites, in turn."""
        sites = self.cohort["site"]
        cv = [(np.flatnonzero(sites != site), np.flatnonzero(sites == site)) for site in self._largest]
        return self._audit(name, model, cv=cv, refits=FOLLOW_UP_REFITS, **options)

    def _audit(self, name: str, model: Any, call: Any = sa.audit, **options: Any) -> Any:
        shared = {"sites": "site", "subjects": None, "effects": None, "n_jobs": self.n_jobs, "track": False}
        return call(model, self.cohort, "age", out=self.out / name, resume=True, **shared, **options)

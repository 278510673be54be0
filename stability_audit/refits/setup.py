"""What planning hands to the fits and the analysis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import digest
from stability_audit.data.schema import Floats, Ints, as_frame
from stability_audit.effects import Effects
from stability_audit.effects.audited import EffectPlan
from stability_audit.models.training import plain_repr
from stability_audit.options import Options
from stability_audit.refits import baseline, settings
from stability_audit.refits.job import Job
from stability_audit.refits.rows import Rows, lender
from stability_audit.resampling.plan import Plan
from stability_audit.stats.evidence import Tables
from stability_audit.stats.reasons.codes import Coder
from stability_audit.verdict import Policy

SAMPLE_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class Setup:
    """An audit that is ready to run: the job for the workers, and what only the analysis needs."""

    job: Job
    options: Options
    policy: Policy
    subjects: Rows
    background: Rows
    # The output to explain for each subject, where a baseline has settled it.
    outputs: Ints | None
    by: pd.DataFrame | None
    feature_sets: dict[Any, list[int]]
    effects: Effects | None
    coder: Coder | None
    # Where the verdict is about sums of features.
    summing: Coder | None
    notes: list[str]
    # What the checks on the data rest on.
    tables: Tables

    @cached_property
    def sample_rows(self) -> Ints:
        return self.job.some_of(np.arange(len(self.job.data)), SAMPLE_ROWS, "sample")

    @cached_property
    def sample(self) -> Floats:
        return self.job.encoded(self.sample_rows)

    @cached_property
    def settings(self) -> dict[str, Any]:
        new = {"subjects": self.subjects.table} if self.subjects.positions is None else {}
        explainers = {name: plain_repr(explainer) for name, explainer in self.job.explainers.items()}
        codes = self.coder and self.coder.rule.to_dict()
        resolved = {"explainers": explainers, "effects": plain_repr(self.effects), "reason_codes": codes}
        resolved["summed"] = self.summing and self.summing.rule.to_dict()["codes"]
        noise = {"input_noise": self.job.input_noise and self.job.input_noise.setting}
        if kind := self.job.schema.form.name:
            resolved["table"] = kind
        return settings.recorded({**self.options, **new}) | resolved | noise

    @property
    def follows_ids(self) -> bool:
        return (earlier := lender(self.options)) is not None and baseline.follows_ids(earlier)

    @property
    def subjects_digest(self) -> str:
        earlier = lender(self.options)
        rows = as_frame(self.subjects.table).set_axis(self.subjects.ids)
        return (earlier and earlier.record.subjects_digest) or digest(rows)

    def with_plan(self, plan: Plan) -> Setup:
        return self if plan is self.job.plan else replace(self, job=replace(self.job, plan=plan))

    def fingerprint(self) -> dict[str, str]:
        return settings.fingerprint(
            self.job, self.settings | {"feature_sets": self.feature_sets}, self.outputs
        )

    def effect_plan(self, importance: Floats) -> EffectPlan | None:
        """From each feature's mean absolute attribution, the effects to measure on the refits."""
        if self.effects is None:
            return None
        job, data, rows = self.job, self.job.data, self.sample_rows
        return EffectPlan.of(
            self.effects,
            job.schema,
            self.sample,
            importance,
            feature_sets=self.feature_sets,
            observed=data.observed[rows],
            seed=job.plan.seed,
            size=len(data),
            folds=sum(len(fold.subjects) > 0 for fold in job.plan.folds),
            groups=None if data.groups is None else data.units[rows],
        )

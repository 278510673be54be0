"""One shipped model with its explainer. A row's attributions never depend on the rows that come with it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stability_audit.data.schema import Floats, Ints, Schema
from stability_audit.errors import InputError
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.explainers.shap import Shap, read_values
from stability_audit.models.predictor import Predictor
from stability_audit.models.unreadable import Unreadable
from stability_audit.shipping.engines import BackgroundSummary, SummaryEngine


@dataclass(frozen=True, eq=False)
class Batch:
    """Encoded rows. Their schema is the models' own, or a wider one."""

    schema: Schema
    rows: Floats
    outputs: Ints

    def __getitem__(self, some: Any) -> Self:
        return replace(self, rows=self.rows[some], outputs=self.outputs[some])


@dataclass(frozen=True, eq=False)
class Member:
    model: Predictor
    explainer: Explainer
    background: Floats
    seed: int
    # Whether a prepared engine's values are held against its own output, at the cost of a prediction.
    checked: bool = False
    # If set, it replaces `background`, which then has no rows.
    summary: BackgroundSummary | None = None

    def predictor(self, schema: Schema) -> Predictor:
        return self.model if schema is self.model.schema else replace(self.model, schema=schema)

    def attribute(self, batch: Batch) -> Attributed:
        """Exact engines take all rows at once. One that samples takes each alone, with the same seed."""
        request = Request(self.predictor(batch.schema), batch.rows, batch.outputs, self.background, self.seed)
        if exact := self._exact(request):
            return exact
        alone = (
            replace(request, rows=batch.rows[[i]], outputs=batch.outputs[[i]]) for i in range(len(batch.rows))
        )
        answers = [self.explainer.explain(each) for each in alone]
        errors = [answer.standard_errors for answer in answers if answer.standard_errors is not None]
        return replace(
            answers[0],
            values=np.vstack([answer.values for answer in answers]),
            base_values=np.concatenate([answer.base_values for answer in answers]),
            standard_errors=np.vstack(errors) if len(errors) == len(answers) else None,
        )

    @cached_property
    def engine(self) -> SummaryEngine | None:
        """None unless the model is a sum of forests and linear models."""
        if self.summary is not None:
            return SummaryEngine.from_summary(self.model, self.summary)
        try:
            return SummaryEngine.from_background(self.model, self.background) if self._reads else None
        except Unreadable:
            return None

    @property
    def _reads(self) -> bool:
        return isinstance(self.explainer, Shap) and self.explainer.engine == "auto"

    def _exact(self, request: Request) -> Attributed | None:
        try:
            if self.engine is None:
                return read_values(request) if self._reads else None
            attributed = self.engine.explain(request)
            if self.checked:
                self.engine.verify_additivity(request, attributed)
            return attributed
        except Unreadable as reason:
            if self.summary is None:
                return None
            raise InputError(
                f"These rows cannot be explained from a summary of the background, because {reason}. "
                "Register the explainer with its background rows: sa.Tracking(include_inputs=True)."
            ) from reason

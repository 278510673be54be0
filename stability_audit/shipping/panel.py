"""The shipped models at work on new rows: the model of all rows answers, and the halves say how firmly."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn

from stability_audit.data.schema import Bools, Floats, Ints, Schema, as_frame
from stability_audit.data.task import Task
from stability_audit.data.widening import alike_in_dtypes, widened
from stability_audit.errors import InputError
from stability_audit.explainers.explanation import Explanation
from stability_audit.explainers.shap import Shap
from stability_audit.models.autologging import autolog_paused
from stability_audit.models.batching import batches
from stability_audit.models.encoder import TableEncoder
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probes import Explaining
from stability_audit.result.audit_result import AuditResult
from stability_audit.shipping.answers import Answers
from stability_audit.shipping.forgetting import holds, without_rare_text
from stability_audit.shipping.keeping import Selection, restored
from stability_audit.shipping.member import Batch, Member
from stability_audit.shipping.profile import TrainingProfile
from stability_audit.shipping.retained_data import describe_identifiers, describe_retained_data
from stability_audit.shipping.rows import NewRows
from stability_audit.stats.reasons.codes import Coder, Reasons
from stability_audit.stats.reasons.confidence import Calibration, whole_support
from stability_audit.stats.reasons.figures import LENGTHS

_CELLS = 2**22
_PROBE_ROW_COUNT = 2_000


@dataclass(frozen=True, eq=False)
class Panel:
    """Halves 2i and 2i + 1 share no rows. The whole's noise is less than theirs by the factor `growth`."""

    whole: Member
    halves: tuple[Member, ...]
    coder: Coder
    calibration: Calibration
    growth: float
    units: str | None
    sklearn_config: dict[str, Any]
    profile: TrainingProfile
    # The name of the training rows' index.
    id_name: Hashable
    # Why the audit went over to the sampler.
    fallback: str | None = None
    # What the models hold of the training data, if anything.
    retained_data: str | None = None
    # The schema without the rare text that only background rows have. None if it would be the same.
    schema_without_rows: Schema | None = None

    @classmethod
    def of(cls, selection: Selection, result: AuditResult, measured: Measurements) -> Self:
        job, coder, name = selection.setup.job, selection.setup.coder, result.verdict.explainer
        assert coder is not None
        explainer, schema, background = job.explainers[name], job.schema, job.background
        models, fallback = selection.models(measured), None
        if isinstance(explainer, Shap):
            probes = (probe for probe in measured.instructions.probes if isinstance(probe, Explaining))
            if sampled := next((each for each in probes if each.sampled and each.explainer == name), None):
                explainer, fallback = replace(explainer, engine="sampler"), sampled.fallback
        # A preset's encoder, and the bins that LIME has for a background, go by every level's position.
        predictors = [restored(model, schema) for model in models[:2]]
        shipped, schema_without_rows = predictors[0].model, None
        if explainer.uses_background and not holds(shipped, lambda part: isinstance(part, TableEncoder)):
            schema_without_rows = without_rare_text(schema, background[:0], job.data, shipped)[0]
            schema, background = without_rare_text(schema, background, job.data, shipped)
        probe_rows = job.schema.encode(
            job.data.rows(np.arange(0, len(job.data), len(job.data) // _PROBE_ROW_COUNT + 1))
        )
        with sklearn.config_context(**job.sklearn_config):
            findings = [describe_retained_data(model, probe_rows, len(job.data)) for model in predictors]
        findings.append(describe_identifiers(schema_without_rows or schema, job.data))
        # A feature without any attribution, such as an id that a Pipeline drops, cannot invalidate a batch.
        is_used = result.table("features").loc[name, "importance"].reindex(schema.names).to_numpy() != 0
        whole, *halves = (
            Member(restored(model, schema), explainer, background, selection.plan.seed_of(fit, "explainer"))
            for fit, model in zip(selection.fits, models, strict=True)
        )
        curve = result.table("reason_calibration").loc[[name]]
        return cls(
            replace(whole, checked=True),
            tuple(halves),
            coder,
            Calibration.from_table(curve),
            float(curve["growth"].iloc[0] ** selection.doublings),
            result.record.units,
            job.sklearn_config,
            TrainingProfile.from_training(
                schema_without_rows or schema, as_frame(job.data.X), job.data.units, is_used
            ),
            job.data.ids.name,
            fallback,
            next(filter(None, findings), None),
            schema_without_rows,
        )

    @property
    def schema(self) -> Schema:
        return self.whole.model.schema

    @property
    def task(self) -> Task:
        return self.whole.model.task

    def prepare(self) -> None:
        with self.restore_training_config():
            for member in (self.whole, *self.halves):
                member.engine  # noqa: B018

    def response(self, frame: pd.DataFrame) -> Floats:
        """(row,) predictions, or (row, class) probabilities."""
        response = self._no_response(len(frame))
        with self.restore_training_config():
            for some, schema, rows in self._encoded(frame):
                response[some] = self.whole.predictor(schema).response(rows)
        return response

    def labels(self, frame: pd.DataFrame) -> Any:
        """The classes that the model picks by a threshold of its own, or None if it has none."""
        if not self.whole.model.has_threshold:
            return None
        labels = np.empty(len(frame), self.task.classes.to_numpy().dtype)
        with self.restore_training_config():
            for some, schema, rows in self._encoded(frame):
                labels[some] = self.whole.predictor(schema).labels(rows)
        return labels

    def explanation(self, frame: pd.DataFrame) -> Explanation:
        values, errors = np.zeros((2, *frame.shape))
        base_values, predictions = np.zeros((2, len(frame)))
        outputs, answer = np.zeros(len(frame), dtype=np.int64), None
        with self.restore_training_config():
            for some, schema, rows in self._encoded(frame):
                batch = self._batch(schema, rows)
                answer = self.whole.attribute(batch)
                values[some], base_values[some], outputs[some] = (
                    answer.values,
                    answer.base_values,
                    batch.outputs,
                )
                errors[some] = 0 if answer.standard_errors is None else answer.standard_errors
                predictions[some] = self.whole.predictor(schema)(rows)[np.arange(len(rows)), batch.outputs]
        classes = self.task.classes.to_numpy()
        return Explanation(
            values=values,
            base_values=base_values,
            predictions=predictions,
            inputs=frame.rename_axis(columns=None),
            output=self.whole.model.scale,
            engine=answer.engine if answer else "",
            classes=classes[outputs + (not self.task.multiclass)] if len(classes) else None,
            standard_errors=errors if errors.any() else None,
            fallback=self.fallback or (answer.fallback if answer else None),
            units=self.units,
        )

    def answers(self, new: NewRows) -> Answers:
        frame = new.frame
        answers = Answers.blank(self.coder, self.task, frame.index, self._no_response(len(frame)))
        rule = self.coder.rule
        with self.restore_training_config():
            for some, schema, rows in self._encoded(frame):
                answers.response[some] = response = self.whole.predictor(schema).response(rows)
                if not (beyond := rule.beyond(self.task.scores(response))).any():
                    continue
                batch, some = self._batch(schema, rows[beyond]), some[beyond]
                each = [self.whole.attribute(batch).values, *self._by_halves(batch)]
                summed = self.coder.summed(np.stack(each, axis=1))
                is_flagged_code = self.coder.summed(new.is_out_of_distribution[some]) > 0
                reasons, confidence = self._select_reasons(summed, is_flagged_code)
                # Where withholding leaves fewer than `min_count`, the other codes are ranked by themselves.
                if (
                    is_short := is_flagged_code.any(axis=1) & (reasons.given.sum(axis=1) < rule.min_count)
                ).any():
                    summed *= ~(is_flagged_code & is_short[:, None])[:, None]
                    reasons, confidence = self._select_reasons(summed, is_flagged_code)
                answers.reasons.codes[some] = reasons.codes
                answers.reasons.attributions[some] = reasons.attributions
                answers.confidence[some] = confidence
        return replace(answers, labels=self.labels(frame), remark_columns=new.format_remark_columns())

    def _select_reasons(self, summed: Floats, is_flagged_code: Bools) -> tuple[Reasons, Floats]:
        """Return the reasons and their confidence, from the (row, model, code) attributions.

        The audit has no evidence on a value that is out of distribution, so a flagged code is withheld.
        """
        count = self.coder.rule.count
        reasons, support = whole_support(
            self.coder, summed[:, 0], summed[:, 1:], max(count, *LENGTHS), self.growth
        )
        reasons = reasons[:, :count]
        is_allowed = ~np.take_along_axis(is_flagged_code, reasons.codes, axis=1)
        return reasons.only(is_allowed), self.calibration(support[:, count - 1, :count]) * is_allowed

    def _by_halves(self, batch: Batch) -> list[Floats]:
        try:
            return [half.attribute(batch).values for half in self.halves]
        except ValueError as error:
            raise InputError(
                f"A model of half the training rows refuses these rows, so they get no confidence: {error}. "
                "Let its encoder accept rare values, as OneHotEncoder(handle_unknown='ignore') does."
            ) from error

    def _no_response(self, rows: int) -> Floats:
        return np.empty((rows, len(self.task.classes)) if len(self.task.classes) else rows)

    def _encoded(self, frame: pd.DataFrame) -> Iterator[tuple[Ints, Schema, Floats]]:
        """Some rows at a time: their positions, a schema that holds them, and their matrix."""
        for alike in alike_in_dtypes(self.schema, frame):
            for part in batches(len(alike), len(self.schema) * len(self.halves), _CELLS):
                rows = frame.take(alike[part])
                schema = widened(self.schema, rows)
                yield alike[part], schema, schema.encode(rows)

    def _batch(self, schema: Schema, rows: Floats) -> Batch:
        if self.task.positive is not None:
            return Batch(schema, rows, np.full(len(rows), self.task.positive))
        return Batch(schema, rows, self.whole.predictor(schema).outputs_to_explain(rows))

    @contextmanager
    def restore_training_config(self) -> Iterator[None]:
        with sklearn.config_context(**self.sklearn_config), autolog_paused():
            yield

"""What new rows are told, as a table of reasons or as a notice for each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.data.task import Task
from stability_audit.stats.reasons.codes import NONE, Coder, Reasons

GIVEN, NO_STABLE_REASON, NOT_BEYOND = "Reasons given", "No stable reason", "Not beyond the cutoff"


@dataclass(frozen=True, eq=False)
class Answers:
    """`reasons` and `confidence` are (subject, place). A subject who is not beyond the cutoff has none."""

    coder: Coder
    task: Task
    subjects: pd.Index
    response: Floats
    reasons: Reasons
    confidence: Floats
    # What a model with a threshold of its own predicts.
    labels: Any = None
    # Further columns of the notices, by name. Each has one string for each subject, which may be empty.
    remark_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def blank(cls, coder: Coder, task: Task, subjects: pd.Index, response: Floats) -> Self:
        shape = len(subjects), coder.rule.count
        reasons = Reasons(np.full(shape, NONE), np.zeros(shape))
        return cls(coder, task, subjects.to_flat_index(), response, reasons, np.zeros(shape))

    def by_reason(self) -> pd.DataFrame:
        """A subject beyond the cutoff who has no reason to show gets one row, of rank 0, that says so."""
        subjects, ranks = np.nonzero(np.column_stack([self._unexplained, self._shown]))
        cells, real = (subjects, ranks - 1), ranks > 0
        columns = {
            "subject": self.subjects[subjects],
            "rank": ranks,
            "code": pd.Index(np.where(real, self._codes[cells], NO_STABLE_REASON)),
            "attribution": np.where(real, self.reasons.attributions[cells], np.nan),
            "confidence": np.where(real, self.confidence[cells], np.nan),
        }
        if self.coder.rule.descriptions:
            columns["description"] = self._get_descriptions(cells, real)
        return pd.DataFrame(columns)

    def by_subject(self) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        # The most probable class would contradict a cutoff.
        if not len(self.task.classes) or self.coder.rule.cutoff is None:
            columns["prediction"] = (
                predictions(self.task, self.response) if self.labels is None else self.labels
            )
        if len(self.task.classes):
            each_its_own = self.task.multiclass and self.task.positive is None
            columns["probability"] = self.response.max(axis=1) if each_its_own else self._scores
        columns["status"] = np.select(
            [~self._beyond, self._unexplained], [NOT_BEYOND, NO_STABLE_REASON], GIVEN
        )
        # The shown reasons come first, so that a letter can start with reason_1.
        for number, places in enumerate(np.argsort(~self._shown, axis=1, kind="stable").T, 1):
            cells = np.arange(len(places)), places
            shown = self._shown[cells]
            columns |= {
                f"reason_{number}": pd.Index(self._codes[cells], dtype=str).where(shown),
                f"rank_{number}": pd.arrays.IntegerArray(places + 1, ~shown),
                f"attribution_{number}": np.where(shown, self.reasons.attributions[cells], np.nan),
                f"confidence_{number}": np.where(shown, self.confidence[cells], np.nan),
            }
            if self.coder.rule.descriptions:
                columns[f"description_{number}"] = self._get_descriptions(cells, shown)
        for name, remarks in self.remark_columns.items():
            column = pd.Index(remarks, dtype=str)
            columns[name] = column.where(column != "")
        return pd.DataFrame(columns, self.subjects.rename("subject"))

    def _get_descriptions(self, cells: tuple[Ints, Ints], displayed: Bools) -> pd.Index:
        """Return the description of the reason at each (subject, rank) cell, or NaN unless `displayed`."""
        return pd.Index(self.coder.describe_codes(), dtype=str)[self.reasons.codes[cells]].where(displayed)

    @property
    def _scores(self) -> Floats:
        return self.task.scores(self.response)

    @property
    def _beyond(self) -> Bools:
        return self.coder.rule.beyond(self._scores)

    @cached_property
    def _shown(self) -> Bools:
        return self.coder.rule.select_displayed(self.reasons, self.confidence)

    @property
    def _unexplained(self) -> Bools:
        return self._beyond & ~self._shown.any(axis=1)

    @cached_property
    def _codes(self) -> Any:
        return np.array([str(name) for name in self.coder.names], dtype=object)[self.reasons.codes]


def predictions(task: Task, response: Floats) -> Any:
    """The response itself, or the most probable class. Of two that tie, the first in their own order."""
    if not len(task.classes):
        return response
    order = task.classes.argsort()
    return task.classes.to_numpy()[order][response[:, order].argmax(axis=1)]

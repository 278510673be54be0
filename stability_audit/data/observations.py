"""Targets with their weights and exposure, and the losses of a model on them."""

from dataclasses import dataclass, replace

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Task


@dataclass(frozen=True, eq=False)
class Observations:
    """`target` is encoded by the task. With exposure it holds totals, and a model's response is a rate."""

    task: Task
    target: Floats
    weights: Floats | None = None
    exposure: Floats | None = None

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Ints | slice) -> Observations:
        weights, exposure = (None if each is None else each[rows] for each in (self.weights, self.exposure))
        return Observations(self.task, self.target[rows], weights, exposure)

    @property
    def per_unit(self) -> Floats:
        """The target on the scale of a response."""
        return self.target if self.exposure is None else self.target / self.exposure

    @property
    def weighted(self) -> bool:
        return self.weights is not None or self.exposure is not None

    @property
    def amounts(self) -> Floats:
        """How much each row counts: its weight times its exposure."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return weights if self.exposure is None else weights * self.exposure

    def with_link(self) -> Observations:
        """As they judge a model that reaches its prediction through a link function."""
        return replace(self, task=self.task.with_link(self.target))

    def best_constant(self) -> Floats:
        return self.task.best_constant(self.per_unit, self.amounts)

    def losses(self, response: Floats) -> Floats:
        """Each row's loss, times how much the row counts."""
        return self.amounts * self.task.losses(self.per_unit, response)

    def loss(self, response: Floats) -> float:
        """The mean loss for each row, or each unit of exposure."""
        return float(self.losses(response).sum() / self.amounts.sum())

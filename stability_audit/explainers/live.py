"""LIVE (Staniak and Biecek 2018): a linear surrogate on neighbours that each differ in one feature."""

from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar, Self

import numpy as np

from stability_audit.data.schema import Bools, Floats
from stability_audit.errors import require_count
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.explainers.probing import differs, outputs_on_copies
from stability_audit.limits import require_within_limits
from stability_audit.models.batching import batches


@dataclass(frozen=True, kw_only=True)
class Live(Explainer):
    """The "live" explainer: a linear fit to copies of the subject that each differ in one feature.

    A copy takes that feature from a random background row. A number gets a slope, and a change of category,
    or to or from missing, gets a step. An attribution is the feature's term at the subject, minus the term's
    mean over the background. All features share one intercept, so curvature in one feature can give a small
    attribution to another that the model ignores.

    Args:
        neighbours: The copies for each feature. A subject costs `neighbours` x features model rows.

    Examples:
        For a linear model, LIVE gives the Shapley values.

        >>> live = sa.explain(model, X[:5], X, method=sa.Live(neighbours=10))
        >>> np.allclose(live.values, sa.explain(model, X[:5], X).values)
        True
    """

    name: ClassVar[str] = "live"
    shares_draws: ClassVar[bool] = True
    neighbours: int = 20

    def __post_init__(self) -> None:
        require_count("neighbours", self.neighbours, 2)
        require_within_limits(neighbours=self.neighbours)

    def with_more_samples(self, factor: float) -> Self:
        return replace(self, neighbours=ceil(self.neighbours * factor))

    def explain(self, request: Request) -> Attributed:
        rows, background, categorical = request.rows, request.background, request.model.schema.categorical
        rng = np.random.default_rng(request.seed)
        donors = rng.integers(len(background), size=(self.neighbours, rows.shape[1]))
        drawn = np.take_along_axis(background, donors, axis=0)
        own = request.own(request.model(rows))
        values, levels = np.empty(rows.shape), np.empty(len(rows))
        for batch in batches(len(rows), 2 * (drawn.size + background.size)):
            changes = _changes(request, batch, drawn, own[batch])
            slopes, levels[batch] = _least_squares(_terms(rows[batch], drawn, categorical), changes)
            values[batch] = -(slopes * _terms(rows[batch], background, categorical).mean(axis=2)).sum(axis=0)
        return Attributed(values, own + levels - values.sum(axis=1), self.name)


def _changes(request: Request, batch: slice, drawn: Floats, own: Floats) -> Floats:
    """(subject, donor, feature): how far the output moves when one feature takes the drawn value."""
    rows, outputs = request.rows[batch], request.outputs[batch]
    subject, donor, feature = np.nonzero(differs(rows[:, None], drawn))
    moved = outputs_on_copies(request.model, rows, subject, feature, drawn[donor, feature], outputs[subject])
    changes = np.zeros((len(rows), *drawn.shape))
    changes[subject, donor, feature] = moved - own[subject]
    return changes


def _terms(rows: Floats, donors: Floats, categorical: Bools) -> Floats:
    """(2, subject, donor, feature): the step from one number to another, and 1 for any other change."""
    with np.errstate(invalid="ignore"):
        steps = donors - rows[:, None]
    measurable = np.isfinite(steps) & ~categorical
    return np.array([np.where(measurable, steps, 0), differs(rows[:, None], donors) & ~measurable])


def _least_squares(terms: Floats, changes: Floats) -> tuple[Floats, Floats]:
    """(2, subject, feature) slopes and each subject's intercept, with the subject itself as one more row.

    No neighbour has two terms, so only the intercept ties the slopes together, and it has a closed form.
    """
    sums, moments, squares = terms.sum(axis=2), (terms * changes).sum(axis=2), np.square(terms).sum(axis=2)
    squares[squares == 0] = 1
    free_rows = 1 + changes[0].size - (sums * sums / squares).sum(axis=(0, 2))
    levels = (changes.sum(axis=(1, 2)) - (sums * moments / squares).sum(axis=(0, 2))) / free_rows
    return (moments - levels[:, None] * sums) / squares, levels

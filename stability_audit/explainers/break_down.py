"""Break Down (Staniak and Biecek 2018): contributions along one order of the features."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.errors import require_count
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.explainers.probing import differs, outputs_on_copies
from stability_audit.models.batching import batches

_FEWEST_DONORS = 100


@dataclass(frozen=True, kw_only=True)
class BreakDown(Explainer):
    """The "break-down" explainer: each feature's step on one path from the background to the subject.

    It sets the background's features to the subject's values one after another, and credits each with the
    change in the mean output. The feature that alone would move the mean furthest goes first. dalex 1.7 sorts
    by the signed effect, so its values differ where features interact. Nothing is random, but a small change
    in the model can change the order.

    Args:
        max_rows: The most model rows for one subject, which costs 2 x features x background rows. Beyond
            that, a fixed sample of at least 100 background rows is used.

    Examples:
        >>> steps = sa.explain(model, X[:5], X[:100], method=sa.BreakDown())
        >>> np.allclose(steps.base_values + steps.values.sum(axis=1), steps.predictions)
        True
    """

    name: ClassVar[str] = "break-down"
    max_rows: int = 262_144

    def __post_init__(self) -> None:
        require_count("max_rows", self.max_rows, 1)

    def explain(self, request: Request) -> Attributed:
        size, features = request.background.shape
        if size > (room := max(self.max_rows // (2 * features), _FEWEST_DONORS)):
            chosen = np.random.default_rng(0).choice(size, room, replace=False)
            request = replace(request, background=request.background[chosen])
        start = request.model(request.background)
        values = np.empty(request.rows.shape)
        for batch in batches(len(values), 4 * request.background.size):
            rows, outputs = request.rows[batch], request.outputs[batch]
            alone = _effects_alone(request, rows, outputs, start)
            orders = np.argsort(-np.abs(alone), axis=1, kind="stable")
            values[batch] = _walk(request, rows, outputs, orders, start)
        return Attributed(values, start.mean(axis=0)[request.outputs], self.name, deterministic=True)


def _effects_alone(request: Request, rows: Floats, outputs: Ints, start: Floats) -> Floats:
    """(subject, feature): the change in the mean output when only that feature takes the subject's value."""
    background = request.background
    subject, donor, feature = np.nonzero(differs(rows[:, None], background))
    moved = outputs_on_copies(
        request.model, background, donor, feature, rows[subject, feature], outputs[subject]
    )
    changes = np.zeros((len(rows), *background.shape))
    changes[subject, donor, feature] = moved - start[donor, outputs[subject]]
    return changes.mean(axis=1)


def _walk(request: Request, rows: Floats, outputs: Ints, orders: Ints, start: Floats) -> Floats:
    """All subjects take each step together, and a row that a step leaves as it was is not asked again."""
    subjects = np.arange(len(rows))
    current = np.tile(request.background, (len(rows), 1, 1))
    reached = start.T[outputs]
    values = np.empty(rows.shape)
    for features in orders.T:
        own = rows[subjects, features, None]
        subject, donor = np.nonzero(differs(current[subjects, :, features], own))
        current[subjects, :, features] = own
        before = reached.copy()
        if len(subject):
            answers = request.model(current[subject, donor])
            reached[subject, donor] = answers[np.arange(len(subject)), outputs[subject]]
        values[subjects, features] = (reached - before).mean(axis=1)
    return values

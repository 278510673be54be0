"""Exact interventional Shapley values of tree models."""

from contextlib import suppress

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.trust import confirmed_offset
from stability_audit.models.unreadable import Unreadable, reading_insides

_MANY_ROWS, _CONFIRMING_ROWS = 2_000, 200


def tree_values(request: Request) -> Attributed | None:
    """The values of a tree model, or None for any other model.

    Raises `Unreadable` if the trees cannot be read exactly on the model's output scale.
    """
    if not request.model.holds_trees:
        return None
    from stability_audit.explainers.trees.engine import explain  # Numba is slow to import.

    return explain(request)


def many_outputs(request: Request, rows: Floats) -> Floats:
    """The model's outputs. They come from its trees where that is quicker, and some of them confirm it."""
    model = request.model
    if len(rows) < _MANY_ROWS or not model.library.walks_slowly(model.parts.estimator):
        return model(rows)
    from stability_audit.models.trees.reading import read_forest

    with suppress(Unreadable), reading_insides():
        forest = read_forest(model, np.vstack([request.rows, request.background]))
        if forest.is_small:
            outputs, some = forest(rows), np.linspace(0, len(rows) - 1, _CONFIRMING_ROWS).astype(int)
            outputs += confirmed_offset(outputs[some], model(rows[some]))
            model.rows_seen += len(rows) - len(some)
            return outputs
    return model(rows)

"""Joins the forest that a library reads to the steps before it and the output scale after it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from stability_audit.data.schema import Bools, Floats
from stability_audit.models.batching import batches
from stability_audit.models.columnwise import owners
from stability_audit.models.libraries.calling import in_order
from stability_audit.models.predictor import Predictor
from stability_audit.models.trees.forest import Forest
from stability_audit.models.unreadable import Unreadable, reading_insides

_forests: WeakKeyDictionary[Predictor, Forest] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Columns:
    """From the model's encoded rows to the columns that its trees test."""

    model: Predictor
    order: Any
    of_table: Callable[[Any], Any]
    tested: Bools

    def __call__(self, rows: Floats) -> Floats:
        # A wide sparse encoding is never dense in full: only a few rows, and then only the tested columns.
        parts = (rows[batch] for batch in batches(len(rows), len(self.tested)))
        tables = (self.of_table(in_order(_table(self.model, part), self.order)) for part in parts)
        return np.vstack([table.compress(self.tested, axis=1) for table in tables], dtype=np.float64)


@reading_insides()
def read_forest(model: Predictor, rows: Floats) -> Forest:
    """A tree model as a forest from encoded rows to the model's outputs, up to a constant.

    It is read once for each predictor. Raises `Unreadable` if its output is no sum of leaves.
    """
    if model not in _forests:
        _forests[model] = _read(model, rows)
    return _forests[model]


def _read(model: Predictor, rows: Floats) -> Forest:
    parts, schema, estimator = model.parts, model.schema, model.parts.estimator
    _check_scale(model)
    features = owners(parts, schema, rows)
    sample = _table(model, rows[:1])
    order = model.library.column_order(estimator, sample)
    forest = model.library.read_trees(estimator, in_order(sample, order))
    tested = np.bincount(forest.nodes.column, minlength=len(forest.owners)) > 0
    return replace(
        forest,
        nodes=forest.nodes._replace(column=(np.cumsum(tested) - 1)[forest.nodes.column]),
        mixing=forest.mixing @ _to_own_columns(forest.mixing.shape[1], len(model.mixing)) @ model.mixing,
        # A copy, as the forest must not keep alive the predictor under which it is stored.
        columns=Columns(replace(model), order, forest.columns, tested),
        owners=(features if order is None else features[order])[forest.owners[tested]],
    )


def _table(model: Predictor, rows: Floats) -> Any:
    return model.library.for_trees(model.transform(rows))


def _check_scale(model: Predictor) -> None:
    estimator, library = model.parts.estimator, model.library
    if library.adds_up_on_margin(estimator):
        if model.scale != "margin":
            raise Unreadable(f"its trees add up to the margin, not to the {model.scale}")
    elif model.scale == "margin" and library.classifies(estimator):
        raise Unreadable("its trees add up to the probability, not to the margin")


def _to_own_columns(read: int, own: int) -> Floats:
    """Two margins count as their difference, and one probability as two."""
    if read == own:
        return np.eye(own)
    if {read, own} == {1, 2}:
        return np.array([-1.0, 1.0]).reshape(read, own)
    raise Unreadable(f"its trees have {read} outputs where {own} were expected")

"""Reads a linear model or GLM as weights on columns that each come from one feature."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.models.libraries.calling import dense
from stability_audit.models.predictor import Predictor
from stability_audit.models.traced import TracedColumns
from stability_audit.models.unreadable import Unreadable, reading_insides


@dataclass(frozen=True)
class Linear:
    """Up to a constant, the model's own outputs are `columns @ weights`. `columns` may be sparse."""

    columns: Any
    weights: Floats
    owners: Ints
    # The feature behind each column that the steps give the estimator, or the projection before it.
    input_owners: Ints


def is_linear(model: Predictor) -> bool:
    """Whether the estimator is a weighted sum of its columns, on the model's output scale."""
    estimator = model.parts.estimator
    weighted = model.library.is_linear(estimator)
    if not weighted or model.scale == "margin":
        return weighted
    return not model.classifies and not model.library.adds_up_on_margin(estimator)


@reading_insides()
def read_linear(model: Predictor, rows: Floats, input_owners: Ints | None = None) -> Linear:
    """A linear model on these encoded rows. The `input_owners` of an earlier reading spare tracing them."""
    estimator, inputs = model.parts.estimator, TracedColumns.of(model, rows, input_owners)
    if inputs.projection is not None and not hasattr(estimator, "coef_"):
        raise Unreadable("a step before the model mixes several features into one column")
    if terms := model.library.linear_terms(estimator, inputs.table):
        columns, weights, sources = terms
        return Linear(columns, weights, inputs.owners[sources], inputs.owners)

    weights = np.atleast_2d(dense(model.library.weights(estimator))).T.astype(np.float64)
    width = len(inputs.owners) if inputs.projection is None else inputs.projection.shape[1]
    if weights.shape != (width, len(model.mixing)):
        raise Unreadable(f"{type(estimator).__name__} lacks a single weight for each column and output")
    weights = weights if inputs.projection is None else inputs.projection @ weights
    return Linear(inputs.matrix, weights, inputs.owners, inputs.owners)

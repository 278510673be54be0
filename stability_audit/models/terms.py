"""Reads a model as a weighted sum of the models in it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats
from stability_audit.data.task import Classification
from stability_audit.models.pipeline import behind
from stability_audit.models.predictor import Predictor

_ONE_AND_REST = Classification(pd.Index([0, 1]))


def terms_of(model: Predictor) -> list[tuple[Predictor, Floats]]:
    """Inner models and their (output,) weights. Up to a constant, the model is the sum of their products.

    An inner model has the outer one's outputs, or only one.
    """
    terms, mixing = [], model.mixing
    for term in model.library.terms(model.parts.estimator, on_margin=model.scale == "margin"):
        inner = behind(model.parts.steps, term.model)
        if term.against_rest is None:
            classes = model.own_classes if term.classes is None else model.own_classes[term.classes]
            own, weights = replace(model, model=inner, own_classes=classes), np.ones(mixing.shape[1])
        else:
            output = "auto" if model.scale == "margin" else model.scale
            own = Predictor.of(inner, model.schema, output, _ONE_AND_REST, _ONE_AND_REST.classes)
            if len(model.own_classes) > 2:
                weights = mixing[term.against_rest]
            else:
                weights = mixing[0] if model.scale == "margin" else mixing[1] - mixing[0]
        terms.append((own, term.weight * weights))
    return terms

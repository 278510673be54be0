"""Small tables and requests for the engines' tests."""

import numpy as np
import pandas as pd

from stability_audit.data.schema import Schema
from stability_audit.explainers.base import Request
from stability_audit.models.predictor import Predictor


def numeric_table(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcde"))
    return X, X["a"] - 2 * X["b"] + X["c"] * X["d"] + X["e"] ** 2 - 1 + rng.normal(size=200)


def mixed_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(20, 80, 200),
            "region": rng.choice(["north", "south", "east"], 200),
            "dose": np.where(np.arange(200) % 5 == 1, np.nan, rng.normal(size=200)),
            "code": rng.integers(1, 4, 200),
        }
    )
    y = X["age"] / 20 + (X["region"] == "east") * X["code"] + X["dose"].fillna(2) + rng.normal(size=200)
    return X, y


def request_for(model, rows, background, *, seed=0, output="auto", **task):
    schema = Schema.of(rows, background)
    rows, background = schema.encode(rows), schema.encode(background)
    predictor = (
        Predictor.of(model, schema, output, **task)
        if task
        else Predictor.inferred(model, schema, rows, output)
    )
    return Request(predictor, rows, predictor.outputs_to_explain(rows), background, seed)


def centred(margins):
    return margins - margins.mean(axis=1, keepdims=True) if margins.ndim == 2 else margins

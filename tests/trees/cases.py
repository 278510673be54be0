"""Small tables, and the comparison with brute force that every tree test makes."""

import numpy as np
import pandas as pd

from stability_audit.data.schema import Schema
from stability_audit.explainers.base import Request
from stability_audit.explainers.trees import tree_values
from stability_audit.models.predictor import Predictor
from tests.oracles import assert_close, brute_force_shapley

QUIET_LIGHTGBM = {"verbose": -1, "n_jobs": 1, "n_estimators": 8, "min_child_samples": 3}
QUIET_XGBOOST = {"n_jobs": 1, "n_estimators": 8}
QUIET_CATBOOST = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "iterations": 8}


def numbers(seed=0, rows=200, features=4, missing=0.0):
    """A table, and a target in which every feature, and whether it is missing, plays a part."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    gaps = rng.random(X.shape) < missing
    y = (X + 2 * gaps) @ rng.uniform(0.5, 1, features) + X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=rows)
    return np.where(gaps, np.nan, X), y


def categories(seed=0, rows=600, levels=40, missing=0.0):
    """Two numbers and two categorical columns, with the categories not at the front."""
    rng = np.random.default_rng(seed)
    X, y = numbers(seed, rows, 2, missing)
    many, few = rng.integers(levels, size=rows), rng.integers(3, size=rows)
    y = y + 2 * rng.normal(size=levels)[many] + 2 * (few == 1) * (1 + (y > 0))
    town = pd.Categorical.from_codes(many, [f"town {i}" for i in rng.permutation(levels)])
    table = pd.DataFrame({"my age": X[:, 0], "town": town, "size": X[:, 1], "kind": pd.Categorical(few * 10)})
    for name in ("town", "kind"):
        table[name] = table[name].mask(rng.random(rows) < missing)
    return table, y


def labels(y, classes):
    return np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1]))


def centred(predict):
    return lambda table: (margins := predict(table)) - margins.mean(axis=1, keepdims=True)


def request_for(model, rows, background, output="auto"):
    """A request in which the subjects take turns at the model's outputs."""
    schema = Schema.of(rows, background)
    encoded = schema.encode(rows)
    predictor = Predictor.inferred(model, schema, encoded, output)
    outputs = np.arange(len(rows)) % predictor.mixing.shape[1]
    return Request(predictor, encoded, outputs, schema.encode(background), seed=0)


def assert_exact(model, predict, X, background=None, output="auto"):
    """Without a background, the first 6 rows of X are explained against the next 12."""
    rows, background = (X[:6], X[6:18]) if background is None else (X, background)
    request = request_for(model, rows, background, output)
    answer = tree_values(request)
    expected = brute_force_shapley(predict, rows, background)
    means = np.asarray(predict(background), dtype=float).reshape(len(background), -1).mean(axis=0)
    assert (answer.engine, answer.deterministic) == ("tree", True)
    assert_close(answer.values, request.own(expected) if expected.ndim == 3 else expected)
    np.testing.assert_allclose(answer.base_values, means[request.outputs], rtol=1e-5, atol=1e-6)
    return answer

"""Outputs that come from a model's trees, against the model's own."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline

from stability_audit.explainers.trees import many_outputs
from stability_audit.models.predictor import Predictor
from stability_audit.models.trees.forest import Forest
from tests.trees.cases import labels, numbers, request_for

X, y = numbers(rows=400, missing=0.1)
ROWS = np.vstack([X, numbers(seed=1, rows=1_903, missing=0.2)[0], np.zeros((1, 4))])
LIGHT = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}


@pytest.fixture
def asked(monkeypatch):
    """How many rows each call of the model itself had."""
    sizes, ask = [], Predictor._ask
    monkeypatch.setattr(Predictor, "_ask", lambda model, rows: sizes.append(len(rows)) or ask(model, rows))
    return sizes


@pytest.mark.parametrize(
    ("model", "target", "output", "from_trees"),
    [
        (LGBMRegressor(**LIGHT), y, "auto", True),
        (LGBMRegressor(**LIGHT, zero_as_missing=True), y, "auto", True),
        (LGBMRegressor(**LIGHT, min_child_samples=999), y, "auto", True),
        (LGBMClassifier(**LIGHT), labels(y, 3), "auto", True),
        (HistGradientBoostingRegressor(max_iter=20), y, "auto", True),
        (HistGradientBoostingClassifier(max_iter=20), labels(y, 2), "auto", True),
        (LGBMClassifier(**LIGHT), labels(y, 2), "probability", False),
        (LGBMRegressor(**LIGHT, linear_tree=True), y, "auto", False),
    ],
)
def test_they_are_the_models_own(asked, model, target, output, from_trees):
    request = request_for(model.fit(X, target), X[:5], X[5:20], output)
    outputs = many_outputs(request, ROWS)
    assert (max(asked) < len(ROWS)) == from_trees
    np.testing.assert_allclose(outputs, request.model(ROWS), rtol=0, atol=1e-12)


def test_the_model_is_asked_behind_a_step_that_mixes_features():
    rows = np.nan_to_num(ROWS)
    model = make_pipeline(PCA(), HistGradientBoostingRegressor(max_iter=5)).fit(rows[: len(y)], y)
    np.testing.assert_array_equal(
        many_outputs(request_for(model, rows[:5], rows[5:20]), rows)[:, 0], model.predict(rows)
    )


def test_the_model_is_asked_if_the_reading_is_wrong(monkeypatch):
    model, at = HistGradientBoostingRegressor(max_iter=5).fit(X, y), Forest.at
    monkeypatch.setattr(Forest, "at", lambda forest, columns: 1.01 * at(forest, columns))
    np.testing.assert_array_equal(
        many_outputs(request_for(model, X[:5], X[5:20]), ROWS)[:, 0], model.predict(ROWS)
    )


@pytest.mark.parametrize(("base", "settings"), [(LGBMRegressor, LIGHT), (HistGradientBoostingRegressor, {})])
def test_a_subclass_that_changes_a_rare_prediction_is_asked(base, settings):
    class Overruled(base):
        def predict(self, X, **options):
            return np.where(np.asarray(X)[:, 0] > 50, 0, super().predict(X, **options))

    model, rows = Overruled(**settings).fit(X, y), ROWS.copy()
    rows[1, 0] = 99
    assert many_outputs(request_for(model, X[:5], X[5:20]), rows)[1, 0] == 0

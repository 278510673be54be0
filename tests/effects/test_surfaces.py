"""The tree and additive surfaces give what plain prediction gives."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

from stability_audit import effects
from stability_audit.data.schema import Schema
from stability_audit.effects.sample import Sample
from stability_audit.effects.surfaces.calling import Edit, Surface, Sweep
from stability_audit.effects.surfaces.reading import AdditiveSurface, TreeSurface, surface_of
from stability_audit.models.predictor import Predictor
from stability_audit.models.trees import reading
from tests.optional import CatBoostRegressor
from tests.oracles import assert_close


def untidy(seed, rows=300):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": rng.normal(size=rows),
            "kind": pd.Categorical(rng.choice(list("pqrs"), rows)),
            "count": rng.integers(0, 6, rows),
            "gaps": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
        }
    )
    signal = X["a"] * (X["kind"] == "q") + X["count"] / 3 + X["gaps"].fillna(1) * X["a"]
    return X, signal.to_numpy() + rng.normal(scale=0.2, size=rows)


def encoded(estimator, *numeric_steps):
    numbers = make_pipeline(SimpleImputer(), *numeric_steps)
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=numbers, sparse_threshold=1)
    return make_pipeline(columns, estimator)


def as_is(y):
    return y


def counts(y):
    return np.rint(np.exp(y / 2))


def two(y):
    return y > 1


def three(y):
    return np.digitize(y, [0.3, 1.3])


MODELS = {
    "histogram": (HistGradientBoostingRegressor(max_iter=15, loss="poisson"), counts, TreeSurface),
    "lightgbm": (LGBMRegressor(n_estimators=15, verbose=-1, n_jobs=1), as_is, TreeSurface),
    "three classes": (LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1), three, TreeSurface),
    "xgboost": (XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1), two, TreeSurface),
    "catboost": (encoded(CatBoostRegressor(15, verbose=0, allow_writing_files=False)), as_is, TreeSurface),
    "deep tree": (encoded(DecisionTreeRegressor(random_state=0)), as_is, TreeSurface),
    "forest": (encoded(RandomForestClassifier(5, random_state=0)), three, TreeSurface),
    "splines": (encoded(Ridge(), SplineTransformer()), as_is, AdditiveSurface),
    "poisson": (encoded(PoissonRegressor()), counts, AdditiveSurface),
    "logistic": (encoded(LogisticRegression()), three, AdditiveSurface),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_a_shortcut_equals_plain_prediction(name, seed):
    estimator, target, kind = MODELS[name]
    X, y = untidy(seed)
    schema, rng = Schema.of(X), np.random.default_rng(seed)
    everything = schema.encode(X)
    rows, others = everything[:40], everything[40:49]
    model = Predictor.inferred(estimator.fit(X, target(y)), schema, rows)
    fast, plain, sample = surface_of(model, rows), Surface(model), Sample.of(rows, rng.random(40))
    assert type(fast) is kind

    sets = [(0,), (1,), (3,), (3, 0), (1, 2), (0,)]
    sweeps = [Sweep(features, rng.permutation(others[:, features])) for features in sets]
    edits = [Edit(s.features, s.points, rng.integers(40, size=25), rng.integers(9, size=25)) for s in sweeps]
    for question, *arguments in [
        ("dependence", sample, sweeps),
        ("individual", rows, sweeps),
        ("dependence_at_rows", sample, sets),
        ("alone_and_without", sample, [0, 1, 3]),
        ("edited", rows, edits),
        ("responses", rows, edits),
    ]:
        answers = (np.array(list(getattr(surface, question)(*arguments))) for surface in (fast, plain))
        assert_close(*answers)


def test_columns_that_share_a_bit_of_the_path_mask_stay_apart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 70))
    fitted = DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, X[:, 1] * X[:, 65] + X[:, 65])
    for feature in (1, 65):
        fast, plain = (effects.ice(model, X, feature)["effect"] for model in (fitted, fitted.predict))
        assert_close(fast, plain)


def test_a_model_that_is_not_its_trees_is_called_instead():
    class Squared(DecisionTreeRegressor):
        def predict(self, X):
            return super().predict(X) ** 2

    X = np.random.default_rng(0).normal(size=(100, 3))
    for fitted in Squared(max_depth=3), make_pipeline(PCA(), DecisionTreeRegressor(max_depth=3)):
        fitted.fit(X, X[:, 0] + X[:, 1])
        expected = [fitted.predict(np.column_stack([np.full(100, v), X[:, 1:]])).mean() for v in (-1, 1)]
        assert_close(effects.partial_dependence(fitted, X, 0, [-1, 1])["effect"], expected)


def test_a_model_trained_on_an_array_is_given_arrays_as_in_explain():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=list("abc"))
    fitted = LinearRegression().fit(X.to_numpy(), X @ [2, 0, 0])
    with warnings.catch_warnings(action="error"):
        assert_close(effects.partial_dependence(fitted, X, "a", [-1, 1])["effect"], [-2, 2])


def test_a_reading_that_gives_a_column_to_the_wrong_feature_is_not_trusted(monkeypatch):
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = Predictor.inferred(DecisionTreeRegressor(max_depth=4).fit(X, X[:, 0] + X[:, 1]), Schema.of(X), X)
    forest = reading.read_forest(model, X)
    assert type(surface_of(model, X)) is TreeSurface
    monkeypatch.setattr(reading, "read_forest", lambda *_: replace(forest, owners=np.roll(forest.owners, 1)))
    assert type(surface_of(model, X)) is Surface

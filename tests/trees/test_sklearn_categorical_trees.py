"""Trees with `categorical_features` give the Shapley values of brute force."""

import numpy as np
import pytest
from sklearn import ensemble, tree

from tests.samples import quick_audit
from tests.trees.cases import assert_exact, categories, labels

if "categorical_features" not in tree.DecisionTreeRegressor().get_params():
    pytest.skip("categorical trees need scikit-learn 1.10", allow_module_level=True)
OPTIONS = {"categorical_features": "from_dtype", "random_state": 0}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # from scikit-learn's `fit`
@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize(
    ("model", "level_count", "class_count"),
    [
        (tree.DecisionTreeRegressor(**OPTIONS), 40, 0),
        (tree.DecisionTreeClassifier(**OPTIONS), 250, 2),
        (tree.ExtraTreeRegressor(**OPTIONS), 64, 0),
        (ensemble.RandomForestRegressor(4, **OPTIONS), 40, 0),
        (ensemble.RandomForestClassifier(4, **OPTIONS), 5, 2),
        (ensemble.ExtraTreesRegressor(4, **OPTIONS), 500, 0),
        (ensemble.ExtraTreesClassifier(4, **OPTIONS), 40, 3),
    ],
)
def test_tree_engine_matches_brute_force(model, level_count, class_count, missing):
    X, y = categories(levels=level_count, missing=missing)
    model.fit(X[20:], (labels(y, class_count) if class_count else y)[20:])
    predict = model.predict_proba if class_count else model.predict
    assert_exact(model, (lambda table: predict(table)[:, 1]) if class_count == 2 else predict, X)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_bagged_trees_with_separate_category_codes_match_brute_force(splitter):
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(200, 4)) * 3.0
    y = np.sin(X * [1, 2, 3, 4]).sum(axis=1)
    member = tree.DecisionTreeRegressor(splitter=splitter, categorical_features=[0])
    model = ensemble.BaggingRegressor(member, 5, max_features=3, random_state=0).fit(X[20:], y[20:])
    X[:2] = 1  # a category that no tree has seen
    assert_exact(model, model.predict, X)


def test_boosted_categorical_trees_match_brute_force():
    X = np.random.default_rng(0).integers(8, size=(200, 3)) * 3.0
    member = tree.DecisionTreeClassifier(max_depth=2, categorical_features=[1])
    model = ensemble.AdaBoostClassifier(member, n_estimators=5).fit(X, np.sin(X).sum(axis=1) > 0)
    assert_exact(model, model.decision_function, X)


@pytest.mark.filterwarnings("error")
def test_audit_of_a_categorical_forest_is_exact_without_warnings():
    X, y = categories(levels=6)
    X = X.assign(town=X["town"].cat.codes, kind=X["kind"].cat.codes).astype(float)
    result = quick_audit(ensemble.RandomForestRegressor(3, categorical_features=["town"]), X, y)
    assert result.summary.loc["shap", "engine"] == "tree"

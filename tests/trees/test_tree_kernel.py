"""Properties that hold for every library, and the limits of the kernel."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace
from functools import partial
from math import comb

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier, XGBRegressor

from stability_audit.data.task import Classification
from stability_audit.explainers.trees import engine, tree_values
from stability_audit.models.libraries.calling import thread_limit
from stability_audit.models.predictor import Predictor
from stability_audit.models.trees.reading import read_forest
from stability_audit.models.unreadable import Unreadable
from tests.optional import CatBoostClassifier, CatBoostRegressor
from tests.oracles import assert_close, brute_force_shapley
from tests.trees import cases
from tests.trees.cases import assert_exact, centred, labels, numbers, request_for

# For each library: its regressor, its classifier, their options, and how to ask for the margin.
BOOSTERS = {
    "lightgbm": (LGBMRegressor, LGBMClassifier, cases.QUIET_LIGHTGBM, {"raw_score": True}),
    "xgboost": (XGBRegressor, XGBClassifier, cases.QUIET_XGBOOST, {"output_margin": True}),
    "catboost": (
        CatBoostRegressor,
        CatBoostClassifier,
        cases.QUIET_CATBOOST,
        {"prediction_type": "RawFormulaVal"},
    ),
    "sklearn": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {"max_iter": 5, "min_samples_leaf": 2},
        None,
    ),
}


def random_table(rng):
    """Gaps, ties and columns of very different size."""
    features = rng.integers(2, 7)
    X, y = numbers(rng.integers(1000), features=features, missing=rng.choice([0, 0.15]))
    return np.where(rng.random(features) < 0.4, X.round(), X) * 10.0 ** rng.integers(-9, 10, features), y


@pytest.mark.parametrize("library", BOOSTERS)
@pytest.mark.parametrize("seed", range(12))
def test_random_boosters_match_brute_force(library, seed):
    rng = np.random.default_rng(seed)
    regressor, classifier, options, margin = BOOSTERS[library]
    (X, y), classes = random_table(rng), seed % 3 + 1
    model = (regressor if classes == 1 else classifier)(**options, max_depth=int(rng.integers(1, 9)))
    model.fit(X, y if classes == 1 else labels(y, classes))
    predict = (
        partial(model.predict, **margin) if margin else getattr(model, "decision_function", model.predict)
    )
    assert_exact(model, centred(predict) if classes == 3 else predict, X[:4], X[4 : rng.integers(5, 90)])


@pytest.mark.parametrize("seed", range(12))
def test_random_forests_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    X, y = random_table(rng)
    kind = ensemble.RandomForestRegressor if seed % 2 else ensemble.ExtraTreesRegressor
    model = kind(3, max_features=rng.uniform(0.2, 1), random_state=seed).fit(X, y)
    assert_exact(model, model.predict, X[:20], X[20 : rng.integers(21, 90)])


@pytest.mark.parametrize(
    ("subjects", "background"), [(1, 1), (3, 64), (3, 65), (3, 128), (3, 300), (2100, 3)]
)
def test_any_number_of_subjects_and_background_rows(subjects, background):
    X, y = numbers(rows=2500, features=3)
    model = DecisionTreeRegressor().fit(X[:400], y[:400])
    assert_exact(model, model.predict, X[:subjects], X[-background:])


@pytest.mark.parametrize("library", BOOSTERS)
def test_many_subjects_share_the_delegates_of_small_trees(library):
    _, classifier, options, margin = BOOSTERS[library]
    X, y = numbers(rows=400, features=3, missing=0.2)
    model = classifier(**options, max_depth=3).fit(X, labels(y, 3))
    predict = partial(model.predict, **margin) if margin else model.decision_function
    assert_exact(model, centred(predict), X[:390], X[390:])


def test_paths_with_more_features_than_one_vector_holds():
    X = np.random.default_rng(0).integers(2, size=(3000, 11)).astype(float)
    model = DecisionTreeRegressor().fit(X, X.sum(axis=1) % 2 + X[:, 0])
    assert model.get_depth() == 11
    assert_exact(model, model.predict, X[:3], X[3:9])


def shapley_by_leaf(tree, subject, background):
    """Each leaf is a game in which some features must be the subject's, and some must not."""
    values = np.zeros(len(subject))
    stack = [(0, np.ones((1 + len(background), len(subject)), bool))]
    rows = np.vstack([subject, background])
    while stack:
        node, passes = stack.pop()
        if tree.children_left[node] >= 0:
            left = rows[:, tree.feature[node]] <= tree.threshold[node]
            for child, goes in ((tree.children_left[node], left), (tree.children_right[node], ~left)):
                stack.append(
                    (child, passes & (goes[:, None] | (np.arange(len(subject)) != tree.feature[node])))
                )
            continue
        for theirs in passes[1:][(passes[0] | passes[1:]).all(axis=1)]:
            a, c = int((~theirs).sum()), int((~passes[0]).sum())
            worth = tree.value[node].item() / comb(a + c, a)
            values += worth * (~theirs / max(a, 1) - ~passes[0] / max(c, 1))
    return values / len(background)


def test_paths_with_hundreds_of_features():
    rng = np.random.default_rng(0)
    X = np.vstack([np.eye(150), 2 * np.eye(150), np.zeros((5, 150))])
    model = DecisionTreeRegressor(random_state=0).fit(
        X, np.r_[rng.choice([-1, 1], 300) + rng.random(300), [0] * 5]
    )
    assert model.get_depth() > 140
    rows = (rng.random((24, 150)) < np.geomspace(0.005, 0.6, 12).repeat(2)[:, None]) * rng.integers(
        1, 3, (24, 150)
    )
    subjects, background = rows[::2].astype(float), rows[1::2].astype(float)
    expected = [shapley_by_leaf(model.tree_, subject, background) for subject in subjects]
    assert_close(tree_values(request_for(model, subjects, background)).values, expected, 1e-12)


@pytest.mark.parametrize("depth", [3, None])
def test_a_subjects_values_do_not_depend_on_the_other_subjects(depth):
    X, y = numbers(rows=400, features=12)
    model = ensemble.ExtraTreesRegressor(3, max_depth=depth, random_state=0).fit(X, y)
    together = tree_values(request_for(model, X[:300], X[300:])).values
    np.testing.assert_array_equal(tree_values(request_for(model, X[7:9], X[300:])).values, together[7:9])


@pytest.mark.parametrize("kept", [[0, 1, 3], [0, 3]])
def test_a_refit_that_lacks_a_class_lines_up_with_the_others(kept):
    X, y = numbers()
    y = labels(y, 4)
    model = ensemble.RandomForestClassifier(3, random_state=0).fit(X[np.isin(y, kept)], y[np.isin(y, kept)])
    request = request_for(model, X[:8], X[8:20])
    predictor = Predictor.of(model, request.model.schema, task=Classification(pd.RangeIndex(4)))
    request = replace(request, model=predictor, outputs=np.arange(8) % 4)
    expected = brute_force_shapley(lambda table: model.predict_proba(table) @ np.eye(4)[kept], X[:8], X[8:20])
    assert_close(tree_values(request).values, request.own(expected))


def test_a_column_given_to_the_wrong_feature_fails_the_check(monkeypatch):
    X, y = numbers()
    request = request_for(DecisionTreeRegressor().fit(X, y), X[:5], X[5:20])
    swapped = replace(read_forest(request.model, X), owners=np.array([1, 0, 2, 3]))
    monkeypatch.setattr(engine, "read_forest", lambda *_: swapped)
    with pytest.raises(Unreadable, match="differs"):
        tree_values(request)


@pytest.mark.parametrize(
    ("model", "importance"),
    [
        (DecisionTreeRegressor(max_depth=4), lambda model: model.feature_importances_),
        (LGBMRegressor(**cases.QUIET_LIGHTGBM), lambda model: model.booster_.feature_importance("gain")),
        (
            XGBRegressor(**cases.QUIET_XGBOOST, importance_type="total_gain"),
            lambda model: model.feature_importances_,
        ),
    ],
)
def test_a_forest_has_the_models_outputs_and_gains(model, importance):
    X, y = numbers()
    forest = read_forest(request_for(model.fit(X, y + 7), X, X).model, X[:50])
    assert_close(np.diff(forest(X)[:, 0]), np.diff(model.predict(X)))
    gains = np.bincount(forest.feature + 1, forest.gain)[1:]
    assert_close(gains / gains.sum(), importance(model) / importance(model).sum(), 1e-4)
    np.testing.assert_array_equal(np.flatnonzero(forest.depth == 0), forest.nodes.roots)


def test_catboosts_gains_add_up_to_the_variance_of_a_tree():
    X, y = numbers()
    model = CatBoostRegressor(**cases.QUIET_CATBOOST | {"iterations": 1}).fit(X, y)
    forest = read_forest(request_for(model, X, X).model, X)
    assert forest.gain.sum() == pytest.approx(len(X) * model.predict(X).var())


def test_a_forest_is_read_once_and_does_not_keep_its_model_alive():
    X, y = numbers()
    predictor = request_for(DecisionTreeRegressor().fit(X, y), X, X).model
    assert read_forest(predictor, X) is read_forest(predictor, X)
    model = weakref.ref(predictor.model)
    del predictor
    gc.collect()
    assert model() is None


@pytest.mark.parametrize(
    ("option", "model"),
    [
        ("num_threads", LGBMRegressor(verbose=-1, n_estimators=2)),
        ("thread_count", CatBoostRegressor(**cases.QUIET_CATBOOST)),
    ],
)
def test_booster_predictions_follow_the_thread_limit(option, model, monkeypatch):
    X, y = numbers()
    predictor, predict_options = request_for(model.fit(X, y), X, X).model, {}
    monkeypatch.setattr(model, "predict", lambda table, **options: predict_options.update(options) or y)
    with threadpool_limits(1):
        predictor(X)
        assert predict_options[option] == thread_limit() == 1


def test_numba_is_not_imported_until_a_tree_model_comes():
    code = "import sys, stability_audit.explainers.trees; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

from functools import partial

import numpy as np
import pytest

from stability_audit.explainers.trees import tree_values
from stability_audit.models.unreadable import Unreadable
from tests.optional import CatBoostClassifier, CatBoostRanker, CatBoostRegressor
from tests.trees.cases import QUIET_CATBOOST as QUIET
from tests.trees.cases import assert_exact, categories, centred, labels, numbers, request_for

catboost = pytest.importorskip("catboost")
GROWTH = pytest.mark.parametrize("grow_policy", ["SymmetricTree", "Depthwise", "Lossguide"])


def raw(model):
    return partial(model.predict, prediction_type="RawFormulaVal")


@GROWTH
@pytest.mark.parametrize(("nan_mode", "missing_in_training"), [("Min", 0.2), ("Max", 0.2), ("Max", 0)])
def test_missing_values_and_the_bias(grow_policy, nan_mode, missing_in_training):
    X, y = numbers(missing=missing_in_training)
    model = CatBoostRegressor(**QUIET, grow_policy=grow_policy, nan_mode=nan_mode).fit(X, y + 50)
    assert_exact(model, model.predict, numbers(1, missing=0.3)[0])


@GROWTH
@pytest.mark.parametrize("classes", [2, 3])
def test_classifiers_also_from_a_file(tmp_path, grow_policy, classes):
    X, y = numbers()
    model = CatBoostClassifier(**QUIET, grow_policy=grow_policy).fit(
        X, np.array(list("abc"))[labels(y, classes)]
    )
    model.save_model(str(tmp_path / "model.cbm"))
    for form in (model, catboost.CatBoost().load_model(str(tmp_path / "model.cbm"))):
        assert_exact(form, raw(model) if classes == 2 else centred(raw(model)), X)


@pytest.mark.parametrize("loss", ["Poisson", "Tweedie:variance_power=1.5"])
def test_log_links(loss):
    X, y = numbers()
    model = CatBoostRegressor(**QUIET, loss_function=loss, learning_rate=0.1).fit(X, np.exp(y / 5))
    assert_exact(model, lambda table: np.log(model.predict(table)), X)


def test_a_ranker():
    X, y = numbers()
    model = CatBoostRanker(**QUIET).fit(X, labels(y, 4) / 4, group_id=np.arange(len(X)) // 20)
    assert_exact(model, model.predict, X)


def test_early_stopping_scaling_and_sums_of_models():
    X, y = numbers()
    stopped = CatBoostRegressor(**QUIET, early_stopping_rounds=2).fit(X, y, eval_set=(X, -y))
    assert stopped.tree_count_ < QUIET["iterations"]
    stopped.set_scale_and_bias(3.0, [1.0])
    both = catboost.sum_models([stopped, CatBoostRegressor(**QUIET, depth=2).fit(X, y)], [0.3, 2])
    for model in (stopped, both):
        assert_exact(model, model.predict, X)


@GROWTH
@pytest.mark.parametrize("one_hot_max_size", [2, 4, 50])
def test_categories_as_one_hot_and_as_target_statistics(grow_policy, one_hot_max_size):
    X, y = categories(levels=12)
    X = X.astype({"town": str})
    options = {"grow_policy": grow_policy, "one_hot_max_size": one_hot_max_size, "max_ctr_complexity": 1}
    model = CatBoostRegressor(**QUIET, **options, cat_features=["town", "kind"]).fit(X, y)
    X.loc[0, "town"] = "new"
    answer = assert_exact(model, lambda table: model.predict(table[X.columns]), X.iloc[:, ::-1])
    assert answer.values.any(axis=0).all()


def test_categories_in_an_array_of_objects_with_three_classes():
    X, y = categories(levels=5)
    X = X.to_numpy(object)
    model = CatBoostClassifier(**QUIET, cat_features=[1, 3], grow_policy="Depthwise").fit(X, labels(y, 3))
    assert_exact(model, centred(raw(model)), X)


def test_combined_categories_are_refused_with_the_remedy():
    X, y = categories(levels=5)
    y = (X["town"].cat.codes + X["kind"].cat.codes) % 3 + 0.1 * y
    model = CatBoostRegressor(**QUIET, cat_features=["town", "kind"], max_ctr_complexity=2).fit(X, y)
    with pytest.raises(Unreadable, match="max_ctr_complexity=1"):
        tree_values(request_for(model, X[:5], X[5:20]))

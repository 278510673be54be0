from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import DMatrix, XGBClassifier, XGBRegressor

from stability_audit.explainers.trees import tree_values
from tests.trees.cases import QUIET_XGBOOST as QUIET
from tests.trees.cases import assert_exact, categories, centred, labels, numbers, request_for


def raw(model):
    return partial(model.predict, output_margin=True)


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": -999},
        {"booster": "dart", "rate_drop": 0.5},
        {"tree_method": "exact", "gamma": 3},
        {"num_parallel_tree": 3, "subsample": 0.6},
        {"grow_policy": "lossguide", "max_depth": 0},
    ],
    ids=str,
)
def test_regressors_with_missing_values(options):
    X, y = numbers(missing=0.2)
    X = np.nan_to_num(X.round(1), nan=options.get("missing", np.nan))
    model = XGBRegressor(**QUIET, **options).fit(X, y)
    assert_exact(model, model.predict, X)


@pytest.mark.parametrize("objective", ["count:poisson", "reg:gamma", "reg:tweedie"])
def test_log_links(objective):
    X, y = numbers()
    model = XGBRegressor(**QUIET, objective=objective).fit(X, np.exp(y / 3))
    assert_exact(model, lambda table: np.log(model.predict(table)), X)


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({}, 2),
        ({"objective": "binary:logitraw"}, 2),
        ({}, 3),
        ({"objective": "multi:softmax"}, 3),
        ({"num_parallel_tree": 2, "subsample": 0.7}, 3),
        ({"multi_strategy": "multi_output_tree"}, 3),
    ],
    ids=str,
)
def test_classifiers_as_wrappers_and_as_raw_boosters(options, classes):
    X, y = numbers()
    model = XGBClassifier(**QUIET, **options).fit(X, labels(y, classes))
    for form in (model, model.get_booster()):
        assert_exact(form, raw(model) if classes == 2 else centred(raw(model)), X)
        probabilities = request_for(form, X, X).model.response(X)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
        np.testing.assert_array_equal(probabilities.argmax(axis=1), labels_of(raw(model)(X)))


def labels_of(margins):
    return margins > 0 if margins.ndim == 1 else margins.argmax(axis=1)


def test_two_classes_with_a_margin_each():
    X, y = numbers()
    booster = xgboost.train({"objective": "multi:softprob", "num_class": 2}, DMatrix(X, labels(y, 2)), 5)
    assert_exact(booster, lambda table: np.diff(raw(booster)(DMatrix(table)))[:, 0], X)


def test_a_wrapper_stops_early_and_its_raw_booster_does_not():
    X, y = numbers()
    model = XGBRegressor(**QUIET, early_stopping_rounds=3).fit(X, y, eval_set=[(X, -y)], verbose=False)
    booster = model.get_booster()
    stopped = assert_exact(model, model.predict, X)
    whole = assert_exact(booster, lambda table: booster.predict(DMatrix(table)), X)
    assert np.abs(whole.values - stopped.values).max() > 0.1


@pytest.mark.parametrize("max_cat_to_onehot", [1, 100])
def test_native_categories_in_any_order_and_from_a_file(tmp_path, max_cat_to_onehot):
    X, y = categories(missing=0.1)
    model = XGBRegressor(**QUIET, enable_categorical=True, max_cat_to_onehot=max_cat_to_onehot).fit(X, y)
    model.save_model(tmp_path / "model.json")
    towns = sorted(X["town"].cat.categories)
    rows = X.assign(town=X["town"].cat.set_categories(towns))[["kind", "size", "my age", "town"]]
    for form in (model, xgboost.Booster(model_file=tmp_path / "model.json")):
        assert_exact(form, lambda table: model.predict(table[X.columns]), rows)


@pytest.mark.parametrize(("trained", "asked"), [(pd.DataFrame, np.array), (np.array, pd.DataFrame)])
def test_a_raw_booster_takes_arrays_and_frames(trained, asked):
    X, y = numbers()
    model = XGBRegressor(**QUIET).fit(trained(X), y)
    assert_exact(model.get_booster(), model.predict, asked(X))


def test_what_a_sparse_encoding_leaves_out_is_missing():
    X, y = categories(levels=6)
    X = X.assign(size=X["size"] > 0)[["town", "size", "kind"]]
    model = make_pipeline(OneHotEncoder(), XGBRegressor(**QUIET)).fit(X, y)
    assert_exact(model, model.predict, X)


@pytest.mark.filterwarnings("ignore:(?s).*gblinear` is deprecated")
def test_a_linear_booster_is_no_tree_model():
    X, y = numbers()
    model = XGBRegressor(**QUIET, booster="gblinear").fit(X, y)
    assert tree_values(request_for(model.get_booster(), X[:5], X[5:20])) is None

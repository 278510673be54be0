"""Tree models through the public functions, where training and fallbacks come into play."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import stability_audit as sa
from tests.optional import CatBoostClassifier
from tests.oracles import assert_close, brute_force_shapley
from tests.trees.cases import QUIET_LIGHTGBM, QUIET_XGBOOST, categories, labels, numbers

SMALL = {"refits": 4, "subjects": 20, "explainers": ["shap"], "effects": None}
QUIET = {"n_jobs": 1, "track": False, "progress": False}


def audit(model, X, y, **options):
    return sa.audit(model, X, y, **SMALL | QUIET | options)


def with_a_rare_town(X):
    X = X.assign(town=X["town"].cat.add_categories("rare"))
    X.loc[:1, "town"] = "rare"
    return X


def test_a_boosters_probability_gets_its_own_shapley_values():
    X, y = numbers()
    model = LGBMClassifier(**QUIET_LIGHTGBM).fit(X, labels(y, 2))
    explanation = sa.explain(model, X[:5], X[5:25], output="probability")
    assert explanation.engine != "tree"
    assert "margin" in explanation.fallback
    assert_close(explanation.values, brute_force_shapley(model.predict_proba, X[:5], X[5:25])[..., 1])


def test_linear_leaves_go_to_the_sampler_and_the_result_says_so():
    X, y = numbers()
    model = LGBMRegressor(**QUIET_LIGHTGBM, linear_tree=True)
    assert "linear_tree" in " ".join(audit(model, X, y).record.notes)
    explanation = sa.explain(model.fit(X, y), X[:5], X[5:25])
    assert_close(explanation.values, brute_force_shapley(model.predict, X[:5], X[5:25]))


def test_rows_and_background_in_different_orders():
    X, y = numbers()
    X = pd.DataFrame(X, columns=list("abcd"))
    model = LGBMRegressor(**QUIET_LIGHTGBM).fit(X, y)
    explanation = sa.explain(model, X[list("dcba")][:5], X[list("badc")][5:150])
    assert explanation.engine == "tree"
    assert_close(explanation.values[:, ::-1], brute_force_shapley(model.predict, X[:5], X[5:150]))


def test_xgboost_takes_text_labels_and_halves_that_lack_a_category():
    X, y = categories(rows=200, levels=4)
    names = np.array(["low", "middle", "high"])[labels(y, 3)]
    model = XGBClassifier(**QUIET_XGBOOST, enable_categorical=True)
    result = audit(model, with_a_rare_town(X), names, subjects=None)
    assert result.summary.loc["shap", "engine"] == "tree"
    assert np.isfinite(result.attributions["shap"]).all()


def test_catboost_with_a_list_of_categories_is_retrained_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = categories(rows=200, levels=4)
    model = CatBoostClassifier(iterations=5, cat_features=["town", "kind"], verbose=0)
    result = audit(model, with_a_rare_town(X), labels(y, 2))
    assert result.summary.loc["shap", "engine"] == "tree"
    assert not model.is_fitted()
    assert not list(tmp_path.iterdir())


def test_an_encoder_that_meets_a_rare_category_is_named_with_the_remedy():
    X, y = categories(rows=200, levels=4)
    encoder = make_column_transformer((OneHotEncoder(), ["town", "kind"]), remainder="passthrough")
    with pytest.raises((sa.InputError, sa.FitError), match=r"(?s)town.*handle_unknown"):
        audit(make_pipeline(encoder, RandomForestRegressor(3)), with_a_rare_town(X), y, subjects=None)

"""In each case under "Where shap differs" in the manual, shap is wrong or raises an error."""

import numpy as np
import pytest
import shap
from lightgbm import LGBMRegressor
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor
from xgboost import XGBRegressor

from tests.optional import CatBoostClassifier, CatBoostRegressor
from tests.oracles import assert_close, brute_force_shapley
from tests.trees.cases import (
    QUIET_CATBOOST,
    QUIET_LIGHTGBM,
    QUIET_XGBOOST,
    assert_exact,
    categories,
    labels,
    numbers,
)

pytestmark = pytest.mark.parametrize("experimental", [False, True])
X, y = NUMERIC = numbers()
CODES = np.arange(len(X)) % 5
CODED = np.column_stack([X, CODES]), y + 3 * (CODES % 2)


def compute_shap_values(model, rows, background, experimental):
    return shap.TreeExplainer(model, background, enable_experimental=experimental).shap_values(rows)


def test_shap_matches_brute_force_on_a_plain_model_up_to_100_background_rows(experimental):
    model = LGBMRegressor(**QUIET_LIGHTGBM).fit(X, y)
    expected = brute_force_shapley(model.predict, X[:6], X[:100])
    assert_close(compute_shap_values(model, X[:6], X[:100], experimental), expected, 1e-6)
    expected = brute_force_shapley(model.predict, X[:6], X)
    assert not np.allclose(compute_shap_values(model, X[:6], X, experimental), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (HistGradientBoostingRegressor(max_iter=8, categorical_features=[4]), CODED),
        (LGBMRegressor(**QUIET_LIGHTGBM, boosting_type="rf", subsample=0.7, subsample_freq=1), NUMERIC),
        (XGBRegressor(**QUIET_XGBOOST, booster="dart", rate_drop=0.5), NUMERIC),
        (CatBoostRegressor(**QUIET_CATBOOST, nan_mode="Max"), numbers(missing=0.2)),
    ],
)
def test_shap_returns_other_values_than_brute_force(model, data, experimental):
    model.fit(*data)
    rows, background = data[0][:6], data[0][6:40]
    expected = assert_exact(model, model.predict, rows, background).values
    actual = compute_shap_values(model, rows, background, experimental)
    assert np.abs(actual - expected).max() > 0.1 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (LGBMRegressor(**QUIET_LIGHTGBM), categories(), "categorical"),
        (XGBRegressor(**QUIET_XGBOOST, enable_categorical=True), categories(), "categorical"),
        (CatBoostRegressor(**QUIET_CATBOOST, grow_policy="Depthwise"), NUMERIC, "no attribute"),
        (CatBoostClassifier(**QUIET_CATBOOST), (X, labels(y, 3)), "no attribute"),
        (GradientBoostingClassifier(n_estimators=3), (X, labels(y, 3)), "binary"),
    ],
)
def test_shap_raises_an_error(model, data, message, experimental):
    model.fit(*data)
    with pytest.raises(Exception, match=message):
        compute_shap_values(model, data[0][:6], data[0][6:40], experimental)

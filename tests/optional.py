"""CatBoost's estimators. Where CatBoost is not installed, a placeholder skips each test that uses one."""

from importlib.util import find_spec

import pytest

HAS_CATBOOST = find_spec("catboost") is not None


class MissingCatBoostEstimator:
    """Can be constructed in a list of test parameters, whose other entries then still run."""

    def __init__(self, *args, **kwargs):
        pass

    def fit(self, *args, **kwargs):
        pytest.skip("catboost is not installed")

    get_params = fit


if HAS_CATBOOST:
    from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor
else:
    CatBoostClassifier = CatBoostRanker = CatBoostRegressor = MissingCatBoostEstimator

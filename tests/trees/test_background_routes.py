"""Routes give the Shapley values of the background rows, and depend only on counts of those rows."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from stability_audit.explainers.trees.background_routes import BackgroundRoutes, compute_split_bits
from stability_audit.explainers.trees.engine import shapley
from stability_audit.models.trees.reading import read_forest
from tests.oracles import brute_force_shapley
from tests.trees.cases import QUIET_LIGHTGBM, categories, numbers, request_for


def read_case(model, X, y, background_size):
    request = request_for(model.fit(X, y), X[:5], X[5 : 5 + background_size])
    forest = read_forest(request.model, request.background)
    return request, forest, forest.columns(request.background)


@pytest.mark.parametrize("background_size", [1, 20, 64, 129, 300])
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ExtraTreesRegressor(3, random_state=0), numbers(rows=400, missing=0.1)),
        (LGBMRegressor(**QUIET_LIGHTGBM), categories(missing=0.1)),
        (HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=400), numbers(rows=400)),
    ],
    ids=["deep", "categorical", "without splits"],
)
def test_values_from_routes_match_brute_force(model, data, background_size):
    X, y = data
    request, forest, background = read_case(model, X, y, background_size)
    routes = BackgroundRoutes.from_split_bits(forest, compute_split_bits(forest, background), background_size)
    actual = shapley(forest, forest.columns(request.rows), request.outputs, routes, 4)
    expected = brute_force_shapley(model.predict, X[:5], X[5 : 5 + background_size])
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_routes_do_not_depend_on_the_order_of_the_rows():
    _, forest, background = read_case(ExtraTreesRegressor(3, random_state=0), *numbers(), 100)
    shuffled = np.random.default_rng(0).permutation(background)
    np.testing.assert_array_equal(
        compute_split_bits(forest, shuffled), compute_split_bits(forest, background)
    )


def test_routes_do_not_link_features_that_share_no_path():
    """The tree tests column 1 on one side of its root, and column 2 on the other."""
    X = np.random.default_rng(0).choice([-1.0, 1.0], size=(400, 3))
    y = 10 * X[:, 0] + np.where(X[:, 0] > 0, X[:, 1], X[:, 2])
    _, forest, background = read_case(DecisionTreeRegressor(max_depth=2), X, y, 100)
    relinked, is_right = background.copy(), background[:, 0] > 0
    relinked[is_right, 2] = np.roll(background[is_right, 2], 1)
    assert sorted(map(tuple, relinked)) != sorted(map(tuple, background))
    np.testing.assert_array_equal(
        compute_split_bits(forest, relinked), compute_split_bits(forest, background)
    )

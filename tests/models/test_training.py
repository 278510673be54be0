import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Schema
from stability_audit.models.estimators import fresh
from stability_audit.models.training import Recipe
from tests.optional import CatBoostClassifier
from tests.samples import linear_table, quick_audit

X, y = linear_table(200)
ALL = np.arange(200)


def trained(model, X, y, rows=ALL, output="auto", **companions):
    recipe = Recipe(model, Dataset.of(X, y, **companions), Schema.of(X))
    return recipe.train(rows, rows, 0, output)


def test_every_nested_seed_is_new_and_distinct_unless_held():
    voters = VotingRegressor([(name, RandomForestRegressor(random_state=1)) for name in "ab"])

    def seeds(seed, hold_seed=False):
        return [forest.random_state for _, forest in fresh(voters, seed, hold_seed=hold_seed).estimators]

    assert len({*seeds(0), *seeds(1), 1}) == 5
    assert seeds(0, hold_seed=True) == [1, 1]


def test_a_frozen_step_is_left_as_it_is():
    forest = RandomForestRegressor(2, random_state=1).fit(X, y)
    fresh(FrozenEstimator(forest), 0, hold_seed=False)
    assert forest.random_state == 1


@pytest.mark.parametrize("leak", ["bootstrap", "groups"])
def test_copies_of_a_row_do_not_leak_into_inner_cross_validation(leak):
    rng = np.random.default_rng(0)
    noise, copies = rng.normal(size=200), rng.permutation(np.repeat(np.arange(50), 4))
    search = GridSearchCV(DecisionTreeRegressor(), {"max_depth": [None]})
    assert search.fit(X.iloc[copies], noise[copies]).best_score_ > 0.5
    if leak == "bootstrap":
        model = trained(search, X, noise, copies)
    else:
        model = trained(search, X.to_numpy()[copies], noise[copies], groups=copies)
    assert model.model.best_score_ < 0


def test_a_function_can_tell_the_copies_of_a_row_and_gets_their_weights():
    given = {}

    def train(X, y, seed, groups, sample_weight):
        given.update(ids=X.index, y=y, groups=groups, weights=sample_weight)
        return KNeighborsRegressor(1).fit(X, y)

    trained(train, X, y, np.array([3, 3, 5]), sample_weight=ALL + 1.0)
    assert given["ids"].tolist() == given["y"].index.tolist() == ["003", "003", "005"]
    assert given["groups"].tolist() == [3, 3, 5]
    assert given["weights"].tolist() == [4, 4, 6]


def test_weights_reach_the_end_of_a_pipeline_in_a_search():
    weights = np.random.default_rng(0).exponential(size=200)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), LinearRegression()), {"linearregression__fit_intercept": [True]}
    )
    model = trained(search, X, y, sample_weight=weights)
    expected = LinearRegression().fit(X, y, weights).predict(X)
    np.testing.assert_allclose(model(X.to_numpy())[:, 0], expected)


def counts():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 20, 200)
    return rng.poisson(exposure * np.exp(0.5 * X["a"] - 1)), exposure


def test_exposure_trains_an_estimator_as_an_offset_would():
    import statsmodels.api as sm

    claims, exposure = counts()
    model = trained(PoissonRegressor(alpha=0, tol=1e-10), X, claims, exposure=exposure)
    oracle = sm.GLM(claims, sm.add_constant(X), sm.families.Poisson(), exposure=exposure).fit()
    np.testing.assert_allclose(model.model.coef_, oracle.params[1:], atol=1e-5)
    result = quick_audit(PoissonRegressor(), X, claims, exposure=exposure)
    assert (result.output, "deviance" in result.accuracy.index) == ("margin", True)


@pytest.mark.parametrize("how", ["offset", "weight"])
def test_xgboost_with_exposure_predicts_the_rate(how):
    from xgboost import XGBRegressor

    def train(X, y, exposure):
        model = XGBRegressor(objective="count:poisson", n_estimators=60, max_depth=2)
        if how == "offset":
            return model.fit(X, y, base_margin=np.log(exposure))
        return model.fit(X, y / exposure, sample_weight=exposure)

    claims, exposure = counts()
    rates = trained(train, X, claims, exposure=exposure).response(X.to_numpy())
    assert rates @ exposure == pytest.approx(claims.sum(), rel=0.03)


def test_xgboost_takes_text_labels_and_a_half_that_lacks_a_class():
    from xgboost import XGBClassifier

    labels = pd.qcut(X["a"], 4, labels=list("pqrs")).astype(str)
    rows = np.flatnonzero(labels != "q")
    probabilities = trained(XGBClassifier(n_estimators=5), X, labels, rows).response(X.to_numpy())
    assert not probabilities[:, 1].any()
    assert (np.array(list("pqrs"))[probabilities[rows].argmax(axis=1)] == labels.iloc[rows]).mean() > 0.95


def test_catboost_is_copied_with_its_categories_and_writes_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    table = X.assign(ward=np.where(X["b"] > 0, "north", "south"))
    result = quick_audit(
        CatBoostClassifier(iterations=10, depth=2, cat_features=["ward"]), table, y > 0, refits=2
    )
    assert result.summary.loc["shap", "engine"] == "tree"
    assert (list(tmp_path.iterdir()), capfd.readouterr().out) == ([], "")


def test_integer_codes_reach_a_predict_function_as_integers():
    table = X.assign(code=ALL % 3)

    def train(X, y):
        ridge = Ridge().fit(X, y)
        return lambda rows: ridge.predict(rows) + rows["code"].astype(str).map({"0": 0, "1": 5, "2": 9})

    result = quick_audit(train, table, y, explainers=("shap", "lime"), effects="auto")
    assert (result.feature_stability.xs("code", level="feature")["rank"] <= 2).all()

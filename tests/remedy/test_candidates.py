"""Each candidate trains, does what it says, and learns from its own rows alone."""

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neighbors, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

import stability_audit as sa
from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Schema
from stability_audit.models.libraries import library_of
from stability_audit.models.training import Recipe
from stability_audit.remedy.candidates import Candidate, regularised
from stability_audit.remedy.learning import Monotone, StableFeatures
from tests.optional import CatBoostRegressor
from tests.samples import QUICK, quick_audit

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 12)), columns=list("abcdefghijkl"))
Y = 2 * X["a"] - 2 * X["b"] + 2 * X["c"] ** 2 + rng.normal(size=300)
NOISE = pd.Series(rng.poisson(3, 300) + rng.random(300))
ALL = np.arange(300)

MODELS = [
    LGBMRegressor(n_estimators=10),
    LGBMRegressor(n_estimators=10, data_sample_strategy="goss"),
    XGBRegressor(n_estimators=10),
    CatBoostRegressor(n_estimators=10, max_depth=6, eta=0.3),
    ensemble.HistGradientBoostingRegressor(max_iter=10),
    ensemble.GradientBoostingRegressor(n_estimators=10),
    ensemble.RandomForestRegressor(5),
    tree.DecisionTreeRegressor(),
    MLPRegressor(hidden_layer_sizes=(8,), solver="lbfgs", max_iter=30),
    neighbors.KNeighborsRegressor(),
    svm.SVR(),
    linear_model.LinearRegression(),
    linear_model.Lasso(0.01),
    linear_model.RidgeCV(),
    linear_model.PoissonRegressor(alpha=0),
    linear_model.LogisticRegression(),
    make_pipeline(FunctionTransformer(), linear_model.Ridge()).fit(X, Y),
    sa.Averaged(linear_model.Ridge(), 2),
    "linear",
    "forest",
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: repr(model)[:24].partition(" at ")[0])
def test_regularised_models_learn_less_noise(model):
    y = NOISE > 3.5 if isinstance(model, linear_model.LogisticRegression) else NOISE
    data, schema = Dataset.of(X, y), Schema.of(X)

    def spread(model):
        return Recipe(model, data, schema).train(ALL, ALL, 0, "auto")(X.to_numpy()).std()

    start = Recipe(model, data, schema).model
    before = repr(start.get_params())
    steps = list(regularised(Candidate(start)))
    assert len(steps) == 3
    assert spread(steps[-1].model) < 0.8 * spread(start)
    assert repr(start.get_params()) == before


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize(("C", "expected_penalties"), [(0.01, [1e3, 1e4, 1e5]), (np.inf, [10, 100, 1000])])
def test_logistic_remedies_scale_the_penalty_given_as_c(C, expected_penalties):
    steps = regularised(Candidate(linear_model.LogisticRegression(C=C)))
    for step, penalty in zip(steps, expected_penalties, strict=True):
        expected = linear_model.LogisticRegression(C=1 / penalty).fit(X, Y > 2)
        np.testing.assert_allclose(step.model.fit(X, Y > 2).coef_, expected.coef_, rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(n_estimators=10, learning_rate=0.05),
        LGBMRegressor(num_iterations=10, learning_rate=0.05),
        XGBRegressor(n_estimators=3),
        XGBRegressor(n_estimators=10, eta=0.05),
        CatBoostRegressor(n_estimators=10, eta=0.05),
        CatBoostRegressor(n_estimators=10),
        ensemble.HistGradientBoostingRegressor(max_iter=10, learning_rate=0.05),
        ensemble.GradientBoostingRegressor(n_estimators=10, learning_rate=0.05),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:Found `num_iterations` in params")
def test_boosting_candidates_learn_as_much_of_a_step_function(model):
    """Every split finds the step, so the learned share depends on the total shrinkage alone."""
    is_high = np.arange(300) % 2 == 1
    features = pd.DataFrame(dict.fromkeys("abcd", is_high), dtype=float)
    data, schema = Dataset.of(features, is_high * 10.0, task="regression"), Schema.of(features)

    def measure_step(model):
        return np.ptp(Recipe(model, data, schema).train(ALL, ALL, 0, "auto")(features.to_numpy()))

    expected = measure_step(model)
    for candidate in regularised(Candidate(model)):
        assert measure_step(candidate.model) == pytest.approx(expected, rel=0.12)


def test_boosting_candidates_are_charged_for_further_rounds():
    model = ensemble.GradientBoostingRegressor(max_depth=2)
    steps = [(step.model.n_estimators, step.cost) for step in regularised(Candidate(model))]
    assert steps == [(100, 1), (200, 2), (300, 3)]


def test_catboost_remedies_are_valid_on_a_gpu():
    """CatBoost validates parameters without a GPU."""
    catboost = pytest.importorskip("catboost")
    model = CatBoostRegressor(iterations=50, task_type="GPU", loss_function="RMSE")
    steps = list(regularised(Candidate(model)))
    assert [step.model.get_params()["depth"] for step in steps] == [5, 3, 2]
    for step in steps:
        catboost.core._check_train_params(step.model.get_params())
        assert "columns" not in step.words
    assert library_of(model).monotone(model, [1, -1]) == {}


def test_a_description_holds_only_what_changed():
    def words(model):
        return [each.words for each in regularised(Candidate(model))]

    assert words(ensemble.GradientBoostingRegressor(max_depth=3))[0] == (
        "stronger regularisation (max_features=0.5, subsample=0.7)"
    )
    assert words(tree.DecisionTreeRegressor(max_depth=3, min_samples_leaf=20))[1:] == [
        "nothing, since the model is regularised this much already",
        "stronger regularisation (max_depth=2)",
    ]
    assert words(tree.DecisionTreeRegressor())[0].startswith("a tree of depth 5 at most")


def test_a_search_and_a_function_are_not_looked_into():
    for model in GridSearchCV(linear_model.Ridge(), {"alpha": [1]}), lambda X, y: None:
        assert list(regularised(Candidate(model))) == []


def test_stable_features_are_those_that_act():
    fitted = StableFeatures(LGBMRegressor(n_estimators=30), random_state=0).fit(X, Y)
    explanation = sa.explain(fitted, X[:30], X[30:50])
    used = set(X.columns[np.abs(explanation.values).sum(axis=0) > 0])
    assert explanation.engine == "tree"
    assert set("abc") <= used
    assert len(used) <= 7


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("positive", [False, True])
def test_constraints_follow_each_feature_through_a_pipeline(positive):
    table = X.assign(ward=np.resize(["north", "south", "east"], 300))
    steps = make_column_transformer(
        (OneHotEncoder(), ["ward"]), (FunctionTransformer(np.negative), ["a"]), ("passthrough", ["c", "b"])
    )
    data = Dataset.of(table, Y > 1.5)
    data = Dataset(data.X, data.y, data.task.explaining(positive))
    model = Monotone(make_pipeline(steps, LGBMClassifier(n_estimators=30, min_child_samples=10)))
    trained = Recipe(model, data, Schema.of(table)).train(ALL, ALL, 0, "auto")
    assert trained.parts.estimator.monotone_constraints == [0, 0, 0, -1, 0, -1]


def test_selecting_features_makes_no_noise_look_stable():
    """Features that were chosen on all rows would agree between any two halves of them."""
    wide = np.random.default_rng(1).normal(size=(300, 100))
    result = quick_audit(StableFeatures(linear_model.Ridge()), wide, NOISE, refits=10, subjects=40)
    assert abs(result.summary.loc["shap", "replicability"]) < 0.25


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
@pytest.mark.parametrize(
    "model",
    [
        sa.Averaged(LGBMRegressor(n_estimators=5), 2, rows=0.8, columns=0.6),
        sa.Averaged(lambda X, y: linear_model.Ridge().fit(X, y), 2, rows=0.8),
        StableFeatures("linear"),
        Monotone(LGBMRegressor(n_estimators=5)),
    ],
    ids=["averaged", "function", "stable features", "monotone"],
)
def test_every_kind_of_recipe_ships(model, tmp_path):
    explainer = joblib.load(sa.StableExplainer(model, **QUICK).fit(X, Y).save(tmp_path / "file"))
    explanation = explainer.explain(X[:5])
    assert explanation.engine in ("tree", "additive")
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, explainer.model_.predict(X[:5]), atol=1e-5)
    assert len(explainer.reasons(X[:5]))

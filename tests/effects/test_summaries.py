"""Interactions, importances, coefficients and surrogates of one fitted model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lightgbm import LGBMRegressor
from sklearn import inspection, metrics
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from stability_audit import effects
from stability_audit.errors import InputError
from tests.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("error")


def normal(rows, width=4, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, width))).add_prefix("x")


def factorial(width):
    """Features that are exactly independent and centred."""
    return pd.DataFrame(np.indices([4] * width).reshape(width, -1).T - 1.5).add_prefix("x")


def naive_dependence(predict, X, names):
    values = np.array([predict(X.assign(**X.iloc[i][names])).mean() for i in range(len(X))])
    return values - values.mean()


def test_an_additive_model_has_no_interaction():
    X = normal(150).assign(x1=lambda table: table["x0"] + table["x1"] / 3)
    stumps = GradientBoostingRegressor(max_depth=1, n_estimators=30).fit(X, X["x0"] * X["x1"] + X["x1"])
    for model in stumps, lambda table: np.sin(table["x0"]) + table["x1"] ** 2 + table["x3"]:
        assert effects.h_statistic(model, X, ("x0", "x1")) == 0
        found = effects.interactions(model, X, leading=2)
        assert found.feature_interactions["h_squared"].max() < 1e-12
        assert list(found.decomposition["share"]) == pytest.approx([1, 0, 0])


def test_features_without_any_effect_have_no_interaction():
    assert effects.h_statistic(lambda table: table["x0"] / 3 + 7, normal(50), ("x1", "x2")) == 0


def test_a_pure_product_is_all_interaction():
    X = factorial(3)
    product = DecisionTreeRegressor().fit(X, X["x0"] * X["x1"])
    for model in product, lambda table: table["x0"] * table["x1"]:
        assert effects.h_statistic(model, X, ("x0", "x1")) == pytest.approx(1)
        assert effects.interactions(model, X).pair_interactions["strength"][0] == pytest.approx(1.25)


@pytest.mark.parametrize("opaque", [False, True])
def test_h_equals_its_definition(opaque):
    X = normal(40).round(1)
    fitted = RandomForestRegressor(3, random_state=0).fit(X, X["x0"] * X["x1"] + X["x0"] * X["x2"])
    a, b, both, others, whole = (
        naive_dependence(fitted.predict, X, names)
        for names in (["x0"], ["x1"], ["x0", "x1"], ["x1", "x2", "x3"], list(X))
    )
    model = fitted.predict if opaque else fitted
    assert effects.h_statistic(model, X, ("x0", "x1")) == pytest.approx(np.var(both - a - b) / np.var(both))
    found = effects.interactions(model, X, ["x0"], pairs=[("x0", "x1")])
    assert found.pair_interactions["strength"].item() == pytest.approx(np.std(both - a - b))
    assert found.feature_interactions["h_squared"].item() == pytest.approx(
        np.var(whole - a - others) / np.var(whole)
    )


def test_weights_count_like_copies_of_rows():
    X, copies = normal(30), np.random.default_rng(0).integers(0, 4, 30)

    def predict(table):
        return table["x0"] * np.exp(table["x1"])

    expected = effects.h_statistic(predict, X.loc[X.index.repeat(copies)], ("x0", "x1"))
    assert effects.h_statistic(predict, X, ("x0", "x1"), sample_weight=copies) == pytest.approx(expected)


def test_the_decomposition_splits_the_variance_by_order():
    found = effects.interactions(lambda t: 2 * t["x0"] + t["x0"] * t["x1"] + t.prod(axis=1), factorial(3))
    variances = np.array([4 * 1.25, 1.25**2, 1.25**3])
    assert_close(found.decomposition["share"], variances / variances.sum(), 1e-9)


def test_the_screen_finds_a_weak_pair_among_strong_additive_features_cheaply():
    asked = []

    def predict(table):
        asked.append(len(table))
        return 10 * table[:, :20].sum(axis=1) + table[:, 37] * table[:, 81]

    found = effects.interactions(predict, normal(80, 100).to_numpy(), leading=3)
    assert list(found.pair_interactions.loc[0, ["feature", "feature_2", "rank"]]) == ["x37", "x81", 1]
    assert sum(asked) < 20 * 80**2  # all pairs would take 5,050 squares


@pytest.mark.parametrize("task", ["regression", "classes", "counts"])
def test_permutation_importance_agrees_with_scikit_learn(task):
    X, rng = normal(300, 3), np.random.default_rng(1)
    signal, weights, exposure = X["x0"] + X["x1"] / 2, rng.random(300), rng.uniform(0.5, 2, 300)
    if task == "counts":
        totals = rng.poisson(exposure * np.exp(signal / 2))
        fitted, y, scoring = PoissonRegressor(alpha=0), totals / exposure, "neg_mean_poisson_deviance"
        ours, weights = {"y": totals, "exposure": exposure}, exposure
    elif task == "classes":
        y = np.array(["low", "mid", "high"])[np.digitize(signal + rng.normal(size=300), [-1, 1])]
        fitted, scoring, ours = LogisticRegression(), "neg_log_loss", {"y": y, "sample_weight": weights}
    else:
        y = signal + rng.normal(size=300)
        fitted, scoring = DecisionTreeRegressor(max_depth=4), "neg_mean_squared_error"
        ours = {"y": y, "sample_weight": weights}
    fitted.fit(X, y)
    theirs = inspection.permutation_importance(
        fitted, X, y, scoring=scoring, n_repeats=40, sample_weight=weights, random_state=0
    )
    table = effects.permutation_importance(fitted, X, repeats=1000, **ours).set_index("feature").loc[list(X)]
    assert list(table["rank"]) == [1, 2, 3]
    assert np.all(
        np.abs(table["difference"] - theirs.importances_mean) <= 4 * theirs.importances_std / 40**0.5 + 1e-12
    )
    intact = -metrics.get_scorer(scoring)(fitted, X, y, sample_weight=weights)
    assert_close(table["ratio"], 1 + table["difference"] / intact, 1e-9)


def test_a_set_is_shuffled_as_one():
    X = normal(2000).assign(x1=lambda table: table["x0"])
    y = X["x2"] + np.random.default_rng(1).normal(size=2000)
    table = effects.permutation_importance(
        lambda t: t["x0"] - t["x1"] + t["x2"], X, y, ["x0", "x3"], feature_sets={"twins": ["x0", "x1"]}
    ).set_index("feature")
    assert table["difference"].to_dict() == pytest.approx({"x0": 2, "x3": 0, "twins": 0}, abs=0.15)
    assert list(table.index[table["is_set"]]) == ["twins"]


def test_gain_is_the_librarys_own_summed_over_a_features_columns():
    X = normal(300, 2).assign(kind=np.random.default_rng(1).choice(list("pqr"), 300))
    y = X["x0"] + X["kind"].map({"p": 0, "q": 1, "r": 3})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    for model in (
        GradientBoostingRegressor(n_estimators=10),
        LGBMRegressor(importance_type="gain", verbose=-1, n_jobs=1),
    ):
        fitted = make_pipeline(encoder, model).fit(X, y)
        expected = np.bincount([2, 2, 2, 0, 1], model.feature_importances_)
        table = effects.tree_importance(fitted, X).set_index("feature").loc[list(X)]
        assert_close(table["gain"], 100 * expected / expected.max(), 1e-4)


def test_minimal_depth_equals_a_walk_through_each_tree():
    X = normal(200, 6)
    forest = RandomForestRegressor(5, max_depth=4, random_state=0).fit(X, 3 * X["x0"] + X["x1"])
    depths = []
    for tree in (member.tree_ for member in forest.estimators_):
        own = tree.compute_node_depths() - 1
        depths.append([min(own[tree.feature == j], default=tree.max_depth) for j in range(6)])
    table = effects.tree_importance(forest, X).set_index("feature").loc[list(X)]
    assert_close(table["minimal_depth"], np.mean(depths, axis=0))


def test_coefficients_are_in_the_users_units_behind_scalers_and_encoders():
    X = normal(400, 2).assign(x0=lambda t: 1000 * t["x0"], kind=["p", "q", "q", "r"] * 100)
    y = X["x0"] / 500 + X["x1"] ** 2 + X["kind"].map({"p": 1, "q": 4, "r": 9})
    steps = (OneHotEncoder(), ["kind"]), (StandardScaler(), ["x0"]), (SplineTransformer(), ["x1"])
    table = effects.coefficients(
        make_pipeline(make_column_transformer(*steps), LinearRegression()).fit(X, y), X
    )
    assert list(table["level"].fillna("")) == ["", "", "p", "q", "r"]
    np.testing.assert_allclose(table["coefficient"], [0.002, np.nan, -3, 0, 5], atol=1e-8)
    assert table["per_deviation"][0] == pytest.approx(0.002 * X["x0"].std(ddof=0))


def test_a_statsmodels_glm_gives_its_own_coefficients_as_factors():
    X = normal(300, 3)
    counts = np.random.default_rng(1).poisson(np.exp(X["x0"] / 2))
    fitted = sm.GLM.from_formula("y ~ x0 + x1 + x2", X.assign(y=counts), family=sm.families.Poisson()).fit()
    assert_close(effects.coefficients(fitted, X)["factor"], np.exp(fitted.params[1:]))


def test_each_surrogate_imitates_its_own_kind_of_model():
    X = normal(900, 2).assign(x0=lambda t: np.rint(t["x0"]), kind=["p", "q", "r"] * 300)
    steps = effects.surrogate(lambda t: 5.0 * (t["x0"] > 0) * (t["kind"] == "q"), X, depth=2)
    assert steps.surrogate["fidelity"][0] == pytest.approx(1)
    assert steps.surrogate["fidelity"][1] < 0.6
    assert steps.surrogate_rules.set_index("rule")["effect"]["x0 > 0 and kind = q"] == pytest.approx(5)

    line = effects.surrogate(lambda t: 3 * t["x1"] - 2 * (t["kind"] == "r") + (t["kind"] == "q"), X)
    assert line.surrogate["fidelity"][1] == pytest.approx(1)
    terms = line.surrogate_terms.set_index("term")["coefficient"]
    assert terms[["x0", "x1"]].to_list() == pytest.approx([0, 3], abs=1e-4)


def test_fidelity_is_judged_on_rows_that_the_surrogate_did_not_learn():
    found = effects.surrogate(lambda table: np.sin(1e4 * table["x0"]), normal(150, 60), depth=6)
    assert found.surrogate["fidelity"].max() < 0


def test_an_effect_that_does_not_suit_the_model_says_so():
    X = normal(60)
    trees, line = (
        HistGradientBoostingClassifier(max_iter=2).fit(X, X["x0"] > 0),
        LinearRegression().fit(X, X["x0"]),
    )
    for call, message in [
        (lambda: effects.coefficients(trees, X), "not linear"),
        (lambda: effects.tree_importance(line, X), "no trees"),
        (lambda: effects.surrogate(line, X[:10]), "needs 30 rows"),
        (lambda: effects.h_statistic(line, X, "x0"), "pair of two"),
        (lambda: effects.permutation_importance(line, X, X["x0"][:5]), "lengths"),
        (lambda: effects.permutation_importance(line, X, X["x0"], deviance_power=1), "smallest target"),
        (lambda: effects.permutation_importance(line, X, X["x0"], exposure=np.ones(60)), "negative"),
        (lambda: effects.permutation_importance(trees, X, ["yes"] * 60), "class in y"),
    ]:
        with pytest.raises(InputError, match=message):
            call()

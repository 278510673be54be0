"""Partial dependence, ICE, M-plots and ALE of one fitted model."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn import inspection
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.neighbors import KNeighborsRegressor

from stability_audit import effects
from stability_audit.errors import InputError
from tests.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("error")


def independent(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    return X.assign(kind=pd.Categorical(rng.choice(list("pqr"), rows)))


def correlated(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.uniform(-1, 1, rows)
    return pd.DataFrame({"a": a, "b": a + rng.normal(scale=0.1, size=rows), "c": rng.normal(size=rows)})


def truth(X):
    return (X["a"] * X["b"] + np.sin(X["c"]) + (X["kind"] == "q") * X["a"]).to_numpy()


def sklearns(fitted, X, features, grids, **options):
    values = {name: np.array(grid) for name, grid in zip(features, grids, strict=True)}
    categorical = [name for name in features if name == "kind"] or None
    return inspection.partial_dependence(
        fitted, X, features, custom_values=values, categorical_features=categorical, method="brute", **options
    )


@pytest.mark.parametrize("features", [["a"], ["kind"], ["a", "b"], ["kind", "a"]])
@pytest.mark.parametrize("opaque", [False, True])
def test_partial_dependence_agrees_with_scikit_learn(features, opaque):
    X, weights = independent(), np.random.default_rng(1).random(300)
    fitted = HistGradientBoostingRegressor(max_iter=15).fit(X, truth(X))
    grids = [list("rpq") if name == "kind" else [1.0, -0.5, 0.1] for name in features]
    asked = (features[0], grids[0]) if len(features) == 1 else (tuple(features), grids)
    table = effects.partial_dependence(fitted.predict if opaque else fitted, X, *asked, sample_weight=weights)
    assert list(table) == [*["value", "value_2"][: len(features)], "effect"]
    assert list(table["value"].unique()) == grids[0]
    # scikit-learn would write text into the categorical column.
    plain = X.astype({"kind": object})
    expected = sklearns(fitted, plain, features, grids, sample_weight=weights)["average"]
    assert_close(table["effect"], expected.ravel(), 1e-9)


def test_ice_agrees_with_scikit_learn_and_averages_to_partial_dependence():
    X = independent(60)[["a", "b", "c"]].set_axis([f"id{i}" for i in range(60)])
    fitted = KNeighborsRegressor().fit(X, X["a"] * X["b"])
    curves, mean = effects.ice(fitted, X, "a"), effects.partial_dependence(fitted, X, "a")
    wide = curves.pivot(index="row", columns="value").loc[X.index]
    assert_close(
        wide["effect"], sklearns(fitted, X, ["a"], [mean["value"]], kind="individual")["individual"][0]
    )
    assert_close(wide["effect"].mean(), mean["effect"], 1e-12)
    assert_close(wide["centred"], wide["effect"].sub(wide["effect"].iloc[:, 0], axis=0).to_numpy())


def test_each_class_has_its_curve():
    X = independent()[["a", "b", "c"]]
    fitted = HistGradientBoostingClassifier(max_iter=8).fit(
        X, np.array(list("xyz"))[np.digitize(X["a"], [-0.5, 0.5])]
    )
    table = effects.partial_dependence(fitted, X, "a", [-1, 0, 1], output="probability")
    wide = table.pivot(index="class", columns="value", values="effect")
    assert list(wide.index) == list("xyz")
    assert_close(wide, sklearns(fitted, X, ["a"], [[-1, 0, 1]])["average"], 1e-9)


def test_all_features_at_once_equal_one_at_a_time():
    X = independent().assign(constant=1)
    fitted = LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1).fit(X, truth(X))
    together = effects.partial_dependences(fitted, X)
    assert list(together["feature"].unique()) == ["a", "b", "c", "kind"]
    for name, rows in together.groupby("feature"):
        assert_close(rows["effect"], effects.partial_dependence(fitted, X, name)["effect"], 1e-12)


def test_columns_in_another_order_reach_the_model_in_its_own():
    X = independent()[["a", "b", "c"]]
    fitted = LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1).fit(X, X["a"])
    expected = effects.partial_dependence(fitted, X, "a")
    pd.testing.assert_frame_equal(effects.partial_dependence(fitted, X[["c", "b", "a"]], "a"), expected)


@pytest.mark.parametrize("as_array", [False, True])
def test_fractions_on_an_integer_column_are_not_rounded(as_array):
    X = pd.DataFrame(np.random.default_rng(0).integers(5, size=(50, 2)), columns=["x0", "x1"])
    X = X.to_numpy() if as_array else X
    fitted = LinearRegression().fit(X, 2 * np.asarray(X)[:, 0])
    table = effects.partial_dependence(fitted, X, "x0", [0.25, 1.5])
    assert_close(table, [[0.25, 0.5], [1.5, 3]])


def test_the_model_sees_text_dates_and_missing_values_as_they_were():
    X = pd.DataFrame(
        {
            "town": pd.Series(["Ulm", None, "Bern", "Ulm"] * 5, dtype="str"),
            "day": pd.date_range("2020-01-01", periods=20),
            "flag": [True, False] * 10,
        }
    )
    before = X.copy()

    def predict(table):
        assert table.dtypes.equals(X.dtypes)
        return table["day"].dt.day + 100 * table["town"].isna() + 10 * table["flag"]

    assert list(effects.partial_dependence(predict, X, "town", ["Ulm", None])["effect"]) == pytest.approx(
        [15.5, 115.5]
    )
    days = effects.ale(predict, X, "day")
    assert days["value"].equals(X["day"])
    assert_close(days["effect"], np.arange(20) - 9.5)
    assert list(effects.m_plot(predict, X, "flag")["value"]) == [False, True]
    pd.testing.assert_frame_equal(X, before)


def test_a_log_link_reads_as_factors():
    X = independent()[["a", "b", "c"]]
    fitted = PoissonRegressor(alpha=0, tol=1e-10).fit(X, np.exp(0.5 * X["a"] - X["b"]))
    table = effects.partial_dependence(fitted, X, "a", [0, 1])
    assert_close(table["factor"], np.exp(0.5 * (np.array([0, 1]) - X["a"].mean())))
    accumulated = effects.ale(fitted, X, "a", [-5, 0, 1, 5])["factor"]
    assert accumulated[2] / accumulated[1] == pytest.approx(np.exp(0.5), rel=1e-5)


def test_ale_recovers_the_effect_under_correlation_where_the_others_do_not():
    X = correlated()

    def predict(table):
        """The square of a, plus b, and nonsense where the data has no rows."""
        return table["a"] ** 2 + 2 * table["b"] + 10 * (table["a"] - table["b"] > 0.7)

    def error(table):
        return np.ptp(table["effect"] - table["value"] ** 2)

    assert error(effects.ale(predict, X, "a")) < 1e-9
    assert error(effects.m_plot(predict, X, "a")) > 3
    with pytest.warns(effects.UnrealisticRowsWarning, match="'a'.*mostly with 'b'.*ALE"):
        assert error(effects.partial_dependence(predict, X, "a")) > 3
    assert effects.partial_dependence(predict, X, "c").attrs["unrealistic"] == {}


def test_a_young_driver_with_an_old_licence_is_unrealistic():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, 1000)
    X = pd.DataFrame({"noise": rng.random(1000), "age": age, "licence": rng.integers(0, age - 17)})
    with pytest.warns(effects.UnrealisticRowsWarning, match="'licence'"):
        table = effects.partial_dependence(lambda rows: rows["age"], X, "age", [20])
    assert table.attrs["unrealistic"]["age"] == pytest.approx(np.mean(X["licence"] > 9), abs=0.15)


@pytest.mark.parametrize("rows", [30, 200, 1000])
def test_independent_features_raise_no_alarm(rows):
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(rows, 20))
        assert effects.partial_dependences(lambda table: table[:, 0], X, grid=5).attrs["unrealistic"] == {}


def test_the_m_plot_is_the_conditional_mean():
    X = independent().assign(n=lambda table: np.rint(table["a"]))
    for name in ("kind", "n"):
        expected = pd.Series(truth(X)).groupby(X[name], observed=True).mean()
        assert_close(effects.m_plot(truth, X, name)["effect"], expected)


def naive_ale(predict, X, name, edges, weights):
    steps, masses = [], []
    for low, high in pairwise(edges):
        inside = (X[name] <= high) & ((X[name] > low) | (X[name] == edges[0]) & (low == edges[0]))
        change = predict(X[inside].assign(**{name: high})) - predict(X[inside].assign(**{name: low}))
        steps.append(np.average(change, weights=weights[inside]))
        masses.append(weights[inside].sum())
    curve = np.cumsum([0, *steps])
    return curve - np.average((curve[1:] + curve[:-1]) / 2, weights=masses)


@pytest.mark.parametrize("seed", range(3))
def test_ale_equals_a_naive_one(seed):
    X, weights = independent(seed=seed), np.random.default_rng(seed).random(300)
    X.loc[::7, "a"] = np.nan
    fitted = HistGradientBoostingRegressor(max_iter=15).fit(X, np.nan_to_num(truth(X)))
    table = effects.ale(fitted, X, "a", 9, sample_weight=weights)
    assert_close(table["value"], np.nanquantile(X["a"], np.linspace(0, 1, 9), method="inverted_cdf"))
    assert_close(table["effect"], naive_ale(fitted.predict, X, "a", list(table["value"]), weights), 1e-9)


def test_ale_crosses_an_interval_without_rows_with_the_models_own_step():
    X = independent().query("abs(a) > 0.5")
    table = effects.ale(lambda rows: rows["a"] ** 3 + rows["b"], X, "a", [-3, -0.5, -0.1, 0.4, 1, 3])
    assert np.ptp(table["effect"] - table["value"] ** 3) < 1e-12


def test_a_margin_without_a_log_link_has_no_factors():
    X = independent()
    fitted = LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(X, truth(X))
    assert list(effects.partial_dependence(fitted, X, "a", output="margin")) == ["value", "effect"]


def test_categorical_ale_steps_between_alike_neighbours():
    rng = np.random.default_rng(0)
    rank = rng.choice(4, 800, p=[0.1, 0.2, 0.3, 0.4])
    names = np.array(["c", "a", "d", "b"])
    X = pd.DataFrame({"kind": names[rank], "size": rank + rng.normal(size=800)})

    def predict(table):
        return table["kind"].map({"c": 0, "a": 5, "d": 1, "b": 2}).astype(float) * table["size"]

    table = effects.ale(predict, X, "kind")
    order = list(table["value"])
    assert order in (list(names), list(names[::-1]))
    steps = []
    for low, high in pairwise(order):
        both = X[X["kind"].isin([low, high])]
        steps.append((predict(both.assign(kind=high)) - predict(both.assign(kind=low))).mean())
    curve = pd.Series(np.cumsum([0, *steps]), order)
    assert_close(table["effect"], curve - X["kind"].map(curve).mean(), 1e-9)


def test_second_order_ale_holds_the_interaction_alone():
    X = correlated(500)
    assert effects.ale(lambda t: t["a"] ** 2 + np.exp(t["b"]), X, ("a", "b"))["effect"].abs().max() == 0

    # On a full factorial of cell middles, a product is its own second-order effect.
    middles, edges = np.array([-3, -1, 1, 3.0]), [-4, -2, 0, 2, 4]
    X = pd.DataFrame({"a": middles.repeat(4), "b": np.tile(middles, 4)})
    table = effects.ale(lambda t: t["a"] * t["b"] + t["a"] ** 2 - t["b"], X, ("a", "b"), [edges, edges])
    assert_close(table["effect"], table["value"] * table["value_2"], 1e-12)

    X = X.assign(b=np.where(X["b"] > 0, "yes", "no"))
    table = effects.ale(lambda t: t["a"] * (t["b"] == "yes"), X, ("a", "b"), [edges, None])
    assert_close(table["effect"], table["value"] * ((table["value_2"] == "yes") - 0.5), 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: effects.partial_dependence(truth, X, "A"), "Did you mean 'a'"),
        (lambda X: effects.partial_dependence(truth, X, "kind", ["s"]), "value of 'kind'"),
        (lambda X: effects.partial_dependence(truth, X, "a", ["low"]), "must hold numbers"),
        (lambda X: effects.partial_dependence(truth, X, "a", []), "no value to try"),
        (lambda X: effects.partial_dependence(truth, X, "a", 1), "at least 2"),
        (lambda X: effects.partial_dependence(truth, X, ("a", "a")), "two different features"),
        (lambda X: effects.partial_dependence(truth, X, ("a", "b"), [0, 1]), "two lists"),
        (lambda X: effects.partial_dependence(truth, X[:0], "a"), "X is empty"),
        (lambda X: effects.partial_dependence(truth, X, "a", sample_weight=-np.ones(30)), "non-negative"),
        (lambda X: effects.ice(truth, X, ["a", "b"]), "one feature"),
        (lambda X: effects.ale(truth, X.assign(a=1.0), "a"), "two or more values"),
        (lambda X: effects.ale(truth, X, "a", [10, 11]), "rows of X between"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(independent(30))

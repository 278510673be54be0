import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from stability_audit.data.schema import Schema
from stability_audit.data.task import Regression
from stability_audit.errors import InputError
from stability_audit.explainers.explanation import explain, to_shap
from stability_audit.explainers.registry import NAMES
from stability_audit.explainers.shap import Shap
from stability_audit.models.presets import preset
from tests.explainers.mixed_table import additive, mixed_table, terms
from tests.optional import CatBoostRegressor
from tests.oracles import assert_close, brute_force_shapley

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b c", "d"])
y = 3 * X["a"] + X["b c"] * X["d"]
RIDGE = Ridge().fit(X, y)
SHUFFLED = ["d", "a", "b c"]
MODELS = {
    "ridge": lambda: RIDGE,
    "pipeline": lambda: make_pipeline(StandardScaler(), Ridge()).fit(X, y),
    "preset": lambda: preset("boosting", Schema.of(X), Regression()).fit(X, y),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(X, y),
    "lightgbm booster": lambda: lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, y), 5),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=5).fit(X, y),
    "xgboost booster": lambda: xgboost.train({}, xgboost.DMatrix(X, y), 5),
    "catboost": lambda: CatBoostRegressor(5, verbose=0, allow_writing_files=False).fit(X, y),
}


@pytest.mark.parametrize("name", MODELS)
def test_columns_in_another_order_give_the_right_answer(name):
    model = MODELS[name]()
    predict = getattr(model, "inplace_predict", model.predict)
    expected = pd.DataFrame(brute_force_shapley(predict, X[:3], X[:20]), columns=X.columns)
    for background in X[:20], X[:20][SHUFFLED]:
        explanation = explain(model, X[:3][SHUFFLED], background)
        assert (explanation.features.tolist(), explanation.fallback) == (SHUFFLED, None)
        assert_close(explanation.values, expected[SHUFFLED].to_numpy())


def test_a_model_that_picks_columns_by_name_takes_any_order():
    model = sm.OLS(y, sm.add_constant(X)).fit()
    expected = ((X[:3] - X.mean()) * model.params)[SHUFFLED].to_numpy()
    assert_close(explain(model, X[:3][SHUFFLED], X).values, expected)
    assert_close(
        explain(lambda table: table["a"], X[:3][SHUFFLED], X).values[:, 1], X["a"][:3] - X["a"].mean()
    )


class Nameless(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        return X


def test_an_order_that_cannot_be_settled_is_refused():
    with pytest.raises(InputError, match="different orders"):
        explain(lambda table: table.iloc[:, 0], X[:3][SHUFFLED], X)
    model = make_pipeline(Nameless(), lightgbm.LGBMRegressor(n_estimators=2, verbose=-1)).fit(X, y)
    with pytest.raises(InputError, match="another order"):
        explain(model, X[:3][SHUFFLED], X[SHUFFLED])


@pytest.mark.parametrize(
    ("rows", "background", "message"),
    [
        (X.rename(columns={"d": "e"}), X, "lacks 'd' and adds 'e'"),
        (X.assign(y=y), X, "adds 'y'"),
        (X, X.drop(columns="d"), "lacks the features 'd'"),
        (X.to_numpy()[:, :2], X, "Expected 3 columns"),
        (X[:0], X, "rows is empty"),
        (X, X[:0], "background is empty"),
        (X, 100, "background must be a table"),
        (X.assign(d="text"), X, "numbers in one table and text in another"),
    ],
)
def test_bad_tables_are_refused(rows, background, message):
    with pytest.raises(InputError, match=message):
        explain(MODELS["lightgbm"](), rows, background)


@pytest.mark.filterwarnings("error")
def test_arrays_take_the_names_that_the_model_remembers():
    explanation = explain(RIDGE, X.to_numpy()[0], X.to_numpy())
    assert explanation.features.tolist() == X.columns.tolist()
    assert_close(explanation.values[0], RIDGE.coef_ * (X.iloc[0] - X.mean()).to_numpy())


def test_a_model_that_was_trained_on_an_array_goes_by_position():
    model = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X.to_numpy(), y), 5)
    assert_close(explain(model, X[:3], X[:20]).values, brute_force_shapley(model.predict, X[:3], X[:20]))


def test_a_series_may_be_the_background():
    assert_close(explain(RIDGE, X[:3], X.median()).values, RIDGE.coef_ * (X[:3] - X.median()).to_numpy())


def test_a_series_is_one_row_and_regains_its_dtypes():
    table = mixed_table(30).set_axis([f"id{i}" for i in range(30)])
    for position in range(8):
        explanation = explain(additive, table.iloc[position], table, "break-down")
        assert explanation.subjects.tolist() == [f"id{position}"]
        assert_close(explanation.values[0], terms(table)[position] - terms(table).mean(axis=0))


@pytest.mark.parametrize("decayed", ["rows", "background"])
def test_integer_codes_and_categories_reach_the_model_as_such(decayed):
    table = X.assign(a=np.arange(120) % 3, d=pd.Categorical(np.where(X["d"] > 0, "up", "down")))
    as_text = make_pipeline(
        FunctionTransformer(lambda t: t.astype(str)), OneHotEncoder(handle_unknown="ignore")
    )
    steps = make_column_transformer(
        (as_text, ["a"]), (FunctionTransformer(lambda t: t["d"].cat.codes.to_frame()), ["d"])
    )
    model = make_pipeline(steps, Ridge()).fit(table, table["a"] + y)
    tables = {"rows": table[:4], "background": table[:20]}
    expected = brute_force_shapley(model.predict, *tables.values())
    tables[decayed] = tables[decayed].astype({"a": float, "d": str})
    assert_close(explain(model, **tables).values, expected)


def test_fractions_are_not_rounded_to_the_backgrounds_integers():
    whole = (X * 5).astype(int)
    assert_close(explain(RIDGE, X[:3], whole).values, RIDGE.coef_ * (X[:3] - whole.mean()).to_numpy())


@pytest.mark.parametrize("method", NAMES)
def test_every_explainer_finds_the_leading_feature_and_leaves_its_inputs_alone(method):
    model, rows, background = (
        LogisticRegression().fit(X, np.where(y > 0, "yes", "no")),
        X[:6].copy(),
        X.copy(),
    )
    explanation = explain(model, rows, background, method)
    assert explanation.importance.index[0] == "a"
    assert (explanation.output, set(explanation.classes)) == ("margin", {"yes"})
    assert_close(explanation.predictions, model.decision_function(rows))
    assert rows.equals(X[:6]) and background.equals(X)
    assert "margin (log-odds) of class 'yes'" in repr(explanation)


def test_the_tidy_frame_pairs_each_cell_with_its_attribution():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 16))).add_prefix("f")
    explanation = explain(lambda t: t.max(axis=1), table[5:7], table, Shap(engine="sampler", max_rows=2000))
    frame = explanation.to_frame().set_index(["subject", "feature"])
    assert frame.loc[6, "f2"].to_dict() == {
        "value": table.loc[6, "f2"],
        "attribution": explanation.values[1, 2],
        "standard_error": explanation.standard_errors[1, 2],
    }


def test_converts_to_shap_with_numbers_to_plot_and_text_to_show():
    table = mixed_table(30)
    explanation = explain(additive, table, table, "break-down")
    converted = explanation.to_shap()
    np.testing.assert_array_equal(converted[:, "dose"].values, explanation.values[:, 0])
    np.testing.assert_array_equal(converted[:, "dose"].data, table["dose"])
    assert converted[3].base_values == explanation.base_values[3]
    assert converted[3].display_data[4] == table["grade"][3]
    assert to_shap(explanation.values, explanation.base_values, features=table.columns).data is None


def test_names_stay_text_in_a_notebook():
    table = X.rename(columns={"a": "<script>"})
    model = LogisticRegression().fit(table, np.where(y > 0, "<i>", "<b>"))
    page = explain(model, table[:2], table)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page and "<i>" not in page

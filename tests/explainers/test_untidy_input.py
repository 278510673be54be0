"""Tables and models that are easy to explain wrongly without any error."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import stability_audit as sa
from stability_audit.errors import InputError
from tests.optional import CatBoostRegressor
from tests.oracles import assert_close, brute_force_shapley

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b", "c"])
KIND = np.arange(120) % 3
y = (2 * X["a"] + X["b"] * X["c"]).to_numpy()
POSITIVE = (y > 0).astype(int)
QUIET = {"iterations": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def with_kind(cells, dtype=object):
    return X.assign(kind=pd.Series([cells[kind] for kind in KIND], dtype=dtype))


def one_hot_ridge(column="kind", *, as_text=False):
    spelled = [FunctionTransformer(lambda table: table.map(repr))] if as_text else []
    encoder = make_pipeline(*spelled, OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(make_column_transformer((encoder, [column]), remainder="passthrough"), Ridge())


def assert_exact(model, predict, table=X, **options):
    explanation = sa.explain(model, table[:3], table[3:15], **options)
    assert_close(explanation.values, brute_force_shapley(predict, table[:3], table[3:15]))
    return explanation


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "cells", [["u", "v", None], ["u", np.nan, None], [True, False, None], [1, 2, None], [1, 2, 2.5]], ids=str
)
def test_a_column_of_objects_reaches_the_model_as_it_was(cells, as_text):
    table = with_kind(cells)
    model = one_hot_ridge(as_text=as_text).fit(table, y + 3 * KIND)
    whole = assert_exact(model, model.predict, table)
    for row in range(3):
        assert_close(sa.explain(model, table.iloc[row], table[3:15]).values[0], whole.values[row])


def test_an_audit_credits_a_category_that_is_none():
    table, target = with_kind(["u", "v", None]), 2 * X["a"] + 6 * (KIND == 2)
    result = sa.audit(
        one_hot_ridge(), table, target, explainers="shap", subjects=12, refits=4, track=False, n_jobs=1
    )
    credit = result.attributions["shap"].mean(axis=1)[:, 3]
    np.testing.assert_allclose(credit, np.where(KIND[result.subjects] == 2, 4, -2), atol=1)


@pytest.mark.parametrize(("given", "trained"), [(bool, int), (int, bool)])
def test_an_audit_takes_true_and_one_for_the_same_class(given, trained):
    def attributions(dtype):
        def train(X, y):
            return LogisticRegression().fit(X, y.astype(dtype))

        options = {"explainers": "shap", "subjects": 6, "refits": 4, "track": False, "n_jobs": 1}
        return sa.audit(train, X, POSITIVE.astype(given), **options).attributions["shap"]

    assert_close(attributions(trained), attributions(given))


@pytest.mark.parametrize("numbers", ["rows", "background"])
def test_flags_may_come_as_numbers(numbers):
    table = with_kind([True, False, False], bool)
    model, tables = Ridge().fit(table, y + KIND), {"rows": table[:3], "background": table[3:15]}
    expected = brute_force_shapley(model.predict, *tables.values())
    tables[numbers] = tables[numbers].astype(float)
    assert_close(sa.explain(model, **tables).values, expected)


def test_a_list_of_numbers_and_text_keeps_its_numbers():
    table = with_kind(["u", "v", "w"]).assign(c=KIND).to_numpy()
    steps = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [2, 3]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(table, y + 3 * KIND)
    expected = brute_force_shapley(model.predict, table[:3], table[3:15])
    assert_close(sa.explain(model, table[:3].tolist(), table[3:15]).values, expected)
    assert_close(sa.explain(model, table[0].tolist(), table[3:15]).values, expected[:1])


def test_codes_that_a_file_turned_into_numbers_are_refused():
    table = with_kind(["1", "2", "3"], "string")
    model = one_hot_ridge().fit(table, y + 3 * KIND)
    with pytest.raises(InputError, match="numbers in one table and text in another"):
        sa.explain(model, table[:3].astype({"kind": int}), table[3:15])


def test_dtypes_that_disagree_are_refused_only_if_the_model_tells_them_apart():
    table = with_kind([1, 2, 3], float)
    rows = table[:3].astype({"kind": int})
    with pytest.raises(InputError, match="'kind' in different dtypes"):
        sa.explain(one_hot_ridge(as_text=True).fit(table, y + KIND), rows, table)
    model = one_hot_ridge().fit(table, y + KIND)
    assert_close(sa.explain(model, rows, table).values, sa.explain(model, table[:3], table).values)


def test_an_array_beside_reordered_columns_is_refused():
    model, reordered = Ridge().fit(X, y), X[["c", "a", "b"]]
    with pytest.raises(InputError, match="array's order is unclear"):
        sa.explain(model, reordered.to_numpy()[:3], reordered)
    assert_close(sa.explain(model, X[:3], X.to_numpy()).values, sa.explain(model, X[:3], X).values)


@pytest.mark.filterwarnings("error")
def test_a_model_that_was_trained_on_an_array_gets_arrays():
    model = make_pipeline(FunctionTransformer(lambda array: array[:, :2]), Ridge()).fit(X.to_numpy(), y)
    explanation = assert_exact(model, lambda table: model.predict(table.to_numpy()))
    assert explanation.features.tolist() == ["a", "b", "c"]


def test_a_wrapper_that_forgets_the_names_still_gets_them():
    classifier = pytest.importorskip("catboost").CatBoostClassifier(**QUIET)
    model = CalibratedClassifierCV(classifier, cv=2).fit(X, POSITIVE)
    assert_exact(model, lambda table: model.predict_proba(table[X.columns])[:, 1], X[["c", "a", "b"]])


def test_a_method_has_its_models_order_and_classes():
    model = lightgbm.LGBMClassifier(n_estimators=4, verbose=-1).fit(X, POSITIVE + 1)
    explanation = assert_exact(
        model.predict_proba, lambda table: model.predict_proba(table[X.columns])[:, 1], X[["c", "a", "b"]]
    )
    assert explanation.classes.tolist() == [2, 2, 2]


@pytest.mark.parametrize("labels", [[0, 1], [1, 2], ["no", "yes"]], ids=str)
def test_a_classifier_with_labels_alone_is_explained_by_its_vote(labels):
    voters = [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier(random_state=0))]
    model = VotingClassifier(voters).fit(X, np.array(labels)[POSITIVE])
    assert assert_exact(model, lambda table: model.predict(table) == labels[1]).output == "probability"


def test_margins_of_pairs_are_not_taken_for_those_of_classes():
    pairs, classes = (
        sa.explain(SVC(decision_function_shape=shape).fit(X, np.digitize(y, [-1, 1])), X[:8], X[8:20])
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_array_equal(pairs.classes, classes.classes)
    assert_close(pairs.values, classes.values)


def test_the_margin_of_probabilities_is_their_log_odds():
    model = LogisticRegression().fit(X, POSITIVE)
    assert_exact(lambda table: model.predict_proba(table), model.decision_function, output="margin")
    module = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Sigmoid()).double().requires_grad_(False)
    assert_exact(module, lambda table: module[0](torch.tensor(table.to_numpy()))[:, 0], output="margin")


@pytest.mark.parametrize(
    "model", [Ridge(), RidgeClassifier(), RandomForestClassifier(2), xgboost.XGBClassifier(n_estimators=2)]
)
def test_several_targets_are_refused(model):
    with pytest.raises(InputError, match="has 2 targets"):
        sa.explain(model.fit(X, np.column_stack([POSITIVE, KIND == 1])), X[:3], X)


@pytest.mark.parametrize(
    ("create_model", "table", "message"),
    [
        (lambda: Ridge, X, "is a class"),
        (lambda: pytest.importorskip("catboost").CatBoostRegressor(), X, "is not fitted"),
        (lambda: CatBoostRegressor(**QUIET).fit(X.to_numpy(), y), X.assign(d=1), "trained on 3 columns"),
        (lambda: smf.ols("y ~ a + b", X.assign(y=y)).fit(), X.to_numpy(), "Pass DataFrames"),
    ],
)
def test_explain_names_why_a_model_rejects_the_table(create_model, table, message):
    with pytest.raises(InputError, match=message):
        sa.explain(create_model(), table[:3], table)


def test_a_product_that_hides_in_a_function_fails_the_check_of_the_closed_form():
    def product(table):
        return table.assign(f1=table["f1"] * table["f2"]) if "f1" in table else table

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 40))).add_prefix("f")
    model = make_pipeline(FunctionTransformer(product), Ridge(1e-9)).fit(table, table["f1"] * table["f2"])
    explanation, used = sa.explain(model, table[:3], table[3:15]), table[["f1", "f2"]]
    assert "differs from its own output" in explanation.fallback
    expected = brute_force_shapley(lambda pair: pair["f1"] * pair["f2"], used[:3], used[3:15])
    assert_close(explanation.values[:, 1:3], expected)


class Renamed(HistGradientBoostingRegressor):
    """Predicts as before, but its trees are no longer where they were."""

    def fit(self, X, y):
        self.inner_ = HistGradientBoostingRegressor(max_iter=4).fit(X, y)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


def assert_falls_back(model, missing_attribute):
    explanation = assert_exact(model, model.predict)
    assert explanation.engine == "enumeration"
    assert missing_attribute in explanation.fallback


def test_tree_engine_falls_back_without_catboost_serializer(monkeypatch):
    monkeypatch.delattr(pytest.importorskip("catboost").core._CatBoostBase, "_serialize_model")
    assert_falls_back(CatBoostRegressor(**QUIET).fit(X, y), "_serialize_model")


def test_tree_engine_falls_back_without_sklearn_predictors():
    assert_falls_back(Renamed().fit(X, y), "_predictors")
    result = sa.audit(Renamed(), X, y, explainers="shap", subjects=6, refits=4, track=False, n_jobs=1)
    assert any("_predictors" in note for note in result.record.notes)


def test_dollar_signs_are_no_formula_in_a_notebook():
    html = sa.explain(Ridge().fit(X, y), X[:3], X)._repr_html_()
    assert html.startswith('<div class="tex2jax_ignore mathjax_ignore">')
    assert html.endswith("</div>")

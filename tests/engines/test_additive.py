"""The closed form against brute force over each model's own output."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR, LinearSVC

from stability_audit.data.task import Classification, Regression
from stability_audit.errors import InputError
from stability_audit.explainers.shap import Shap
from stability_audit.models.averaged import Averaged
from tests.engines.support import centred, mixed_table, numeric_table, request_for
from tests.oracles import assert_close, brute_force_shapley


def check(model, function, X, engine="additive", **options):
    request = request_for(model, X[:4], X[4:16], **options)
    answer = Shap().explain(request)
    expected = brute_force_shapley(function, X[:4], X[4:16])
    assert answer.engine == engine
    assert_close(answer.values, request.own(expected) if expected.ndim == 3 else expected, 1e-9)
    assert_close(
        answer.values.sum(axis=1) + answer.base_values, request.own(request.model(request.rows)), 1e-9
    )
    return answer


@pytest.mark.parametrize(
    "model",
    [
        lm.LinearRegression(),
        lm.Lasso(0.1),
        lm.HuberRegressor(),
        SVR(kernel="linear"),
        PLSRegression(2),
        GridSearchCV(make_pipeline(pre.StandardScaler(), lm.Ridge()), {"ridge__alpha": [1, 10]}),
        make_pipeline(pre.SplineTransformer(), lm.Ridge()),
        make_pipeline(pre.KBinsDiscretizer(quantile_method="averaged_inverted_cdf"), lm.Ridge()),
        make_pipeline(SelectKBest(f_regression, k=3), lm.Ridge()),
        make_pipeline(pre.SplineTransformer(), PCA(6, whiten=True), pre.StandardScaler(), lm.Ridge()),
        make_pipeline(PCA(3), lm.Ridge()),
    ],
    ids=lambda model: " ".join(str(model).split())[:60],
)
@pytest.mark.parametrize("as_array", [False, True])
def test_regressions(model, as_array):
    X, y = numeric_table()
    X = X.to_numpy() if as_array else X
    assert check(model.fit(X, y), model.predict, X).deterministic


@pytest.mark.parametrize("glm", [lm.PoissonRegressor(), lm.GammaRegressor(), lm.TweedieRegressor(power=1.5)])
def test_a_glm_adds_up_on_its_link_and_not_on_its_mean(glm):
    X, y = numeric_table()
    glm.fit(X, np.exp(y / 4))
    check(glm, lambda table: np.log(glm.predict(table)), X)
    assert check(glm, glm.predict, X, "enumeration", output="prediction").fallback.endswith("prediction")


@pytest.mark.parametrize("model", [lm.LogisticRegression(), lm.RidgeClassifier(), LinearSVC()])
@pytest.mark.parametrize("classes", [2, 3])
def test_classifiers(model, classes):
    X, y = numeric_table()
    model.fit(X, pd.qcut(y, classes, labels=["low", "mid", "high"][:classes]))
    check(model, lambda table: centred(model.decision_function(table)), X)


def test_a_probability_is_not_taken_for_additive():
    X, y = numeric_table()
    model = lm.LogisticRegression().fit(X, y > 0)
    check(model, lambda table: model.predict_proba(table)[:, 1], X, "enumeration", output="probability")


def test_a_refit_that_lacks_a_class_still_explains_the_right_one():
    X, y = numeric_table()
    labels = pd.qcut(y, 4, labels=False)
    model = lm.LogisticRegression().fit(X[labels != 1], labels[labels != 1])

    def margins(table):
        return np.insert(centred(model.decision_function(table)), 1, 0, axis=1)

    check(model, margins, X, task=Classification(pd.RangeIndex(4)))


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_a_mixed_table_gets_one_value_for_each_of_its_own_columns(sparse_threshold):
    X, y = mixed_table()
    steps = make_column_transformer(
        (pre.OneHotEncoder(handle_unknown="ignore"), ["region", "code"]),
        (make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler()), ["dose"]),
        (pre.SplineTransformer(), ["age"]),
        sparse_threshold=sparse_threshold,
    )
    model = make_pipeline(steps, lm.Ridge())
    check(model.fit(X, y), model.predict, X)
    narrower = X["region"] != X["region"].iloc[0]
    check(model.fit(X[narrower], y[narrower]), model.predict, X)


def test_tiny_and_huge_columns_keep_their_credit():
    X, y = numeric_table()
    X = X.assign(a=X["a"] * 1e-9, b=X["b"] * 1000 + 1.7e9)
    model = make_pipeline(pre.StandardScaler(), lm.Ridge()).fit(X, y)
    assert np.abs(check(model, model.predict, X).values[:, :2]).min() > 1e-3


def test_a_step_that_mixes_features_falls_back_and_says_why():
    X, y = numeric_table()
    model = make_pipeline(pre.PolynomialFeatures(), lm.Ridge()).fit(X, y)
    assert "PolynomialFeatures" in check(model, model.predict, X, "enumeration").fallback


def test_a_model_that_only_looks_linear_is_caught():
    class Clipped(lm.Ridge):
        def predict(self, X):
            return super().predict(X).clip(0)

    X, y = numeric_table()
    model = Clipped().fit(X, y)
    assert "differs from its own output" in check(model, model.predict, X, "enumeration").fallback


def test_an_ensemble_is_the_mean_of_its_members():
    X, y = numeric_table()
    members = [lm.Ridge(alpha).fit(X, y) for alpha in (1, 1000)]
    others = [members[0], SVR(kernel="poly").fit(X, y)]
    for models, engine in (members, "additive"), (others, "enumeration"):
        check(
            Averaged(lambda X, y, left=iter(models): next(left), members=2).fit(X, y),  # noqa: B008
            lambda table, models=models: np.mean([model.predict(table) for model in models], axis=0),
            X,
            engine,
            task=Regression(),
        )


def test_the_sampler_can_be_forced():
    X, y = numeric_table()
    request = request_for(lm.Ridge().fit(X, y), X[:4], X[4:16])
    forced = Shap(engine="sampler").explain(request)
    assert forced.engine == "enumeration"
    assert_close(forced.values, Shap().explain(request).values, 1e-9)


@pytest.fixture(params=["patsy", "formulaic"])
def formulas(request, monkeypatch):
    options = pytest.importorskip("statsmodels.formula").options
    monkeypatch.setattr(options, "formula_engine", request.param)


@pytest.mark.usefixtures("formulas")
def test_statsmodels_formulas():
    X, y = mixed_table()
    X = X.assign(dose=X["dose"].fillna(0)).rename(columns={"code": "age code"})
    table = X.assign(y=y, count=np.rint(np.exp(y / 3)), sick=(y > y.median()) * 1)
    terms = "bs(age, df=4) + I(age ** 2 / 1e3) + np.log(dose + 9) + region + C(Q('age code'))"

    ols = smf.ols(f"y ~ {terms}", table).fit_regularized(alpha=0.01, L1_wt=0)
    check(ols, ols.predict, X)
    plain = "age + np.log(dose + 9) + region"
    glm = smf.glm(f"count ~ {plain}", table, family=sm.families.Poisson(), exposure=X["age"]).fit()
    check(glm, lambda rows: np.log(glm.predict(rows)), X)
    logit = smf.logit(f"sick ~ {plain}", table).fit(disp=0)
    check(logit, lambda rows: np.log(logit.predict(rows) / (1 - logit.predict(rows))), X)
    check(logit, logit.predict, X, "enumeration", output="probability")
    crossed = smf.ols("y ~ age * region + dose", table).fit()
    assert "age:region" in check(crossed, crossed.predict, X, "enumeration").fallback


@pytest.mark.parametrize("as_array", [False, True])
def test_statsmodels_gets_its_constant_added(as_array):
    X, y = numeric_table()
    X = X.to_numpy() if as_array else X
    design, counts = (
        sm.add_constant(X),
        np.random.default_rng(0).negative_binomial(2, 1 / (1 + np.exp(y / 5))),
    )

    def on_features(fitted, link):
        return lambda table: link(np.asarray(fitted.predict(sm.add_constant(table))))

    for model in sm.OLS(y, design), sm.RLM(y, design), sm.GLM(y, design):
        fitted = model.fit()
        check(fitted, on_features(fitted, np.asarray), X)
    fitted = sm.NegativeBinomial(counts, design).fit(disp=0)
    check(fitted, on_features(fitted, np.log), X)
    fitted = sm.MNLogit(pd.qcut(y, 3, labels=False), design).fit(disp=0)
    check(fitted, on_features(fitted, lambda probabilities: centred(np.log(probabilities))), X)


def test_statsmodels_gets_its_columns_by_name():
    X, y = numeric_table()
    fitted = sm.OLS(y, X[["c", "a", "b"]]).fit()
    check(fitted, lambda table: fitted.predict(table[["c", "a", "b"]]), X)


def test_statsmodels_models_that_cannot_be_asked_say_why():
    X, y = numeric_table()
    emptied = sm.OLS(y, X).fit()
    emptied.remove_data()
    for model, message in [
        (sm.OLS(y, X), "is not fitted"),
        (sm.OLS(y, X.rename(columns={"a": "log a"})).fit(), "the table lacks: 'log a'"),
        (emptied, "before remove_data"),
    ]:
        with pytest.raises(InputError, match=message):
            request_for(model, X[:4], X[4:16])

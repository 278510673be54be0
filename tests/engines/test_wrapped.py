"""Models inside other models, against brute force over the outer model's own answers."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import decomposition, ensemble, random_projection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, RFECV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import stability_audit as sa
from tests.oracles import assert_close, brute_force_shapley
from tests.samples import QUICK, quick_audit

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
y = 2 * X["a"] - X["b"] * X["c"] + X["c"] + rng.normal(size=200)
TWO = np.where(y > 1, "yes", "no")
THREE = np.array(["low", "mid", "high"])[np.digitize(y, [-1, 2])]
# The names that an encoder makes of the first column begin like the second's.
TEXT = pd.DataFrame(
    {
        "a": pd.cut(X["a"], 4, labels=list("wxyz")).astype(object),
        "n": X["b"],
        "a_b": pd.cut(X["c"], 3, labels=list("pqr")).astype(object),
    }
)


def forest():
    return ensemble.RandomForestClassifier(4, max_depth=3, random_state=0)


def booster(kind=LGBMClassifier):
    return kind(n_estimators=4, min_child_samples=5, verbose=-1, n_jobs=1)


def log_odds(model):
    return lambda table: np.log(model.predict_proba(table)) @ [-1, 1]


def check(model, function, engine, output, table=X):
    rows, background = table[:6], table[6:14]
    found = sa.explain(model, rows, background)
    assert (found.engine, found.output, found.fallback) == (engine, output, None)
    expected = brute_force_shapley(function, rows, background)
    if expected.ndim == 3:
        expected -= expected.mean(axis=2, keepdims=True) * (output == "margin")
        expected = expected[np.arange(len(rows)), :, pd.Index(model.classes_).get_indexer(found.classes)]
    assert_close(found.values, expected)
    return found


def searched(model):
    return GridSearchCV(model, {}, cv=2)


AROUND = {
    "fixed threshold": lambda model: FixedThresholdClassifier(model, threshold=0.2),
    "tuned threshold": lambda model: TunedThresholdClassifierCV(model, cv=2, thresholds=5),
    "RFE": lambda model: RFE(model, n_features_to_select=3),
    "RFECV": lambda model: RFECV(model, min_features_to_select=2, cv=2),
    "one-vs-rest": OneVsRestClassifier,
    "all at once": lambda model: FixedThresholdClassifier(
        searched(make_pipeline(StandardScaler(), OneVsRestClassifier(searched(RFE(model)))))
    ),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("around", AROUND)
def test_a_wrapper_keeps_the_engine_and_scale_of_its_model(around):
    for inner, engine in (LogisticRegression(), "additive"), (booster(), "tree"):
        model = AROUND[around](inner).fit(X, TWO)
        found = check(model, log_odds(model), engine, "margin")
        assert (found.units, found.classes[0]) == ("log-odds", "yes")
    model = AROUND[around](forest()).fit(X, TWO)
    check(model, lambda table: model.predict_proba(table)[:, 1], "tree", "probability")


def test_a_fixed_threshold_on_a_fitted_model_and_a_regression_behind_rfe():
    model = FixedThresholdClassifier(LogisticRegression().fit(X, TWO))
    check(model, log_odds(model), "additive", "margin")
    model = RFE(Ridge()).fit(X.to_numpy(), y)
    assert (check(model, model.predict, "additive", "prediction", X.to_numpy()).values[0] == 0).sum() == 2


@pytest.mark.parametrize(
    ("inner", "engine"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), "additive"),
        (LinearSVC(), "additive"),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), "tree"),
    ],
)
def test_one_vs_rest_is_read_on_its_decision_function(inner, engine):
    model = OneVsRestClassifier(inner).fit(X, THREE)
    found = check(model, model.decision_function, engine, "margin")
    assert (found.units, found.classes.tolist()) == ("score", model.predict(X[:6]).tolist())


def test_one_vs_rest_without_a_decision_function_is_read_on_what_picks_the_class():
    for inner, score in (XGBClassifier(n_estimators=3), log_odds), (forest(), None):
        model = OneVsRestClassifier(inner).fit(X, THREE)
        each = [
            score(one) if score else lambda t, one=one: one.predict_proba(t)[:, 1]
            for one in model.estimators_
        ]
        found = check(model, lambda t, each=each: np.column_stack([f(t) for f in each]), "tree", "margin")
        assert found.classes.tolist() == model.predict(X[:6]).tolist()


@pytest.mark.parametrize(
    "projection",
    [
        PCA(2, whiten=True),
        decomposition.IncrementalPCA(2),
        decomposition.TruncatedSVD(2),
        decomposition.FastICA(2, tol=0.1, random_state=0),
        decomposition.FactorAnalysis(2),
        random_projection.GaussianRandomProjection(2, random_state=0),
    ],
)
def test_a_projection_is_read_from_the_span_of_its_components(projection):
    table = X.add(X["a"] + 3, axis=0) * [1, 2, 0.5, 3]
    model = make_pipeline(projection, StandardScaler(), Ridge()).fit(table, y)
    check(model, model.predict, "additive", "prediction", table)


def test_bags_of_other_models_than_trees():
    options = {"n_estimators": 3, "max_features": 3, "bootstrap_features": True, "random_state": 0}
    model = ensemble.BaggingRegressor(Ridge(), **options).fit(X, y)
    check(model, model.predict, "additive", "prediction")
    model = ensemble.BaggingClassifier(make_pipeline(forest()), max_samples=4, **options).fit(X, THREE)
    assert min(len(member.classes_) for member in model.estimators_) < 3
    check(model, model.predict_proba, "tree", "probability")


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
def test_imbalanced_learns_ensembles(labels):
    balanced = pytest.importorskip("imblearn.ensemble")
    few, several = {"n_estimators": 3, "random_state": 0}, labels is THREE
    for model in (
        balanced.BalancedRandomForestClassifier(**few),
        balanced.BalancedBaggingClassifier(max_features=3, **few),
        balanced.BalancedBaggingClassifier(forest(), **few),
    ):
        shares = model.fit(X, labels).predict_proba
        check(model, shares if several else lambda t, f=shares: f(t)[:, 1], "tree", "probability")
    model = balanced.RUSBoostClassifier(**few).fit(X, labels)
    check(model, (lambda t: np.log(model.predict_proba(t))) if several else log_odds(model), "tree", "margin")
    for model, engine, scale in (
        (
            balanced.EasyEnsembleClassifier(estimator=ensemble.AdaBoostClassifier(n_estimators=4), **few),
            "tree",
            1 + several,
        ),
        (balanced.BalancedBaggingClassifier(LogisticRegression(), max_features=3, **few), "additive", 1),
    ):
        decide = model.fit(X, labels).decision_function
        check(model, lambda t, f=decide, scale=scale: f(t) / scale, engine, "margin")


def test_imbalanced_learns_pipelines_nested_and_audited():
    pytest.importorskip("imblearn")
    from imblearn import over_sampling, pipeline

    resampled = pipeline.make_pipeline(
        StandardScaler(), over_sampling.SMOTE(random_state=0), LogisticRegression()
    )
    model = TunedThresholdClassifierCV(searched(resampled), cv=2, thresholds=5)
    result = quick_audit(model, X, TWO)
    assert (result.summary["engine"].item(), result.record.units) == ("additive", "log-odds")
    check(model.fit(X, TWO), log_odds(model), "additive", "margin")


def test_weights_are_never_handed_past_a_resampler():
    pytest.importorskip("imblearn")
    from imblearn import over_sampling, pipeline

    model = searched(pipeline.make_pipeline(over_sampling.RandomOverSampler(), LogisticRegression()))
    with pytest.raises(sa.InputError, match="RandomOverSampler changes the rows"):
        quick_audit(model, X, TWO, sample_weight=np.arange(200) % 3 + 1)
    # Before a search, the copies of a row would become its weight.
    assert quick_audit(model, X, TWO, resampling="bootstrap").summary["engine"].item() == "additive"


def encoders(ce):
    named = {name: getattr(ce, name) for name in ce.__all__ if name != "HashingEncoder"}
    wrapper = pytest.importorskip("category_encoders.wrapper")
    return [
        *(kind() for kind in named.values()),
        ce.OneHotEncoder(
            use_cat_names=True, drop_invariant=True, handle_unknown="indicator", return_df=False
        ),
        make_pipeline(ce.HashingEncoder(cols=["a"], max_process=1), ce.OrdinalEncoder()),
        wrapper.NestedCVWrapper(ce.TargetEncoder(), cv=2),
        wrapper.PolynomialWrapper(ce.TargetEncoder()),
    ]


def test_each_of_category_encoders():
    ce = pytest.importorskip("category_encoders")
    for encoder in encoders(ce):
        target = np.digitize(y, [-1, 2] if "Wrapper" in type(encoder).__name__ else [1])
        model = make_pipeline(encoder, DecisionTreeRegressor(max_depth=5, random_state=0)).fit(TEXT, target)
        check(model, model.predict, "tree", "prediction", TEXT)
    model = make_pipeline(ce.OneHotEncoder(), Ridge()).fit(TEXT.to_numpy(), y)
    check(model, model.predict, "additive", "prediction", TEXT.to_numpy())
    for mixing in ce.HashingEncoder(max_process=1), ce.TargetEncoder(composite_cols=[("a", "a_b")]):
        found = sa.explain(make_pipeline(mixing, Ridge()).fit(TEXT, y), TEXT[:1], TEXT[:3])
        assert f"the step {type(mixing).__name__} mixes" in found.fallback


@pytest.mark.parametrize(
    ("last", "engine"),
    [
        ([booster(LGBMRegressor)], "tree"),
        ([XGBRegressor(n_estimators=3)], "tree"),
        ([ensemble.HistGradientBoostingRegressor(max_iter=3)], "tree"),
        ([RFE(Ridge())], "additive"),
        ([PCA(3), Ridge()], "additive"),
    ],
)
@pytest.mark.filterwarnings("ignore:X has feature names")  # RFE itself hands them to its model
def test_steps_with_polars_output(last, engine):
    pytest.importorskip("polars")
    encoding = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["a_b", "a"]), remainder="passthrough"
    )
    scaling = make_column_transformer((StandardScaler(), ["remainder__n"]), remainder="passthrough")
    model = make_pipeline(encoding, scaling, *last).set_output(transform="polars").fit(TEXT, y)
    check(model, model.predict, engine, "prediction", TEXT)


@pytest.mark.parametrize(
    ("model", "output", "reason"),
    [
        (KNeighborsClassifier(), "auto", "KNeighborsClassifier cannot be read, because no exact engine"),
        (
            make_pipeline(PCA(2), forest()),
            "auto",
            "RandomForestClassifier cannot be read, because the step PCA",
        ),
        (LogisticRegression(), "probability", "add up to the margin, not to the probability"),
        (OneVsRestClassifier(forest()), "probability", "add up to the margin, not to the probability"),
        (OneVsRestClassifier(KNeighborsClassifier()), "auto", "divides its models' probabilities"),
        (
            ensemble.BaggingClassifier(KNeighborsClassifier(), 2),
            "auto",
            "it holds KNeighborsClassifier, and no",
        ),
        (sa.Averaged(LogisticRegression(), members=2), "probability", "the mean of its members"),
    ],
)
def test_the_sampler_says_why(model, output, reason):
    found = sa.explain(model.fit(X, THREE), X[:1], X[:3], output=output)
    assert found.engine == "enumeration"
    assert reason in found.fallback
    assert reason in repr(found)


def test_an_audit_and_what_it_ships_say_why():
    def price(table):
        return table["a"]

    assert "price cannot be read, because a function" in sa.explain(price, X[:1], X[:3]).fallback
    options = {"refits": 4, "subjects": 12, "background": 4, "n_jobs": 1, "track": False, "effects": False}
    with pytest.warns(sa.AuditWarning):
        shipped = sa.StableExplainer(KNeighborsRegressor(), explainers=["shap"], **options).fit(X, y)
    for text in str(shipped.audit_), shipped.explain(X[:1]).fallback:
        assert "KNeighborsRegressor cannot be read" in text


@pytest.mark.filterwarnings("ignore::stability_audit.errors.AuditWarning")
@pytest.mark.parametrize("ensemble", [1, 2])
def test_a_shipped_model_predicts_by_its_own_threshold(ensemble):
    model = make_pipeline(StandardScaler(), FixedThresholdClassifier(LogisticRegression(), threshold=0.1))
    shipped = sa.StableExplainer(model, positive="no", ensemble=ensemble, **QUICK).fit(X, TWO)
    expected = np.where(model.fit(X, TWO).predict_proba(X)[:, 1] >= 0.1, "yes", "no").tolist()
    assert shipped.predict(X).tolist() == shipped.notices(X)["prediction"].tolist() == expected


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1, pos_label="no"),
        FixedThresholdClassifier(LogisticRegression(), threshold=2, response_method="decision_function"),
        FixedThresholdClassifier(make_pipeline(StandardScaler(), LinearSVC()), threshold=1, pos_label="no"),
        FixedThresholdClassifier(KNeighborsClassifier(), threshold=0.2),  # with ties
        TunedThresholdClassifierCV(
            LogisticRegression(), scoring=make_scorer(fbeta_score, beta=4, pos_label="no"), cv=2, thresholds=9
        ),
    ],
)
def test_an_average_of_equal_members_predicts_as_each_does(model, members):
    averaged = sa.Averaged(model, members=members).fit(X, TWO)
    expected = clone(model).fit(X, TWO).predict(X)
    assert (expected != clone(model.estimator).fit(X, TWO).predict(X)).any()
    assert averaged.predict(X).tolist() == expected.tolist()


def test_an_average_predicts_by_the_mean_of_its_members_thresholds():
    model = TunedThresholdClassifierCV(forest(), cv=2, thresholds=9)
    averaged = sa.Averaged(model, members=3, rows=0.6, random_state=0).fit(X, TWO)
    shares = np.mean([member.predict_proba(X)[:, 1] for member in averaged.members_], axis=0)
    thresholds = [member.best_threshold_ for member in averaged.members_]
    assert len(set(thresholds)) > 1
    assert averaged.predict(X).tolist() == np.where(shares >= np.mean(thresholds), "yes", "no").tolist()

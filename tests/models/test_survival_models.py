"""Every kind of survival model is trained, and explained exactly, as one number that rises with the risk."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from statsmodels.duration.hazard_regression import PHReg

import stability_audit as sa
from stability_audit.data.dataset import Dataset
from stability_audit.explainers.base import Request
from stability_audit.explainers.shap import Shap
from stability_audit.models.training import Recipe, task_of
from tests.optional import CatBoostRegressor
from tests.oracles import assert_close, brute_force_shapley
from tests.samples import survival_table

X, TIME, EVENT, RISK = survival_table(240)
WARDS = X.assign(ward=pd.Categorical(np.resize(["north", "south", "east"], len(X))))
ROWS = np.arange(len(X))
XGB = {"n_estimators": 15, "max_depth": 2}
CAT = {"iterations": 25, "depth": 2, "learning_rate": 0.3}


def trained(model, table=X, rows=ROWS, **companions):
    data = Dataset.of(table, TIME, event=EVENT, task=task_of(model, "auto"), **companions)
    return Recipe(model, data, data.schema()).train(rows, rows, 0, "auto")


def assert_exact(model, engine, own, table=X):
    """`own` gives the risk from the library's own predictions."""
    predictor = trained(model, table)
    rows = predictor.schema.encode(table)
    found = Shap().explain(Request(predictor, rows[:3], np.zeros(3, int), rows[3:8], 0))
    assert (found.engine, found.fallback) == (engine, None)
    expected = brute_force_shapley(lambda some: own(predictor.model, some), table[:3], table[3:8])
    assert_close(found.values, expected)
    for scores in predictor(rows)[:, 0], predictor.response(rows):
        assert pd.Series(scores).corr(pd.Series(RISK), method="spearman") > 0.6


def predicted(model, table):
    return model.predict(table)


def log_of(model, table):
    return np.log(model.predict(table))


def minus_log(model, table):
    return -log_of(model, table)


def raw_aft(X, y, event):
    bounds = {"label_lower_bound": y, "label_upper_bound": y.where(event, np.inf)}
    return xgboost.train({"objective": "survival:aft", "max_depth": 2}, xgboost.DMatrix(X, **bounds), 15)


def encoded(model):
    wards = OneHotEncoder(drop="first"), ["ward"]
    return make_pipeline(make_column_transformer(wards, remainder=StandardScaler()), model)


@pytest.mark.parametrize(
    ("model", "own"),
    [
        (xgboost.XGBRegressor(objective="survival:cox", **XGB), log_of),
        (xgboost.XGBRegressor(objective="survival:aft", **XGB), minus_log),
        (xgboost.XGBRegressor(objective="survival:aft", early_stopping_rounds=2, **XGB), minus_log),
        (make_pipeline(StandardScaler(), xgboost.XGBRegressor(objective="survival:aft", **XGB)), minus_log),
        (raw_aft, lambda model, table: minus_log(model, xgboost.DMatrix(table))),
        (CatBoostRegressor(loss_function="Cox", **CAT), predicted),
        (
            CatBoostRegressor(loss_function="SurvivalAft", **CAT),
            lambda model, table: -model.predict(table, prediction_type="RawFormulaVal"),
        ),
        ("boosting", log_of),
        ("forest", predicted),
    ],
)
def test_trees(model, own):
    assert_exact(model, "tree", own)


def test_statsmodels():
    def own(model, table):
        return model.predict(exog=table).predicted_values

    def by_formula(X, y, event):
        return PHReg.from_formula("days ~ a + b + I(b**2) + ward", X.assign(days=y), status=event).fit()

    assert_exact(lambda X, y, event: PHReg(y, X, status=event).fit(), "additive", own)
    assert_exact(by_formula, "additive", own, WARDS)
    with pytest.raises(sa.InputError, match="training function"):
        trained(PHReg(TIME, X, status=EVENT))


def test_lifelines():
    lifelines = pytest.importorskip("lifelines")

    def hazard(model, table):
        return model.predict_log_partial_hazard(table)

    def time(model, table):
        return -np.log(model.predict_expectation(table))

    def behind_steps(model, table):
        return hazard(model[-1], model[0].transform(table))

    def untidy(X, y, event):
        table = X.drop(columns="d")
        table["T"], table["E"] = y, event.astype(int)
        return lifelines.CoxPHFitter(penalizer=0.1).fit(table, "T", "E", strata=["ward"])

    whole = WARDS.assign(days=TIME, died=EVENT)
    formula = {"formula": "a + b + I(b**2) + ward"}
    assert_exact(lifelines.CoxPHFitter(), "additive", hazard)
    assert_exact(encoded(lifelines.CoxPHFitter()), "additive", behind_steps, WARDS)
    assert_exact(untidy, "additive", hazard, WARDS)
    assert_exact(lifelines.LogNormalAFTFitter(), "additive", time, X[list("dcba")])
    for model, own in (lifelines.CoxPHFitter(), hazard), (lifelines.WeibullAFTFitter(), time):
        model.fit(whole, "days", "died", **formula)
        assert_exact(model, "additive", own, WARDS)
        pd.testing.assert_series_equal(trained(model, WARDS).model.params_, model.params_, rtol=1e-3)
    spline = lifelines.CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=2)
    assert_exact(spline, "additive", lambda model, table: table @ model.params_["beta_"][X.columns])


def test_lifelines_takes_weights_and_refuses_what_it_cannot_repeat():
    lifelines = pytest.importorskip("lifelines")
    weights = np.resize([0, 0.5, 2], len(X))
    table = X.assign(days=TIME, died=EVENT)
    with warnings.catch_warnings(action="ignore"):
        own = lifelines.CoxPHFitter().fit(
            table.assign(w=weights)[weights > 0], "days", "died", weights_col="w"
        )
    assert_close(trained(lifelines.CoxPHFitter(), sample_weight=weights).model.params_, own.params_)
    ancillary = lifelines.WeibullAFTFitter().fit(table, "days", "died", ancillary=True)
    for model, remedy in (ancillary, "ancillary"), (lifelines.AalenAdditiveFitter(), "predict function"):
        with pytest.raises(sa.InputError, match=remedy):
            trained(model)


def test_a_fitted_lifelines_model_is_refitted_as_it_was_fitted():
    lifelines = pytest.importorskip("lifelines")
    table = X.assign(family=ROWS // 2, copies=np.resize([1, 3, 2], len(X)))
    whole = table.assign(days=TIME, died=EVENT)
    model = lifelines.CoxPHFitter().fit(whole, "days", "died", cluster_col="family", weights_col="copies")
    pd.testing.assert_series_equal(trained(model, table).model.params_, model.params_)
    with pytest.raises(sa.InputError, match="training function"):
        trained(lifelines.WeibullAFTFitter().fit_left_censoring(whole, "days", "died"))


@pytest.mark.parametrize("baseline", [{"n_baseline_knots": 2}, {"breakpoints": [50]}])
def test_a_stratums_parametric_baseline_is_no_part_of_the_hazard_ratio(baseline):
    lifelines = pytest.importorskip("lifelines")
    method = "piecewise" if "breakpoints" in baseline else "spline"
    model = lifelines.CoxPHFitter(method, strata="site", **baseline)

    def in_first_stratum(model, table):
        return np.log(model.predict_cumulative_hazard(table.assign(site=0), times=[60]).iloc[0])

    assert_exact(model, "additive", in_first_stratum, X.assign(site=ROWS % 2))


def test_scikit_survival():
    pytest.importorskip("sksurv")
    from sksurv import ensemble, linear_model, metrics, preprocessing, svm, tree

    def per_event_time(model, table):
        return model.predict(table) / model.is_event_time_.sum()

    booster, few = ensemble.GradientBoostingSurvivalAnalysis, {"n_estimators": 12}
    cox = linear_model.CoxPHSurvivalAnalysis()
    for model, engine, own in [
        (cox, "additive", predicted),
        (make_pipeline(PCA(4), linear_model.CoxnetSurvivalAnalysis()), "additive", predicted),
        (GridSearchCV(cox, {"alpha": [1, 10]}, cv=2), "additive", predicted),
        (ensemble.ComponentwiseGradientBoostingSurvivalAnalysis(), "additive", predicted),
        (linear_model.IPCRidge(), "additive", minus_log),
        (svm.FastSurvivalSVM(), "additive", predicted),
        (svm.FastSurvivalSVM(rank_ratio=0.5, fit_intercept=True), "additive", minus_log),
        (booster(**few), "tree", predicted),
        (booster(dropout_rate=0.2, **few), "tree", predicted),
        (booster(loss="ipcwls", **few), "tree", minus_log),
        (booster(loss="squared", **few), "tree", minus_log),
        (ensemble.RandomSurvivalForest(**few), "tree", per_event_time),
        (ensemble.ExtraSurvivalTrees(low_memory=True, **few), "tree", per_event_time),
        (tree.SurvivalTree(max_depth=3), "tree", per_event_time),
    ]:
        assert_exact(model, engine, own)
    scored = metrics.as_concordance_index_ipcw_scorer(booster(loss="squared", **few))
    assert_exact(scored, "tree", minus_log)
    assert_exact(make_pipeline(preprocessing.OneHotEncoder(), cox), "additive", predicted, WARDS)


def test_a_forests_risk_keeps_its_size_on_half_of_the_rows():
    ensemble = pytest.importorskip("sksurv.ensemble")
    forest = ensemble.RandomSurvivalForest(10, min_samples_leaf=8)
    whole, half = (trained(forest, rows=rows)(X.to_numpy()).mean() for rows in (ROWS, ROWS[::2]))
    assert half == pytest.approx(whole, rel=0.2)


def test_the_linear_preset_is_a_ridge_cox_regression():
    linear_model = pytest.importorskip("sksurv.linear_model")
    cox = make_pipeline(StandardScaler(), linear_model.CoxPHSurvivalAnalysis(alpha=4 / (np.pi**2 / 6)))
    assert_close(trained("linear")(X.to_numpy()), trained(cox)(X.to_numpy()), 1e-3)
    assert_exact("linear", "additive", log_of, WARDS)


def test_an_average_of_time_models_is_a_relative_risk():
    model = sa.Averaged(xgboost.XGBRegressor(objective="survival:aft", **XGB), 2, rows=0.7)
    predictor = trained(model)
    margins = np.mean([minus_log(member, X) for member in predictor.model.members_], axis=0)
    assert_close(predictor.model.predict(X), np.exp(margins - margins.mean()))

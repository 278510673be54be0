"""A saved survival explainer holds no durations or events, and answers as the whole model does."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.duration.hazard_regression import PHReg

import stability_audit as sa
from stability_audit.shipping.forgetting import holds
from tests.samples import QUICK, survival_table

X, DAYS, EVENT, _ = survival_table(157)
# With ties, and with digits that nothing else has.
TIME = DAYS + 0.4321
STRUCTURED = np.array(list(zip(EVENT, TIME, strict=True)), dtype=[("died", "?"), ("days", "f8")])
WHOLE = X.assign(days=TIME, died=EVENT)


def shipped(model, **options):
    """The explainer after saving and loading, its saved bytes, and whether `fit` said that it keeps rows."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        explainer = sa.StableExplainer(model, **QUICK | options).fit(X, STRUCTURED)
    saved = pickle.dumps(explainer)
    return pickle.loads(saved), saved, any("keeps training rows" in str(each.message) for each in caught)


def assert_forgets(model, risk, **options):
    explainer, saved, warned = shipped(model, **options)
    assert not warned
    assert not [time for time in TIME if time.tobytes() in saved]
    assert not holds(explainer.model_, lambda part: getattr(part, "shape", ()) == (len(X),))
    assert np.corrcoef(explainer.explain(X).values.sum(axis=1), risk)[0, 1] == pytest.approx(1, abs=1e-6)
    assert explainer.explain(X[:2]).engine in ("additive", "tree")
    assert len(pickle.loads(pickle.dumps(explainer)).notices(X[:3])) == 3


def test_statsmodels():
    def plain(X, y, event):
        fitted = PHReg(y, X, status=event, strata=X["d"] > 0).fit(groups=np.arange(len(X)) // 2)
        fitted.baseline_cumulative_hazard  # noqa: B018 (which it caches)
        return fitted

    def by_formula(X, y, event):
        formula = "days ~ center(a) + bs(b, df=3, lower_bound=-9, upper_bound=9) + C(c > 0) + np.exp(d)"
        return PHReg.from_formula(formula, X.assign(days=y), status=event).fit()

    def penalised(X, y, event):
        return PHReg(y, X, status=event).fit_regularized(alpha=0.01, maxiter=1)

    for train in plain, by_formula, penalised:
        assert_forgets(train, train(X, TIME, EVENT).predict().predicted_values, refits=2)


def test_lifelines():
    lifelines = pytest.importorskip("lifelines")
    cox = lifelines.CoxPHFitter().fit(WHOLE, "days", "died", formula="a + I(b**2)")
    assert_forgets(cox, cox.predict_log_partial_hazard(X), fitted=cox)
    assert cox.durations.isin(TIME).all(), "the user's own model stays whole"
    aft = lifelines.WeibullAFTFitter()
    risk = -np.log(lifelines.WeibullAFTFitter().fit(WHOLE, "days", "died").predict_median(X))
    assert_forgets(aft, risk)


def test_scikit_survival():
    pytest.importorskip("sksurv")
    from sksurv import ensemble, linear_model, metrics

    scored = metrics.as_concordance_index_ipcw_scorer(linear_model.CoxPHSurvivalAnalysis(), tau=100)
    for model in (
        make_pipeline(StandardScaler(), GridSearchCV(scored, {"estimator__alpha": [1]}, cv=2)),
        ensemble.GradientBoostingSurvivalAnalysis(n_estimators=5),
        ensemble.RandomSurvivalForest(12, max_depth=3, oob_score=True),
    ):
        model.fit(X, STRUCTURED)
        assert_forgets(model, model.predict(X), fitted=model)


@pytest.mark.parametrize("asks_for_curves", [False, True])
def test_a_function_keeps_only_what_it_asks_its_model_for(asks_for_curves):
    lifelines = pytest.importorskip("lifelines")

    def train(X, y, event):
        cox = lifelines.CoxPHFitter().fit(X.assign(days=y, died=event), "days", "died")
        if asks_for_curves:
            return lambda rows: 1 - cox.predict_survival_function(rows, times=[50]).iloc[0]
        return cox.predict_partial_hazard

    explainer, saved, warned = shipped(train, refits=2)
    np.testing.assert_allclose(explainer.predict(X), train(X, TIME, EVENT)(X))
    assert warned == (TIME[0].tobytes() in saved) == asks_for_curves
    assert not holds(explainer.model_, lambda part: isinstance(part, pd.Series) and len(part) == len(X))

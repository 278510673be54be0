"""statsmodels' results keep their training rows, and a saved explainer must not."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import stability_audit as sa
from tests.samples import QUICK, linear_table

X, Y = linear_table(157)
X = X.rename(index="patient-{}".format)
MODELS = {
    "OLS": (lambda X, y: sm.OLS(y, sm.add_constant(X)).fit(), Y.to_numpy()),
    "robust errors": (lambda X, y: smf.ols("y ~ a + b + c", X.assign(y=y)).fit(cov_type="HC3"), Y.to_numpy()),
    "Gamma": (
        lambda X, y: smf.glm(
            "y ~ center(a) + b + C(c > 0)", X.assign(y=y), family=sm.families.Gamma(sm.families.links.Log())
        ).fit(),
        np.exp(Y.to_numpy() / 9),
    ),
    "MixedLM": (
        lambda X, y: smf.mixedlm(
            "y ~ a + b + c", X.assign(y=y), groups=np.digitize(X["d"], [-1, 0, 1])
        ).fit(),
        Y.to_numpy(),
    ),
    "RLM": (lambda X, y: sm.RLM(y, X).fit(), Y.to_numpy()),
    "GEE": (lambda X, y: sm.GEE(y, X, groups=np.digitize(X["d"], [-1, 0, 1])).fit(), Y.to_numpy()),
    "Logit": (lambda X, y: sm.Logit(y, X).fit(disp=0), (Y.to_numpy() > 9 * X["d"].to_numpy()[::-1]) * 1),
}


@pytest.mark.filterwarnings(
    "error:The model itself keeps", "ignore::statsmodels.tools.sm_exceptions.ModelWarning"
)
@pytest.mark.parametrize("name", MODELS)
def test_only_the_background_is_saved(name):
    train, y = MODELS[name]
    background = X[:10].reset_index(drop=True) + 0.5
    saved = pickle.dumps(sa.StableExplainer(train, **QUICK | {"background": background}).fit(X, y))
    assert b"patient-" not in saved
    assert not [value for value in np.r_[X["a"], y[y % 1 != 0]] if value.tobytes() in saved]
    explanation, whole = pickle.loads(saved).explain(X), train(X, y)
    assert explanation.engine == "additive"
    linear = whole.model.exog @ whole.params.to_numpy()[: whole.model.exog.shape[1]]
    np.testing.assert_allclose(explanation.predictions, linear, atol=1e-8)

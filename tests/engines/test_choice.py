"""The documented engine and scale for each kind of model, and whole audits on the engines."""

import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, svm, tree
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import stability_audit as sa
from tests.engines.support import numeric_table
from tests.optional import HAS_CATBOOST, CatBoostClassifier, CatBoostRegressor
from tests.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = numeric_table()
LABELS, COUNTS = (Y > 0) * 1, np.rint(np.exp(Y / 3))
LIGHT, CAT = {"n_estimators": 3, "verbose": -1}, {"iterations": 3, "verbose": 0, "allow_writing_files": False}


def on(y, *models):
    return [model.fit(X, y) for model in models]


def statistical(y, *kinds, **options):
    return [kind(y, sm.add_constant(X)).fit(**options) for kind in kinds]


def network(*layers):
    nn = pytest.importorskip("torch").nn
    return [nn.Sequential(*(getattr(nn, kind)(*sizes) for kind, *sizes in layers))]


def boosted_classifiers():
    own = (
        ensemble.GradientBoostingClassifier(n_estimators=3),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
    )
    catboost_models = [CatBoostClassifier(**CAT)] * HAS_CATBOOST
    return on(LABELS, *own, LGBMClassifier(**LIGHT), XGBClassifier(n_estimators=3), *catboost_models)


MODELS = {
    "scikit-learn tree or forest, regression": lambda: on(
        Y, tree.DecisionTreeRegressor(), ensemble.RandomForestRegressor(3), ensemble.ExtraTreesRegressor(3)
    ),
    "scikit-learn tree or forest, classification": lambda: on(
        LABELS, tree.DecisionTreeClassifier(), ensemble.RandomForestClassifier(3)
    ),
    "Boosted trees (scikit-learn, LightGBM, XGBoost, CatBoost), regression": lambda: on(
        Y,
        ensemble.GradientBoostingRegressor(n_estimators=3),
        ensemble.HistGradientBoostingRegressor(max_iter=3),
        LGBMRegressor(**LIGHT),
        XGBRegressor(n_estimators=3),
        *[CatBoostRegressor(**CAT)] * HAS_CATBOOST,
    ),
    "Boosted trees, classification": boosted_classifiers,
    "Boosted trees with a log link": lambda: on(
        COUNTS,
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=3),
        LGBMRegressor(objective="tweedie", **LIGHT),
        XGBRegressor(objective="count:poisson", n_estimators=3),
        *[CatBoostRegressor(loss_function="Poisson", **CAT)] * HAS_CATBOOST,
    ),
    'Boosted trees with `output="probability"`': boosted_classifiers,
    "Linear regression": lambda: on(Y, lm.LinearRegression(), lm.ElasticNet(0.1)),
    "Linear regression behind splines, bins or one-hot": lambda: on(
        Y, make_pipeline(pre.SplineTransformer(), lm.Ridge()), make_pipeline(pre.OneHotEncoder(), lm.Ridge())
    ),
    "Linear regression behind PCA": lambda: on(Y, make_pipeline(pre.StandardScaler(), PCA(3), lm.Ridge())),
    "Linear regression behind products of features": lambda: on(
        Y, make_pipeline(pre.PolynomialFeatures(), lm.Ridge())
    ),
    "Linear classifier": lambda: on(LABELS, lm.LogisticRegression(), svm.LinearSVC()),
    'Linear classifier with `output="probability"`': lambda: on(LABELS, lm.LogisticRegression()),
    "scikit-learn GLM with a log link": lambda: on(COUNTS, lm.PoissonRegressor()),
    "statsmodels OLS, WLS, GLS, RLM, QuantReg": lambda: statistical(
        Y, sm.OLS, sm.WLS, sm.GLS, sm.RLM, sm.QuantReg
    ),
    "statsmodels GLM with a link, Logit, Probit, MNLogit, Poisson, NegativeBinomial": lambda: [
        sm.GLM(LABELS, X, sm.families.Binomial()).fit(),
        *statistical(LABELS, sm.Logit, sm.Probit, sm.MNLogit, disp=0),
        *statistical(COUNTS, sm.Poisson, sm.NegativeBinomial, disp=0),
    ],
    "statsmodels formula with an interaction": lambda: [smf.ols("y ~ a + c * d", X.assign(y=Y)).fit()],
    "`SVR`, `NuSVR`, `KernelRidge`, `GaussianProcessRegressor` with an RBF kernel": lambda: on(
        Y, svm.SVR(), svm.NuSVR(), KernelRidge(kernel="rbf"), GaussianProcessRegressor()
    ),
    "`SVC`, `NuSVC` of two classes, `OneClassSVM` with an RBF kernel": lambda: on(
        LABELS, svm.SVC(), svm.NuSVC(), svm.OneClassSVM()
    ),
    "`SVC`, `NuSVC` with `probability=True`": lambda: on(LABELS, svm.SVC(probability=True)),
    "`MLPRegressor`": lambda: on(Y, MLPRegressor(max_iter=2, random_state=0)),
    "`MLPClassifier`": lambda: on(LABELS, MLPClassifier(max_iter=2, random_state=0)),
    "Dense PyTorch module, regression": lambda: network(("Linear", 5, 4), ("Tanh",), ("Linear", 4, 1)),
    "Dense PyTorch module, classification": lambda: network(("Linear", 5, 4), ("ELU",), ("Linear", 4, 3)),
    "Any other PyTorch module": lambda: network(("LayerNorm", 5), ("Linear", 5, 1)),
    "Any other anomaly detector": lambda: on(None, ensemble.IsolationForest(n_estimators=3)),
    "Any other regressor or function": lambda: [
        *on(
            Y,
            svm.SVR(kernel="poly"),
            TransformedTargetRegressor(lm.Ridge(), transformer=pre.StandardScaler()),
        ),
        lambda table: table["a"] * table["b"],
    ],
    "Any other classifier with `predict_proba`": lambda: on(LABELS, KNeighborsClassifier()),
    "Any other classifier with only `decision_function`": lambda: on(LABELS, svm.SVC(kernel="poly")),
}
PAGE = (Path(__file__).parents[2] / "docs/reference/models.md").read_text(encoding="utf-8")
DOCUMENTED = re.findall(r"^\| (.+) \| `(\w+)` \| (\w+) \|$", PAGE, re.MULTILINE)


def test_every_kind_of_model_is_documented():
    assert [kind for kind, _, _ in DOCUMENTED] == list(MODELS)


@pytest.mark.filterwarnings("ignore:The `probability` parameter was deprecated")
@pytest.mark.parametrize(("kind", "engine", "scale"), DOCUMENTED)
def test_the_documented_engine_and_scale_are_chosen(kind, engine, scale):
    for model in MODELS[kind]():
        answer = sa.explain(model, X[:3], X[3:13], output="probability" if "output=" in kind else "auto")
        assert (answer.engine.replace("enumeration", "sampler"), answer.output) == (engine, scale), model
        assert_close(answer.values.sum(axis=1) + answer.base_values, answer.predictions)


def train_formula(X, y):
    return smf.logit("y ~ a + b + c + d + I(e ** 2)", X.assign(y=np.asarray(y))).fit(disp=0)


def train_module(X, y, seed):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        module = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
    optimiser = torch.optim.SGD(module.parameters(), 1.0)
    rows, labels = (torch.tensor(np.array(table), dtype=torch.float32) for table in (X, y))
    for _ in range(15):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(module(rows)[:, 0], labels).backward()
        optimiser.step()
    return module


@pytest.mark.parametrize("train", [train_formula, train_module])
def test_an_audit_finds_the_strongest_feature(train):
    result = sa.audit(train, X, LABELS, explainers="shap", subjects=40, refits=4, track=False, n_jobs=1)
    assert result.features[np.abs(result.attributions["shap"]).mean(axis=(0, 1)).argmax()] == "b"
    assert result.summary["replicability"].item() > 0.7

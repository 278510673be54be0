"""The number that is explained is the one that the model is for, and is what it is said to be."""

import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import special
from sklearn import ensemble, svm
from sklearn.covariance import EllipticEnvelope
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import stability_audit as sa
from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Schema
from stability_audit.models.training import Recipe
from tests.optional import CatBoostRegressor
from tests.oracles import assert_close
from tests.samples import linear_table, quick_audit

X, y = linear_table(300)
YES = (y + 3 * np.random.default_rng(1).normal(size=300) > 0).to_numpy()
THREE = pd.qcut(y + 3 * np.random.default_rng(1).normal(size=300), 3, labels=False).to_numpy()
ROWS, BACKGROUND = X[:5], X[-10:]


def binomial(X, y):
    return smf.glm("y ~ a + b + c + d", X.assign(y=y), family=sm.families.Binomial()).fit()


TEXT = np.where(YES, "yes", "no")


@pytest.mark.parametrize("labels", [YES, TEXT, pd.Categorical(TEXT, ["yes", "no"])])
def test_a_binomial_formula_explains_the_class_that_sorts_last(labels):
    expected = sa.explain(binomial(X, YES * 1), ROWS, BACKGROUND)
    found = sa.explain(binomial(X, labels), ROWS, BACKGROUND)
    assert (found.classes[0], found.engine) == (max(labels), "additive")
    assert_close(found.values, expected.values)
    audits = [quick_audit(binomial, X, target) for target in (labels, YES * 1)]
    assert_close(*(audit.attributions["shap"] for audit in audits))
    assert_close(*(audit.accuracy["value"].to_numpy() for audit in audits))


def test_a_multinomial_model_names_its_classes_in_their_own_order():
    names = pd.Series(pd.Categorical.from_codes(THREE, ["low", "middle", "high"]), X.index)
    fitted = sm.MNLogit(names, X).fit(disp=0)
    found = sa.explain(fitted, X[:20], BACKGROUND, output="probability")
    assert (
        found.classes.tolist() == names.cat.categories[fitted.predict(X[:20]).to_numpy().argmax(1)].tolist()
    )


@pytest.mark.parametrize(
    "detector",
    [
        ensemble.IsolationForest(n_estimators=5, random_state=0),
        svm.OneClassSVM(),
        LocalOutlierFactor(novelty=True),
        make_pipeline(StandardScaler(), EllipticEnvelope(random_state=0)),
        KernelDensity(),
    ],
)
@pytest.mark.parametrize("output", ["auto", "margin"])
def test_a_detectors_score_is_explained(detector, output):
    table = X.to_numpy()
    score = getattr(detector.fit(table), "decision_function", detector.score_samples)
    found = sa.explain(detector, table[:5], table[-10:], output=output)
    assert_close(found.base_values + found.values.sum(axis=1), score(table[:5]))
    assert (found.output, found.units, found.classes) == ("margin", "score", None)


EXPOSURE = np.random.default_rng(0).uniform(5, 60, 300)
CLAIMS = np.random.default_rng(1).poisson(EXPOSURE * np.exp(0.5 * X["a"] - 3))
BOOSTERS = {
    "base_margin": lambda: XGBRegressor(objective="count:poisson", n_estimators=25, max_depth=2, n_jobs=1),
    "init_score": lambda: LGBMRegressor(
        objective="poisson", n_estimators=40, num_leaves=4, verbose=-1, n_jobs=1
    ),
    "baseline": lambda: CatBoostRegressor(
        loss_function="Poisson", iterations=40, depth=2, verbose=0, allow_writing_files=False
    ),
}


@pytest.mark.parametrize("keyword", BOOSTERS)
@pytest.mark.parametrize("with_rate", [False, True])
def test_a_booster_with_an_offset_predicts_the_rate_that_it_was_trained_to(keyword, with_rate):
    start = np.log(CLAIMS.sum() / EXPOSURE.sum()) * with_rate

    def train(X, y, exposure):
        return BOOSTERS[keyword]().fit(X, y, **{keyword: np.log(exposure) + start})

    fitted, every = train(X, CLAIMS, EXPOSURE), np.arange(300)
    before = fitted.predict(X)
    of_trees = fitted.predict(X, base_margin=np.zeros(300)) if keyword == "base_margin" else before
    recipe = Recipe(train, Dataset.of(X, CLAIMS, exposure=EXPOSURE), Schema.of(X))
    for model in recipe.train(every, every, 0, "auto"), recipe.predictor(fitted, every, every, "auto"):
        np.testing.assert_allclose(model.response(X.to_numpy()), of_trees * np.exp(start), rtol=1e-4)
        np.testing.assert_allclose(model(X.to_numpy())[:, 0], np.log(of_trees) + start, atol=1e-4)
    np.testing.assert_array_equal(fitted.predict(X), before)
    result = quick_audit(train, X, CLAIMS, exposure=EXPOSURE, fitted=fitted, explainers=["shap"])
    assert result.summary.loc["shap", "engine"] == "tree"


@pytest.mark.parametrize("keyword", BOOSTERS)
def test_a_booster_without_an_offset_stays_as_it_is(keyword):
    fitted, every = BOOSTERS[keyword]().fit(X, CLAIMS / EXPOSURE, sample_weight=EXPOSURE), np.arange(300)
    recipe = Recipe(fitted, Dataset.of(X, CLAIMS, exposure=EXPOSURE), Schema.of(X))
    assert_close(recipe.predictor(fitted, every, every, "auto").response(X.to_numpy()), fitted.predict(X))


WEIGHT = np.array([0.9, -0.6, 0.3, 0.0])
LOGITS = X.to_numpy() @ WEIGHT


def module(*head):
    """A linear layer and its head: PyTorch's layers by name, or functions of a tensor."""
    torch = pytest.importorskip("torch")

    def layer(part):
        if isinstance(part, str):
            return getattr(torch.nn, part)()
        return type("Own", (torch.nn.Module,), {"forward": lambda self, values: part(values)})()

    linear = torch.nn.Linear(4, 1, bias=False).double()
    linear.weight.data = torch.tensor(WEIGHT[None])
    return torch.nn.Sequential(linear, *map(layer, head))


class KerasModel:
    """What is used of a Keras model, which is of that package and asked through `predict`."""

    __module__ = "keras.src.models"

    def __init__(self, activation, function):
        layer = type("Dense", (), {"activation": type("Function", (), {"__name__": activation})()})
        self.layers, self.weights, self._function = [layer(), type("Flatten", (), {})()], [WEIGHT], function

    def fit(self, X, y):
        raise NotImplementedError

    def predict(self, rows, batch_size=32, verbose="auto"):
        assert (verbose, rows.dtype) == (0, np.float32)
        return self._function(rows @ WEIGHT)[:, None]


UNITS = {
    "sigmoid": lambda: module("Sigmoid"),
    "log-sigmoid": lambda: module("LogSigmoid"),
    "log of a sigmoid": lambda: module("Sigmoid", lambda values: values.log()),
    "keras sigmoid": lambda: KerasModel("sigmoid", special.expit),
    "keras log-sigmoid": lambda: KerasModel("log_sigmoid", special.log_expit),
}


@pytest.mark.parametrize("name", UNITS)
def test_one_unit_is_read_as_a_probability(name):
    model = UNITS[name]()
    for output in "auto", "probability":
        found = sa.explain(model, ROWS, BACKGROUND, output=output)
        assert_close(found.base_values + found.values.sum(axis=1), special.expit(LOGITS[:5]))
        assert found.output == "probability"
        assert found.engine == "deep" or "only plain chains" in found.fallback
    found = sa.explain(model, ROWS, BACKGROUND, output="margin")
    assert_close(found.values, ((ROWS - BACKGROUND.mean()) * WEIGHT).to_numpy())


def test_one_unit_is_judged_as_a_probability():
    def loss(train):
        return quick_audit(train, X, YES).accuracy.loc["log_loss", "value"]

    expected = loss(lambda X, y: lambda rows: special.expit(rows.to_numpy() @ WEIGHT))
    pytest.importorskip("torch")
    assert loss(lambda X, y: module("LogSigmoid")) == pytest.approx(expected)
    assert loss(lambda X, y: KerasModel("linear", lambda logits: logits)) == pytest.approx(expected)
    assert loss(lambda X, y: KerasModel("log_sigmoid", special.log_expit)) == pytest.approx(expected)
    with pytest.raises(sa.InputError, match="Cannot retrain a KerasModel"):
        loss(UNITS["keras sigmoid"]())
    assert "keras" not in sys.modules


def test_a_stretched_sigmoid_is_a_regression():
    found = sa.explain(module(lambda values: 1 + 4 * values.sigmoid()), ROWS, BACKGROUND)
    assert found.output == "prediction"
    assert_close(found.predictions, 1 + 4 * special.expit(LOGITS[:5]))


@pytest.mark.parametrize(
    ("model", "labels", "engine"),
    [
        (ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5), YES, "tree"),
        (ensemble.AdaBoostClassifier(n_estimators=5), YES, "tree"),
        (ensemble.AdaBoostClassifier(n_estimators=5), THREE, "tree"),
        (LGBMClassifier(sigmoid=2.5, n_estimators=5, verbose=-1), YES, "tree"),
        (LogisticRegression(), THREE, "additive"),
        (ensemble.BaggingClassifier(LogisticRegression(), 3, max_samples=30), YES, "enumeration"),
    ],
)
def test_a_classifiers_margin_is_its_log_odds(model, labels, engine):
    found = sa.explain(model.fit(X, labels), ROWS, BACKGROUND, output="margin")
    logs = np.log(model.predict_proba(ROWS))
    expected = logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs.max(axis=1) - logs.mean(axis=1)
    assert_close(found.base_values + found.values.sum(axis=1), expected)
    assert (found.units, found.engine) == ("log-odds", engine)


def test_any_other_margin_says_what_it_is():
    def units(model):
        return sa.explain(model, ROWS, BACKGROUND).units

    scores = svm.LinearSVC(), SGDClassifier("modified_huber"), LGBMClassifier(objective="ova", verbose=-1)
    assert {units(model.fit(X, THREE)) for model in scores} == {"score"}
    assert units(sm.Probit(YES, X).fit(disp=0)) == "score"
    assert units(PoissonRegressor().fit(X, CLAIMS)) == "logarithm"
    assert units(ensemble.RandomForestClassifier(2).fit(X, YES)) is None
    assert quick_audit(svm.LinearSVC(), X, YES).record.units == "score"


def test_a_row_has_the_same_weights_in_the_lime_package_whatever_rows_come_with_it():
    def weights(rows):
        return sa.explain(lambda T: T["a"] * T["b"].fillna(0), rows, X, sa.LimeLibrary(samples=200)).values

    together = weights(pd.concat([X[1:2].assign(b=np.nan), X[:1], X[:1]]))
    np.testing.assert_array_equal(together[1:], np.tile(weights(X[:1]), (2, 1)))

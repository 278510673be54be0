import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from stability_audit.errors import InputError
from stability_audit.explainers.explanation import explain
from stability_audit.explainers.libraries import ShapLibrary
from tests.explainers.mixed_table import additive, mixed_table, terms
from tests.optional import CatBoostClassifier
from tests.oracles import assert_close, brute_force_shapley

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 4)).astype("float32").astype(float), columns=list("abcd"))
y = X["a"] * X["b"] + X["c"]
three = X.to_numpy()[:, :3].argmax(axis=1)
SMALL = {"n_estimators": 8, "verbose": -1}


def centred(margins):
    return margins - margins.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("model", "target", "output", "predict", "engine"),
    [
        (Ridge(), y, "auto", lambda m, t: m.predict(t), "Linear"),
        (LogisticRegression(), three, "auto", lambda m, t: centred(m.decision_function(t)), "Linear"),
        (LGBMRegressor(**SMALL), y, "auto", lambda m, t: m.predict(t), "Tree"),
        (LGBMClassifier(**SMALL), y > 0, "auto", lambda m, t: m.predict(t, raw_score=True), "Tree"),
        (LGBMClassifier(**SMALL), y > 0, "probability", lambda m, t: m.predict_proba(t)[:, 1], "Exact"),
        (RandomForestClassifier(5, random_state=0), three, "auto", lambda m, t: m.predict_proba(t), "Tree"),
        (
            CatBoostClassifier(5, depth=3, verbose=0, allow_writing_files=False, thread_count=1),
            three,
            "auto",
            lambda m, t: centred(m.predict(t, prediction_type="RawFormulaVal")),
            "Exact",
        ),
    ],
)
def test_equals_brute_force_on_all_of_a_large_background(model, target, output, predict, engine):
    model.fit(X, target)
    explanation = explain(model, X[:4], X[50:], "shap-library", output)
    expected = brute_force_shapley(lambda table: predict(model, table), X[:4], X[50:])
    if expected.ndim == 3:
        expected = expected[np.arange(4), :, explanation.classes]
    assert_close(explanation.values, expected)
    assert explanation.engine == f"shap.{engine}Explainer"


def test_a_tree_that_shap_misreads_is_asked_instead():
    table = X[["a", "b"]].assign(code=rng.integers(5, size=len(X)))
    model = HistGradientBoostingRegressor(max_iter=5, categorical_features=["code"]).fit(
        table, table["code"] % 2
    )
    explanation = explain(model, table[:4], table[:30], "shap-library")
    assert_close(explanation.values, brute_force_shapley(model.predict, table[:4], table[:30]))
    assert "differs from its own output" in explanation.fallback


@pytest.mark.parametrize("algorithm", ["auto", "permutation", "kernel"])
def test_the_model_meets_its_own_dtypes(algorithm):
    table = mixed_table(20)
    values = explain(additive, table[:2], table, ShapLibrary(algorithm=algorithm)).values
    assert_close(values, (terms(table) - terms(table).mean(axis=0))[:2])


@pytest.mark.parametrize(("algorithm", "width"), [("auto", 5), ("auto", 260), ("kernel", 30)])
def test_no_feature_is_dropped_for_being_small_large_or_one_of_many(algorithm, width):
    standard = np.random.default_rng(1).normal(size=(6, width))
    scale, offset = np.r_[1e-9, np.ones(width - 1)], np.r_[0, 1.7e9, np.zeros(width - 2)]
    table = standard * scale + offset
    explanation = explain(
        lambda t: ((t - offset) / scale).sum(axis=1), table[0], table, ShapLibrary(algorithm=algorithm)
    )
    assert_close(explanation.values[0], standard[0] - standard.mean(axis=0))


@pytest.mark.parametrize(
    "method", [ShapLibrary(), ShapLibrary(algorithm="kernel", effort=0.1), "lime-library"]
)
def test_seeded_and_leaves_the_global_generator_alone(method):
    table = np.random.default_rng(2).normal(size=(12, 14))

    def run(seed):
        return explain(lambda t: t.max(axis=1), table[0], table, method, seed=seed).values

    first = run(0)
    np.random.normal()  # noqa: NPY002
    before = np.random.get_state()  # noqa: NPY002
    np.testing.assert_array_equal(run(0), first)
    assert not np.array_equal(run(1), first)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_a_subject_that_equals_its_background_has_nothing_to_explain():
    assert not explain(lambda t: t["a"], X[:1], X[:1], "shap-library").values.any()


def test_settings():
    assert ShapLibrary().with_more_samples(3) == ShapLibrary(effort=3)
    with pytest.raises(InputError, match="Did you mean 'kernel'"):
        ShapLibrary(algorithm="kernal")

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR

import stability_audit as sa
from stability_audit.options import OPTIONS
from tests.samples import QUICK, linear_table
from tests.shipping.support import applicants, fitted


def test_the_audit_s_options_are_parameters():
    explainer = sa.StableExplainer(Ridge(), refits=6)
    assert set(explainer.get_params(deep=False)) == {"model", *OPTIONS}
    copy = clone(explainer).set_params(model__alpha=3, seed=4, reason_codes=sa.ReasonCodes(2))
    assert (copy.model.alpha, copy.refits, copy.seed, copy.reason_codes.count) == (3, 6, 4, 2)
    assert explainer.model.alpha == 1
    assert repr(explainer) == "StableExplainer(model=Ridge(), refits=6)"
    assert is_regressor(explainer) and not hasattr(explainer, "predict_proba")
    assert is_classifier(sa.StableExplainer(LogisticRegression()))
    with pytest.raises(sa.InputError, match="Did you mean 'refits'"):
        sa.StableExplainer(Ridge(), refit=6)
    with pytest.raises(NotFittedError):
        explainer.reasons(linear_table()[0])


@pytest.mark.filterwarnings("ignore:This explainer has not passed")
def test_scikit_learn_scores_it_as_it_does_the_model():
    X, y = linear_table()
    scores = cross_val_score(sa.StableExplainer(Ridge(), **QUICK), X, y, cv=2, error_score="raise")
    np.testing.assert_allclose(scores, cross_val_score(Ridge(), X, y, cv=2))


def test_too_few_subjects_are_refused_before_any_training():
    with pytest.raises(sa.InputError, match="5 people as its subjects"):
        fitted(lambda X, y: 1 / 0, *linear_table(), subjects=5)


def test_a_fresh_process_gives_the_same_answers(tmp_path):
    X, y = applicants()

    def train(X, y):
        numbers = FunctionTransformer(lambda table: table[["late", "debt", "income"]])
        return make_pipeline(numbers, LogisticRegression()).fit(X, y)

    explainers = [fitted(model, X, y) for model in (train, "linear")]
    joblib.dump([explainers, X[:3]], tmp_path / "saved")
    script = (
        "import joblib; explainers, rows = joblib.load('saved'); "
        "joblib.dump([each.notices(rows) for each in explainers], 'answers')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for explainer, answer in zip(explainers, joblib.load(tmp_path / "answers"), strict=True):
        pd.testing.assert_frame_equal(answer, explainer.notices(X[:3]))


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
def test_it_holds_no_training_rows_beyond_the_background(tmp_path):
    X, y = linear_table()
    X = X.rename(index="planted-id-{}".format).assign(name=[f"planted-name-{i:03}" for i in range(len(X))])
    y, weights = y.set_axis(X.index), np.random.default_rng(1).uniform(1, 2, len(X))

    def train(rows, target, sample_weight):
        numbers = make_column_transformer(("passthrough", list(X.columns[:4])))
        return make_pipeline(numbers, Ridge()).fit(rows, target, ridge__sample_weight=sample_weight)

    earlier = sa.audit(train, X, y, **QUICK)
    options = {"groups": [f"planted-group-{i}" for i in range(len(X))], "by": {"side": X["a"] > 0}}
    explainer = fitted(train, X, y, sample_weight=weights, baseline=earlier, out=tmp_path, **options)
    explainer.reasons(X)
    saved = pickle.dumps(explainer)

    def found(values):
        return {value for value in values if np.float64(value).tobytes() in saved}

    assert found(X["a"]) == set(explainer.background_["a"])
    assert {name for name in X["name"] if name.encode() in saved} == set(explainer.background_["name"])
    assert not found(y) and not found(weights)
    assert b"planted-id" not in saved and b"planted-group" not in saved

    loaded = pickle.loads(saved)
    pd.testing.assert_frame_equal(loaded.reasons(X), explainer.reasons(X))
    with pytest.raises(
        sa.InputError, match="saved without 'baseline', 'by', 'groups', 'model', 'sample_weight'"
    ):
        clone(loaded).fit(X, y)


@pytest.mark.parametrize(
    "model", ["linear", "forest", sa.Averaged("linear", members=2), LGBMRegressor(n_estimators=3, verbose=-1)]
)
def test_no_usual_model_brings_rows_along(model):
    X, y = linear_table()
    explainer = fitted(model, X.rename(index="planted-id-{}".format), y.to_numpy())
    explainer.reasons(X)
    saved = pickle.dumps(explainer)
    assert {value for value in X["a"] if np.float64(value).tobytes() in saved} == set(
        explainer.background_["a"]
    )
    assert b"planted-id" not in saved


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
@pytest.mark.parametrize("options", [{"ensemble": 2}, {"explainers": "live"}, {"explainers": "break-down"}])
def test_it_forgets_the_names_that_the_model_drops(options):
    X, y = linear_table()
    model = make_pipeline(make_column_transformer(("passthrough", list(X.columns))), Ridge())
    X = X.assign(name=[f"planted-name-{i:03}" for i in range(len(X))])
    explainer = fitted(model, X, y, **options)
    saved = pickle.dumps(explainer)
    assert {name for name in X["name"] if name.encode() in saved} == set(explainer.background_["name"])
    np.testing.assert_allclose(pickle.loads(saved).model_.predict(X), explainer.predict(X))
    expected = sa.explain(explainer.model_, X[:2], explainer.background_)
    np.testing.assert_allclose(explainer.explain(X[:2]).values, expected.values, atol=1e-8)


def test_a_store_s_password_is_not_saved():
    store = sa.Tracking(uri="http://me:planted-word@127.0.0.1:1", read_only=True)
    saved = pickle.dumps(fitted(Ridge(), *linear_table(), track=store))
    assert b"planted-word" not in saved
    with pytest.raises(sa.InputError, match="without its store's password"):
        pickle.loads(saved).log("credit")


def test_workers_give_the_same_explainer():
    X, y = linear_table()
    one, two = (fitted("linear", X, y, sites=np.arange(len(X)) % 2, n_jobs=count) for count in (1, 2))
    pd.testing.assert_frame_equal(one.reasons(X), two.reasons(X))


def test_a_loaded_explainer_without_data_in_its_parameters_fits_again():
    X, y = linear_table()
    explainer = fitted(Ridge(), X.assign(patient=np.arange(len(X))), y, groups="patient")
    assert pickle.loads(pickle.dumps(explainer)).get_params().keys() == explainer.get_params().keys()
    assert repr(clone(pickle.loads(pickle.dumps(explainer)))) == repr(explainer)


@pytest.mark.parametrize("model", [KNeighborsRegressor(), SVR()])
def test_a_model_that_memorises_rows_is_named(model):
    with pytest.warns(sa.AuditWarning, match="keeps training rows"):
        fitted(model, *linear_table(), background=2)

"""A default registration holds no training row, and gives the notices of the local explainer."""

import json
import pickle
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer, StandardScaler
from sklearn.svm import SVR

import stability_audit as sa
from stability_audit.shipping.export import remove_rows
from tests.optional import CatBoostRegressor
from tests.samples import linear_table, survival_table
from tests.shipping.support import fitted
from tests.tracking.conftest import no_drawing, own_folder  # noqa: F401

X, y = linear_table(200)
NEW_ROWS = linear_table(30, seed=1)[0]
NAMES = [f"person-{index:03}" for index in range(len(X))]
CLASSES = pd.qcut(y, 3, labels=False)
TRAINING_VALUES = np.column_stack([X, y])


class RowKeepingRidge(Ridge):
    def fit(self, X, y):
        self.sample_ = np.asarray(X, np.float32)[:7, ::-1]
        return super().fit(X, y)


def export_state(explainer):
    return remove_rows(explainer, explainer._panel)


def count_leaked_rows(content):
    """Count the rows of which three or more values occur in `content`, in double or single precision."""
    is_leaked = [
        [value.tobytes() in content or np.float32(value).tobytes() in content for value in row]
        for row in TRAINING_VALUES
    ]
    return int((np.sum(is_leaked, axis=1) >= 3).sum())


@pytest.mark.parametrize(
    ("model", "target", "options"),
    [
        ("linear", y, {}),
        ("boosting", y > 0, {}),
        ("forest", CLASSES, {"background": 150}),
        (LGBMClassifier(n_estimators=5, min_child_samples=5), CLASSES, {}),
        (CatBoostRegressor(5, depth=3), y, {}),
        (ensemble.RandomForestRegressor(20, min_samples_leaf=3, oob_score=True), y, {}),
        (make_pipeline(StandardScaler(), PCA(3), RidgeCV()), y, {"groups": np.arange(200) // 2}),
        (OneVsRestClassifier(LogisticRegression()), CLASSES, {}),
        (sa.Averaged(Ridge(), 2, columns=0.75), y, {}),
        (lambda X, y: smf.ols("y ~ center(a) + b + I(c**2) + d", X.assign(y=y)).fit(), y, {}),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_exported_explainer_has_no_row_and_gives_the_local_notices(model, target, options):
    explainer = fitted(model, X, target, **options)
    assert count_leaked_rows(pickle.dumps(explainer)) >= 10
    content = pickle.dumps(export_state(explainer))
    assert count_leaked_rows(content) == 0
    assert b"stability_audit." not in content
    exported = pickle.loads(content)
    assert exported.background_.shape == (0, 4)
    pd.testing.assert_frame_equal(exported.notices(NEW_ROWS), explainer.notices(NEW_ROWS), check_exact=True)
    expected = sa.explain(explainer.model_, NEW_ROWS, explainer.background_)
    np.testing.assert_allclose(exported.explain(NEW_ROWS).values, expected.values, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (make_pipeline(StandardScaler(), KNeighborsRegressor()), {}, "holds training rows"),
        (SVR(kernel="linear"), {}, "holds support vectors"),
        (make_pipeline(QuantileTransformer(n_quantiles=20), Ridge()), {}, "holds a table of quantiles"),
        (make_pipeline(KNNImputer(), Ridge()), {}, "holds training rows"),
        (make_pipeline(StandardScaler(), RowKeepingRidge()), {}, r"table of shape \(7, 4\)"),
        (
            make_pipeline(FunctionTransformer(lambda rows, X=X: rows - X.mean().sum()), Ridge()),
            {},
            "holds training",
        ),
        (ensemble.RandomForestRegressor(3), {}, "holds training targets"),
        ("mlp", {}, "only tree and linear models"),
        (Ridge(), {"explainers": "lime"}, "'lime' needs rows"),
        (Ridge(), {"explainers": sa.Shap(engine="sampler")}, "sampler needs"),
        (Ridge(), {"background": 5}, "fewer than 10 background rows"),
    ],
)
def test_log_rejects_an_explainer_that_needs_rows(model, options, reason):
    explainer = fitted(model, X, y, refits=2, **options)
    with pytest.raises(sa.InputError, match=f"{reason}.*include_inputs=True"):
        explainer.log("credit")
    assert list(Path().iterdir()) == []


def test_names_are_removed_if_the_model_drops_them_and_rejected_otherwise():
    table = X.assign(name=NAMES)
    dropping = make_pipeline(make_column_transformer(("drop", ["name"]), remainder="passthrough"), Ridge())
    explainer = fitted(dropping, table, y)
    assert b"person-" in pickle.dumps(explainer)
    exported = export_state(explainer)
    assert b"person-" not in pickle.dumps(exported)
    pd.testing.assert_frame_equal(exported.notices(table), explainer.notices(table))
    with pytest.raises(sa.InputError, match="200 categories of 'name'"):
        export_state(fitted("linear", table, y))


@pytest.mark.parametrize("names", [NAMES[:30] + ["none"] * 170, pd.Categorical(NAMES[:2] * 100, NAMES[:32])])
def test_log_rejects_names_of_a_minority_and_unused_categories(names):
    with pytest.raises(sa.InputError, match="30 categories of 'name'"):
        export_state(fitted("linear", X.assign(name=names), y, refits=2))


def test_repeated_background_rows_are_not_exported():
    row_indices = np.repeat(np.arange(20), 6)
    table, target = X.iloc[row_indices].reset_index(drop=True), y.to_numpy()[row_indices]
    explainer = fitted("linear", table, target, groups=row_indices, background=100, subjects=None)
    assert count_leaked_rows(pickle.dumps(export_state(explainer))) == 0


def test_cox_model_is_exported_without_rows():
    from lifelines import CoxPHFitter

    table, durations, events, _ = survival_table()
    explainer = fitted(CoxPHFitter(), table, durations, event=events, refits=2)
    pd.testing.assert_frame_equal(export_state(explainer).notices(NEW_ROWS), explainer.notices(NEW_ROWS))


@pytest.mark.parametrize("include_inputs", [False, True])
def test_run_and_version_say_whether_they_hold_rows(include_inputs, no_drawing):  # noqa: F811
    explainer = fitted("boosting", X.rename(index="patient-{}".format), y)
    tracking = sa.Tracking(uri=f"sqlite:///{Path('store.db').absolute()}", include_inputs=include_inputs)
    uri = explainer.log("credit", tracking)
    uploaded = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert count_leaked_rows(uploaded) == (10 if include_inputs else 0)
    assert b"patient-" not in uploaded
    client = mlflow.MlflowClient(tracking.uri, tracking.uri)
    version = client.get_model_version("credit", "1")
    run_tags = client.get_run(version.run_id).data.tags
    assert version.tags["stability_audit.holds_rows"] == json.dumps(include_inputs)
    assert run_tags["stability_audit.holds_rows"] == json.dumps(include_inputs)
    for description in version.description, run_tags["mlflow.note.content"]:
        assert ("holds 10 background rows" in description) == include_inputs
    assert ("nothing about any one person" in run_tags["mlflow.note.content"]) != include_inputs
    pd.testing.assert_frame_equal(sa.load(uri, tracking).notices(NEW_ROWS), explainer.notices(NEW_ROWS))

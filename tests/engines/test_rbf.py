"""The engine for RBF machines against brute force, and against the plain integral where features are many."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stability_audit as sa
from stability_audit.explainers.rbf import engine
from stability_audit.models.training import plain_repr
from tests.engines.support import mixed_table, numeric_table
from tests.oracles import assert_close, brute_force_shapley

X, Y = numeric_table()
ROWS, BACKGROUND = X[:4], X[2:13]


def process(kernel, **options):
    return GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None, **options)


def assert_exact(model, output, rows=ROWS, background=BACKGROUND):
    answer = sa.explain(model, rows, background)
    assert (answer.engine, answer.fallback) == ("rbf", None)
    assert_close(answer.values, brute_force_shapley(output, rows, background))
    assert_close(answer.base_values, np.full(len(rows), output(background).mean()))
    return answer


@pytest.mark.parametrize(
    "model",
    [
        *(svm.SVR(gamma=gamma) for gamma in ("scale", "auto", 1e-5, 3, 1e4)),
        svm.NuSVR(C=30),
        KernelRidge(kernel="rbf"),
        KernelRidge(kernel="rbf", gamma=0.01, alpha=1e-4),
        process(None),
        process(3 * RBF([1, 2, 3, 4, 5]) + WhiteKernel() + ConstantKernel(), normalize_y=True),
        process((RBF(3) + WhiteKernel()) * RBF(2)),
        make_pipeline(StandardScaler(), SelectKBest(f_regression, k=3), svm.SVR()),
        sa.Averaged(svm.SVR(), members=2),
    ],
    ids=plain_repr,
)
def test_regressions_equal_brute_force(model):
    assert_exact(model.fit(X[3:90], Y[3:90]), model.predict)


@pytest.mark.parametrize("model", [svm.SVC(), svm.NuSVC(gamma=1), svm.OneClassSVM()], ids=plain_repr)
def test_decision_functions_equal_brute_force(model):
    model.fit(X, np.where(Y > 0, "yes", "no"))
    assert assert_exact(model, model.decision_function).output == "margin"


def test_an_audit_of_the_other_class_has_the_other_sign():
    options = {"explainers": "shap", "subjects": 10, "refits": 2, "track": False, "n_jobs": 1}
    audits = [sa.audit(svm.SVC(), X, (Y > 0) * 1, positive=label, **options) for label in (0, 1)]
    for audit, sign in zip(audits, (-1, 1), strict=True):
        assert audit.summary["engine"].item() == "rbf"
        mean = audit.attributions["shap"].mean(axis=1)
        assert sign * np.corrcoef(mean[:, 1], X["b"][audit.subjects])[0, 1] < -0.8


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("machine", [svm.SVR(), KernelRidge(kernel="rbf")], ids=plain_repr)
def test_a_feature_gets_all_of_its_columns(machine, sparse_threshold):
    table, y = mixed_table()
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    steps = (OneHotEncoder(), ["code", "region"]), (numbers, ["dose", "age"])
    model = make_pipeline(make_column_transformer(*steps, sparse_threshold=sparse_threshold), clone(machine))
    model.fit(table, y)
    assert sparse.issparse(model[0].transform(table)) == sparse_threshold
    assert_exact(model, model.predict, table[:4], table[4:15])


def plain_integral(model, rows, background):
    """With as many nodes as make it exact."""
    nodes, weights = np.polynomial.legendre.leggauss(rows.shape[1] // 2 + 1)
    a = np.exp(-model.gamma * (rows[:, None, None] - model.X_fit_) ** 2)
    b = np.exp(-model.gamma * (background[:, None] - model.X_fit_) ** 2)
    values = 0
    for t, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        factors = b + t * (a - b) + 1e-200
        values += weight * np.einsum("sbv,sbvj->sj", factors.prod(3) * model.dual_coef_, (a - b) / factors)
    return values / len(background)


@pytest.mark.parametrize("sharpness", [0.01, 0.3, 1, 3, 20, 1000])
@pytest.mark.parametrize("features", [12, 60, 400])
def test_the_error_bound_holds_for_any_gamma_with_outliers_and_training_rows(features, sharpness):
    rng = np.random.default_rng(features)
    table = rng.normal(size=(17, features))
    table[0, 0] = 12
    model = KernelRidge(kernel="rbf", gamma=sharpness / features).fit(
        table[2:14], table[2:14, :5].sum(axis=1)
    )
    rows, background = table[:3], table[12:]
    answer = sa.explain(model, rows, background)
    assert answer.engine == "rbf"
    errors = np.abs(answer.values - plain_integral(model, rows, background)).sum(axis=1)
    assert errors.max() <= 1e-5 * np.ptp(model.predict(np.vstack([rows, background])))


def test_a_product_that_underflows_midway_still_counts():
    table = np.random.default_rng(0).normal(size=(4, 1500))
    model = KernelRidge(kernel="rbf", gamma=1e4).fit(table[:2], [2, 4])
    answer = sa.explain(model, table[:1], table[2:])
    assert answer.engine == "rbf"
    assert_close(answer.values.sum(axis=1), [1], 1e-4)


def test_blocks_and_other_subjects_do_not_change_a_subject(monkeypatch):
    model = svm.SVR().fit(X, Y)
    together = sa.explain(model, X[:9], BACKGROUND).values
    assert_close(sa.explain(model, X[3:4], BACKGROUND).values, together[3:4], 1e-14)
    monkeypatch.setattr(engine, "_CELLS_PER_BLOCK", 200)
    assert_close(sa.explain(model, X[:9], BACKGROUND).values, together, 1e-14)


def test_a_machine_without_support_vectors_explains_nothing():
    assert not sa.explain(svm.SVR(epsilon=100).fit(X, Y), ROWS, BACKGROUND).values.any()


@pytest.mark.filterwarnings("ignore:.*probability:FutureWarning")
@pytest.mark.parametrize(
    ("model", "y", "output", "scale", "reason"),
    [
        (svm.SVC(probability=True), Y > 0, "auto", "probability", "without probability=True"),
        (svm.SVC(probability=True), Y > 0, "margin", "margin", "without probability=True"),
        (svm.SVC(), Y > 0, "probability", "probability", "output='margin'"),
        (svm.SVC(), np.digitize(Y, [-1, 1]), "auto", "margin", "more than two classes"),
        (make_pipeline(PCA(2), svm.SVR()), Y, "auto", "prediction", "mixes several features"),
        (process(Matern()), Y, "auto", "prediction", "Matern"),
        (process(RBF(1) + RBF(3)), Y, "auto", "prediction", "sum of 2"),
    ],
)
def test_other_machines_keep_their_scale_and_say_why_they_are_not_read(model, y, output, scale, reason):
    answer = sa.explain(model.fit(X, y), ROWS, BACKGROUND, output=output)
    assert (answer.engine, answer.output) == ("enumeration", scale)
    assert reason in answer.fallback


def test_a_machine_that_predicts_in_its_own_way_is_not_trusted():
    model = svm.SVR().fit(X, Y)
    model.predict = lambda table: np.tanh(svm.SVR.predict(model, table))
    answer = sa.explain(model, ROWS, BACKGROUND)
    assert "differs from its own output" in answer.fallback
    assert_close(answer.values, brute_force_shapley(model.predict, ROWS, BACKGROUND))


def test_its_standard_errors_are_zero():
    rows = np.random.default_rng(0).normal(size=(40, 8))
    found = sa.explain(svm.SVR().fit(rows, rows[:, 0]), rows[:3], rows, method=sa.Shap(tolerance=0.01))
    assert (found.engine, found.standard_errors.shape, found.standard_errors.max()) == ("rbf", (3, 8), 0)

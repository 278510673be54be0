"""A refit is the model that the user meant, and knows none of the rows that it is judged on."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping, reset_parameter
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    StackingClassifier,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RANSACRegressor, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from xgboost import XGBClassifier, XGBRegressor
from xgboost.callback import EarlyStopping

import stability_audit as sa
from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Schema
from stability_audit.models.training import Recipe
from tests.optional import CatBoostClassifier, CatBoostRegressor
from tests.samples import linear_table, quick_audit

X, y = linear_table(240)
LABELS, ALL = (y > 0) * 1, np.arange(240)
GROUPS = np.random.default_rng(0).permutation(ALL // 4)
WEIGHTS = np.random.default_rng(1).exponential(size=240)
LIGHT, CAT = {"verbose": -1, "n_jobs": 1}, {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


def refit(model, X=X, y=y, rows=ALL, **companions):
    recipe = Recipe(model, Dataset.of(X, y, **companions), Schema.of(X))
    return recipe.train(rows, rows, 0, "auto").model


FOREST = RandomForestClassifier(3, random_state=0).fit(X, LABELS)


@pytest.mark.parametrize(
    "model",
    [
        FrozenEstimator(FOREST),
        CalibratedClassifierCV(FrozenEstimator(FOREST)),
        make_pipeline(FrozenEstimator(StandardScaler().fit(X)), LogisticRegression()),
        GridSearchCV(CalibratedClassifierCV(), {"estimator": [FrozenEstimator(FOREST)]}),
        StackingClassifier([("forest", FOREST)], cv="prefit"),
        make_pipeline(SelectFromModel(FOREST, prefit=True), LogisticRegression()),
        make_pipeline(FunctionTransformer(FOREST.predict_proba), LogisticRegression()),
    ],
)
def test_a_part_that_stays_trained_is_refused(model):
    with pytest.raises(sa.InputError, match=r"would not be retrained.*fitted="):
        quick_audit(model, X, LABELS)


def test_a_network_that_stays_trained_is_refused():
    network = pytest.importorskip("torch").nn.Linear(4, 2)
    test_a_part_that_stays_trained_is_refused(
        make_pipeline(FunctionTransformer(network), LogisticRegression())
    )


def test_a_warm_start_begins_anew_or_is_refused():
    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def fit(self, X, y):
            return self.inner.fit(X, y)

    warm = RandomForestClassifier(3, warm_start=True).fit(X, LABELS)
    assert {tree.tree_.weighted_n_node_samples[0] for tree in refit(warm, y=LABELS, rows=ALL[:50])} == {50}
    with pytest.raises(sa.InputError, match="warm_start"):
        quick_audit(Wrapper(warm), X, LABELS)
    network = pytest.importorskip("torch").nn.Linear(4, 1)
    for train in (lambda X, y: warm), (lambda X, y: network):
        with pytest.raises((sa.InputError, sa.FitError), match="Create the model inside"):
            quick_audit(train, X, LABELS)


def trees(model):
    model = model[-1] if hasattr(model, "steps") else getattr(model, "best_estimator_", model)
    counts = (getattr(model, name, None) for name in ("tree_count_", "n_iter_", "best_iteration_"))
    return next((count for count in counts if count is not None), None) or model.best_iteration + 1


STOPPING = [
    LGBMRegressor(n_estimators=400, learning_rate=0.3, early_stopping_round=3, min_child_samples=2, **LIGHT),
    XGBRegressor(n_estimators=400, early_stopping_rounds=3),
    XGBRegressor(n_estimators=400, callbacks=[EarlyStopping(rounds=3)]),
    CatBoostRegressor(iterations=400, learning_rate=0.3, early_stopping_rounds=3, **CAT),
    CatBoostRegressor(iterations=400, learning_rate=0.3, od_wait=3, eval_fraction=0.2, **CAT),
    HistGradientBoostingRegressor(max_iter=400, early_stopping=True, n_iter_no_change=3, min_samples_leaf=2),
]


@pytest.mark.parametrize("booster", STOPPING, ids=lambda booster: type(booster).__name__)
@pytest.mark.parametrize("around", ["nothing", "pipeline", "search"])
def test_a_booster_stops_early_on_whole_groups(booster, around):
    """Each row of noise comes four times. Only copies among the held-out rows would reward more trees."""
    table, noise = X.to_numpy()[GROUPS], np.random.default_rng(2).normal(size=60)[GROUPS]
    model = {
        "nothing": booster,
        "pipeline": make_pipeline(StandardScaler(), booster),
        "search": GridSearchCV(booster, {"learning_rate": [0.3]}, cv=2, error_score="raise"),
    }[around]
    whole = refit(model, table, noise, groups=GROUPS, sample_weight=np.ones(240))
    assert trees(whole) < 12
    if around == "nothing":
        assert type(whole) is type(booster)
        assert trees(refit(model, table, noise)) > 12


@pytest.mark.parametrize(
    "booster",
    [
        LGBMClassifier(n_estimators=400, early_stopping_rounds=3, **LIGHT),
        XGBClassifier(n_estimators=400, early_stopping_rounds=3),
        CatBoostClassifier(iterations=400, learning_rate=0.5, depth=2, early_stopping_rounds=3, **CAT),
    ],
)
def test_early_stopping_leaves_a_rare_class_in_training_and_prints_nothing(booster, capfd):
    labels = np.where(ALL == 7, "rare", np.where(y > 0, "high", "low"))
    model = refit(booster, y=labels)
    assert (len(model.classes_), trees(model) < 400, capfd.readouterr().out) == (3, True, "")


def test_early_stopping_that_only_fit_was_told_is_recovered():
    rows, held = (X[:160], y[:160]), [(X[160:], y[160:])]
    light = LGBMRegressor(n_estimators=2000, **LIGHT)
    light.fit(
        *rows, eval_X=X[160:], eval_y=y[160:], eval_metric="l1", callbacks=[early_stopping(4, verbose=False)]
    )
    again = refit(light)
    history = again.evals_result_["valid_0"]
    assert (len(history["l1"]) - again.best_iteration_, trees(again) < 200) == (4, True)
    assert quick_audit(light, X, y, refits=2).record.model_settings["early_stopping_round"] == "4"

    used = XGBRegressor(n_estimators=2000, callbacks=[EarlyStopping(rounds=4)], n_jobs=1)
    unused = refit(used).predict(X)
    np.testing.assert_array_equal(refit(used.fit(*rows, eval_set=held, verbose=0)).predict(X), unused)


def test_refit_recovers_early_stopping_from_a_fitted_catboost_model():
    model = CatBoostRegressor(iterations=2000, depth=2, learning_rate=0.3, **CAT)
    again = refit(model.fit(X[:160], y[:160], eval_set=[(X[160:], y[160:])], early_stopping_rounds=4))
    assert len(again.evals_result_["learn"]["RMSE"]) - trees(again) == 4

    never = CatBoostRegressor(iterations=30, early_stopping_rounds=1, learning_rate=1, **CAT).fit(X, y)
    assert trees(refit(never)) == 30


CODED = X.assign(d=ALL % 12)
ZIGZAG = y / 10 + 2 * (ALL % 2)


@pytest.mark.filterwarnings("error")
def test_lightgbm_keeps_the_categories_that_fit_was_told():
    model = LGBMRegressor(n_estimators=5, min_data_per_group=5, cat_smooth=1, **LIGHT)
    told = clone(model).fit(CODED, ZIGZAG, categorical_feature=["d"])
    expected = told.predict(CODED)
    assert not np.allclose(clone(model).fit(CODED, ZIGZAG).predict(CODED), expected)
    turned = CODED[list("dcba")]
    np.testing.assert_allclose(refit(told, turned, ZIGZAG).predict(turned), expected)
    search = GridSearchCV(model, {"n_estimators": [5]}, cv=2).fit(CODED, ZIGZAG, categorical_feature=["d"])
    np.testing.assert_allclose(refit(search, CODED, ZIGZAG).predict(CODED), expected)


@pytest.mark.parametrize("table", [CODED, CODED.astype(int).to_numpy()])
def test_catboost_keeps_its_categories_through_a_file(table, tmp_path):
    model = CatBoostRegressor(iterations=5, depth=2, **CAT).fit(table, ZIGZAG, cat_features=[3])
    model.save_model(tmp_path / "model")
    for given in model, CatBoostRegressor().load_model(tmp_path / "model"):
        again = refit(given, table, ZIGZAG)
        assert (again.get_cat_feature_indices(), again.tree_count_, again.get_param("depth")) == ([3], 5, 2)


def test_settings_that_cannot_be_recovered_are_refused(tmp_path):
    (first := XGBRegressor(n_estimators=100, max_depth=1).fit(X, y)).save_model(tmp_path / "model.json")
    (loaded := XGBRegressor()).load_model(tmp_path / "model.json")
    light = LGBMRegressor(n_estimators=3, **LIGHT)
    for model, reason in [
        (loaded, "load_model"),
        (make_pipeline("passthrough", loaded), "load_model"),
        (XGBRegressor(n_estimators=3).fit(X, y, xgb_model=first), "on top of"),
        (clone(light).fit(X, y, init_model=clone(light).fit(X, y)), "on top of"),
        (clone(light).fit(X, y, callbacks=[reset_parameter(learning_rate=[1, 0.5, 0.2])]), "learning rate"),
    ]:
        with pytest.raises(sa.InputError, match=f"{reason}.*fitted="):
            quick_audit(model, X, y)
    stated = XGBRegressor(n_estimators=3, booster="gbtree", base_score=0.5).fit(X, y)
    np.testing.assert_array_equal(refit(stated).predict(X), stated.predict(X))


def test_audit_rejects_catboost_models_with_unrecoverable_settings():
    catboost = pytest.importorskip("catboost")
    first = CatBoostRegressor(iterations=3, **CAT).fit(X, y)
    for model, reason in [
        (CatBoostRegressor(iterations=3, **CAT).fit(X, y, init_model=first), "on top of"),
        (catboost.sum_models([first, first]), "its settings"),
    ]:
        with pytest.raises(sa.InputError, match=f"{reason}.*fitted="):
            quick_audit(model, X, y)


def scaled(last=None):
    return make_pipeline(StandardScaler(), last or LinearRegression())


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        scaled(),
        TransformedTargetRegressor(scaled(), transformer=StandardScaler()),
        VotingRegressor([("a", scaled()), ("b", LinearRegression())]),
        GridSearchCV(VotingRegressor([("a", scaled())]), {"n_jobs": [1]}, scoring="neg_mean_absolute_error"),
        RFECV(LinearRegression(), min_features_to_select=4),
    ],
)
def test_weights_reach_every_model_inside(model, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        found = refit(model, sample_weight=WEIGHTS).predict(X)
    np.testing.assert_allclose(found, LinearRegression().fit(X, y, WEIGHTS).predict(X))


def test_the_users_own_requests_for_weights_stand():
    with sklearn.config_context(enable_metadata_routing=True):
        steps = StandardScaler().set_fit_request(sample_weight=True), Ridge(50)
        model = make_pipeline(steps[0], steps[1].set_fit_request(sample_weight="cost"))
        found = refit(model, sample_weight=WEIGHTS)
        np.testing.assert_allclose(found[0].mean_, np.average(X, axis=0, weights=WEIGHTS))
        np.testing.assert_allclose(found[1].coef_, Ridge(50).fit(found[0].transform(X), y, WEIGHTS).coef_)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, OneVsRestClassifier, scaled])
def test_weighted_audit_accepts_estimators_with_metadata_requests(wrap, routing):
    with sklearn.config_context(enable_metadata_routing=True):
        requesting = LogisticRegression().set_fit_request(sample_weight=True)
    with sklearn.config_context(enable_metadata_routing=routing):
        expected = quick_audit(wrap(LogisticRegression()), X, LABELS, sample_weight=WEIGHTS, refits=2)
        actual = quick_audit(wrap(requesting), X, LABELS, sample_weight=WEIGHTS, refits=2)
    unweighted = quick_audit(wrap(LogisticRegression()), X, LABELS, refits=2)
    np.testing.assert_allclose(actual.attributions["shap"], expected.attributions["shap"])
    assert not np.allclose(actual.attributions["shap"], unweighted.attributions["shap"])


def test_bagging_draws_by_weight_for_a_model_that_takes_none():
    model = refit(BaggingRegressor(KNeighborsRegressor(), 2, max_samples=50), sample_weight=1.0 * (ALL < 9))
    assert np.max(model.estimators_samples_) < 9


def test_weights_that_one_member_cannot_take_are_refused():
    for model in (
        VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]),
        scaled(KNeighborsRegressor()),
    ):
        with pytest.raises(sa.InputError, match="takes no sample_weight"):
            quick_audit(model, X, y, sample_weight=WEIGHTS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (StackingRegressor([("a", scaled())], cv=2), y),
        (StackingRegressor([("a", KNeighborsRegressor())], cv=2), y),
        (StackingClassifier([("a", scaled(LogisticRegression()))], cv=2), LABELS),
        (selection.TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=5), LABELS),
        (CalibratedClassifierCV(scaled(LogisticRegression()), cv=2), LABELS),
    ],
)
def test_a_bootstrap_of_nested_models_trains(model, target):
    again = refit(model, y=target, rows=np.random.default_rng(0).integers(240, size=240))
    assert again.score(X, target) > 0.75


@pytest.mark.filterwarnings("ignore:(?s).*gblinear` is deprecated")
def test_xgboosts_linear_booster_is_exact():
    model = XGBRegressor(booster="gblinear", n_estimators=20)
    assert quick_audit(model, X, y, effects="auto").summary.loc["shap", "engine"] == "additive"
    for fitted in model.fit(X, y), XGBClassifier(booster="gblinear").fit(X, pd.qcut(y, 3, labels=False)):
        for given in fitted, fitted.get_booster():
            found = sa.explain(given, X[:3], X[-5:])
            black_box = sa.explain(given, X[:3], X[-5:], sa.Shap(engine="sampler"))
            np.testing.assert_allclose(found.values, black_box.values, atol=1e-4)


class Spy(RegressorMixin, BaseEstimator):
    """Its first column holds the group. It notes which of those that it is asked about it was trained on."""

    known = []  # noqa: RUF012

    def fit(self, X, y):
        self.groups_ = set(np.asarray(X)[:, 0])
        return self

    def predict(self, X):
        Spy.known.append(len(self.groups_ & set(np.asarray(X)[:, 0])))
        return np.asarray(X)[:, 0] * 1.0


def search(cv, inner=None):
    return GridSearchCV(inner or Spy(), {}, cv=cv, error_score="raise", scoring="neg_mean_squared_error")


TAGGED = X.assign(a=GROUPS * 1.0)


@pytest.mark.parametrize(
    ("cv", "splits"),
    [
        (3, 3),
        (selection.RepeatedKFold(n_splits=3, n_repeats=2), 6),
        (selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2), 6),
        (selection.ShuffleSplit(4, test_size=0.25), 4),
        (selection.StratifiedShuffleSplit(4, test_size=60, train_size=120), 4),
        (selection.GroupShuffleSplit(2), 2),
        (selection.LeaveOneOut(), 60),
    ],
)
def test_no_group_crosses_an_inner_split(cv, splits):
    Spy.known.clear()
    model = refit(search(cv), TAGGED, LABELS, groups=GROUPS, task="regression")
    assert Spy.known[:splits] == [0] * splits == [0] * model.n_splits_
    if isinstance(cv, selection.StratifiedShuffleSplit):
        assert [len(part) for part in next(model.cv.split(TAGGED, LABELS))] == [120, 60]


@pytest.mark.parametrize(
    "nest",
    [
        lambda inner: TransformedTargetRegressor(inner, transformer=StandardScaler()),
        lambda inner: VotingRegressor([("a", make_pipeline("passthrough", inner))]),
        lambda inner: search(selection.ShuffleSplit(2), StackingRegressor([("a", inner)], cv=2)),
    ],
)
@pytest.mark.parametrize("target", [y, np.sort(LABELS)], ids=["numbers", "sorted"])
def test_nor_at_any_depth(nest, target, monkeypatch):
    crossed = []

    def scoring(spy, X, y):
        crossed.append(len(spy.groups_ & set(np.asarray(X)[:, 0])))
        return 0

    inner = GridSearchCV(Spy(), {}, cv=selection.RepeatedKFold(n_splits=2, n_repeats=2), scoring=scoring)
    refit(nest(inner), TAGGED, target, groups=GROUPS, task="regression")
    assert len(crossed) >= 4
    assert not any(crossed)


def test_classifiers_keep_their_classes_in_every_inner_split():
    labels = np.where(GROUPS < 4, 2, GROUPS % 2)
    for cv in (
        selection.StratifiedShuffleSplit(5, test_size=0.25),
        selection.RepeatedStratifiedKFold(n_splits=4),
    ):
        model = refit(GridSearchCV(LogisticRegression(), {}, cv=cv), y=labels, groups=GROUPS)
        for train, test in model.cv.split(X, labels):
            assert (len(set(labels[train])), len(set(labels[test]))) == (3, 3)
            assert set(GROUPS[train]).isdisjoint(GROUPS[test])
    each = OneVsRestClassifier(GridSearchCV(LogisticRegression(), {}, cv=2))
    assert np.isfinite(refit(GridSearchCV(each, {}, cv=2), y=labels, groups=GROUPS).best_score_)


def test_a_target_encoder_does_not_learn_a_group_from_its_other_rows():
    noise = np.random.default_rng(0).normal(size=60)[GROUPS]
    model = make_pipeline(TargetEncoder(), Ridge())
    assert refit(model, TAGGED, noise)[-1].coef_[0] > 0.9
    assert refit(model, TAGGED, noise, groups=GROUPS)[-1].coef_[0] < 0.1


def test_splits_that_cannot_follow_the_rows_are_refused():
    with pytest.raises(sa.InputError, match="lists rows by position"):
        quick_audit(search(list(selection.KFold(2).split(X))), X, y)
    with pytest.raises(sa.InputError, match="adds or drops rows"):
        refit(BaggingRegressor(KNeighborsSearch(), 2, max_samples=0.5, bootstrap=False), groups=GROUPS)


class CountsFolds(RegressorMixin, BaseEstimator):
    def __init__(self, cv=3):
        self.cv = cv

    def fit(self, X, y):
        self.model_ = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=selection.KFold(self.cv)).fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X)


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
@pytest.mark.parametrize(
    "model",
    [
        CountsFolds(),
        RANSACRegressor(RidgeCV(), min_samples=0.5, max_trials=2),
        RidgeCV(store_cv_results=True),
    ],
    ids=["own", "ransac", "stored results"],
)
def test_a_few_copies_do_not_stop_a_model_that_cannot_follow_groups(model):
    rows = np.r_[ALL, :12]
    result = quick_audit(model, X.to_numpy()[rows], y.to_numpy()[rows], refits=2, cv=2, background=3)
    assert "repeat another row" in result.record.notes[0] and result.accuracy.loc["skill", "value"] > 0.8


class StopsItself(XGBRegressor):
    def fit(self, X, y):
        return super().fit(X[:-30], y[:-30], eval_set=[(X[-30:], y[-30:])], verbose=False)


class StopsAnother(RegressorMixin, BaseEstimator):
    def __init__(self, booster):
        self.booster = booster

    def fit(self, X, y):
        self.copy_ = clone(self.booster).fit(X[:-30], y[:-30], eval_set=[(X[-30:], y[-30:])], verbose=False)
        return self

    def predict(self, X):
        return self.copy_.predict(X)


def test_a_users_own_validation_rows_stand():
    settings = {"early_stopping_rounds": 2, "n_estimators": 10, "n_jobs": 1}
    expected = StopsItself(**settings).fit(X, y).predict(X)
    for model in (StopsItself(**settings), StopsAnother(XGBRegressor(**settings))):
        np.testing.assert_array_equal(refit(model).predict(X), expected)


def test_lightgbm_may_list_its_metrics_in_one_text():
    model = LGBMClassifier(metric="auc,binary_logloss", **LIGHT)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X[:180], LABELS[:180], eval_X=X[180:], eval_y=LABELS[180:], callbacks=[early_stopping(3)])
    assert list(refit(model, y=LABELS).evals_result_["valid_0"]) == ["auc", "binary_logloss"]


class KNeighborsSearch(RegressorMixin, BaseEstimator):
    def __init__(self, cv=2):
        self.cv = cv

    def fit(self, X, y):
        self.search_ = search(self.cv, KNeighborsRegressor()).fit(X, y)
        return self

    def predict(self, X):
        return self.search_.predict(X)


DATED = X.set_axis(pd.date_range("2024-01-01", periods=240))


@pytest.mark.parametrize(
    ("table", "read"),
    [(DATED, lambda rows: rows.index.month), (X.reset_index(drop=True), lambda rows: rows.index % 7)],
)
def test_a_model_that_reads_its_index_is_refused(table, read):
    step = FunctionTransformer(lambda rows: rows.assign(e=np.asarray(read(rows))))
    pipeline = make_pipeline(step, Ridge())
    for model in (lambda rows: rows["a"] * read(rows)), clone(pipeline).fit(table, y):
        with pytest.raises(sa.InputError, match="reads the index"):
            sa.explain(model, table[:3], table[:20])
        with pytest.raises(sa.InputError, match="reads the index"):
            sa.effects.partial_dependence(model, table, "a")
    with pytest.raises((sa.InputError, sa.FitError), match="reads the index"):
        quick_audit(pipeline, table, y.to_numpy())


def test_a_model_that_only_carries_its_index_or_draws_numbers_is_not():
    rng = np.random.default_rng(0)
    for model in (lambda rows: rows["a"] + rows["b"]), (lambda rows: rows["a"] + rng.random(len(rows))):
        assert sa.explain(model, DATED[:2], DATED[:20], "lime").importance.index[0] in "ab"

import random
import warnings
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stability_audit as sa
from stability_audit.api.audit import Planned
from stability_audit.resampling.plan import Plan
from tests.samples import QUICK, assert_same_audit, joined_visits, linear_table, quick_audit, untidy_table

X, y = linear_table()


def recording(fits):
    def train(X, y):
        fits.append((X.index, model := Ridge().fit(X, y)))
        return model

    return train


def test_attributions_are_those_of_models_that_never_saw_the_subject():
    fits = []
    result = quick_audit(recording(fits), X, y, subjects=30, background=X[:20])
    distances = X.loc[result.subjects] - X[:20].mean()
    for subject, refits in zip(result.subjects, result.attributions["shap"], strict=True):
        for vector in refits:
            trained_on = [
                ids for ids, model in fits if np.allclose(model.coef_ * distances.loc[subject], vector)
            ]
            assert trained_on
            assert all(subject not in ids and len(ids) == 48 for ids in trained_on)


def test_the_result_has_its_documented_shape_and_statistics():
    result = quick_audit(Ridge(), X, y, explainers=("shap", "lime"), refits=5)
    assert list(result.features) == list("abcd")
    assert result.attributions["lime"].shape == (12, 5, 4)
    assert result.output == "prediction"
    for name, array in result.attributions.items():
        naive = [np.mean([np.corrcoef(a, b)[0, 1] for a, b in combinations(refits, 2)]) for refits in array]
        np.testing.assert_allclose(result.intra_consistency.loc[result.subjects, name], naive)
        np.testing.assert_allclose(result.inter_similarity(name), np.corrcoef(array.mean(axis=1)))
    assert result.summary["engine"].tolist() == ["additive", "lime"]
    assert result.summary.loc["shap", "explainer_share"] == pytest.approx(0, abs=1e-9)
    assert result.summary.loc["lime", "explainer_share"] > 0
    assert result.verdict.status == result.summary.loc["shap", "status"]
    assert result.verdict.status in repr(result)
    assert len(result.comparisons) == 1
    assert len(result.least_stable(count=3)) == 3


def test_accuracy_is_that_of_cross_validation():
    cv = KFold(3)
    regression = quick_audit(Ridge(), X, y, cv=cv, subjects=None)
    assert regression.accuracy.loc["mae", "value"] == pytest.approx(
        mean_absolute_error(y, cross_val_predict(Ridge(), X, y, cv=cv))
    )
    labels = np.where(y > 0, "sick", "healthy")
    scores = cross_val_predict(LogisticRegression(), X, labels, cv=cv, method="predict_proba")[:, 1]
    classification = quick_audit(LogisticRegression(), X, labels, cv=cv, subjects=None)
    assert classification.accuracy.loc["auc", "value"] == pytest.approx(roc_auc_score(labels, scores))


def test_one_seed_gives_one_result_for_any_n_jobs_and_storage():
    table, target = untidy_table()
    options = {"explainers": ("shap", "lime"), "effects": "auto", "subjects": 40}
    serial = quick_audit("forest", table, target, **options)
    assert_same_audit(serial, quick_audit("forest", table, target, n_jobs=2, in_memory_mb=0, **options))
    other = quick_audit("forest", table, target, seed=1, **options)
    assert not np.array_equal(serial.attributions["shap"], other.attributions["shap"])


def test_the_callers_state_is_left_alone():
    def train(X, y):
        noise = np.random.normal(size=len(y)) + random.random()  # noqa: NPY002
        X.iloc[:, 0] = X.iloc[:, 0] * 2
        return Ridge().fit(X, y + noise)

    table, model = X.copy(), RandomForestRegressor(3, random_state=7, n_jobs=2)
    quick_audit(model, table, y)
    before = str(np.random.get_state()), random.getstate(), list(warnings.filters)  # noqa: NPY002
    assert_same_audit(quick_audit(train, table, y), quick_audit(train, table, y))
    assert before == (str(np.random.get_state()), random.getstate(), list(warnings.filters))  # noqa: NPY002
    pd.testing.assert_frame_equal(table, X)
    assert (model.random_state, model.n_jobs, hasattr(model, "estimators_")) == (7, 2, False)


@pytest.mark.parametrize("preset", ["linear", "forest", "boosting", "mlp"])
def test_a_rare_category_or_class_does_not_end_an_audit_on_a_preset(preset):
    table, target = untidy_table()
    table.loc[0, "ward"] = "rare"
    labels = np.where(target > target.median(), "high", "low")
    labels[:2] = "odd"
    result = quick_audit(
        preset, table, labels, refits=2, explainers=("shap", "lime"), subjects=20, effects="auto"
    )
    assert set(result.cohort.design["class"]) >= {"high", "low"}
    assert np.isfinite(result.summary["intra_consistency"]).all()
    assert "sampler" not in result.summary.loc["shap", "engine"]


def test_every_refit_explains_the_class_that_the_whole_part_fit_predicts():
    labels = pd.qcut(y, 3, labels=["low", "mid", "top"])
    cv = [(np.arange(20, 120), np.arange(20))]
    result = quick_audit(LogisticRegression(), X, labels, cv=cv, subjects=None, background=X)
    whole = LogisticRegression().fit(X[20:], labels[20:])
    assert result.cohort.design["class"].tolist() == whole.predict(X[:20]).tolist()
    slopes = (whole.coef_ - whole.coef_.mean(axis=0))[whole.decision_function(X[:20]).argmax(axis=1)]
    np.testing.assert_allclose(result.evidence["shap"].whole[:, 0], slopes * (X[:20] - X.mean()), atol=1e-9)


def test_new_rows_are_explained_by_models_of_all_the_data_but_themselves():
    fits = []
    new = pd.concat([linear_table(5, seed=1)[0].add_prefix("new", axis=0), X[:2]])[list("dcba")]
    result = quick_audit(recording(fits), X, y, subjects=new)
    assert result.subjects.tolist() == new.index.tolist()
    assert fits[0][0].tolist() == X.index[2:].tolist()
    assert result.accuracy.loc["r", "value"] > 0.9


def test_columns_of_x_can_name_the_target_sites_and_groups():
    table = X.assign(outcome=y, clinic=np.repeat(list("pqr"), 40), patient=np.arange(120) // 2)
    result = quick_audit(Ridge(), table, "outcome", sites="clinic", groups="patient", by="a")
    assert list(result.features) == list("abcd")
    assert result.by("site").loc["shap"].index.tolist() == list("pqr")
    assert result.by("a")["subjects"].sum() == 12


def test_the_seeds_share_tells_varied_held_and_absent_seeds_apart():
    def seed_share(model, **options):
        return quick_audit(model, X, y, **options).summary.loc["shap", "seed_share"]

    forest = make_pipeline(StandardScaler(), RandomForestRegressor(2, random_state=0))
    assert seed_share(forest) > 0.2
    assert np.isnan(seed_share(forest, hold_seed=True))
    assert np.isnan(seed_share(lambda X, y: Ridge().fit(X, y)))
    assert seed_share(LinearRegression()) == pytest.approx(0, abs=1e-9)


def test_one_unreadable_fit_sends_all_fits_to_the_sampler_and_says_why(tmp_path):
    class Bent(Ridge):
        def predict(self, X):
            return np.tanh(super().predict(X))

    def train(X, y, seed):
        return (Bent if len(X) < 60 and seed % 3 == 0 else Ridge)().fit(X, y)

    for _ in ("fresh", "resumed"):
        result = quick_audit(train, X, y, refits=10, out=tmp_path, resume=True)
        assert result.summary.loc["shap", "engine"] == "enumeration"
        assert "shap used the sampler for all fits" in result.record.notes[0]


def test_the_shipped_model_is_held_against_the_refits():
    def agreement(fitted):
        return quick_audit(Ridge(), X, y, fitted=fitted).summary.loc["shap", "shipped_agreement"]

    assert agreement(KNeighborsRegressor().fit(X, y)) > 0.8
    assert agreement(Ridge().fit(X, -y)) < -0.8


def test_a_baseline_lends_its_subjects_and_background(tmp_path):
    first = quick_audit(Ridge(), X, y, subjects=30, refits=10, seed=5)
    first.save(tmp_path, shareable=True, include_subjects=True)
    wider = X.assign(e=np.random.default_rng(1).normal(size=120))
    second = quick_audit(RandomForestRegressor(1), wider, y, refits=10, baseline=tmp_path)
    assert second.subjects.equals(first.subjects)
    assert second.local["background"].index.equals(first.local["background"].index)
    comparison = sa.compare({"old": tmp_path, "new": second})
    assert comparison.differences["paired"].all()
    assert (comparison.status, comparison.best) == ("fail", "old")
    with pytest.raises(sa.InputError, match="name other rows"):
        quick_audit(Ridge(), *linear_table(seed=9), baseline=first)


def test_a_dry_run_trains_once_and_writes_nothing(tmp_path):
    fits = []
    estimate = quick_audit(recording(fits), X, y, dry_run=True, out=tmp_path / "audit")
    assert (len(fits), list(tmp_path.iterdir())) == (1, [])
    quick_audit(recording(fits), X, y)
    assert sum(estimate.fits.values()) == len(fits) - 1
    assert f"{len(fits) - 1} fits" in repr(estimate)


def test_a_job_that_cannot_fit_is_refused_with_the_setting_to_lower(monkeypatch):
    monkeypatch.setattr(
        Plan, "fits", property(lambda plan: pytest.fail("listing them would fill the memory"))
    )
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(sa.InputError, match="Lower subjects or refits"):
        quick_audit(Ridge(), X, y, refits=10_000, in_memory_mb=1)


def test_attributions_made_elsewhere_get_the_same_statistics():
    ours = quick_audit(Ridge(), X, y, explainers=("shap", "lime"), refits=8)
    unpaired = sa.audit_attributions(ours.attributions, subjects=ours.subjects, features=ours.features)
    pd.testing.assert_frame_equal(unpaired.intra_consistency, ours.intra_consistency)
    assert unpaired.comparisons["measure"].tolist() == ["intra_consistency"]
    paired = sa.audit_attributions(ours.attributions, pairs=[(0, 1), (2, 3), (4, 5), (6, 7)])
    np.testing.assert_allclose(paired.summary["apart"], ours.summary["apart"])
    assert paired.verdict.status != "pass"


@pytest.mark.parametrize(
    ("arrays", "pairs", "message"),
    [
        ({"a": np.ones((5, 4))}, None, "subject, refit, feature"),
        ({"a": np.ones((5, 4, 3)), "b": np.ones((5, 4, 4))}, None, "one shape"),
        ({"a": np.full((5, 4, 3), np.nan)}, None, "NaN"),
        ({"a": np.ones((5, 4, 3))}, [(0, 4)], "from 0 to 3"),
    ],
)
def test_bad_attributions_are_refused(arrays, pairs, message):
    with pytest.raises(sa.InputError, match=message):
        sa.audit_attributions(arrays, pairs)


def test_no_fit_that_explains_new_rows_trains_on_their_groups(tmp_path):
    visits = X.assign(patient=np.arange(120) // 3, clinic=np.arange(120) // 60)
    new = visits.index[:30:3]
    seen = []

    def train(X, y, groups):
        seen.append(set(groups))
        return Ridge().fit(X, y)

    options = {"groups": "patient", "sites": "clinic"}
    first = quick_audit(train, visits.drop(new), y.drop(new), subjects=visits.loc[new], **options)
    first.save(tmp_path)
    second = quick_audit(train, visits.drop(new), y.drop(new), baseline=tmp_path, **options)
    # Only a fit that measures accuracy, at the other clinic, may see these patients.
    assert sum(not groups.isdisjoint(range(10)) for groups in seen) == 2
    assert list(first.cohort.design["group"]) == list(range(10))
    assert list(first.by().index.unique("level")) == ["0"]
    assert_same_audit(first, second)


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
@pytest.mark.parametrize("source", ["subjects", "baseline"])
def test_nor_on_a_group_that_copies_have_joined_to_another(source):
    visits, y = joined_visits()
    if source == "subjects":
        options, kept = {"subjects": visits.loc[["004"]]}, visits.index.drop("004")
    else:  # The copies have left the table, and so has the subject.
        first = quick_audit(Ridge(), visits, y, groups="patient", subjects=None)
        options, kept = {"baseline": first}, visits.index[5:]
    setup = Planned.of(Ridge(), visits.loc[kept], y[kept], QUICK | options | {"groups": "patient"}).setup
    (fold,) = (fold for fold in setup.job.plan.folds if "004" in setup.subjects.ids[fold.subjects])
    assert "Mrs 1" not in set(visits["patient"][kept[fold.train]])


def test_new_rows_with_odd_levels_pass_from_baseline_to_baseline(tmp_path):
    table = X.assign(band=pd.qcut(X["a"], 3), code=[1, "a", None] * 40, grade=pd.Categorical([1, 2] * 60))
    first = quick_audit("linear", table, y, subjects=table[:9], background=table[20:30], by="band")
    second = quick_audit("linear", table, y, baseline=first.save(tmp_path / "first"))
    third = quick_audit("linear", table, y, baseline=second.save(tmp_path / "second"))
    np.testing.assert_array_equal(first.attributions["shap"], third.attributions["shap"])


def test_ids_and_sites_of_any_type_come_back_from_a_folder(tmp_path):
    table = X.set_axis(pd.Index(range(120), dtype="Int64")).set_axis([3, 1, 2, 0], axis=1)
    result = quick_audit(Ridge(), table, y.to_numpy(), sites=[1, "a"] * 60, by=1)
    assert sa.load(result.save(tmp_path)).subjects.equals(result.subjects)


@pytest.mark.filterwarnings("error")
def test_a_preset_ignores_the_callers_choice_of_output_container():
    with sklearn.config_context(transform_output="pandas"):
        result = quick_audit("linear", X, y)
    assert_same_audit(result, quick_audit("linear", X, y))


def test_a_new_row_with_a_known_id_is_not_trained_on_though_its_values_differ():
    table, fits = X.rename_axis("patient"), []
    first = quick_audit(recording(fits), table, y, subjects=table[:5].round(1))
    assert fits[0][0].equals(table.index[5:])
    assert_same_audit(first, quick_audit(recording(fits), table, y, baseline=first))

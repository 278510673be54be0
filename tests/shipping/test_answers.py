import warnings

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import stability_audit as sa
from experiments.calibration.reasons import calibration_error, listed
from tests.samples import linear_table
from tests.shipping.support import applicants, fitted

pytestmark = pytest.mark.filterwarnings("ignore:Column .* does not know from training")
X, y = applicants()
NEW = applicants(40, seed=1)[0]
DECLINED = sa.ReasonCodes(count=2, cutoff=0.6, codes={"Money": ["debt", "income"]})


def pipeline(model, unknown="ignore"):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown=unknown, sparse_output=False), ["job", "region"]),
        (SimpleImputer(), ["late", "debt", "income", "owner"]),
    )
    return make_pipeline(encode, model)


def forest():
    return pipeline(RandomForestClassifier(5, max_depth=4))


def odd_rows():
    rows = NEW[:6].astype({"late": float, "region": object, "owner": object})
    rows.iloc[0, 3], rows.iloc[1, 4], rows.iloc[2, 0], rows.iloc[3, 0] = "pilot", "W", np.nan, 1.5
    rows.iloc[4, 5] = None
    return rows


@pytest.fixture(scope="module")
def lender():
    return fitted(pipeline(LogisticRegression()), X, y, DECLINED, positive="bad", subjects=40)


def test_it_predicts_as_the_model_of_all_rows(lender):
    model = pipeline(LogisticRegression()).fit(X, y)
    assert list(lender.classes_) == ["bad", "good"]
    np.testing.assert_allclose(lender.predict_proba(NEW), model.predict_proba(NEW))
    np.testing.assert_array_equal(lender.predict(NEW), model.predict(NEW))
    assert lender.score(X, y) == model.score(X, y)


def test_the_reasons_are_the_closed_form_for_those_beyond_the_cutoff(lender):
    weights = -lender.model_[-1].coef_[0, -4:]
    money = (NEW[["debt", "income"]] - lender.background_[["debt", "income"]].mean()) @ weights[1:3]
    reasons = lender.reasons(NEW)
    assert set(reasons["subject"]) == set(NEW.index[lender.model_.predict_proba(NEW)[:, 0] >= 0.6])
    given = reasons[reasons["code"] == "Money"]
    assert len(given) > 5
    np.testing.assert_allclose(given["attribution"], money[given["subject"]])
    explanation = lender.explain(NEW)
    np.testing.assert_allclose(explanation.values[:, 1:3].sum(axis=1), money)
    np.testing.assert_allclose(explanation.predictions, -lender.model_.decision_function(NEW))
    assert set(explanation.classes) == {"bad"}


@pytest.mark.parametrize(
    ("model", "options"),
    [(forest(), {}), (forest(), {"ensemble": 2}), ("linear", {"resampling": "bootstrap"})],
)
def test_it_gives_its_audit_s_subjects_the_audit_s_reasons(model, options, tmp_path):
    explainer = fitted(model, X, y, DECLINED, positive="bad", subjects=NEW, out=tmp_path, **options)
    pd.testing.assert_frame_equal(
        explainer.reasons(NEW).query("rank > 0").reset_index(drop=True), sa.load(tmp_path).reason_codes
    )


def test_it_trains_only_what_the_audit_has_not(tmp_path):
    table, target = linear_table()
    sizes = []

    def train(X, y):
        sizes.append(len(X))
        return Ridge().fit(X, y)

    explainer = fitted(train, table, target, out=tmp_path)
    assert sizes[explainer.audit_.record.fits :] == [120]
    assert not any(b"Ridge" in file.read_bytes() for file in tmp_path.rglob("*.npz"))
    resumed = fitted(train, table, target, out=tmp_path, resume=True)
    pd.testing.assert_frame_equal(resumed.reasons(table), explainer.reasons(table))

    sizes.clear()
    by_site = fitted(train, table, target, sites=np.arange(120) % 2)
    assert sizes[by_site.audit_.record.fits :] == [120, 60, 60, 60, 60]


def test_it_ships_the_model_given_as_fitted():
    table, target = linear_table()
    own = Ridge(alpha=300).fit(table, target)
    np.testing.assert_allclose(fitted(Ridge(), table, target, fitted=own).predict(table), own.predict(table))


def test_no_stable_reason_is_told_apart_from_not_beyond_the_cutoff():
    table, _ = linear_table()
    noise = np.random.default_rng(1).normal(size=len(table))
    codes = sa.ReasonCodes(count=1, cutoff=noise.mean(), min_confidence=0.8)
    with pytest.warns(sa.AuditWarning, match="has not passed its audit(.|\n)*Verdict for shap: fail"):
        explainer = sa.StableExplainer(
            Ridge(), codes, explainers="shap", track=False, n_jobs=1, refits=10, cv=2, effects=None
        ).fit(table, noise)
    beyond = explainer.predict(table) >= noise.mean()
    notices, reasons = explainer.notices(table), explainer.reasons(table)
    assert set(notices["status"][~beyond]) == {"Not beyond the cutoff"}
    assert set(notices["status"][beyond]) == {"No stable reason"}
    assert notices["reason_1"].isna().all()
    assert list(reasons["subject"]) == list(table.index[beyond])
    assert set(zip(reasons["rank"], reasons["code"], strict=True)) == {(0, "No stable reason")}


def test_reasons_below_the_least_confidence_are_withheld_and_the_others_keep_their_rank():
    every, firm = (
        fitted("linear", X, y, sa.ReasonCodes(count=2, min_confidence=least), subjects=40).reasons(NEW)
        for least in (0, 0.8)
    )
    expected = every[every["confidence"] >= 0.8].reset_index(drop=True)
    assert 0 < len(expected) < len(every)
    pd.testing.assert_frame_equal(firm[firm["rank"] > 0].reset_index(drop=True), expected)


def test_the_notices_leave_no_gap_for_a_withheld_reason_and_keep_the_ranks():
    explainer = fitted("linear", X, y, sa.ReasonCodes(count=3, min_confidence=0.8), subjects=40)
    notices, reasons = explainer.notices(X), explainer.reasons(X).query("rank > 0")
    assert list(notices["reason_1"].notna()) == list(notices["status"] == "Reasons given")
    assert (notices["rank_1"] > 1).any()
    for number in 1, 2, 3:
        shown = notices.filter(like=f"_{number}").dropna(how="all").reset_index()
        expected = reasons.groupby("subject").nth(number - 1)
        assert (
            shown.values.tolist()
            == expected[["subject", "code", "rank", "attribution", "confidence"]].values.tolist()
        )


@pytest.mark.parametrize(
    ("model", "explainer"),
    [
        (forest(), "shap"),
        ("linear", "shap"),
        ("linear", sa.Shap(engine="sampler", max_rows=200)),
        ("linear", sa.Lime(samples=200)),
        ("linear", sa.ContinuousLime(samples=200)),
    ],
    ids=["trees", "linear", "sampler", "lime", "continuous lime"],
)
def test_a_row_s_answer_does_not_depend_on_its_batch(model, explainer):
    explainer, rows = fitted(model, X, y, explainers=explainer), odd_rows()
    alone = pd.concat(explainer.notices(rows[i : i + 1]) for i in range(len(rows)))
    pd.testing.assert_frame_equal(explainer.notices(rows[::-1])[::-1], alone)


def test_lime_takes_all_unseen_levels_alike():
    explainer = fitted("linear", X, y, explainers=sa.Lime(samples=50))
    rows = NEW.iloc[[0] * 260].assign(job=[f"job {i}" for i in range(260)])
    assert np.ptp(explainer.explain(rows).values, axis=0).max() == 0


def test_odd_cells_are_treated_as_the_model_treats_them():
    explainer, rows = fitted(forest(), X, y), odd_rows()
    expected = explainer.model_.predict_proba(rows.astype({"owner": float}))
    np.testing.assert_allclose(explainer.predict_proba(rows), expected)
    explanation = explainer.explain(rows)
    assert explanation.engine == "tree"
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected[:, 1])

    booster = fitted(LGBMClassifier(n_estimators=5, verbose=-1), X.drop(columns="job"), y)
    typed = rows.drop(columns="job").astype({"owner": float, "region": "category"})
    np.testing.assert_allclose(booster.predict_proba(rows), booster.model_.predict_proba(typed))

    with pytest.raises(ValueError, match="pilot"):
        fitted(pipeline(LogisticRegression(), "error"), X, y).reasons(rows[:1])


def test_a_preset_gives_an_unseen_level_no_indicator():
    explainer = fitted("linear", X, y)
    rows = pd.concat([NEW[:1].assign(job=job) for job in ("pilot", None, "=cook")])
    unseen, missing, cook = explainer.predict_proba(rows)[:, 0]
    assert unseen == missing != cook


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("method", ["notices", "reasons", "predict", "predict_proba"])
def test_another_spelling_gets_the_clean_table_s_answer(lender, method, dtype):
    rows = NEW.assign(job=NEW["job"].str.upper(), region=NEW["region"].astype(str) + " ")
    rows = rows.astype({"job": dtype, "region": dtype})
    before = rows.copy()
    with pytest.warns(sa.AuditWarning) as said:
        answer = getattr(lender, method)(rows)
    pd.testing.assert_frame_equal(pd.DataFrame(answer), pd.DataFrame(getattr(lender, method)(NEW)))
    pd.testing.assert_frame_equal(rows, before)
    assert [each.filename for each in said] == [__file__] * 2
    assert "'CLERK'" in str(said[0].message) and "'clerk'" in str(said[0].message)


def test_an_unknown_category_is_named_in_a_warning_and_in_its_row(lender):
    rows = NEW[:3].assign(job=["pilot", None, "pilot"], region=["W", "N", "N"])
    with pytest.warns(sa.AuditWarning, match="'job' holds 'pilot'|'region' holds 'W'"):
        unknown = lender.notices(rows)["unknown_categories"]
    assert list(unknown.fillna("")) == ["job=pilot; region=W", "", "job=pilot"]


def test_the_known_categories_are_those_of_the_training_rows():
    table = X.assign(
        region=X["region"].cat.add_categories("W"), job=X["job"].mask(X.index == X.index[0], "Clerk")
    )
    explainer = fitted(pipeline(LogisticRegression()), table, y, background=X[1:20])
    # One person's spelling, which the model has learnt as a category of its own.
    with warnings.catch_warnings(action="error", category=sa.AuditWarning):
        np.testing.assert_allclose(explainer.predict_proba(table), explainer.model_.predict_proba(table))
    with pytest.warns(sa.AuditWarning, match="'region' holds 'W'"):
        explainer.explain(NEW.assign(region="W"))
    with pytest.raises(sa.InputError, match="holds 'CLERK', and training had 'Clerk', 'clerk'"):
        explainer.predict(NEW.assign(job="CLERK"))


def test_columns_go_by_name(lender):
    shuffled = NEW[NEW.columns[::-1]].assign(remark="hello")
    pd.testing.assert_frame_equal(lender.reasons(shuffled), lender.reasons(NEW))
    assert lender.reasons(NEW[:0]).empty and lender.notices(NEW[:0]).empty


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.drop(columns="debt"), "lacks the features 'debt'"),
        (NEW.assign(debt="much"), "'debt' held numbers in training, and now holds 'much'"),
        (NEW.assign(job=7), "'job' held text in training, and now holds 7"),
        (NEW.assign(owner="yes"), "'owner' held boolean values"),
        (NEW.assign(owner=2), "'owner' held boolean values"),
        (NEW.assign(region="e"), "'region' holds 'e', and training had 'E'"),
        (NEW.iloc[0], "Pass a table"),
        (NEW.iloc[[0, 0]], "index repeats 'id-1-0'"),
    ],
)
def test_bad_rows_are_refused_by_name(lender, rows, message):
    with pytest.raises(sa.InputError, match=message):
        lender.reasons(rows)


def test_of_several_classes_each_row_s_own_is_explained():
    table, target = linear_table()
    table, target = table.to_numpy(), pd.qcut(target, 3, labels=False).to_numpy()
    explainer = fitted(RandomForestClassifier(5, max_depth=3), table, target)
    explanation, probabilities = explainer.explain(table), explainer.model_.predict_proba(table)
    np.testing.assert_array_equal(explanation.classes, probabilities.argmax(axis=1))
    np.testing.assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), probabilities.max(axis=1)
    )
    np.testing.assert_allclose(explainer.notices(table)["probability"], probabilities.max(axis=1))


def test_the_confidence_is_how_often_fresh_samples_give_the_reason_again():
    weights = np.r_[0.5, 0.3, 0.2, 0.1, np.zeros(8)]

    def sample(seed, rows=200):
        rng = np.random.default_rng(seed)
        table = rng.normal(size=(rows, len(weights)))
        return table, table @ weights + rng.normal(size=rows)

    rows = sample(0, 100)[0]
    fresh = np.array([Ridge().fit(*sample(seed)).coef_ for seed in range(100, 300)])
    found = []
    for seed in range(1, 7):
        explainer = fitted(Ridge(), *sample(seed), sa.ReasonCodes(count=3), refits=20, subjects=40, seed=seed)
        came_back = listed(fresh[:, None] * (rows - explainer.background_.mean().to_numpy()), 3).mean(axis=0)
        reasons = explainer.reasons(rows).query("rank > 0")
        found.append(
            reasons.assign(came_back=came_back[reasons["subject"], reasons["code"].str[1:].astype(int)])
        )
    reasons = pd.concat(found, ignore_index=True)
    sure = reasons[reasons["confidence"] >= 0.8]
    assert calibration_error(reasons) < 0.07
    assert len(sure) > 0.1 * len(reasons) and sure["came_back"].mean() >= 0.8


def _behind(step):
    return make_pipeline(pipeline(None)[0], step, LogisticRegression())


@pytest.mark.parametrize(
    ("model", "options", "engine"),
    [
        (_behind(PCA(4)), {}, "additive"),
        (_behind(PCA()), {}, "additive"),
        (_behind(FunctionTransformer(sparse.csr_matrix)), {"background": 3}, None),
        (sa.Averaged("linear", members=2, rows=0.8), {}, "additive"),
        (sa.Averaged("linear", members=2, rows=0.8), {"output": "probability", "background": 3}, None),
        ("mlp", {}, "deep"),
    ],
)
def test_any_model_is_explained_as_it_is_alone(model, options, engine):
    explainer = fitted(model, X, y, **options)
    ours = explainer.explain(NEW[:3])
    alone = sa.explain(explainer.model_, NEW[:3], explainer.background_, output=ours.output)
    assert ours.engine == (engine or alone.engine)
    np.testing.assert_allclose(ours.values, alone.values, atol=1e-6)
    assert set(explainer.reasons(odd_rows())["subject"]) == set(odd_rows().index)


def test_the_next_version_gives_the_reasons_of_its_baseline(tmp_path):
    first = fitted("linear", X, y, reason_codes=DECLINED, out=tmp_path)
    second = fitted("linear", X, y, None, baseline=tmp_path)
    pd.testing.assert_frame_equal(second.notices(NEW)[["status"]], first.notices(NEW)[["status"]])
    assert "Money" in set(second.reasons(NEW)["code"]) and second.reasons(NEW)["rank"].max() == 2

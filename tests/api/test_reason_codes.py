import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from xgboost import XGBClassifier

import stability_audit as sa
from tests.samples import assert_same_audit, linear_table, quick_audit

X, y = linear_table(400)
LABELS = pd.Series(np.where(y > 1, "bad", "good"), X.index)


def one_driver(**codes):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1500, 13))
    options = {"reason_codes": sa.ReasonCodes(**codes) if codes else None, "subjects": 150, "refits": 30}
    return quick_audit(Ridge(), table, 3 * table[:, 0] + rng.normal(size=1500), background=100, **options)


def test_one_driver_among_noise_passes_with_one_code_and_fails_with_four():
    one, four, plain = one_driver(count=1, cutoff=1), one_driver(count=4, cutoff=1), one_driver()
    assert [each.verdict.status for each in (one, four, plain)] == ["pass", "fail", "pass"]
    assert [each.verdict.safe_reasons for each in (one, four, plain)] == [1, 1, 1]
    assert "count=1" in four.verdict.advice[0] and "trade places" in four.verdict.advice[1]
    confidence = four.reason_codes.groupby("code")["confidence"]
    assert confidence.min()["x0"] > 0.95 and confidence.mean().drop("x0").max() < 0.8


def test_a_list_is_called_safe_by_the_interval_that_its_check_has():
    noise = np.random.default_rng(0).normal(size=(200, 21))  # so that no rank is always the weakest
    result = quick_audit(
        Ridge(), noise[:, 1:], noise[:, 0], reason_codes=sa.ReasonCodes(3, "either"), refits=12
    )
    checked = result.summary[["reason_survival", "reason_survival_low", "reason_survival_high"]]
    assert checked["reason_survival_low"].item() < 0.99
    np.testing.assert_array_equal(result.table("reason_lists").xs(3, level="count"), checked)


def test_withholding_leaves_the_reasons_that_hold():
    result = one_driver(count=4, cutoff=1, min_confidence=0.9)
    assert result.verdict.status == "pass" and set(result.reason_codes["code"]) == {"x0"}
    nobody = one_driver(count=4, min_confidence=0.9)  # those below the mean have only noise to raise them
    assert nobody.summary["reason_coverage"].item() == pytest.approx(0.5, abs=0.1)
    assert nobody.verdict.status == "fail" and "no reason at all" in " ".join(nobody.verdict.advice)


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_the_codes_are_the_summed_attributions_of_those_beyond_the_cutoff(direction, sign):
    exact = 3 * X["a"] - 2 * X["b"] + X["c"] + 0.5 * X["d"]
    codes = sa.ReasonCodes(2, direction, cutoff=2 * sign, codes={"a and b": ["a", "b"]}, reference="cutoff")
    result = quick_audit(LinearRegression(), X, exact, reason_codes=codes, subjects=50)
    assert len(result.subjects) == 50 and (sign * exact[result.subjects] >= 2).all()
    good = (sign * exact)[sign * exact < 2]
    assert set(result.local["background"].index) == set(good.nlargest(10).index)

    parts = (X.loc[result.subjects] - result.local["background"].mean()) * [3, -2, 1, 0.5]
    summed = parts[["c", "d"]].assign(**{"a and b": parts["a"] + parts["b"]})
    for subject, own in result.reason_codes.groupby("subject"):
        expected = (sign * summed.loc[subject]).nlargest(2)[lambda values: values > 0]
        assert own["code"].tolist() == expected.index.tolist() and own["rank"].tolist() == [1, 2][: len(own)]
        np.testing.assert_allclose(sign * own["attribution"], expected)
    assert result.reason_codes["subject"].nunique() == 50 and (result.reason_codes["confidence"] == 1).all()


def test_of_new_rows_only_those_beyond_the_cutoff_are_subjects():
    new = linear_table(40, seed=1)[0].add_prefix("new ", axis=0)
    result = quick_audit(Ridge(), X, y, subjects=new, reason_codes={"cutoff": 1})
    assert result.subjects.tolist() == new.index[Ridge().fit(X, y).predict(new) >= 1].tolist()


def test_new_rows_of_an_array_keep_their_numbers_and_their_by_values_beyond_the_cutoff():
    new, shift = linear_table(40, seed=1)[0].to_numpy(), np.arange(40) % 3
    result = quick_audit(
        Ridge(), X.to_numpy(), y, subjects=new, by={"shift": shift}, reason_codes={"cutoff": 1}
    )
    beyond = np.flatnonzero(Ridge().fit(X.to_numpy(), y).predict(new) >= 1)
    assert result.subjects.tolist() == beyond.tolist()
    assert result.cohort.by["shift"].tolist() == shift[beyond].tolist()


def probabilities(X, y):
    model = LogisticRegression().fit(X, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


@pytest.mark.parametrize("model", [LogisticRegression(), XGBClassifier(n_estimators=5), probabilities])
def test_positive_chooses_the_class_that_is_explained(model):
    good, bad = (quick_audit(model, X, LABELS, positive=label) for label in (None, "bad"))
    np.testing.assert_allclose(bad.attributions["shap"], -good.attributions["shap"], atol=1e-6)
    pd.testing.assert_series_equal(bad.accuracy["value"], good.accuracy["value"])
    declined = quick_audit(model, X, LABELS, positive="bad", reason_codes=sa.ReasonCodes(cutoff=0.8))
    assert (LABELS[declined.subjects] == "bad").mean() > 0.8


def test_positive_chooses_one_of_several_classes():
    grades = pd.cut(y, [-np.inf, -2, 2, np.inf], labels=[1, 2, 3]).astype(int)
    result = quick_audit("linear", X, grades, positive="3", reason_codes=sa.ReasonCodes(cutoff=0.7))
    assert set(result.cohort.design["class"]) == {3} and (y[result.subjects] > 0).all()


def test_a_decision_that_flips_is_shown_apart_from_reasons_that_do():
    result = quick_audit(Ridge(), X, y, reason_codes=sa.ReasonCodes(1, cutoff=0), subjects=None, refits=12)
    table = result.table("subjects").loc["shap"]
    distance = (3 * X["a"] - 2 * X["b"] + X["c"])[table.index]
    assert (table.loc[distance > 1, "decision_survival"] == 1).all()
    near = table[distance < 0.15]
    assert near["decision_survival"].mean() < 0.9 < near["reason_survival"].mean()


def test_a_group_with_shakier_reasons_fails_its_own_check():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 8))).add_prefix("x")
    thin = rng.random(1500) < 0.15
    table["x0"] *= ~thin  # the one real feature says nothing about these people
    options = {"by": {"thin file": thin}, "subjects": 300, "refits": 20, "background": table[thin][:20]}
    codes = sa.ReasonCodes(1, "either")
    result = quick_audit(
        Ridge(), table, 3 * table["x0"] + rng.normal(size=1500), reason_codes=codes, **options
    )
    checks = result.verdict.checks.query("check == 'reason_survival'").set_index("site")["status"]
    assert checks.to_dict() == {"": "pass", "thin file = False": "pass", "thin file = True": "fail"}


def test_reason_codes_are_saved_exported_and_resumed(tmp_path):
    options = {"reason_codes": sa.ReasonCodes(2, cutoff=0.5, codes={"=a": ["a"]}), "positive": "bad"}
    result = quick_audit("linear", X, LABELS, out=tmp_path, **options)
    pd.testing.assert_frame_equal(sa.load(tmp_path).reason_codes, result.reason_codes)
    assert sa.load(tmp_path).verdict.safe_reasons == result.verdict.safe_reasons
    assert_same_audit(
        quick_audit("linear", X, LABELS, out=tmp_path, resume=True, n_jobs=1, **options), result
    )
    result.to_csv(tmp_path / "csv")
    assert "'=a" in set(pd.read_csv(tmp_path / "csv" / "reason_codes.csv")["code"])


def untrained(X, y):
    pytest.fail("It trained.")


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (LABELS, {"positive": "Bad"}, "Did you mean 'bad'"),
        (y, {"positive": 1}, "this is a regression"),
        (y, {"reason_codes": {"codes": {"c1": ["a", "e"]}}}, "Unknown feature 'e'"),
        (y, {"reason_codes": {"codes": {"c1": ["a"], "c2": ["a"]}}}, "must not overlap, but share 'a'"),
        (y, {"reason_codes": {"codes": {"b": ["a"]}}}, "name of a feature outside it"),
        (y, {"reason_codes": {"direction": "upward"}}, "Did you mean 'up'|Choose from"),
        (y, {"reason_codes": {"reference": "cutoff"}}, "Give a cutoff"),
        (y, {"reason_codes": {"cutof": 1}}, "Did you mean 'cutoff'"),
        (y, {"reason_codes": 4}, "must be sa.ReasonCodes"),
        (LABELS, {"reason_codes": {"cutoff": 30}}, "between 0 and 1"),
        (np.arange(400) % 3, {"reason_codes": {"cutoff": 0.3}}, "Name that class"),
    ],
)
def test_bad_input_is_refused_before_training(target, options, message):
    with pytest.raises(sa.InputError, match=message):
        quick_audit(untrained, X, target, **options)


def test_a_cutoff_that_nobody_passes_is_refused_after_one_fit_of_each_fold():
    fits = []
    with pytest.raises(sa.InputError, match="Nobody is at or above the cutoff of 99"):
        quick_audit(lambda X, y: fits.append(1) or Ridge().fit(X, y), X, y, reason_codes={"cutoff": 99})
    assert len(fits) == 5

"""A team retrains each month, on a window that moves."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import stability_audit as sa
from stability_audit import report
from tests.samples import quick_audit

RNG = np.random.default_rng(16)
X = pd.DataFrame(RNG.normal(size=(900, 6)), columns=list("abcdef")).rename(index="p{}".format)
X["kind"] = pd.Categorical(RNG.choice(["x", "y"], 900))
y = X[list("abcd")] @ [3, -2, 1.5, 1] + RNG.normal(size=900)
NUMBERS = X.drop(columns="kind")
OPTIONS = {"refits": 16, "subjects": 40}


def month(rows, table=X, **options):
    return quick_audit("linear", table[rows], y[rows], **OPTIONS | options)


def broken(table):
    return table.assign(a=table["a"].sample(frac=1, random_state=0).to_numpy())


@pytest.fixture(scope="module")
def june():
    return month(slice(0, 400))


@pytest.fixture(scope="module")
def bad_july(june):
    return month(slice(400, 800), broken(X), baseline=june)


@pytest.mark.parametrize("start", [50, 400])
def test_a_window_that_moves_keeps_its_subjects_and_passes(june, start):
    july = month(slice(start, start + 400), baseline=june)
    pd.testing.assert_frame_equal(july.local["inputs"], june.local["inputs"])
    pd.testing.assert_frame_equal(july.local["background"], june.local["background"])
    assert "Their stored rows are explained" in " ".join(july.record.notes)
    comparison = sa.compare({"june": june, "july": july})
    assert comparison.status == "pass" and comparison.differences["paired"].all()
    assert "beyond what retraining causes" in " ".join(comparison.reasons)


def test_a_broken_feature_fails_and_is_named(june, bad_july, tmp_path):
    versions = {"june": june, "<b>july</b>": bad_july}
    comparison = sa.compare(versions, policy={"max_replicability_drop": 1})
    assert (comparison.status, comparison.features.index[0]) == ("fail", "a")
    assert "moved, with their shares of the change: 'a'" in comparison.reasons[1]
    cases = ElementTree.fromstring(comparison.to_junit()).iter("testcase")
    assert {case.get("name"): case[0].tag for case in cases}["same_explanations"] == "failure"
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["history"][0]["feature"] == "a"
    page = report.write_comparison(comparison, versions, tmp_path / "page.html").read_text("utf-8")
    assert "&lt;b&gt;july&lt;/b&gt; explains people differently from june." in page
    assert not any(f">{subject}<" in page for subject in june.subjects)

    changes = comparison.changes
    for audit, column in (june, "old_reasons"), (bad_july, "new_reasons"):
        listed = audit.reason_codes.groupby("subject")["code"].agg(list)
        assert changes[column].str.findall(r"(\w+) \(").equals(listed[changes.index].rename(column))


@pytest.mark.parametrize(
    "column, fails", [(X["a"] + 1, True), (X["a"] * 100, True), (X["f"], True), (X["a"] + 0.1, False)]
)
def test_a_feature_that_is_recoded_for_the_subjects_too_fails(june, column, fails):
    comparison = sa.compare([june, month(slice(0, 400), X.assign(a=column), baseline=june)])
    assert comparison.change.status == ("fail" if fails else "pass")
    assert comparison.history["feature"][0] == ("a" if fails else None)


def test_a_change_that_is_meant_is_reported_and_passes(june, bad_july):
    lenient = {"max_replicability_drop": 1}
    for options in (
        {"policy": lenient, "allow_change": True},
        {"policy": lenient | {"max_explanation_change": False}},
    ):
        comparison = sa.compare([june, bad_july], **options)
        assert comparison.status == "pass" and "'a'" in " ".join(comparison.reasons)


def test_many_versions_are_a_history(june, bad_july, tmp_path):
    august = month(slice(450, 850), broken(X), baseline=bad_july.save(tmp_path / "july"))
    versions = {"june": june, "july": bad_july, "august": august}
    comparison = sa.compare(versions)
    assert comparison.history["status"].iloc[0] == "fail" != comparison.history["status"].iloc[1]
    assert "<svg" in report.write_comparison(comparison, versions, tmp_path / "page.html").read_text("utf-8")


def test_audits_without_common_subjects_say_that_the_change_was_not_tested(june):
    comparison = sa.compare([june, month(slice(400, 800))])
    assert "was not tested" in " ".join(comparison.reasons)
    with pytest.raises(sa.InputError, match="baseline="):
        _ = comparison.changes


@pytest.mark.parametrize("rows_each", [1, 4])
@pytest.mark.parametrize("people", [2, 9, 10])
def test_no_figure_rests_on_the_few_people_whom_two_audits_share(people, rows_each):
    def audit_of(first):
        subjects = NUMBERS[400:].assign(person=np.arange(500) // rows_each + 1000)
        table = NUMBERS[:400].assign(person=np.arange(400) // rows_each)
        own = subjects[first * rows_each : (first + 20) * rows_each]
        return quick_audit(Ridge(), table, y[:400], groups="person", subjects=own)

    comparison = sa.compare([audit_of(0), audit_of(20 - people)])
    assert ("features" in comparison.to_dict()) == (not comparison.history.empty) == (people == 10)


def test_the_page_names_no_subject_who_was_left_out(june, tmp_path):
    versions = {"june": june, "july": month(slice(200, 600), X.assign(g=X["f"] ** 2), baseline=june)}
    page = report.write_comparison(sa.compare(versions), versions, tmp_path / "page.html").read_text("utf-8")
    assert "They are left out" in page
    assert not {*re.findall(r"\w+", page)} & {*june.subjects}


def test_features_come_and_go(june):
    july = month(slice(200, 600), X.drop(columns="b").assign(g=RNG.normal(size=900)), baseline=june)
    assert set(july.subjects) == set(june.subjects) & set(X.index[200:])
    assert "stored rows lack 'g'" in " ".join(july.record.notes)
    comparison = sa.compare({"june": june, "july": july})
    said = " ".join(comparison.reasons)
    assert comparison.features.index[0] == "b" and len(comparison.changes) == len(july.subjects)
    assert "Only 'june' has 'b'" in said and "Only 'july' has 'g'" in said and "having no pair" in said
    fewer = month(slice(200, 600), X.drop(columns="f"), baseline=june)
    assert fewer.subjects.equals(june.subjects)
    with pytest.raises(sa.InputError, match="subjects="):
        month(slice(400, 800), X.assign(g=RNG.normal(size=900)), baseline=june)


@pytest.mark.parametrize(("count", "subjects"), [(150, 20), (30, 200)])
def test_no_model_of_a_later_window_trains_on_a_subject_or_its_group(count, subjects):
    groups, sex, seen = pd.Series(np.arange(900) % count, X.index), np.arange(900) % 2, []

    class Remembering(Ridge):
        def fit(self, X, y):
            self.groups_ = set(groups[X.index])
            return super().fit(X, y)

    def explainer(model, rows, background, seed):
        seen.append(model.groups_ & set(group_of[rows["a"]]))
        return (rows - background.mean()).to_numpy() * model.coef_

    audit, group_of = None, groups.set_axis(X["a"])
    for rows in slice(0, 400), slice(100, 500), slice(200, 600):
        table = NUMBERS[rows].assign(f=lambda own, rows=rows: own["f"] + rows.start)
        options = {"groups": groups[rows], "by": {"sex": sex[rows]}, "subjects": subjects, "baseline": audit}
        audit = quick_audit(Remembering(), table, y[rows], explainers={"own": explainer}, **options)
        assert (audit.cohort.by["sex"] == sex[X.index.get_indexer(audit.subjects)]).all()
        assert len(audit.subjects) == subjects and seen and not any(seen)


def test_a_window_that_is_mostly_subjects_still_trains_on_as_many_rows():
    sizes = []

    def train(X, y):
        sizes.append(len(X))
        return Ridge().fit(X, y)

    june = quick_audit(train, NUMBERS[:200], y[:200], subjects=180)
    before, sizes[:] = sorted(sizes), []
    july = quick_audit(train, NUMBERS[20:220], y[20:220], baseline=june)
    assert july.subjects.equals(june.subjects) and sorted(sizes) == before


def test_a_later_window_in_time_trains_on_most_rows_and_on_no_subject():
    seen = []

    def train(X, y):
        model = Ridge().fit(X, y)
        model.rows_ = set(X["a"])
        return model

    def explainer(model, rows, background, seed):
        assert not model.rows_ & set(rows["a"])
        seen.append(len(model.rows_))
        return (rows - background.mean()).to_numpy() * model.coef_

    options = {"time": np.arange(100), "cv": 3, "subjects": 50, "explainers": {"own": explainer}}
    june = quick_audit(train, NUMBERS[:100], y[:100], **options)
    before, seen[:] = np.mean(seen), []
    july = quick_audit(train, NUMBERS[10:110], y[10:110], baseline=june, **options)
    assert july.subjects.equals(june.subjects) and np.mean(seen) >= before


def test_a_new_snapshot_of_the_same_people_is_paired_by_a_named_id():
    table = NUMBERS.rename_axis("customer")
    june, moved = month(slice(0, 400), table), table + 0.05 * RNG.normal(size=table.shape)
    assert sa.compare([june, month(slice(0, 400), moved, baseline=june)]).change.status == "pass"
    with pytest.raises(sa.InputError, match="name other rows"):
        month(slice(0, 400), table.iloc[::-1].set_axis(table.index), baseline=june)


def test_a_reference_at_the_cutoff_outranks_a_baseline_of_all_rows(june):
    codes = sa.ReasonCodes(cutoff=1, reference="cutoff")
    july = month(slice(0, 400), baseline=june, reason_codes=codes)
    exact = july.local["background"][list("abcd")] @ [3, -2, 1.5, 1]
    assert july.subjects.equals(june.subjects) and exact.between(0, 1.5).all()
    august = month(slice(50, 450), baseline=july, reason_codes=codes)
    pd.testing.assert_frame_equal(august.local["background"], july.local["background"])


SHOWN = {
    "reason_codes": sa.ReasonCodes(count=2, cutoff=0, codes={"minor": ["d", "e"]}, min_confidence=0.8),
    "summed": {"noise": ["f", "kind"]},
}


def test_a_baseline_lends_its_reason_codes_and_sums_unless_others_are_given():
    first = month(slice(0, 400), **SHOWN)
    silent, told = (month(slice(50, 450), baseline=first, **options) for options in ({}, SHOWN))
    pd.testing.assert_frame_equal(silent.verdict.checks, told.verdict.checks)
    assert "reason_coverage" in set(silent.verdict.checks["check"])

    other = month(slice(50, 450), baseline=first, reason_codes={"count": 3}, summed={}).record.settings
    assert (other["reason_codes"]["cutoff"], other["summed"]) == (None, None)


def test_lent_sets_find_numbered_features_and_lose_those_that_are_gone():
    numbered = NUMBERS.set_axis(range(6), axis=1)
    first = month(slice(0, 400), numbered, reason_codes={"codes": {"pair": [3, 4], "last": [5]}})
    second = month(slice(0, 400), numbered[[0, 1, 2, 3]], baseline=first)
    assert second.record.settings["reason_codes"]["codes"] == {"pair": ["3"]}


@pytest.mark.parametrize(
    "policy, eased",
    [
        ({"min_replicability": 0.5, "max_quiet_share": 0.9}, "'replicability', 'quiet_share'"),
        ({"min_tail_replicability": None}, "'tail_replicability'"),
        ({"min_replicability": 0.8, "max_quiet_share": 0.1}, None),
    ],
)
def test_a_comparison_says_when_the_new_version_had_an_easier_audit(june, policy, eased):
    reasons = sa.compare([june, month(slice(0, 400), baseline=june, policy=policy)]).reasons
    said = [reason.partition("threshold: ")[2] for reason in reasons if "easier audit" in reason]
    assert said == ([f"{eased}."] if eased else [])


def test_data_without_a_fault_makes_no_easier_audit(june):
    found = {"dependence": pd.DataFrame({"stretches": [5]})}
    doubted = replace(june, tables=june.tables | found)
    doubted = replace(doubted, verdict=doubted.judge(None))
    assert "stretches" in set(doubted.verdict.checks["check"])
    assert not any("easier audit" in reason for reason in sa.compare([doubted, june]).reasons)


def test_a_new_by_vector_is_on_the_rows_of_the_new_window(june):
    sex = pd.Series(np.where(np.arange(900) % 2, "f", "m"), X.index)[50:450]
    july = month(slice(50, 450), baseline=june, by={"sex": sex.to_numpy()})
    assert july.cohort.by["sex"].dropna().to_dict() == sex[sex.index.isin(june.subjects)].to_dict()


def test_levels_that_become_floats_are_not_recoded():
    level = pd.Series(np.where(X["a"] > 0, 1, 2), X.index)
    june = month(slice(0, 400), X.assign(a=level.astype("category")))
    july = month(slice(0, 400), X.assign(a=level.astype(float).astype("category")), baseline=june)
    assert sa.compare([june, july]).change.status == "pass"


@pytest.mark.parametrize("names", [["bad", "good"], ["bad", "fair", "good"]])
def test_the_explained_class_carries_over_and_another_is_refused(names):
    labels = pd.qcut(y, len(names), labels=names).astype(str)
    june = quick_audit(LogisticRegression(), NUMBERS, labels, positive="bad")
    july = quick_audit(LogisticRegression(), NUMBERS, labels, baseline=june)
    np.testing.assert_array_equal(july.attributions["shap"], june.attributions["shap"])
    assert july.record.explained_class == "bad"
    other = quick_audit(LogisticRegression(), NUMBERS, labels, baseline=june, positive="good")
    with pytest.raises(sa.InputError, match="the same positive="):
        sa.compare([june, other])


def test_two_fitted_models_are_held_against_one_audit():
    audit = quick_audit(Ridge(), NUMBERS[:400], y[:400], **OPTIONS)
    old, new, bad = (
        Ridge().fit(table[rows], y[rows])
        for table, rows in [
            (NUMBERS, slice(400)),
            (NUMBERS, slice(400, 800)),
            (broken(NUMBERS), slice(400, 800)),
        ]
    )
    assert sa.compare([old, new], audit=audit).status == "pass"
    comparison = sa.compare({"june": old, "july": bad}, audit=audit)
    assert (comparison.status, comparison.features.index[0]) == ("fail", "a")
    centred = audit.local["inputs"] - audit.local["background"].mean()
    expected = (centred * old.coef_).corrwith(centred * bad.coef_, axis=1)
    np.testing.assert_allclose(comparison.changes["r"][expected.index], expected)
    fewer = sa.compare([old, Ridge().fit(NUMBERS.drop(columns="b"), y)], audit=audit)
    assert (fewer.status, fewer.features.index[0]) == ("fail", "b")
    with pytest.raises(sa.InputError, match="local folder"):
        sa.compare([old, new], audit=audit.shareable(include_subjects=True))
    with pytest.raises(sa.InputError, match="'model 2' cannot explain"):
        sa.compare([old, Ridge().fit(NUMBERS.assign(g=1), y)], audit=audit)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (np.where(y > 0, "bad", "good"), "bad"),
        (np.where(y > 0, 2, 10), 2),
        (np.where(y > 0, 2, 10), 10),
        (pd.qcut(y, 3, labels=["low", "mid", "high"]), "high"),
    ],
)
def test_fitted_models_give_the_reasons_for_the_class_that_was_audited(labels, positive):
    options = {"positive": positive, "reason_codes": sa.ReasonCodes(count=1)}
    audit = quick_audit(LogisticRegression(), NUMBERS, labels, **options, **OPTIONS)
    model = LogisticRegression().fit(NUMBERS, labels)
    listed = audit.reason_codes.set_index("subject")["code"]
    assert (
        sa.compare([model, model], audit=audit).changes["new_reasons"][listed.index] == listed
    ).mean() > 0.9


@pytest.mark.parametrize("planted", [False, True])
def test_a_change_in_the_middle_of_time_shows_in_its_period(planted):
    table = pd.concat([NUMBERS[:450], broken(NUMBERS[450:]) if planted else NUMBERS[450:]])
    days = pd.date_range("2020-01-01", periods=900)
    order = np.random.default_rng(0).permutation(900)
    result = quick_audit(Ridge(), table.take(order), y.take(order), time=days[order], cv=2)
    periods, said = result.table("periods"), [text for text in result.verdict.reasons if "drift" in text]
    assert periods["start"][4] == str(days[450].date()) and periods["rows"].sum() == 900
    assert [("period 4 of 6" in text, "'a'" in text) for text in said] == [(True, True)] * planted
    assert "drift over time" in report.render_report(result.shareable())
    assert "start" not in result.shareable(include_subjects=True).table("periods")


def test_audits_that_sum_different_features_are_not_compared(june):
    with pytest.raises(sa.InputError, match="same summed="):
        sa.compare([june, month(slice(0, 400), summed={"small": ["e", "f"]})])


@pytest.mark.parametrize("column", [2 * X["a"], X["a"] + 1])
def test_a_feature_that_is_spoilt_in_the_training_rows_alone_fails_and_is_named(june, column, tmp_path):
    july = month(slice(400, 800), X.assign(a=column), baseline=june.save(tmp_path / "june"))
    comparison = sa.compare([tmp_path / "june", july.save(tmp_path / "july")])
    assert (comparison.change.status, comparison.history["feature"][0]) == ("fail", "a")
    assert "'a'" in comparison.reasons[0]


def test_a_new_population_that_follows_the_same_rule_passes(june):
    older = X.assign(a=X["a"] + 1)
    july = quick_audit("linear", older[400:800], y[400:800] + 3, baseline=june, **OPTIONS)
    assert sa.compare([june, july]).change.status == "pass"


def test_a_base_value_that_moves_without_a_feature_to_blame_is_no_pass(june):
    july = quick_audit("linear", X[400:800], y[400:800] + 3, baseline=june, **OPTIONS)
    change = sa.compare([june, july]).change
    spread = np.sqrt(np.square(july.evidence["shap"].whole.sum(axis=-1)).mean())
    assert (change.status, change.named) == ("inconclusive", [])
    assert change.base_shift == pytest.approx(3 / spread, rel=0.1)
    assert sa.compare([june, july], allow_change=True).change.status == "pass"


def test_other_patients_of_one_population_do_not_move_the_base_value():
    def audit_of(seed, **options):
        rng, patient = np.random.default_rng(seed), np.arange(320) // 20
        table = pd.DataFrame(rng.normal(size=(16, 4))[patient] + 0.3 * rng.normal(size=(320, 4)))
        table = (
            table.add_prefix("x").assign(patient=patient + 100 * seed).rename(index=lambda i: f"{seed}-{i}")
        )
        target = table["x0"] + 2 * rng.normal(size=16)[patient]
        return quick_audit(Ridge(), table, target, groups="patient", **OPTIONS | options)

    first = audit_of(0, cv=2)
    changes = [sa.compare([first, audit_of(seed, baseline=first)]).change for seed in range(1, 7)]
    assert not any(change.base_shift or change.named for change in changes)


@pytest.mark.parametrize("output", ["margin", "probability"])
def test_the_base_values_error_is_its_spread_over_fresh_samples_of_a_rare_event(output):
    rng, background = np.random.default_rng(0), NUMBERS[:50]

    def sample():
        table = pd.DataFrame(rng.normal(size=(1_500, 6)), columns=NUMBERS.columns)
        return table, rng.random(1_500) < 1 / (1 + np.exp(3 - 0.4 * table["a"]))

    def base_value(model):
        scores = model.decision_function(background)
        return np.mean(scores if output == "margin" else 1 / (1 + np.exp(-scores)))

    options = {"subjects": NUMBERS[50:70], "background": background, "output": output, "refits": 10}
    audit = quick_audit(LogisticRegression(), *sample(), **options)
    spread = np.std([base_value(LogisticRegression().fit(*sample())) for _ in range(60)])
    assert audit.tables["base_errors"]["error"].item() == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize("start", [pd.Timestamp("2020", tz="UTC"), pd.Timedelta(0)])
def test_a_date_that_moves_a_little_is_not_recoded(start):
    def audit_of(days, **options):
        return month(slice(0, 400), X.assign(a=start + pd.to_timedelta(300 * X["a"] + days, "D")), **options)

    june = audit_of(0)
    recoded = [sa.compare([june, audit_of(days, baseline=june)]).change.recoded for days in (30, 365)]
    assert recoded == [[], ["a"]]


def test_the_means_of_the_table_stay_local(june, tmp_path):
    assert (june.save(tmp_path / "local") / "local" / "means.parquet").exists()
    for with_subjects in False, True:
        folder = june.save(tmp_path / str(with_subjects), shareable=True, include_subjects=with_subjects)
        assert not list(folder.rglob("means*")) and not june.shareable(include_subjects=with_subjects).local


def test_the_changes_list_only_the_reasons_that_people_are_shown():
    labels = y + 3 * RNG.normal(size=900) > 0
    codes = sa.ReasonCodes(count=3, cutoff=0.4, direction="down", min_confidence=0.8)
    options = {"reason_codes": codes, "positive": False, "subjects": NUMBERS[800:], "refits": 16}
    audit = quick_audit(LogisticRegression(), NUMBERS[:400], labels[:400], **options)
    listed = (
        audit.reason_codes.groupby("subject")["code"].agg("; ".join).reindex(audit.subjects, fill_value="")
    )
    assert listed.str.count(";").nunique() == 3
    model = LogisticRegression().fit(NUMBERS[:400], labels[:400])
    for comparison in sa.compare([audit, audit]), sa.compare([model, model], audit=audit):
        assert comparison.changes["new_reasons"][listed.index].tolist() == listed.tolist()
    other = LogisticRegression().fit(NUMBERS, y > 3)
    reasons = sa.compare([model, other], audit=audit).changes["new_reasons"]
    beyond = other.predict_proba(NUMBERS.loc[reasons.index])[:, 0] <= 0.4
    assert (reasons[beyond] != "").any() and (~beyond).any() and (reasons[~beyond] == "").all()


def test_comparison_of_fitted_models_applies_min_count():
    noisy_target = y + 20 * np.random.default_rng(0).normal(size=len(y))
    rule = sa.ReasonCodes(count=3, direction="either", min_confidence=0.99, min_count=1)
    audit = quick_audit(Ridge(), NUMBERS, noisy_target, reason_codes=rule, subjects=40)
    assert (audit.reason_codes["confidence"] < 0.99).any()
    model = Ridge().fit(NUMBERS, noisy_target)
    assert (sa.compare([model, model], audit=audit).changes["new_reasons"] != "").all()


def test_fitted_models_are_explained_as_the_audit_was():
    def doubled(model, rows, background, seed):
        return 2 * (rows - background.mean()).to_numpy() * model.coef_

    model = Ridge().fit(NUMBERS, y)
    audit = quick_audit(Ridge(), NUMBERS, y, explainers={"own": doubled})
    with pytest.raises(sa.InputError, match=r"doubled.*explainer="):
        sa.compare([model, model], audit=audit)
    found = sa.compare([model, model], audit=audit, explainer=doubled).features["new_importance"]
    exact = np.abs(doubled(model, audit.local["inputs"], audit.local["background"], 0)).mean(axis=0)
    np.testing.assert_allclose(found[NUMBERS.columns], exact)
    renamed = quick_audit(Ridge(), NUMBERS, y, explainers={"mine": "lime"}, sample_factor=0.1)
    assert sa.compare([model, model], audit=renamed).explainer == "mine"

"""Each way to work out a person's values succeeds on the local form, and fails on what is shared."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import stability_audit as sa
from stability_audit.data.dataset import digest
from stability_audit.privacy import Means
from stability_audit.resampling import folds
from stability_audit.result.tables import TABLES
from tests import recovery
from tests.report.audits import given, noisy
from tests.samples import assert_same_audit, diagnoses, joined_visits, linear_table, quick_audit

BOTH_FORMS = pytest.mark.parametrize("include_subjects", [True, False])


@pytest.fixture
def sent(tmp_path):
    """The audit as its reader gets it."""

    def send(result, include_subjects=False):
        folder = tmp_path / f"with-subjects-{include_subjects}"
        return sa.load(result.save(folder, shareable=True, include_subjects=include_subjects, overwrite=True))

    return send


def right_by_the_model(result, y):
    return ((recovery.predictions(result) > 0) == y).sum()


def test_the_accuracy_at_a_site_gives_no_diagnosis(sent):
    result, y = diagnoses(60, sites=np.arange(60) % 4)
    assert (recovery.labels_from_site_accuracy(result) == y).all()
    assert (
        (recovery.labels_from_site_accuracy(sent(result, True)) == y).sum()
        == right_by_the_model(result, y)
        < 55
    )


def test_nor_does_the_accuracy_of_a_small_audit(sent):
    result, y = diagnoses(100, cv=[(np.arange(18, 100), np.arange(18))])
    y = y[:18]
    assert (recovery.labels_from_accuracy(result) == y).all()
    assert (
        (recovery.labels_from_accuracy(sent(result, True)) == y).sum() <= right_by_the_model(result, y) < 17
    )


def test_nor_does_the_fold_that_a_subject_is_in(sent, monkeypatch):
    result, y = diagnoses(200)
    assert (recovery.labels_from_folds(sent(result, True)) == y).sum() <= right_by_the_model(result, y) < 175
    monkeypatch.setattr(folds, "_key", lambda pool: 0)
    assert (recovery.labels_from_folds(diagnoses(200)[0]) == y).sum() > 185


def test_nor_does_the_mean_in_a_cluster(sent):
    X, _ = linear_table(100)
    y = (X["a"] > 0).astype(int)
    result = quick_audit(LogisticRegression(), X.assign(a=4.0 * y), y, subjects=None)
    assert (recovery.labels_from_clusters(result) == y).all()
    assert np.isnan(recovery.labels_from_clusters(sent(result, True))).all()


def test_correlations_cannot_be_solved_for_the_targets(sent):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 60)), rng.normal(size=40)
    result = quick_audit(Ridge(), X, y, subjects=None)
    assert np.corrcoef(recovery.targets_from_associations(result), y)[0, 1] > 0.999
    assert recovery.targets_from_associations(sent(result, True)) is None
    assert len(sent(result).associations) == 40 // 5


def test_the_permutations_are_no_equations_in_the_targets(sent):
    X, y = linear_table()
    result, other = (quick_audit(Ridge(), X, target) for target in (y, y + 0.01 * (np.arange(120) == 0)))
    assert not np.isclose(result.table("accuracy_null"), other.table("accuracy_null"), 0, 1e-9).all()
    for name in ("accuracy", "accuracy_null"):
        pd.testing.assert_frame_equal(sent(result, True).table(name), sent(other, True).table(name))
    exact, bell = result.table("accuracy_null"), sent(result).table("accuracy_null")
    assert ((bell.mean() - exact.mean()).abs() < exact.std() / 3).all()
    np.testing.assert_allclose(bell.std(), exact.std(), rtol=0.3)


def test_a_model_that_trained_on_the_subjects_does_not_tell_their_targets(sent):
    X, y = linear_table()
    result = quick_audit(DecisionTreeRegressor(), X, y, fitted=DecisionTreeRegressor().fit(X, y), subjects=30)

    def best_match(audit):
        sums = [part[:, 0].sum(axis=1) for part in audit.evidence["shap"].parts.values()]
        return max(np.corrcoef(each, y[audit.subjects])[0, 1] for each in sums)

    assert best_match(result) > 0.9999
    assert best_match(shared := sent(result, True)) < 0.99
    assert shared.tables["subjects"]["shipped_agreement"].isna().all()
    assert shared.summary["shipped_agreement"].notna().all()


@BOTH_FORMS
def test_no_digest_confirms_a_guess_at_the_targets(sent, include_subjects, tmp_path):
    X, y = linear_table()
    result = quick_audit(Ridge(), X, y)
    guess = result.record.digests["y"]
    assert guess == digest(y)
    assert recovery.files_with(result.save(tmp_path / "local"), guess)
    assert not recovery.files_with(sent(result, include_subjects).folder, guess)


def test_the_mean_of_a_level_does_not_say_who_has_it(sent):
    members = np.sort(np.random.default_rng(0).permutation(20)[:10])
    result = given(
        {"shap": noisy(20, noise=0.6)}, by={"faith": np.where(np.isin(range(20), members), "x", "z")}
    )
    assert recovery.sets_that_fit(result, "faith", "x").tolist() == [members.tolist()]
    fitting = recovery.sets_that_fit(shared := sent(result, True), "faith", "x")
    share = np.bincount(fitting.ravel()) / len(fitting)
    assert len(fitting) > 1000 and share.min() > 0.05 and share.max() < 0.95
    assert shared.by("faith")["replicability_median"].isna().all()


@pytest.mark.parametrize("column", ["site", "faith"])
def test_the_whole_less_its_large_parts_is_not_one_person(sent, column):
    labels = ["alone", *["north"] * 14, *["south"] * 15]
    result = given(noisy(30, noise=1), **{"sites": labels} if column == "site" else {"by": {column: labels}})
    own = result.intra_consistency.iloc[0, 0]
    assert recovery.rest_by_subtraction(result, column) == (1, pytest.approx(own))
    assert recovery.rest_by_subtraction(sent(result), column)[0] == 15
    assert sent(result).by(column)["replicability_median"].notna().sum() == 2


def test_nor_is_a_level_less_a_site(sent):
    result = given(noisy(40, noise=1), sites=np.arange(40) < 20, by={"town": np.arange(40) < 21})

    def difference(audit):
        site, town = (audit.by(name).loc[("a", "True"), "intra_consistency"] for name in ("site", "town"))
        return 21 * town - 20 * site

    assert difference(result) == pytest.approx(result.intra_consistency.iloc[20, 0])
    assert np.isnan(difference(sent(result))) and np.isnan(difference(sent(sent(result, True))))


@pytest.mark.parametrize("seed", range(5))
def test_no_combination_of_admitted_means_comes_near_one_person(seed):
    rng, means, known = np.random.default_rng(seed), Means(np.zeros(60, int), np.arange(60)), [np.ones(60)]
    for _ in range(200):
        near = known[rng.integers(len(known))] != (rng.random(60) < rng.choice([0.03, 0.1, 0.5]))
        if means.admit(np.flatnonzero(near)):
            known.append(near * 1.0)
    sets = np.array(known)
    assert len(sets) > 5
    assert np.diag(np.linalg.pinv(sets) @ sets).max() <= 0.5 + 1e-9
    assert all(np.sum(a != b) not in range(1, 10) for a, b in combinations(sets, 2))


def test_the_jackknife_gives_nobodys_figure_and_the_same_unpaired_test(sent):
    result, other = given(noisy(noise=1)), given(noisy(noise=1.2, seed=1), subjects=range(100, 130))
    own, shared = result.intra_consistency["a"].to_numpy(), sent(result)
    np.testing.assert_allclose(recovery.figures_from_jackknife(result), own)
    assert not np.isclose(recovery.figures_from_jackknife(shared)[:, None], own, 0, 1e-6).any()
    pd.testing.assert_frame_equal(*(sa.compare({"a": a, "b": other}).differences for a in (result, shared)))
    assert not sa.compare([shared, shared]).differences["paired"].any()


@pytest.fixture(scope="module")
def marked():
    """Few people have anything called "rare". Each is a group of six rows, so that rows are never few."""
    X, y = linear_table(360)
    person = np.arange(360) // 6
    few, names = person < 4, np.array([f"rare-id-{i}" for i in range(360)])
    X = X.assign(ward=np.where(person % 15 == 0, "rare-ward", np.where(person % 2, "east", "west"))).set_axis(
        names
    )
    wards = [["east", "rare-ward", "west"]]
    encoder = make_column_transformer((OneHotEncoder(categories=wards), ["ward"]), remainder="passthrough")
    result = quick_audit(
        make_pipeline(encoder, Ridge()),
        X,
        y.to_numpy() + 9 * (X["ward"] == "rare-ward").to_numpy(),
        groups=[f"rare-person-{i}" for i in person],
        sites=np.where(few, "rare-site", np.where(person < 30, "north", "south")),
        by={"faith": np.where(person % 20 == 1, "rare-faith", np.where(person % 2, "x", "z"))},
        subjects=None,
        effects="all",
        explainers=("shap", "lime"),
    )
    result.record.notes.append("Column 'ward' holds 'rare-ward', which isn't known.")
    return result


def test_the_shareable_form_names_nobody_and_has_no_figure_of_one_subject(marked, sent, tmp_path):
    figures = marked.tables["subjects"][["intra_consistency", "replicability", "size"]].to_numpy().ravel()
    local = marked.save(tmp_path / "local")
    for kind in ("id", "person", "site", "faith", "ward"):
        assert recovery.files_with(local, f"rare-{kind}")
    assert "subjects.parquet" in recovery.files_with(local, "^$", figures)
    shared = sent(marked)
    shared.to_csv(shared.folder / "csv")
    assert recovery.files_with(shared.folder, "rare-", figures, 1e-11) == set()
    assert not list(shared.folder.rglob("*.npy"))
    assert shared.record.notes[-1] == "Column 'ward' holds (withheld), which isn't known."
    assert {"north", "south"} < set(shared.by().index.unique("level"))


def test_with_subjects_no_rare_level_is_named(marked, sent):
    shared = sent(marked, True)
    assert recovery.files_with(shared.folder, "rare-(faith|ward)") == set()
    np.testing.assert_array_equal(shared.attributions["lime"], marked.attributions["lime"])
    assert "explorer-data" in (shared.folder / "report.html").read_text(encoding="utf-8")
    assert recovery.files_with(sent(shared).folder, "rare-") == set()


def test_the_shareable_page_draws_no_mark_for_a_subject(marked, sent, tmp_path):
    pages = (marked.save(tmp_path / "local"), sent(marked).folder)
    local, shared = ((folder / "report.html").read_text(encoding="utf-8") for folder in pages)
    for part in (
        "explorer-data",
        "Intra-consistency of each subject",
        "Inter-similarity",
        "A dot is a subject",
    ):
        assert part in local and part not in shared
    assert "nothing about any one person" in shared


def test_a_small_cluster_is_not_described(sent):
    centres = 5 * np.random.default_rng(0).normal(size=(3, 1, 8))
    dose = np.random.default_rng(1).normal(50, 10, 88)
    result = given(centres[np.repeat([0, 1, 2], [50, 30, 8])] + noisy(88) / 3, by={"dose": dose})

    def rest(audit):
        means = audit.clusters().best.covariates.xs("dose", level="covariate").reindex(range(2))
        return (88 * means["overall"].iloc[0] - means["mean"] @ [50, 30]) / 8

    assert rest(result) == pytest.approx(dose[80:].mean())
    best = (shared := sent(result)).clusters().best
    assert np.isnan(rest(shared)) and best.features["overall"].isna().all()
    assert (shared.clusters().k, list(best.features.index.unique("cluster"))) == (3, [0, 1])


def test_a_trait_that_few_have_is_not_correlated_with_anything(sent):
    values = noisy(60)
    result = given(
        values, by={"flag": np.arange(60) == 7, "ill": 1.0 * (np.arange(60) == 7), "age": range(60)}
    )
    means = values.mean(axis=1)
    own = result.associations.loc[("a", "ill"), "r"] * np.sqrt(59) * means.std(axis=0) + means.mean(axis=0)
    np.testing.assert_allclose(own, means[7])
    assert list(sent(result).associations.index.unique("covariate")) == ["age"]


@BOTH_FORMS
def test_a_shared_audit_is_judged_as_the_local_one(marked, sent, include_subjects):
    shared = sent(marked, include_subjects)
    assert shared.verdict.statuses == marked.verdict.statuses
    assert shared.verdict.checks["status"].tolist() == marked.verdict.checks["status"].tolist()
    for policy in ({}, {"min_skill": 0.5}, {"min_site_replicability": 0.9}, {"min_replicability": 0.99}):
        assert shared.judge(policy).statuses == marked.judge(policy).statuses, policy
    assert_same_audit(shared.shareable(include_subjects=include_subjects), shared)


@pytest.mark.parametrize("key", ["min_replicability", "min_site_replicability", "min_tail_replicability"])
def test_rounding_moves_no_check_across_a_threshold_of_two_decimals(key):
    result = given(noisy(90, 12, noise=0.8), sites=np.arange(90) % 3)
    shared, seen = result.shareable(), set()
    for threshold in np.arange(1, 100, 2) / 100:
        ours, theirs = (audit.judge({key: threshold}).checks for audit in (result, shared))
        assert ours["status"].tolist() == theirs["status"].tolist()
        seen |= set(ours.loc[ours["check"] == key.removeprefix("min_"), "status"])
    assert seen == {"pass", "inconclusive", "fail"}


@pytest.mark.parametrize("cutoff", [0.8, 0.97])
def test_figures_on_reasons_need_enough_people_beyond_the_cutoff(sent, cutoff):
    sites, codes = np.arange(120) % 4, sa.ReasonCodes(count=2, cutoff=cutoff)
    # A baseline's subjects lie on both sides of the cutoff.
    result, _ = diagnoses(120, sites=sites, reason_codes=codes, baseline=diagnoses(120, sites=sites)[0])
    owed, shared = result.tables["subjects"].dropna(subset="reason_survival"), sent(result)
    few = owed["site"].value_counts().loc[lambda counts: counts < 10].index
    assert len(few) and (len(owed) < 10) == (cutoff > 0.9)
    assert result.by().loc["shap"].loc[few, "reason_survival"].notna().all()
    assert shared.by().loc["shap"].loc[few, "reason_survival"].isna().all()
    assert (
        shared.summary["reason_survival"].isna().all()
        == shared.table("reason_lists").empty
        == (len(owed) < 10)
    )
    assert shared.verdict.status == result.verdict.status
    assert "reason_survival" in set(shared.judge({}).checks["check"])


def test_a_check_whose_figure_is_left_out_keeps_its_status_in_every_sentence(sent):
    X, y = linear_table(400)
    ward = pd.DataFrame({"ward": np.where(np.arange(400) % 8, "large", "small")}, X.index)
    options = {"reason_codes": sa.ReasonCodes(count=1, cutoff=1), "refits": 12, "by": ward}
    first = quick_audit(Ridge(), X, y, subjects=120)
    result = quick_audit(Ridge(), X, y, baseline=first, **options)
    shared = sent(result).verdict
    left_out = shared.checks[shared.checks["value"].isna()]
    assert "pass" in set(left_out["status"]) and result.verdict.checks["value"].notna().all()
    assert left_out["reason"].str.contains("leaves out the figure").all()
    assert (shared.reasons[0], shared.advice) == (result.verdict.reasons[0], result.verdict.advice)


def test_a_small_site_that_failed_is_not_named_and_never_becomes_a_pass(sent):
    values, policy = noisy(120, 20, noise=0.1), {"min_site_size": 5, "min_skill": None}
    values[:8] = np.random.default_rng(1).normal(size=(8, 20, 8))
    policy |= {"min_faithfulness_gain": None, "max_shuffled_similarity": None, "min_tail_replicability": None}
    result = given(
        values, sites=["rare-site"] * 8 + ["large"] * 112, policy=policy | {"min_site_replicability": 0.8}
    )
    shared = sent(result)
    assert (result.verdict.status, shared.verdict.status) == ("fail", "fail")
    assert recovery.files_with(shared.folder, "rare-") == set()
    assert (
        "(too small to show)" in " ".join(shared.verdict.reasons) and "failure" in shared.verdict.to_junit()
    )
    assert shared.judge(shared.policy).status == "inconclusive"
    assert shared.judge(policy | {"min_site_size": 10}).status == "pass"


@pytest.mark.parametrize(
    "ask",
    [
        *(
            lambda audit, name=name: getattr(audit, name)
            for name in ("subjects", "attributions", "replicability")
        ),
        *(
            lambda audit, name=name: getattr(audit, name)()
            for name in ("least_stable", "inter_similarity", "to_shap")
        ),
        *(
            lambda audit, name=name: getattr(audit.plot, name)()
            for name in ("consistency", "similarity", "beeswarm", "waterfall", "dependence")
        ),
        lambda audit: audit.table("subjects"),
        lambda audit: audit.clusters().labels,
        lambda audit: audit.clusters().medoids,
        lambda audit: audit.clusters().best.medoids,
        lambda audit: quick_audit(Ridge(), *linear_table(), baseline=audit),
    ],
)
def test_what_needs_subjects_says_why_it_cannot_answer(ask):
    with pytest.raises(sa.InputError, match=r"shareable form.*include_subjects=True"):
        ask(given(noisy()).shareable())


def test_too_few_people_have_no_shareable_form():
    result = given(noisy(27), groups=np.arange(27) // 3)
    with pytest.raises(sa.InputError, match="at least 10 people, and this audit's subjects are 9"):
        result.shareable()
    assert len(result.shareable(include_subjects=True).subjects) == 27
    with pytest.raises(sa.InputError, match="True or False"):
        result.shareable(include_subjects="false")


@BOTH_FORMS
def test_a_table_stays_local_until_it_is_declared(marked, include_subjects):
    marked.cluster_all()
    assert {*marked.tables, *marked.effect_tables, *marked.cluster_tables["lime"]} <= TABLES.keys()
    raw = {"raw": marked.local["inputs"]}
    shared = replace(marked, tables=marked.tables | raw, effect_tables=raw).shareable(
        include_subjects=include_subjects
    )
    assert "raw" not in shared.tables and not shared.effect_tables


@pytest.mark.parametrize("name", ["format-1", "format-1-shareable"])
@BOTH_FORMS
def test_an_audit_in_format_1_is_shared_by_todays_rules(name, sent, include_subjects):
    old = sa.load(Path(__file__).with_name(name))
    assert old.attributions["shap"].shape == (12, 4, 5)
    assert {"ale", "accuracy_by_site"} <= {*old.effect_tables, *old.tables} and "y" in old.record.digests
    shared = sent(old, include_subjects)
    assert shared.verdict.status == old.verdict.status
    assert "ale" not in shared.effect_tables and "y" not in shared.record.digests
    assert shared.by("smoker")["intra_consistency"].isna().all()


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_pooling_small_levels_raises_no_warning():
    X, y = linear_table()
    ward = pd.DataFrame({"ward": np.arange(len(X)) % 9}, X.index)
    shared = quick_audit(Ridge(), X, y, by=ward).shareable()
    assert "(too small to show)" in shared.by("ward").index.get_level_values("level")


def test_groups_that_copies_have_joined_are_named_only_beside_the_subjects(sent):
    with pytest.warns(sa.AuditWarning, match="joins your 40 groups into 30"):
        result = quick_audit(Ridge(), *joined_visits(), groups="patient", subjects=None)

    def names_a_patient(audit):
        files = (path for path in audit.folder.rglob("*") if path.is_file())
        texts = (
            pd.read_parquet(f).to_csv() if f.suffix == ".parquet" else str(f.read_bytes()) for f in files
        )
        return any("Mrs " in text for text in texts)

    assert names_a_patient(sent(result, include_subjects=True))
    assert not names_a_patient(sent(result))

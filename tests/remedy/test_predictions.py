"""The calibration and the decisions of candidates, against independent computations."""

from itertools import combinations

import mlflow
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.metrics import mean_poisson_deviance, r2_score
from sklearn.tree import DecisionTreeClassifier

import stability_audit as sa
from stability_audit.data.observations import Observations
from stability_audit.data.task import Ranking, Rate, Regression
from stability_audit.remedy.calibration import compare_calibration
from stability_audit.remedy.decisions import DecisionRule
from stability_audit.stats.evidence import HeldOut
from tests.samples import QUICK

CUTOFF = 0.2
OPTIONS = QUICK | {"refits": 8, "subjects": 40}
MODEL = LGBMClassifier(n_estimators=30, learning_rate=0.1, num_leaves=8, verbose=-1, n_jobs=1)
CANDIDATES = {"logistic": LogisticRegression(), "undertrained": clone(MODEL).set_params(learning_rate=0.02)}


def draw_loans(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("abcdef"))
    return X, rng.random(row_count) < expit(X["a"] + 0.7 * X["b"] + 0.4 * X["c"] - 2.4)


def flag_fresh_rows(model, seed):
    fitted = clone(model).fit(*draw_loans(3000, seed))
    return fitted.predict_proba(draw_loans(20_000, seed=99)[0])[:, 1] >= CUTOFF


def compute_change(first, second):
    return 1 - (first & second).sum() / (first | second).sum()


def create_held_out(task, target, response):
    observed = Observations(task, target)
    return HeldOut(observed, response, np.full(len(target), target.mean()), np.zeros(len(target), int))


@pytest.fixture(scope="module")
def loan_search():
    reason_codes = sa.ReasonCodes(count=1, cutoff=CUTOFF)
    policy = {"min_replicability": 0.96, "min_reason_survival": False}
    X, y = draw_loans(3000, seed=0)
    return sa.remedies(
        MODEL, X, y, candidates=CANDIDATES, reason_codes=reason_codes, policy=policy, **OPTIONS
    )


@pytest.mark.parametrize("name", CANDIDATES)
def test_decision_change_matches_full_size_models_on_fresh_rows(loan_search, name):
    original, candidate = flag_fresh_rows(MODEL, 0), flag_fresh_rows(CANDIDATES[name], 0)
    row = loan_search.table.loc[name]
    # About 500 held-out rows are flagged, so the tolerance is three to four standard errors.
    assert row["decision_change"] == pytest.approx(compute_change(original, candidate), abs=0.08)
    assert row["flagged_share"] == pytest.approx(candidate.mean(), abs=0.02)


def test_retraining_change_matches_fresh_samples(loan_search):
    flags = [flag_fresh_rows(MODEL, seed) for seed in range(1, 6)]
    expected = np.mean([compute_change(*pair) for pair in combinations(flags, 2)])
    assert loan_search.table["retraining_decision_change"].unique() == pytest.approx([expected], abs=0.06)
    assert loan_search.table.loc["original", "decision_change"] == 0


def test_miscalibrated_candidate_is_rejected_despite_its_skill(loan_search):
    row = loan_search.table.loc["undertrained"]
    assert row["skill_change_high"] > 0
    assert row["outcome"] == "miscalibrated"
    assert loan_search.best == "logistic"


def test_decision_change_is_in_every_output(loan_search, tmp_path):
    row = loan_search.table.loc[loan_search.best]
    (sentence,) = (text for text in loan_search.sentences if "decided differently" in text)
    assert f"{row['decision_change']:.0%} are" in sentence
    assert f"about {row['retraining_decision_change']:.0%}" in sentence
    assert "decision_change" in repr(loan_search)
    assert f"<td>{loan_search.table.loc['undertrained', 'decision_change']:.0%}</td>" in loan_search.to_html()

    uri = f"sqlite:///{tmp_path}/store.db"
    run = mlflow.MlflowClient(uri).get_run(loan_search.log(sa.Tracking(uri=uri)))
    for name in "decision_change", "retraining_decision_change", "miscalibration":
        assert run.data.metrics[name] == pytest.approx(row[name], abs=0.005)


def test_calibrated_candidate_that_flags_other_rows_is_rejected():
    """Two independent features carry equal signal, and each model reads a different one."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 4)), columns=list("abcd"))
    y = X["a"] + 1.2 * X["b"] + rng.normal(size=1000)

    def create_trainer(columns):
        def train(X, y):
            model = Ridge().fit(X[columns], y)
            return lambda rows: model.predict(rows[columns])

        return train

    search = sa.remedies(
        create_trainer(["a", "c", "d"]),
        X,
        y,
        candidates={"other": create_trainer(["b", "c", "d"])},
        reason_codes=sa.ReasonCodes(count=1, cutoff=1),
        policy={"min_skill": 0.35},
        budget=3,
        **OPTIONS,
    )
    assert search.table.loc["other", "skill_change"] > 0
    assert (search.table.loc["other", "outcome"], search.best) == ("changes too many decisions", "original")
    assert any(
        text.startswith("Ruled out for moving decisions") and "'other'" in text for text in search.sentences
    )


def test_predicted_class_is_the_decision_without_a_cutoff(tmp_path):
    def draw_sample(row_count, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(row_count, 4))
        return X, (X[:, :3] + rng.gumbel(size=(row_count, 3))).argmax(axis=1)

    X, y = draw_sample(1500, seed=0)
    model, candidate = clone(MODEL).set_params(n_estimators=10), LogisticRegression()
    options = OPTIONS | {"policy": {"min_replicability": 0.95}, "out": tmp_path}
    search = sa.remedies(model, X, y, candidates={"logistic": candidate}, budget=5, **options)
    fresh_rows = draw_sample(10_000, seed=1)[0]
    expected = np.mean(model.fit(X, y).predict(fresh_rows) != candidate.fit(X, y).predict(fresh_rows))
    assert search.table.loc["logistic", "decision_change"] == pytest.approx(expected, abs=0.03)
    assert search.table["flagged_share"].isna().all()

    resumed = sa.remedies(model, X, y, candidates={"logistic": candidate}, budget=5, resume=True, **options)
    pd.testing.assert_frame_equal(resumed.table.drop(columns="seconds"), search.table.drop(columns="seconds"))


@pytest.mark.parametrize(("slope", "offset", "is_excessive"), [(1, 0, False), (0.5, 0, True), (1, 0.5, True)])
def test_regression_miscalibration_matches_least_squares(slope, offset, is_excessive):
    signal, noise = np.random.default_rng(0).normal(size=(2, 2000))
    target, response = signal + noise, slope * signal + offset
    comparison = compare_calibration(
        *(create_held_out(Regression(), target, each) for each in (response, signal))
    )
    expected = LinearRegression().fit(response[:, None], target).score(response[:, None], target)
    assert comparison.miscalibration == pytest.approx(expected - r2_score(target, response), abs=2e-4)
    assert comparison.is_excessive == is_excessive


def test_rate_miscalibration_matches_poisson_regression():
    rng = np.random.default_rng(0)
    margins = rng.normal(size=(2000, 1))
    target, response = rng.poisson(np.exp(margins[:, 0])).astype(float), np.exp(0.6 * margins[:, 0])
    held_out = create_held_out(Rate(1), target, response)
    raw, recalibrated, constant = (
        mean_poisson_deviance(target, each)
        for each in (
            response,
            PoissonRegressor(alpha=0).fit(margins, target).predict(margins),
            held_out.constant,
        )
    )
    comparison = compare_calibration(held_out, held_out)
    assert comparison.miscalibration == pytest.approx((raw - recalibrated) / constant, abs=2e-4)
    assert not comparison.is_excessive  # The original is equally miscalibrated.


@pytest.mark.parametrize(("slope", "is_excessive"), [(0.5, True), (1, False), (2, False)])
def test_overconfident_original_does_not_offset_a_shrunken_candidate(slope, is_excessive):
    signal, noise = np.random.default_rng(0).normal(size=(2, 2000))
    candidate, original = (
        create_held_out(Regression(), signal + noise, each * signal) for each in (slope, 3)
    )
    assert compare_calibration(candidate, original).is_excessive == is_excessive


def test_shrunken_classifier_does_not_replace_an_overfitted_tree():
    candidates = {"shrunken": SGDClassifier("log_loss", alpha=1)}
    X, y = draw_loans(1000, seed=0)
    search = sa.remedies(DecisionTreeClassifier(), X, y, candidates=candidates, budget=3, **OPTIONS)
    assert search.table.loc["shrunken", "miscalibration"] < search.table.loc["original", "miscalibration"]
    assert search.table.loc["shrunken", "outcome"] == "miscalibrated"


def test_classifier_without_probabilities_has_no_calibration():
    options = OPTIONS | {"policy": {"min_replicability": 0.99}}
    search = sa.remedies(RidgeClassifier(), *draw_loans(1000, seed=0), budget=3, **options)
    assert (search.table["fits"] > 0).sum() > 1
    assert search.table["miscalibration"].isna().all()


def test_ranking_has_no_calibration():
    held_out = create_held_out(Ranking(), np.arange(20.0), np.arange(20.0))
    assert np.isnan(compare_calibration(held_out, held_out).miscalibration)


@pytest.mark.parametrize(
    ("start", "stop", "is_excessive"), [(0, 50, True), (0, 400, True), (150, 350, False)]
)
def test_shift_in_flagged_count_is_excessive_however_noisy_retraining_is(start, stop, is_excessive):
    rule = DecisionRule(Regression(), sa.ReasonCodes(cutoff=0))
    original, candidate = np.zeros((2, 1000), dtype=int)
    original[:200] = candidate[start:stop] = 1
    assert (
        rule.compare_decisions(candidate, original, None, retraining_change=0.8).is_excessive == is_excessive
    )


def test_decision_figures_are_withheld_for_few_people():
    rule = DecisionRule(Regression(), sa.ReasonCodes(cutoff=0, direction="down"))
    candidate, original = (rule.compute_decisions(np.arange(100.0) - offset) for offset in (19, 39))
    by_row = rule.compare_decisions(candidate, original, None, retraining_change=0.1)
    assert (by_row.decision_change, by_row.flagged_share, by_row.is_excessive) == (0.5, 0.2, True)
    by_person = rule.compare_decisions(candidate, original, np.arange(100) // 10, retraining_change=0.1)
    assert np.isnan([by_person.decision_change, by_person.flagged_share]).all()

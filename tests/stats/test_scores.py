"""Models are judged by what they are for: scores by their order, and probabilities apart from their level."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xgboost
from lightgbm import LGBMRanker, LGBMRegressor
from scipy import special
from sklearn import metrics
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stability_audit as sa
from stability_audit.cli.summary import show_result
from stability_audit.data.observations import Observations
from stability_audit.data.task import Classification, Ranking, Survival
from stability_audit.report import render_first_screen
from stability_audit.stats import accuracy
from stability_audit.stats.accuracy import accuracy_tables
from stability_audit.stats.evidence import HeldOut
from tests.optional import CatBoostRanker, CatBoostRegressor
from tests.samples import linear_table, quick_audit


def table(rows):
    return accuracy_tables(rows, 0)["accuracy"]


def scored(task, target, score, weights=None, folds=1, **more):
    rows = np.arange(len(target))
    return HeldOut(Observations(task, target * 1.0, weights), score, 0.0 * rows, rows % folds, **more)


def by_all_pairs(rows):
    task, target, score = rows.observed.task, rows.observed.target, rows.response
    ended = (target >= 0) | (task.name != "survival")
    value, right, pairs = np.abs(target) if task.name == "survival" else target, 0, 0
    blocks = rows.folds if rows.queries is None else rows.queries
    for i, j in np.ndindex(len(rows), len(rows)):
        if blocks[i] == blocks[j] and ended[i] and (value[i], 0) < (value[j], int(not ended[j])):
            weight = rows.observed.amounts[i] * rows.observed.amounts[j]
            pairs += weight
            right += weight * (1 + np.sign(score[j] - score[i]) * (1 if task.rising else -1)) / 2
    return right / pairs


@pytest.mark.parametrize("task", [Ranking(), Survival()])
@pytest.mark.parametrize("more", [{}, {"folds": 3}, {"queries": np.arange(90) // 9}])
def test_concordance_equals_a_count_of_all_pairs(task, more):
    rng = np.random.default_rng(0)
    target = rng.integers(1, 9, 90) * rng.choice([1, 1, -1], 90)
    rows = scored(task, target, np.round(rng.normal(np.abs(target), 3)), rng.uniform(0.2, 3, 90), **more)
    expected = by_all_pairs(rows)
    assert table(rows)["value"].to_dict() == pytest.approx(
        {"concordance": expected, "skill": 2 * expected - 1}
    )
    plain = scored(task, target, rows.response)
    assert plain.observed.loss(rows.response) == pytest.approx(1 - by_all_pairs(plain))


def test_of_two_values_it_is_the_auc_with_its_interval():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300)
    risk = special.expit(rng.normal(labels - 0.5))
    classes = Observations(Classification(pd.RangeIndex(2)), labels * 1.0)
    auc = table(HeldOut(classes, np.c_[1 - risk, risk], np.full((300, 2), 0.5), 0 * labels)).loc["auc"]
    found = table(scored(Ranking(), labels, risk)).loc["concordance"]
    assert found["value"] == pytest.approx(metrics.roc_auc_score(labels, risk))
    assert found[["low", "high"]].tolist() == pytest.approx(auc[["low", "high"]].tolist(), abs=2e-3)


@pytest.mark.parametrize("by_query", [False, True])
def test_its_interval_holds_the_truth_and_its_test_keeps_its_level(by_query, monkeypatch):
    monkeypatch.setattr(accuracy, "PERMUTATIONS", 99)
    rng, groups = np.random.default_rng(0), np.arange(240) // 6
    more = {"groups": groups, "queries": groups if by_query else None}

    def draw():
        return rng.normal(size=40)[groups] + rng.normal(size=240)

    covered, alarms = [], []
    for _ in range(100):
        score = draw()
        low, high = table(scored(Ranking(), score + draw(), score, **more)).loc[
            "concordance", ["low", "high"]
        ]
        covered.append(low < 0.75 < high)  # 1/2 + arcsin(r) / pi, with r the root of 1/2
        alarms.append(table(scored(Ranking(), draw(), score, **more)).loc["skill"])
    assert np.mean(covered) >= 0.88
    noise = pd.DataFrame(alarms)
    assert (noise["p_value"] <= 0.05).mean() <= 0.11
    assert (noise["low"] > 0).mean() <= 0.07


X, y = linear_table(400)
RNG = np.random.default_rng(3)
TIME = RNG.exponential(np.exp(-y / 2)) * RNG.choice([1, 1, 1, -1], 400)
QUERIES = RNG.permutation(np.arange(400) // 8)
GRADES = pd.qcut(y, 4, labels=False).to_numpy()
CAT = {"iterations": 30, "depth": 2, "learning_rate": 0.3}
COX = xgboost.XGBRegressor(objective="survival:cox", n_estimators=10, max_depth=2)


def skill_check(result):
    return result.verdict.checks.query("check == 'skill'")["status"].item()


def accelerated(X, y):
    bounds = {"label_lower_bound": y.abs(), "label_upper_bound": y.where(y > 0, np.inf)}
    return xgboost.train({"objective": "survival:aft", "max_depth": 2}, xgboost.DMatrix(X, **bounds), 10)


@pytest.mark.parametrize(
    ("model", "target", "options"),
    [
        (COX, TIME, {"effects": "auto"}),
        (CatBoostRegressor(loss_function="Cox", **CAT), TIME, {}),
        (lambda X, y: COX.fit(X, y), TIME, {"task": "survival"}),
        (accelerated, TIME, {"task": "survival"}),
        (make_pipeline(StandardScaler(), LGBMRanker(n_estimators=10)), GRADES, {"groups": QUERIES}),
        (LGBMRanker(early_stopping_round=3), GRADES, {"groups": QUERIES, "resampling": "bootstrap"}),
        (xgboost.XGBRanker(max_depth=2, early_stopping_rounds=3), GRADES, {"groups": QUERIES}),
        (CatBoostRanker(early_stopping_rounds=10, **CAT), GRADES, {"groups": QUERIES}),
        (Ridge(1e5), GRADES, {"task": "ranking"}),
    ],
)
def test_a_score_is_judged_by_its_order(model, target, options):
    result = quick_audit(model, X, target, refits=2, **options)
    assert (result.accuracy.index.tolist(), skill_check(result)) == (["concordance", "skill"], "pass")
    assert result.accuracy.loc["concordance", "value"] > 0.7
    assert result.accuracy.loc["concordance", "p_value"] < 0.001
    noise = quick_audit(model, X, np.random.default_rng(0).permutation(target), refits=2, **options)
    assert noise.accuracy.loc["concordance", "value"] == pytest.approx(0.5, abs=0.12)


def test_a_ranker_gets_no_credit_for_telling_queries_apart():
    table = X.assign(a=QUERIES % 4 * 1.0)
    grades = QUERIES % 4 + np.random.default_rng(0).integers(2, size=400)
    result = quick_audit(xgboost.XGBRanker(n_estimators=5), table, grades, groups=QUERIES, refits=2)
    assert result.accuracy.loc["concordance", "value"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("labels", [(0, 1), (1, -1), ("usual", "odd")])
def test_a_detector_is_judged_on_the_rarer_label(labels):
    odd = np.arange(400) % 10 == 0
    far, target = X.mul(np.where(odd, 4, 1), axis=0), np.where(odd, labels[1], labels[0])
    detector = IsolationForest(n_estimators=10)
    result = quick_audit(detector, far, target, refits=2, subjects=30, background=5)
    assert (result.record.task, skill_check(result)) == ("anomaly", "pass")
    assert result.accuracy.loc["concordance", "value"] > 0.9
    assert result.summary.loc["shap", "shuffled_similarity"] < 0.5
    importance = sa.effects.permutation_importance(detector.fit(far), far, target)
    assert (importance["difference"] > 0).all()


def test_a_regressor_with_a_rankers_objective_is_judged_by_its_order():
    model = xgboost.XGBRegressor(objective="rank:pairwise", n_estimators=10, max_depth=2)
    result = quick_audit(model, X, 10 * GRADES, refits=2)
    assert (result.record.task, skill_check(result)) == ("ranking", "pass")


def test_what_cannot_be_judged_says_what_to_pass():
    for model, target, options, remedy in [
        (LGBMRanker(), GRADES, {}, "groups="),
        (IsolationForest(), y, {}, "two values"),
        (COX, GRADES, {"task": "classification"}, "made for survival"),
        (lambda X, y: IsolationForest(n_estimators=2).fit(X), y > 3, {}, "task='anomaly'"),
        (
            lambda X, y: LGBMRanker(n_estimators=2, verbose=-1, n_jobs=1).fit(X, y, group=[len(y)]),
            GRADES,
            {},
            "task='ranking'",
        ),
    ]:
        with pytest.raises((sa.InputError, sa.FitError), match=remedy):
            quick_audit(model, X, target, **options)


def quantile_formula(X, y):
    return smf.quantreg("y ~ a + b + c", X.assign(y=y)).fit(0.95)


@pytest.mark.parametrize(
    "model",
    [
        QuantileRegressor(quantile=0.95, alpha=0),
        GradientBoostingRegressor(loss="quantile", alpha=0.95, n_estimators=30),
        HistGradientBoostingRegressor(loss="quantile", quantile=0.95, max_iter=30),
        LGBMRegressor(objective="quantile", alpha=0.95, n_estimators=30),
        xgboost.XGBRegressor(
            objective="reg:quantileerror", quantile_alpha=0.95, n_estimators=10, max_depth=2
        ),
        CatBoostRegressor(loss_function="Quantile:alpha=0.95", **CAT),
        quantile_formula,
    ],
)
def test_a_quantile_is_judged_by_its_pinball_loss(model):
    splitter = PredefinedSplit(np.where(np.arange(400) < 200, 0, -1))
    found = quick_audit(model, X, y, refits=2, cv=splitter).accuracy["value"]
    constant = np.full(200, np.quantile(y[200:], 0.95, method="inverted_cdf"))
    to_beat = metrics.mean_pinball_loss(y[:200], constant, alpha=0.95)
    assert found["skill"] == pytest.approx(1 - found["pinball_loss"] / to_beat)
    assert found["skill"] > 0.1


def classified(target, margins, prior, **more):
    observed = Observations(Classification(pd.RangeIndex(len(prior))), target * 1.0)
    return HeldOut(
        observed, special.softmax(margins, axis=1), np.tile(prior, (len(target), 1)), 0 * target, **more
    )


@pytest.mark.parametrize("prior", [[0.95, 0.05], [0.8, 0.15, 0.05]])
@pytest.mark.parametrize(("power", "balanced"), [(1, True), (6, False), (0.02, True)])
def test_skill_is_that_of_the_true_probabilities_however_they_are_distorted(prior, power, balanced):
    rng = np.random.default_rng(0)
    target = rng.choice(len(prior), 4000, p=prior)
    evidence = rng.normal(size=(4000, len(prior))) + np.eye(len(prior))[target]
    true = table(rows := classified(target, evidence + np.log(prior), prior))["value"]
    margins = power * (evidence + np.log(prior) * (not balanced))
    rows = replace(rows, response=special.softmax(margins, axis=1))
    found = table(rows)
    as_they_are = 1 - metrics.log_loss(target, rows.response) / metrics.log_loss(target, rows.constant)
    assert "miscalibration" not in true
    assert found.loc["skill", "value"] == pytest.approx(true["skill"], abs=0.01)
    assert found.loc["skill", "value"] - found.loc["miscalibration", "value"] == pytest.approx(as_they_are)
    assert found.loc["miscalibration", "low"] > 0


def test_recalibration_gives_noise_no_skill_even_where_the_held_out_shares_differ(monkeypatch):
    monkeypatch.setattr(accuracy, "PERMUTATIONS", 1)
    rng = np.random.default_rng(0)
    noise = (classified(rng.integers(2, size=300), rng.normal(size=(300, 2)), [0.6, 0.4]) for _ in range(200))
    assert max(table(rows).loc["skill", "low"] for rows in noise) < 0


def test_class_weights_cost_no_skill_and_are_told_before_signing(capsys):
    table, score = linear_table(2000)
    rare = score + 4 * np.random.default_rng(1).normal(size=2000) > 8
    plain, weighted = (
        quick_audit(LogisticRegression(class_weight=weight), table, rare) for weight in (None, "balanced")
    )
    assert weighted.accuracy["value"]["skill"] == pytest.approx(plain.accuracy["value"]["skill"], abs=0.02)
    assert (skill_check(weighted), weighted.accuracy["value"]["miscalibration"] > 0.5) == ("pass", True)
    for result in plain, weighted:
        show_result(result)
        for shown in render_first_screen(result), " ".join(capsys.readouterr().out.split()):
            assert ("poorly calibrated" in shown) == (result is weighted)
    shuffled = np.random.default_rng(0).permutation(rare)
    for model in LogisticRegression(class_weight="balanced"), RandomForestClassifier(10):
        assert skill_check(quick_audit(model, table, shuffled, refits=2)) == "fail"

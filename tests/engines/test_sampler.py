"""Enumeration and the sampler against brute force and closed forms."""

import tracemalloc
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVR

from stability_audit.errors import InputError
from stability_audit.explainers.sampler.estimation import sampled_values
from stability_audit.explainers.sampler.patterns import pattern
from stability_audit.explainers.shap import Shap
from tests.engines.support import mixed_table, request_for
from tests.oracles import assert_close, brute_force_shapley


def normal(rows, features, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, features))


def knotted(X):
    """Six features in interactions of every order. The others add up."""
    return np.tanh(X[:, :6].sum(axis=1)) + X[:, 0] * X[:, 1] * (X[:, 2] > 0) + X[:, 6:].sum(axis=1) / 4


def knotted_values(rows, background):
    knot = brute_force_shapley(knotted, rows[:, :6], background[:, :6])
    return np.hstack([knot, (rows - background.mean(axis=0))[:, 6:] / 4])


def relative_error(values, exact):
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)


def assert_adds_up(request, answer):
    assert_close(
        answer.values.sum(axis=1) + answer.base_values, request.own(request.model(request.rows)), 1e-10
    )


@pytest.mark.parametrize("seed", range(12))
def test_enumeration_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    features, size, classes = rng.integers(1, 9), rng.integers(1, 15), rng.choice([1, 3])
    X, weights = normal(3 + size, features, seed), rng.normal(size=(features, classes))

    def function(X):
        scores = np.exp(np.sin(X @ weights))
        return scores if classes == 1 else scores / scores.sum(axis=1, keepdims=True)

    request = request_for(function, X[:3], X[3:])
    answer = Shap().explain(request)
    assert (answer.engine, answer.deterministic) == ("enumeration", True)
    assert_close(answer.values, request.own(brute_force_shapley(function, X[:3], X[3:])), 1e-10)


@pytest.mark.parametrize("seed", range(16))
def test_values_add_up_and_ignored_features_get_nothing_at_any_size_and_cap(seed):
    rng = np.random.default_rng(seed)
    features, size = rng.integers(8, 20), rng.choice([1, 2, 5, 17, 60])
    X = normal(5 + size, features, seed).round()
    X[0] = X[-1]
    request = request_for(lambda X: knotted(X[:, :-1]), X[:5], X[5:], seed=seed)
    answer = sampled_values(request, tolerance=0.01, max_rows=2 * features * rng.choice([4, 7, 30, 200]))
    assert_adds_up(request, answer)
    assert np.isfinite(answer.standard_errors).all()
    assert not answer.values[:, -1].any()


def test_pairwise_interactions_are_exact_after_one_pass():
    X, weights = normal(24, 10), normal(10, 10, 1)

    def function(X):
        return ((X @ weights) * X).sum(axis=1)

    request = request_for(function, X[:4], X[4:])
    answer = sampled_values(request, tolerance=0.01, max_rows=10**6)
    assert_close(answer.values, brute_force_shapley(function, X[:4], X[4:]), 1e-10)
    assert request.model.rows_seen < 4 * 2 * 10 * 25


@pytest.mark.parametrize("walks", [12, 40, 150], ids=["part of the background", "about one pass", "several"])
def test_estimates_are_unbiased_and_standard_errors_are_honest(walks):
    X = normal(33, 12)
    request = request_for(knotted, np.repeat(X[:3], 200, axis=0), X[3:])
    answer = sampled_values(request, tolerance=0, max_rows=22 * walks)
    misses = (answer.values.reshape(3, 200, 12) - knotted_values(X[:3], X[3:])[:, None])[..., :6]
    spread = misses.std(axis=1)
    assert np.abs(misses.mean(axis=1) / spread * np.sqrt(200)).max() < 4
    claimed = np.sqrt(np.mean(answer.standard_errors.reshape(3, 200, 12)[..., :6] ** 2, axis=1))
    caution = 2.5 if walks == 12 else 1.4  # rows that were not met are assumed to interact as at the anchor
    assert np.all((claimed > 0.8 * spread) & (claimed < caution * spread))


@pytest.mark.parametrize("depth", [2, 3, 4])
@pytest.mark.parametrize("features", range(1, 8))
def test_a_pattern_is_unbiased_for_any_game(features, depth):
    worth, bits = normal(1, 2**features)[0], 2 ** np.arange(features)
    exact = brute_force_shapley(
        lambda X: worth[X @ bits], np.ones((1, features), int), np.zeros((1, features), int)
    )
    own, ranks = pattern(features, depth), np.array(list(permutations(range(features))))
    codes = (np.vstack([own.members, np.ones(features, bool)])[:, ranks] @ bits).T
    values = np.take_along_axis((worth - worth[::-1])[codes] @ own.rule.T, ranks, axis=1)
    assert_close(values.mean(axis=0), exact[0], 1e-7)


@pytest.mark.parametrize("features", [8, 13, 30, 100])
def test_a_pattern_adds_up_and_is_exact_for_a_sum(features):
    own, weights = pattern(features, 2), normal(1, features)[0]
    assert len(own.members) == 2 * (features - 1)
    assert_close(own.rule @ np.append((2 * own.members - 1) @ weights, weights.sum()), weights, 1e-10)
    assert_close(own.rule.sum(axis=0), np.arange(len(own.members) + 1) == len(own.members), 1e-10)


def squashed(X):
    """Nine features in one probability, and the others ignored."""
    return np.tanh(X[:, :9] @ np.linspace(0.5, 1.5, 9))


def test_weaves_are_unbiased_and_honest_and_beat_walks_for_the_same_rows(monkeypatch):
    X = normal(33, 12)
    exact = np.pad(brute_force_shapley(squashed, X[:3, :9], X[3:, :9]), ((0, 0), (0, 3)))

    def misses():
        request = request_for(squashed, np.repeat(X[:3], 200, axis=0), X[3:])
        answer = sampled_values(request, tolerance=0, max_rows=3200)
        assert_adds_up(request, answer)
        assert not answer.values[:, 9:].any()
        assert request.model.rows_seen < 600 * 3200 + 1000
        return answer.values.reshape(3, 200, 12) - exact[:, None], answer.standard_errors.reshape(3, 200, 12)

    woven, errors = (each[..., :9] for each in misses())
    spread = woven.std(axis=1)
    assert np.abs(woven.mean(axis=1) / spread * np.sqrt(200)).max() < 4
    assert_close(np.sqrt(np.mean(errors**2, axis=1)) / spread, np.ones((3, 9)), 0.25)
    monkeypatch.setattr("stability_audit.explainers.sampler.estimation._MOST_DEPTH", 1)
    assert np.sum(misses()[0] ** 2) > 3 * np.sum(woven**2)


def test_a_woven_feature_that_seldom_moves_still_has_a_standard_error():
    X = normal(31, 9)
    X[:, :3] = (np.arange(31)[:, None] % 10 == [1, 2, 3]) * 2
    request = request_for(squashed, np.repeat(X[:1], 100, axis=0), X[1:])
    answer = sampled_values(request, tolerance=0, max_rows=1700)
    misses = np.abs(answer.values - brute_force_shapley(squashed, X[:1], X[1:]))
    assert np.mean(misses[:, :3] <= 2 * answer.standard_errors[:, :3]) > 0.9


def test_a_feature_that_acts_only_against_a_rare_row_is_not_taken_for_ignored():
    X = normal(102, 11)
    X[:, 9] = np.arange(102) == 50

    def function(X):
        return squashed(X) + 100 * X[:, 9] * X[:, 10]

    rare = brute_force_shapley(lambda X: 100 * X[:, 0] * X[:, 1], X[:2, 9:], X[2:, 9:])
    assert_close(Shap().explain(request_for(function, X[:2], X[2:])).values[:, 9:], rare, 1e-9)


def test_a_large_background_costs_one_subject_little_more_than_its_predictions():
    X, weights = normal(20_001, 60), normal(1, 60, 1)[0] * (np.arange(60) > 0)
    X[::7, 0] = np.nan
    request = request_for(lambda X: X[:, 1:] @ weights[1:], X[1:2], X[1:])
    values = Shap().explain(request).values
    assert request.model.rows_seen < 30_000
    assert_close(values, np.nan_to_num(X[1:2] - X[1:].mean(axis=0)) * weights, 1e-9)


def test_a_large_background_leaves_estimates_unbiased_and_honest():
    X = normal(1001, 8)

    def function(X):
        return knotted(X[:, :7])

    request = request_for(function, X[:1], X[1:])
    answers = [sampled_values(replace(request, seed=seed), tolerance=0, max_rows=800) for seed in range(150)]
    assert_adds_up(request, answers[0])
    misses = np.vstack([each.values for each in answers]) - brute_force_shapley(function, X[:1], X[1:])
    assert not misses[:, 7].any()
    spread, errors = misses[:, :6].std(axis=0), np.vstack([each.standard_errors for each in answers])[:, :6]
    assert np.abs(misses[:, :6].mean(axis=0) / spread * np.sqrt(150)).max() < 4
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) > 0.8 * spread)


def test_the_stopping_rule_meets_the_tolerance_and_more_samples_cost_more():
    X = normal(160, 20)
    exact, costs = knotted_values(X[:100], X[100:]), []
    for explainer in Shap(tolerance=0.08), Shap(tolerance=0.08).with_more_samples(16):
        request = request_for(knotted, X[:100], X[100:])
        error = relative_error(explainer.explain(request).values, exact)
        assert explainer.tolerance / 3 < error < 1.15 * explainer.tolerance
        costs.append(request.model.rows_seen)
    assert costs[1] > 4 * costs[0]


def test_a_rare_background_row_is_not_overlooked():
    X = normal(200, 30)
    X[:, 0] = np.arange(200) == 150

    def function(X):
        return 300 * X[:, 0] * X[:, 1] + X[:, 2:].sum(axis=1)

    answer = Shap().explain(request_for(function, X[:100], X[100:]))
    assert_close(answer.values[:, :3], brute_force_shapley(function, X[:100, :3], X[100:, :3]), 0.01)


def test_each_subject_gets_its_own_class():
    X, weights = normal(80, 9), normal(9, 3, 1) / 2

    def function(X):
        scores = np.exp(X @ weights)
        return scores / scores.sum(axis=1, keepdims=True)

    request = request_for(function, X[:20], X[40:])
    exact = request.own(brute_force_shapley(function, X[:20], X[40:]))
    assert len(set(request.outputs)) == 3
    for walks, error in (25, 0.15), (400, 0.03):
        answer = sampled_values(request, tolerance=0, max_rows=16 * walks)
        assert relative_error(answer.values, exact) < error
        assert_adds_up(request, answer)


def test_noise_is_fresh_for_each_seed_and_the_global_generator_is_left_alone():
    X = normal(30, 20)
    request, state = request_for(knotted, X[:5], X[5:]), str(np.random.get_state())  # noqa: NPY002
    first, again, other = (Shap().explain(replace(request, seed=seed)) for seed in (1, 1, 2))
    assert (first.engine, first.deterministic) == ("sampler", False)
    np.testing.assert_array_equal(first.values, again.values)
    assert np.all(first.values[:, :6] != other.values[:, :6])
    assert str(np.random.get_state()) == state  # noqa: NPY002


def test_the_cap_holds():
    X = normal(70, 20)
    request = request_for(knotted, X[:20], X[20:])
    Shap(tolerance=0, max_rows=500).explain(request)
    shared = 2 * 20 * 50
    assert 20 * 400 < request.model.rows_seen <= 20 * 500 + shared


def test_two_thousand_features_keep_all_their_credit_in_bounded_memory():
    X, weights = normal(22, 2000), normal(1, 2000, 1)[0]
    request = request_for(lambda X: X @ weights, X[:2], X[2:])
    tracemalloc.start()
    answer = Shap().explain(request)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(answer.values, (X[:2] - X[2:].mean(axis=0)) * weights, 1e-9)
    assert peak < 100 * 2**20


def test_features_equal_to_the_background_cost_nothing():
    X = np.hstack([normal(25, 8), np.ones((25, 50)), np.full((25, 50), np.nan)])
    request = request_for(lambda X: X[:, :8].sum(axis=1), X[:5], X[5:])
    assert not Shap().explain(request).values[:, 8:].any()
    assert request.model.rows_seen < 5 * 2 * 8 * 25


@pytest.mark.parametrize("max_rows", [40, 10_000])
def test_tiny_columns_and_epoch_seconds_are_not_taken_for_constant(max_rows):
    X = normal(15, 3) * [1e-9, 100, 1] + [0, 1.7e9, 0]

    def function(X):
        return X[:, 0] * 1e9 + np.sin((X[:, 1] - 1.7e9) / 100) + X[:, 2]

    answer = Shap(max_rows=max_rows).explain(request_for(function, X[:3], X[3:]))
    assert_close(answer.values, brute_force_shapley(function, X[:3], X[3:]), 1e-9)


def test_the_model_sees_its_own_names_dtypes_and_values():
    X, _ = mixed_table()
    X = X.assign(
        smoker=X["age"] > 50,
        visits=X["code"].astype("Int64").mask(X["dose"].isna()),
        grade=X["region"].astype("category"),
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(X["age"], unit="D"),
    )[:24]

    def function(table):
        pd.testing.assert_series_equal(table.dtypes, X.dtypes)
        assert all(table[name].dropna().isin(X[name]).all() for name in X)
        return table["smoker"] * table["seen"].dt.day + (table["grade"] == "east") + table["visits"].isna()

    request = request_for(function, X[:4], X[4:])
    exact = brute_force_shapley(function, X[:4], X[4:])
    assert_close(Shap().explain(request).values, exact)
    assert_close(Shap(max_rows=1000).explain(request).values, exact)
    assert_adds_up(request, Shap(max_rows=100).explain(request))


def test_integer_codes_that_a_pipeline_turns_into_text_keep_their_effect():
    X, y = mixed_table()
    as_text = make_pipeline(
        FunctionTransformer(lambda t: t.astype(str)), OneHotEncoder(handle_unknown="ignore")
    )
    model = make_pipeline(make_column_transformer((as_text, ["code", "region"])), SVR(kernel="poly")).fit(
        X, y
    )
    answer = Shap().explain(request_for(model, X[:4], X[4:20]))
    assert_close(answer.values, brute_force_shapley(model.predict, X[:4], X[4:20]))
    assert np.abs(answer.values[:, 3]).min() > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "samplr"}, "Did you mean 'sampler'"),
        ({"tolerance": 3}, "such as 0.05"),
        ({"tolerance": float("nan")}, "tolerance is nan"),
        ({"max_rows": 0.5}, "max_rows must be a whole number"),
        ({"max_rows": 100}, r"Pass Shap\(max_rows=152\) or more"),
    ],
)
def test_bad_options_name_the_remedy(options, message):
    X = normal(10, 20)
    with pytest.raises(InputError, match=message):
        Shap(**options).explain(request_for(knotted, X[:2], X[2:]))

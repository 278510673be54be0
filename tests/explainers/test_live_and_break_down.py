import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from stability_audit.explainers.explanation import explain
from stability_audit.explainers.live import Live
from stability_audit.models.batching import batches
from tests.explainers.mixed_table import Recorder, additive, mixed_table, terms
from tests.oracles import assert_close

X = np.random.default_rng(0).normal(size=(60, 5))
BOTH = pytest.mark.parametrize("method", ["live", "break-down"])


def curved(table):
    return np.sin(table[:, 0]) * table[:, 1] + table[:, 2] * table[:, 3] ** 2 + table[:, 1]


def test_live_is_least_squares_on_neighbours_that_differ_in_one_feature():
    model = Recorder(curved)
    explanation = explain(model, X[0], X[1:], "live")
    neighbours = model.largest
    assert len(neighbours) == 5 * 20
    assert ((neighbours != X[0]).sum(axis=1) == 1).all()
    sample = np.vstack([X[0], neighbours])
    surrogate = LinearRegression().fit(sample, curved(sample))
    assert_close(explanation.values[0], surrogate.coef_ * (X[0] - X[1:].mean(axis=0)), 1e-9)
    assert_close(explanation.base_values, surrogate.predict(X[1:]).mean(), 1e-9)


def test_live_recovers_an_additive_model_of_mixed_columns():
    table = mixed_table()
    expected = (terms(table) - terms(table).mean(axis=0))[:15]
    values = explain(additive, table[:15], table, Live().with_more_samples(20)).values
    assert_close(values, expected, 0.05)
    assert not values[:, -1].any()


def test_live_varies_with_its_seed_only():
    first, again, other = (explain(curved, X[:3], X, "live", seed=seed).values for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def plain_break_down(predict, row, background):
    def worth(features):
        table = background.copy()
        table[:, features] = row[features]
        return predict(table).mean()

    order = sorted(range(len(row)), key=lambda j: -abs(worth([j]) - worth([])))
    return [worth(order[: order.index(j) + 1]) - worth(order[: order.index(j)]) for j in range(len(row))]


@pytest.mark.parametrize("table", [X, np.round(X * 1.5)], ids=["floats", "ties"])
def test_break_down_equals_its_definition_and_adds_up(table):
    explanation = explain(curved, table[:8], table[8:], "break-down")
    assert_close(explanation.values, [plain_break_down(curved, row, table[8:]) for row in table[:8]], 1e-12)
    assert_close(explanation.base_values + explanation.values.sum(axis=1), curved(table[:8]), 1e-12)


def test_break_down_of_an_additive_model_is_its_centred_terms():
    table = mixed_table(50)
    assert_close(
        explain(additive, table, table, "break-down").values, terms(table) - terms(table).mean(axis=0)
    )


@BOTH
def test_each_row_gets_its_own_class(method):
    model = LogisticRegression().fit(X, X[:, :3].argmax(axis=1))
    explanation = explain(model, X[:12], X, method)
    assert set(explanation.classes) == {0, 1, 2}
    slopes = (model.coef_ - model.coef_.mean(axis=0))[model.predict(X[:12])]
    assert_close(explanation.values, slopes * (X[:12] - X.mean(axis=0)))


@BOTH
def test_small_batches_change_nothing(method, monkeypatch):
    expected = explain(curved, X[:5], X, method).values
    monkeypatch.setattr(batches, "__defaults__", (1, 100))
    assert_close(explain(curved, X[:5], X, method).values, expected, 1e-12)


@BOTH
def test_a_subject_that_equals_its_background_has_nothing_to_explain(method):
    assert not explain(curved, X[0], X[:1], method).values.any()


@BOTH
def test_a_large_background_costs_a_bounded_number_of_rows(method):
    table, weights, sent = np.random.default_rng(0).normal(size=(20_000, 50)), np.linspace(1, 2, 50), []

    def predict(rows):
        sent.append(len(rows))
        return rows @ weights

    found = explain(predict, table[:1], table, method)
    assert sum(sent) < 270_000
    assert_close(found.values, (table[:1] - table.mean(axis=0)) * weights, 0.05)
    assert_close(found.base_values + found.values.sum(axis=1), found.predictions)

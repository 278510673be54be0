"""Plots show their table's numbers, and users' names stay text."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import stability_audit as sa
from stability_audit.errors import InputError

NAME = "$x_{1$ <b>"


def axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def data():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 3)), columns=[NAME, "b", "c"])
    return X.assign(kind=["$p$", "q", "r"] * 80), np.digitize(X[NAME] + X["b"] * X["c"], [-0.5, 0.5])


@pytest.fixture(scope="module", params=["linear", "boosting"])
def effects(request, data):
    X, y = data
    y = y if request.param == "linear" else X[NAME] * X["b"] + (X["kind"] == "q")
    options = {"refits": 4, "subjects": 20, "cv": 2, "n_jobs": 1, "track": False}
    return sa.audit(request.param, X, y, explainers=["shap"], effects="all", **options).effects


def test_every_table_of_an_audit_has_a_plot(effects):
    assert len(effects) >= 15
    for name in set(effects) - {"about", "unrealistic"}:
        ax = axes()
        assert getattr(effects.plot, name)(ax=ax) is ax
        assert ax.has_data()
    for feature in NAME, "kind":
        effects.plot.ale(feature, ax=axes()).figure.savefig(io.BytesIO(), format="svg")


def test_a_curve_shows_its_mean_and_band(effects):
    ax, rows = effects.plot.ale(NAME, ax=axes()), effects.ale[effects.ale["feature"] == NAME]
    rows = rows[rows["class"] == "0"] if "class" in rows else rows
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), rows[["value", "effect"]])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*rows["low"], *rows["high"]}
    assert ax.get_xlabel() == NAME
    with pytest.raises(InputError, match="Did you mean 'kind'"):
        effects.plot.ale("Kind", ax=axes())


def test_one_models_tables_are_drawn_by_one_function(data):
    X, y = data[0].drop(columns="kind"), data[1]
    fitted = LogisticRegression().fit(X, y)
    table = sa.effects.permutation_importance(fitted, X, y)
    assert [bar.get_width() for bar in sa.effects.plot(table, ax=axes()).patches] == list(table["difference"])

    ax = sa.effects.plot(sa.effects.ice(fitted, X, NAME), class_=2, ax=axes())
    mean = sa.effects.partial_dependence(fitted, X, NAME).query("`class` == 2")
    np.testing.assert_allclose(ax.lines[0].get_xydata(), mean[["value", "effect"]])

    plane = sa.effects.partial_dependence(
        lambda t: t[NAME] - 10 * t["b"], X, (NAME, "b"), [[0, 1, 2], [0, 1]]
    )
    cells = sa.effects.plot(plane, ax=axes()).collections[0].get_array()
    np.testing.assert_allclose(cells, [[0, 1, 2], [-10, -9, -8]], atol=1e-12)


def test_a_pair_without_a_joint_effect_is_drawn_as_none(data):
    X = data[0].drop(columns="kind")
    table = sa.effects.ale(lambda t: np.sin(t["b"]) + 0.1 * t["c"] + 7, X, ("b", "c"))
    assert not table["effect"].any()
    ax = sa.effects.plot(table.assign(low=0.0, high=0.0), ax=axes())
    assert ax.get_title("left").startswith("No joint effect")
    assert not len(ax.lines[0].get_xdata())

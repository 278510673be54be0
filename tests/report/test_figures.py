import io
import warnings
from itertools import pairwise
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import stability_audit as sa
from stability_audit.plots.attributions import AttributionPlots
from stability_audit.plots.labels import columns_taken, labels
from stability_audit.plots.style import drawing
from stability_audit.report import Plots
from tests.report.audits import NAMES, given, hostile, linear, noisy, three_classes

FIGURES = [name for name in vars(Plots) if not name.startswith("_")]


@pytest.fixture
def ax():
    return Figure().add_subplot()


def row_names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def dots(ax):
    return next(line for line in ax.lines if line.get_marker() == "o").get_xydata()


@pytest.mark.parametrize("name", FIGURES)
def test_each_figure_draws_on_the_callers_axes_and_leaves_the_rest_alone(name, ax):
    result = sa.load(Path(__file__).parents[1] / "result" / "format-2") if name == "drift" else hostile()
    before = dict(mpl.rcParams), plt.get_fignums()
    assert getattr(result.plot, name)(ax=ax) is ax
    assert (dict(mpl.rcParams), plt.get_fignums()) == before
    assert ax.has_data()
    # "$\oops$" is no formula, and would raise here if it were read as one.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_without_axes_a_new_figure_is_made():
    mine = plt.figure()
    ax = linear().plot.importance()
    assert ax.figure is not mine
    assert not mine.axes
    plt.close(mine)
    plt.close(ax.figure)


def test_importance_bars_and_their_whiskers(ax):
    result = hostile()
    result.plot.importance(top=6, ax=ax)
    sizes = np.abs(result.attributions["<em>shap"]).mean(axis=(0, 1))
    assert row_names(ax) == list(result.features[np.argsort(-sizes)[:6]])
    assert set(row_names(ax)) == set(NAMES)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(np.sort(sizes)[::-1][:6], rel=1e-5)
    for bar, ((low, _), (high, _)) in zip(ax.patches, ax.collections[0].get_segments(), strict=True):
        assert low < bar.get_width() < high


def test_beeswarm_has_each_subjects_mean_and_spread(ax):
    values = noisy(features=3) * [1, 10, 5]
    given(values).plot.beeswarm(ax=ax)
    x, y = dots(ax).T
    assert row_names(ax) == ["x1", "x2", "x0"]
    assert x[np.rint(y) == 0] == pytest.approx(values[:, :, 1].mean(axis=1))
    assert np.nanmax(ax.lines[0].get_xdata()) == pytest.approx(np.quantile(values, 0.95, axis=1).max())


def test_dependence_of_a_linear_model_has_its_slope(ax):
    result = linear()
    result.plot.dependence(result.features[1], ax=ax)
    assert np.polyfit(*dots(ax).T, 1)[0] == pytest.approx(-2, abs=0.15)


@pytest.mark.parametrize(("class_", "name", "feature"), [(None, "ash", "a"), ("cedar", "cedar", "c")])
def test_a_beeswarm_holds_one_predicted_class(ax, class_, name, feature):
    result = three_classes()
    result.shareable(include_subjects=True).plot.beeswarm(class_=class_, ax=ax)
    own = result.attributions["shap"][result.cohort.design["class"] == name].mean(axis=1)
    x, y = dots(ax).T
    assert row_names(ax)[0] == feature
    assert x[np.rint(y) == 0] == pytest.approx(own[:, "abcd".index(feature)], abs=1e-5)
    assert name in ax.get_xlabel()


def test_dependence_gives_each_predicted_class_its_own_mark(ax):
    result = three_classes()
    result.plot.dependence("b", ax=ax)
    marks = [line for line in ax.lines if line.get_marker() != "None"]
    assert len({line.get_marker() for line in marks}) == 3
    for line, text in zip(marks, ax.get_legend().get_texts(), strict=False):
        own = "predicted " + result.cohort.design["class"] == text.get_text()
        assert line.get_xdata() == pytest.approx(result.local["inputs"]["b"][own].to_numpy())
        assert (np.polyfit(*line.get_data(), 1)[0] > 0) == ("beech" in text.get_text())


@pytest.mark.parametrize("size", [None, (9, 2.6), (7, 4)])
@pytest.mark.parametrize("name", ["importance", "beeswarm", "waterfall"])
def test_long_names_are_whole_and_their_rows_do_not_overlap(name, size):
    names = [f"destrieux_rh_G_Ins_lg_and_S_cent_ins_{i}_and_S_circular_insula_thickness" for i in range(8)]
    own = size and Figure(size, layout="constrained").add_subplot()
    ax = getattr(given(noisy(), features=names).plot, name)(ax=own)
    assert size in (None, tuple(ax.figure.get_size_inches()))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    plt.close(ax.figure)
    assert {text.replace("\n", "") for text in row_names(ax)} == set(names)
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))


def test_waterfall_adds_up_to_the_prediction(ax):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)), columns=list("abcde"))
    model = LinearRegression().fit(X, X @ [5, -4, 3, 2, 1] + 10)
    sa.explain(model, X[:9], X).plot.waterfall(7, top=2, ax=ax)
    first, _, rest = ax.patches
    assert rest.get_x() == pytest.approx(model.predict(X).mean())
    assert first.get_x() + first.get_width() == pytest.approx(model.predict(X[7:8])[0])
    assert row_names(ax)[-1] == "3 other features"
    assert not ax.collections, "one fit has no spread"


def test_waterfall_shows_the_least_stable_subject_with_its_spread(ax):
    values = noisy()
    values[11] = noisy(noise=20, seed=1)[0]
    given(values).plot.waterfall(ax=ax)
    assert ax.get_title("right").startswith("Subject 11:")
    assert len(ax.collections[0].get_segments()) == 8


COLUMNS = {
    "text": pd.Series(["$a$", None, "b", "b"]),
    "ordered": pd.Series(pd.Categorical(["low", "high", "low", None], ["low", "high"], ordered=True)),
    "boolean": pd.Series([True, False, None, True], dtype="boolean"),
    "whole": pd.Series([1, None, 3, 4], dtype="Int64"),
    "dates": pd.Series(pd.to_datetime(["2020-01-01", None, "2021-01-01", "2022-01-01"], utc=True)),
    "constant": pd.Series([1.0] * 4),
    "all missing": pd.Series([np.nan] * 4),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", COLUMNS)
def test_views_take_any_kind_of_column(kind):
    inputs = COLUMNS[kind].to_frame(kind)
    views = AttributionPlots(noisy(4, 3, 1), inputs.index, pd.DataFrame({"importance": [1]}, [kind]), inputs)
    figure = Figure()
    swarm, dependence, waterfall = figure.subplots(3)
    views.beeswarm(ax=swarm), views.dependence(ax=dependence), views.waterfall(1, ax=waterfall)
    figure.draw_without_rendering()
    missing = COLUMNS[kind].isna().sum()
    if kind in ("text", "ordered", "boolean"):
        assert dependence.get_xticklabels()[-1].get_text() == "(missing)"
    else:
        assert (f"{missing} missing" in dependence.get_xlabel()) == bool(missing)
    assert ("(missing)" in row_names(waterfall)[0]) == pd.isna(COLUMNS[kind][1])


def test_similarity_is_ordered_by_cluster(ax):
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.repeat([0, 1], [25, 15]))
    result = given(10 * np.eye(8)[kinds, None] + noisy(40))
    result.plot.similarity(ax=ax)
    matrix = ax.images[0].get_array()
    assert min(matrix[:25, :25].min(), matrix[25:, 25:].min()) > matrix[:25, 25:].max()
    assert np.sort(matrix.data, axis=None) == pytest.approx(np.sort(result.inter_similarity(), axis=None))


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: linear().shareable(include_subjects=True).plot.dependence(), "local folder"),
        (lambda: hostile().plot.dependence("=1+2"), "Did you mean '=1\\+1'"),
        (lambda: linear().plot.waterfall("nobody"), "Unknown subject"),
        (lambda: linear().plot.beeswarm("lime"), "Unknown explainer"),
        (lambda: linear().plot.importance(top=0), "at least 1"),
        (lambda: linear().plot.beeswarm(class_="ash"), "leave class_ out"),
        (lambda: three_classes().plot.dependence(class_="oak"), "Unknown predicted class"),
        (lambda: linear().plot.by(), "sites="),
        (lambda: linear().plot.convergence(measure="speed"), "Unknown measure"),
        (lambda: linear().plot.accuracy("auc"), "Unknown metric"),
        (lambda: given(noisy()).plot.accuracy(), "needs the model"),
        (lambda: given(noisy()).plot.causes(), "control fits"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why_and_opens_none(draw, words):
    before = plt.get_fignums()
    with pytest.raises(sa.InputError, match=words):
        draw()
    assert plt.get_fignums() == before


def test_an_error_while_drawing_leaves_the_figure_at_its_size():
    with pytest.raises(KeyError), drawing(None, (4, 3)) as ax:
        raise KeyError
    plt.close(ax.figure)
    assert ax.figure.get_figheight() == 3


def test_labels_are_short_and_distinct():
    rng = np.random.default_rng(0)
    parts = ["destrieux_lh_", "destrieux_rh_", "G_and_S_", "年齢", "\n", "\t", "thickness", "_"]
    for _ in range(50):
        names = {"".join(rng.choice(parts, rng.integers(1, 9))) for _ in range(60)}
        shown = labels(names, 20)
        assert len(set(shown)) == len(names)
        assert all(text.isprintable() and columns_taken(text) <= 40 for text in shown)


def test_labels_keep_the_part_that_differs():
    left, right = labels(
        [f"cortical_thickness_of_the_{side}_superior_frontal_gyrus" for side in ("left", "right")], 28
    )
    assert "left" in left
    assert "right" in right
    assert labels(["age", 7]) == ["age", "7"]
